"""Creating, reading, measuring and deleting the folders of runs on the cluster."""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import StoredRun, WorkKind
from jobdash.errors import JobdashError, UnknownJobError, UnreachableError, UsageError
from jobdash.model.job import Job
from jobdash.remote import archive
from jobdash.remote.file_stats import FILE_STATS, Entry, parse_entries
from jobdash.transport.lane import Completed
from jobdash.transport.nfs import NFS
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,79}", re.ASCII)
UPLOADS_LIST = "submissions/uploads"
"""An optional file in a run's folder: each upload's size and mtime, before any job ran."""
UPLOADS_MARK = "jobdash-upload-1"
"""The first word of each record in `UPLOADS_LIST`. The 1 is the format's version."""

_SCRIPT = ShellFile(__file__, "folders.sh", uses=[FILE_STATS, NFS])
_EXISTS_STATUS = 17
_TRIES_FOR_A_NAME = 200
_LONG_TIMEOUT = 1800
# Where a write is cut short, tar names no cause.
_DISK_FULL = re.compile(
    r"Dis[ck] quota exceeded|No space left on device|Wrote only \d+ of \d+ bytes"
)
_CHECK_PERMISSIONS = "Check the permissions, and try again."


class NameTakenError(UsageError):
    """A folder with the new run's name exists already."""


class DiskFullError(JobdashError):
    """The user's quota on the cluster is used up, or the disk is full."""


@dataclass(frozen=True, slots=True)
class FolderContents:
    """What a run's folder shows: which inputs succeeded or failed, and which files exist.

    `logs` and `state` hold the names of the files in the subfolders `logs` and `_state`.
    """

    succeeded: set[int]
    failed: set[int]
    logs: set[str]
    state: set[str]


