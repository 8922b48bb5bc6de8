"""Uploading or downloading many files in one round trip, as a tar stream."""

import asyncio
import base64
import gzip
import hashlib
import shutil
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jobdash import this_machine
from jobdash.errors import JobdashError, reading
from jobdash.transport.lane import Completed, Payload
from jobdash.transport.nfs import NFS
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

DIGEST_LENGTH = 24


@dataclass(frozen=True, slots=True)
class Link:
    """A symbolic link."""

    target: str


@dataclass(frozen=True, slots=True)
class Hashed:
    """A file on this machine that is sent only if it still has this content."""

    path: Path
    digest: str
    """The first `DIGEST_LENGTH` digits of its SHA-256."""


@dataclass(frozen=True, slots=True)
class Script:
    """Text to send in place of a script on this machine, with its permissions and time."""

    path: Path
    text: bytes


Content = bytes | Path | Hashed | Script | Link | None
"""A file's bytes, a file on this machine, a link, or None for a folder."""
OnProgress = Callable[[int, int], None]
"""Called with the bytes sent so far, and the total."""

_Member = tuple[bytes, int, Content]

_SCRIPT = ShellFile(__file__, "archive.sh", uses=[NFS])
_CHUNK = 2**20
_SMALL_BYTES = 2**18
_PATIENCE_SECONDS = 600
_LONGEST_SECONDS = 3600


async def send(
    shell: Shell, script: str, files: Mapping[str, Content], on_progress: OnProgress | None = None
) -> Completed:
    """Run a script with a tar of these files on its stdin."""
    members = [_member(name, content) for name, content in files.items()]
    total = _size_of(members)
    if whole := _inlined(script, members):
        done = await shell.run(whole, changes=True, timeout=_LONGEST_SECONDS)
        if on_progress:
            on_progress(total, total)
        return done

    async def chunks() -> AsyncIterator[bytes]:
        pending, sent = bytearray(), 0
        for part in _parts(members):
            pending += part
            if len(pending) >= _CHUNK or sent + len(pending) == total:
                yield bytes(pending)
                sent += len(pending)
                pending.clear()
                if on_progress:
                    on_progress(sent, total)

    payload = Payload(total, chunks())
    return await shell.run(script, stdin=payload, changes=True, timeout=_PATIENCE_SECONDS)


def inline(script: str, files: Mapping[str, Content]) -> str | None:
    """Return one script that does what `send` would; None if the files are too large for that."""
    if len(files) * tarfile.BLOCKSIZE > _SMALL_BYTES:
        return None
    return _inlined(script, [_member(name, content) for name, content in files.items()])


def _inlined(script: str, members: list[_Member]) -> str | None:
    """Put a small archive into its script. On stdin, it would have to wait a round trip."""
    if _size_of(members) > _SMALL_BYTES:
        return None
    packed = base64.b64encode(gzip.compress(b"".join(_parts(members)), 6)).decode()
    return f"printf %s {packed} | base64 -d | gzip -dc | ({script}\n)"


def _size_of(members: list[_Member]) -> int:
    return sum(len(header) + _padded(size) for header, size, _ in members) + 2 * tarfile.BLOCKSIZE


class Received:
    """Downloaded files by name. They wait in a temporary file, as they may not fit in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        spool.seek(0)
        self._archive = tarfile.TarFile(fileobj=spool)
        self._members = {each.name: each for each in self._archive if each.isreg() or each.islnk()}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def open(self, name: str) -> IO[bytes]:
        file = self._archive.extractfile(self._members[name])
        assert file
        return file

    def get(self, name: str) -> bytes | None:
        return self.open(name).read() if name in self else None


@asynccontextmanager
async def receiving(shell: Shell, folder: str, listing: str) -> AsyncIterator[Received]:
    """Download the files that the shell script `listing` names, and hold them for a while.

    The script runs in `folder` and prints one name on each line. Missing files are left out.
    """

    async def keep(data: bytes) -> None:
        spool.write(data)

    with tempfile.SpooledTemporaryFile(64 * _CHUNK) as spool:
        script = _SCRIPT.call("pack_listed", folder, listing)
        done = await shell.stream(script, keep, reads=[folder])
        # Status 1 is a file that changed while it was read.
        if done.status > 1:
            raise JobdashError(
                f"Cannot read {folder} on {shell.host.name}: {done.stderr.strip()}. "
                "Check that it is still there."
            )
        yield await asyncio.to_thread(Received, spool)


async def receive(shell: Shell, folder: str, listing: str) -> dict[str, bytes]:
    """Like `receiving`, but return the files' content by name."""
    async with receiving(shell, folder, listing) as files:
        return await asyncio.to_thread(lambda: {name: files.open(name).read() for name in files})


async def receive_into(shell: Shell, folder: str, listing: str, here: Path) -> None:
    """Like `receiving`, but save the files in a local folder."""

    def save(files: Received) -> None:
        for name in files:
            with (here / Path(name).name).open("wb") as copy:
                shutil.copyfileobj(files.open(name), copy)

    async with receiving(shell, folder, listing) as files:
        await asyncio.to_thread(save, files)


def is_program(path: Path) -> bool:
    """Tell whether a local file is executable. On Windows, guess from its content and name."""
    if not this_machine.WINDOWS:
        return bool(path.stat().st_mode & 0o100)
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF")) or path.suffix == ".sh"


def _member(name: str, content: Content) -> _Member:
    """Return a file's tar header, size and content."""
    info = tarfile.TarInfo(name)
    info.mtime, info.mode = int(time.time()), 0o700
    if isinstance(content, Path | Hashed | Script):
        path = content if isinstance(content, Path) else content.path
        with reading(path):
            status, runs = path.stat(), is_program(path)
        info.size, info.mtime = status.st_size, int(status.st_mtime)
        info.mode = status.st_mode & (0o644 if this_machine.WINDOWS else 0o777)
        info.mode |= 0o700 if runs else 0o600
        if isinstance(content, Script):
            content = content.text
            info.size, info.mode = len(content), info.mode | 0o700
    elif isinstance(content, Link):
        info.type, info.linkname = tarfile.SYMTYPE, content.target
    elif content is None:
        info.type = tarfile.DIRTYPE
    else:
        info.size = len(content)
        info.mode = 0o700 if content.startswith(b"#!") else 0o600
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"), info.size, content


def _parts(members: list[_Member]) -> Iterator[bytes]:
    """Yield the bytes of a tar of these members, piece by piece."""
    for header, size, content in members:
        yield header
        if isinstance(content, Path):
            yield from _read(content, size)
        elif isinstance(content, Hashed):
            yield from _read_hashed(content, size)
        elif isinstance(content, bytes):
            yield from (content[at : at + _CHUNK] for at in range(0, size, _CHUNK))
        yield bytes(_padded(size) - size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _read(path: Path, size: int) -> Iterator[bytes]:
    with reading(path), path.open("rb") as file:
        while size:
            chunk = file.read(min(size, _CHUNK))
            if not chunk:
                raise _changed(path)
            size -= len(chunk)
            yield chunk


def _read_hashed(file: Hashed, size: int) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in _read(file.path, size):
        digest.update(chunk)
        yield chunk
    if not digest.hexdigest().startswith(file.digest):
        raise _changed(file.path)


def _changed(path: Path) -> JobdashError:
    return JobdashError(f"{path} changed just now, after jobdash had read it. Try again.")


def _padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE
