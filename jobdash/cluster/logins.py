"""Starting and ending a long-lived SSH connection that later jobdash commands reuse."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Literal

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import KEEP_LOGIN, ClusterConfig
from jobdash.errors import JobdashError, UsageError
from jobdash.model.prompter import Prompter
from jobdash.model.text import nearest_or_all
from jobdash.transport.host import Host
from jobdash.transport.hosts import Hosts, new_remote_host
from jobdash.transport.keeper.client import KeeperOf, KeeperTransport, log_out_of_keepers
from jobdash.transport.keeper.wire import NO_OWNER
from jobdash.transport.protocol import Transport
from jobdash.transport.ssh.kept_login import KeptLogin, has_openssh
from jobdash.transport.ssh.route import resolve
from jobdash.transport.ssh.transport import SshTransport
from jobdash.transport.terminal import TerminalPrompter
from jobdash.transport.window_prompter import WindowPrompter

CANNOT_SHARE = "Sharing a login needs OpenSSH on Linux, macOS or WSL; the ssh of Windows cannot."


async def remote_entries(fleet: Fleet, names: Sequence[str]) -> list[str]:
    """Return the config entries of these clusters or, with no names, all that have a host."""
    remote = [name for name, entry in fleet.entries.items() if entry.host]
    if not remote:
        raise UsageError("No cluster needs a login. Add one with `jobdash setup`, or give -H HOST.")
    entries = []
    for name in names:
        entry = fleet.entry_of(name)
        known = [cluster.name for cluster in await fleet.remembered(entry)] if entry else []
        # Until the first login, the host's schedulers are not known.
        if entry not in remote or (known and name not in known):
            raise UsageError(
                f"{name!r} is not a cluster with a login. {nearest_or_all(name, remote)}"
            )
        entries.append(entry)
    return list(dict.fromkeys(entries)) or remote


async def log_in(name: str, config: ClusterConfig) -> str:
    """Start a shared login, and return what to tell the user."""
    if not has_openssh():
        raise JobdashError(CANNOT_SHARE)
    if config.transport == "asyncssh":
        raise UsageError(
            f'{name} has transport = "asyncssh", which cannot share a login. Remove it.'
        )
    keep = config.keep_login or KEEP_LOGIN
    kept = KeptLogin(await resolve(config))
    before = kept.socket
    hosts = Hosts(TerminalPrompter())
    try:
        await hosts.shell(replace(config, keep_login=keep)).host.connect()
    finally:
        await hosts.close()
    if not kept.running:
        return f"{name}: already logged in, through the ControlMaster of your ssh_config."
    if kept.socket == before:
        return f"{name}: already logged in."
    return f"{name}: logged in, until `jobdash logout` or {keep} without use."


def logins_kept_for(
    owner: int, ask_in: Literal["terminal", "dialog", ""]
) -> AbstractContextManager[None]:
    """Make the block's logins last until the process `owner` ends, and use those that it has.

    `ask_in` is where a login's questions go. If it is empty, a login that has any fails.
    """
    prompters: dict[str, Prompter] = {"terminal": TerminalPrompter(), "dialog": WindowPrompter()}
    return _logins_by(
        lambda config: KeeperTransport(KeeperOf(owner), config), prompters.get(ask_in)
    )


def prompted_logins_kept() -> AbstractContextManager[None]:
    """Keep each of the block's logins that asks the user something, for later commands to share.

    An editor connects again and again, and has no terminal on which to ask for a second factor.
    """

    def new_transport(config: ClusterConfig) -> Transport:
        if has_openssh() and config.transport != "asyncssh":
            return SshTransport(config, keep_if_prompted=True)
        return KeeperTransport(KeeperOf(NO_OWNER), config)

    return _logins_by(new_transport, TerminalPrompter())


@contextmanager
def _logins_by(
    new_transport: Callable[[ClusterConfig], Transport], prompter: Prompter | None
) -> Iterator[None]:
    def new_host(config: ClusterConfig) -> Host:
        assert config.host
        return Host(config.host, new_transport(config), login_shell=True, prompter=prompter)

    before = new_remote_host.set(new_host)
    try:
        yield
    finally:
        new_remote_host.reset(before)


async def log_out(name: str, config: ClusterConfig) -> str:
    """End the logins that jobdash keeps, never the user's ControlMaster. Return what to say."""
    route = await resolve(config)
    ended = has_openssh() and await asyncio.to_thread(KeptLogin(route).end)
    ended |= await log_out_of_keepers(route)
    return f"{name}: logged out." if ended else f"{name}: jobdash keeps no login."
