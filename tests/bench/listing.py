"""`jobdash ls` of a few jobs, beside the habit that it replaces: `ssh HOST squeue --me`."""

import asyncio
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from jobdash.model.job import State
from jobdash.store.cluster_store import ClusterStore
from jobdash.store.database import Database
from tests.bench.programs import JOBDASH_COMMAND, client_environment
from tests.bench.queues import slurm_queue
from tests.bench.terminal import Terminal
from tests.support import SSH_CONFIG

FEW = 20
OLD_JOBS = 40_000
_LS = (JOBDASH_COMMAND, "ls")


def measure(results, repeats):
    """The commands take turns, so that all meet the same machine."""
    account = slurm_queue(FEW)
    ssh = ("ssh", "-F", str(SSH_CONFIG), "-l", account.user, account.alias, "squeue --me")
    with (
        _home(account, "fresh") as fresh,
        _home(account, "kept", keep_login="10m") as kept,
        _home(account, "old", keep_login="10m") as old,
    ):
        asyncio.run(_add_old_jobs(Path(old["HOME"])))
        runs = {"ssh": (ssh, fresh), "fresh": (_LS, fresh), "kept": (_LS, kept), "old": (_LS, old)}
        for name, run in [*runs.items()] * repeats:
            results.add("ls", FEW, name, _seconds(*run))
    account.clear_queues()


@contextmanager
def _home(account, name, **settings):
    """One in which `ls` has run before."""
    environment = client_environment("jobdash", account, cold=True, home=name, **settings)
    try:
        _seconds(_LS, environment)
        yield environment
    finally:
        subprocess.run([JOBDASH_COMMAND, "logout"], env=environment, capture_output=True)


def _seconds(command, environment):
    """Until the prompt would be back."""
    with Terminal(command, environment) as terminal:
        seconds = terminal.wait_for_exit() - terminal.started
        terminal.wait_for(lambda screen: screen.text.count("train-") == 3)
    return seconds


async def _add_old_jobs(home):
    """Copies of a stored job, which ended two to eighty days ago."""
    path = home / ".local/state/jobdash/store.sqlite"
    with closing(sqlite3.connect(path)) as db:
        (key,) = db.execute("SELECT cluster FROM jobs").fetchone()
    store, now = ClusterStore(Database(path), key, "hpc"), time.time()
    (job, *_), _ = await store.snapshot(now)

    def old(number):
        id, at = str(1_000_000 + number), int(now - 86400 * (80 - 78 * number / OLD_JOBS))
        ids = {"id": id, "batch": id, "origin": id}
        times = {"submitted": at - 90, "started": at - 60, "ended": at}
        return replace(job, state=State.COMPLETED, queued=False, **ids, **times)

    assert await store.save([*map(old, range(OLD_JOBS))])
