"""Lines of styled text, and a widget that draws them and repaints only those that changed."""

import sys
import textwrap
from collections.abc import Iterable
from itertools import zip_longest
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from jobdash.model.text import one_line

Line = list[Segment]
_BLANK: Line = []
_CACHED_SCREENS = 6
_WHEEL_ROWS = 3


def piece(text: str, style: str = "") -> Segment:
    """Make a part of a line: text in one style, such as `bold red`."""
    return Segment(text, Style.parse(style))


def pieces(text: Text) -> Line:
    """Convert a one-line Text to segments."""
    if not text.spans:
        return [piece(text.plain, str(text.style))]
    return [
        piece(part.plain, " ".join(map(str, (text.style, *(span.style for span in part.spans)))))
        for part in text.divide(sorted({edge for span in text.spans for edge in span[:2]}))
        if part
    ]


def plain(line: Line) -> str:
    return "".join([segment.text for segment in line])


def length(line: Line) -> int:
    text = plain(line)
    return len(text) if text.isascii() else cell_len(text)


def shorten(line: Line, width: int) -> Line:
    if length(line) <= width:
        return line
    if width < 1:
        return []
    cut = Segment.adjust_line_length(line, width - 1)
    return [*cut, Segment("…", cut[-1].style if cut else None)]


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """Pad or shorten the line to exactly this width."""
    spare = width - length(line)
    if spare <= 0:
        return shorten(line, width)
    return [piece(" " * spare), *line] if right else [*line, piece(" " * spare)]


def spread(left: Line, right: Line, width: int) -> Line:
    """Put `left` and `right` at the two ends of one line, shortening `left` if needed."""
    return fit(fit(left, max(0, width - length(right))) + right, width)


def joined(lines: Iterable[Line], gap: str = "  ") -> Line:
    """Join the lines that are not empty into one, with `gap` between them."""
    whole: Line = []
    for line in filter(None, lines):
        whole += [piece(gap), *line] if whole else line
    return whole


def paragraph(text: str, width: int, style: str) -> list[Line]:
    """Wrap a message into indented lines."""
    lines = textwrap.wrap(one_line(text), max(1, width - 3))
    return [[piece("   " + line, style)] for line in lines]


class LineWidget(Widget):
    """A widget whose subclass draws whole lines. It has no border or padding.

    It bypasses Textual's restyling of every line on each repaint, which would double key latency.
    """

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lines--cursor"}

    def __init__(self) -> None:
        super().__init__()
        self._drawn: list[Line] = []
        self._drawn_size: Size | None = None
        self._strips: dict[int, tuple[Line, Strip]] = {}
        """The rendered form of each line, by its `id`. Holding the line keeps that id unique."""
        self._themed_styles: dict[Style | None, Style | None] = {}
        self._cursor_style: Style | None = None

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the lines from the top. A line that is the same object as before costs nothing."""
        raise NotImplementedError

    def redraw(self) -> None:
        """Call `draw`, and repaint the lines that have changed."""
        width, height = self.outer_size
        if not (width and height and self.display):
            self._drawn_size = None
            return
        before, self._drawn = self._drawn, self.draw(width, height)
        pairs = enumerate(zip_longest(before, self._drawn))
        if changed := [Region(0, y, width, 1) for y, (old, new) in pairs if old != new]:
            self.refresh(*changed)

    def under_cursor(self, line: Line) -> Line:
        """Return the line highlighted as the cursor's."""
        if self._cursor_style is None:
            self._cursor_style = self.get_component_rich_style("lines--cursor", partial=True)
        cursor = self._cursor_style
        if cursor.reverse:  # Else each text colour would become a background of its own.
            return [Segment(text, cursor) for text, _, _ in line]
        return [Segment(text, style + cursor if style else cursor) for text, style, _ in line]

    def on_unmount(self) -> None:
        # A closed widget waits for a full garbage collection, by when several more have opened.
        self._drawn, self._strips = [], {}

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn_size = None

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = size = self.outer_size
        if self._drawn_size != size:  # The size or the theme has changed.
            self._strips, self._themed_styles, self._cursor_style = {}, {}, None
            self._drawn_size, self._drawn = size, self.draw(width, height)
        elif len(self._strips) > _CACHED_SCREENS * height:
            self._strips.clear()
        lines = self._drawn[crop.y : crop.bottom]
        lines += [_BLANK] * (crop.height - len(lines))
        return [self._strip(line, width).crop(crop.x, crop.right) for line in lines]

    def _strip(self, line: Line, width: int) -> Strip:
        if id(line) not in self._strips:
            parts = fit(line, width)
            segments = [Segment(text, self._themed(style)) for text, style, _ in parts if text]
            self._strips[id(line)] = line, Strip(segments, width)
        return self._strips[id(line)][1]

    def _themed(self, style: Style | None) -> Style | None:
        """Return the style with the current theme's colours, as the terminal gets it."""
        if style not in self._themed_styles:
            sample = [Segment(" ", self.rich_style + style)]
            for line_filter in self.get_line_filters():
                sample = line_filter.apply(sample, self.background_colors[1])
            self._themed_styles[style] = sample[0].style
        return self._themed_styles[style]


class ScrollingWidget(LineWidget, can_focus=True):
    """A LineWidget that the movement keys and the mouse wheel scroll."""

    @property
    def page_rows(self) -> int:
        return max(1, self.outer_size.height - 1)

    def scroll_rows(self, rows: int) -> None:
        """Scroll down by this many rows, or up if negative, stopping at either end."""
        raise NotImplementedError

    def step(self, rows: int) -> None:
        """Scroll or, in a widget that has a cursor, move the cursor by this many rows."""
        self.scroll_rows(rows)

    def action_up(self) -> None:
        self.step(-1)

    def action_down(self) -> None:
        self.step(1)

    def action_page_up(self) -> None:
        self.scroll_rows(-self.page_rows)

    def action_page_down(self) -> None:
        self.scroll_rows(self.page_rows)

    def action_top(self) -> None:
        self.step(-sys.maxsize)

    def action_bottom(self) -> None:
        self.step(sys.maxsize)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(_WHEEL_ROWS)
