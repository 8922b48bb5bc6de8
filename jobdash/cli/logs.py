"""`logs`: print, follow or search a job's log."""

import sys
from collections.abc import Sequence

import click

from jobdash.cli.common.log_printer import log_printer
from jobdash.cli.common.runtime import err, warn, with_fleet
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.logs.grep import BOTH_STREAMS, Match, grep_logs
from jobdash.features.logs.tail import Tail, end_of_stderr
from jobdash.features.notify.wording import describe_ending, describe_failure, read_findings
from jobdash.features.why.findings import failure_order, failures
from jobdash.model.job import Job, Stream
from jobdash.model.text import one_line, printable


@click.command(
    epilog="\b\nExamples:\n  jobdash logs hpc:4711 -f\n  jobdash logs hpc:4711 --grep 'NaN|Error'"
)
@click.argument("ref")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="Only the last N lines.")
@click.option("--stderr", is_flag=True, help="The job's stderr instead of its stdout.")
@click.option("--events", is_flag=True, help="The scheduler's event log, where it keeps one.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="An earlier attempt; 1 is the first."
)
@click.option(
    "--grep",
    metavar="PATTERN",
    help="Only the lines that match, in stdout and stderr of each task.",
)
@click.option("-i", "--ignore-case", is_flag=True, help="With --grep: upper case matches lower.")
@with_fleet
async def command(
    fleet: Fleet,
    ref: str,
    follow: bool,
    lines: int | None,
    stderr: bool,
    events: bool,
    attempt: int | None,
    grep: str | None,
    ignore_case: bool,
) -> int:
    """Print a job's log.

    For an array, cluster, DAG or run, each line starts with its task's id. If the job fails, -f
    ends with the last lines of its stderr and its error.
    """
    if stderr and events:
        raise UsageError("--stderr and --events name different logs. Give one of them.")
    if grep is not None and (follow or lines is not None):
        raise UsageError("--grep searches whole logs, once. Leave out -f and -n, or pipe to grep.")
    if ignore_case and grep is None:
        raise UsageError("-i applies to a search. Add --grep PATTERN.")
    stream = Stream.STDERR if stderr else Stream.EVENTS if events else Stream.STDOUT
    cluster, selection = await fleet.resolve(ref)
    tail = Tail(cluster, selection, stream, attempt)
    if grep is not None:
        streams = [stream] if stderr or events else BOTH_STREAMS
        has_labels = tail.several or selection.is_group
        return await _print_matches(cluster, tail.jobs, grep, streams, ignore_case, has_labels)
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


async def _print_matches(
    cluster: Cluster,
    jobs: Sequence[Job],
    pattern: str,
    streams: Sequence[Stream],
    ignore_case: bool,
    has_labels: bool,
) -> int:
    """Print the matching lines. As with grep, the exit status is 1 if there are none."""
    has_matched = False

    def show(match: Match) -> None:
        nonlocal has_matched
        has_matched = True
        sys.stdout.write(f"{match.label}| {match.line}\n" if has_labels else f"{match.line}\n")

    notes = await grep_logs(cluster, jobs, pattern, show, streams=streams, ignore_case=ignore_case)
    sys.stdout.flush()
    for note in notes:
        warn(note)
    return 0 if has_matched else 1
