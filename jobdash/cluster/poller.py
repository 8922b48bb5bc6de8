"""Polling one cluster, within a budget of scheduler commands."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.tracker import Tracker
from jobdash.errors import JobdashError, UsageError
from jobdash.model.job import Job, State

# At the default of 20 s, three poll intervals are a minute: 3 queue queries and 1 of the history
# at rest, and never more than 12 commands however much happens.
_INTERVALS_PER_PERIOD = 3
_COMMANDS_PER_PERIOD = 12
_COMMANDS_PER_POLL = 2
_IDLE_FACTOR = 2
_MIN_GAP_SECONDS = 1.5
_MAX_BACKOFF_SECONDS = 60
_WATCH_SECONDS = 1.0


class PollBudget:
    """Rate-limits one cluster's polls by counting scheduler commands. Times are monotonic."""

    def __init__(self, interval: float, *, metered: bool) -> None:
        """Poll every `interval` seconds, or each second if commands are free (not `metered`)."""
        self._interval = interval if metered else min(interval, 1.0)
        self._metered = metered
        self._period = _INTERVALS_PER_PERIOD * self._interval
        self._spent: deque[tuple[float, int]] = deque(maxlen=_COMMANDS_PER_PERIOD)
        self._poll_cost = _COMMANDS_PER_POLL
        self._polled_at = self._history_at = -math.inf
        self._failures = 0
        self._wanted = False
        self._polls = 0
        self._put_off = 0.0

    def want_poll(self, *, history: bool = False) -> None:
        self._wanted = True
        if history:
            self._history_at = -math.inf

    def poll_due(self, now: float, *, busy: bool) -> bool:
        waited = now - self._polled_at
        if self._failures:
            longest = max(_MAX_BACKOFF_SECONDS, self._interval)
            pause = min(2.0 ** min(self._failures, 10), longest)
        else:
            pause = self._pause(busy)
            # Early polls spread out as the reserve shrinks.
            gap = _MIN_GAP_SECONDS * 1.3 ** max(0, self._spent_since(now - self._period) - 2)
            if self._wanted and waited >= (gap if self._metered else 0) and self.can_spare(now):
                return True
        room = _COMMANDS_PER_PERIOD - self._spent_since(now - self._period)
        return waited >= pause and room >= self._poll_cost

    def history_due(self, now: float) -> bool:
        """Return whether the next poll should read the history, to find jobs that polls missed."""
        return not self._metered or now >= self._history_at + self._period

    def can_spare(self, now: float, commands: int | None = None) -> bool:
        """Return whether the rate limit allows this many commands besides regular polls.

        By default, ask about as many commands as one poll takes.
        """
        # An early poll puts off the next one. Other commands do not.
        next_poll = max(now, (now if commands is None else self._polled_at) + self._interval)
        polls = (next_poll + ahead * self._interval for ahead in range(_INTERVALS_PER_PERIOD))
        return all(
            self._spent_since(at - self._period)
            + (commands or self._poll_cost)
            + before * self._poll_cost
            <= _COMMANDS_PER_PERIOD
            for before, at in enumerate((now, *polls))
            if at < now + self._period - 1
        )

    def take_turn(self, now: float, *, busy: bool) -> bool:
        """Let one other command run in place of the next regular poll. Return whether it may now.

        That is when the poll is due, or after the very first one, or while polls come early anyway.
        """
        hurried = self._spent_since(now - self._period) > _INTERVALS_PER_PERIOD + 1
        its_time = hurried or self._polls == 1 or now - self._polled_at >= self._pause(busy)
        if self._failures or self._put_off or not (its_time and self.can_spare(now, 1)):
            return False
        self._put_off = self._interval
        self.spend(now, 1)
        return True

    def spend(self, now: float, commands: int) -> None:
        if self._metered and commands:
            self._spent.append((now, commands))

    def begin_poll(self) -> None:
        self._wanted = False

    def end_poll(self, now: float, commands: int, *, ok: bool, history: bool) -> None:
        self.spend(now, commands)
        self._poll_cost = min(max(_COMMANDS_PER_POLL, commands), _COMMANDS_PER_PERIOD // 3)
        self._polled_at, self._put_off = now, 0.0
        self._polls += 1
        self._failures = 0 if ok else self._failures + 1
        if history:
            self._history_at = now

    def _pause(self, busy: bool) -> float:
        return self._interval * (1 if busy else _IDLE_FACTOR) + self._put_off

    def _spent_since(self, start: float) -> int:
        return sum(commands for at, commands in self._spent if at >= start)


class Poller:
    """Drives a `Tracker`: polls when the budget allows, and reads the jobs' files in between."""

    def __init__(self, context: ClusterContext, tracker: Tracker) -> None:
        self.error: JobdashError | None = None
        self.polling = False
        self.context = context
        self.tracker = tracker
        self._queue = context.scheduler.queue
        self._budget = PollBudget(context.config.poll_seconds, metered=self._queue.metered)
        self._wake = asyncio.Event()
        self._forced = False
        self._turn = asyncio.Lock()
        self._scripts_seen: set[str] = set()

    def force(self) -> None:
        """Poll now, ignoring the rate limit and any back-off, because the user asked."""
        self.context.shell.host.retry_now()
        self.context.shell.hung.retry_now()
        self._forced = True
        self._wake.set()

    def nudge(self, *, history: bool = False) -> None:
        """Ask for an early poll, if the rate limit allows. `history` adds a history query."""
        self._budget.want_poll(history=history)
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
            if self._forced or self._budget.poll_due(time.monotonic(), busy=self.tracker.busy):
                await self._poll(on_change)
            elif self.tracker.confirmed:
                await self._watch()
            on_change()
            await self.tracker.save()

    async def pause(self) -> None:
        """Sleep for a second, or until a poll is asked for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS):
                await self._wake.wait()

    async def _watch(self) -> None:
        try:
            if await self.tracker.watch():
                self._budget.want_poll()
        except JobdashError as error:
            self.error, self.tracker.confirmed = error, False
            self._budget.end_poll(time.monotonic(), 0, ok=False, history=False)

    async def _poll(self, on_change: Callable[[], None]) -> None:
        forced, self._forced = self._forced, False
        history = forced or self._budget.history_due(time.monotonic())
        self.polling = forced or self._queue.metered
        self._budget.begin_poll()
        on_change()
        before = self._queue.commands_run
        try:
            history = await self.tracker.poll(history=history, on_queue=on_change)
            self.error = None
        except UsageError:
            raise
        except JobdashError as error:
            self.error = error
        finally:
            self.polling = False
            # A poll that the user forced is not counted, or it would hold up the regular polls.
            spent = 0 if forced else self._queue.commands_run - before
            ok = self.tracker.confirmed
            self._budget.end_poll(time.monotonic(), spent, ok=ok, history=history)
        if not self.error and self._queue.metered:
            on_change()
            with suppress(JobdashError):
                await self._save_scripts()
                if (jobs := self.tracker.lacking_command_line()) and self.afford(1):
                    await self.tracker.read_command_lines(jobs)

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
