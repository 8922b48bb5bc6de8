"""What many submissions cost the scheduler: the restart of a loop, and lambdas on the executor."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.launching import ROUND_TRIP_SECONDS, kept_login
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, distant_ssh_config
from tests.bench.queues import account_named
from tests.support import until

TITLE = "Submitting many jobs, over 100 ms of round trip"

_JOBS, _LAMBDAS = 50, 30
_LOGGED = '#!/bin/sh\necho {name} >>~/commands.log\nexec /usr/bin/{name} "$@"\n'
_EXECUTOR = f"""
import jobdash

with jobdash.connect().executor() as pool:
    futures = [pool.submit(lambda i=i: i * i) for i in range({_LAMBDAS})]
    assert [each.result() for each in futures] == [i * i for i in range({_LAMBDAS})]
"""


def measure(results, _repeats):
    """The figures are counts, so each is taken once."""
    looper, caller = _counted_account("looper"), _counted_account("caller")
    looper.write("fit.sh", '#!/bin/sh\necho "seed $1"; [ -e repaired ]\n')
    ids = looper.sh(f"for n in $(seq {_JOBS}); do sbatch --parsable fit.sh $n; done").split()
    with (
        distant_ssh_config(looper, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(caller, ssh_config) as callers,
    ):
        Path(folder, "squares.py").write_text(_EXECUTOR)
        commands = _commands_of([sys.executable, "squares.py"], caller, callers, folder)
        results.add("sbatch calls", _LAMBDAS, JOBDASH, commands.count("sbatch"))

        until(lambda: not looper.sh("squeue --me -h -t all -o %i"), 300)
        looper.sh("touch repaired")
        with kept_login(looper, ssh_config) as loopers:
            restart = [JOBDASH_COMMAND, "restart", f"@{ids[0]}", "--yes"]
            began = time.monotonic()
            commands = _commands_of(restart, looper, loopers, folder)
            results.add("restart", _JOBS, JOBDASH, time.monotonic() - began)
        assert commands.count("sbatch") == _JOBS, commands
        results.add("restart commands", _JOBS, JOBDASH, len(commands))


def comparisons():
    loop = f"a loop of {_JOBS} that the controller has forgotten"
    for title, unit, figure, size, limit in (
        (f"Scheduler commands to restart {loop}", "", "restart commands", _JOBS, 70),
        ("… the time that it takes", "s", "restart", _JOBS, None),
        (f"`sbatch` calls for {_LAMBDAS} lambdas on the executor", "", "sbatch calls", _LAMBDAS, 1),
    ):
        yield title, unit, (figure, size, JOBDASH), None, limit, median


def _counted_account(stem):
    """A new account, which logs `sbatch` and `scancel` as well as the queries."""
    account = account_named(f"{stem}{os.getpid()}")
    for name in ("sbatch", "scancel"):
        account.write(f"bin/{name}", _LOGGED.format(name=name))
    return account


def _commands_of(command, account, environment, folder):
    """Run the command, and return the names of the scheduler's commands that it ran."""
    account.sh(": >commands.log")
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return account.path("commands.log").read_text().split()
