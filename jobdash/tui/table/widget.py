"""The job table widget. It draws only the rows on screen, however many there are."""

import time
from collections.abc import Callable, Mapping, Sequence

from textual import events
from textual.message import Message

from jobdash.features.notify.events import ClusterView
from jobdash.model.job import Job, State
from jobdash.model.live import UseSummary
from jobdash.model.names import shortened_apart
from jobdash.tui.table.columns import GUTTER, CellContext, LogNote, gpu_cell, lay_out
from jobdash.tui.table.rows import (
    Group,
    Marks,
    Row,
    TopRows,
    group_key,
    jobs_of,
    key_of,
    lead_of,
    locate,
)
from jobdash.tui.table.state import Shown, TableState
from jobdash.tui.widgets.line_widget import Line, ScrollingWidget, fit, length, piece, plain

_MOST_CACHED_LINES = 400
NEW_SIGN = "•"
_MOST_TASKS_FOR_LIVE_USE = 2000


def _is_dismissed(row: Row, cluster: ClusterView) -> bool:
    if isinstance(row, Job):
        return row.id in cluster.dismissed
    ended_badly = bool(row.broken) and not row.active
    return ended_badly and all(job.id in cluster.dismissed for job in row.broken)


class JobTable(ScrollingWidget):
    """The table of jobs, with its cursor and marks."""

    class Clicked(Message):
        """A click that asks for an action. For `sort`, it names the column."""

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
        self._clusters, self._on_cursor, self._when_empty = clusters, on_cursor, when_empty
        self.shown = Shown(TopRows(), TableState())
        self.chosen_columns = tuple(columns)
        self.marks = Marks()
        self.from_logs: dict[tuple[str, str], LogNote] = {}
        """What each row's logs show, by cluster and job id."""
        self._live_use: Mapping[tuple[str, str], UseSummary] = {}
        self._cursor = self._top = self._gpu_width = 0
        self._last_row: Row | None = None
        """The row that the cursor returns to after the table has been empty."""
        self._layout = lay_out(TopRows(), (), 0)
        self._line_cache: dict[int, tuple[object, Row, Line]] = {}

    @property
    def current(self) -> Row | None:
        return self.shown.rows[self._cursor] if self.shown.rows else None

    @property
    def on_screen(self) -> Sequence[Row]:
        return self.shown.rows[self._top : self._top + self.page_rows]

    @property
    def columns(self) -> Sequence[str]:
        return list(self._layout.columns)

    def targets(self) -> list[Row]:
        """Return the rows that an action applies to: the marked ones, or else the cursor's."""
        if self.marks:
            return self.marks.rows(self.shown.top_rows)
        return [self.current] if self.current else []

    def unmark(self) -> None:
        self.marks = Marks()
        self.redraw()

    def show(self, shown: Shown, go_to: Row | None = None) -> None:
        """Show new rows. The cursor stays on its job, and that job stays on its screen line."""
        same_view = shown.view == self.shown.view
        self._last_row = go_to or self.current or self._last_row
        self.shown = shown
        found = locate(shown.rows, self._last_row, self._cursor) if self._last_row else None
        if found is None:
            found = self._cursor if same_view else 0
        if self._top:
            self._top += found - self._cursor
        self.step(found - self._cursor)

    def show_live_use(self, summaries: Mapping[tuple[str, str], UseSummary]) -> None:
        """Show live use, keyed by (cluster, job id). The GPU column may widen but never shrinks."""
        self._live_use = summaries
        for row in self.on_screen:
            if (use := self._live_use_of(row)) and (job := lead_of(row)).gpus:
                self._gpu_width = max(self._gpu_width, 11, length(gpu_cell(job, use)))

    def _live_use_of(self, row: Row) -> UseSummary | None:
        """Return a row's live resource use. For a group, combine that of its running tasks."""
        if not self._live_use:
            return None
        jobs = jobs_of(row)[:_MOST_TASKS_FOR_LIVE_USE]
        keys = ((job.cluster, job.id) for job in jobs if job.state is State.RUNNING)
        return UseSummary.of_all([self._live_use[key] for key in keys if key in self._live_use])

    def step(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self.shown.rows) - 1))
        self.redraw()
        self._on_cursor()

    def scroll_rows(self, rows: int) -> None:
        self._top += rows
        self.step(rows)

    def on_click(self, event: events.Click) -> None:
        index = self._top + event.y - 1
        if event.y == 0:
            self.post_message(self.Clicked("sort", self._layout.column_at(event.x)))
        elif index < len(self.shown.rows):
            self.step(index - self._cursor)
            if event.ctrl:
                self.post_message(self.Clicked("mark"))
            elif event.chain == 2 or (event.x < GUTTER and isinstance(self.current, Group)):
                self.post_message(self.Clicked("fold"))

    def draw(self, width: int, height: int) -> list[Line]:
        rows, page = self.shown.rows, self.page_rows
        self._layout = lay_out(self.shown.top_rows, self.chosen_columns, width, self._gpu_width)
        top = min(max(self._top, self._cursor - page + 1), self._cursor, len(rows) - page)
        self._top = max(0, top)
        if not rows:
            return [[], *([piece(" " * GUTTER), *line] for line in self._when_empty())]
        if len(self._line_cache) > _MOST_CACHED_LINES:
            self._line_cache.clear()
        names, now = list(map(self._name_of, self.on_screen)), int(time.time())
        short = shortened_apart(names, self._layout.columns.get("name", 1000))
        named = zip(self.on_screen, names, strict=True)
        lines = [self._line(row, short[name], now) for row, name in named]
        at = self._cursor - self._top
        lines[at] = self.under_cursor(fit(lines[at], width))
        return [self._title_line(width), *lines]

    def _name_of(self, row: Row) -> str:
        """Return the row's title, or only its label if the group row above has the same name."""
        if isinstance(row, Job) and row.label and self._indented(row):
            group = self.shown.top_rows.group_of(row)
            if group and group.name == row.name:
                return row.label
        return row.title

    def _indented(self, row: Row) -> bool:
        inside = isinstance(row, Job) or row.stage is not None
        return bool(self.shown.opened) and inside and group_key(row) in self.shown.opened

    def plain_lines(self, shown: Shown, height: int) -> tuple[str, ...]:
        """Return the column titles and top rows as plain text, to cache for the next start-up."""
        if not shown.rows:
            return ()
        lines = [self._layout.titles(None, False)]
        for row in shown.rows[:height]:
            context = self._cell_context(row, row.title, time.time(), indented=False)
            gutter = " ▸ " if isinstance(row, Group) else " " * GUTTER
            lines.append([piece(gutter), *self._layout.line(row, context)])
        return tuple(plain(line).rstrip() for line in lines)

    def _title_line(self, width: int) -> Line:
        """Draw the column titles and, if the table scrolls, the cursor's position."""
        view, count = self.shown.view, len(self.shown.rows)
        default_order = view.sort == "state" and not view.reverse
        titles = self._layout.titles(None if default_order else view.sort, view.reverse)
        position, room = f" {self._cursor + 1:,}/{count:,} ", width - length(titles)
        if count <= self.page_rows or len(position) > room:
            return titles
        return [*titles, piece(position.rjust(room), "dim")]

    def _cell_context(self, row: Row, name: str, now: float, *, indented: bool) -> CellContext:
        cluster = self._clusters[row.cluster]
        if cluster.stale and cluster.polled_at:  # The job may have ended since the last good poll.
            now = cluster.polled_at
        return CellContext(
            now + cluster.clock_offset,
            "  " if indented else self._layout.prefixes.get(row.cluster, ""),
            self.from_logs.get((row.cluster, row.id)),
            self._layout.count_width,
            self._live_use_of(row),
            name,
            self.shown.top_rows.wait_of(row),
        )

    def _line(self, row: Row, name: str, now: int) -> Line:
        """Draw a row, or return its cached line, so that a key redraws only what it changes."""
        cluster, indented = self._clusters[row.cluster], self._indented(row)
        fold = " "
        if isinstance(row, Group):
            fold = "▾" if key_of(row) in self.shown.opened else "▸"
        sign = self.marks.sign(row)
        if sign == " " and row.id in cluster.unseen.ids:
            sign = NEW_SIGN
        faded = cluster.stale or _is_dismissed(row, cluster)
        clock = now if row.started is not None and row.active and not cluster.stale else None
        from_log = self.from_logs.get((row.cluster, row.id))
        wait = self.shown.top_rows.wait_of(row)
        inputs = (self._layout, fold, indented, name, faded, sign, from_log, clock, wait)
        if (cached := self._line_cache.get(id(row))) and cached[0] == inputs:
            return cached[2]
        line = [
            piece(sign, "bold yellow" if sign == NEW_SIGN else "bold magenta"),
            piece(f"{fold} ", "blue"),
            *self._layout.line(row, self._cell_context(row, name, now, indented=indented)),
        ]
        if faded:
            line = [piece(plain(line), "dim")]
        self._line_cache[id(row)] = (inputs, row, line)  # Holding the row keeps its id unique.
        return line
