"""The read-only commands `show`, `why`, `metrics`, `report` and `free`."""

from collections.abc import Sequence

import click
from rich.text import Text

from jobdash.cli.common.runtime import (
    err,
    json_option,
    out,
    print_json,
    warn,
    warn_unreachable,
    with_fleet,
)
from jobdash.cli.common.targets import choose_to_read, resource_options, takes_targets
from jobdash.cluster.cluster import Cluster, GpuUser
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.starts import estimate_starts, read_maintenance
from jobdash.config.models import LOCAL
from jobdash.errors import UsageError
from jobdash.features.logs.layout import NO_METRICS, ranking_json, ranking_table
from jobdash.features.logs.ranking import rank
from jobdash.features.why.details import read_details
from jobdash.features.why.diagnosis import diagnose
from jobdash.features.why.layout import (
    details_json,
    diagnosis_json,
    render_details,
    render_diagnosis,
    render_report,
    report_json,
)
from jobdash.features.why.report import read_report
from jobdash.model.job import Job, Selection
from jobdash.model.resources import Partition
from jobdash.model.text import one_line, plural, printable
from jobdash.present.capacity import render_capacity, render_gpu_users
from jobdash.present.columns import plain_columns, render_columns
from jobdash.present.json_fields import partition_json
from jobdash.present.starts import render_maintenance, render_starts, starts_json
from jobdash.together import each_together

_MOST_COLUMNS = 8


@click.command(epilog="\b\nExample:\n  jobdash show hpc:4711_3 --json")
@click.argument("refs", nargs=-1, required=True, metavar="REF...")
@click.option("--script", is_flag=True, help="Print its script or submit description instead.")
@json_option
@with_fleet
async def show(fleet: Fleet, refs: tuple[str, ...], script: bool, as_json: bool) -> None:
    """Show a job's or group's details, usage and attempts."""
    if script and refs[1:]:
        raise UsageError("--script prints one script. Give one ref.")
    chosen = await fleet.resolve_all(refs)
    if script:
        [(cluster, selection)] = chosen
        found = await cluster.script(selection.jobs[0])
        doubt = "" if found.exact else ", which may have changed"
        err.print(one_line(f"From {found.source}{doubt}:"))
        click.echo(printable(found.text) if out.is_terminal else found.text, nl=False)
        return
    reads = await each_together(read_details(*each, with_trackers=not as_json) for each in chosen)
    for (cluster, selection), read in zip(chosen, reads, strict=True):
        if chosen[1:] and not as_json:
            _print_heading(selection)
        details = read.result()
        if details.usage_error:
            of = f" of {selection.ref}" if chosen[1:] else ""
            warn(f"The usage{of} is not known. {details.usage_error}")
        if as_json:
            print_json(details_json(details))
        else:
            out.print(render_details(details, cluster.now()))


@click.command(epilog="\b\nExample:\n  jobdash why hpc:4711")
@takes_targets
@json_option
@with_fleet
async def why(fleet: Fleet, refs: tuple[str, ...], filter_text: str | None, as_json: bool) -> int:
    """Say why a job waits or failed, and what to do. Many failures are sorted by cause."""
    chosen, status = await _subjects(fleet, refs, filter_text, "explain", as_json)
    diagnoses = await each_together(diagnose(*each) for each in chosen)
    for (_, selection), diagnosis in zip(chosen, diagnoses, strict=True):
        if as_json:
            print_json(diagnosis_json(selection, diagnosis.result()))
            continue
        if chosen[1:]:
            _print_heading(selection)
        out.print(render_diagnosis(diagnosis.result()))
    return status


@click.command(epilog="\b\nExample:\n  jobdash report hpc:4711")
@takes_targets
@json_option
@with_fleet
async def report(
    fleet: Fleet, refs: tuple[str, ...], filter_text: str | None, as_json: bool
) -> int:
    """Show what a job, group or series used, and what to ask for next time."""
    chosen, status = await _subjects(fleet, refs, filter_text, "report on", as_json)
    reports = await each_together(read_report(*each) for each in chosen)
    for (_, selection), used in zip(chosen, reports, strict=True):
        if as_json:
            print_json(report_json(used.result()))
            continue
        if chosen[1:]:
            _print_heading(selection)
        out.print(render_report(used.result()))
    return status


def _print_heading(selection: Selection) -> None:
    out.rule(Text(selection.ref if selection.id else selection.cluster), align="left")


