"""Fetching beside rsync, and submitting maps, with the time that a command takes."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.launching import kept_login, kept_master
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, client_environment, distant_ssh_config
from tests.bench.queues import account_named
from tests.support import until

_RESULTS = {
    "large file": "head -c 200M /dev/urandom >model.bin",
    "small files": "head -c 40000K /dev/urandom | split -b 4K -a 4 - part-",
}


def measure_fetch(results, repeats):
    """Each program fetches with a fresh login, and with a kept one."""
    account = account_named("fetcher")
    with (
        distant_ssh_config(account) as ssh_config,
        tempfile.TemporaryDirectory() as sockets,
        kept_login(account, ssh_config, "kept") as logged_in,
        kept_master(account, ssh_config, f"{sockets}/socket") as over_master,
    ):
        environment = client_environment(JOBDASH, account, cold=True, ssh_config=ssh_config)
        for figure, script in _RESULTS.items():
            folder = figure.replace(" ", "-")
            job = _run_job(account, folder, script)
            source = f"{account.user}@{account.alias}:{folder}/"
            ours = [JOBDASH_COMMAND, "fetch", job, "--to"]
            commands = {
                JOBDASH: (ours, environment),
                "rsync": (["rsync", "-a", "-e", f"ssh -F {ssh_config}", source], environment),
                "kept jobdash": (ours, logged_in),
                "kept rsync": (["rsync", "-a", "-e", shlex.join(over_master), source], environment),
            }
            for name, (command, variables) in [*commands.items()] * repeats:
                with tempfile.TemporaryDirectory() as target:
                    os.sync()
                    results.add(figure, 0, name, _seconds([*command, target], variables))
                    assert _bytes_in(Path(target)) >= _bytes_in(account.path(folder)), name
            shutil.rmtree(account.path(folder))


def measure_map(results, repeats):
    """Into a partition that is down, so that no task runs while the next map is timed."""
    account = account_named("mapper")
    environment = client_environment(JOBDASH, account, cold=True)
    for inputs in (10, 10_000) * repeats:
        words = f"map --range 1:{inputs} --partition parked -- echo {{}}".split()
        results.add("map", inputs, JOBDASH, _seconds([JOBDASH_COMMAND, *words], environment))
    account.clear_queues()


def _run_job(account, folder, script):
    account.sh(f"rm -rf {folder}; mkdir {folder}")
    job = account.sbatch(script, "--wait", "--chdir", folder)
    until(lambda: account.sh(f"sacct -nX -o state -j {job}") == "COMPLETED")
    return job


def _seconds(command, environment):
    began = time.perf_counter()
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
