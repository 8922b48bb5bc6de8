"""Changes to jobs, and how each turned out."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from jobdash.model.job import Job


class Action(StrEnum):
    """What can be done to jobs in the queue."""

    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"


class Result(StrEnum):
    """How a change to one job turned out."""

    DONE = "done"
    SKIPPED = "skipped"
    """There was nothing to do, as when a job to cancel has already ended."""
    REFUSED = "refused"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of a change to one job, and why."""

    job: Job
    result: Result
    message: str = ""
    """Why the change was not made, or a warning about one that was."""
    new_id: str | None = None
    """After a restart, the new job's id; for a range of tasks, the new array's or run's id."""
    new_batch: str | None = None
    """The id of the submission that the new job is in, if the scheduler's answer gave it."""

    def with_warning(self, warning: str | None) -> Self:
        """Return a copy with the warning added, if the change was made."""
        if not warning or self.result is not Result.DONE:
            return self
        return replace(self, message="; ".join(filter(None, (self.message, warning))))
