"""A host for `ssh`, and so for any editor, that logs in inside a running job.

Its `ProxyCommand` is the hidden command `ssh-proxy`, which calls `carry_ssh`. jobdash makes both
key pairs on this machine, so `ssh` knows the host's key before the first connection.
"""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from jobdash import this_machine
from jobdash.atomic_file import write_atomically
from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError, reading
from jobdash.features.live.inside import nodes_of, setup_of
from jobdash.features.live.sshd import CannotServeError, Sshd, start_sshd
from jobdash.file_lock import in_turn
from jobdash.model.job import Job
from jobdash.options import Options, state_dir
from jobdash.transport import console
from jobdash.transport.channel import Channel, Incoming
from jobdash.transport.race import first_of

_KEY_ALIAS = "jobdash-job"
_KEY_FILES = ("id", "id.pub", "host_key", "known_hosts")
_KEPT_SECONDS = 30 * 86400
_STDOUT, _STDERR = 1, 2


@dataclass(frozen=True, slots=True)
class SshHost:
    """A `Host` block for ssh_config, and the file that it is saved in."""

    name: str
    block: str
    file: Path


async def make_ssh_host(
    cluster: Cluster, job: Job, options: Options, node: str | None = None
) -> SshHost:
    """Check that an sshd runs in the job, and save the host that leads there.

    `options` are this command's global options, which the host's ProxyCommand repeats.
    """
    sshd = await _start(cluster, job, node)
    sshd.channel.close()
    words = ("jobdash", cluster.name, job.shown_id, node)
    name = re.sub(r"[^\w.-]", "_", "-".join(filter(None, words)), flags=re.ASCII)
    folder = _folder()
    settings = {
        "User": _quoted(sshd.user),
        "ProxyCommand": _proxy_command(options, job.shown_ref, node).replace("%", "%%"),
        "IdentityFile": _quoted((folder / "id").as_posix().replace("%", "%%")),
        "IdentitiesOnly": "yes",
        "PubkeyAuthentication": "yes",
        "PreferredAuthentications": "publickey",
        "HostKeyAlias": _KEY_ALIAS,
        "UserKnownHostsFile": _quoted((folder / "known_hosts").as_posix().replace("%", "%%")),
        "StrictHostKeyChecking": "yes",
        "ServerAliveInterval": "15",
    }
    # VS Code may put a host's name in lower case.
    lines = [f"Host {' '.join(dict.fromkeys([name, name.lower()]))}"]
    lines += (f"  {keyword} {value}" for keyword, value in settings.items())
    host = SshHost(name, "\n".join(lines) + "\n", folder / f"{name}.conf")
    write_atomically(host.file, host.block)
    for file in folder.glob("*.conf"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
    return host


def users_ssh_config() -> Path:
    """Return the file that `ssh` and editors read by default."""
    return Path.home() / ".ssh" / "config"


def include_line() -> str:
    """Return the line of ssh_config that brings in every saved host."""
    return f"Include {_quoted((_folder() / '*.conf').as_posix())}"


def is_included() -> bool:
    return include_line() in map(str.strip, _read_users_config().lstrip("\ufeff").splitlines())


def add_include() -> None:
    """Put `include_line` first in the user's ssh_config. Below a `Host`, it would be for that."""
    if is_included():
        return
    text, file = _read_users_config(), users_ssh_config()
    newline = "\r\n" if "\r\n" in text else "\n"
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    try:
        _make_folder(file.parent)
        write_atomically(file, bom + include_line() + newline + text.removeprefix(bom))
    except OSError as error:
        raise JobdashError(
            f"Cannot write {file}: {error.strerror}. Add this as its first line: {include_line()}"
        ) from None


def _read_users_config() -> str:
    file = users_ssh_config()
    with reading(file):
        return file.read_bytes().decode() if file.exists() else ""


async def carry_ssh(cluster: Cluster, job: Job, node: str | None) -> None:
    """Connect this process's stdin and stdout to a new sshd in the job, until either side ends."""
    channel = (await _start(cluster, job, node)).channel
    # A server allows about ten sessions on a login, and each connection needs one.
    cluster.context.shell.host.close_idle_shells()
    errors = asyncio.create_task(_print(channel.errors, _STDERR))
    with closing(channel):
        await first_of(_send_input(channel), _print(channel.output, _STDOUT))
    errors.cancel()


async def _send_input(channel: Channel) -> None:
    async for data in console.read_input():
        if not await channel.write(data):
            return


async def _print(source: Incoming, descriptor: int) -> None:
    with suppress(BrokenPipeError):
        while data := await source.read():
            await console.write(descriptor, data)


async def _start(cluster: Cluster, job: Job, node: str | None) -> Sshd:
    context = cluster.context
    context.require_writable("log in inside a job")
    share, *_ = await nodes_of(context, job, node)
    host_key, client_key = await _keys()
    setup = await setup_of(context, job)
    try:
        return await start_sshd(
            context, job, share, "ssh", host_key=host_key, client_key=client_key, setup=setup
        )
    except CannotServeError as error:
        raise JobdashError(f"{error} `jobdash shell {job.shown_ref}` needs no sshd.") from None


async def _keys() -> tuple[str, str]:
    """Return (the sshd's private key, the user's public key), making all keys if one is missing."""
    folder = _folder()
    _make_folder(folder)
    async with in_turn(folder / "lock"):
        if not all((folder / name).exists() for name in _KEY_FILES):
            # asyncssh is slow to load, and a connection over a kept login does without it.
            from jobdash.transport.ssh.tunnel import new_key_pair

            client, (host_private, host_public) = new_key_pair(), new_key_pair()
            texts = (*client, host_private, f"{_KEY_ALIAS} {host_public}")
            for name, text in zip(_KEY_FILES, texts, strict=True):
                write_atomically(folder / name, text)
        return (folder / "host_key").read_text("ascii"), (folder / "id.pub").read_text("ascii")


def _folder() -> Path:
    # Windows' ssh is strict about who may read its files, and accepts the rights that .ssh has.
    return Path.home() / ".ssh" / "jobdash" if this_machine.WINDOWS else state_dir() / "ssh"


def _make_folder(folder: Path) -> None:
    # On Windows, mode 0o700 would replace the inherited rights.
    folder.mkdir(0o777 if this_machine.WINDOWS else 0o700, parents=True, exist_ok=True)


def _proxy_command(options: Options, ref: str, node: str | None) -> str:
    """Return the command line for `ssh-proxy`. An editor runs it without this shell's variables."""
    words = [sys.executable, "-P", "-m", "jobdash"]
    if options.config_path.exists():
        words += ["--config", str(options.config_path.absolute())]
    if options.ssh_config:
        words += ["--ssh-config", str(options.ssh_config.expanduser().absolute())]
    words += (f"--host={host}" for host in options.hosts)
    words += ["ssh-proxy", ref, *(["--node", node] if node else [])]
    if this_machine.WINDOWS:
        return subprocess.list2cmdline(words)
    if state_home := os.environ.get("XDG_STATE_HOME"):
        words = ["env", f"XDG_STATE_HOME={state_home}", *words]
    return shlex.join(words)


def _quoted(value: str) -> str:
    """Return a value as one word of ssh_config. The user's name comes from the cluster."""
    if re.search(r'["\x00-\x1f]', value):
        raise JobdashError(f"{value!r} cannot be written in an ssh_config. Use `jobdash shell`.")
    return value if re.fullmatch(r"[\w./*:@-]+", value) else f'"{value}"'
