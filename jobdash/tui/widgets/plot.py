"""Plotting curves with braille dots."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from jobdash.features.logs.layout import format_metric
from jobdash.tui.widgets.line_widget import Line, piece, spread

_DOTS = ((1, 2, 4, 64), (8, 16, 32, 128))
_MARGIN = 10
_LOG_RATIO = 100


class Curve(NamedTuple):
    """One line of a plot."""

    points: Sequence[tuple[float, float]]
    style: str
    framed: bool
    """Whether the y range must cover this curve. A diverged one would flatten the others."""


def plot(curves: Sequence[Curve], axis: str | None, width: int, height: int) -> list[Line]:
    """Draw the curves, later ones on top. `axis` labels x; None means position in a log."""
    xs = [x for curve in curves for x, _ in curve.points]
    ys = [y for curve in curves if curve.framed for _, y in curve.points if abs(y) < 1e300]
    columns, rows = width - _MARGIN - 1, height - 1
    if not ys or columns < 2 or rows < 2:
        return []
    logarithmic = 0 < _LOG_RATIO * min(ys) < max(ys)

    def scaled(y: float) -> float:
        return math.log10(max(y, 1e-300)) if logarithmic else y

    left, right, low, high = min(xs), max(xs), scaled(min(ys)), scaled(max(ys))
    cells: dict[tuple[int, int], tuple[int, str]] = {}
    for curve in curves:
        dots = [
            (
                round((x - left) / (right - left or 1) * (2 * columns - 1)),
                max(-1, min(4 * rows, (high - scaled(y)) / (high - low or 1) * (4 * rows - 1))),
            )
            for x, y in curve.points
            if math.isfinite(y)
        ]
        for (x0, y0), (x1, y1) in pairwise([*dots[:1], *dots]):
            steps = round(max(abs(x1 - x0), abs(y1 - y0), 1))
            for step in range(steps + 1):
                x, y = round(x0 + (x1 - x0) * step / steps), round(y0 + (y1 - y0) * step / steps)
                bits, style = cells.get((x // 2, y // 4), (0, ""))
                kept = bits if style == curve.style else 0
                cells[x // 2, y // 4] = kept | _DOTS[x % 2][y % 4], curve.style
    lines = []
    for row in range(rows):
        level = high - (high - low) * row / (rows - 1)
        ticked = row in (0, rows // 2, rows - 1)
        label = format_metric(10**level if logarithmic else level) if ticked else ""
        drawn = (cells.get((column, row), (0, "")) for column in range(columns))
        line = [piece(f"{label:>{_MARGIN}}{'┤' if ticked else '│'}", "dim")]
        # With a segment for each cell, a large plot would add a tenth to the dashboard's memory.
        for style, run in groupby(drawn, lambda cell: cell[1]):
            line.append(
                piece("".join(chr(0x2800 + bits) if bits else " " for bits, _ in run), style)
            )
        lines.append(line)
    first = f"{axis} {format_metric(left)}" if axis else "start of the log"
    last = format_metric(right) if axis else "its end"
    start = f"{'(log)' if logarithmic else '':>{_MARGIN}} {first}"
    return [*lines, spread([piece(start, "dim")], [piece(last, "dim")], width)]
