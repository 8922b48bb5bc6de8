"""The table's rows: each is a job or a group of jobs. Also finding and marking rows."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise, starmap
from operator import attrgetter, is_

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.throttle import listed_limit
from jobdash.model.chains import Chains
from jobdash.model.grouping import group_by
from jobdash.model.job import ENDED, Job, Selection, State, tally
from jobdash.model.names import manager_of, name_of_all
from jobdash.model.words import never_ran
from jobdash.monitor.monitor import Monitor
from jobdash.present.labels import gpu_label

RowKey = tuple[str, str]
_STATE_PRECEDENCE = (
    *(State.RUNNING, State.HELD, State.SUSPENDED, State.PENDING),
    *(State.UNKNOWN, State.FAILED, State.CANCELLED, State.COMPLETED),
)
_TASKS_FOR_ETA = 200
_TASKS_FOR_NAME_WIDTH = 50  # A group may have 100,000, so a few stand for all.
_LONGEST_START_GAP_SECONDS = 120


class Group:
    """The summary row of related jobs, such as an array, a DAG, a pipeline or one of its stages.

    It has those attributes of Job that the table reads from any row.
    """

    spans = ()

    def __init__(
        self, jobs: Sequence[Job], whole: Group | None = None, stage: str | None = None
    ) -> None:
        """Summarize the jobs. If a filter picked them from a larger group, that is `whole`."""
        first = jobs[0]
        self.jobs, self.stage = jobs, stage
        self.whole: Group = whole or self
        """The group with all its jobs, whatever the filter."""
        self.cluster, self.batch = first.cluster, first.batch
        self.series, self.group = first.series, first.whole
        self.id = f"{self.group}/{stage}" if stage else self.group
        self.shown_id, self.shown_ref = self.id, f"{self.cluster}:{self.id}"
        self.run = first.run
        self.origin = f"{self.id}/*"
        by_state = group_by(filter(attrgetter("count"), jobs), attrgetter("state"))
        sizes = {state: sum(map(attrgetter("count"), some)) for state, some in by_state.items()}
        self.counts: Counter[State] = Counter(sizes)
        held = [job for job in by_state.get(State.HELD, ()) if job.broken]
        self.broken: list[Job] = by_state.get(State.FAILED, []) + held
        # A job with a count of 0, such as DAGMan, only manages the others.
        manager = manager_of(reversed(jobs))
        if manager and (manager.active or not self.broken):
            by_state.setdefault(manager.state, []).append(manager)
            if manager.broken:
                self.broken.append(manager)
        self.only_never_ran = all(map(never_ran, by_state.get(State.CANCELLED, ())))
        """Whether all its cancelled jobs are nodes that their DAG ended without."""
        self.samples = [members[0] for members in by_state.values()]
        """One job in each state that occurs in the group."""
        self.state: State = min(by_state, key=_STATE_PRECEDENCE.index, default=first.state)
        self.active = self.state not in ENDED and self.state is not State.UNKNOWN
        self.count = self.counts.total()
        self.lead = min(self.broken or by_state.get(self.state) or jobs, key=task_number)
        """The job whose log is shown for the group."""
        namesake = whole or manager
        self.name: str = stage or (namesake.name if namesake else name_of_all(jobs))
        self.title = self.name
        self.max_running = listed_limit(jobs) if self.active and not self.series else None
        self.submitted = min(_known(jobs, "submitted"), default=None)
        self.started = min(_known(jobs, "started"), default=None)
        self.ended = max(_known(jobs, "ended"), default=None)
        done = by_state.get(State.COMPLETED, [])[-_TASKS_FOR_ETA:]
        self._mean_seconds = sum(job.total_elapsed(0) or 0 for job in done) / max(1, len(done))
        self._last_start = max(_known(by_state.get(State.RUNNING, ()), "started"), default=0)
        self._seconds_per_start = _seconds_per_start(jobs) if self._last_start else 0

    @cached_property
    def stages(self) -> list[Group]:
        """A pipeline's stages in the order in which they began. Empty unless it has several."""
        if self.stage or not self.jobs[0].stage:
            return []
        by_stage = group_by(self.jobs, attrgetter("stage"))
        stages = [Group(jobs, stage=name) for name, jobs in by_stage.items()]
        return stages if len(stages) > 1 else []

    @cached_property
    def _stopped(self) -> float | None:
        """When the last task stopped running. Time on hold after that is not run time."""
        ends = (job.stopped or job.ended for job in self.jobs if job.started)
        return max(filter(None, ends), default=None)

    @cached_property
    def _began(self) -> float | None:
        """When the first task would have started, had it run its attempts without a break."""
        starts = (job.started - (job.earlier_seconds or 0) for job in self.jobs if job.started)
        return min(starts, default=None)

    def total_elapsed(self, now: float) -> float | None:
        end = now if self.active and self.state is not State.HELD else self._stopped
        return None if self._began is None or end is None else max(0, end - self._began)

    def remaining_seconds(self, now: float) -> float | None:
        """Estimate the time left from the completed tasks' run times and how many run at once."""
        running, mean = self.counts[State.RUNNING], self._mean_seconds
        # A pipeline has steps to come that it has not submitted yet.
        if not (running and mean and self._last_start) or (self.jobs[0].owner and self.series):
            return None
        left = mean - (now - self._last_start)
        if left < -2 * mean - 10:  # The running tasks take far longer than the completed ones.
            return None
        # Short tasks end sooner than the scheduler starts new ones.
        each = max(mean / running, self._seconds_per_start)
        return each * self.counts[State.PENDING] + max(0, left) or None


