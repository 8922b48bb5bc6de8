"""Chains of jobs: which jobs wait for which, as `Job.after` tells."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import Enum

from jobdash.model.job import Job

_TASK = re.compile(r"(.+)[_.](\d+)")


class Fate(Enum):
    """What becomes of a waiting job when a job that it waits for is cancelled."""

    STRANDED = "stranded"
    """It can never start."""
    STARTS = "starts"
    """It has nothing more to wait for."""
    GOES_ON = "goes on"
    """It waits for the rest, and can then start."""


class Chains:
    """The links among one cluster's jobs. With no links, it costs one pass over the jobs."""

    def __init__(self, jobs: Collection[Job]) -> None:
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


def _each_once(jobs: Iterable[Job]) -> list[Job]:
    return list({job.id: job for job in jobs}.values())
