"""Noticing that a group's failures ran on the same node, and its successes elsewhere."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jobdash.features.why.findings import Bucket
from jobdash.model.job import Cause, Job, State
from jobdash.model.nodes import node_names
from jobdash.model.text import plural

_FEWEST_TASKS = 2
"""One failure, or one success to compare with, would too often be chance."""
_MOST_NODES = 3
_FEWEST_FAILURES_ON_EACH_OF_SEVERAL = 3
_NOT_THE_NODES_FAULT = (Cause.OUT_OF_MEMORY, Cause.DEPENDENCY, Cause.PREEMPTED)


class Suspects(NamedTuple):
    """The nodes that may have made tasks fail, and a sentence with the evidence."""

    nodes: tuple[str, ...]
    evidence: str


def find_suspects(jobs: Sequence[Job], buckets: Sequence[Bucket] = ()) -> Suspects | None:
    """Return the nodes that ran all the failures, or all in one bucket, and no completed task."""
    completed = [job for job in jobs if job.state is State.COMPLETED and job.count and job.nodes]
    # The jobs of a pipeline or a DAG do different work, so one's success says little of another.
    are_unlike = any(job.stage or (job.group and job.index is None) for job in jobs)
    if are_unlike or len(completed) < _FEWEST_TASKS:
        return None
    proven = {
        name for nodes in {job.nodes or "" for job in completed} for name in node_names(nodes)
    }
    everything = [job for job in jobs if job.broken and job.count]
    for failed, label in ((everything, ""), *((each.jobs, each.label) for each in buckets)):
        if nodes := _shared_nodes(failed, proven):
            which = f"{len(failed):,} failures" + (f" with {label}" if label else "")
            successes = plural(len(completed), "completed task")
            return Suspects(
                nodes, f"All {which} ran on {' or '.join(nodes)}, and none of the {successes} did."
            )
    return None


def _shared_nodes(failed: Sequence[Job], proven: set[str]) -> tuple[str, ...]:
    """Return a few nodes, none of them `proven`, that account for every one of these failures."""
    if len(failed) < _FEWEST_TASKS or any(job.cause in _NOT_THE_NODES_FAULT for job in failed):
        return ()
    places = [set(node_names(job.nodes or "")) - proven for job in failed]
    counts = Counter(name for place in places for name in place)
    nodes = {name for name, count in counts.items() if count == len(failed)} or {
        name for name, count in counts.items() if count >= _FEWEST_FAILURES_ON_EACH_OF_SEVERAL
    }
    is_explained = len(nodes) <= _MOST_NODES and all(place & nodes for place in places)
    return tuple(sorted(nodes)) if is_explained else ()
