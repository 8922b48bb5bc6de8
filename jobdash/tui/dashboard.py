"""The main screen: it puts the parts together and hands each key to the one that acts on it."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from inspect import isawaitable
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Input

from jobdash import keymap
from jobdash.config.models import LOCAL, Config
from jobdash.model.job import Job
from jobdash.model.text import one_line, plural
from jobdash.monitor.view import ClusterView
from jobdash.tui.bindings import key_name
from jobdash.tui.browser import Browser
from jobdash.tui.changes import Changes
from jobdash.tui.dialogs.help import Help
from jobdash.tui.dialogs.login import DialogPrompter
from jobdash.tui.dialogs.picker import Item, Picker
from jobdash.tui.dialogs.question import Question
from jobdash.tui.feed import Feed
from jobdash.tui.fetching import Fetching
from jobdash.tui.filter_line import FilterLine
from jobdash.tui.first_screen import FirstScreen
from jobdash.tui.footer import Footer, Hint, Offer
from jobdash.tui.guidance import explain_empty, suggest
from jobdash.tui.header import Header
from jobdash.tui.lines import Line, joined, piece
from jobdash.tui.lookups import Lookups
from jobdash.tui.notices import Notices
from jobdash.tui.panes.details import Details
from jobdash.tui.panes.panes import WIDE, Panes
from jobdash.tui.table.log_notes import LogNotes
from jobdash.tui.table.rows import Group
from jobdash.tui.table.view import View
from jobdash.tui.table.widget import JobTable
from jobdash.tui.toasts import tell
from jobdash.tui.workers import in_background

if TYPE_CHECKING:
    from jobdash.tui.app import JobdashApp

_STORE_PATIENCE_SECONDS = 3
_FIRST_SCREEN_ROWS = 60


class Dashboard(Screen[None], inherit_bindings=False):
    CSS_PATH = "dashboard.tcss"
    SCOPED_CSS = False
    BLANK = True
    AUTO_FOCUS = "JobTable"

    def __init__(self, app: JobdashApp, config: Config, filter_text: str) -> None:
        super().__init__()
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE, "-wide")]
        self._app, self._config = app, config
        self._ready = asyncio.Event()
        self._typing: FilterLine | None = None
        self._settled = False
        self.feed = feed = Feed(config, DialogPrompter(app, self._ready), self._on_change)
        self.table = table = JobTable(
            feed.clusters,
            config.ui.columns,
            on_cursor=self._on_cursor,
            when_empty=lambda: explain_empty(self.table.shown, feed.clusters, app.key_label),
        )
        self.browser = Browser(feed, table, View(filter_text=filter_text.strip()))
        self.header = Header(feed.clusters, read_only=config.ui.read_only)
        self.footer = Footer(self._offer, self._perform_soon)
        self._changes = Changes(feed, table, self.browser)
        self._fetching = Fetching(feed, table, self.footer.redraw)
        self._lookups = Lookups(feed, table, app.keys_of)
        self._notices = Notices(app, config.ui, self._fetching)
        self._log_notes = LogNotes(feed, table)
        self._offered = {id: key for id, key in keymap.ALL.items() if not self._blocked(id)}
        self._labels = {id: app.key_label(id) for id in self._offered}
        remedies = self._labels | {"logs": self._labels["log"]}
        self.panes = Panes(feed, table, Details(feed, remedies, self._go_to_task))
        outside_log = keymap.LOG + keymap.JOBS + keymap.TABLE + keymap.EVERYWHERE + keymap.MOVES
        self._actions = {key: each.id for each in outside_log for key in app.keys_of(each.id)}
        self._log_actions = {key: each.id for each in keymap.LOG for key in app.keys_of(each.id)}

    def compose(self) -> ComposeResult:
        yield from (self.header, self.panes, self.footer)

    async def open(self, *, await_rows: bool) -> None:
        """With `await_rows`, the first screen stays until the stored rows can take its place."""
        app = self._app
        in_background(app, self.feed.monitor.run)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STORE_PATIENCE_SECONDS):
                while await_rows and not self.feed.remembered:
                    await self.browser.outdated.wait()
                    self.browser.outdated.clear()
        await self._catch_up()
        await app.push_screen(self)
        self.set_focus(self.table)
        in_background(app, self._keep_up)
        in_background(app, self._log_notes.run)
        self.set_interval(1, self._tick)
        self._ready.set()

    async def on_unmount(self) -> None:
        self._keep_first_screen()
        await self.feed.fleet.close()

    def _on_change(self, view: ClusterView) -> None:
        self.browser.outdated.set()
        if view.notice:
            tell(self._app, view.notice, "warning")
        if view.finished:
            self._notices.announce(view.finished)

    async def _catch_up(self) -> None:
        await self.browser.catch_up()
        self.header.counts = self.table.shown.listing.counts

    async def _keep_up(self) -> None:
        while True:
            answered = self.feed.answered
            await self._catch_up()
            self.header.redraw()
            self._on_cursor()
            if answered and not self._settled:
                self._settled, self.browser.at_top = True, False
                self.call_after_refresh(self._keep_first_screen)
                self._welcome()
            await self.browser.outdated.wait()

    def _keep_first_screen(self) -> None:
        polls = [view.polled_at for view in self.feed.clusters.values() if view.jobs]
        opening = self.browser.opening
        self._app.first_screens.save(
            FirstScreen(
                self._config.ui.theme,
                self._app.keys_of("quit"),
                seen=min(filter(None, polls), default=time.time()),
                lines=self.table.plain_lines(opening, _FIRST_SCREEN_ROWS) if opening else (),
            )
        )

    def _welcome(self) -> None:
        chosen = LOCAL in self._config.clusters
        if self.feed.fleet.only_local and not chosen and not self.table.shown.listing.rows:
            body = Text.assemble(
                "No cluster is set up, and this machine has no scheduler.\n\n",
                ("The demo", "bold"),
                " runs sample jobs here, in a temporary folder.\n",
                ("Set-up", "bold"),
                " connects to your cluster and writes the config.\n\n",
                ("With no set-up at all: jobdash -H user@login.example.edu", "dim"),
            )
            answers = {"d": "demo", "s": "setup", "n": "neither", "q": "quit"}

            def leave(key: str | None) -> None:
                if key:
                    self._app.exit(None if key == "q" else answers[key])

            self._app.push_screen(Question("Welcome to jobdash", body, answers), leave)

    def _tick(self) -> None:
        if self.is_active:
            for part in (self.header, self.table, self.footer):
                part.redraw()

    def on_screen_resume(self) -> None:
        self._tick()

    def _on_cursor(self) -> None:
        if self._ready.is_set():
            self.footer.redraw()
            self.panes.follow_cursor()
            self._log_notes.wake()

    def on_descendant_focus(self) -> None:
        self.footer.redraw()
        self.panes.details.rule.redraw()

    async def press(self, event: events.Key) -> bool:
        """False if the key is left to the focused widget."""
        key = key_name(event)
        self.browser.at_top = False
        if isinstance(self.focused, Input):
            return False
        if self._typing and key not in ("up", "down", "pageup", "pagedown"):
            if not self._typing.press(event.key, event.character):
                self._typing = None
            self.footer.redraw()
            return True
        in_log = self.panes.log_pane.has_focus_within
        if action := (in_log and self._log_actions.get(key)) or self._actions.get(key):
            await self.perform(action)
        return True

    def on_paste(self, event: events.Paste) -> None:
        if self._typing:
            self._typing.insert(event.text)
            self.footer.redraw()

    async def perform(self, action: str | None) -> None:
        if action is None:
            return
        if self._blocked(action):
            tell(self, f"Cannot {action}: jobdash is read-only.", "warning")
            return
        panes = self.panes
        actors: list[object] = [
            self.focused,
            self,
            panes,
            self.browser,
            self._changes,
            self._fetching,
        ]
        actors += [self._lookups, *[panes.log_pane] * panes.log_open]
        for actor in actors:
            if act := getattr(actor, f"action_{action}", None):
                if isawaitable(result := act()):
                    await result
                break
        self.footer.redraw()

    def _perform_soon(self, action: str) -> None:
        self._typing = None
        self.call_later(self.perform, action)

    def _blocked(self, action: str) -> bool:
        return self._config.ui.read_only and keymap.ALL[action].changes

    async def on_job_table_pressed(self, event: JobTable.Pressed) -> None:
        if event.action == "sort":
            self.browser.sort_by(event.column)
        else:
            await self.perform(event.action)

    def _go_to_task(self, job: Job) -> None:
        self.panes.to_table()
        self.browser.reveal(job)

    def action_quit(self) -> None:
        self._app.exit()

    def action_back(self) -> None:
        if not self.panes.back():
            self.browser.back()

    def action_refresh(self) -> None:
        self.feed.monitor.refresh()
        self.panes.refresh_now()

    def action_filter(self) -> None:
        self.panes.to_table()
        self._typing = FilterLine(self.browser, self.table.current)

    def action_fold(self) -> None:
        if not self.browser.fold() and self.table.current:
            self.panes.action_details()

    def action_task_map(self) -> None:
        row = self.table.current
        if row is None or not (group := self.table.shown.listing.group_of(row)):
            tell(self, "Only a group of tasks has a map.", "warning")
            return
        if not isinstance(row, Group):
            self.browser.change(group)
        self.panes.open_map()

    def action_theme(self) -> None:
        themes = keymap.THEMES
        if not self._app.no_color:
            self._app.theme = themes[(themes.index(self._app.theme) + 1) % len(themes)]

    def action_help(self) -> None:
        async def load() -> RenderableType:
            return Help(self._app.keys_of, read_only=self._config.ui.read_only)

        self._lookups.open_page("help", "Keys", load)

    def action_palette(self) -> None:
        left_out = keymap.MOVES + (() if self.panes.log_open else keymap.LOG)
        items = [
            Item(id, key.help, self._labels[id])
            for id, key in self._offered.items()
            if key not in left_out and id != "palette"
        ]
        self._app.push_screen(Picker("Actions", items), self.perform)

    def _offer(self) -> Offer:
        if self._typing:
            line = self._typing.line(self.size.width)
            if self._typing.error:
                return Offer([*line, piece(f"  {one_line(self._typing.error)}", "red")], [])
            count = piece(f"  {plural(len(self.table.shown.matches), 'row')}", "dim")
            return Offer([*line, count], [Hint("", "Enter", "keep"), Hint("", "Esc", "undo")])
        wanted = [
            *[("stop_fetch", None)] * self._fetching.busy,
            *suggest(self.panes),
            ("help", None),
        ]
        hints = [
            Hint(id, self._labels[id], word or self._offered[id].hint or id)
            for id, word in wanted
            if id in self._offered
        ]
        return Offer(self._status(), hints)

    def _status(self) -> Line:
        view, marks = self.browser.view, len(self.table.marks)
        chips = (
            (f"/{one_line(view.filter_text)[:24]}" if view.filter_text else "", "cyan"),
            ("failed" * view.only_failed, "red"),
            ("unfinished" * view.hide_finished, "cyan"),
            (f"{marks:,} marked" if marks else "", "magenta"),
            *((f"{verb}…", "yellow") for verb in set(self._changes.under_way)),
        )
        lines = ([piece(f" {text} ", f"{colour} reverse")] for text, colour in chips if text)
        return joined([*lines, self._fetching.status()], " ")
