"""Keeping a site's answers on this machine for a while, so that a repeated submit need not ask."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from jobdash.atomic_file import write_atomically
from jobdash.options import cache_dir
from jobdash.schedulers.commands import Commands

_T = TypeVar("_T")

KEEP_SECONDS = 3600


class CachedQuery:
    """A query about a site's set-up, whose answer rarely changes."""

    def __init__(self, commands: Commands, script: str, program: str, timeout: int = 60) -> None:
        self._commands, self._script = commands, script
        self._program, self._timeout = program, timeout

    async def kept(self, seconds: float = KEEP_SECONDS) -> str | None:
        """Return the last answer, if it is no older than this."""
        path = await self._path()
        with suppress(OSError, ValueError):
            if 0 <= time.time() - path.stat().st_mtime + 1 < seconds:
                return path.read_text(encoding="utf-8")
        return None

    async def fresh(self) -> str:
        """Ask the site, and keep its answer. Raise UnreachableError if it gives none."""
        done = await self._commands.run(self._script, long=True, timeout=self._timeout)
        if not done.ok:
            raise self._commands.failure(self._program, done)
        await self.keep(done.text)
        return done.text

    async def keep(self, answer: str) -> None:
        path = await self._path()
        with suppress(OSError):
            write_atomically(path, answer)

    async def forget(self) -> None:
        with suppress(OSError):
            (await self._path()).unlink()

    async def faults(self, find: Callable[[str], list[_T]]) -> list[_T]:
        """Return what `find` makes of the answer. A kept answer is believed only if it has none."""
        kept = await self.kept()
        if kept is not None and not find(kept):
            return []
        return find(await self.fresh())

    async def _path(self) -> Path:
        shell = self._commands.shell
        user = (await shell.account()).user
        key = ascii((self._commands.where, shell.host.name, user, self._script))
        return cache_dir() / "sites" / hashlib.sha256(key.encode()).hexdigest()[:32]
