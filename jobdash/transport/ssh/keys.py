"""The keys to offer a server, from the agent and from files, in the order that ssh offers them."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import asyncssh

from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.route import Hop

_log = logging.getLogger(__name__)

Keys = Sequence[asyncssh.SSHKeyPair]


async def offer_keys(hop: Hop, dialogue: Dialogue) -> AsyncGenerator[Keys]:
    """A file is read only when its turn comes, and unlocked only once the server wants it."""
    files = [file for file in hop.files("identityfile") if os.path.isfile(file)]
    public = {file: _public_part(file) for file in files}
    certificates = _certificates(hop, files)
    agent = await _connect_agent(hop)
    try:
        held: Keys = []
        if agent:
            with suppress(ValueError, OSError):
                held = await agent.get_keys()
        named = [key for key in held if key.key_public_data in public.values()]
        offers = named + [key for key in held if key not in named and not hop.get("identitiesonly")]
        for key in offers:
            if not key.has_cert:
                for certificate in certificates:
                    if certificate.key.public_data == key.key_public_data:
                        yield asyncssh.load_keypairs([copy(key)], certlist=[certificate])
            yield [key]
        for file in files:
            if not any(key.key_public_data == public[file] for key in held):
                keys = await _load(file, public[file], certificates, hop, dialogue)
                if keys:
                    yield keys
    finally:
        if agent:
            agent.close()


async def _connect_agent(hop: Hop) -> asyncssh.SSHAgentClient | None:
    path = hop.settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if path == "none":
        return None
    if path == "SSH_AUTH_SOCK" or path.startswith("$"):
        path = os.environ.get(path.removeprefix("$"), "")
    try:
        return await asyncssh.connect_agent(os.path.expanduser(path))
    except (OSError, asyncssh.Error):
        return None


def _public_part(file: Path) -> bytes | None:
    for candidate in (f"{file}.pub", file):
        with suppress(OSError, ValueError):
            return asyncssh.read_public_key(candidate).public_data
    return None


def _certificates(hop: Hop, files: list[Path]) -> list[asyncssh.SSHCertificate]:
    found = []
    for file in hop.files("certificatefile") or [Path(f"{file}-cert.pub") for file in files]:
        with suppress(OSError, ValueError):
            found.append(asyncssh.read_certificate(file))
    return found


async def _load(
    file: Path,
    public: bytes | None,
    certificates: list[asyncssh.SSHCertificate],
    hop: Hop,
    dialogue: Dialogue,
) -> Keys:
    async def ask(_: object = None) -> str:
        return await dialogue.ask(hop.alias, f"Enter passphrase for key '{file}':")

    try:
        # An old key format hides the public part too, so it cannot wait for the server's wish.
        locked = public is None and b"ENCRYPTED" in file.read_bytes()
        passphrase: Any = await ask() if locked else ask
        loop = asyncio.get_running_loop()
        return await asyncio.to_thread(
            asyncssh.load_keypairs, [file], passphrase, certificates, loop=loop
        )
    except (OSError, ValueError) as error:
        _log.info("skipping the key %s: %s", file, error)
        return []
