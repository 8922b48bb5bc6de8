"""Makes the pictures in screenshots/ from real jobs: `python -m tests.screenshots`."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tomli_w

from tests.screenshots import workload
from tests.screenshots.camera import Film, photograph
from tests.support import Account, until
from tests.tui.driver import dashboard

FOLDER = Path(__file__).parents[2] / "screenshots"
_HISTORY_SECONDS = 70


async def take(user, name):
    await photograph(user, FOLDER / f"{name}.png")
    print(FOLDER / f"{name}.png")


async def go_to(user, name):
    await user.find(name)
    await user.press("escape")


async def take_pipeline(config):
    async with dashboard(size=(120, 22), config=config) as user:
        await user.sees("/200", "snakemake")
        await go_to(user, "name:job.sh")
        await user.press("enter")
        await go_to(user, "snakemake")
        await user.press("enter")
        await user.sees("fail to locate", "No such file")
        await take(user, "pipeline")


async def take_tour(config):
    async with dashboard(size=(120, 26), config=config) as user:
        film = Film(user)

        async def scene(keys, *patterns, seconds=3, still=None):
            await user.press(*keys.split())
            await user.sees(*patterns)
            await film.shoot(seconds)
            if still:
                await take(user, still)

        await user.sees("67/300 ✗5", "9/12", "12/12", r"% .*loss", refreshing=True)
        await scene("g", "2 StatisticsError", seconds=4)
        await go_to(user, "name:train")
        await scene("o", "following", "val_loss", seconds=1, still="live-log")
        for _ in range(3):
            await asyncio.sleep(0.7)
            await film.shoot(0.7)
        await user.press("o")
        await go_to(user, "bootstrap")
        await scene("enter", "out of memory", seconds=2)
        await scene("j j d", "It failed: .*StatisticsError", seconds=4, still="diagnosis")
        await scene("d left r", "y restart 5", seconds=4, still="restart")
        await user.press("n")
        await go_to(user, "lr-sweep")
        await user.press("M")
        await user.sees("best", "NaN")
        await scene("j j j j j", "6 of 12", seconds=4, still="metrics")
        await scene("g O", "fit.png", "▄", seconds=3, still="files")
        await user.press("escape", "escape")
        await go_to(user, "solver")
        await user.press("t")
        await asyncio.sleep(_HISTORY_SECONDS)
        await scene("", "n2", seconds=4, still="live-use")
        film.save(FOLDER / "tour.gif")


def main():
    if not shutil.which("rsvg-convert"):
        sys.exit(
            "The pictures need rsvg-convert and DejaVu: install librsvg2-bin and fonts-dejavu."
        )
    os.environ.pop("NO_COLOR", None)
    os.environ.update(TERM="xterm-256color", COLORTERM="truecolor")
    FOLDER.mkdir(exist_ok=True)
    account = Account.create("trixie")
    try:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(XDG_STATE_HOME=home, XDG_CACHE_HOME=home)
            clusters = {"hpc": account.settings("slurm"), "pool": account.settings("htcondor")}
            config = Path(home, "config.toml")
            config.write_text(tomli_w.dumps({"clusters": clusters}))
            workload.submit_pipeline_and_loop(account)
            until(account.path("rnaseq/ended").exists, 900)
            asyncio.run(take_pipeline(config))
            workload.submit_the_rest(account)
            asyncio.run(take_tour(config))
    finally:
        account.clear_queues()


main()
