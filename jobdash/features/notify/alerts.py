"""Alerts about running jobs: NaN in a log, an idle GPU, or a limit that is near."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import last_began
from jobdash.errors import JobdashError
from jobdash.features.live.use import live_use_of
from jobdash.features.logs.progress import read_progress
from jobdash.features.notify.job_events import JobEvent, as_selection, last_submitted
from jobdash.model.event_kind import EventKind
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.model.text import plural
from jobdash.model.units import format_duration

LOOK_SECONDS = 15
_MOST_JOBS = 200
_NEAR = 0.9

Detector = Callable[[Cluster, Sequence[Job]], Awaitable[dict[str, str]]]
"""Returns a description, by job id, for each running job that has one kind of trouble."""


async def _not_finite(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, str]:
    progress = await read_progress(cluster, jobs)
    return {id: f"{p.not_finite} is NaN or infinite" for id, p in progress.items() if p.not_finite}


async def _near_time_limit(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, str]:
    return {
        job.id: f"near its time limit, with {format_duration(max(0, limit - used))} left"
        for job in jobs
        if (limit := job.time_limit_seconds)
        and job.requeues >= job.continuations
        and (used := job.elapsed(cluster.now()) or 0) >= _NEAR * limit
    }


async def _near_memory_limit(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, str]:
    return {
        id: f"near its memory limit, at {use.memory_share:.0%}"
        for id, use in live_use_of(cluster).summarize(jobs, gpus=False).items()
        if use.near_limit
    }


async def _idle_gpus(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, str]:
    return {
        id: f"{plural(use.idle_gpus, 'GPU')} idle for {use.idle_seconds // 60} minutes"
        for id, use in live_use_of(cluster).summarize([job for job in jobs if job.gpus]).items()
        if use.idle_gpus
    }


# These names are saved in the store, so they must not change.
_DETECTORS: dict[str, tuple[EventKind, Detector]] = {
    "nan": (EventKind.NAN, _not_finite),
    "idle": (EventKind.IDLE, _idle_gpus),
    "time": (EventKind.NEAR_LIMIT, _near_time_limit),
    "memory": (EventKind.NEAR_LIMIT, _near_memory_limit),
}


class Alerts:
    """Checks running jobs for trouble. An alert comes once per job attempt or array submission."""

    def __init__(self, cluster: Cluster, kinds: Collection[EventKind]) -> None:
        self.wanted = {name: row for name, row in _DETECTORS.items() if row[0] in kinds}
        self.found: tuple[JobEvent, ...] = ()
        self.cluster = cluster

    async def run(self) -> None:
        while True:
            if self.cluster.tracker.confirmed:
                await self._look()
            await asyncio.sleep(LOOK_SECONDS)

    async def _look(self) -> None:
        running = [job for job in self.cluster.jobs if job.state is State.RUNNING and job.count]
        families = {job.family for job in running}
        found = {e.subject: e for e in self.found if e.selection.jobs[0].family in families}
        # The longest running have the most to lose.
        running = sorted(running, key=lambda job: job.started or 0)[:_MOST_JOBS]
        for name, (kind, detect) in self.wanted.items():
            details: dict[str, str] = {}
            with suppress(JobdashError):  # The next poll reports a cluster that fails.
                details = await detect(self.cluster, running) if running else {}
            troubled = (job for job in running if job.id in details)
            for family, jobs in group_by(troubled, lambda job: job.family).items():
                subject, detail = f"{name} {family}", details[jobs[0].id]
                stamp = last_submitted(jobs) if jobs[0].group else last_began(jobs)
                if subject not in found or stamp > found[subject].stamp:
                    selection = as_selection(jobs)
                    found[subject] = JobEvent(kind, selection, subject, stamp, detail=detail)
        self.found = tuple(found.values())
