"""Placeholder records for the jobs that a factory has yet to create.

A factory is a cluster whose jobs HTCondor materializes a few at a time. One placeholder, called
the rest, stands for all the jobs still to come. Its id is `CLUSTER.rest`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from jobdash.model.copying import changed
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State
from jobdash.model.spans import Spans
from jobdash.model.text import plural
from jobdash.schedulers.htcondor.parse import proc_lineage

REST = "rest"
_IN_TURN = "made as earlier jobs end"
_SPAN = re.compile(r"(\d+)(?:-(\d+))?")
_OWN_EXTRA = ("polled", "requeues_as_of")
_SHARED_IN_CLUSTER = (
    *("tag", "cpus", "gpus", "memory_bytes", "time_limit_seconds"),
    *("account", "workdir", "event_log", "max_running"),
)


def waiting_beside(other: Job, id: str) -> Job:
    """Return a pending job with this id, and `other`'s group, name, user and submission time."""
    return Job(
        cluster=other.cluster,
        id=id,
        state=State.PENDING,
        native_state="Idle",
        name=other.name,
        user=other.user,
        batch=id.partition(".")[0],
        origin=id,
        group=other.group,
        queued=True,
        submitted=other.submitted,
    )


def waiting_like(like: Job, id: str) -> Job:
    """Return a pending job with this id. Fields common to a whole cluster come from `like`."""
    shared = {name: getattr(like, name) for name in _SHARED_IN_CLUSTER}
    extra = {name: value for name, value in like.extra.items() if name not in _OWN_EXTRA}
    return changed(waiting_beside(like, id), extra=extra, **shared)


def procs_made(job: Job) -> int:
    """Return how many jobs of this job's cluster HTCondor has materialized so far."""
    return int(job.extra.get("procs_made", 0))


def furthest_of_factories(jobs: Iterable[Job]) -> dict[str, Job]:
    """Return, by id of each lazily materialized cluster, its job with the most recent ad.

    The most recent ad is the one that counts the most materialized jobs.
    """
    factories = group_by((job for job in jobs if "procs_made" in job.extra), attrgetter("batch"))
    return {batch: max(some, key=procs_made) for batch, some in factories.items()}


def factory_rest(like: Job, made: int) -> Job | None:
    """Return a placeholder for all but the first `made` jobs in `like`'s cluster, if any remain."""
    spans = _from_position(_all_indices(like), made)
    if not spans:
        return None
    paused = like.extra.get("paused", "no")
    return replace(
        waiting_like(like, f"{like.batch}.{REST}"),
        state=State.PENDING if paused == "no" else State.HELD,
        native_state="Unmaterialized",
        reason=None if paused == "no" else paused,
        summary=_IN_TURN if paused == "no" else "held with its cluster",
        spans=spans,
        count=sum(map(len, spans)),
        extra={**like.extra, "procs_made": str(made)},
    )


def with_blocked(rests: Sequence[Job], jobs: Iterable[Job]) -> list[Job]:
    """Return the factories' placeholders, with a cause if held `jobs` keep them from being made.

    A held job counts towards both `max_materialize` and `max_idle`.
    """
    if not rests:
        return []
    held = Counter(
        job.batch
        for job in jobs
        if job.state is State.HELD
        and not job.spans
        and (job.broken or job.releases_itself is False)
    )
    return [_blocked(rest, held[rest.batch]) for rest in rests]


def _blocked(rest: Job, held: int) -> Job:
    if rest.state is not State.PENDING:
        return rest
    limits = {"max_materialize": rest.max_running, "max_idle": int(rest.extra.get("max_idle", 0))}
    for name, limit in limits.items():
        if limit and held >= limit:
            summary = f"blocked by {plural(held, 'held job')} ({name} = {limit})"
            return replace(rest, cause=Cause.DEPENDENCY, summary=summary)
    return replace(rest, cause=None, summary=_IN_TURN)


def factory_job(rest: Job, proc: int) -> Job | None:
    """Return a pending job with this ProcId, in the cluster of the placeholder `rest`.

    None if the cluster will have no such ProcId.
    """
    spans = _from_position(_all_indices(rest), proc)
    if not spans:
        return None
    job = waiting_like(rest, f"{rest.batch}.{proc}")
    origin, *_ = proc_lineage(rest.tag, rest.batch, spans[0].start, alone=False)
    return replace(job, origin=origin, index=spans[0].start)


def part_of(rest: Job, spans: Spans) -> Job:
    """Narrow a placeholder for future jobs to the indices in `spans`. One index gives one job."""
    count = sum(map(len, spans))
    if count == 1 and "procs_made" in rest.extra:
        indices = enumerate(chain.from_iterable(_all_indices(rest)))
        proc = next((proc for proc, index in indices if index == spans[0].start), None)
        if proc is not None and (job := factory_job(rest, proc)):
            shared = ("state", "native_state", "cause", "reason", "summary", "queued", "ended")
            return replace(job, **{name: getattr(rest, name) for name in shared})
    return replace(rest, spans=spans, count=count)


def _all_indices(job: Job) -> Spans:
    """Return the indices of all jobs in this job's cluster, in the order of their ProcIds."""
    if listed := _SPAN.findall(job.extra.get("indices", "")):
        return tuple(range(int(first), int(last or first) + 1) for first, last in listed)
    offset = job.tag.offset if job.tag else 0
    return (range(offset, offset + int(job.extra.get("procs_total", 0))),)


def _from_position(spans: Spans, position: int) -> Spans:
    """Return the ranges of indices, without the first `position` indices."""
    left = []
    for span in spans:
        if position < len(span):
            left.append(span[position:])
        position = max(0, position - len(span))
    return tuple(left)
