"""Writing fetched files to a local folder.

No file is left half written, lands outside the folder, or replaces a file that the user wrote.
"""

import errno
import filecmp
import hashlib
import itertools
import json
import os
import posixpath
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from jobdash.atomic_file import replace_file, write_atomically
from jobdash.errors import JobdashError
from jobdash.features.fetch.legal_names import FileSystem, LegalNames, without_length_limit
from jobdash.features.fetch.plan import FetchPlan, FetchResult, PlannedFile
from jobdash.model.units import format_size
from jobdash.options import state_dir
from jobdash.remote.file_stats import Entry

FORMAT = 1
_ABANDONED_SECONDS = 3600
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class Copy(NamedTuple):
    """The record of one fetched file, as it was on the cluster and as it was written here."""

    source: str
    """The job (`FetchPlan.owner`) and the remote path, as in `hpc:4711 /home/me/fit.csv`."""
    remote_size: int
    remote_modified: float
    local_size: int
    local_modified_ns: int

    @property
    def remote_path(self) -> str:
        return "/" + self.source.partition(" /")[2]


def never_fetched(files: Iterable[Entry]) -> set[Entry]:
    """Return the cluster's files that no fetch has brought to this machine as they are now."""
    copies = (copy for path in _records_folder().glob("*.json") for copy in _load(path).values())
    fetched = {(copy.remote_path, copy.remote_size, copy.remote_modified) for copy in copies}
    return {file for file in files if (file.path, file.size, file.modified) not in fetched}


def _records_folder() -> Path:
    return state_dir() / "fetched"


def _records_file(folder: str) -> Path:
    return _records_folder() / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"


