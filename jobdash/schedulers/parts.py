"""The parts that a scheduler is made of. `Scheduler`, at the end, lists them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from jobdash.errors import JobdashError, UnreachableError, UsageError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.chains import Fate
from jobdash.model.job import NO_JOBS, Cause, Invocation, Job, LogSource, Stream
from jobdash.model.live import NodeShare, Reading
from jobdash.model.resources import Allowance, Charge, Limit, Partition, Resources, Usage, limits_of
from jobdash.model.spans import Spans
from jobdash.model.starts import Maintenance, Start
from jobdash.model.tag import Tag
from jobdash.schedulers.restart import Restarter
from jobdash.schedulers.submission import Submission, Submitter


@dataclass(frozen=True, slots=True)
class News:
    """Changes to jobs, as read from their log files since the last call of `Queue.watch`."""

    jobs: Sequence[Job] = ()
    """New or changed records. A range of waiting tasks with none left has a `count` of 0."""
    worth_a_poll: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    """Why a job waits or is held, in plain words."""

    meaning: str
    starts_by_itself: bool | None = None
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    remedy: str | None = None
    """The jobdash command that helps, if one does: `release`, `edit`, `restart` or `cancel`."""
    flags: str = ""
    """The options for the `remedy` command, such as `--time 30m`, if they are known."""


@dataclass(frozen=True, slots=True)
class Script:
    """A job's script or submit description, as far as it can be recovered."""

    text: str
    source: str
    """Where the text came from, in a few words for the user."""
    exact: bool = True
    """False if the text may have changed since the job was submitted."""


class Objection(NamedTuple):
    """A reason why a job that is about to be submitted would not start."""

    text: str
    """The cause and the remedy, in sentences that call the job `it`."""
    certain: bool
    """False if the job might start all the same, so that the user is only warned."""
    waits: bool = False
    """True if the job will start, but only after maintenance."""


class Outlook(NamedTuple):
    """When a job would start in each of a cluster's partitions."""

    starts: Sequence[Start]
    maintenance: Sequence[Maintenance] = ()


BUSY = "It does not fit in what is free now, and this scheduler cannot estimate the wait."


