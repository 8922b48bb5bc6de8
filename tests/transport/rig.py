"""An ssh_config, an sshd and a user of a test's own."""

import asyncio
import os
import shlex
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from jobdash.config.models import ClusterConfig
from tests.support import TESTBED_HOME, run_testbed, until

PORT = 2222 + 2 * int(os.environ.get("TESTBED_NUMBER", 0))
KEY = TESTBED_HOME / "id_ed25519"
ANSWER = "424242"
TRANSPORTS = ("asyncssh", "openssh")


def host_key():
    return " ".join(
        (TESTBED_HOME / "trixie/etc/ssh/ssh_host_ed25519_key.pub").read_text().split()[:2]
    )


def keygen(*args):
    done = subprocess.run(["ssh-keygen", "-q", *map(str, args)], check=True, capture_output=True)
    return done.stdout.decode()


def new_key(path, passphrase="", *more):
    keygen("-f", path, "-N", passphrase, "-a", 1, *(more or ("-t", "ed25519")))
    return Path(f"{path}.pub").read_text()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def processes_of(account):
    """The user's own, without the server's."""
    listed = run_testbed("trixie", "root", "ps", "-u", account.user, "-o", "args=", check=False)
    return [line for line in listed.splitlines() if not line.startswith("sshd")]


def local_processes_naming(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            command = path.read_text(errors="replace").replace("\0", " ")
            if str(text) in command:
                found.append(command)
    return found


class SshConfig:
    def __init__(self, folder, transport=None):
        self.path = folder / "ssh_config"
        self.known_hosts = folder / "known_hosts"
        self.transport = transport
        self.known_hosts.write_text(f"login1 {host_key()}\n")
        self.path.write_text("")

    def add(self, alias, account, **keywords):
        """Returns the settings of a cluster on that alias."""
        known = {
            "HostName": "127.0.0.1",
            "Port": PORT,
            "User": account.user,
            "IdentityFile": KEY,
            "IdentitiesOnly": "yes",
            "HostKeyAlias": "login1",
            "UserKnownHostsFile": self.known_hosts,
        }
        lines = [f"  {key} {value}\n" for key, value in (known | keywords).items() if value]
        with self.path.open("a") as file:
            file.writelines([f"Host {alias}\n", *lines])
        chosen = {"transport": self.transport} if self.transport else {}
        return {"host": alias, "ssh_config": str(self.path), **chosen}

    def cluster(self, account, **keywords):
        return ClusterConfig(**self.add("hpc", account, **keywords))


class Sshd:
    """A second server on the testbed, which a test may configure and stop."""

    def __init__(self, *lines, log="/dev/null"):
        self._log = log
        self.port = free_port()
        self._pid_file = f"/run/sshd-{self.port}.pid"
        known = ["UsePAM yes", "PerSourcePenalties no", f"PidFile {self._pid_file}"]
        self._lines = [*lines, *known, f"ListenAddress 127.0.0.1:{self.port}"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = [f"-o{line}" for line in self._lines]
        command = shlex.join(["/usr/sbin/sshd", "-f", "/dev/null", "-E", self._log, *options])
        self._as_root(f"{command} && until [ -s {self._pid_file} ]; do sleep 0.02; done")

    def stop(self):
        """With its sessions, as a reboot would."""
        self._as_root(
            f"pid=$(cat {self._pid_file}) || exit 0; rm {self._pid_file}\n"
            "for child in $(pgrep -P $pid); do kill -9 $(pgrep -P $child) $child; done\n"
            "kill -9 $pid"
        )
        until(self._is_down)

    def _is_down(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def _as_root(self, script):
        run_testbed("trixie", "root", "timeout", "60", "sh", "-c", script)


class User:
    """A prompter with its answers ready. Once they have run out, it never answers."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.asked = []
        self.waiting = False

    async def ask(self, host, prompt, *, echo):
        self.asked.append((host, prompt.strip(), echo))
        if not self.answers:
            self.waiting = True
            try:
                await asyncio.Future()
            finally:
                self.waiting = False
        return self.answers.pop(0)

    async def confirm(self, host, question):
        return await self.ask(host, question, echo=True)
