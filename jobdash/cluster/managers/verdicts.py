"""How jobs really ended, for callers that have records which no poll has described."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.probes import take_notes
from jobdash.cluster.managers.protocol import Manager, Role
from jobdash.cluster.managers.registry import find_owner
from jobdash.model.job import Attempt, Invocation, Job, State


class Ending(NamedTuple):
    """Whether a job failed, by its workflow manager's account, and whether that can change."""

    failed: bool
    final: bool


async def true_outcomes(context: ClusterContext, jobs: Iterable[Job]) -> dict[Attempt, Ending]:
    """Return the outcome of each job whose state may mislead. This reads the managers' files."""
    suspects = await asyncio.to_thread(list, _suspects(jobs, context.scheduler.queue.invocation))
    noted, later = await take_notes(context, (job for job, _ in suspects))
    with_notes, unsettled = {job.attempt: job for job in noted}, {job.attempt for job in later}
    outcomes = {}
    for job, manager in suspects:
        state = (manager.verdict(with_notes.get(job.attempt, job)) or job).state
        outcomes[job.attempt] = Ending(state is State.FAILED, job.attempt not in unsettled)
    return outcomes


def _suspects(
    jobs: Iterable[Job], invocation_of: Callable[[Job], Invocation]
) -> Iterator[tuple[Job, Manager]]:
    """Yield the completed jobs that may have failed, and the failed workers that may not have."""
    for job in jobs:
        if owner := find_owner(job, invocation_of(job)):
            manager = owner.manager
            if (job.state is State.COMPLETED and manager.hides_failures) or (
                job.state is State.FAILED and manager.role is Role.WORKERS
            ):
                yield job, manager
