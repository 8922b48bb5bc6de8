"""Restarting failed jobs automatically: in `wait --retries`, in `watch`, and for jobdash runs.

A run is work that jobdash submitted itself. It can be given a number of retries at submission.
"""

import asyncio
import math
from collections.abc import Callable, Collection

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import active_families, never_starts
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import RestartPlan, plan_restart
from jobdash.features.runs.listing import require_run
from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Cause, Selection

WAIT_CAUSES = ()
"""Empty means no filter: `wait --retries` restarts any failure."""
WATCH_CAUSES = (Cause.OUT_OF_MEMORY, Cause.TIMEOUT, Cause.NODE_FAILURE)
"""`watch` restarts only what more memory, more time or another node may cure."""
RUN_CAUSES = (*WATCH_CAUSES, Cause.PREEMPTED, Cause.SIGNAL)
"""The failures after which work that jobdash submitted with retries (a run) is resubmitted.

These all kill the job. The job retries other failures itself, without ending.
"""
_FIRST_LOOK_SECONDS = 10
"""How long a wait may take to find that the jobs have ended, however short its timeout."""


async def retry(
    cluster: Cluster, selection: Selection, causes: Collection[Cause]
) -> tuple[RestartPlan, list[Outcome]]:
    """Restart what failed by one of these causes, with more memory or time where that ran out.

    Nobody is asked, so a restart that needs the user's consent is refused.
    """
    plan = await plan_restart(cluster, [selection], causes=causes, propose=True, listener=None)
    return plan, await carry_out(cluster, plan)


def is_blocked(selection: Selection) -> bool:
    """Tell whether some of the jobs wait for one that failed, so that its restart frees them."""
    return any(never_starts(job) and job.cause is Cause.DEPENDENCY for job in selection.jobs)


async def wait_and_retry(
    cluster: Cluster,
    id: str | Selection,
    *,
    retries: int | None = 0,
    timeout: float | None = None,
    on_progress: Callable[[Selection], None] | None = None,
    on_restart: Callable[[RestartPlan, list[Outcome]], None] | None = None,
) -> Selection:
    """Wait until the jobs are over, then restart those that failed, up to `retries` times.

    With `retries=None`, `id` must name a run (work that jobdash submitted), and the number is what
    is left of the retries that the run was submitted with.

    After `timeout` seconds it raises TimeoutError, but never in the middle of a restart.
    """
    context = cluster.context
    deadline = asyncio.get_running_loop().time() + (math.inf if timeout is None else timeout)
    causes = RUN_CAUSES if retries is None else WAIT_CAUSES
    if retries is None:
        retries = 0 if context.read_only else (await require_run(cluster, str(id))).retries_left
    if retries:
        context.require_writable("retry")
    selection = await _wait_until(deadline, cluster, id, on_progress)
    for _ in range(retries):
        if not any(job.broken for job in selection.jobs):
            break
        plan, outcomes = await retry(cluster, selection, causes)
        if causes and not plan.steps:
            break
        if on_restart:
            on_restart(plan, outcomes)
        if outcomes and all(each.result is Result.REFUSED for each in outcomes):
            break
        selection = await _wait_until(deadline, cluster, id, on_progress)
    return selection


async def _wait_until(
    deadline: float,
    cluster: Cluster,
    id: str | Selection,
    on_progress: Callable[[Selection], None] | None,
) -> Selection:
    if deadline == math.inf:
        return await cluster.wait(id, on_progress)

    def take(selection: Selection) -> None:
        if on_progress:
            on_progress(selection)
        if active_families(selection.jobs) and not timer.expired():
            timer.reschedule(deadline)

    first_look = asyncio.get_running_loop().time() + _FIRST_LOOK_SECONDS
    async with asyncio.timeout_at(max(deadline, first_look)) as timer:
        return await cluster.wait(id, take)
