"""The limit on how many tasks of an array or a run may run at once: reading and changing it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError, UsageError
from jobdash.model.actions import Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State

_Array = list[Job]


def _lanes(jobs: Iterable[Job]) -> list[list[_Array]]:
    """Sort the active jobs' arrays into lanes, which run side by side and so share the limit.

    A run too large for one array has several in one lane, each waiting for the one before.
    """
    arrays = group_by((job for job in jobs if job.active and job.count), lambda job: job.batch)
    lane_of: dict[str, list[_Array]] = {}
    lanes: list[list[_Array]] = []
    for batch in sorted(arrays, key=lambda batch: (len(batch), batch)):
        before = (lane_of[id] for job in arrays[batch] for id in job.after if id in lane_of)
        if (lane := next(before, None)) is None:
            lanes.append(lane := [])
        lane.append(arrays[batch])
        lane_of[batch] = lane
    return lanes


def _total(limits: Sequence[int | None]) -> int | None:
    return sum(filter(None, limits)) if limits and all(limits) else None


def listed_limit(jobs: Sequence[Job]) -> int | None:
    """Return the limit of a group's jobs, if their records show it."""
    if not any(job.max_running for job in jobs):
        return None
    return _total([max(job.max_running or 0 for job in lane[0]) for lane in _lanes(jobs)])


async def read_limit(context: ClusterContext, jobs: Sequence[Job]) -> int | None:
    """Return the limit of a job's array or of a group, asking the scheduler if need be."""
    if len({job.family for job in jobs}) > 1:
        return None
    return _total([await context.scheduler.control.max_running(lane[0]) for lane in _lanes(jobs)])


async def set_limit(context: ClusterContext, jobs: Sequence[Job], most: int) -> list[Outcome]:
    """Limit one array or run, given all its jobs. 0 lifts the limit. Running tasks go on."""
    active = [job for job in jobs if job.active]
    if sum(job.count for job in jobs) < 2:
        why = "only an array or a run of several jobs can have a limit"
        return [Outcome(job, Result.REFUSED, why) for job in active]
    lanes = [lane for lane in _lanes(active) if any(map(_has_waiting, lane))]
    if not lanes:
        return [Outcome(job, Result.SKIPPED, "no task waits to start") for job in active]
    if 0 < most < len(lanes):
        raise UsageError(
            f"{context.name}:{jobs[0].family} has {len(lanes)} arrays that wait side by side, and "
            f"each needs a share of the limit. Raise --max-running to {len(lanes)}."
        )
    outcomes = []
    for number, lane in enumerate(lanes):
        share = most and (most + number) // len(lanes)
        for array in filter(_is_throttled, lane):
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
