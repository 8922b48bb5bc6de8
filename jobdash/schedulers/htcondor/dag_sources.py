"""A DAG's files on this machine or on the cluster, behind one interface that does not wait."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from jobdash.errors import reading
from jobdash.remote.file_stats import stat_paths
from jobdash.remote.files import read_files
from jobdash.schedulers.htcondor.dag_file import path_in
from jobdash.transport.shell import Shell

_LARGEST_DAG = 2**26
_T = TypeVar("_T")


class Sources(Protocol):
    """The files in and around one folder."""

    def read(self, path: str, most_bytes: int = _LARGEST_DAG) -> str | None:
        """Return the start of a file, or None if there is no such file."""

    def exists(self, path: str) -> bool: ...

    def here(self, path: str) -> Path:
        """Return where a folder is on this machine: a path with nothing in it, if it is not."""


class LocalSources:
    """The files that are to be sent. An absolute path is the cluster's, so it is not read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, path: str, most_bytes: int = _LARGEST_DAG) -> str | None:
        if path.startswith("/") or not os.path.isfile(self.here(path)):
            return None
        with reading(path), self.here(path).open("rb") as file:
            return file.read(most_bytes).decode(errors="surrogateescape")

    def exists(self, path: str) -> bool:
        return path.startswith("/") or os.path.exists(self.here(path))

    def here(self, path: str) -> Path:
        return self._folder / path


class ClusterSources:
    """The files on the cluster. They answer truly only within `settled`."""

    def __init__(self, shell: Shell, folder: str) -> None:
        self._shell, self._folder = shell, folder
        self._texts: dict[str, str | None] = {}
        self._existing: dict[str, bool] = {}
        self._unread: dict[str, int] = {}
        self._unseen: set[str] = set()

    def read(self, path: str, most_bytes: int = _LARGEST_DAG) -> str | None:
        if (path := path_in(self._folder, path)) not in self._texts:
            self._unread[path] = max(most_bytes, self._unread.get(path, 0))
        return self._texts.get(path)

    def exists(self, path: str) -> bool:
        if (path := path_in(self._folder, path)) not in self._existing:
            self._unseen.add(path)
        return self._existing.get(path, True)

    def here(self, path: str) -> Path:
        return Path(os.devnull)

    async def settled(self, work: Callable[[], _T]) -> _T:
        """Call `work` again and again, fetching what it asked for, until it asks for no more.

        That takes a round trip for each level of files that name other files, not for each file.
        """
        while True:
            result = await asyncio.to_thread(work)
            if unread := self._unread:
                self._unread = {}
                files = await read_files(self._shell, unread, "surrogateescape")
                self._texts |= dict.fromkeys(unread) | {k: v.text for k, v in files.items()}
            elif unseen := self._unseen:
                self._unseen = set()
                found = await stat_paths(self._shell, unseen)
                self._existing |= {path: path in found for path in unseen}
            else:
                return result
