"""The job table. Its cost follows the screen, however many rows there are."""

import time
from collections.abc import Callable, Mapping, Sequence

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip

from jobdash.model.job import Job, State
from jobdash.monitor.view import ClusterView
from jobdash.tui.lines import Line, Lines, fit, length, piece, spread
from jobdash.tui.table.cells import LogNote, Setting
from jobdash.tui.table.layout import GUTTER, lay_out
from jobdash.tui.table.listing import Listing
from jobdash.tui.table.marks import Marks
from jobdash.tui.table.rows import Group, Row, group_key, locate
from jobdash.tui.table.view import Shown, View

_KEPT_STRIPS = 400
_WHEEL_ROWS = 3


class JobTable(Lines, can_focus=True):
    class Pressed(Message):
        """A click that stands for an action."""

        def __init__(self, action: str, column: str | None = None) -> None:
            super().__init__()
            self.action, self.column = action, column

    def __init__(
        self,
        clusters: Mapping[str, ClusterView],
        columns: Sequence[str],
        *,
        on_cursor: Callable[[], None],
        when_empty: Callable[[], list[Line]],
    ) -> None:
        super().__init__()
        self.shown = Shown(Listing(), View())
        self.chosen_columns = tuple(columns)
        self.marks = Marks()
        self.from_logs: dict[tuple[str, str], LogNote] = {}
        """By cluster and job id."""
        self._clusters = clusters
        self._on_cursor = on_cursor
        self._when_empty = when_empty
        self._cursor = self._top = 0
        self._last_row: Row | None = None
        """Where the cursor returns to after the table has been empty."""
        self._layout_for: object = None
        self._layout = lay_out(Listing(), (), 0)
        self._strips: dict[tuple[int, bool], tuple[object, Row, Strip]] = {}

    @property
    def current(self) -> Row | None:
        return self.shown.rows[self._cursor] if self.shown.rows else None

    @property
    def on_screen(self) -> Sequence[Row]:
        return self.shown.rows[self._top : self._top + self._page]

    @property
    def columns(self) -> Sequence[str]:
        return list(self._layout.columns)

    @property
    def _page(self) -> int:
        return max(1, self.size.height - 1)

    def targets(self) -> list[Row]:
        """What an action applies to: the marked rows, else the cursor's."""
        if self.marks:
            return self.marks.rows(self.shown.listing)
        return [self.current] if self.current else []

    def show(self, shown: Shown, go_to: Row | None = None) -> None:
        """The cursor stays on its job, and that stays on its line of the screen."""
        polled = shown.view == self.shown.view
        self._last_row = go_to or self.current or self._last_row
        self.shown = shown
        found = locate(shown.rows, self._last_row, self._cursor) if self._last_row else None
        if found is None:
            found = self._cursor if polled else 0
        if self._top:
            self._top += found - self._cursor
        self.move_to(found)

    def move_to(self, index: int) -> None:
        self._cursor = max(0, min(index, len(self.shown.rows) - 1))
        self.redraw()
        self._on_cursor()

    def action_up(self) -> None:
        self.move_to(self._cursor - 1)

    def action_down(self) -> None:
        self.move_to(self._cursor + 1)

    def action_page_up(self) -> None:
        self._scroll(-self._page)

    def action_page_down(self) -> None:
        self._scroll(self._page)

    def action_top(self) -> None:
        self.move_to(0)

    def action_bottom(self) -> None:
        self.move_to(len(self.shown.rows))

    def _scroll(self, rows: int) -> None:
        self._top += rows
        self.move_to(self._cursor + rows)

    def on_mouse_scroll_down(self) -> None:
        self._scroll(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-_WHEEL_ROWS)

    def on_click(self, event: events.Click) -> None:
        index = self._top + event.y - 1
        if event.y == 0:
            self.post_message(self.Pressed("sort", self._layout.column_at(event.x)))
        elif index < len(self.shown.rows):
            self.move_to(index)
            if event.ctrl:
                self.post_message(self.Pressed("mark"))
            elif event.chain == 2 or (event.x < GUTTER and isinstance(self.current, Group)):
                self.post_message(self.Pressed("fold"))

    def draw(self, width: int, height: int) -> list[Strip]:
        rows, page = self.shown.rows, max(1, height - 1)
        self._fit_columns(width)
        top = min(max(self._top, self._cursor - page + 1), self._cursor, len(rows) - page)
        self._top = top = max(0, top)
        if not rows:
            lines = [[], *([piece(" " * GUTTER), *line] for line in self._when_empty())]
            return [Strip(fit(line, width), width) for line in lines]
        if len(self._strips) > _KEPT_STRIPS:
            self._strips.clear()
        now = time.time()
        strips = [self._titles(len(rows) > page)]
        for index, row in enumerate(rows[top : top + page], top):
            strips.append(self._strip(row, index == self._cursor, now))
        return strips

    def plain_lines(self, shown: Shown, height: int) -> tuple[str, ...]:
        """The top of such a table, as text."""
        if not shown.rows:
            return ()
        lines = [self._layout.titles(None, False)]
        for row in shown.rows[:height]:
            setting = self._setting(row, time.time(), indented=False)
            gutter = " ▸ " if isinstance(row, Group) else " " * GUTTER
            lines.append([piece(gutter), *self._layout.line(row, setting)])
        return tuple("".join(segment.text for segment in line).rstrip() for line in lines)

    def _fit_columns(self, width: int) -> None:
        wanted = (width, self.chosen_columns, self.app.theme, self.shown.listing)
        if wanted != self._layout_for:
            self._layout = lay_out(self.shown.listing, self.chosen_columns, width)
            self._layout_for = wanted
            self._strips.clear()

    def _titles(self, with_position: bool) -> Strip:
        view, width = self.shown.view, self._layout.width
        usual = view.sort == "state" and not view.reverse
        titles = self._layout.titles(None if usual else view.sort, view.reverse)
        position = [piece(f" {self._cursor + 1:,}/{len(self.shown.rows):,} ", "dim")]
        written = len("".join(segment.text for segment in titles).rstrip())
        if not with_position or written + length(position) > width:
            return Strip(fit(titles, width), width)
        kept = Segment.adjust_line_length(titles, written)
        return Strip(spread(kept, position, width), width)

    def _setting(self, row: Row, now: float, *, indented: bool) -> Setting:
        cluster = self._clusters.get(row.cluster)
        if cluster:  # Nobody knows whether a job has run on since the last good poll.
            now = (cluster.polled_at or now if cluster.stale else now) + cluster.clock_offset
        return Setting(
            now,
            "  " if indented else self._layout.prefixes.get(row.cluster, ""),
            self.from_logs.get((row.cluster, row.id)),
            self._layout.count_width,
        )

    def _strip(self, row: Row, is_cursor: bool, now: float) -> Strip:
        opened = bool(self.shown.opened) and group_key(row) in self.shown.opened
        cluster = self._clusters.get(row.cluster)
        stale = cluster is None or cluster.stale
        ticks = row.started is not None and row.active and not stale
        sign = self.marks.sign(row)
        from_log = self.from_logs.get((row.cluster, row.id))
        looks = (opened, stale, sign, from_log, ticks and int(now))
        kept = self._strips.get((id(row), is_cursor))
        if kept and kept[0] == looks:
            return kept[2]
        is_job = isinstance(row, Job)
        fold = " " if is_job else "▾" if opened else "▸"
        setting = self._setting(row, int(now), indented=opened and is_job)
        line = [piece(sign, "bold magenta"), piece(f"{fold} ", "blue")]
        line = fit(line + self._layout.line(row, setting), self._layout.width)
        if stale or (row.state is State.CANCELLED and is_job):
            line = [Segment(segment.text, Style(dim=True)) for segment in line]
        strip = Strip(self.under_cursor(line) if is_cursor else line, self._layout.width)
        self._strips[id(row), is_cursor] = (
            looks,
            row,
            strip,
        )  # Holding the row keeps its id its own.
        return strip
