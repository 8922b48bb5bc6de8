"""The JSON files in a run's folder: its manifest, and a record of each submit."""

from __future__ import annotations

import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any, Self, cast

from jobdash.errors import JobdashError
from jobdash.model.resources import Resources
from jobdash.model.spans import to_spans
from jobdash.model.tag import Tag
from jobdash.model.text import plural
from jobdash.schedulers.submission import FileTransfer, Submission, UserScript

FORMAT = 2


class WorkKind(StrEnum):
    """What kind of thing a run's jobs run."""

    JOB = "job"
    COMMAND = "command"
    PYTHON = "python"
    MATLAB = "matlab"

    @property
    def suffix(self) -> str:
        """The extension of the result file that exists once an input has succeeded."""
        return {WorkKind.JOB: "ok", WorkKind.COMMAND: "txt"}.get(self, "json")


class _JsonFile:
    """A dataclass that is stored as one line of JSON, and checked when it is read."""

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cast(Self, _adapter(cast(type, cls)).validate_python(json.loads(text)))

    def to_json(self) -> str:
        return json.dumps(asdict(cast(Any, self)), separators=(",", ":"))


@cache
def _adapter(kind: type) -> Any:
    # Loading pydantic would add a fifth to `ls`, and to the dashboard's start.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


class CodeKind(StrEnum):
    """What kind of local file a run's code was read from, which says how to read it again."""

    NONE = "none"
    """A command."""
    SCRIPT = "script"
    CLUSTER_SCRIPT = "cluster script"
    PYTHON = "python"
    MATLAB = "matlab"
    SESSION = "session"
    """A function of a Python session, which jobdash cannot read again."""
    MATLAB_SESSION = "matlab session"
    """Calls from MATLAB's prompt. `_code/sources.json` says how to find their files again."""

    @property
    def first_number(self) -> int:
        """The number that logs and messages give the first input. Files always count from 0."""
        return 1 if self is CodeKind.MATLAB_SESSION else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Code:
    """The git commit that a run's files were taken from, and how they differed from it."""

    commit: str
    changed: tuple[str, ...] = ()
    """The files with uncommitted changes, new ones included. A long list is cut."""
    changed_count: int = 0

    def __str__(self) -> str:
        edits = f" + {plural(self.changed_count, 'edit')}" if self.changed_count else ""
        return self.commit[:7] + edits


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalFiles:
    """Where a run's files came from on the user's machine, so that `--edited` can send them again.

    Paths are absolute, and in the form of that machine's operating system.
    """

    folder: str
    """The current folder at the time of the submit."""
    kind: CodeKind = CodeKind.NONE
    file: str | None = None
    """The script, submit file or function file. For `CLUSTER_SCRIPT`, it is on the cluster.

    For `SESSION`, it holds the pickled function. It is None if the project's copy supplies that.
    """
    module_paths: tuple[str, ...] = ()
    """The folders of the project that hold a Python function's modules."""
    uploads: tuple[str, ...] = ()
    """The paths given to `--upload`, as they were typed: relative to `folder`, or absolute."""
    exclude: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    """The folders given to `--path`."""
    flags: tuple[str, ...] = ()
    """The names of the resources that the user gave, which no edit of a file overrides."""
    defaults: dict[str, str] = field(default_factory=dict)
    """The resources that came from the project's settings or the config, as they were written."""
    code_digest: str = ""
    uploads_digest: str = ""
    """Like `code_digest`, this tells whether anything has been edited since."""
    last_change_ns: int = 0
    """When the newest upload was last changed, by this machine's clock."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProjectCopy:
    """The project that a run's work folder is a copy of. `root` is a local path."""

    root: str
    subfolder: str = ""
    """Where in the project the jobs start."""
    snapshot: str
    """The folder on the cluster that holds the project's files as they were sent."""
    shared: dict[str, str] = field(default_factory=dict)
    """The snapshot of each shared folder, by its path in the project."""
    environment: str | None = None
    """The folder on the cluster of the environment that the jobs run in."""
    top_level: tuple[str, ...] = ()
    """The names of the files and folders in the project's root."""

    @property
    def digests(self) -> list[str]:
        """The digests of its snapshots, which are the same for the same files on any machine."""
        return [posixpath.basename(path) for path in (self.snapshot, *self.shared.values())]


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """How a run's jobs start their work. `job.sh` and `_code/enter.sh` are written from this.

    Its shell code finds the run's folder in `$jd_run`, so it serves a copy of the run too.
    """

    task: str
    """Shell code that ends with the command that does the work, without `arguments`."""
    arguments: str = ""
    fixed_words: int = 1
    """How many words of `Manifest.command` name the program, and so stay in a rerun."""
    is_matlab: bool = False
    """Whether the arguments are in `_code/call.json`, and not in `arguments`."""
    launcher: tuple[str, ...] = ()
    """The words in `task` that start several ranks."""
    collect: str = ":"
    setup: str = ""
    node_temp_dir: str = ""
    activation: str = ""
    """Shell code that activates a project's environment, and puts its code on PYTHONPATH."""
    search_paths: str = ""
    other_run: str = ""
    """For `--in`, the folder of the run whose variables and environment the jobs take."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pieces:
    """How a run's jobs are stopped at their time limit, and how often they then go on."""

    continuations: int
    signal: str
    seconds: int | None = None
    """How long before the limit the signal comes. With None, the job works it out."""
    functions: str
    """The scheduler's shell functions for `_code/pieces.sh`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest(_JsonFile):
    """The content of a run's `manifest.json`: what the run does, and its fixed settings."""

    version: int = FORMAT
    name: str
    stem: str | None = None
    """The name without its number, if jobdash chose it."""
    job_name: str | None = None
    """The job name that the user's script sets, if the user did not name the run."""
    created: int
    kind: WorkKind
    scheduler: str = ""
    """The kind of scheduler that has the jobs, since a host's Slurm and HTCondor share `runs/`."""
    summary: str = ""
    about: str
    """The work in full: a command line, a function's name or a script's text."""
    count: int
    """The number of inputs."""
    per_job: int = 1
    shard_size: int = 1
    """How many jobs' inputs share one file."""
    workdir: str | None = None
    """The folder that the jobs work in; None for the run's own `work` folder."""
    uploads: tuple[str, ...] = ()
    ranks: int = 1
    options: tuple[str, ...] = ()
    max_running: int | None = None
    retries: int = 0
    own: UserScript | None = None
    """The scheduler settings in the user's script (`#SBATCH`), submit file or extra options."""
    collects: bool = False
    finale: bool = False
    """Whether `--collect`, which combines the results, runs as an extra job after the tasks."""
    stop_on_error: bool = False
    delete_on_success: bool = False
    command: tuple[str, ...] = ()
    """The work as the user typed it: a command's words, or a file's name and its arguments."""
    code: Code | None = None
    earlier_code: tuple[tuple[int, Code | None], ...] = ()
    """For each restart with edited files: the number of the last submit before it, and its code."""
    edited_resources: dict[str, str | None] = field(default_factory=dict)
    """The resources that edited files have changed since the first submit. None takes one away."""
    local: LocalFiles | None = None
    project: ProjectCopy | None = None
    launch: Launch | None = None
    """None in format 1, where only `job.sh` has it. `format_1.py` reads it from there."""
    only: tuple[int, ...] | None = None
    """For a rerun of some of a map's jobs, their indices. The other inputs are not run."""
    pieces: Pieces | None = None
    after: tuple[str, ...] = ()
    """The ids of the jobs, runs and series on this cluster that the run waits for."""
    is_dev: bool = False
    """Whether `jobdash dev` made the run, which then gets one job after another."""
    changed_there: tuple[str, ...] = ()
    """A dev run's files that were edited on both sides, so that the local edit is not in it."""

    def __post_init__(self) -> None:
        if min(self.count, self.per_job, self.shard_size) < 1:
            raise ValueError("A run's counts must be at least 1.")

    @property
    def slots(self) -> int:
        """The number of jobs that the inputs need. A job's index in the run is called its slot."""
        return math.ceil(self.count / self.per_job)

    @property
    def may_have_labels(self) -> bool:
        """Whether its jobs were given inputs, of which labels are made."""
        return self.kind is not WorkKind.JOB

    @property
    def inputs(self) -> Sequence[int]:
        """The numbers of the inputs that the run works on."""
        if self.only is None:
            return range(self.count)
        return [number for slot in self.only for number in self.inputs_of(slot)]

    @property
    def first_number(self) -> int:
        """See `CodeKind.first_number`."""
        return self.local.kind.first_number if self.local else 0

    @property
    def has_local_files(self) -> bool:
        """Whether any of the run's code or data was sent, so that a fix would have to be too."""
        local = self.local
        return bool(local and (local.kind is not CodeKind.NONE or local.uploads or self.project))

    @property
    def is_session_only(self) -> bool:
        """Whether the run's code came from a session, and cannot be read again."""
        is_session = bool(self.local and self.local.kind is CodeKind.SESSION)
        return is_session and not (self.project and self.kind is WorkKind.PYTHON)

    @property
    def carried(self) -> tuple[str, ...]:
        """The paths of the work folder that a job takes along to a scratch folder or a far node.

        The one job of a project takes all of it, so that a restart finds the checkpoints. So does
        a job that runs in pieces.
        """
        if self.count == 1 and (self.project or (self.pieces and self.pieces.continuations)):
            return (".",)
        if not self.project:
            return self.uploads
        uploaded = (name.partition("/")[0] for name in self.uploads)
        return tuple(sorted({*self.project.top_level, *uploaded}))

    def inputs_of(self, slot: int) -> range:
        if self.kind is WorkKind.JOB:
            return range(slot, slot + 1)
        return range(slot * self.per_job, min(self.count, (slot + 1) * self.per_job))

    def name_inputs_from_one(self, slot: int) -> str:
        """Name one job's inputs as MATLAB counts them, like `input 3` or `inputs 9-16`."""
        inputs = self.inputs_of(slot)
        if len(inputs) > 1:
            return f"inputs {inputs.start + 1}-{inputs.stop}"
        return f"input {inputs.stop}" if inputs else "collect"

    def tag(self) -> Tag:
        """Return a fresh tag for a submission's jobs: this run's identity and a random token."""
        continuations = self.pieces.continuations if self.pieces else None
        return Tag(run=self.name, created=self.created, continuations=continuations)


