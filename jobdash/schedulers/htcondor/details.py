"""Finds a job's logs and results, with or without a shared file system."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from shlex import quote

from jobdash.errors import JobdashError
from jobdash.model.job import Cause, Job, LogSource, State, Stream
from jobdash.model.resources import GpuLoad, Usage
from jobdash.model.units import MIB
from jobdash.remote.files import LARGEST_SCRIPT, read_files
from jobdash.schedulers.htcondor import rebuild
from jobdash.schedulers.htcondor.ads import GPU_ATTRIBUTES, ID_ATTRIBUTES, MEMORY_ATTRIBUTES, Ad
from jobdash.schedulers.htcondor.dag_nodes import is_jobless, manages_dag
from jobdash.schedulers.htcondor.parse import dag_file, submit_file_paths
from jobdash.schedulers.htcondor.queue import HTCondorQueue
from jobdash.schedulers.parts import JobDetails, Script
from jobdash.together import merged
from jobdash.transport.shell import Shell

_RESULT_ATTRIBUTES = (*ID_ATTRIBUTES, "Iwd", "TransferOutput", "TransferOutputRemaps")
_USAGE_ATTRIBUTES = (
    *(*ID_ATTRIBUTES, *MEMORY_ATTRIBUTES, "RemoteUserCpu", "RemoteSysCpu", *GPU_ATTRIBUTES),
    *("ResidentSetSize_RAW", "ImageSize_RAW", "BlockReadKbytes", "BlockWriteKbytes"),
)
_TAIL_BYTES = 2**18
_TAIL_SECONDS = 8
# The start is logged after the files are opened, and by another machine's clock.
_SLACK_SECONDS = 5
_OPENED_SECONDS = 15


class HTCondorDetails(JobDetails):
    """Finds a job's logs, usage, submit file and results."""

    def __init__(self, shell: Shell, queue: HTCondorQueue) -> None:
        self._shell, self._queue = shell, queue

    async def log_sources(self, jobs: Sequence[Job], stream: Stream) -> list[LogSource]:
        now = self._shell.now()
        return [log_source(job, stream, now) for job in jobs]

    async def usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        started = [job for job in jobs if job.started and not manages_dag(job)]
        ads, now = await merged(self._ads, started, _USAGE_ATTRIBUTES), self._shell.now()
        return {job.id: usage_of(ads[job.id], job, now) for job in started if job.id in ads}

    async def script(self, job: Job, saved: str | None) -> Script:
        if job.spans and (first := await self._queue.lookup([f"{job.batch}.0"])):
            job = first[0]
        ad = Ad() if manages_dag(job) else await self._queue.ad(job)
        paths = [dag_file(job.event_log, "") or ""] if manages_dag(job) else submit_file_paths(ad)
        sizes = dict.fromkeys(paths, LARGEST_SCRIPT)
        for source in (await read_files(self._shell, sizes, "surrogateescape")).values():
            unchanged = source.changed <= (job.submitted or 0) + 1
            if unchanged or not ad:
                return Script(_as_utf8(source.text), _as_utf8(source.path), exact=unchanged)
        if not ad:
            raise JobdashError(f"HTCondor's history no longer has the description of {job.ref}.")
        text = rebuild.describe([rebuild.settings(ad)])
        return Script(_as_utf8(text), "the job's ad")

    async def outputs(self, jobs: Sequence[Job]) -> list[str]:
        # A run lists its results itself.
        transferring = [job for job in jobs if not job.run and job.extra.get("transfer") != "NO"]
        ads = await merged(self._ads, transferring, _RESULT_ATTRIBUTES)
        own = (ads[job.id] for job in transferring if job.id in ads)
        return sorted({path for ad in own for path in declared_results(ad)})

    async def _ads(self, attributes: Sequence[str], jobs: Sequence[Job]) -> dict[str, Ad]:
        return await self._queue.ads(jobs, attributes)


