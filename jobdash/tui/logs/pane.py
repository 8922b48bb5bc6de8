"""The log pane: its keys, and the views that they act on."""

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Label

from jobdash import keymap
from jobdash.cluster.cluster import Cluster
from jobdash.features.logs.search import Query
from jobdash.model.job import Job, Selection
from jobdash.model.text import one_line
from jobdash.tui.logs.canvas import NARROWEST, Canvas
from jobdash.tui.logs.external import open_copy
from jobdash.tui.logs.log_view import LogView
from jobdash.tui.logs.viewport import Viewport
from jobdash.tui.widgets.scroll_text import bindings
from jobdash.tui.workers import Work, in_background

_MOST_QUEUED = 4
_WHEEL_ROWS = 3
_SIDEWAYS_COLUMNS = 16


class LogPane(Widget, can_focus=True):
    """Shows the log of the job under the cursor, beside any logs that the user pinned."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(keymap.LOG + keymap.MOVES)
    DEFAULT_CSS = Path(__file__).with_name("logs.tcss").read_text(encoding="utf-8")

    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__()
        self._canvas = Canvas(labels)
        self._label = Label(markup=False)
        self._input = Input(compact=True, max_length=1000)
        self._on_answer: Callable[[str], None] | None = None
        self._focus_before: Widget | None = None
        self._shown = asyncio.Event()
        self._searches: list[Work] = []

    @property
    def _view(self) -> LogView | None:
        return self._canvas.active

    def compose(self) -> ComposeResult:
        yield self._canvas
        yield Horizontal(self._label, self._input)

    def show(self, cluster: Cluster, selection: Selection, job: Job) -> None:
        """Show this job's log. It is read in the background, so this suits every cursor move."""
        attempts, views = selection.attempts(job), self._canvas.views
        if not views:
            self._add(LogView(cluster, attempts, self._canvas.redraw))
        if views[-1].attempts[-1].ref != job.ref:
            self._canvas.active = views[-1]
        views[-1].show(cluster, attempts)
        self._canvas.redraw()

    def refresh_now(self) -> None:
        for view in self._canvas.views:
            view.wake(fresh=True)

    def on_show(self) -> None:
        self._shown.set()

    def on_hide(self) -> None:
        if not self.display:  # It may be shown again by the time that the event arrives.
            self._shown.clear()
        self._stop_asking()

    def on_resize(self) -> None:
        self.call_after_refresh(self._refill)

    def on_focus(self) -> None:
        self._canvas.redraw()

    on_blur = on_focus

    def on_click(self, event: events.Click) -> None:
        if self._view:
            self._canvas.active = self._canvas.view_at(event.x)
            self._canvas.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, _WHEEL_ROWS)

    def on_key(self, event: events.Key) -> None:
        if self._on_answer and event.key in ("escape", "enter"):
            event.stop()
            event.prevent_default()
            answer, text = self._on_answer, self._input.value
            self._stop_asking()
            if event.key == "enter":
                answer(text)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()

    def on_input_blurred(self, event: Input.Blurred) -> None:
        event.stop()
        if self.app.app_focus and self.screen.focused is not self._input:
            self._stop_asking()

    def action_up(self) -> None:
        self._move(lambda port: port.scroll(-1))

    def action_down(self) -> None:
        self._move(lambda port: port.scroll(1))

    def action_page_up(self) -> None:
        self._move(lambda port: port.scroll(-max(1, self._canvas.size.height - 2)))

    def action_page_down(self) -> None:
        self._move(lambda port: port.scroll(max(1, self._canvas.size.height - 2)))

    def action_top(self) -> None:
        self._move(lambda port: port.go_to(0))

    def action_bottom(self) -> None:
        self._move(Viewport.follow)

    def action_log_pause(self) -> None:
        self._move(Viewport.toggle_following)

    def action_log_go(self) -> None:
        self._ask("go to %", self._go_to_percent)

    def action_log_wrap(self) -> None:
        if (view := self._view) and view.port:
            view.wrap = view.port.wrap = not view.wrap
            view.say("wrapping" if view.wrap else "not wrapping", 2)
            view.moved()

    def action_log_left(self) -> None:
        self._move(lambda port: port.shift(-_SIDEWAYS_COLUMNS))

    def action_log_right(self) -> None:
        self._move(lambda port: port.shift(_SIDEWAYS_COLUMNS))

    def action_log_search(self) -> None:
        self._ask("search", self._search_for)

    def action_log_next(self) -> None:
        self._search_again(backward=False)

    def action_log_previous(self) -> None:
        self._search_again(backward=True)

    def action_log_error(self) -> None:
        if view := self._view:
            self._queue_search(view.find_error)

    def action_log_stream(self) -> None:
        if (view := self._view) and view.port:
            streams = list(view.sources)
            if len(streams) == 1:
                view.say("this job has no other log")
            else:
                view.choose_stream(streams[(streams.index(view.stream) + 1) % len(streams)])

    def action_log_earlier(self) -> None:
        self._step_attempt(-1, "earlier")

    def action_log_later(self) -> None:
        self._step_attempt(1, "later")

    def action_log_pin(self) -> None:
        canvas, view = self._canvas, self._view
        if view is None:
            return
        *pinned, live = canvas.views
        if twins := [v for v in pinned if (v.job.ref, v.stream) == (view.job.ref, view.stream)]:
            gone = view if view in pinned else twins[0]
            canvas.views.remove(gone)
            self.workers.cancel_group(self, f"read {id(gone)}")
            canvas.active = live
        elif canvas.size.width // (len(canvas.views) + 1) < NARROWEST:
            view.say("no room for another")
        else:
            self._add(live.pin())
        self._refill()

    def action_log_other(self) -> None:
        if view := self._view:
            views = self._canvas.views
            self._canvas.active = views[(views.index(view) + 1) % len(views)]
            self._canvas.redraw()

    def action_log_editor(self) -> None:
        if view := self._view:
            in_background(self, partial(open_copy, self.app, view, "editor"), replacing="copy")

    def action_log_pager(self) -> None:
        if view := self._view:
            in_background(self, partial(open_copy, self.app, view, "pager"), replacing="copy")

    def _add(self, view: LogView) -> None:
        if self.display:  # Textual sends no Show event if it has looked a widget up meanwhile.
            self._shown.set()
        self._canvas.views.append(view)
        self._canvas.active = view
        in_background(self, partial(view.keep_fresh, self._shown), replacing=f"read {id(view)}")

    def _refill(self) -> None:
        self._canvas.redraw()
        for view in self._canvas.views:
            view.moved()

    def _move(self, move: Callable[[Viewport], None], view: LogView | None = None) -> None:
        """Apply a movement to a view, by default the active one, if its log is open."""
        if (view := view or self._view) and view.port:
            move(view.port)
            view.moved()

    def _wheel(self, event: events.MouseEvent, rows: int) -> None:
        event.stop()
        if self._view:
            self._move(lambda port: port.scroll(rows), self._canvas.view_at(event.x))

    def _queue_search(self, search: Work) -> None:
        """Queue a search. The queue is short, so holding down a key builds no backlog."""
        searches = self._searches

        async def run_all() -> None:
            try:
                while searches:
                    await searches[0]()
                    del searches[0]
            finally:
                searches.clear()

        if len(searches) <= _MOST_QUEUED:
            searches.append(search)
        if len(searches) == 1:  # After the append, since the worker may start at once.
            in_background(self, run_all, replacing="search")

    def _step_attempt(self, step: int, word: str) -> None:
        if view := self._view:
            if 0 <= view.attempt + step < len(view.attempts):
                view.choose_attempt(view.attempt + step)
            else:
                view.say(f"no {word} attempt")

    def _go_to_percent(self, text: str) -> None:
        if not ((view := self._view) and view.port and text.strip()):
            return
        number = re.fullmatch(r"\s*(\d{1,3}(?:\.\d*)?)\s*%?\s*", text)
        if not number or float(number[1]) > 100:
            view.say("give a number from 0 to 100")
            return
        size = view.port.log.size
        view.port.go_to(max(0, min(size - 1, int(size * float(number[1]) / 100))))
        view.moved()

    def _search_for(self, text: str) -> None:
        if (view := self._view) and text:
            self._searches = []  # A new search replaces those that wait.
            self._queue_search(partial(view.search, Query.literal(one_line(text))))
        elif view and view.port:
            view.port.query = view.port.match = None
            view.moved()

    def _search_again(self, *, backward: bool) -> None:
        if (view := self._view) and view.port and (query := view.port.query):
            self._queue_search(partial(view.search, query, backward=backward, again=True))
        elif view:
            self.action_log_search()

    def _ask(self, question: str, on_answer: Callable[[str], None]) -> None:
        self._on_answer, self._focus_before = on_answer, self.screen.focused
        self._label.update(question)
        self._input.value = ""
        self.add_class("-asking")
        self.screen.set_focus(self._input)

    def _stop_asking(self) -> None:
        self._on_answer = None
        if self.screen.focused is self._input:
            self.screen.set_focus(self._focus_before)
        self.remove_class("-asking")
