"""Finding the chains that jobs are in, and what a cancel or a restart would do to them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jobdash.cluster.attempts import latest_attempts
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.resolver import RefResolver
from jobdash.cluster.tracker import Tracker
from jobdash.errors import UnreachableError
from jobdash.model.chains import Chains, Fate, in_chain_order
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.together import merged, once

_FRESH_SECONDS = 5
_MOST_LOOKED_UP = 200

Fates = dict[Fate, list[Job]]


@dataclass(frozen=True, slots=True)
class Link:
    """One job, array or run in a chain."""

    jobs: Sequence[Job]
    wait: str | None
    """What it waits for, like `after solve`."""


class ChainFinder:
    """Finds one cluster's chains, in its last poll or by asking the scheduler."""

    def __init__(self, context: ClusterContext, tracker: Tracker, resolver: RefResolver) -> None:
        self._context, self._tracker, self._resolver = context, tracker, resolver
        self._last = Chains(())

    @property
    def are_possible(self) -> bool:
        """Whether this scheduler can make one job wait for another."""
        return self._context.scheduler.control.has_chains

    def polled(self) -> Chains:
        """Return the chains as of the last poll."""
        if self._last.jobs is not self._tracker.jobs:
            self._last = Chains(self._tracker.jobs)
        return self._last

    async def around(self, jobs: Sequence[Job]) -> Chains:
        """Return the chains as they are now, with the ended tasks of these jobs' arrays and runs.

        It costs one query of the queue, and lookups only where there are chains.
        """
        scheduler, tracker = self._context.scheduler, self._tracker
        if not scheduler.control.has_chains or all(j.state is State.COMPLETED for j in jobs):
            return Chains(())
        age = self._context.shell.now() - (tracker.coverage.polled_at or 0)
        is_fresh = tracker.confirmed and age < _FRESH_SECONDS
        queue = tracker.jobs if is_fresh else await once(scheduler.queue.current)
        own = {job.family for job in jobs}
        chains = Chains([*queue, *jobs])
        # A job that is waited for may have failed and left the queue, or be another user's.
        named = (id for job in chains.waiting if job.cause or job.family in own for id in job.after)
        if missing := sorted({id for id in named if not chains.named(id)}):
            found = await merged(scheduler.queue.lookup, missing[-_MOST_LOOKED_UP:])
            chains = Chains([*found, *chains.jobs])
        linked = {job.family for link in chains.links() for job in link}
        groups = sorted({job.group for job in jobs if job.group and job.group in linked})
        whole, _ = await self._resolver.select(groups[-_MOST_LOOKED_UP:])
        # The queue's record comes last, as only it tells what a singleton waits for.
        records = [job for job in chains.jobs if not (job.active and job.family in whole)]
        records += (job for each in whole.values() for job in each.jobs)
        by_id = {job.id: job for job in records}
        by_id |= {job.id: job for job in queue if job.after and job.id in by_id}
        return Chains(list(by_id.values()))

    def fates(
        self,
        jobs: Sequence[Job],
        chains: Chains,
        whole: Collection[str] = (),
        *,
        restart: bool = False,
    ) -> Fates:
        """Return the others that a cancel, or a restart, of these jobs affects, by their fate.

        `whole` is as `named_whole` returns it.
        """
        if not chains.waiting:
            return {}
        return self._context.scheduler.control.fates(jobs, chains.jobs, whole, restart=restart)

    async def fates_now(
        self, jobs: Sequence[Job], whole: Collection[str] = (), *, restart: bool = False
    ) -> Fates:
        """Like `fates`, but ask the scheduler what waits."""
        chains = await self.around(jobs)
        # A run may wait for a whole loop, and only a poll tells which jobs are in one.
        loose = [job for job in jobs if not (job.run or job.series or restart)]
        if any(job.run for job in chains.waiting_for(loose)):
            with suppress(UnreachableError):
                await self._tracker.poll_siblings(loose)
            seen = (self._tracker.index.described(job.id) or job for job in jobs)
            jobs = [replace(job, series=each.series) for job, each in zip(jobs, seen, strict=True)]
        return self.fates(jobs, chains, whole, restart=restart)

    def links(self, jobs: Sequence[Job], chains: Chains) -> list[Link]:
        """Return these jobs' chain in order: what they wait for, them, and what waits for them."""
        own = {job.family for job in jobs}
        families = chains.families_around(own) if chains.waiting and len(own) == 1 else own
        if families == own:
            return []
        records = [job for job in chains.jobs if job.family in families]
        latest = latest_attempts(records, self._context.scheduler.queue.part_of)
        members = group_by(sorted(latest, key=_submission_order), lambda job: job.family)
        return [
            Link(members[id], next(filter(None, map(chains.describe_wait, members[id])), None))
            for id in in_chain_order(list(members), chains.between_families())
        ]


def _submission_order(job: Job) -> tuple[float, int, str]:
    return job.submitted or 0, len(job.batch), job.batch