@dataclass(frozen=True, slots=True, kw_only=True)
class SentBatch:
    """One submission to the scheduler, as the run's folder records it."""

    token: str
    offset: int = 0
    slots: tuple[tuple[int, int], ...]
    """The indices of the batch's jobs within the run, as (start, stop) pairs for `range`."""
    resources: Resources = field(default_factory=Resources)
    id: str | None = None
    """The scheduler's id for the batch; None until its answer is recorded."""

    @classmethod
    def of(cls, submission: Submission) -> SentBatch:
        return cls(
            token=submission.tag.token,
            offset=submission.tag.offset,
            slots=tuple((span.start, span.stop) for span in to_spans(submission.indices)),
            resources=submission.resources,
        )

    @property
    def indices(self) -> list[int]:
        return [index for start, stop in self.slots for index in range(start, stop)]


@dataclass(frozen=True, slots=True, kw_only=True)
class SubmitRecord(_JsonFile):
    """A file in a run's `submissions` folder: the jobs and arrays of one submit or restart."""

    number: int
    sent: float
    batches: tuple[SentBatch, ...]

    @property
    def path(self) -> str:
        """The file's path in the run's folder."""
        return f"submissions/{self.number}-{self.batches[0].token}.json"


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run (the work of one `submit` or `map`), as read from its folder on the cluster."""

    path: str
    manifest: Manifest
    submits: tuple[SubmitRecord, ...] = ()
    """The first submit and each restart, oldest first."""

    @classmethod
    def parse(cls, path: str, lines: list[str]) -> StoredRun:
        """Build a run from lines of JSON: first the manifest, then the submit records."""
        try:
            version = json.loads(lines[0])["version"]
            if version > FORMAT:
                raise JobdashError(
                    f"The run in {path} is in format {version}, but this jobdash reads {FORMAT}. "
                    "Upgrade jobdash."
                )
            manifest = Manifest.from_json(lines[0])
            submits = sorted(map(SubmitRecord.from_json, lines[1:]), key=lambda each: each.number)
        except (ValueError, LookupError, TypeError):
            manifest = None
        if manifest is None or manifest.name != path.rpartition("/")[2]:
            raise JobdashError(
                f"{path} is not a run that jobdash can read: it was damaged or renamed, or you may "
                "not read it. Its files are untouched; look at them on the cluster."
            )
        return cls(path, manifest, tuple(submits))

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def top_folder(self) -> str:
        """The work folder, which holds the uploads, and the copy of a project."""
        return self.manifest.workdir or f"{self.path}/work"

    @property
    def workdir(self) -> str:
        """Where the jobs start: the work folder, or the subfolder that the user was in."""
        subfolder = self.manifest.project and self.manifest.project.subfolder
        return f"{self.top_folder}/{subfolder}" if subfolder else self.top_folder

    @property
    def log_prefix(self) -> str:
        return f"{self.path}/logs/job-"

    @property
    def retries_left(self) -> int:
        """How many more times jobdash may resubmit jobs that the scheduler killed.

        Every restart uses one up. A job retries its other failures itself, which uses none.
        """
        return max(0, self.manifest.retries - len(self.submits[1:]))

    def batches(self) -> Iterator[tuple[SubmitRecord, SentBatch]]:
        return ((record, batch) for record in self.submits for batch in record.batches)

    def code_of(self, tag: Tag) -> Code | None:
        """Return the code that the jobs with this tag ran."""
        sent = [record.number for record, batch in self.batches() if batch.token == tag.token]
        earlier = (code for last, code in self.manifest.earlier_code if sent and sent[0] <= last)
        return next(earlier, self.manifest.code)

    def require_sent(self, cluster: str) -> None:
        if not any(self.batches()):
            ref = f"{cluster}:{self.name}"
            raise JobdashError(
                f"{ref} was never submitted: its upload was cut off, or is still going on. If it "
                f"was cut off, delete it with `jobdash clean {ref}`, and submit it again."
            )

    def tag_of(self, batch: SentBatch) -> Tag:
        return replace(self.manifest.tag(), token=batch.token, offset=batch.offset)

    def submission(self, tag: Tag, indices: Sequence[int], resources: Resources) -> Submission:
        """Return the request to the scheduler that runs the jobs with these indices."""
        manifest = self.manifest
        finale = manifest.finale and indices[0] == manifest.slots
        carried = manifest.carried
        if manifest.project or carried == (".",):
            # The jobs may start in a subfolder, so these paths are absolute.
            carried = tuple(posixpath.normpath(f"{self.top_folder}/{name}") for name in carried)
        return Submission(
            name=manifest.job_name or self.name,
            tag=tag,
            script=f"{self.path}/job.sh",
            about=manifest.about,
            indices=indices,
            workdir=self.workdir,
            log_prefix=self.log_prefix,
            resources=resources,
            ranks=manifest.ranks,
            options=manifest.options,
            max_running=None if finale else manifest.max_running,
            user_script=manifest.own,
            transfer=FileTransfer(
                inputs=[f"{self.path}/_code", f"{self.path}/_state", *carried],
                outputs={
                    "_results": f"{self.path}/results",
                    "_state": f"{self.path}/_state",
                    "_work": self.top_folder,
                },
                shard_prefix=None if manifest.kind is WorkKind.JOB else f"{self.path}/inputs/_part",
                shard_size=manifest.shard_size,
            ),
            collects=finale,
        )
