"""The methods that describe a workflow manager, and the values that they return."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple, Protocol

from jobdash.model.job import Cause, Invocation, Job, Notes, State

Probe = tuple[object, ...]
"""The name of a function in `probes.sh`, and its arguments."""

PROVISIONAL = "provisional"
"""A key of `Notes`: the files have more to say later, so they are read again at each poll."""


class Role(Enum):
    """What a manager uses its jobs for, which decides whether jobdash may restart them."""

    PIPELINE = "pipeline"
    """Pipeline steps, which the manager tracks by job id and retries, so jobdash must not."""
    WORKERS = "workers"
    """Workers that the manager cancels when it no longer needs them. They are never restarted."""
    TASKS = "tasks"
    """Independent tasks, which may be restarted."""


class Claim(NamedTuple):
    """What a manager knows about a job that it submitted."""

    place: str | None = None
    """A key shared by all jobs of a launch, such as its folder. None if each job is independent.

    Several launches (runs of the manager) may share a place. They are told apart by `launch` or
    `serial` or, with neither, by gaps in time.
    """
    launch: str | None = None
    """A key that no other launch in this place has."""
    serial: tuple[str, int] | None = None
    """A counter's name, and its value for this job. Each launch counts from the start."""
    stage: str | None = None
    """The pipeline's rule or process that the job runs."""
    scope: tuple[str, ...] = ()
    """The subworkflows around the stage. They are shown only if it has a namesake in another."""
    label: str | None = None
    """The name shown for the job."""
    step: str | None = None
    """A key shared by all attempts at one step. None if they cannot be matched."""
    given_up: bool = False
    """Whether the manager is known not to have retried this attempt."""
    inputs: str | None = None
    """What the step works on, if that is known. It tells apart steps with the same key."""
    stderr: str | None = None
    """The file with the task's own errors, if that is not the scheduler's log."""


class Verdict(NamedTuple):
    """How a job really ended, where the scheduler's record misleads. These are `Job`'s fields."""

    state: State
    cause: Cause | None = None
    summary: str | None = None
    exit_code: int | None = None


class Launch(NamedTuple):
    """Whether one run of a workflow manager is still going, and how to resume its pipeline."""

    running: bool | None = None
    resume: str | None = None
    """The shell command that resumes the pipeline."""
    left_out: tuple[str, ...] = ()
    """The original command's options that `resume` drops, as they would redo finished steps."""


class Manager(Protocol):
    """A program that submits jobs on the user's behalf, such as Snakemake.

    Inherit from this: the methods that have a body are optional. No method does I/O. To read files,
    a method returns a probe: a call into `probes.sh`, whose output may be empty or garbled.
    """

    name: str
    """The manager's id, such as `dask`, which its jobs get as `Job.owner`."""
    title: str
    role: Role
    hides_failures: bool = False
    """Whether its jobs complete even if their work fails, so that only `read` can tell."""
    replaces_workers: bool = False
    """Whether it submits new workers after its last has ended, as long as `read_launch` says so."""
    advice: str = ""
    """What the user should do instead of a restart, when no resume command is known."""

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        """Return what this manager knows about the job. None if unsure that it submitted the job.

        `job.notes` has what `read` has found in the job's files so far.
        """

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        """Return the shell call that reads the job's files. It reruns when the state changes."""
        return None

    def read(self, job: Job, output: bytes) -> Notes:
        """Parse the output of `probe` into facts for `job.notes`, such as the job's error."""
        return {}

    def verdict(self, job: Job) -> Verdict | None:
        """Return how the job ended, if the manager's habits or `job.notes` correct its record."""
        if self.role is Role.WORKERS and job.state is State.CANCELLED:
            return Verdict(State.COMPLETED, summary="no longer needed")
        return None

    def launch_probe(self, job: Job, invocation: Invocation) -> Probe | None:
        """Return the shell call that reads the main log of the workflow that submitted the job."""
        return None

    def read_launch(self, job: Job, output: str) -> Launch:
        """Parse the output of `launch_probe`."""
        return Launch()

    def script_path(self, job: Job) -> str | None:
        """Return the path at which the manager keeps the script that it submitted."""
        return None

    def inputs_for(self, job: Job, new_id: str) -> Mapping[str, str]:
        """Return the files to copy when the job is resubmitted as `new_id`: {new path: old}."""
        return {}

    def is_secret(self, path: str) -> bool:
        """Whether this file holds a password, and so is never fetched."""
        return False
