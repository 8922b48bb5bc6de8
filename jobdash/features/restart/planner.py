"""Planning a restart or a rerun: which jobs run again, how, and with which resources.

Nothing here changes the cluster. `execute.carry_out` runs the plan.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Flag
from itertools import chain, groupby, starmap

from jobdash.cluster.chains import Fates
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.limits import SiteLimits, flag_for_more, limit_error, memory_factor
from jobdash.errors import UnreachableError, UsageError
from jobdash.features.fetch.planner import plan_fetch
from jobdash.features.restart.kept_files import (
    OldResults,
    earlier_reruns,
    missing_folders,
    old_results_in,
)
from jobdash.features.restart.owned import OwnedRestarter
from jobdash.features.runs.listener import SILENT, Listener
from jobdash.features.why.findings import find_causes
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, Selection, State, count_tasks
from jobdash.model.request import Change
from jobdash.model.resources import Limit, Limited, Resources
from jobdash.model.units import format_duration, format_size
from jobdash.model.words import CAUSES
from jobdash.schedulers.restart import Amendment, RestartStep
from jobdash.together import together

_NO_CHANGE = Change()
_CURED_BY = {Cause.OUT_OF_MEMORY: "mem", Cause.TIMEOUT: "time"}


class Override(Flag):
    """Reasons to refuse a restart that the user may overrule, making each a warning to confirm."""

    NOTHING = 0
    LIMITS = 1
    """The request seems to be over the site's limits."""
    OWNER = 2
    """A workflow manager, such as Snakemake, submitted the job and tracks it."""
    ALL = LIMITS | OWNER


@dataclass(frozen=True, slots=True)
class RestartPlan:
    """What a restart or a rerun would do, for the user to confirm."""

    steps: tuple[RestartStep, ...]
    override: Override
    is_rerun: bool = False
    notes: tuple[str, ...] = ()
    runs_edited: bool = False
    """True if edited files run as they are now, and not as they were submitted."""
    folders: tuple[str, ...] = ()
    """Log folders that are missing, and will be created before the jobs start."""
    suspect_nodes: str = ""
    """The nodes on which jobs were lost to a node failure, as a value for `--avoid`."""
    old_results: OldResults | None = None
    listener: Listener | None = None
    dependants: Fates = field(default_factory=dict)
    """The jobs that wait for the restarted ones, by what becomes of them."""

    @property
    def risks_results(self) -> bool:
        """Whether a rerun may overwrite old results that are too large or too many to back up."""
        return bool(self.old_results and not self.old_results.are_copied)

    @property
    def jobs(self) -> tuple[Job, ...]:
        """The jobs that can be restarted."""
        return tuple(job for step in self.steps if not step.refusal for job in step.jobs)

    @property
    def count(self) -> int:
        return count_tasks(self.jobs)

    @property
    def has_doubts(self) -> bool:
        return any(step.doubt and not step.refusal for step in self.steps)

    @property
    def has_edited(self) -> bool:
        """Whether files have been edited since they were submitted. See `with_edited`."""
        return any(step.edited for step in self.steps)

    def with_edited(self) -> "RestartPlan":
        """Return the same plan, but running edited files as they are now."""
        steps = tuple(step.as_edited() for step in self.steps)
        return replace(self, steps=steps, runs_edited=True)


def restartable(selection: Selection, *, cancelled: bool = False) -> list[Job]:
    """Return the jobs that failed or are held by an error.

    Cancelled jobs count too if `cancelled` is set, or if the selection is a single job.
    """
    cancelled = cancelled or not selection.is_group
    return [
        job for job in selection.jobs if job.broken or (cancelled and job.state is State.CANCELLED)
    ]


