"""Making the jobs that depended on a failed job depend on its restart instead.

Slurm never looks again at a dependency that has failed, not even after a requeue of the same id.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from jobdash.errors import UnreachableError
from jobdash.model.actions import Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.model.spans import indices_in
from jobdash.schedulers.slurm import control
from jobdash.schedulers.slurm.awaiting import MOST_NAMED
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.ids import id_of, narrowed, offset_of
from jobdash.schedulers.slurm.queue import SlurmQueue

_TERM = re.compile(r"([a-z]+)(?::([\d_+]+?)(?:_\*)?)?(?:\((\w+)\))?")
_NEEDS_SUCCESS = ("afterok", "aftercorr")

_Work = tuple[str, int | None]
"""Identifies a job or task across restarts: (original job or array id, task index or None)."""


class Term(NamedTuple):
    """One condition of a dependency, such as `afterok:12_3(failed)`."""

    kind: str
    target: str
    failed: bool

    @property
    def batch(self) -> str:
        return re.split("[_+]", self.target)[0]

    def __str__(self) -> str:
        return f"{self.kind}:{self.target}" if self.target else self.kind


def parse_terms(dependency: str) -> list[Term]:
    """Parse a dependency as squeue prints it. Return no terms if any cannot be read."""
    matches = [_TERM.fullmatch(part) for part in re.split("[,?]", dependency)]
    if not all(matches):
        return []
    return [Term(m[1], m[2] or "", m[3] == "failed") for m in matches if m]


async def repoint(commands: SlurmCommands, restarted: Sequence[Job]) -> str:
    """Make jobs that depend on the `restarted` ones wait for the new attempts.

    Return a warning, or "" if all went well. A dependent job stays blocked until every job that it
    needs has succeeded or been restarted.
    """
    try:
        stuck = await _repoint(commands, restarted)
    except UnreachableError as error:
        return f"Jobs that depend on it may still be blocked. {error}"
    if not stuck:
        return ""
    return (
        f"{', '.join(stuck[:5])} could not be made to wait for the new attempt. "
        "Use `jobdash edit` with --after."
    )


async def _repoint(commands: SlurmCommands, restarted: Sequence[Job]) -> list[str]:
    """Update the dependencies, and return the ids of the jobs for which that failed."""
    records = SlurmQueue(commands)
    queue = await records.current()
    unstarted = [job for job in queue if job.active and job.started is None]
    waiting = group_by(unstarted, lambda job: job.extra.get("dependency", ""))
    waiting.pop("", None)
    families = {job.family for job in restarted}
    related = families | {job.batch for job in (*restarted, *queue) if job.family in families}
    parsed = list(map(parse_terms, waiting))
    terms = [term for some in parsed for term in some]
    # Once a term has failed, Slurm leaves the others as they were, though their jobs end.
    blocked = (term for some in parsed if any(term.failed for term in some) for term in some)
    named = {term.batch for term in blocked if term.target}
    named |= {term.batch for term in terms if term.batch in related}
    if not named:
        return []

    parents = await records.lookup(sorted(named))
    since = min((job.submitted for job in parents if job.submitted), default=commands.shell.now())
    tagged = [job for job in (*await records.history(since), *queue) if job.tag]
    had_failures = {job.batch for job in restarted} | {term.batch for term in terms if term.failed}
    attempts = Attempts([*restarted, *tagged, *parents], had_failures)
    again = {work for job in restarted for work in _work_of(job)}
    stuck = []
    for dependency, jobs in waiting.items():
        for some, wanted in _changes(dependency, jobs, attempts, again):
            if wanted.count(":") > MOST_NAMED:
                stuck += [job.id for job in some]
                continue
            outcomes = await control.update(commands, some, [f"Dependency={wanted}"])
            stuck += [each.job.id for each in outcomes if each.result is Result.REFUSED]
    return stuck


class Attempts:
    """Maps the job ids in a dependency to the latest attempts at those jobs or array tasks."""

    def __init__(self, jobs: Iterable[Job], had_failures: Collection[str]) -> None:
        """Index each job's newest attempt. `had_failures` lists arrays with a failed task."""
        self._had_failures = had_failures
        self._latest: dict[_Work, Job] = {}
        self._named: defaultdict[str, set[_Work]] = defaultdict(set)
        for job in sorted(jobs, key=lambda job: (int(job.batch), job.queued)):
            for work in _work_of(job):
                self._latest[work] = job
                self._named[job.batch].add(work)
                if work[1] is not None:
                    self._named[f"{job.batch}_{work[1] - offset_of(job)}"].add(work)

    def work_of(self, target: str) -> set[_Work]:
        """Return the job or array tasks that a job id in a dependency stands for."""
        return self._named.get(target, set())

    def awaited(self, target: str) -> tuple[list[str], bool]:
        """Return (the job ids to wait for in place of `target`, whether all can still succeed)."""
        wanted = self.work_of(target)
        active: defaultdict[str, list[str]] = defaultdict(list)
        for work in sorted(wanted, key=lambda work: work[1] or 0):
            job = self._latest[work]
            if job.active and job.spans and work[1] is not None:
                active[job.batch].append(f"{job.batch}_{work[1] - offset_of(job)}")
            elif job.active:
                active[job.batch].append(job.id if "_" in job.id else job.batch)
        ids = [
            name
            for batch, names in active.items()
            for name in ([batch] if self._can_stand_for(batch, wanted) else names)
        ]
        return ids, bool(wanted) and all(_on_course(self._latest[work]) for work in wanted)

    def _can_stand_for(self, batch: str, wanted: set[_Work]) -> bool:
        """Tell whether a dependency can name the array `batch`, instead of the `wanted` tasks.

        Once a task has failed, Slurm treats its array as failed, even if a requeue succeeds.
        """
        own = self._named[batch]
        latest = [self._latest[work] for work in own]
        return (
            own <= wanted
            and batch not in self._had_failures
            and len({job.submitted for job in latest}) == 1
            and all(job.batch == batch and _on_course(job) for job in latest)
        )


