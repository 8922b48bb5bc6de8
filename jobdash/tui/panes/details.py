"""The pane that shows the details of the row under the cursor, and why it failed or waits."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical

from jobdash.errors import JobdashError
from jobdash.features.why.details import JobDetails, refresh_details
from jobdash.features.why.layout import render_details, render_diagnosis
from jobdash.model.job import Job, Selection
from jobdash.model.names import name_beside
from jobdash.model.text import one_line, printable
from jobdash.monitor.monitor import Monitor
from jobdash.tui.panes.task_map import TaskMap, Tasks
from jobdash.tui.table.rows import Group, Row, key_of, select
from jobdash.tui.widgets.line_widget import Line, LineWidget, length, piece
from jobdash.tui.widgets.scroll_text import ScrollText
from jobdash.tui.workers import in_background


class Rule(LineWidget):
    """The horizontal line above the pane, with the id and name of the selected job or group."""

    row: Row | None = None

    def draw(self, width: int, height: int) -> list[Line]:
        focused = isinstance(self.parent, Vertical) and self.parent.has_focus_within
        style = "blue" if focused else "dim"
        line = [piece("── ", style)]
        if self.row:
            line.append(piece(one_line(self.row.shown_ref), "bold"))
            title = name_beside(self.row.shown_id, self.row.title)
            line.append(piece(f"  {one_line(title)} " if title else " "))
        return [[*line, piece("─" * (width - length(line)), style)]]


class Details(Vertical):
    """The details pane: a title line, a grid of task states if a group is selected, and text."""

    def __init__(
        self, monitor: Monitor, keys: Mapping[str, str], on_pick: Callable[[Job], None]
    ) -> None:
        """`keys` maps subcommands that a diagnosis may suggest, like `restart`, to shortcuts."""
        super().__init__()
        self._monitor, self._keys = monitor, keys
        self.rule, self.task_map, self.text = Rule(), TaskMap(on_pick), ScrollText()
        self.task_map.display = False
        self._details: JobDetails | None = None
        self._polled: Sequence[Job] = ()

    def compose(self) -> ComposeResult:
        yield from (self.rule, self.task_map, self.text)

    def show(self, row: Row | None, *, ask_scheduler: bool = False) -> None:
        before = self.rule.row
        # A chain shows other rows, which can change while this one does not.
        in_chain = row and self._details and self._details.chain
        polled = self._monitor.views[row.cluster].jobs if row else ()
        if row is before and not ask_scheduler and not (in_chain and polled is not self._polled):
            return
        self._polled = polled
        same = bool(row and before and key_of(row) == key_of(before))
        self.rule.row = row
        self.rule.redraw()
        self.task_map.display = isinstance(row, Group)
        if not same:
            self._details = None
            if isinstance(row, Job):
                self._details = JobDetails(Selection(row.cluster, row.shown_id, (row,)))
            self.task_map.show(Tasks(), keep_place=False)
            self.text.show(self._render_text(self._details))
        if row is None:
            self.workers.cancel_node(self)
        else:
            in_background(self, partial(self._load, row, same, ask_scheduler), replacing="load")

    async def _load(self, row: Row, same: bool, ask_scheduler: bool) -> None:
        if isinstance(row, Group):
            self.task_map.show(await asyncio.to_thread(Tasks, row.whole.jobs), keep_place=same)
        selection = Selection(row.cluster, row.shown_id, (row,)) if isinstance(row, Job) else None
        try:
            cluster, selection = await select(self._monitor, row)
            selection = replace(selection, is_group=isinstance(row, Group))
            details = self._details = await refresh_details(
                cluster, selection, self._details, ask_scheduler=ask_scheduler
            )
            text = await asyncio.to_thread(self._render_text, details)
        except JobdashError as error:
            trackers = self._details.trackers if self._details else {}
            known = JobDetails(selection, trackers) if selection else None
            facts = await asyncio.to_thread(self._render_text, known)
            text = Stack(Text(printable(str(error)), "red"), Text(), facts)
        self.text.show(text, keep_place=True)

    def _render_text(self, details: JobDetails | None) -> RenderableType:
        if details is None:
            return Stack()
        now = time.time() + self._monitor.views[details.selection.cluster].clock_offset
        why = [render_diagnosis(details.diagnosis, self._keys), Text()] if details.diagnosis else []
        return Stack(*why, render_details(details, now))
