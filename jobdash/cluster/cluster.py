"""One cluster: listing its jobs, finding them by id, controlling them and waiting for them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar, cast

from jobdash.cluster import control, throttle
from jobdash.cluster.attempts import AttemptFinder
from jobdash.cluster.chains import ChainFinder
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.endings import Waiter
from jobdash.cluster.poller import Poller
from jobdash.cluster.resolver import RefResolver
from jobdash.cluster.restart_log import RestartLog
from jobdash.cluster.tracker import Tracker
from jobdash.errors import UnreachableError
from jobdash.model.actions import Action, Outcome
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, Selection, State
from jobdash.model.request import Change
from jobdash.model.resources import Partition
from jobdash.model.spans import to_spans
from jobdash.schedulers.parts import Script
from jobdash.together import Group

if TYPE_CHECKING:
    from jobdash.cluster.awaiting import Awaiting


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuUser:
    """One user's share of one model of GPU in one partition."""

    partition: str | None
    gpu_model: str | None
    user: str
    gpus: int
    waiting_gpus: int
    """The GPUs that the user's pending jobs ask for, leaving out jobs that can never start."""
    first_end: float | None
    """When the first of the user's running jobs reaches its time limit. It may end sooner."""
    last_end: float | None


def _gpu_user(jobs: Sequence[Job]) -> GpuUser:
    """Sum up jobs that have the same partition, GPU model and user."""
    running = [job for job in jobs if job.state is State.RUNNING]
    ends = [j.started + j.time_limit_seconds for j in running if j.started and j.time_limit_seconds]
    held = sum(job.gpus or 0 for job in running)
    return GpuUser(
        partition=jobs[0].partition,
        gpu_model=jobs[0].gpu_model,
        user=jobs[0].user,
        gpus=held,
        waiting_gpus=sum((job.gpus or 0) * job.count for job in jobs) - held,
        first_end=min(ends, default=None),
        last_end=max(ends) if ends and len(ends) == len(running) else None,
    )


_T = TypeVar("_T")


