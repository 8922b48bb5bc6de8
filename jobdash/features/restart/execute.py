"""Carrying out a restart plan, so that nothing starts twice and no log is lost.

`carry_out` gets the right to restart each job or array (a `Turn`, see `cluster/restart_log.py`),
and checks that the jobs are still as planned. `_restart` then copies the logs aside and runs the
step. Both use the turn's shell, which changes nothing once another restart has acted.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.restart_log import OvertakenError, Turn
from jobdash.errors import JobdashError, OutcomeUnknownError, UnreachableError
from jobdash.features.restart.dependants import Dependants
from jobdash.features.restart.kept_files import KeptLogs, logs_to_keep, make_folders
from jobdash.features.restart.planner import RestartPlan, StepPlanner
from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Job
from jobdash.model.tag import Tag
from jobdash.schedulers.restart import RestartStep
from jobdash.transport.shell import Shell

_TRIES = 5


async def carry_out(cluster: Cluster, plan: RestartPlan, *, trust: bool = False) -> list[Outcome]:
    """Requeue or submit the plan's jobs, and return an outcome for each.

    A step that warns it may not repeat the same work (`doubt`) is refused unless `trust` is set.
    """
    context = cluster.context
    context.require_writable("restart")
    if plan.old_results and plan.old_results.are_copied:
        await plan.old_results.copy(context.shell)
    outcomes, steps = [], []
    for step in plan.steps:
        if objection := step.refusal or (None if trust else step.doubt):
            outcomes += step.outcomes(Result.REFUSED, objection)
        else:
            steps.append(step)
    if steps:
        await make_folders(context.shell, plan.folders)
    if not plan.is_rerun:
        dependants = Dependants(context, plan.dependants, steps)
        restarted = await dependants.finish(await _restart_all(cluster, plan, steps, dependants))
        outcomes += await cluster.awaiting.after_restart(restarted)
    else:
        # A rerun replaces no job, so it cannot conflict with a restart and needs no `Turn`.
        for step in steps:
            outcomes += await _run_step(step, context.shell, Tag())
    context.store.polls.request()
    return outcomes


def new_ids(outcomes: Sequence[Outcome]) -> list[str | None]:
    """Return the ids of the jobs that were started, each once."""
    return list(dict.fromkeys(each.new_id for each in outcomes if each.result is Result.DONE))


async def _restart_all(
    cluster: Cluster, plan: RestartPlan, steps: Sequence[RestartStep], dependants: Dependants
) -> list[Outcome]:
    """Run each step. If a concurrent restart gets there first, reread the jobs and try again."""
    outcomes: list[Outcome] = []
    for _ in range(_TRIES):
        if not steps:
            break
        jobs = [job for step in steps for job in step.jobs]
        try:
            # In this order: what is read about the jobs then holds for as long as the turn does.
            turns = await cluster.restart_log.turns({job.family for job in jobs})
            fresh = {job.id: job for job in await cluster.resolver.current(jobs)}
        except JobdashError as error:
            if not any(each.result is Result.DONE for each in outcomes):
                raise
            return outcomes + [Outcome(job, Result.REFUSED, str(error)) for job in jobs]
        overtaken = []
        for planned in steps:
            remaining, passed_over = await _recheck(cluster, plan, planned, fresh)
            outcomes += passed_over
            for step in remaining:
                turn = turns[step.jobs[0].family]
                results = await _restart(cluster, turn, step, dependants)
                if turn.lost and all(each.result is Result.REFUSED for each in results):
                    overtaken.append(step)
                else:
                    outcomes += results
        steps = overtaken
    for step in steps:
        outcomes += step.outcomes(Result.REFUSED, "other restarts kept coming first; try again")
    return outcomes


async def _recheck(
    cluster: Cluster, plan: RestartPlan, planned: RestartStep, fresh: Mapping[str, Job]
) -> tuple[list[RestartStep], list[Outcome]]:
    """Drop from a step the jobs that changed since it was planned. `fresh` has their state now.

    Return (the steps to run, outcomes for the jobs that are skipped or refused).
    """
    unchanged, outcomes = [], []
    for job in planned.jobs:
        now = fresh.get(job.id)
        if now and now.state is job.state and now.attempt == job.attempt:
            unchanged.append(now)
        else:
            outcomes.append(Outcome(job, Result.SKIPPED, "it has been restarted already"))
    if not outcomes:
        return [planned], []
    if not unchanged:
        return [], outcomes
    steps = []
    for step in await StepPlanner(cluster, plan.override, plan.listener).steps(
        unchanged, planned.amendment
    ):
        if plan.runs_edited:
            step = step.as_edited()
        is_accepted = (step.doubt or "") in (planned.doubt or "")
        if objection := step.refusal or (None if is_accepted else step.doubt):
            outcomes += step.outcomes(Result.REFUSED, objection)
        else:
            steps.append(step)
    return steps, outcomes


async def _restart(
    cluster: Cluster, turn: Turn, step: RestartStep, dependants: Dependants
) -> list[Outcome]:
    """Copy the old logs aside, run the step, and note the result in the cluster's `RestartLog`."""
    if turn.obstacle or turn.lost:
        return step.outcomes(Result.REFUSED, turn.obstacle or "")
    context, jobs = cluster.context, step.jobs
    tag, kept = Tag(replaces=jobs[0].family), KeptLogs(jobs)
    shell = turn.guarded_shell(tag.token)
    try:
        if step.overwrites_logs:
            kept = await logs_to_keep(cluster, jobs)
            attempts = await _attempts_to_store(context, jobs, kept)
            await kept.make(shell, then=turn.script_to_record(attempts))
    except JobdashError as error:
        outcomes = step.outcomes(Result.REFUSED, str(error))
    else:
        outcomes = await _run_step(step, shell, tag)
        await dependants.after_step(shell, outcomes)
    replaced = {each.job.id for each in outcomes if each.result in (Result.DONE, Result.UNKNOWN)}
    if not replaced and not turn.obstacle:
        with suppress(JobdashError):
            await kept.undo(shell)
    attempts = await _attempts_to_store(context, jobs, kept)
    await context.store.add_attempts([job for job in attempts if job.id in replaced])
    # If this restart is not recorded as done here, the next one finds out how it ended.
    if not turn.obstacle and all(each.result is not Result.UNKNOWN for each in outcomes):
        with suppress(JobdashError):
            await turn.close(tag.token, await _new_batches(context, tag, outcomes))
    return [each.with_warning(turn.warning) for each in outcomes]


