"""Reading a job's progress from the end of its log: percentage, ETA, last message, main metric."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.pieces import NEW_PIECE
from jobdash.features.logs.columns import Columns
from jobdash.features.logs.counters import BAR
from jobdash.features.logs.loops import TOLERANCE, Loops, Overall
from jobdash.features.logs.metrics import MetricRecorder, Point, not_finite
from jobdash.features.logs.names import COUNTERS, by_interest, direction
from jobdash.features.logs.reader import OUTLINE_REACH, Absent, Chunk, LogFile, Read, logs_of
from jobdash.features.logs.text import RANK_LABEL, plain_lines
from jobdash.model.job import Attempt, Job, LogSource, State

_TAIL_BYTES = 4096
_LONGEST_MESSAGE = 300
_MOST_NEW_SHAPES = 8
"""If a later read's new lines have so few wordings, only the last line of each is parsed."""
_LAST_BYTES = 512
_MOST_SKIPPED_BYTES = OUTLINE_REACH // 4
_KEPT_VALUES = 64
_SETUP_SECONDS = 1800
_REMEMBERED_JOBS = 1000
_UNUSED_SECONDS = 600
"""After this long without a read, a running job is taken to have ended, and is forgotten."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """How far a job has come, by its log."""

    primary: str | None = None
    """The log's last line that has no indent."""
    secondary: str | None = None
    """The log's last line if it is indented, and so gives a detail of `primary`."""
    fraction: float | None = None
    """The finished share of the whole job, from 0 to 1."""
    eta_seconds: float | None = None
    past_limit: bool = False
    """Whether the time limit comes before the ETA."""
    metric: str | None = None
    """The metric to show: one that is NaN or infinite, else the one that jobs are ranked by."""
    values: tuple[float, ...] = ()
    """The recent values of `metric`."""
    not_finite: str | None = None
    """The name of a metric that is now NaN or infinite."""
    silent_seconds: float | None = None
    has_stderr: bool = False
    """Whether the job has a separate stderr, with something in it."""
    hung: str | None = None
    """The path on a hanging file system that kept the log from being read."""


