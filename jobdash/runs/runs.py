"""The operations on runs."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote

from jobdash.context import ClusterContext
from jobdash.model.job import Job
from jobdash.runs import create
from jobdash.runs.archive import OnProgress
from jobdash.runs.folders import RunFolders
from jobdash.runs.manifest import StoredRun
from jobdash.runs.matlab.values import SavedValues, collect_error, save_values
from jobdash.runs.request import Request
from jobdash.runs.restarter import RunRestarter
from jobdash.runs.results import Value, read_values
from jobdash.runs.run_files import FetchScope, fetch_scope, measure_runs
from jobdash.runs.status import RunStatus, read_statuses, slots_of
from jobdash.schedulers.protocol import Restarter

_VERSION = 'import sys; print("jobdash-python", *sys.version_info[:2])'


class Runs:
    """Submits and reads the runs of one cluster."""

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._folders = RunFolders(context)

    async def start(
        self,
        request: Request,
        on_progress: OnProgress | None = None,
        on_note: Callable[[str], None] = lambda note: None,
    ) -> str:
        """Submit a new run, and return its name."""
        self._context.require_writable("submit")
        draft = await create.draft(self._context, request)
        await create.start(self._context, draft, on_progress, on_note)
        return draft.run.name

    async def describe(self, request: Request) -> str:
        """What `start` would send."""
        return await create.describe(self._context, await create.draft(self._context, request))

    async def find(self, name: str) -> StoredRun | None:
        return await self._folders.find(name)

    async def require(self, name: str) -> StoredRun:
        return await self._folders.require(name)

    async def records(self, name: str, *, named: bool = False) -> list[Job]:
        """Every attempt of the run's jobs; none if there is no such run.

        If the user has `named` it, one that has no jobs is an error that says why.
        """
        run = await self.find(name)
        if run is None:
            return []
        if named:
            run.require_sent(self._context.name)
        status = await self.status(run)
        status.require_in_sight(self._context.name)
        return status.jobs

    async def status(self, run: StoredRun) -> RunStatus:
        return (await read_statuses(self._context, [run]))[0]

    async def survey(self) -> tuple[list[RunStatus], list[str]]:
        """Every run, oldest first, and a message for each that cannot be read or followed."""
        runs, problems = await self._folders.all()
        statuses = await read_statuses(self._context, runs)
        return statuses, problems + [
            f"{self._context.name}:{each.run.name} has not ended. {each.out_of_sight}"
            for each in statuses
            if each.out_of_sight
        ]

    def restarter(self, name: str) -> Restarter:
        return RunRestarter(self._context, name)

    async def fetch_scope(self, jobs: Sequence[Job], siblings: Sequence[Job]) -> FetchScope:
        """Return what a fetch of these jobs takes from their runs, given the runs' other jobs."""
        found = [await self.find(name) for name in {job.run for job in jobs if job.run}]
        some_slots: dict[str, set[int]] = {job.run: set() for job in siblings if job.run}
        for job in jobs:
            if job.run in some_slots:
                some_slots[job.run].update(slots_of(job))
        return await fetch_scope(self._context.shell, [run for run in found if run], some_slots)

    async def sizes(self, runs: Sequence[StoredRun]) -> list[int]:
        """Return the bytes in each run's folder."""
        return await measure_runs(self._context.shell, runs)

    async def values(
        self, run: StoredRun, numbers: Sequence[int] | None = None, *, pickles: bool = False
    ) -> list[Value]:
        """In input order, in one round trip."""
        run.require_sent(self._context.name)
        return await read_values(self._context, run, numbers, pickles)

    async def save_values(self, run: StoredRun, file: Path, *, collected: bool) -> SavedValues:
        run.require_sent(self._context.name)
        return await save_values(self._context, run, file, collected=collected)

    async def collect_error(self, run: StoredRun) -> str:
        return await collect_error(self._context, run)

    async def python_version(self) -> tuple[int, int] | None:
        """Of the Python that jobs will use, if the login node can run it."""
        config = self._context.config
        script = f"{config.job_setup or ':'}\n{config.python} -c {quote(_VERSION)}"
        shell = '"$(command -v bash || echo sh)"'
        for flags in ("-c", "-lc") if config.job_setup else ("-c",):
            done = await self._context.shell.run(f"{shell} {flags} {quote(script)}")
            match = re.search(r"jobdash-python (\d+) (\d+)", done.text)
            if match and "not found" not in done.stderr:
                return int(match[1]), int(match[2])
        return None
