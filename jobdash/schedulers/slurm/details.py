"""Finding a Slurm job's logs, its script and its usage."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from jobdash.errors import JobdashError, UnreachableError
from jobdash.model.job import ENDED, Cause, Job, LogSource, State, Stream
from jobdash.model.resources import GpuBasis, GpuLoad, Usage
from jobdash.remote.files import read_files
from jobdash.schedulers.parts import JobDetails, Script
from jobdash.schedulers.site_cache import CachedQuery
from jobdash.schedulers.slurm import filenames, formats, options, sacct, scripts, steps, submit_line
from jobdash.schedulers.slurm.access import live_steps
from jobdash.schedulers.slurm.accounting import Accounting
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.ids import id_of, raw_id
from jobdash.schedulers.slurm.restart.original import first_attempt
from jobdash.schedulers.slurm.squeue import ids_or_batches
from jobdash.schedulers.slurm.submit import CONFIG_QUERY
from jobdash.schedulers.slurm.submit_line import is_interactive, line_of
from jobdash.together import merged

# The file server's clock may differ a little from the controller's.
_CLOCK_SLACK_SECONDS = 30
_HEADER_BYTES = 16384
_LIVE_FIELDS = ("MaxRSS", "MaxVMSize", "NTasks", "TRESUsageInTot", "TRESUsageOutTot")
_SLURM_ERROR = re.compile(r"(?:slurmstepd\S*|srun:|\[[^]\n]{1,64}\]) ?error: .*")
"""From 25.05, slurmstepd's lines start with the time instead, in a format that the site chooses."""
_NO_FILE_CACHE_SINCE = (25, 11, 1)
_NO_FILE_CACHE = re.compile(r"(?im)^JobAcctGatherParams *=.*no_file_cache")
_IN_LOGS = {
    Cause.OUT_OF_MEMORY: r"exceeded (\w+ )?memory limit|oom[-_]kill event|Out Of Memory",
    Cause.TIMEOUT: r"CANCELLED AT .* DUE TO TIME LIMIT",
    Cause.PREEMPTED: r"CANCELLED AT .* DUE TO PREEMPTION",
    Cause.NODE_FAILURE: r"CANCELLED AT .* DUE TO NODE FAILURE",
}


