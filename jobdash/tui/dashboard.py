"""The main screen, which connects the monitor to the header, table, panes and footer."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.errors import JobdashError
from jobdash.features.live.use import use_summaries
from jobdash.features.notify.events import (
    ClusterView,
    Ended,
    Event,
    FetchStatus,
    Notice,
    Reported,
    ending_notice,
    failure_notice,
    named_in_notice,
)
from jobdash.features.notify.wording import read_findings
from jobdash.keymap import Keymap
from jobdash.model.event_kind import ENDINGS, EventKind
from jobdash.model.text import one_line
from jobdash.monitor.monitor import Monitor
from jobdash.tui.actions.dispatch import KeyDispatcher
from jobdash.tui.dialogs.login import DialogPrompter
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.first_screen import FirstScreen, FirstScreenCache
from jobdash.tui.guidance import explain_empty, welcome
from jobdash.tui.header import Header
from jobdash.tui.layout_caches import EMPTY_EVERY_SECONDS, empty_layout_caches
from jobdash.tui.panes.panes import WIDE, Panes
from jobdash.tui.table.log_notes import LogNotes
from jobdash.tui.table.navigation import TableNavigation
from jobdash.tui.table.state import TableState
from jobdash.tui.table.widget import JobTable
from jobdash.tui.workers import in_background, tell

_STORE_TIMEOUT_SECONDS = 3
_LIVE_USE_SECONDS = 2
_FIRST_SCREEN_ROWS = 60

_ERROR_LINE_SECONDS = 3
"""How long the notice of a failure waits for the job's log to be read."""


