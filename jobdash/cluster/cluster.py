"""Everything that can be done with one cluster."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jobdash.cluster import control
from jobdash.cluster.gpu_users import GpuUser, gpu_users
from jobdash.cluster.lineage import with_earlier
from jobdash.cluster.poller import Poller
from jobdash.cluster.series import SeriesFinder
from jobdash.cluster.tracker import Tracker
from jobdash.context import ClusterContext
from jobdash.errors import UnreachableError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.job import Cause, Job, Selection, State
from jobdash.model.resources import Change, Partition
from jobdash.model.spans import to_spans
from jobdash.schedulers.protocol import Restarter, Script

if TYPE_CHECKING:
    from jobdash.cluster.cleanup import RunCleaner
    from jobdash.cluster.resolver import RefResolver
    from jobdash.cluster.spending import Spending
    from jobdash.fetch.fetcher import Fetcher
    from jobdash.fetch.plan import FetchPlan, FetchProgress, FetchResult
    from jobdash.live.forward import Forward
    from jobdash.live.use import LiveUse
    from jobdash.logs.progress import Progress
    from jobdash.logs.reader import LogReader
    from jobdash.model.live import Glance
    from jobdash.repair.diagnosis import Diagnosis
    from jobdash.repair.findings import Finding
    from jobdash.repair.plan import RestartPlan
    from jobdash.repair.report import Report
    from jobdash.repair.requeues import EarlierRuns
    from jobdash.repair.restart_log import RestartLog
    from jobdash.runs.manifest import StoredRun
    from jobdash.runs.matlab.values import SavedValues
    from jobdash.runs.request import Request
    from jobdash.runs.results import Value
    from jobdash.runs.runs import Runs
    from jobdash.runs.status import RunStatus

_NO_CHANGE = Change()
_KILLS = (Cause.OUT_OF_MEMORY, Cause.TIMEOUT, Cause.NODE_FAILURE, Cause.PREEMPTED, Cause.SIGNAL)
"""The failures that a run's job cannot retry by itself."""


