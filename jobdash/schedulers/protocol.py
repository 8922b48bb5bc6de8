"""What jobdash asks of a scheduler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.invocation import Invocation
from jobdash.model.job import NO_JOBS, Cause, Job, Stream
from jobdash.model.limits import Limit, limits_of
from jobdash.model.resources import Partition, Resources, Usage
from jobdash.model.spans import Spans
from jobdash.model.tag import Tag

if TYPE_CHECKING:
    from jobdash.model.log_source import LogSource
    from jobdash.schedulers.access import JobAccess
    from jobdash.schedulers.ledger import Ledger
    from jobdash.schedulers.mail import Mailer
    from jobdash.schedulers.submission import Submitter


@dataclass(frozen=True, slots=True)
class News:
    """What the files say has happened since the last look."""

    jobs: Sequence[Job] = ()
    """New records for jobs that changed or appeared. A range with count 0 is used up."""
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
    """The remedy's options, where it is known which would do."""


@dataclass(frozen=True, slots=True)
class Script:
    """A job's script or submit description, as far as it can be recovered."""

    text: str
    source: str
    """Where it came from, in a few words."""
    exact: bool = True
    """False if it may have changed since the job was submitted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Amendment:
    """All that is to differ when jobs run again. The rest is as the user first asked."""

    resources: Resources = field(default_factory=Resources)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Their values may be secrets, and belong in no message and on no command line."""
    arguments: tuple[str, ...] | None = None
    anew: bool = False
    """New work, in one submission with logs of its own. The jobs may be in any state."""
    outgrown: bool = False
    """The resources are over the limits of the jobs' partition, but not of every other."""


AS_IT_WAS = Amendment()


@dataclass(frozen=True, slots=True, kw_only=True)
class RestartStep:
    """How some jobs of one family would be run again, in one submission."""

    jobs: tuple[Job, ...]
    method: str
    """In a few words, such as `requeue` or `resubmit the saved script`."""
    caveats: tuple[str, ...] = ()
    """What this method cannot keep."""
    doubt: str | None = None
    """Why the new attempt may not do the same work. The step then needs the user's consent."""
    refusal: str | None = None
    """Why these jobs cannot be restarted at all."""
    overwrites_logs: bool = True
    own_folder: bool = False
    """For new work: it gets a work folder of its own, so no old result is at risk."""
    repartitions: bool = False
    """The scheduler chooses a partition afresh, so the old one's limits do not count."""
    command: str = ""
    """For new work: how it is submitted, to be shown. It holds no variable's value."""
    arguments: tuple[str, ...] = ()
    """For new work: what its program gets."""
    edited: RestartStep | None = None
    """Where the user has since edited the script's file: the step that runs it as it is now."""
    recipe: object = field(default=None, repr=False)
    """Private to whoever planned the step."""

    @classmethod
    def refused(cls, jobs: Sequence[Job], why: str) -> RestartStep:
        return cls(jobs=tuple(jobs), method="none", refusal=why)

    def doubted(self, sentence: str) -> RestartStep:
        """With one more doubt, whichever script runs."""
        return replace(
            self,
            doubt=f"{self.doubt} {sentence}" if self.doubt else sentence,
            edited=self.edited and self.edited.doubted(sentence),
        )


class Restarter(Protocol):
    """Whatever can run jobs again: a scheduler, or a run from its folder."""

    async def plan_restart(
        self, jobs: Sequence[Job], saved: Mapping[str, str], amendment: Amendment = AS_IT_WAS
    ) -> list[RestartStep]:
        """Put each job in one step, and change nothing.

        The jobs are fresh records of one family. `saved` has the kept scripts, by batch.
        """

    async def restart(self, step: RestartStep, resources: Resources, tag: Tag) -> list[Outcome]:
        """Carry out a step, and let work that waited on its jobs wait on the new attempts.

        `resources` are those of the amendment that the step was planned for. Whatever changes
        anything does so by a script that `changes`, which the caller keeps apart from other
        restarts. A new submission carries the tag's token, and, if the tag `replaces` a family,
        its jobs have the old ones' origin, group and index.
        """


