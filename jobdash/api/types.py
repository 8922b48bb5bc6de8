"""The Python API's plain types: a job, and the settings of a submission."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypedDict

from jobdash.features.runs.request import PerInput
from jobdash.model import job as model
from jobdash.present.json_fields import job_json


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job, with the fields of `jobdash ls --json`. A range of waiting tasks is one Job."""

    ref: str
    cluster: str
    id: str
    group: str | None
    index: int | None
    count: int
    name: str
    label: str | None = None
    series: str | None = None
    owner: str | None = None
    user: str | None
    state: str
    native_state: str | None
    cause: str | None
    reason: str | None
    after: tuple[str, ...] = ()
    """The refs of the jobs and arrays that it still waits for."""
    exit_code: int | None
    signal: int | None
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    cpus: int | None
    gpus: int | None
    gpu_model: str | None = None
    qos: str | None = None
    requeues: int | None = None
    memory_bytes: int | None
    time_limit_seconds: int | None
    partition: str | None
    account: str | None
    nodes: str | None
    workdir: str | None


def public_job(job: model.Job) -> Job:
    fields: dict[str, Any] = job_json(job)
    for name in ("submitted", "started", "ended"):
        fields[name] = fields[name] and datetime.fromisoformat(fields[name])
    fields.update(state=job.state.value, cause=job.cause and job.cause.value)
    fields["after"] = tuple(fields["after"])
    return Job(**fields)


AnyPath = str | os.PathLike[str]


class _HasRef(Protocol):
    @property
    def ref(self) -> str: ...


Ref = str | _HasRef
"""A ref like `hpc:4711`, or a `Run` or `Job`."""


class Settings(TypedDict, total=False):
    """The keywords of `submit`, `map` and `executor`, which are the command line's flags.

    For `map`, a resource may be a list with a value for each input. This class only gives editors
    the types; a test checks that it matches the fields of `Request`.
    """

    name: str | None
    project: bool
    mem: PerInput
    time: PerInput
    cpus: PerInput
    gpus: PerInput
    partition: PerInput
    account: PerInput
    ntasks: int
    options: str | Sequence[str]
    launcher_options: str | Sequence[str]
    upload: AnyPath | Sequence[AnyPath]
    exclude: str | Sequence[str]
    env: Mapping[str, str] | str | Sequence[str]
    workdir: AnyPath | None
    workdir_of: Ref | None
    after: Ref | Sequence[Ref]
    path: AnyPath | Sequence[AnyPath]
    per_job: int
    max_running: int | None
    retries: int
    continuations: int
    signal: str | None
    stop_on_error: bool
    collect: str | None
    delete_on_success: bool
    mail: str | None
    yes: bool
