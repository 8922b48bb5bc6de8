"""Reading parts of many logs in one round trip."""

import posixpath
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from jobdash.cluster.cluster import Cluster
from jobdash.features.logs import simulations
from jobdash.features.logs.counters import EPOCH_ZERO, MAY_STATE_TOTAL
from jobdash.features.logs.ends import End, parse_ends
from jobdash.features.logs.text import plain_lines
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, LogSource, Stream
from jobdash.model.text import one_line
from jobdash.remote.batch import Call, read_each
from jobdash.remote.file_stats import current_log, stat_paths
from jobdash.transport.lane import Sink
from jobdash.transport.shell_file import ShellFile

PEEK_SECONDS = 30
OUTLINE_REACH = 2**20
# Schedulers lose the bytes of a path that are not UTF-8. Decoding leaves U+FFFD for them, and
# Slurm's accounting stores `?`.
LOST_BYTES = re.compile(r"(\ufffd+|\?)")

_SCRIPT = ShellFile(__file__, "read.sh")
_SCRIPT_WITH_OUTLINE = ShellFile(__file__, "outline.sh", uses=[_SCRIPT])
_SOUGHT = tuple(
    pattern.replace("?P<n>", "")
    for pattern in (
        simulations.STARTS,
        simulations.STEPS,
        f"{simulations.NOTES}|{MAY_STATE_TOTAL}|{EPOCH_ZERO}",
    )
)
"""The arguments of `seek` in outline.sh, in awk's dialect."""
_MOST_PEEKS = 3
_READS_PER_TRIP = 1000
# Fewer logs are quickly read one by one, which never needs a second round trip.
_LEAST_IN_GROUP = 16
_LINE = re.compile(rb"[^\r\n\x08]+")
_SAMPLE = re.compile(r"^(\d+) (\d+) (.*)$", re.MULTILINE | re.ASCII)
_LONGEST_LINE = 2000
_BUFFER_BYTES = 4096
_NOT_LETTERS = bytes(code for code in range(256) if not bytes([code]).isalpha())

_Outlines = dict[int, dict[int, str]]
"""Sample lines, by the number of their log and then by their offset."""


@dataclass(frozen=True, slots=True)
class LogFile:
    """A log file's path and stat results at the time of a read."""

    path: str
    inode: int
    size: int
    modified: int


