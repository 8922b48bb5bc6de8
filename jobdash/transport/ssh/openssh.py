"""A connection made by the system's `ssh`: one master, and a client of it for each shell."""

import asyncio
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path

from jobdash.errors import LoginError
from jobdash.transport.channel import BOOTSTRAP, Channel, Incoming
from jobdash.transport.child import Child, Children, end_group, over_files
from jobdash.transport.greeting import shell_command
from jobdash.transport.protocol import FrozenError, LinkEndedError, SessionRefusedError
from jobdash.transport.ssh import failures, head_start, traffic
from jobdash.transport.ssh import openssh_commands as commands
from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.kept_login import MAX_SOCKET_BYTES, KeptLogin, Record, listens, record_of
from jobdash.transport.ssh.route import Hop
from jobdash.transport.ssh.session import Session

# Ends the master and removes its folder when stdin closes, so also when jobdash is killed.
_WATCHDOG = 'exec 3<&0; { read -r _ <&3; rm -rf "$0"; kill 0; } >/dev/null 2>&1 & exec "$@" 3<&-'
FROZEN_SECONDS = 7.0
"""How long a shared master may be silent. The answer that it owes takes one round trip."""
_CONSENT_SECONDS = 120
_YES_OR_NO = re.compile(r" ?\(yes/no[^)]*\)\? *$")
_ORIGIN = re.compile(r"\((\S+@\S+)\) |(\S+@\S+)'s (?=password)")


class _Lane:
    """The `ssh` of one lane. At EOF it finds out whether the master has ended too."""

    def __init__(self, session: Session, pipes: Channel, link: "OpensshLink") -> None:
        self._session, self._pipes, self._link = session, pipes, link
        self.closed = False
        self.channel = replace(
            pipes,
            output=Incoming(self),
            close=self.close,
            has_ended=lambda: session.has_ended or pipes.has_ended(),
        )

    async def read(self, _: int = -1, /) -> bytes:
        data = await self._pipes.output.read()
        if not data and not self.closed:
            await self._link.check()
        return data

    def close(self) -> None:
        self.closed = True
        self._pipes.close()
        self._session.kill()


