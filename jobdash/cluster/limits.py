"""Checking a new request against a site's limits, since a job over them may wait for ever.

The limits are only a guess, as a site's plugin may lift them. So the user can overrule the check.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from jobdash.cluster.context import ClusterContext
from jobdash.errors import UnreachableError, UsageError
from jobdash.model.job import Cause, Job
from jobdash.model.resources import Limit, Limited, Resources
from jobdash.model.text import plural
from jobdash.model.units import format_duration, format_size
from jobdash.model.words import describe_memory
from jobdash.together import merged


def memory_factor(jobs: Sequence[Job]) -> int:
    """Return the factor by which to raise the memory of jobs that ran out of it: at least 2.

    Memory use is sampled, so the peak can lie below the limit that was hit, or well above it.
    """
    overuse = (
        (job.peak_memory_bytes or 0) / job.memory_bytes
        for job in jobs
        if job.memory_bytes and not job.peak_counts_cache
    )
    return max(2, math.ceil(1.25 * max(overuse, default=0)))


def flag_for_more(lacking: Cause, jobs: Sequence[Job]) -> str:
    """Return the restart flag that gives the jobs more of what they ran out of."""
    if lacking is Cause.TIMEOUT:
        # With `--continue`, a plain restart brings new pieces.
        return "" if all(job.continuations for job in jobs) else "--time 2x"
    return f"--mem {memory_factor(jobs)}x"


class SiteLimits:
    """Looks up and caches the limits on a job's resources, as far as the site shows them."""

    def __init__(self, context: ClusterContext) -> None:
        self._scheduler = context.scheduler
        self._known: dict[tuple[object, ...], list[Limit]] = {}

    async def for_job(self, job: Job, resources: Resources) -> dict[Limited, Limit]:
        """Return the limits that would apply to the job after this change."""
        moved = _changed(job, Resources(partition=resources.partition, qos=resources.qos))
        kind = (moved.partition, moved.qos, job.account, job.user, job.node_count)
        if kind not in self._known:
            await merged(self._learn, [(kind, moved)])
        # A job that has run with more shows that the limit is not for it.
        has_run = job.started and moved == job
        return {
            each.field: each
            for each in self._known[kind]
            if not (has_run and (getattr(job, each.field) or 0) > each.most)
        }

    async def _learn(self, wanted: list[tuple[tuple[object, ...], Job]]) -> None:
        for kind, job in dict(wanted).items():
            try:
                self._known[kind] = await self._scheduler.site.limits(job)
            except UnreachableError:
                self._known[kind] = []

    async def excess(self, job: Job, resources: Resources) -> str | None:
        """Return a sentence about the limit that the change exceeds, if there is one."""
        if replace(resources, avoid=None) == Resources():
            return None
        new = _changed(job, resources)
        for field, limit in (await self.for_job(job, resources)).items():
            asked = getattr(new, field) or 0
            # An amount that stays as it was counts only if the job moves.
            unchanged = asked == getattr(job, field) and not (resources.partition or resources.qos)
            if asked > limit.most and not unchanged:
                return _describe_excess(new, limit)
        return None

    async def fits_elsewhere(self, job: Job, resources: Resources) -> bool:
        """Tell whether a job in a non-default partition would fit any partition with `resources`.

        If so, the site may send a resubmission there. False if `resources` names a partition.
        """
        partitions = []
        with suppress(UnreachableError):
            partitions = [] if resources.partition else await self._scheduler.site.capacity()
        if any(each.name == job.partition and not each.default for each in partitions):
            for each in partitions:
                if not await self.excess(job, replace(resources, partition=each.name)):
                    return True
        return False


def limit_error(excess: str) -> UsageError:
    return UsageError(
        f"{excess} Ask for less, or for another partition or QOS. "
        "If your site allows it, add --trust."
    )


def _changed(job: Job, resources: Resources) -> Job:
    """Return the job as it would be with these resources."""
    changes = {name: value for name, value in asdict(resources).items() if value is not None}
    changes.pop("avoid", None)
    return replace(job, **changes)


def _describe_excess(job: Job, limit: Limit) -> str:
    asked, where = getattr(job, limit.field), limit.set_by.removeprefix("partition ")
    if limit.field == "time_limit_seconds":
        most = format_duration(limit.most)
        return f"{format_duration(asked)} is over the time limit of {where}, which is {most}."
    if limit.field == "node_memory_bytes":
        most = format_size(limit.most)
        return f"{describe_memory(job)} is more than a job can have on {where}, which is {most}."
    noun = "GPU" if limit.field == "gpus" else "CPU"
    return f"{plural(asked, noun)} are more than {limit.set_by} allows, which is {limit.most}."
