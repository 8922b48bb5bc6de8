"""The dashboard's memory through an hour of seeded random keys, while real jobs come and go.

`MINUTES=10` shortens the hour, and `SEED=2` chooses other keys.
"""

import os
import random
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import click
from PIL import Image

import jobdash
from jobdash import keymap
from tests.bench import usage
from tests.bench.programs import JOBDASH, client_environment
from tests.bench.queues import SUITE
from tests.bench.terminal import BACKSPACE, DOWN, ENTER, ESCAPE, UP, Terminal
from tests.support import Account

TITLE = "The dashboard under random keys"

_MINUTES = int(os.environ.get("MINUTES", 60))
_EARLY_MINUTES = 5
_SECONDS_BETWEEN_INPUTS = 0.25
_SECONDS_BETWEEN_JOBS = 20
_INPUTS_IN_A_SCENE = 16

# Deep enough that random keys do not take the file browser out of the account's home.
_FOLDER = "a/b/c/d/e/f/g/h/work"
_TRAIN = 'for n in $(seq 240); do echo "step $n/240 loss=0.$RANDOM lr=1e-3"; sleep 1; done'
_SWEEP = """seq -f "step %g loss=0.$RANDOM" 2000; sleep $((RANDOM % 20))
echo "KeyError: $RANDOM" >&2; exit $((RANDOM % 2))"""
_JOBS = (
    ("train", _TRAIN),
    ("sweep", _SWEEP, "--array=0-3"),
    ("broken", "echo 'ValueError: no' >&2; exit 1"),
    ("waits", "true", "--begin=now+120"),
)

_TAB, _CTRL_F, _CTRL_U = "\t", "\x06", "\x15"
_LETTERS = [key for each in keymap.ALL.values() for key in each.keys.split(",") if len(key) == 1]
# The arrows, the page keys, Home and End.
_MOVES = [UP, DOWN, _TAB, ENTER, *(f"\x1b[{code}" for code in ("C", "D", "5~", "6~", "H", "F"))]
_ANSWERS = [*"yna 50试", BACKSPACE, ESCAPE, _CTRL_F, _CTRL_U]
_WORDS = ["2x", "1G", "50", "state:", "loss", "("]
_SIZES = [(80, 24), (120, 40), (200, 50), (150, 12), (40, 60), (20, 5)]
# A filter, and the keys that open something on its first row.
_SCENES = [
    *(("name:train state:running", keys) for keys in ("o", "oz", "ob", "t", "tz", "M", "P", "x")),
    *(("name:sweep", keys) for keys in ("m", "dz", "M", "u", "f", "o/", "Og", "OG")),
    ("name:sweep", _CTRL_F + "7" + ENTER),
    *(("name:broken state:failed", keys) for keys in "rRs"),
    ("name:waits state:pending", "E"),
    *(("", keys) for keys in (*"?:S|i$+dT", "in")),
]
_DIALOGS = {
    *("Page", "Picker", "Question", "PlanDialog", "PortDialog"),
    *("Metrics", "LogSearch", "FileBrowser"),
}


def measure(results, _repeats):
    """Memory is read every second. Each figure is the median of the minute that ends then."""
    account = Account.create(SUITE)
    with (
        tempfile.TemporaryDirectory() as folder,
        _churn(account),
        # The nodes share this machine's loopback, so whatever port is typed leads to our own.
        socket.create_server(("127.0.0.1", 0)) as server,
        _start(account, Path(folder, "project"), server.getsockname()[1]) as terminal,
    ):
        terminal.wait_for(lambda screen: "train" in screen.text)
        inputs = _random_inputs(terminal, random.Random(int(os.environ.get("SEED", 1))))
        began, sent = time.monotonic(), 0
        for minute in range(1, _MINUTES + 1):
            memory = []
            while time.monotonic() < began + 60 * minute:
                next(inputs)
                sent += 1
                time.sleep(_SECONDS_BETWEEN_INPUTS)
                memory.append(usage.megabytes(terminal.process))
                output = terminal.take_output().decode(errors="replace")
                assert memory[-1] and "Traceback (most" not in output, output[-5000:]
            results.add("endurance memory", minute, JOBDASH, *memory)
            click.echo(f"{minute:4} min  {median(memory):.1f} MB", err=True)
        busy = usage.cpu_seconds([terminal.process]) / (time.monotonic() - began)
        opened = Path(folder, "dialogs").read_text().split()
    results.add("endurance inputs", 0, JOBDASH, sent)
    results.add("endurance dialogs", 0, JOBDASH, len(opened))
    results.add("endurance CPU", 0, JOBDASH, 100 * busy)
    assert set(opened) >= _DIALOGS, f"never opened: {_DIALOGS - set(opened)}"


