"""What the rows of a job's steps, from sacct or sstat, say about its use of resources.

Slurm grants memory, and enforces it, node by node. It has GPU figures only where the site has it
ask the driver.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from jobdash.model.job import Job
from jobdash.model.resources import Usage, explains_kill
from jobdash.model.units import format_size
from jobdash.model.words import VISITED
from jobdash.schedulers.slurm import formats
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.ids import STEP_PREFIX

Row = Mapping[str, str]
GpuSums = tuple[int, int]
"""The GPU load in percent and the bytes of GPU memory, each summed over the cards."""

TOTALS = "TRESUsageInTot"
_KILLED = (9, 137)
_VISITS = {
    f"{STEP_PREFIX}shell": "shell",
    f"{STEP_PREFIX}exec": "exec",
    f"{STEP_PREFIX}ssh": "ssh-config",
}
"""The steps in which the user runs things, each with the command that leads to it."""
_WIND_DOWN_SECONDS = 30
"""How long a step may take to end after one of its processes was killed."""
_GPU_SUMS_RIGHT_SINCE, _EVERY_CARD_SINCE = (23, 2, 3), (24, 5, 1)


def usage(steps: Sequence[Row], nodes: int, cpu: float | None, elapsed: float | None) -> Usage:
    """Return a job's usage, given its steps, its number of nodes and its times in seconds."""
    fullest = [_on_fullest_node(step, nodes) for step in steps] if nodes != 1 else []
    return Usage(
        peak_memory_bytes=peak_memory(steps),
        node_peak_bytes=max(fullest, default=0) or None,
        peak_counts_cache=counts_cache(steps),
        cpu_seconds=cpu,
        elapsed_seconds=elapsed,
        read_bytes=total_size(steps, "fs/disk"),
        written_bytes=total_size(steps, "fs/disk", "TRESUsageOutTot"),
    )


def total_size(steps: Sequence[Row], resource: str, column: str = TOTALS) -> int | None:
    """Return the bytes of a resource, summed over the steps; None if no step reports it."""
    sizes = [formats.size(formats.trackables(step[column]).get(resource, "")) for step in steps]
    known = [size for size in sizes if size is not None]
    return sum(known) if known else None


def cpu_seconds(steps: Sequence[Row]) -> float | None:
    """Return the CPU time, summed over the steps; None if no step reports it."""
    times = [formats.duration(formats.trackables(step[TOTALS]).get("cpu", "")) for step in steps]
    known = [seconds for seconds in times if seconds is not None]
    return sum(known) if known else None


def peak_memory(steps: Sequence[Row]) -> int | None:
    """Return the memory of the largest step, summed over its tasks."""
    return max(map(_step_memory, steps), default=0) or None


def counts_cache(steps: Sequence[Row]) -> bool:
    """Tell whether the largest step's memory is its cgroup's total, which counts file cache.

    `jobacct_gather/cgroup` reports that total from 23.11 with cgroup v2, and from 24.11 with v1.
    It shows in the record, from 23.11.4: the "resident" memory exceeds the virtual size, which is
    0 with v2 and a mere sample with v1. The memory of processes never does.
    """
    if not steps:
        return False
    step = max(steps, key=_step_memory)
    sizes = total_size([step], "vmem"), formats.size(step.get("MaxVMSize", ""))
    virtual = max((size for size in sizes if size is not None), default=math.inf)
    return virtual < _step_memory(step)


def missed_peak(job: Row, steps: Sequence[Row]) -> bool:
    """Tell whether a step ran out of memory although no sample came near its limit."""
    limits = [_limit_of(job, step) for step in steps if _ran_out(job, step)]
    if not limits:
        return False
    nodes = formats.node_count(job["AllocTRES"])
    return not explains_kill(max(_on_fullest_node(step, nodes) for step in steps), min(limits))


def memory_shortage(job: Row, steps: Sequence[Row], ours: Sequence[Row] = ()) -> str | None:
    """Say in a few words which step ran out of memory, if one did, however the job ended.

    `ours` are the steps that jobdash started in the job.
    """
    short = {step["JobID"].partition(".")[2]: step for step in steps if _ran_out(job, step)}
    if not short:
        return None
    # The batch and extern steps share the blame for whichever step they started.
    number = next(filter(str.isdecimal, short), None)
    if number is None:
        return f"a process ran out of memory{_visit_at_end(short.values(), ours)}"
    step, nodes = short[number], formats.node_count(job["AllocTRES"])
    own, whole = _limit_per_node(step), _limit_per_node(job)
    lacked = f"its own {format_size(own)}" if 0 < own < whole else "memory"
    used = _on_fullest_node(step, nodes)
    telling = nodes > 1 and used and explains_kill(used, _limit_of(job, step))
    where = f", with {format_size(used)} on one node" if telling else ""
    when = _visit_at_end([step], ours)
    return f"step {number} ({step['JobName']}) ran out of {lacked}{where}{when}"


