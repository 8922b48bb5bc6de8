"""Ranking jobs by the metrics in their logs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jobdash.cluster.cluster import Cluster
from jobdash.errors import UsageError
from jobdash.features.logs.names import by_interest, direction
from jobdash.features.logs.progress import Progress, read_progress
from jobdash.features.logs.reader import logs_of
from jobdash.features.logs.sampling import JobMetrics, read_metrics
from jobdash.features.logs.sharing import with_own_logs
from jobdash.model.job import Job, State
from jobdash.model.text import nearest_or_all, plural

_MOST_JOBS = 1000
_MOST_FINAL_VALUES = 200
_TRIAL_JOBS = 3


def best_value(row: JobMetrics, name: str) -> float | None:
    """Return the best finite value of a loss or score. None if there is none, or no better way."""
    values = (point.value for point in row.series.get(name, ()) if math.isfinite(point.value))
    if not direction(name):
        return None
    return max(values, default=None) if direction(name) > 0 else min(values, default=None)


@dataclass(frozen=True, slots=True)
class Ranking:
    """Jobs in the order of one metric, the best first."""

    rows: tuple[JobMetrics, ...] = ()
    names: tuple[str, ...] = ()
    """The names of all metrics, led by validation losses and scores, with step counters last."""
    by: str | None = None
    notes: tuple[str, ...] = ()
    """Sentences on the jobs whose logs were not read, any of which may be better."""
    uses_best_values: bool = False
    """Whether a job counts with the best value that it reached, and not with its latest."""

    @classmethod
    def of(cls, rows: Sequence[JobMetrics], notes: Sequence[str] = ()) -> "Ranking":
        """Rank the jobs by the latest value of their main metric, such as the validation loss."""
        found = dict.fromkeys(name for row in rows for name in row.series)
        names = tuple(by_interest(found, held_out_first=True))
        return cls(tuple(rows), names, None, tuple(notes)).sorted_by(names[0] if names else None)

    @property
    def best(self) -> JobMetrics | None:
        """The best job, or None if the metric's name does not say which way is better."""
        if len(self.rows) > 1 and self.by and direction(self.by):
            first = self.rows[0]
            if self._is_healthy(first) and self.value_of(first) is not None:
                return first
        return None

    def value_of(self, row: JobMetrics) -> float | None:
        """Return the value by which a job is ranked."""
        if not self.by:
            return None
        return best_value(row, self.by) if self.uses_best_values else row.latest(self.by)

    def sorted_by(self, name: str | None, *, best_values: bool = False) -> "Ranking":
        """Sort by a metric, or by the present one if `name` is None.

        After the healthy jobs come those that failed, those with a NaN, and those without a value.
        """
        if not (name := name or self.by) or not self.names:
            return self
        spelled = {each.lower(): each for each in self.names} | {each: each for each in self.names}
        if (by := spelled.get(name) or spelled.get(name.lower())) is None:
            raise UsageError(f"No log prints {name!r}. {nearest_or_all(name, self.names)}")
        if best_values and not direction(by):
            raise UsageError(
                f"{by!r} has no best value: its name does not say whether lower or higher is "
                "better. Rank by a loss or a score, or by the latest values."
            )
        ranking = replace(self, by=by, uses_best_values=best_values)

        def order(row: JobMetrics) -> tuple[int, float]:
            value = ranking.value_of(row)
            if row.not_finite or not math.isfinite(value or 0):
                return 2, 0
            if value is None:
                return 3, 0
            return int(row.job.broken), -value if direction(by) > 0 else value

        return replace(ranking, rows=tuple(sorted(self.rows, key=order)))

    def with_jobs(self, jobs: Mapping[str, Job]) -> "Ranking":
        """Return the ranking with newer records of its jobs, given by ref."""
        rows = tuple(replace(row, job=jobs.get(row.job.ref, row.job)) for row in self.rows)
        return replace(self, rows=rows).sorted_by(None, best_values=self.uses_best_values)

    def _is_healthy(self, row: JobMetrics) -> bool:
        return not (row.job.broken or row.not_finite) and math.isfinite(self.value_of(row) or 0)


async def rank(jobs_by_cluster: Mapping[Cluster, Iterable[Job]]) -> Ranking:
    """Read the jobs' metrics, and rank them all together. Each job counts once."""
    rows: list[JobMetrics] = []
    sharing = too_many = 0
    for cluster, jobs in jobs_by_cluster.items():
        started = {job.id: job for job in jobs if job.started is not None and job.count}
        own, room = with_own_logs(list(started.values()), cluster.jobs), _MOST_JOBS - len(rows)
        rows += await read_metrics(logs_of(cluster), own[:room])
        sharing += len(started) - len(own)
        too_many += len(own[room:])
    counts = {
        f"past the first {_MOST_JOBS:,}": too_many,
        "whose log another job wrote to": sharing,
        "whose log is missing or cannot be read": sum(not row.has_log for row in rows),
    }
    notes = [f"Not ranked: {plural(n, 'job')} {why}." for why, n in counts.items() if n]
    return Ranking.of(rows, notes)


async def read_finals(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, Progress]:
    """Return what ended jobs' logs say last, by id. A job without a log of its own is left out."""
    return await read_progress(cluster, with_own_logs(jobs, cluster.jobs))


class BestFinal(NamedTuple):
    """The best final value among a group's finished tasks."""

    name: str
    value: float


async def read_best_final(cluster: Cluster, jobs: Sequence[Job]) -> BestFinal | None:
    """Return the best loss or score with which a task ended, not counting tasks that failed.

    Nobody has asked for this, so only the logs' ends are read, and only in a small group whose
    first few logs have such a metric.
    """
    ended = [
        job
        for job in jobs
        if job.state in (State.COMPLETED, State.CANCELLED) and job.started and job.count
    ]
    if not 0 < len(ended) <= _MOST_FINAL_VALUES:
        return None
    ended = with_own_logs(ended, jobs)
    if not (trial := _final_values(await read_progress(cluster, ended[:_TRIAL_JOBS]))):
        return None
    expected = by_interest(trial, held_out_first=True)[0]
    found = await read_progress(cluster, ended, scan=False)
    if lacking := [job for job in ended if found[job.id].metric != expected]:
        found |= await read_progress(cluster, lacking)
    if not (finals := _final_values(found)):
        return None
    name = by_interest(finals, held_out_first=True)[0]
    return BestFinal(name, max(finals[name]) if direction(name) > 0 else min(finals[name]))


def _final_values(progress_by_id: Mapping[str, Progress]) -> dict[str, list[float]]:
    """Return the jobs' last values by the name of their main metric, if it is a loss or score."""
    finals: dict[str, list[float]] = {}
    for each in progress_by_id.values():
        if each.metric and direction(each.metric) and not each.not_finite:
            finals.setdefault(each.metric, []).append(each.values[-1])
    return finals
