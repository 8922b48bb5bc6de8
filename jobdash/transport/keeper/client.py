"""The transport that reaches a host through a keeper's login."""

import asyncio
import json
import os
import platform
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from jobdash.config.models import ClusterConfig
from jobdash.errors import UnreachableError
from jobdash.file_lock import in_turn
from jobdash.model.prompter import Prompter
from jobdash.model.text import one_line
from jobdash.transport.channel import Channel, Incoming
from jobdash.transport.keeper.wire import (
    DATA,
    ERRORS,
    FAULTS,
    Wire,
    address_file,
    address_files,
    dial,
)
from jobdash.transport.protocol import LinkEndedError, SessionRefusedError
from jobdash.transport.ssh import failures
from jobdash.transport.ssh.route import Hop

_BUFFERED_FRAMES = 16


async def log_out_of_keepers(route: Hop) -> bool:
    """End the logins by this route that any keeper holds. Return whether there were any."""
    ended = False
    for file in address_files():
        with suppress(OSError, ValueError), closing(await _dial_by(file)) as wire:
            wire.tell(verb="log_out", route=ascii(route.identity))
            ended |= (await wire.hear())["ended"]
    return ended


async def _dial_by(file: Path) -> Wire:
    return await dial(*json.loads(file.read_bytes()))


class KeeperOf:
    """The keeper of one process's logins. It is started when it is first needed."""

    def __init__(self, owner: int) -> None:
        self._owner = owner

    async def dial(self) -> Wire:
        return await _dial_by(address_file(self._owner))

    async def dial_or_start(self) -> Wire:
        with suppress(OSError, ValueError):
            return await self.dial()
        folder = address_file(self._owner).parent
        with suppress(OSError):  # The keeper needs the folder too, and will say what is wrong.
            folder.mkdir(0o700, parents=True, exist_ok=True)
        async with in_turn(folder / f"{platform.node()}.lock"):
            with suppress(OSError, ValueError):
                return await self.dial()
            if said := await asyncio.to_thread(self._start):
                raise UnreachableError(
                    f"Cannot start the process that keeps this session's logins: {said}. "
                    "Mend that, and try again."
                )
            return await self.dial()

    def _start(self) -> str:
        """Start the keeper, out of reach of Ctrl-C. Return its last words if it fails."""
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.server", str(self._owner)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=Path.home().anchor,  # Windows cannot delete a folder that a process is in.
            start_new_session=True,
            creationflags=flags,
        )
        assert process.stdout
        said = "it ended at once"
        with process.stdout:
            for line in process.stdout:
                if (said := one_line(line.decode(errors="replace")).strip()) == "ready":
                    return ""
        return said


class KeeperTransport:
    """A login that a keeper holds, so that it outlasts this process. Both Transport and Link."""

    newly_shared = False

    def __init__(self, keeper: KeeperOf, config: ClusterConfig) -> None:
        self.link = self
        self.connected = False
        self.prompted = False
        self.loss: UnreachableError | None = None
        self._keeper, self._config = keeper, config
        self._login = ""
        self._description = "not connected"
        self._streams: list[_Stream] = []

    def __str__(self) -> str:
        return self._description

    async def connect(self, prompter: Prompter | None, *, may_log_in: bool = True) -> None:
        config = {
            key: getattr(self._config, key)
            for key in ("host", "user", "port", "transport", "keep_login")
        }
        # The keeper has another current folder.
        for key in ("ssh_config", "key_file"):
            path = getattr(self._config, key)
            config[key] = path and os.path.abspath(os.path.expanduser(path))
        try:
            with closing(await self._keeper.dial_or_start()) as wire:
                request = {"config": config, "environment": dict(os.environ)}
                wire.tell(verb="connect", may_log_in=may_log_in, **request)
                reply = self._checked(await _answer_questions(wire, prompter))
        except OSError:
            raise self.note_keeper_ended() from None
        self._login, self._description = reply["login"], reply["description"]
        self.connected, self.prompted, self.loss = True, reply["prompted"], None

    async def spawn(self, *, greet: bool = False) -> Channel:
        channel = await self._request("spawn", greet=greet)
        assert channel
        return channel

    async def attach(self, size: os.terminal_size | None) -> Channel:
        channel = await self._request("attach", size=size)
        assert channel
        return channel

    async def dial(self, host: str, port: int) -> Channel | None:
        return await self._request("dial", host=host, port=port)

    async def probe(self) -> None:
        await self._request("probe")

    async def leave_full_login(self) -> bool:
        try:
            await self._request("leave_full_login")
        except (SessionRefusedError, LinkEndedError):
            return False
        return True

    def note_keeper_ended(self) -> UnreachableError:
        """Count the connection as lost with its keeper, and return the error that says so."""
        self.connected = False
        self.loss = UnreachableError(
            f"The background process that held the login to {self._config.host} has ended. "
            "Try again: the next call starts a new one, and logs in."
        )
        return self.loss

    async def close(self) -> None:
        self.connected = False
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.close()
        await asyncio.gather(*(stream.receiving for stream in streams), return_exceptions=True)

    async def _request(self, verb: str, **arguments: object) -> Channel | None:
        """Have the keeper call a method of its link. Return the channel, if that gives one."""
        wire = stream = None
        try:
            wire = await self._keeper.dial()
            wire.tell(verb=verb, login=self._login, **arguments)
            if not self._checked(await wire.hear())["opened"]:
                return None
            stream = _Stream(wire, self)
            self._streams = [each for each in self._streams if not each.receiving.done()]
            self._streams.append(stream)
            return stream.channel
        except OSError:
            self.note_keeper_ended()
            raise LinkEndedError from None
        finally:
            if wire and not stream:
                wire.close()

    def _checked(self, reply: dict[str, Any]) -> dict[str, Any]:
        if "fault" in reply:
            self.connected = reply["connected"]
            raise FAULTS[reply["fault"]](reply["text"])
        return reply


