"""The events that the monitor publishes to the dashboard or to `watch`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jobdash.cluster.endings import never_starts
from jobdash.features.fetch.plan import FetchProgress
from jobdash.features.notify.job_events import went_wrong
from jobdash.features.notify.news import Unseen
from jobdash.features.notify.wording import EventReport, summarize_ending
from jobdash.features.why.findings import Finding
from jobdash.model.job import Job, Selection, State, overall_state
from jobdash.model.names import name_beside, name_of_all
from jobdash.model.text import one_line
from jobdash.present.labels import GLYPHS


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterView:
    """A cluster's jobs as last seen, and how far to trust them."""

    name: str
    kind: str | None = None
    """The kind of scheduler, such as `slurm`. None until it has been detected."""
    jobs: tuple[Job, ...] = ()
    polled_at: float | None = None
    """When the queue was last read, on this machine's clock."""
    stale: bool = True
    """Whether the jobs may be out of date: they are from the store, or the last poll failed."""
    polling: bool = False
    error: str | None = None
    """Why the last poll failed. The jobs are still fresh if only the history query failed."""
    clock_offset: float = 0.0
    unseen: Unseen = field(default_factory=Unseen)
    dismissed: frozenset[str] = frozenset()
    """The ids of the jobs, failed or held by an error, that the user has marked as handled."""
    dismissed_failures: int = 0


class Ended(NamedTuple):
    """What one poll found to have ended: single jobs, and arrays or pipelines with no job left."""

    finished: Sequence[Selection]
    bell: bool


class Reported(NamedTuple):
    """Lines that describe job endings, and the other events that the config's `notify.on` lists."""

    reports: Sequence[EventReport]


class Done(NamedTuple):
    """A line for the log that says what was done, such as a message sent or a hook run."""

    text: str


class Notice(NamedTuple):
    """A short message to show the user."""

    text: str
    severity: Literal["information", "warning", "error"]


class FetchStatus(NamedTuple):
    """How many downloads of job results are running or queued, and the running one's progress."""

    queued: int = 0
    progress: FetchProgress | None = None


Event = ClusterView | Ended | Reported | Done | Notice | FetchStatus
Publish = Callable[[Event], None]


_NAMED = 3
_LONGEST_ERROR = 160


def named_in_notice(ended: Ended) -> list[Selection]:
    """Return the few endings that the notice has room to name, failures first."""
    return sorted(ended.finished, key=lambda each: not any(map(went_wrong, each.jobs)))[:_NAMED]


def ending_notice(ended: Ended, findings: Mapping[str, Finding]) -> Notice:
    """Return one notice for all the endings that a poll found. `findings` are by job id."""
    named = named_in_notice(ended)
    bad = any(went_wrong(job) for each in named for job in each.jobs)
    lines = [_describe(each, findings) for each in named]
    if rest := len(ended.finished) - len(named):
        lines.append(f"and {rest:,} more have ended")
    return Notice("\n".join(lines), "error" if bad else "information")


def failure_notice(lines: Sequence[str]) -> Notice:
    """Combine `lines` into one notice. Each is the first failure in a running array or pipeline."""
    shown = [f"{GLYPHS[State.FAILED]} {line}" for line in lines[:_NAMED]]
    if rest := len(lines) - len(shown):
        shown.append(f"and {rest:,} more have a failure")
    return Notice("\n".join(shown), "error")


def _describe(ended: Selection, findings: Mapping[str, Finding]) -> str:
    jobs = ended.jobs
    state = State.FAILED if any(map(never_starts, jobs)) else overall_state(jobs)
    how, why = summarize_ending(jobs, as_group=len(jobs) > 1)
    if len(jobs) == 1 and (found := findings.get(jobs[0].id)) and found.own_error:
        why = found.own_error.line[:_LONGEST_ERROR]
    if why and any(map(went_wrong, jobs)):
        how += f", {why}"
    subject = f"{ended.ref} {name_beside(ended.id, name_of_all(jobs))[:40]}".rstrip()
    return one_line(f"{GLYPHS[state]} {subject}: {how}")
