"""Working out a job's overall progress from the nested loop counts in its log, like `epoch 3/10`.

The outermost loop that has never started over is taken to span the whole job. The loops within it
tell how far its current iteration has come.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from jobdash.features.logs.counters import Count, count_in_unit, counts_in, totals_in
from jobdash.features.logs.simulations import STEP, Simulation

_MOST_LOOPS = 40
_LONGEST_COUNTED = 300
_BAR_DRAWING = re.compile(r"%\|[^|]*\|")
"""In a wide terminal, it would push a bar's count and times beyond `_LONGEST_COUNTED`."""
_MOST_TOTALS = 8
_USUAL_UNITS = ("epoch", "fold", "step", "iter")
_OVERDUE_PACES, _OVERDUE_SECONDS = 10, 10
"""A bar is abandoned once a later one has run for so many of its iterations, and seconds more."""
_LOW_START = 0.25
_MANY_BARS = 3
_MANY_ITERATIONS = 10
"""In a loop at least this long, the current iteration counts as half done if nothing says more."""
TOLERANCE = 0.05
"""A fraction that may be further than this from the truth is not shown."""


class Overall(NamedTuple):
    """The job's finished fraction and, if a tqdm bar gives them, the seconds elapsed and left."""

    fraction: float
    elapsed: float | None = None
    remaining: float | None = None
    resumed: bool = False
    """Whether the fraction includes the work of an earlier job."""


@dataclass(slots=True)
class _Loop:
    """The history of one loop in a log.

    `began`, `advanced` and `seen` say when its count last restarted, rose and appeared. The clock
    for them ticks once for each count, such as `3/10`, parsed from the log.
    """

    count: Count
    began: int
    advanced: int
    seen: int
    line: int
    from_zero: bool
    repeats: bool
    advances: int = 0
    stride: float = 0
    erratic: bool = False
    regular: bool = False
    """Whether it began low or rises in round steps, as a count does and a score does not."""
    outlasts: set[str] = field(default_factory=set)
    """Names of the loops that advanced without resetting this one, and so do not enclose it."""

    @property
    def is_progress(self) -> bool:
        needed = 2 if self.count.name.endswith("%") else 1
        return self.count.sure or (self.advances >= needed and self.regular and not self.erratic)

    @property
    def over(self) -> bool:
        """Whether the loop has finished. One that logs every 100 steps may stop at `900/950`."""
        done, total = self.count.done, self.count.total or 0
        if self.stride > 1 and self.count.elapsed is None:
            return done + self.stride > total
        return done >= total and not self.count.begun


