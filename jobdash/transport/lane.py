"""Lanes, the long-lived shells that run scripts, and the pool of them on one connection."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from typing import TypeVar

from jobdash.transport import greeting
from jobdash.transport.channel import Channel
from jobdash.transport.protocol import Link, LinkEndedError, SessionRefusedError, Transport
from jobdash.transport.race import first_of
from jobdash.transport.shell_file import ShellFile, command

Sink = Callable[[bytes], Awaitable[None]]
"""Receives a script's stdout as it arrives."""
_T = TypeVar("_T")

ECHO_SECONDS = 15.0
"""How long to wait for a shell to confirm that a script has begun, however long it then runs."""
START_SECONDS = 45.0
GRACE_SECONDS = 10.0
_PROBE_AFTER_SECONDS = 1.5
_WRITE_BYTES = 2**17
_SCRIPT = ShellFile(__file__, "lane.sh")
_SLOWEST_BYTES_PER_SECOND = 20_000
_TIMEOUT_STATUSES = (124, 137)
_MAX_LANES = 5
_REFUSAL_MEMORY_SECONDS = 120
# The server frees a closed session's slot a moment late.
_PAUSES_AFTER_REFUSAL = (0.1, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)

_log = logging.getLogger(__name__)


class LinkSilentError(Exception):
    """The connection seems open but no data arrives, as after a laptop's sleep."""


class OverdueError(Exception):
    """A command overran its time limit, and the host did not manage to stop it."""


@dataclass(frozen=True, slots=True)
class Completed:
    """A script's exit status and output."""

    status: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Payload:
    """`size` bytes for a script's stdin.

    A lost connection truncates them, so the script must check that it got them all.
    """

    size: int
    chunks: AsyncIterable[bytes]


class Pulse:
    """When data last moved on any of a connection's shells, to tell a busy link from a dead one."""

    last = 0.0