class OpensshLink:
    """A connection through an OpenSSH master. `close` leaves a shared master running."""

    def __init__(
        self,
        route: Hop,
        kept: KeptLogin,
        *,
        keep_seconds: int = 0,
        only_if_prompted: bool = False,
        aside: bool = False,
    ) -> None:
        """With `aside`, `open` makes a private login beside a shared one, and may not prompt.

        With `only_if_prompted`, a login that asked the user nothing is not kept after all.
        """
        self.keep_seconds = keep_seconds
        """For how long the login that `open` makes is kept without use. 0 if it is not kept."""
        self._only_if_prompted = only_if_prompted
        self._route, self._kept, self._aside = route, kept, aside
        path = "" if aside else route.get("controlpath")
        self._users_own = Path(path) if path else None
        self.socket = Path()
        self._folder: Path | None = None
        self._master: Child | None = None
        self._children = Children()
        self._lanes: list[_Lane] = []
        self._first_shell: Channel | None = None
        self._alive = False

    def __str__(self) -> str:
        if self.is_kept:
            return "OpenSSH through the kept login"
        return "OpenSSH" + (" through your ControlMaster" if self.is_shared else "")

    @property
    def is_kept(self) -> bool:
        return self.socket.parent == self._kept.folder

    @property
    def is_shared(self) -> bool:
        return self.is_kept or self.socket == self._users_own

    @property
    def known_to_prompt(self) -> bool:
        return self.is_kept and record_of(self.socket).prompted

    @property
    def connected(self) -> bool:
        ended = self._master is not None and self._master.process.returncode is not None
        return self._alive and not ended and self.socket.exists()

    async def borrow(self) -> bool:
        """Take up the kept login or the user's own master. Return False if neither runs.

        Raises FrozenError if one runs but is silent. `open` may then log in in its place.
        """
        if not (socket := self._kept.master_to_borrow()):
            return False
        self.socket = socket
        self._alive = True
        # Where a new login costs the user nothing, it is better than a wait behind a transfer.
        patient = self.known_to_prompt or not self.is_kept
        try:
            # A full master is a live one, and the caller deals with that.
            with suppress(SessionRefusedError):
                session = head_start.take_shell(socket) or self._session(shell_command(greet=True))
                self._first_shell = await self._once_granted(session, patient=patient)
        except FrozenError:
            if self.is_kept:
                self.keep_seconds = self.keep_seconds or record_of(self.socket).keep_seconds
                self._only_if_prompted = False
            raise
        except LinkEndedError:
            return False
        return True

    async def open(self, dialogue: Dialogue) -> None:
        try:
            self._folder = private_folder()
            await self._log_in(self._folder, dialogue)
        except OSError as error:
            raise LoginError(
                f"Cannot run ssh for {self._route.alias}: {error.strerror}. "
                "Check that the temporary folder has space, or set TMPDIR."
            ) from None

    async def check(self) -> int | None:
        """Ask the master whether it still runs, and return its pid if so."""
        child = await self._children.start(self._client("-O", "check", "host"), stderr=PIPE)
        try:
            async with asyncio.timeout(FROZEN_SECONDS):
                _, said = await child.process.communicate()
        except TimeoutError:
            child.kill()
            return None
        running = re.search(rb"pid=(\d+)", said)
        self._alive = bool(running)
        return int(running[1]) if running else None

    async def spawn(self, *, greet: bool = False) -> Channel:
        first, self._first_shell = self._first_shell, None
        return first or await self._once_granted(self._session(shell_command(greet=greet)))

    async def probe(self) -> None:
        if self.is_shared:
            with suppress(SessionRefusedError):
                (await self._once_granted(self._session("exit"))).close()

    async def attach(self, size: os.terminal_size | None) -> Channel:
        if not self.connected:
            raise LinkEndedError
        terminal = ["-tt", "-e", "none"] if size else []
        command = self._client("-q", *terminal, "host", BOOTSTRAP)
        return self._watched(await self._children.open(command, size))

    async def dial(self, host: str, port: int) -> Channel | None:
        channel = await self._children.open(self._client("-v", "-W", f"[{host}]:{port}", "host"))
        try:
            # Only its log says that the server has made the connection.
            await channel.errors.until(b"master session id")
        except BaseException as error:
            channel.close()
            if isinstance(error, EOFError):
                return None
            raise
        return self._watched(channel)

    async def close(self) -> None:
        self._alive = False
        if self._master:
            end_group(self._master.process, signal.SIGTERM)
        for lane in self._lanes:
            lane.close()
        await self._children.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _client(self, *arguments: str) -> list[str]:
        return commands.client_command(self.socket, self._route, *arguments)

    def _watched(self, channel: Channel) -> Channel:
        return traffic.watched(channel, self.socket, FROZEN_SECONDS) if self.is_shared else channel

    def _session(self, command: str) -> Session:
        if not self.connected:
            raise LinkEndedError
        return Session(self.socket, self._route, command)

    async def _once_granted(self, session: Session, *, patient: bool = True) -> Channel:
        """Wait until the server has granted a session, and return its channel."""
        source, sink = session.process.stdout, session.process.stdin
        assert source and sink
        with ExitStack() as unless_granted:
            unless_granted.callback(session.kill)
            lane = _Lane(session, await over_files(source, sink), self)
            unless_granted.callback(lane.close)
            self._lanes = [*(each for each in self._lanes if not each.closed), lane]
            await self._wait_for_session(session, patient=patient)
            unless_granted.pop_all()
        return self._watched(lane.channel)

    async def _wait_for_session(self, session: Session, *, patient: bool) -> None:
        """Watch ssh's log for the server's answer, which comes before any slow shell starts.

        If `patient`, wait on for as long as it may be queued behind the data of any process.
        """
        asks = self._kept.asks_consent(self.socket)
        deadline = time.monotonic() + (_CONSENT_SECONDS if asks else FROZEN_SECONDS)
        while True:
            ended, said = session.has_ended, session.logged()
            if b"master session id" in said:
                return
            if ended:
                await self.check()
                refused = self._alive and b"Session open refused" in said
                raise SessionRefusedError if refused else LinkEndedError
            overdue = self.is_shared and time.monotonic() > deadline
            if overdue and not (patient and traffic.is_busy(self.socket)):
                raise failures.frozen(self._route.alias, kept=self.is_kept)
            await asyncio.sleep(0.005)

    async def _log_in(self, folder: Path, dialogue: Dialogue) -> None:
        """Start a master, and wait until it has logged in."""
        route, log = self._route, folder / "log"
        command = commands.login_command(route, log, batch=self._aside)
        frozen = self.is_shared and listens(self.socket)
        # ControlPersist is the user's wish that one login should serve later commands too.
        automatic = route.get("controlmaster") in ("auto", "true")
        persists = automatic and bool(route.get("controlpersist"))
        if self.keep_seconds:
            self.socket, persists = self._kept.new_socket(), True
            command += ["-a", "-x", *commands.options(ControlPersist=self.keep_seconds)]
        elif persists and self._users_own and self._users_own.parent.is_dir() and not frozen:
            self.socket = self._users_own
        else:
            persists = False
        if persists:
            command += commands.control_path(self.socket)
            command += [*commands.options(ControlMaster="auto"), "--", route.alias, "exit"]
        else:
            self.socket = folder / "master"
            command += [*commands.control_path(self.socket), "-N", "-a", "-x"]
            command += commands.options(ControlMaster="yes", ControlPersist="no")
            command = ["/bin/sh", "-c", _WATCHDOG, str(folder), *command, "--", route.alias]
        log.touch()
        # Opened now, because the folder goes as soon as a failed master has ended.
        with log.open(errors="replace") as logged, tempfile.TemporaryFile() as stderr:
            relay = _relay_prompts(folder, route, dialogue, lambda: commands.remarks(logged.read()))
            async with relay as env:
                self._master = await self._children.start(command, stderr=stderr, env=env)
                process = self._master.process
                while process.returncode is None and (persists or not self.socket.exists()):
                    await asyncio.sleep(0.01)
            stderr.seek(0)
            logged.seek(0)
            said = stderr.read().decode(errors="replace") + logged.read()
        dialogue.prompted |= 'using "keyboard-interactive"' in said
        if persists:
            self._master = None
        pid = await self.check() if persists else process.returncode is None and process.pid
        if not pid:
            raise commands.explain(said, route, answered=dialogue.prompted)
        if self._only_if_prompted and not dialogue.prompted:
            await self._children.start(self._kept.exit_when_input_ends(self.socket))
        elif self.keep_seconds:
            self._kept.share(self.socket, Record(pid, self.keep_seconds, dialogue.prompted))
        self._alive = True


