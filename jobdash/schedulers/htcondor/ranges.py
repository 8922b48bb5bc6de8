"""Placeholder records for the jobs that a factory or a DAG has yet to create.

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
from jobdash.schedulers.htcondor.parse import dag_file, node_origin, proc_lineage

REST = "rest"
_IN_TURN = "made as earlier jobs end"
_SPAN = re.compile(r"(\d+)(?:-(\d+))?")
_OWN_EXTRA = ("polled", "requeues_as_of")
_SHARED_IN_CLUSTER = (
    *("tag", "cpus", "gpus", "memory_bytes", "time_limit_seconds"),
    *("account", "workdir", "event_log", "max_running"),
)


def _waiting_beside(other: Job, id: str) -> Job:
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
    return changed(_waiting_beside(like, id), extra=extra, **shared)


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


def manages_dag(job: Job) -> bool:
    return "nodes_total" in job.extra


def in_dag(job: Job) -> bool:
    return manages_dag(job) or "parent" in job.extra


class Dags:
    """Counts each DAG's nodes as they are seen, because DAGMan's own counts lag by minutes."""

    def __init__(self) -> None:
        # When each node was first submitted, by the DAG's family and log, then by name.
        self._nodes: dict[tuple[str, str], dict[str, float]] = {}
        self._logs: dict[str, str] = {}

    def note(self, job: Job) -> None:
        """Remember the job, if it is a node of a DAG."""
        if "parent" in job.extra:
            log = self._logs[job.extra["parent"]] = job.extra.get("parent_log", "")
            nodes = self._nodes.setdefault((job.family, log), {})
            submitted = job.submitted or 0
            nodes[job.name] = min(submitted, nodes.get(job.name, submitted))

    def nodes_log(self, manager: Job) -> str:
        """Return the path of the event log that all nodes of this DAGMan job write to."""
        return self._logs.get(manager.batch) or dag_file(manager.event_log, ".nodes.log") or ""

    def new_node(self, manager: Job, id: str, name: str, submitted: float) -> Job:
        """Return the record of a node that is known only from its submit event."""
        log = self.nodes_log(manager)
        node = replace(
            _waiting_beside(manager, id),
            name=name,
            origin=node_origin(manager.family, log, name, int(id.partition(".")[2])),
            submitted=submitted,
            event_log=log,
            extra={"parent": manager.batch, "parent_log": log},
        )
        self.note(node)
        return node

    def records(self, manager: Job, jobs: Sequence[Job]) -> list[Job]:
        """Return the DAGMan job, and one placeholder for all the nodes that it has yet to submit.

        `jobs` includes the DAG's queued nodes. If DAGMan ended early, only its job is returned,
        with the nodes that never ran as its `count`. Resuming the DAG replaces that job.
        """
        total = int(manager.extra["nodes_total"])
        # A copy, since another thread may be noting nodes.
        seen = list(self._nodes.get((manager.family, self.nodes_log(manager)), {}).values())
        counted_at = int(manager.extra["nodes_counted_at"])
        since = sum(submitted > counted_at for submitted in seen)
        by_own_count = int(manager.extra["nodes_unsubmitted"]) - since
        future = max(0, min(total - len(seen), by_own_count))
        own = 0 if seen or future or manager.batch != manager.family else 1
        managing = replace(manager, count=own, summary=manager.summary or "manages the DAG")
        if manager.state is State.COMPLETED or not future:
            return [managing]
        if not manager.active:
            cause = Cause.DEPENDENCY if manager.state is State.FAILED else None
            summary = f"{plural(future, 'node')} never ran"
            return [replace(manager, count=future, cause=cause, summary=summary)]
        nodes = [j for j in jobs if j.active and j.extra.get("parent") == manager.batch]
        blocked = bool(nodes) and all(node.broken for node in nodes)
        rest = replace(
            _waiting_beside(manager, f"{manager.batch}.{REST}"),
            state=State.HELD if manager.state is State.HELD else State.PENDING,
            native_state="Unsubmitted",
            spans=(range(total - future, total),),
            count=future,
            cause=Cause.DEPENDENCY if blocked and manager.state is not State.HELD else None,
            summary="wait for a held node" if blocked else "wait for earlier nodes",
            workdir=manager.workdir,
        )
        return [managing, rest]
