"""Reading ssh_config: the settings of a host and of its jump hosts, and the list of aliases."""

import getpass
import glob
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from jobdash import this_machine
from jobdash.config.models import ClusterConfig
from jobdash.errors import LoginError
from jobdash.model.text import one_line

KEEPALIVE_SECONDS = 15
KEEPALIVE_COUNT = 3
_CONNECT_SECONDS = 20
_MAX_HOPS = 8
_ASYNCSSH_KEYWORDS = (
    "CertificateFile ConnectTimeout GlobalKnownHostsFile HostKeyAlias IdentitiesOnly IdentityAgent "
    "IdentityFile PreferredAuthentications ProxyCommand ProxyJump ServerAliveInterval "
    "UserKnownHostsFile"
)
_HOST_OR_INCLUDE = re.compile(
    r"^[ \t]*(host|include)[ \t=]+([^#\r\n]*)", re.IGNORECASE | re.MULTILINE
)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# `ssh -G` puts several paths on a line, unquoted, so a space counts only before a path's start.
_BETWEEN_PATHS = re.compile(r" (?=[/~]|[A-Za-z]:[/\\]|\\\\|__PROGRAMDATA__)")

Settings = Mapping[str, list[str]]


@dataclass(frozen=True, slots=True)
class Target:
    """The destination and flags that one would give to `ssh`."""

    alias: str
    user: str | None = None
    port: int | None = None
    key_file: str | None = None
    ssh_config: str | None = None
    jumps: str | None = None

    @property
    def flags(self) -> list[str]:
        flags = {"-F": self.ssh_config, "-l": self.user, "-p": self.port, "-i": self.key_file}
        return [word for flag, value in flags.items() if value for word in (flag, str(value))]


@dataclass(frozen=True, slots=True)
class Hop:
    """A host with its settings. With the jump hosts before it, it is a whole route."""

    target: Target
    settings: Settings
    """The values that `ssh -G` prints, by lower-case keyword."""
    jump: "Hop | None" = None

    def __iter__(self) -> Iterator["Hop"]:
        """Yield every hop of the route, the first jump host first."""
        yield from self.jump or ()
        yield self

    def get(self, keyword: str) -> str:
        """Return a setting's first value, or an empty string if it is unset or switched off."""
        value = self.settings.get(keyword, [""])[0]
        return "" if value.lower() in ("no", "false", "none", "0") else value

    @property
    def alias(self) -> str:
        return self.target.alias

    @property
    def hostname(self) -> str:
        return self.settings["hostname"][0]

    @property
    def user(self) -> str:
        return self.settings["user"][0]

    @property
    def port(self) -> int:
        return int(self.settings["port"][0])

    @property
    def identity(self) -> list[tuple[object, ...]]:
        """What two routes must have in common for one login to serve both."""
        return [(h.alias, h.user, h.hostname, h.port, h.get("proxycommand")) for h in self]

    @property
    def strict(self) -> bool:
        """Whether to refuse an unknown host key instead of asking the user."""
        return self.get("stricthostkeychecking").lower() in ("yes", "true")

    @property
    def connect_seconds(self) -> int:
        return int(self.get("connecttimeout") or _CONNECT_SECONDS)

    @property
    def keepalive_seconds(self) -> int:
        return min(int(self.get("serveraliveinterval") or KEEPALIVE_SECONDS), KEEPALIVE_SECONDS)

    def expand(self, text: str) -> str:
        """Replace tokens such as `%h`, which `ssh -G` leaves in some settings."""
        tokens = {
            "%": "%",
            "d": str(Path.home()),
            "h": self.hostname,
            "k": self.get("hostkeyalias") or self.alias,
            "l": socket.gethostname(),
            "n": self.alias,
            "p": str(self.port),
            "r": self.user,
            "u": getpass.getuser(),
        }
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def files(self, keyword: str) -> list[Path]:
        """Return the paths that a setting names, whether or not they exist."""
        lines = self.settings.get(keyword, [])
        names = [name for line in lines for name in _BETWEEN_PATHS.split(line)]
        return [Path(_local_path(self.expand(name))) for name in names if name.lower() != "none"]


def _local_path(name: str) -> str:
    """Turn a path as `ssh` writes it into one that Python can open."""
    name = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), name)
    if this_machine.WINDOWS:
        name = name.replace("__PROGRAMDATA__", os.environ.get("PROGRAMDATA", "C:/ProgramData"))
        # Windows' own ssh takes /C:/Users, and Git's writes /c/Users.
        name = re.sub(r"^/([A-Za-z]):?/", r"\1:/", name)
    return os.path.expanduser(name)


