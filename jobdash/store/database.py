"""Opening the store's SQLite file. jobdash works without it, so failures are only notices."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from jobdash.atomic_file import replace_file
from jobdash.errors import UsageError
from jobdash.file_lock import lock_file
from jobdash.store.migrations import FORMAT, format_of, migrate

_T = TypeVar("_T")
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    """The store's SQLite file. It is never deleted: it has the only copy of some job scripts."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.claimant = Claimant(path.with_name("claimants"))
        self._path = path
        self._notices: list[str] = []
        self._noticed: set[str] = set()

    def take_notice(self) -> str | None:
        """Return the next problem with the store that the user has not been told of."""
        return self._notices.pop(0) if self._notices else None

    async def transact(self, work: Callable[[sqlite3.Connection], _T], otherwise: _T) -> _T:
        """Run `work` in a thread, as one transaction. Return `otherwise` if the store fails."""
        return await asyncio.to_thread(self._transact, work, otherwise)

    async def read(self, query: str, *values: object) -> list[Any]:
        """Return a query's rows, or none if the store fails."""
        return await self.transact(lambda db: db.execute(query, values).fetchall(), [])

    async def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row of values."""
        await self.transact(lambda db: db.executemany(statement, rows), None)

    def _transact(self, work: Callable[[sqlite3.Connection], _T], otherwise: _T) -> _T:
        try:
            with closing(self._connect()) as connection, connection:
                self._check_format(connection)
                return work(connection)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                self._set_aside()
            else:
                self._note_unusable(str(error))
        except OSError as error:
            self._note_unusable(error.strerror)
        return otherwise

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opening and closing the file would drop the locks that other threads hold on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        # The default rollback journal works on NFS, where a write-ahead log does not.
        # A transaction that has begun by reading would not wait for another writer.
        return sqlite3.connect(self._path, timeout=15, isolation_level="IMMEDIATE")

    def _check_format(self, connection: sqlite3.Connection) -> None:
        version = format_of(connection)
        if version > FORMAT:
            raise UsageError(
                f"{self._path} is in format {version}, but this jobdash reads {FORMAT}. "
                "Upgrade jobdash, or move that file away."
            )
        if version < FORMAT:
            migrate(connection)

    def _set_aside(self) -> None:
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        try:
            replace_file(self._path, aside)
        except FileNotFoundError:
            pass  # Another thread or process was quicker, and tells the user.
        except OSError as error:
            self._note_unusable(f"it is damaged, and cannot be set aside ({error.strerror})")
        else:
            self.note(f"The local store was damaged and has been set aside as {aside}.")

    def _note_unusable(self, why: str | None) -> None:
        self.note(
            f"Cannot use the local store {self._path}: {why}. jobdash works on, but remembers "
            "nothing new. Check the disk's free space and permissions, or move the file away."
        )

    def note(self, notice: str) -> None:
        """Queue a notice for the user, unless the same one has been queued before."""
        if notice not in self._noticed:
            self._noticed.add(notice)
            self._notices.append(notice)


class Claimant:
    """This process's identity in the ActLog, where processes reserve the events they act on.

    To show that it is alive, each process locks a file of its own. The system releases the lock
    however the process ends. SQLite does the locking, so it works wherever the store does. Call
    `join` and `lives` inside a write to the store, so that no lock is tested while being taken.
    """

    def __init__(self, folder: Path) -> None:
        self.name = secrets.token_hex(8)
        self._folder = folder
        self._lock: sqlite3.Connection | None = None

    def join(self) -> None:
        """Lock the file that shows this process is alive, and delete dead processes' files."""
        if self._lock is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for other in self._folder.iterdir():
                if not self.lives(other.name):
                    with suppress(OSError):  # On Windows, its owner may be deleting it now.
                        other.unlink()
            self._lock = lock_file(self._folder / self.name)

    def leave(self) -> None:
        """Release the lock, so that other processes may take over unfinished claims."""
        if self._lock:
            self._lock.close()
            self._lock = None
            with suppress(OSError):
                (self._folder / self.name).unlink()

    def lives(self, name: str) -> bool:
        try:
            with closing(lock_file(self._folder / name)):
                return False
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
