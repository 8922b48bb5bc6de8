"""Finding each job's cause of failure from its record and its log, and grouping alike failures."""

import asyncio
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.pieces import NEW_PIECE
from jobdash.features.logs.reader import logs_of
from jobdash.features.why.error_kinds import Category, ErrorKind, categorize
from jobdash.features.why.error_lines import find_error, last_words
from jobdash.features.why.error_rules import JOB_CANCELLED, Rank
from jobdash.features.why.log_error import LogError
from jobdash.features.why.log_lines import last_lines
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State, Stream, count_tasks
from jobdash.model.units import format_duration, format_size
from jobdash.model.words import CAUSES, describe_end
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell_file import ShellFile

VAGUE_CAUSES = (None, Cause.EXIT_CODE, Cause.SIGNAL, Cause.OTHER)
"""Causes that say only that a job failed, so that its log must say why."""
_LOG_MAY_EXPLAIN = (*VAGUE_CAUSES, Cause.TRANSFER)  # A crash may fail a transfer too.
_MOST_LOGS, _MOST_LONG_READS = 2000, 50
_SHORT_READ_BYTES, _LONG_READ_BYTES = 4096, 65536
_DISK = ShellFile(__file__, "full_disk.sh")
_MOST_FOLDERS = 8
_ALIKE_MESSAGES = 4
"""Messages that differ in just one word are grouped as one error, given at least this many."""
_LONGEST_LABEL = 60


@dataclass(frozen=True, slots=True)
class Finding:
    """One job's cause of failure, and the error in its log."""

    job: Job
    cause: Cause | None
    error: LogError | None = None
    tail: tuple[str, ...] = ()
    stream: Stream | None = None
    """The log that `error` and `tail` come from."""
    hung: str | None = None
    """The path on a hanging file system that kept the log from being read."""

    @property
    def own_error(self) -> LogError | None:
        """The log's error if that is what ended the job; None if the scheduler ended it."""
        return self.error if self.cause in _LOG_MAY_EXPLAIN else None

    @property
    def last_words(self) -> str | None:
        """The log's last line that says something, which may explain a failure with no error."""
        return last_words("\n".join(self.tail))

    @property
    def category(self) -> Category | None:
        """The kind of failure, with advice. It comes from the log's error or the exit status."""
        if self.cause is Cause.OUT_OF_MEMORY:
            return Category(ErrorKind.MEMORY, more_memory=True)
        if self.error and (self.error.kind is not ErrorKind.OTHER or self.error.rank > Rank.ECHO):
            return self.error.category
        if self.job.broken and self.cause in _LOG_MAY_EXPLAIN:
            told = categorize((describe_end(self.job) or "").title() or self.job.reason or "")
            if told.kind is not ErrorKind.OTHER:
                return told
        return self.error.category if self.error else None

    @property
    def restart_cause(self) -> Cause | None:
        """The cause that `restart` should remedy. A failed malloc counts as out of memory."""
        return Cause.OUT_OF_MEMORY if self.category and self.category.more_memory else self.cause


