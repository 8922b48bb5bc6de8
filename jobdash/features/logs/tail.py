"""Printing and following the logs of one job or many, for the `logs` command."""

import asyncio
import posixpath
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError, LoginError, UnreachableError, UsageError
from jobdash.features.logs.follower import MultiFollower, Update
from jobdash.features.logs.reader import Absent, Chunk, Read, logs_of
from jobdash.features.logs.text import LineSplitter
from jobdash.model.grouping import group_by
from jobdash.model.job import Attempt, Job, Selection, State, Stream
from jobdash.model.text import one_line, plural
from jobdash.model.words import describe_counts
from jobdash.together import together

_PAUSE_SECONDS = 0.4
_LARGE_BYTES = 2**20
_LINES_OF_LARGE = 1000
_MOST_LINES = 2**60
_STDERR_BYTES, _STDERR_LINES = 2**14, 40
_RESET = "\x1b[0m"

Wait = Callable[[Callable[[Selection], None]], Coroutine[Any, Any, Selection]]
"""Waits until the jobs end, and passes each new state of theirs to its argument."""


class Printer:
    """Writes logs as text. A last line with no newline yet is shown live only on a terminal."""

    def __init__(
        self,
        write: Callable[[str], None],
        warn: Callable[[str], None],
        *,
        is_terminal: bool,
        colour: bool,
        write_stderr: Callable[[str], None] | None = None,
    ) -> None:
        """`write_stderr` gets the jobs' stderr, where both streams are followed."""
        self.label: Callable[[Job], str] | None = None
        """If set, each line starts with what this returns for its job."""
        self.printed = False
        self._write_stdout, self._write_stderr, self._warn = write, write_stderr or write, warn
        self._is_terminal, self._colour = is_terminal, colour
        self._found: set[str] = set()
        self._absences: dict[str, Absent] = {}
        self._splitters: dict[tuple[str, bool], tuple[Job, LineSplitter]] = {}
        """By the job's id, and whether the text goes to stderr."""
        self._unfinished = ""

    def take(self, job: Job, update: Update, *, to_stderr: bool = False) -> None:
        """Print what one poll of a job's log brought."""
        key = job.id, to_stderr
        if update.absent:
            if not to_stderr:
                if job.id in self._found and job.id not in self._absences and job.active:
                    self.warn(update.absent.reason)
                self._absences[job.id] = update.absent
            return
        if not to_stderr:
            self._found.add(job.id)
            self._absences.pop(job.id, None)
        if update.notice:
            self._finish(key)
            self.warn(f"{job.shown_ref}: {update.notice}")
        if update.data:
            _, splitter = self._splitters.setdefault(key, (job, LineSplitter(colour=self._colour)))
            text = splitter.feed(update.data)
            live = self._is_terminal and not self.label
            self._write(job, text, splitter.unfinished if live else "", to_stderr=to_stderr)
        if not (update.more or job.active):
            self._finish(key)

    def finish(self, id: str) -> None:
        """Print the last line of a job's log, if no newline has ended it."""
        self._finish((id, False))

    def finish_all(self) -> None:
        for key in reversed(list(self._splitters)):
            self._finish(key)

    def clear(self) -> None:
        """Erase the unfinished line, so that other text can follow."""
        if self._unfinished:
            self._write_stdout("\r\x1b[K")
            self._unfinished = ""

    def warn(self, message: str) -> None:
        self.clear()
        self._warn(one_line(message))

    def report_absences(self, ref: str) -> bool:
        """Warn of unreadable logs, and return whether there were any. Raise if no log was read."""
        unreadable = [absent for absent in self._absences.values() if absent.unreadable]
        if not self._found:
            reasons = [absent.reason for absent in (*unreadable, *self._absences.values())]
            raise JobdashError(f"{ref}: {reasons[0] if reasons else 'No task has started.'}")
        if unreadable:
            self.warn(f"{plural(len(unreadable), 'log')} left out. {unreadable[0].reason}")
        return bool(unreadable)

    def _finish(self, key: tuple[str, bool]) -> None:
        if found := self._splitters.pop(key, None):
            self._write(found[0], found[1].finish(), to_stderr=key[1])

    def _write(self, job: Job, text: str, unfinished: str = "", *, to_stderr: bool) -> None:
        self.printed |= bool(text)
        if self.label:
            label = one_line(self.label(job))
            text = "".join(f"{label}| {line}\n" for line in text.split("\n")[:-1])
        if "\x1b" in text:
            # A log's colour must not outlast its line.
            text = text.replace("\n", _RESET + "\n")
        if to_stderr:
            self.clear()
            self._write_stderr(text)
            text = ""
        if self._unfinished:
            text = "\r\x1b[K" + text
        if unfinished:
            # With wrapping off the line stays on one row, which the next write can replace.
            text += f"\x1b[?7l{unfinished[:4096]}{_RESET}\x1b[?7h"
        self._unfinished = unfinished
        self._write_stdout(text)


