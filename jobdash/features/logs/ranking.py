"""Ranking jobs by the metrics in their logs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jobdash.errors import UsageError
from jobdash.features.logs.metrics import (
    by_interest,
    direction,
)
from jobdash.features.logs.reader import LogReader
from jobdash.features.logs.sampling import JobMetrics, read_metrics
from jobdash.model.job import Job
from jobdash.model.text import nearest_or_all

_MOST_JOBS = 1000


@dataclass(frozen=True, slots=True)
class Ranking:
    """Jobs in the order of one metric's latest value, the best first."""

    rows: tuple[JobMetrics, ...]
    names: tuple[str, ...]
    """The names of all metrics, led by validation losses and scores, with step counters last."""
    by: str | None
    unread: int = 0
    """How many jobs were left out because there were too many."""

    @property
    def best(self) -> JobMetrics | None:
        """The best job, or None if the metric's name does not say which way is better."""
        if len(self.rows) > 1 and self.by and direction(self.by):
            value = self.rows[0].latest(self.by)
            if value is not None and math.isfinite(value) and not self.rows[0].not_finite:
                return self.rows[0]
        return None

    def sorted_by(self, name: str | None) -> "Ranking":
        """Sort the best job first. At the end come jobs with a NaN, then those without `name`."""
        if name is None or not self.names:
            return self
        spelled = {each.lower(): each for each in self.names} | {each: each for each in self.names}
        if (by := spelled.get(name) or spelled.get(name.lower())) is None:
            raise UsageError(f"No log prints {name!r}. {nearest_or_all(name, self.names)}")

        def order(row: JobMetrics) -> tuple[int, float]:
            value = row.latest(by)
            if row.not_finite or not math.isfinite(value or 0):
                return 1, 0
            return (2, 0) if value is None else (0, -value if direction(by) > 0 else value)

        return Ranking(tuple(sorted(self.rows, key=order)), self.names, by, self.unread)


async def rank(logs: LogReader, jobs: Sequence[Job]) -> Ranking:
    """Read the jobs' metrics, and rank the jobs by the main one, such as the validation loss."""
    started = [job for job in jobs if job.started is not None and job.count]
    rows = await read_metrics(logs, started[:_MOST_JOBS])
    found = dict.fromkeys(name for row in rows for name in row.series)
    names = tuple(by_interest(found, held_out_first=True))
    ranking = Ranking(tuple(rows), names, None, len(started) - len(rows))
    return ranking.sorted_by(names[0] if names else None)
