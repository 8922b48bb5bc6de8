"""A job as jobdash sees it on any scheduler, and the values that describe jobs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from shlex import quote
from types import MappingProxyType
from typing import NamedTuple

from jobdash.model.spans import Spans
from jobdash.model.tag import Tag


class State(StrEnum):
    """A job's state, in the same words on every scheduler."""

    PENDING = "pending"
    HELD = "held"
    RUNNING = "running"
    SUSPENDED = "suspended"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why a job failed, is held or can never start."""

    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    DEPENDENCY = "dependency"
    TRANSFER = "transfer"
    OTHER = "other"


class Stream(StrEnum):
    """One of a job's logs."""

    STDOUT = "stdout"
    STDERR = "stderr"
    EVENTS = "events"


Notes = dict[str, str]
"""Facts about a job from its workflow manager's files.

Only `stdout`, `stderr`, `error` and `cause` mean the same for every workflow manager.
"""

LONGEST_LABEL = 200
ACTIVE = frozenset({State.PENDING, State.HELD, State.RUNNING, State.SUSPENDED})
ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED})


class Attempt(NamedTuple):
    """Identifies one attempt of a job. An id alone cannot: ids survive requeues and are reused."""

    id: str
    submitted: float | None
    started: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One scheduler job, one array task, or one range of tasks that never started.

    Times are epoch seconds on the cluster's clock. What is not known is None. Text is as the
    cluster gave it, control codes included.
    """

    cluster: str
    id: str
    state: State
    native_state: str = ""
    name: str = ""
    user: str = ""

    batch: str
    """The scheduler's id for its submission, such as `4711` for task `4711_3` or `4711.3`."""
    origin: str
    """An id that stays the same across restarts of this job: usually the first attempt's id."""
    group: str | None = None
    """The id of its array, HTCondor cluster, DAG or jobdash run. A restart does not change it."""
    index: int | None = None
    """Its task number in its `group`. A restart does not change it."""
    spans: Spans = ()
    """The task numbers, if this record stands for a range of waiting tasks."""
    count: int = 1
    """How many tasks it stands for; 0 for a job that only manages others, such as DAGMan."""
    tag: Tag | None = None
    is_whole_run: bool | None = None
    """Whether it is the only job of one of the user's runs. It then goes by the run's name."""

    comment: str | None = None
    arguments: str | None = None
    """Its program's arguments, if the scheduler stores them apart from the program."""
    label: str | None = None
    """Text that tells it apart from similar jobs, such as `trim S07` or `lr=0.01`."""
    series: str | None = None
    """An id like `@4711` for all jobs of one pipeline launch, or of one loop of sbatch calls."""
    owner: str | None = None
    """The workflow manager that submitted it, such as `snakemake`."""
    stage: str | None = None
    """The Snakemake rule or Nextflow process that it runs."""
    notes: Notes | None = None

    cause: Cause | None = None
    reason: str | None = None
    """The scheduler's own words for why it waits, is held or ended."""
    summary: str | None = None
    """jobdash's short, plain wording of why it waits, is held or ended, for a table cell."""
    exit_code: int | None = None
    signal: int | None = None
    last_event: str | None = None
    requeues: int = 0
    """How often it went back to the queue under this id: requeued, preempted or evicted."""
    earlier_seconds: float | None = None
    """How long it ran under this id before this attempt, as far as that is known."""
    after: tuple[str, ...] = ()
    """The scheduler's ids of the jobs and arrays that it still waits for."""
    max_running: int | None = None
    """How many tasks of its array may run at once, if that is limited."""
    releases_itself: bool | None = None
    """For a held job under a rule that lifts holds, whether the rule will lift this one."""
    queued: bool = False
    """Whether the live queue lists it. An ended job may stay there for a while."""

    submitted: float | None = None
    started: float | None = None
    """When this attempt started. It is None until then, and never an estimate."""
    ended: float | None = None
    stopped: float | None = None
    """When it stopped running, if it then waited or was held until it `ended`."""
    expected_start: float | None = None
    vanished: float | None = None
    """When it was found gone from the queue with no record of its end."""

    cpus: int | None = None
    gpus: int | None = None
    gpu_model: str | None = None
    """The scheduler's name for its GPUs, such as `a100`. Several are joined by `+`."""
    memory_bytes: int | None = None
    """The memory requested, summed over all nodes. So are `cpus` and `gpus`."""
    time_limit_seconds: int | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    nodes: str | None = None
    node_count: int | None = None
    """How many nodes it has or, until it starts, the fewest that it asks for."""
    peak_memory_bytes: int | None = None
    peak_counts_cache: bool = False
    """Whether the peak may count file cache, and so is only an upper bound on what it needed."""

    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    """The path of its error log. It equals `stdout` if both streams go to one file."""
    event_log: str | None = None
    extra: Mapping[str, str] = field(default_factory=lambda: NO_EXTRA)
    """Facts private to the code that set them. All may read `line`: the command or program."""

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.id}"

    @property
    def shown_id(self) -> str:
        """The id to show to people: the run's name for a run's only job, or else `id`."""
        return self.run if self.is_whole_run and self.run else self.id

    @property
    def shown_ref(self) -> str:
        """The ref to show to people. JSON has `ref`, which always holds the scheduler's id."""
        return f"{self.cluster}:{self.shown_id}"

    @property
    def family(self) -> str:
        """The id of its array, DAG or run, or else its `origin`. A restart does not change it."""
        return self.group or self.origin

    @property
    def whole(self) -> str:
        """The id of the largest set of related jobs around it: `series`, `group` or `origin`."""
        return self.series or self.group or self.origin

    @property
    def title(self) -> str:
        """Its name and label for display, like `train lr=0.01`; a pipeline task's label alone."""
        label = self.label
        if not label or label == self.name:
            return self.name
        return label if self.stage else f"{self.name} {label}"

    @property
    def command(self) -> str | None:
        """The command line, for display only, since Slurm does not keep the quoting."""
        return " ".join(filter(None, (self.extra.get("line"), self.arguments))) or None

    @property
    def run(self) -> str | None:
        return self.tag.run if self.tag else None

    @property
    def continuations(self) -> int:
        """How often it may go on past its time limit, by `--continue`."""
        return (self.tag and self.tag.continuations) or 0

    @property
    def is_continued(self) -> bool:
        """Whether it has `--continue`, and is past its first piece."""
        return bool(self.continuations and self.requeues)

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def broken(self) -> bool:
        """Whether it has failed, or will stay held because something went wrong."""
        if self.state is State.HELD:
            return self.cause is not None and not self.releases_itself
        return self.state is State.FAILED

    @property
    def unsettled(self) -> bool:
        """Whether its state can still change without the user's help."""
        return (self.active and not self.broken) or (self.state is State.UNKNOWN and self.queued)

    @property
    def last_seen(self) -> float:
        """The last time that it is known to have been active; infinity if it still is."""
        if self.active or (self.queued and self.ended is None):
            return math.inf
        return self.ended or self.vanished or self.started or self.submitted or 0.0

    @property
    def node_memory_bytes(self) -> int | None:
        """The memory requested for each node, which is what Slurm's `--mem` means."""
        return self.memory_bytes and self.memory_bytes // (self.node_count or 1)

    def elapsed(self, now: float) -> float | None:
        if self.started is None:
            return None
        end = now if self.state in (State.RUNNING, State.SUSPENDED) else self.stopped or self.ended
        return None if end is None else max(0.0, end - self.started)

    def total_elapsed(self, now: float) -> float | None:
        """Return how long it has run under this id, in all attempts; None if it never ran."""
        current = self.elapsed(now)
        if current is None:
            return self.earlier_seconds or None
        return (self.earlier_seconds or 0) + current

    @property
    def total_time_limit(self) -> float | None:
        """The limit on `total_elapsed`, with every piece that `--continue` allows."""
        if not (limit := self.time_limit_seconds):
            return None
        return max(limit * (self.continuations + 1), (self.earlier_seconds or 0) + limit)

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.id, self.submitted, self.started)

    def or_equal_in(self, known: Mapping[str, Job]) -> Job:
        """Return `known[self.id]` if that equals this job, or else this job, to save memory."""
        other = known.get(self.id)
        return other if other is not None and other == self else self

    def gone(self, now: float) -> Job:
        """Return a copy marked as missing from both the scheduler's queue and its history."""
        if self.state in ENDED or self.vanished:
            return replace(self, queued=False) if self.queued else self
        return replace(
            self,
            state=State.UNKNOWN,
            native_state="",
            cause=None,
            reason=None,
            summary="left the queue; no record of its end",
            queued=False,
            vanished=now,
        )

    def filled_from(self, other: Job | None) -> Job:
        """Return a copy with its unknown fields taken from an earlier record of the same job."""
        if other is None or other is self or other.submitted != self.submitted:
            return self
        gaps = {
            name: getattr(other, name)
            for name in _LASTING
            if getattr(self, name) is None and getattr(other, name) is not None
        }
        if other.state is not self.state:
            gaps.pop("last_event", None)
        if not other.extra.keys() <= self.extra.keys():
            gaps["extra"] = {**other.extra, **self.extra}
        return replace(self, **gaps) if gaps else self


