"""Handing work to a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from jobdash.model.resources import Resources
from jobdash.model.tag import Tag


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """Jobs of a run that differ only in their index. Paths are absolute, on the cluster."""

    name: str
    tag: Tag
    script: str
    """An executable that each job runs with its index as the only argument."""
    indices: Sequence[int]
    """In rising order. Each becomes a `Job.index`."""
    workdir: str
    log_prefix: str
    """A job's logs go to this, then a part that no other job or attempt has, then .out or .err."""
    resources: Resources = field(default_factory=Resources)
    options: Sequence[str] = ()
    """Handed to the scheduler verbatim."""
    max_running: int | None = None


class Submitter(Protocol):
    def describe(self, submission: Submission) -> str:
        """Exactly what `submit` would send."""

    async def submit(self, submission: Submission) -> list[str]:
        """Return the new batches' ids. A refusal raises JobdashError in the scheduler's words."""

    async def find(self, tag: Tag, since: float) -> list[str]:
        """The batches with this tag's token: did a submit whose answer was lost go through?"""
