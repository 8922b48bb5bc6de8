"""Following a run on the terminal until it ends, for `run`, and for `--follow` of a restart."""

import asyncio
import sys
from collections.abc import Collection
from typing import TextIO

from jobdash.cli.common.runtime import err, out, warn
from jobdash.cluster.cluster import Cluster
from jobdash.features.logs.tail import Printer
from jobdash.features.notify.follow import follow_to_the_end
from jobdash.model.job import Attempt
from jobdash.model.text import printable


def log_printer() -> Printer:
    """Return a printer of jobs' logs to this command's stdout and stderr."""
    is_terminal = sys.stdout.isatty() and not out.is_dumb_terminal
    return Printer(
        lambda text: _write(sys.stdout, text),
        warn,
        is_terminal=is_terminal,
        colour=is_terminal and not out.no_color,
        write_stderr=lambda text: _write(sys.stderr, text),
    )


async def follow_jobs(cluster: Cluster, id: str, known: Collection[Attempt] = ()) -> int:
    """Print the logs and the outcome of a job or run, and return the exit status."""
    printer, ref = log_printer(), f"{cluster.name}:{id}"

    def say(sentence: str) -> None:
        printer.clear()
        err.print(printable(sentence), style="bold")

    try:
        return 0 if await follow_to_the_end(cluster, id, printer, say, known) else 1
    except asyncio.CancelledError:
        say(f"\n{ref} goes on. `jobdash logs {ref} -f` follows it; `jobdash cancel {ref}` ends it.")
        raise


def _write(stream: TextIO, text: str) -> None:
    stream.buffer.write(text.encode(stream.encoding, "replace"))
    stream.buffer.flush()
