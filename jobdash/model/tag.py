"""The tag on each job that jobdash submits.

It travels with the job through the scheduler, so that any machine can tell which run a job belongs
to, which job it replaces, and whether a submit whose answer was lost went through.
"""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote, unquote

_TAG = re.compile(
    r"jobdash1:([0-9a-f]+):(?:of:([\w.+~%-]+)|run:([\w.-]+):(\d+)|new):(\d+)(?::more(\d+))?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tag:
    """What jobdash attaches to each submission, to say which run or restart its jobs are from."""

    token: str = field(default_factory=lambda: secrets.token_hex(6))
    """A random id that is unique to one submission."""
    replaces: str | None = None
    """For a restart, the id of the original job or array (`Job.family`)."""
    run: str | None = None
    created: int = 0
    """When the run was created, to distinguish it from a deleted run of the same name."""
    offset: int = 0
    """Added to the scheduler's own task number to give `Job.index`."""
    continuations: int | None = None
    """For a run with `--continue`, how often a job may go on. It is 0 for `--signal` alone."""

    def __str__(self) -> str:
        # An id may hold anything, such as the brackets of `123[].pbs01`.
        subject = f"of:{quote(self.replaces, safe='+')}" if self.replaces else "new"
        if self.run:
            subject = f"run:{self.run}:{self.created}"
        more = "" if self.continuations is None else f":more{self.continuations}"
        return f"jobdash1:{self.token}:{subject}:{self.offset}{more}"

    def run_origin(self, index: int) -> str:
        """Return the `Job.origin` of this run's task `index`: an id that survives its restarts."""
        return f"{self.run}@{self.created}[{index}]"


@lru_cache(maxsize=1024)
def find_tag(text: str) -> Tag | None:
    """Return the last tag in a comment or a command line, or None."""
    matches = _TAG.findall(text)
    if not matches:
        return None
    token, replaces, run, created, offset, more = matches[-1]
    return Tag(
        token=token,
        replaces=unquote(replaces) or None,
        run=run or None,
        created=int(created or 0),
        offset=int(offset),
        continuations=int(more) if more else None,
    )


def lineage(
    tag: Tag | None, family: str, index: int, separator: str, *, alone: bool
) -> tuple[str, str | None, int | None]:
    """Return a job's (`origin`, `group`, `index`), which stay the same across its restarts.

    `family` is the id of the job or its array. If `tag` marks a restart, the original's id is used.
    `separator` is the `_` of a task id like `7_1`. `alone` means that the job is not an array task.
    """
    if tag and tag.run:
        return tag.run_origin(index), tag.run, index
    family = (tag and tag.replaces) or family
    return (family, None, None) if alone else (f"{family}{separator}{index}", family, index)
