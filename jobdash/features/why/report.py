"""What a job or group used, and what to ask for next time."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev
from typing import TypeVar

from jobdash.cluster.attempts import describe_requeues, runs_before
from jobdash.cluster.cluster import Cluster
from jobdash.model.job import Cause, Job, Selection, State
from jobdash.model.resources import GpuLoad, Resources, Usage
from jobdash.model.units import MIB

_Number = TypeVar("_Number", int, float)
_BINS = 12
_HEADROOM = 1.25


@dataclass(frozen=True, slots=True)
class Spread:
    """The distribution of one quantity, such as run time, over a group's tasks."""

    count: int
    low: float
    mean: float
    deviation: float
    high: float
    histogram: tuple[int, ...]
    """The number of tasks in each of 12 equal bins from `low` to `high`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """The resources that some jobs used in their latest runs. Unmeasured values are None."""

    selection: Selection
    causes: Counter[Cause]
    total: Usage
    """The usage summed over all jobs, except that memory is the highest of any job."""
    memory: Spread | None
    run_time: Spread | None
    read: Spread | None
    written: Spread | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    """Like `memory`, it is only an upper bound if `total.peak_counts_cache`."""
    wall_seconds: float | None
    speed_up: float | None
    next_time: Resources
    """The resources to ask for next time. The memory is for each node."""
    requeued: str | None = None
    all_runs_seconds: float | None = None
    """The run time including the runs before a requeue; None if there were no such runs."""


async def read_report(cluster: Cluster, selection: Selection) -> Report:
    """Ask the scheduler what these jobs used, and sum it up."""
    started = [job for job in selection.jobs if job.started is not None and job.count]
    usage = await cluster.context.scheduler.details.usage(started) if started else {}
    selection = await cluster.with_attempts(selection, requeues=True)
    return build_report(selection, usage, cluster.now())


def build_report(selection: Selection, usage: Mapping[str, Usage], now: float) -> Report:
    """Sum up `usage`, keyed by job id. Where it lacks peak memory or run time, use the `Job`'s."""
    started = [job for job in selection.jobs if job.started is not None and job.count]
    ran = [(job, filled_usage(usage.get(job.id, Usage()), job, now)) for job in started]
    used = [use for _, use in ran]
    starts = [job.started for job in started if job.started]
    starts += (run.started for run in runs_before(selection) if run.continuations and run.started)
    ends = [(job.started or 0) + (use.elapsed_seconds or 0) for job, use in ran]
    wall = max(ends) - min(starts) if starts else None
    run_seconds = _total(use.elapsed_seconds for use in used)
    cpu_efficiency = _ratio(
        (use.cpu_seconds, (use.elapsed_seconds or 0) * (job.cpus or 0)) for job, use in ran
    )
    # The scheduler's own sum also covers a job with no record of each run.
    before = _total(job.earlier_seconds for job in selection.jobs) or _total(
        run.elapsed(now) for run in runs_before(selection)
    )
    in_pieces = sum(job.earlier_seconds or 0 for job in started if job.is_continued)
    counted = (job for job in selection.jobs if job.count and (job.broken or job.started))
    return Report(
        selection=selection,
        causes=Counter(job.cause for job in counted if job.cause),
        total=Usage(
            peak_memory_bytes=max((use.peak_memory_bytes or 0 for use in used), default=0) or None,
            node_peak_bytes=max((use.node_peak_bytes or 0 for use in used), default=0) or None,
            peak_counts_cache=any(use.peak_counts_cache for use in used),
            cpu_seconds=_total(use.cpu_seconds for use in used),
            elapsed_seconds=run_seconds,
            read_bytes=_total(use.read_bytes for use in used),
            written_bytes=_total(use.written_bytes for use in used),
            gpu=_gpu_load(
                (use.gpu, (job.gpus or 0) * (use.elapsed_seconds or 1)) for job, use in ran
            ),
        ),
        memory=_spread(use.peak_memory_bytes for use in used),
        run_time=_spread(use.elapsed_seconds for use in used),
        read=_spread(use.read_bytes for use in used),
        written=_spread(use.written_bytes for use in used),
        cpu_efficiency=cpu_efficiency,
        memory_efficiency=_memory_efficiency(ran),
        wall_seconds=wall,
        speed_up=((run_seconds or 0) + in_pieces) / wall if wall and len(ran) > 1 else None,
        next_time=Resources(
            memory_bytes=_memory_to_ask(ran, selection.earlier),
            time_limit_seconds=_time_to_ask(ran, selection, now),
            cpus=_cpus_to_ask(ran, cpu_efficiency),
        ),
        requeued=describe_requeues(selection),
        all_runs_seconds=None if before is None else before + (run_seconds or 0),
    )


def filled_usage(use: Usage, job: Job, now: float) -> Usage:
    """Return the usage, with the job's own peak memory and run time where it has none."""
    source = use if use.peak_memory_bytes else job
    # The kernel drops the cache before it kills, so a killed job's peak is all its own.
    is_bound = source.peak_counts_cache and job.cause is not Cause.OUT_OF_MEMORY
    return replace(
        use,
        peak_memory_bytes=source.peak_memory_bytes,
        peak_counts_cache=is_bound and bool(source.peak_memory_bytes),
        elapsed_seconds=use.elapsed_seconds or job.elapsed(now),
    )


