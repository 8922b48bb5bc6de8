"""Reading the cluster's files when one of its file systems may hang.

A read gets a few seconds. If it takes longer, its paths are tried one by one, and the folders that
do not answer are left out of every read until they do again.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from jobdash.errors import TimedOutError, UnreachableError
from jobdash.transport.lane import Completed, Sink
from jobdash.transport.nfs import with_parents
from jobdash.transport.shell_file import ShellFile, command

if TYPE_CHECKING:  # A cycle: each Shell has a HungPaths, which runs its scripts on that Shell.
    from jobdash.transport.shell import Shell

_T = TypeVar("_T")

_SCRIPT = ShellFile(__file__, "hung_paths.sh")
_QUICK_SECONDS = 4
_ITEMS_PER_SECOND = 50
_MOST_WALKERS = 16
_FIRST_PAUSE_SECONDS = 10
# A process that waits for a dead server cannot always be killed, so retry less and less often.
_LONGEST_PAUSE_SECONDS = 300


class HungPaths:
    """Tracks which of a cluster's files and folders hang, and keeps reads away from them."""

    def __init__(self, shell: "Shell") -> None:
        self._shell = shell
        self._hung: set[str] = set()
        self._probing = asyncio.Lock()
        self._pause = _FIRST_PAUSE_SECONDS
        self._retry_at = math.inf

    def retry_now(self) -> None:
        self._retry_at = 0

    def among(self, paths: Iterable[str | None]) -> str | None:
        """Return a hung path that equals or contains one of these paths, if there is one."""
        if not self._hung:
            return None
        if time.monotonic() > self._retry_at and not self._probing.locked():
            self._retry_at = math.inf
            self._shell.host.start(self._retry())
        return next((step for step in with_parents(paths) if step in self._hung), None)

    def explain(self, hung: str) -> str:
        """Return the message that tells the user that this path hangs."""
        return (
            f"{hung} does not answer on {self._shell.host.name}: its file system seems to hang. "
            "Try again later, or tell the cluster's admins."
        )

    async def require(self, paths: Iterable[str | None]) -> None:
        """Raise if one of the paths hangs. Call it before long work, which would block a shell."""
        known = [*filter(None, paths)]
        await self._probe(known)
        if hung := self.among(known):
            raise UnreachableError(self.explain(hung))

    async def read(
        self,
        items: Sequence[_T],
        paths_of: Callable[[_T], Iterable[str | None]],
        script_of: Callable[[Sequence[_T]], str],
    ) -> tuple[Sequence[_T], Completed]:
        """Drop the items with a path that hangs, and run one script for the rest.

        Return (the items that were not dropped, the script's result).
        """
        patient = False
        while items := [item for item in items if not self.among(paths_of(item))]:
            seconds = 60 if patient else _QUICK_SECONDS + len(items) // _ITEMS_PER_SECOND
            paths = [path for item in items for path in paths_of(item) if path]
            try:
                return items, await self._shell.run(script_of(items), timeout=seconds, reads=paths)
            except TimedOutError:
                if patient:
                    raise
            async with self._probing:
                if not self.among(paths):  # Another read may have found it meanwhile.
                    await self._probe(paths)
            patient = not self.among(paths)
        return (), Completed(0, b"", "")

    async def stream(self, paths: Sequence[str], script: str, sink: Sink) -> Completed:
        """Run a script that reads these paths at length. Raise if one of them hangs.

        The script must print something as soon as it has touched them, since silence is the sign.
        """
        if hung := self.among(paths):
            raise UnreachableError(self.explain(hung))
        has_answered = False

        async def take(data: bytes) -> None:
            nonlocal has_answered
            has_answered = True
            await sink(data)

        streaming = asyncio.create_task(self._shell.stream(script, take, reads=paths))
        try:
            seconds = _QUICK_SECONDS + len(paths) // (10 * _ITEMS_PER_SECOND)
            await asyncio.wait([streaming], timeout=seconds)
            if not (has_answered or streaming.done()):
                streaming.cancel()  # The probe may need its shell.
                await asyncio.wait([streaming])
                await self.require(paths)
                return await self._shell.stream(script, sink, reads=paths)
            return await streaming
        finally:
            streaming.cancel()

    async def _probe(self, paths: Sequence[str]) -> None:
        if found := await self._find_hung([path for path in paths if not self.among([path])]):
            self._hung |= found
            self._schedule_retry(_FIRST_PAUSE_SECONDS)

    async def _retry(self) -> None:
        async with self._probing:
            asked = sorted(self._hung)[:_MOST_WALKERS]
            with suppress(UnreachableError):
                self._hung = await self._find_hung(asked) | self._hung.difference(asked)
            self._schedule_retry(min(2 * self._pause, _LONGEST_PAUSE_SECONDS))

    def _schedule_retry(self, seconds: int) -> None:
        self._pause, self._retry_at = seconds, time.monotonic() + seconds

    async def _find_hung(self, paths: Sequence[str]) -> set[str]:
        """Probe each path from the root down. Return the topmost folders or files that hang."""
        if not (paths := sorted(set(paths))):
            return set()
        share = math.ceil(len(paths) / _MOST_WALKERS)
        routes = [with_parents(paths[at : at + share]) for at in range(0, len(paths), share)]
        starts = "".join(f"{command('start_walker', n, *way)}\n" for n, way in enumerate(routes))
        done = await self._shell.run(f"{_SCRIPT.text}{starts}wait_for_walkers", urgent=True)
        early, _, late = (part.split() for part in done.text.partition("late"))
        return {
            way[at]
            for number, way in enumerate(routes)
            if (at := early.count(str(number))) < len(way) and str(number) not in late
        }