def _load(path: Path) -> dict[str, Copy]:
    """Read the records of one local folder's fetched files, by name. A damaged file has none."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > FORMAT:
            raise JobdashError(
                f"{path} was written by a newer jobdash. "
                "Upgrade jobdash, or fetch to another folder."
            )
        return {name: Copy(*fields) for name, fields in stored["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


class Destination:
    """The folder that one fetch writes to. Call all methods but `result` in a thread."""

    def __init__(self, plan: FetchPlan) -> None:
        self._plan = plan
        self._root = os.path.realpath(plan.destination)
        self._records_file = _records_file(self._root)
        if sys.platform == "win32":
            self._root = without_length_limit(self._root)
        self._system = FileSystem()
        self._names = LegalNames(self._system, ())
        self._draft = self._new_draft()
        self._held: dict[PlannedFile, str] = {}
        """The temporary path of each file that is waiting for `release`."""
        self._unmade_links: dict[PlannedFile, str] = {}
        """The planned path that each link points to, where the file system has no links."""
        self._fetched = _load(self._records_file)
        """The files that fetches wrote to this folder, by name. No other file is ever replaced."""
        self._added: dict[str, Copy] = {}
        self._checked_folders: set[str] = set()
        self._local_names: dict[str, str] = {}
        self._written: dict[str, int] = {}
        """The size of each file written so far."""
        self._skipped = dict(plan.skipped)
        self._unchanged = 0
        self._ok = True

    def prepare(self) -> list[PlannedFile]:
        """Make the folder, and return the planned files that it lacks or has an old copy of."""
        if not self._plan.files:
            return []
        try:
            is_new = not os.path.exists(self._root)
            os.makedirs(self._root, exist_ok=True)
            # Try a write, because `os.access` is wrong on some file systems.
            os.close(os.open(self._draft, _CREATE))
            os.unlink(self._draft)
            self._system = FileSystem.probe(self._draft)
            free = shutil.disk_usage(self._root).free
        except OSError as error:
            raise self._cannot_write(error) from None
        for draft in Path(self._root).glob(".jobdash-*.part"):
            with suppress(OSError):
                if time.time() - draft.lstat().st_ctime > _ABANDONED_SECONDS:
                    draft.unlink()
        earlier = ((name, copy.remote_path) for name, copy in self._fetched.items())
        planned = (file.path for file in self._plan.files)
        self._names = LegalNames(self._system, planned, () if is_new else earlier)
        needed = [file for file in self._plan.files if is_new or not self._is_here(file)]
        size = sum(file.size for file in needed)
        if size > free:  # A file that replaces another needs no more room.
            size = sum(file.size for file in needed if not os.path.lexists(self._place_of(file)))
        if size > free:
            raise JobdashError(
                f"The files need {format_size(size)}, and {self._plan.destination} has "
                f"{format_size(free)} free. Make room, or use --to or --exclude."
            )
        return needed

    def write(self, file: PlannedFile, blocks: Iterable[bytes], modified: float) -> None:
        """Write a file. If it ends in a zero byte, keep it under a temporary name until `release`.

        tar pads a file that shrinks with zeros, and says so only after the whole stream.
        """
        with self._drafting(file):
            mode, last = 0o600 | (file.remote.mode & 0o155), b""
            with open(os.open(self._draft, _CREATE, mode), "wb", buffering=0) as draft:
                for block in blocks:
                    last = block[-1:] or last
                    while block:
                        block = block[draft.write(block) :]
            os.utime(self._draft, (modified, modified))
            if last == b"\0":
                self._held[file], self._draft = self._draft, self._new_draft()
            else:
                self._publish(file)

    def release(self, damaged: Mapping[PlannedFile, str]) -> None:
        """Give the files that `write` left under temporary names their final names.

        Those in `damaged` are deleted instead, and reported with the reason given there.
        """
        for file in list(self._held):
            self._draft = self._held.pop(file)
            with self._drafting(file):
                if file in damaged:
                    os.unlink(self._draft)
                    self.skip(file, damaged[file])
                else:
                    self._publish(file)

    def link(self, file: PlannedFile, target: str) -> None:
        """Make a symbolic link, unless it would point outside the folder.

        Where there are no links, `close` makes a copy of the target instead.
        """
        folder = os.path.dirname(self._place_of(file))
        goal = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), target))
        leaves = posixpath.isabs(goal) or goal.partition("/")[0] == ".."
        if not leaves and goal != "." and self._names.of(goal) != goal:
            target = os.path.relpath(self._local(self._names.of(goal)), folder)
        if leaves or (self._system.links and not self._contains(os.path.join(folder, target))):
            self.skip(file, f"a link to {target}, outside the fetched folder", failed=False)
        elif not self._system.links:
            self._unmade_links[file] = goal
        else:
            with self._drafting(file):
                os.symlink(target, self._draft)
                self._publish(file)

    def duplicate(self, file: PlannedFile, original: PlannedFile, modified: float) -> None:
        """Copy the just-fetched `original` to `file`, which on the cluster is a hard link to it."""
        if original.path not in self._local_names:
            self.skip(file, f"the same file as {original.path}")
            return
        with self._drafting(file):
            shutil.copy(self._local(self._local_names[original.path]), self._draft)
            os.utime(self._draft, (modified, modified))
            self._publish(file)

    def skip(self, file: PlannedFile, why: str, *, failed: bool = True) -> None:
        """Record why a file was left out or renamed. `failed` makes `FetchResult.ok` False."""
        self._skipped[file.path] = why
        if failed:
            self._ok = False

    def close(self) -> None:
        """Delete the temporary files that never got to `release`, and record what was fetched."""
        for draft in self._held.values():
            with suppress(OSError):
                os.unlink(draft)
        try:
            self._copy_link_targets()
        finally:
            if self._added:
                # Read again, for what another fetch has added meanwhile.
                records = {"version": FORMAT, "files": _load(self._records_file) | self._added}
                with suppress(OSError):
                    write_atomically(self._records_file, json.dumps(records))

    def result(self) -> FetchResult:
        return FetchResult(
            destination=self._plan.destination,
            fetched=len(self._written),
            fetched_bytes=sum(self._written.values()),
            unchanged=self._unchanged,
            skipped=tuple(sorted(self._skipped.items())),
            renamed=tuple(sorted(self._names.changes(self._written).items())),
            ok=self._ok,
        )

    def _copy_link_targets(self) -> None:
        """Put a copy of its target in the place of each link that cannot be made here."""
        links = self._unmade_links
        # A link may point to another, which then has to be copied first.
        while ready := [file for file, goal in links.items() if goal in self._local_names]:
            for file in ready:
                with self._drafting(file):
                    self._copy_unless_here(file, self._local(self._local_names[links.pop(file)]))
        for file, goal in links.items():
            why = f"a link to {goal}, which is no fetched file, and links cannot be made here"
            self.skip(file, why, failed=False)

    def _copy_unless_here(self, link: PlannedFile, original: str) -> None:
        wanted = os.stat(original)
        name, local = next(
            (name, local)
            for name, local in self._possible_names(link)
            if local is None or self._own_copy(link, name, local)
        )
        if local and (local.st_size, local.st_mtime_ns) == (wanted.st_size, wanted.st_mtime_ns):
            self._unchanged += 1
            self._record(link, name, local)
        else:
            shutil.copy2(original, self._draft)
            self._publish(link)

    def _new_draft(self) -> str:
        return os.path.join(self._root, f".jobdash-{secrets.token_hex(6)}.part")

    @contextmanager
    def _drafting(self, file: PlannedFile) -> Iterator[None]:
        """Guard the writing of one file: on an error, delete its temporary file and skip it.

        Only a full disk ends the whole fetch.
        """
        try:
            yield
        except BaseException as error:
            with suppress(OSError):
                os.unlink(self._draft)
            if not isinstance(error, OSError):
                raise
            if error.errno in _DISK_FULL:
                raise self._cannot_write(error) from None
            self.skip(file, f"cannot be written here: {error.strerror}")

    def _publish(self, file: PlannedFile) -> None:
        """Move a download into place, or to a name like `a.cluster.txt` to spare a user's file."""
        planned_folder = file.path.rpartition("/")[0]
        if planned_folder not in self._checked_folders:
            folder = os.path.dirname(self._place_of(file))
            if not self._contains(folder):
                raise OSError(errno.EXDEV, "its folder is a link that leaves the destination")
            os.makedirs(folder, exist_ok=True)
            self._checked_folders.add(planned_folder)
        for name, local in self._possible_names(file):
            if local is None or self._own_copy(file, name, local):
                local = os.lstat(self._draft)
                replace_file(self._draft, self._local(name))
                self._written[file.path] = local.st_size
            elif _same_content(self._draft, self._local(name), local):
                os.unlink(self._draft)
                self._unchanged += 1
            else:
                continue
            self._record(file, name, local)
            return

    def _is_here(self, file: PlannedFile) -> bool:
        """Tell whether the folder has a current copy of the file. If so, count it as unchanged."""
        if stat.S_ISLNK(file.remote.mode) and not self._system.links:
            return False  # Its target may have changed.
        listed = (file.size, file.remote.modified)
        for name, local in self._possible_names(file):
            if local is None:
                break
            if copy := self._own_copy(file, name, local):
                if (copy.remote_size, copy.remote_modified) != listed:
                    break
            elif self._fetched.get(name) or (local.st_size, local.st_mtime) != listed:
                continue
            self._unchanged += 1
            self._record(file, name, local)
            return True
        return False

    def _possible_names(self, file: PlannedFile) -> Iterator[tuple[str, os.stat_result | None]]:
        """Yield `a.txt`, `a.cluster.txt`, `a.cluster2.txt`..., each with its stat if it exists."""
        legal = name = self._names.of(file.path)
        for number in itertools.count(1):
            try:
                local = os.lstat(self._local(name))
            except OSError:
                local = None
            yield name, local
            stem, suffix = posixpath.splitext(legal)
            name = f"{stem}.cluster{number if number > 1 else ''}{suffix}"

    def _own_copy(self, file: PlannedFile, name: str, local: os.stat_result) -> Copy | None:
        """Return the record of local file `name`, if it is an unedited earlier fetch of `file`."""
        copy = self._fetched.get(name)
        if not copy or copy.source != self._source(file):
            return None
        unedited = (copy.local_size, copy.local_modified_ns) == (local.st_size, local.st_mtime_ns)
        return copy if unedited else None

    def _record(self, file: PlannedFile, name: str, local: os.stat_result) -> None:
        """Record that the file is now in the folder under this name."""
        remote = file.remote
        copy = Copy(
            self._source(file), remote.size, remote.modified, local.st_size, local.st_mtime_ns
        )
        self._local_names[file.path] = name
        if copy != self._fetched.get(name):
            self._fetched[name] = self._added[name] = copy
        if name != self._names.of(file.path):
            beside = posixpath.basename(name)
            self.skip(file, f"yours differs and was kept; the cluster's is {beside}", failed=False)

    def _source(self, file: PlannedFile) -> str:
        return f"{self._plan.owner} {file.remote.path}"

    def _local(self, name: str) -> str:
        return self._root.rstrip(os.sep) + os.sep + name.replace("/", os.sep)

    def _place_of(self, file: PlannedFile) -> str:
        return self._local(self._names.of(file.path))

    def _contains(self, path: str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)

    def _cannot_write(self, error: OSError) -> JobdashError:
        remedy = "Make room and fetch again" if error.errno in _DISK_FULL else "Check the folder"
        return JobdashError(
            f"Cannot write to {self._plan.destination}: {error.strerror}. "
            f"{remedy}, or choose another with --to."
        )


def _same_content(draft: str, path: str, local: os.stat_result) -> bool:
    if os.path.islink(draft):
        return stat.S_ISLNK(local.st_mode) and os.readlink(draft) == os.readlink(path)
    filecmp.clear_cache()
    return stat.S_ISREG(local.st_mode) and filecmp.cmp(draft, path, shallow=False)
