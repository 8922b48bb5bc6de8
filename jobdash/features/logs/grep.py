"""Searching the logs of many jobs on the cluster, in one round trip."""

import posixpath
import re
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from shlex import quote
from typing import NamedTuple

from jobdash.cluster.cluster import Cluster
from jobdash.errors import UsageError
from jobdash.features.logs.reader import logs_of
from jobdash.features.logs.text import clean
from jobdash.model.job import Job, LogSource, Stream
from jobdash.model.text import one_line, plural
from jobdash.remote.file_stats import FILE_STATS, current_log, parse_entries
from jobdash.transport.shell_file import ShellFile

MOST_JOBS = 20_000
BOTH_STREAMS = (Stream.STDOUT, Stream.STDERR)

_SCRIPT = ShellFile(__file__, "grep.sh", uses=[FILE_STATS])
_REFUSED = 2
_TOKEN = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^]])*\]|\\.|\(\?|[$^]", re.DOTALL)
# grep would silently take `\d` for `d`. A carriage return starts or ends a line on the screen.
_REWRITTEN = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\t": "\t", "^": "(^|\r)", "$": "(\r|$)"}
_REWRITTEN_IN_BRACKETS = {r"\d": "0-9", r"\s": "[:space:]", r"\w": "[:alnum:]_", r"\t": "\t"}


class Match(NamedTuple):
    """A line that matches, and where it is."""

    job: Job
    label: str
    """What tells the job from the others that were searched, or the name of a shared log."""
    path: str
    number: int
    """The line's number in its file, from 1."""
    line: str


async def grep_logs(
    cluster: Cluster,
    jobs: Sequence[Job],
    pattern: str,
    on_match: Callable[[Match], None],
    *,
    streams: Sequence[Stream] = BOTH_STREAMS,
    ignore_case: bool = False,
) -> list[str]:
    """Pass on each line that matches a `grep -E` pattern, in the order of `jobs`.

    Return notes on the logs that could not be searched.
    """
    expression = _for_grep(pattern)
    # DAGMan's own log would drown those of its nodes.
    started = [job for job in jobs if job.started is not None and (job.count or not jobs[1:])]
    if not started:
        return ["No job has started, so there is no log."]
    if len(started) > MOST_JOBS:
        raise UsageError(f"A search takes at most {MOST_JOBS:,} jobs. Name fewer.")
    sources = [await logs_of(cluster).sources(started, stream) for stream in streams]
    logs = list(zip(started, zip(*sources, strict=True), strict=True))
    paths = list(dict.fromkeys(path for _, some in logs for each in some for path in each.paths))
    parser = _Parser(logs, on_match)
    # In a UTF-8 locale grep is slower, and its `.` does not match a byte that is not valid there.
    locale, flags = "C" if pattern.isascii() else "C.UTF-8", "-Ei" if ignore_case else "-E"
    script = _SCRIPT.call("grep_logs", parser.mark, locale, flags, expression, *paths)
    done = await cluster.context.shell.hung.stream(paths, script, parser.take)
    complaints = [one_line(line) for line in done.stderr.splitlines() if "warning: " not in line]
    if done.status == _REFUSED and parser.owners is None:
        said = complaints[0].removeprefix("grep: ") if complaints else "grep refuses it"
        raise UsageError(_bad_pattern(pattern, said))
    notes = [f"Not every log could be read. {complaints[0]}"] if complaints else []
    if missing := parser.without_log:
        notes.append(
            f"No log was found for {plural(len(missing), 'job')}, such as {missing[0].ref}."
        )
    return notes


async def offset_of(cluster: Cluster, match: Match) -> int:
    """Return the offset in its file at which a matching line starts."""
    if match.number == 1:
        return 0
    script = f"head -n {match.number - 1} <{quote(match.path)} | wc -c"
    return int((await cluster.context.shell.run(script)).text.strip() or 0)


def _for_grep(pattern: str) -> str:
    """Return the pattern as `grep -E` must get it to mean what the user expects."""
    if not pattern or "\n" in pattern:
        raise UsageError("The pattern must be one line, and not empty. To see it all, use `logs`.")

    def rewrite(token: re.Match[str]) -> str:
        if token[0] == "(?":
            raise UsageError(_bad_pattern(pattern, "grep has no groups that start with (?"))
        if token[0].startswith("["):
            return re.sub(r"\\.", lambda m: _REWRITTEN_IN_BRACKETS.get(m[0], m[0]), token[0])
        return _REWRITTEN.get(token[0], token[0])

    # The groups that stand for ^ and $ would change the numbers of back-references.
    return pattern if re.search(r"\\[1-9]", pattern) else _TOKEN.sub(rewrite, pattern)


def _bad_pattern(pattern: str, reason: str) -> str:
    return (
        f"Cannot search for {pattern!r}: {reason}. It is a regular expression, as for `grep -E`: "
        "put \\ before a character such as ( or [ to find that character."
    )


class _Parser:
    """Turns the output of grep.sh into matches, as it arrives."""

    def __init__(
        self, logs: Sequence[tuple[Job, Sequence[LogSource]]], on_match: Callable[[Match], None]
    ) -> None:
        self._logs, self._on_match = logs, on_match
        self.mark = secrets.token_hex(8)
        """The word that starts each log in the output."""
        self.owners: dict[str, list[Job]] | None = None
        """The jobs of each current log, by path. A file that an earlier job left is not here."""
        self.without_log: list[Job] = []
        self._label_counts = Counter(job.label for job, _ in logs)
        self._rest = b""
        self._path, self._lines_before = "", 0

    async def take(self, data: bytes) -> None:
        self._rest += data
        if self.owners is None:
            if b"\0" not in data:
                return
            records, _, self._rest = self._rest.partition(b"\0")
            self.owners = self._find_owners(records)
        *lines, self._rest = self._rest.split(b"\n")
        start = f"{self.mark} ".encode()
        for number, _, text in (line.partition(b":") for line in lines):
            if text.startswith(start):
                self._path = text.removeprefix(start).decode(errors="surrogateescape")
                self._lines_before = int(number)
            elif jobs := self.owners.get(self._path):
                label, line = self._label(jobs), clean(text.decode(errors="replace"))
                at = int(number) - self._lines_before
                self._on_match(Match(jobs[-1], label, self._path, at, line))

    def _find_owners(self, records: bytes) -> dict[str, list[Job]]:
        entries = {entry.path: entry for entry in parse_entries(records)}
        owners: dict[str, list[Job]] = {}
        for job, sources in self._logs:
            found = {entry.path for source in sources if (entry := current_log(source, entries))}
            for path in found:
                owners.setdefault(path, []).append(job)
            if not found:
                self.without_log.append(job)
        return owners

    def _label(self, jobs: Sequence[Job]) -> str:
        job = jobs[0]
        if len(jobs) > 1:
            return one_line(posixpath.basename(self._path))
        if job.label and self._label_counts[job.label] == 1:
            return one_line(job.label)
        return one_line(f"{job.id} {job.label or ''}".rstrip())
