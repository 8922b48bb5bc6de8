"""Carrying out a `DevPlan`: sending the user's files, and submitting a job unless there is one."""

from dataclasses import replace

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import NameTakenError, RunFolders
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, OutcomeUnknownError, UnreachableError
from jobdash.features.dev.plan import DevPlan
from jobdash.features.dev.session import READY_FILE
from jobdash.features.dev.sync import send_edits
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import Override, RestartPlan
from jobdash.features.runs.checks import explain_refusal
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.draft import draft_run
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.request import Request
from jobdash.features.runs.submit import submit_batches
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.job import Job, Selection
from jobdash.model.tag import Tag
from jobdash.schedulers.restart import AS_IT_WAS, RestartStep
from jobdash.schedulers.submission import RefusedError
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import command


async def start_dev(
    cluster: Cluster, plan: DevPlan, listener: Listener
) -> tuple[StoredRun, Selection]:
    """Return the run, with this machine's edits in it, and its job, which waits or runs."""
    run, selection, request = plan.run, plan.selection, plan.request
    for note in plan.notes:
        listener.on_note(note)
    if not (run and selection):
        return await _submit_first(cluster, request, listener)
    try:
        if plan.contents:
            run = await send_edits(
                cluster.context, run, request, plan.contents, listener, restore=not plan.rejoins
            )
    except JobdashError as error:
        # A broken lock file must not shut the user out of a job that is running.
        if isinstance(error, UnreachableError) or not plan.rejoins:
            raise
        listener.on_note(f"{error} So {selection.ref} may lack your latest edits.")
    if plan.rejoins:
        return run, selection
    await _submit_again(cluster, plan, selection.jobs[0], listener)
    return run, await cluster.select(run.name)


async def _submit_first(
    cluster: Cluster, request: Request, listener: Listener
) -> tuple[StoredRun, Selection]:
    folders = RunFolders(cluster.context)
    try:
        name = await submit_run(cluster, request, listener)
    except NameTakenError:
        if not (request.name and await folders.find(request.name)):
            raise
        raise JobdashError(
            f"Another command has just started {cluster.name}:{request.name}. "
            "Repeat this to rejoin it."
        ) from None
    return await folders.require(name), await cluster.select(name)


async def _submit_again(cluster: Cluster, plan: DevPlan, old: Job, listener: Listener) -> None:
    """Give the run a new job. It is a restart, so two commands at once start only one."""
    draft = (await draft_run(cluster, plan.request, listener.ask)).shipment
    if old.active:  # HTCondor holds a job that has reached a limit.
        await cluster.control(Action.CANCEL, [old])
        [old] = await cluster.resolver.current([old]) or [old]
        if old.unsettled:  # Another command has replaced it meanwhile.
            return

    async def submit(step: RestartStep, shell: Shell, tag: Tag) -> list[Outcome]:
        context = cluster.context.using(shell)
        run = await RunFolders(context).require(draft.run.name)
        asked = draft.run.manifest
        run = replace(run, manifest=replace(run.manifest, options=asked.options, own=asked.own))
        await shell.write_file(f"{run.path}/manifest.json", run.manifest.to_json() + "\n")
        stale = (f"{run.path}/{name}" for name in (READY_FILE, "results/0.err"))
        await shell.run(command("rm", "-f", *stale), changes=True)
        tag = replace(run.manifest.tag(), token=tag.token)
        submissions = [run.submission(tag, [0], draft.submissions[0].resources)]
        try:
            [id] = await submit_batches(context, run, submissions)
        except RefusedError as error:
            raise await explain_refusal(context, submissions, error) from None
        return [Outcome(old, Result.DONE, new_id=id)]

    step = RestartStep(
        jobs=(old,), method="submit", action=submit, amendment=AS_IT_WAS, overwrites_logs=False
    )
    [outcome] = await carry_out(cluster, RestartPlan((step,), Override.NOTHING))
    if outcome.result is Result.UNKNOWN:
        raise OutcomeUnknownError(outcome.message)
    if outcome.result is Result.REFUSED:
        raise JobdashError(outcome.message)
    for note in draft.notes:
        listener.on_note(note)
