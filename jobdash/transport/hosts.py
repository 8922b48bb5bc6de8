"""Choosing a transport for each host, and sharing it between that host's clusters."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from os import terminal_size

from jobdash.config.models import ClusterConfig
from jobdash.errors import UnreachableError
from jobdash.model.prompter import Prompter
from jobdash.transport.channel import BOOTSTRAP, Channel, over_socket
from jobdash.transport.child import Children
from jobdash.transport.host import Host
from jobdash.transport.shell import Shell
from jobdash.transport.ssh.transport import SshTransport

new_remote_host: ContextVar[Callable[[ClusterConfig], Host]] = ContextVar("new_remote_host")
"""If set, this makes the hosts that need a login, in place of `Hosts`."""


class Hosts:
    """This process's connections. Clusters with the same login share one.

    `prompter` asks the user for passwords and second factors; without one, such logins fail.
    """

    def __init__(self, prompter: Prompter | None = None) -> None:
        self._prompter = prompter
        self._hosts: dict[object, Host] = {}

    def shell(self, config: ClusterConfig) -> Shell:
        """Return a shell for the cluster. It connects on its first command."""
        key = config.host and (config.host, config.user, config.port, config.ssh_config)
        if key not in self._hosts:
            self._hosts[key] = self._new_host(config)
        return Shell(self._hosts[key], config.setup)

    async def close(self) -> None:
        await asyncio.gather(*(host.close() for host in self._hosts.values()))

    def _new_host(self, config: ClusterConfig) -> Host:
        if config.host is None:
            return Host("this machine", LocalTransport(), login_shell=False)
        if make := new_remote_host.get(None):
            return make(config)
        return Host(config.host, SshTransport(config), login_shell=True, prompter=self._prompter)


class LocalTransport:
    """Starts shells on this machine. It needs no login, so it is both Transport and Link."""

    connected = True
    prompted = False
    newly_shared = False
    loss = None

    def __init__(self) -> None:
        self.link = self
        self._children = Children()

    def __str__(self) -> str:
        return "no SSH needed"

    async def connect(self, prompter: Prompter | None, *, may_log_in: bool = True) -> None:
        pass

    async def probe(self) -> None:
        pass

    async def leave_full_login(self) -> bool:
        return False

    async def spawn(self, *, greet: bool = False) -> Channel:
        try:
            return (await self._children.start(["/bin/sh"])).channel
        except OSError as error:
            raise UnreachableError(
                f"Cannot start /bin/sh on this machine: {error.strerror}. "
                "Name a cluster with -H HOST."
            ) from None

    async def attach(self, size: terminal_size | None) -> Channel:
        return await self._children.open(["/bin/sh", "-c", BOOTSTRAP], size)

    async def dial(self, host: str, port: int) -> Channel | None:
        try:
            return over_socket(*await asyncio.open_connection(host, port))
        except OSError:
            return None

    async def close(self) -> None:
        await self._children.close()
