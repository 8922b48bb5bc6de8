"""Polling one cluster, in turns with the other jobdash processes on this machine."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from jobdash.cluster.budget import PollBudget, Urgency
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.marks import MarkWatcher
from jobdash.cluster.tracker import Tracker
from jobdash.errors import JobdashError, UsageError
from jobdash.model.job import Job, State
from jobdash.schedulers.transcript import Transcript, using
from jobdash.store.shared_polls import SharedPoll, decode

_WATCH_SECONDS = 1.0
_LOOKS_PER_PAUSE = 5


class Poller:
    """Drives a `Tracker`: polls when the budget allows, and reads the jobs' files in between.

    The first process for which a poll is due asks the scheduler. The others replay its answers
    through their own trackers, and so need nothing else from it.
    """

    def __init__(self, context: ClusterContext, tracker: Tracker) -> None:
        self.error: JobdashError | None = None
        self.polling = False
        self.context = context
        self.tracker = tracker
        self._queue = context.scheduler.queue
        self._budget = PollBudget(context.config.poll_seconds, metered=self._queue.metered)
        self._shared = context.store.polls
        self._patience = context.config.poll_seconds / 2
        """How long to wait for another process's poll. It may have been killed or stopped."""
        self._marks = MarkWatcher(context)
        self._wake = asyncio.Event()
        self._forced = False
        self._turn = asyncio.Lock()
        self._ticking, self._ticks = asyncio.Lock(), 0
        self._scripts_seen: set[str] = set()

    def force(self) -> None:
        """Poll now, ignoring the rate limit and any back-off, because the user asked."""
        self.context.shell.host.retry_now()
        self.context.shell.hung.retry_now()
        self._forced = True
        self._wake.set()

    def nudge(self, *, history: bool = False, wake: bool = True) -> None:
        """Ask for an early poll, if the rate limit allows. `history` adds a history query."""
        self._budget.want_poll(time.monotonic(), history=history)
        if wake:
            self._wake.set()

    def afford(self, commands: int) -> bool:
        """Reserve this many scheduler commands under the rate limit. Return whether they fit."""
        now = time.monotonic()
        # A poll in progress is not counted yet, and would count these commands a second time.
        if spare := not commands or (not self.polling and self._budget.can_spare(now, commands)):
            self._budget.spend(now, commands)
        return spare

    def take_turn(self) -> bool:
        """Return whether one other scheduler command may run now, in place of a regular poll."""
        return self._budget.take_turn(time.monotonic(), busy=self.tracker.busy)

    async def step(self, on_change: Callable[[], None] = lambda: None) -> None:
        """Poll if due, or else update the jobs from their logs. A failure sets `self.error`."""
        async with self._turn:
            self._wake.clear()
            if self._queue.metered:
                await self._step_with_others(on_change)
            elif self._is_due():
                await self._poll(on_change)
            elif self.tracker.confirmed:
                await self._watch()
            on_change()
            await self.tracker.save()

    async def pause(self) -> None:
        """Sleep for a second, or until a poll is asked for, or another process has made one."""
        looks = _LOOKS_PER_PAUSE if self._shared.has_company else 1
        for _ in range(looks):
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_SECONDS / looks):
                    await self._wake.wait()
            if self._wake.is_set() or (self._shared.has_company and self._shared.has_news()):
                return

    async def tick(self) -> None:
        """Pause and then step. All who call this meanwhile share that one step."""
        number = self._ticks
        async with self._ticking:
            if number == self._ticks:
                await self.pause()
                await self.step()
                self._ticks += 1

    def _is_due(self) -> bool:
        return self._forced or self._budget.poll_due(
            time.monotonic(), busy=self.tracker.busy, expects_news=self._follows_runs()
        )

    def _follows_runs(self) -> bool:
        return self._queue.metered and self._marks.follow(self.tracker.active)

    async def _step_with_others(self, on_change: Callable[[], None]) -> None:
        if self.tracker.confirmed or not self.error:
            self._shared.attend()
        if requested_at := self._shared.take_request():
            age = max(0, time.time() - requested_at)
            self._budget.want_poll(time.monotonic() - age, Urgency.HIGH)
        if await self._replay_new_poll(on_change):
            return
        # What the logs say during another's poll would be newer than its answers.
        may_watch = self.tracker.confirmed and not self._shared.is_claimed(self._patience)
        if may_watch and not self._is_due():
            await self._watch()
        if not self._is_due():
            return
        if self._forced or not self.tracker.confirmed:
            # The user is waiting, or the login may be slow. Neither is to hold up the others.
            await self._poll(on_change)
        elif self._shared.claim(self._patience):
            try:
                if not await self._replay_new_poll(on_change):
                    await self._poll(on_change)
            finally:
                self._shared.release()

    async def _replay_new_poll(self, on_change: Callable[[], None]) -> bool:
        """Take in another process's poll, if there is a new one. Return whether it was of use."""
        data = self._shared.take_poll()
        if not data or not (poll := await asyncio.to_thread(decode, data)):
            return False
        age = poll.transcript.age = time.time() - poll.began
        if not 0 <= age < self.context.config.poll_seconds:
            return False
        self._budget.note_spent_by_other(time.monotonic(), poll.commands)
        if self._forced or not self.tracker.knows_nothing_since(poll.began):
            return False
        await self._poll(on_change, poll)
        return True

    async def _watch(self) -> None:
        began = time.monotonic()
        try:
            if await self.tracker.watch():
                self._budget.want_poll(began)
            if self._shared.is_lookout and self._follows_runs():
                began = time.monotonic()
                self._budget.want_poll(began, await self._marks.look())
        except JobdashError as error:
            self.error, self.tracker.confirmed = error, False
            self._budget.end_poll(time.monotonic(), 0, ok=False, history=False)

    async def _poll(self, on_change: Callable[[], None], shared: SharedPoll | None = None) -> None:
        """Ask the scheduler and pass its answers on, or else replay the `shared` poll."""
        forced, self._forced = self._forced, False
        transcript = shared.transcript if shared else Transcript()
        began, is_first = time.time(), not self._budget.has_polled
        history = forced or self._budget.history_due(time.monotonic(), replaying=bool(shared))
        self.polling = not shared and (forced or self._queue.metered)
        self._budget.begin_poll(time.monotonic() - transcript.age)
        on_change()
        before = self._queue.commands_run
        with using(transcript):
            try:
                offered = shared.history_since if shared else None
                await self.tracker.poll(history=history, on_queue=on_change, offered=offered)
                self.error = None
            except UsageError:
                raise
            except JobdashError as error:
                self.error = error
            finally:
                self.polling = False
                # A poll that the user forced is not counted, or it would hold up the regular polls.
                spent = 0 if forced else self._queue.commands_run - before
                ok, since = self.tracker.confirmed, self.tracker.history_asked_since
                self._budget.end_poll(time.monotonic(), spent, ok=ok, history=since is not None)
            if not (self._queue.metered and self.tracker.confirmed):
                return
            on_change()
            read_lines = not self.error and await self._read_command_lines(shared)
        if shared:
            return
        poll = SharedPoll(
            began=began,
            # Starting a process is the user's doing, and must not slow the news in the others.
            commands=0 if is_first else spent + read_lines,
            history_since=since,
            read_command_lines=read_lines,
            transcript=transcript,
        )
        await asyncio.to_thread(self._shared.publish, poll)
        if not self.error:
            with suppress(JobdashError):
                await self._save_scripts()

    async def _read_command_lines(self, shared: SharedPoll | None) -> bool:
        """Read the command lines that tell jobs apart, if any are lacking and the budget allows."""
        jobs = self.tracker.lacking_command_line()
        if not (jobs and ((shared and shared.read_command_lines) or self.afford(1))):
            return False
        with suppress(JobdashError):
            await self.tracker.read_command_lines(jobs)
        return True

    async def _save_scripts(self) -> None:
        """Store failed jobs' scripts for a restart, as the scheduler forgets them in minutes."""
        scheduler, store = self.context.scheduler, self.context.store
        failed = await asyncio.to_thread(_failed_in_queue, self.tracker.jobs)
        self._scripts_seen &= failed.keys()
        wanted = [job for batch, job in failed.items() if batch not in self._scripts_seen]
        saved = await store.scripts(wanted) if wanted else {}
        for job in wanted:
            if job.batch not in saved:
                if not self._budget.can_spare(time.monotonic(), 1):
                    return
                before = self._queue.commands_run
                if text := await scheduler.details.perishable_script(job):
                    await store.save_script(job.batch, text, self.context.shell.now())
                self._budget.spend(time.monotonic(), self._queue.commands_run - before)
            self._scripts_seen.add(job.batch)


def _failed_in_queue(jobs: Sequence[Job]) -> dict[str, Job]:
    """Return one failed job that the queue still lists for each submission, by submission id.

    Jobs of runs that jobdash itself submitted are left out, since their scripts are saved already.
    """
    return {
        job.batch: job for job in jobs if job.state is State.FAILED and job.queued and not job.run
    }
