"""What a transport must offer, and what it may ask of the user."""

from typing import Protocol


class SessionRefusedError(Exception):
    """The server allows no more sessions. The connection itself is healthy."""


class Process(Protocol):
    """A running `/bin/sh`, whose stderr is discarded."""

    async def read(self) -> bytes:
        """The next bytes of its stdout; empty once it, or the link, has ended."""

    async def write(self, data: bytes) -> None:
        """Send to its stdin. Raises OSError once it, or the link, has ended."""

    def close(self) -> None:
        """Close its stdin and let go of it, without waiting."""


class Transport(Protocol):
    @property
    def connected(self) -> bool: ...

    @property
    def prompted(self) -> bool:
        """Whether the last login needed the user."""

    async def connect(self) -> None:
        """Raises LoginError where only the user can help, else UnreachableError."""

    async def spawn(self) -> Process:
        """Raises SessionRefusedError or UnreachableError."""

    async def close(self) -> None: ...


class Prompter(Protocol):
    """How a face asks the user during a login. Either may raise LoginError if nobody can answer."""

    async def ask(self, host: str, prompt: str, *, echo: bool) -> str | None:
        """The answer to the server's prompt, or None if the user declines."""

    async def confirm(self, host: str, question: str) -> bool: ...