async def _run_step(step: RestartStep, shell: Shell, tag: Tag) -> list[Outcome]:
    """Run a step, and turn an error into an outcome for each of its jobs."""
    try:
        return await step.run(shell, tag)
    except OvertakenError as error:
        return step.outcomes(Result.REFUSED, str(error))
    except OutcomeUnknownError as error:
        return step.outcomes(Result.UNKNOWN, str(error))
    except UnreachableError as error:
        # The command that failed did not run, but an earlier one of this step may have.
        return step.outcomes(Result.UNKNOWN, f"interrupted: {error}")
    except JobdashError as error:
        return step.outcomes(Result.REFUSED, str(error))


async def _attempts_to_store(
    context: ClusterContext, jobs: Sequence[Job], kept: KeptLogs
) -> list[Job]:
    """Return the failed jobs' records to save as history, with log paths pointing at the copies.

    A record that is saved already is left out, unless its log was copied just now. An interrupted
    restart may have moved the log, and then only the saved record says where it is.
    """
    stored = {job.attempt for job in await context.store.attempts([jobs[0].family])}
    return [
        after
        for before, after in zip(jobs, kept.jobs, strict=True)
        if not before.spans and (after != before or before.attempt not in stored)
    ]


async def _new_batches(context: ClusterContext, tag: Tag, outcomes: Sequence[Outcome]) -> list[str]:
    """Return the job or array ids that a step submitted.

    For jobs of a jobdash run, return []: the run's folder records those ids.
    """
    moved = [each for each in outcomes if each.new_id not in (None, each.job.id)]
    if not moved or moved[0].job.run:
        return []
    if all(each.new_batch for each in moved):
        return sorted({each.new_batch for each in moved if each.new_batch})
    found = await context.scheduler.submitter.find(tag, context.shell.now() - 3600)
    return found or sorted({each.new_id for each in moved if each.new_id})
