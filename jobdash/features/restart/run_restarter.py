"""Restarting and rerunning the jobs of a run.

A run is work that jobdash submitted, and has its own folder on the cluster. A restart works in that
folder, and skips the inputs that have a result. A rerun makes a new run (`rerun.py`). Either may
use the files as they are now on this machine (`edits.py`).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from jobdash.cluster.awaiting import Prerequisites
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import SentBatch, StoredRun, WorkKind
from jobdash.cluster.run_folders.status import is_dag, read_statuses, slots_of
from jobdash.errors import JobdashError, OutcomeUnknownError, UnreachableError, UsageError
from jobdash.features.restart.edits import Edits, find_edits, overridden
from jobdash.features.restart.replace_files import plan_replacement, replace_files
from jobdash.features.restart.rerun import every_slot, plan_copy, slots_in
from jobdash.features.runs.checks import check_submissions, explain_refusal
from jobdash.features.runs.job_script import exports
from jobdash.features.runs.listener import SILENT, Listener
from jobdash.features.runs.submit import (
    RequestedResources,
    collect_job,
    plan_resubmission,
    submit_batches,
    submit_recorded,
)
from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Job, State
from jobdash.model.names import manager_of
from jobdash.model.resources import Resources
from jobdash.model.spans import to_spans
from jobdash.model.tag import Tag
from jobdash.schedulers.restart import AS_IT_WAS, Amendment, Restarter, RestartStep
from jobdash.schedulers.submission import CLOCK_SLACK_SECONDS, RefusedError, Submission, UserScript
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

_SCRIPT = ShellFile(__file__, "run_restarter.sh")
_DELETED = "The run's folder was deleted. Submit it anew."
_SESSION_STAYS = "It runs the function and its files as they were sent, without any later edit."
_OTHERS_ACTIVE = (
    "Other jobs of the run are waiting or running, and their files must not change. Wait for them "
    "or cancel them, or start a new run with `jobdash rerun --edited`."
)


class RunRestarter(Restarter):
    """Plans restarts and reruns of the jobs of one run (work that jobdash submitted itself)."""

    def __init__(self, cluster: Cluster, name: str, listener: Listener | None) -> None:
        """With no `listener` nobody is there to choose, so edited files are not looked for."""
        self._context, self._awaiting = cluster.context, cluster.awaiting
        self._name = name
        self._listener = listener or SILENT
        self._offers_edits = listener is not None

    async def plan_steps(
        self, jobs: Sequence[Job], saved: Mapping[str, str], amendment: Amendment = AS_IT_WAS
    ) -> list[RestartStep]:
        if not (run := await RunFolders(self._context).find(self._name)):
            return [RestartStep.refused(jobs, _DELETED)]
        steps = await self._plan(run, jobs, saved, amendment, None)
        if not self._offers_edits or all(step.refusal for step in steps):
            return steps
        try:
            edits = await find_edits(self._context, run)
        except UnreachableError:
            raise
        except JobdashError as error:
            if run.manifest.is_session_only:
                steps = [step.with_caveats(_SESSION_STAYS) for step in steps]
            return [replace(step, edited=None, cannot_edit=str(error)) for step in steps]
        if not edits or not (edits.names or amendment.wants_edits):
            return [replace(step, edited=None) for step in steps]
        if edits.names:
            changed = f"It runs the old files, and yours have changed: {edits.describe()}."
            steps = [step.with_caveats(changed) for step in steps]
        if obstacle := await self._obstacle(run, jobs, amendment, edits):
            # With nothing to change, the files that the run has will do.
            obstacle = obstacle if edits.names else None
            return [replace(step, edited=None, cannot_edit=obstacle) for step in steps]
        try:
            warnings = await self._check(run, jobs, amendment, edits)
            edited = await self._plan(run, jobs, saved, amendment, edits)
        except UsageError as error:
            return [replace(step, edited=None, cannot_edit=str(error)) for step in steps]
        if doubt := edits.doubt:
            edited = [step.with_doubt(doubt) for step in edited]
        pairs = zip(steps, edited, strict=True)
        return [replace(step, edited=other.with_caveats(*warnings)) for step, other in pairs]

    async def _check(
        self, run: StoredRun, jobs: Sequence[Job], amendment: Amendment, edits: Edits
    ) -> list[str]:
        """Check an edited script and request, as for a new run. Raise if no job could start."""
        if is_dag(run) or not (edits.resources or edits.manifest.about != run.manifest.about):
            return []
        slot = slots_in(jobs)[0]
        last = [batch.resources for _, batch in run.batches() if slot in batch.indices][-1]
        request = edits.applied_to(RequestedResources(last, last))
        asked = request.amended(amendment.resources, run).now
        new = StoredRun(run.path, edits.manifest)
        submission = new.submission(new.manifest.tag(), [slot], asked)
        script = new.manifest.about if edits.local.program.own_file else None
        return await check_submissions(self._context, [submission], script, new.manifest.summary)

    async def _obstacle(
        self, run: StoredRun, jobs: Sequence[Job], amendment: Amendment, edits: Edits
    ) -> str | None:
        """Return why these jobs cannot get the edited files; None if they can."""
        if edits.obstacle:
            return edits.obstacle
        before, now = run.manifest.own or UserScript(), edits.manifest.own or UserScript()
        if (before.indices, before.workdir) != (now.indices, now.workdir):
            return "Its file now asks for other tasks, or another folder. Submit it anew."
        if amendment.is_rerun:
            if is_dag(run):
                return None
            if _is_submit_file(run) and not _can_copy_submit_file(run, jobs, amendment):
                return "This rerun is made from the scheduler's record. Submit the file anew."
            return None
        if before.description != now.description:
            return "A restart keeps the submit file's old text. Use `jobdash rerun --edited`."
        if len(every_slot(run.manifest)) == 1 and not _is_submit_file(run):
            return None
        (status,) = await read_statuses(self._context, [run])
        # The job that collects the values reads no file until all the others have succeeded.
        collector = run.manifest.slots if run.manifest.finale else -1
        others = (job for job in status.jobs if job.index != collector and not job.broken)
        return _OTHERS_ACTIVE if any(job.active for job in others) else None

    async def _plan(
        self,
        run: StoredRun,
        jobs: Sequence[Job],
        saved: Mapping[str, str],
        amendment: Amendment,
        edits: Edits | None,
    ) -> list[RestartStep]:
        """Plan the steps with the files that the run has, or with `edits`."""
        context, is_restart = self._context, not amendment.is_rerun
        batches = {batch.token: batch for _, batch in run.batches()}
        are_ours = all(job.tag and job.tag.token in batches for job in jobs)
        if are_ours and is_dag(run) and amendment.is_rerun:
            return [await self._plan_dag_rerun(run, jobs, amendment, edits)]
        if are_ours and _can_copy_submit_file(run, jobs, amendment):
            asked = next(iter(batches.values())).resources
            # The scheduler has made any restart, so only the jobs know of raised memory.
            now = replace(asked, memory_bytes=max(job.memory_bytes or 0 for job in jobs) or None)
            requests = {RequestedResources(asked, now): jobs}
            return [await plan_copy(context, run, requests, amendment, edits, self._listener)]

        first_batch = {slot: each for each in reversed(batches.values()) for slot in each.indices}
        refused: dict[str, list[Job]] = defaultdict(list)
        from_folder: dict[RequestedResources, list[Job]] = defaultdict(list)
        for_scheduler = []
        for job in jobs:
            batch = batches.get(job.tag.token) if job.tag else None
            if batch is None:
                refused[_DELETED].append(job)
            elif _is_submit_file(run) or (is_restart and job.active):
                for_scheduler.append(job)
            elif is_restart and job.state is State.COMPLETED and run.manifest.kind != WorkKind.JOB:
                refused["Its inputs have succeeded already."].append(job)
            else:
                asked = first_batch.get(min(slots_of(job)), batch).resources
                asked = overridden(asked, run.manifest.edited_resources)
                from_folder[RequestedResources(asked, _last_request(batch, job))].append(job)
        after = await self._awaiting.plan_again(run.manifest.after, jobs)
        if from_folder and amendment.is_rerun:
            listener = self._listener
            step = await plan_copy(context, run, from_folder, amendment, edits, listener, after)
            return [_with_wait(step, after)]

        steps = []
        if for_scheduler:
            steps = await context.scheduler.restarter.plan_steps(for_scheduler, saved, amendment)
        if is_restart:
            steps = [step.wrapped(partial(self._restart, None, edits, after)) for step in steps]
        for request, alike in from_folder.items():
            step = RestartStep(
                jobs=tuple(alike),
                method="resubmit from the run's folder",
                action=partial(
                    self._restart, edits.applied_to(request) if edits else request, edits, after
                ),
                amendment=amendment,
                overwrites_logs=bool(run.manifest.own and run.manifest.own.logs),
            )
            steps.append(_with_wait(step, after))
        if edits and is_restart:
            replacement = await plan_replacement(context.shell, run, edits)
            caveats = (*edits.caveats(), *replacement.caveats())
            # The scheduler's `edited` variant is the same step, without a warning of the change.
            steps = [step.edited or step for step in steps]
            steps = [step.with_caveats(*caveats) for step in steps]
        return steps + [RestartStep.refused(alike, why) for why, alike in refused.items()]

    async def _plan_dag_rerun(
        self, run: StoredRun, jobs: Sequence[Job], amendment: Amendment, edits: Edits | None
    ) -> RestartStep:
        """Plan a new run of the whole DAG."""
        (status,) = await read_statuses(self._context, [run])
        if {job.origin for job in status.latest().values() if not job.spans} - {
            job.origin for job in jobs
        }:
            return RestartStep.refused(jobs, f"A DAG runs again only whole. Name {run.name}.")
        if amendment.env or amendment.arguments or amendment.resources != Resources():
            why = "A DAG's nodes take their settings from its files. Edit those, and use --edited."
            return RestartStep.refused(jobs, why)
        asked = next(run.batches())[1].resources
        whole = replace(manager_of(jobs) or jobs[0], index=0, spans=(), count=1, is_whole_run=True)
        requests = {RequestedResources(asked, asked): [whole]}
        return await plan_copy(self._context, run, requests, amendment, edits, self._listener)

    async def _restart(
        self,
        request: RequestedResources | None,
        edits: Edits | None,
        after: Prerequisites,
        step: RestartStep,
        shell: Shell,
        tag: Tag,
    ) -> list[Outcome]:
        """Move the jobs' old error files aside and submit. Move them back for refused jobs.

        With a `request`, submit from the run's folder. With None, `step` comes from the scheduler's
        own `Restarter`, and `step.run` does the submitting.
        """
        context = self._context.using(shell)
        run = await RunFolders(context).require(self._name)
        if edits and run.manifest != edits.manifest:  # Else an earlier step has put them in.
            if run.manifest != edits.old:
                raise JobdashError("Another restart has just changed the run's files. Try again.")
            if obstacle := await self._obstacle(run, step.jobs, step.amendment, edits):
                raise JobdashError(obstacle)
            await replace_files(self._context, shell, run, edits, self._listener)
            run = replace(run, manifest=edits.manifest)
        await _reopen(shell, run, step.jobs, step.amendment.env if request else {}, tag.token)
        tag = replace(run.manifest.tag(), token=tag.token)
        not_restarted = step.jobs
        try:
            if request:
                outcomes = await _submit_from_folder(context, run, request, step, tag, edits, after)
            else:
                outcomes = await _submit_by_scheduler(context, run, step, tag)
            not_restarted = tuple(each.job for each in outcomes if each.result is Result.REFUSED)
            return outcomes
        except OutcomeUnknownError:
            not_restarted = ()
            raise
        finally:
            if not_restarted:
                script = _SCRIPT.call("put_back_errors", run.path, *_inputs(run, not_restarted))
                if len(not_restarted) == len(step.jobs):
                    script += "\n" + command("close_again", tag.token)
                with suppress(JobdashError):
                    await shell.run(script, timeout=300, changes=True)


def _with_wait(step: RestartStep, after: Prerequisites) -> RestartStep:
    """Return the step with the plan's words on what its jobs wait for."""
    step = step.with_caveats(*after.caveats)
    return step.with_doubt(after.doubt) if after.doubt else step


