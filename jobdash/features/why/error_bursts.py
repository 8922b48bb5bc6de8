"""Grouping a log's error lines into bursts, and measuring how much work the job did after each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jobdash.features.why.error_rules import BORDER, Rank
from jobdash.features.why.log_lines import Line

_GAP = 2
"""Two error lines are taken as unrelated if more than this many lines of work lie between them."""
_MOST_IN_A_BURST = 100
_LONGEST_INDENTED_REPORT = 25
_REACH = {Rank.WEAK: 2, Rank.HINT: 6}
"""A line of such a rank counts only if the log ends, or an error comes, within this much work."""


@dataclass(slots=True)
class Burst:
    """Error lines with next to no work between them: a cause, and the complaints that follow it."""

    indices: list[int]
    rank: Rank
    """The highest rank of its lines."""
    strongest: int
    """The index of the first line of that rank."""
    work_after: int
    """How many lines of work follow its last clear error, or else its last line."""
    work_since_start: int


def bursts_from_end(lines: Sequence[Line]) -> Iterator[Burst]:
    """Yield a log's bursts, the latest first. Only as much of it is matched as is asked for."""
    burst: Burst | None = None
    work_after_report = 0
    for at, work in _ranked_from_end(lines):
        rank = lines[at].rank
        if rank not in _REACH:
            work_after_report = work
        elif work - work_after_report > _REACH[rank] and not lines[at].known:
            continue
        if burst and (
            work - burst.work_since_start > _REACH.get(rank, _GAP)
            or len(burst.indices) == _MOST_IN_A_BURST
        ):
            yield burst
            burst = None
        burst = burst or Burst([], rank, at, work, work)
        if burst.rank < Rank.ERROR <= rank:
            burst.work_after = work
        if rank >= burst.rank:
            burst.rank, burst.strongest = rank, at
        burst.indices.insert(0, at)
        burst.work_since_start = work
    if burst:
        yield burst


def _ranked_from_end(lines: Sequence[Line]) -> Iterator[tuple[int, int]]:
    """Yield the index of each line that ranks above noise, and the lines of work after it."""
    work, end = 0, len(lines)
    for at in reversed(range(len(lines))):
        if lines[at].rule is None:
            continue
        work += _work_between(lines, at, end)
        if lines[at].rank:
            yield at, work
        work += lines[at].rank is Rank.WEAK
        end = at


def _work_between(lines: Sequence[Line], at: int, end: int) -> int:
    """Count the lines between indices `at` and `end` that are not part of the report at `at`."""
    head, between = lines[at], lines[at + 1 : end]
    indented = 0
    for line in between[:_LONGEST_INDENTED_REPORT]:
        # A stack's frames are all indented, whether or not a rule knows them.
        is_frame = head.is_frame and head.rule is not BORDER and line.indent >= max(head.indent, 2)
        if not line.is_under(head) and not is_frame:
            break
        indented += 1
    return len(between) - indented
