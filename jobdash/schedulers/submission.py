"""Handing work to a scheduler, at most once."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from jobdash.errors import JobdashError, OutcomeUnknownError, UnreachableError, UsageError
from jobdash.model.job import Job
from jobdash.model.resources import Resources
from jobdash.model.tag import Tag
from jobdash.model.text import list_some
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

CLOCK_SLACK_SECONDS = 60
"""A search for a submission starts this long before it was sent, as clocks differ."""
_PAUSES_BEFORE_SEARCHES = (0, 2, 5)
_RANKS = ShellFile(__file__, "ranks.sh")
_SCRIPT_TOKEN = r"""(?mx)
    (?P<comment> ^[ \t]*\#.* ) | (?<=\s)\#.* | \\[\s\S] | '[^']*' | "(?:\\[\s\S]|[^"\\])*" | <<<
    | <<-?[ \t]*['"\\]?(?P<end>[A-Za-z_][\w.-]*) [\s\S]*? ^\t*(?P=end)$
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class UserScript:
    """The job settings found in a user's batch script or HTCondor submit file."""

    options: tuple[str, ...] = ()
    """The options in a script's directives, such as its #SBATCH lines."""
    name: str | None = None
    description: str | None = None
    """An HTCondor submit file's text. If set, its program runs instead of `Submission.script`."""
    indices: tuple[int, ...] | None = None
    """The task numbers, if the script declares an array itself."""
    workdir: str | None = None
    sets: tuple[str, ...] = ()
    """The names of the `Resources` fields that the script sets."""
    needs: tuple[str, ...] = ()
    """Relative glob patterns for the files that the job reads."""
    logs: tuple[str, ...] = ()
    """The log paths that the script names. With none, logs go to the run's folder."""
    dag: str | None = None
    """A DAG file's path, from `dag_folder`. `description` then only repeats it."""
    dag_folder: str = "."
    """The folder that the DAG's relative paths start in, from the run's work folder."""


@dataclass(frozen=True, slots=True)
class NamedFiles:
    """The paths that a submit file names, as it writes them: absolute, or from its own folder."""

    inputs: set[str] = field(default_factory=set)
    """The files and folders that its jobs need."""
    if_present: set[str] = field(default_factory=set)
    """Names that may be files to send, or may mean something else."""
    folders: set[str] = field(default_factory=set)
    """Folders that must exist, and may be empty."""
    warnings: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class FileTransfer:
    """The files to copy to and from each job, where nodes cannot see the run's folder."""

    inputs: Sequence[str]
    """Files to send. Those in the work folder keep their relative path; others, only their name."""
    outputs: Mapping[str, str]
    """Maps each folder that the job creates on its node to the folder it is copied back into."""
    shard_prefix: str | None = None
    """If set, each job is also sent the file `{shard_prefix}{index // shard_size}`."""
    shard_size: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """Jobs to submit as one batch (an array), differing only in their index. Paths are absolute."""

    name: str
    tag: Tag
    script: str
    """An executable that each job runs with its index as the only argument."""
    about: str = ""
    """What the script does, to put in a comment for those who read the job's script."""
    indices: Sequence[int]
    """The task numbers, in rising order, perhaps with gaps. Each becomes a `Job.index`."""
    workdir: str
    log_prefix: str
    """The start of each log's path. A part unique to the attempt follows, then .out or .err."""
    resources: Resources = field(default_factory=Resources)
    """What each job asks for. In a multi-process (MPI) job, `cpus` is per rank."""
    like: tuple[Job, Resources] | None = None
    """For a restart: (the job being restarted, the resources that its first attempt asked for).

    When this is set, the memory in `resources` is the total for a job.
    """
    new_options: Sequence[str] = ()
    """Options added to the script since `like` was submitted. Even a --dependency there applies."""
    ranks: int = 1
    options: Sequence[str] = ()
    """The user's own scheduler options, passed on verbatim."""
    max_running: int | None = None
    after: Sequence[str] = ()
    """The ids, from `Submitter.ids_to_await`, of the jobs that must succeed before these start."""
    follows: bool = False
    """Whether to start only after the previous array ends, so `max_running` holds across both."""
    user_script: UserScript | None = None
    transfer: FileTransfer | None = None
    collects: bool = False
    """True for the job that gathers the others' results. It must see the run's folder."""
    replaces: Sequence[Job] = ()
    """The jobs that this batch restarts. Their dependants should wait on the new ones."""


class JobPaths(NamedTuple):
    """The id that a submitted job has, and where its logs go."""

    id: str
    stdout: str | None
    stderr: str | None


class RefusedError(JobdashError):
    """The scheduler refused a submission. `batches` has the ids that it had already accepted."""

    def __init__(self, message: str, batches: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.batches = batches


class Submitter(Protocol):
    """Turns submissions into a scheduler's jobs. Inherit from this to get the defaults."""

    submits_by_script: bool = False
    """Whether the first thing that `submit` does is to run a `changes=True` script on the shell.

    The making of the run's folder can then go in the same round trip.
    """
    runs_dags: bool = False
    """Whether it can submit a `UserScript` that has a `dag`."""

    def adopt(self, text: str | None, options: Sequence[str]) -> UserScript | None:
        """Parse the user's script or submit file, if any, and their scheduler options."""
        return None

    def script_mistakes(self, script: str) -> list[str]:
        """Return a warning for the script's directives that have no effect, each after its line."""
        numbers = [number for number, line in comment_lines(script) if line.startswith("#SBATCH")]
        remedy = "Ask for resources with flags, such as --mem and --time."
        warning = f"{name_lines(numbers)}: #SBATCH has no effect, as this is not Slurm. {remedy}"
        return [warning] if numbers else []

    def named_files(self, own: UserScript, folder: Path) -> NamedFiles:
        """Return the files that the user's file names. It lies in `folder`, on this machine."""
        return NamedFiles()

    async def check_dag(
        self, own: UserScript, folder: str, unsent: Sequence[str] | None = None
    ) -> list[str]:
        """Return warnings about a DAG in this folder of the cluster. Raise if it cannot run.

        For a DAG that is yet to be sent, `unsent` are the files that the cluster must have.
        """
        return []

    async def shares_files(self, options: Sequence[str]) -> bool:
        """Tell whether every node sees the run's folder. If not, files are transferred."""
        return True

    async def launcher(self, ranks: int, cpus: int, *, mpi: bool = True) -> list[str]:
        """Return the words to put before a command to start its ranks, with or without MPI."""
        if not mpi:
            return ["/bin/sh", "-c", _RANKS.text + 'run_ranks "$@"', "sh", str(ranks)]
        # Open MPI counts a machine's cores, not the job's, and would bind all jobs to the first.
        return [
            "env",
            "OMPI_MCA_rmaps_base_oversubscribe=1",
            "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
            "OMPI_MCA_hwloc_base_binding_policy=none",
            "PRTE_MCA_hwloc_default_binding_policy=none",
            f"OMP_NUM_THREADS={cpus}",
            *("mpirun", "-n", str(ranks)),
        ]

    async def ids_to_await(self, jobs: Sequence[Job]) -> list[str]:
        """Return the `Submission.after` that makes a batch wait for these active jobs."""
        job = jobs[0]
        raise UsageError(
            f"The scheduler of {job.cluster} cannot make one job wait for another. Submit it after "
            f"`jobdash wait {job.cluster}:{job.group or job.id}`. On HTCondor, a DAG can hold both."
        )

    def piece_functions(self) -> str | None:
        """Return the shell functions by which a job goes on past its time limit, if it can.

        `features/runs/node/pieces.sh` lists them. Such a job's tag has `continuations`.
        """
        return None

    async def split(self, submission: Submission) -> list[Submission]:
        """Split an array to fit the site's limits. Each piece gets its own id label (`Tag`)."""
        return [submission]

    def describe(self, submissions: Sequence[Submission]) -> str:
        """Return the exact text that `submit` would send, for a dry run."""

    async def submit(self, submissions: Sequence[Submission]) -> list[str]:
        """Submit the batches in few round trips, and return their ids. Stop at a refusal."""

    def using(self, shell: Shell) -> "Submitter":
        """Return a copy that submits through `shell`.

        A restart passes a shell that stops the same job from being resubmitted twice.
        """

    async def find(self, tag: Tag, since: float) -> list[str]:
        """Return the ids of the batches submitted with this tag, for when a reply was lost."""

    async def unfinished(self, log_prefixes: Sequence[str]) -> list[dict[str, str]]:
        """Return, for each log prefix, the arrays that its logs show as still queued.

        Each dict maps an array's id to a hint for the user about which login node has it.
        This matters where login nodes share the files but each has a queue of its own.
        """
        return [{} for _ in log_prefixes]

    def places(self, submission: Submission, batch: str) -> list[JobPaths]:
        """Return the id and the log paths of each index's job, without asking the scheduler."""


def comment_lines(script: str) -> Iterator[tuple[int, str]]:
    """Yield a script's comment lines with their numbers, but none in quotes or a here-document."""
    number, counted = 1, 0
    for token in re.finditer(_SCRIPT_TOKEN, script):
        if token["comment"]:
            number += script.count("\n", counted, token.start())
            counted = token.start()
            yield number, token["comment"]


def name_lines(numbers: Sequence[int]) -> str:
    return f"line{'s' if numbers[1:] else ''} {list_some(list(map(str, numbers)), 6)}"


async def in_turn(
    submissions: Sequence[Submission], send: Callable[[Submission], Awaitable[str]]
) -> list[str]:
    """Send the batches one by one, and return their ids. A RefusedError lists any accepted."""
    batches: list[str] = []
    for submission in submissions:
        try:
            batches.append(await send(submission))
        except JobdashError as error:
            nothing_sent = isinstance(error, UnreachableError | UsageError) and not batches
            if nothing_sent or isinstance(error, OutcomeUnknownError):
                raise
            raise RefusedError(str(error), batches) from None
    return batches


async def at_most_once(
    send: Callable[[], Awaitable[list[str]]],
    find: Callable[[], Awaitable[list[str]]],
    advice: str = "",
    batches: int = 1,
) -> list[str]:
    """Submit with `send`, and return the new job or array ids. Never send a second time.

    If the reply is lost, look the ids up with `find`. If that finds fewer than `batches`, raise
    OutcomeUnknownError with the `advice`.
    """
    try:
        return await send()
    except OutcomeUnknownError as lost:
        # The link may be back in a moment, and the scheduler may still be taking the jobs in.
        for pause in _PAUSES_BEFORE_SEARCHES:
            await asyncio.sleep(pause)
            with suppress(UnreachableError):
                if len(found := await find()) >= batches:
                    return found
        raise OutcomeUnknownError(f"{lost} {advice}".strip()) from None