@dataclass(frozen=True, slots=True)
class Read:
    """A request for up to `limit` bytes of a log. A negative offset counts from the end."""

    source: LogSource
    offset: int
    limit: int
    unless: LogFile | None = None
    """Send no data if the file still has this inode, size and time."""
    outline: int = 0
    """How many bytes before `offset` to scan for the sample lines in `Chunk.outline`."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """The bytes that one read of a log returned, and the offset where they start."""

    file: LogFile
    start: int
    data: bytes
    outline: tuple[tuple[int, str], ...] = ()
    """Sample (file offset, line) pairs from the text before `data`.

    Of each set of lines that differ only in their numbers, the last two are included. An
    empty line stands for text that was not scanned.
    """

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def plain_text(self) -> str:
        """Return the data as text with no escape codes, less a first line that is cut off."""
        return "\n".join(plain_lines(self.data, starts_midway=self.start > 0))

    def lines(self, since: int = 0, *, shapes: int = 0) -> Iterator[tuple[int, str]]:
        """Yield (file offset, line) from offset `since` on. Each progress bar redraw is a line.

        Lines that differ only in their numbers collapse into the last of them, if that leaves at
        most `shapes` lines, and none is a row of bare numbers, which needs its heading.
        A line cut off by the chunk's edge is left out.
        """
        found = list(_LINE.finditer(self.data, max(0, since - self.start)))
        if found and self.start and not found[0].start():
            del found[0]
        # A program's buffer is written out when it is full, which may be within a number.
        cut = self.end < self.file.size or self.end % _BUFFER_BYTES == 0
        if found and cut and found[-1].end() == len(self.data):
            del found[-1]
        if shapes:
            last = {match[0].translate(None, _NOT_LETTERS)[:32]: match for match in found}
            if len(last) <= shapes and all(shape.strip(b"eE") for shape in last):
                found = sorted(last.values(), key=re.Match.start)
        for match in found:
            line = one_line(match[0][:_LONGEST_LINE].decode(errors="replace"))
            if line.strip():
                yield self.start + match.start(), line


@dataclass(frozen=True, slots=True)
class Absent:
    """The answer for a log that is missing or cannot be read."""

    reason: str
    unreadable: bool = False
    hung: str | None = None
    """The path on a hanging file system that kept the log from being read."""


class LogReader:
    """Reads the logs of one cluster's jobs. Only `peek` runs a scheduler command."""

    def __init__(self, cluster: Cluster) -> None:
        self.shell = cluster.context.shell
        self._context = cluster.context
        self._peeks: dict[str, tuple[float, bytes | None]] = {}

    async def sources(self, jobs: Sequence[Job], stream: Stream) -> list[LogSource]:
        """Return where each job's stdout, stderr or event log can be read."""
        return await self._context.scheduler.details.log_sources(jobs, stream)

    async def outputs(self, jobs: Sequence[Job]) -> list[list[LogSource]]:
        """Return each job's stdout, followed by its stderr if that is another file."""
        outs = await self.sources(jobs, Stream.STDOUT)
        errs = await self.sources(jobs, Stream.STDERR)
        return [
            [out] if err.paths == out.paths else [out, err]
            for out, err in zip(outs, errs, strict=True)
        ]

    async def read(self, reads: Sequence[Read]) -> list[Chunk | Absent]:
        """Return an answer for each read, as a rule with one round trip for each thousand."""
        answers: dict[Read, Chunk | Absent] = {}
        wanted = [read for read in dict.fromkeys(reads) if read.source.paths]
        for first in range(0, len(wanted), _READS_PER_TRIP):
            some = wanted[first : first + _READS_PER_TRIP]
            answers |= await self._read_in_one_trip(some, _read_together(some))
            if in_doubt := [read for read in some if read not in answers]:
                answers |= await self._read_in_one_trip(in_doubt, [])
        return [answers.get(read) or Absent(read.source.absent) for read in reads]

    async def _read_in_one_trip(
        self, reads: Sequence[Read], groups: Sequence[Sequence[Read]]
    ) -> dict[Read, Chunk | Absent]:
        """Do the reads, with one process for each of the `groups` among them.

        A read in a group gets no answer if its file changed meanwhile.
        """
        known = [read.unless.path for read in reads if read.unless]
        known = [path for path in known if not self.shell.hung.among([path])]
        calls = [Call(("keep_stats", *known), tuple(known))] if known else []
        script = _SCRIPT
        if any(read.outline for read in reads):
            script = _SCRIPT_WITH_OUTLINE
            calls.append(Call(("seek", *_SOUGHT), ()))
        setup, mark = len(calls), secrets.token_hex(8)
        grouped = {read for group in groups for read in group}
        alone = [read for read in reads if read not in grouped]
        calls += [_call_for(read, is_alone=True) for read in alone]
        for group in groups:
            calls += [_call_for(read, is_alone=False) for read in group]
            tool = "tail" if group[0].offset else "head"
            calls.append(Call(("read_chosen", mark, tool, group[0].limit), ()))
        if script is _SCRIPT_WITH_OUTLINE:
            calls.append(Call(("outlines", mark), ()))
        everything = await read_each(self.shell, script, calls, per_trip=len(calls))
        outlines = _parse_outlines(everything[-1]) if script is _SCRIPT_WITH_OUTLINE else {}
        printed = iter(everything[setup:])
        answers = {read: self._parse(read, next(printed), outlines) for read in alone}
        for group in groups:
            outputs = [next(printed) for _ in group]
            ends = parse_ends(next(printed) or b"", mark, group[0].limit)
            for read, output in zip(group, outputs, strict=True):
                if not (output and output.startswith(b"chosen ")):
                    answers[read] = self._parse(read, output, outlines)
                elif chunk := _chosen_chunk(read, output, ends):
                    answers[read] = chunk
        return answers

    def _parse(self, read: Read, output: bytes | None, outlines: _Outlines) -> Chunk | Absent:
        """Parse what `read_log` in read.sh printed. `output` is None if the file system hangs."""
        paths = read.source.paths
        if output is None:
            hung = self.shell.hung.among(paths) or paths[0]
            return Absent(self.shell.hung.explain(hung), unreadable=True, hung=hung)
        header, _, data = output.partition(b"\n")
        match header.decode(errors="replace").split():
            case ["same"] if read.unless:
                return Chunk(read.unless, read.unless.size, b"")
            case ["denied", number]:
                denied = f"Cannot read {paths[int(number)]}: permission denied."
                return Absent(f"{denied} Its owner can allow it with chmod.", unreadable=True)
            case ["file", *numbers]:
                candidate, inode, size, modified, start, outline = map(int, numbers)
                file = LogFile(paths[candidate], inode, size, modified)
                return Chunk(file, start, data, tuple(sorted(outlines.get(outline, {}).items())))
        return Absent(read.source.absent)

    async def stream(self, file: LogFile, offset: int, sink: Sink) -> None:
        """Pass on a file's bytes from `offset` to its known size. They may end early."""
        script = _SCRIPT.call("stream_log", file.path, file.inode, offset, file.size - offset)
        await self.shell.hung.stream([file.path], script, sink)

    async def tails(
        self, jobs: Sequence[Job], stream: Stream, size: int = 4096
    ) -> list[str | None]:
        """Return the end of each job's log as plain text, or None where there is no log."""
        sources = await self.sources(jobs, stream)
        return [
            answer.plain_text() if isinstance(answer, Chunk) else None
            for answer in await self.read([Read(source, -size, size) for source in sources])
        ]

    async def existing(self, jobs: Sequence[Job], stream: Stream) -> list[str | None]:
        """Return the path of each job's current log, or None if that file does not exist."""
        sources = await self.sources(jobs, stream)
        entries = await stat_paths(self.shell, {path for each in sources for path in each.paths})
        found = (current_log(source, entries) for source in sources)
        return [entry.path if entry else None for entry in found]

    def may_peek(self, command: str) -> bool:
        """Return whether the rate limit lets `peek` run this command, such as a condor_tail."""
        return command in self._recent_peeks() or len(self._peeks) < _MOST_PEEKS

    async def peek(self, command: str, *, fresh: bool = False) -> bytes | None:
        """Run `command`, such as condor_tail, to get a log's end from its node; None on failure.

        The output is reused for PEEK_SECONDS, unless `fresh` is set.
        """
        now = time.monotonic()
        if fresh or command not in self._recent_peeks():
            # Noted first, so that a caller who gives up waiting does not cause another.
            self._peeks[command] = (now, self._peeks.get(command, (now, None))[1])
            done = await self.shell.run(f"{command}\n[ $? = 0 ]")
            self._peeks[command] = (now, done.stdout if done.ok else None)
        return self._peeks[command][1]

    def _recent_peeks(self) -> dict[str, tuple[float, bytes | None]]:
        oldest = time.monotonic() - PEEK_SECONDS
        self._peeks = {command: old for command, old in self._peeks.items() if old[0] > oldest}
        return self._peeks

    async def renamed(self, file: LogFile) -> str | None:
        """Return the path that a renamed file now has, if it is still in the same folder."""
        folder = quote(posixpath.dirname(file.path) + "/")
        done = await self.shell.run(f"find {folder} -maxdepth 1 -inum {file.inode} -type f -print0")
        return done.stdout.partition(b"\0")[0].decode(errors="surrogateescape") or None


