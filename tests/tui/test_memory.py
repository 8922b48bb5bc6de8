"""What has left the screen does not stay in memory."""

import asyncio
import gc
import weakref
from contextlib import suppress

from textual.geometry import Region

from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.layout_caches import empty_layout_caches
from tests.support import eventually
from tests.tui.driver import dashboard


def test_the_layout_caches_can_be_emptied():
    Region(0, 0, 2, 2).intersection(Region(1, 1, 2, 2))
    empty_layout_caches()
    assert Region.intersection.cache_info().currsize == 0


async def survivors(references):
    # A cancelled timeout holds its worker until it is due, or until asyncio has a hundred to drop.
    for _ in range(200):
        asyncio.get_running_loop().call_later(60, print).cancel()
    await asyncio.sleep(0)
    gc.collect()
    return [type(each()).__name__ for each in references if each() is not None]


async def test_closed_dialogs_and_logs_are_freed(account, configure):
    account.sbatch("echo loss=0.5", "-J", "train", "--mem=20")
    configure(hpc=account.settings("slurm"))
    async with dashboard() as user:
        app, closed, rendered = user.app, [], []
        await user.sees("train")
        for key in ("?", ":", "M", "O", "ctrl+f", "f"):
            await user.press(key)
            await eventually(lambda: isinstance(app.screen, Dialog) and app.screen.size)
            await user.pilot.pause()
            closed += map(weakref.ref, app.screen.walk_children(with_self=True))
            rendered += (each._styles_cache for each in app.screen.walk_children(with_self=True))
            await user.press("escape")

        views = user.dashboard.panes.log_pane._canvas.views
        await user.press("o")
        await eventually(lambda: views)
        closed.append(weakref.ref(views[0]))
        await user.press("b", "b", "o")  # Pinned, and then dropped.

        async def all_are_freed():
            return not await survivors(closed)

        with suppress(AssertionError):
            await eventually(all_are_freed, timeout=30, every=0.5)
        assert await survivors(closed) == []
        assert not any(each._cache for each in rendered)  # Textual keeps these objects alive.
