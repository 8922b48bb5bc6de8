"""A job's attempts: which record is the latest, and finding the earlier ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.series import SeriesIndex
from jobdash.errors import UnreachableError
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, Selection, State
from jobdash.model.spans import Spans, indices_in, to_spans
from jobdash.model.text import plural
from jobdash.model.units import format_duration
from jobdash.model.words import CAUSES
from jobdash.together import merged

PartOf = Callable[[Job, Spans], Job]
"""A scheduler's function that narrows one record of many waiting tasks to the given indices."""


def _rank(job: Job) -> tuple[object, ...]:
    """Return a sort key under which the latest record of a task is the greatest."""
    # Of two submissions in the same second, the later has the higher id.
    age = (job.submitted or 0, len(job.batch), job.batch)
    return (job.active, age, not job.vanished, not job.spans)


def task_order(job: Job) -> tuple[object, ...]:
    """Return a sort key that orders jobs by their array or task index, then by id."""
    first = job.spans[0].start if job.spans else job.index
    return (-1 if first is None else first, len(job.id), job.id)


def latest_attempts(records: Collection[Job], part_of: PartOf) -> list[Job]:
    """Return the latest record of each task, so that every task is counted once."""
    latest: dict[str, Job] = {}
    ranges: dict[str, list[Job]] = defaultdict(list)
    for job in _ungroup_deleted_runs(records):
        if job.spans:
            ranges[job.family].append(job)
        elif (rival := latest.get(job.origin)) is None or _rank(job) > _rank(rival):
            latest[job.origin] = job
    # What a managing job said of the nodes that it never submitted holds only until it is resumed.
    resumed = {job.batch for job in records if not job.count} - {
        job.batch for job in latest.values() if not job.count
    }
    jobs = []
    for job in latest.values():
        if job.batch in resumed:
            continue
        if job.group in ranges and job.index is not None:
            ranges[job.group].append(job)
        else:
            jobs.append(job)
    for members in ranges.values():
        jobs += _without_overlap(members, part_of)
    return jobs


def _ungroup_deleted_runs(records: Collection[Job]) -> Iterable[Job]:
    """Keep a deleted run's jobs from being grouped with a newer run of the same name.

    A run is a named set of jobs that jobdash submitted.
    """
    tags = {job.tag for job in records if job.tag}
    newest = {tag.run: tag.created for tag in sorted(tags, key=lambda tag: tag.created)}
    return (
        replace(job, group=job.batch, tag=None)
        if job.tag and job.tag.run and job.tag.created < newest[job.tag.run]
        else job
        for job in records
    )


def _without_overlap(members: list[Job], part_of: PartOf) -> Iterable[Job]:
    """Yield records so that each array index appears once, in its latest attempt.

    If task 3 has a later record than the range 1-5, the range is cut to 1-2,4-5.
    """
    taken: set[int] = set()
    for job in sorted(members, key=_rank, reverse=True):
        own = _indices_of(job)
        if left := own - taken:
            yield job if left == own else part_of(job, to_spans(left))
        taken |= own


def _indices_of(job: Job) -> set[int]:
    return indices_in(job.spans) if job.index is None else {job.index}


def successors(named: Sequence[Job], latest: Iterable[Job], part_of: PartOf) -> list[Job]:
    """Return the jobs in `latest` that are the `named` jobs themselves, or restarts of them."""
    origins = {job.origin for job in named}
    indices: dict[str, set[int]] = defaultdict(set)
    for job in named:
        indices[job.family] |= _indices_of(job)
    found = []
    for job in latest:
        wanted = indices.get(job.family)
        if wanted is None:
            continue
        if not job.spans:
            if job.origin in origins or job.index in wanted:
                found.append(job)
        elif shared := wanted & indices_in(job.spans):
            found.append(job if len(shared) == job.count else part_of(job, to_spans(shared)))
    return found