Row = Job | Group


def _known(jobs: Iterable[Job], time_field: str) -> Iterable[float]:
    """Return the jobs' values of this time field, skipping the jobs that have none."""
    return filter(None, map(attrgetter(time_field), jobs))


def _seconds_per_start(jobs: Sequence[Job]) -> float:
    """Return the mean time between the latest task starts, ignoring long pauses."""
    starts = sorted(_known(jobs, "started"))[-_TASKS_FOR_ETA:]
    gaps = [b - a for a, b in pairwise(starts) if b - a <= _LONGEST_START_GAP_SECONDS]
    return sum(gaps) / len(gaps) if gaps else 0


async def select(monitor: Monitor, row: Row) -> tuple[Cluster, Selection]:
    """Return the row's cluster, and its jobs with their earlier attempts. Runs no command."""
    cluster = monitor.cluster(row.cluster)
    if not isinstance(row, Group):
        return cluster, await cluster.selection_of(row.shown_id, [row])
    jobs = await asyncio.to_thread(sorted, row.jobs, key=task_number)
    return cluster, await cluster.selection_of(row.id, jobs)


def goes_by_run(row: Row) -> bool:
    """Return whether the row stands for a whole run, so that its id is also its name."""
    return row.shown_id == row.run


def task_number(job: Job) -> int:
    """Return a task's sort key. Separately submitted jobs (a `series`) get 0, so stay in order."""
    if job.series:
        return 0
    return job.spans[0][0] if job.spans else job.index or 0


def key_of(row: Row) -> RowKey:
    """Return a key that identifies the row across polls, even if its job is restarted."""
    if row.spans:  # A range of waiting tasks shrinks from the front, so its end identifies it.
        return row.cluster, f"{row.batch}..{row.spans[-1][-1]}"
    return row.cluster, row.origin


def group_key(row: Row) -> RowKey:
    """Return the key of the top-level group that the row belongs to."""
    return row.cluster, f"{row.series or row.group}/*"


def stage_key(row: Row) -> RowKey:
    return row.cluster, f"{row.series}/{row.stage}/*"


def jobs_of(row: Row) -> Sequence[Job]:
    return row.jobs if isinstance(row, Group) else (row,)