def _visit_at_end(killed: Iterable[Row], ours: Sequence[Row]) -> str:
    """Return a clause that names the `shell` or `exec` that ran as one of these steps ended."""
    for step, visit in product(killed, (each for each in ours if each["JobName"] in _VISITS)):
        came, left = (formats.number(visit[key]) or math.inf for key in ("Start", "End"))
        if came <= (formats.number(step["End"]) or 0) <= left + _WIND_DOWN_SECONDS:
            return f", {VISITED}{_VISITS[visit['JobName']]}` ran in the job"
    return ""


def _ran_out(job: Row, step: Row) -> bool:
    """Tell whether a step ran out of memory.

    With cgroups, the step's state says so. Without them, Slurm kills the step as root, so look for
    a killed step that used more than its limit.
    """
    state = step["State"]
    if state == "OUT_OF_MEMORY":
        return True
    if job["State"] == "FAILED":
        killed = state.startswith("CANCELLED") or _was_killed(step) or _was_killed(job)
    else:
        killed = state.startswith("CANCELLED by") and job["State"] != state and _was_killed(step)
    if not killed:
        return False
    if job["State"] == "FAILED" or state == "CANCELLED by 0":
        used = _on_fullest_node(step, formats.node_count(job["AllocTRES"]))
    else:
        # If srun notices the kill first, the record names the user. A user may also have cancelled
        # the step, so that counts only if one task alone was over the limit.
        used = formats.size(step["MaxRSS"]) or 0
    return 0 < _limit_of(job, step) < used


def _limit_of(job: Row, step: Row) -> int:
    return _limit_per_node(step) or _limit_per_node(job)


def _was_killed(row: Row) -> bool:
    return any(number in _KILLED for number in formats.exit_status(row["ExitCode"]))


def _limit_per_node(row: Row) -> int:
    return (formats.request(row["AllocTRES"])[1] or 0) // formats.node_count(row["AllocTRES"])


def _step_memory(step: Row) -> int:
    """Return a step's peak memory, summed over its tasks."""
    # MaxRSS is the largest task's peak. While a step runs, the sum is only the latest sample.
    largest = formats.size(step["MaxRSS"]) or 0
    summed = formats.size(formats.trackables(step[TOTALS]).get("mem", ""))
    return max(summed, largest) if summed else largest * (formats.number(step["NTasks"]) or 1)


def _on_fullest_node(step: Row, job_nodes: int) -> int:
    """Estimate a step's memory on its fullest node, assuming one peak task and the rest average."""
    tasks, total = formats.number(step["NTasks"]) or 1, _step_memory(step)
    nodes = formats.node_count(step["AllocTRES"]) if "AllocTRES" in step else job_nodes
    if tasks == 1:
        return total
    largest = formats.size(step["MaxRSS"]) or total // tasks
    return largest + (total - largest) * (math.ceil(tasks / nodes) - 1) // (tasks - 1)


async def gpu_sums_are_right(commands: SlurmCommands, job: Job) -> bool:
    """Tell whether to trust the job's GPU usage. Old Slurm versions sum wrongly or miss GPUs."""
    needed = _GPU_SUMS_RIGHT_SINCE if job.gpus == 1 else _EVERY_CARD_SINCE
    return await commands.release() >= needed


def gpu_latest(steps: Iterable[Row]) -> GpuSums | None:
    """Return a job's current GPU use from sstat's rows, which hold the latest sample."""
    known = list(filter(None, map(_gpu_sums, steps)))
    return (sum(load for load, _ in known), sum(size for _, size in known)) if known else None


def gpu_peak(steps: Sequence[Row]) -> GpuSums | None:
    """Return a job's peak GPU use from sacct's rows. Steps that ran side by side add up."""
    changes = []
    for step in steps:
        if sums := _gpu_sums(step):
            start = formats.number(step["Start"]) or 0
            end = max(formats.number(step["End"]) or math.inf, start + 0.5)
            changes += [(start, *sums), (end, -sums[0], -sums[1])]
    load = size = most_load = most_size = 0
    for _, more_load, more_size in sorted(changes):
        load, size = load + more_load, size + more_size
        most_load, most_size = max(most_load, load), max(most_size, size)
    return (most_load, most_size) if changes else None


def _gpu_sums(step: Row) -> GpuSums | None:
    load, size = total_size([step], "gres/gpuutil"), total_size([step], "gres/gpumem")
    # A card that Slurm cannot measure reports zeros, which no card with a process on it does.
    return (load, size) if size and load is not None else None
