"""How each program is started, with its default settings, and how its log is opened."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from tests.bench import peers
from tests.bench.terminal import ENTER, ESCAPE, Terminal
from tests.relay import Relay
from tests.support import SSH_CONFIG, TESTBED, TESTBED_HOME

JOBDASH, TURM, LAZYSLURM, SLURMHUB, FLOOR = "jobdash", "turm", "lazyslurm", "slurmhub", "floor"
SSH_FLOOR = "SSH floor"
PYTHON_PEERS = (LAZYSLURM, SLURMHUB)
PEERS = (TURM, *PYTHON_PEERS)

_CLIENT_HOMES = TESTBED_HOME / "bench-homes"
_ROUND_TRIP_SECONDS = 0.04


@dataclass(frozen=True, slots=True)
class Program:
    name: str
    command: tuple[str, ...]
    inside: bool = False
    """Whether it runs on the cluster, not on this side of SSH."""
    open_log: tuple[str, ...] = ()
    """No key is needed where the log follows the cursor."""
    close_log: tuple[str, ...] = ()
    follows_log: bool = True
    period: int = 20
    """Seconds that hold a whole number of its polls."""

    def start(self, account, *, cold=False):
        """`cold` removes all that it has stored."""
        if self.inside:
            if cold:
                account.sh("rm -rf .config .cache .local")
            variables = {"HOME": account.home, "USER": account.user}
            variables["PATH"] = f"{account.home}/bin:/usr/bin"
            launcher = (TESTBED, "root", "runuser", "-u", account.user, "--")
            return Terminal(self.command, variables, launcher)
        return Terminal(self.command, client_environment(self.name, account, cold=cold))


def client_environment(program, account, *, cold=False, home="home", **settings):
    """A home folder on this machine, whose config names the account and nothing else."""
    home = _CLIENT_HOMES / f"{program}-{account.user}-{home}"
    if cold:
        shutil.rmtree(home, ignore_errors=True)
    if program == SLURMHUB:
        config = {"profiles": {"hpc": {"host": account.alias, "ssh": {"username": account.user}}}}
        (home / ".ssh").mkdir(parents=True, exist_ok=True)
        shutil.copy(SSH_CONFIG, home / ".ssh/config")
    else:
        scheduler = "htcondor" if account.user.startswith("condor") else "slurm"
        # Else the jobs, which come from loops, would fold into a few rows.
        config = {"ui": {"fold_series": False}}
        config["clusters"] = {"hpc": account.settings(scheduler, **settings)}
    path = home / ".config" / program / "config.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomli_w.dumps(config))
    return {"HOME": str(home), "PATH": os.environ["PATH"]}


@contextmanager
def distant_ssh_config(account, round_trip=_ROUND_TRIP_SECONDS):
    """The path of one that reaches the testbed through a relay, with a network's round trip."""
    settings = subprocess.check_output(["ssh", "-GT", "-F", SSH_CONFIG, account.alias], text=True)
    port = int(settings.partition("\nport ")[2].split()[0])
    path = SSH_CONFIG.with_name(f"bench-relay-{account.user}.config")
    with Relay(port, round_trip=round_trip) as relay:
        through = f"Port {relay.port}\nHostKeyAlias [127.0.0.1]:{port}\n"
        path.write_text(through + SSH_CONFIG.read_text())
        yield str(path)


JOBDASH_COMMAND = str(Path(sys.executable).with_name("jobdash"))
OURS = Program(JOBDASH, (JOBDASH_COMMAND,), open_log=("o",), close_log=("o",), period=60)
EMPTY_APP = Program(FLOOR, (sys.executable, str(Path(__file__).with_name("empty_app.py"))))


def ssh_floor(account):
    script = str(Path(__file__).with_name("ssh_app.py"))
    return Program(
        SSH_FLOOR, (sys.executable, script, str(SSH_CONFIG), account.alias, account.user)
    )


def installed(name, peer_python):
    if name == TURM:
        return Program(TURM, (f"{peers.on_cluster('turm')}/turm", "--me"), inside=True)
    if name == LAZYSLURM:
        command = (f"{peers.on_cluster('lazyslurm-py')}/lazyslurm",)
        return Program(LAZYSLURM, command, inside=True, follows_log=False)
    if name == SLURMHUB:
        command = (str(peers.on_client("slurmhub", peer_python) / "slurmhub"),)
        return Program(SLURMHUB, command, open_log=(ENTER, "o"), close_log=(ESCAPE, ESCAPE))
    return OURS
