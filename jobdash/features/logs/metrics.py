"""Recording a log's metrics: the figures that it prints, such as `loss=0.41`, less its settings."""

import math
import re
from typing import NamedTuple

from jobdash.features.logs.figures import metrics_in
from jobdash.features.logs.names import COUNTERS, FAMILIAR, by_interest, direction, is_held_out

_MOST_NAMES = 150
_NEAR_THE_END, _LAST_LINES_BYTES = 4096, 200
_RESULT = re.compile(r"final|best|result|ns_per_day")
"""Names that say that a figure is an outcome, though not whether a high one is good."""
_PHYSICAL = re.compile(r"(?:energy|force|gradient|magnetization|convergence|temperature|pressure)$")
"""Names of outcomes once the work has begun, and of settings before."""
# Infinity is a common first value of these, or a setting.
_MAY_BE_INFINITE = re.compile(r"best|min|max|limit|timeout|clip|thresh|bound|scale|eta$")


class Point(NamedTuple):
    """One value of a metric, and the offset in the log where it was printed."""

    offset: int
    value: float


class MetricRecorder:
    """Takes a log line by line, and keeps the last `keep` values of each figure.

    The work begins where a step counter, a loss or a score first changes. Settings come before.
    """

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._figures: dict[str, list[Point]] = {}
        self._changed_at: dict[str, int] = {}
        self._work_began: int | None = None
        self._end = 0

    def take(self, offset: int, line: str) -> None:
        """Record a line's figures, unless a later line has given them already."""
        self._end = max(self._end, offset)
        for name, value in metrics_in(line).items():
            if name not in self._figures and not self._make_room():
                continue
            points = self._figures.setdefault(name, [])
            if points and points[-1].offset > offset:
                continue
            if points and points[-1].offset == offset:
                points.pop()
            if points and points[-1].value != value:
                self._changed_at[name] = offset
                if self._work_began is None and (direction(name) or name in COUNTERS):
                    self._work_began = offset
            points.append(Point(offset, value))
            del points[: -self._keep]

    def series(self, *, is_complete: bool = False) -> dict[str, list[Point]]:
        """Return the values of each figure that is a metric, and not a setting.

        In the log of a job that `is_complete`, the last line with figures holds its results.
        """
        last = max((points[-1].offset for points in self._figures.values()), default=0)
        results_at = last if is_complete and last >= self._end - _LAST_LINES_BYTES else None
        return {
            name: points
            for name, points in self._figures.items()
            if points[-1].offset == results_at or self._is_metric(name)
        }

    def _is_metric(self, name: str) -> bool:
        """Return whether a figure changes during the work, or is a familiar outcome of it."""
        last = self._figures[name][-1]
        if self._changed_at.get(name, -1) >= (self._work_began or 0):
            return True
        if direction(name) and is_held_out(name):
            return True
        if name == "precision" and last.value in (16, 32, 64):
            return False
        familiar = bool(direction(name) or name in COUNTERS or _RESULT.match(name))
        if self._work_began is None:
            return familiar and last.offset >= self._end - _NEAR_THE_END
        familiar = familiar or name in FAMILIAR or bool(_PHYSICAL.search(name))
        return familiar and last.offset >= self._work_began

    def _make_room(self) -> bool:
        """Return whether a new figure fits. If full, evict a setting, such as `seed=1`."""
        if len(self._figures) < _MOST_NAMES:
            return True
        for name in self._figures:
            if not direction(name) and self._changed_at.get(name, -1) < (self._work_began or 0):
                del self._figures[name]
                self._changed_at.pop(name, None)
                return True
        return False


def not_finite(series: dict[str, list[Point]]) -> str | None:
    """Return the name of a metric that has become NaN or infinite and has not recovered."""
    for name in by_interest(name for name in series if not math.isfinite(series[name][-1].value)):
        points = series[name]
        if math.isinf(points[-1].value) and _MAY_BE_INFINITE.search(name.lower()):
            continue
        # Mixed precision overflows a gradient now and then, by design.
        recent = points[-3:] if "norm" in name else points[-1:]
        if (direction(name) or len(points) > 1) and not any(math.isfinite(p.value) for p in recent):
            return name
    return None
