"""`jobdash run` over a slow link, beside the habit that it replaces: rsync, then `ssh sbatch`."""

import random
import re
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jobdash
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, client_environment, distant_ssh_config
from tests.bench.queues import SUITE, as_root
from tests.support import Account, until

FILES = 2000
KEPT, FRESH = "a kept master", "fresh logins"
WAIT_SECONDS = 30

_FOLDERS = 100
ROUND_TRIP_SECONDS = 0.1
SBATCH = """#!/bin/bash
/usr/bin/sbatch "$@" || exit
[[ $* == *--test-only* ]] || echo $EPOCHREALTIME >>~/queued.log
"""
# It goes on running, so that its line cannot come with the news of its end.
_FIRST_LINE = "echo written at $EPOCHREALTIME; sleep 12"
_WAIT_OPTION = {
    "Slurm": "--begin=now+{seconds}",
    "HTCondor": "requirements = time() > QDate + {seconds}",
}


def measure_queueing(results, repeats):
    """The three take turns, so that all meet the same machine."""
    account = clean_account("launcher")
    account.write("bin/sbatch", SBATCH)
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as environment,
        kept_master(account, ssh_config, f"{folder}/socket") as ssh,
    ):

        def launch(figure, project):
            commands = {
                JOBDASH: shlex.join([JOBDASH_COMMAND, "run", "--detach", "--", "sh", "job.sh"]),
                KEPT: _habit(account, ssh, f"{project.name}-kept"),
                FRESH: _habit(account, ("ssh", "-F", ssh_config), f"{project.name}-fresh"),
            }
            for name, command in commands.items():
                edit_one_line(project)
                queued, returned = _time(account, command, project, environment)
                results.add(f"{figure} queued", FILES, name, queued)
                results.add(f"{figure} returned", FILES, name, returned)

        launch("warm-up", make_project(Path(folder, "small"), 1))
        for number in range(min(repeats, 3)):
            project = make_project(Path(folder, f"project{number}"), FILES)
            launch("first send", project)
        for _ in range(2 * repeats):
            launch("edit", project)
    account.sh("rm -rf project* small* .jobdash")


def measure_first_line(results, repeats):
    """The jobs that wait do so side by side, each under a login of its own."""
    accounts = {"Slurm": clean_account("follower"), "HTCondor": clean_account("condorfollower")}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        project = make_project(Path(folder, "small"), 10)
        ssh_config = stack.enter_context(distant_ssh_config(accounts["Slurm"], ROUND_TRIP_SECONDS))
        sides = [
            (scheduler, stack.enter_context(kept_login(account, ssh_config, f"home{number}")))
            for number in range(repeats)
            for scheduler, account in accounts.items()
        ]
        for scheduler, environment in sides:
            results.add("first line", 0, scheduler, _delay(project, environment))
        with ThreadPoolExecutor(len(sides)) as pool:
            delays = []
            for scheduler, environment in sides:
                # By chance, so that the start does not always meet the same moment of a poll.
                option = _WAIT_OPTION[scheduler].format(seconds=WAIT_SECONDS + random.randrange(5))
                delays.append(pool.submit(_delay, project, environment, f"--option={option}"))
                time.sleep(3)
        for (scheduler, _), delay in zip(sides, delays, strict=True):
            results.add("first line", WAIT_SECONDS, scheduler, delay.result())


def clean_account(user):
    as_root(f"add-account {user} plain")
    account = Account(SUITE, user)
    account.sh(
        "rm -rf ./* .jobdash; mkdir bin; echo 'PATH=$HOME/bin:$PATH' | tee .bashrc >.profile"
    )
    return account


@contextmanager
def kept_login(account, ssh_config, home="home"):
    environment = client_environment(
        JOBDASH, account, cold=True, home=home, ssh_config=ssh_config, keep_login="10m"
    )
    try:
        subprocess.run([JOBDASH_COMMAND, "ls"], env=environment, capture_output=True, check=True)
        yield environment
    finally:
        subprocess.run([JOBDASH_COMMAND, "logout"], env=environment, capture_output=True)


@contextmanager
def kept_master(account, ssh_config, socket):
    """Start an OpenSSH master, and yield the ssh command that uses it."""
    ssh, host = ("ssh", "-F", ssh_config, "-S", socket), f"{account.user}@{account.alias}"
    subprocess.run([*ssh, "-MNf", host], check=True)
    try:
        yield ssh
    finally:
        subprocess.run([*ssh, "-O", "exit", host], capture_output=True)


def _habit(account, ssh, target):
    host = f"{account.user}@{account.alias}"
    rsync = ["rsync", "-a", "--exclude=.git", "-e", shlex.join(ssh), "./", f"{host}:{target}/"]
    return f"{shlex.join(rsync)} && {shlex.join([*ssh, host, f'cd {target} && sbatch job.sh'])}"


def make_project(root, count):
    """Make a git project from pieces of real source: half are under 4 KB, and a few over 50."""
    source = b"".join(path.read_bytes() for path in Path(jobdash.__file__).parent.rglob("*.py"))
    chance = random.Random(root.name)
    for number in range(count):
        folder = number % _FOLDERS
        path = root / f"package{folder // 10}/part{folder % 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = min(int(chance.lognormvariate(8.3, 1.1)), len(source))
        start = chance.randint(0, len(source) - size)
        path.write_bytes(source[start : start + size])
    (root / "job.sh").write_text("#!/bin/sh\necho done\n")
    git = "git -c user.name=bench -c user.email=bench@example.org -c gc.auto=0"
    script = f"{git} init -q && {git} add . && {git} commit -qm start && sync"
    subprocess.run(script, shell=True, cwd=root, check=True)
    return root


def edit_one_line(project):
    with (project / "package0/part0/module0.py").open("a") as file:
        file.write(f"rate = {random.random()}\n")


def _time(account, command, project, environment):
    """Return the seconds until sbatch returned on the cluster, and until the command did here."""
    account.sh(": >queued.log")
    began = time.time()
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=project,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    returned = time.time()
    assert done.returncode == 0, done.stderr
    (queued,) = account.path("queued.log").read_text().split()
    # The job must not take a core from the next command.
    until(lambda: not account.sh("squeue --me -h -o %i"))
    return float(queued) - began, returned - began


def _delay(project, environment, *options):
    """Return the seconds from the job's writing its first line to `run`'s printing it."""
    with subprocess.Popen(
        [JOBDASH_COMMAND, "run", *options, "--", "bash", "-c", _FIRST_LINE],
        cwd=project,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        line, shown = process.stdout.readline(), time.time()
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    return shown - float(re.fullmatch(r"written at (\S+)\n", line)[1])
