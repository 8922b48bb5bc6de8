"""Parses the workers' journal, which has one line for each change to a batch or a task."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jobdash.errors import UnreachableError
from jobdash.model.job import Cause, Job, State
from jobdash.model.spans import to_spans
from jobdash.model.tag import Tag, find_tag
from jobdash.schedulers.submission import Submission

FORMAT = 1
_FIRST_SIGNAL, _LAST_SIGNAL = 129, 192
_STATES = {
    "waiting": State.PENDING,
    "held": State.HELD,
    "running": State.RUNNING,
    "cancelled": State.CANCELLED,
    "lost": State.FAILED,
}
_STATE_AFTER = {
    "release": "waiting",
    "hold": "held",
    "start": "running",
    "cancel": "cancelled",
    "exit": "exited",
    "lost": "lost",
}
_SUMMARIES = {
    "waiting": "waits for a free core",
    "held": "held by you",
    "lost": "its worker was killed, or the machine restarted",
}


class TaskProgress(NamedTuple):
    """A task's state as the journal names it (`waiting`, `exited`...), times and exit status."""

    state: str = "waiting"
    started: int | None = None
    ended: int | None = None
    status: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class JournalBatch:
    """One submission, and the progress of its tasks by index."""

    number: int
    submitted: int
    name: str
    user: str
    tag: Tag
    script: str
    workdir: str
    log_prefix: str
    max_running: int | None
    tasks: dict[int, TaskProgress] = field(default_factory=dict)


def record(submission: Submission, user: str) -> str:
    """Return the journal's entry for a new batch. The worker script adds its number and time."""
    spans = [(span.start, span.stop) for span in to_spans(submission.indices)]
    plain = ("name", "script", "workdir", "log_prefix", "max_running")
    return json.dumps(
        {"format": FORMAT, "tag": str(submission.tag), "spans": spans, "user": user}
        | {name: getattr(submission, name) for name in plain}
    )


class Journal:
    """The batches and tasks in the journal, as far as it has been read."""

    def __init__(self, cluster: str) -> None:
        self.offset = 0
        self.batches: dict[int, JournalBatch] = {}
        self.active: set[tuple[int, int]] = set()
        self._cluster = cluster
        self._jobs: dict[tuple[int, int], Job] = {}

    @property
    def busy(self) -> bool:
        """Whether any task is waiting or running."""
        return any(self.batches[number].tasks[i].state != "held" for number, i in self.active)

    def feed(self, data: bytes) -> None:
        """Apply `data`, the file's bytes from `self.offset` on. Garbled lines are skipped.

        A crash or a full disk can leave such a line.
        """
        whole = data[: data.rfind(b"\n") + 1]
        for line in whole.decode(errors="replace").split("\n"):
            try:
                event, subject, time, *rest = line.split(maxsplit=3)
                if event == "submit":
                    self._add(int(subject), int(time), *rest)
                elif event == "limit":
                    self._limit(int(subject), *map(int, rest))
                else:
                    number, index = map(int, subject.split("."))
                    self._advance(number, index, _STATE_AFTER[event], int(time), *map(int, rest))
            except (ValueError, KeyError, TypeError):
                continue
        self.offset += len(whole)

    def jobs(self, keys: Iterable[tuple[int, int]]) -> list[Job]:
        """Return the jobs with these (submission number, task index) keys, cached until changed."""
        found = []
        for key in keys:
            if key not in self._jobs:
                self._jobs[key] = _job(self._cluster, self.batches[key[0]], key[1])
            found.append(self._jobs[key])
        return found

    def ended_since(self, since: float) -> Iterator[tuple[int, int]]:
        for number, batch in self.batches.items():
            for index, task in batch.tasks.items():
                if task.ended is not None and task.ended >= int(since):
                    yield number, index

    def _add(self, number: int, time: int, text: str) -> None:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise UnreachableError(
                f"The local jobs are recorded in format {fields['format']}, but this jobdash "
                f"reads {FORMAT}. Upgrade jobdash."
            )
        del fields["format"]
        spans, tag = fields.pop("spans"), find_tag(fields.pop("tag"))
        if tag is None or number in self.batches:
            return
        tasks = dict.fromkeys((index for span in spans for index in range(*span)), TaskProgress())
        self.batches[number] = JournalBatch(
            number=number, submitted=time, tag=tag, tasks=tasks, **fields
        )
        self.active.update((number, index) for index in tasks)

    def _limit(self, number: int, most: int) -> None:
        batch = self.batches[number] = replace(self.batches[number], max_running=most or None)
        for index in batch.tasks:
            self._jobs.pop((number, index), None)

    def _advance(
        self, number: int, index: int, state: str, time: int, status: int | None = None
    ) -> None:
        tasks = self.batches[number].tasks
        task = tasks[index]
        # The first end counts: a cancelled task goes on to report the signal that ended it.
        if task.ended is not None or (state == "exited" and status is None):
            return
        if state in ("waiting", "held", "running"):
            tasks[index] = TaskProgress(state, time if state == "running" else None)
        else:
            tasks[index] = TaskProgress(state, task.started, time, status)
            self.active.discard((number, index))
        self._jobs.pop((number, index), None)


def _job(cluster: str, batch: JournalBatch, index: int) -> Job:
    task = batch.tasks[index]
    status, signal, cause = task.status, None, None
    if status and _FIRST_SIGNAL <= status <= _LAST_SIGNAL:
        signal, status, cause = status - 128, None, Cause.SIGNAL
    elif task.state == "lost":
        cause = Cause.NODE_FAILURE
    elif status:
        cause = Cause.EXIT_CODE
    logs = f"{batch.log_prefix}{batch.number}.{index}"
    return Job(
        cluster=cluster,
        id=f"{batch.number}.{index}",
        state=_STATES.get(task.state) or (State.FAILED if cause else State.COMPLETED),
        native_state=task.state,
        name=batch.name,
        user=batch.user,
        batch=str(batch.number),
        origin=batch.tag.run_origin(index),
        group=batch.tag.run,
        index=index,
        tag=batch.tag,
        cause=cause,
        summary=_SUMMARIES.get(task.state),
        exit_code=status,
        signal=signal,
        max_running=batch.max_running if task.ended is None else None,
        queued=task.ended is None,
        submitted=batch.submitted,
        started=task.started,
        ended=task.ended,
        cpus=1,
        workdir=batch.workdir,
        stdout=f"{logs}.out",
        stderr=f"{logs}.err",
    )
