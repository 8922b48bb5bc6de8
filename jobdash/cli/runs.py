"""`runs`, `diff`, `results` and `clean`: the commands for what jobdash has submitted."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from jobdash.cli.common.local_paths import LocalPath
from jobdash.cli.common.runtime import (
    changing,
    confirm,
    err,
    json_option,
    out,
    print_json,
    warn,
    warn_unreachable,
    with_fleet,
)
from jobdash.cli.common.stdout import reached_the_reader
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, UsageError
from jobdash.features.matlab.values import folder_for_large_values, save_values
from jobdash.features.runs.cleanup import RunCleaner, parse_age, plan_clean
from jobdash.features.runs.diff import compare_runs
from jobdash.features.runs.listing import (
    ListedRun,
    list_runs,
    listed_run,
    resolve_run,
    run_of,
    runs_table,
)
from jobdash.features.runs.printing import ValuePrinter
from jobdash.features.runs.results import Value, open_values, value_warnings
from jobdash.model.text import plural, printable
from jobdash.model.units import format_duration


@click.command(epilog="\b\nExample:\n  jobdash runs --json")
@click.option("-c", "--cluster", metavar="NAME", help="Only on this cluster.")
@click.option("--size", is_flag=True, help="Also the size of each run's folder.")
@json_option
@with_fleet
async def runs(fleet: Fleet, cluster: str | None, size: bool, as_json: bool) -> int:
    """List the runs that jobdash submitted, from any machine, with their jobs by state."""
    _, found, status = await _list_all(fleet, cluster, sizes=size)
    if as_json:
        print_json([run.as_json() for run in found])
    elif found:
        out.print(runs_table(found))
    elif not status:
        err.print("No runs yet. `jobdash run`, `submit` and `map` make them.")
    return status


async def _list_all(
    fleet: Fleet, name: str | None, *, sizes: bool
) -> tuple[list[Cluster], list[ListedRun], int]:
    """Return (the clusters that answered, their runs, an exit status). Warn of any problems."""
    answers, failures = await fleet.each(lambda cluster: list_runs(cluster, sizes=sizes), name)
    status = warn_unreachable(failures)
    for problem in dict.fromkeys(each for _, (_, problems) in answers for each in problems):
        warn(problem)
    found = [run for _, (some, _) in answers for run in some]
    return [cluster for cluster, _ in answers], found, status


@click.command(epilog="\b\nExample:\n  jobdash diff hpc:train-6 hpc:train-7")
@click.argument("first", metavar="REF")
@click.argument("second", metavar="REF")
@with_fleet
async def diff(fleet: Fleet, first: str, second: str) -> None:
    """Show how two runs differ: in their command, their request and their code."""
    out.print(await compare_runs(await run_of(fleet, first), await run_of(fleet, second)))


@click.command(epilog="\b\nExample:\n  jobdash results hpc:squares --json")
@click.argument("run")
@json_option
@click.option(
    "--mat",
    type=LocalPath(dir_okay=False),
    metavar="FILE",
    help="Save them for MATLAB instead, as the cell array `values`.",
)
@click.option("-y", "--yes", is_flag=True, help="Replace the --mat file without asking.")
@with_fleet
async def results(fleet: Fleet, run: str, as_json: bool, mat: Path | None, yes: bool) -> None:
    """Print a run's values in input order, with null where an input has not succeeded.

    A command's value is its output. For pickle files, use `jobdash fetch`.
    """
    if mat and as_json:
        raise UsageError("Give either --json or --mat.")
    cluster, stored = await resolve_run(fleet, run)
    if not mat:
        await print_values(cluster, stored, as_json=as_json)
        return
    if taken := [str(path) for path in (mat, folder_for_large_values(mat)) if path.exists()]:
        confirm(f"Replace {' and '.join(taken)}?", yes=yes)
    saved = await save_values(cluster, stored, mat)
    err.print(printable(f"Saved `values`, `succeeded` and `errors` in {mat}."))
    if saved.apart:
        warn(
            f"{plural(len(saved.apart), 'value')} with objects, or past 2 GB, cannot be put into "
            f"it. See {saved.apart[0].parent}, and the variable `files`."
        )
    await _warn_and_clean_up(cluster, stored, saved.values)


async def print_values(cluster: Cluster, run: StoredRun, *, as_json: bool = False) -> bool:
    """Print a run's values, and return whether every input has one.

    With `delete_on_success`, delete the run if all were printed intact.
    """
    printer, is_terminal = ValuePrinter(), sys.stdout.isatty()
    async with open_values(cluster, run) as unread:
        if as_json:
            printer.as_json(unread, sys.stdout.write, indent=is_terminal)
        elif is_terminal:
            printer.to_terminal(unread, sys.stdout.write)
        else:
            sys.stdout.flush()
            printer.to_pipe(unread, sys.stdout.buffer.write)
    sys.stdout.flush()
    values, is_whole = printer.printed, printer.is_whole
    # Checking the reader can take a moment, so it is done only before a deletion.
    cut_short = run.manifest.delete_on_success and not (is_whole and reached_the_reader())
    await _warn_and_clean_up(cluster, run, values, cut_short=cut_short)
    return all(value.succeeded for value in values)


async def _warn_and_clean_up(
    cluster: Cluster, run: StoredRun, values: Sequence[Value], *, cut_short: bool = False
) -> None:
    for warning in value_warnings(f"{cluster.name}:{run.name}", run, values):
        warn(warning)
    if kept := await RunCleaner(cluster).delete_if_asked(run, values, cut_short=cut_short):
        warn(kept)


@click.command(
    epilog="\b\nExamples:\n  jobdash clean --older-than 30d\n  jobdash clean hpc:squares"
)
@click.argument("refs", nargs=-1, metavar="[RUN]...")
@click.option("-c", "--cluster", metavar="NAME", help="Only on this cluster.")
@click.option(
    "--older-than",
    default="7d",
    show_default=True,
    metavar="TIME",
    help="With no RUN: the runs that ended so long ago. 0 takes all that have ended.",
)
@changing
@with_fleet
async def clean(
    fleet: Fleet,
    refs: tuple[str, ...],
    cluster: str | None,
    older_than: str,
    yes: bool,
    dry_run: bool,
) -> int:
    """Delete finished runs from the cluster, with their logs and results.

    It first shows each run's size, and what no fetch has brought to this machine. A run stays while
    any job works in its folder. A --workdir elsewhere is never touched. The environments and
    the copies of projects that no run needs any more go too.
    """
    age, status = parse_age(older_than), 0
    if refs:
        full = (f"{cluster}:{ref}" if cluster and ":" not in ref else ref for ref in refs)
        chosen = [await listed_run(*await resolve_run(fleet, ref)) for ref in dict.fromkeys(full)]
        clusters = [run.cluster for run in chosen]
    else:
        clusters, found, status = await _list_all(fleet, cluster, sizes=False)
        chosen = [run for run in found if run.status.ended_before(run.cluster.now() - age)]
    plan = await plan_clean(chosen, clusters)
    if refs and plan.obstacles:
        raise JobdashError(" ".join(plan.obstacles))
    if not chosen:
        err.print(f"No run ended over {format_duration(age)} ago. Name one, or lower --older-than.")
    for note in (*plan.obstacles, *plan.notes):
        warn(note)
    if plan.summary:
        out.print(plan.layout())
    if plan.summary and not dry_run:
        fleet.require_writable("delete a run")
        confirm(plan.question, yes=yes)
        await plan.carry_out()
        err.print(f"Deleted {plan.summary}.")
    return status