class Loops:
    """Tracks a program's loops (epochs, steps) from the counts in its log, fed line by line."""

    def __init__(self) -> None:
        self._loops: dict[str, _Loop] = {}
        self._totals: dict[str, int] = {}
        self._simulation = Simulation()
        self._repeating: set[str] = set()
        self._time = self._lines = self._gap = 0
        self.lost_track = False
        """Whether a loop's count restarted in skipped text, with no outer loop seen to advance."""

    @property
    def is_simulation(self) -> bool:
        return self._simulation.recognised

    def skip(self, *, scanned: bool) -> None:
        """Note that text was skipped before the next line. A scan would have found its totals."""
        self._gap = self._time
        if not scanned:
            self._simulation.skip()

    def start_over(self) -> None:
        """Reset before the log is parsed again, but remember which loops run more than once."""
        self._repeating |= {key for key, loop in self._loops.items() if loop.repeats}
        self._loops, self.lost_track = {}, False
        self._simulation = Simulation()

    def take(self, line: str) -> None:
        self._lines += 1
        for count in self._counts(line):
            self._time += 1
            self._see(count)
        while len(self._loops) > _MOST_LOOPS:
            del self._loops[min(self._loops, key=lambda name: self._loops[name].seen)]

    def _counts(self, line: str) -> list[Count]:
        """Return a line's counts, each with the total that the log has stated for it, if any."""
        totals = totals_in(line)
        lower = _BAR_DRAWING.sub("%||", line, count=1)[:_LONGEST_COUNTED].lower().rstrip()
        if len(self._totals) < _MOST_TOTALS:
            self._totals |= totals
        if self._simulation.restarts_at(lower):
            self._loops.pop(STEP, None)
            return []
        if step := self._simulation.count_in(lower):
            last = self._loops.get(STEP)
            if last and (step.total is None or step.done < last.count.done):
                # A run went back to a checkpoint, or the next one began in skipped text.
                self.lost_track |= self._loops.pop(STEP).seen <= self._gap
            return [step] if step.total else []
        # The setting `epoch = 20` is no count.
        counts = [c for c in counts_in(lower) if c.total or c.done != totals.get(c.name)]
        if self.is_simulation:
            # Its solvers print iterations and percentages of their own.
            counts = [each for each in counts if each.sure and (each.total or each.name == "epoch")]
        for unit in self._totals:
            if unit not in _USUAL_UNITS and (count := count_in_unit(lower, unit)):
                counts.append(count)
        return [self._with_total(count) for count in counts]

    def _with_total(self, count: Count) -> Count:
        if count.total is not None or not (total := self._totals.get(count.name)):
            return count
        if count.done <= total:
            return count._replace(total=total)
        # The total was something else's.
        del self._totals[count.name]
        self._loops.pop(count.name, None)
        return count

    def _see(self, count: Count) -> None:
        """Update a loop's history with its newest count."""
        now, key = self._time, count.name if count.total else f"{count.name}?"
        if (loop := self._loops.get(key)) is None:
            from_zero, repeats = count.done == 0, key in self._repeating
            self._loops[key] = _Loop(count, now, now, now, self._lines, from_zero, repeats)
            self._loops[key].regular = count.done <= _LOW_START * (count.total or 0)
            return
        step, unbroken = count.done - loop.count.done, loop.seen > self._gap
        moved = {
            o.count.name for o in self._loops.values() if o.advances and o.advanced > loop.seen
        }
        if step > 0:
            loop.advanced, loop.advances = now, loop.advances + 1
            loop.regular |= step <= 1 or count.done % step <= 1
            loop.stride = min(step, loop.stride or step) if unbroken else loop.stride
            loop.outlasts |= moved if unbroken else set()
        elif step < 0 and (moved or count.elapsed is not None or count.done <= loop.count.done / 2):
            loop.began, loop.advanced, loop.repeats = now, now, True
            loop.outlasts.clear()
            self.lost_track |= not unbroken and not moved
        elif step < 0:
            # Parallel workers finish out of order; a metric goes up and down.
            loop.erratic, count = True, loop.count
        loop.count, loop.seen, loop.line = count, now, self._lines

    def overall(self) -> Overall | None:
        """Return the job's overall progress, or None if no loop is known to span the job."""
        loops = sorted(
            (each for each in self._loops.values() if each.is_progress), key=lambda o: o.began
        )
        if pool := [each.count for each in loops if each.count.pooled]:
            return Overall(sum(each.done for each in pool) / sum(each.total or 0 for each in pool))
        counted = [each for each in loops if each.count.total and not _is_abandoned(each, loops)]
        roots = [
            each
            for each in counted
            if not (each.repeats or each.count.inner)
            and (not each.over or each.line == self._lines)
        ]
        if not roots:
            return None
        root = min(roots, key=lambda each: each.count.name == "batch")
        # A step count that is not reset at each epoch also spans the job, and is finer.
        beside = [each for each in roots if root.count.name in each.outlasts]
        if any(_disagree(root.count, each.count) for each in beside):
            return None
        root = max((root, *beside), key=lambda each: each.count.total or 0)
        if self._lies_in_another(root, loops) or _stands_still(root, loops):
            return None
        share = self._share(root, counted)
        return Overall(share, root.count.elapsed, root.count.remaining, self._simulation.resumed)

    def _lies_in_another(self, root: _Loop, loops: list[_Loop]) -> bool:
        """Return whether `root`, the outermost loop with a known total, spans only part of the job.

        It does if it runs inside epochs or cross-validation folds of unknown number, or if it is a
        progress bar that follows several other bars.
        """
        earlier = [each for each in loops if each.began < root.began]
        if root.count.name not in ("epoch", "fold") and any(
            each.count.total is None
            and each.count.name in ("epoch", "fold")
            and each.count.name not in root.outlasts
            for each in earlier
        ):
            return True
        bars = [
            each for each in earlier if each.count.elapsed is not None and each.seen < root.began
        ]
        return root.count.elapsed is not None and len(bars) >= _MANY_BARS

    def _share(self, loop: _Loop, loops: list[_Loop]) -> float:
        """Return a loop's finished fraction. Epoch 3/10, at batch 50/100, gives 0.25."""
        count, total = loop.count, loop.count.total or 1
        within = [
            each
            for each in loops
            if each is not loop and each.seen > loop.advanced and count.name not in each.outlasts
        ]
        part = self._share(within[0], within[1:]) if within else None
        over = count.done
        if count.begun and not loop.from_zero:
            over -= 1
            part = (0.5 if total >= _MANY_ITERATIONS else 0) if part is None else part
        elif loop.from_zero and count.name == "epoch" and not count.begun and part is None:
            # `epoch 0 loss 0.4` reports on the first epoch: at its end, unless it does so often.
            part = 1 if loop.seen == loop.advanced else 0.5
        return min(1.0, (over + (part or 0)) / total)


