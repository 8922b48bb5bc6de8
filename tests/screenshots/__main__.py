import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tomli_w

from tests.screenshots.camera import photograph
from tests.screenshots.workload import submit_all
from tests.support import Account
from tests.tui.driver import dashboard

FOLDER = Path(__file__).parents[2] / "screenshots"


async def take_all(config):
    async def take(name):
        user.app.clear_notifications()
        await user.no_longer_sees("◌")
        await photograph(user, FOLDER / f"{name}.png")
        print(FOLDER / f"{name}.png")

    async def go_to(name):
        await user.find(name)
        await user.press("escape")

    async with dashboard(size=(120, 16), config=config) as user:
        await user.sees("67/300 ✗5", "9/12", "build-index +✓", "ETA.*epoch", refreshing=True)
        await user.sees("2 ValueError", "ModuleNotFoundError", r"epoch ([6-9]|\d\d)/40")
        await user.press("g")
        await take("overview")

        await user.pilot.resize_terminal(120, 28)
        await go_to("resnet")
        await user.press("o")
        await user.sees("following", "validation")
        await take("live-log")

        await user.press("o", "g", "enter", "j", "j", "d")
        await user.sees("It failed: ValueError")
        await take("diagnosis")

        await user.press("d", "left", "r")
        await user.sees("y restart 5")
        await take("restart")

        await user.pilot.resize_terminal(120, 36)
        await user.press("n", "m")
        await user.sees("task 7 ", "From the log")
        await take("task-map")

        await user.pilot.resize_terminal(120, 20)
        await user.press("escape", "escape", "i")
        await user.sees("FREE CPUS")
        await take("capacity")


def main():
    if not shutil.which("rsvg-convert"):
        sys.exit(
            "The pictures need rsvg-convert and DejaVu: install librsvg2-bin and fonts-dejavu."
        )
    os.environ.pop("NO_COLOR", None)
    FOLDER.mkdir(exist_ok=True)
    account = Account.create("trixie")
    try:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(XDG_STATE_HOME=home, XDG_CACHE_HOME=home)
            clusters = {"hpc": account.settings("slurm"), "pool": account.settings("htcondor")}
            config = Path(home, "config.toml")
            config.write_text(tomli_w.dumps({"clusters": clusters}))
            submit_all(account)
            asyncio.run(take_all(config))
    finally:
        account.clear_queues()


main()