def lead_of(row: Row) -> Job:
    return row.lead if isinstance(row, Group) else row


def locate(rows: Sequence[Row], wanted: Row, guess: int = 0) -> int | None:
    """Return the index of `wanted` in `rows`, trying index `guess` first.

    If `wanted` is missing, fall back to its pipeline stage's row, then to its group's first row.
    """
    key = key_of(wanted)
    if 0 <= guess < len(rows) and key_of(rows[guess]) == key:
        return guess
    origin, group = wanted.origin, wanted.series or wanted.group
    for at, row in enumerate(rows):
        # The first test is only a shortcut: it avoids calling `key_of` on most rows.
        if (row.origin == origin or row.spans) and key_of(row) == key:
            return at
    if wanted.stage:
        for at, row in enumerate(rows):
            if isinstance(row, Group) and key_of(row) == stage_key(wanted):
                return at
    if group is not None:
        for at, row in enumerate(rows):
            if (row.series or row.group) == group and row.cluster == wanted.cluster:
                return at
    return None


class ClusterRows:
    """One cluster's top-level rows, and the totals and text widths that the screen needs."""

    def __init__(self, jobs: Sequence[Job], before: ClusterRows | None, fold_series: bool) -> None:
        """Group the jobs. Groups whose jobs have not changed are taken over from `before`."""
        self.jobs = jobs
        members = group_by(jobs, lambda job: _group_name(job, fold_series))
        self.lone = members.pop(None, [])
        self.groups: dict[str | None, Group] = {}
        for name, tasks in members.items():
            known = before.groups.get(name) if before else None
            if len(tasks) == 1 and tasks[0].count <= 1:
                self.lone += tasks
            else:
                self.groups[name] = known if known and _same(known.jobs, tasks) else Group(tasks)
        self.chains = Chains(jobs)
        self.awaits: dict[RowKey, set[RowKey]] = {}
        """For each top-level row that waits for others, their keys."""
        for link in self.chains.links():
            waiter, awaited = (
                key_of(self.groups.get(_group_name(j, fold_series), j)) for j in link
            )
            if waiter != awaited:
                self.awaits.setdefault(waiter, set()).add(awaited)
        self.counts = tally(jobs)
        self.any_broken = any(job.broken and job.count for job in jobs)
        self.users = {job.user for job in jobs if job.user}
        self.qos = {job.qos for job in jobs if job.qos}
        self.most_requeues = max((job.requeues for job in jobs if job.requeues), default=0)
        self.gpu_width = _longest(
            starmap(gpu_label, {(j.gpus, j.gpu_model) for j in jobs if j.gpus})
        )
        ids = (job.id for job in jobs if not job.spans)
        of_groups = (group.id for group in self.groups.values() if not group.run)
        self.id_width = _longest(chain(ids, of_groups))
        named: list[Row] = [*self.lone, *self.groups.values()]
        self.run_name_width = _longest(row.shown_id for row in named if goes_by_run(row))
        # Where a range of tasks does not fit, it is drawn with `…` in place of its array id.
        ranges = ("…" + job.id.removeprefix(job.batch) for job in jobs if job.spans)
        self.range_width = min(_longest(ranges), 18)
        for group in self.groups.values():
            named += group.jobs[:_TASKS_FOR_NAME_WIDTH]
        self.name_width = max(self.run_name_width, _longest(row.title for row in named))


def _group_name(job: Job, fold_series: bool) -> str | None:
    if job.series:
        return job.series if fold_series else None
    return job.group


def _longest(texts: Iterable[str]) -> int:
    return max(map(len, texts), default=0)


def _same(ours: Collection[object], theirs: Collection[object]) -> bool:
    """Return whether both hold the very same objects, in the same order."""
    return len(ours) == len(theirs) and all(map(is_, ours, theirs))