class Queue(Protocol):
    """Reads a scheduler's jobs. Inherit from this: a method that has a body is optional.

    A scheduler that fails or prints nonsense raises UnreachableError: that is never "no jobs".
    """

    metered: bool = True
    """Whether queries load a shared server, and so count against the polling budget."""

    @property
    def commands_run(self) -> int:
        """How many scheduler commands this object has run."""

    @property
    def lacks_history(self) -> bool:
        """Whether the answers so far have shown that the site keeps no record of ended jobs."""
        return False

    def is_id(self, text: str) -> bool:
        """Tell whether `lookup` accepts this text, which may be anything, as an id."""

    async def current(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        """Return the configured users' jobs in the live queue, normally with one command.

        Return the same object for a job that has not changed: callers compare by identity first.
        `known` has the caller's records by id; reusing those that are equal saves memory.
        """

    async def history(self, since: float) -> list[Job]:
        """Return the jobs that ended since then, with one command; empty if no history is kept."""

    async def asked_at_once(self, since: float) -> AbstractAsyncContextManager[object]:
        """Return a block in which `current` and then `history(since)` take one round trip."""
        return nullcontext()

    async def lookup(self, ids: Sequence[str]) -> list[Job]:
        """Return a fresh record for each job with one of these job or array ids, however old.

        Unknown ids give nothing. A task named by its own id gets its own record, even if the
        scheduler lists it within a range of waiting tasks.
        """

    def part_of(self, job: Job, spans: Spans) -> Job:
        """Return a copy of a task range's record that covers only the indices in `spans`."""
        return job

    def reconcile(self, live: Job, recorded: Job) -> Job:
        """Merge the queue's and the history's records of one job."""
        return recorded

    def invocation(self, job: Job) -> Invocation:
        """Return the job's program and arguments, as far as its record shows them."""
        return Invocation(comment=job.comment or "")

    async def with_commands(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs whose submit command line can be found, with it added to each."""
        return []

    async def watch(self, jobs: Sequence[Job]) -> News:
        """Read these active jobs' files for changes, in one round trip, without the scheduler."""
        return News()

    async def earlier_runs(self, jobs: Sequence[Job]) -> list[Job]:
        """Return these jobs' runs that a requeue or an eviction ended, oldest first."""
        return []

    def with_tag(self, job: Job, tag: Tag) -> Job:
        """Return the job with `tag`, which names its jobdash run or restart, put back on it.

        Some sites remove the tag when a job is submitted.
        """
        return job

    async def version(self) -> str: ...

    async def keeps_history(self) -> bool:
        """Tell whether the site records ended jobs, asking the scheduler if need be."""
        return True


class Control(Protocol):
    """Cancels, holds, releases and edits jobs."""

    has_chains: bool = False
    """Whether its jobs can wait for each other, so that `Job.after` may be set."""

    async def act(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        """Apply the action to exactly these jobs, in few commands.

        A DONE outcome means only that the scheduler accepted it. The caller checks the effect.
        """

    async def edit(self, jobs: Sequence[Job], resources: Resources) -> list[Outcome]:
        """Change the resources that waiting or held jobs ask for."""
        return [Outcome(job, Result.REFUSED, "its requests cannot be changed") for job in jobs]

    async def set_max_running(self, jobs: Sequence[Job], most: int) -> list[Outcome]:
        """Let at most so many tasks of these jobs' array run at once. They share one `batch`."""
        return [Outcome(job, Result.REFUSED, "its limit cannot be changed") for job in jobs]

    async def max_running(self, jobs: Sequence[Job]) -> int | None:
        """Return how many tasks of these jobs' array may run at once. They share one `batch`."""
        return next((job.max_running for job in jobs if job.max_running), None)

    def fates(
        self, jobs: Sequence[Job], known: Sequence[Job], whole: Collection[str], *, restart: bool
    ) -> dict[Fate, list[Job]]:
        """Return the `known` jobs that a cancel or a restart of `jobs` affects, by their fate.

        `whole` is as `named_whole` returns it.
        """
        return {}

    async def wait_for(self, jobs: Sequence[Job], awaited: Sequence[Job]) -> list[Outcome]:
        """Make waiting jobs start only after these others have succeeded, and after no others."""
        why = "this scheduler cannot make it wait for another job"
        return [Outcome(job, Result.REFUSED, why) for job in jobs]


class JobDetails:
    """Finds what belongs to a job: its logs, script, results and usage."""

    async def log_sources(self, jobs: Sequence[Job], stream: Stream) -> list[LogSource]:
        """Return where each job's log is, without running a scheduler command."""
        if stream is Stream.EVENTS:
            return [LogSource(absent="This scheduler keeps no event log.")] * len(jobs)
        paths = (job.stdout if stream is Stream.STDOUT else job.stderr for job in jobs)
        return [LogSource(paths=(path,) if path else ()) for path in paths]

    def cause_in_log(self, text: str) -> Cause | None:
        """Return the cause of failure that the scheduler wrote into a log, if any."""
        return None

    async def usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        """Return usage by job id. A running job may be measured only if no other is passed."""
        return {}

    async def script(self, job: Job, saved: str | None) -> Script:
        """Return the job's script or submit file. Raise JobdashError if it is gone.

        `saved` is the copy that jobdash stored earlier, if there is one.
        """
        raise JobdashError(f"This scheduler does not keep the script of {job.ref}.")

    async def perishable_script(self, job: Job) -> str | None:
        """Return a failed job's script, if the scheduler will soon forget it."""
        return None

    async def outputs(self, jobs: Sequence[Job]) -> list[str]:
        """Return the absolute paths that these jobs declared as their results."""
        return []


class Explainer:
    """Says why a job does not start."""

    async def explain(self, job: Job) -> Explanation:
        """Say why a pending or held job does not run. Called on request only."""
        return Explanation(meaning=job.reason or "The scheduler gives no reason.")

    async def with_dead_ends(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Return all the jobs, with `cause` set on those that can never start. Keep this cheap."""
        return jobs


class Site:
    """Describes the cluster itself: its partitions, limits and GPUs."""

    async def capacity(self) -> list[Partition]:
        raise UnreachableError("This scheduler does not say what is free.")

    async def limits(self, job: Job) -> list[Limit]:
        """Return the limits that the job's QOS, account and partition put on one job."""
        names = job.partition.split(",") if job.partition else None
        return limits_of([p for p in await self.capacity() if not names or p.name in names])

    async def starts(self, submission: Submission, shown: Callable[[Partition], bool]) -> Outlook:
        """Say when such a job would start in each partition that is `shown`, in one round trip.

        This default knows only whether the job fits in what is free.
        """
        return Outlook([_fit(each, submission.resources) for each in await self.capacity()])

    async def maintenance(self) -> Sequence[Maintenance]:
        """Return the maintenance that is coming or under way, soonest first, with one command."""
        return ()

    async def kept_maintenance(self, seconds: float) -> Sequence[Maintenance] | None:
        """Return the same without a command; None if it was not asked in the last `seconds`."""
        return ()

    async def gpu_jobs(self) -> list[Job]:
        """Return every user's jobs that have or wait for GPUs, as far as the site shows."""
        return []

    async def objections(self, submissions: Sequence[Submission]) -> list[Objection]:
        """Return what would keep these jobs from starting. This is on the path of every submit."""
        return []

    async def remedy(self, submission: Submission, refusal: str) -> str:
        """Return advice to add to the scheduler's `refusal` of this submission, if there is any."""
        return ""


def _fit(partition: Partition, asked: Resources) -> Start:
    """Judge a request by what the partition has free."""
    for noun, amount, free, total in (
        ("CPUs", asked.cpus or 1, partition.free_cpus, partition.cpus),
        ("memory", asked.memory_bytes, partition.free_memory_bytes, partition.memory_bytes),
        ("GPUs", asked.gpus, partition.free_gpus, partition.gpus),
    ):
        if amount and not total:
            return Start(partition=partition, note=f"This scheduler does not count {noun}.")
        if amount and total and amount > total:
            return Start(partition=partition, obstacle=f"It asks for more {noun} than it can get.")
        if amount and amount > (free or 0):
            return Start(partition=partition, note=BUSY)
    return Start(partition=partition, at_once=True)


class JobAccess:
    """Measures running jobs, and runs commands inside them."""

    reading_cost: int = 1
    """How many scheduler commands `readings` runs."""
    shares_network: bool = True
    """Whether jobs normally use their node's network, not one of their own."""
    runs_on_login_node: bool = False
    """Whether jobs run on the very host that jobdash logs in to."""

    async def shares(self, job: Job) -> list[NodeShare]:
        """Return the job's resources on each node. The node that runs its script comes first.

        This may cost one scheduler command.
        """
        return [whole_share(job)]

    async def readings(self, jobs: Sequence[Job]) -> dict[str, Reading]:
        """Return each job's current use by id, without starting anything inside the job."""
        return {}

    async def harm_of_staying(self, job: Job) -> str | None:
        """Say how a long-lived process inside the job would disturb it, if at all."""
        return None

    async def command(
        self, job: Job, purpose: str, script: str, on: Sequence[NodeShare], *, mode: str = "lines"
    ) -> str:
        """Return a shell command that runs the script inside the job, once on each of these nodes.

        The nodes must have the same `devices`.
        Each copy of the script reads all of stdin, and has its node's name in `$jd_node`. To find
        the job's processes it has `$jd_entry` (an entry in their environment) or `$jd_roots` (their
        ancestors). It may also have `$jd_folder` (the job's folder) and `$jd_visible` (its GPUs).
        If the job may have a cgroup of its own, that is the folder in which the text `$jd_cgroup`
        begins, in the cgroup path of those processes.
        `mode` is how output is passed: as `lines` or, for one node only, as `bytes` or `terminal`.
        """
        raise JobdashError("This scheduler offers no way into a running job.")

    def is_ending(self, job: Job) -> bool:
        """Tell whether a job that is listed as running is over, and only being cleared away."""
        return False

    def is_still_starting(self, said: str) -> bool:
        """Tell whether the error text `said`, from `command`, means the job is not ready yet."""
        return False

    def remedy(self, said: str) -> str:
        """Return advice for the user, given the error that `command` printed."""
        return "Check that the job still runs."


def whole_share(job: Job) -> NodeShare:
    """Return all of a job's resources as the share of a single node."""
    return NodeShare(
        name=job.nodes or "localhost",
        cpus=job.cpus,
        memory_bytes=job.memory_bytes,
        gpus=job.gpus or 0,
        gpu_model=job.gpu_model,
    )


class Ledger:
    """Reads the site's accounts: what jobs have used, and how much allocation is left."""

    slice_days: int = 10_000
    """The longest period, in days, to ask for in one call of `charges`."""
    caveat: str | None = None
    """A sentence for the user about what the figures may leave out."""

    async def charges(self, start: float, end: float) -> list[Charge]:
        """Return what each job used in this period. Raise if the site does not record that."""
        raise JobdashError("This scheduler keeps no record of what jobs have used.")

    async def allowances(self) -> list[Allowance]:
        return []


# The scheduler hands the address to a mail program, so it may not look like an option
# or need quoting.
_ADDRESS = re.compile(r"\w[\w.+=-]*(@\w[\w.-]*)?", re.ASCII)


class Mailer(Protocol):
    """Has a scheduler send mail when work ends."""

    per_task: bool
    """Whether each task of a batch sends its own mail, rather than one for the batch."""

    def options(self, address: str) -> list[str]:
        """Return the `Submission.options` that turn mail on for new jobs."""

    def senders(self, jobs: Sequence[Job]) -> list[Job]:
        """Choose the jobs or arrays to pass to `turn_on`, so that mail covers all of `jobs`."""

    async def turn_on(self, senders: Sequence[Job], address: str) -> list[Outcome]:
        """Turn mail on for active jobs. DONE means the setting was read back from the queue."""


def require_mailer(mailer: Mailer | None, cluster: str, address: str) -> Mailer:
    """Return the mailer. Raise UsageError if there is none, or the address is invalid."""
    if not _ADDRESS.fullmatch(address):
        raise UsageError(f"{address!r} is not a mail address. Write one, like me@example.edu.")
    if mailer is None:
        raise UsageError(f"{cluster} has no scheduler that sends mail. Use `jobdash watch` there.")
    return mailer


@dataclass(frozen=True, slots=True, kw_only=True)
class Scheduler:
    """One cluster's scheduler. Only `queue`, `control` and `submitter` are required."""

    queue: Queue
    control: Control
    submitter: Submitter
    restarter: Restarter = field(default_factory=Restarter)
    details: JobDetails = field(default_factory=JobDetails)
    explainer: Explainer = field(default_factory=Explainer)
    site: Site = field(default_factory=Site)
    access: JobAccess = field(default_factory=JobAccess)
    ledger: Ledger = field(default_factory=Ledger)
    mailer: Mailer | None = None