def log_source(job: Job, stream: Stream, now: float) -> LogSource:
    """Return where one of the job's logs can be read now, or why it cannot."""
    if stream is Stream.EVENTS:
        if job.event_log:
            return LogSource(paths=(job.event_log,))
        return LogSource(absent="It has no event log: its submit file has no `log`.")
    path = job.stdout if stream is Stream.STDOUT else job.stderr
    if is_jobless(job):
        paths = (path,) if path else ()
        return LogSource(paths=paths, absent="DAGMan submitted no job for this node.")
    if job.spans or not (job.started or job.requeues or job.state is State.COMPLETED):
        # Whatever lies at the path is from an earlier run.
        return LogSource(absent="It has not started yet." if job.active else "It never started.")
    if path is None and "polled" in job.extra:
        key = "output" if stream is Stream.STDOUT else "error"
        return LogSource(absent=f"Its {stream} is discarded: its submit file has no `{key}`.")
    if path is None:
        return LogSource(absent="Only its events are known so far. Refresh to find its log.")
    if manages_dag(job):
        return LogSource(paths=(path,))
    not_before = max(job.submitted or 0, (job.started or 0) - _SLACK_SECONDS)
    at_path = partial(LogSource, paths=(path,), not_before=not_before)
    rescued = partial(at_path, paths=(_rescue_path(job, path), path))
    if job.started is None and job.requeues:
        absent = "It was evicted, and HTCondor discarded the log that was on its machine."
        return rescued(absent=absent)
    if job.active and job.state is not State.HELD:
        if _stays_on_node(job, stream):
            absent = "The log is on the job's machine, and condor_tail got nothing from it."
            return LogSource(peek=_tail_command(job, stream), absent=absent)
        # condor_tail hangs where the file is shared, so it is the last resort.
        may_transfer = job.extra.get("transfer") != "NO" and not _is_streamed(job, stream)
        overdue = may_transfer and now > (job.started or now) + _OPENED_SECONDS
        return at_path(peek=_tail_command(job, stream) if overdue else None)
    if job.state in (State.HELD, State.CANCELLED) and _stays_on_node(job, stream):
        return rescued(absent="HTCondor discards the output of a job that it holds or removes.")
    if url := job.extra.get("destination"):
        return at_path(absent=f"HTCondor sends the log to {url}, as `output_destination` asks.")
    if "spooled" in job.extra:
        absent = f"The log is in the spool. Bring it here with `condor_transfer_data {job.id}`."
        return at_path(absent=absent)
    return at_path()


def _stays_on_node(job: Job, stream: Stream) -> bool:
    """Whether the log is written on the job's machine, and comes back only at the end."""
    return job.extra.get("transfer") == "YES" and not _is_streamed(job, stream)


def rescue_commands(job: Job) -> list[str]:
    """Return shell commands that copy the tail of each log that is only on the execute node.

    Holding or removing the job would discard such a log.
    """
    logs = {Stream.STDOUT: job.stdout}
    if job.stderr != job.stdout:
        logs[Stream.STDERR] = job.stderr
    commands = []
    for stream, path in logs.items():
        if path and job.state is State.RUNNING and _stays_on_node(job, stream):
            target = quote(_rescue_path(job, path))
            commands.append(f"{_tail_command(job, stream)} >{target} || rm -f {target}")
    return commands


def declared_results(ad: Ad) -> list[str]:
    """Return the paths at which the job's output files arrive.

    They arrive in the work folder under their base names, unless they are remapped.
    """
    pairs = (pair.partition("=") for pair in re.split(r"(?<!\\);", ad.text("TransferOutputRemaps")))
    remaps = {
        name.strip(): target.strip().replace("\\;", ";") for name, _, target in pairs if target
    }
    listed = [name.strip() for name in ad.text("TransferOutput").split(",")]
    # A folder with a slash at its end is emptied into the work folder.
    names = [posixpath.basename(name) for name in listed if name and not name.endswith("/")]
    targets = [remaps.get(name, name) for name in names] if names else remaps.values()
    return [
        posixpath.normpath(posixpath.join(ad.text("Iwd"), target))
        for target in targets
        if "://" not in target
    ]


def _is_streamed(job: Job, stream: Stream) -> bool:
    return stream.removeprefix("std") in job.extra.get("streams", "")


def _rescue_path(job: Job, path: str) -> str:
    return f"{path}.{job.id}.tail"


def _tail_command(job: Job, stream: Stream) -> str:
    which = " -no-stdout -stderr" if stream is Stream.STDERR else ""
    return f"timeout {_TAIL_SECONDS} condor_tail -maxbytes {_TAIL_BYTES}{which} {quote(job.id)}"


def usage_of(ad: Ad, job: Job, now: float) -> Usage:
    load, memory = ad.gpu_load, ad.size("GPUsMemoryUsage", MIB)
    peak, counts_cache = ad.peak_memory
    return Usage(
        peak_memory_bytes=job.peak_memory_bytes if job.cause is Cause.OUT_OF_MEMORY else peak,
        peak_counts_cache=counts_cache,
        cpu_seconds=ad.cpu_seconds,
        elapsed_seconds=job.elapsed(now),
        read_bytes=ad.size("BlockReadKbytes", 1024),
        written_bytes=ad.size("BlockWriteKbytes", 1024),
        gpu=None if load is None else GpuLoad.of_sums(load, memory, job.gpus or 0, "mean"),
    )


def _as_utf8(text: str) -> str:
    """Replace the bytes that are not UTF-8, so that the text can be printed."""
    return text.encode(errors="replace").decode()