async def _answer_questions(wire: Wire, prompter: Prompter | None) -> dict[str, Any]:
    """Put a login's questions to the user, and return the keeper's reply that follows them."""

    async def answer(asked: dict[str, Any]) -> None:
        if prompter is None:
            raise failures.nobody_to_ask(asked["host"], asked.get("ask") or asked["confirm"])
        if "ask" in asked:
            wire.tell(answer=await prompter.ask(asked["host"], asked["ask"], echo=asked["echo"]))
        else:
            wire.tell(answer=await prompter.confirm(asked["host"], asked["confirm"]))

    message = await wire.hear()
    while "host" in message:
        # The next message withdraws a question that is still open.
        asking, hearing = asyncio.create_task(answer(message)), asyncio.create_task(wire.hear())
        try:
            await asyncio.wait([asking, hearing], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                asking.result()
            message = await hearing
        finally:
            asking.cancel()
            hearing.cancel()
            await asyncio.gather(asking, hearing, return_exceptions=True)
    return message


class _Frames:
    """The frames of one kind, as a Reader."""

    def __init__(self, limit: int = 0) -> None:
        self.queue: asyncio.Queue[bytes] = asyncio.Queue(limit)
        self.ended = False

    async def read(self, _: int = -1, /) -> bytes:
        return b"" if self.ended and self.queue.empty() else await self.queue.get()

    def end(self) -> None:
        self.ended = True
        if self.queue.empty():
            self.queue.put_nowait(b"")


class _Stream:
    """A channel of the keeper's, as it arrives over a wire. It is the channel's Writer too."""

    def __init__(self, wire: Wire, transport: KeeperTransport) -> None:
        self._wire = wire
        output, errors = _Frames(_BUFFERED_FRAMES), _Frames()
        self._frames = {DATA: output, ERRORS: errors}
        self.receiving = asyncio.create_task(self._receive(transport))
        self.channel = Channel(
            Incoming(output),
            Incoming(errors),
            self,
            self.close,
            self._resize,
            has_ended=self.receiving.done,
        )

    def _resize(self, size: os.terminal_size) -> None:
        with suppress(OSError):
            self._wire.tell(size=size)

    def write(self, data: bytes, /) -> None:
        if data:
            self._wire.send(DATA, data)

    async def drain(self) -> None:
        await self._wire.drain()

    def write_eof(self) -> None:
        self._wire.send(DATA, b"")

    def close(self) -> None:
        self.receiving.cancel()
        self._wire.close()
        for frames in self._frames.values():
            frames.end()

    async def _receive(self, transport: KeeperTransport) -> None:
        try:
            while (frame := await self._wire.receive())[0] in self._frames:
                await self._frames[frame[0]].queue.put(frame[1])
            transport.connected &= json.loads(frame[1])["connected"]
        except OSError:
            transport.note_keeper_ended()
        self.close()