async def plan_restart(
    cluster: Cluster,
    selections: Sequence[Selection],
    change: Change = _NO_CHANGE,
    *,
    causes: Collection[Cause] = (),
    propose: bool = False,
    cancelled: bool = False,
    override: Override = Override.NOTHING,
    listener: Listener | None = SILENT,
    edited: bool = False,
) -> RestartPlan:
    """Plan new attempts at the `restartable` jobs, or only at those that failed by one of `causes`.

    With `propose`, jobs that ran out of memory or time get more, unless `change` sets the amount.
    With `edited`, they get the user's files as they are now.
    `listener` follows the sending of a run's edited files. With None, they are not looked for.
    """
    cluster.context.require_writable("restart")
    wanted = [job for each in selections for job in restartable(each, cancelled=cancelled)]
    current = await cluster.resolver.current(wanted) if wanted else []
    await cluster.require_folders(current)
    named = {job.id for job in wanted if job.state is State.CANCELLED}
    jobs = [j for j in current if j.broken or (j.state is State.CANCELLED and j.id in named)]
    findings = await find_causes(cluster, jobs)
    cause_of = {each.job.id: each.restart_cause for each in findings}
    if causes:
        chosen = {each.job.id for each in findings if {each.cause, each.restart_cause} & {*causes}}
        jobs = [job for job in jobs if job.id in chosen]

    planner = StepPlanner(cluster, override, listener)
    requests, notes = await _choose_resources(
        jobs, cause_of, change, planner.limits, propose=propose
    )
    steps = await planner.steps_for_each(
        (alike, Amendment(resources=resources, env=change.env, wants_edits=edited))
        for (_, resources), alike in requests.items()
    )

    lost = {job.nodes for job in jobs if job.nodes and cause_of[job.id] is Cause.NODE_FAILURE}
    suspects = "" if "avoid" in change.typed else ",".join(sorted(lost))
    if suspects:
        notes.insert(0, f"A node failed among {suspects}. `--avoid {suspects}` keeps off it.")
    plan = RestartPlan(
        tuple(steps), override, notes=tuple(notes), suspect_nodes=suspects, listener=listener
    )
    if listener:  # Nobody reads the plan of an automatic retry.
        plan = replace(plan, dependants=await cluster.chains.fates_now(plan.jobs, restart=True))
    return await _with_missing_folders(cluster, plan.with_edited() if edited else plan)


async def plan_rerun(
    cluster: Cluster,
    selection: Selection,
    change: Change = _NO_CHANGE,
    arguments: Sequence[str] | None = None,
    *,
    override: Override = Override.NOTHING,
    listener: Listener = SILENT,
    edited: bool = False,
) -> RestartPlan:
    """Plan a new job like an earlier one.

    For an array, a factor such as `--mem 2x` is applied to what its first task requested.
    """
    cluster.context.require_writable("rerun")
    current = await cluster.resolver.current(selection.jobs) or selection.jobs
    jobs = sorted(current, key=lambda job: (not job.count, bool(job.spans), job.index or 0))
    if len({job.family for job in jobs}) > 1:
        raise UsageError("These jobs were submitted one by one. Name the one to run again.")
    amendment = Amendment(
        resources=change.applied_to(jobs[0]),
        env=change.env,
        arguments=None if arguments is None else tuple(arguments),
        is_rerun=True,
        wants_edits=edited,
    )
    planner = StepPlanner(cluster, override, listener)
    steps = await planner.steps_within_limits(jobs, amendment)
    plan = RestartPlan(tuple(steps), override, is_rerun=True)
    plan = await _with_missing_folders(cluster, plan.with_edited() if edited else plan)
    if plan.count and not all(step.own_folder for step in steps):
        return await _with_old_results(cluster, plan, selection)
    return plan


class StepPlanner:
    """Plans steps with the `Restarter` that suits the jobs, and checks the site's limits."""

    def __init__(self, cluster: Cluster, override: Override, listener: Listener | None) -> None:
        self._listener = listener
        self.limits = SiteLimits(cluster.context)
        self._cluster, self._context = cluster, cluster.context
        self._override = override
        self._owned = OwnedRestarter(cluster, override_owner=Override.OWNER in override)

    async def steps(self, jobs: Sequence[Job], amendment: Amendment) -> list[RestartStep]:
        """Plan how to run the jobs again. All must belong to the same job, array or jobdash run."""
        restarter = self._context.scheduler.restarter
        if jobs[0].run:
            # It loads pydantic and all that submits, a fifth of the dashboard's start.
            from jobdash.features.restart.run_restarter import RunRestarter

            restarter = RunRestarter(self._cluster, jobs[0].run, self._listener)
        elif jobs[0].owner:
            restarter = self._owned
        return await restarter.plan_steps(jobs, await self._context.store.scripts(jobs), amendment)

    async def steps_for_each(
        self, requests: Iterable[tuple[Sequence[Job], Amendment]]
    ) -> list[RestartStep]:
        """Return `steps_within_limits` for each request, in their order.

        The jobs of a loop share their queries. Those of runs and workflow managers are planned in
        turn, as such a plan may ask the user, or use what the one before it has read.
        """
        planned = []
        for in_turn, some in groupby(
            requests, lambda each: bool(each[0][0].run or each[0][0].owner)
        ):
            works = starmap(self.steps_within_limits, some)
            planned += [await work for work in works] if in_turn else await together(works)
        return list(chain.from_iterable(planned))

    async def steps_within_limits(
        self, jobs: Sequence[Job], amendment: Amendment
    ) -> list[RestartStep]:
        """Like `steps`, but raise UsageError if the request is over the site's limits.

        With `Override.LIMITS`, the steps get a warning instead.
        """
        excess = await self.limits.excess(jobs[0], amendment.resources)
        if excess and await self.limits.fits_elsewhere(jobs[0], amendment.resources):
            amendment = replace(amendment, outgrown=True)
        steps = []
        for step in await self.steps(jobs, amendment):
            if excess and not step.refusal and not (amendment.outgrown and step.repartitions):
                if Override.LIMITS not in self._override:
                    raise limit_error(excess)
                step = step.with_doubt(f"{excess} It may wait for ever.")
            steps.append(step)
        return steps


