"""Describing events in one line, as in `sweep (hpc:4711): 41 out of memory, 2 ValueError`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import may_go_on, never_starts
from jobdash.errors import JobdashError
from jobdash.features.notify.job_events import JobEvent, as_selection, kind_of_ending
from jobdash.features.why.findings import (
    VAGUE_CAUSES,
    Finding,
    failure_order,
    failures,
    find_causes,
    sort_into_buckets,
)
from jobdash.model.event_kind import ENDINGS, EventKind
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State, count_tasks
from jobdash.model.names import name_of_all
from jobdash.model.text import one_line, plural
from jobdash.model.units import format_duration
from jobdash.model.words import CAUSES, NEVER_RAN, describe_counts, describe_end, never_ran
from jobdash.present.labels import note

_MOST_REASONS = 4
_LONGEST = 300
_ORDER = list(EventKind)


class EventReport(NamedTuple):
    """One line of a message or of the log, and the events that it stands for."""

    kind: EventKind
    text: str
    events: tuple[JobEvent, ...] = ()
    example: str = ""
    """A line about the first job that failed, with its error, if `text` only counts failures."""

    @property
    def lines(self) -> list[str]:
        return [self.text, f"  {self.example}"] if self.example else [self.text]

    @property
    def is_first_failure(self) -> bool:
        return any(each.first_failure for each in self.events)


async def read_findings(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, Finding]:
    """Return why each failed or error-held job went wrong, by id; `{}` if logs are unreadable."""
    with suppress(JobdashError):
        findings = await find_causes(cluster, [job for job in jobs if job.broken])
        return {finding.job.id: finding for finding in findings}
    return {}


def describe_events(
    events: Sequence[JobEvent], findings: Mapping[str, Finding], fold_series: bool = True
) -> list[EventReport]:
    """Return one report for each kind of event in each job, array or pipeline.

    Completed, failed and cancelled endings share one report.
    """

    def report_key(event: JobEvent) -> tuple[str, EventKind | None]:
        series = event.selection.jobs[0].series if fold_series else None
        is_ending = event.kind in ENDINGS and not event.first_failure
        return series or event.selection.id, None if is_ending else event.kind

    reports = []
    for (series, _), some in group_by(events, report_key).items():
        kind = min((each.kind for each in some), key=_ORDER.index)
        jobs = [job for each in some for job in each.selection.jobs]
        id = series if len(some) > 1 else some[0].selection.id
        example = ""
        if first := some[0].first_failure:
            what = _describe_first_failure(jobs, first, findings)
        elif kind in ENDINGS:
            what, example = _how_it_ended(jobs, findings), _first_error(jobs, findings)
        else:
            what = _what_changed(some, jobs)
        text = one_line(f"{title(jobs, id)}: {what}")[:_LONGEST]
        reports.append(EventReport(kind, text, tuple(some), one_line(example)[:_LONGEST]))
    return sorted(reports, key=importance)


async def describe_news(cluster: Cluster, ended: Sequence[Job]) -> list[EventReport]:
    """Return the reports for jobs that have ended since the user last looked."""
    wholes = group_by(sorted(ended, key=attrgetter("last_seen")), attrgetter("whole"))
    going = group_by(filter(may_go_on, cluster.jobs), attrgetter("whole"))
    events = []
    for whole, jobs in wholes.items():
        first = min(failures(jobs), key=failure_order, default=None) if whole in going else None
        selection = as_selection([*jobs, *going[whole]] if first else jobs)
        events.append(JobEvent(kind_of_ending(jobs), selection, "", 0, first_failure=first))
    return describe_events(events, await read_findings(cluster, ended))


def importance(report: EventReport) -> int:
    """Return a sort key that puts the most urgent reports first."""
    return _ORDER.index(report.kind)


def without_superseded(reports: Sequence[EventReport]) -> list[EventReport]:
    """Drop the report of an array's or pipeline's first failure if another reports its end."""
    events = (each for report in reports for each in report.events)
    ended = {each.selection.ref for each in events if each.is_ending}
    return [
        report
        for report in reports
        if not (report.is_first_failure and report.events[0].selection.ref in ended)
    ]


def title(jobs: Sequence[Job], id: str) -> str:
    """Name a job, array or pipeline, as in `sweep (hpc:4711)`; a run by its ref alone."""
    first = next((job for job in jobs if not job.count), jobs[0])
    name = first.run or (name_of_all(jobs) if id in (first.series, first.id) else first.name)
    ref = f"{first.cluster}:{id}"
    return ref if name in ("", id) else f"{name[:60]} ({ref})"


def _describe_first_failure(
    jobs: Sequence[Job], first: Job, findings: Mapping[str, Finding]
) -> str:
    """Describe a failure while others run: `lr=0.1 (hpc:7_3) failed, …; 19 still to end`."""
    counts = {
        "more failed": count_tasks(failures(jobs)) - count_tasks([first]),
        "still to end": sum(job.count for job in jobs if job.unsettled),
    }
    rest = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"{describe_failure(first, findings.get(first.id))}; {rest or 'the rest goes on'}"


def _first_error(jobs: Sequence[Job], findings: Mapping[str, Finding]) -> str:
    """Describe the earliest failure with an error in its log; '' if none, or for a single job."""
    found = [findings[job.id] for job in failures(jobs) if job.id in findings]
    with_error = [each for each in found if each.own_error]
    if not with_error or count_tasks(jobs) == 1:
        return ""
    first = min(with_error, key=lambda each: failure_order(each.job))
    return describe_failure(first.job, first)


def describe_failure(job: Job, finding: Finding | None) -> str:
    """Name one task and say how it ended, as in `lr=0.1 (hpc:7_3) failed after 3m, …`."""
    label = job.label and job.label[:60]
    if label and label.isdecimal():  # A bare number would be read as a count.
        label = f"label {label}"
    name = f"{label} ({job.shown_ref})" if label else job.shown_ref
    return f"{name} {describe_ending(job, finding)}"


def _how_it_ended(jobs: Sequence[Job], findings: Mapping[str, Finding]) -> str:
    """Say how one job ended, or count how several did, with the failures by cause."""
    failed = failures(jobs)
    others = [job for job in jobs if job.count and not job.broken]
    tasks = failed + others or jobs
    if count_tasks(tasks) == 1:
        return describe_ending(tasks[0], findings.get(tasks[0].id))
    wrong: Counter[str] = Counter()
    rest: Counter[str] = Counter()
    for bucket in sort_into_buckets([findings.get(j.id) or Finding(j, j.cause) for j in failed]):
        wrong[bucket.label] += bucket.count or 1
    for job in others:
        if never_starts(job):
            wrong["can never start"] += job.count
        elif never_ran(job):
            rest[NEVER_RAN] += job.count
        elif job.cause is Cause.DEPENDENCY or job.vanished:
            wrong[CAUSES[job.cause] if job.cause else "ended with no record"] += job.count
        else:
            rest[job.state] += job.count or 1
    reasons = wrong.most_common(_MOST_REASONS)
    if untold := wrong.total() - sum(count for _, count in reasons):
        reasons.append(("failed otherwise", untold))
    parts = (reasons, rest.most_common())
    return "; ".join(", ".join(f"{n:,} {why}" for why, n in part) for part in parts if part)


def summarize_ending(jobs: Sequence[Job], *, as_group: bool) -> tuple[str, str]:
    """Say from their records alone how jobs ended, and why: `("failed", "exit code 3")`."""
    how = describe_counts(jobs) if as_group else str(jobs[0].state)
    if stuck := [job for job in jobs if never_starts(job)]:
        some = f"{how}; {count_tasks(stuck):,} " if as_group else ""
        return f"{some}can never start", note(stuck[0]) or CAUSES[stuck[0].cause or Cause.OTHER]
    return how, "" if as_group or jobs[0].state is State.COMPLETED else note(jobs[0])


def describe_ending(job: Job, finding: Finding | None) -> str:
    """Say how one job ended, as in `failed after 3m, KeyError: 'val'`."""
    if job.vanished:
        return "left the queue with no record of its end"
    if job.cause and (never_starts(job) or (job.cause is Cause.DEPENDENCY and not job.started)):
        how = "can never start" if job.active else job.state
        return f"{how}, {job.summary or CAUSES[job.cause]}"
    how = job.state + ("" if job.active else _how_long(job))
    if not job.broken:
        return how
    cause = finding.cause if finding else job.cause
    if cause and cause not in VAGUE_CAUSES:
        return f"{how}, {CAUSES[cause]}"
    if finding and finding.error:
        return f"{how}, {finding.error.line}"
    if why := describe_end(job) or job.summary:
        how += f", {why}"
    if not (finding and finding.tail):
        return how
    return f"{how}; its log ends: {finding.last_words or finding.tail[-1]}"


def _how_long(job: Job) -> str:
    """Return words like ` after 3m`, with the time of all the job's attempts if that is known."""
    if not (elapsed := job.total_elapsed(0)):
        return ""
    after = f" after {format_duration(elapsed)}"
    if job.is_continued and job.earlier_seconds:
        return f"{after} in {job.requeues + 1} pieces"
    return f"{after} in its last attempt" if job.requeues and not job.earlier_seconds else after


def _what_changed(some: Sequence[JobEvent], jobs: Sequence[Job]) -> str:
    """Describe events that are not endings, such as a start, a hold or an alert."""
    kind, job = some[0].kind, jobs[0]
    text = some[0].detail or str(kind)
    if kind is EventKind.HELD and (why := job.summary or job.reason):
        text = why if why.lower().startswith("held") else f"held, {why}"
    elif kind is EventKind.PREEMPTED and job.cause is not Cause.PREEMPTED:
        state = "runs again" if job.state is State.RUNNING else f"is {job.state}"
        text = f"preempted or requeued, and {state}"
    count = count_tasks(jobs)
    return text if count == 1 or kind is EventKind.STARTED else f"{text} ({plural(count, 'job')})"
