"""The transport to a remote host: asyncssh, or OpenSSH where ssh_config calls for it."""

import asyncio
import importlib
import logging
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Protocol

from jobdash.config.models import KEEP_LOGIN, ClusterConfig
from jobdash.errors import LoginError, UnreachableError
from jobdash.model.prompter import Prompter
from jobdash.model.units import parse_duration
from jobdash.transport.protocol import FrozenError, Link, LinkEndedError
from jobdash.transport.ssh import head_start
from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.failures import NobodyToAskError, UnsupportedError, needs_user
from jobdash.transport.ssh.kept_login import KeptLogin, has_openssh
from jobdash.transport.ssh.openssh import OpensshLink
from jobdash.transport.ssh.route import Hop, resolve

_ONLY_IN_OPENSSH = (
    "ControlPath",
    "ProxyCommand",
    "GSSAPIDelegateCredentials",
    "GSSAPIKeyExchange",
    "HostbasedAuthentication",
    "PKCS11Provider",
    "KnownHostsCommand",
    "RevokedHostKeys",
    "VerifyHostKeyDNS",
    "BindInterface",
)
# A PEM file says so. OpenSSH's format starts with its cipher, in base64: any but "none".
_LOCKED_KEY = re.compile(rb"ENCRYPTED|b3BlbnNzaC1rZXktdjEAAAAA(?!BG5vbmU)")
_HAS_KEYCHAIN = sys.platform == "darwin"

_log = logging.getLogger(__name__)


def needs_openssh(route: Hop) -> str | None:
    """Return the ssh_config feature for which the route needs OpenSSH, if there is one."""
    for hop in route:
        for keyword in _ONLY_IN_OPENSSH:
            if hop.get(keyword.lower()):
                return keyword
        if hop.get("preferredauthentications").startswith("gssapi"):
            return "Kerberos"
        for file in hop.files("identityfile"):
            with suppress(OSError):
                if file.with_name(file.name + ".pub").read_bytes().startswith(b"sk-"):
                    return "a security key"
            # Only Apple's ssh can get a passphrase from the Keychain, as `UseKeychain` asks.
            with suppress(OSError):
                if _HAS_KEYCHAIN and _LOCKED_KEY.search(file.read_bytes()):
                    return "a key whose passphrase may be in the Keychain"
    # Debian switches this on for everyone, so it counts only with a ticket.
    if any(hop.get("gssapiauthentication") for hop in route) and _has_kerberos_ticket():
        return "Kerberos"
    return None


def _has_kerberos_ticket() -> bool:
    klist = shutil.which("klist")
    return bool(klist and subprocess.run([klist, "-s"], capture_output=True).returncode == 0)


class _SshLink(Link, Protocol):
    """An SSH connection, by asyncssh or OpenSSH. Call `close` even if `open` fails."""

    @property
    def connected(self) -> bool: ...

    async def open(self, dialogue: Dialogue) -> None: ...

    async def close(self) -> None: ...


