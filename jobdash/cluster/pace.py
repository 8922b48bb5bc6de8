"""When to poll. Times are monotonic seconds, passed in."""

import math
from collections import deque

# At the default of 20 s, three poll intervals are a minute: 3 queue queries and 1 of the history
# at rest, and never more than 12 commands however much happens.
_INTERVALS_PER_PERIOD = 3
_COMMANDS_PER_PERIOD = 12
_COMMANDS_PER_POLL = 3
_IDLE_FACTOR = 2
_MIN_GAP_SECONDS = 1.5
_MAX_BACKOFF_SECONDS = 60


class Pace:
    def __init__(self, interval: float, *, metered: bool) -> None:
        self._interval = interval if metered else min(interval, 1.0)
        self._metered = metered
        self._period = _INTERVALS_PER_PERIOD * self._interval
        self._spent: deque[tuple[float, int]] = deque()
        self._polled_at = self._history_at = -math.inf
        self._failures = 0
        self._wanted = False

    def want_poll(self) -> None:
        self._wanted = True

    def poll_due(self, now: float, *, busy: bool) -> bool:
        pause = self._interval * (1 if busy else _IDLE_FACTOR)
        if self._failures:
            pause = min(2.0 ** min(self._failures, 10), max(_MAX_BACKOFF_SECONDS, self._interval))
        elif self._wanted:
            pause = min(pause, self._early_gap(now))
        return now >= self._polled_at + pause and self.can_spend(now, _COMMANDS_PER_POLL)

    def history_due(self, now: float) -> bool:
        """A short job can come and go between two looks at the queue."""
        return not self._metered or now >= self._history_at + self._period

    def can_spend(self, now: float, commands: int) -> bool:
        return not self._metered or self._recently_spent(now) + commands <= _COMMANDS_PER_PERIOD

    def spend(self, now: float, commands: int) -> None:
        if self._metered and commands:
            self._spent.append((now, commands))

    def begin_poll(self) -> None:
        self._wanted = False

    def end_poll(self, now: float, *, ok: bool, history: bool) -> None:
        self._polled_at = now
        self._failures = 0 if ok else self._failures + 1
        if history:
            self._history_at = now

    def _early_gap(self, now: float) -> float:
        """Early polls spread out as the reserve shrinks, so that no long silence follows."""
        if not self._metered:
            return 0
        return _MIN_GAP_SECONDS * 1.4 ** max(0, self._recently_spent(now) - 2)

    def _recently_spent(self, now: float) -> int:
        while self._spent and self._spent[0][0] < now - self._period:
            self._spent.popleft()
        return sum(commands for _, commands in self._spent)
