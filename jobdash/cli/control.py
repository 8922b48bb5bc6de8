"""`cancel`, `hold`, `release` and `edit`: the commands that change jobs in the queue."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import click

from jobdash.cli.common.runtime import (
    changing,
    confirm,
    err,
    out,
    with_fleet,
)
from jobdash.cli.common.targets import choose, resource_options, takes_targets, tell
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.control import applies_to, is_changed_by
from jobdash.cluster.fleet import Fleet
from jobdash.model.actions import Action, Outcome
from jobdash.model.chains import named_whole
from jobdash.model.job import Job, State
from jobdash.model.request import Change, resources_for
from jobdash.model.text import one_line
from jobdash.model.words import describe_counts
from jobdash.present.chains import describe_fates
from jobdash.present.labels import name_jobs

_PAST_TENSE = {"cancel": "cancelled", "hold": "held", "release": "released", "edit": "edited"}


async def _act(
    fleet: Fleet,
    refs: Sequence[str],
    filter_text: str | None,
    *,
    verb: str,
    applies: Callable[[Job], bool],
    do: Callable[[Cluster, list[Job], set[str]], Awaitable[list[Outcome]]],
    loses_work: Callable[[Job], bool],
    yes: bool,
    dry_run: bool,
    after: Sequence[str] | None = None,
) -> int:
    """Choose the jobs, confirm, `do` the change, and print the outcomes. Return the exit status.

    The user is asked only if some job `loses_work`. `after` are an edit's refs to wait for.
    """
    chosen, status = await choose(fleet, refs, filter_text, verb)
    targets: dict[Cluster, list[Job]] = {}
    for cluster, selections in chosen.items():
        for each in selections:
            if each.id and not any(map(applies, each.jobs)):
                state = describe_counts(each.jobs) if each.is_group else each.jobs[0].state
                err.print(one_line(f"Nothing to {verb}: {each.ref} is already {state}."))
                status = status or 1
        by_id = {job.id: job for each in selections for job in each.jobs if applies(job)}
        targets[cluster] = list(by_id.values())
    whole = {cluster: named_whole(selections) for cluster, selections in chosen.items()}
    jobs = [job for some in targets.values() for job in some]
    if not (jobs or refs or status):
        err.print(f"No job to {verb} matches the filter.")
    if dry_run:
        for cluster, some in targets.items():
            if some and after:
                await cluster.awaiting.check(some, after)
        for job in jobs:
            out.print(f"Would {verb} {name_jobs([job])}")
    if verb == Action.CANCEL:
        for cluster, some in targets.items():
            for line in describe_fates(await cluster.chains.fates_now(some, whole[cluster])):
                (out if dry_run else err).print(line)
    if dry_run:
        return status
    if jobs:
        confirm(
            f"{verb.capitalize()} {name_jobs(jobs, most=10)}?",
            yes=yes or not any(map(loses_work, jobs)),
        )
    for cluster, some in targets.items():
        if some:
            status = max(status, tell(_PAST_TENSE[verb], await do(cluster, some, whole[cluster])))
    return status


def _command(
    action: Action, *, loses_work: Callable[[Job], bool], help: str, example: str
) -> click.Command:
    """Build the command for one of the actions."""

    @click.command(help=help, epilog=f"\b\nExample:\n  {example}")
    @takes_targets
    @changing
    @with_fleet
    async def command(fleet: Fleet, **given: Any) -> int:
        return await _act(
            fleet,
            verb=action,
            applies=lambda job: applies_to(action, job),
            do=lambda cluster, jobs, whole: cluster.control(action, jobs, whole),
            loses_work=loses_work,
            **given,
        )

    return command


cancel = _command(
    Action.CANCEL,
    loses_work=lambda job: True,
    help="Cancel jobs, groups or runs, after asking. Jobs that wait for them are named first.",
    example="jobdash cancel hpc:4711 pool:88.0\n  jobdash cancel --filter 'test state:pending'",
)


hold = _command(
    Action.HOLD,
    loses_work=lambda job: job.state is not State.PENDING,
    help="Keep waiting jobs from starting. Where the scheduler can hold a running job, that stops "
    "it and loses its work, so jobdash asks first.",
    example="jobdash hold hpc:4711",
)


release = _command(
    Action.RELEASE,
    loses_work=lambda job: False,
    help="Let held jobs start. For a job held by a failure, `restart` also keeps its log.",
    example="jobdash release hpc:4711",
)


@click.command(
    epilog="\b\nExamples:\n  jobdash edit hpc:4711 --time 2h --partition short\n"
    "  jobdash edit hpc:sweep --max-running 20\n  jobdash edit hpc:evaluate --after hpc:sweep"
)
@takes_targets
@resource_options("edit")
@click.option(
    "--max-running",
    metavar="N",
    help="How many jobs of the whole array or run may run at once; 0 for any number. "
    "Those that run already go on.",
)
@click.option(
    "--after",
    metavar="REF",
    multiple=True,
    help="Wait for this job, run or series, in place of any other; `none` lifts the wait.",
)
@click.option("--trust", is_flag=True, help="Ask for it even if it seems over a partition's limit.")
@changing
@with_fleet
async def edit(fleet: Fleet, trust: bool, **given: Any) -> int:
    """Change what waiting or held jobs ask for or wait for, or how many may run at once."""
    settings = (*resources_for("edit"), "max_running", "after")
    change = Change(**{key: given.pop(key) for key in settings})
    change.require_something()
    return await _act(
        fleet,
        verb="edit",
        applies=partial(is_changed_by, change),
        do=lambda cluster, jobs, _: cluster.edit(jobs, change, override_limits=trust),
        loses_work=lambda job: False,
        after=change.after,
        **given,
    )
