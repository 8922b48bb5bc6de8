"""Reading the metrics over the whole length of jobs' logs, from samples of them."""

import asyncio
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from jobdash.features.logs.columns import Columns
from jobdash.features.logs.metrics import MetricRecorder, Point, not_finite
from jobdash.features.logs.names import COUNTERS, direction
from jobdash.features.logs.reader import OUTLINE_REACH, Chunk, LogReader, Read, source_at
from jobdash.model.job import Job, State

_TOTAL_BYTES = 4 * 2**20
"""One ranking's read budget, split among its logs, within _LEAST_BYTES to _MOST_BYTES each."""
_LEAST_BYTES, _MOST_BYTES = 8192, 2**18
_SAMPLE_BYTES = 4096
_MOST_SAMPLES = 400


@dataclass(frozen=True, slots=True)
class JobMetrics:
    """The values of each metric over the whole length of one job's logs."""

    job: Job
    series: dict[str, list[Point]]
    sampled: bool
    """Whether only samples of a log were read."""
    has_log: bool = True

    def latest(self, name: str) -> float | None:
        return self.series[name][-1].value if name in self.series else None

    @property
    def not_finite(self) -> str | None:
        return not_finite(self.series)

    def steps(self, name: str, counter: str) -> list[float] | None:
        """Return the value of `counter`, such as `epoch`, at each point of the metric `name`.

        None if the counter makes a poor x axis: it is missing, goes down, or rarely changes.
        """
        marks = self.series.get(counter, [])
        rises = all(a.value <= b.value < math.inf for a, b in pairwise(marks[:1] + marks))
        if not (marks and rises):
            return None
        offsets = [mark.offset for mark in marks]
        steps = [
            marks[max(0, bisect_right(offsets, p.offset) - 1)].value for p in self.series[name]
        ]
        return steps if 2 * len(set(steps)) >= len(steps) else None


async def read_metrics(logs: LogReader, jobs: Sequence[Job]) -> list[JobMetrics]:
    """Read each log's end, which gives its size, and then evenly spaced samples of the rest."""
    wanted = [(at, each) for at, both in enumerate(await logs.outputs(jobs)) for each in both]
    share = max(_LEAST_BYTES, min(_MOST_BYTES, _TOTAL_BYTES // max(1, len(wanted)))) // 2
    answers = await logs.read([Read(source, -share, share) for _, source in wanted])
    ends = [
        (at, end) for (at, _), end in zip(wanted, answers, strict=True) if isinstance(end, Chunk)
    ]
    count = max(1, min(share // _SAMPLE_BYTES, _MOST_SAMPLES // max(1, len(ends))))
    plans = [_samples(end, share, count) for _, end in ends]
    samples = iter(await logs.read([read for plan in plans for read in plan]))
    pieces: list[list[list[Chunk]]] = [[] for _ in jobs]
    for (at, end), plan in zip(ends, plans, strict=True):
        taken = [next(samples) for _ in plan]
        pieces[at].append([*(each for each in taken if isinstance(each, Chunk)), end])
    return await asyncio.to_thread(lambda: list(map(_parse_metrics, jobs, pieces)))


def _samples(end: Chunk, share: int, count: int) -> list[Read]:
    """Return reads for the part of a log before the chunk `end`.

    A part of up to `share` bytes is read in full. A longer one is read in `count` evenly spaced
    samples, and scanned for an outline.
    """
    source = source_at(end.file.path)
    if end.start <= share:
        # This read overlaps `end`, so that the line across the join is whole.
        return [Read(source, 0, end.start + _SAMPLE_BYTES)] if end.start else []
    scan = Read(source, end.start, 0, outline=min(OUTLINE_REACH, 32 * share))
    return [*(Read(source, end.start * n // count, _SAMPLE_BYTES) for n in range(count)), scan]


def _parse_metrics(job: Job, streams: Sequence[Sequence[Chunk]]) -> JobMetrics:
    series: dict[str, list[Point]] = {}
    for chunks in reversed(streams):
        lines = {at: line for chunk in chunks for at, line in chunk.outline}
        lines |= {at: line for chunk in chunks for at, line in chunk.lines()}
        metrics, columns = MetricRecorder(keep=_MOST_BYTES), Columns()
        for offset in sorted(lines):
            metrics.take(offset, columns.spell_out(offset, lines[offset]))
        found = metrics.series(is_complete=job.state is State.COMPLETED)
        # Offsets differ between files, so the other log's counters cannot be these metrics' x axis.
        if any(direction(name) for name in found):
            series = {name: points for name, points in series.items() if name not in COUNTERS}
        series |= found
    sampled = any(sum(len(c.data) for c in chunks) < chunks[-1].file.size for chunks in streams)
    return JobMetrics(job, series, sampled, has_log=bool(streams))