def private_folder() -> Path:
    """Make a temporary folder in which programs may run, with a path short enough for a socket."""
    places = (tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR"), "/tmp", str(Path.home()))
    for place in filter(None, places):
        longest = os.fsencode(os.path.join(place, "jobdash-12345678", "master"))
        usable = len(longest) <= MAX_SOCKET_BYTES and os.access(place, os.W_OK)
        if usable and not os.statvfs(place).f_flag & getattr(os, "ST_NOEXEC", 0):
            break
    return Path(tempfile.mkdtemp(prefix="jobdash-", dir=place))


@asynccontextmanager
async def _relay_prompts(
    folder: Path, route: Hop, dialogue: Dialogue, instructions: Callable[[], list[str]]
) -> AsyncIterator[dict[str, str]]:
    """Yield an environment in which `ssh` sends its prompts to the dialogue.

    No answer touches a file, argv or the environment. The folder must be private.
    """
    aliases = {f"{hop.user}@{hop.get('hostkeyalias') or hop.hostname}": hop.alias for hop in route}

    async def answer(kind: str, prompt: str) -> str:
        origin = _ORIGIN.match(prompt)
        if origin:
            host = aliases.get(origin[1] or origin[2], route.alias)
            text = prompt[origin.end() :] if origin[1] else "Password:"
            return await dialogue.ask(host, "\n".join([*instructions(), text]))
        if kind == "confirm" or _YES_OR_NO.search(prompt):
            await dialogue.confirm(route.alias, _YES_OR_NO.sub("?", prompt))
            return "yes"
        reply = await dialogue.ask(route.alias, prompt)
        if kind == "none":
            # A notice, such as "touch your key". ssh takes it away itself.
            await asyncio.Future()
        return reply

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def reply(kind: bytes, prompt: bytes) -> None:
            text = await answer(kind.decode(), prompt.decode(errors="replace"))
            writer.write(text.encode() + b"\n")

        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            kind, prompt = [(await reader.readuntil(b"\0"))[:-1] for _ in range(2)]
            replying = asyncio.create_task(reply(kind, prompt))
            try:
                await reader.read()
            finally:
                replying.cancel()

    socket, program = folder / "prompts", folder / "askpass"
    client = [sys.executable, "-I", "-S", str(Path(__file__).with_name("askpass_client.py"))]
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*client, str(socket)])} "$1"\n')
    program.chmod(0o700)
    server = await asyncio.start_unix_server(serve, socket)
    try:
        # Before version 8.4, ssh uses the program only if DISPLAY is set.
        yield {
            "DISPLAY": "none",
            **os.environ,
            "SSH_ASKPASS": str(program),
            "SSH_ASKPASS_REQUIRE": "force",
        }
    finally:
        server.close()