def _total(values: Iterable[_Number | None]) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    known = [(used, asked) for used, asked in pairs if used is not None and asked]
    return sum(used for used, _ in known) / sum(asked for _, asked in known) if known else None


def _gpu_load(weighted: Iterable[tuple[GpuLoad | None, float]]) -> GpuLoad | None:
    known = [(load, weight) for load, weight in weighted if load]
    mean = _ratio((load.utilization * weight, weight) for load, weight in known)
    if mean is None:
        return None
    memory = max(load.memory_bytes or 0 for load, _ in known) or None
    return GpuLoad(mean, memory, known[0][0].basis)


def _spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    low, high = min(known), max(known)
    bins = Counter(min(_BINS - 1, int((v - low) * _BINS / (high - low or 1))) for v in known)
    histogram = tuple(bins[number] for number in range(_BINS))
    return Spread(len(known), low, fmean(known), pstdev(known), high, histogram)


def _memory_efficiency(ran: Sequence[tuple[Job, Usage]]) -> float | None:
    """Return the share of the memory that was used; None for an upper bound that says nothing."""
    share = _ratio((use.peak_memory_bytes, job.memory_bytes) for job, use in ran)
    is_bound = any(use.peak_counts_cache for _, use in ran)
    return None if is_bound and (share or 0) * _HEADROOM > 1 else share


def _memory_to_ask(ran: Sequence[tuple[Job, Usage]], earlier: Sequence[Job]) -> int | None:
    """Suggest the memory for each node, once a job has completed or has run out of memory."""
    short = [(job, use) for job, use in ran if job.cause is Cause.OUT_OF_MEMORY]
    if not (short or any(_succeeded(job) and use.peak_memory_bytes for job, use in ran)):
        return None
    if not all(job.memory_bytes or use.peak_memory_bytes for job, use in short):
        return None  # Any amount might be less than that job was killed at.
    needs = [_round_memory(2 * (job.node_memory_bytes or 0)) for job, _ in short]
    for job, use in ran:
        # Where nothing says how a job's memory was spread, any one node may have had it all.
        need = _round_memory(_HEADROOM * (use.node_peak_bytes or use.peak_memory_bytes or 0))
        # Cache grows into any memory that is free, so it is no reason to ask for more.
        enough = job.node_memory_bytes if use.peak_counts_cache else None
        needs.append(min(need, enough or need))
        if job.is_continued:  # The peak is that of its last piece, which may have done little.
            needs.append(job.node_memory_bytes or 0)
    latest = max(job.node_memory_bytes or 0 for job, _ in ran)
    for job in earlier:
        if job.cause is Cause.OUT_OF_MEMORY:
            peak = job.peak_memory_bytes if (job.node_count or 1) == 1 else None
            killed_at = peak or job.node_memory_bytes or 0
            need = _round_memory(_HEADROOM * killed_at)
            needs.append(min(need, latest) if latest >= killed_at else need)
    return max(needs) or None


def _time_to_ask(ran: Sequence[tuple[Job, Usage]], selection: Selection, now: float) -> int | None:
    """Suggest a time limit, once a job has completed or has run out of time."""
    # The last run of a job that was requeued may have done only the rest of the work.
    resumed = {
        run.id
        for run in runs_before(selection)
        if run.state is State.CANCELLED or run.cause in (Cause.PREEMPTED, Cause.NODE_FAILURE)
    }
    partial = any(j.id in resumed and j.state in (State.COMPLETED, State.RUNNING) for j, _ in ran)
    needs = [
        2 * (job.time_limit_seconds or use.elapsed_seconds or 0)
        for job, use in ran
        if job.cause is Cause.TIMEOUT and not job.continuations
    ]
    if not needs and (partial or not any(_succeeded(job) for job, _ in ran)):
        return None
    # However a run has ended, or will, its work takes at least as long as it has had.
    had = [use.elapsed_seconds for _, use in ran] + [job.elapsed(now) for job in selection.earlier]
    most = max(*needs, *(_HEADROOM * (seconds or 0) for seconds in had), 1)
    return _round_up(most, 900 if most > 3600 else 60)


def _cpus_to_ask(ran: Sequence[tuple[Job, Usage]], efficiency: float | None) -> int | None:
    """Suggest fewer CPUs, if the jobs left some idle."""
    cpus = max((job.cpus or 1 for job, _ in ran if _succeeded(job)), default=1)
    busy = cpus if efficiency is None else max(1, math.ceil(cpus * _HEADROOM * efficiency))
    return busy if busy < cpus else None


def _succeeded(job: Job) -> bool:
    return job.state is State.COMPLETED and not job.cause


def _round_memory(size: float) -> int:
    return _round_up(size, 1024 * MIB if size > 2**31 else 64 * MIB)


def _round_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step
