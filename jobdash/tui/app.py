"""The Textual app. It paints a cached copy of the table, and then loads the dashboard."""

from __future__ import annotations

import asyncio
import gc
import os
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rich.terminal_theme import TerminalTheme
from textual import events
from textual.app import App, ComposeResult
from textual.color import Color
from textual.driver import Driver
from textual.theme import BUILTIN_THEMES, Theme

from jobdash import keymap
from jobdash.errors import JobdashError
from jobdash.model.units import format_duration
from jobdash.options import Options
from jobdash.tui.first_screen import FirstScreen, FirstScreenCache
from jobdash.tui.widgets.line_widget import Line, LineWidget, piece

# The config and the dashboard load after the first paint, which they would delay by a half or more.
if TYPE_CHECKING:
    from jobdash.config.models import Config
    from jobdash.tui.dashboard import Dashboard


def _theme(name: str, colours: str, cursor: str, surface: str) -> tuple[Theme, TerminalTheme]:
    """Make a theme. Widgets name only the 16 ANSI colours, and the theme says what those are."""
    background, foreground, *ansi = colours.split()
    _, red, green, yellow, blue, magenta, cyan, _, grey = ansi
    theme = Theme(
        name=name,
        dark=name == "dark",
        background=background,
        foreground=foreground,
        surface=surface,
        panel=cursor,
        primary=blue,
        secondary=cyan,
        accent=magenta,
        success=green,
        warning=yellow,
        error=red,
        variables={
            "block-cursor-background": cursor,
            "block-cursor-foreground": foreground,
            "block-cursor-blurred-background": cursor,
        },
    )
    back, fore, *normal = (Color.parse(each).rgb for each in (background, foreground, *ansi[:8]))
    return theme, TerminalTheme(back, fore, normal, [Color.parse(grey).rgb, *normal[1:]])


# Background, foreground, the eight ANSI colours in their order, and grey.
_DARK, _DARK_COLOURS = _theme(
    "dark",
    "#14171d #d5dae3 #14171d #f2777f #8ccf7e #e5c07b #6cb2f5 #c792ea #5fcfd6 #d5dae3 #7b8494",
    cursor="#2b3a55",
    surface="#1f242d",
)
_LIGHT, _LIGHT_COLOURS = _theme(
    "light",
    "#fbfbf9 #24292f #24292f #c4262e #1a7f37 #946200 #0b62c4 #8250df #0b7a85 #6e7781 #6e7781",
    cursor="#d3e3f8",
    surface="#eceeef",
)
_TERMINAL = replace(BUILTIN_THEMES["ansi-dark"], name="terminal")


def _muted_while_suspended(base: type[Driver]) -> type[Driver]:
    """Extend a driver to drop its output while an editor or a shell has the terminal.

    A suspended driver queues what is written, and blocks for good once that queue is full.
    """

    class MutedDriver(base):  # type: ignore[valid-type,misc]
        def __init__(self, app: JobdashApp, **options: Any) -> None:
            super().__init__(app, **options)
            self.is_suspended = False
            app.write_to_terminal = self.write  # Textual offers no public way to the driver.

        def suspend_application_mode(self) -> None:
            super().suspend_application_mode()
            self.is_suspended = True

        def start_application_mode(self) -> None:
            self.is_suspended = False
            super().start_application_mode()

        def write(self, data: str) -> None:
            if not self.is_suspended:
                super().write(data)

    return MutedDriver


