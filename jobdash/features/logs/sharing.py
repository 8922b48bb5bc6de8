"""Noticing that several jobs wrote to one log, whose figures then are not any one job's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jobdash.model.job import Job


def with_own_logs(jobs: Sequence[Job], known: Iterable[Job]) -> list[Job]:
    """Return the jobs that have a log of their own, each with only such logs.

    A file is a job's own if every other job that wrote to it had ended before this one started.
    `known` are the cluster's other jobs.
    """
    writers: dict[str | None, dict[str, Job]] = {
        path: {} for job in jobs for path in (job.stdout, job.stderr)
    }
    for job in (*known, *jobs):
        for path in (job.stdout, job.stderr):
            if path and path in writers and job.started and job.count:
                writers[path][job.origin] = job

    def is_own(job: Job, path: str | None) -> bool:
        others = (other for other in writers[path].values() if other.origin != job.origin)
        return all(other.last_seen <= (job.started or 0) for other in others)

    kept = []
    for job in jobs:
        own = [path for path in (job.stdout, job.stderr) if is_own(job, path)]
        if own:
            kept.append(job if own[1:] else replace(job, stdout=own[0], stderr=own[0]))
    return kept