class Cluster:
    """One scheduler on one host, and the operations that the faces call on it."""

    def __init__(
        self, context: ClusterContext, on_host: Callable[[], Awaitable[list[ClusterContext]]]
    ) -> None:
        """`on_host` returns the clusters on the same host, this one included."""
        self.context = context
        self._on_host = on_host
        self.name = context.name
        self.kind = context.kind
        self.tracker = Tracker(context)
        self.poller = Poller(context, self.tracker)
        self._series = SeriesFinder(context, self.tracker)
        self._told = False

    # Here and below, what a listing does not need is loaded on first use.
    @cached_property
    def logs(self) -> LogReader:
        from jobdash.logs.reader import LogReader

        return LogReader(self.context)

    @cached_property
    def restart_log(self) -> RestartLog:
        from jobdash.repair.restart_log import RestartLog

        return RestartLog(self.context)

    @cached_property
    def _earlier_runs(self) -> EarlierRuns:
        from jobdash.repair.requeues import EarlierRuns

        return EarlierRuns(self.context)

    @cached_property
    def fetcher(self) -> Fetcher:
        from jobdash.fetch.fetcher import Fetcher

        return Fetcher(self.context, self.logs)

    @cached_property
    def runs(self) -> Runs:
        from jobdash.runs.runs import Runs

        return Runs(self.context)

    @cached_property
    def cleaner(self) -> RunCleaner:
        from jobdash.cluster.cleanup import RunCleaner

        return RunCleaner(self.context, self._on_host)

    @cached_property
    def live(self) -> LiveUse:
        from jobdash.live.use import LiveUse

        return LiveUse(self.context, self.poller.afford)

    @cached_property
    def _resolver(self) -> RefResolver:
        from jobdash.cluster.resolver import RefResolver

        return RefResolver(self.context, lambda: self.runs, self.restart_log, self._series)

    @property
    def jobs(self) -> tuple[Job, ...]:
        """As last seen, and only each task's latest attempt."""
        return self.tracker.jobs

    def now(self) -> float:
        """The time on the cluster's clock."""
        return self.context.shell.now()

    async def connect(self) -> None:
        await self.context.shell.account()

    async def close(self) -> None:
        if "live" in vars(self):
            await self.live.close()

    def allow_login(self) -> None:
        """The user asked for something: forget the back-off, and allow a login that prompts."""
        self.context.shell.host.retry_now()

    async def list_jobs(self, window: int | None) -> tuple[Sequence[Job], UnreachableError | None]:
        """Back to `window` seconds ago; and the error, if only the queue could be read."""
        self.tracker.window_seconds = window or self.tracker.window_seconds
        try:
            return await self.refresh(), None
        except UnreachableError as error:
            if not self.tracker.confirmed:
                raise
            return self.jobs, error

    async def refresh(self) -> tuple[Job, ...]:
        await self.tracker.refresh()
        return self.jobs

    def follow(self, named: Sequence[Job] = ()) -> AsyncIterator[Sequence[Job]]:
        """Poll within the budget, and yield the jobs each second. `named` ones stay among them."""
        return self.poller.follow(named)

    def still_runs(self, job: Job) -> bool:
        """As last seen."""
        return any(each.id == job.id and each.state is State.RUNNING for each in self.jobs)

    async def find(self, ids: Sequence[str]) -> dict[str, Selection]:
        """What each id names now; an id that names nothing is left out."""
        return (await self._resolver.select(ids))[0]

    async def select(self, id: str) -> Selection:
        return (await self._resolver.require(id))[0]

    async def selection_of(self, id: str, jobs: Sequence[Job]) -> Selection:
        """For rows that are already known: costs nothing on the cluster."""
        families = {job.family for job in jobs}
        is_group = len(jobs) > 1 or jobs[0].count > 1 or jobs[0].group == id
        frozen = await self.context.store.attempts(families)
        restarted = frozen or any(job.tag for job in jobs)
        kin = [job for job in self.tracker.records() if job.family in families] if restarted else []
        selection = Selection(self.name, id, tuple(jobs), is_group=is_group or id.startswith("@"))
        return self._series.with_retries(with_earlier(selection, kin, frozen))

    async def among_siblings(self, selection: Selection) -> Selection:
        """With each job's series, label and command line. It may take a poll."""
        return await self._series.among_siblings(selection)

    async def with_requeues(self, selection: Selection, *, asked: bool = True) -> Selection:
        """With the runs that a requeue or an eviction ended among its earlier attempts."""
        return await self._earlier_runs.added_to(selection, asked=asked)

    async def goes_on(self, jobs: Sequence[Job]) -> bool:
        """Whether a pipeline whose jobs are all over is only between steps. Reads one file."""
        return await self._series.goes_on(jobs)

    def part_of(self, job: Job, indices: Collection[int]) -> Job:
        """Only these tasks of a range that waits as one job."""
        return self.context.scheduler.part_of(job, to_spans(indices)) if job.spans else job

    async def control(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        return await control.control(self.context, action, jobs)

    async def edit(
        self, jobs: Sequence[Job], change: Change, *, trust: bool = False
    ) -> list[Outcome]:
        """`trust` sends a request that seems to be over the partition's limits."""
        return await control.edit(self.context, jobs, change, trust=trust)

    async def why(self, selection: Selection, *, ask_scheduler: bool = True) -> Diagnosis:
        from jobdash.cluster.owned import with_owners_advice
        from jobdash.repair.diagnosis import diagnose

        selection = await self.with_requeues(selection) if ask_scheduler else selection
        found = await diagnose(self.context, self.logs, selection, ask_scheduler=ask_scheduler)
        return await with_owners_advice(self.context, self._series, selection, found)

    async def findings(self, jobs: Sequence[Job]) -> list[Finding]:
        """What the logs of these broken jobs say went wrong, at no scheduler command."""
        from jobdash.repair.findings import examine

        return await examine(self.context, self.logs, jobs)

    async def progress(self, job: Job) -> Progress | None:
        """How far its log has come, from one look. None before it has started."""
        if job.started is None:
            return None
        return (await self.logs.progress([job], thorough=True))[job.id]

    async def trackers(self, job: Job) -> dict[str, str]:
        """The addresses of W&B, MLflow or TensorBoard that its logs print."""
        from jobdash.logs.history import trackers

        return {} if job.started is None else await trackers(self.logs, job)

    async def report(self, selection: Selection) -> Report:
        from jobdash.repair.report import build_report

        started = [job for job in selection.jobs if job.started is not None and job.count]
        usage = await self.context.scheduler.usage(started) if started else {}
        return build_report(await self.with_requeues(selection), usage, self.context.shell.now())

    async def script(self, job: Job) -> Script:
        saved = await self.context.store.scripts([job])
        return await self.context.scheduler.script(job, saved.get(job.batch))

    async def capacity(self, *, hidden: bool = False) -> list[Partition]:
        """A partition that the site hides is listed on request, or once the user has used it."""
        partitions = await self.context.scheduler.capacity()
        if hidden or not any(each.hidden for each in partitions):
            return partitions
        await self.tracker.load()
        used = {job.partition for job in self.jobs}
        return [each for each in partitions if not each.hidden or each.name in used]

    async def gpu_users(self) -> list[GpuUser]:
        return gpu_users(await self.context.scheduler.gpu_jobs())

    async def take_notice(self) -> str | None:
        """That the site keeps no history, where a poll has shown it. It is told once."""
        if not self.context.scheduler.lacks_history or self._told:
            return None
        self._told, acts, stamps = True, self.context.store.act_log, {"no history": 0.0}
        if not (await acts.claim("notice", stamps))[0]:
            return None
        await acts.finish("notice", stamps)
        return (
            f"{self.name} keeps no record of ended jobs. One that ends while jobdash is not "
            "looking is `unknown`, or not listed. Leave the dashboard or `jobdash watch` running."
        )

    async def spending(self, seconds: int) -> Spending:
        from jobdash.cluster.spending import spending

        return await spending(self.context, seconds)

    def glances(self) -> dict[str, Glance]:
        """What the running jobs use, by id, with `live_use`. Asking keeps the figures current."""
        return self.live.survey(self.jobs) if self.context.config.live_use else {}

    async def visit(self, job: Job, command: Sequence[str] = (), *, node: str | None = None) -> int:
        """Run a command, or a shell, inside the job and on our own standard streams."""
        from jobdash.live.visit import visit

        return await visit(self.context, job, command, node=node)

    def forward(
        self,
        job: Job,
        port: int | None = None,
        *,
        local_port: int | None = None,
        node: str | None = None,
    ) -> AbstractAsyncContextManager[Forward]:
        from jobdash.live.forward import forward

        return forward(self.context, self.logs, job, port, local_port=local_port, node=node)

    async def plan_fetch(
        self,
        selection: Selection,
        *,
        to: Path | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> FetchPlan:
        await self._require_folders(selection.jobs)
        siblings = await self._rest_of_runs(selection)
        scope = await self.runs.fetch_scope(selection.jobs, siblings)
        return await self.fetcher.plan(
            await self.among_siblings(selection),
            to=to,
            include=include,
            exclude=exclude,
            declared=scope.folders,
            others=[*self.jobs, *siblings],
            unwanted=scope.leaves_out,
        )

    async def _rest_of_runs(self, selection: Selection) -> list[Job]:
        """Return the jobs of the selection's runs that it does not hold itself."""
        names = {job.run for job in selection.jobs if job.run} - {selection.id}
        origins = {job.origin for job in selection.jobs}
        runs = (await self.find(sorted(names))).values() if names else ()
        return [job for run in runs for job in run.jobs if job.origin not in origins]

    async def fetch(
        self, plan: FetchPlan, on_progress: Callable[[FetchProgress], None] | None = None
    ) -> FetchResult:
        return await self.fetcher.fetch(plan, on_progress)

    async def plan_restart(
        self,
        selections: Sequence[Selection],
        change: Change = _NO_CHANGE,
        *,
        causes: Collection[Cause] = (),
        propose: bool = False,
        cancelled: bool = False,
        lenient: bool = False,
        trust: bool = False,
    ) -> RestartPlan:
        """`propose` raises memory or time where that was the cause and `change` does not say.

        A request that seems to be over the limits is an error; if `lenient`, only a doubt.
        So is, with `trust`, that a pipeline's manager owns the job.
        """
        from jobdash.repair.plan import RepairPlanner, restartable

        self.context.require_writable("restart")
        wanted = [job for each in selections for job in restartable(each, cancelled=cancelled)]
        current = await self._resolver.current(wanted) if wanted else []
        await self._require_folders(current)
        planner = RepairPlanner(
            self.context, self.logs, self._restarters(trust=trust), lenient=lenient
        )
        return await planner.restart(wanted, current, change, causes, propose=propose)

    async def plan_rerun(
        self,
        selection: Selection,
        change: Change = _NO_CHANGE,
        arguments: Sequence[str] | None = None,
        *,
        lenient: bool = False,
        trust: bool = False,
    ) -> RestartPlan:
        """For a new job like an earlier one. `restart` carries it out."""
        from jobdash.repair.plan import RepairPlanner

        self.context.require_writable("rerun")
        planner = RepairPlanner(
            self.context, self.logs, self._restarters(trust=trust), lenient=lenient
        )
        current = await self._resolver.current(selection.jobs)
        plan = await planner.rerun(current or selection.jobs, change, arguments)
        if plan.count and not all(each.step.own_folder for each in plan.steps):
            return await self._with_old_results(plan, selection)
        return plan

    async def _with_old_results(self, plan: RestartPlan, selection: Selection) -> RestartPlan:
        """Add what a rerun in the same folder may write over: what a fetch would bring."""
        from jobdash.cluster.old_results import earlier_reruns, old_results_in

        last = max(selection.jobs, key=lambda job: job.last_seen)
        with suppress(UnreachableError):
            await self._series.look_around([last])
        earlier = (*selection.earlier, *earlier_reruns(last, self.jobs))
        written = await self.plan_fetch(replace(selection, earlier=earlier))
        if written.cut_short:
            note = "The folder is too large to search whole, so more results may be at risk."
            plan = replace(plan, notes=(*plan.notes, note))
        return replace(
            plan, old_results=await old_results_in(self.context, written, selection.jobs)
        )

    async def restart(self, plan: RestartPlan, *, trust: bool = False) -> list[Outcome]:
        """`trust` also carries out the steps whose new attempts may not do the same work."""
        from jobdash.repair.execute import carry_out

        self.context.require_writable("restart")
        if plan.old_results and plan.old_results.are_copied:
            from jobdash.cluster.old_results import copy_old_results

            await copy_old_results(self.context, plan.old_results)
        return await carry_out(
            self.context, self.logs, self.restart_log, self._resolver.current, plan, trust=trust
        )

    async def wait(
        self,
        id: str | Selection,
        *,
        retries: int | None = 0,
        on_progress: Callable[[Selection], None] | None = None,
        on_restart: Callable[[RestartPlan, list[Outcome]], None] | None = None,
    ) -> Selection:
        """Until nothing can go on by itself. Each retry restarts all that has failed by then.

        With `retries=None`, `id` names a run, and what it has left of its own go to killed jobs.
        """
        from jobdash.cluster.waiter import Waiter

        causes: Collection[Cause] = ()
        if retries is None:
            causes = _KILLS
            retries = 0 if self.context.read_only else (await self.run(str(id))).retries_left
        if retries:
            self.context.require_writable("retry")
        wait = Waiter(
            self.context, self._resolver, self._series, self.poller, self.tracker, on_progress
        )
        selection = await wait.until_over(id)
        for _ in range(retries):
            if not any(job.broken for job in selection.jobs):
                break
            plan = await self.plan_restart([selection], causes=causes, propose=True)
            if causes and not plan.steps:
                break
            outcomes = await self.restart(plan)
            if on_restart:
                on_restart(plan, outcomes)
            if outcomes and all(each.result is Result.REFUSED for each in outcomes):
                break
            selection = await wait.until_over(id)
        return selection

    async def submit(
        self,
        request: Request,
        on_upload: Callable[[int, int], None] | None = None,
        on_note: Callable[[str], None] = lambda note: None,
    ) -> str:
        """Submit a new run, and return its name. `on_note` gets what the user must be told."""
        return await self.runs.start(request, on_upload, on_note)

    async def describe(self, request: Request) -> str:
        return await self.runs.describe(request)

    async def python_version(self) -> tuple[int, int] | None:
        return await self.runs.python_version()

    async def run(self, name: str) -> StoredRun:
        return await self.runs.require(name)

    async def run_status(self, run: StoredRun) -> RunStatus:
        return await self.runs.status(run)

    async def run_sizes(self, runs: Sequence[StoredRun]) -> list[int]:
        return await self.runs.sizes(runs)

    async def list_runs(self) -> tuple[list[RunStatus], list[str]]:
        return await self.runs.survey()

    async def values(
        self, run: StoredRun, numbers: Sequence[int] | None = None, *, pickles: bool = False
    ) -> list[Value]:
        return await self.runs.values(run, numbers, pickles=pickles)

    async def save_values(
        self, run: StoredRun, file: Path, *, collected: bool = False
    ) -> SavedValues:
        """As a MAT-file. `collected` takes the value of a `collect` function in their place."""
        return await self.runs.save_values(run, file, collected=collected)

    async def collect_error(self, run: StoredRun) -> str:
        return await self.runs.collect_error(run)

    async def _require_folders(self, jobs: Sequence[Job]) -> None:
        logs = {log.rpartition("/")[0] for job in jobs for log in (job.stdout, job.stderr) if log}
        await self.context.shell.hung.require({*logs, *(job.workdir for job in jobs)})

    def _restarters(self, *, trust: bool) -> Callable[[Job], Restarter]:
        from jobdash.cluster.owned import OwnedRestarter

        owned = OwnedRestarter(self.context, self._series, trust=trust)

        def restarter_for(job: Job) -> Restarter:
            if job.run:
                return self.runs.restarter(job.run)
            return owned if job.owner else self.context.scheduler

        return restarter_for