class Cluster:
    """One scheduler on one host, and the basic operations on its jobs."""

    def __init__(
        self, context: ClusterContext, on_host: Callable[[], Awaitable[list[ClusterContext]]]
    ) -> None:
        """Set up a cluster without connecting. `on_host` lists all the clusters on its host."""
        self.context = context
        self.on_host = on_host
        self.name = context.name
        self.kind = context.kind
        self.tracker = Tracker(context)
        self.poller = Poller(context, self.tracker)
        self.attempts = AttemptFinder(context, self.tracker.index)
        self.restart_log = RestartLog(context)
        self.resolver = RefResolver(context, self.tracker, self.restart_log, self.attempts)
        self.chains = ChainFinder(context, self.tracker, self.resolver)
        self.on_close = AsyncExitStack()
        self._waiters = Group()
        self._services: dict[object, object] = {}
        self._warned_of_no_history = False

    @cached_property
    def awaiting(self) -> Awaiting:
        # `ls` loads only what it needs: see the rule on speed in docs/architecture.md.
        from jobdash.cluster.awaiting import Awaiting

        return Awaiting(self.context, self.resolver)

    def service(self, make: Callable[[Cluster], _T]) -> _T:
        """Return `make(self)`, cached so that a cluster has one of each, such as a log reader."""
        if make not in self._services:
            self._services[make] = make(self)
        return cast(_T, self._services[make])

    async def close(self) -> None:
        self.context.store.polls.leave()
        await self.on_close.aclose()

    @property
    def jobs(self) -> tuple[Job, ...]:
        """The latest attempt of each task, as of the last poll."""
        return self.tracker.jobs

    def now(self) -> float:
        """Return the time on the cluster's clock."""
        return self.context.shell.now()

    async def connect(self) -> None:
        await self.context.shell.account()

    def allow_login(self) -> None:
        """Let the next connection try at once and prompt for a login. For user actions."""
        self.context.shell.host.retry_now()

    async def list_jobs(self, window: int | None) -> tuple[Sequence[Job], UnreachableError | None]:
        """Return (the jobs of the last `window` seconds, the history query's error or None)."""
        if window:
            self.tracker.set_window(window, may_shrink=True)
        try:
            return await self.refresh(), None
        except UnreachableError as error:
            if not self.tracker.confirmed:
                raise
            return self.jobs, error

    async def refresh(self) -> tuple[Job, ...]:
        await self.tracker.refresh()
        return self.jobs

    async def follow(self, named: Sequence[Job] = ()) -> AsyncIterator[Sequence[Job]]:
        """Poll for ever, yielding all jobs each second. The `named` jobs never age out."""
        await self.tracker.adopt(named)
        while True:
            await self.poller.step()
            yield self.jobs
            await self.poller.pause()

    def still_runs(self, job: Job) -> bool:
        """Return whether the job was running at the last poll."""
        return any(each.id == job.id and each.state is State.RUNNING for each in self.jobs)

    async def find(self, ids: Sequence[str]) -> dict[str, Selection]:
        """Look up what each id names now. An id that names nothing is left out."""
        return (await self.resolver.select(ids))[0]

    async def select(self, id: str) -> Selection:
        """Look up what the id names now, or raise `UnknownJobError`."""
        return (await self.resolver.require(id))[0]

    async def selection_of(self, id: str, jobs: Sequence[Job]) -> Selection:
        """Wrap already polled jobs and their earlier attempts in a `Selection` named `id`."""
        families = {job.family for job in jobs}
        related = []
        if any(job.tag for job in jobs) or await self.context.store.attempts(families):
            related = [job for job in self.tracker.records() if job.family in families]
        return await self.resolver.selection_of(id, jobs, related)

    async def with_attempts(
        self,
        selection: Selection,
        *,
        series: bool = False,
        requeues: bool = False,
        ask_scheduler: bool = True,
    ) -> Selection:
        """Return the selection with its jobs' earlier attempts added.

        `series` adds a workflow manager's retries, and each job's label, command line and series
        (its pipeline or submission loop). That may take a poll. `requeues` adds the attempts that a
        requeue or an eviction ended. That may take one scheduler command. Without `ask_scheduler`,
        both use only what is known already.
        """
        if series and ask_scheduler:
            selection = await self.resolver.with_series(selection)
        if requeues:
            runs = await self.attempts.requeued_runs(selection.jobs, ask_scheduler=ask_scheduler)
            selection = replace(selection, earlier=(*runs, *selection.earlier))
        return await self.attempts.add_earlier(selection)

    def part_of(self, job: Job, indices: Collection[int]) -> Job:
        """Narrow a record of waiting tasks, like `7_[1-9]`, to `indices`. Leave others as is."""
        return self.context.scheduler.queue.part_of(job, to_spans(indices)) if job.spans else job

    async def control(
        self, action: Action, jobs: Sequence[Job], whole: Collection[str] = ()
    ) -> list[Outcome]:
        """Cancel, hold or release the jobs. `whole` is as `named_whole` returns it."""
        self.context.require_writable(action)
        act = partial(control.control, self.context, action, jobs)
        is_chained = action is Action.CANCEL and self.chains.are_possible
        outcomes = await (self.awaiting.around_cancel(jobs, whole, act) if is_chained else act())
        self.context.store.polls.request()
        return outcomes

    async def edit(
        self, jobs: Sequence[Job], change: Change, *, override_limits: bool = False
    ) -> list[Outcome]:
        """Make each part of the change to the jobs that it applies to.

        A limit on running tasks goes to the jobs' whole arrays and runs, and `after` to their whole
        runs. `override_limits` ignores the site's limits.
        """
        self.context.require_writable("edit")
        change.require_something()
        outcomes = []
        if change.after is not None:  # It goes first, as it may be refused.
            runs = await self.find(list({job.family for job in jobs if job.run}))
            named = [*jobs, *(job for run in runs.values() for job in run.jobs)]
            if waiting := list({job.id: job for job in named if control.editable(job)}.values()):
                outcomes += await self.awaiting.change(waiting, change.after)
        if change.sets_resources:
            # With a new limit, running jobs are named for its sake, and are no news here.
            some = jobs if change.max_running is None else list(filter(control.editable, jobs))
            outcomes += await control.edit(
                self.context, some, change, override_limits=override_limits
            )
        if change.max_running is not None:
            wholes = await self.find(list(dict.fromkeys(job.family for job in jobs)))
            for whole in wholes.values():
                outcomes += await throttle.set_limit(self.context, whole.jobs, change.max_running)
        self.context.store.polls.request()
        return outcomes

    async def script(self, job: Job) -> Script:
        saved = await self.context.store.scripts([job])
        return await self.context.scheduler.details.script(job, saved.get(job.batch))

    async def capacity(self, *, hidden: bool = False) -> list[Partition]:
        """List the partitions. A hidden one needs `hidden=True`, or a tracked job in it."""
        partitions = await self.context.scheduler.site.capacity()
        if hidden or not any(each.hidden for each in partitions):
            return partitions
        await self.tracker.load()
        used = {job.partition for job in self.jobs}
        return [each for each in partitions if not each.hidden or each.name in used]

    async def gpu_users(self) -> list[GpuUser]:
        """List who holds or waits for GPUs, by partition and model, the largest holder first."""
        jobs = [
            job
            for job in await self.context.scheduler.site.gpu_jobs()
            if job.state is State.RUNNING or (job.state is State.PENDING and not job.cause)
        ]
        alike = group_by(jobs, lambda job: (job.partition, job.gpu_model, job.user))
        users = map(_gpu_user, alike.values())
        return sorted(users, key=lambda u: (u.partition or "", u.gpu_model or "", -u.gpus, u.user))

    async def take_notice(self) -> str | None:
        """Return a one-time warning, once a poll has shown that the site keeps no job history."""
        if not self.context.scheduler.queue.lacks_history or self._warned_of_no_history:
            return None
        self._warned_of_no_history = True
        act_log, stamps = self.context.store.act_log, {"no history": 0.0}
        claimed, _ = await act_log.claim("notice", stamps)
        if not claimed:
            return None
        await act_log.finish("notice", stamps)
        return (
            f"{self.name} keeps no record of ended jobs. One that ends while jobdash is not "
            "looking is `unknown`, or not listed. Leave the dashboard or `jobdash watch` running."
        )

    async def wait(
        self, target: str | Selection, on_progress: Callable[[Selection], None] | None = None
    ) -> Selection:
        """Wait until each job has ended, or cannot go on unless the user steps in."""
        waiter = Waiter(self.resolver, self.poller, self._waiters, on_progress)
        return await waiter.until_ended(target)

    async def require_folders(self, jobs: Sequence[Job]) -> None:
        """Raise if the file system of these jobs' logs or work folders hangs."""
        logs = {log.rpartition("/")[0] for job in jobs for log in (job.stdout, job.stderr) if log}
        await self.context.shell.hung.require({*logs, *(job.workdir for job in jobs)})
