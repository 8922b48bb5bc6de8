"""Cancel, hold, release and edit: each is reported done only once the scheduler shows it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

from jobdash.cluster.attempts import successors
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.limits import SiteLimits, limit_error
from jobdash.errors import UnreachableError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State, overall_state
from jobdash.model.request import Change
from jobdash.model.resources import Resources
from jobdash.model.units import MIB

# A cancelled job may take half a minute to shut down.
_CONFIRM_PAUSES = (0, 0.5, 1.5, 3, 6, 12, 15)
_EDIT_PAUSES = (0, 0.5, 1.5)
_ROUNDING = {"time_limit_seconds": 60, "memory_bytes": 128 * MIB}


def applies_to(action: Action, job: Job) -> bool:
    """Return whether the action would change a job in this state."""
    if action is Action.RELEASE:
        return job.state is State.HELD
    if action is Action.HOLD:
        return job.active and job.state is not State.HELD
    return job.active or job.unsettled


def editable(job: Job) -> bool:
    return job.state in (State.PENDING, State.HELD)


def is_changed_by(change: Change, job: Job) -> bool:
    """Return whether an edit applies to the job. An array's limit concerns running tasks too."""
    return editable(job) or (change.max_running is not None and job.active)


async def control(context: ClusterContext, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
    """Cancel, hold or release the jobs, and return the outcome for each."""
    context.require_writable(action)
    outcomes = [_skipped(job) for job in jobs if not applies_to(action, job)]
    targets = [job for job in jobs if applies_to(action, job)]
    answers = await context.scheduler.control.act(action, targets) if targets else []
    return outcomes + await _confirm(context, answers, partial(_shown, action), _CONFIRM_PAUSES)


async def _confirm(
    context: ClusterContext,
    answers: Sequence[Outcome],
    judge: Callable[[Outcome, Sequence[Job]], Outcome | None],
    pauses: Sequence[float],
) -> list[Outcome]:
    """Return the final outcomes, after checking that the accepted requests took effect.

    After each pause, the jobs are looked up and passed to `judge`, which returns None for
    "not yet". A request that is never confirmed gets the result UNKNOWN.
    """
    settled = {answer.job.id: answer for answer in answers if answer.result is not Result.DONE}
    accepted = [answer for answer in answers if answer.result is Result.DONE]
    doubt = "the scheduler accepted it but does not show it yet"
    for pause in pauses:
        if not accepted:
            break
        await asyncio.sleep(pause)
        batches = list({each.job.batch for each in accepted})
        try:
            records = await context.scheduler.queue.lookup(batches)
        except UnreachableError as error:
            doubt = f"the scheduler accepted it, but it could not be confirmed: {error}"
            break
        by_id = {job.id: job for job in records}
        ranges = [job for job in records if job.spans]
        waiting: list[Outcome] = []
        for answer in accepted:
            job = answer.job
            own = [by_id[job.id]] if job.id in by_id else ranges
            now = successors([job], records if job.spans else own, context.scheduler.queue.part_of)
            if outcome := judge(answer, now):
                settled[job.id] = outcome
            else:
                waiting.append(answer)
        accepted = waiting
    return [
        settled.get(each.job.id) or replace(each, result=Result.UNKNOWN, message=doubt)
        for each in answers
    ]


def _shown(action: Action, answer: Outcome, now: Sequence[Job]) -> Outcome | None:
    """Return the outcome if the job's fresh records (`now`) show the action's effect, else None."""
    if action is Action.HOLD and any(job.state is State.HELD for job in now):
        return answer
    if any(applies_to(action, job) and not job.broken for job in now):
        return None
    if action is Action.CANCEL and any(job.active for job in now):
        return None
    if action is Action.HOLD:
        ended = f"it had just {overall_state(now)}" if now else "it has left the queue"
        return replace(answer, result=Result.SKIPPED, message=ended)
    if action is Action.CANCEL and len(now) == 1 and now[0].state is not State.CANCELLED:
        return replace(answer, result=Result.SKIPPED, message=f"it had just {now[0].state}")
    return answer


async def edit(
    context: ClusterContext, jobs: Sequence[Job], change: Change, *, override_limits: bool = False
) -> list[Outcome]:
    """Change the resources of waiting jobs. `override_limits` ignores the site's limits."""
    requests = group_by(filter(editable, jobs), change.applied_to)
    limits = SiteLimits(context)
    for resources, members in requests.items():
        if not override_limits and (excess := await limits.excess(members[0], resources)):
            raise limit_error(excess)
    outcomes = [_skipped(job) for job in jobs if not editable(job)]
    for resources, members in requests.items():
        answers = await context.scheduler.control.edit(members, resources)
        outcomes += await _confirm(context, answers, partial(_edited, resources), _EDIT_PAUSES)
    return outcomes


def _edited(wanted: Resources, answer: Outcome, now: Sequence[Job]) -> Outcome | None:
    """Return the outcome if the job's fresh records (`now`) show the new resources, else None."""

    def shows(job: Job, name: str, value: object) -> bool:
        before, after = getattr(answer.job, name), getattr(job, name)
        if isinstance(value, int) and after:  # Schedulers round up, and sites adjust.
            return bool(after != before or 0 <= after - value < _ROUNDING.get(name, 1))
        return bool(after == value or after != before)

    fields = {name: value for name, value in asdict(wanted).items() if value is not None}
    return answer if any(all(shows(job, *each) for each in fields.items()) for job in now) else None


def _skipped(job: Job) -> Outcome:
    return Outcome(job, Result.SKIPPED, f"it is {job.state}")
