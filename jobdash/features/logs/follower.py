"""Reading a log from start to end as it grows, with no byte lost or repeated."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from jobdash.errors import JobdashError, LoginError, UnreachableError
from jobdash.features.logs.reader import Absent, Chunk, LogFile, LogReader, Read, source_at
from jobdash.features.logs.text import LineSplitter
from jobdash.model.job import Job, LogSource, Stream

_T = TypeVar("_T")

OVERLAP_BYTES = 256
_LEAST_PEEK_OVERLAP = 32
_FIRST_LOOK_BYTES = 2**16
_CHUNK_BYTES = 2**22
_LOGS_PER_TRIP = 100
_BYTES_PER_TRIP = 2**22
_TAIL_BYTES = 2**15
_USUAL_LINE_BYTES = 256


@dataclass(frozen=True, slots=True)
class Update:
    """The result of one poll of a followed log."""

    data: bytes = b""
    notice: str | None = None
    """A warning of a break in the text, such as that the log was truncated."""
    absent: Absent | None = None
    more: bool = False
    """Whether more data is waiting, so that the caller should poll again at once."""


def discontinuity(old: LogFile, offset: int, overlap: bytes, new: Chunk) -> str | None:
    """Return a message if a log was replaced, truncated or rewritten; None if it has only grown.

    `overlap` is the bytes last read, which ended at `offset`. In a log that only grew, `new` starts
    with them. Inode and size are not enough: a new file often gets the inode of the deleted one.
    """
    if new.file.inode != old.inode:
        return "The log was replaced"
    if new.file.size < offset:
        return "The log was truncated"
    return None if new.data.startswith(overlap) else "The log was rewritten"


def continuation(seen: bytes, tail: bytes) -> bytes | None:
    """Return the part of `tail` after its overlap with the end of `seen`; None if no overlap."""
    if tail.startswith(seen):
        return tail[len(seen) :]
    # A shorter overlap may be chance.
    opening = tail[:_LEAST_PEEK_OVERLAP]
    start = seen.find(opening)
    while start >= 0:
        if tail.startswith(memoryview(seen)[start:]):
            return tail[len(seen) - start :]
        start = seen.find(opening, start + 1)
    return None


class Follower:
    """Follows one log. A poll that fails or is cancelled changes nothing, so the next resumes."""

    def __init__(self, logs: LogReader, source: LogSource, *, may_peek: bool = True) -> None:
        self.source = source
        self.file: LogFile | None = None
        self._logs = logs
        self._may_peek = may_peek
        self.offset = 0
        self._overlap = b""
        self._peeked = b""
        self.peek_lines: int | None = None
        """If set, the first text fetched from the job's node is trimmed as by `tail -n`."""
        self._renamed: dict[int, str | None] = {}
        self.read_ahead: Chunk | None = None
        """The result of `next_read`, if `skip_to_last` came by it. It is as old as that call."""

    def next_read(self, limit: int | None = None, source: LogSource | None = None) -> Read:
        back = len(self._overlap)
        return Read(source or self.source, self.offset - back, (limit or _CHUNK_BYTES) + back)

    async def poll(self) -> Update:
        return await self.take(await self._read(self.next_read()))

    async def take(self, answer: Chunk | Absent) -> Update:
        """Advance by the result of `next_read`. The caller can thus batch many logs' reads."""
        self.read_ahead = None
        if isinstance(answer, Absent) and answer.hung:
            return Update(absent=answer)
        if self.file and (isinstance(answer, Absent) or answer.file.inode != self.file.inode):
            rest = await self._rest_of_renamed(self.file)
            if rest and (rest.end > self.offset or isinstance(answer, Absent)):
                return self._advance(rest, more=isinstance(answer, Chunk))
        if isinstance(answer, Absent):
            return await self._peek(answer)
        if self.file is None:
            return await self._after_peeks(answer) if self._peeked else self._advance(answer)
        if notice := discontinuity(self.file, self.offset, self._overlap, answer):
            return self._restart(answer.file, notice)
        return self._advance(answer)

    async def stream(self, on_update: Callable[[Update], None]) -> None:
        """Pass on what is known to be waiting, if that is much. Polls then bring whatever is left.

        Polls alone take a round trip for each chunk, and three times the CPU.
        """
        file, offset, overlap = self.file, self.offset, self._overlap
        if file is None or file.size - offset <= _CHUNK_BYTES:
            return
        check = self.next_read(1)

        async def advance(data: bytes) -> None:
            self.offset += len(data)
            self._overlap = (self._overlap + data[-OVERLAP_BYTES:])[-OVERLAP_BYTES:]
            on_update(Update(data, more=True))

        try:
            await self._logs.stream(file, offset, advance)
        except LoginError:
            raise
        except UnreachableError:
            pass  # The link may have died while a pager waited. The next read makes a new one.
        # The next poll notices another file, but not that this one was rewritten on the way.
        now = await self._read(check)
        if isinstance(now, Absent) or now.file.inode != file.inode:
            return
        if notice := discontinuity(file, offset, overlap, now):
            on_update(self._restart(now.file, notice))

    async def skip_to_last(self, lines: int, tail: Chunk) -> None:
        """Start following this many lines before the end. `tail` is a chunk that ends the log."""
        chunk, size, wanted = tail, _FIRST_LOOK_BYTES, lines
        # An unfinished last line counts, as it does for `tail`.
        data = tail.data if tail.data.endswith(b"\n") or not lines else tail.data + b"\n"
        while (found := data.count(b"\n")) <= wanted and chunk.start and lines:
            start = max(0, chunk.start - size)
            earlier = await self._read(Read(source_at(tail.file.path), start, chunk.start - start))
            if isinstance(earlier, Absent):
                return
            chunk, data, wanted = earlier, earlier.data, wanted - found
            size = min(2 * size, _CHUNK_BYTES)
        cut = _after_newline(data, wanted + 1) if lines else len(data)
        self.file, self.offset = tail.file, chunk.start + cut
        self._overlap = chunk.data[:cut][-OVERLAP_BYTES:]
        if chunk is tail and cut <= len(tail.data):
            start = cut - len(self._overlap)
            self.read_ahead = Chunk(tail.file, tail.start + start, tail.data[start:])

    async def _read(self, read: Read) -> Chunk | Absent:
        return (await self._logs.read([read]))[0]

    def _advance(self, chunk: Chunk, *, more: bool = False) -> Update:
        data = chunk.data[len(self._overlap) :]
        self.file, self.offset = chunk.file, chunk.end
        self._overlap = chunk.data[-OVERLAP_BYTES:]
        return Update(data, more=more or (bool(data) and chunk.end < chunk.file.size))

    def _restart(self, file: LogFile, notice: str) -> Update:
        self.file, self.offset, self._overlap = file, 0, b""
        self._renamed.clear()
        return Update(notice=f"{notice}; reading it from its start.", more=True)

    async def _rest_of_renamed(self, file: LogFile) -> Chunk | None:
        """Read the rest of a rotated log, which grows under its new name until it is closed."""
        if file.inode not in self._renamed:
            self._renamed[file.inode] = await self._logs.renamed(file)
        if (path := self._renamed[file.inode]) is None:
            return None
        rest = await self._read(self.next_read(source=source_at(path)))
        if isinstance(rest, Absent) or discontinuity(file, self.offset, self._overlap, rest):
            return None
        return rest

    async def _peek(self, absent: Absent) -> Update:
        """Poll a log whose file is missing. If allowed, have the scheduler fetch the log's end."""
        if self.file:
            gone = Absent(f"{self.file.path} is no longer there.")
            return Update(absent=absent if absent.unreadable else gone)
        tail = None
        if self.source.peek and self._may_peek:
            tail = await self._logs.peek(self.source.peek)
        if not tail:
            return Update(absent=absent if tail is None and not self._peeked else None)
        added = continuation(self._peeked, tail)
        if not self._peeked and self.peek_lines is not None:
            start = _after_newline(tail.removesuffix(b"\n") + b"\n", self.peek_lines + 1)
            added = tail[start:]
        self._peeked = tail
        if added is None:
            return Update(tail, "The job wrote more than the scheduler passes on; some is missing.")
        return Update(added)

    async def _after_peeks(self, first: Chunk) -> Update:
        """Move to the log file, now that it exists, skipping what was fetched from the node."""
        chunk = first
        if self._peeked not in first.data:
            tail = await self._read(Read(self.source, -_CHUNK_BYTES, _CHUNK_BYTES))
            chunk = tail if isinstance(tail, Chunk) else first
        position = chunk.data.find(self._peeked)
        if position < 0:
            return self._restart(first.file, "The whole log has arrived")
        self.file, self.offset = chunk.file, chunk.start + position + len(self._peeked)
        self._overlap = self._peeked[-OVERLAP_BYTES:]
        return Update(more=True)


