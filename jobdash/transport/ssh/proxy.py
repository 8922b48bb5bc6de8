"""A ProxyCommand for asyncssh, whose own runs no shell and takes stderr for the server's data."""

import asyncio
import signal
import socket
import tempfile

from jobdash.transport.child import end_group


class Proxy:
    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: asyncio.subprocess.Process | None = None

    async def start(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = await asyncio.create_subprocess_shell(
                f"exec {command}",
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )
        return ours

    def last_words(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    async def close(self) -> None:
        self._errors.close()
        if self._process:
            end_group(self._process, signal.SIGKILL)
            await self._process.wait()
