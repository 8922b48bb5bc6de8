"""A login that outlives the command that made it: an OpenSSH master at a path of our own."""

import hashlib
import os
import platform
import shutil
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote

from jobdash.errors import JobdashError, LoginError
from jobdash.options import state_dir
from jobdash.transport.ssh import openssh_words as words
from jobdash.transport.ssh.route import Hop

# macOS allows a socket's path 103 bytes, and ssh first binds one that is 17 longer.
_MAX_PATH_BYTES = 86
_GREETING_SECONDS = 4
_END_UNLESS_TOLD = 'read -r _ || exec "$@"'


def has_openssh() -> bool:
    """The ssh of Windows does not count: it cannot share a connection."""
    return sys.platform != "win32" and shutil.which("ssh") is not None


class KeptLogin:
    """The place of one route's shared login, whether or not one is there."""

    def __init__(self, route: Hop) -> None:
        self._route = route
        hops = [(h.alias, h.user, h.hostname, h.port, h.get("proxycommand")) for h in route]
        # Machines may share a home folder, but a socket works only on the one that made it.
        key = ascii((hops, str(state_dir()), platform.node()))
        name = hashlib.sha256(key.encode()).hexdigest()[:12]
        self.socket = state_dir() / "logins" / name
        if len(os.fsencode(self.socket)) > _MAX_PATH_BYTES:
            self.socket = Path(f"/tmp/jobdash-logins-{os.getuid()}", name)
        self._prompted = self.socket.with_suffix(".prompted")

    @property
    def running(self) -> bool:
        with suppress(OSError):
            return self._private() and self._listens()
        return False

    def is_frozen(self) -> bool:
        """Tell whether the master takes a connection but does not greet it, as when stopped."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_GREETING_SECONDS)
            try:
                probe.connect(str(self.socket))
                probe.recv(1)
            except OSError as error:
                return isinstance(error, TimeoutError)
        return False

    @property
    def made_at(self) -> int | None:
        """Tells one login from the next."""
        with suppress(OSError):
            return self.socket.stat().st_mtime_ns
        return None

    @property
    def prompted(self) -> bool:
        """Whether it took the user, so that no process that shares it tries the next one alone."""
        return self._prompted.exists()

    def note_login(self, *, prompted: bool) -> None:
        if prompted:
            self._prompted.touch()
        else:
            self._prompted.unlink(missing_ok=True)

    def make_folder(self) -> None:
        folder = self.socket.parent
        state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if not self._private():
            raise LoginError(
                f"Cannot keep the login to {self._route.alias}: {folder} is not a folder that "
                "only you can enter. Remove it, or take `keep_login` out of the config."
            )

    def end(self) -> bool:
        """End the login; False if there was none. It is ended even in a folder open to others."""
        if not self._listens():
            return False
        if self.is_frozen():
            self.socket.unlink()
            raise JobdashError(
                f"The login to {self._route.alias} does not answer, so jobdash will not use it "
                f"again. To end its ssh process, run: pkill -KILL -f {quote(str(self.socket))}"
            )
        subprocess.run(self._exit_command(), stdin=subprocess.DEVNULL, capture_output=True)
        return True

    @contextmanager
    def on_trial(self) -> Iterator[Callable[[], object]]:
        """End the login on leaving, or when this process is killed, unless told to keep it."""
        command = ["/bin/sh", "-c", _END_UNLESS_TOLD, "sh", *self._exit_command()]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        ) as leash:
            yield lambda: leash.communicate(b"keep\n")

    def _exit_command(self) -> list[str]:
        return [*words.client_command(self.socket, self._route), "-O", "exit", "host"]

    def _listens(self) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            return probe.connect_ex(str(self.socket)) == 0
        return False

    def _private(self) -> bool:
        """Else someone else could put a socket there, and read all that we send."""
        found = self.socket.parent.lstat()
        mine = found.st_uid == os.getuid() and not found.st_mode & 0o077
        return mine and stat.S_ISDIR(found.st_mode)
