"""The asyncssh transport."""

import asyncssh

from jobdash.config.models import ClusterConfig
from jobdash.errors import LoginError, UnreachableError
from jobdash.transport.protocol import Process, SessionRefusedError


class _Channel:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(2**20)
        except (asyncssh.Error, OSError):
            return b""

    async def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except asyncssh.Error as error:
            raise ConnectionError(error.reason) from None

    def close(self) -> None:
        self._process.close()


class AsyncsshTransport:
    prompted = False

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._connection: asyncssh.SSHClientConnection | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None and not self._connection.is_closed()

    async def connect(self) -> None:
        config = self._config
        try:
            self._connection = await asyncssh.connect(
                config.host or "",
                port=config.port or (),
                username=config.user or (),
                config=[config.ssh_config] if config.ssh_config else (),
                keepalive_interval=15,
                keepalive_count_max=3,
            )
        except (asyncssh.PermissionDenied, asyncssh.HostKeyNotVerifiable) as error:
            raise LoginError(f"Cannot log in to {config.host}: {error.reason}.") from None
        except (asyncssh.Error, OSError) as error:
            raise UnreachableError(f"Cannot connect to {config.host}: {error}.") from None

    async def spawn(self) -> Process:
        assert self._connection
        try:
            return _Channel(
                await self._connection.create_process(
                    "exec /bin/sh",
                    encoding=None,
                    request_pty=False,
                    stderr=asyncssh.DEVNULL,
                    window=16 * 2**20,
                )
            )
        except asyncssh.Error:
            if self.connected:
                raise SessionRefusedError from None
            raise UnreachableError(f"The connection to {self._config.host} was lost.") from None

    async def close(self) -> None:
        if self._connection:
            self._connection.close()