class SshTransport:
    """Reaches a host by SSH. Each login reads ssh_config anew, so a correction takes effect."""

    loss = None

    def __init__(self, config: ClusterConfig, *, keep_if_prompted: bool = False) -> None:
        """With `keep_if_prompted`, a login that asks the user is kept, as by `keep_login`."""
        self.prompted = False
        self._keep_if_prompted = keep_if_prompted and not config.keep_login
        self._config = config
        self._link: _SshLink | None = None
        self._description = "not connected"
        self._kept: KeptLogin | None = None
        self._kept_tried: Path | None = None
        self._untried_route: Hop | None = None
        """The route of the present login, until `leave_full_login` has tried it."""
        self._full_link: _SshLink | None = None

    def __str__(self) -> str:
        return self._description

    @property
    def link(self) -> Link:
        if not self._link:
            raise LinkEndedError
        return self._link

    @property
    def connected(self) -> bool:
        return self._link is not None and self._link.connected

    @property
    def is_shared(self) -> bool:
        """Whether the connection is an OpenSSH master that outlasts this process."""
        return isinstance(self._link, OpensshLink) and self._link.is_shared

    @property
    def newly_shared(self) -> bool:
        return bool(self._kept and self._kept.socket != self._kept_tried and self._kept.running)

    async def connect(self, prompter: Prompter | None, *, may_log_in: bool = True) -> None:
        route = head_start.take_route(self._config) or await resolve(self._config)
        wanted = self._config.transport
        kept = self._kept = KeptLogin(route) if wanted != "asyncssh" and has_openssh() else None
        self._kept_tried = kept.socket if kept else None
        keep = KEEP_LOGIN if self._keep_if_prompted else self._config.keep_login
        if kept and (keep or kept.running):
            wanted = "openssh"
        if wanted == "openssh" and not kept:
            raise LoginError(
                'transport = "openssh" needs the `ssh` command, on Linux, macOS or WSL. '
                "Install it, or remove that line from the config."
            )
        may_choose = kept and not wanted
        reason = await asyncio.to_thread(needs_openssh, route) if may_choose else None
        if wanted != "openssh" and not reason:
            if not may_log_in:
                raise needs_user(route.alias)
            # The import is slow: a kept login skips it, and a thread keeps the screen alive.
            await asyncio.to_thread(importlib.import_module, f"{__package__}.asyncssh_link")
            from jobdash.transport.ssh.asyncssh_link import AsyncsshLink

            try:
                await self._log_in(AsyncsshLink(route), route, Dialogue(route.alias, prompter))
                return
            except UnsupportedError:
                if not may_choose or self.prompted:
                    raise
                reason = "the server's algorithms"
        assert kept
        link = OpensshLink(
            route,
            kept,
            keep_seconds=parse_duration(keep) if keep else 0,
            only_if_prompted=self._keep_if_prompted,
        )
        try:
            await self._by_openssh(link, route, prompter, may_log_in=may_log_in)
        except BaseException:
            await link.close()
            raise
        self._description += f", chosen for {reason}" if reason else ""
        self._kept_tried, self._untried_route = link.socket if link.is_kept else kept.socket, route

    async def leave_full_login(self) -> bool:
        route, self._untried_route = self._untried_route, None
        if not (route and self._kept and self.is_shared) or self.prompted:
            return False
        full, aside = self._link, OpensshLink(route, self._kept, aside=True)
        try:
            await self._log_in(aside, route, Dialogue(route.alias, None))
        except UnreachableError as error:
            _log.info("no login beside the full one: %s", error)
            return False
        self._full_link = full
        return True

    async def close(self) -> None:
        links = self._link, self._full_link
        self._link = self._full_link = None
        for link in filter(None, links):
            await link.close()

    async def _by_openssh(
        self, link: OpensshLink, route: Hop, prompter: Prompter | None, *, may_log_in: bool
    ) -> None:
        """Share a running master. Log in only if there is none, or it is frozen."""
        assert self._kept
        frozen = None
        try:
            if await self._borrow(link, route):
                return
        except FrozenError as error:
            frozen = error
            _log.info("%s", error)
        if not may_log_in:
            raise frozen or needs_user(route.alias)
        async with self._kept.turn_to_log_in() if link.keep_seconds else nullcontext():
            # Another command may have logged in meanwhile, and one second factor serves all.
            with suppress(FrozenError):
                if self.newly_shared and await self._borrow(link, route):
                    return
            preface = "The shared login is frozen, so this is a new one.\n" if frozen else ""
            try:
                await self._log_in(link, route, Dialogue(route.alias, prompter, preface))
            except NobodyToAskError as error:
                raise frozen or error from None

    async def _borrow(self, link: OpensshLink, route: Hop) -> bool:
        if borrowed := await link.borrow():
            self._use(link, route, prompted=link.known_to_prompt)
        return borrowed

    async def _log_in(self, link: _SshLink, route: Hop, dialogue: Dialogue) -> None:
        try:
            async with dialogue.logging_in():
                await link.open(dialogue)
        except BaseException:
            self.prompted |= dialogue.prompted
            await link.close()
            raise
        self._use(link, route, prompted=dialogue.prompted)

    def _use(self, link: _SshLink, route: Hop, *, prompted: bool) -> None:
        self._link, self.prompted = link, prompted
        path = " to ".join(f"{hop.user}@{hop.hostname}:{hop.port}" for hop in route)
        self._description = f"{path} by {link}"
        _log.info("%s: %s", route.alias, self)
