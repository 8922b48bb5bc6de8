"""Reading Slurm's maintenance reservations, and working out whether a job must wait for one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobdash.model.nodes import node_names
from jobdash.model.starts import Maintenance
from jobdash.model.units import format_duration
from jobdash.schedulers.slurm import formats

RESERVATIONS = "scontrol -o show reservation"
# Time passes while the user reads the advice, and again before the scheduler looks at the job.
_MARGIN_SECONDS = 120


class Delay(NamedTuple):
    """A job's wait for maintenance."""

    maintenance: Maintenance
    """The first that is in its way."""
    until: float
    """The soonest that it can start as it is."""
    longest: int | None
    """The longest time limit with which it could start before; None if it is too late for that."""

    @property
    def flags(self) -> str:
        return f"--time {format_duration(self.longest)}" if self.longest else ""

    @property
    def advice(self) -> str | None:
        return f"With {self.flags} or less, it could start before." if self.longest else None

    def cause(self, limit: str, now: float) -> str:
        """Say why the job waits. `limit` names its time limit, as in `Its time limit of 2d`."""
        what = self.maintenance.describe(now)
        if self.maintenance.start <= now:
            return f"It waits for the {what}."
        return f"{limit} reaches into the {what}."


def parse_maintenance(output: str, now: float) -> list[Maintenance]:
    """Parse the output of RESERVATIONS into the maintenance that has not ended, the soonest first.

    Being among a reservation's users changes nothing: only a job that names it may run in it.
    """
    found = []
    for each in map(formats.settings, output.splitlines()):
        flags = each.get("Flags", "").split(",")
        start, end, count = (
            formats.number(each.get(name, "")) for name in ("StartTime", "EndTime", "NodeCnt")
        )
        # One that floats never begins, and one of some cores leaves the rest of their nodes open.
        is_real = "MAINT" in flags and "TIME_FLOAT" not in flags and "CoreIDs" not in each
        if is_real and start and end and end > now and count:
            nodes, whole = each.get("Nodes", ""), "ALL_NODES" in flags
            found.append(
                Maintenance(start=start, end=end, nodes=nodes, node_count=count, all_nodes=whole)
            )
    return sorted(found, key=lambda each: each.start)


def find_delay(
    coming: Sequence[Maintenance], limit: float, ready: float, fits: Callable[[set[str]], bool]
) -> Delay | None:
    """Return how maintenance would put off a job with this time limit, that is `ready` then.

    `fits` tells whether the job can do without these nodes.
    """

    def blocker(start: float) -> Maintenance | None:
        lost: set[str] = set()
        for each in coming:
            if each.start < start + limit and start < each.end:
                lost.update(node_names(each.nodes))
                if each.all_nodes or not fits(lost):
                    return each
        return None

    if not (first := blocker(ready)):
        return None
    until = min(each.end for each in coming if each.end > ready and not blocker(each.end))
    left = int(first.start - ready) - _MARGIN_SECONDS
    # It is rounded down to what `format_duration` can write.
    unit = 3600 if left >= 86400 else 60
    return Delay(first, until, left // unit * unit if left >= 60 else None)