def _last_request(batch: SentBatch, job: Job) -> Resources:
    """Return the resources that `batch` was submitted with, updated by later edits to `job`.

    A resource that the submission did not ask for stays None.
    """

    def edited(asked: str | None, now: str | None) -> str | None:
        # A job that names several partitions runs in one of them, which is no edit.
        return now if asked and now and now not in asked.split(",") else asked

    asked = batch.resources
    amounts = {
        name: getattr(job, name)
        for name in ("memory_bytes", "time_limit_seconds", "gpus")
        if getattr(asked, name) and getattr(job, name)
    }
    partition, qos = edited(asked.partition, job.partition), edited(asked.qos, job.qos)
    return replace(asked, partition=partition, qos=qos, **amounts)


def _inputs(run: StoredRun, jobs: Sequence[Job]) -> list[int]:
    return [number for slot in slots_in(jobs) for number in run.manifest.inputs_of(slot)]


def _is_submit_file(run: StoredRun) -> bool:
    return bool(run.manifest.own and run.manifest.own.description)


async def _reopen(
    shell: Shell, run: StoredRun, jobs: Sequence[Job], env: Mapping[str, str], token: str
) -> None:
    """Prepare the run's folder for a restart: move the jobs' error files aside, and save `env`."""
    script = _SCRIPT.call("reopen", run.path, *_inputs(run, jobs))
    if env:
        # Only the restarted jobs get the variables, in this attempt and in all later ones.
        lines = f"case $jd_slot in {'|'.join(map(str, slots_in(jobs)))})\n{exports(env)}esac\n"
        script += " && " + command("add_variables", token, lines)
    reads = [f"{run.path}/results", f"{run.path}/_state"]
    done = await shell.run(script, timeout=300, changes=True, reads=reads)
    if not done.ok:
        raise JobdashError(
            f"Cannot write in {run.path}: {done.stderr.strip()[-300:]}. "
            "Check the folder's permissions and your quota."
        )


