"""Deciding whether to trust a server's key, as OpenSSH would."""

import hmac
import logging
import secrets
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import asyncssh

from jobdash.transport.ssh import failures
from jobdash.transport.ssh.dialogue import Dialogue
from jobdash.transport.ssh.route import Hop

_log = logging.getLogger(__name__)


class KnownHosts:
    """What the known_hosts files say about one hop. Reading them is slow: do it in a thread."""

    def __init__(self, hop: Hop) -> None:
        self.keys: list[asyncssh.SSHKey] = []
        self.authorities: list[asyncssh.SSHKey] = []
        self.revoked: list[asyncssh.SSHKey] = []
        self._hop = hop
        self._on_other_port: list[asyncssh.SSHKey] = []
        self._offered: asyncssh.SSHKey | None = None
        self._listed_in = ""
        bare = hop.get("hostkeyalias") or hop.hostname
        self._name = bare if hop.get("hostkeyalias") or hop.port == 22 else f"[{bare}]:{hop.port}"
        for file in hop.files("userknownhostsfile") + hop.files("globalknownhostsfile"):
            entries = _read(file)
            keys, authorities, revoked, *_ = entries.match(self._name, "", None)
            bare_keys, bare_authorities, bare_revoked, *_ = entries.match(bare, "", None)
            self.keys += keys
            self.authorities += [*authorities, *bare_authorities]
            self.revoked += [*revoked, *bare_revoked]
            self._on_other_port += bare_keys
            if keys:
                self._listed_in = str(file)

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        """For a key that is not among `keys`."""
        self._offered = key
        return not self.keys and key in self._on_other_port

    async def settle(self, dialogue: Dialogue, reason: str) -> None:
        """After a refusal: return if the user trusts the new key, else raise."""
        host, key = self._hop.alias, self._offered
        self._offered = None
        if key is None:
            raise failures.untrusted_key(host, reason)
        if self.keys:
            raise failures.changed_key(host, self._name, self._listed_in)
        if self._hop.strict:
            raise failures.unlisted_key(host)
        await dialogue.confirm(
            host,
            f"The host key of {self._name} is not known.\n"
            f"Its {key.get_algorithm()} fingerprint is {key.get_fingerprint()}.\n"
            "Does that match what the site publishes?",
        )
        self.keys.append(key)
        for file in self._hop.files("userknownhostsfile")[:1]:
            self._append(file, key)

    def _append(self, file: Path, key: asyncssh.SSHKey) -> None:
        name = self._name.encode()
        if self._hop.get("hashknownhosts"):
            salt = secrets.token_bytes(20)
            name = b"|1|%s|%s" % (b64encode(salt), b64encode(hmac.digest(salt, name, "sha1")))
        try:
            file.parent.mkdir(mode=0o700, exist_ok=True)
            unfinished = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
            with file.open("ab") as out:
                out.write(b"\n" * unfinished + name + b" " + key.export_public_key())
        except OSError as error:
            _log.info("cannot add to %s, so the next login asks again: %s", file, error.strerror)


def _read(file: Path) -> asyncssh.SSHKnownHosts:
    entries = asyncssh.SSHKnownHosts()
    with suppress(OSError):
        for line in file.read_text("utf-8", errors="replace").splitlines():
            # ssh skips a damaged line too.
            with suppress(ValueError):
                entries.load(line)
    return entries
