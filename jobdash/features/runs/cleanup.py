"""Deleting runs safely: never while in use, and with unfetched files only if the user agrees."""

import asyncio
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders, list_outputs, measure_runs
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.cluster.run_folders.status import RunStatus, read_statuses
from jobdash.errors import JobdashError, UsageError
from jobdash.features.fetch.destination import never_fetched
from jobdash.features.fetch.job_files import is_below, name_below
from jobdash.features.project.unneeded import Unneeded, delete_unneeded, find_unneeded
from jobdash.features.runs.listing import ListedRun, runs_table
from jobdash.features.runs.results import Value
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.model.text import list_some, plural
from jobdash.model.units import format_size, parse_duration
from jobdash.remote.batch import Call, read_each
from jobdash.remote.file_stats import Entry
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_VALUE_FILE = re.compile(r"results/\d+\.(?:txt|json|mat|inexact|err|exc|\d+\.peak)")
_PICKLE_FILE = re.compile(r"results/\d+\.pkl")
_SCRIPT = ShellFile(__file__, "cleanup.sh")


@dataclass(frozen=True, slots=True)
class CleanPlan:
    """The runs that `clean` would delete, what would be lost with them, and why others stay."""

    runs: list[ListedRun]
    unfetched: dict[str, list[Entry]]
    """The files never downloaded to this machine, largest first, by `cluster:run_name`."""
    obstacles: list[str]
    unneeded: dict[Cluster, list[Unneeded]]
    """The environments and snapshots that no run will need."""
    notes: list[str]

    @property
    def summary(self) -> str:
        """What would be deleted, as in `2 runs and 1 environment (3 GB)`; empty if nothing."""
        unneeded = [each for some in self.unneeded.values() for each in some]
        counts = Counter(["run"] * len(self.runs) + [each.kind for each in unneeded])
        size = sum(run.size_bytes or 0 for run in self.runs) + sum(u.size_bytes for u in unneeded)
        *others, last = [plural(count, kind) for kind, count in counts.items()] or [""]
        named = f"{', '.join(others)} and {last}" if others else last
        return named and f"{named} ({format_size(size)})"

    @property
    def question(self) -> str:
        count = sum(map(len, self.unfetched.values()))
        loss = f", with {plural(count, 'file')} that you have not fetched" if count else ""
        return f"Delete {self.summary}{loss}?"

    def layout(self) -> Text:
        """Lay out the table of runs, and a line for each run that has unfetched files."""
        text = runs_table(self.runs) if self.runs else Text()
        for run in self.runs:
            if files := self.unfetched[run.ref]:
                size = format_size(sum(file.size for file in files))
                names = list_some(_names_in(run.status.run, files))
                text.append(f"\nNot fetched from {run.ref} ({size}): {names}")
        for cluster, unneeded in self.unneeded.items():
            for kind, alike in group_by(unneeded, lambda each: each.kind).items():
                size = format_size(sum(each.size_bytes for each in alike))
                text.append("\n" if text else "")
                text.append(f"No run needs {plural(len(alike), kind)} on {cluster.name} ({size}).")
        return text

    async def carry_out(self) -> None:
        for cluster, runs in group_by(self.runs, lambda run: run.cluster).items():
            await self._require_nothing_new(cluster, runs)
            await RunCleaner(cluster).delete([each.status.run for each in runs])
        for cluster, unneeded in self.unneeded.items():
            cluster.context.require_writable("delete an environment")
            await delete_unneeded(cluster.context, [each.path for each in unneeded])

    async def _require_nothing_new(self, cluster: Cluster, runs: Sequence[ListedRun]) -> None:
        """Raise if a file was written, as by `jobdash shell`, while the question was open."""
        unfetched = await _unfetched(cluster.context.shell, [each.status.run for each in runs])
        for run, files in zip(runs, unfetched, strict=True):
            if new := set(files).difference(self.unfetched[run.ref]):
                names = list_some(sorted(_names_in(run.status.run, list(new))))
                raise JobdashError(
                    f"No run on {cluster.name} was deleted, as {run.ref} has changed meanwhile: "
                    f"{names}. Fetch that, or run this again."
                )


