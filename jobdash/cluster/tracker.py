"""One cluster's jobs, kept up to date from its queue, its history and its files."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter
from typing import TypeVar

from jobdash.cluster.attempts import latest_attempts
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.probes import take_notes
from jobdash.cluster.managers.series import SeriesIndex
from jobdash.cluster.run_folders.labels import lacks_label, with_labels
from jobdash.cluster.run_folders.pieces import lacks_pieces, with_pieces
from jobdash.cluster.run_names import may_be_whole_run, with_run_names
from jobdash.errors import JobdashError
from jobdash.model.job import ACTIVE, ENDED, Job, State
from jobdash.model.units import parse_duration
from jobdash.schedulers.transcript import transcript_in_use
from jobdash.store.cluster_store import Coverage

# Accounting lags the queue, so each history query reaches back into the last.
_OVERLAP_SECONDS = 300
# How long the history may take to list a job. Until then, it is asked again.
_LAG_SECONDS = 120
# Schedulers round times down to seconds, and our idea of their clock is not exact.
_CLOCK_SLACK_SECONDS = 2
_LOOKUP_LIMIT = 500
_PRUNE_SECONDS = 600
_PROBES_PER_STEP = 200
_STEPS_OF_A_REFRESH = 10
_MOST_COMMAND_LINES = 1000
# The history is read from this long before a series' first job, and again if that finds more.
_SERIES_MARGIN_SECONDS = 3600
_MOST_POLLS_FOR_SERIES = 4

_T = TypeVar("_T")


class Tracker:
    """Keeps one cluster's current jobs. `jobs` stays the same object while nothing changes."""

    def __init__(self, context: ClusterContext) -> None:
        self.jobs: tuple[Job, ...] = ()
        self.confirmed = False
        """Whether the last queue query succeeded. The history query may still have failed."""
        self.active: tuple[Job, ...] = ()
        """The active ones among `jobs`, without their `label` and `series`."""
        self.coverage = Coverage()
        self.history_asked_since: float | None = None
        """Where the last poll's history query began; None if it made none."""
        self.window_seconds = parse_duration(context.config.history)
        self.index = SeriesIndex(context.scheduler.queue.invocation)
        self._context = context
        self._lock = asyncio.Lock()
        self._loaded_window = 0
        self._known: dict[str, Job] = {}
        self._live: dict[str, Job] = {}
        """The jobs in the queue, as the queue lists them."""
        self._recorded: dict[str, Job] = {}
        """The history's record of each job that is also still in the queue, by id."""
        self._left: list[Job] = []
        """The jobs that have left the queue, until the poll has looked for how they ended."""
        self._unsaved: set[str] = set()
        self._changed = False
        self._informed_at: float | None = None
        self._pinned: set[str] = set()
        self._looked_up: set[str] = set()
        self._probe_again: list[str] = []
        self._unlabelled: set[str] = set()
        self._command_line_asked: set[str] = set()
        self._history_failed = False
        self._pruned_at = 0.0
        self._saved_at = 0.0

    @property
    def busy(self) -> bool:
        return bool(self.active)

    @property
    def complete_until(self) -> float:
        """The time up to which no job was missed: the last history query, else the last poll.

        Polls of the queue alone miss short jobs.
        """
        read_at = self.coverage.history_until or self.coverage.polled_at or 0
        return min(read_at, self._context.shell.now())

    def knows_nothing_since(self, moment: float) -> bool:
        """Tell whether a poll that began then, on this machine's clock, would undo no news."""
        return self._informed_at is not None and self._informed_at <= moment

    def note_news(self, age: float = 0) -> None:
        """Note that something was learned of the jobs, now or `age` seconds ago."""
        self._informed_at = time.time() - age

    def records(self) -> list[Job]:
        """Return all known records, including the earlier attempts that `jobs` leaves out."""
        return list(self._known.values())

    def set_window(self, seconds: int, *, may_shrink: bool = False) -> None:
        """Track the jobs that ended up to this long ago, from the next poll on."""
        if may_shrink or seconds > self.window_seconds:
            self.window_seconds = seconds

    async def poll_siblings(self, jobs: Sequence[Job], *, afresh: bool = False) -> None:
        """Poll far enough back to find every job of these jobs' pipelines or submission loops.

        No scheduler can list a pipeline or loop by id. If the last poll went back far enough, this
        does nothing unless `afresh` is set.
        """
        for _ in range(_MOST_POLLS_FOR_SERIES):
            series = {seen.series for job in jobs if (seen := self.index.described(job.id))}
            known = [*jobs, *(job for job in self.jobs if job.series and job.series in series)]
            now = self._context.shell.now()
            age = now - min(job.submitted or now for job in known)
            if age + _SERIES_MARGIN_SECONDS / 2 > self.window_seconds:
                self.set_window(int(age * 1.2) + _SERIES_MARGIN_SECONDS)
            elif self.confirmed and not afresh:
                break
            afresh = False
            await self.refresh()

    async def load(self) -> None:
        """Load the jobs that the store remembers, without asking the cluster."""
        async with self._lock:
            if self._loaded_window >= self.window_seconds:
                return
            stored, coverage = await self._context.store.snapshot(self._window_start())
            if not self._loaded_window:
                self.note_news()
                self.coverage = coverage
                self._live = {job.id: job for job in stored if job.queued or job.active}
                self._recorded = {id: job for id, job in self._live.items() if job.state in ENDED}
            self._loaded_window = self.window_seconds
            self._unlabelled |= {job.id for job in stored if job.tag and _lacks_run_facts(job)}
            self._known = {job.id: job for job in stored} | self._known
            self._changed = True
            await self._publish()

    async def adopt(self, records: Sequence[Job]) -> None:
        """Add these fresh records, and keep tracking their jobs and arrays however old they are."""
        await self.load()
        async with self._lock:
            self._pinned.update(job.family for job in records)
            self.note_news()
            self._take_updates(records)
            await self._publish()

    async def refresh(self) -> None:
        """Poll once, then read command lines and workflow managers' files, for one-shot use."""
        try:
            await self.poll(history=True, at_once=True)
            with suppress(JobdashError):
                await self.read_command_lines(self.lacking_command_line(all_of_them=True))
                async with self._lock:
                    for _ in range(_STEPS_OF_A_REFRESH):
                        await self._read_managers_files()
        finally:
            await self.save()

    def lacking_command_line(self, *, all_of_them: bool = False) -> list[Job]:
        """Return the newest active jobs whose command line is not known.

        Command lines serve to tell jobs apart, so skip uniquely named jobs unless `all_of_them`.
        """
        jobs = [
            job
            for job in self.active[-_MOST_COMMAND_LINES:]
            if not (job.group or job.command or job.id in self._command_line_asked)
            and not ((seen := self.index.described(job.id)) and seen.owner)
        ]
        if jobs and not all_of_them:
            names = Counter(map(attrgetter("name"), self.jobs))
            jobs = [job for job in jobs if names[job.name] > 1]
        return jobs

    async def read_command_lines(self, jobs: Sequence[Job]) -> None:
        """Fetch these jobs' command lines, with one scheduler command."""
        if not jobs:
            return
        async with self._lock:
            # A new job may not be in the history yet, so it is asked about again.
            lately = self._context.shell.now() - _LAG_SECONDS
            self._command_line_asked |= {job.id for job in jobs if (job.submitted or 0) < lately}
            current = self._records_of(job.id for job in jobs)
            self._learn(*await self._context.scheduler.queue.with_commands(current))
            await self._publish()

    async def poll(
        self,
        *,
        history: bool,
        on_queue: Callable[[], None] = lambda: None,
        offered: float | None = None,
        at_once: bool = False,
    ) -> None:
        """Read the queue, and the history if asked or needed.

        If another process's poll is being replayed, `offered` is where its history query began.
        `at_once` asks for both in one round trip, which saves a sixth of `ls` over a slow link.
        """
        await self.load()
        async with self._lock, AsyncExitStack() as answers:
            self.history_asked_since, transcript = None, transcript_in_use()
            try:
                # Connect first, so that a dead link spends none of the budget.
                await self._context.shell.account()
                queue_asked_at = self._context.shell.now() - transcript.age
                self.note_news(transcript.age)
                source = self._context.scheduler.queue
                # The history of the whole window may be slow, and must not hold up the queue.
                if at_once and (until := self._history_read_until()):
                    offered = until - _OVERLAP_SECONDS
                    await answers.enter_async_context(await source.asked_at_once(offered))
                queue = await source.current(self._known)
            except JobdashError:
                self.confirmed = False
                raise
            needs_history = await _in_thread(self._take_queue, queue)
            left = self._left
            polled_at = queue_asked_at if transcript.is_replayed else self._context.shell.now()
            self.coverage = replace(self.coverage, polled_at=polled_at)
            offered = offered if offered is not None and self._would_do(offered) else None
            history = history or offered is not None
            history = history or needs_history or self._history_failed or not self._covers_window()
            try:
                if not left:
                    await self._publish()
                    self.confirmed = True
                    on_queue()
                if history:
                    await self._read_history(left, queue_asked_at, offered)
            finally:
                self._mark_gone(left)
                self._left = []
                await self._publish()
                self.confirmed = True
            self.index.unread |= dict.fromkeys(self._probe_again)
            self._probe_again = []
            await self._read_managers_files()
            await self._read_labels()

    async def watch(self) -> bool:
        """Update active jobs from their logs, not the scheduler. Return whether to poll soon."""
        async with self._lock:
            await self._read_managers_files()
            if not self.active:
                return False
            news = await self._context.scheduler.queue.watch(self.active)
            if news.jobs:
                self.note_news()
            self._take_updates(news.jobs)
            await self._publish()
            return news.worth_a_poll

    async def save(self) -> None:
        """Write changed jobs to the store. If none changed, save the poll time every 15 s."""
        polled_at = self.coverage.polled_at or 0
        if not self._unsaved and polled_at < self._saved_at + 15:
            return
        ids, self._unsaved = self._unsaved, set()
        jobs = self._records_of(sorted(ids))
        if await self._context.store.save(jobs, ids - self._known.keys(), self.coverage):
            self._saved_at = polled_at
        else:
            self._unsaved |= ids

    async def _read_managers_files(self) -> None:
        """Read the workflow managers' files for a limited number of jobs, newest first."""
        unread = self.index.unread
        if not (ids := [*islice(reversed(unread), _PROBES_PER_STEP)]):
            return
        noted, later = await take_notes(self._context, self._records_of(ids))
        for id in ids:
            del unread[id]
        self._probe_again += (job.id for job in later)
        self._learn(*noted)
        await self._publish()

    async def _read_labels(self) -> None:
        for read in (with_run_names, with_labels, with_pieces):
            self._learn(*await read(self._context, self._records_of(self._unlabelled)))
        self._unlabelled.clear()
        await self._publish()

    def _records_of(self, ids: Iterable[str]) -> list[Job]:
        return [self._known[id] for id in ids if id in self._known]

    def _window_start(self) -> float:
        return self._context.shell.now() - self.window_seconds

    def _covers_window(self) -> bool:
        start = self.coverage.history_from
        return start is not None and start <= self._window_start()

    def _learn(self, *jobs: Job) -> None:
        """Replace the jobs' records, keeping the details that only the old records had."""
        for job in jobs:
            old = self._known.get(job.id)
            if job != old and (job := job.filled_from(old)) != old:
                self._unsaved.add(job.id)
                self._known[job.id] = job
                self._changed = True
                if job.tag and _lacks_run_facts(job):
                    self._unlabelled.add(job.id)

    def _drop(self, id: str) -> None:
        self._live.pop(id, None)
        if self._known.pop(id, None):
            self._unsaved.add(id)
            self._changed = True

    def _take_updates(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.spans and not job.count:
                self._drop(job.id)
                continue
            self._learn(job)
            if job.active or job.id in self._live:
                self._live[job.id] = job

    def _take_queue(self, queue: list[Job]) -> bool:
        """Record the queue's jobs. Return True if a job's end calls for a history query."""
        before = self._live
        # Keep the dict if it can be kept: garbage collection scans a new one, which delays keys.
        if len(queue) != len(before) or any(before.get(job.id) is not job for job in queue):
            self._live = {job.id: job for job in queue}
        for job in queue:
            if before.get(job.id) is job:
                continue
            if recorded := self._recorded.get(job.id):
                job = self._context.scheduler.queue.reconcile(job, recorded)
            self._learn(job)
        # The history knows more about a failure than the queue does.
        lately = self._context.shell.now() - _LAG_SECONDS
        failed = any(
            (job.ended or 0) > lately or before.get(job.id) != job
            for job in queue
            if job.state is State.FAILED and job.id not in self._recorded
        )
        gone = {id for id in chain(before, (j.id for j in self._left)) if id not in self._live}
        left = self._left = self._records_of(gone)
        for job in left:
            self._recorded.pop(job.id, None)
        return failed or any(job.state not in ENDED for job in left)

    def _history_read_until(self) -> float | None:
        """Return up to when the history has been read; None if the whole window must be read."""
        until, now = self.coverage.history_until or 0, self._context.shell.now()
        is_sound = self._covers_window() and self._window_start() <= until <= now + _OVERLAP_SECONDS
        return until if is_sound else None

    def _would_do(self, since: float) -> bool:
        """Tell whether a history query from then leaves no gap, and keeps to the window."""
        until, start = self._history_read_until(), self._window_start()
        latest = start if until is None else until - _LAG_SECONDS
        return start - _OVERLAP_SECONDS <= since <= latest

    async def _read_history(
        self, left: list[Job], queue_asked_at: float, offered: float | None
    ) -> None:
        now = self._context.shell.now() if offered is None else queue_asked_at
        start, until = self._window_start(), self._history_read_until()
        wide = until is None
        since = offered or (start if until is None else until - _OVERLAP_SECONDS)
        self.history_asked_since = since
        # After an outage the database needs a while to catch up, so the span is read once more.
        recovering, self._history_failed = self._history_failed, True
        records = await self._context.scheduler.queue.history(since)
        if partial := self._groups_newer_than_queue(records, queue_asked_at):
            records = [*records, *await self._context.scheduler.queue.lookup(sorted(partial))]
        await _in_thread(self._take_history, records)
        self._history_failed = False
        if wide:
            self.coverage = replace(self.coverage, history_from=start, history_until=now)
        elif not recovering:
            self.coverage = replace(self.coverage, history_until=now)
        overdue = self._overdue(left, now, start)
        missing = overdue | self._groups_older_than(start) if wide else overdue
        if asked := sorted(missing)[-_LOOKUP_LIMIT:]:
            self._take_history(await self._context.scheduler.queue.lookup(asked))
            self._looked_up |= overdue.intersection(asked)

    def _take_history(self, records: Iterable[Job]) -> None:
        for job in records:
            if live := self._live.get(job.id):
                self._recorded[job.id] = job
                job = self._context.scheduler.queue.reconcile(live, job)
            elif job.queued:
                self._live[job.id] = job
            self._learn(job)

    def _groups_newer_than_queue(self, records: Iterable[Job], queue_asked_at: float) -> set[str]:
        """Return the ids of the arrays submitted between the queue query and the history query.

        The history lists only their ended tasks, so each array would seem to have ended.
        """
        since = queue_asked_at - _CLOCK_SLACK_SECONDS
        new = {job.batch for job in records if job.group and (job.submitted or 0) >= since}
        return new - {job.batch for job in self._live.values()} if new else new

    def _overdue(self, left: list[Job], now: float, start: float) -> set[str]:
        """Return the batch ids to look up for jobs that left the queue with no history record.

        Those are jobs submitted before `start`, or gone for over a minute. Each is looked up once.
        """
        unexplained = [job for job in left if self._known.get(job.id) is job and job.active]
        overdue = {job.batch for job in unexplained if (job.submitted or 0) < start}
        overdue |= {job.batch for job in self.jobs if job.vanished and job.vanished < now - 60}
        return overdue - self._looked_up

    def _groups_older_than(self, start: float) -> set[str]:
        """Return the ids of arrays to look up in full, as some tasks may predate `start`."""
        jobs = [job for job in self._known.values() if job.group]
        ids = {job.batch for job in jobs if (job.submitted or start) < start}
        return ids | {job.family for job in jobs if job.tag and job.tag.replaces}

    def _mark_gone(self, left: list[Job]) -> None:
        """Mark as vanished the jobs that left the queue and got no record from the history."""
        if not left:
            return
        batches = {job.batch for job in self._known.values() if not job.spans}
        batches |= {job.batch for job in self._live.values() if job.spans}
        for job in left:
            if self._known.get(job.id) is not job:
                continue
            if job.spans and job.active and job.batch in batches:
                # Its tasks now have other records.
                self._drop(job.id)
            else:
                self._learn(job.gone(self._context.shell.now()))

    async def _publish(self) -> None:
        """Rebuild `jobs` if any record has changed."""
        if self._context.shell.now() > self._pruned_at + _PRUNE_SECONDS:
            await _in_thread(self._prune)
        if self._changed:
            self.jobs, self.active = await _in_thread(self._latest)
            self._changed = False

    def _latest(self) -> tuple[tuple[Job, ...], tuple[Job, ...]]:
        """Return (each task's latest attempt, the active ones among them).

        Only the first have `label` and `series` (pipeline or submission loop) worked out.
        """
        jobs = latest_attempts(self._known.values(), self._context.scheduler.queue.part_of)
        active = tuple(job for job in jobs if job.state in ACTIVE)
        return tuple(self.index.describe(jobs, self._known)), active

    def _prune(self) -> None:
        """Forget the jobs, arrays and pipelines that ended more than `window_seconds` ago."""
        start, self._pruned_at = self._window_start(), self._context.shell.now()
        recent = {job.family for job in self._known.values() if job.last_seen >= start}
        recent |= self._pinned
        series = {job.series for job in self.jobs if job.series and job.family in recent}
        recent |= {job.family for job in self.jobs if job.series in series}
        kept = {
            id: job
            for id, job in self._known.items()
            if job.family in recent or id in self._unsaved or id in self._live
        }
        if len(kept) < len(self._known):
            self._known, self._changed = kept, True
            self._looked_up &= {job.batch for job in kept.values()}
            self._command_line_asked &= kept.keys()


def _lacks_run_facts(job: Job) -> bool:
    """Tell whether the folder of the job's run has more to say about it."""
    return lacks_label(job) or may_be_whole_run(job) or lacks_pieces(job)


async def _in_thread(work: Callable[..., _T], *args: object) -> _T:
    """Run `work` in a thread. If cancelled, wait for it, so that the caller keeps its lock."""
    thread = asyncio.ensure_future(asyncio.to_thread(work, *args))
    try:
        return await asyncio.shield(thread)
    finally:
        if not thread.done():
            await asyncio.wait([thread])
