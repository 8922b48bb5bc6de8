"""Fetching beside rsync, and submitting maps, with the time that a command takes."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, client_environment
from tests.bench.queues import account_named
from tests.relay import Relay
from tests.support import SSH_CONFIG, until

_ROUND_TRIP_SECONDS = 0.04
_RESULTS = {
    "large file": "head -c 200M /dev/urandom >model.bin",
    "small files": "head -c 40000K /dev/urandom | split -b 4K -a 4 - part-",
}


def measure_fetch(results, repeats):
    account = account_named("fetcher")
    with Relay(_ssh_port(account), round_trip=_ROUND_TRIP_SECONDS) as relay:
        ssh_config = _ssh_config_through(relay, account)
        environment = client_environment(JOBDASH, account, cold=True, ssh_config=ssh_config)
        for figure, script in _RESULTS.items():
            folder = figure.replace(" ", "-")
            job = _run_job(account, folder, script)
            source = f"{account.user}@{account.alias}:{folder}/"
            commands = {
                JOBDASH: [JOBDASH_COMMAND, "fetch", job, "--to"],
                "rsync": ["rsync", "-a", "-e", f"ssh -F {ssh_config}", source],
            }
            for name, command in [*commands.items()] * repeats:
                with tempfile.TemporaryDirectory() as target:
                    os.sync()
                    results.add(figure, 0, name, _seconds([*command, target], environment))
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


def _ssh_port(account):
    settings = subprocess.check_output(["ssh", "-G", "-F", SSH_CONFIG, account.alias], text=True)
    return int(settings.partition("\nport ")[2].split()[0])


def _ssh_config_through(relay, account):
    path = SSH_CONFIG.with_name("bench-relay.config")
    known_as = f"[127.0.0.1]:{_ssh_port(account)}"
    path.write_text(f"Port {relay.port}\nHostKeyAlias {known_as}\n{SSH_CONFIG.read_text()}")
    return str(path)


def _seconds(command, environment):
    began = time.perf_counter()
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
