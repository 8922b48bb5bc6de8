"""`wait`: block until jobs end, with retries and a fetch if asked."""

import asyncio
import time
from collections.abc import Sequence

import click
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn

from jobdash.cli.common.progress import progress_bar
from jobdash.cli.common.runtime import err, with_fleet
from jobdash.cli.common.targets import choose_to_read, takes_targets
from jobdash.cli.fetch import fetch_all
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.features.notify.wording import summarize_ending
from jobdash.features.restart.layout import describe_change
from jobdash.features.restart.planner import RestartPlan
from jobdash.features.restart.retry import is_blocked, wait_and_retry
from jobdash.model.actions import Outcome
from jobdash.model.job import Selection, State, overall_state, tally
from jobdash.model.units import format_duration, parse_duration
from jobdash.model.words import describe_counts
from jobdash.present.labels import describe_outcomes

_TIMED_OUT = 124
"""The exit status of timeout(1)."""


@click.command(epilog="\b\nExample:\n  jobdash wait hpc:4711 --retries 2 --fetch")
@takes_targets
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Restart what fails, up to N times, with more memory or time where that was the cause.",
)
@click.option("--fetch", is_flag=True, help="Fetch the results at the end.")
@click.option(
    "--timeout",
    metavar="TIME",
    help=f"Stop waiting after this long, like 90s or 2h, and exit {_TIMED_OUT}. The jobs go on.",
)
@with_fleet
async def command(
    fleet: Fleet,
    refs: tuple[str, ...],
    filter_text: str | None,
    retries: int,
    fetch: bool,
    timeout: str | None,
) -> int:
    """Wait until jobs end. The exit status is 0 only if all succeeded.

    Ctrl-C stops the waiting, not the jobs.
    """
    seconds = None if timeout is None else parse_duration(timeout)
    chosen, status = await choose_to_read(fleet, refs, filter_text, "wait for")
    targets = [(cluster, selection.id or selection) for cluster, selection in chosen]
    ended = await wait_with_progress(targets, retries, seconds)
    if len(ended) < len(targets):
        return _TIMED_OUT
    ok = all(overall_state(selection.jobs) is State.COMPLETED for selection in ended)
    if fetch:
        clusters = (cluster for cluster, _ in targets)
        ok &= await fetch_all(list(zip(clusters, ended, strict=True)))
    return status or (0 if ok else 1)


async def wait_with_progress(
    targets: Sequence[tuple[Cluster, str | Selection]],
    retries: int | None,
    timeout: int | None = None,
) -> list[Selection]:
    """Wait for the targets with a progress bar each, then print how each one ended.

    Return those that ended within `timeout` seconds.
    """
    progress = progress_bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[counts]}", markup=False),
        refresh_per_second=2,
    )

    async def wait(cluster: Cluster, id: str | Selection) -> Selection | None:
        ref = f"{cluster.name}:{id}" if isinstance(id, str) else id.ref
        bar, standing = progress.add_task(ref, counts=""), f"{cluster.name} has not answered"

        def show(selection: Selection) -> None:
            nonlocal standing
            standing = describe_counts(selection.jobs)
            progress.update(
                bar,
                total=tally(selection.jobs).total(),
                completed=sum(job.count for job in selection.jobs if not job.unsettled),
                counts=standing,
            )

        try:
            return await wait_and_retry(
                cluster,
                id,
                retries=retries,
                timeout=None if timeout is None else began + timeout - time.monotonic(),
                on_progress=show,
                on_restart=on_restart,
            )
        except TimeoutError:
            if timeout is None:
                raise
            late.append(
                f"{ref} has not ended after {format_duration(timeout)} ({standing}). It goes on."
            )
            return None

    def on_restart(plan: RestartPlan, outcomes: list[Outcome]) -> None:
        restarts.append(plan)
        _tell_restart(plan, outcomes)

    late: list[str] = []
    restarts: list[RestartPlan] = []
    began = time.monotonic()
    with progress:
        waited = await asyncio.gather(*(wait(cluster, id) for cluster, id in targets))
        while restarts:  # A target that one of them had blocked may go on now.
            restarts.clear()
            blocked = [at for at, each in enumerate(waited) if each and is_blocked(each)]
            again = await asyncio.gather(*(wait(*targets[at]) for at in blocked))
            for at, selection in zip(blocked, again, strict=True):
                waited[at] = selection
    ended = [selection for selection in waited if selection]
    for line in (*map(_summary, ended), *late):
        err.print(line)
    return ended


def _tell_restart(plan: RestartPlan, outcomes: list[Outcome]) -> None:
    """Print what a retry restarted, and with which new resources."""
    for step in plan.steps:
        ids = {job.id for job in step.jobs}
        change = describe_change(step.jobs, step.amendment.resources)
        for line in describe_outcomes("restarted", [o for o in outcomes if o.job.id in ids]):
            err.print(f"{line} ({change})" if change else line)


def _summary(selection: Selection) -> str:
    """Return one line that says how the jobs ended."""
    how, why = summarize_ending(selection.jobs, as_group=selection.is_group)
    if overall_state(selection.jobs) is State.COMPLETED:
        return f"{selection.ref}: {how}."
    why = f" ({why})" if why else ""
    return f"{selection.ref}: {how}{why}. See `jobdash why {selection.words}`."