class Tail:
    """Prints or follows some jobs' stdout, stderr or event log.

    Each restart of a job is a new attempt. `attempt` counts them from 1; None is the latest.
    """

    def __init__(
        self, cluster: Cluster, selection: Selection, stream: Stream, attempt: int | None
    ) -> None:
        self.jobs = selection.jobs if attempt is None else _nth_attempts(selection, attempt)
        # A group with no task number is a DAG, whose other nodes may be yet to come.
        is_dag = selection.is_group and self.jobs[0].index is None and not self.jobs[0].series
        self.several = (
            len(self.jobs) > 1 or self.jobs[0].count > 1 or (is_dag and self.jobs[0].active)
        )
        self._cluster, self._selection, self._stream = cluster, selection, stream
        self._is_unrecorded = attempt == 1 and _was_requeued_unrecorded(selection)
        self._origins = {job.origin for job in self.jobs} if attempt else None
        self._feed = MultiFollower(logs_of(cluster), stream, may_peek=not self.several)
        self._stderr_feed: MultiFollower | None = None
        self._without: Collection[Attempt] = ()
        self._stderr_end: list[Chunk | Absent] | None = None
        """The results of `_stderr_reads`, if they came with the last lines of stdout."""

    async def print(self, printer: Printer, lines: int | None, *, follow: bool) -> None:
        """Print the logs, or their last `lines`. With `follow`, go on until the jobs end."""
        if self._is_unrecorded:
            self.jobs, follow = await _with_first_copies(self._cluster, self._selection), False
        is_live = follow and any(job.unsettled for job in self.jobs)
        if self.several and self._stream is not Stream.EVENTS:
            printer.label = attrgetter("id")
        await self._feed.track(self._with_own_logs())
        if lines is not None:
            await self._skip_to_last(min(lines, _MOST_LINES), is_live=is_live)
        elif is_live and await self._feed.skip_to_last(_LINES_OF_LARGE, if_over=_LARGE_BYTES):
            printer.warn(
                f"Starting {_LINES_OF_LARGE:,} lines from the end of a large log; -n changes that."
            )
        try:
            if is_live:
                if all(job.state in (State.PENDING, State.HELD) for job in self.jobs):
                    printer.warn(f"Waiting for {self._selection.ref} to start.")
                await self._follow(printer, partial(self._cluster.wait, self._selection.id))
            async for job, update in self._feed.updates(stream_to=printer.take):
                printer.take(job, update)
                if not update.more:
                    printer.finish(job.id)
        finally:
            printer.finish_all()
        if self.several:
            if is_live:
                printer.warn(f"{self._selection.ref}: {describe_counts(self.jobs)}.")
        elif not (follow and any(job.broken for job in self.jobs)):  # The caller reports those.
            if is_live:
                printer.warn(f"{self._selection.ref}: {self.jobs[0].state}.")
            if self._stream is Stream.STDOUT and lines != 0:
                await self._point_to_stderr(printer, self.jobs[0])

    async def follow_both(
        self,
        printer: Printer,
        wait: Wait,
        without: Collection[Attempt],
        on_output: Callable[[], None],
    ) -> Selection:
        """Print stdout and stderr from their start until `wait` ends, and return its result."""
        self._without = without
        if self.several:
            printer.label = lambda job: job.label or job.id
        logs = logs_of(self._cluster)
        self._stderr_feed = MultiFollower(logs, Stream.STDERR, may_peek=not self.several)
        try:
            ended = await self._follow(printer, wait, on_output)
            await self._print_updates(printer)
        finally:
            printer.finish_all()
        return ended

    async def _skip_to_last(self, lines: int, *, is_live: bool) -> None:
        """Read the last lines, and in the same round trip what `_point_to_stderr` may need."""
        reads = self._feed.tail_reads(lines)
        may_point = self._stream is Stream.STDOUT and not (self.several or is_live)
        also = await _stderr_reads(self._cluster, self.jobs[0]) if may_point else []
        answers = await logs_of(self._cluster).read([*reads, *also])
        self._stderr_end = answers[len(reads) :] if may_point else None
        await self._feed.skip_to_last(lines, tails=answers[: len(reads)])

    async def _follow(
        self, printer: Printer, wait: Wait, on_output: Callable[[], None] = lambda: None
    ) -> Selection:
        """Print until the jobs end. Their states come from `wait`, whose polls are rate-limited."""
        latest = deque([self._selection], maxlen=1)
        waiting = asyncio.create_task(wait(latest.append))
        is_unreachable = False
        try:
            while not waiting.done():
                try:
                    await self._track(latest[0])
                    await self._print_updates(printer, on_output)
                    is_unreachable = False
                except LoginError:
                    raise
                except UnreachableError as error:
                    if not is_unreachable:
                        printer.warn(f"{error} Trying again; no line will be lost.")
                    is_unreachable = True
                await asyncio.wait([waiting], timeout=_PAUSE_SECONDS)
            await self._track(waiting.result())
            return waiting.result()
        finally:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)

    async def _print_updates(
        self, printer: Printer, on_output: Callable[[], None] = lambda: None
    ) -> None:
        async def print_from(feed: MultiFollower) -> None:
            async for job, update in feed.updates():
                if update.data:
                    on_output()
                printer.take(job, update, to_stderr=feed is self._stderr_feed)

        await together(map(print_from, filter(None, (self._feed, self._stderr_feed))))

    async def _track(self, latest: Selection) -> None:
        origins = self._origins
        self.jobs = tuple(job for job in latest.jobs if origins is None or job.origin in origins)
        jobs = [job for job in self._with_own_logs() if job.attempt not in self._without]
        jobs = jobs if self.several else list(map(_as_if_started, jobs))
        await self._feed.track(jobs)
        if self._stderr_feed:
            outputs = await logs_of(self._cluster).outputs(jobs)
            apart = [job for job, files in zip(jobs, outputs, strict=True) if files[1:]]
            await self._stderr_feed.track(apart)

    def _with_own_logs(self) -> Sequence[Job]:
        """Return the jobs whose logs to print. DAGMan's would drown those of its nodes."""
        managers_logs = {job.stdout for job in self.jobs if not job.count}
        if not (self.several and managers_logs):
            return self.jobs
        return [job for job in self.jobs if job.stdout not in managers_logs]

    async def _point_to_stderr(self, printer: Printer, job: Job) -> None:
        if printer.printed and not job.broken:
            return
        end = self._stderr_end
        if await end_of_stderr(self._cluster, job) if end is None else _last_lines(end):
            what = "failed, and wrote to stderr too" if printer.printed else "wrote only to stderr"
            printer.warn(f"{job.shown_ref} {what}. See `jobdash logs {job.shown_ref} --stderr`.")


