"""Following a run on the terminal until it ends, for `run`, and for `--follow` of a restart."""

import asyncio
from collections.abc import Collection

from jobdash.cli.common.log_printer import log_printer
from jobdash.cli.common.runtime import err
from jobdash.cluster.cluster import Cluster
from jobdash.features.notify.follow import follow_to_the_end
from jobdash.model.job import Attempt
from jobdash.model.text import printable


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
