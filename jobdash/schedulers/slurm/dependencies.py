"""Reading Slurm's dependencies: what each job waits for, and which can never start.

Slurm marks only the first job behind a failure. The jobs behind that one merely seem to wait.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from jobdash.model.copying import changed
from jobdash.model.job import Cause, Job, State

SINGLETON = "singleton(unfulfilled)"
_CONDITION = re.compile(r"(after\w*):(\d+)(?:_(\*|\d+))?(?:\+\d+)?\((failed|unfulfilled)\)")


class Root(NamedTuple):
    """The job to blame when another job's dependencies can never be met."""

    id: str
    trouble: str
    """What is wrong with the root job, such as `did not succeed`."""
    through: str | None = None
    """The job that the blocked one waits for directly, if that is not the root."""

    def mark(self, job: Job) -> Job:
        """Return the job with this root as the reason why it can never start."""
        summary = f"needs {self.id}, which {self.trouble}"
        return replace(job, cause=Cause.DEPENDENCY, summary=summary)


class Condition(NamedTuple):
    """One term of a dependency, such as `afterok:7_3`. A term that is met is not listed."""

    kind: str
    id: str
    failed: bool

    def id_for(self, task: int | None) -> str:
        """Return the id that an array's `task` waits for. Under aftercorr, each has its own."""
        paired = self.kind == "aftercorr" and task is not None and "_" not in self.id
        return f"{self.id}_{task}" if paired else self.id


def roots(queue: Sequence[Job]) -> dict[str, Root]:
    """Map the id of each job whose dependencies can never be met to the job to blame."""
    stuck = [job for job in queue if job.cause and job.state is State.PENDING]
    if not stuck:
        return {}
    behind: defaultdict[str, list[Job]] = defaultdict(list)
    for job in queue:
        if job.reason == "Dependency":
            for condition in conditions(job):
                behind[condition.id].append(job)
    found = {job.id: root for job in stuck if (root := own_root(job))}
    blocking: dict[str, Root] = {}
    for job in stuck:  # It grows as the chains are followed.
        root = found.get(job.id) or Root(job.id, "cannot start")
        for id in {job.id, job.batch}:
            blocking.setdefault(id, root)
            for next_job in behind.pop(id, ()):
                if next_job.id not in found and _is_stranded(next_job, blocking):
                    found[next_job.id] = root._replace(through=None if id == root.id else id)
                    stuck.append(next_job)
    return found


def own_root(job: Job) -> Root | None:
    """Return the direct dependency that Slurm marks as failed for this job, if any."""
    failed = next((each for each in conditions(job) if each.failed), None)
    if not failed or job.reason != "DependencyNeverSatisfied":
        return None
    return Root(failed.id, "did not fail" if failed.kind == "afternotok" else "did not succeed")


def awaited(job: Job) -> list[str]:
    """Return the ids of the jobs that this one still depends on."""
    return list(dict.fromkeys(each.id for each in conditions(job)))


@lru_cache(maxsize=1024)
def ids_in(dependency: str, task: int | None) -> tuple[str, ...]:
    """Return `Job.after` for a job, or an array's `task`, with a dependency as squeue prints it."""
    return tuple(dict.fromkeys(each.id_for(task) for each in _parse(dependency)))


def with_singletons(queue: list[Job], known: Mapping[str, Job]) -> list[Job]:
    """Make each `singleton` job wait for the job of its name that is ahead of it.

    Slurm does not say which that is. It starts such jobs in the order of their ids.
    """
    namesakes: dict[tuple[str, str], dict[str, list[Job]]] = {
        (job.user, job.name): {} for job in queue if is_singleton(job)
    }
    for job in queue:
        if job.active and (batches := namesakes.get((job.user, job.name))) is not None:
            batches.setdefault(job.batch, []).append(job)
    ahead: dict[str, str] = {}
    for batches in namesakes.values():
        started = {id for id, jobs in batches.items() if any(job.started for job in jobs)}
        order = sorted(batches, key=lambda id: (id not in started, int(id)))
        ahead.update(zip(order[1:], order, strict=False))
    return [
        changed(job, after=(*job.after, id)).or_equal_in(known)
        if (id := ahead.get(job.batch)) and is_singleton(job) and id not in job.after
        else job
        for job in queue
    ]


def needs_only_one(job: Job) -> bool:
    """Tell whether the job's conditions are joined by `?`, so that any one of them will do."""
    return "?" in job.extra.get("dependency", "")


def is_singleton(job: Job) -> bool:
    return job.active and SINGLETON in job.extra.get("dependency", "")


def conditions(job: Job) -> tuple[Condition, ...]:
    return _parse(job.extra.get("dependency", ""))


@lru_cache(maxsize=1024)
def _parse(dependency: str) -> tuple[Condition, ...]:
    return tuple(
        Condition(kind, f"{batch}_{task}" if task.isdecimal() else batch, state == "failed")
        for kind, batch, task, state in _CONDITION.findall(dependency)
    )


def _is_stranded(job: Job, blocking: dict[str, Root]) -> bool:
    """Tell whether the `blocking` jobs keep this job from ever starting."""
    # Under aftercorr, other tasks may go on.
    dead = [
        each.failed or (each.id in blocking and each.kind != "aftercorr")
        for each in conditions(job)
    ]
    return all(dead) if needs_only_one(job) else any(dead)
