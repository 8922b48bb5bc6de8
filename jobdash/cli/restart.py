"""`restart` and `rerun`: the commands that run jobs again."""

from collections.abc import Collection
from typing import Any

import click

from jobdash.cli.common.following import follow_jobs
from jobdash.cli.common.runtime import WordsAfterDashes, changing, confirm, err, out, with_fleet
from jobdash.cli.common.sending import Sending
from jobdash.cli.common.targets import choose, takes_amendments, takes_targets, tell
from jobdash.cluster.attempts import task_order
from jobdash.cluster.fleet import Fleet
from jobdash.errors import JobdashError, UsageError
from jobdash.features.restart.execute import carry_out, new_ids
from jobdash.features.restart.layout import render_plan
from jobdash.features.restart.planner import Override, RestartPlan, plan_rerun, plan_restart
from jobdash.model.actions import Result
from jobdash.model.filter import parse_cause
from jobdash.model.job import Job, State
from jobdash.model.request import Change, variables
from jobdash.model.text import plural
from jobdash.model.words import describe_counts

_follow_option = click.option(
    "-f", "--follow", is_flag=True, help="Then follow the output until the end, as `run` does."
)


@click.command(
    epilog="\b\nExamples:\n  jobdash restart hpc:4711 --cause out_of_memory --mem 2x\n"
    "  jobdash restart hpc:train-7 --edited -f",
)
@takes_targets
@takes_amendments
@click.option(
    "--cause",
    "causes",
    multiple=True,
    metavar="CAUSE",
    help="Only what failed for this cause, such as timeout. Repeatable.",
)
@click.option("--cancelled", is_flag=True, help="Also a group's cancelled tasks.")
@_follow_option
@changing
@with_fleet
async def restart(
    fleet: Fleet,
    refs: tuple[str, ...],
    filter_text: str | None,
    causes: tuple[str, ...],
    cancelled: bool,
    env: tuple[str, ...],
    edited: bool,
    trust: bool,
    follow: bool,
    yes: bool,
    dry_run: bool,
    **resources: Any,
) -> int:
    """Run again only what failed, keeping the old logs, and print the new refs."""
    change = Change(**resources, env=variables(env))
    only = [parse_cause(word) for each in causes for word in each.split(",")]
    if follow and len(refs) != 1:
        raise UsageError("--follow needs one ref. Name the job, array or run.")
    chosen, status = await choose(fleet, refs, filter_text, "restart")
    shown = Sending(yes=yes)
    override = Override.ALL if trust else Override.NOTHING
    plans = {
        cluster: await plan_restart(
            cluster,
            selections,
            change,
            causes=only,
            cancelled=cancelled,
            override=override,
            listener=shown.listener,
            edited=edited,
        )
        for cluster, selections in chosen.items()
    }
    if not any(plan.steps for plan in plans.values()):
        jobs = [job for some in chosen.values() for each in some for job in each.jobs]
        if jobs or not status:
            err.print(_nothing_to_restart(jobs, " or ".join(only)))
        return status
    _show(plans.values(), dry_run=dry_run)
    count = sum(plan.count for plan in plans.values())
    if dry_run or not count:
        return status or (0 if count else 1)
    doubted = any(plan.has_doubts for plan in plans.values())
    confirm(f"Restart {plural(count, 'job')}{' despite the doubt' if doubted else ''}?", yes=yes)
    for cluster, plan in plans.items():
        # A user who answered the question has accepted the doubts.
        with shown:
            outcomes = await carry_out(cluster, plan, trust=trust or not yes)
        outcomes.sort(key=lambda each: task_order(each.job))
        status = max(status, tell("restarted", outcomes, on_stdout=False))
        if follow and new_ids(outcomes):
            [before] = chosen[cluster]
            restarted = {job.id for job in plan.jobs}
            ended = {j.attempt for j in before.jobs if not j.active and j.id not in restarted}
            return max(status, await follow_jobs(cluster, before.id, ended))
        for id in new_ids(outcomes):
            click.echo(f"{cluster.name}:{id}")
    if doubted and yes and not trust:
        err.print("If the plan is right despite the doubt, add --trust.")
    return status


@click.command(
    cls=WordsAfterDashes,
    epilog="\b\nExamples:\n  jobdash rerun hpc:4711 --env LR=0.03\n"
    "  jobdash rerun hpc:4711 --gpus a100:2 -- --seed 2",
)
@click.argument("ref", metavar="REF [-- ARGS...]")
@takes_amendments
@_follow_option
@changing
@with_fleet
async def rerun(
    fleet: Fleet,
    ref: str,
    words: tuple[str, ...] | None,
    env: tuple[str, ...],
    edited: bool,
    trust: bool,
    follow: bool,
    yes: bool,
    dry_run: bool,
    **resources: Any,
) -> int:
    """Start a new job like an earlier one, and print its ref.

    The earlier job may be in any state, and is left alone. ARGS replace its program's arguments:
    of `python -m train --lr 1`, only `--lr 1`.
    Where the new job works in the same folder, the plan names the results that are at risk.
    """
    change = Change(**resources, env=variables(env))
    fleet.require_writable("rerun")
    cluster, selection = await fleet.resolve(ref)
    override = Override.ALL if trust else Override.NOTHING
    shown = Sending(yes=yes)
    plan = await plan_rerun(
        cluster, selection, change, words, override=override, listener=shown.listener, edited=edited
    )
    _show([plan], dry_run=dry_run)
    if dry_run or not plan.count:
        return 0 if plan.count else 1
    if plan.has_doubts and not trust:
        if yes:
            raise JobdashError("Nothing was started. If the plan is right, add --trust.")
        confirm("Start it despite the doubt?", yes=False, flag="--trust")
    if plan.risks_results:
        confirm("Start it, although it may write over those results?", yes=yes)
    with shown:
        outcomes = await carry_out(cluster, plan, trust=True)
    status = tell("rerun", [each for each in outcomes if each.result is not Result.DONE])
    ids = new_ids(outcomes)
    if follow and len(ids) == 1 and ids[0]:
        return max(status, await follow_jobs(cluster, ids[0]))
    for id in ids:
        click.echo(f"{cluster.name}:{id}")
    return status


def _show(plans: Collection[RestartPlan], *, dry_run: bool) -> None:
    """Print the plans: to stdout in a dry run, else to stderr, as stdout gets the new refs."""
    for plan in plans:
        if plan.steps:
            (out if dry_run else err).print(render_plan(plan))
    if any(plan.has_edited for plan in plans):
        err.print("To run your edited files instead, add --edited.")


def _nothing_to_restart(jobs: list[Job], cause: str) -> str:
    message = f"Nothing to restart: no job has failed{f' by {cause}' if cause else ''}"
    message += f" ({describe_counts(jobs)})." if jobs else "."
    if any(job.state is State.CANCELLED for job in jobs):
        message += " For the cancelled ones, add --cancelled."
    return message
