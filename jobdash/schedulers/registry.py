"""The schedulers that jobdash knows, and finding out which of them a host has."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from jobdash.config.models import ClusterConfig
from jobdash.errors import UnreachableError
from jobdash.schedulers.htcondor.scheduler import HTCondor
from jobdash.schedulers.local.scheduler import Local
from jobdash.schedulers.protocol import Scheduler
from jobdash.schedulers.slurm.scheduler import Slurm
from jobdash.transport.shell import Shell


@dataclass(frozen=True, slots=True)
class Kind:
    make: Callable[[str, Shell, ClusterConfig], Scheduler]
    program: str | None = None
    """The command whose presence shows that a host has this scheduler."""


KINDS = {
    "slurm": Kind(Slurm, "squeue"),
    "htcondor": Kind(HTCondor, "condor_q"),
    "local": Kind(Local),
}
_PROGRAMS = {name: kind.program for name, kind in KINDS.items() if kind.program}


def installed_here() -> list[str]:
    return [name for name, program in _PROGRAMS.items() if shutil.which(program)]


async def detect(shell: Shell) -> list[str]:
    probes = (
        f"command -v {program} >/dev/null && echo {name}" for name, program in _PROGRAMS.items()
    )
    found = (await shell.run("\n".join(probes))).text.split()
    if not found:
        raise UnreachableError(
            f"No scheduler on {shell.host.name}: neither {' nor '.join(_PROGRAMS.values())} is on "
            'the PATH there. If it needs a module, put setup = "module load slurm" in the config.'
        )
    return found