class SlurmDetails(JobDetails):
    """Finds a Slurm job's logs, its script and what it has used."""

    def __init__(self, commands: SlurmCommands, accounting: Accounting) -> None:
        self._commands = commands
        self._accounting = accounting
        self._directives: dict[str, dict[str, str | None]] = {}

    async def script(self, job: Job, saved: str | None) -> Script:
        if is_interactive(job):
            raise JobdashError(f"{job.ref} is an interactive job, so it has no script.")
        if script := await scripts.as_submitted(self._commands, job, saved):
            return script
        # Only the first attempt's command line names the user's file.
        first = await first_attempt(self._commands, self._accounting, job)
        if script := scripts.from_wrap(line_of(first)):
            return script
        found = await scripts.on_disk(self._commands, first)
        if not found:
            raise JobdashError(f"Cannot show the script of {first.ref}: {scripts.why_gone(first)}.")
        script = scripts.from_file(found.file, first.submitted)
        if found.doubt:
            return Script(script.text, f"{script.source}; {found.doubt}", exact=False)
        return script

    async def perishable_script(self, job: Job) -> str | None:
        if not job.queued or is_interactive(job):
            return None
        return await scripts.from_controller(self._commands, job)

    async def usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        found = await self._usage(jobs)
        if any(each.peak_counts_cache for each in found.values()) and await self._omits_cache():
            return {id: replace(each, peak_counts_cache=False) for id, each in found.items()}
        return found

    async def _omits_cache(self) -> bool:
        """Tell whether the site has Slurm take the file cache off a cgroup's memory."""
        if await self._commands.release() >= _NO_FILE_CACHE_SINCE:
            query = CachedQuery(self._commands, CONFIG_QUERY, "scontrol")
            with suppress(UnreachableError):
                return bool(_NO_FILE_CACHE.search(await query.kept() or await query.fresh()))
        return False

    async def _usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        if len(jobs) == 1 and jobs[0].state is State.RUNNING:
            return {jobs[0].id: await self._live_usage(jobs[0])}
        ended = [job for job in jobs if job.started and job.state in ENDED]
        found = await merged(self._usage_of_ended, ended)
        return {job.id: found[job.id] for job in ended if job.id in found}

    async def _usage_of_ended(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        ended = {job.id: job for job in jobs}

        def read(records: Iterator[sacct.Record]) -> list[tuple[Job, Usage, steps.GpuSums | None]]:
            return [
                (job, _recorded_usage(record), steps.gpu_peak(record.steps))
                for record in records
                if (job := ended.get(record.row["JobID"]))
            ]

        found = await self._accounting.by_id(ids_or_batches(ended.values()), read)
        return {job.id: await self._with_gpus(job, used, sums, "peak") for job, used, sums in found}

    async def _live_usage(self, job: Job) -> Usage:
        found, stuck_at = await merged(self._live_steps, [job])
        if stuck_at and stuck_at.id != job.id and job.id not in found:
            return await self._live_usage(job)  # sstat never got to it.
        rows = found.get(job.id, [])
        elapsed = job.elapsed(self._commands.shell.now())
        used = steps.usage(rows, job.node_count or 1, steps.cpu_seconds(rows), elapsed)
        return await self._with_gpus(job, used, steps.gpu_latest(rows), "now")

    async def _live_steps(self, jobs: list[Job]) -> tuple[dict[str, list[steps.Row]], Job | None]:
        return await live_steps(self._commands, jobs, _LIVE_FIELDS)

    async def _with_gpus(
        self, job: Job, used: Usage, sums: steps.GpuSums | None, basis: GpuBasis
    ) -> Usage:
        if sums and await steps.gpu_sums_are_right(self._commands, job):
            return replace(used, gpu=GpuLoad.of_sums(*sums, job.gpus or 0, basis))
        return used

    def cause_in_log(self, text: str) -> Cause | None:
        said = "\n".join(_SLURM_ERROR.findall(text))
        return next((it for it, sign in _IN_LOGS.items() if re.search(sign, said, re.I)), None)

    async def log_sources(self, jobs: Sequence[Job], stream: Stream) -> list[LogSource]:
        if stream is Stream.EVENTS:
            return [LogSource(absent="Slurm keeps no event log for a job.")] * len(jobs)
        await self._read_directives(
            job for job in jobs if job.started and not (job.stdout and job.stderr)
        )
        return [self._source(job, stream) for job in jobs]

    def _source(self, job: Job, stream: Stream) -> LogSource:
        if is_interactive(job):
            return LogSource(absent="This is an interactive job: its output went to a terminal.")
        if id_of(job).component:
            return LogSource(absent=f"A heterogeneous job has one log: see {job.batch}+0.")
        known = job.stderr if stream is Stream.STDERR else job.stdout
        if job.started is None and job.requeues:
            absent = "The job was requeued, and the log of its earlier run is not to be found."
            return LogSource(paths=(known,) if known else (), absent=absent)
        if job.started is None:
            return LogSource(
                absent="The job has not started, so it has no log yet."
                if job.active
                else "The job never started, so it has no log."
            )
        path = known or self._inferred_path(job, stream)
        if path is None:
            return LogSource(absent="The log's name has a part, such as %S, that is not known.")
        if path == "/dev/null":
            return LogSource(absent="The job's output was sent to /dev/null.")
        if job.active:
            absent = f"{path} has not been written yet."
        elif known:
            absent = f"{path} is not there, or is older than this job."
        else:
            absent = f"Slurm has not kept this job's log path, and there is no log at {path}."
        # Slurm opens a log for every job that starts, so a saved `.attemptN` needs no age check.
        kept = re.search(r"\.attempt\d+$", path)
        return LogSource(
            paths=(path,),
            not_before=None if kept else job.started - _CLOCK_SLACK_SECONDS,
            absent=absent,
        )

    def _inferred_path(self, job: Job, stream: Stream) -> str | None:
        """Work out a log's path as sbatch did. Before 24.05, accounting has none."""
        chosen = self._directives[job.batch] | dict(line_of(job).options)
        default = filenames.default_pattern("_" in job.id)
        out = job.extra.get("out") or chosen.get("output") or default
        err = job.extra.get("err") or chosen.get("error")
        naming = filenames.naming_of(job, id_of(job).task, raw_id(job))
        stdout, stderr = filenames.log_paths(out, err, naming)
        return stderr if stream is Stream.STDERR else stdout

    async def _read_directives(self, jobs: Iterable[Job]) -> None:
        new = {job.batch: job for job in jobs if job.batch not in self._directives}
        paths = (each.path for job in new.values() for each in submit_line.readings_of(job))
        files = await read_files(self._commands.shell, dict.fromkeys(paths, _HEADER_BYTES))
        for batch, job in new.items():
            found = scripts.locate(job, files)
            self._directives[batch] = options.directives(found.file.text if found else "")


def _recorded_usage(record: sacct.Record) -> Usage:
    """Return an ended job's usage, without the CPU time of the steps that jobdash started."""
    total, *ours = (formats.duration(row["TotalCPU"]) or 0 for row in (record.row, *record.probes))
    cpu = max(0, total - sum(ours)) if record.steps else None
    nodes = formats.node_count(record.row["AllocTRES"])
    used = steps.usage(record.steps, nodes, cpu, formats.number(record.row["ElapsedRaw"]))
    if steps.missed_peak(record.row, record.steps):
        return replace(used, peak_memory_bytes=None, node_peak_bytes=None)
    return used