class Dashboard(Screen[None], inherit_bindings=False):
    """The main screen. It owns the connections to the clusters."""

    CSS_PATH = "dashboard.tcss"
    SCOPED_CSS = False
    BLANK = True
    AUTO_FOCUS = "JobTable"

    def __init__(
        self,
        config: Config,
        filter_text: str,
        first_screens: FirstScreenCache,
        write_to_terminal: Callable[[str], None],
        banner: str,
    ) -> None:
        super().__init__()
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE, "-wide")]
        self._config, self._first_screens = config, first_screens
        self._write_to_terminal = write_to_terminal
        self._keys = keymap = Keymap(config.keys, read_only=config.ui.read_only)
        self._opened = asyncio.Event()
        self._fleet = Fleet(config, DialogPrompter(self.app, self._opened))
        self.monitor = monitor = Monitor(self._fleet, self._show_event)
        self.table = table = JobTable(
            monitor.views,
            config.ui.columns,
            on_cursor=self._on_cursor,
            when_empty=lambda: explain_empty(self.table.shown, monitor.views, keymap.labels),
        )
        opening = TableState(filter_text=filter_text.strip(), fold_series=config.ui.fold_series)
        self.navigation = TableNavigation(monitor, table, opening)
        self.header = Header(monitor, table, keymap, banner)
        self.panes = Panes(monitor, table, keymap.labels, self.navigation.reveal)
        self.dispatcher = KeyDispatcher(monitor, keymap, self.panes, self.navigation)
        self.footer = self.dispatcher.footer
        self._log_notes = LogNotes(monitor, table)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.panes, self.footer)

    async def open(self, *, await_rows: bool) -> None:
        """Start polling and show this screen. With `await_rows`, first wait for cached jobs."""
        app, views = self.app, self.monitor.views.values()

        async def poll() -> None:
            try:
                await self.monitor.run()
            except JobdashError as error:  # Exit, or the rows would look live with nothing polling.
                app.exit(error)

        in_background(app, poll)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STORE_TIMEOUT_SECONDS):
                while await_rows and not all(view.kind or view.error for view in views):
                    await self.navigation.outdated.wait()
                    self.navigation.outdated.clear()
        await self.navigation.catch_up()
        await app.push_screen(self)
        self.set_focus(self.table)
        in_background(app, self._follow_monitor)
        in_background(app, self._log_notes.run)
        if any(entry.live_use for entry in self._config.clusters.values()):
            in_background(app, self._follow_live_use)
        self.set_interval(1, self._tick)
        self.set_interval(EMPTY_EVERY_SECONDS, empty_layout_caches)
        self._opened.set()

    async def on_unmount(self) -> None:
        self._save_first_screen()
        await self.monitor.save_look()
        await self._fleet.close()

    def _show_event(self, event: Event) -> None:
        match event:
            case ClusterView():
                self.navigation.outdated.set()
            case FetchStatus():
                self.dispatcher.fetches.status = event
                self.footer.redraw()
            case Notice():
                tell(self, *event)
            case Ended():
                in_background(self, partial(self._tell_endings, event))
                if event.bell:
                    self.app.bell()
            case Reported():
                self._announce(event)

    async def _tell_endings(self, event: Ended) -> None:
        """Show a toast for the jobs that have ended, with a single job's error from its log."""
        singles = [each.jobs[0] for each in named_in_notice(event) if len(each.jobs) == 1]
        findings = {}
        if failed := [job for job in singles if job.broken]:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ERROR_LINE_SECONDS):
                    findings = await read_findings(self.monitor.cluster(failed[0].cluster), failed)
        tell(self, *ending_notice(event, findings))

    def _announce(self, event: Reported) -> None:
        """Show toasts and a desktop notice for job events. Ended jobs' toasts come separately."""
        reports = [each for each in event.reports if each.kind is not EventKind.CANCELLED]
        if others := [each.text for each in reports if each.kind not in ENDINGS]:
            tell(self, "\n".join(others), "warning")
        if failing := [each.text for each in reports if each.is_first_failure]:
            tell(self, *failure_notice(failing))
            if self._config.ui.bell:
                self.app.bell()
        if reports and self._config.ui.bell:
            more = f" (and {len(reports) - 1:,} more)" if reports[1:] else ""
            self._write_to_terminal(_desktop_notice(reports[0].text + more))

    async def _follow_monitor(self) -> None:
        """Update the screen whenever the jobs or the user's view of them have changed."""
        settled = False
        while True:
            answered = all(view.error or not view.stale for view in self.monitor.views.values())
            await self.navigation.catch_up()
            self.header.redraw()
            self._on_cursor()
            if answered and not settled:
                settled, self.navigation.at_top = True, False
                self.call_after_refresh(self._save_first_screen)
                self._welcome_if_no_cluster()
            await self.navigation.outdated.wait()

    def _welcome_if_no_cluster(self) -> None:
        fleet = self._fleet
        configured = fleet.entries.keys() & self._config.clusters.keys()
        if fleet.only_local and not configured and not self.table.shown.top_rows.rows:
            welcome(self.app)
            # The monitor passes notices on only as it polls, and there may be nothing to poll.
            while notice := fleet.take_notice():
                tell(self, notice, "warning")

    async def _follow_live_use(self) -> None:
        while True:
            summaries = {
                (name, id): summary
                for name, view in self.monitor.views.items()
                if not view.stale
                for id, summary in use_summaries(self.monitor.cluster(name)).items()
            }
            self.table.show_live_use(summaries)
            await asyncio.sleep(_LIVE_USE_SECONDS)

    def _save_first_screen(self) -> None:
        polls = [view.polled_at for view in self.monitor.views.values() if view.jobs]
        opening = self.navigation.opening
        seen = min(filter(None, polls), default=time.time())
        lines = self.table.plain_lines(opening, _FIRST_SCREEN_ROWS) if opening else ()
        quit_keys = self._keys.keys["quit"]
        self._first_screens.save(FirstScreen(self._config.ui.theme, quit_keys, seen, lines))

    def _tick(self) -> None:
        if self.is_active:
            for part in (self.header, self.table, self.footer):
                part.redraw()

    def on_screen_resume(self) -> None:
        self._tick()

    def _on_cursor(self) -> None:
        if self._opened.is_set():
            self.footer.redraw()
            self.panes.follow_cursor()
            self._log_notes.wake()

    def on_descendant_focus(self) -> None:
        self.footer.redraw()
        self.panes.details.rule.redraw()
        self.panes.live.rule.redraw()

    async def press(self, key: str, character: str | None) -> bool:
        """Handle a key. Return False to pass it on to the focused widget."""
        self.monitor.note_look()
        top = self.app.screen
        if isinstance(top, Dialog):
            return await top.press(key)
        return self.dispatcher.press(key, character)

    def on_paste(self, event: events.Paste) -> None:
        self.dispatcher.paste(event.text)

    def on_click(self) -> None:
        self.monitor.note_look()
        self.navigation.at_top = False

    def on_job_table_clicked(self, event: JobTable.Clicked) -> None:
        if event.action != "sort":
            self.dispatcher.perform(event.action)
        elif event.column:
            self.navigation.sort_by(event.column)


def _desktop_notice(text: str) -> str:
    """Return the escape sequence that makes this terminal show a desktop notification.

    Terminals differ. Sending every variant could show the notification twice.
    """
    # The notice must start with a word: a number and `;` would be taken for a command.
    text, term, end = one_line(text)[:300], os.environ.get("TERM", ""), "\x1b\\"
    if "KITTY_WINDOW_ID" in os.environ or "kitty" in term:
        sequence = f"\x1b]99;;jobdash: {text}{end}"
    elif term.startswith(("foot", "rxvt")) or {"KONSOLE_VERSION", "VTE_VERSION"} & {*os.environ}:
        sequence = f"\x1b]777;notify;jobdash;{text.replace(';', ',')}{end}"
    else:
        sequence = f"\x1b]9;jobdash: {text}{end}"
    if "TMUX" in os.environ:
        return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + end
    return sequence
