"""Paging through a log of any size, with only the part near the screen in memory."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from jobdash.features.logs.follower import OVERLAP_BYTES, discontinuity
from jobdash.features.logs.reader import Absent, Chunk, LogFile, LogReader, Read, source_at
from jobdash.features.logs.search import Query
from jobdash.model.job import LogSource, Stream

SCREEN_BYTES = 2**15
MOST_BYTES = 2**21
LONGEST_LINE = 4096

_MERGE_BYTES = 2**16
_REMEMBERED_LINES = 1000
_OVERWRITTEN = re.compile(rb"^[^\n]{512,}(?=\r[^\r\n])", re.MULTILINE)

_Piece = tuple[int, bytes]


class Line(NamedTuple):
    """One line of a log, and its place in the file."""

    start: int
    end: int
    """The offset where the next line starts."""
    shown: bytes
    """The line's text, without its newline and without what a carriage return overwrote."""


class Window:
    """The part of a log that is held in memory, addressed by file offset.

    Bytes that a carriage return overwrote are dropped, since one progress bar can fill megabytes.
    """

    def __init__(self, start: int = 0, data: bytes = b"") -> None:
        self.start, self.end = start, start + len(data)
        self.last_bytes = data[-OVERLAP_BYTES:]
        """The window's last raw bytes, compared with the next read to detect a rewritten file."""
        self._keep(_condensed(start, data))

    def __contains__(self, offset: int) -> bool:
        return self.start <= offset < self.end

    def append(self, data: bytes) -> None:
        pieces, start, added = self._pieces, self.end, data
        if pieces and len(pieces[-1][1]) < _MERGE_BYTES:
            start, last = pieces.pop()
            added = last + data
        pieces += _condensed(start, added)
        self.end += len(data)
        self.last_bytes = (self.last_bytes + data)[-OVERLAP_BYTES:]
        size = sum(len(piece) for _, piece in pieces)
        while size > MOST_BYTES and len(pieces) > 1:
            size -= len(pieces.pop(0)[1])
            self.start = pieces[0][0]
        self._keep(pieces)

    def prepend(self, data: bytes) -> None:
        self.start -= len(data)
        pieces = _condensed(self.start, data) + self._pieces
        size = sum(len(piece) for _, piece in pieces)
        while size > MOST_BYTES and len(pieces) > 1:
            size -= len(pieces.pop()[1])
            start, last = pieces[-1]
            self.end, self.last_bytes = start + len(last), last[-OVERLAP_BYTES:]
        self._keep(pieces)

    def line_at(self, offset: int) -> Line:
        """Return the line at a file offset. A very long line is split at fixed offsets."""
        if offset not in self._lines:  # Each key asks for hundreds, and each may scan the window.
            if len(self._lines) > _REMEMBERED_LINES:
                self._lines.clear()
            self._lines[offset] = self._find_line(offset)
        return self._lines[offset]

    def _find_line(self, offset: int) -> Line:
        data, index = self._data, self._index(offset)
        first = data.rfind(b"\n", 0, index) + 1
        after = data.find(b"\n", index) + 1 or len(data)
        last = after - (data[after - 1] == ord("\n"))
        while last > first and data[last - 1] == ord("\r"):
            last -= 1
        visible = max(first, data.rfind(b"\r", first, last) + 1)
        start = self._offset(first - 1) + 1 if first else self.start
        end = self._offset(after - 1) + 1
        if last - visible <= LONGEST_LINE:
            return Line(start, end, data[visible:last])
        shift = self._offset(visible) - visible
        index = min(max(index, visible), last - 1)
        near = index - (index + shift) % LONGEST_LINE
        cuts = [_between_characters(data, near + step * LONGEST_LINE) for step in (0, 1, 2)]
        left = max(cut for cut in (visible, *cuts) if cut <= index)
        right = min(cut for cut in (last, *cuts) if cut > index)
        return Line(
            start if left == visible else left + shift,
            end if right == last else right + shift,
            data[left:right],
        )

    def _offset(self, index: int) -> int:
        piece = bisect_right(self._indices, index) - 1
        return self._pieces[piece][0] + index - self._indices[piece]

    def _index(self, offset: int) -> int:
        piece = bisect_right(self._pieces, offset, key=lambda piece: piece[0]) - 1
        if piece < 0:
            return 0
        start, data = self._pieces[piece]
        return self._indices[piece] + min(offset - start, len(data))

    def _keep(self, pieces: list[_Piece]) -> None:
        self._pieces = pieces
        self._lines: dict[int, Line] = {}
        self._data = b"".join(data for _, data in pieces)
        self._indices = [0, *accumulate(len(data) for _, data in pieces)][:-1]