class RunFolders:
    """The runs that one cluster keeps in `REMOTE_DIR/runs`, a folder for each."""

    def __init__(self, context: ClusterContext) -> None:
        self._context = context

    async def remote_dir(self) -> str:
        return await self._context.shell.absolute(self._context.config.remote_dir)

    async def survey(
        self, stem: str | None, folders: Sequence[str] = (), *, at_least: int = 1
    ) -> tuple[str, dict[str, list[str]]]:
        """Return (the next name like `stem-7`, the names in each folder from newest to oldest).

        A number is not used again, even after its run is deleted. With no `stem`, the name is "".
        """
        if not (stem or folders):
            return "", {}
        top = await self.remote_dir()
        reads = [f"{top}/runs", f"{top}/numbers", *folders]
        taken, *listings = await self._query("survey", top, stem or "", *folders, reads=reads)
        # A folder with six digits is from a release that ended names in random hexadecimal digits.
        pattern = rf"(?:^|/(?!.*-[0-9]{{6}}$)){re.escape(stem or '')}-([0-9]{{1,9}})$"
        last = max(map(int, re.findall(pattern, taken, re.MULTILINE)), default=0)
        name = f"{stem}-{max(last + 1, at_least)}" if stem else ""
        return name, {
            folder: names.split() for folder, names in zip(folders, listings, strict=False)
        }

    async def path_of(self, name: str) -> str:
        return f"{await self._root()}/{name}"

    async def find(self, name: str) -> StoredRun | None:
        if not NAME.fullmatch(name):
            return None
        runs = (StoredRun.parse(path, lines) for path, lines in await self._read(name))
        return next(filter(self._is_ours, runs), None)

    async def require(self, name: str) -> StoredRun:
        run = await self.find(name)
        if run is None:
            raise UnknownJobError(
                f"There is no run {name!r} on {self._context.name}. `jobdash runs` lists them."
            )
        return run

    async def change_manifest(self, job: Job, **fields: object) -> None:
        """Set fields in the manifest of the job's run, unless that run was deleted."""
        run, shell = await self.find(job.run or ""), self._context.shell
        if not run or not job.tag or run.manifest.created != job.tag.created:
            return
        # The file's own text is changed, to keep its format and any later release's fields.
        path = f"{run.path}/manifest.json"
        done = await shell.run(command("cat", path), reads=[path])
        if not done.ok:
            raise JobdashError(f"Cannot read {path}: {done.stderr.strip()}.")
        manifest = json.loads(done.stdout) | fields
        await shell.write_file(path, json.dumps(manifest, separators=(",", ":")) + "\n")

    async def all(self, *names: str) -> tuple[list[StoredRun], list[str]]:
        """Return all runs, or the named ones, oldest first, and a message for each bad folder."""
        runs, problems = [], []
        for path, lines in await self._read(*names):
            try:
                runs.append(StoredRun.parse(path, lines))
            except JobdashError as error:
                problems.append(str(error))
        return sorted(filter(self._is_ours, runs), key=lambda run: run.manifest.created), problems

    async def create(
        self,
        run: StoredRun,
        files: Mapping[str, archive.Content],
        on_progress: archive.OnProgress | None,
        then: str = ":",
    ) -> None:
        """Make the run's owner-only folder with these files; raise NameTakenError if it exists.

        The shell code `then` runs in the new folder, which is deleted again if that fails.
        """
        script = await self.creation_script(run, then)
        done = await archive.send(self._context.shell, script, files, on_progress)
        await self.require_created(run, done)

    async def creation_script(self, run: StoredRun, then: str) -> str:
        """Return the script that `create` runs, which takes a tar of the files on stdin."""
        stem = run.manifest.stem
        counter = f"{await self.remote_dir()}/numbers/{stem}" if stem else ""
        return _SCRIPT.call("create_run", run.path, run.workdir, counter, then)

    async def require_created(self, run: StoredRun, done: Completed) -> None:
        """Raise if `creation_script` ended like this."""
        ref = f"{self._context.name}:{run.name}"
        if done.status == _EXISTS_STATUS:
            if not await self.find(run.name):
                raise NameTakenError(
                    f"{run.path} exists, but is no run of {self._context.name}. "
                    "Choose another name, or remove that folder."
                )
            raise NameTakenError(
                f"There is a run {ref} already. Choose another name, or delete that run with "
                f"`jobdash clean {ref}`."
            )
        if not done.ok:
            remedy = "Check your quota, the work folder, and `remote_dir` in the config."
            raise write_error(f"make the folders of {ref}", done, remedy)

    async def contents(self, runs: Sequence[StoredRun]) -> list[FolderContents]:
        """Return what the jobs have left in each run's folder, in one round trip."""
        folders = [f"{run.path}/{part}" for run in runs for part in ("results", "logs", "_state")]
        listings = iter(await self._query("list_each", *folders, reads=folders, timeout=300))
        contents = []
        for run in runs:
            results, logs, state = (next(listings, "") for _ in range(3))
            succeeded = _input_numbers(results, run.manifest.kind.suffix)
            failed = _input_numbers(results, "err") - succeeded
            contents.append(
                FolderContents(succeeded, failed, set(logs.split()), set(state.split()))
            )
        return contents

    async def delete(self, runs: Sequence[StoredRun]) -> None:
        """Delete the runs' code, inputs, logs, results and `work` folders.

        Leave other top-level files, and follow no links.
        """
        script = _SCRIPT.call("delete_runs", *(run.path for run in runs))
        done = await self._context.shell.run(script, changes=True, timeout=_LONG_TIMEOUT)
        if not done.ok:
            raise JobdashError(_cannot(f"delete everything on {self._context.name}", done))

    def _is_ours(self, run: StoredRun) -> bool:
        return run.manifest.scheduler == self._context.kind

    async def _root(self) -> str:
        return posixpath.join(await self.remote_dir(), "runs")

    async def _query(
        self, function: str, *arguments: str, reads: Sequence[str], timeout: int = 60
    ) -> list[str]:
        """Call a function of folders.sh, and return its output split at each NUL."""
        script = _SCRIPT.call(function, *arguments)
        done = await self._context.shell.run(script, timeout=timeout, reads=reads)
        if not done.ok:
            remedy = "Check the file system, and `remote_dir` in the config."
            raise UnreachableError(_cannot(f"read the runs on {self._context.name}", done, remedy))
        return done.text.split("\0")

    async def _read(self, *names: str) -> list[tuple[str, list[str]]]:
        """Return the path and the JSON lines of each named run, or of all runs."""
        root = await self._root()
        _, *texts = await self._query("read_runs", root, *names, reads=[root])
        parts = (text.rstrip("\n").split("\n") for text in texts)
        return [(f"{root}/{name}", lines) for name, *lines in parts if NAME.fullmatch(name)]


async def with_free_name(create: Callable[[], Awaitable[str]]) -> str:
    """Call `create`, which makes a run under the next number, again while others take it first."""
    for _ in range(_TRIES_FOR_A_NAME):
        with suppress(NameTakenError):
            return await create()
    return await create()


def _input_numbers(listing: str, suffix: str) -> set[int]:
    return set(map(int, re.findall(rf"^(\d+)\.{suffix}$", listing, re.MULTILINE)))


@dataclass(frozen=True, slots=True)
class FetchScope:
    """Which files `jobdash fetch` downloads from the folders of runs."""

    folders: list[str]
    """The folders to fetch whole, however old their files are."""
    uploads: set[Entry]
    wanted_inputs: dict[str, set[str]]
    """The numbers of the inputs to fetch, by run folder, for runs that are fetched only in part."""

    def leaves_out(self, entry: Entry) -> bool:
        """Tell whether to skip a file: an uploaded one that no job has changed.

        If only some of a run's inputs are wanted, also skip its logs and the other inputs' results.
        """
        folder, _, name = entry.path.rpartition("/")
        run_path, _, part = folder.rpartition("/")
        if part in ("logs", "results") and run_path in self.wanted_inputs:
            return part == "logs" or name.partition(".")[0] not in self.wanted_inputs[run_path]
        return entry in self.uploads