def comparisons():
    late, early = (("endurance memory", each, JOBDASH) for each in (_MINUTES, _EARLY_MINUTES))
    yield (
        f"Memory after {_MINUTES} minutes, against {_EARLY_MINUTES}",
        "MB",
        late,
        early,
        1.1,
        median,
    )
    for title, unit, figure in (
        ("Keys, clicks and resizes sent", "", "inputs"),
        ("Dialogs opened", "", "dialogs"),
        ("CPU", "%", "CPU"),
    ):
        yield title, unit, (f"endurance {figure}", 0, JOBDASH), None, None, median


def _start(account, project, port):
    project.mkdir()
    (project / "pyproject.toml").touch()
    environment = client_environment(JOBDASH, account, cold=True)
    environment["PYTHONPATH"] = str(Path(jobdash.__file__).parents[1])
    script = Path(__file__).with_name("captive_app.py")
    return Terminal([sys.executable, "-P", str(script), str(project), str(port)], environment)


@contextmanager
def _churn(account):
    """Submit one job of each kind, and then one at a time, in turn."""
    account.sh(f"mkdir -p {_FOLDER}; seq -f '%g,0.5,x' 500 >{_FOLDER}/a.csv")
    Image.linear_gradient("L").resize((640, 480)).save(account.path(f"{_FOLDER}/z.png"))
    stopped = threading.Event()

    def submit(name, body, *options):
        account.sbatch(body, "-J", name, "-D", _FOLDER, *options, name=name)

    def keep_submitting():
        turn = 0
        while not stopped.wait(_SECONDS_BETWEEN_JOBS):
            submit(*_JOBS[turn % len(_JOBS)])
            turn += 1

    for job in _JOBS:
        submit(*job)
    with ThreadPoolExecutor() as beside:
        submitting = beside.submit(keep_submitting)
        try:
            yield
        finally:
            stopped.set()
            submitting.result()
            account.clear_queues()


def _random_inputs(terminal, chance):
    """Send one input at each step. Each scene starts from the table, and goes on at random."""
    while True:
        for filter_text, keys in chance.sample(_SCENES, len(_SCENES)):
            size = chance.choice(_SIZES[:3])
            yield terminal.resize(*size)
            for key in (*ESCAPE * 5, f"/{_CTRL_U}{filter_text}{ENTER}", "g", *keys):
                yield terminal.press(key)
            for _ in range(_INPUTS_IN_A_SCENE):
                place = ";".join(str(chance.randint(1, most)) for most in size)
                kinds = ("key", "click", "wheel", "text", "size")
                match chance.choices(kinds, (20, 4, 1, 1, 1))[0]:
                    case "key":
                        pool = chance.choice((_LETTERS, _MOVES, _MOVES, _ANSWERS))
                        yield terminal.press(chance.choice(pool))
                    case "click":
                        yield terminal.press(f"\x1b[<0;{place}M\x1b[<0;{place}m")
                    case "wheel":
                        yield terminal.press(f"\x1b[<{chance.choice((64, 65))};{place}M")
                    case "text":
                        yield terminal.press(f"\x1b[200~{chance.choice(_WORDS)}\x1b[201~")
                    case "size":
                        size = chance.choice(_SIZES)
                        yield terminal.resize(*size)
