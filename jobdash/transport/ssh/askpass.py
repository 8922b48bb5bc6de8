"""Relaying the prompts of `ssh` to the user. No answer touches a file, argv or the environment."""

import asyncio
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.route import Hop

_YES_OR_NO = re.compile(r" ?\(yes/no[^)]*\)\? *$")
_ORIGIN = re.compile(r"\((\S+@\S+)\) |(\S+@\S+)'s (?=password)")


@asynccontextmanager
async def relay_prompts(
    folder: Path, route: Hop, dialogue: Dialogue, instructions: Callable[[], list[str]]
) -> AsyncIterator[dict[str, str]]:
    """Yields the environment for `ssh`. The folder must be private."""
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