async def _subjects(
    fleet: Fleet, refs: Sequence[str], filter_text: str | None, verb: str, as_json: bool
) -> tuple[list[tuple[Cluster, Selection]], int]:
    if refs and filter_text is None:  # Their order is kept, even across clusters.
        return await fleet.resolve_all(refs), 0
    chosen, status = await choose_to_read(fleet, refs, filter_text, verb)
    if as_json and chosen[1:]:
        names = " and ".join(cluster.name for cluster, _ in chosen)
        raise UsageError(f"The filter matches jobs on {names}. For JSON, add cluster:NAME to it.")
    return chosen, status


@click.command(epilog="\b\nExamples:\n  jobdash free --who\n  jobdash free --gpus a100:2 --time 8h")
@resource_options("submit")
@click.option("--who", is_flag=True, help="Also who holds and awaits the GPUs, and until when.")
@click.option("--all", "hidden", is_flag=True, help="Also the partitions that the site hides.")
@json_option
@with_fleet
async def free(fleet: Fleet, who: bool, hidden: bool, as_json: bool, **request: str | None) -> int:
    """Show the idle CPUs, memory and GPUs of each partition or pool. * marks the default.

    Given a request, such as --gpus or --time, estimate when that job would start in each.
    """
    if typed := {name: text for name, text in request.items() if text is not None}:
        if who:
            raise UsageError("--who lists the GPUs' users, and takes no request. Leave one out.")
        return await _print_starts(fleet, typed, hidden, as_json)

    async def look(cluster: Cluster) -> tuple[list[Partition], list[GpuUser] | None, Text]:
        partitions = await cluster.capacity(hidden=hidden)
        has_gpus = any(each.gpus for each in partitions)
        users = await cluster.gpu_users() if who and has_gpus else None
        coming = () if as_json else await read_maintenance(cluster)
        return partitions, users, render_maintenance(cluster, coming)

    listed, failures = await fleet.each(look)
    listed = [each for each in listed if each[0].name != LOCAL or fleet.only_local]
    if as_json:
        print_json(
            [
                {"cluster": cluster.name} | partition_json(each, (users or []) if who else None)
                for cluster, (partitions, users, _) in listed
                for each in partitions
            ]
        )
    else:
        for number, (cluster, (partitions, users, maintenance)) in enumerate(listed):
            out.print(("\n" if number else "") + f"{cluster.name} ({cluster.kind})", style="bold")
            out.print(render_capacity(partitions, out.width if out.is_terminal else 200))
            if maintenance:
                out.print(maintenance)
            if users is not None:
                out.print("", render_gpu_users(users, cluster.now()), sep="\n")
    return warn_unreachable(failures)


async def _print_starts(
    fleet: Fleet, typed: dict[str, str], everything: bool, as_json: bool
) -> int:
    estimates, failures = await estimate_starts(fleet, typed, hidden=everything)
    if as_json:
        print_json(starts_json(estimates))
    elif estimates:
        out.print(render_starts(estimates, out.width if out.is_terminal else None, everything))
    return warn_unreachable(failures)


@click.command(epilog="\b\nExample:\n  jobdash metrics hpc:4711 hpc:4730 --sort val_acc --best")
@takes_targets
@click.option("--sort", metavar="NAME", help="The figure to rank by, the best first.")
@click.option("--best", is_flag=True, help="Rank by each job's best value, not its latest.")
@json_option
@with_fleet
async def metrics(
    fleet: Fleet,
    refs: tuple[str, ...],
    filter_text: str | None,
    sort: str | None,
    best: bool,
    as_json: bool,
) -> int:
    """Rank jobs by the figures in their logs, such as loss=0.41. A failed job is never best."""
    chosen, status = await choose_to_read(fleet, refs, filter_text, "rank")
    jobs: dict[Cluster, list[Job]] = {}
    for cluster, selection in chosen:
        jobs.setdefault(cluster, []).extend(selection.jobs)
    ranking = (await rank(jobs)).sorted_by(sort, best_values=best)
    if best and (sampled := sum(row.sampled for row in ranking.rows)):
        warn(f"Only samples of {plural(sampled, 'long log')} were read, so a best may be missed.")
    for note in ranking.notes:
        warn(note)
    if as_json:
        print_json(ranking_json(ranking))
    elif not ranking.names:
        warn(NO_METRICS)
    elif out.is_terminal:
        out.print(render_columns(*ranking_table(ranking, max(2, (out.width - 40) // 12))))
    else:
        click.echo(plain_columns(*ranking_table(ranking, _MOST_COLUMNS)))
    return status
