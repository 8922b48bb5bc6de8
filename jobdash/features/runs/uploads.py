"""Choosing the files on this machine that go with a run."""

import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from jobdash.errors import LargeUploadError, NeedsConsentError, UsageError, reading
from jobdash.features.project.left_out import (
    KEPT_FOLDER,
    NEVER_SENT,
    Reason,
    describe_left_out,
    reason_to_leave_out,
)
from jobdash.model.patterns import check_patterns, matcher
from jobdash.model.text import list_some
from jobdash.model.units import format_size

Entries = dict[str, Path | None]
"""Local files by their path in the destination. None stands for a folder."""


def new_kept_folder(name: str) -> str:
    """Return a new backup folder's path for the run or job `name`, relative to its work folder."""
    return f"{KEPT_FOLDER}/{name}-{secrets.token_hex(3)}"


def destination_of(path: Path, folder: Path) -> str:
    """Return an upload's path in the destination, for a user who is in `folder`.

    A relative path inside that folder stays as it is, and any other is cut to its last part.
    """
    absolute = Path(os.path.abspath(folder / path))
    is_inside = not path.is_absolute() and absolute.is_relative_to(folder)
    return absolute.relative_to(folder).as_posix() if is_inside else absolute.name


def ask_if_large(files: Mapping[str, int], ask: Callable[[NeedsConsentError], None]) -> None:
    """Ask the user if the files to send, given as sizes by path, are large."""
    sizes: Counter[str] = Counter()
    for name, size in files.items():
        sizes[name.partition("/")[0]] += size
    if sizes.total() > LargeUploadError.LIMIT_BYTES:
        largest = [f"{name} ({format_size(size)})" for name, size in sizes.most_common()]
        fact = (
            f"That would upload {format_size(sizes.total())}: {list_some(largest)}. "
            "--exclude leaves files out."
        )
        ask(LargeUploadError(fact))


class Uploads:
    """The files and folders to upload, and those that were left out."""

    def __init__(self, exclude: Sequence[str] = (), folder: Path | None = None) -> None:
        """Relative paths start at `folder`, which is the current one by default."""
        self._folder = folder or Path.cwd()
        check_patterns(exclude)
        self.roots: dict[str, Entries] = {}
        """For each file or folder that was added, by destination path: it and all that it holds."""
        self._excluded = matcher(exclude)
        self.left_out: dict[str, Reason] = {}

    def add(self, path: Path, name: str | None = None) -> None:
        """Add a file or folder that the user named, even a secret file or a virtual environment.

        `name` is its path in the destination, if not the usual `destination_of`.
        """
        path = path.expanduser()
        name = destination_of(path, self._folder) if name is None else name
        with reading(path):
            path = self._folder / path
            if name == ".":
                for child, child_name in self._children(path, ""):
                    self.add(child, child_name)
                return
            path.stat()
            if self._excluded(name):
                return
            entries = dict(self._walk(path, name, ()))
        if not entries:
            raise UsageError(f"{path} is neither a file nor a folder, so it cannot be uploaded.")
        if self.roots.setdefault(name, entries) != entries:
            raise UsageError(f"Two uploads would both be named {name}. Upload their folders.")

    def describe_left_out(self) -> str | None:
        """Return a message naming the secret files and virtual environments skipped, if any."""
        return describe_left_out({k: v for k, v in self.left_out.items() if k not in self.roots})

    def _children(self, folder: Path, prefix: str) -> Iterator[tuple[Path, str]]:
        for child in sorted(os.scandir(folder), key=lambda child: child.name):
            name = prefix + child.name
            if child.name in NEVER_SENT or self._excluded(name):
                continue
            with reading(child.path):
                reason = reason_to_leave_out(Path(child))
            if reason:
                self.left_out[name] = reason
            else:
                yield folder / child.name, name

    def _walk(
        self, path: Path, name: str, above: tuple[Path, ...]
    ) -> Iterator[tuple[str, Path | None]]:
        """Yield (destination, file or None for a folder) for a tree. Follow links, except loops."""
        if path.is_file():
            yield name, path
        elif path.is_dir() and (real := path.resolve()) not in above:
            yield name, None
            for child, child_name in self._children(path, f"{name}/"):
                yield from self._walk(child, child_name, (*above, real))
