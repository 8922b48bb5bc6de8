"""Estimating when a job would start on each cluster, without submitting it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.config.models import LOCAL
from jobdash.errors import UnreachableError, UsageError
from jobdash.model.request import resources_for, to_resources
from jobdash.model.resources import Partition, Resources
from jobdash.model.starts import Maintenance, Start
from jobdash.model.tag import Tag
from jobdash.schedulers.submission import Submission


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    """When one job would start in each of a cluster's partitions."""

    cluster: Cluster
    asked: Resources
    """The request, with the cluster's `defaults`."""
    starts: Sequence[Start]
    maintenance: Sequence[Maintenance]


async def estimate_starts(
    fleet: Fleet, typed: Mapping[str, str], *, hidden: bool = False
) -> tuple[list[Estimate], dict[str, UnreachableError]]:
    """Return each cluster's estimate for a request like `{"gpus": "2"}`, and the failures by name.

    A hidden partition is listed if the request or the `defaults` name it, or the user has used it.
    """
    known = resources_for("submit")
    parsed = {name: known[name].parse(text) for name, text in typed.items()}

    async def estimate(cluster: Cluster) -> Estimate | None:
        wanted = cluster.name != LOCAL or fleet.only_local
        return await _estimate(cluster, parsed, hidden) if wanted else None

    listed, failures = await fleet.each(estimate)
    estimates = [each for _, each in listed if each and each.starts]
    if "partition" in typed and not estimates and not failures:
        raise UsageError(
            f"No cluster has a partition {typed['partition']!r} that is open to you. "
            "`jobdash free --all` lists them."
        )
    return estimates, failures


def soonest_first(estimates: Sequence[Estimate]) -> list[tuple[Estimate, Start]]:
    """Order all the starts: those with a time, the unknown ones, then those with an obstacle."""

    def order(pair: tuple[Estimate, Start]) -> tuple[bool, bool, float, bool]:
        estimate, start = pair
        wait = 0 if start.at_once or not start.time else start.time - estimate.cluster.now()
        return bool(start.obstacle), start.time is None, max(0, wait), not start.partition.default

    return sorted(((each, start) for each in estimates for start in each.starts), key=order)


async def read_maintenance(cluster: Cluster) -> Sequence[Maintenance]:
    """Ask for the maintenance that is coming or under way. A site that does not say has none."""
    with suppress(UnreachableError):
        return await cluster.context.scheduler.site.maintenance()
    return ()


async def _estimate(cluster: Cluster, given: Mapping[str, object], hidden: bool) -> Estimate:
    scheduler, defaults = cluster.context.scheduler, cluster.context.config.defaults
    own = scheduler.submitter.adopt(None, defaults.options)
    usual = {
        name: each.parse(str(value))
        for name, each in resources_for("submit").items()
        if (value := getattr(defaults, name)) is not None and not (own and each.field in own.sets)
    }
    # A default partition says where jobs usually go, and here the question is where else.
    usual_partitions = usual.pop("partition", "").split(",")
    asked = to_resources({**usual, **given})
    await cluster.tracker.load()
    familiar = {*usual_partitions, *(job.partition for job in cluster.jobs)}

    def shown(partition: Partition) -> bool:
        if asked.partition:
            return partition.name in asked.partition.split(",")
        return hidden or not partition.hidden or partition.name in familiar

    submission = Submission(
        name="estimate",
        tag=Tag(),
        script="/bin/true",
        indices=[0],
        workdir="/",
        log_prefix="/",
        resources=asked,
        options=defaults.options,
        user_script=own,
    )
    starts, maintenance = await scheduler.site.starts(submission, shown)
    now = cluster.now()
    starts = [replace(s, time=now) if s.at_once else s for s in starts if shown(s.partition)]
    return Estimate(cluster=cluster, asked=asked, starts=starts, maintenance=maintenance)