async def plan_clean(chosen: Sequence[ListedRun], clusters: Sequence[Cluster]) -> CleanPlan:
    """Work out which of these runs may be deleted, and what no run on `clusters` then needs."""
    plan = CleanPlan([], {}, [], {}, [])
    for cluster, listed in group_by(chosen, lambda run: run.cluster).items():
        obstacles = await RunCleaner(cluster).obstacles([each.status for each in listed])
        plan.obstacles.extend(obstacles.values())
        free = [each for each in listed if each.status.run.name not in obstacles]
        runs = [each.status.run for each in free]
        sizes, unfetched = await asyncio.gather(
            measure_runs(cluster.context.shell, runs), _unfetched(cluster.context.shell, runs)
        )
        for run, size, files in zip(free, sizes, unfetched, strict=True):
            plan.runs.append(ListedRun(cluster, run.status, size))
            plan.unfetched[run.ref] = files
    # A host's schedulers share one folder.
    folders = {(await _remote_dir(each)): each for each in reversed(clusters)}
    for folder, cluster in folders.items():
        going = [r.status.run.name for r in plan.runs if await _remote_dir(r.cluster) == folder]
        for each in await find_unneeded(cluster.context, going):
            if each.has_new_files:
                plan.notes.append(f"{each.path} stays, as jobs wrote files in this shared folder.")
            else:
                plan.unneeded.setdefault(cluster, []).append(each)
    return plan


async def _remote_dir(cluster: Cluster) -> tuple[object, str]:
    return cluster.context.shell.host, await RunFolders(cluster.context).remote_dir()


def parse_age(text: str) -> int:
    """Parse `--older-than` into seconds. `30` and `1m` are refused: they seldom mean minutes."""
    word = text.strip().lower()
    if word.rstrip("smhdw") == "0":
        return 0
    if unclear := re.fullmatch(r"([\d.]+) *(m?)", word):
        number, other = unclear[1], "months" if unclear[2] else "days"
        raise UsageError(
            f"--older-than {text} could mean minutes or {other}. "
            f"Write it like {number}min, 12h, 30d or 4w."
        )
    return parse_duration(text)


def all_exact(values: Sequence[Value]) -> bool:
    """Tell whether every input succeeded and its value lost nothing in the conversion to JSON."""
    return all(value.succeeded and not value.inexact for value in values)


