"""Deciding that jobs have really ended, for `wait` and `watch` alike, and waiting until they have.

Jobs have ended when all of these hold:

1. None can go on unless the user steps in (`active_families`).
2. The history has had time to list any that left the queue with no record (`awaits_record`).
3. If they are a series (a pipeline, or a loop of submissions), it has no more jobs to come, and
   none that the polls missed (`SeriesCheck`).
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.probes import awaits_result, launch_of, may_submit_more
from jobdash.cluster.managers.series import LOOP_GAP_SECONDS
from jobdash.cluster.poller import Poller
from jobdash.cluster.resolver import RefResolver
from jobdash.cluster.run_folders.marks import leaves_marks
from jobdash.errors import JobdashError, LoginError, UnreachableError
from jobdash.model.job import Attempt, Job, Selection, State
from jobdash.together import Group

RECORD_SECONDS = 300
"""How long to wait for the history (such as sacct) to list a job that is not in the queue.

That is a job that has just left the queue, or a short one of a loop that no poll saw.
"""
_USUAL_STEP_GAP_SECONDS = 240  # Snakemake looks at its jobs every 180 s at the slowest.
_LONGEST_STEP_GAP_SECONDS = 1800  # A killed manager's files say for ever that it runs.

_EAGER_SECONDS = 60
_SECONDS_BETWEEN_PROBES = 2
_OUTAGE_SECONDS = 1800
_LONGEST_PAUSE_SECONDS = 30


def never_starts(job: Job) -> bool:
    # A pending job has a cause only if it can never start.
    return job.state is State.PENDING and job.cause is not None


def may_go_on(job: Job) -> bool:
    """Return whether the job's state can still change without the user's help."""
    return job.unsettled and not never_starts(job)


def active_families(jobs: Collection[Job]) -> set[str]:
    """Return the ids (`Job.family`) of the jobs and arrays that can still progress unaided."""
    # A job that only manages its group waits for ever on a held task.
    stuck = {job.family for job in jobs if job.state is State.HELD and job.broken}
    return {job.family for job in jobs if may_go_on(job) and (job.count or job.family not in stuck)}


def awaits_record(jobs: Collection[Job], now: float, noticed: float = math.inf) -> bool:
    """Return whether to keep waiting for the history to say how one of the jobs ended.

    The history lags the queue, so the wait lasts `RECORD_SECONDS`. It starts when the job left the
    queue or, if earlier, at `noticed`: when the caller saw that the job had no record.
    """
    times = (min(job.vanished or noticed, noticed) for job in jobs if job.state is State.UNKNOWN)
    return any(now - RECORD_SECONDS < since < math.inf for since in times)


def last_began(jobs: Collection[Job]) -> float:
    """Return the latest time at which a job was submitted or started. Every restart changes it."""
    return max(max(job.submitted or 0, job.started or 0) for job in jobs)


class Doubt(Enum):
    """Why jobs do not count as ended yet."""

    ACTIVE = auto()
    NO_RECORD = auto()
    BETWEEN_STEPS = auto()
    """The jobs' workflow manager, such as Snakemake, may submit more, or has files unread."""
    LAST_STEP_UNSEEN = auto()
    """The workflow manager is done, but a last job may have come and gone since the last poll."""
    SIBLINGS_UNSEEN = auto()
    """A loop may have submitted more short jobs, which only the next history query would show."""


_MORE_TO_COME = (Doubt.ACTIVE, Doubt.BETWEEN_STEPS)


class SeriesCheck:
    """Checks whether a series (a pipeline, or a loop of submissions) has really ended."""

    def __init__(self) -> None:
        self._done_at_poll: dict[tuple[Attempt, float], float | None] = {}
        """For each finished pipeline, the time of the last poll before it was seen to finish."""

    async def doubts(self, poller: Poller, ended: Sequence[Sequence[Job]]) -> list[Doubt | None]:
        """For each series of ended jobs, return why more jobs may turn up, or None if none will.

        Pass every series of interest on each call, as any that is left out is forgotten.
        """
        before, self._done_at_poll = self._done_at_poll, {}
        poll = poller.tracker.coverage.polled_at

        async def doubt_about(jobs: Sequence[Job]) -> Doubt | None:
            if jobs[0].owner and any(map(awaits_result, jobs)):
                return Doubt.BETWEEN_STEPS
            if may_submit_more(jobs[0]):
                key = jobs[-1].attempt, last_began(jobs)
                if key not in before and await is_between_steps(poller.context, jobs):
                    return Doubt.BETWEEN_STEPS
                if key not in before:  # A poll that another process has begun is too early.
                    poller.tracker.note_news()
                self._done_at_poll[key] = before.get(key, poll)
                if self._done_at_poll[key] == poll:
                    return Doubt.LAST_STEP_UNSEEN
            return Doubt.SIBLINGS_UNSEEN if _may_lack_siblings(poller, jobs) else None

        return [await doubt_about(jobs) for jobs in ended]