def with_earlier(selection: Selection, records: Iterable[Job], frozen: Sequence[Job]) -> Selection:
    """Return the selection with its jobs' earlier attempts, found in `records` and `frozen`.

    `frozen` are the records that restarts saved of the attempts they replaced. If both have an
    attempt, the frozen record wins, as it says where the logs were copied to.
    """
    latest = {job.origin: job for job in selection.jobs}
    waiting = {(job.family, i) for job in selection.jobs for i in indices_in(job.spans)}

    def is_earlier(job: Job) -> bool:
        if job.origin in latest:
            return job.attempt != latest[job.origin].attempt
        return (job.family, job.index) in waiting

    known = (job for job in records if job.state is not State.UNKNOWN)
    earlier = [job for job in (*known, *frozen) if not job.spans and is_earlier(job)]
    # A held job that a restart has released keeps its `attempt` until it starts again.
    earlier += [j for j in frozen if j.origin in latest and j.state is not latest[j.origin].state]
    # HTCondor's event log has a run start later than its ad does, by the time taken to set it up.
    by_id = group_by(earlier, lambda job: job.id)
    others = (
        run
        for run in selection.earlier
        if not any(_began_in(run, it) for it in by_id.get(run.id, ()))
    )
    unique = {job.attempt: job for job in (*others, *earlier)}.values()
    oldest_first = sorted(unique, key=lambda job: (job.submitted or 0, job.started or 0))
    return replace(selection, earlier=tuple(oldest_first))


def _began_in(run: Job, other: Job) -> bool:
    """Tell whether `run` began while `other` ran. Under one id, they are then the same run."""
    return bool(other.started and other.started <= (run.started or 0) <= (other.ended or 0))


def requeue_key(job: Job) -> object:
    """Return a cache key that changes when the job is requeued, and only then.

    `Job.attempt` changes when the job starts, too. And on HTCondor it is the same before a run
    and after that run's eviction.
    """
    return job.id, job.submitted, job.requeues


class AttemptFinder:
    """Gathers the earlier attempts of one cluster's jobs from all sources."""

    def __init__(self, context: ClusterContext, index: SeriesIndex) -> None:
        self._context, self._index = context, index
        self._runs_key: object = None
        self._runs: list[Job] = []
        """The cached result of `requeued_runs`. One that lacks some requeue is not cached."""

    async def add_earlier(self, selection: Selection, records: Sequence[Job] = ()) -> Selection:
        """Return the selection with its earlier attempts added, without asking the scheduler.

        They come from `records`, the restarts in the local store, and the retries by workflow
        managers that the polls have seen.
        """
        jobs = selection.jobs
        if any(job.stage for job in jobs):
            retried = self._index.retried()
            more = [replace(old, origin=j.origin) for j in jobs for old in retried.get(j.id, ())]
            selection = replace(selection, earlier=(*more, *selection.earlier))
        frozen = await self._context.store.attempts({job.family for job in jobs})
        return with_earlier(selection, records, frozen)

    def retry_of(self, job: Job) -> Job | None:
        """Return the job that a workflow manager last submitted to retry this one, if any."""
        for id, earlier in self._index.retried().items():
            if any(old.id == job.id for old in earlier):
                return self._index.described(id)
        return None

    async def requeued_runs(self, jobs: Sequence[Job], *, ask_scheduler: bool) -> list[Job]:
        """Return the jobs' earlier attempts that ended in a requeue under the same job id."""
        requeued = [job for job in jobs if job.requeues]
        key = [requeue_key(job) for job in requeued]
        runs = self._runs if key == self._runs_key else []
        if requeued and not runs and ask_scheduler:
            with suppress(UnreachableError):
                found = await merged(self._context.scheduler.queue.earlier_runs, requeued)
                ids = {job.id for job in requeued}
                runs = [run for run in found if run.id in ids]
            if len(runs) >= sum(job.requeues for job in requeued):
                self._runs_key, self._runs = key, runs
        return runs


def runs_before(selection: Selection) -> list[Job]:
    """Return the earlier attempts that started and were then requeued, keeping their job id."""
    ids = {job.id for job in selection.jobs}
    return [run for run in selection.earlier if run.id in ids and run.started is not None]


def describe_requeues(selection: Selection) -> str | None:
    """Say how often the jobs were requeued, as in `3 times (1 preempted), after running for 5h`."""
    if not (count := sum(job.requeues for job in selection.jobs)):
        return None
    runs = runs_before(selection)
    causes = Counter(CAUSES[run.cause] for run in runs if run.cause)
    why = ", ".join(f"{n:,} {cause}" if count > 1 else cause for cause, n in causes.items())
    spent = format_duration(sum(run.elapsed(0) or 0 for run in runs))
    words = ("once" if count == 1 else plural(count, "time")) + (f" ({why})" if why else "")
    return f"{words}, after running for {spent}" if len(runs) >= count else words
