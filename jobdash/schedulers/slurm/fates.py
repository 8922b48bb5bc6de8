"""Foretelling what a cancel or a restart does to the jobs that wait for the changed ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from jobdash.model.chains import Chains, Fate
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State, count_tasks
from jobdash.model.spans import indices_in
from jobdash.schedulers.slurm.awaiting import MOST_NAMED
from jobdash.schedulers.slurm.dependencies import (
    Condition,
    conditions,
    is_singleton,
    needs_only_one,
)
from jobdash.schedulers.slurm.ids import id_of, narrowed, offset_of, parse_id

_NEED_SUCCESS = ("afterok", "aftercorr")
_WHOLE = -1
"""Stands in for the task number of a job that is not an array."""
# The first of these that any condition has decides the job's fate.
_ALL_NEEDED = (Fate.STRANDED, Fate.IF_AFTER_LOOP, Fate.MAY_START, Fate.GOES_ON, None, Fate.STARTS)
_ONE_NEEDED = (Fate.STARTS, Fate.IF_AFTER_LOOP, Fate.MAY_START, Fate.GOES_ON, None, Fate.STRANDED)

_Work = dict[str, set[int | None]]
"""Tasks by `Job.family` and `Job.index`, which all their attempts share."""


class _Tasks(defaultdict[str, set[int]]):
    """Slurm's task numbers, by the id of their array."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        super().__init__(set)
        self.add(jobs)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self[job.batch] |= _tasks_of(job)

    def under(self, id: str) -> set[int]:
        """Return those that an id in a dependency names: one task, or all of an array."""
        batch, _, task = id.partition("_")
        return self[batch] & {int(task)} if task else self[batch]


def _tasks_of(job: Job) -> set[int]:
    return id_of(job).tasks or {_WHOLE}


def after_cancel(
    cancelled: Sequence[Job], known: Sequence[Job], whole: Collection[str] = ()
) -> dict[Fate, list[Job]]:
    """Return the jobs that wait for the `cancelled` ones, directly or not, by their fate."""
    chains = Chains(known)
    if not (waiters := chains.waiting_for(cancelled)):
        return {}
    cancel = _Cancel(cancelled, known, whole)
    judged: dict[str, list[tuple[Job, Fate]]] = {}
    while waiters:
        stranded = []
        for waiter in waiters:
            judged[waiter.id] = list(cancel.judge(waiter))
            stranded += [job for job, fate in judged[waiter.id] if fate is Fate.STRANDED]
        waiters = chains.waiting_for(cancel.strand(stranded))
    return _by_fate(each for some in judged.values() for each in some)


