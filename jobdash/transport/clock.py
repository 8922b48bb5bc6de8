"""A host's time, kept true when either its clock or ours is corrected."""

import time

_NOISE_SECONDS = 2
_REMEASURE_SECONDS = 600


class HostClock:
    """Tells the time on a host, from its clock's last reading."""

    def __init__(self) -> None:
        self.offset = 0.0
        """The host's clock minus ours at that reading, in seconds."""
        self._read_at = time.monotonic()
        self._our_time = time.time()

    def set(self, host_time: int, asked_at: float) -> None:
        """Take a reading that was asked for at this monotonic time."""
        self._read_at, self._our_time = time.monotonic(), time.time()
        offset = host_time - (self._our_time - (self._read_at - asked_at))
        # The clock is read in whole seconds, so a smaller difference is noise.
        if abs(offset) <= _NOISE_SECONDS:
            self.offset = 0.0
        elif abs(offset - self.offset) > _NOISE_SECONDS:
            self.offset = offset

    def steady_time(self) -> float:
        """Return our time as `offset` applies to it. After a sleep, it lags until the next reading.

        Lagging is the safe side: a future time would be stored, and hide what ends before it.
        """
        return time.time() - self._jump()

    @property
    def needs_reading(self) -> bool:
        return bool(self._jump()) or time.monotonic() > self._read_at + _REMEASURE_SECONDS

    def _jump(self) -> float:
        """Return how far our clock has been set since the reading, or has run on in a sleep."""
        jump = (time.time() - self._our_time) - (time.monotonic() - self._read_at)
        return jump if abs(jump) > _NOISE_SECONDS else 0.0
