"""Waiting for a job, group or run to end, within the polling budget."""

import time
from collections.abc import Callable

from jobdash.cluster.finder import Finder
from jobdash.cluster.poller import Poller
from jobdash.cluster.tracker import Tracker
from jobdash.errors import LoginError, UnreachableError
from jobdash.model.job import Cause, Job, Selection, State

_EAGER_SECONDS = 60
_RECORD_SECONDS = 60
_OUTAGE_SECONDS = 1800


def is_over(selection: Selection, now: float) -> bool:
    """Whether nothing more will happen by itself."""
    # A job that only manages its group waits for ever on a held task.
    stuck = any(job.broken and job.state is State.HELD for job in selection.jobs)
    return not any(_may_change(job, now) for job in selection.jobs if job.count or not stuck)


def _may_change(job: Job, now: float) -> bool:
    if job.vanished:
        return now < job.vanished + _RECORD_SECONDS
    return job.unsettled and not (job.state is State.PENDING and job.cause is Cause.DEPENDENCY)


async def until_over(
    selection: Selection,
    *,
    finder: Finder,
    tracker: Tracker,
    poller: Poller,
    clock: Callable[[], float],
    on_progress: Callable[[Selection], None],
) -> None:
    """Ride out a lost link; a scheduler that stays away for half an hour ends the wait."""
    named = selection.jobs
    started = heard = time.monotonic()
    seen = None
    while not is_over(selection, clock()):
        await poller.pause()
        if time.monotonic() < started + _EAGER_SECONDS:
            # Many jobs are short, and a first failure tends to come early.
            poller.nudge()
        await poller.step()
        if tracker.confirmed:
            heard = time.monotonic()
        elif isinstance(poller.error, LoginError):
            raise poller.error
        elif time.monotonic() > heard + _OUTAGE_SECONDS:
            raise UnreachableError(f"Gave up waiting; the jobs go on. {poller.error}")
        if tracker.jobs is not seen:
            seen = tracker.jobs
            selection = await finder.narrow(selection.id, named, tracker.records())
            on_progress(selection)
