"""Reading the values that a run's jobs returned. Nothing is unpickled here."""

import asyncio
import io
import json
import shlex
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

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
    is_binary: bool = False
    """Whether the value is a command's output that is not UTF-8 text."""


@dataclass(frozen=True, slots=True)
class Output:
    """What the command of one input printed, which is its value. It may not fit in memory."""

    number: int
    file: IO[bytes]

    def read(self) -> Value:
        data = self.file.read()
        try:
            return Value(self.number, True, data.decode().rstrip("\n"))
        except UnicodeDecodeError:
            return Value(self.number, True, _text(data), inexact=True, is_binary=True)


async def read_values(
    cluster: Cluster, run: StoredRun, numbers: Sequence[int] | None = None, *, pickles: bool = False
) -> list[Value]:
    """Return the values of these inputs, or of all, in input order and in one round trip."""
    async with open_values(cluster, run, numbers, pickles=pickles) as values:
        loaded = (each.read() if isinstance(each, Output) else each for each in values)
        return await asyncio.to_thread(list, loaded)


@asynccontextmanager
async def open_values(
    cluster: Cluster, run: StoredRun, numbers: Sequence[int] | None = None, *, pickles: bool = False
) -> AsyncIterator[Iterator[Value | Output]]:
    """Like `read_values`, but load each value from a temporary file only when its turn comes."""
    run.require_sent(cluster.name)
    if is_dag(run):
        ref = f"{cluster.name}:{run.name}"
        raise UsageError(
            f"{ref} is a DAG, which has no values. `jobdash fetch {ref}` brings its files."
        )
    shell, kind = cluster.context.shell, run.manifest.kind
    if kind is WorkKind.JOB:
        logs = await _logs_by_slot(cluster.context, run)
        listing = f"printf '%s\\n' {shlex.join(log for log in logs.values() if log is not None)}"
        async with archive.receiving(shell, run.path, listing) as files:
            yield (_job_output(slot, log, files) for slot, log in logs.items())
        return
    suffixes = [kind.suffix, "err", *(("pkl", "exc") if pickles else ())]
    suffixes += ["inexact"] if kind is WorkKind.MATLAB else []
    if numbers is None:
        numbers = run.manifest.inputs
        listing = rf"ls | grep -E '^[0-9]+\.({'|'.join(suffixes)})$'"
    else:
        listing = "printf '%s\\n' " + " ".join(f"{n}.{end}" for n in numbers for end in suffixes)
    async with archive.receiving(shell, f"{run.path}/results", listing) as files:
        yield (_value(kind, number, files) for number in numbers)


def value_warnings(ref: str, run: StoredRun, values: Sequence[Value]) -> Iterator[str]:
    """Yield the command line's warnings about inexact and missing values."""
    stays = " The run was not deleted." if run.manifest.delete_on_success else ""
    if binary := sum(value.is_binary for value in values):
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


def _value(kind: WorkKind, number: int, files: archive.Received) -> Value | Output:
    name = f"{number}.{kind.suffix}"
    if name not in files:
        error = files.get(f"{number}.err") or b""
        return Value(number, error=_text(error) or None, pickled=files.get(f"{number}.exc"))
    if kind is WorkKind.COMMAND:
        return Output(number, files.open(name))
    try:
        return Value(
            number,
            True,
            json.loads(_text(files.open(name).read())),
            pickled=files.get(f"{number}.pkl"),
            inexact=f"{number}.inexact" in files,
        )
    except ValueError:
        return Value(number, error=f"results/{number}.json in the run's folder is damaged.")


async def _logs_by_slot(context: ClusterContext, run: StoredRun) -> dict[int, str | None]:
    """Return the path of each job's stdout in a `submit` run; None unless the job completed."""
    (status,) = await read_statuses(context, [run])
    jobs = sorted(status.latest().items())
    completed = [job for _, job in jobs if job.state is State.COMPLETED]
    sources = await context.scheduler.details.log_sources(completed, Stream.STDOUT)
    log_of = {
        job.id: job.stdout or next(iter(source.paths), "")
        for job, source in zip(completed, sources, strict=True)
    }
    return {slot: log_of.get(job.id) for slot, job in jobs}


def _job_output(slot: int, log: str | None, files: archive.Received) -> Value | Output:
    if log is None:
        return Value(slot)
    if log == "/dev/null":
        return Output(slot, io.BytesIO())
    if log not in files:
        return Value(slot, error=f"The job completed, but {log or 'its log'} is missing.")
    return Output(slot, files.open(log))


def _text(data: bytes) -> str:
    return data.decode(errors="replace").rstrip("\n")