class Lane:
    """A `/bin/sh` that runs scripts in turn, and frames their output with random markers.

    After any exception its state is unknown, and its channel must be closed.
    """

    def __init__(self, channel: Channel, link: Link, pulse: Pulse) -> None:
        self.began = False
        """Whether the host was seen to begin the latest script."""
        self.timed_out = False
        """Whether the host stopped the latest script at its time limit."""
        self.unsent = ""
        """Commands, such as exports, to run in this long-lived shell before the next script."""
        self.greeting = b""
        """What this shell printed as its greeting, if `start` asked for one."""
        self.greeted_at = 0.0
        """When the greeting began to arrive, by `time.monotonic`."""
        self.channel = channel
        self._link = link
        self._pulse = pulse

    async def start(self, greeting_script: str = "") -> None:
        """Define lane.sh's functions in this shell, and skip what start-up files have printed.

        Given a script that greets, read the greeting. It may come before the shell has any input.
        """
        ready = greeting.BEGIN if greeting_script else f"\n{secrets.token_hex(8)} R\n"
        prelude, noise = _SCRIPT.text + (greeting_script or command("printf", "%s", ready)), b""

        async def keep_end(data: bytes) -> None:
            nonlocal noise
            noise = (noise + data)[-500:]

        try:
            # A shell that has already gone cannot be written to, but may have said why.
            with suppress(LinkEndedError):
                await self._write(f"{prelude}\n".encode(), START_SECONDS)
            await self._read_until(ready, START_SECONDS, keep_end)
            if greeting_script:
                self.greeted_at = time.monotonic()
                self.greeting = await self._read_until(greeting.END, START_SECONDS)
        except LinkEndedError:
            said = noise.decode(errors="replace").strip()
            raise LinkEndedError(said.rpartition("\n")[2]) from None
        except OverdueError:
            raise LinkSilentError from None

    async def run(
        self,
        script: str,
        *,
        timeout: int,
        finish: bool = False,
        stdin: Payload | None = None,
        sink: Sink | None = None,
    ) -> Completed:
        """Run a script. With `finish`, the host completes it even if this shell is closed."""
        mark = secrets.token_hex(8)
        mode = f"jd_feed {stdin.size}" if stdin else f"jd_{'finish' if finish else 'run'} {timeout}"
        started = time.monotonic()
        self.began = False
        # Without the braces, a request cut short by the link could run as a shorter script.
        await self._begin(f"{{ {self.unsent}jd {mark} {mode} {quote(script)}\n}}\n", mark)
        self.began, self.unsent = True, ""
        # A stream may take hours, but it should never be silent for long.
        patience = (min(timeout, 60) if sink else timeout) + GRACE_SECONDS
        if stdin:
            await self._feed(stdin, patience)
        stdout = await self._read_until(f"\n{mark} M\n", patience, sink)
        stderr = await self._read_until(f"\n{mark} E ", patience)
        status = int(await self._read_until("\n", patience))
        self.timed_out = status in _TIMEOUT_STATUSES and time.monotonic() - started >= timeout * 0.9
        return Completed(status, stdout, stderr.decode(errors="replace"))

    async def _begin(self, request: str, mark: str) -> None:
        """Send a command line, and wait for the shell to print `mark` as it starts to run it."""
        patience = ECHO_SECONDS + len(request) / _SLOWEST_BYTES_PER_SECOND
        await self._write(request.encode(errors="surrogateescape"), patience)
        begun = f"\n{mark} B\n"
        with suppress(OverdueError):
            await self._read_until(begun, min(_PROBE_AFTER_SECONDS, patience))
            return
        # The probe queues behind the request, so on a slow link the mark comes first.
        if await first_of(self._read_until(begun, math.inf), self._link.probe()) is not None:
            return
        for _ in range(8):
            try:
                await self._read_until(begun, patience)
                return
            except OverdueError:
                if time.monotonic() - self._pulse.last >= patience:
                    raise LinkSilentError from None
        raise OverdueError

    async def _write(self, data: bytes, patience: float) -> None:
        if not await _within(patience, self.channel.write(data)):
            raise LinkEndedError

    async def _feed(self, payload: Payload, patience: float) -> None:
        left = payload.size
        async for chunk in payload.chunks:
            left -= len(chunk)
            if left < 0:
                break
            # In pieces, so that even a slow link is seen to move.
            for start in range(0, len(chunk), _WRITE_BYTES):
                await self._write(chunk[start : start + _WRITE_BYTES], patience)
                self._note_traffic()
        if left:
            raise ValueError(f"The payload is not the {payload.size} bytes that were announced.")

    async def _read_until(self, text: str, patience: float, sink: Sink | None = None) -> bytes:
        """Return the output up to `text`, or pass it to `sink`. `patience` is seconds per read."""
        marker, output, parts = text.encode(), self.channel.output, []
        while part := await _within(patience, output.before(marker)):
            self._note_traffic()
            if sink:
                await sink(part)
            else:
                parts.append(part)
        if not await output.exactly(len(marker)):
            raise LinkEndedError
        self._note_traffic()
        return b"".join(parts)

    def _note_traffic(self) -> None:
        self._pulse.last = time.monotonic()


