"""Running scripts on a cluster's login node, with the variables that its `setup` command sets.

`setup` is an optional command in the cluster's config, such as `module load slurm`.
"""

import asyncio
import copy
import posixpath
import time
import zlib
from collections.abc import Iterable
from dataclasses import replace
from os import terminal_size
from typing import Protocol

from jobdash.errors import JobdashError, UnreachableError
from jobdash.model.text import one_line
from jobdash.together import is_together
from jobdash.transport import environment
from jobdash.transport.channel import Channel
from jobdash.transport.combined import Query, run_with_others
from jobdash.transport.greeting import Account
from jobdash.transport.host import Host
from jobdash.transport.hung_paths import HungPaths
from jobdash.transport.lane import Completed, Payload, Sink
from jobdash.transport.nfs import refresh_script
from jobdash.transport.shell_file import ShellFile

_STREAM_SECONDS = 7 * 86400
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_SCRIPT = ShellFile(__file__, "shell.sh")


class Guard(Protocol):
    """A precondition for scripts that change the cluster, such as that no other restart has acted.

    It is tested on the cluster, just before the script runs.
    """

    def wrap(self, script: str, timeout: int) -> str:
        """Return the script to send in place of this one."""

    def check(self, done: Completed) -> None:
        """Raise if the result shows that the script was not allowed to run."""


class Shell:
    """Runs POSIX sh scripts on a cluster. Every value in one must go through `shlex.quote`.

    A script's own failure is a status, not an exception. A lost link or a timeout raises
    UnreachableError, or OutcomeUnknownError for a script that `changes` something.
    """

    def __init__(self, host: Host, setup: str | None = None) -> None:
        self.host = host
        self.hung = HungPaths(self)
        self._setup = setup
        self._setting_up = asyncio.Lock()
        self._exports = ""
        self._account: Account | None = None
        self._guard: Guard | None = None

    def guarded(self, guard: Guard) -> "Shell":
        """Return a copy of this shell that passes each `changes=True` script through the guard."""
        shell = copy.copy(self)
        shell._guard = guard
        return shell

    @property
    def clock_offset(self) -> float:
        return self.host.clock.offset

    def now(self) -> float:
        """Return the time on the cluster's clock."""
        return self.host.clock.steady_time() + self.clock_offset

    def latest_now(self) -> float:
        """Return an upper bound on the cluster's time. `now` lags after this machine sleeps."""
        return max(self.now(), time.time() + self.clock_offset)

    async def account(self) -> Account:
        """Return the user's remote account, first connecting and running `setup` if necessary."""
        account = await self.host.connect()
        async with self._setting_up:
            await self.host.check_clock()
            if account is not self._account:
                self._exports = await self._run_setup(self._setup, account) if self._setup else ""
                self._account = account
        return account

    async def absolute(self, path: str) -> str:
        """Make a path on the cluster absolute. `~` and relative paths start at the home folder."""
        home = (await self.account()).home
        relative = "." + path[1:] if path == "~" or path.startswith("~/") else path
        return posixpath.normpath(posixpath.join(home, relative))

    async def run(
        self,
        script: str,
        *,
        timeout: int = 60,
        changes: bool = False,
        stdin: Payload | None = None,
        urgent: bool = False,
        reads: Iterable[str | None] = (),
    ) -> Completed:
        """Run a script. Set `changes` if it modifies anything on the cluster.

        `urgent` scripts (polls, and actions on jobs) may use a remote shell reserved for them.
        `reads` names the paths that the script must see as they are now, not as NFS cached them.
        """
        await self.account()
        if is_together() and not (changes or stdin):
            query = Query(refresh_script(reads), script, timeout, urgent)
            return await run_with_others(self.host, self._exports, query)
        script = refresh_script(reads) + script
        guard = self._guard if changes else None
        if guard:
            script = guard.wrap(script, timeout)
        done = await self.host.run(
            self._exports + script, timeout=timeout, changes=changes, stdin=stdin, urgent=urgent
        )
        if guard:
            guard.check(done)
        return done

    async def run_compressed(self, script: str, *, timeout: int = 60) -> Completed:
        """Run a query whose long answer, such as a queue's listing, travels compressed."""
        script = f"jd_query() ({script}\n)\n{_SCRIPT.call('jd_gzip', 'jd_query')}"
        done = await self.run(script, timeout=timeout, urgent=True)
        try:
            output = await asyncio.to_thread(_unpacked, done.stdout)
        except zlib.error:
            said = one_line(done.stderr).strip() or "it was cut short"
            raise UnreachableError(
                f"Cannot unpack {self.host.name}'s answer: {said}. Check that gzip works there."
            ) from None
        return replace(done, stdout=output)

    async def stream(self, script: str, sink: Sink, *, reads: Iterable[str] = ()) -> Completed:
        """Run a script and hand its stdout to `sink` as it comes. Cancelling ends the script."""
        await self.account()
        script = self._exports + refresh_script(reads) + script
        return await self.host.run(script, timeout=_STREAM_SECONDS, sink=sink)

    async def open(self, script: str, size: terminal_size | None = None) -> Channel:
        """Start a long-lived script on its own channel. Given a `size`, it gets a terminal."""
        await self.account()
        return await self.host.open(self._exports + script, size)

    async def dial(self, host: str, port: int) -> Channel | None:
        """Open a TCP connection from the login node. Return None if that fails."""
        return await self.host.dial(host, port)

    async def write_file(self, path: str, content: str) -> None:
        """Write a small private text file, whole or not at all."""
        done = await self.run(_SCRIPT.call("jd_write", path, content), changes=True)
        if not done.ok:
            raise JobdashError(
                f"Cannot write {path} on {self.host.name}: {done.stderr}. "
                "Check the folder's permissions and your quota."
            )

    async def _run_setup(self, setup: str, account: Account) -> str:
        """Run the `setup` command, and return `export` lines for the variables that it set."""
        done = await self.host.run(environment.capture_script(setup), timeout=60)
        capture = environment.parse_capture(done.stdout)
        if not capture.ok:
            said = one_line(capture.said).rstrip(".") or "it failed with no message"
            raise UnreachableError(
                f"The setup command `{setup}` failed on {self.host.name}: {said}. "
                "Correct `setup` in the config."
            )
        return environment.exports(dict(capture.variables.items() - account.variables.items()))


def _unpacked(packed: bytes) -> bytes:
    """Decompress gzip data into a presized buffer, as growing one would freeze the dashboard."""
    # The last four bytes give the size. In an answer that was cut short they are any number.
    size = min(int.from_bytes(packed[-4:], "little"), 200 * len(packed))
    return zlib.decompress(packed, _GZIP_FORMAT, size)
