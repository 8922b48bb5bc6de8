"""The `fetch` command."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, TextColumn

from jobdash.cli.common.progress import progress_bar
from jobdash.cli.common.runtime import changing, confirm, err, out, warn, with_fleet
from jobdash.cli.common.targets import choose_to_read, takes_targets
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.features.fetch.ahead import FilesAhead, with_files_ahead
from jobdash.features.fetch.fetcher import fetch
from jobdash.features.fetch.plan import FetchPlan, FetchProgress
from jobdash.features.fetch.planner import plan_fetch
from jobdash.model.job import Selection
from jobdash.model.text import one_line, plural
from jobdash.model.units import format_size
from jobdash.together import each_together


@click.command(epilog="\b\nExample:\n  jobdash fetch hpc:4711 --to results --exclude '*.ckpt'")
@takes_targets
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the files go, instead of a folder for each job under results_dir.",
)
@click.option("--only", multiple=True, metavar="GLOB", help="Only the job's files that match.")
@click.option(
    "--include", multiple=True, metavar="GLOB", help="Also these files, whenever they were written."
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Not these files.",
)
@changing
@with_fleet
async def command(
    fleet: Fleet,
    refs: tuple[str, ...],
    filter_text: str | None,
    to: Path | None,
    only: tuple[str, ...],
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    yes: bool,
    dry_run: bool,
) -> int:
    """Download logs and results, and print the folder.

    That is the logs, the declared outputs, and the files in the work folder that were written while
    the job ran. A second fetch moves only what changed, and no file of yours is overwritten.
    """
    chosen, status = await choose_to_read(fleet, refs, filter_text, "fetch")
    planner = partial(plan_fetch, to=to, include=include, exclude=exclude, only=only)
    ok = await fetch_all(chosen, planner, yes=yes, dry_run=dry_run)
    return status or (0 if ok else 1)


async def fetch_all(
    chosen: Sequence[tuple[Cluster, Selection]],
    planner: Callable[[Cluster, Selection], Coroutine[Any, Any, FetchPlan]] = plan_fetch,
    *,
    yes: bool = False,
    dry_run: bool = False,
) -> bool:
    """Fetch each selection in turn, up to one that fails. Return whether every file came."""
    ok, plans = True, []
    planned = await each_together(planner(*each) for each in chosen)
    for (cluster, _), task in zip(chosen, planned, strict=True):
        if task.exception():
            break
        plans.append((cluster, task.result()))
    if dry_run:
        for _, plan in plans:
            _show(plan)
    else:
        async for cluster, plan, ahead in with_files_ahead(plans):
            ok &= await _fetch(cluster, plan, ahead, yes=yes)
    for task in planned:
        task.result()
    return ok


def _describe(plan: FetchPlan) -> str:
    return f"{plural(len(plan.files), 'file')} ({format_size(plan.total_bytes)})"


def _show(plan: FetchPlan) -> None:
    for file in plan.files:
        click.echo(f"{format_size(file.size):>9}  {one_line(file.path)}")
    for note in plan.notes:
        warn(note)
    err.print(one_line(f"{plan.ref}: {_describe(plan)} would go to {plan.destination}."))


async def _fetch(cluster: Cluster, plan: FetchPlan, ahead: FilesAhead, *, yes: bool) -> bool:
    for note in plan.notes:
        warn(note)
    if plan.doubtful:
        confirm(f"Fetch {_describe(plan)} from your home folder? --dry-run lists them.", yes=yes)
    bars = progress_bar(
        TextColumn(one_line(plan.ref), markup=False),
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        auto_refresh=False,
    )
    bar = bars.add_task("", total=None)

    def show(progress: FetchProgress) -> None:
        done, total = progress.done_bytes, progress.total_bytes
        bars.update(bar, completed=done, total=total, description=str(progress), refresh=True)

    with bars:
        result = await fetch(cluster, plan, show, ahead)
    for path, local in result.renamed:
        err.print(one_line(f"renamed {path} to {local}"))
    for path, why in result.skipped:
        err.print(one_line(f"skipped {path}: {why}"))
    err.print(f"{one_line(plan.ref)}: {result.summary}")
    if plan.files:
        out.print(one_line(str(result.destination)))
    return result.ok