FIELDS = tuple(each.name for each in fields(Job))
NO_JOBS: Mapping[str, Job] = MappingProxyType({})
NO_EXTRA: Mapping[str, str] = MappingProxyType({})
_LASTING = (
    "is_whole_run",
    "comment",
    "arguments",
    "label",
    "notes",
    "last_event",
    "earlier_seconds",
    "cpus",
    "gpus",
    "gpu_model",
    "memory_bytes",
    "time_limit_seconds",
    "partition",
    "account",
    "qos",
    "node_count",
    "workdir",
    "stdout",
    "stderr",
    "event_log",
)


@dataclass(frozen=True, slots=True)
class Selection:
    """The jobs that a ref (like `hpc:4711`) or a filter named when it was looked up."""

    cluster: str
    id: str
    jobs: tuple[Job, ...]
    """The latest attempt of each task, in task order; never empty."""
    earlier: tuple[Job, ...] = ()
    """The jobs' earlier attempts, oldest first, with the paths where their logs are now."""
    is_group: bool = False
    """Whether it is shown as a group of tasks. A run of one job is not."""
    filter_text: str = ""
    """The filter that chose the jobs, if no id did."""

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.id or self.filter_text}"

    @property
    def words(self) -> str:
        """The shell-quoted arguments that name this selection in a jobdash command."""
        if self.id:
            return quote(self.ref)
        return f"--filter {quote(f'cluster:{self.cluster} {self.filter_text}')}"

    def attempts(self, job: Job) -> tuple[Job, ...]:
        """Return the job's earlier attempts, oldest first, and then the job itself."""
        return (*(old for old in self.earlier if old.origin == job.origin), job)


