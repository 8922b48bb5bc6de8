"""The interface that the SSH transport and the local one share."""

from __future__ import annotations

from os import terminal_size
from typing import TYPE_CHECKING, Protocol

from jobdash.errors import UnreachableError
from jobdash.model.prompter import Prompter

if TYPE_CHECKING:  # It loads asyncio, which ssh/head_start.py does without.
    from jobdash.transport.channel import Channel


class SessionRefusedError(Exception):
    """The server allows no more sessions. The connection itself is healthy."""


class LinkEndedError(Exception):
    """The shell, or the connection to it, has ended. The message is the shell's last line."""


class FrozenError(UnreachableError):
    """A login that other processes share still runs, but nothing comes through it."""


class Link(Protocol):
    """An open connection to a host."""

    async def spawn(self, *, greet: bool = False) -> Channel:
        """Start a long-lived `/bin/sh` that reads commands from stdin. Its stderr is discarded.

        `greet` says that a greeting will be wanted, so that the shell may print it unasked.
        Raises SessionRefusedError, LinkEndedError or FrozenError.
        """

    async def attach(self, size: terminal_size | None) -> Channel:
        """Start a shell that waits for `start_script` to send it one script.

        It runs on a terminal if a size is given. The errors are the same as for `spawn`.
        """

    async def dial(self, host: str, port: int) -> Channel | None:
        """Open a TCP connection from the host, or return None if that fails."""

    async def probe(self) -> None:
        """Raise FrozenError if this is a shared login that has frozen."""


class Transport(Protocol):
    """A way to log in to one host. Its `str` describes the connection to the user."""

    prompted: bool
    """Whether the last login asked the user anything."""

    @property
    def link(self) -> Link:
        """The current connection. Raises LinkEndedError if there is none."""

    @property
    def connected(self) -> bool: ...

    @property
    def loss(self) -> UnreachableError | None:
        """Why the connection has ended, if the cause is known to lie on this machine."""

    @property
    def newly_shared(self) -> bool:
        """Whether another process started a reusable OpenSSH master since the last `connect`."""

    async def connect(self, prompter: Prompter | None, *, may_log_in: bool = True) -> None:
        """Take up a shared login, or else log in if `may_log_in` allows it.

        Raises LoginError if only the user can fix the failure, else UnreachableError.
        """

    async def leave_full_login(self) -> bool:
        """Change from a full shared login to a private one, if that asks the user nothing.

        Return whether `link` is now a new one. Channels on the old one go on.
        """

    async def close(self) -> None:
        """Disconnect at once. A shared login goes on."""
