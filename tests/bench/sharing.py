"""Many jobdash processes on one machine, and one `wait` for several jobs."""

import os
import subprocess
import time
from contextlib import ExitStack
from statistics import median

import psutil

from tests.bench.launching import ROUND_TRIP_SECONDS, kept_login
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, client_environment, distant_ssh_config
from tests.bench.queues import account_named, commands_run
from tests.bench.terminal import Terminal
from tests.bench.usage import cpu_seconds, megabytes

TITLE = "Several processes at once, over 100 ms of round trip"
DASHBOARDS, WATCHERS, WAITS = 3, 2, 10
_SETTLING_SECONDS, _REST_SECONDS = 80, 125


def measure(results, repeats):
    """The crowd has a kept login. Those for whom it has no session left make their own."""
    account = account_named("sharer")
    account.clear_queues()
    refs = [f"hpc:{account.sbatch('sleep infinity', '--mem=20M')}" for _ in range(WAITS)]
    with distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config, ExitStack() as stack:
        environment = stack.enter_context(kept_login(account, ssh_config))

        def start(*words):
            terminal = stack.enter_context(Terminal((JOBDASH_COMMAND, *words), environment))
            time.sleep(1)
            return terminal.process

        crowd = [start() for _ in range(DASHBOARDS)]
        crowd += [start("watch") for _ in range(WATCHERS)]
        crowd += [start("wait", ref) for ref in refs]
        time.sleep(_SETTLING_SECONDS)
        counts, cpu = [], cpu_seconds(crowd)
        for _ in range(_REST_SECONDS):
            counts.append(commands_run(account))
            time.sleep(1)
        assert all(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in crowd)
        minutes = (after - before for before, after in zip(counts, counts[60:], strict=False))
        results.add("crowd commands", 0, JOBDASH, *minutes)
        results.add("crowd CPU", 0, JOBDASH, 100 * (cpu_seconds(crowd) - cpu) / _REST_SECONDS)
        results.add("crowd memory", 0, JOBDASH, sum(map(megabytes, crowd)))
        stack.close()
        _measure_waits(results, account, refs, ssh_config)
    account.clear_queues()


def _measure_waits(results, account, refs, ssh_config):
    """They run side by side, with a home folder each, so that they share nothing."""
    waits = {}
    for count in (1, 2, WAITS):
        home = f"alone{count}"
        environment = client_environment(JOBDASH, account, home=home, ssh_config=ssh_config)
        command = (JOBDASH_COMMAND, "wait", *refs[:count], "--timeout", "60s")
        waits[count] = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    for count, process in waits.items():
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 124
        results.add("wait CPU", count, JOBDASH, usage.ru_utime + usage.ru_stime)


def comparisons():
    crowd = f"{DASHBOARDS} dashboards, {WATCHERS} watchers and {WAITS} `wait`s"
    title = f"Scheduler commands in the busiest minute at rest, for {crowd}"
    yield title, "", ("crowd commands", 0, JOBDASH), None, 6, max
    yield "… their CPU on this machine, together", "%", ("crowd CPU", 0, JOBDASH), None, None, max
    yield "… their memory, together", "MB", ("crowd memory", 0, JOBDASH), None, None, max
    for count, limit in ((2, 1.2), (WAITS, None)):
        sides = ("wait CPU", count, JOBDASH), ("wait CPU", 1, JOBDASH)
        yield f"CPU of a minute's `wait` for {count} jobs, against one", "s", *sides, limit, median
