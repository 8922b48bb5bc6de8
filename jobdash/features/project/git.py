"""Asking git which files a project has, and how they differ from its last commit."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jobdash import this_machine
from jobdash.cluster.run_folders.manifest import Code
from jobdash.errors import UsageError

EXECUTABLE, SYMLINK = "100755", "120000"

_MOST_NAMES = 50
# How many fields come before the path, in each kind of record of `git status --porcelain=v2`.
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


def repository_of(folders: Sequence[Path]) -> Path | None:
    """Return the first of these folders that is the top of a git repository; None with no git."""
    top = next((each for each in folders if (each / ".git").exists()), None)
    return top if top and shutil.which("git") else None


def ignores(repository: Path, folder: Path) -> bool:
    inside = f"./{folder.relative_to(repository).as_posix()}"
    return folder != repository and not _run(repository, "check-ignore", "-q", inside).returncode


def has_commit(repository: Path, commit: str) -> bool:
    """Tell whether the repository has this commit, whose name may have come from a cluster."""
    return commit.isalnum() and not _run(repository, "cat-file", "-e", commit).returncode


def list_files(folder: Path) -> Iterator[str]:
    """Yield what git does not ignore below a folder, tracked or not.

    A submodule or another nested repository is one name.
    """
    listing = _output(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return (name.rstrip("/") for name in dict.fromkeys(listing.split("\0")) if name)


def lost_modes(folder: Path) -> dict[str, str]:
    """Return git's mode of each tracked file, on Windows, where the files do not show it.

    There a program has no run bit, and a link is checked out as a file that holds its target.
    """
    if not this_machine.WINDOWS:
        return {}
    records = _output(folder, "ls-files", "-z", "--stage").split("\0")
    return {record.partition("\t")[2]: record.partition(" ")[0] for record in records if record}


def read_status(folder: Path, *, every_file: bool) -> str:
    """Return git's list of the changes below a folder, for `to_code`.

    Without `every_file`, an untracked folder is one change, and is not searched.
    """
    options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-z")
    return _output(folder, "status", *options, "-uall" if every_file else "-unormal", "--", ".")


def to_code(
    status: str, repository: Path, folder: Path, is_sent: Callable[[str], bool]
) -> Code | None:
    """Parse what `read_status` returned for `folder`. Return None if there is no commit yet.

    An untracked file counts as a change only if `is_sent`, given its path from `folder`.
    """
    prefix = "".join(f"{part}/" for part in folder.relative_to(repository).parts)
    commit, changed = "", []
    for record in status.split("\0"):
        if record.startswith("# branch.oid "):
            commit = record.split()[2]
        elif fields := _FIELDS_BEFORE_PATH.get(record[:1]):
            name = record.split(" ", fields)[-1].removeprefix(prefix).rstrip("/")
            if record[0] != "?" or is_sent(name):
                changed.append(name)
    if not commit.isalnum():
        return None
    return Code(commit=commit, changed=tuple(changed[:_MOST_NAMES]), changed_count=len(changed))


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # Inside a git hook, these variables would point git at another repository.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    git = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")
    return subprocess.run(
        [*git, *arguments], cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL
    )


def _output(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        said = os.fsdecode(done.stderr).strip()
        raise UsageError(f"git cannot list the files in {folder}. Mend what it says:\n{said}")
    return os.fsdecode(done.stdout)
