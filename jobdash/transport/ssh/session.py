"""Sessions on an OpenSSH master. One can be started before there is an event loop."""

import os
import subprocess
import tempfile
from pathlib import Path

from jobdash.transport.ssh.openssh_commands import client_command
from jobdash.transport.ssh.route import Hop


class Session:
    """An `ssh` that runs one command through the master on `socket`, with pipes to it."""

    def __init__(self, socket: Path, route: Hop, command: str) -> None:
        self.socket = socket
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own it gets no Ctrl-C, and cannot use our terminal.
        self.process = subprocess.Popen(
            client_command(socket, route, "-vv", "host", command),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def logged(self) -> bytes:
        """Return the start of ssh's log, which tells whether the server granted the session."""
        return b"" if self._log.closed else os.pread(self._log.fileno(), 2**16, 0)

    def kill(self) -> None:
        """End the `ssh`. The master ends the session once the pipes are closed too."""
        self.process.kill()
        self.process.wait()
        self._log.close()