def _has_last(lines: int, tail: Chunk) -> bool:
    """Tell whether a chunk that ends a log holds this many last lines in full."""
    return not tail.start or tail.data.count(b"\n", 0, -1) >= lines


def _after_newline(data: bytes, nth_from_end: int) -> int:
    """Return the index after the nth newline from the end, or 0 if there are too few."""
    before, *rest = data.rsplit(b"\n", nth_from_end)
    return len(before) + 1 if len(rest) == nth_from_end else 0


class MultiFollower:
    """Follows the same stream, such as stdout, of many jobs. One round trip reads 100 logs."""

    def __init__(self, logs: LogReader, stream: Stream, *, may_peek: bool) -> None:
        self._logs = logs
        self._stream = stream
        self._may_peek = may_peek
        self._followers: dict[str, Follower] = {}
        self._jobs: dict[str, Job] = {}
        self._finished: set[str] = set()

    async def track(self, jobs: Sequence[Job]) -> None:
        """Add jobs, or newer records of them. A file that several jobs share is read once."""
        # Whether the scheduler must fetch a log from its node can change with time alone.
        known = {} if self._may_peek else self._jobs
        changed = [job for job in jobs if job.count <= 1 and known.get(job.id) != job]
        if not changed:
            return
        sources = await self._logs.sources(changed, self._stream)
        readers = {follower.source.paths: id for id, follower in self._followers.items()}
        for job, source in zip(changed, sources, strict=True):
            self._jobs[job.id] = job
            reader = readers.setdefault(source.paths, job.id) if source.paths else job.id
            self._finished.discard(reader)
            if reader in self._followers:  # The job may have ended since, with more to read.
                self._followers[reader].read_ahead = None
            if reader != job.id:
                self._followers.pop(job.id, None)
            elif job.id in self._followers:
                self._followers[job.id].source = source
            else:
                self._followers[job.id] = Follower(self._logs, source, may_peek=self._may_peek)

    def tail_reads(self, lines: int) -> list[Read]:
        """Return a read of each log's end, which as a rule holds this many lines."""
        count = max(1, len(self._followers))
        size = max(_TAIL_BYTES // count, (lines + 1) * _USUAL_LINE_BYTES)
        size = min(size, max(_BYTES_PER_TRIP // count, 2 * _USUAL_LINE_BYTES))
        return [Read(each.source, -size, size) for each in self._followers.values()]

    async def skip_to_last(
        self, lines: int, *, if_over: int = -1, tails: Sequence[Chunk | Absent] | None = None
    ) -> bool:
        """Skip to the last lines of each log larger than `if_over` bytes. True if there was one.

        `tails` are the results of `tail_reads`, for a caller that batches them with other reads.
        """
        if tails is None:
            tails = await self._logs.read(self.tail_reads(lines))
        skipped, too_short = False, []
        for follower, tail in zip(self._followers.values(), tails, strict=True):
            if isinstance(tail, Absent):
                follower.peek_lines = lines if if_over < 0 else None
            elif tail.file.size > if_over:
                skipped = True
                if _has_last(lines, tail) or len(tail.data) >= _TAIL_BYTES:
                    await follower.skip_to_last(lines, tail)
                else:
                    too_short.append(follower)
        for followers in _batches(too_short):
            reads = [Read(each.source, -_TAIL_BYTES, _TAIL_BYTES) for each in followers]
            for follower, tail in zip(followers, await self._logs.read(reads), strict=True):
                if isinstance(tail, Chunk):
                    await follower.skip_to_last(lines, tail)
                    follower.read_ahead = None  # Of many logs, these would fill the memory.
        return skipped

    async def updates(
        self, stream_to: Callable[[Job, Update], None] | None = None
    ) -> AsyncIterator[tuple[Job, Update]]:
        """Yield the new text of each log in turn. A log's last update has `more` set to False.

        A running job's log is read only up to the size first seen in this call.
        If `stream_to` is given, it gets the middle of a large log instead, from `Follower.stream`.
        """
        ended = not any(job.active for job in self._jobs.values())
        for ids in _batches([id for id in self._followers if id not in self._finished]):
            limit = _BYTES_PER_TRIP // len(ids)
            at_hand = {id: self._followers[id].read_ahead for id in ids}
            reads = [self._followers[id].next_read(limit) for id in ids if not at_hand[id]]
            answers = iter(await self._logs.read(reads))
            for id in ids:
                job, follower = self._jobs[id], self._followers[id]
                update = await follower.take(at_hand[id] or next(answers))
                goal = follower.file.size if follower.file else 0
                may_stream = True
                while update.more and (follower.offset < goal or not job.active):
                    yield job, update
                    if stream_to and may_stream:
                        may_stream = False
                        await follower.stream(partial(stream_to, job))
                    update = await follower.poll()
                yield job, replace(update, more=False)
                shared = len(self._followers) < len(self._jobs)
                if not job.active and (ended or not shared):
                    self._finished.add(id)


def _batches(logs: list[_T]) -> list[list[_T]]:
    return [logs[first : first + _LOGS_PER_TRIP] for first in range(0, len(logs), _LOGS_PER_TRIP)]


async def save_copy(
    logs: LogReader, source: LogSource, path: Path, on_progress: Callable[[float], None]
) -> None:
    """Copy a log to a local file as plain text. What the job adds meanwhile may be left out."""
    follower, splitter = Follower(logs, source), LineSplitter()
    done = total = 0
    try:
        with path.open("w", encoding="utf-8") as copy:
            while True:
                update = await follower.poll()
                if update.absent:
                    raise JobdashError(update.absent.reason)
                text = await asyncio.to_thread(splitter.feed, update.data)
                await asyncio.to_thread(copy.write, text)
                done += len(update.data)
                total = total or (follower.file.size if follower.file else done)
                if not update.more or done >= total:  # Else a flood would go on for ever.
                    break
                on_progress(done / total)
            copy.write(splitter.finish())
    except OSError as error:
        raise JobdashError(
            f"Cannot write a copy to {path.parent}: {error.strerror}. Make room, or set TMPDIR."
        ) from None
