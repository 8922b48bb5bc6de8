"""The interface for planning restarts: a `Restarter` returns `RestartStep`s to carry out later."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Job
from jobdash.model.resources import Resources
from jobdash.model.tag import Tag
from jobdash.transport.shell import Shell


@dataclass(frozen=True, slots=True, kw_only=True)
class Amendment:
    """The changes to make when jobs run again. Everything else stays as the user first asked."""

    resources: Resources = field(default_factory=Resources)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables to set. Their values may be secrets: keep them off messages and command lines."""
    arguments: tuple[str, ...] | None = None
    is_rerun: bool = False
    """True for a rerun: an extra job with its own logs, modelled on an old job in any state.

    False for a restart, which replaces a failed job.
    """
    wants_edits: bool = False
    """True if the user has asked for the files as they are now, so that a step needs `edited`."""
    outgrown: bool = False
    """True if the resources are over the limits of the jobs' partition, but fit another."""


AS_IT_WAS = Amendment()
StepAction = Callable[["RestartStep", Shell, Tag], Awaitable[list[Outcome]]]


@dataclass(frozen=True, slots=True, kw_only=True)
class RestartStep:
    """One planned requeue, release or submission that runs a job, or some of its tasks, again."""

    jobs: tuple[Job, ...]
    method: str
    """How the jobs run again, in a few words for the user, such as `requeue`."""
    action: StepAction = field(repr=False)
    """The function that requeues or submits the jobs. `run` says which rules it must follow."""
    amendment: Amendment
    caveats: tuple[str, ...] = ()
    """Sentences that tell the user how the new attempt will differ from the old one."""
    doubt: str | None = None
    """A warning that the new job may not repeat the old one's work, which the user must accept.

    For example: the script has changed since the job was submitted.
    """
    refusal: str | None = None
    """Why these jobs cannot be restarted at all."""
    overwrites_logs: bool = True
    own_folder: bool = False
    """True if a rerun gets a work folder of its own, so that no old result is at risk."""
    repartitions: bool = False
    """True if the scheduler picks a partition anew, so the old partition's limits do not apply."""
    command: str = ""
    """The command line to show for a rerun, without the values of environment variables."""
    arguments: tuple[str, ...] = ()
    """The arguments that a rerun's program gets."""
    edited: RestartStep | None = None
    """If the job's files were edited after submission, the variant that runs the edited files."""
    cannot_edit: str | None = None
    """Why the jobs cannot get the user's files as they are now, should the user ask for that."""

    @classmethod
    def refused(cls, jobs: Sequence[Job], why: str) -> RestartStep:
        """Return a step that only reports why the jobs cannot run again."""
        return cls(
            jobs=tuple(jobs), method="none", action=_refuse, amendment=AS_IT_WAS, refusal=why
        )

    async def run(self, shell: Shell, tag: Tag) -> list[Outcome]:
        """Start the new attempts.

        `action` must send every change through `shell`, with `changes=True`: that shell stops two
        restarts from both acting. A new submission must carry `tag.token`. If `tag.replaces` is
        set, the new jobs must keep the old ones' `Job.origin`, `Job.group` and `Job.index`.
        """
        return await self.action(self, shell, tag)

    def outcomes(self, result: Result, message: str) -> list[Outcome]:
        """Return the same outcome for each of the step's jobs."""
        return [Outcome(job, result, message) for job in self.jobs]

    def as_edited(self) -> RestartStep:
        """Return the step to take if the user asks for the files as they are now."""
        if self.cannot_edit and not self.refusal:
            return RestartStep.refused(self.jobs, self.cannot_edit)
        return self.edited or self

    def with_jobs(self, jobs: Sequence[Job]) -> RestartStep:
        """Return a copy of this step with `jobs` replaced, also in its `edited` variant."""
        return replace(self, jobs=tuple(jobs), edited=self.edited and self.edited.with_jobs(jobs))

    def wrapped(self, wrapper: StepAction) -> RestartStep:
        """Return a step whose action is `wrapper`, which is passed the unwrapped step to run."""

        async def action(step: RestartStep, shell: Shell, tag: Tag) -> list[Outcome]:
            return await wrapper(replace(step, action=self.action), shell, tag)

        return replace(self, action=action, edited=self.edited and self.edited.wrapped(wrapper))

    def with_caveats(self, *sentences: str) -> RestartStep:
        return replace(self, caveats=(*self.caveats, *sentences))

    def with_doubt(self, sentence: str) -> RestartStep:
        """Return a copy with the warning appended to `doubt`, also in its `edited` variant."""
        return replace(
            self,
            doubt=f"{self.doubt} {sentence}" if self.doubt else sentence,
            edited=self.edited and self.edited.with_doubt(sentence),
        )


async def _refuse(step: RestartStep, shell: Shell, tag: Tag) -> list[Outcome]:
    return step.outcomes(Result.REFUSED, step.refusal or "")


class Restarter:
    """The part of a scheduler that plans how its jobs can run again. By default none can."""

    async def plan_steps(
        self, jobs: Sequence[Job], saved: Mapping[str, str], amendment: Amendment = AS_IT_WAS
    ) -> list[RestartStep]:
        """Plan how to run the jobs again, each in exactly one step. Change nothing on the cluster.

        The jobs are up-to-date records of one job, array or jobdash run. `saved` has job scripts by
        job or array id, which jobdash saved when the jobs failed, before the scheduler forgot them.
        """
        return [RestartStep.refused(jobs, "This scheduler cannot run a job again.")]

    async def repoint(self, shell: Shell, restarted: Sequence[Job]) -> str:
        """Make the jobs that depend on these wait for their new attempts. Return any warning.

        None is a job of a jobdash run: there the submitter does it, for `Submission.replaces`.
        """
        return ""
