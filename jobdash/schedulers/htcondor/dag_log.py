"""Reads from `FILE.dagman.out` what no job's ad tells: how a DAG's scripts ended, and what ran."""

import asyncio
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "dag_log.sh")
_LINES = {
    "start": r"condor_scheduniv_exec\.([0-9]+)\.0 .*STARTING UP",
    "exit": r"condor_scheduniv_exec\.([0-9]+)\.0 .*EXITING WITH STATUS",
    "total": r"Dag contains ([0-9]+) total",
    "rescue": r"USING RESCUE DAG (.+)",
    "submit": r"Submitting HTCondor Node ([^ ]+) job",
    "refused": r"Shortcutting node ([^ ]+) retries because of submit",
    "retry": r"Retrying node ([^ ]+) ",
    "pre": r"PRE Script of [A-Za-z]+ ([^ ]+) (failed.*|died.*)",
    "skip": r"PRE_SKIP return value .* with node ([^ ]+)",
    "noop": r"Node ([^ ]+) job proc \(0\.[0-9.]+\) completed",
    "before post": r"ULOG_POST_SCRIPT_TERMINATED for HTCondor Node ([^ ]+) \((-?[0-9]+)\.",
    "post": r"POST Script of [A-Za-z]+ ([^ ]+) (failed.*|died.*|completed)",
}
"""The lines that matter. Each pattern serves both `grep -E` and Python."""
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _LINES.items()}
_ANY = "|".join(_LINES.values())
_ENDING = re.compile(r"(status|signal) (\d+)")


@dataclass(slots=True)
class DagReport:
    """What one DAGMan job has logged so far. Nodes go by their names."""

    total: int = 0
    rescue_file: str | None = None
    """The rescue file that it started from."""
    submitted: set[str] = field(default_factory=set)
    jobless: dict[str, str | None] = field(default_factory=dict)
    """The nodes that ended without a job: why each one failed, or None if it succeeded."""
    posts: dict[str, str | None] = field(default_factory=dict)
    """By a node's cluster id, how its POST script failed, or None if it succeeded."""
    numbers: dict[str, int] = field(default_factory=dict)
    """A number for each node that has no job, which is the same whenever the log is read."""
    has_exited: bool = False

    def number_of(self, node: str) -> int:
        return self.numbers.setdefault(node, len(self.numbers) + 1)

    def end_without_job(self, node: str, failure: str | None) -> None:
        self.number_of(node)
        self.jobless[node] = failure


@dataclass(slots=True)
class _Log:
    """One log, as far as it was read. Each resumption of the DAG adds to it."""

    offset: int = 0
    reports: dict[str, DagReport] = field(default_factory=dict)
    current: DagReport = field(default_factory=DagReport)
    previous: DagReport = field(default_factory=DagReport)
    post_cluster: str = "0"

    def take(self, output: bytes) -> None:
        size, *lines = output.decode(errors="replace").split("\n")
        self.offset = int(size)
        for line in lines:
            for kind, pattern in _PATTERNS.items():
                if match := pattern.search(line):
                    self._take_line(kind, *match.groups())
                    break

    def _take_line(self, kind: str, subject: str, detail: str = "") -> None:
        report = self.current
        match kind:
            case "start":  # After a reboot, the same job starts again.
                self.previous = report
                self.current = self.reports.setdefault(subject, DagReport())
                self.current.has_exited = False
            case "exit":
                report.has_exited = True
            case "total":
                report.total = int(subject)
            case "rescue":
                report.rescue_file = subject
                for node, failure in list(self.previous.jobless.items()):
                    if not failure:  # It stays done, and no job stands for it.
                        report.end_without_job(node, None)
            case "submit":
                report.submitted.add(subject)
            case "retry":
                report.jobless.pop(subject, None)
            case "refused":
                report.end_without_job(subject, "its submit file was refused")
            case "pre":
                report.end_without_job(subject, _failure("PRE", detail))
            case "skip" | "noop":
                report.end_without_job(subject, None)
            case "before post":
                self.post_cluster = detail
            case "post" if int(self.post_cluster) > 0:
                report.posts[self.post_cluster] = _failure("POST", detail)
            case "post":  # If something failed before it, that is the cause.
                failure = _failure("POST", detail)
                report.end_without_job(
                    subject, failure and (report.jobless.get(subject) or failure)
                )


class DagLogs:
    """Follows DAGMan's logs by byte offset, in one round trip for all."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._logs: dict[str, _Log] = {}
        self._lock = asyncio.Lock()

    def report(self, path: str, dagman: str) -> DagReport | None:
        """Return what the DAGMan job with this cluster id has logged, as far as that was read."""
        return self._logs[path].reports.get(dagman) if path in self._logs else None

    async def read(self, wanted: Collection[tuple[str, str]]) -> None:
        """Bring the reports for these (log, cluster id) up to date. A log that hangs is left."""
        paths = {path for path, id in wanted if not ((r := self.report(path, id)) and r.has_exited)}
        if not paths:
            return
        async with self._lock:
            logs = {path: self._logs.setdefault(path, _Log()) for path in paths}
            calls = [Call(("read_dag_log", p, log.offset, _ANY), (p,)) for p, log in logs.items()]
            outputs = await read_each(self._shell, _SCRIPT, calls)
            for log, output in zip(logs.values(), outputs, strict=True):
                if output:
                    await asyncio.to_thread(log.take, output)


def _failure(script: str, detail: str) -> str | None:
    """Put how a script ended in plain words; None if it succeeded."""
    if detail == "completed":
        return None
    if not (ending := _ENDING.search(detail)):
        return f"its {script} script failed"
    how = "exited with" if ending[1] == "status" else "was killed by signal"
    return f"its {script} script {how} {ending[2]}"
