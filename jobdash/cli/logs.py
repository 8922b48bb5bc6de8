"""`logs`: print or follow a job's log."""

import click

from jobdash.cli.common.following import log_printer
from jobdash.cli.common.runtime import err, with_fleet
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.logs.tail import Tail, end_of_stderr
from jobdash.features.notify.wording import describe_ending, describe_failure, read_findings
from jobdash.features.why.findings import failure_order, failures
from jobdash.model.job import Stream
from jobdash.model.text import one_line, printable


@click.command(epilog="\b\nExample:\n  jobdash logs hpc:4711 -f")
@click.argument("ref")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="Only the last N lines.")
@click.option("--stderr", is_flag=True, help="The job's stderr instead of its stdout.")
@click.option("--events", is_flag=True, help="The scheduler's event log, where it keeps one.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="An earlier attempt; 1 is the first."
)
@with_fleet
async def command(
    fleet: Fleet,
    ref: str,
    follow: bool,
    lines: int | None,
    stderr: bool,
    events: bool,
    attempt: int | None,
) -> int:
    """Print a job's log.

    For an array, cluster, DAG or run, each line starts with its task's id. If the job fails, -f
    ends with the last lines of its stderr and its error.
    """
    if stderr and events:
        raise UsageError("--stderr and --events name different logs. Give one of them.")
    stream = Stream.STDERR if stderr else Stream.EVENTS if events else Stream.STDOUT
    cluster, selection = await fleet.resolve(ref)
    tail = Tail(cluster, selection, stream, attempt)
    printer = log_printer()
    await tail.print(printer, lines, follow=follow)
    if follow and (failed := failures(tail.jobs)):
        job = min(failed, key=failure_order)
        if stream is Stream.STDOUT and (last_lines := await end_of_stderr(cluster, job)):
            err.print(f"── the end of {one_line(job.shown_ref)}'s stderr", style="dim")
            err.print(printable("\n".join(last_lines)))
        finding = (await read_findings(cluster, [job])).get(job.id)
        if tail.several:
            told = describe_failure(job, finding)
        else:
            told = f"{selection.ref}: {describe_ending(job, finding)}"
        printer.warn(f"{told.rstrip('.')}. See `jobdash why {selection.words}`.")
    return 1 if printer.report_absences(selection.ref) else 0