class Scheduler(Restarter, Protocol):
    """One cluster's scheduler, made by `(cluster_name, shell, config)` with no I/O.

    Inherit from this: the methods that have a body are optional.
    A scheduler that fails or prints nonsense raises UnreachableError: that is never "no jobs".
    """

    metered: bool = True
    """Whether queries burden something shared, and so count against the polling budget."""
    submitter: Submitter
    access: JobAccess
    ledger: Ledger
    mailer: Mailer | None = None

    @property
    def commands_run(self) -> int:
        """How many scheduler commands this object has run."""

    @property
    def lacks_history(self) -> bool:
        """Whether the answers so far have shown that the site keeps no record of ended jobs."""
        return False

    def is_id(self, text: str) -> bool:
        """Whether `lookup` takes this as a job, a batch or a range. The text may be anything."""

    async def queue(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        """Every job of the configured users in the live queue, as a rule by one command.

        Return the same object for a job that has not changed: callers compare by identity first.
        `known` has the caller's records by id; using those that are equal spares a second copy.
        """

    async def history(self, since: float) -> list[Job]:
        """Jobs that ended from `since` on, by one command; none where the site keeps no history."""

    async def lookup(self, ids: Sequence[str]) -> list[Job]:
        """One fresh record for each job that these ids or batches name, however old.

        Unknown ids give nothing. A task named inside a waiting range comes as a record of its own.
        """

    def part_of(self, job: Job, spans: Spans) -> Job:
        """The record for some of a range's indices; for one index, that task's own record."""
        return job

    def reconcile(self, live: Job, recorded: Job) -> Job:
        """The truth about a job that both the queue and the history list."""
        return recorded

    def invocation(self, job: Job) -> Invocation:
        """What the job was asked to run, as far as its record tells."""
        return Invocation(comment=job.comment or "")

    async def with_commands(self, jobs: Sequence[Job]) -> list[Job]:
        """Those queued jobs whose record one more command can give a fuller `invocation`."""
        return []

    async def watch(self, jobs: Sequence[Job]) -> News:
        """Look at the files of these active jobs: at most one round trip, no scheduler command."""
        return News()

    async def log_sources(self, jobs: Sequence[Job], stream: Stream) -> list[LogSource]:
        """One for each job, by no scheduler command, and as a rule no round trip."""

    async def control(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        """Act on exactly these jobs, in few commands. DONE means accepted; the caller confirms."""

    async def edit(self, jobs: Sequence[Job], resources: Resources) -> list[Outcome]:
        """Change waiting or held jobs."""
        return [Outcome(job, Result.REFUSED, "its requests cannot be changed") for job in jobs]

    async def explain(self, job: Job) -> Explanation:
        """Why a pending or held job does not run. Called on request only."""

    async def with_dead_ends(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """The jobs, with a cause on each that can never start. Called in a wait: ask little."""
        return jobs

    async def earlier_runs(self, jobs: Sequence[Job]) -> list[Job]:
        """The runs that requeues or evictions ended, oldest first. Called on request only."""
        return []

    def with_tag(self, job: Job, tag: Tag) -> Job:
        """The record of a job that was sent with this tag, which the site has taken off."""
        return job

    def cause_in_log(self, text: str) -> Cause | None:
        """A cause that the scheduler wrote into the end of a job's log."""
        return None

    async def usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        """By job id, in few commands. Live for a running job that is asked for alone."""
        return {}

    async def script(self, job: Job, saved: str | None) -> Script:
        """The script or submit description. Raises JobdashError with the reason if it is gone."""

    async def perishable_script(self, job: Job) -> str | None:
        """A failed job's script, if the scheduler has it now and will soon forget it."""
        return None

    async def outputs(self, jobs: Sequence[Job]) -> list[str]:
        """Absolute paths of the files and folders that these jobs declared as their results."""
        return []

    async def capacity(self) -> list[Partition]:
        return []

    async def limits(self, job: Job) -> list[Limit]:
        """What its QOS, account and partition allow one job, as far as the site tells."""
        names = job.partition.split(",") if job.partition else None
        return limits_of([p for p in await self.capacity() if not names or p.name in names])

    async def gpu_jobs(self) -> list[Job]:
        """Every user's jobs that have or await GPUs, as far as the site shows them."""
        return []

    async def version(self) -> str: ...

    async def keeps_history(self) -> bool:
        return True
