"""Decides whether a job has the memory to spare for something that jobdash starts inside it.

From outside, a job that is full of file cache may look like one that is really full. So whatever
starts in a job first reads its cgroup (`memory.sh`), and leaves if there is too little room.
Even that takes a few MB, so the scheduler's figure comes first, where it tells enough.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

from jobdash.errors import NeedsConsentError
from jobdash.model.job import Job
from jobdash.model.live import NEAR_LIMIT, NodeShare, Reading
from jobdash.model.units import MIB, format_size
from jobdash.transport.shell_file import ShellFile

HELPER_ROOM = 16 * MIB
"""The free memory that a sampler or an sshd needs. It uses only a part of that."""
_ENTRY_ROOM = 4 * MIB
"""The free memory that it takes just to get in and read the cgroup."""
_MOST_ROOM = 256 * MIB
_SCRIPT = ShellFile(__file__, "memory.sh")
_FULL = re.compile(r"\bjd \S+ full (\d{1,19}) ([1-9]\d{0,18})\b")


@dataclass(frozen=True, slots=True)
class Full:
    """The bytes in use and the limit of a job that has too little memory left."""

    used: int
    limit: int
    sure: bool = True
    """False if some of `used` may be file cache after all, or if it is a past peak."""

    @classmethod
    def of(cls, used: int | None, limit: int | None, room: int = HELPER_ROOM) -> Self | None:
        """Return the figures if they leave less than `room`. A limit already passed is no limit."""
        return cls(used, limit) if used and limit and 0 <= limit - used < room else None

    @classmethod
    def from_outside(
        cls, reading: Reading | None, limit: int | None, room: int = HELPER_ROOM
    ) -> Self | None:
        """Return the scheduler's figures if they are reason enough to stay out of the job."""
        if reading is None:
            return None
        if not reading.counts_cache:
            full = cls.of(reading.memory_bytes, limit, room)
            return full and replace(full, sure=reading.current)
        # A job that has hardly touched a file has no cache to give back. The count misses daemons.
        if reading.file_bytes is None or reading.file_bytes >= HELPER_ROOM:
            return None
        full = cls.of(reading.memory_bytes, limit, _ENTRY_ROOM)
        return full and replace(full, sure=False)

    @classmethod
    def said_in(cls, output: str) -> Self | None:
        """Return the figures with which `memory.sh` left the job, if it did."""
        match = _FULL.search(output)
        return cls(int(match[1]), int(match[2])) if match else None


class NearLimitError(NeedsConsentError):
    """The job has so little memory left that a command inside it could end it."""

    def __init__(self, job: Job, full: Full) -> None:
        uses = f"{'uses' if full.sure else 'seems to use'} {format_size(full.used)}"
        self.fact = f"{job.shown_ref} {uses} of its {format_size(full.limit)} of memory."
        super().__init__(f"{self.fact} What you run in it counts too, and could get it killed.")


def room_for_commands(share: NodeShare) -> int:
    """Return the free memory below which the user is asked before a shell or a command starts."""
    return min(max(round((share.memory_bytes or 0) * (1 - NEAR_LIMIT)), HELPER_ROOM), _MOST_ROOM)


def room_check(room: int) -> str:
    """Return the first lines of a script in a job, which exit unless `room` bytes are free."""
    return _SCRIPT.call("enter_with_room", room) + "\n"