class JobdashApp(App[str | JobdashError], inherit_bindings=False):
    """The dashboard's app. It returns the error that ended it, or a command to run next, if any."""

    TITLE = "jobdash"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # Textual's selection fails on a widget that a click has just removed.
    CSS_PATH = "app.tcss"

    def __init__(self, options: Options, filter_text: str = "", banner: str = "") -> None:
        """Load the cached screen. A wrong config or filter raises UsageError before any paint."""
        self._options, self._filter_text, self._banner = options, filter_text, banner
        self._config: Config | None = None
        self._first_screens = FirstScreenCache(options, filter_text)
        first = self._first_screens.load()
        if first is None or first.theme not in keymap.THEMES:
            config = self._load_config()
            first = FirstScreen(config.ui.theme, keymap.Keymap(config.keys).keys["quit"])
        self._first = first
        self._typed_ahead: list[events.Key] = []
        self.dashboard: Dashboard | None = None
        self.write_to_terminal: Callable[[str], None] = lambda _: None
        self.crash_report: str | None = None
        # Else Textual answers NO_COLOR by turning the terminal's own colours into black on black.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        for theme in (_DARK, _LIGHT, _TERMINAL):
            self.register_theme(theme)
        self.set_reactive(App.ansi_theme_dark, _DARK_COLOURS)
        self.set_reactive(App.ansi_theme_light, _LIGHT_COLOURS)
        # With 16 colours or none, a theme's shades would merge. The terminal's own stay apart.
        few_colours = self.no_color or self.console.color_system in ("standard", "windows")
        self.theme = _TERMINAL.name if few_colours else first.theme
        self.animation_level = "none"

    def _load_config(self) -> Config:
        """Check the filter and load the config, on the first call only."""
        from jobdash.config.load import load_config  # Kept out of the first paint, as said above.
        from jobdash.model.filter import Filter

        if self._config is None:
            Filter.parse(self._filter_text)
            self._config = load_config(self._options)
        return self._config

    def get_driver_class(self) -> type[Driver]:
        return _muted_while_suspended(super().get_driver_class())

    def compose(self) -> ComposeResult:
        yield _FirstScreenWidget(self._first)

    def on_mount(self) -> None:
        self.call_after_refresh(self.run_worker, self._run_dashboard)

    async def _run_dashboard(self) -> None:
        try:
            config = await asyncio.to_thread(self._load_config)
            module = await asyncio.to_thread(import_module, "jobdash.tui.dashboard")
            dashboard: Dashboard = module.Dashboard(
                config, self._filter_text, self._first_screens, self.write_to_terminal, self._banner
            )
            self.set_keymap(config.keys)
            await dashboard.open(await_rows=bool(self._first.lines))
        except JobdashError as error:
            self.exit(error)
            return
        if not gc.isenabled():
            gc.freeze()  # Scanning the modules and stored jobs again and again would delay keys.
            gc.enable()
        self.dashboard = dashboard
        for key in self._typed_ahead:
            self.post_message(events.Key(key.key, key.character))

    async def on_event(self, event: events.Event) -> None:
        """Handle keys here, so that they act in the order typed even if they arrive at once."""
        if isinstance(event, events.Key) and not event.is_forwarded:
            key = _key_name(event)
            quits = not (self.dashboard or self._typed_ahead) and key in self._first.quit_keys
            if quits or key == "ctrl+c":
                self.exit()
                return
            if self.dashboard is None:
                self._typed_ahead.append(event)
                return
            self.app_focus = True
            if await self.dashboard.press(key, event.character):
                return
        await super().on_event(event)

    def on_app_focus(self) -> None:
        if self.dashboard:
            self.dashboard.monitor.nudge()

    def bell(self) -> None:
        """Ring the bell or, during a crash, save the traceback instead.

        Textual calls `bell` inside its `except` block, where the traceback is still available.
        """
        if not self.return_code:
            super().bell()
        elif self.crash_report is None:
            self.crash_report = traceback.format_exc()

    def on_unmount(self) -> None:
        # Textual's own crash report prints every local variable, and one may hold a password.
        self.error_console.quiet = bool(self.return_code)


def _key_name(event: events.Key) -> str:
    """Return the key's name in the keymap's spelling, such as `?` for `question_mark`."""
    if event.is_printable and event.character and event.character not in " ,":
        return event.character if "+" not in event.key.replace("shift+", "") else event.key
    return event.key


class _FirstScreenWidget(LineWidget):
    def __init__(self, first: FirstScreen) -> None:
        super().__init__()
        self._first = first

    def draw(self, width: int, height: int) -> list[Line]:
        age = format_duration(max(0, time.time() - self._first.seen))
        status = f"○ as seen {age} ago, connecting…" if self._first.lines else "○ connecting…"
        lines = [[piece(" jobdash  ", "bold blue"), piece(status, "dim")]]
        lines += [[piece(line, "dim")] for line in self._first.lines[: max(0, height - 2)]]
        return lines