def logs_of(cluster: Cluster) -> LogReader:
    return cluster.service(LogReader)


def source_at(path: str) -> LogSource:
    return LogSource(paths=(path,))


def _parse_outlines(output: bytes | None) -> _Outlines:
    """Parse what `outlines` in outline.sh printed."""
    outlines: _Outlines = {}
    for number, offset, line in _SAMPLE.findall((output or b"").decode(errors="replace")):
        outlines.setdefault(int(number), {})[int(offset)] = one_line(line)
    return outlines


def _read_together(reads: Sequence[Read]) -> list[list[Read]]:
    """Return the groups of reads that want the same number of bytes from a log's start or end."""
    simple = (read for read in reads if read.offset in (0, -read.limit) and not read.outline)
    groups = group_by((read for read in simple if read.limit), lambda r: (r.offset, r.limit))
    return [group for group in groups.values() if len(group) >= _LEAST_IN_GROUP]


def _since(read: Read) -> int:
    return int(min(read.source.not_before or 0, 2**62))


def _call_for(read: Read, *, is_alone: bool) -> Call:
    """Return the call of the shell function in read.sh that does this read, or chooses its file."""
    since = _since(read)
    words: list[object] = ["choose_log"]
    if is_alone:
        words = ["read_log", read.offset, read.limit, since, read.outline]
    for path in read.source.paths:
        words += ["--lost", pattern_for(path), path] if LOST_BYTES.search(path) else [path]
    if (old := read.unless) and old.path in read.source.paths and old.modified >= since:
        words = ["if_changed", f" {old.inode} {old.size} {old.modified} {old.path}", *words]
    return Call(tuple(words), read.source.paths)


def _chosen_chunk(read: Read, output: bytes, ends: Mapping[bytes, End]) -> Chunk | None:
    """Return the chunk of the file that `choose_log` named; None if it is in doubt or too old."""
    _, candidate, name = output.split(b" ", 2)
    end = ends.get(name)
    if end is None or end.modified < _since(read):
        return None
    file = LogFile(read.source.paths[int(candidate)], end.inode, end.size, end.modified)
    return Chunk(file, end.size - len(end.data) if read.offset else 0, end.data)


def pattern_for(path: str) -> str:
    """Return a shell glob that finds a path in which the scheduler mangled non-UTF-8 bytes.

    The glob needs LC_ALL=C.
    """
    parts = LOST_BYTES.split(path)
    parts[::2] = map(quote, parts[::2])
    parts[1::2] = ("?" if lost == "?" else r"[!\ -~]*" for lost in parts[1::2])
    return "".join(parts)
