"""How soon a job's submission, start and end show, over a slow link."""

import random
import re
import shlex
import tempfile
import time
from pathlib import Path

from tests.bench.launching import ROUND_TRIP_SECONDS, SBATCH, clean_account, kept_login
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, distant_ssh_config
from tests.bench.terminal import Terminal

TITLE = "How soon a change shows, over 100 ms of round trip"
_REST_SECONDS = 30
_ROWS = (
    ("A run that another process submitted is in the dashboard", "submitted", 2),
    ("A run's start is in the dashboard", "start in dashboard", 3),
    ("… in `wait`", "start in wait", 3),
    ("… in `run`", "start in run", 3),
    ("A run's end is in the dashboard", "end in dashboard", 3),
    ("… `wait` has told it", "end in wait", 3),
    ("… `run` has told it", "end in run", 3),
    ("The start of a job from plain `sbatch` is in the dashboard", "plain start", 5),
)


def measure(results, repeats):
    """One dashboard stays open. The jobs note their own times, and every other one fails."""
    account = clean_account("noticer")
    account.write("bin/sbatch", SBATCH)
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as environment,
        Terminal((JOBDASH_COMMAND,), environment) as dashboard,
    ):
        Path(folder, "jobdash.toml").touch()
        for number in range(repeats):
            time.sleep(_REST_SECONDS + random.uniform(0, 5))
            name = f"news{random.randrange(10**5)}"
            delays = _follow_run(account, name, number % 2, folder, environment, dashboard)
            for figure, seconds in delays.items():
                results.add(figure, 0, JOBDASH, seconds)
        for _ in range(repeats):
            name = f"plain{random.randrange(10**5)}"
            begin = f"--begin=now+{45 + random.randrange(10)}"
            account.sbatch(f"{_note(account, 'start')}; sleep 10", "-J", name, begin)
            shown = dashboard.wait_for(_row(name, "running"))
            results.add("plain start", 0, JOBDASH, shown - _noted(account, "start"))
    account.clear_queues()


def _follow_run(account, name, status, folder, environment, dashboard):
    lasts = random.uniform(8, 12)
    script = f"{_note(account, 'start')}; sleep {lasts:.1f}; {_note(account, 'end')}; exit {status}"
    run = [JOBDASH_COMMAND, "run", "--name", name, "--option=--begin=now+10"]
    run = f"cd {folder} && exec {shlex.join([*run, '--', 'sh', '-c', script])}"
    end = "failed" if status else "completed"
    with Terminal(("sh", "-c", run), environment) as following:
        shown = {"submitted": dashboard.wait_for(_row(name, "pending"))}
        with Terminal((JOBDASH_COMMAND, "wait", f"hpc:{name}"), environment) as waiting:
            shown["start in dashboard"] = dashboard.wait_for(_row(name, "running"))
            shown["start in wait"] = waiting.wait_for(_row(name, "running"))
            shown["start in run"] = following.wait_for(_row(name, "is running"))
            shown["end in dashboard"] = dashboard.wait_for(_row(name, end))
            shown["end in wait"] = waiting.wait_for(_row(f"{name}:", end))
            shown["end in run"] = following.wait_for(_row(name, end))
    times = {"submitted": _noted(account, "queued.log")}
    times |= {event: _noted(account, event) for event in ("start", "end")}
    return {figure: at - times[figure.split()[0]] for figure, at in shown.items()}


def _note(account, event):
    return f"date +%s.%N >{account.home}/{event}"


def _noted(account, file):
    """Return the file's last time, on the clock that `Terminal` uses."""
    return float(account.path(file).read_text().split()[-1]) - time.time() + time.perf_counter()


def _row(name, state):
    return lambda screen: re.search(f"{name}.*{state}", screen.text)


def comparisons():
    for title, figure, limit in _ROWS:
        yield f"{title}, worst", "s", (figure, 0, JOBDASH), None, limit, max