class RunCleaner:
    """Deletes one cluster's runs. Nothing else deletes a run, except to undo a failed submit."""

    def __init__(self, cluster: Cluster) -> None:
        self._context, self._on_host = cluster.context, cluster.on_host
        self._folders = RunFolders(cluster.context)

    async def delete(self, runs: Sequence[StoredRun]) -> None:
        """Delete runs that the user has agreed to lose. Refuses if any is in use right now."""
        self._context.require_writable("delete a run")
        statuses = await self._current(runs)
        if obstacles := await self.obstacles(statuses):
            raise JobdashError(" ".join(obstacles.values()))
        await self._folders.delete([each.run for each in statuses])

    async def delete_if_asked(
        self,
        run: StoredRun,
        values: Sequence[Value] = (),
        *,
        cut_short: bool = False,
        pickles: bool = False,
        collected: bool = False,
    ) -> str | None:
        """Apply `delete_on_success`, now that the user has the values. Return any warning.

        The run stays if one of `values` is missing or inexact.
        `cut_short` says that printing the values failed or altered them.
        `pickles` says that the user has the exact Python objects, not only their JSON.
        `collected` says that the user has the value of the run's `collect` function.
        """
        ref = f"{self._context.name}:{run.name}"
        if run.manifest.delete_on_success and cut_short:
            return f"{ref} was not deleted, as not all of its values came through."
        if not run.manifest.delete_on_success or self._context.read_only or not all_exact(values):
            return None
        statuses = await self._current([run])
        jobs = [job for each in statuses for job in each.latest().values()]
        if not jobs or any(job.state is not State.COMPLETED for job in jobs):
            return None
        (unfetched,) = await _unfetched(self._context.shell, [run])
        names = [
            name
            for name in _names_in(run, unfetched)
            if not (name.startswith("logs/") or _VALUE_FILE.fullmatch(name))
            and not (pickles and _PICKLE_FILE.fullmatch(name))
            and not (collected and name.startswith("results/collected."))
        ]
        if names:
            return (
                f"{ref} was not deleted, as its jobs wrote {list_some(names)}. "
                f"Run `jobdash fetch {ref}`, and then `jobdash clean {ref}`."
            )
        if obstacles := await self.obstacles(statuses):
            return obstacles[run.name]
        await self._folders.delete([run])
        return None

    async def _current(self, runs: Sequence[StoredRun]) -> list[RunStatus]:
        """Read the runs' statuses again. A run whose name has been reused since is left out."""
        wanted = {(run.name, run.manifest.created) for run in runs}
        found: Sequence[StoredRun | None]
        if len(runs) == 1:
            found = [await self._folders.find(runs[0].name)]
        else:
            found, _ = await self._folders.all()
        same = [run for run in found if run and (run.name, run.manifest.created) in wanted]
        return await read_statuses(self._context, same)

    async def obstacles(self, statuses: Sequence[RunStatus]) -> dict[str, str]:
        """Return, by name, why each run that is in use cannot be deleted."""
        obstacles = {}
        users = await self._jobs_inside([each.run for each in statuses if not each.active])
        for status in statuses:
            name = status.run.name
            ref = f"{self._context.name}:{name}"
            if status.other_queue_message:
                obstacles[name] = status.other_queue_message
            elif status.active:
                obstacles[name] = f"{ref} still has jobs. Wait, or `jobdash cancel {ref}` first."
            elif users[name]:
                obstacles[name] = (
                    f"{ref} was not deleted, as its folder is in use by {list_some(users[name])}. "
                    "Wait for that to end, or cancel it."
                )
        return obstacles

    async def _jobs_inside(self, runs: Sequence[StoredRun]) -> dict[str, list[str]]:
        """Return, by run name, unfinished jobs (`cluster:id`) that use its folder."""
        if not runs:
            return {}
        queues = await asyncio.gather(
            *(each.scheduler.queue.current() for each in await self._on_host())
        )
        uses = {
            (folder, f"{job.cluster}:{job.group or job.id}")
            for queue in queues
            for job in queue
            if job.active
            for folder in _folders_of(job)
        }
        # A job with `--in` takes its environment from the other run, wherever it works.
        active = {job.run for queue in queues for job in queue if job.active and job.run}
        for user in (await RunFolders(self._context).all())[0] if active else ():
            if user.name in active and user.manifest.launch and user.manifest.launch.other_run:
                uses.add((user.manifest.launch.other_run, f"{self._context.name}:{user.name}"))
        folders = list({*(run.path for run in runs), *(folder for folder, _ in uses)})
        real = await self._real_paths(folders) if uses else {}
        return {
            run.name: sorted({ref for at, ref in uses if is_below(f"{real[at]}/", real[run.path])})
            for run in runs
        }

    async def _real_paths(self, folders: Sequence[str]) -> dict[str, str]:
        """Resolve the links in these paths, since many sites reach the home folders by a link."""
        calls = [Call(("real_path", folder), (folder,)) for folder in folders]
        answers = await read_each(self._context.shell, _SCRIPT, calls)
        return {
            folder: real.decode(errors="surrogateescape") if real else posixpath.normpath(folder)
            for folder, real in zip(folders, answers, strict=True)
        }


async def _unfetched(shell: Shell, runs: Sequence[StoredRun]) -> list[list[Entry]]:
    """Return each run's output files that were never fetched, largest first."""
    outputs = await list_outputs(shell, runs)
    missing = await asyncio.to_thread(never_fetched, [e for some in outputs for e in some])
    return [
        sorted(missing.intersection(some), key=lambda entry: (-entry.size, entry.path))
        for some in outputs
    ]


def _names_in(run: StoredRun, entries: Sequence[Entry]) -> list[str]:
    return [name_below(each.path, [run.path]) for each in entries]


def _folders_of(job: Job) -> set[str]:
    logs = (posixpath.dirname(path) for path in (job.stdout, job.stderr) if path)
    return {folder for folder in (job.workdir, *logs) if folder}
