"""The schedulers that jobdash knows, and finding out which of them a host has."""

import shutil
import subprocess
from collections.abc import Callable
from importlib import import_module
from itertools import chain
from typing import NamedTuple, cast

from jobdash import this_machine
from jobdash.config.models import ClusterConfig
from jobdash.errors import UnreachableError
from jobdash.schedulers.commands import path_searched
from jobdash.schedulers.parts import Scheduler
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "registry.sh")

MakeScheduler = Callable[[str, Shell, ClusterConfig], Scheduler]


class SchedulerKind(NamedTuple):
    """How to build a scheduler, and how to tell that a host has it."""

    make: MakeScheduler
    program: str | None = None
    """The command whose presence shows that a host has this scheduler."""
    check: str = "true"
    """A function of registry.sh that fails if the host has the client tools but no scheduler."""


def _on_first_use(folder: str) -> MakeScheduler:
    """Return the `make_scheduler` in this folder's `scheduler.py`, imported when it is called."""

    def make(cluster: str, shell: Shell, config: ClusterConfig) -> Scheduler:
        # `ls` loads only what it needs: see the rule on speed in docs/architecture.md.
        module = import_module(f"jobdash.schedulers.{folder}.scheduler")
        return cast(Scheduler, module.make_scheduler(cluster, shell, config))

    return make


KINDS = {
    "slurm": SchedulerKind(_on_first_use("slurm"), "squeue"),
    "htcondor": SchedulerKind(_on_first_use("htcondor"), "condor_q", "has_schedd"),
    "local": SchedulerKind(_on_first_use("local")),
}
_PROGRAMS = {name: kind.program for name, kind in KINDS.items() if kind.program}


def installed_here() -> list[str]:
    """Return the names of the schedulers on this machine."""
    if this_machine.WINDOWS:  # HTCondor exists there, but jobdash needs a POSIX shell to use it.
        return []
    found = [name for name, program in _PROGRAMS.items() if shutil.which(program)]
    if len(found) < 2:
        return found
    done = subprocess.run(["/bin/sh", "-c", _detection_script()], capture_output=True, text=True)
    return done.stdout.split()


async def detect(shell: Shell) -> list[str]:
    """Return the names of the schedulers on a host. Raise if it has none."""
    found = (await shell.run(_detection_script())).text.split()
    if not found:
        raise UnreachableError(
            f"No scheduler on {shell.host.name}: neither {' nor '.join(_PROGRAMS.values())} is on "
            'the PATH there. If it needs a module, put setup = "module load slurm" in the config.'
            + await path_searched(shell)
        )
    return found


def _detection_script() -> str:
    """Return a script that prints which schedulers are installed and set up for use."""
    rows = [(name, program, KINDS[name].check) for name, program in _PROGRAMS.items()]
    return _SCRIPT.call("detect", *chain.from_iterable(rows))
