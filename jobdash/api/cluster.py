"""`connect`, and the `Cluster` that it returns."""

import atexit
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, Self, Unpack

from jobdash.api.executor import ClusterExecutor
from jobdash.api.loop import Loop
from jobdash.api.run import WARNINGS, Run
from jobdash.api.types import AnyPath, Job, Settings, public_job
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.matlab.work import local_script
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.inputs import at_most, combinations
from jobdash.features.runs.listing import require_run
from jobdash.features.runs.request import Request, check_setting_names
from jobdash.features.runs.work.command_line import Command
from jobdash.features.runs.work.pickled import LiveFunction, Version, python_version
from jobdash.features.runs.work.program import Call, Work
from jobdash.features.runs.work.typed_paths import as_argument
from jobdash.options import Options


class Cluster:
    """A connection to one cluster, made by `connect`. Closing it leaves the jobs running."""

    def __init__(self, name: str | None, options: Options) -> None:
        self._fleet = Fleet.on_terminal(options)
        self._loop = Loop()
        atexit.register(self.close)
        try:
            self._core = self._loop.call(self._fleet.cluster(name))
            self._loop.call(self._core.connect())
        except BaseException:
            self.close()
            raise
        self.name = self._core.name
        self._loop.on_user_call = self._core.allow_login

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<jobdash.Cluster {self.name}>"

    def close(self) -> None:
        atexit.unregister(self.close)
        self._loop.close(self._fleet.close)

    def jobs(self, filter: str = "") -> list[Job]:
        """Return the jobs that `jobdash ls FILTER` would list."""
        wanted = self._fleet.parse_filter(filter)
        jobs, error = self._loop.call(self._fleet.matching_jobs(self._core, wanted))
        if error:
            raise error
        return [public_job(job) for job in jobs]

    def submit(
        self,
        work: Callable[..., Any] | str | Sequence[AnyPath] | os.PathLike[str],
        /,
        *args: Any,
        **settings: Unpack[Settings],
    ) -> Run:
        """Submit one job: a function, a script or submit file, a command, or a line of shell."""
        check_setting_names(settings)
        if callable(work):
            return self._start(self._pack(settings, [work], [(args, {})]), settings)
        more = list(map(as_argument, args))
        if isinstance(work, os.PathLike) or (isinstance(work, str) and os.path.isfile(work)):
            return self._start(local_script(Path(work), more), settings)
        words = ["sh", "-c", work, "sh"] if isinstance(work, str) else list(map(as_argument, work))
        return self._start(Command([*words, *more]), settings)

    def map(
        self,
        function: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        grid: Mapping[str, Iterable[Any]] | None = None,
        **settings: Unpack[Settings],
    ) -> Run:
        """Submit a job for each call, like the built-in `map`. It does not wait for them.

        With `grid`, each call is made for every combination of those keyword arguments.
        """
        check_setting_names(settings)
        rows = at_most(zip(*iterables, strict=False)) if iterables or not grid else [()]
        calls: list[Call] = at_most(product(rows, combinations(grid or {})))
        if not calls:
            raise UsageError("There are no inputs to map over. Pass at least one.")
        return self._start(self._pack(settings, [function], calls), settings)

    def run(self, name: str) -> Run:
        """Return an existing run by its name or ref, wherever it was submitted from."""
        found = self._loop.call(require_run(self._core, name.removeprefix(f"{self.name}:")))
        return Run(self._loop, self._core, found.name)

    def executor(self, **settings: Unpack[Settings]) -> concurrent.futures.Executor:
        """Return an executor whose calls run as jobs.

        Calls that are submitted together become one run, which is deleted if all succeed.
        """
        check_setting_names(settings)
        return ClusterExecutor(self._loop, self._core, partial(self._pack, settings), settings)

    @cached_property
    def _python(self) -> Version | None:
        return self._loop.call(python_version(self._core))

    def _pack(
        self, settings: Settings, functions: Sequence[Callable[..., Any]], calls: Sequence[Call]
    ) -> Work:
        if settings.get("project"):  # Its environment may bring another Python.
            return LiveFunction(functions, calls, None, in_project=True)
        return LiveFunction(functions, calls, self._python)

    def _start(self, work: Work, settings: Settings) -> Run:
        name = self._loop.call(submit_run(self._core, Request.of(work, **settings), WARNINGS))
        return Run(self._loop, self._core, name)


def connect(
    name: str | None = None,
    *,
    host: str | None = None,
    config: AnyPath | None = None,
    ssh_config: AnyPath | None = None,
    read_only: bool = False,
) -> Cluster:
    """Log in to the cluster called `name` in the config. With only one, `name` is optional.

    The keywords are the command line's `-H`, `--config`, `-F` and `--read-only`.
    """
    options = Options(
        config=None if config is None else Path(config),
        hosts=(host,) if host else (),
        ssh_config=None if ssh_config is None else Path(ssh_config),
        read_only=read_only,
    )
    return Cluster(name, options)
