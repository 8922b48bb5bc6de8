"""Finding events, such as an ending or a first failure, in a cluster's jobs.

They follow from the jobs' records alone, so every process finds the same, whenever it starts.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter

from jobdash.cluster.attempts import requeue_key
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import active_families, awaits_record, last_began, never_starts
from jobdash.errors import JobdashError
from jobdash.features.why.findings import failure_order, failures
from jobdash.model.event_kind import ENDINGS, EventKind
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, Selection, State


@dataclass(frozen=True, slots=True, eq=False)
class JobEvent:
    """Something that happened to a job, or to a whole array, pipeline or submission loop."""

    kind: EventKind
    selection: Selection
    subject: str
    """The key under which the event is recorded as handled, such as `ended 4711`."""
    stamp: float
    """A time or count that rises when the event recurs, as when a restarted job ends again."""
    at: float = math.inf
    """When it happened. Infinity for a state that lasts, such as a hold."""
    detail: str = ""
    first_failure: Job | None = None
    """The job that failed, if the event is the first failure in an unfinished array or pipeline."""

    @property
    def is_ending(self) -> bool:
        return self.subject.startswith("ended ")


def as_selection(members: Sequence[Job]) -> Selection:
    """Wrap one job, or the jobs of one array, pipeline or loop, in a `Selection` with its id."""
    first = members[0]
    if first.series and any(job.family != first.family for job in members):
        return Selection(first.cluster, first.series, tuple(members), is_group=True)
    is_group = bool(first.group) and not first.is_whole_run
    return Selection(first.cluster, first.group or first.id, tuple(members), is_group=is_group)


def last_submitted(jobs: Collection[Job]) -> float:
    return max(job.submitted or 0 for job in jobs)


def _times_preempted(job: Job) -> int:
    # The scheduler counts a job's own requeues for its next piece too.
    requeues = max(0, job.requeues - job.continuations)
    return requeues + (1 if job.cause is Cause.PREEMPTED and job.broken else 0)


def _was_preempted(job: Job) -> bool:
    return job.requeues > job.continuations or job.cause is Cause.PREEMPTED


def went_wrong(job: Job) -> bool:
    """Return whether the job failed, is held by an error, or is blocked from ever starting."""
    return job.broken or never_starts(job) or job.cause is Cause.DEPENDENCY


def kind_of_ending(jobs: Collection[Job]) -> EventKind:
    if any(went_wrong(job) or job.state is State.UNKNOWN for job in jobs):
        return EventKind.FAILED
    completed = all(job.state is State.COMPLETED for job in jobs)
    return EventKind.COMPLETED if completed else EventKind.CANCELLED


class JobEventFinder:
    """Finds job endings, each array's or pipeline's first failure, and other `kinds` of event."""

    def __init__(self, kinds: Collection[EventKind] = (), *, fold_series: bool = True) -> None:
        self._whole_of = attrgetter("whole" if fold_series else "family")
        self._kinds = set(kinds) - ENDINGS
        self._active: set[str] = set()

    def find(self, jobs: Sequence[Job], since: float, now: float) -> list[JobEvent]:
        """Return the events of the jobs, arrays and pipelines active at `since` or later."""
        was_active = self._active
        active = self._active = active_families(jobs)
        failing = {job.family for job in jobs if job.broken}
        wholes = {
            self._whole_of(job)
            for job in jobs
            if (self._kinds or job.family not in active or job.family in failing)
            and (job.family in was_active or job.last_seen >= since)
        }
        found: list[JobEvent] = []
        candidates = (job for job in jobs if self._whole_of(job) in wholes)
        for members in group_by(candidates, self._whole_of).values():
            families = {job.family for job in members}
            ending = None
            if families.isdisjoint(active):
                at = max(job.last_seen for job in members)
                if not families.isdisjoint(was_active):  # Its record may not say when it ended.
                    at = max(at, now)
                ending = _ending(members, at, now)
            if event := ending or first_failure_in(members):
                found.append(event)
            if self._kinds:
                found += (each for each in _changes(members) if each.kind in self._kinds)
        return found


def _ending(members: list[Job], at: float, now: float) -> JobEvent | None:
    """Return the event for these jobs' end, or None while one's final record is still awaited."""
    if awaits_record(members, now):
        return None
    vanished = any(job.vanished for job in members)
    # A series is keyed by its last job, since its first depends on how far back one looks.
    subject = f"{'vanished' if vanished else 'ended'} {members[-1].family}"
    return JobEvent(
        kind_of_ending(members), as_selection(members), subject, last_began(members), at
    )


def first_failure_in(members: Sequence[Job]) -> JobEvent | None:
    """Return an event for the first failure in an unfinished array, pipeline or loop, if any.

    Later failures give an event with the same `subject` and `stamp`, so the user is told once.
    """
    # Failures from before a restart were the reason for it, and are no news.
    began = min((_work_began(job) for job in members if job.unsettled), default=0)
    failed = [job for job in failures(members) if job.last_seen >= began]
    if not failed:
        return None
    first = min(failed, key=failure_order)
    if first.stage:
        # A workflow manager's retry hides a failure. The next failure must not count as the first.
        subject, stamp = f"failing {first.whole}", 0.0
    else:
        subject = f"failing {first.family}"
        stamp = min(last_began([job]) for job in failed if job.family == first.family)
    selection, at = as_selection(members), first.last_seen
    return JobEvent(EventKind.FAILED, selection, subject, stamp, at, first_failure=first)


def _work_began(job: Job) -> float:
    """Return the time before which failures in this job's array or pipeline are not reported.

    It is the job's submit time, or 0 for a first attempt in a pipeline or submission loop.
    """
    if job.is_continued and job.tag:  # Its next piece is no restart, though Slurm dates it anew.
        return job.tag.created
    # Pipelines and loops submit bit by bit, so only a restart makes earlier failures old news.
    is_restart = job.requeues or (job.tag and job.tag.replaces)
    return 0 if job.series and not is_restart else job.submitted or 0


def _changes(members: list[Job]) -> Iterator[JobEvent]:
    """Yield up to one event each of started, held and preempted, covering all the jobs affected."""
    first = members[0]

    def event(kind: EventKind, jobs: list[Job], stamp: float, at: float = math.inf) -> JobEvent:
        return JobEvent(kind, as_selection(jobs), f"{kind} {first.family}", stamp, at)

    if started := [job for job in members if job.started and job.count and not job.is_continued]:
        last = last_submitted([job for job in started if job.family == started[0].family])
        at = min(job.started or 0 for job in started if (job.submitted or 0) >= last)
        yield event(EventKind.STARTED, started, 0 if first.series else last, at)
    if held := [job for job in members if job.state is State.HELD]:
        stamp = last_submitted(held) if len(members) > 1 else last_began(held)
        yield event(EventKind.HELD, held, stamp)
    if preempted := [job for job in members if _was_preempted(job)]:
        times = sum(map(_times_preempted, preempted))
        yield event(EventKind.PREEMPTED, preempted, times, max(job.last_seen for job in preempted))


class OwnRestarts:
    """Distinguishes restarts by jobdash from preemption; the scheduler counts both as requeues."""

    def __init__(self) -> None:
        self._counts: dict[object, int] = {}
        """How many of each job's requeues jobdash itself caused, keyed by `requeue_key(job)`."""

    async def leave_out(self, cluster: Cluster, events: Sequence[JobEvent]) -> list[JobEvent]:
        """Drop the preemption events that were really restarts by jobdash, from any machine."""
        preemptions = [event for event in events if event.kind is EventKind.PREEMPTED]
        await self._count(cluster, [job for event in preemptions for job in event.selection.jobs])
        kept = [event for event in events if event.kind is not EventKind.PREEMPTED]
        for event in preemptions:
            own = [(job, self._counts[requeue_key(job)]) for job in event.selection.jobs]
            if jobs := [job for job, count in own if not count or count < _times_preempted(job)]:
                stamp = event.stamp - sum(count for _, count in own)
                kept.append(replace(event, selection=as_selection(jobs), stamp=stamp))
        return kept

    async def _count(self, cluster: Cluster, jobs: Sequence[Job]) -> None:
        """Update `_counts`: how many of each job's requeues were restarts by jobdash."""
        wanted = {requeue_key(job): job for job in jobs}
        self._counts = {key: count for key, count in self._counts.items() if key in wanted}
        if not (new := {key: job for key, job in wanted.items() if key not in self._counts}):
            return
        families = {job.family for job in new.values()}
        replaced = await cluster.context.store.attempts(families)
        # The store hears of a restart only after the requeue, and only on its own machine.
        with suppress(JobdashError):
            replaced += await cluster.restart_log.attempts(families)
        # The requeue that follows a preemption stands for that preemption.
        restarts = {(job.id, job.requeues) for job in replaced if job.cause is not Cause.PREEMPTED}
        for key, job in new.items():
            self._counts[key] = sum((job.id, n) in restarts for n in range(job.requeues))
