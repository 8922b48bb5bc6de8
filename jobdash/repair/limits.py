"""How much more to ask for, within a partition's limits: a request over them may wait for ever."""

import math
from collections.abc import Sequence

from jobdash.errors import UsageError
from jobdash.model.job import Cause, Job
from jobdash.model.resources import Partition, Resources
from jobdash.model.units import format_duration, format_size


def memory_factor(jobs: Sequence[Job]) -> int:
    """Use is sampled, so it can lie below the limit that was hit, or well above it."""
    overuse = ((job.peak_memory_bytes or 0) / job.memory_bytes for job in jobs if job.memory_bytes)
    return max(2, math.ceil(1.25 * max(overuse, default=0)))


def flag_for_more(lacking: Cause, jobs: Sequence[Job]) -> str:
    return "--time 2x" if lacking is Cause.TIMEOUT else f"--mem {memory_factor(jobs)}x"


def limits_for(
    job: Job, partition: str | None, partitions: Sequence[Partition]
) -> tuple[int | None, int | None]:
    """The most memory and time that the job may ask for; None where there is no known limit."""
    names = (partition or job.partition or "").split(",")
    candidates = [each for each in partitions if each.name in names] or partitions

    def most(values: list[int | None]) -> int | None:
        return max(filter(None, values)) if values and all(values) else None

    return (
        most([each.max_memory_bytes for each in candidates]),
        most([each.max_time_seconds for each in candidates]),
    )


def check_limits(job: Job, resources: Resources, partitions: Sequence[Partition]) -> None:
    memory_limit, time_limit = limits_for(job, resources.partition, partitions)
    where = resources.partition or job.partition or job.cluster
    seconds = resources.time_limit_seconds or (resources.partition and job.time_limit_seconds)
    if seconds and time_limit and seconds > time_limit:
        raise UsageError(
            f"{format_duration(seconds)} is over the time limit of {where}, which is "
            f"{format_duration(time_limit)}. Ask for less time, or for another partition."
        )
    if resources.memory_bytes and memory_limit and resources.memory_bytes > memory_limit:
        raise UsageError(
            f"{format_size(resources.memory_bytes)} is more than a job can have on {where}, which "
            f"is {format_size(memory_limit)}. Ask for less memory, or for another partition."
        )