def _as_if_started(job: Job) -> Job:
    """Let a run's waiting job count as started, so its log shows before a poll shows the start.

    That is safe where the log is in the run's `logs` folder, as no other job has that file.
    """
    is_own_log = job.run and f"/{job.run}/logs/job-" in (job.stdout or "")
    if is_own_log and job.state is State.PENDING and job.started is None and not job.requeues:
        return replace(job, started=job.submitted)
    return job


def _nth_attempts(selection: Selection, number: int) -> tuple[Job, ...]:
    """Return each task's nth attempt (1 is its first run). Tasks with fewer are left out."""
    earlier = group_by(selection.earlier, lambda job: job.origin)
    histories = [[*earlier.get(job.origin, ()), job] for job in selection.jobs]
    most = max(map(len, histories))
    if number > most:
        raise UsageError(f"{selection.ref} has only {plural(most, 'attempt')}.")
    return tuple(history[number - 1] for history in histories if len(history) >= number)


def _was_requeued_unrecorded(selection: Selection) -> bool:
    return not selection.earlier and all(job.requeues for job in selection.jobs)


async def _with_first_copies(cluster: Cluster, selection: Selection) -> tuple[Job, ...]:
    """Point the jobs at the copies of their first logs, which a restart made but did not record.

    A full disk does that. Only a log that is named after its job cannot be another job's.
    """
    jobs = tuple(
        replace(job, stdout=f"{job.stdout}.attempt1", stderr=f"{job.stderr}.attempt1")
        for job in selection.jobs
        if job.batch in posixpath.basename(job.stdout or "")
    )
    if not any(await logs_of(cluster).existing(jobs, Stream.STDOUT)):
        raise UsageError(
            f"{selection.ref} was requeued, and no copy of its first log is on record. "
            "Leave out --attempt for the log as it is now."
        )
    return jobs


async def end_of_stderr(cluster: Cluster, job: Job) -> list[str]:
    """Return the last lines of a job's stderr; none if it goes to the same file as stdout."""
    return _last_lines(await logs_of(cluster).read(await _stderr_reads(cluster, job)))


async def _stderr_reads(cluster: Cluster, job: Job) -> list[Read]:
    [sources] = await logs_of(cluster).outputs([job])
    return [Read(source, -_STDERR_BYTES, _STDERR_BYTES) for source in sources[1:]]


def _last_lines(answers: Sequence[Chunk | Absent]) -> list[str]:
    text = "".join(answer.plain_text() for answer in answers if isinstance(answer, Chunk))
    return text.strip("\n").splitlines()[-_STDERR_LINES:]
