"""When a job would start, and the maintenance that may put it off."""

import time
from dataclasses import dataclass

from jobdash.model.resources import Partition
from jobdash.model.text import plural
from jobdash.model.units import format_duration

_DAY = 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Maintenance:
    """A period in which a site takes nodes out of service. Times are on the cluster's clock."""

    start: float
    end: float
    nodes: str
    """The nodes' names, in the scheduler's notation."""
    node_count: int
    all_nodes: bool

    def describe(self, now: float) -> str:
        """Return words like `maintenance of 2 nodes in 3h, from Jan 5 08:00 to 18:00`."""
        of = "" if self.all_nodes else f" of {plural(self.node_count, 'node')}"
        if self.start <= now:
            return f"maintenance{of} under way, until {moment(self.end, now)}"
        period = f"from {moment(self.start, now)} to {moment(self.end, self.start)}"
        return f"maintenance{of} in {time_until(self.start, now)}, {period}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """When a job would start in one partition. With no time and no obstacle, it is unknown."""

    partition: Partition
    time: float | None = None
    """An estimate, on the cluster's clock."""
    at_once: bool = False
    obstacle: str | None = None
    """Why it would not start, in sentences that call the job `it`."""
    note: str | None = None


def moment(then: float, since: float) -> str:
    """Format a time in this machine's zone, with as much of the date as differs from `since`."""
    at, base = time.localtime(then), time.localtime(since)
    year = f" {at.tm_year}" if then - since > 180 * _DAY else ""
    return time.strftime("%H:%M" if at[:3] == base[:3] else f"%b {at.tm_mday}{year} %H:%M", at)


def time_until(then: float, now: float) -> str:
    return format_duration(max(60, (then - now) // 60 * 60))
