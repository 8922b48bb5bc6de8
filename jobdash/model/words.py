"""Plain words for what happened to jobs."""

from collections.abc import Iterable

from jobdash.model.job import Cause, Job, State
from jobdash.model.tally import tally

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
    """As in `exit code 3` or `signal 11 (segmentation fault)`; None for a clean or unknown end."""
    for what, number, meanings in (
        ("signal", job.signal, _SIGNALS),
        ("exit code", job.exit_code, _EXIT_CODES),
    ):
        if number:
            return f"{what} {number}" + (f" ({meanings[number]})" if number in meanings else "")
    return None


def describe_counts(jobs: Iterable[Job]) -> str:
    counts = tally(jobs)
    return ", ".join(f"{counts[state]:,} {state}" for state in State if counts[state]) or "No tasks"
