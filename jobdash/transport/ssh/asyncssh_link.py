"""A connection made by asyncssh, which needs no `ssh` on this machine."""

import asyncio
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any

import asyncssh
from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs

from jobdash.errors import UnreachableError
from jobdash.transport.channel import BOOTSTRAP, Channel, Incoming
from jobdash.transport.child import end_group
from jobdash.transport.console import term_name
from jobdash.transport.greeting import shell_command
from jobdash.transport.protocol import LinkEndedError, SessionRefusedError
from jobdash.transport.ssh import failures
from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.keys import Keys, KnownHosts, offer_keys
from jobdash.transport.ssh.route import KEEPALIVE_COUNT, Hop

# Each way to log in, with the ssh_config keyword that can switch it off.
_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_PLAIN_HOST_KEYS = "ssh-ed25519,ecdsa-sha2-nistp???,rsa-sha2-512,rsa-sha2-256"
# The default of 2 MiB caps a download at 50 MB/s over a round trip of 40 ms.
_WINDOW_BYTES = 16 * 2**20
_PACKET_BYTES = 2**17
_FAULTS = (asyncssh.Error,)


class _Client(asyncssh.SSHClient):
    """Answers the server during a login. Each auth method gets one try, to avoid a lockout."""

    def __init__(self, hop: Hop, dialogue: Dialogue, known: KnownHosts) -> None:
        self.keys = offer_keys(hop, dialogue)
        self._host, self._dialogue, self._known = hop.alias, dialogue, known
        self._untried = {"keyboard-interactive", "password"}
        self._unshown: list[str] = []

    def validate_host_public_key(self, host: str, addr: str, port: int, key: Any) -> bool:
        # This must not be async: a coroutine is true, and would accept every key.
        return self._known.accepts(key)

    async def public_key_auth_requested(self) -> Keys | None:
        self._dialogue.set_deadline()
        return await anext(self.keys, None)

    async def password_auth_requested(self) -> str | None:
        if not self._is_first_try("password"):
            return None
        return await self._dialogue.ask(self._host, "Password:")

    def kbdint_auth_requested(self) -> str | None:
        return "" if self._is_first_try("keyboard-interactive") else None

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str]:
        # A round with no prompt may be a push message to the user's phone.
        self._dialogue.prompted = True
        self._unshown += filter(None, (name, instructions))
        answers = []
        for prompt, echo in prompts:
            text, self._unshown = "\n".join([*self._unshown, prompt]), []
            answers.append(await self._dialogue.ask(self._host, text, echo=echo))
        return answers

    def _is_first_try(self, method: str) -> bool:
        self._dialogue.set_deadline()
        untried = method in self._untried
        self._untried.discard(method)
        return untried