async def fetch_scope(
    shell: Shell, runs: Sequence[StoredRun], some_slots: Mapping[str, Collection[int]]
) -> FetchScope:
    """Work out what to fetch. `some_slots` limits a run, by name, to the jobs with those indices.

    Such a run's work folder is not fetched whole, since all its jobs share it. The fetch picks
    files from that folder by their modification time.
    """
    scope = FetchScope([], set(), {})
    for run in runs:
        folders = _output_folders(run)
        if run.name in some_slots:
            numbers = (n for slot in some_slots[run.name] for n in run.manifest.inputs_of(slot))
            scope.wanted_inputs[run.path] = set(map(str, numbers))
            folders = [each for each in folders if each != run.top_folder]
        scope.folders.extend(folders)
    if uploaders := [run for run in runs if run.manifest.carried]:
        script = _SCRIPT.call("print_each", *(f"{run.path}/{UPLOADS_LIST}" for run in uploaders))
        done = await shell.run(script, timeout=_LONG_TIMEOUT)
        scope.uploads.update(*map(_parse_uploads, uploaders, done.stdout.split(b"\0")))
    return scope


async def measure_runs(shell: Shell, runs: Sequence[StoredRun]) -> list[int]:
    """Return the bytes in each run's folder."""
    if not runs:
        return []
    script = _SCRIPT.call("measure", *(run.path for run in runs))
    done = await shell.run(script, timeout=_LONG_TIMEOUT)
    sizes = [int(word) for word in done.text.split()]
    if len(sizes) != len(runs):
        raise JobdashError(_cannot(f"list the runs' files on {shell.host.name}", done))
    return sizes


async def list_outputs(shell: Shell, runs: Sequence[StoredRun]) -> list[list[Entry]]:
    """Return each run's log, result and work files, except uploads that no job has changed."""
    script = _SCRIPT.text
    for run in runs:
        script += command("describe_outputs", *_output_folders(run)) + "\n"
        script += command("print_each", f"{run.path}/{UPLOADS_LIST}") + "\n"
    folders = (folder for run in runs for folder in _output_folders(run))
    done = await shell.run(script, timeout=_LONG_TIMEOUT, reads=folders)
    parts = done.stdout.split(b"\0")[:-1]
    if done.stderr or len(parts) != 2 * len(runs):
        raise JobdashError(_cannot(f"list the runs' files on {shell.host.name}", done))
    return [
        [each for each in parse_entries(files) if each not in uploads]
        for files, uploads in zip(parts[::2], map(_parse_uploads, runs, parts[1::2]), strict=True)
    ]


def _output_folders(run: StoredRun) -> list[str]:
    """Return the run's `logs`, a map's `results`, and `work` unless the jobs work elsewhere."""
    folders = [f"{run.path}/logs"]
    if run.manifest.kind is not WorkKind.JOB:
        folders.append(f"{run.path}/results")
    if not run.manifest.workdir:
        folders.append(run.top_folder)
    return folders


def _parse_uploads(run: StoredRun, listing: bytes) -> set[Entry]:
    """Parse `UPLOADS_LIST`. A file that still has its listed size and mtime is unchanged."""
    try:
        entries = parse_entries(listing, UPLOADS_MARK)
    except ValueError:  # The list was cut short, so every file counts as written by the jobs.
        return set()
    return {
        replace(entry, path=posixpath.join(run.top_folder, entry.path.removeprefix("./")))
        for entry in entries
    }


def write_error(what: str, done: Completed, remedy: str = _CHECK_PERMISSIONS) -> JobdashError:
    """Return the error for a script that could not write. `what` is like `copy the run`."""
    if not (full := _DISK_FULL.search(done.stderr)):
        return JobdashError(_cannot(what, done, remedy))
    return DiskFullError(
        f"Cannot {what}: your quota is used up, or the disk is full ({full[0]}). Free some space, "
        "as with `jobdash clean`, or set `remote_dir` in the config to a larger file system."
    )


async def read_uploads(shell: Shell, run: StoredRun) -> set[Entry]:
    """Return the files that jobdash put into a run's work folder, as they were on arrival."""
    script = _SCRIPT.call("print_each", f"{run.path}/{UPLOADS_LIST}")
    done = await shell.run_compressed(script, timeout=_LONG_TIMEOUT)
    return _parse_uploads(run, done.stdout.removesuffix(b"\0"))


def _cannot(what: str, done: Completed, remedy: str = _CHECK_PERMISSIONS) -> str:
    return f"Cannot {what}: {done.stderr.strip()[-300:]}. {remedy}"
