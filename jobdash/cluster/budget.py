"""When to poll a cluster, within a budget of scheduler commands."""

import math
from collections import deque
from enum import IntEnum

# At the default of 20 s, three poll intervals are a minute: 3 queue queries and 1 of the history
# at rest, and never more than 12 commands however much happens.
_INTERVALS_PER_PERIOD = 3
_COMMANDS_PER_PERIOD = 12
_COMMANDS_PER_POLL = 2
_IDLE_FACTOR = 2
_MAX_BACKOFF_SECONDS = 60


class Urgency(IntEnum):
    """How much an early poll is wanted."""

    NONE = 0
    LOW = 1
    """Something may have changed, or one task among many has."""
    HIGH = 2
    """The user has acted, or a whole run has started or ended."""


def _gap(urgency: Urgency, spent: int) -> float:
    """Return the least time between early polls. It grows with the commands spent in a period."""
    if urgency is Urgency.HIGH:
        return 0.5 * 2.0 ** max(0, spent - 7)
    return 1.5 * 1.3 ** max(0, spent - 2)


class PollBudget:
    """Rate-limits one cluster's polls by counting scheduler commands. Times are monotonic."""

    def __init__(self, interval: float, *, metered: bool) -> None:
        """Poll every `interval` seconds, or each second if commands are free (not `metered`)."""
        self._interval = interval if metered else min(interval, 1.0)
        self._metered = metered
        self._period = _INTERVALS_PER_PERIOD * self._interval
        self._spent: deque[tuple[float, int]] = deque(maxlen=_COMMANDS_PER_PERIOD)
        self._spent_by_others: deque[tuple[float, int]] = deque(maxlen=_COMMANDS_PER_PERIOD)
        self._poll_cost = _COMMANDS_PER_POLL
        self._began_at = self._polled_at = self._history_at = -math.inf
        self._failures = 0
        self._wanted: dict[Urgency, float] = {}
        """When an early poll was last asked for. Only a poll that begins later will do."""
        self._polls = 0
        self._put_off = 0.0

    @property
    def has_polled(self) -> bool:
        return self._polls > 0

    def want_poll(
        self, at: float, urgency: Urgency = Urgency.LOW, *, history: bool = False
    ) -> None:
        if urgency and at >= self._began_at:
            self._wanted[urgency] = at
        if history:
            self._history_at = -math.inf

    def poll_due(self, now: float, *, busy: bool, expects_news: bool = False) -> bool:
        """Return whether to poll now. With `expects_news`, one poll is saved for urgent news."""
        waited = now - self._polled_at
        if self._failures:
            longest = max(_MAX_BACKOFF_SECONDS, self._interval)
            pause = min(2.0 ** min(self._failures, 10), longest)
        else:
            pause = self._pause(busy)
            if urgency := max(self._wanted, default=None):
                gap = _gap(urgency, self._spent_since(now - self._period)) if self._metered else 0
                saved = _COMMANDS_PER_POLL if expects_news and urgency is Urgency.LOW else 0
                if waited >= gap and self.can_spare(now, saving=saved):
                    return True
        # What a process that has since left has spent must not hold up the regular polls.
        own = sum(commands for at, commands in self._spent if at >= now - self._period)
        return waited >= pause and own + self._poll_cost <= _COMMANDS_PER_PERIOD

    def history_due(self, now: float, *, replaying: bool = False) -> bool:
        """Return whether the next poll should read the history, to find jobs that polls missed.

        One that is `replaying` another process's poll waits longer, as that will soon read it.
        """
        grace = 1.5 * self._interval if replaying else 0
        return not self._metered or now >= self._history_at + self._period + grace

    def can_spare(self, now: float, commands: int | None = None, *, saving: int = 0) -> bool:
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
            <= _COMMANDS_PER_PERIOD - saving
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

    def note_spent_by_other(self, now: float, commands: int) -> None:
        """Count the commands of another process's poll, as all share one budget."""
        if commands:
            self._spent_by_others.append((now, commands))

    def begin_poll(self, at: float) -> None:
        self._began_at = at
        self._wanted = {urgency: when for urgency, when in self._wanted.items() if when > at}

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
        spent = (*self._spent, *self._spent_by_others)
        return sum(commands for at, commands in spent if at >= start)
