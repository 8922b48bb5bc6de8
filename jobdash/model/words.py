"""Plain words for what happened to jobs."""

from collections import Counter
from collections.abc import Iterable

from jobdash.model.job import Cause, Job, State
from jobdash.model.text import list_some, plural
from jobdash.model.units import format_size

NEVER_RAN = "never ran"
CAUSES = {
    Cause.OUT_OF_MEMORY: "out of memory",
    Cause.TIMEOUT: "out of time",
    Cause.NODE_FAILURE: "node failure",
    Cause.PREEMPTED: "preempted",
    Cause.EXIT_CODE: "error exit",
    Cause.SIGNAL: "killed by a signal",
    Cause.DEPENDENCY: "dependency failed",
    Cause.TRANSFER: "file transfer failed",
    Cause.OTHER: "other cause",
}

VISITED = "around the time that `jobdash "
"""In a job's `summary`, the start of the words that name a `shell` or `exec` at a memory kill."""

# Linux's numbers, which this machine's `signal` module may not share.
_SIGNALS = {
    1: "hang-up",
    2: "interrupted",
    4: "illegal instruction",
    6: "aborted",
    7: "bus error",
    8: "arithmetic error",
    9: "killed",
    11: "segmentation fault",
    13: "broken pipe",
    15: "terminated",
    24: "CPU time limit",
    25: "file size limit",
}
_EXIT_CODES = {126: "not executable", 127: "command not found"} | {
    128 + number: meaning for number, meaning in _SIGNALS.items()
}


def describe_end(job: Job) -> str | None:
    """Say how a job ended, like `exit code 3`. Return None for a clean or unknown end."""
    for what, number, meanings in (
        ("signal", job.signal, _SIGNALS),
        ("exit code", job.exit_code, _EXIT_CODES),
    ):
        if number:
            return f"{what} {number}" + (f" ({meanings[number]})" if number in meanings else "")
    return None


def failed_step(job: Job) -> str | None:
    """Return the job's `summary` if it says that one of its Slurm steps ran out of memory."""
    had_one = job.cause is Cause.OUT_OF_MEMORY and " ran out of " in (job.summary or "")
    return job.summary if had_one else None


def was_visited(job: Job) -> bool:
    """Tell whether the user was in the job, as by `jobdash shell`, when it ran out of memory."""
    return VISITED in (failed_step(job) or "")


def describe_peak(size: float, counts_cache: bool) -> str:
    """Format a peak of memory, as an upper bound if it may count file cache."""
    return f"at most {format_size(size)}" if counts_cache else format_size(size)


def describe_gpus(job: Job) -> str:
    """Format a job's GPUs, like `2×a100`, or `2 GPUs` if the model is not known."""
    if not job.gpus:
        return ""
    return f"{job.gpus}×{job.gpu_model}" if job.gpu_model else plural(job.gpus, "GPU")


def describe_memory(job: Job) -> str:
    """Format the memory that a job requested, for each node if it has several."""
    if not job.node_memory_bytes:
        return ""
    each = f" on each of {job.node_count} nodes" if (job.node_count or 1) > 1 else ""
    return format_size(job.node_memory_bytes) + each


def never_ran(job: Job) -> bool:
    """Tell whether this is a node that its DAG ended without. Its state is `cancelled`."""
    return job.summary == NEVER_RAN


def count_by_word(jobs: Iterable[Job]) -> Counter[str]:
    """Count tasks by state, with those that never ran apart from those that were cancelled."""
    counts: Counter[str] = Counter()
    for job in jobs:
        counts[NEVER_RAN if never_ran(job) else job.state] += job.count
    return +counts


def describe_counts(jobs: Iterable[Job]) -> str:
    """Count tasks by state, like `3 running, 1 failed`."""
    counts = count_by_word(jobs)
    words = (word for word in (*State, NEVER_RAN) if counts[word])
    return ", ".join(f"{counts[word]:,} {word}" for word in words) or "No tasks"


def name_never_ran(jobs: Iterable[Job], most: int = 8) -> str:
    """Name the nodes that never ran, like `plot, report`; empty if there are none."""
    return list_some([job.name for job in jobs if never_ran(job)], most=most)
