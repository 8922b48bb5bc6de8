"""Fetching from one cluster: first a plan to look at, then the transfer."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from jobdash.context import ClusterContext
from jobdash.errors import UnreachableError
from jobdash.fetch.destination import Destination
from jobdash.fetch.plan import FetchPlan, FetchProgress, FetchResult
from jobdash.fetch.planner import make_plan
from jobdash.fetch.transfer import Transfer
from jobdash.logs.file_stats import Entry
from jobdash.logs.reader import LogReader
from jobdash.model.job import Job, Selection
from jobdash.model.text import plural

_REPORT_SECONDS = 0.2
_RATE_SAMPLES = 25


class Fetcher:
    """Plans and carries out the fetches from one cluster."""

    def __init__(self, context: ClusterContext, logs: LogReader) -> None:
        self._context = context
        self._logs = logs

    async def plan(
        self,
        selection: Selection,
        *,
        to: Path | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        declared: Sequence[str] = (),
        others: Sequence[Job] = (),
        unwanted: Callable[[Entry], bool] = lambda entry: False,
    ) -> FetchPlan:
        """The logs, the declared outputs, and what was written in the work folder meanwhile.

        What is known to belong to the `others` is left out, and so is what is `unwanted`.
        """
        return await make_plan(
            self._context, self._logs, selection, to, include, exclude, declared, others, unwanted
        )

    async def fetch(
        self, plan: FetchPlan, on_progress: Callable[[FetchProgress], None] | None = None
    ) -> FetchResult:
        """However it ends, cancelling included, each file under its final name is whole."""
        folder = await asyncio.to_thread(Destination, plan)
        needed = await asyncio.to_thread(folder.prepare)
        transfer = Transfer(self._context.shell, folder)
        total = sum(file.size for file in needed)
        samples = deque([(time.monotonic(), 0)], maxlen=_RATE_SAMPLES)
        moving = asyncio.create_task(transfer.move(needed))
        try:
            while not moving.done():
                await asyncio.wait([moving], timeout=_REPORT_SECONDS)
                (then, before), now, done = samples[0], time.monotonic(), transfer.done_bytes
                samples.append((now, done))
                if on_progress:
                    rate = (done - before) / max(now - then, 1e-3)
                    on_progress(FetchProgress(done, max(total, done), rate))
            moving.result()
        except UnreachableError as error:
            came = plural(folder.result().fetched, "file")
            raise type(error)(
                f"{error} {came} of {len(needed):,} arrived; the next fetch brings the rest."
            ) from None
        finally:
            moving.cancel()
            await asyncio.gather(moving, return_exceptions=True)
            await asyncio.to_thread(folder.close)
        return folder.result()