class _Cancel:
    """One cancel: the tasks that it ends, and those that are found to be stranded by it."""

    def __init__(
        self, cancelled: Sequence[Job], known: Sequence[Job], whole: Collection[str]
    ) -> None:
        self._gone, self._stranded = _Tasks(cancelled), _Tasks()
        self._own = {job.family for job in cancelled}
        related = [job for job in known if job.family in self._own]
        self._active = _Tasks(job for job in related if job.active)
        self._in_ranges = _Tasks(job for job in related if job.spans)
        self._queued_singletons = {job.batch for job in cancelled if is_singleton(job)}
        left = [job for job in related if _tasks_of(job) - self._gone[job.batch]]
        spared = {job.family for job in left if job.active or job.state is State.COMPLETED}
        spared.difference_update(whole)
        if (
            count_tasks([job for job in related if job.active]) - count_tasks(cancelled)
            > MOST_NAMED
        ):
            spared.clear()  # The other tasks are too many to name.
        self._pruned = {job.batch for job in cancelled if job.family in spared}
        """The arrays whose run or original array is cancelled only in part."""
        self._in_loops = {job.batch for job in cancelled if job.series and job.series not in whole}
        self._with_failures = {job.batch for job in left if job.state is State.FAILED}

    def strand(self, jobs: Sequence[Job]) -> list[Job]:
        """Note that these jobs can never start, and return those for which that is news."""
        new = [job for job in jobs if _tasks_of(job) - self._stranded[job.batch]]
        self._stranded.add(new)
        return new

    def judge(self, waiter: Job) -> Iterator[tuple[Job, Fate]]:
        """Yield the waiter with its fate, or its tasks with theirs, if the cancel affects them."""
        tasks = _tasks_of(waiter) - self._gone[waiter.batch]
        is_own_step = waiter.run and waiter.family in self._own
        if not tasks or waiter.cause or is_own_step:
            return
        terms = [each for each in conditions(waiter) if not each.failed]
        if is_singleton(waiter):
            ahead = set(waiter.after) - {each.id_for(id_of(waiter).task) for each in terms}
            terms += [Condition("singleton", id, False) for id in ahead or {""}]
        if _WHOLE in tasks or not any(each.kind == "aftercorr" for each in terms):
            by_fate = {self._fate(waiter, terms, None): sorted(tasks)}
        else:
            by_fate = group_by(tasks, lambda task: self._fate(waiter, terms, task))
        for fate, some in by_fate.items():
            if fate:
                yield narrowed(waiter, some) if waiter.spans else waiter, fate

    def _fate(self, waiter: Job, terms: Sequence[Condition], task: int | None) -> Fate | None:
        fates = {self._of_condition(waiter, each, each.id_for(task)) for each in terms}
        if fates <= {None}:
            return None
        order = _ONE_NEEDED if needs_only_one(waiter) else _ALL_NEEDED
        return next(fate for fate in order if fate in fates) or Fate.GOES_ON

    def _of_condition(self, waiter: Job, condition: Condition, id: str) -> Fate | None:
        """Return the fate of a job that has only this condition; None if it is not affected."""
        if self._stranded.under(id):  # It never ends, so no kind of condition is met.
            return Fate.STRANDED
        if not (gone := self._gone.under(id)):
            return None
        batch = id.partition("_")[0]
        more_to_come = bool(self._active.under(id) - gone)
        if condition.kind not in _NEED_SUCCESS:
            more_to_come |= condition.kind == "singleton" and batch in self._queued_singletons
        elif condition.kind == "afterok" and waiter.run and batch in self._pruned:
            more_to_come |= id in self._with_failures
        elif condition.kind == "afterok" and waiter.run:
            return Fate.IF_AFTER_LOOP if batch in self._in_loops else Fate.STRANDED
        elif condition.kind == "afterok" and id != batch and self._in_ranges.under(id):
            return Fate.MAY_START  # Slurm lifts a dependency on a task that it cannot find.
        else:
            return Fate.STRANDED
        return Fate.GOES_ON if more_to_come else Fate.STARTS


def after_restart(restarted: Sequence[Job], known: Sequence[Job]) -> dict[Fate, list[Job]]:
    """Return the jobs that `restart/dependants.py` makes wait for new attempts, by their fate."""
    chains = Chains(known)
    if not chains.waiting:
        return {}
    batches = {job.batch: job for job in (*known, *restarted)}
    again = _work_of(restarted)
    on_course = _work_of(
        [*restarted, *(j for j in known if j.active or j.state is State.COMPLETED)]
    )

    def left_in(*states: State) -> _Work:
        work = _work_of(job for job in known if job.state in states)
        return {family: tasks - on_course.get(family, set()) for family, tasks in work.items()}

    failed, failed_or_cancelled = left_in(State.FAILED), left_in(State.FAILED, State.CANCELLED)
    own = {job.family for job in restarted}

    def names_any(id: str, work: _Work) -> bool:
        job_id = parse_id(id)
        if not job_id or not (job := batches.get(job_id.batch)):
            return False
        if job_id.task is None:
            return bool(work.get(job.family))
        return job_id.task + offset_of(job) in work.get(job.family, ())

    def fate_of(waiter: Job) -> Fate | None:
        task = id_of(waiter).task
        terms = [each for each in conditions(waiter) if each.kind in (*_NEED_SUCCESS, "afterany")]
        if not any(names_any(each.id_for(task), again) for each in terms):
            return None
        lost = failed if waiter.run else failed_or_cancelled
        needed = (each for each in terms if each.kind == "afterok")
        is_blocked = not needs_only_one(waiter) and any(names_any(each.id, lost) for each in needed)
        return Fate.STAYS_BLOCKED if is_blocked else Fate.FOLLOWS

    direct = group_by((job for job in chains.waiting if job.family not in own), fate_of)
    judged: dict[str, tuple[Job, Fate]] = {}
    for fate in (Fate.FOLLOWS, Fate.STAYS_BLOCKED):
        jobs = direct.get(fate, [])
        judged |= {job.id: (job, fate) for job in (*jobs, *chains.dependants(jobs))}
    return _by_fate(judged.values())


def _work_of(jobs: Iterable[Job]) -> _Work:
    work: _Work = defaultdict(set)
    for job in jobs:
        work[job.family].update(indices_in(job.spans) or [job.index])
    return work


def _by_fate(judged: Iterable[tuple[Job, Fate]]) -> dict[Fate, list[Job]]:
    groups = group_by(judged, lambda each: each[1])
    return {fate: [job for job, _ in groups[fate]] for fate in Fate if fate in groups}