def failures(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs that failed, or are held because of an error.

    A workflow's controlling job, such as DAGMan, is left out if only the jobs under it failed.
    """
    broken = [job for job in jobs if job.broken]
    return [job for job in broken if job.count] or broken


def failure_order(job: Job) -> tuple[float, float]:
    """Return a key that sorts jobs by when they failed. Held jobs, with no end time, come last."""
    return job.last_seen, job.submitted or 0


async def find_causes(cluster: Cluster, jobs: Sequence[Job]) -> list[Finding]:
    """Return each job's cause of failure and the error in its log, in the order of `jobs`.

    Given several jobs, skip the logs of those whose cause the scheduler already states.
    """
    context, logs = cluster.context, logs_of(cluster)
    to_read = [job for job in jobs if len(jobs) == 1 or job.cause in _LOG_MAY_EXPLAIN]
    found = {job.id: Finding(job, job.cause, _managers_error(job)) for job in jobs}
    to_read = [job for job in to_read if not found[job.id].error]

    async def read(some: Sequence[Job], size: int) -> None:
        for stream in (Stream.STDERR, Stream.STDOUT):
            texts = await logs.tails(some, stream, size) if some else []
            pairs = [(found[job.id], text) for job, text in zip(some, texts, strict=True)]
            for each in await asyncio.to_thread(_with_logs, context, pairs, stream):
                found[each.job.id] = each
            # Few logs are read at length, so their stdout is worth a look on a slighter doubt.
            reads_on = _may_lack_the_cause if size == _LONG_READ_BYTES else _unsure
            some = [job for job in some if job.stderr != job.stdout and reads_on(found[job.id])]

    broken = [job for job in to_read if job.broken]
    in_full = to_read if len(jobs) == 1 else broken
    if len(in_full) > _MOST_LONG_READS:
        in_full = []
    brief = [job for job in to_read if job not in in_full][:_MOST_LOGS]
    await read(brief, _SHORT_READ_BYTES)
    # A launcher's report can be longer than what was read.
    again = [job for job in brief if job.broken and found[job.id].tail and _unsure(found[job.id])]
    await read([*in_full, *again[:_MOST_LONG_READS]], _LONG_READ_BYTES)
    for job in to_read:
        if hung := context.shell.hung.among((job.stdout, job.stderr)):
            found[job.id] = replace(found[job.id], hung=hung)
    return [found[job.id] for job in jobs]


def _managers_error(job: Job) -> LogError | None:
    """Return the exception that a workflow manager caught and recorded outside the job's logs."""
    line = (job.notes or {}).get("error")
    return LogError(line, categorize(line), Rank.FATAL) if line else None


def is_verdict(finding: Finding) -> bool:
    """Tell whether the error is DAGMan's verdict on a node, such as `its PRE script exited…`."""
    job = finding.job
    return bool(finding.error and not job.owner and job.notes and finding.error.line == job.summary)


def _with_logs(
    context: ClusterContext, pairs: Sequence[tuple[Finding, str | None]], stream: Stream
) -> list[Finding]:
    """Update each finding from its paired log text. Of two errors, the likelier cause leads."""
    findings = []
    for old, whole in pairs:
        text = NEW_PIECE.split(whole or "")[-1]  # An earlier piece did not end the job.
        if not text.strip():
            continue
        job, cause = old.job, old.cause
        if job.broken and cause in VAGUE_CAUSES:
            cause = context.scheduler.details.cause_in_log(text) or cause
        new = Finding(job, cause, _error_in(text, job, cause), last_lines(text), stream)
        findings.append(_better_of(replace(old, cause=cause), new) if old.tail else new)
    return findings


def _error_in(text: str, job: Job, cause: Cause | None) -> LogError | None:
    """Return the error in a job's log, but none that cancelling the job has caused."""
    was_stopped = job.state is State.CANCELLED or cause in (Cause.TIMEOUT, Cause.PREEMPTED)
    if was_stopped and (notices := list(JOB_CANCELLED.finditer(text))):
        text = text[: notices[-1].end()]
    return find_error(text, failed=job.broken and cause in (*VAGUE_CAUSES, Cause.OUT_OF_MEMORY))


def _better_of(old: Finding, new: Finding) -> Finding:
    """Return the finding that better explains the job. If both streams have errors, name both."""
    if old.stream is new.stream:
        return new if _rank(new) >= _rank(old) else old
    if not (old.error and new.error and _are_both_clues(old.error, new.error)):
        return new if _rank(new) > _rank(old) else old
    if _precedence(new.error, old.error) > _precedence(old.error, new.error):
        return replace(new, error=new.error.naming("also", old.error))
    return replace(old, error=old.error.naming("also", new.error))


def _are_both_clues(*errors: LogError) -> bool:
    """Tell whether two errors are both worth naming. Beside a shell's complaint, weak words are."""
    weaker, stronger = sorted(errors, key=lambda error: error.rank)
    if stronger.is_chore:
        return weaker.rank >= Rank.WEAK
    return weaker.rank >= (Rank.HINT if stronger.kind is ErrorKind.CRASH else Rank.ERROR)


def _precedence(error: LogError, other: LogError) -> tuple[bool, bool, Rank]:
    return error.explains(other), not error.may_be_aftermath, error.rank


def _rank(finding: Finding) -> Rank:
    return finding.error.rank if finding.error else Rank.NOISE


def _unsure(finding: Finding) -> bool:
    """Return whether the logs read so far show neither a clear error nor a better cause."""
    return _rank(finding) < Rank.ERROR and finding.cause is finding.job.cause


def _may_lack_the_cause(finding: Finding) -> bool:
    """Return whether the other stream may hold the error, or the cause of the one found."""
    error = finding.own_error if finding.job.broken else None
    return _unsure(finding) or bool(error and (error.rank < Rank.FATAL or error.may_be_aftermath))


async def with_full_disks(context: ClusterContext, findings: Sequence[Finding]) -> list[Finding]:
    """Blame a full disk for each failed job that logged no error, if its log's disk is full.

    A job cannot write its error to a full disk, so the disk itself is checked.
    """
    silent = [each.job for each in findings if _left_no_error(each)]
    folder_of = {job.id: posixpath.dirname(job.stderr) for job in silent if job.stderr}
    remote_dir = await context.shell.absolute(context.config.remote_dir) if silent else ""

    def folder_to_write_in(job: Job) -> str:
        """Only a run's folder, and `remote_dir`, are jobdash's to write in."""
        if context.read_only:
            return ""
        return folder_of[job.id] if job.run else remote_dir

    ours = {folder_of[job.id]: folder_to_write_in(job) for job in silent if job.stderr}
    folders = list(ours)[:_MOST_FOLDERS]
    calls = [Call(("check_disk", each, ours[each]), (each, ours[each])) for each in folders]
    full = {}
    for folder, output in zip(folders, await read_each(context.shell, _DISK, calls), strict=True):
        said, _, where = (output or b"").decode(errors="replace").partition("\n")
        if (category := categorize(said)).kind is ErrorKind.DISK:
            # A quota may cover only a part of a file system.
            result = (
                "it could write no error" if where == folder else "its log may share that quota"
            )
            line = f"{said} now in {where}; {result}"
            full[folder] = LogError(line, category, Rank.HINT)
    return [
        replace(each, error=full.get(folder_of.get(each.job.id, ""), each.error))
        for each in findings
    ]


def _left_no_error(finding: Finding) -> bool:
    job, error = finding.job, finding.error
    unexplained = finding.cause in (None, Cause.EXIT_CODE, Cause.OTHER) and job.started is not None
    return job.broken and unexplained and (error is None or error.rank <= Rank.WEAK)


@dataclass(frozen=True, slots=True)
class Bucket:
    """Tasks that failed in the same way. `label` is a short form of `headline`."""

    label: str
    headline: str
    findings: tuple[Finding, ...]

    @property
    def jobs(self) -> tuple[Job, ...]:
        return tuple(each.job for each in self.findings)

    @property
    def count(self) -> int:
        return count_tasks(self.jobs)


def sort_into_buckets(findings: Sequence[Finding]) -> tuple[Bucket, ...]:
    """Group failures by their error, or else by their cause. The largest bucket comes first."""
    merged = _merge_alike({each.own_error.signature for each in findings if each.own_error})
    alike = group_by(
        findings, lambda f: merged[f.own_error.signature] if f.own_error else _cause_label(f)
    )
    errors = [members[0].own_error for members in alike.values()]
    classes = Counter(error.exception for error in errors if error)
    buckets = []
    for (key, members), error in zip(alike.items(), errors, strict=True):
        if error is None:
            more = _cause_details(members)
            label, headline = key, f"{key}: {more}" if more and more != key else key
        elif is_verdict(members[0]):
            label, headline = error.line.removeprefix("its "), error.line
        elif error.exception and classes[error.exception] == 1:
            label, headline = error.exception, error.line
        else:
            cut = "…" if len(error.line) > _LONGEST_LABEL else ""
            label, headline = error.line[:_LONGEST_LABEL] + cut, error.line
        buckets.append(Bucket(label, headline, tuple(members)))
    return tuple(sorted(buckets, key=lambda bucket: -bucket.count))


def _merge_alike(signatures: set[str]) -> Mapping[str, str]:
    """Map each error message to a group key: itself, or a pattern with one word replaced by `*`.

    The pattern is used if at least _ALIKE_MESSAGES messages fit it.
    """

    def blanks(signature: str) -> list[str]:
        words = signature.split()
        return [" ".join([*words[:at], "*", *words[at + 1 :]]) for at in range(1, len(words))]

    counts = Counter(blank for each in signatures for blank in blanks(each))
    return {
        each: next((blank for blank in blanks(each) if counts[blank] >= _ALIKE_MESSAGES), each)
        for each in signatures
    }


def _cause_label(finding: Finding) -> str:
    job, cause = finding.job, finding.cause
    if cause is Cause.TRANSFER and job.summary:
        return job.summary
    if cause and cause not in VAGUE_CAUSES:
        return CAUSES[cause]
    return describe_end(job) or job.summary or "with no known cause"


def _cause_details(members: Sequence[Finding]) -> str | None:
    job, cause = members[0].job, members[0].cause
    if cause is Cause.OUT_OF_MEMORY and job.memory_bytes:
        peak = max(each.job.peak_memory_bytes or 0 for each in members)
        used = f"used up to {format_size(peak)}, " if peak else ""
        return f"{used}asked for {format_size(job.memory_bytes)}"
    if cause is Cause.TIMEOUT and job.time_limit_seconds:
        return f"asked for {format_duration(job.time_limit_seconds)}"
    return job.reason
