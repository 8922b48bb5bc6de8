"""What `wait`, `fetch`, `show` and `why` cost for many refs, beside what they cost for one."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.launching import ROUND_TRIP_SECONDS, clean_account, kept_login
from tests.bench.programs import JOBDASH_COMMAND, distant_ssh_config
from tests.bench.queues import account_named, commands_run
from tests.support import until

REFS = 50
TITLE = f"{REFS} refs against one, over 100 ms"

_COMMANDS = ("wait", "fetch", "show", "why")
_JOBS, _TASKS, _CONDOR = "ended jobs", "an array's tasks", "HTCondor's jobs"
# Every other job fails. The single ref does not, and so needs no `sacct --json` for its exit code.
_JOB = """seq -f 'step %g loss=0.4' 200; echo $1 >result-$1.txt
[ $(($1 % 2)) = 0 ] || { echo 'ValueError: no such column' >&2; exit 1; }"""
_LOOP = "for n in $(seq 0 {last}); do sbatch --parsable --mem=20M -D loop job.sh $n; done"


def measure(results, repeats):
    """A round trip is a script that the debug log lists. Opening the session is not counted."""
    account, condor = account_named("batcher"), clean_account("condorbatcher")
    account.sh("rm -rf loop array .jobdash; mkdir loop array")
    account.write("job.sh", f"#!/bin/sh\n{_JOB}\n")
    jobs = account.sh(_LOOP.format(last=REFS - 1)).split()
    options = ("--mem=20M", "-D", "array", f"--array=0-{REFS - 1}")
    array = account.sbatch(f"set $SLURM_ARRAY_TASK_ID\n{_JOB}", *options, name="task.sh")
    cluster = condor.condor_submit(_JOB, count=REFS)
    until(lambda: not condor.sh(f"condor_q {cluster} -af ProcId"), timeout=600)
    # Once the controller has forgotten the jobs, every command asks the same of Slurm.
    until(lambda: not account.sh("squeue --me -h -t all"), timeout=600)
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        kept_login(account, ssh_config) as on_slurm,
        kept_login(condor, ssh_config) as on_condor,
    ):
        kinds = {
            _JOBS: (jobs, on_slurm, repeats),
            _TASKS: ([f"{array}_{n}" for n in range(REFS)], on_slurm, 1),
            _CONDOR: ([f"{cluster}.{n}" for n in range(REFS)], on_condor, 1),
        }
        for kind, (ids, environment, times) in kinds.items():
            for command in _COMMANDS * times:
                for some in (ids[:1], ids):
                    before = commands_run(account)
                    trips, seconds = _run(command, some, environment)
                    key = len(some), f"{command} {kind}"
                    results.add("refs' round trips", *key, trips)
                    results.add("refs' commands", *key, commands_run(account) - before)
                    results.add("refs' time", *key, seconds)


def _run(command, ids, environment):
    """Return the command's round trips and seconds. A fetch goes to a new folder."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "debug.log")
        words = [JOBDASH_COMMAND, "--debug-log", log, command, *(f"hpc:{id}" for id in ids)]
        began = time.perf_counter()
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        assert done.returncode == (command == "wait" and len(ids) > 1), done.stderr
        assert ids[-1] in done.stdout + done.stderr
        return log.read_text().count(": script of "), seconds


def comparisons():
    def rows(what, figure, kind, unit="", limit=None):
        for command in _COMMANDS:
            sides = ((figure, count, f"{command} {kind}") for count in (REFS, 1))
            yield f"{what} of `{command}`, for {kind}", unit, *sides, limit, median

    for kind in (_JOBS, _TASKS, _CONDOR):
        yield from rows("Round trips", "refs' round trips", kind, limit=1.5)
    yield from rows("Scheduler commands", "refs' commands", _JOBS)
    yield from rows("Time", "refs' time", _JOBS, "ms")