def _on_course(job: Job) -> bool:
    """Tell whether the job has succeeded, or still may."""
    return job.active or job.state is State.COMPLETED


def _work_of(job: Job) -> list[_Work]:
    indices = indices_in(job.spans) if job.spans else [job.index]
    return [(job.family, index) for index in indices]


def _changes(
    dependency: str, jobs: list[Job], attempts: Attempts, again: set[_Work]
) -> Iterator[tuple[list[Job], str]]:
    """Yield (some of `jobs`, their new dependency), if `dependency` names a restarted job.

    `again` holds the restarted jobs and tasks. With `aftercorr`, each task is yielded separately.
    """
    terms = parse_terms(dependency)
    affected = [term for term in terms if attempts.work_of(term.target) & again]
    either = "?" in dependency
    if not any(term.kind == "aftercorr" for term in affected):
        if (wanted := rewritten(terms, affected, attempts, either)) is not None:
            yield jobs, wanted
        return
    # Each task waits for the task with the same number.
    for job in jobs:
        for task in sorted(id_of(job).tasks):
            own = [
                Term("afterok", f"{term.batch}_{task}", term.failed)
                if term.kind == "aftercorr"
                else term
                for term in terms
            ]
            affected = [term for term in own if attempts.work_of(term.target) & again]
            if (wanted := rewritten(own, affected, attempts, either)) is not None:
                yield [narrowed(job, [task])], wanted


def rewritten(
    terms: Sequence[Term], affected: Sequence[Term], attempts: Attempts, either: bool
) -> str | None:
    """Return the dependency with the latest attempts' ids, or None to keep the old dependency.

    `affected` are the terms that name a restarted job. `either` joins terms by OR (`?`), not AND.
    """
    if not any(term.kind in (*_NEEDS_SUCCESS, "afterany") for term in affected):
        return None
    parts: list[str] = []
    for term in terms:
        ids, rest_succeeded = attempts.awaited(term.target)
        # Slurm refuses a dependency on a job that it has forgotten.
        has_ended = not (either or ids) and attempts.work_of(term.target)
        # An earlier restart left its job's term as it was, if others still blocked the dependant.
        has_moved = any(id.partition("_")[0] != term.batch for id in ids)
        is_outdated = term in affected or has_ended or has_moved
        is_stale = term.kind in ("afterok", "afterany") and is_outdated
        if not (term.failed or is_stale):
            parts.append(str(term))
            continue
        if term.kind != "afterany" and not (term.kind == "afterok" and rest_succeeded):
            if either:
                continue
            return None
        if either and len(ids) != 1:
            return None if ids else ""
        parts += [f"{term.kind}:{name}" for name in ids]
    if either and not parts:
        return None
    return ("?" if either else ",").join(dict.fromkeys(parts))