async def _submit_from_folder(
    context: ClusterContext,
    run: StoredRun,
    request: RequestedResources,
    step: RestartStep,
    tag: Tag,
    edits: Edits | None,
    after: Prerequisites,
) -> list[Outcome]:
    """Resubmit the step's tasks from the script and inputs in the run's folder."""
    collector = await _new_collector(context, run)
    requests = {request.amended(step.amendment.resources, run): step.jobs}
    added = edits.new_options if edits else ()
    planned = await plan_resubmission(context, run, requests, tag, new_options=added)
    submissions = await after.added_to(planned) + collector
    batches: Sequence[str] = ()
    result, message = Result.SKIPPED, "It has been restarted already."
    try:
        if submissions:
            batches = await submit_batches(context, run, submissions)
    except RefusedError as error:
        batches, result = error.batches, Result.REFUSED
        message = str(await explain_refusal(context, submissions, error))
        if edits:
            message += " The run has your edited files now. Mend them, and use --edited again."
    except OutcomeUnknownError as error:
        result, message = Result.UNKNOWN, str(error)
    new_ids = {}
    for submission, batch in zip(submissions, batches, strict=False):
        places = context.scheduler.submitter.places(submission, batch)
        for slot, place in zip(submission.indices, places, strict=True):
            new_ids[slot] = (batch, place.id)
    outcomes = []
    for job in step.jobs:
        if new := new_ids.get(min(slots_of(job))):
            batch, task = new
            outcomes.append(Outcome(job, Result.DONE, new_id=batch if job.index is None else task))
        else:
            outcomes.append(Outcome(job, result, message))
    return outcomes


