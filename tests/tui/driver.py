"""The real dashboard, driven by its keys and read from its screen."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from jobdash.options import Options
from jobdash.tui.app import JobdashApp
from tests.support import PATIENCE


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def dashboard(self):
        return self.app.dashboard

    @property
    def cursor(self):
        """The row under the cursor."""
        return self.dashboard.table.current

    def cluster(self, name):
        return self.dashboard.monitor.cluster(name)

    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    def toasts(self):
        return [toast.message for toast in self.app._notifications]

    def text(self):
        """The screen, and below it the toasts, each on one line."""
        return "\n".join([*self.lines(), *self.toasts()])

    def shows(self, pattern):
        return re.search(pattern, self.text())

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.pilot.pause(0)

    def send(self, *keys):
        """In one burst, as a fast typist or a slow link does."""
        for key in keys:
            character = key if len(key) == 1 else " " if key == "space" else None
            name = _character_to_key(key) if len(key) == 1 else key
            self.app.post_message(events.Key(name, character))

    def point(self, place, *kinds):
        """Mouse events, as the terminal's driver posts them."""
        for kind in kinds:
            self.app.post_message(kind(None, *place, 0, 0, 1, False, False, False))

    async def sees(self, *patterns, refreshing=False):
        """Wait for all patterns. A toast still counts if it fades before the rest has come."""
        toasts = {}

        def all_seen():
            toasts.update(dict.fromkeys(self.toasts()))
            text = "\n".join([*self.lines(), *toasts])
            return all(re.search(pattern, text) for pattern in patterns)

        await self._until(all_seen, patterns, refreshing)

    async def no_longer_sees(self, pattern, refreshing=False):
        await self._until(lambda: not self.shows(pattern), f"the end of {pattern}", refreshing)

    async def _until(self, condition, what, refreshing):
        began = refreshed = time.monotonic()
        while not condition():
            now = time.monotonic()
            assert self.app.is_running and not self.app._exit, "the dashboard has ended"
            assert now < began + PATIENCE, f"never saw {what} in\n{self.text()}"
            if refreshing and now > refreshed + 2:
                refreshed = now
                await self.press("ctrl+p")
            await asyncio.sleep(0.1)

    async def find(self, text):
        """Replace the filter."""
        self.send("/", "ctrl+u", *text, "enter")
        await self.sees(re.escape(f" /{text[:24]} ") + r".*\? help")


@asynccontextmanager
async def dashboard(filter_text="", *, size=(120, 32), **options):
    # As `App.run` does, and `run_test` does not: from Python 3.12 on, a task starts at once.
    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
    app = JobdashApp(Options(**options), filter_text)
    async with app.run_test(size=size, notifications=True, tooltips=True) as pilot:
        user = User(app, pilot)
        await user._until(lambda: app.dashboard, "the dashboard", refreshing=False)
        yield user
