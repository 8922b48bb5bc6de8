"""Channels: two-way byte streams to a process or a TCP port."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from os import terminal_size
from typing import Protocol

FROM_STDIN = 'jd_size=$(dd bs=1 count=12 2>/dev/null); eval "$(head -c $jd_size)"'
"""Shell code that reads a size, then a script of that size, and runs it on the rest of stdin."""
_READY = b"jobdash-channel\n"
# This command passes through the user's own shell, which may be tcsh, so all else is sent on stdin.
# It makes a terminal raw until its script has arrived.
BOOTSTRAP = (
    "exec /bin/sh -c 'jd_tty=$(stty -g 2>/dev/null) && stty raw -echo; "
    f"echo {_READY.decode().strip()}; {FROM_STDIN}'"
)
_READ_BYTES = 2**20
_KEPT_BYTES = 2000


class Reader(Protocol):
    """The reading half of a stream, as in asyncio and asyncssh."""

    async def read(self, n: int = ..., /) -> bytes: ...


class Writer(Protocol):
    """The writing half of a stream, as in asyncio and asyncssh."""

    def write(self, data: bytes, /) -> None: ...

    async def drain(self) -> None: ...

    def write_eof(self) -> None: ...


class Incoming:
    """A buffered stream from a channel. A lost connection reads as the end of the stream."""

    def __init__(self, reader: Reader | None, faults: tuple[type[Exception], ...] = ()) -> None:
        self._reader, self._faults = reader, faults
        self._buffer = b""  # Unlike a bytearray, it can be passed on whole with no copy.

    async def read(self) -> bytes:
        """Return the next bytes that arrive, or no bytes at the end of the stream."""
        if not self._buffer:
            await self._fill()
        return self._take(len(self._buffer))

    async def exactly(self, size: int) -> bytes:
        """Read `size` bytes, or fewer if the stream ends first."""
        while len(self._buffer) < size and await self._fill():
            pass
        return self._take(size)

    async def until(self, marker: bytes) -> bytes:
        """Read past the marker, and return what came before it, or just the tail if that is long.

        If the stream ends first, raise EOFError with that output.
        """
        while marker not in self._buffer:
            self._buffer = self._buffer[-_KEPT_BYTES:]
            if not await self._fill():
                raise EOFError(self._buffer.decode(errors="replace").strip())
        return self._take(self._buffer.index(marker) + len(marker)).removesuffix(marker)

    async def before(self, marker: bytes) -> bytes:
        """Like `read`, but treat the marker as the end of the stream, and leave it unread."""
        while len(self._buffer) < len(marker) and marker.startswith(self._buffer):
            if not await self._fill():
                return await self.read()
        end = self._buffer.find(marker)
        if end < 0:
            # A marker can straddle two reads, so hold back what could be its start.
            start = self._buffer.rfind(marker[:1], -len(marker))
            straddles = start > 0 and marker.startswith(self._buffer[start:])
            end = start if straddles else len(self._buffer)
        return self._take(end)

    def _take(self, size: int) -> bytes:
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data

    async def _fill(self) -> bool:
        """Read more into the buffer. Return False at the end of the stream."""
        with suppress(OSError, *self._faults):
            if self._reader and (data := await self._reader.read(_READ_BYTES)):
                self._buffer += data
                return True
        self._reader = None
        return False


@dataclass(frozen=True, slots=True)
class Channel:
    """A script's standard streams, or a TCP connection. On a terminal, stderr is in `output`."""

    output: Incoming
    errors: Incoming
    writer: Writer
    close: Callable[[], None]
    """Closes the channel without waiting. The other side sees its input end."""
    resize: Callable[[terminal_size], None] = lambda _: None
    faults: tuple[type[Exception], ...] = ()
    """The exceptions, beside OSError, by which the writer reports a lost connection."""
    has_ended: Callable[[], bool] = lambda: False

    async def write(self, data: bytes) -> bool:
        """Send data and wait until there is room for more. Return False if the channel is shut."""
        with suppress(OSError, RuntimeError, *self.faults):
            self.writer.write(data)
            await self.writer.drain()
            return True
        return False

    def send(self, data: bytes) -> None:
        """Queue data for sending, without waiting."""
        with suppress(OSError, RuntimeError, *self.faults):
            self.writer.write(data)

    def end_input(self) -> None:
        with suppress(OSError, *self.faults):
            self.writer.write_eof()


def framed(data: bytes | str) -> bytes:
    """Prefix data with a line that gives its size, so that a shell can read exactly that much.

    The line always has 12 bytes, for `dd`. On a terminal, the `read` of bash takes too much.
    """
    data = data if isinstance(data, bytes) else data.encode(errors="surrogateescape")
    return b"%-11d\n%b" % (len(data), data)


def over_socket(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Channel:
    return Channel(Incoming(reader), Incoming(None), writer, writer.close)


async def splice(one: Channel, other: Channel) -> None:
    """Copy each channel's output to the other's input, until both have ended."""

    async def copy(source: Channel, target: Channel) -> None:
        while data := await source.output.read():
            if not await target.write(data):
                source.close()
                return
        target.end_input()

    await asyncio.gather(copy(one, other), copy(other, one))


async def start_script(channel: Channel, script: str, *, terminal: bool) -> None:
    """Send a script to a channel from `Link.attach`. Discard what shell start-up files print."""
    mark = secrets.token_hex(8)
    start = f'stty "$jd_tty"; printf {mark}' if terminal else f"printf {mark}; printf {mark} >&2"
    await channel.output.until(_READY)
    await channel.write(framed(f"{start}\n{script}"))
    await channel.output.until(mark.encode())
    if not terminal:
        await channel.errors.until(mark.encode())
