"""The `fetch` command."""

from pathlib import Path

import click
from rich.progress import BarColumn, TextColumn

from jobdash.cli.common.progress import progress_bar
from jobdash.cli.common.runtime import changing, confirm, err, out, warn, with_fleet
from jobdash.cli.common.targets import choose_to_read, takes_targets
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.features.fetch.fetcher import fetch
from jobdash.features.fetch.plan import FetchPlan, FetchProgress
from jobdash.features.fetch.planner import plan_fetch
from jobdash.model.job import Selection
from jobdash.model.text import one_line, plural
from jobdash.model.units import format_size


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
    ok = True
    chosen, status = await choose_to_read(fleet, refs, filter_text, "fetch")
    for cluster, selection in chosen:
        plan = await plan_fetch(
            cluster, selection, to=to, include=include, exclude=exclude, only=only
        )
        if dry_run:
            _show(plan)
        else:
            ok &= await _fetch(cluster, plan, yes=yes)
    return status or (0 if ok else 1)


async def fetch_selection(cluster: Cluster, selection: Selection) -> bool:
    """Fetch with the default options. Return whether every file could be fetched."""
    return await _fetch(cluster, await plan_fetch(cluster, selection), yes=False)


def _describe(plan: FetchPlan) -> str:
    return f"{plural(len(plan.files), 'file')} ({format_size(plan.total_bytes)})"


def _show(plan: FetchPlan) -> None:
    for file in plan.files:
        click.echo(f"{format_size(file.size):>9}  {one_line(file.path)}")
    for note in plan.notes:
        warn(note)
    err.print(one_line(f"{plan.ref}: {_describe(plan)} would go to {plan.destination}."))


async def _fetch(cluster: Cluster, plan: FetchPlan, *, yes: bool) -> bool:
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
        result = await fetch(cluster, plan, show)
    for path, local in result.renamed:
        err.print(one_line(f"renamed {path} to {local}"))
    for path, why in result.skipped:
        err.print(one_line(f"skipped {path}: {why}"))
    err.print(f"{one_line(plan.ref)}: {result.summary}")
    if plan.files:
        out.print(one_line(str(result.destination)))
    return result.ok