class _Proxy:
    """Runs a ProxyCommand. asyncssh's own support uses no shell, and mixes stderr into the data."""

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

    def last_error(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    async def close(self) -> None:
        self._errors.close()
        if self._process:
            end_group(self._process, signal.SIGKILL)
            await self._process.wait()


class AsyncsshLink:
    """An asyncssh connection to a host, tunnelled through its jump hosts if it has any."""

    def __init__(self, route: Hop) -> None:
        self._route = route
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._proxies: list[_Proxy] = []

    def __str__(self) -> str:
        return "asyncssh"

    @property
    def connected(self) -> bool:
        return bool(self._connections) and not any(each.is_closed() for each in self._connections)

    async def open(self, dialogue: Dialogue) -> None:
        # asyncssh's own ProxyJump can neither prompt nor ask about a host key.
        for hop in self._route:
            known = await asyncio.to_thread(KnownHosts, hop)
            while not await self._connect(hop, dialogue, known):
                pass

    async def spawn(self, *, greet: bool = False) -> Channel:
        command = shell_command(greet=greet)
        return await self._start(command, request_pty=False, stderr=asyncssh.DEVNULL)

    async def attach(self, size: os.terminal_size | None) -> Channel:
        terminal = {"term_type": term_name(), "term_size": size} if size else {}
        return await self._start(BOOTSTRAP, request_pty=bool(size), **terminal)

    async def dial(self, host: str, port: int) -> Channel | None:
        if not self.connected:
            return None
        return await dial_from(self._connections[-1], host, port)

    async def probe(self) -> None:
        pass

    async def _start(self, command: str, **options: Any) -> Channel:
        if not self.connected:
            raise LinkEndedError
        try:
            # With a text encoding, one invalid byte would close the whole connection.
            process = await self._connections[-1].create_process(
                command,
                encoding=None,
                env=self._route.settings.get("setenv", []),
                window=_WINDOW_BYTES,
                max_pktsize=_PACKET_BYTES,
                **options,
            )
        except (asyncssh.Error, OSError):
            raise (SessionRefusedError if self.connected else LinkEndedError) from None

        def resize(size: os.terminal_size) -> None:
            with suppress(OSError):
                process.change_terminal_size(size.columns, size.lines)

        return Channel(
            Incoming(process.stdout, _FAULTS),
            Incoming(process.stderr, _FAULTS),
            process.stdin,
            process.channel.abort,
            resize,
            _FAULTS,
            has_ended=lambda: process.stdout.at_eof() or process.is_closing(),
        )

    async def close(self) -> None:
        connections, self._connections = self._connections, []
        for connection in reversed(connections):
            connection.close()
        for connection in connections:
            await connection.wait_closed()
        while self._proxies:
            await self._proxies.pop().close()

    async def _connect(self, hop: Hop, dialogue: Dialogue, known: KnownHosts) -> bool:
        """Log in to one hop. Return False to try again, after the user accepts its host key."""
        client = _Client(hop, dialogue, known)
        dialogue.set_deadline(hop.connect_seconds)
        try:
            async with aclosing(client.keys):
                connection = await asyncssh.connect(
                    hop.hostname,
                    hop.port,
                    config=None,
                    client_factory=lambda: client,
                    **await self._tunnel_options(hop),
                    **_options(hop, known),
                )
        except asyncssh.HostKeyNotVerifiable as error:
            await known.confirm_new_key(dialogue, error.reason)
            return False
        except (asyncssh.Error, OSError, ValueError) as error:
            raise self._explain(error, hop, dialogue) from None
        self._connections.append(connection)
        return True

    async def _tunnel_options(self, hop: Hop) -> dict[str, Any]:
        if hop.jump:
            return {"tunnel": self._connections[-1]}
        command = hop.expand(hop.get("proxycommand"))
        if not command or sys.platform == "win32":
            return {"proxy_command": command or None}
        self._proxies.append(_Proxy())
        return {"sock": await self._proxies[-1].start(command)}

    def _explain(self, error: Exception, hop: Hop, dialogue: Dialogue) -> UnreachableError:
        host, reason = hop.alias, str(error) or "the connection was closed"
        if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in reason:
            return failures.refused(host, hop.user, answered=dialogue.prompted)
        if isinstance(error, asyncssh.KeyExchangeFailed):
            return failures.unsupported(host, reason.partition(", sent")[0])
        if isinstance(error, socket.gaierror | UnicodeError):
            return failures.unknown_name(host, hop.hostname)
        if isinstance(error, OSError) and error.errno:
            # asyncio rewords the cause on POSIX. On Windows the words are right, and errno is not.
            reason = (
                str(error.strerror) if getattr(error, "winerror", 0) else os.strerror(error.errno)
            )
        elif "Multiple exceptions" in reason:
            reason = "none of its addresses answers"
        if self._proxies and not hop.jump:
            reason = self._proxies[-1].last_error() or reason
        return failures.no_connection(host, reason)


async def dial_from(server: asyncssh.SSHClientConnection, host: str, port: int) -> Channel | None:
    """Have the server open a TCP connection. Return None if that fails."""
    try:
        reader, writer = await server.open_connection(host, port, window=_WINDOW_BYTES)
    except (asyncssh.Error, OSError):
        return None
    return Channel(Incoming(reader, _FAULTS), Incoming(None), writer, writer.close, faults=_FAULTS)


def _options(hop: Hop, known: KnownHosts) -> dict[str, Any]:
    """Translate a hop's ssh_config settings into arguments for `asyncssh.connect`."""
    preferred = hop.get("preferredauthentications").split(",")
    families = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
    off = {method for method, key in _METHODS.items() if key in hop.settings and not hop.get(key)}
    methods = [each for each in preferred if each in _METHODS] or _METHODS
    # AES-GCM takes one library call for each packet, so it is the fastest by several times.
    ciphers = sorted(_allowed(hop, "ciphers", get_encryption_algs()), key=lambda c: "gcm" not in c)
    return {
        "username": hop.user,
        "family": families.get(hop.get("addressfamily"), socket.AF_UNSPEC),
        "local_addr": (hop.get("bindaddress"), 0) if hop.get("bindaddress") else None,
        "known_hosts": (known.keys, known.authorities, known.revoked),
        "host_key_alias": hop.get("hostkeyalias") or None,
        "server_host_key_algs": () if known.keys or known.authorities else _PLAIN_HOST_KEYS,
        "x509_trusted_certs": None,
        "client_keys": None,
        "gss_host": None,
        "preferred_auth": [method for method in methods if method not in off] or ["none"],
        "encryption_algs": ciphers or "^aes128-gcm@openssh.com",
        "kex_algs": _allowed(hop, "kexalgorithms", get_kex_algs()) or (),
        "mac_algs": _allowed(hop, "macs", get_mac_algs()) or (),
        "compression_algs": ["zlib@openssh.com", "none"] if hop.get("compression") else None,
        "login_timeout": 0,
        "keepalive_interval": hop.keepalive_seconds,
        "keepalive_count_max": KEEPALIVE_COUNT,
    }


def _allowed(hop: Hop, keyword: str, supported: Sequence[bytes]) -> list[str]:
    return [name for name in hop.get(keyword).split(",") if name.encode() in supported]
