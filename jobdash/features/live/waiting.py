"""Waits for a job to start, and says why it waits; or for one that is ending to be gone."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import never_starts
from jobdash.errors import JobdashError, UsageError
from jobdash.features.live.inside import is_running, running_job
from jobdash.model.job import Job, Selection, State, count_tasks
from jobdash.transport.race import first_of

_PATIENCE_SECONDS = 3
"""A job that starts within this time needs no word on why it waits."""
_NEW_SECONDS = 10
_PAUSES_FOR_A_NEW_JOB = (0.3, 0.5, 1, 1.5)
_PAUSES_WHILE_ENDING = (0.5, 1, 2, 4, 8, 16, 16, 0)

Say = Callable[[str], None]


def is_waiting(selection: Selection) -> bool:
    """Whether none of the jobs runs, and one has yet to."""
    jobs = selection.jobs
    return not any(map(is_running, jobs)) and any(job.active for job in jobs)


async def explain_wait(cluster: Cluster, job: Job, say: Say) -> None:
    """Say why the job waits, after a pause in which the caller may cancel this."""
    await asyncio.sleep(_PATIENCE_SECONDS)
    with suppress(JobdashError):
        why = await cluster.context.scheduler.explainer.explain(job)
        say(f"Waiting: {' '.join(filter(None, (why.meaning, why.advice)))}")


async def once_running(cluster: Cluster, selection: Selection, say: Say | None = None) -> Job:
    """Return the selection's one running job. If it is in the queue, wait, and `say` why."""
    if not is_waiting(selection):
        return running_job(selection)
    ref = selection.ref
    if count_tasks(selection.jobs) > 1:
        raise UsageError(f"None of the tasks of {ref} is running. Name the one to wait for.")
    changes: asyncio.Queue[Selection] = asyncio.Queue()
    changes.put_nowait(selection)
    if say:
        say(f"{ref} is queued.")
    latest = await first_of(
        _explain_until_start(cluster, changes, say), _follow(cluster, selection, changes.put_nowait)
    )
    job = latest.jobs[0]
    if is_running(job):
        await cluster.tracker.adopt([job])  # The last poll may still have it waiting.
        return job
    how = "can never start" if never_starts(job) else f"is {job.state}"
    cause = f" ({job.summary})" if job.summary else ""
    raise JobdashError(f"{ref} {how}{cause}. `jobdash why {ref}` says what to do.")


async def past_ending(cluster: Cluster, job: Job) -> Job:
    """Return the job as it is once the scheduler has cleared it away, if that is under way."""
    for pause in _PAUSES_WHILE_ENDING:
        if not cluster.context.scheduler.access.is_ending(job):
            return job
        await asyncio.sleep(pause)
        [job] = await cluster.resolver.current([job]) or [job]
    raise JobdashError(f"{job.shown_ref} is ending, and its node is slow to clear. Try again soon.")


async def _follow(
    cluster: Cluster, selection: Selection, on_change: Callable[[Selection], None]
) -> Selection:
    """Pass on each state of the job until it has ended.

    A new job often starts at once, so it is looked up a few times before the slower polls begin.
    """
    is_new = cluster.now() - (selection.jobs[0].submitted or 0) < _NEW_SECONDS
    for pause in _PAUSES_FOR_A_NEW_JOB if is_new else ():
        await asyncio.sleep(pause)
        on_change((await cluster.resolver.select_again(selection))[0])
    return await cluster.wait(selection, on_change)


async def _explain_until_start(
    cluster: Cluster, changes: asyncio.Queue[Selection], say: Say | None
) -> Selection:
    """Explain each new reason for the wait. Return the first selection in which a job runs."""
    reason, explaining = None, None
    try:
        while not is_running(job := (latest := await changes.get()).jobs[0]):
            waits = job.state in (State.PENDING, State.HELD)
            if say and waits and reason != (job.state, job.reason):
                reason = job.state, job.reason
                if explaining:
                    explaining.cancel()
                explaining = asyncio.create_task(explain_wait(cluster, job, say))
        return latest
    finally:
        if explaining:
            explaining.cancel()
