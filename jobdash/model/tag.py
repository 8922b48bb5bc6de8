"""The label on each job that jobdash submits.

It travels with the job through the scheduler, so that any machine can tell which run a job belongs
to, which job it replaces, and whether a submit whose answer was lost went through.
"""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, field
from functools import lru_cache

_TAG = re.compile(r"jobdash1:([0-9a-f]+):(?:of:([\w.+-]+)|run:([\w.-]+):(\d+)):(\d+)", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tag:
    """Either `replaces` or `run` is set."""

    token: str = field(default_factory=lambda: secrets.token_hex(6))
    """Unique to one submission."""
    replaces: str | None = None
    """The family whose failed jobs these are new attempts at."""
    run: str | None = None
    created: int = 0
    """When the run was made, which tells it from a deleted one of the same name."""
    offset: int = 0
    """Added to the scheduler's own task number to give `Job.index`."""

    def __str__(self) -> str:
        subject = f"run:{self.run}:{self.created}" if self.run else f"of:{self.replaces}"
        return f"jobdash1:{self.token}:{subject}:{self.offset}"

    def run_origin(self, index: int) -> str:
        """`Job.origin` for a job of this run."""
        return f"{self.run}@{self.created}[{index}]"


@lru_cache(maxsize=1024)
def find_tag(text: str) -> Tag | None:
    """The last tag in a comment or a command line."""
    matches = _TAG.findall(text)
    if not matches:
        return None
    token, replaces, run, created, offset = matches[-1]
    return Tag(
        token=token,
        replaces=replaces or None,
        run=run or None,
        created=int(created or 0),
        offset=int(offset),
    )