async def is_between_steps(context: ClusterContext, jobs: Sequence[Job]) -> bool:
    """Return whether these ended jobs' workflow manager may submit more. This reads one file."""
    last = max(jobs, key=lambda job: job.ended or job.submitted or 0)
    gap = context.shell.now() - (last.ended or last.submitted or 0)
    if not jobs[0].series or gap > _LONGEST_STEP_GAP_SECONDS:
        return False
    try:
        running = (await launch_of(context, last)).running
    except JobdashError:  # The polls report a cluster that fails.
        return True
    return gap < _USUAL_STEP_GAP_SECONDS if running is None else running


def _may_lack_siblings(poller: Poller, jobs: Sequence[Job]) -> bool:
    """Return whether the loop that submitted these jobs may have run others that no poll saw."""
    if jobs[0].group and not jobs[0].series:
        return False
    began, known = last_began(jobs), poller.tracker.complete_until
    if poller.error and poller.context.shell.now() > began + RECORD_SECONDS:
        return False
    return known < began + LOOP_GAP_SECONDS and any(
        known < (job.ended or job.started or job.submitted or 0) for job in jobs
    )


class Waiter:
    """Polls until jobs have ended, then looks them up by id to confirm it. Survives outages."""

    def __init__(
        self,
        resolver: RefResolver,
        poller: Poller,
        others: Group,
        on_progress: Callable[[Selection], None] | None,
    ) -> None:
        """`others` is shared by the cluster's waiters, whose lookups then travel together."""
        self._resolver, self._poller, self._others = resolver, poller, others
        self._context, self._tracker = poller.context, poller.tracker
        self._on_progress = on_progress or (lambda _: None)
        self._series_check = SeriesCheck()
        self._answered_at = time.monotonic()

    async def until_ended(self, target: str | Selection) -> Selection:
        """Return the jobs that an id or a selection names, once they have ended."""
        selection, records = await self._look_up_with_others(target)
        stopped_at, pause = self._context.shell.now(), 0
        while True:
            if not (doubt := await self._doubt_about(selection, stopped_at)):
                return selection
            if doubt in _MORE_TO_COME:
                await self._tracker.adopt(records)
                await self._poll_until_stopped(selection)
                stopped_at = self._context.shell.now()
            while True:
                await asyncio.sleep(pause)
                pause = min(2 * pause + 1, _LONGEST_PAUSE_SECONDS)
                try:
                    selection, records = await self._look_up_with_others(target)
                    break
                except UnreachableError as error:
                    self._raise_if_outage_too_long(error)

    async def _poll_until_stopped(self, selection: Selection) -> None:
        named, seen = selection.jobs, None
        # Many jobs are short, and a first failure tends to come early. A run's marks show both.
        eager_until = time.monotonic() + (0 if all(map(leaves_marks, named)) else _EAGER_SECONDS)
        while (doubt := await self._doubt_about(selection)) in _MORE_TO_COME:
            if doubt is Doubt.BETWEEN_STEPS:
                await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
            if time.monotonic() < eager_until:
                self._poller.nudge(wake=False)
            await self._poller.tick()
            if self._tracker.confirmed:
                self._answered_at = time.monotonic()
            elif self._poller.error:
                self._raise_if_outage_too_long(self._poller.error)
            if self._tracker.jobs is not seen:
                seen = self._tracker.jobs
                selection = await self._others.join(self._as_polled(selection.id, named))

    async def _look_up_with_others(self, target: str | Selection) -> tuple[Selection, list[Job]]:
        try:
            return await self._others.join(self._look_up(target))
        except UnreachableError:
            raise
        except JobdashError:  # It may be about another waiter's run.
            return await self._look_up(target)

    async def _look_up(self, target: str | Selection) -> tuple[Selection, list[Job]]:
        selection, records = await self._resolver.select_again(target)
        return await self._show_progress(selection), records

    async def _as_polled(self, id: str, named: Sequence[Job]) -> Selection:
        selection = await self._resolver.narrow(id, named, self._tracker.records())
        return await self._show_progress(selection)

    async def _show_progress(self, selection: Selection) -> Selection:
        """Flag the jobs that can never start, so the wait skips them, and call `on_progress`."""
        with suppress(UnreachableError):
            jobs = await self._context.scheduler.explainer.with_dead_ends(selection.jobs)
            selection = replace(selection, jobs=tuple(jobs))
        self._on_progress(selection)
        return selection

    async def _doubt_about(self, selection: Selection, noticed: float = math.inf) -> Doubt | None:
        # Even a user's own hold is the end, if the job's rule for releases does not cover it.
        if active_families(
            [job for job in selection.jobs if job.broken or job.releases_itself is not False]
        ):
            return Doubt.ACTIVE
        if selection.id.startswith("@"):
            [doubt] = await self._series_check.doubts(self._poller, [selection.jobs])
            if doubt:
                return doubt
        if self._context.scheduler.queue.lacks_history:  # No record can come.
            return None
        is_missing = awaits_record(selection.jobs, self._context.shell.now(), noticed)
        return Doubt.NO_RECORD if is_missing else None

    def _raise_if_outage_too_long(self, error: JobdashError) -> None:
        if isinstance(error, LoginError):
            raise error
        if time.monotonic() > self._answered_at + _OUTAGE_SECONDS:
            raise UnreachableError(f"Gave up waiting; the jobs go on. {error}")
