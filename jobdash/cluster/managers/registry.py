"""The managers that jobdash knows."""

from typing import NamedTuple

from jobdash.cluster.managers.cromwell import Cromwell
from jobdash.cluster.managers.nextflow import Nextflow
from jobdash.cluster.managers.parsl import Parsl
from jobdash.cluster.managers.protocol import Claim, Manager
from jobdash.cluster.managers.simple import POOLS, OnDemand
from jobdash.cluster.managers.snakemake import Snakemake
from jobdash.cluster.managers.submitit import Hydra, Submitit
from jobdash.model.job import Invocation, Job


class Owner(NamedTuple):
    """The manager that submitted a job, and what it knows about the job."""

    manager: Manager
    claim: Claim


# The first to claim a job owns it: Hydra's jobs are submitit's too.
_ALL = (Snakemake(), Nextflow(), Cromwell(), Hydra(), Submitit(), OnDemand(), Parsl(), *POOLS)
MANAGERS: dict[str, Manager] = {manager.name: manager for manager in _ALL}


def find_owner(job: Job, invocation: Invocation) -> Owner | None:
    """Return the workflow manager that submitted the job, if one did."""
    if job.run:
        return None
    for manager in _ALL:
        if claim := manager.claim(job, invocation):
            return Owner(manager, claim)
    return None


def is_secret(path: str) -> bool:
    """Whether any workflow manager keeps a password in this file."""
    return any(manager.is_secret(path) for manager in _ALL)
