"""Reading the values that a run's jobs returned, and formatting them. Nothing is unpickled here."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import StoredRun, WorkKind
from jobdash.cluster.run_folders.status import is_dag, read_statuses
from jobdash.errors import UsageError
from jobdash.model.job import State, Stream
from jobdash.model.text import plural
from jobdash.remote import archive


@dataclass(frozen=True, slots=True)
class Value:
    """The outcome of one input of a run: its value or its error."""

    number: int
    succeeded: bool = False
    plain: Any = None
    """The value as plain data that JSON can hold."""
    error: str | None = None
    pickled: bytes | None = None
    """A Python function's pickled exception, or its value if JSON cannot hold that exactly.

    It is set only by `read_values(..., pickles=True)`.
    """
    inexact: bool = False
    """Whether converting the value to JSON for `plain` lost information."""
    binary: bytes | None = None
    """A command's exact output, if that is not UTF-8 text."""


async def read_values(
    cluster: Cluster, run: StoredRun, numbers: Sequence[int] | None = None, *, pickles: bool = False
) -> list[Value]:
    """Return the values of these inputs, or of all, in input order and in one round trip."""
    run.require_sent(cluster.name)
    if is_dag(run):
        ref = f"{cluster.name}:{run.name}"
        raise UsageError(
            f"{ref} is a DAG, which has no values. `jobdash fetch {ref}` brings its files."
        )
    context = cluster.context
    kind = run.manifest.kind
    if kind is WorkKind.JOB:
        return await _job_outputs(context, run)
    suffixes = [kind.suffix, "err", *(("pkl", "exc") if pickles else ())]
    suffixes += ["inexact"] if kind is WorkKind.MATLAB else []
    if numbers is None:
        numbers = run.manifest.inputs
        listing = rf"ls | grep -E '^[0-9]+\.({'|'.join(suffixes)})$'"
    else:
        listing = "printf '%s\\n' " + " ".join(f"{n}.{end}" for n in numbers for end in suffixes)
    files = await archive.receive(context.shell, f"{run.path}/results", listing)
    return [_value(kind, number, files) for number in numbers]


def value_as_text(run: StoredRun, value: Value) -> str:
    """Return a command's output as it is, and any other value as JSON."""
    if run.manifest.kind in (WorkKind.COMMAND, WorkKind.JOB) and value.succeeded:
        return str(value.plain)
    return json.dumps(value.plain, ensure_ascii=False)


def value_warnings(ref: str, run: StoredRun, values: Sequence[Value]) -> Iterator[str]:
    """Yield the command line's warnings about inexact and missing values."""
    stays = " The run was not deleted." if run.manifest.delete_on_success else ""
    if binary := sum(value.binary is not None for value in values):
        yield (
            f"The output of {plural(binary, 'input')} is not UTF-8 text. "
            f"`jobdash fetch {ref}` brings the exact files.{stays}"
        )
    elif inexact := sum(value.inexact for value in values):
        yield (
            f"JSON cannot hold all of {plural(inexact, 'value')}, so text stands for some parts. "
            f"`jobdash results {ref} --mat FILE` saves them whole.{stays}"
        )
    if missing := sum(not value.succeeded for value in values):
        inputs = plural(len(values), "input")
        is_job = run.manifest.kind is WorkKind.JOB
        # `why` would find nothing wrong with a job that only lacks its log.
        lost_log = next((value.error for value in values if is_job and value.error), None)
        yield f"No value for {missing:,} of {inputs}. {lost_log or f'See `jobdash why {ref}`.'}"


def _value(kind: WorkKind, number: int, files: dict[str, bytes]) -> Value:
    data = files.get(f"{number}.{kind.suffix}")
    if data is None:
        error = files.get(f"{number}.err", b"")
        return Value(number, error=_text(error) or None, pickled=files.get(f"{number}.exc"))
    if kind is WorkKind.COMMAND:
        return _output(number, data)
    try:
        return Value(
            number,
            True,
            json.loads(_text(data)),
            pickled=files.get(f"{number}.pkl"),
            inexact=f"{number}.inexact" in files,
        )
    except ValueError:
        return Value(number, error=f"results/{number}.json in the run's folder is damaged.")


async def _job_outputs(context: ClusterContext, run: StoredRun) -> list[Value]:
    """Return the output of each job of a `submit` run, read from its log, as its value."""
    (status,) = await read_statuses(context, [run])
    jobs = sorted(status.latest().items())
    completed = [job for _, job in jobs if job.state is State.COMPLETED]
    sources = await context.scheduler.details.log_sources(completed, Stream.STDOUT)
    log_of = {
        job.id: job.stdout or next(iter(source.paths), "")
        for job, source in zip(completed, sources, strict=True)
    }
    listing = f"printf '%s\\n' {shlex.join(log_of.values())}"
    files = {"/dev/null": b"", **await archive.receive(context.shell, run.path, listing)}

    def value_of(slot: int, log: str | None) -> Value:
        if log is None:
            return Value(slot)
        if log not in files:
            return Value(slot, error=f"The job completed, but {log or 'its log'} is missing.")
        return _output(slot, files[log])

    return [value_of(slot, log_of.get(job.id)) for slot, job in jobs]


def _output(number: int, data: bytes) -> Value:
    try:
        return Value(number, True, data.decode().rstrip("\n"))
    except UnicodeDecodeError:
        return Value(number, True, _text(data), inexact=True, binary=data)


def _text(data: bytes) -> str:
    return data.decode(errors="replace").rstrip("\n")
