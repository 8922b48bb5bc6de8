"""An SSH connection inside a channel, to an sshd that has no port, and the keys for such a one."""

import asyncio
import socket
from contextlib import closing
from typing import Self

import asyncssh

from jobdash.transport.channel import Channel, over_socket, splice
from jobdash.transport.protocol import LinkEndedError
from jobdash.transport.ssh.asyncssh_link import dial_from
from jobdash.transport.ssh.route import KEEPALIVE_COUNT

_KEEPALIVE_SECONDS = 5
_LOGIN_SECONDS = 45


def new_key_pair() -> tuple[str, str]:
    """Return a new (private key, public key), each as the text of OpenSSH's file."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    return key.export_private_key().decode(), key.export_public_key().decode()


class Tunnel:
    """Opens TCP connections from the machine on which the sshd runs."""

    def __init__(self, connection: asyncssh.SSHClientConnection, copying: asyncio.Task[None]):
        self._connection, self._copying = connection, copying

    @classmethod
    async def open(cls, channel: Channel, user: str, private_key: str, host_key: str) -> Self:
        """Log in to the sshd that speaks on the channel. Raise LinkEndedError if that fails."""
        ours, theirs = socket.socketpair()
        inner = over_socket(*await asyncio.open_connection(sock=theirs))

        async def copy() -> None:
            with closing(channel), closing(inner):
                await splice(inner, channel)

        copying = asyncio.create_task(copy())
        try:
            connection = await asyncssh.connect(
                "job",
                sock=ours,
                config=None,
                username=user,
                client_keys=[asyncssh.import_private_key(private_key)],
                known_hosts=([asyncssh.import_public_key(host_key)], [], []),
                agent_path=None,
                gss_host=None,
                x509_trusted_certs=None,
                preferred_auth="publickey",
                encryption_algs="^aes128-gcm@openssh.com",
                compression_algs=None,
                login_timeout=_LOGIN_SECONDS,
                keepalive_interval=_KEEPALIVE_SECONDS,
                keepalive_count_max=KEEPALIVE_COUNT,
            )
        except BaseException as error:
            copying.cancel()
            if isinstance(error, asyncssh.Error | OSError):
                raise LinkEndedError(str(error)) from None
            raise
        return cls(connection, copying)

    @property
    def has_ended(self) -> bool:
        return self._connection.is_closed()

    async def dial(self, host: str, port: int) -> Channel | None:
        """Open a TCP connection, or return None if that fails."""
        return await dial_from(self._connection, host, port)

    async def close(self) -> None:
        """Log out, and give the sshd a moment to end by itself."""
        self._connection.close()
        await asyncio.wait([self._copying], timeout=2)
        self._copying.cancel()
