"""`jobdash ls`."""

import click
from rich.style import Style

from jobdash.cli.common.runtime import (
    err,
    json_option,
    out,
    print_json,
    warn,
    warn_unreachable,
    with_fleet,
)
from jobdash.cluster.attempts import task_order
from jobdash.cluster.fleet import Fleet
from jobdash.config.load import no_cluster_yet
from jobdash.model.chains import Chains, in_chain_order
from jobdash.model.job import Job
from jobdash.model.names import name_beside
from jobdash.model.text import one_line
from jobdash.model.units import parse_duration
from jobdash.present.columns import Cell, plain, plain_columns
from jobdash.present.json_fields import job_json
from jobdash.present.labels import (
    COLOURS,
    GLYPHS,
    clock,
    gpu_label,
    limit_label,
    note_with_start,
    requeue_mark,
    state_word,
    totals,
)

_HEADER = ("JOB", "NAME", "STATE", "TIME", "GPUS", "NOTE")
_GPUS = _HEADER.index("GPUS")


@click.command(epilog="\b\nExample:\n  jobdash ls sweep state:failed --json")
@click.argument("words", nargs=-1, metavar="[FILTER]")
@click.option("--history", metavar="TIME", help="How far back to list ended jobs, such as 7d.")
@json_option
@with_fleet
async def command(fleet: Fleet, words: tuple[str, ...], history: str | None, as_json: bool) -> int:
    """List the jobs of all clusters, oldest first, and each under any that it waits for.

    FILTER has words to find in a name, label or id, and state: cluster: name: label: owner: user:
    partition: qos: gpu: cause:.
    All terms must match; a,b means either, and !term the opposite. user:NAME lists the jobs of
    another user too, if the site shows them.
    """
    wanted = fleet.parse_filter(" ".join(words))
    window = parse_duration(history) if history else None

    answers, failures = await fleet.each(
        lambda cluster: fleet.matching_jobs(cluster, wanted, window, on_notice=warn)
    )
    partial = {cluster.name: error for cluster, (_, error) in answers if error}
    # Another user's jobs are not among those that the cluster has polled.
    chains = {
        cluster: Chains(some) if wanted.users else cluster.chains.polled()
        for cluster, (some, _) in answers
    }
    listed = [(cluster, _in_order(some, chains[cluster])) for cluster, (some, _) in answers]
    jobs = [job for _, some in listed for job in some]
    if as_json:
        print_json([job_json(job) for job in jobs])
    elif jobs:
        terminal = out.is_terminal
        rows = [
            _row(job, chains[cluster], cluster.now(), terminal)
            for cluster, some in listed
            for job in some
        ]
        click.echo(_table(rows), color=True)
        if terminal and len(jobs) > 1:
            err.print(totals(jobs))
    elif not failures:
        click.echo("No job matches the filter." if wanted else _no_jobs(fleet), err=True)
    return warn_unreachable(failures | partial)


def _in_order(jobs: list[Job], chains: Chains) -> list[Job]:
    """Sort jobs oldest first, keeping each group and each chain together."""
    first: dict[str, float] = {}
    for job in jobs:
        first[job.family] = min(job.submitted or 0, first.get(job.family, float("inf")))
    families = sorted(first, key=lambda family: (first[family], len(family), family))
    if awaits := chains.between_families():
        families = in_chain_order(families, awaits)
    place = {family: at for at, family in enumerate(families)}
    return sorted(jobs, key=lambda job: (place[job.family], task_order(job)))


def _row(job: Job, chains: Chains, now: float, with_glyph: bool) -> list[Cell]:
    state = state_word(job) + requeue_mark(job.requeues)
    if with_glyph:
        state = f"{GLYPHS[job.state]} {state}"
    tasks = f"{job.count:,} tasks" if job.count > 1 else ""
    why = chains.describe_wait(job) or note_with_start(job, now)
    limit = limit_label(job.max_running) if job.spans and job.active else ""
    return [
        one_line(job.shown_ref),
        one_line(name_beside(job.shown_id, job.title)) or "-",
        (state, COLOURS[job.state]),
        clock(job.total_elapsed(now)) or "-",
        gpu_label(job.gpus, job.gpu_model) or "-",
        ", ".join(filter(None, (tasks, limit, why))),
    ]


def _table(rows: list[list[Cell]]) -> str:
    header: list[Cell] = [(title, "bold") for title in _HEADER]
    if all(row[_GPUS] == "-" for row in rows):
        for row in (header, *rows):
            del row[_GPUS]
    # The old console of Windows would show the escape sequences.
    coloured = out.color_system and not (out.no_color or out.legacy_windows)
    return plain_columns(header, rows, _coloured if coloured else plain)


def _coloured(cell: Cell) -> str:
    return cell if isinstance(cell, str) else Style.parse(cell[1]).render(cell[0])


def _no_jobs(fleet: Fleet) -> str:
    if fleet.only_local:
        return no_cluster_yet()
    return "No jobs are queued, and none ended lately. `--history 7d` looks further back."