def _disagree(one: Count, other: Count) -> bool:
    """Return whether two counts that should both span the job put it at different points.

    Settings often limit both epochs and steps, and do not say which limit the program obeys.
    """
    total, other_total = one.total or 1, other.total or 1
    one_iteration = 1 / min(total, other_total)
    return abs(one.done / total - other.done / other_total) > one_iteration + TOLERANCE


def _overdue(bar: Count, later: Count) -> float:
    """Return by how many seconds a later bar has outlasted the wait for `bar`'s next iteration."""
    pace = (bar.elapsed or 0) / bar.done
    return (later.elapsed or 0) - _OVERDUE_PACES * pace - _OVERDUE_SECONDS


def _fits_in(bar: Count, later: Count) -> bool:
    """Return whether a later bar is short enough to be a pause in `bar`, such as an evaluation."""
    return (later.elapsed or 0) + (later.remaining or 0) < (bar.remaining or 0)


def _is_abandoned(bar: _Loop, loops: list[_Loop]) -> bool:
    """Return whether a progress bar was left unfinished, and the job went on without it."""
    if bar.count.elapsed is None:
        return False
    later = [each.count for each in loops if each.seen > bar.seen and each is not bar]
    if not bar.count.done:
        # tqdm draws a first frame before the program gives the bar a label, and so another name.
        return bar.count.name.startswith("|") and any(
            each.elapsed is not None and each.total == bar.count.total for each in later
        )
    pace = bar.count.elapsed / bar.count.done
    return any(
        (_overdue(bar.count, each.count) > 0 and not _fits_in(bar.count, each.count))
        or (pace < 1 and each.count.name == "epoch" and each.advances > 0)
        for each in loops
        if each.began > bar.seen
    )


def _stands_still(bar: _Loop, loops: list[_Loop]) -> bool:
    """Return whether a progress bar has stood still for so much work that it is in doubt."""
    if bar.count.elapsed is None:
        return False
    later = [each for each in loops if each.began > bar.seen]
    if bar.count.done:
        # After a pause longer than the bar's own run, either of the two may be the job.
        return any(_overdue(bar.count, each.count) > bar.count.elapsed for each in later)
    # One of the same length may be this bar relabelled: Lightning's `Training` becomes `Epoch 0`.
    return any(each.repeats or each.count.total == bar.count.total for each in later)