async def resolve(config: ClusterConfig) -> Hop:
    """Return the route to a cluster's host."""
    import asyncio  # head_start.py does without it.

    return await asyncio.to_thread(route_to, target_of(config))


def target_of(config: ClusterConfig) -> Target:
    assert config.host
    ssh_config = _existing(config.ssh_config, "ssh_config")
    key_file = _existing(config.key_file, "key_file")
    return Target(config.host, config.user, config.port, key_file, ssh_config)


def _existing(name: str | None, key: str) -> str | None:
    path = name and os.path.expanduser(name)
    if path and (os.path.isdir(path) or not os.access(path, os.R_OK)):
        raise LoginError(f"Cannot read the {key} {name}. Check that path.")
    return path


def route_to(target: Target, hops_left: int = _MAX_HOPS) -> Hop:
    """Read ssh_config for a host and its jump hosts. This blocks."""
    if not hops_left:
        raise LoginError(
            f"The jump hosts of {target.alias} go round in a circle. "
            "Set `ProxyJump none` for the first one in your ssh_config."
        )
    hop = Hop(target, _read_settings(target))
    jumps = target.jumps or hop.get("proxyjump")
    if not jumps:
        return hop
    before, _, last = jumps.rpartition(",")
    address = urlsplit("ssh://" + hop.expand(last).removeprefix("ssh://"))
    # `address.hostname` would be in lower case, and aliases are matched exactly.
    alias = re.sub(r"^.*@|:\d+$", "", address.netloc).strip("[]")
    jump = Target(alias, address.username, address.port, None, target.ssh_config, before)
    return replace(hop, jump=route_to(jump, hops_left - 1))


def _find_ssh() -> str | None:
    if not this_machine.WINDOWS:
        return shutil.which("ssh")
    # `which` would try the current folder first, where a project or a fetch may have put anything.
    programs = (os.path.join(folder, "ssh.exe") for folder in os.get_exec_path() if folder)
    return next(filter(os.path.isfile, programs), None)


def _read_settings(target: Target) -> Settings:
    if not (ssh := _find_ssh()):
        return _read_settings_by_asyncssh(target)
    done = subprocess.run(
        [ssh, "-G", "-T", *target.flags, "--", target.alias],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = one_line(done.stderr.strip().partition("\n")[0]).strip()
        raise LoginError(
            f"ssh cannot work out how to reach {target.alias}: {said}. "
            "Correct the host name, or your ssh_config."
        )
    settings: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        settings.setdefault(keyword, []).append(value)
    return settings


def _read_settings_by_asyncssh(target: Target) -> Settings:
    """Read ssh_config into the form that `ssh -G` gives, on a machine that has no `ssh`."""
    import asyncssh  # Slow to import, and `ls` over a kept login does without it.

    try:
        options = asyncssh.SSHClientConnectionOptions(
            host=target.alias,
            username=target.user or (),
            port=target.port or (),
            config=[target.ssh_config] if target.ssh_config else (),
            client_keys=None,
            agent_identities=None,
        )
    except (ValueError, OSError) as error:
        raise LoginError(
            f"Cannot read your ssh_config: {error}. Correct it, or install OpenSSH."
        ) from None
    settings = {
        "identityfile": [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")],
        "userknownhostsfile": ["~/.ssh/known_hosts"],
        "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts"],
        "hostname": [options.host],
        "user": [options.username],
        "port": [str(options.port)],
    }
    for keyword in _ASYNCSSH_KEYWORDS.split():
        if value := options.config.get(keyword):
            settings[keyword.lower()] = value if isinstance(value, list) else [str(value)]
    if target.key_file:
        settings["identityfile"] = [target.key_file, *settings["identityfile"]]
    return settings


def list_aliases(ssh_config: Path | None) -> list[str]:
    """Return the hosts that an ssh_config names. `ssh` has no option that lists them."""
    return list(dict.fromkeys(_aliases_in(ssh_config or Path.home() / ".ssh" / "config", set())))


def _aliases_in(file: Path, seen: set[Path]) -> Iterator[str]:
    if file in seen:
        return
    seen.add(file)
    with suppress(OSError):
        for keyword, rest in _HOST_OR_INCLUDE.findall(
            file.read_text("utf-8-sig", errors="replace")
        ):
            for word in map("".join, _WORD.findall(rest)):
                if keyword.lower() == "include":
                    pattern = Path.home() / ".ssh" / os.path.expanduser(word)
                    for included in sorted(glob.glob(str(pattern))):
                        yield from _aliases_in(Path(included), seen)
                elif not set(word) & set("*?!"):
                    yield word
