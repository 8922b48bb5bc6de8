"""The keeper's process. Usage: python -m jobdash.transport.keeper.server OWNER_PID"""

import asyncio
import json
import os
import secrets
import shutil
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobdash.atomic_file import write_atomically
from jobdash.config.models import KEEP_LOGIN, ClusterConfig
from jobdash.model.units import parse_duration
from jobdash.transport.channel import Channel, Incoming
from jobdash.transport.keeper.wire import DATA, ERRORS, FAULTS, NO_OWNER, Wire, address_file, listen
from jobdash.transport.protocol import LinkEndedError, SessionRefusedError
from jobdash.transport.race import first_of
from jobdash.transport.ssh.openssh import FROZEN_SECONDS, private_folder
from jobdash.transport.ssh.route import resolve
from jobdash.transport.ssh.transport import SshTransport

_OWNER_POLL_SECONDS = 0.5
_LINGER_SECONDS = 20


class _ClientPrompter:
    """Passes a login's questions to the client, which has the user's terminal or screen."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._answers: asyncio.Queue[Any] = asyncio.Queue()

    async def ask(self, host: str, prompt: str, *, echo: bool) -> str | None:
        self._wire.tell(ask=prompt, host=host, echo=echo)
        answer: str | None = await self._answers.get()
        return answer

    async def confirm(self, host: str, question: str) -> bool:
        self._wire.tell(confirm=question, host=host)
        return bool(await self._answers.get())

    async def take_answers(self) -> None:
        """Receive answers until the client leaves."""
        while True:
            self._answers.put_nowait((await self._wire.hear())["answer"])


class Keeper:
    """Holds the logins, and serves one request on each connection."""

    def __init__(self) -> None:
        self._logins: dict[str, SshTransport] = {}
        self._routes: dict[str, str] = {}
        """The `identity` of each login's route."""
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._first_shells: dict[str, Channel] = {}
        self._clients = 0
        self._used_at = time.time()

    async def serve(self, wire: Wire) -> None:
        request = await wire.hear()
        self._clients += 1
        try:
            if request["verb"] == "connect":
                user = _ClientPrompter(wire)
                await first_of(self._connect(wire, request, user), user.take_answers())
            elif request["verb"] == "log_out":
                wire.tell(ended=await self._log_out(request["route"]))
            else:
                await self._use(wire, request)
        except FAULTS as fault:
            kind = next(at for at, each in enumerate(FAULTS) if isinstance(fault, each))
            wire.tell(fault=kind, text=str(fault), connected=self._is_connected(request))
        finally:
            self._clients -= 1
            self._used_at = time.time()

    async def wait_until_unused(self) -> None:
        """Return after a time with no client: hours if a login that prompted is open."""
        while True:
            is_costly = any(each.connected and each.prompted for each in self._logins.values())
            patience = parse_duration(KEEP_LOGIN) if is_costly else _LINGER_SECONDS
            if not self._clients and time.time() > self._used_at + patience:
                return
            await asyncio.sleep(_OWNER_POLL_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*(login.close() for login in self._logins.values()))

    def _is_connected(self, request: dict[str, Any]) -> bool:
        login = self._logins.get(request.get("login", ""))
        return bool(login and login.connected)

    async def _connect(self, wire: Wire, request: dict[str, Any], user: _ClientPrompter) -> None:
        # Since this process began, the user may have changed agents, or edited ssh_config.
        for variable in os.environ.keys() - request["environment"].keys():
            del os.environ[variable]
        os.environ.update(request["environment"])
        config = ClusterConfig(**request["config"])
        route = await resolve(config)
        name = repr((request["config"], route))
        # Calls that come at once share one login.
        async with self._turns[name]:
            if unused := self._first_shells.pop(name, None):
                unused.close()
            login = old = self._logins.get(name)
            if login is None or not await self._still_works(name, login):
                login = SshTransport(config)
                await login.connect(user, may_log_in=request["may_log_in"])
                self._logins[name], self._routes[name] = login, ascii(route.identity)
                # Only now: had the network been down, the old one might have come back.
                if old:
                    await old.close()
        wire.tell(login=name, description=str(login), prompted=login.prompted)

    async def _still_works(self, name: str, login: SshTransport) -> bool:
        """Tell whether a login still works, by opening the shell that the client will want."""
        # An OpenSSH master that others share is checked, and replaced, by connecting anew.
        if login.is_shared:
            return False
        try:
            async with asyncio.timeout(FROZEN_SECONDS):
                with suppress(SessionRefusedError):
                    self._first_shells[name] = await login.link.spawn(greet=True)
        except (TimeoutError, LinkEndedError):
            return False
        return True

    async def _log_out(self, route: str) -> bool:
        """End this process's own logins by a route. Return whether there were any."""
        logins = [self._logins[name] for name, each in self._routes.items() if each == route]
        own = [login for login in logins if login.connected and not login.is_shared]
        await asyncio.gather(*(login.close() for login in own))
        return bool(own)

    async def _use(self, wire: Wire, request: dict[str, Any]) -> None:
        name, channel = request["login"], None
        if name not in self._logins:
            raise LinkEndedError
        link = self._logins[name].link
        match request["verb"]:
            case "spawn":
                greet = request.get("greet", False)
                channel = self._first_shells.pop(name, None) or await link.spawn(greet=greet)
            case "attach":
                size = request["size"]
                channel = await link.attach(os.terminal_size(size) if size else None)
            case "dial":
                channel = await link.dial(request["host"], request["port"])
            case "probe":
                await link.probe()
            case "leave_full_login":
                if not await self._logins[name].leave_full_login():
                    raise SessionRefusedError
        try:
            wire.tell(opened=channel is not None)
            if channel:
                await first_of(_pass_input(wire, channel), _pass_output(channel, wire))
                wire.tell(connected=self._is_connected(request))
        finally:
            if channel:
                channel.close()


async def _pass_input(wire: Wire, channel: Channel) -> None:
    """Copy the client's data to the channel, until the client leaves."""
    while True:
        kind, data = await wire.receive()
        if kind != DATA:
            channel.resize(os.terminal_size(json.loads(data)["size"]))
        elif data:
            await channel.write(data)
        else:
            channel.end_input()


async def _pass_output(channel: Channel, wire: Wire) -> None:
    async def copy(stream: Incoming, kind: bytes) -> None:
        with suppress(OSError):
            while data := await stream.read():
                wire.send(kind, data)
                await wire.drain()

    await asyncio.gather(copy(channel.output, DATA), copy(channel.errors, ERRORS))


async def _wait_for_end(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            import _winapi

            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            while _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT:
                await asyncio.sleep(_OWNER_POLL_SECONDS)
        else:
            while True:
                os.kill(pid, 0)
                await asyncio.sleep(_OWNER_POLL_SECONDS)


async def _keep(owner: int) -> None:
    keeper, secret, file = Keeper(), secrets.token_hex(32), address_file(owner)
    folder = None if sys.platform == "win32" else private_folder()
    try:
        address = await listen(folder or Path(), secret, keeper.serve)
        write_atomically(file, json.dumps([address, secret]))
        print("ready", flush=True)
        await (keeper.wait_until_unused() if owner == NO_OWNER else _wait_for_end(owner))
    finally:
        await keeper.close()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        file.unlink(missing_ok=True)


if __name__ == "__main__":
    asyncio.run(_keep(int(sys.argv[1])))
