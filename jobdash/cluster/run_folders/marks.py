"""Noticing that a run's jobs have started or ended, from the lines that they add to a file.

A mark is only a reason to poll. What a job's state is, the scheduler alone says.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from jobdash.cluster.budget import Urgency
from jobdash.cluster.context import ClusterContext
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.remote.batch import Call, read_each
from jobdash.remote.file_stats import stat_paths
from jobdash.transport.shell_file import ShellFile

FILE = "_state/marks"
_SCRIPT = ShellFile(__file__, "marks.sh")
_MOST_RUNS = 50
_CLOCK_SLACK_SECONDS = 2
# The scheduler hears of an end a moment after the mark, or only when the site's epilog is over.
_ASK_AFTER_SECONDS = (0, 1.5, 5)


def leaves_marks(job: Job) -> bool:
    """Tell whether marks are the quickest news of this job. An event log would be better."""
    return bool(job.run) and not job.event_log


@dataclass(slots=True)
class _Marks:
    """What one run's file has said so far."""

    offset: int = 0
    latest: dict[int, tuple[bool, int]] = field(default_factory=dict)
    """For each slot: whether its last mark is of an end, and that mark's time."""
    ask_at: list[float] = field(default_factory=list)

    def add(self, data: bytes) -> None:
        whole_lines = data[: data.rfind(b"\n") + 1]
        self.offset += len(whole_lines)
        # Nodes that append at once over NFS may spoil a line. The regular polls make up for it.
        for line in whole_lines.splitlines():
            match line.split():
                case [slot, b"started" | b"ended" as what, at] if slot.isdigit() and at.isdigit():
                    self.latest[int(slot)] = what == b"ended", int(at)
        if whole_lines:
            self.ask_at = [time.monotonic() + seconds for seconds in _ASK_AFTER_SECONDS]

    def urgency(self, jobs: Sequence[Job]) -> Urgency:
        """Return how soon to poll, given the run's active jobs as the last poll saw them."""
        if not self.ask_at or time.monotonic() < self.ask_at[0]:
            return Urgency.NONE
        del self.ask_at[0]
        marks = [(job, self._ends_of(job)) for job in jobs]
        if all(sum(ends) >= job.count for job, ends in marks):
            return Urgency.HIGH
        if not any(any(ends) or (ends and job.state is not State.RUNNING) for job, ends in marks):
            return Urgency.NONE
        marked = sum(len(ends) for _, ends in marks)
        is_first_start = marked == len(self.latest) and State.RUNNING not in {j.state for j in jobs}
        return Urgency.HIGH if is_first_start else Urgency.LOW

    def _ends_of(self, job: Job) -> list[bool]:
        """For each of the job's slots that this attempt has marked, whether it has ended."""
        slots = (slot for span in job.spans for slot in span) if job.spans else [job.index or 0]
        marks = filter(None, map(self.latest.get, slots))
        return [ended for ended, at in marks if at >= (job.submitted or 0) - _CLOCK_SLACK_SECONDS]


class MarkWatcher:
    """Follows the marks of a cluster's newest active runs."""

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._watched: Sequence[Job] = ()
        self._jobs: dict[tuple[str, int], list[Job]] = {}
        self._marks: dict[tuple[str, int], _Marks] = {}

    def follow(self, active: Sequence[Job]) -> bool:
        """Follow the runs among these jobs from now on. Return whether there are any."""
        if active is not self._watched:
            self._watched = active
            runs = group_by(filter(leaves_marks, active), _run_of)
            newest = sorted(runs, key=lambda run: run[1], reverse=True)
            self._jobs = {run: runs[run] for run in islice(newest, _MOST_RUNS)}
            self._marks = {run: self._marks.get(run) or _Marks() for run in self._jobs}
        return bool(self._jobs)

    async def look(self) -> Urgency:
        """Read the new marks, and return how soon they call for a poll."""
        shell, jobs, runs = self._context.shell, self._jobs, self._marks
        root = await shell.absolute(f"{self._context.config.remote_dir}/runs")
        files = {f"{root}/{name}/{FILE}": marks for (name, _), marks in runs.items()}
        entries = await stat_paths(shell, files)
        grown = [path for path, entry in entries.items() if entry.size > files[path].offset]
        calls = [Call(("read_marks", path, files[path].offset), (path,)) for path in grown]
        for path, output in zip(grown, await read_each(shell, _SCRIPT, calls), strict=True):
            files[path].add(output or b"")
        return max((marks.urgency(jobs[run]) for run, marks in runs.items()), default=Urgency.NONE)


def _run_of(job: Job) -> tuple[str, int]:
    return job.run or "", job.tag.created if job.tag else 0
