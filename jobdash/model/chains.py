"""Chains of jobs: which jobs wait for which, as `Job.after` tells."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import TypeVar

from jobdash.model.job import Job, Selection, State
from jobdash.model.text import list_some

_TASK = re.compile(r"(.+)[_.](\d+)")
_NEEDS = re.compile(r"needs ([^ ,]+)(.*)")
_Key = TypeVar("_Key", bound=Hashable)


class Fate(Enum):
    """What becomes of a waiting job when a job that it waits for is cancelled or restarted."""

    STRANDED = "Could then never start"
    MAY_START = "May then start without it, as the scheduler forgets a task that never started"
    IF_AFTER_LOOP = "Goes on without it if submitted after the whole loop, and else can never start"
    STARTS = "Would then be free to start"
    GOES_ON = "Would still start, after the rest of what it waits for"
    FOLLOWS = "Will wait for the new attempt"
    STAYS_BLOCKED = "Cannot start until the other failed or cancelled jobs are restarted too"


class Chains:
    """The links among one cluster's jobs. With no links, it costs one pass over the jobs."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.waiting = [job for job in jobs if job.after and job.active]
        """The jobs that wait for another."""
        self._waiters: defaultdict[str, list[Job]] = defaultdict(list)
        self._tasks_named: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By batch, the ids and numbers of the single tasks that are waited for."""
        self._named: defaultdict[str, list[Job]] = defaultdict(list)
        for job in self.waiting:
            for id in job.after:
                self._waiters[id].append(job)
        for id in self._waiters:
            if match := _TASK.fullmatch(id):
                self._tasks_named[match[1]][id] = int(match[2])
        batches = self._waiters.keys() | self._tasks_named.keys()
        for job in jobs if batches else ():
            if job.batch in batches or job.id in batches:
                for id in self.ids_of(job):
                    self._named[id].append(job)

    def ids_of(self, job: Job) -> Iterator[str]:
        """Yield the ids by which others wait for this job: its own, its array's or its tasks'."""
        yield from (id for id in dict.fromkeys((job.id, job.batch)) if id in self._waiters)
        if job.spans:
            offset = job.tag.offset if job.tag else 0
            for id, task in self._tasks_named.get(job.batch, {}).items():
                if any(task + offset in span for span in job.spans):
                    yield id

    def named(self, id: str) -> list[Job]:
        """Return the jobs that an id in some `Job.after` stands for, as far as they are known."""
        return self._named.get(id, [])

    def awaited_by(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the jobs that these wait for directly."""
        ids = dict.fromkeys(id for job in jobs if job.active for id in job.after)
        return _each_once(job for id in ids for job in self.named(id))

    def waiting_for(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the jobs that wait for any of these directly."""
        ids = dict.fromkeys(id for job in jobs for id in self.ids_of(job))
        return _each_once(job for id in ids for job in self._waiters[id])

    def dependants(self, jobs: Collection[Job]) -> list[Job]:
        """Return the other jobs that wait for these, directly or through others, nearest first."""
        seen = {job.id for job in jobs}
        found: list[Job] = []
        while jobs := [job for job in self.waiting_for(jobs) if job.id not in seen]:
            seen.update(job.id for job in jobs)
            found += jobs
        return found

    def describe_wait(self, job: Job) -> str | None:
        """Say what a pending job waits for, like `after solve`, or which run it needs in vain."""
        if not job.after or job.state is not State.PENDING:
            return None
        if job.cause:
            root = _NEEDS.match(job.summary or "")
            run = root and next((each.run for each in self.named(root[1])), None)
            return f"needs {run}{root[2]}" if root and run else None
        names = []
        for id in job.after:
            if not (named := self.named(id)):
                names.append(id)
            elif (other := named[0]).family == job.family:
                names.append("its other tasks")
            elif (name := name_of_link(other)) == name_of_link(job):
                names.append(f"{name} ({other.family})")
            else:
                names.append(name)
        return f"after {list_some(list(dict.fromkeys(names)))}"

    def links(self) -> Iterator[tuple[Job, Job]]:
        """Yield (a waiting job, a job that it waits for), with one job for a whole array."""
        for id, waiters in self._waiters.items():
            for awaited in self.named(id)[:1]:
                yield from ((job, awaited) for job in waiters)

    def between_families(self) -> dict[str, set[str]]:
        """Map each waiting job, array or run (`Job.family`) to the others that it waits for."""
        awaits: dict[str, set[str]] = {}
        for job, awaited in self.links():
            if job.family != awaited.family:
                awaits.setdefault(job.family, set()).add(awaited.family)
        return awaits

    def families_around(self, families: Collection[str]) -> set[str]:
        """Return these families, all that they wait for, and all that wait for them."""
        awaits = self.between_families()
        return _reachable(families, awaits) | _reachable(families, _inverted(awaits))


def name_of_link(job: Job) -> str:
    """Return the name by which a chain shows a job, or its whole array or run."""
    return job.run or (job.title if job.stage else job.name) or job.family


def in_chain_order(keys: Sequence[_Key], awaits: Mapping[_Key, Collection[_Key]]) -> list[_Key]:
    """Move each key to just below the last of those that it `awaits`. The rest keep their order."""
    present = set(keys)
    unmet = {key: left for key in keys if (left := present.intersection(awaits.get(key, ())))}
    behind = _inverted(unmet)
    ordered = []
    stack = [key for key in reversed(keys) if key not in unmet]
    while stack:
        ordered.append(key := stack.pop())
        for waiter in reversed(behind.get(key, ())):
            unmet[waiter].remove(key)
            if not unmet[waiter]:
                stack.append(waiter)
    # Two arrays can wait for each other's tasks.
    return ordered + [key for key, left in unmet.items() if left]


def _inverted(awaits: Mapping[_Key, Collection[_Key]]) -> dict[_Key, list[_Key]]:
    behind: dict[_Key, list[_Key]] = {}
    for key, others in awaits.items():
        for other in others:
            behind.setdefault(other, []).append(key)
    return behind


def _reachable(start: Iterable[str], steps: Mapping[str, Collection[str]]) -> set[str]:
    found, new = set(), set(start)
    while new:
        found |= new
        new = {other for key in new for other in steps.get(key, ())} - found
    return found


def _each_once(jobs: Iterable[Job]) -> list[Job]:
    return list({job.id: job for job in jobs}.values())


def named_whole(selections: Iterable[Selection]) -> set[str]:
    """Return the ids of the arrays, runs and series that these refs name as a whole.

    To cancel one of those is to give it up, whereas a cancel of its tasks only thins it out.
    """
    ids = set()
    for each in selections:
        families = {job.family for job in each.jobs}
        if each.id in families or (each.id.startswith("@") and "/" not in each.id):
            ids |= {each.id, *families}
    return ids
