"""Gathering a job's or group's details, for the `show` command and the dashboard's pane."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobdash.cluster.chains import Link
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.throttle import listed_limit, read_limit
from jobdash.errors import UnreachableError
from jobdash.features.logs.progress import Progress, read_progress
from jobdash.features.logs.reader import logs_of
from jobdash.features.logs.trackers import find_trackers
from jobdash.features.why.diagnosis import Diagnosis, diagnose
from jobdash.features.why.findings import find_causes
from jobdash.features.why.provenance import Provenance, provenance_of
from jobdash.features.why.report import read_report
from jobdash.model.job import Job, Selection, State, Stream, tally
from jobdash.model.resources import Usage

_MANY_FAILURES = 50
_COSTLY_DIAGNOSIS_SECONDS = 20


@dataclass(slots=True)
class JobDetails:
    """What is known about a job or group. A part that was not asked for keeps its default."""

    selection: Selection
    trackers: Mapping[str, str] = field(default_factory=dict)
    """Links to experiment trackers such as W&B, by the tracker's name."""
    provenance: Provenance = field(default_factory=Provenance)
    usage: Usage = field(default_factory=Usage)
    usage_error: UnreachableError | None = None
    progress: Progress | None = None
    chain: Sequence[Link] = ()
    """What it waits for, itself, and what waits for it, in order; empty if it is in no chain."""
    max_running: int | None = None
    diagnosis: Diagnosis | None = None
    diagnosed_at: float = 0.0
    diagnosed_state: object = None
    """The jobs' states when `diagnosis` was made; None if the scheduler was not queried for it."""


async def read_details(
    cluster: Cluster, selection: Selection, *, with_trackers: bool
) -> JobDetails:
    """Return the details for `show`: earlier runs, the job's pipeline, logs, usage and progress."""
    selection = await cluster.with_attempts(selection, series=True, requeues=True)
    job = selection.jobs[0]
    details = JobDetails(selection, provenance=await provenance_of(cluster, selection))
    if job.stdout is None and not selection.is_group:
        [stdout] = await logs_of(cluster).existing([job], Stream.STDOUT)
        [stderr] = await logs_of(cluster).existing([job], Stream.STDERR)
        job = replace(job, stdout=stdout, stderr=stderr)
        details.selection = replace(selection, jobs=(job,))
    await _add_chain_and_limit(cluster, details)
    try:
        details.usage = (await read_report(cluster, details.selection)).total
    except UnreachableError as error:
        details.usage_error = error
    if job.started is not None and not selection.is_group:
        details.progress = (await read_progress(cluster, [job], thorough=True))[job.id]
        if with_trackers:
            details.trackers = await find_trackers(cluster, job)
    return details


async def _add_chain_and_limit(cluster: Cluster, details: JobDetails) -> None:
    jobs = details.selection.jobs
    chains = await cluster.chains.around(jobs)
    details.chain = cluster.chains.links(jobs, chains)
    details.max_running = await read_limit(cluster.context, jobs)
    # Only the whole queue tells which job a `singleton` waits for.
    if after := {job.id: job.after for job in chains.waiting}:
        jobs = tuple(replace(job, after=after[job.id]) if job.id in after else job for job in jobs)
        details.selection = replace(details.selection, jobs=jobs)


async def refresh_details(
    cluster: Cluster, selection: Selection, previous: JobDetails | None, *, ask_scheduler: bool
) -> JobDetails:
    """Return the details for the dashboard's pane: earlier runs, links such as W&B's, a diagnosis.

    Without `ask_scheduler`, no scheduler command runs, and the previous diagnosis may be reused.
    """
    details = await _diagnosed(cluster, selection, previous, ask_scheduler=ask_scheduler)

    def add_chain_and_limit() -> JobDetails:
        chain = cluster.chains.links(selection.jobs, cluster.chains.polled())
        return replace(details, chain=chain, max_running=listed_limit(selection.jobs))

    return await asyncio.to_thread(add_chain_and_limit)


async def _diagnosed(
    cluster: Cluster, selection: Selection, previous: JobDetails | None, *, ask_scheduler: bool
) -> JobDetails:
    trackers, provenance = {}, await provenance_of(cluster, selection)
    if not selection.is_group:
        selection = await cluster.with_attempts(
            selection, requeues=True, ask_scheduler=ask_scheduler
        )
        trackers = await find_trackers(cluster, selection.jobs[0])
        if await _is_well(cluster, selection.jobs[0]):
            return JobDetails(selection, trackers, provenance)
    if previous and not ask_scheduler and _diagnosis_holds(previous, selection):
        return replace(previous, selection=selection, trackers=trackers, provenance=provenance)
    return JobDetails(
        selection,
        trackers,
        provenance,
        diagnosis=await diagnose(cluster, selection, ask_scheduler=ask_scheduler),
        diagnosed_at=time.monotonic(),
        diagnosed_state=_state_of(selection) if ask_scheduler else None,
    )


async def _is_well(cluster: Cluster, job: Job) -> bool:
    """Return whether a job is running normally, or completed with no error in its log."""
    if job.cause or job.state not in (State.RUNNING, State.COMPLETED):
        return False
    return job.state is State.RUNNING or not (await find_causes(cluster, [job]))[0].error


def _diagnosis_holds(previous: JobDetails, selection: Selection) -> bool:
    """Return whether an earlier diagnosis can be shown again.

    One that queried the scheduler is valid until the jobs' states change. For an active group with
    many failures, any recent one is reused, since a new one would read hundreds of logs.
    """
    if previous.diagnosis is None:
        return False
    jobs = selection.jobs
    costly = any(job.active for job in jobs) and sum(job.broken for job in jobs) > _MANY_FAILURES
    recent = time.monotonic() - previous.diagnosed_at < _COSTLY_DIAGNOSIS_SECONDS
    return previous.diagnosed_state == _state_of(selection) or (costly and recent)


def _state_of(selection: Selection) -> object:
    jobs = selection.jobs
    return {job.state for job in jobs}, tally(jobs) if selection.is_group else jobs[0].reason
