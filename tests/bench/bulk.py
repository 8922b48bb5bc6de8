"""Large inputs: the logs of many tasks, one large log, and large results.

The jobs run once, and later runs of the benchmark find them again.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.bench.launching import FRESH, KEPT, ROUND_TRIP_SECONDS, kept_login, kept_master
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, distant_ssh_config
from tests.bench.queues import account_named
from tests.support import until

TITLE = "Large inputs, over 100 ms of round trip"

_MB = 10**6
_TASKS = (10, 1000)
_LOG_MEGABYTES = (2, 200)
_RESULTS = ((1, 10), (100, 1), (100, 10), (100, 2000))
"""Megabytes in all, and the number of inputs."""
_LINES = "seq -f 'step %.0f of the run: loss=0.4172 accuracy=0.9031' 100000000"
# A child starts with the peak memory of its parent, so a small one stands between.
_METER = """import os, sys
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, file=sys.stderr)
sys.exit(status != 0)"""


def measure(results, repeats):
    account = account_named("bulky")
    host = f"{account.user}@{account.alias}"
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as environment,
        kept_master(account, ssh_config, f"{folder}/socket") as over_master,
    ):
        meter = _Meter(environment, ssh_config, Path(folder, "output"))
        for tasks in _TASKS:
            id = _job(account, f"tasks-{tasks}", f"{_LINES} | head -n 200", f"--array=1-{tasks}")
            commands = {
                JOBDASH: (JOBDASH_COMMAND, "logs", f"hpc:{id}", "-n", "1"),
                FRESH: ("ssh", "-F", ssh_config, host, f"tail -n1 slurm-{id}_*.out"),
            }
            meter.run(commands[JOBDASH])
            for name, command in [*commands.items()] * repeats:
                results.add("last lines", tasks, name, meter.run(command).seconds)
                assert meter.output.read_text().count("step 200 ") == tasks
        for size in _LOG_MEGABYTES:
            id = _job(account, f"log-{size}", f"{_LINES} | head -c {size * _MB - 1}; echo")
            commands = {
                JOBDASH: (JOBDASH_COMMAND, "logs", f"hpc:{id}"),
                KEPT: (*over_master, host, f"cat slurm-{id}.out"),
            }
            for name, command in [*commands.items()] * repeats:
                results.add("log CPU", size, name, meter.run(command).cpu)
                assert meter.output.stat().st_size == size * _MB
        for size, inputs in _RESULTS:
            run = _map(account, environment, size, inputs)
            peak = meter.run((JOBDASH_COMMAND, "results", run)).peak
            assert meter.output.stat().st_size == size * _MB
            results.add(f"memory for {inputs}", size, JOBDASH, peak / _MB)
            results.add(f"memory for {inputs}", size, "size", size)


def comparisons():
    for tasks in _TASKS:
        title = f"`logs -n 1` of {tasks:,} tasks, against a fresh `ssh HOST tail -n1`"
        sides = (("last lines", tasks, name) for name in (JOBDASH, FRESH))
        yield title, "ms", *sides, 2 if tasks == max(_TASKS) else None, median
    for size in _LOG_MEGABYTES:
        title = f"CPU for `logs` of {size} MB, against `ssh HOST cat`, each with its master"
        sides = (("log CPU", size, name) for name in (JOBDASH, KEPT))
        yield title, "ms", *sides, 2 if size == max(_LOG_MEGABYTES) else None, median
    for size, inputs in _RESULTS:
        title = f"Memory for `results` of {size} MB in {inputs:,}, against that size"
        sides = ((f"memory for {inputs}", size, name) for name in (JOBDASH, "size"))
        yield title, "MB", *sides, 1.5 if size == 100 else None, median


class _Meter:
    """Runs a command with its output in a file, and holds what the last one used."""

    def __init__(self, environment, ssh_config, output):
        self.output = output
        self.seconds = self.cpu = self.peak = 0.0
        self._environment = environment
        port = int(Path(ssh_config).read_text().split()[1])
        links = psutil.net_connections("tcp")
        # One master serves jobdash, and one `ssh`. Each rests while the other works.
        self._masters = [
            psutil.Process(link.pid) for link in links if link.pid and link.raddr[1:] == (port,)
        ]
        assert len(self._masters) == 2, self._masters

    def run(self, command):
        with self.output.open("wb") as output:
            masters_cpu, began = self._masters_cpu(), time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-ISc", _METER, *command],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )
        self.seconds = time.perf_counter() - began
        assert done.returncode == 0, done.stderr
        cpu, self.peak = map(float, done.stderr.split()[-2:])
        self.cpu = cpu + self._masters_cpu() - masters_cpu
        return self

    def _masters_cpu(self):
        return sum(sum(master.cpu_times()[:2]) for master in self._masters)


def _job(account, name, script, *options):
    """Return the id of the ended job of this name."""
    find = f"sacct -nXP -S now-1days -o jobid --name {name} | sed 's/_.*//' | head -1"
    id = account.sh(find) or account.sbatch(script, "-J", name, "--mem=50M", *options)
    until(lambda: _is_idle(account), timeout=900)
    return id


def _map(account, environment, size, inputs):
    """Return the ref of an ended run whose values have this many megabytes together."""
    name = f"values-{size}-{inputs}"
    if not account.path(f".jobdash/runs/{name}").exists():
        script = f"yes 'a line of the value of input {{}}' | head -c {size * _MB // inputs - 2}"
        words = f"map --name {name} --range 1:{inputs} --per-job 1000 --mem 200M --".split()
        command = [JOBDASH_COMMAND, *words, "sh", "-c", f"{script}; echo ."]
        subprocess.run(command, env=environment, capture_output=True, check=True)
    until(lambda: _is_idle(account), timeout=900)
    return f"hpc:{name}"


def _is_idle(account):
    return not account.sh("squeue --me -h")
