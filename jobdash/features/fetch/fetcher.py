"""Downloading the files of a fetch plan."""

import asyncio
import queue
import re
import tarfile
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from shlex import quote
from typing import IO, TypeVar, cast

from jobdash.cluster.cluster import Cluster
from jobdash.errors import UnreachableError
from jobdash.features.fetch.ahead import FilesAhead
from jobdash.features.fetch.destination import Destination
from jobdash.features.fetch.plan import FetchPlan, FetchProgress, FetchResult, PlannedFile
from jobdash.model.text import plural
from jobdash.remote.file_stats import stat_paths
from jobdash.transport.lane import Sink
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_T = TypeVar("_T")
_SCRIPT = ShellFile(__file__, "fetcher.sh")
_REPORT_SECONDS = 0.2
_RATE_SAMPLES = 25
_MOST_WAITING_BYTES = 2**23
# If the server allows only one SSH session, a batch this big blocks polls for a second or two.
SHARED_LANE_BYTES = 2**22
_LONG_BYTES = 2**26
# Some files get their names only when their batch ends, so a cut link loses at most this much.
_BATCH_BYTES = 2**28
_FILE_OVERHEAD_BYTES = 2048
_MOST_FILES = 20_000
_CHANGED = "it changed while it was being fetched; fetch again"
# tar writes a name with C's escapes, and a backslash before each colon.
_COMPLAINT = re.compile(r"^\S*tar: ((?:\\.|[^\\:\n])+): (.*)$", re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_CONTROL_CODES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


async def fetch(
    cluster: Cluster,
    plan: FetchPlan,
    on_progress: Callable[[FetchProgress], None] | None = None,
    ahead: FilesAhead | None = None,
) -> FetchResult:
    """Download a plan's files. Even after a failure or a cancel, no partial file is left."""
    folder = await asyncio.to_thread(Destination, plan)
    needed = await asyncio.to_thread(folder.prepare)
    transfer = _Transfer(cluster.context.shell, folder)
    total = sum(file.size for file in needed)
    samples = deque([(time.monotonic(), 0)], maxlen=_RATE_SAMPLES)
    moving = asyncio.create_task(transfer.move(needed, ahead))
    try:
        while not moving.done():
            await asyncio.wait([moving], timeout=_REPORT_SECONDS)
            (then, before), now, done = samples[0], time.monotonic(), transfer.done_bytes
            samples.append((now, done))
            if on_progress:
                rate = (done - before) / max(now - then, 1e-3)
                on_progress(FetchProgress(done, max(total, done), rate))
        moving.result()
    except UnreachableError as error:
        came = plural(folder.result().fetched, "file")
        raise type(error)(
            f"{error} {came} of {len(needed):,} arrived; the next fetch brings the rest."
        ) from None
    finally:
        moving.cancel()
        await asyncio.gather(moving, return_exceptions=True)
        await asyncio.to_thread(folder.close)
    return folder.result()


class _Transfer:
    """Downloads files, many to a tar stream.

    If the server allows only one SSH session, a large file comes in pieces, so polls can still run.
    """

    def __init__(self, shell: Shell, folder: Destination) -> None:
        self.done_bytes = 0
        self._shell = shell
        self._folder = folder

    async def move(self, files: Sequence[PlannedFile], ahead: FilesAhead | None) -> None:
        """Download the files in batches, starting with the logs and outputs that the job names."""
        if ahead:
            files = ahead.write(self._folder, files)
        if sum(file.size for file in files) > _LONG_BYTES:
            # Find out whether the server allows a second session, by trying to use one.
            await asyncio.gather(self._shell.run(":"), self._shell.run(":"))
        waiting = deque(sorted(files, key=lambda file: not file.named))
        while waiting:
            is_shared = self._shell.host.single_lane
            room = SHARED_LANE_BYTES if is_shared else _BATCH_BYTES
            batch = [waiting.popleft()]
            if is_shared and batch[0].size > room:
                await self._move_in_pieces(batch[0])
                continue
            room -= batch[0].size
            while waiting and waiting[0].named == batch[0].named and len(batch) < _MOST_FILES:
                room -= waiting[0].size + _FILE_OVERHEAD_BYTES
                if room < 0:
                    break
                batch.append(waiting.popleft())
            await self._move_as_tar(batch)

    async def _move_as_tar(self, batch: Sequence[PlannedFile]) -> None:
        # The plan says where each file goes: a name in the stream never becomes a path.
        files = {file.remote.path.lstrip("/"): file for file in batch}
        pipe, arrived = _ThreadPipe(), set[str]()
        hard_links: list[tuple[PlannedFile, PlannedFile, float]] = []

        def unpack() -> None:
            for member in tarfile.TarFile(fileobj=cast(IO[bytes], pipe), encoding="utf-8"):
                if not (file := files.get(member.name)):
                    continue
                modified = file.exact_time(member.mtime)
                if member.isreg():
                    self._folder.write(file, self._counted(pipe.blocks(member.size)), modified)
                elif member.issym():
                    self._folder.link(file, member.linkname)
                elif member.islnk() and member.linkname in files:
                    hard_links.append((file, files[member.linkname], modified))
                else:
                    continue
                arrived.add(member.name)

        script = _SCRIPT.call("pack", "-h" if batch[0].named else "", *files)
        done = await pipe.pump(lambda sink: self._shell.stream(script, sink), unpack)
        # A stream cut between two files looks whole, so each file is accounted for.
        complaints = _complaints(done.stderr)
        last_words = done.stderr.strip().rpartition("\n")[2] if not arrived else ""
        for name, file in files.items():
            if name not in arrived:
                self._folder.skip(
                    file, complaints.get(name) or last_words or "it could not be read"
                )
        damaged = {file: _CHANGED for name, file in files.items() if name in complaints}
        await asyncio.to_thread(self._folder.release, damaged)
        for file, original, modified in hard_links:
            await asyncio.to_thread(self._folder.duplicate, file, original, modified)

    async def _move_in_pieces(self, file: PlannedFile) -> None:
        remote, pipe = file.remote, _ThreadPipe()

        async def produce(sink: Sink) -> str | None:
            """Pass the file to `sink` piece by piece. Return why that failed, or None."""
            for start in range(0, remote.size, SHARED_LANE_BYTES):
                size = min(SHARED_LANE_BYTES, remote.size - start)
                done = await self._shell.run(
                    f"tail -c +{start + 1} <{quote(remote.path)} | head -c {size}", timeout=300
                )
                if len(done.stdout) != size:
                    return done.stderr.rpartition(": ")[2] or _CHANGED
                # The last piece makes the file final, so it waits for this check.
                if start + size == remote.size and await self._was_rewritten(file):
                    return _CHANGED
                await sink(done.stdout)
            return None

        def save() -> None:
            self._folder.write(file, self._counted(pipe.blocks(remote.size)), remote.modified)

        if failure := await pipe.pump(produce, save):
            self._folder.skip(file, failure)
        await asyncio.to_thread(self._folder.release, {})

    async def _was_rewritten(self, file: PlannedFile) -> bool:
        """Tell whether the file has changed since it was listed, other than by growing."""
        now = (await stat_paths(self._shell, [file.remote.path])).get(file.remote.path)
        return not now or (now != file.remote and now.size <= file.size)

    def _counted(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass the blocks on, adding their sizes to `done_bytes`."""
        for block in blocks:
            self.done_bytes += len(block)
            yield block


class _ThreadPipe:
    """Carries bytes from the event loop to a thread, which reads it as a forward-only file.

    Reading past the end raises EOFError. A socket pair with tarfile's stream mode would be
    shorter, but takes twice the CPU time for a large file.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = asyncio.Event()
        self._chunk = b""
        self._used = 0
        self._put_bytes = 0
        self._taken_bytes = 0

    def tell(self) -> int:
        return self._taken_bytes - len(self._chunk) + self._used

    def seek(self, position: int) -> None:
        for _ in self.blocks(position - self.tell()):
            pass

    def read(self, size: int) -> bytes:
        return b"".join(self.blocks(size))

    def blocks(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if self._used == len(self._chunk):
                self._take()
            block = self._chunk[self._used : self._used + size]
            self._used += len(block)
            size -= len(block)
            yield block

    async def pump(
        self, produce: Callable[[Sink], Awaitable[_T]], consume: Callable[[], None]
    ) -> _T:
        """Let `produce` fill the pipe while `consume` reads it in a thread. Wait for both."""

        def read() -> None:
            # If the bytes end early, only the producer can say why.
            with suppress(EOFError, tarfile.TarError):
                consume()

        consumer = asyncio.create_task(asyncio.to_thread(read))
        consumer.add_done_callback(lambda _: self._room.set())

        async def put(chunk: bytes) -> None:
            while self._put_bytes - self._taken_bytes > _MOST_WAITING_BYTES and not consumer.done():
                self._room.clear()
                await self._room.wait()
            if consumer.done():
                consumer.result()
                return
            self._put_bytes += len(chunk)
            self._chunks.put(chunk)

        try:
            result = await produce(put)
        finally:
            self._chunks.put(None)
            await asyncio.wait([consumer])
            failure = consumer.exception()
        if failure:
            raise failure
        return result

    def _take(self) -> None:
        chunk = self._chunks.get()
        if chunk is None:
            raise EOFError
        self._chunk, self._used = chunk, 0
        self._taken_bytes += len(chunk)
        if not self._room.is_set():
            self._loop.call_soon_threadsafe(self._room.set)


def _complaints(stderr: str) -> dict[str, str]:
    """Return tar's warnings by file name, from lines like `tar: NAME: Cannot open: ...`."""
    return {
        _ESCAPE.sub(_unescape, name.encode()).decode(errors="surrogateescape"): complaint
        for name, complaint in _COMPLAINT.findall(stderr)
    }


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _CONTROL_CODES.get(code[0], code[0])])
