"""Everyday commands over a slow link, beside the habit that they replace: `ssh HOST COMMAND`."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.launching import (
    FRESH,
    KEPT,
    ROUND_TRIP_SECONDS,
    clean_account,
    kept_login,
    kept_master,
    make_project,
)
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, client_environment, distant_ssh_config
from tests.support import until

TITLE = "Everyday commands over 100 ms"

_TARGETS = {"ls": 0.7, "why": 0.8, "logs -n 20": 0.8}
_CONDOR, _LOGGING_IN, _RUN = "HTCondor", "no kept login", "a run"
_SURVEYED = ("show", "files", "cat", "runs", "news", "usage", "free", "run --detach", "cancel")
_TAKING_A_REF = ("why", "logs", "show", "files", "cat", "cancel")
_FAILING = "seq -f 'step %g' 2000; echo 'ValueError: no such column' >&2; exit 1"
# Each prints the seconds of its first call, with the import or the login, and of its second.
_PYTHON = """import time
began = time.perf_counter()
import jobdash
with jobdash.connect("hpc") as cluster:
    assert cluster.jobs()
    between = time.perf_counter()
    assert cluster.jobs()
    print(between - began, time.perf_counter() - between)"""
_OCTAVE = """[~, folder] = system('jobdash matlab-path'); addpath(strtrim(folder));
for call = 1:2, tic; text = jobdash.command('ls'); printf('%f ', toc); end"""
_LANGUAGES = {
    "Python's `cluster.jobs()`": (sys.executable, "-c", _PYTHON),
    "Octave's `jobdash.command('ls')`": ("octave-cli", "--norc", "--eval", _OCTAVE),
}


def measure(results, repeats):
    """The commands take turns, so that all meet the same machine. The habit is given the paths."""
    account, condor = clean_account("asker"), clean_account("condorasker")
    id, condor_id = account.sbatch(_FAILING, "--mem=50M"), condor.condor_submit(_FAILING)
    account.sbatch("sleep infinity", "--mem=50M", "-J", "train")
    account.sbatch("true", "--hold", "--array=1-20", "-J", "sweep")
    until(lambda: "FAILED" in account.sh(f"sacct -X -j {id}"))
    until(lambda: not condor.sh(f"condor_q {condor_id} -af ClusterId"))
    sacct_and_tail = f"sacct -j {id}; tail -n 20 slurm-{id}.out"
    habits = {"ls": "squeue --me", "why": sacct_and_tail, "logs -n 20": sacct_and_tail}
    host = f"{account.user}@{account.alias}"
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as kept,
        kept_login(condor, ssh_config) as kept_on_condor,
        kept_master(account, ssh_config, f"{folder}/socket") as over_master,
    ):
        project = make_project(Path(folder, "small"), 10)
        fresh = client_environment(JOBDASH, account, cold=True, home="fresh", ssh_config=ssh_config)

        def run(figure, side, command, environment=kept):
            began = time.perf_counter()
            done = subprocess.run(command, cwd=project, env=environment, capture_output=True)
            assert done.returncode == 0, done.stderr
            results.add(f"asking {figure}", 0, side, time.perf_counter() - began)

        def ask(figure, job, side=JOBDASH, environment=kept, *more):
            refs = [f"hpc:{job}"] if figure.startswith(_TAKING_A_REF) else []
            run(figure, side, (JOBDASH_COMMAND, *figure.split(), *refs, *more), environment)

        launch = (JOBDASH_COMMAND, "run", "--name", "fit", "--", "bash", "-c", _FAILING)
        subprocess.run(launch, cwd=project, env=kept, capture_output=True)
        for _ in range(2 * repeats):
            for figure, habit in habits.items():
                ask(figure, id)
                run(figure, FRESH, ("ssh", "-F", ssh_config, host, habit))
                run(figure, KEPT, (*over_master, host, habit))
        for _ in range(repeats):
            for figure in habits:
                ask(figure, condor_id, _CONDOR, kept_on_condor)
                ask(figure, id, _LOGGING_IN, fresh)
                if figure != "ls":
                    ask(figure, "fit", _RUN)
            more = {"cat": ["job.sh"], "run --detach": ["--", "true"], "cancel": ["--yes"]}
            for figure in _SURVEYED:
                job = account.sbatch("true", "--hold") if figure == "cancel" else id
                ask(figure, job, JOBDASH, kept, *more.get(figure, ()))
            _measure_languages(results, kept)
    account.clear_queues()


def _measure_languages(results, environment):
    path = f"{Path(JOBDASH_COMMAND).parent}:{environment['PATH']}"
    for figure, command in _LANGUAGES.items():
        if shutil.which(command[0]):
            printed = subprocess.check_output(
                command, env=environment | {"PATH": path}, stderr=subprocess.DEVNULL
            )
            for call, seconds in zip(("first", "next"), printed.split(), strict=True):
                results.add(f"asking {figure}", 0, call, float(seconds))


def comparisons():
    def row(title, figure, ours, theirs=None, limit=None):
        sides = [side and (f"asking {figure}", 0, side) for side in (ours, theirs)]
        return title, "ms", *sides, limit, median

    for figure, limit in _TARGETS.items():
        yield row(f"`{figure}`, against a fresh `ssh`", figure, JOBDASH, FRESH, limit)
        yield row(f"`{figure}`, against `ssh` on {KEPT}", figure, JOBDASH, KEPT)
        title = f"`{figure}` with {_LOGGING_IN}, against a fresh `ssh`"
        yield row(title, figure, _LOGGING_IN, FRESH)
        yield row(f"`{figure}` of {_RUN}, against a fresh `ssh`", figure, _RUN, FRESH)
        yield row(f"`{figure}` on {_CONDOR}", figure, _CONDOR)
    for figure in _SURVEYED:
        yield row(f"`{figure}`", figure, JOBDASH)
    for figure in _LANGUAGES:
        yield from (row(f"{figure}, the {call} call", figure, call) for call in ("first", "next"))
