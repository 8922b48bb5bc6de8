"""Connections to a keeper: a Unix socket or a named pipe, on which both ends prove a secret."""

import asyncio
import hmac
import json
import platform
import secrets
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from jobdash.errors import LoginError, UnreachableError
from jobdash.options import state_dir
from jobdash.transport.protocol import FrozenError, LinkEndedError, SessionRefusedError

MESSAGE, DATA, ERRORS = b"M", b"D", b"E"
"""The kinds of frame: JSON, stdin or stdout, and stderr. An empty frame ends its stream."""
FAULTS: tuple[type[Exception], ...] = (
    FrozenError,
    LoginError,
    UnreachableError,
    SessionRefusedError,
    LinkEndedError,
)
"""The exceptions that reach a client, by their place here. Subclasses come first."""

NO_OWNER = 0
"""In place of a pid: the keeper that serves any process, and ends after long disuse."""

_HEADER = struct.Struct("!cI")
_NONCE_BYTES = 32
_GREETING_SECONDS = 10


def address_file(owner: int) -> Path:
    """Return the private file that holds the address and the secret of a process's keeper."""
    return state_dir() / "keepers" / f"{platform.node()}-{owner}.json"


def address_files() -> list[Path]:
    """Return those files for all the keepers on this machine. Some may have been killed."""
    files = address_file(0).parent.glob("*.json")
    return [file for file in files if file.stem.rpartition("-")[0] == platform.node()]


class Wire:
    """One connection, which carries frames. Once it has ended, its methods raise OSError."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, kind: bytes, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(_HEADER.pack(kind, len(data)) + data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def receive(self) -> tuple[bytes, bytes]:
        kind, size = _HEADER.unpack(await self._read(_HEADER.size))
        return kind, await self._read(size)

    def tell(self, **message: Any) -> None:
        self.send(MESSAGE, json.dumps(message).encode())

    async def hear(self) -> dict[str, Any]:
        return dict(json.loads((await self.receive())[1]))

    def close(self) -> None:
        self._writer.close()

    async def greet(self, secret: str, us: bytes, them: bytes) -> None:
        """Prove that we know the secret, and raise OSError unless the other end does too.

        The client checks as well: once a keeper has ended, anyone may take its pipe's name.
        """
        ours = secrets.token_bytes(_NONCE_BYTES)
        async with asyncio.timeout(_GREETING_SECONDS):
            self._writer.write(ours)
            theirs = await self._read(_NONCE_BYTES)
            self._writer.write(hmac.digest(secret.encode(), us + theirs + ours, "sha256"))
            proof = hmac.digest(secret.encode(), them + ours + theirs, "sha256")
            if not hmac.compare_digest(await self._read(len(proof)), proof):
                raise PermissionError

    async def _read(self, size: int) -> bytes:
        try:
            return await self._reader.readexactly(size)
        except EOFError:
            raise ConnectionResetError from None


async def listen(folder: Path, secret: str, serve: Callable[[Wire], Awaitable[None]]) -> str:
    """Serve each client that knows the secret. Return the address, in `folder` if it is a file."""

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(Wire(reader, writer)) as wire, suppress(OSError, asyncio.CancelledError):
            await wire.greet(secret, b"keeper", b"client")
            await serve(wire)

    def protocol() -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)

    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        # By default only its owner and the administrators may write to a pipe.
        address = rf"\\.\pipe\jobdash-{secrets.token_hex(16)}"
        await loop.start_serving_pipe(protocol, address)
    else:
        address = str(folder / "keeper")
        await loop.create_unix_server(protocol, address)
    return address


async def dial(address: str, secret: str) -> Wire:
    """Connect to a keeper. Raise OSError if there is none, or something else is in its place."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    if sys.platform == "win32":
        transport, _ = await loop.create_pipe_connection(lambda: protocol, address)
    else:
        transport, _ = await loop.create_unix_connection(lambda: protocol, address)
    wire = Wire(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
    try:
        await wire.greet(secret, b"client", b"keeper")
    except BaseException:
        wire.close()
        raise
    return wire