def _messages(lines: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the last line without an indent, and the last indented line after it."""
    # The label of a MATLAB rank comes before the indent.
    texts = [(line, text) for line in lines if (text := RANK_LABEL.sub("", line)).strip()]
    primary = next((line for line, text in reversed(texts) if not text[0].isspace()), None)
    secondary = texts[-1][0] if texts and texts[-1][1][0].isspace() else None
    return _message(primary), _message(secondary)


def _message(line: str | None) -> str | None:
    """Shorten a line for display. A tqdm bar becomes its count and postfix: `3/10 loss=0.4`."""
    if not line:
        return None

    def words(bar: re.Match[str]) -> str:
        postfix = (bar[6] or "").split(",")[2:]
        return f" {f'{bar[2]}/{bar[3]}' if bar[2] else ''} {','.join(postfix)}"

    return " ".join(BAR.sub(words, line[:_LONGEST_MESSAGE]).split()) or None


@dataclass(slots=True)
class StreamWatch:
    """Tracks the progress in one log across repeated reads of its end. Each line is parsed once."""

    file: LogFile | None = None
    hung: str | None = None
    primary: str | None = None
    secondary: str | None = None
    overall: Overall | None = None
    series: dict[str, list[Point]] = field(default_factory=dict)
    _metrics: MetricRecorder = field(default_factory=lambda: MetricRecorder(_KEPT_VALUES))
    _columns: Columns = field(default_factory=Columns)
    _loops: Loops = field(default_factory=Loops)
    _taken: int = 0
    """The offset of the last line that was parsed. That line may have grown since."""
    _last_line: str = ""
    _needs_outline: bool = True
    _scanned: int = 0
    """The log's size at the last scan."""
    _skipped: int = 0
    """How many bytes have been skipped since then."""
    _unseen: int = 0
    """How many of those were skipped since `overall` last changed. They may hold newer counts."""
    _first: tuple[float, float] | None = None
    """The (time, finished fraction) from which the ETA measures the rate of progress."""
    _advanced_at: float = 0.0
    _went_back: bool = False

    def next_read(self, source: LogSource, size: int, *, scan: bool = True) -> Read:
        reach = OUTLINE_REACH * max(1, size // (2 * _TAIL_BYTES)) if self._needs_outline else 0
        return Read(source, -size, size, self.file, reach if scan else 0)

    def take(self, answer: Chunk | Absent) -> None:
        old, self.hung = self.file, answer.hung if isinstance(answer, Absent) else None
        if isinstance(answer, Chunk) and answer.file == old:
            return
        if isinstance(answer, Absent) or not old or not _continues(old, answer.file):
            self._loops, self._metrics = Loops(), MetricRecorder(_KEPT_VALUES)
            self._columns, self.series = Columns(), {}
            self._taken = self._scanned = self._skipped = self._unseen = 0
            self.file = self.primary = self.secondary = self.overall = self._first = None
        if isinstance(answer, Absent):
            return
        lines = plain_lines(answer.data[-_LAST_BYTES:], starts_midway=answer.end > _LAST_BYTES)
        if len(lines) < 2 or not any(RANK_LABEL.sub("", line)[:1].strip() for line in lines[1:]):
            lines = [line for _, line in answer.outline]
            lines += plain_lines(answer.data, starts_midway=answer.start > 0)
        primary, self.secondary = _messages(lines)
        self.primary = primary or self.primary
        self.file, before = answer.file, self.overall
        self._take_lines(answer, indented=not primary)
        if self.overall != before:
            self._unseen = 0
        if self.overall and (not before or self.overall.fraction != before.fraction):
            self._advanced_at = answer.file.modified
            went_back = before is not None and self.overall.fraction < before.fraction
            self._went_back |= went_back
            if went_back or self._first is None:
                self._first = (self._advanced_at, self.overall.fraction)

    def _take_lines(self, chunk: Chunk, *, indented: bool) -> None:
        """Parse the chunk's new lines for loop counts and metrics.

        `indented` means that every line in the chunk is indented. The next read then looks further
        back for an unindented line to show as the job's message.
        """
        if chunk.outline and (self._loops.lost_track or not self.overall or self._missed_much()):
            self._loops.start_over()
            self._columns, self._taken = Columns(), 0
        since = self._taken
        new = list(chunk.lines(since, shapes=_MOST_NEW_SHAPES if since else 0))
        if len(new) > 1 and new[0] == (since, self._last_line):
            del new[0]
        passed = [each for each in chunk.outline if since <= each[0] <= chunk.start]
        skipped = chunk.start > since
        for offset, line in (*passed, *new):
            if skipped and (not new or offset <= new[0][0]):
                self._loops.skip(scanned=bool(chunk.outline and line))
            spelled = self._columns.spell_out(offset, line)
            self._loops.take(spelled)
            self._metrics.take(offset, spelled)
            self._taken, self._last_line = offset, line
        self.series, self.overall = self._metrics.series(), self._loops.overall()
        self._loops.lost_track &= not self._needs_outline
        if self._needs_outline:
            self._scanned, self._skipped, self._unseen = chunk.end, 0, 0
        elif skipped:
            self._skipped += chunk.start - since
            self._unseen += chunk.start - since
        lost = skipped and (indented or self._loops.lost_track)
        self._needs_outline = lost or self._missed_much()

    def _missed_much(self) -> bool:
        """Return whether the text skipped since the last scan may hold the outer loop's total.

        Most logs have none, so they are scanned again only when they have doubled.
        """
        return not self.overall and self._skipped > self._scanned

    @property
    def is_behind(self) -> bool:
        """Whether so much was skipped that a rare figure, such as a validation loss, may be old."""
        return self._skipped > _MOST_SKIPPED_BYTES

    def fraction(self, started: float | None) -> float | None:
        """Return the job's finished fraction, if known.

        None if it is from a progress bar that began long after the job, and so tracks only a phase.
        None too if it is out of date, because the reads since have all missed the count.
        """
        if self.overall is None or self.file is None:
            return None
        # Suppose that the job did as much for each skipped byte as for each of the others.
        missed = self.overall.fraction * self._unseen / max(1, self.file.size - self._unseen)
        if missed > TOLERANCE:
            return None
        shown, ran = self.overall.elapsed, self.file.modified - (started or self.file.modified)
        late = shown is not None and ran - shown > max(_SETUP_SECONDS, shown)
        return None if late else self.overall.fraction

    def eta(self, started: float | None, now: float) -> float | None:
        """Return the seconds left, or None if that is unknown.

        Use the progress bar's estimate, else the rate between reads, else the rate since `started`.
        """
        fraction, left = self.fraction(started), self.overall.remaining if self.overall else None
        if self.file is None or self._first is None or fraction is None or fraction >= 1:
            return None
        if left is not None:
            left -= now - self.file.modified
        else:
            since, base = self._first
            if fraction <= base or self._advanced_at - since < 3:
                resumed = self.overall is not None and self.overall.resumed
                if started is None or self._went_back or resumed or not fraction:
                    return None
                since, base = started, 0.0
            pace = (self._advanced_at - since) / (fraction - base)
            left = pace * (1 - fraction) - (now - self._advanced_at)
        return left if left > 0 else None


def _continues(old: LogFile, new: LogFile) -> bool:
    return (old.path, old.inode) == (new.path, new.inode) and new.size > old.size


def _combine(out: StreamWatch, err: StreamWatch, job: Job, now: float) -> Progress:
    """Merge both logs' progress, preferring stdout's. Stderr matters: tqdm and logging use it."""
    if hung := out.hung or err.hung:
        return Progress(hung=hung)
    started, limit = job.started, job.total_time_limit
    messages = out if out.primary or out.secondary else err
    counter = out if out.fraction(started) is not None else err
    eta = counter.eta(started, now) if job.state is State.RUNNING else None
    series = err.series | out.series
    broken = not_finite(series)
    # An unfamiliar figure would crowd a running job's row, but may be an ended job's result.
    shown = (name for name in series if direction(name) or not (job.active or name in COUNTERS))
    is_behind = out.is_behind or err.is_behind
    metric = broken or next(iter(by_interest(shown, held_out_first=not is_behind)), None)
    has_stderr = bool(err.file and err.file.size and err.file != out.file)
    written = [watch.file.modified for watch in (out, err) if watch.file]
    return Progress(
        primary=messages.primary,
        secondary=messages.secondary,
        fraction=counter.fraction(started),
        eta_seconds=eta,
        past_limit=bool(eta and limit and (job.total_elapsed(now) or 0) + eta > limit),
        metric=metric,
        values=tuple(point.value for point in series[metric]) if metric else (),
        not_finite=broken,
        silent_seconds=max(0.0, now - max(*written, started or 0)) if written else None,
        has_stderr=has_stderr and not NEW_PIECE.match(err.primary or ""),
    )


class _Watches(NamedTuple):
    """The watches of one job's stdout and stderr, and when they were last read."""

    pair: tuple[StreamWatch, StreamWatch]
    read_at: float


class _Final(NamedTuple):
    """What an ended job's logs said. Their watches would take ten times the memory."""

    files: list[tuple[LogFile | None, str | None]]
    progress: Progress


def _pair_for(known: _Watches | _Final | None) -> tuple[StreamWatch, StreamWatch]:
    """Return the job's watches. Those for a `_Final` serve only to notice a change."""
    if isinstance(known, _Final):
        out, err = (StreamWatch(file, _needs_outline=False) for file, _ in known.files)
        return out, err
    return known.pair if known else (StreamWatch(), StreamWatch())


def _watches(_: Cluster) -> dict[tuple[Attempt, bool, bool], _Watches | _Final]:
    """Create a cluster's cache of watches, least recently used first."""
    return {}


async def read_progress(
    cluster: Cluster, jobs: Sequence[Job], *, thorough: bool = False, scan: bool = True
) -> dict[str, Progress]:
    """Return each job's progress by id, in one round trip. An unchanged log sends no text.

    `thorough` reads further back, for a caller that asks only once. Without `scan`, only the last
    4 KB count, which spares the cluster most of the work.
    """
    logs, watches = logs_of(cluster), cluster.service(_watches)
    size = 16 * _TAIL_BYTES if thorough else _TAIL_BYTES
    # A job's end gets a fresh look, since its last figures may lie in text that was skipped.
    keys = [(job.attempt, job.active, scan) for job in jobs]
    known, now = [watches.pop(key, None) for key in keys], cluster.now()
    pairs = list(map(_pair_for, known))
    for key, old, pair in zip(keys, known, pairs, strict=True):
        watches[key] = old if isinstance(old, _Final) else _Watches(pair, now)
    for key, old in list(watches.items()):
        is_unused = isinstance(old, _Watches) and old.read_at < now - _UNUSED_SECONDS
        if is_unused or len(watches) > _REMEMBERED_JOBS:
            del watches[key]
    watched = [
        watch_and_source
        for pair, sources in zip(pairs, await logs.outputs(jobs), strict=True)
        for watch_and_source in zip(pair, sources, strict=False)
    ]
    answers = await logs.read(
        [watch.next_read(source, size, scan=scan) for watch, source in watched]
    )
    for (watch, _), answer in zip(watched, answers, strict=True):
        watch.take(answer)
    found, changed = {}, []
    for job, key, old, pair in zip(jobs, keys, known, pairs, strict=True):
        files = [(watch.file, watch.hung) for watch in pair]
        found[job.id] = (
            old.progress if isinstance(old, _Final) else _combine(*pair, job, cluster.now())
        )
        if isinstance(old, _Final) and old.files != files:  # A log may lag behind its job's end.
            watches.pop(key, None)
            changed.append(job)
        elif not job.active and key in watches:
            watches[key] = _Final(files, found[job.id])
    if changed:
        found |= await read_progress(cluster, changed, thorough=thorough, scan=scan)
    return found
