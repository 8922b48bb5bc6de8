"""What jobs request and use, what that costs, and what a cluster has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jobdash.model.job import Job


@dataclass(frozen=True, slots=True, kw_only=True)
class Resources:
    """What one job requests. None means unchanged or, for a new job, the site's default."""

    memory_bytes: int | None = None
    time_limit_seconds: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_model: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    avoid: str | None = None
    """Nodes that the job must not run on, besides those that it excludes already."""


GpuBasis = Literal["mean", "peak", "now"]


@dataclass(frozen=True, slots=True)
class GpuLoad:
    """The utilization (0 to 100) and memory use of a job's GPUs, averaged over the GPUs."""

    utilization: float
    memory_bytes: int | None
    basis: GpuBasis
    """Whether `utilization` is a mean, a peak or current. With `mean`, `memory_bytes` is a peak."""

    @staticmethod
    def of_sums(load: float, memory: int | None, gpus: int, basis: GpuBasis) -> GpuLoad | None:
        """Divide totals by the GPU count. Return None if `load` is impossible, as on some cards.

        A sum of peaks may pass 100 for each GPU, since the peaks need not coincide.
        """
        if not (gpus and 0 <= load <= gpus * (1000 if basis == "peak" else 101)):
            return None
        return GpuLoad(min(100, load / gpus), memory and memory // gpus, basis)


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What one job has used, summed over its processes."""

    peak_memory_bytes: int | None = None
    node_peak_bytes: int | None = None
    """The peak memory on the fullest node, for a job that has several nodes."""
    peak_counts_cache: bool = False
    """Whether the peaks may count file cache, and so are only upper bounds on what it needed."""
    cpu_seconds: float | None = None
    elapsed_seconds: float | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    gpu: GpuLoad | None = None


def explains_kill(peak_bytes: int | None, limit_bytes: int | None) -> bool:
    """Tell whether a sampled peak can be that of a job that was killed at this memory limit.

    A job can grow to its limit between two samples. Its last sample then says nothing.
    """
    return (peak_bytes or 0) >= 0.9 * (limit_bytes or 0)


@dataclass(frozen=True, slots=True)
class GpuModel:
    """A partition's GPUs of one model."""

    model: str | None
    gpus: int
    free_gpus: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """A partition or pool: what is free now, and the most that one job may ask for."""

    name: str
    available: bool = True
    default: bool = False
    hidden: bool = False
    """Whether Slurm has `Hidden=YES` for it, so that `sinfo` leaves it out by default."""
    cpus: int
    free_cpus: int
    memory_bytes: int | None = None
    free_memory_bytes: int | None = None
    gpus: int = 0
    free_gpus: int = 0
    gpu_models: tuple[GpuModel, ...] = ()
    max_time_seconds: int | None = None
    max_memory_bytes: int | None = None


Limited = Literal["node_memory_bytes", "time_limit_seconds", "gpus", "cpus"]


@dataclass(frozen=True, slots=True)
class Limit:
    """An upper limit on one resource of a job. A job over it is refused, or never starts."""

    field: Limited
    """The attribute of a Job that it bounds."""
    most: int
    set_by: str
    """What sets the limit, such as `QOS normal` or `partition gpu`."""


def limits_of(choices: Sequence[Partition]) -> list[Limit]:
    """Return the highest memory and time limits of the partitions; none where one is unlimited."""
    kinds: dict[Limited, list[int]] = {
        "node_memory_bytes": [each.max_memory_bytes or 0 for each in choices],
        "time_limit_seconds": [each.max_time_seconds or 0 for each in choices],
    }
    names = ",".join(each.name for each in choices)
    return [Limit(field, max(most), names) for field, most in kinds.items() if most and all(most)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """One stretch of time for which a job held CPUs and GPUs."""

    name: str
    account: str
    started: float
    ended: float | None
    """None while it runs."""
    cpus: float
    gpus: float
    failed: bool = False
    final: bool = True
    """False while the job's outcome may still change."""
    repeat: bool = False
    """True if another Charge already counts this job, so this one adds only hours to the totals."""
    cpu_use: float | None = None
    """The fraction of its CPU time that the job really used, if that was measured."""
    gpu_use: float | None = None
    job: Job | None = None
    """Enough of the job's record for a workflow manager to recognise it, and correct `failed`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """An allowance of hours of one resource, and how many of them have been used."""

    resource: str
    hours: float
    used_hours: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Allowance:
    """The user's budgets and priority in one account."""

    account: str
    budgets: tuple[Budget, ...] = ()
    fair_share: float | None = None
    """Slurm's fair-share factor, from 0 to 1. With a higher one, jobs start sooner."""
    priority: float | None = None
    """HTCondor's effective priority. With a lower one, jobs start sooner."""