async def _within(seconds: float, work: Awaitable[_T]) -> _T:
    """Await the work, and raise OverdueError if it takes longer than this."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise OverdueError from None


class LanePool:
    """One connection's lanes (long-lived shells), opened on demand, first come first served."""

    def __init__(self, transport: Transport) -> None:
        self.limit = _MAX_LANES
        self.exports = ""
        """The commands that give a new shell the login's variables."""
        self.greeting_script = ""
        """Until it is cleared, each new shell greets by this script."""
        self.closed = False
        self._transport = transport
        self._pulse = Pulse()
        self._lanes: set[Lane] = set()
        self._idle: list[Lane] = []
        self._refused_at = 0.0
        self._queue = asyncio.Lock()
        self._not_urgent: set[Lane] = set()
        self._not_urgent_queue = asyncio.Lock()
        self._changed = asyncio.Event()
        # Opening belongs to the pool, so that a cancelled caller leaves no session behind.
        self._opening: asyncio.Task[None] | None = None

    async def take(self, *, urgent: bool = True) -> Lane:
        """Wait for a free lane (shell), which the caller must `give_back` or `discard`.

        One lane is reserved for `urgent` callers, since other work may hang on a file system. That
        does not hold if the server allows only one lane.
        """
        if urgent:
            return await self._take()
        async with self._not_urgent_queue:
            while len(self._not_urgent) >= max(1, self.limit - 1) and not self.closed:
                self._changed.clear()
                await self._changed.wait()
            lane = await self._take()
            self._not_urgent.add(lane)
            return lane

    async def _take(self) -> Lane:
        async with self._queue:
            while not self.closed:
                for ended in [lane for lane in self._idle if lane.channel.has_ended()]:
                    self.discard(ended)
                if self._idle:
                    return self._idle.pop()
                if self._opening and self._opening.done():
                    opened, self._opening = self._opening, None
                    opened.result()
                if not self._opening and self._has_room():
                    self._opening = asyncio.create_task(self._open())
                    self._opening.add_done_callback(self._opened)
                self._changed.clear()
                await self._changed.wait()
        raise LinkEndedError

    def give_back(self, lane: Lane) -> None:
        self._not_urgent.discard(lane)
        if lane in self._lanes:
            self._idle.append(lane)
            self._changed.set()
            # The link works, so do not raise an old failure to open a lane at the next caller.
            if self._opening and self._opening.done():
                self._opening = None

    def discard(self, lane: Lane) -> None:
        """Close a shell, and remove it from the pool."""
        lane.channel.close()
        self._lanes.discard(lane)
        self._not_urgent.discard(lane)
        if lane in self._idle:
            self._idle.remove(lane)
        self._changed.set()

    async def close_idle_lane(self) -> bool:
        """Close an idle shell, to free an SSH session. Return False if none is idle."""
        if not self._idle:
            return False
        self.discard(self._idle[-1])
        await asyncio.sleep(sum(_PAUSES_AFTER_REFUSAL[:4]))
        return True

    def close_idle_lanes(self) -> None:
        for lane in list(self._idle):
            self.discard(lane)

    async def close(self) -> None:
        self.closed = True
        for lane in list(self._lanes):
            self.discard(lane)
        self._changed.set()
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])

    def _has_room(self) -> bool:
        forgotten = time.monotonic() - self._refused_at > _REFUSAL_MEMORY_SECONDS
        return len(self._lanes) < (_MAX_LANES if forgotten else self.limit)

    def _opened(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            _log.debug("no new lane: %s", type(error).__name__)
        self._changed.set()

    async def _open(self) -> None:
        """Open another shell for the pool, or lower `limit` if the server allows no more."""
        for pause in _PAUSES_AFTER_REFUSAL:
            try:
                lane = await self._start_lane()
            except (SessionRefusedError, LinkEndedError) as error:
                # A site may limit sessions, or processes: either way, share the lanes there are.
                any_alive = any(not lane.channel.has_ended() for lane in self._lanes)
                if self._transport.connected and any_alive:
                    self.limit, self._refused_at = len(self._lanes), time.monotonic()
                    _log.debug("the server allows %d lanes", self.limit)
                    return
                if isinstance(error, LinkEndedError):
                    raise
                if not await self._transport.leave_full_login():
                    await asyncio.sleep(pause)
            else:
                lane.unsent = self.exports
                self._lanes.add(lane)
                self._idle.append(lane)
                if len(self._lanes) > self.limit:
                    self.limit = _MAX_LANES
                return
        raise SessionRefusedError

    async def _start_lane(self) -> Lane:
        link = self._transport.link
        lane = Lane(await link.spawn(greet=bool(self.greeting_script)), link, self._pulse)
        try:
            await lane.start(self.greeting_script)
        except BaseException:
            lane.channel.close()
            raise
        return lane