@dataclass(frozen=True, slots=True, eq=False)
class TopRows:
    """The top-level rows of all clusters, newest first."""

    clusters: Mapping[str, ClusterRows] = field(default_factory=dict)
    rows: Sequence[Row] = ()
    folds_series: bool = True

    def updated(self, jobs: Mapping[str, Sequence[Job]], fold_series: bool = True) -> TopRows:
        """Return the rows for these jobs by cluster, rebuilding only the clusters that changed."""
        known = self.clusters if fold_series == self.folds_series else {}
        clusters = {}
        for name, its_jobs in jobs.items():
            if (before := known.get(name)) and before.jobs is its_jobs:
                clusters[name] = before
            elif its_jobs:
                clusters[name] = ClusterRows(its_jobs, before, fold_series)
        if _same(clusters.values(), self.clusters.values()):
            return self
        rows: list[Row] = []
        for cluster in clusters.values():
            rows += chain(cluster.lone, cluster.groups.values())
        rows.sort(key=_newest_first)
        return TopRows(clusters, rows, fold_series)

    @property
    def counts(self) -> Counter[State]:
        return sum((cluster.counts for cluster in self.clusters.values()), Counter())

    @property
    def any_broken(self) -> bool:
        return any(cluster.any_broken for cluster in self.clusters.values())

    def wait_of(self, row: Row) -> str | None:
        """Say what a row waits for, like `after solve`."""
        cluster = self.clusters.get(row.cluster)
        return cluster.chains.describe_wait(lead_of(row)) if cluster else None

    def group_of(self, row: Row) -> Group | None:
        cluster = self.clusters.get(row.cluster)
        return cluster.groups.get(row.series or row.group) if cluster else None


def _newest_first(row: Row) -> float:
    """Sort by submission time, then by job number. One float sorts faster than a tuple."""
    batch = row.batch
    return -((row.submitted or 0) + (int(batch[-6:]) * 1e-6 if batch.isdecimal() else 0))


class Marks:
    """The rows that the user has marked for a bulk action.

    Marking a pipeline stage marks only that stage's tasks. Marking a group under a filter marks
    only the tasks that match.
    """

    def __init__(self) -> None:
        self._marked: dict[RowKey, RowKey] = {}
        """The key of each marked row, with the key of its group."""
        self._groups_with_marks: set[RowKey] = set()

    def __len__(self) -> int:
        return len(self._marked)

    def sign(self, row: Row) -> str:
        """Return `*` for a marked row, `+` for a group with marked tasks, or else a space."""
        marked = self._marked
        if not marked:
            return " "
        if group_key(row) in marked or all(key_of(part) in marked for part in _markable(row)):
            return "*"
        return "+" if isinstance(row, Group) and key_of(row) in self._groups_with_marks else " "

    def toggle(self, rows: Iterable[Row]) -> None:
        """Mark the rows, or unmark them if all are marked."""
        keys = {key_of(part): group_key(part) for row in rows for part in _markable(row)}
        if keys.keys() <= self._marked.keys():
            for key in keys:
                del self._marked[key]
        else:
            self._marked |= keys
        self._groups_with_marks = set(self._marked.values())

    def split(self, group: Group) -> None:
        """Replace a mark on a group with marks on its tasks, so that one task can be unmarked."""
        if self._marked.pop(key_of(group), None):
            self._marked |= dict.fromkeys(map(key_of, group.jobs), key_of(group))

    def rows(self, top_rows: TopRows) -> list[Row]:
        """Return the marked rows as they are now, including those that a filter hides."""
        found: list[Row] = []
        for row in top_rows.rows:
            if key_of(row) in self._marked:
                found.append(row)
            elif isinstance(row, Group) and key_of(row) in self._groups_with_marks:
                found += (job for job in row.jobs if key_of(job) in self._marked)
        return found


def _markable(row: Row) -> Iterable[Row]:
    """Return the rows that get a mark when the user marks this row."""
    return row.jobs if isinstance(row, Group) and (row.stage or row.whole is not row) else (row,)
