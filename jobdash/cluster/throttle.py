"""The limit on how many tasks of an array or a run may run at once: reading and changing it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError, UsageError
from jobdash.model.actions import Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State

_Array = list[Job]


def _sequences(jobs: Iterable[Job]) -> list[list[_Array]]:
    """Sort the active jobs' arrays into sequences, which run side by side and so share the limit.

    A run too large for one array has several in one sequence, each waiting for the one before.
    """
    arrays = group_by((job for job in jobs if job.active and job.count), lambda job: job.batch)
    sequence_of: dict[str, list[_Array]] = {}
    sequences: list[list[_Array]] = []
    for batch in sorted(arrays, key=lambda batch: (len(batch), batch)):
        before = (sequence_of[id] for job in arrays[batch] for id in job.after if id in sequence_of)
        if (sequence := next(before, None)) is None:
            sequences.append(sequence := [])
        sequence.append(arrays[batch])
        sequence_of[batch] = sequence
    return sequences


def _total(limits: Sequence[int | None]) -> int | None:
    return sum(filter(None, limits)) if limits and all(limits) else None


def listed_limit(jobs: Sequence[Job]) -> int | None:
    """Return the limit of a group's jobs, if their records show it."""
    if not any(job.max_running for job in jobs):
        return None
    return _total(
        [max(job.max_running or 0 for job in sequence[0]) for sequence in _sequences(jobs)]
    )


async def read_limit(context: ClusterContext, jobs: Sequence[Job]) -> int | None:
    """Return the limit of a job's array or of a group, asking the scheduler if need be."""
    if len({job.family for job in jobs}) > 1:
        return None
    return _total(
        [await context.scheduler.control.max_running(sequence[0]) for sequence in _sequences(jobs)]
    )


async def set_limit(context: ClusterContext, jobs: Sequence[Job], most: int) -> list[Outcome]:
    """Limit one array or run, given all its jobs. 0 lifts the limit. Running tasks go on."""
    active = [job for job in jobs if job.active]
    if sum(job.count for job in jobs) < 2:
        why = "only an array or a run of several jobs can have a limit"
        return [Outcome(job, Result.REFUSED, why) for job in active]
    sequences = [sequence for sequence in _sequences(active) if any(map(_has_waiting, sequence))]
    if not sequences:
        return [Outcome(job, Result.SKIPPED, "no task waits to start") for job in active]
    if 0 < most < len(sequences):
        raise UsageError(
            f"{context.name}:{jobs[0].family} has {len(sequences)} arrays that wait side by side, "
            f"and each needs a share of the limit. Raise --max-running to {len(sequences)}."
        )
    outcomes = []
    for number, sequence in enumerate(sequences):
        share = most and (most + number) // len(sequences)
        for array in filter(_is_throttled, sequence):
            outcomes += await context.scheduler.control.set_max_running(array, share)
    said = f"at most {most:,} at a time" if most else "any number at a time"
    if jobs[0].run and any(each.result is Result.DONE for each in outcomes):
        try:
            await _keep_for_restarts(context, jobs[0], most)
        except JobdashError as error:
            said += f", but a restart would have the old limit. {error}"
    return [
        replace(each, message="; ".join(filter(None, (said, each.message))))
        if each.result is Result.DONE
        else each
        for each in outcomes
    ]


def _has_waiting(array: _Array) -> bool:
    return any(job.state in (State.PENDING, State.HELD) for job in array)


def _is_throttled(array: _Array) -> bool:
    """Tell whether a limit applies. A plain job, such as one that collects results, has none."""
    return array[0].id != array[0].batch


async def _keep_for_restarts(context: ClusterContext, job: Job, most: int) -> None:
    """Write the limit into the manifest of the job's run, from which a restart takes it."""
    # `ls` loads only what it needs: see the rule on speed in docs/architecture.md.
    from jobdash.cluster.run_folders.folders import RunFolders

    await RunFolders(context).change_manifest(job, max_running=most or None)
