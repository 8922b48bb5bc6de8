"""Counting tasks, where one record may stand for many."""

from collections import Counter
from collections.abc import Iterable, Sequence

from jobdash.model.job import Job, State

_PRECEDENCE = (
    State.RUNNING,
    State.PENDING,
    State.SUSPENDED,
    State.HELD,
    State.FAILED,
    State.UNKNOWN,
    State.CANCELLED,
    State.COMPLETED,
)


def tally(jobs: Iterable[Job]) -> Counter[State]:
    counts: Counter[State] = Counter()
    for job in jobs:
        counts[job.state] += job.count
    return +counts


def count_tasks(jobs: Iterable[Job]) -> int:
    """A job that only manages its group still counts when it is acted on."""
    return sum(job.count or 1 for job in jobs)


def overall_state(jobs: Sequence[Job]) -> State:
    """A group has completed only if all of it has."""
    return min({job.state for job in jobs}, key=_PRECEDENCE.index)