async def _choose_resources(
    jobs: Sequence[Job],
    cause_of: Mapping[str, Cause | None],
    change: Change,
    limits: SiteLimits,
    *,
    propose: bool,
) -> tuple[dict[tuple[str, Resources], list[Job]], list[str]]:
    """Choose the jobs' new resources. With `propose`, raise the memory or time that ran out.

    Return ({(original job or array id, resource changes): jobs}, notes to show the user).
    """

    def shortage(job: Job) -> Cause | None:
        """Return OUT_OF_MEMORY or TIMEOUT if the job died of it and `change` sets no new amount."""
        cause = cause_of[job.id]
        if cause is Cause.TIMEOUT and job.continuations:  # A restart gives it new pieces.
            return None
        return cause if cause in _CURED_BY and _CURED_BY[cause] not in change.typed else None

    requests: dict[tuple[str, Resources], list[Job]] = defaultdict(list)
    notes = []
    groups = group_by(jobs, lambda job: (job.family, change.applied_to(job), shortage(job)))
    for (family, resources, lacking), alike in groups.items():
        if lacking and propose:
            allowed = await limits.for_job(alike[0], resources)
            give_more = _more_time if lacking is Cause.TIMEOUT else _more_memory
            resources, why_not = give_more(alike, resources, allowed)
            if why_not:
                notes.append(f"Some ran {CAUSES[lacking]}, but {why_not}, so they get no more.")
        elif lacking:
            flag = flag_for_more(lacking, alike)
            notes.append(f"Some ran {CAUSES[lacking]}, and may again. `{flag}` gives them more.")
        requests[family, resources] += alike
    return requests, notes


def _more_time(
    jobs: Sequence[Job], resources: Resources, limits: Mapping[Limited, Limit]
) -> tuple[Resources, str | None]:
    """Double the time limit, up to the site's maximum.

    Return (the new resources, None), or (`resources`, why the limit cannot be raised).
    """
    had, limit = max(job.time_limit_seconds or 0 for job in jobs), limits.get("time_limit_seconds")
    seconds = min(2 * had, limit.most) if limit else 2 * had
    if seconds > had:
        return replace(resources, time_limit_seconds=seconds), None
    if had and limit:
        return resources, f"{format_duration(had)} is the limit of {limit.set_by}"
    return resources, "their limit is unknown"


def _more_memory(
    jobs: Sequence[Job], resources: Resources, limits: Mapping[Limited, Limit]
) -> tuple[Resources, str | None]:
    """Raise the memory, up to the site's maximum.

    Return (the new resources, None), or (`resources`, why the memory cannot be raised).
    """
    had, limit = max(job.memory_bytes or 0 for job in jobs), limits.get("node_memory_bytes")
    needed = had * memory_factor(jobs)
    size = min(needed, limit.most * (jobs[0].node_count or 1)) if limit else needed
    if size > had:
        return replace(resources, memory_bytes=size), None
    if had:
        return resources, f"{format_size(had)} is the most there is"
    return resources, "their request is unknown"


async def _with_missing_folders(cluster: Cluster, plan: RestartPlan) -> RestartPlan:
    """Add the log folders that have to be made first."""
    folders = await missing_folders(cluster, plan.jobs)
    notes = [f"The log's folder {each} is missing, and will be made." for each in folders[:3]]
    return replace(plan, folders=tuple(folders), notes=(*dict.fromkeys([*plan.notes, *notes]),))


async def _with_old_results(
    cluster: Cluster, plan: RestartPlan, selection: Selection
) -> RestartPlan:
    """Add the old job's result files, which a rerun in the same folder may write over."""
    last = max(selection.jobs, key=lambda job: job.last_seen)
    with suppress(UnreachableError):
        await cluster.tracker.poll_siblings([last])
    earlier = (*selection.earlier, *earlier_reruns(last, cluster.jobs))
    written = await plan_fetch(cluster, replace(selection, earlier=earlier))
    if written.cut_short:
        note = "The folder is too large to search whole, so more results may be at risk."
        plan = replace(plan, notes=(*plan.notes, note))
    return replace(plan, old_results=await old_results_in(cluster.context, written, selection.jobs))
