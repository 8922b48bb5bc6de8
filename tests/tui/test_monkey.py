"""Seeded random keys, clicks and resizes in every pane and dialog, while real jobs change.

`SEEDS=2-30 pytest tests/tui/test_monkey.py` tries more.
"""

import asyncio
import os
import random
import socket
from contextlib import suppress

import pytest
from textual import events

from jobdash import keymap
from jobdash.features.live.forward import forward_port
from jobdash.tui.actions.dispatch import KeyDispatcher
from jobdash.tui.dialogs.login import LoginDialog
from jobdash.tui.dialogs.question import Dialog
from tests.support import eventually
from tests.tui.driver import dashboard

FIRST, _, LAST = os.environ.get("SEEDS", "1").partition("-")
KEYS = [key.keys.split(",")[-1] for key in keymap.ALL.values()]
MOVES = ["up", "down", "left", "right", "tab", "enter", "pageup", "pagedown", "home", "end"]
ANSWERS = ["y", "n", "a", "shift+tab", "backspace", "ctrl+u", "space", "试", "[", "5", "0"]
WORDS = ["2x", "1G", "-1", "50", "[/b]", "state:", "loss", "(", "a\nb"]
SIZES = [(80, 24), (80, 24), (200, 50), (150, 12), (40, 60), (20, 5), (1, 1)]
CLICK = (events.MouseDown, events.MouseUp)
WHEEL = (events.MouseScrollUp, events.MouseScrollDown)

TRAIN = 'for n in $(seq 900); do echo "step $n/900 loss=0.$RANDOM lr=1e-3"; sleep 1; done'
SWEEP = (
    'echo "loss=0.$RANDOM"; sleep $((RANDOM % 9)); echo "KeyError: [b]" >&2; exit $((RANDOM % 2))'
)
JOBS = {
    "train": (TRAIN,),
    "sweep": (SWEEP, "--array=0-3"),
    "waits": ("true", "--hold"),
    "broken": ("echo 'ValueError: no' >&2; exit 1",),
}
# A filter, and the keys that open something on its first row.
SCENES = [
    *(("name:train state:running", keys) for keys in ("o", "oz", "ob", "t", "tz", "M", "P", "x")),
    *(("name:sweep", keys) for keys in ("m", "dz", "M", "u", "f", "o/", "O")),
    ("name:sweep", ("ctrl+f", "s", "enter")),
    *(("name:broken state:failed", keys) for keys in ("r", "R", "s")),
    ("name:waits state:held", "E"),
    *(("", keys) for keys in "?:S|i$+d"),
]


def names_below(kind):
    return {n for each in kind.__subclasses__() for n in (each.__name__, *names_below(each))}


class Monkey:
    def __init__(self, user, chance):
        self.user, self.chance, self.reached = user, chance, set()

    def look(self):
        app, panes = self.user.app, self.user.dashboard.panes
        assert not app._exit and not app._exception, "the dashboard has ended"
        assert "error of its own" not in self.user.text()
        shown = (panes.log_pane, panes.live, panes.details, panes.details.task_map)
        self.reached |= {type(each).__name__ for each in shown if each.is_on_screen}
        self.reached |= {kind.__name__ for kind in type(app.screen).__mro__}

    def place(self):
        widgets = list(self.user.app.screen._compositor.visible_widgets)
        x, y, width, height = self.chance.choice(widgets or [self.user.app.screen]).region
        return x + self.chance.randint(0, width), y + self.chance.randint(0, height)

    async def act(self):
        user, chance = self.user, self.chance
        match chance.choices(
            ("keys", "click", "drag", "wheel", "text", "size"), (8, 4, 1, 1, 2, 1)
        ):
            case ["keys"]:
                user.send(*chance.choices(chance.choice((KEYS, MOVES, MOVES, ANSWERS)), k=3))
            case ["click"]:
                place = self.place()
                for _ in range(chance.randint(1, 3)):
                    user.point(place, *CLICK)
                    await asyncio.sleep(chance.choice((0, 0.025)))
            case ["drag"]:
                user.point(self.place(), events.MouseDown)
                user.point(self.place(), events.MouseMove, events.MouseUp)
            case ["wheel"]:
                user.point(self.place(), *chance.choices(WHEEL, k=3))
            case ["text"]:
                user.app.post_message(events.Paste(chance.choice(WORDS)))
            case ["size"]:
                await user.pilot.resize_terminal(*chance.choice(SIZES))
        await asyncio.sleep(chance.choice((0, 0, 0.03)))
        self.look()

    async def go_home(self):
        await self.user.pilot.resize_terminal(*self.chance.choice(SIZES[:3]))
        await self.user.press(*["escape"] * 6)
        while isinstance(self.user.app.screen, Dialog):
            await self.user.press("escape")
        view = self.user.dashboard.navigation.view
        self.user.send(*"!" * view.only_failed, *"n" * view.only_new, *"." * view.hide_finished)

    async def play(self, filter_text, keys):
        await self.go_home()
        await self.user.press("/", "ctrl+u")
        self.user.send(*filter_text, "enter", "g")
        await self.user.pilot.pause(0.1)
        await self.user.press(*keys)
        user = self.user
        with suppress(AssertionError):  # Its job may have ended, or been cancelled.
            await eventually(
                lambda: user.dashboard.panes.any_open or isinstance(user.app.screen, Dialog), 3
            )
        await self.romp()

    async def romp(self):
        await self.user.pilot.pause(0.1)
        self.look()
        for _ in range(int(os.environ.get("ACTS", 6))):
            await self.act()


async def keep_jobs_coming(account, user):
    wanted = {"train": "running", "waits": "held", "broken": "failed", "sweep": "running"}
    while True:
        for name, (body, *options) in JOBS.items():
            states = {
                job.state for job in user.dashboard.monitor.views["hpc"].jobs if job.name == name
            }
            if states.isdisjoint((wanted[name], "pending")):
                await asyncio.to_thread(account.sbatch, body, "-J", name, *options, name=name)
        await asyncio.sleep(15)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
async def test_no_keys_clicks_or_sizes_end_the_dashboard(
    account, configure, monkeypatch, tmp_path, seed
):
    monkeypatch.chdir(tmp_path)
    for action in ("action_quit", "action_suspend"):
        monkeypatch.setattr(KeyDispatcher, action, lambda _: None)
    configure(hpc=account.settings("slurm", poll_seconds=2))
    chance = random.Random(seed)
    with socket.create_server(("127.0.0.1", 0)) as server:
        # The nodes share this machine's loopback, so whatever port is typed leads to our own.
        ours = server.getsockname()[1]
        monkeypatch.setattr(
            "jobdash.tui.actions.inside.forward_port",
            lambda to, job, port, **more: forward_port(to, job, port and ours, **more),
        )
        async with dashboard(size=(80, 24)) as user, asyncio.TaskGroup() as tasks:
            churn = tasks.create_task(keep_jobs_coming(account, user))
            await user.sees("train", "broken", "waits")
            monkey = Monkey(user, chance)
            LoginDialog("hpc", "Password:", echo=False).open()
            await monkey.romp()
            everything = names_below(Dialog) | {"LogPane", "LivePane", "Details", "TaskMap"}
            for turn, scene in enumerate(chance.sample(SCENES, len(SCENES)) * 5):
                if turn >= len(SCENES) and everything <= monkey.reached:
                    break
                await monkey.play(*scene)
            churn.cancel()
            assert not everything - monkey.reached
            await monkey.go_home()
            await user.sees(r"\? help")
