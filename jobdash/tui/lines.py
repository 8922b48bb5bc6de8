"""A widget that draws whole lines itself and repaints only those that changed."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

Line = list[Segment]


def piece(text: str, style: str = "") -> Segment:
    return Segment(text, Style.parse(style))


def pieces(text: Text) -> Line:
    """A one-line Text as segments."""
    if not text.spans:
        return [piece(text.plain, str(text.style))]
    return [
        piece(part.plain, " ".join(map(str, (text.style, *(span.style for span in part.spans)))))
        for part in text.divide(sorted({edge for span in text.spans for edge in span[:2]}))
        if part
    ]


def length(line: Line) -> int:
    return Segment.get_line_length(line)


def shorten(line: Line, width: int) -> Line:
    if length(line) <= width:
        return line
    if width < 1:
        return []
    cut = Segment.adjust_line_length(line, width - 1)
    return [*cut, Segment("…", cut[-1].style if cut else None)]


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """Exactly this wide."""
    spare = width - length(line)
    if spare <= 0:
        return shorten(line, width)
    return [piece(" " * spare), *line] if right else [*line, piece(" " * spare)]


def spread(left: Line, right: Line, width: int) -> Line:
    """Both on one line; the left gives way."""
    return fit(fit(left, max(0, width - length(right))) + right, width)


def joined(lines: Iterable[Line], gap: str = "  ") -> Line:
    whole: Line = []
    for line in filter(None, lines):
        whole += [piece(gap), *line] if whole else line
    return whole


class Lines(Widget):
    """Skips Textual's per-line styling, so it has no border or padding, and a kept line is free."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lines--cursor"}

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._drawn: list[Strip] = []
        self._drawn_for: object = None

    def draw(self, width: int, height: int) -> list[Strip]:
        """From the top; each is `width` wide, and those left out are blank."""
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        if not (width and height):
            self._drawn_for = None
            return
        before, self._drawn = self._drawn, self.draw(width, height)
        changed = [
            Region(0, y, width, 1)
            for y, (old, new) in enumerate(zip_longest(before, self._drawn))
            if old is not new and old != new
        ]
        if changed:
            self.refresh(*changed)

    def under_cursor(self, line: Line) -> Line:
        cursor = self.get_component_rich_style("lines--cursor", partial=True)
        if cursor.reverse:  # Reversed colours would make a patchwork.
            return [Segment(segment.text, cursor) for segment in line]
        return list(Segment.apply_style(line, post_style=cursor))

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = self.size
        if self._drawn_for != (width, height, self.app.theme):
            self._drawn_for = (width, height, self.app.theme)
            self._drawn = self.draw(width, height)
        self._dirty_regions.clear()  # Textual's own renderer would, and else the set only grows.
        base, filters = self.rich_style, self.get_line_filters()
        _, background = self.background_colors
        strips = self._drawn[crop.y : crop.bottom]
        strips += [Strip([piece(" " * width)], width)] * (crop.height - len(strips))
        strips = [strip.apply_style(base) for strip in strips]
        for line_filter in filters:
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        if crop.width == width:
            return strips
        return [strip.crop(crop.x, crop.right) for strip in strips]
