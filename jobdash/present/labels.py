"""Short labels for jobs and their states. A state is never shown by colour alone."""

import time
from collections.abc import Iterable, Sequence
from operator import attrgetter

from rich.text import Text

from jobdash.model.actions import Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State, count_tasks
from jobdash.model.names import name_beside
from jobdash.model.text import one_line, plural, printable
from jobdash.model.words import CAUSES, NEVER_RAN, count_by_word, describe_end, failed_step

GLYPHS = {
    State.PENDING: "○",
    State.HELD: "‖",
    State.RUNNING: "●",
    State.SUSPENDED: "◐",
    State.COMPLETED: "✓",
    State.FAILED: "✗",
    State.CANCELLED: "⊘",
    State.UNKNOWN: "?",
}
COLOURS = {
    State.PENDING: "yellow",
    State.HELD: "magenta",
    State.RUNNING: "cyan",
    State.SUSPENDED: "magenta",
    State.COMPLETED: "green",
    State.FAILED: "red",
    State.CANCELLED: "bright_black",
    State.UNKNOWN: "magenta",
}
REQUEUED = "↻"
# Slurm estimates a start a year from now when it has no idea.
_FARTHEST_ESTIMATE_SECONDS = 300 * 86400
TOTALS_ORDER = (
    State.RUNNING,
    State.PENDING,
    State.HELD,
    State.SUSPENDED,
    State.FAILED,
    State.UNKNOWN,
    State.CANCELLED,
    State.COMPLETED,
)


def state_word(job: Job) -> str:
    """Return a job's state as a word, using the scheduler's own word for an unfamiliar state."""
    strange = job.state is State.UNKNOWN and job.native_state
    return one_line(job.native_state.lower()) if strange else job.state.value


def state_label(job: Job) -> Text:
    return Text(
        f"{GLYPHS[job.state]} {state_word(job)}{requeue_mark(job.requeues)}", COLOURS[job.state]
    )


def requeue_mark(count: int) -> str:
    return f" {REQUEUED}{count}" if count else ""


def limit_label(most: int | None) -> str:
    """Format the limit on an array's running tasks, like `4 at a time`."""
    return f"{most:,} at a time" if most else ""


def gpu_label(count: int | None, model: str | None) -> str:
    """Format GPUs for a table cell, like `2×a100`, shortening `nvidia_a100-sxm4-80gb`."""
    if not count:
        return ""
    short = []
    for each in one_line(model or "").split("+"):
        words = each.replace("_", " ").replace("-", " ").split()
        short.append(next((word for word in words if not word.isalpha()), "".join(words[-1:])))
    return f"{count}×{'mixed' if len(short) > 1 else short[0][:7] or 'GPU'}"


def note(job: Job) -> str:
    """Return a short note on a job for a table: mostly why it waits or why it failed."""
    if job.state is State.FAILED:
        vague = job.cause in (None, Cause.EXIT_CODE, Cause.SIGNAL, Cause.OTHER)
        cause = CAUSES[job.cause] if job.cause else None
        text = (describe_end(job) or job.summary or job.reason or cause) if vague else cause
    elif failed_step(job):
        text = "a step ran out of memory"
    elif job.state in (State.RUNNING, State.COMPLETED):
        text = job.summary or job.last_event
    else:
        text = job.summary or job.reason or job.last_event
    return one_line(text or "")


def note_with_start(job: Job, now: float) -> str:
    """Return a job's `note` with its estimated start, like `starts ~12:05, others are ahead`."""
    start = job.expected_start or 0
    waits = job.state is State.PENDING and not job.cause
    if not (waits and 0 < start - now < _FARTHEST_ESTIMATE_SECONDS):
        return note(job)
    form = "%H:%M" if start - now < 20 * 3600 else "%b %d"
    parts = [f"starts ~{time.strftime(form, time.localtime(start))}", note(job)]
    # Why a job was sent back matters more than when it returns.
    return ", ".join(filter(None, reversed(parts) if job.requeues else parts))


def clock(seconds: float | None) -> str:
    """Format seconds like `0:41`, `2:10:04` or `3-02:10:04`."""
    if seconds is None:
        return ""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}-{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def totals(jobs: Iterable[Job]) -> Text:
    """Count tasks by state, each count in its state's colour."""
    counts = count_by_word(jobs)
    colours = {str(state): COLOURS[state] for state in TOTALS_ORDER}
    colours[NEVER_RAN] = COLOURS[State.CANCELLED]
    parts = (Text(f"{counts[word]:,} {word}", ink) for word, ink in colours.items() if counts[word])
    return Text("  ").join(parts)


def bar(fraction: float, width: int) -> str:
    filled = round(min(1.0, max(0.0, fraction)) * width)
    return "█" * filled + "░" * (width - filled)


def list_refs(jobs: Sequence[Job], most: int = 5, *, with_inputs: bool = False) -> str:
    """List jobs by ref, like `hpc:7_1, 7_2 and 10 more`. `with_inputs` adds a map's labels."""
    refs, cluster = [], None
    for job in jobs[:most]:
        ref = job.shown_id if job.cluster == cluster else job.shown_ref
        label = f" ({job.label[:40]})" if with_inputs and job.run and job.label else ""
        refs.append((ref if len(ref) < 60 else f"{ref[:56]}…") + label)
        cluster = job.cluster
    rest = f" and {count_tasks(jobs[most:]):,} more" if len(jobs) > most else ""
    return one_line(", ".join(refs) + rest)


def list_labels(jobs: Sequence[Job], most: int = 5) -> str:
    """List up to `most` jobs as `LABEL (ID)`, or by ref if one of those has no label."""
    if not all(job.label for job in jobs[:most]):
        return list_refs(jobs, most)
    named = (f"{(job.label or '')[:40]} ({job.shown_id})" for job in jobs[:most])
    rest = f" and {count_tasks(jobs[most:]):,} more" if len(jobs) > most else ""
    return one_line(", ".join(named) + rest)


def heading(cluster: str, id: str, title: str) -> str:
    """Return a ref and then its name, like `hpc:4698  train`. A run's name is said only once."""
    return one_line(f"{cluster}:{id}  {name_beside(id, title)}").rstrip()


def name_jobs(jobs: Sequence[Job], most: int = 5) -> str:
    """Name one job, like `hpc:4698 (train)`, or many, like `12 jobs: hpc:7_1 and 11 more`."""
    count = count_tasks(jobs)
    if count == 1:
        title = name_beside(jobs[0].shown_id, jobs[0].title)
        return one_line(jobs[0].shown_ref + (f" ({title})" if title else ""))
    return f"{plural(count, 'job')}: {list_refs(jobs, most, with_inputs=True)}"


def describe_outcomes(verb: str, outcomes: Sequence[Outcome]) -> list[str]:
    """Return a line for each distinct outcome. `verb` is in the past tense, like `cancelled`."""
    lines = []
    for (result, message), alike in group_by(outcomes, attrgetter("result", "message")).items():
        jobs = [outcome.job for outcome in alike]
        head = {Result.DONE: verb.capitalize(), Result.UNKNOWN: "Outcome unknown for"}
        line = f"{head.get(result, f'Not {verb}:')} {name_jobs(jobs)}"
        lines.append(printable(f"{line}: {message}" if message else line))
    return lines