async def _submit_by_scheduler(
    context: ClusterContext, run: StoredRun, step: RestartStep, tag: Tag
) -> list[Outcome]:
    """Run a step from the scheduler's `Restarter`, and note any new job id in the run's folder."""
    collector = await _new_collector(context, run)
    outcomes: list[Outcome] = []
    since = context.shell.now() - CLOCK_SLACK_SECONDS

    async def submit() -> list[str]:
        outcomes.extend(await step.run(context.shell, tag))
        if any(outcome.result is Result.UNKNOWN for outcome in outcomes):
            raise OutcomeUnknownError(outcomes[0].message)
        return await context.scheduler.submitter.find(tag, since)

    if all(job.active for job in step.jobs):
        outcomes = await step.run(context.shell, tag)  # Releasing held jobs makes no batch.
    else:
        slots = [0] if is_dag(run) else slots_in(step.jobs)
        spans = tuple((span.start, span.stop) for span in to_spans(slots))
        await submit_recorded(context, run, [SentBatch(token=tag.token, slots=spans)], submit)
    try:
        if collector:
            await submit_batches(context, await RunFolders(context).require(run.name), collector)
    except JobdashError as error:
        # The jobs run again by now. To call them refused would delete the copies of their logs.
        warning = f"the job that collects the values may not have been submitted: {error}"
        return [replace(each, message=each.message or warning) for each in outcomes]
    return outcomes


async def _new_collector(context: ClusterContext, run: StoredRun) -> list[Submission]:
    """Return, in a list, the submission of the final job that gathers the run's results.

    The list is empty if the run has no such job, or if one is waiting, running or has succeeded.
    """
    if not run.manifest.finale:
        return []
    (status,) = await read_statuses(context, [run])
    last = status.latest().get(run.manifest.slots)
    return [] if last and (last.active or last.state is State.COMPLETED) else [collect_job(run)]


def _can_copy_submit_file(run: StoredRun, jobs: Sequence[Job], amendment: Amendment) -> bool:
    """Tell whether a run made from an HTCondor submit file can be rerun in a copy of its folder.

    If not, its jobs are resubmitted from their ads, which allows new arguments and variables.
    """
    own = run.manifest.own
    if not (amendment.is_rerun and own and own.description):
        return False
    is_self_contained = not run.manifest.workdir and not any(
        path.startswith("/") or ".." in path.split("/") for path in (*own.logs, *own.needs)
    )
    is_unchanged = not amendment.env and amendment.arguments is None
    # If its `queue` line has no count, a single job may be just one of the run's many.
    is_whole = set(slots_in(jobs)).issuperset(every_slot(run.manifest)) and bool(
        own.indices or jobs[1:]
    )
    return is_self_contained and is_unchanged and is_whole
