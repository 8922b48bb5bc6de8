"""Choosing jobs by refs or a filter, and reporting the outcomes of a change to them."""

from collections import defaultdict
from collections.abc import Sequence

import click

from jobdash.cli.common.runtime import (
    Decorator,
    err,
    out,
    stacked,
    warn_unreachable,
)
from jobdash.cluster.attempts import task_order
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UnknownJobError, UsageError
from jobdash.model.actions import Outcome, Result
from jobdash.model.filter import Filter
from jobdash.model.job import Selection
from jobdash.model.request import Operation, resources_for
from jobdash.present.labels import describe_outcomes

takes_filter = click.option(
    "--filter", "filter_text", metavar="FILTER", help="The jobs that match, in place of refs."
)
takes_targets = stacked(click.argument("refs", nargs=-1, metavar="REF..."), takes_filter)


def resource_options(operation: Operation) -> Decorator:
    """Return a flag for each resource that the operation accepts."""
    options = []
    for name, each in resources_for(operation).items():
        takes_factor = each.amount and operation != "submit"
        help = f"{each.help}, or a factor like 2x." if takes_factor else f"{each.help}."
        options.append(click.option(f"--{name}", metavar=each.metavar, help=help))
    return stacked(*options)


takes_amendments = stacked(
    resource_options("restart"),
    click.option(
        "--env",
        multiple=True,
        metavar="NAME=VALUE",
        help="Set a variable; a bare NAME takes its value here. Repeatable.",
    ),
    click.option(
        "--edited", is_flag=True, help="Run your files as they are now, not as they were sent."
    ),
    click.option("--trust", is_flag=True, help="Go ahead despite a doubt, or a partition's limit."),
)


async def choose(
    fleet: Fleet, refs: Sequence[str], filter_text: str | None, verb: str, *, changes: bool = True
) -> tuple[dict[Cluster, list[Selection]], int]:
    """Return (the jobs that `refs` or the filter name, by cluster; an exit status).

    The status is not 0 if a cluster did not answer. `changes` means that the command changes jobs,
    so read-only mode is an error.
    """
    if bool(refs) == (filter_text is not None):
        raise UsageError(f"Say what to {verb}: give refs, or --filter, but not both.")
    if changes:
        fleet.require_writable(verb)
    chosen: dict[Cluster, list[Selection]] = defaultdict(list)
    if filter_text is None:
        for cluster, selection in await fleet.resolve_all(refs):
            chosen[cluster].append(selection)
        return chosen, 0
    if not (wanted := fleet.parse_filter(filter_text)):
        raise UsageError(f"An empty filter would {verb} every job. For that, write cluster:NAME.")
    listed, failures = await fleet.each(Cluster.refresh)
    for cluster, jobs in listed:
        if matches := wanted.apply(jobs):
            jobs = tuple(sorted(matches, key=task_order))
            selection = Selection(cluster.name, "", jobs, is_group=True, filter_text=filter_text)
            chosen[cluster].append(selection)
    return chosen, warn_unreachable(failures)


async def choose_to_read(
    fleet: Fleet, refs: Sequence[str], filter_text: str | None, verb: str
) -> tuple[list[tuple[Cluster, Selection]], int]:
    """Like `choose`, for a read-only command. A filter that matches no job is an error."""
    chosen, status = await choose(fleet, refs, filter_text, verb, changes=False)
    if not chosen and not status:
        users = Filter.parse(filter_text or "").users
        ls = f"jobdash ls user:{','.join(users)}" if users else "jobdash ls"
        raise UnknownJobError(f"No job matches the filter. `{ls}` lists the jobs.")
    return [(cluster, each) for cluster, some in chosen.items() for each in some], status


def tell(past: str, outcomes: Sequence[Outcome], *, on_stdout: bool = True) -> int:
    """Print the outcomes of a change, and return the exit status. `past` is like `cancelled`."""
    done = [each for each in outcomes if each.result is Result.DONE]
    rest = [each for each in outcomes if each.result is not Result.DONE]
    for line in describe_outcomes(past, done):
        (out if on_stdout else err).print(line)
    for line in describe_outcomes(past, rest):
        err.print(line)
    return 1 if any(each.result in (Result.REFUSED, Result.UNKNOWN) for each in rest) else 0
