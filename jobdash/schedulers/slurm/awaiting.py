"""Writing the dependency by which a job waits for others to succeed."""

from collections.abc import Sequence

from jobdash.errors import UsageError
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.dependencies import conditions, is_singleton
from jobdash.schedulers.slurm.ids import id_of
from jobdash.schedulers.slurm.queue import SlurmQueue

MOST_NAMED = 2000
"""The most jobs that one dependency names."""


async def ids_to_await(commands: SlurmCommands, jobs: Sequence[Job]) -> list[str]:
    """Return the ids for an `afterok` on these active jobs.

    An array goes by its own id only if all its other tasks have succeeded at their first try.
    """
    ids = list(dict.fromkeys(job.batch for job in jobs if "_" not in job.id))
    arrays = group_by((job for job in jobs if "_" in job.id), lambda job: job.batch)
    records = group_by(await SlurmQueue(commands).lookup(list(arrays)), lambda job: job.batch)
    for batch, some in arrays.items():
        tasks = {task for job in some for task in id_of(job).tasks}
        is_whole = all(
            (job.state is State.COMPLETED or (job.active and id_of(job).tasks <= tasks))
            and job.requeues <= job.continuations
            for job in records.get(batch, ())
        )
        ids += [batch] if is_whole else [f"{batch}_{task}" for task in sorted(tasks)]
    if len(ids) > MOST_NAMED:
        raise UsageError(
            f"Slurm would have to be told each of {len(ids):,} jobs to wait for, and jobdash names "
            f"at most {MOST_NAMED:,}. Try again once fewer are left."
        )
    return ids


def after_ok(ids: Sequence[str]) -> str:
    """Return the dependency on these jobs' success; an empty one for no jobs."""
    return ":".join(["afterok", *ids]) if ids else ""


async def new_dependencies(
    commands: SlurmCommands, jobs: Sequence[Job], awaited: Sequence[Job]
) -> dict[str, list[Job]]:
    """Group waiting jobs by the dependency that makes them wait for the `awaited` instead.

    A job stays a singleton, and a run's array still follows the run's previous one.
    """
    wanted = after_ok(await ids_to_await(commands, awaited)) if awaited else ""
    ahead = {c.id for job in jobs if job.run for c in conditions(job) if c.kind == "afterany"}
    found = await SlurmQueue(commands).lookup(sorted(ahead)) if ahead else []
    family_of = {job.batch: job.family for job in found}

    def dependency(job: Job) -> str:
        own = (f"{c.kind}:{c.id}" for c in conditions(job) if family_of.get(c.id) == job.family)
        return ",".join(filter(None, (wanted, *own, "singleton" if is_singleton(job) else "")))

    return group_by(jobs, dependency)
