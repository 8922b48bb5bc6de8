"""Listing a job's work folder, one level at a time."""

import posixpath
import re
import stat
from dataclasses import dataclass

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError, UnreachableError
from jobdash.features.fetch.job_files import name_below
from jobdash.model.job import Selection
from jobdash.remote.batch import Call, read_each
from jobdash.remote.file_stats import FILE_STATS, Entry, parse_entries
from jobdash.transport.shell_file import ShellFile

MOST_NAMES = 5000
SCRIPT = ShellFile(__file__, "folder.sh", uses=[FILE_STATS])

# By the word that `check_path` in folder.sh prints: what is wrong with a path, and the remedy.
_PROBLEMS = {
    "folder": "it is a folder. `jobdash files` lists it, and `jobdash fetch` brings it",
    "special": "it is a pipe, a socket or a device, not a file",
    "Permission denied": "permission denied. Its owner can allow it with chmod",
    "No such file or directory": "there is no such file or folder",
    "Too many levels of symbolic links": "it is a link that leads back to itself",
}


@dataclass(frozen=True, slots=True)
class Item:
    """One name in a folder. For a link, the rest describes what the link leads to."""

    path: str
    size: int | None
    """None for anything but a regular file."""
    modified: float
    is_dir: bool
    is_link: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


@dataclass(frozen=True, slots=True)
class Listing:
    """What a folder holds, with its subfolders first. A file's listing has only that file."""

    path: str
    items: tuple[Item, ...]
    cut_short: bool = False
    """Whether the folder has more than `MOST_NAMES` names, so that only some are here."""


class JobFolder:
    """The folder in which some jobs work. Nothing here runs a scheduler command."""

    def __init__(self, cluster: Cluster, selection: Selection) -> None:
        folders = {job.workdir for job in selection.jobs if (job.workdir or "").startswith("/")}
        if not folders:
            raise JobdashError(f"The scheduler does not say in which folder {selection.ref} works.")
        self.cluster, self.selection = cluster, selection
        self.root: str = posixpath.commonpath([each for each in folders if each])
        """The work folder or, if the jobs have several, the folder that holds them all."""

    async def absolute(self, path: str) -> str:
        """Return the full form of a path that starts at the work folder, at `~` or at `/`."""
        is_in_home = path == "~" or path.startswith("~/")
        shell = self.cluster.context.shell
        return await shell.absolute(path if is_in_home else posixpath.join(self.root, path))

    def relative(self, path: str) -> str:
        """Return a full path as `absolute` takes it: from the work folder, if it lies in there."""
        return name_below(path, [self.root])

    async def list(self, path: str) -> Listing:
        """List a folder, given by its full path, in one round trip."""
        shell = self.cluster.context.shell
        call = Call(("list_path", path, MOST_NAMES + 1), (path,))
        [output] = await read_each(shell, SCRIPT, [call])
        if output is None:
            raise UnreachableError(shell.hung.explain(shell.hung.among([path]) or path))
        word, _, records = output.partition(b"\n")
        if word not in (b"folder", b"file", b"special"):
            raise cannot_read(path, word)
        own, _, followed = records.partition(b"\0")
        targets = {entry.path: entry for entry in parse_entries(followed)}
        items = [_item(entry, targets.get(entry.path, entry)) for entry in parse_entries(own)]
        shown = sorted(items[:MOST_NAMES], key=_order)
        return Listing(path, tuple(shown), cut_short=len(items) > MOST_NAMES)


def cannot_read(path: str, word: bytes) -> JobdashError:
    """Return the error for a path of which `check_path` in folder.sh has said `word`."""
    said = word.decode(errors="replace")
    return JobdashError(
        f"Cannot read {path}: {_PROBLEMS.get(said, said or 'no reason was given')}."
    )


def _item(entry: Entry, target: Entry) -> Item:
    return Item(
        "/" + entry.path.lstrip("/"),
        target.size if stat.S_ISREG(target.mode) else None,
        target.modified,
        is_dir=stat.S_ISDIR(target.mode),
        is_link=stat.S_ISLNK(entry.mode),
    )


def _order(item: Item) -> tuple[bool, bool, str]:
    """Sort folders first, hidden names last, `step2` before `step10`, and `0.03` before `0.1`."""
    padded = re.sub(r"(?<!\d)(?<!\d\.)\d+", lambda number: number[0].zfill(20), item.name.lower())
    return item.name.startswith("."), not item.is_dir, padded
