"""The transport to this machine."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE

from jobdash.errors import UnreachableError
from jobdash.transport.protocol import Process

_READ_BYTES = 2**20


class ChildProcess:
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdin and child.stdout
        self._stdin, self._stdout = child.stdin, child.stdout

    async def read(self) -> bytes:
        return await self._stdout.read(_READ_BYTES)

    async def write(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    def close(self) -> None:
        self._stdin.close()


class LocalTransport:
    connected = True
    prompted = False

    def __init__(self) -> None:
        self._children: list[asyncio.subprocess.Process] = []

    async def connect(self) -> None:
        pass

    async def spawn(self) -> Process:
        try:
            child = await asyncio.create_subprocess_exec(
                "/bin/sh", stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
            )
        except OSError as error:
            raise UnreachableError(
                f"Cannot start /bin/sh on this machine: {error.strerror}. "
                "Name a cluster with -H HOST."
            ) from None
        self._children = [each for each in self._children if each.returncode is None] + [child]
        return ChildProcess(child)

    async def close(self) -> None:
        await asyncio.gather(*(child.communicate() for child in self._children))
        self._children = []
