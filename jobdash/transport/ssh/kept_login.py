"""Kept logins: OpenSSH masters that jobdash leaves running for later commands to share."""

import errno
import hashlib
import json
import os
import platform
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from jobdash.atomic_file import write_atomically
from jobdash.errors import LoginError
from jobdash.options import state_dir
from jobdash.transport.ssh import openssh_commands as commands
from jobdash.transport.ssh.route import Hop

MAX_SOCKET_BYTES = 86
"""The longest path for a master's socket: macOS allows 103 bytes, and ssh at first adds 17."""
_SUFFIX_BYTES = 5
_EXIT_SECONDS = 4
_END_UNLESS_TOLD = 'read -r _ || exec "$@"'


def has_openssh() -> bool:
    """Tell whether there is an `ssh` that can share a connection, which Windows' cannot."""
    return sys.platform != "win32" and shutil.which("ssh") is not None


def listens(path: Path) -> bool:
    """Tell whether a master listens on this socket. A frozen one does too."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        # EAGAIN: it has stopped accepting, and its queue of connections is full.
        return probe.connect_ex(str(path)) in (0, errno.EAGAIN)
    return False


class Record(NamedTuple):
    """What is known of a kept login."""

    pid: int = 0
    keep_seconds: int = 0
    prompted: bool = True
    """Whether logging in prompted the user. If so, jobdash never reconnects automatically."""


def record_of(master: Path) -> Record:
    """Return what is known of the kept login on this socket."""
    with suppress(OSError, ValueError, TypeError):
        return Record(**json.loads(_record_file(master).read_bytes()))
    return Record()


def _record_file(master: Path) -> Path:
    return master.with_name(master.name + ".json")


class KeptLogin:
    """The OpenSSH master that later commands share for one host. It may not exist yet.

    Each master has a socket of its own, and a link names the present one. One that was replaced may
    only have been slow, so it is left to its users, its keepalive and its ControlPersist.
    """

    def __init__(self, route: Hop) -> None:
        self._route = route
        # Machines may share a home folder, but a socket works only on the one that made it.
        key = ascii((route.identity, str(state_dir()), platform.node()))
        name = hashlib.sha256(key.encode()).hexdigest()[:12]
        self.folder = state_dir() / "logins"
        if len(os.fsencode(self.folder / name)) + _SUFFIX_BYTES > MAX_SOCKET_BYTES:
            self.folder = Path(f"/tmp/jobdash-logins-{os.getuid()}")
        self._stem = self.folder / name
        self._link = self._stem.with_suffix(".now")

    @property
    def socket(self) -> Path:
        """The present master's socket. Each login has another."""
        with suppress(OSError):
            return self.folder / self._link.readlink()
        return self._stem  # Where the master of an earlier release listens.

    @property
    def running(self) -> bool:
        return self._folder_is_private() and listens(self.socket)

    def master_to_borrow(self) -> Path | None:
        """Return the socket of this login if it runs, or else of the user's own master."""
        if self.running:
            return self.socket
        users_own = self._route.get("controlpath")
        return Path(users_own) if users_own and listens(Path(users_own)) else None

    def asks_consent(self, master: Path) -> bool:
        """Tell whether this is the user's own master, and asks them before each session."""
        asks = self._route.get("controlmaster") in ("ask", "autoask")
        return asks and master.parent != self.folder

    def turn_to_log_in(self) -> AbstractAsyncContextManager[None]:
        """Wait for any other process that is logging in, and make later ones wait for the block."""
        from jobdash.file_lock import in_turn  # It loads asyncio, which head_start.py does without.

        try:
            state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise LoginError(
                f"Cannot keep the login to {self._route.alias} in {self.folder}: {error.strerror}. "
                "Mend that, or take `keep_login` out of the config."
            ) from None
        if not self._folder_is_private():
            raise LoginError(
                f"Cannot keep the login to {self._route.alias}: {self.folder} is not a folder that "
                "only you can enter. Remove it, or take `keep_login` out of the config."
            )
        return in_turn(self._stem.with_suffix(".lock"))

    def new_socket(self) -> Path:
        """Return where a new master can listen. Nobody finds it there until `share` is called."""
        while True:
            path = self._stem.with_suffix("." + secrets.token_hex(_SUFFIX_BYTES // 2))
            if not path.exists() and path != self.socket:
                return path

    def share(self, master: Path, record: Record) -> None:
        """Make the master on this socket the one that later commands use."""
        write_atomically(_record_file(master), json.dumps(record._asdict()))
        draft = master.with_name(master.name + ".link")
        draft.symlink_to(master.name)
        draft.replace(self._link)
        for file in self.folder.glob(f"{self._stem.name}*.json"):
            if not listens(ended := file.with_suffix("")):
                ended.unlink(missing_ok=True)
                file.unlink(missing_ok=True)

    def end(self) -> bool:
        """Stop every master, even if their folder is not private. Return False if none ran."""
        paths = self.folder.glob(f"{self._stem.name}*")
        masters = [path for path in paths if path != self._link and listens(path)]
        for master in masters:
            try:
                subprocess.run(
                    self._exit_command(master),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_EXIT_SECONDS,
                )
            except subprocess.TimeoutExpired:
                self._kill(master)
        return bool(masters)

    @contextmanager
    def on_trial(self) -> Iterator[Callable[[], object]]:
        """Yield a function to call if the OpenSSH master should stay running.

        Otherwise the master is stopped when the block ends, or when this process is killed.
        """
        command = self.exit_when_input_ends(self._link)
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        ) as watchdog:
            yield lambda: watchdog.communicate(b"keep\n")

    def exit_when_input_ends(self, master: Path) -> list[str]:
        """Return a command that stops the master once its stdin ends, unless it got a line."""
        return ["/bin/sh", "-c", _END_UNLESS_TOLD, "sh", *self._exit_command(master)]

    def _exit_command(self, master: Path) -> list[str]:
        return commands.client_command(master, self._route, "-O", "exit", "host")

    def _kill(self, master: Path) -> None:
        """End a master that does not answer. A stopped process heeds only SIGKILL."""
        # The pid is still the master's for as long as its socket listens.
        if (pid := record_of(master).pid) and self._folder_is_private() and listens(master):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        master.unlink(missing_ok=True)

    def _folder_is_private(self) -> bool:
        """Tell whether the sockets' folder is closed to other users, who could plant a socket."""
        try:
            found = self.folder.lstat()
        except OSError:
            return False
        mine = found.st_uid == os.getuid() and not found.st_mode & 0o077
        return mine and stat.S_ISDIR(found.st_mode)