class Invocation(NamedTuple):
    """A job's program, arguments and variables, as far as the scheduler records them."""

    program: str = ""
    """The script's or executable's path; empty for a command that came with no file."""
    arguments: str = ""
    """The program's arguments; or the whole command, if there is no program file."""
    variables: tuple[str, ...] = ()
    """`NAME=value` for each variable that was set at submission."""
    comment: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogSource:
    """Where one stream of one job can be read."""

    paths: tuple[str, ...] = ()
    """The paths where the log may be. The first that exists is used."""
    not_before: float | None = None
    """A file last written before this time is from an earlier attempt, and is ignored."""
    peek: str | None = None
    """A scheduler command that prints the log's end, for when no file can be read."""
    absent: str = "The log has not been written yet."
    """What to tell the user when there is nothing to read."""


_PRECEDENCE = (
    State.RUNNING,
    State.PENDING,
    State.SUSPENDED,
    State.HELD,
    State.FAILED,
    State.UNKNOWN,
    State.CANCELLED,
    State.COMPLETED,
)


def tally(jobs: Iterable[Job]) -> Counter[State]:
    """Count tasks by state. A Job that stands for a range of 100 tasks counts as 100."""
    counts: Counter[State] = Counter()
    for job in jobs:
        counts[job.state] += job.count
    return +counts


def count_tasks(jobs: Iterable[Job]) -> int:
    """Count the tasks that the jobs stand for. DAGMan counts only if there is no other job."""
    counts = [job.count for job in jobs]
    return sum(counts) or len(counts)


def overall_state(jobs: Sequence[Job]) -> State:
    """Return one state for a group. It is `completed` only if every job has completed."""
    return min({job.state for job in jobs}, key=_PRECEDENCE.index)
