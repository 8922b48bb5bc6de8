"""Notices: where they appear, and a click on one."""

import asyncio
import re

import pytest
from rich.style import Style
from textual import events
from textual.events import Click
from textual.widgets import OptionList
from textual.widgets._toast import Toast

from jobdash.tui.dashboard import _desktop_notice
from jobdash.tui.workers import tell
from tests.support import eventually
from tests.tui.driver import dashboard
from tests.tui.test_screen import fixed_records  # noqa: F401


def shown_toasts(user):
    return [toast for toast in user.app.screen.query(Toast) if toast.is_on_screen]


async def test_quick_clicks_on_a_notice_close_it_and_the_dashboard_goes_on():
    async with dashboard(size=(80, 24)) as user:
        await user.sees("sweep")
        user.app.notify("Copied", timeout=600)
        [toast] = await eventually(lambda: shown_toasts(user))
        place = tuple(map(int, toast.region.center))
        for _ in range(200):
            user.point(place, events.MouseDown, events.MouseUp)
            await asyncio.sleep(0.002)
        await user.no_longer_sees("Copied")
        # The later clicks fell on the row that was under it.
        await user.press("escape", "home")
        await user.sees("sweep")


async def test_notices_leave_the_pane_that_is_being_read_in_full_view(monkeypatch):
    async with dashboard("train", size=(80, 24)) as user:
        notify = user.app.notify
        monkeypatch.setattr(user.app, "notify", lambda text, **_: notify(text, timeout=600))
        await user.sees("train")
        await user.press("d")
        await user.sees("gpu07")
        details = user.dashboard.panes.details
        for number in range(4):
            tell(user.app, "\n".join([f"notice {number}"] * 5))
        for keys in ((), ("z",)):
            await user.press(*keys)
            await eventually(lambda: re.search("notice 3", "\n".join(user.lines())))
            await user.pilot.pause()
            area = details.region
            assert area.height >= 12
            assert not any("notice" in line for line in user.lines()[area.y : area.bottom])


async def test_the_palette_survives_a_terminal_of_any_width():
    async with dashboard(size=(80, 24)) as user:
        await user.sees("sweep")
        await user.press(":")
        await user.sees("type to narrow")
        for width in (*range(12, 0, -1), 80):
            await user.pilot.resize_terminal(width, 24)
            await user.pilot.pause()
        await user.sees("type to narrow")


async def test_the_palette_ignores_a_click_on_a_row_that_has_just_gone():
    async with dashboard(size=(80, 24)) as user:
        await user.press(":")
        await user.sees("type to narrow")
        options = user.pilot.app.screen.query_one(OptionList)
        gone = Style(meta={"option": options.option_count})
        options.post_message(Click(options, 0, 0, 0, 0, 1, False, False, False, style=gone))
        await user.pilot.pause()
        await user.sees("type to narrow")


@pytest.mark.parametrize(
    ("environment", "sequence"),
    [
        ({"TERM": "xterm"}, "\x1b]9;jobdash: a;b\x1b\\"),
        ({"TERM": "xterm-kitty"}, "\x1b]99;;jobdash: a;b\x1b\\"),
        ({"TERM": "foot"}, "\x1b]777;notify;jobdash;a,b\x1b\\"),
        ({"TMUX": "1"}, "\x1bPtmux;\x1b\x1b]9;jobdash: a;b\x1b\x1b\\\x1b\\"),
    ],
)
def test_a_desktop_notice_is_sent_in_the_terminals_own_form(environment, sequence, monkeypatch):
    for name in ("TERM", "TMUX", "KITTY_WINDOW_ID", "KONSOLE_VERSION", "VTE_VERSION"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert _desktop_notice("a;b") == sequence