def _condensed(start: int, data: bytes) -> list[_Piece]:
    """Split data into (file offset, bytes), dropping long text overwritten by carriage returns."""
    spans, kept_from = [], 0
    if b"\r" in data:
        for overwritten in _OVERWRITTEN.finditer(data):
            spans.append((kept_from, overwritten.start()))
            kept_from = overwritten.end()
    spans.append((kept_from, len(data)))
    return [
        (start + at, data[at : min(end, at + _MERGE_BYTES)])
        for first, end in spans
        for at in range(first, end, _MERGE_BYTES)
    ]


def _between_characters(data: bytes, index: int) -> int:
    """Move an index back to the start of its UTF-8 character."""
    for candidate in range(index, index - 4, -1):
        if not 0 <= candidate < len(data) or data[candidate] & 0xC0 != 0x80:
            return candidate
    return index


class OpenLog:
    """A log of which one part, the window, is in memory. A failed read changes nothing.

    Its methods must not run concurrently.
    """

    def __init__(
        self, logs: LogReader, sources: Mapping[Stream, LogSource], stream: Stream
    ) -> None:
        self.sources, self.stream = sources, stream
        self.other_sizes: dict[Stream, int] = {}
        """The size of stderr while stdout is open, and vice versa. Every read updates it."""
        self.window = Window()
        self.file: LogFile | None = None
        self.absent: Absent | None = None
        """Why the last read failed, or None if it worked. A failure leaves the window as it was."""
        self.peeked: bytes | None = None
        self.has_peeked = False
        self.restart: str | None = None
        """A message that the file was replaced, truncated or rewritten. The caller clears it."""
        self._logs = logs

    @property
    def source(self) -> LogSource:
        return self.sources[self.stream]

    @property
    def size(self) -> int:
        return max(self.file.size if self.file else 0, self.window.end)

    async def follow(self) -> None:
        """Move the window to the log's end."""
        if self.file and self.size - self.window.end <= SCREEN_BYTES:
            await self.extend(2 * SCREEN_BYTES)
            if self.window.end == self.size or self.absent:
                return
        if answer := await self._read(self.source, -SCREEN_BYTES, SCREEN_BYTES):
            self.move_to_chunk(answer)

    async def extend(self, size: int) -> None:
        """Read up to `size` more bytes after the window. With 0, only check if the file changed."""
        if self.file is None:
            await self.follow()
            return
        window, overlap = self.window, self.window.last_bytes
        answer = await self._read(self.source, window.end - len(overlap), len(overlap) + size)
        if answer is None:
            return
        if what := discontinuity(self.file, window.end, overlap, answer):
            self.restart, self.file, self.window = what, None, Window()
            await self.follow()
            return
        self.file = answer.file
        if added := answer.data[len(overlap) :]:
            window.append(added)

    async def extend_back(self, size: int) -> None:
        if self.file is None:
            return
        window, wanted = self.window, min(size, self.window.start)
        answer = await self._read(source_at(self.file.path), window.start - wanted, wanted)
        if answer and answer.file.inode == self.file.inode and len(answer.data) == wanted:
            window.prepend(answer.data)
        else:
            await self.extend(0)

    async def move_to(self, offset: int) -> None:
        """Move the window to around a file offset."""
        answer = await self._read(self.source, max(0, offset - SCREEN_BYTES), 2 * SCREEN_BYTES)
        if answer and answer.end > offset:
            self.move_to_chunk(answer)
        elif answer:
            await self.extend(0)

    async def peek(self, *, fresh: bool) -> None:
        """Have the scheduler fetch the log's end, if the file is still on the job's node.

        `fresh` bypasses the cached answer and the rate limit.
        """
        command = self.source.peek
        if self.file or not command or not (fresh or self._logs.may_peek(command)):
            return
        tail = await self._logs.peek(command, fresh=fresh)
        self.has_peeked = True
        if tail is not None and tail != self.peeked:
            self.peeked, self.window = tail, Window(0, tail)

    async def find(self, query: Query, offset: int, *, backward: bool) -> int | None:
        if self.file:
            return await query.find_in_file(
                self._logs.shell, self.file.path, offset, backward=backward
            )
        return query.find_in(self.peeked or b"", offset, backward=backward)

    def move_to_chunk(self, chunk: Chunk) -> None:
        """Make the window of a part that has been read."""
        if self.file:
            self.restart = discontinuity(self.file, self.window.end, b"", chunk)
        self.file, self.peeked = chunk.file, None
        self.window = Window(chunk.start, chunk.data)

    async def _read(self, source: LogSource, offset: int, limit: int) -> Chunk | None:
        others = [each for each in self.sources if each not in (self.stream, Stream.EVENTS)]
        checks = (Read(self.sources[each], 0, 0) for each in others)
        answer, *checked = await self._logs.read([Read(source, offset, limit), *checks])
        pairs = zip(others, checked, strict=True)
        self.other_sizes = {stream: c.file.size for stream, c in pairs if isinstance(c, Chunk)}
        self.absent = answer if isinstance(answer, Absent) else None
        return answer if isinstance(answer, Chunk) else None
