"""Reconstructing how a job was submitted: its script, command line, variables and later edits."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from jobdash.errors import UnreachableError
from jobdash.model.job import Job
from jobdash.model.units import MIB
from jobdash.remote.files import LARGEST_SCRIPT, ScriptFile, read_files
from jobdash.schedulers.parts import Script
from jobdash.schedulers.slurm import formats, request, sacct, scripts, submit_line
from jobdash.schedulers.slurm.accounting import Accounting
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.options import directives
from jobdash.schedulers.slurm.request import Options, node_count
from jobdash.schedulers.slurm.restart.script_text import normalized
from jobdash.schedulers.slurm.restart.variables import options_in
from jobdash.schedulers.slurm.stored import ENVIRONMENT, stored_texts
from jobdash.schedulers.slurm.submit_line import SubmitLine
from jobdash.together import merged

_RECORDED_WITHIN_SECONDS = 30
_ASK_AGAIN_SECONDS = 3
# Values are printed bare, so a line that does not look like a new variable goes on the last one.
_NAME = re.compile(r"(?m)^([A-Za-z_]\w*|BASH_FUNC_[^\s=]+)=", re.ASCII)
# What sbatch sets from its options, and what belonged to one login session.
_SPENT = re.compile(
    r"SLURM_(?!MPI_TYPE$|CPU_BIND$).*|SLURMD_.*|SBATCH_(WAIT|ARRAY_INX|CLUSTERS)|SSH_.*"
    r"|XDG_(SESSION_.*|RUNTIME_DIR)|DISPLAY|DBUS_.*|KRB5CCNAME|TMUX.*|STY|(OLD)?PWD|SHLVL|IFS|_"
)
_CHANGEABLE = (
    *request.MEMORY_OPTIONS,
    *request.GPU_OPTIONS,
    *("cpus-per-task", "cpus-per-gpu", "tres-per-task", "gres"),
    *("partition", "account", "qos", "exclude"),
)
# With one of these, the CPUs on record need not be the tasks times the CPUs of each.
_SET_CPUS_TOO = re.compile(
    r"cpus-per-gpu|mincpus|n?tasks-per-(core|gpu|socket)|tres-per-task|overcommit|hint|exclusive"
    r"|(threads|cores|sockets)-per-.*|extra-node-info|(core|thread)-spec|nodelist|nodefile"
)


@dataclass(frozen=True, slots=True)
class SiteDefaults:
    """A partition's defaults, as far as `scontrol` shows them."""

    is_default_partition: bool | None = None
    memory: tuple[str, int] | None = None
    """The default memory, as (`mem` or `mem-per-cpu`, bytes)."""
    memory_follows_gpus: bool = False


@dataclass(frozen=True, slots=True)
class StoredEnvironment:
    """The variables of the shell that a job was submitted from. Their values may be secrets."""

    variables: Mapping[str, str] = field(repr=False)
    options: Mapping[str, str] = field(repr=False)
    """The sbatch options that were given as SBATCH_ variables."""
    is_whole: bool
    """False if --export kept the shell's variables from the job, and so from the record."""
    submit_folder: str | None
    umask: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Original:
    """What is known about how a job was submitted: its command line, script and environment."""

    job: Job
    first: Job
    """The job's record from before any restart, with the sbatch command that the user typed."""
    start: Job
    """This job id's oldest accounting record, before any requeue.

    If 4711 was resubmitted as 4790, `first` is 4711's and this is 4790's.
    """
    line: SubmitLine
    copy: Script | None
    """The script as it was submitted, if Slurm or jobdash has kept it."""
    copy_is_older: bool
    """True if `copy` is the script of `first`, because the resubmission's was not saved."""
    on_disk: scripts.Located | None
    text: str
    """The text of the script that was submitted; empty if that is not known."""
    environment: StoredEnvironment | None
    site: SiteDefaults
    login_variables: Mapping[str, str] = field(repr=False)
    """The variables in a new login shell on the cluster. Only SBATCH_* have their values."""

    def options(self, script: str) -> dict[str, str | None]:
        """Return the sbatch options that would repeat the job with this script.

        Later sources win: the user's first request, then changes to the job since (by a restart or
        `scontrol update`), then the #SBATCH lines that were edited in `script`.
        """
        job, given = self.job, dict(self.line.options)
        if self.environment:
            given = request.merged(self.environment.options, given)
        before, now = directives(self.text), directives(script)
        asked = request.merged(before if self.text else now, given)
        if job.tag and job.tag.replaces:
            asked = _with_earlier_restarts(asked, self.start.extra.get("line", ""))
        asked = with_edits(asked, self.start, job, self.site)
        if not self.first.extra.get("line") and self.site.is_default_partition is False:
            asked.setdefault("partition", job.partition)
        for option, key in (("output", "out"), ("error", "err")):
            if pattern := job.extra.get(key):
                asked[option] = pattern
        names = {*before, *now} - given.keys()
        edited = {name for name in names if before.get(name, 0) != now.get(name, 0)}
        kept = {name: value for name, value in asked.items() if name not in edited}
        return request.merged(kept, {name: now[name] for name in now if name in edited})


class OriginalReader:
    """Looks up how one job was submitted. It reads each script at most once."""

    def __init__(self, commands: SlurmCommands, job: Job, saved: Mapping[str, str]) -> None:
        """`saved` has job scripts that jobdash saved when the jobs failed, by job or array id."""
        self._commands = commands
        self._job = job
        self._saved = saved
        self._copies: dict[str, Script | None] = {}
        self._files: dict[str, ScriptFile | None] = {}

    async def script_may_differ(self) -> bool:
        """Tell whether the script's file exists, and may differ from the script as submitted.

        The texts are compared, as the mtime cannot show an edit in the same second as the submit.
        """
        found, copy = await asyncio.gather(self._locate(self._job), self._copy_of(self._job))
        if not found:
            return False
        return not copy or normalized(copy.text) != normalized(found.file.text)

    async def read(self, accounting: Accounting, site: SiteDefaults) -> Original:
        """Collect how the job was submitted. If the job is very new, wait until sacct shows it."""
        commands, job = self._commands, self._job
        try:
            start = first = await first_attempt(commands, accounting, job)
            if job.tag and job.tag.replaces:
                id = job.batch if job.spans else job.id
                start = await _first_record(accounting, job, [id]) or job
        except UnreachableError:
            if not job.queued:
                raise
            start = first = job
        environment, login_variables = await asyncio.gather(
            _stored_environment(commands, job), _login_variables(commands)
        )
        copy = await self._copy_of(job)
        copy_is_older = not copy and first.batch in self._saved
        if copy_is_older:
            copy = await self._copy_of(first)
        folder = environment.submit_folder if environment else None
        found = await self._locate(first, copy.text if copy else None, folder)
        line = _command_line(first, copy)
        if found and found.line.script:
            line = replace(line, script=found.line.script, arguments=found.line.arguments)
        text = ""
        if script := copy or scripts.from_wrap(line):
            text = script.text
        elif found and scripts.from_file(found.file, first.submitted).exact:
            text = found.file.text
        return Original(
            job=job,
            first=first,
            start=start,
            line=line,
            copy=copy,
            copy_is_older=copy_is_older,
            on_disk=found,
            text=text,
            environment=environment,
            site=site,
            login_variables=login_variables,
        )

    async def _copy_of(self, job: Job) -> Script | None:
        """Return the script as it was submitted, if Slurm or jobdash has kept it."""
        if job.batch not in self._copies:
            saved = self._saved.get(job.batch)
            # The controller may still have an array's script for another of its tasks.
            if saved or job.queued or job.id != job.batch:
                copy = await scripts.as_submitted(self._commands, job, saved)
            else:
                copy = await scripts.from_accounting(self._commands, job)
            self._copies[job.batch] = copy
        return self._copies[job.batch]

    async def _locate(
        self, job: Job, copy: str | None = None, folder: str | None = None
    ) -> scripts.Located | None:
        """Find the job's script file, reading only the paths that were not read before."""
        paths = {reading.path for reading in submit_line.readings_of(job, folder)}
        if new := sorted(paths - self._files.keys()):
            read = await read_files(self._commands.shell, dict.fromkeys(new, LARGEST_SCRIPT))
            self._files |= {path: read.get(path) for path in new}
        files = {path: file for path, file in self._files.items() if file}
        return scripts.locate(job, files, copy, folder)


async def first_attempt(commands: SlurmCommands, accounting: Accounting, job: Job) -> Job:
    """Return the job's record from before any restart, with the user's own sbatch command.

    Its submit time is the original one too. Fall back to `job` if accounting has no record.
    """
    if job.run:
        return job
    ids = [job.family] if job.spans else [job.origin, job.family]
    # Accounting hears of a job some seconds late, and only it has the command line.
    due = min(job.submitted or 0, commands.shell.now()) + _RECORDED_WITHIN_SECONDS
    while not (first := await _first_record(accounting, job, ids)):
        if not accounting.enabled or commands.shell.now() > due:
            break
        await asyncio.sleep(_ASK_AGAIN_SECONDS)
    if first and not (job.tag and job.tag.replaces):
        return replace(first, extra={**job.extra, **first.extra})
    return first or job


@dataclass(frozen=True, slots=True)
class _RecordsQuery:
    """Asks for every accounting record of some jobs, tasks or arrays, and returns them by id."""

    accounting: Accounting
    cluster: str

    async def __call__(self, ids: list[str]) -> dict[str, list[Job]]:
        def read(records: Iterator[sacct.Record]) -> list[Job]:
            return [sacct.to_job(self.cluster, record) for record in records]

        found: dict[str, list[Job]] = {id: [] for id in ids}
        for job in await self.accounting.by_id(list(found), read, "-X -D"):
            for id in found.keys() & {job.id, job.batch} if len(found) > 1 else found:
                found[id].append(job)
        return found


async def _first_record(accounting: Accounting, job: Job, ids: Sequence[str]) -> Job | None:
    """Return the job's oldest accounting record, trying each of `ids` until one has records."""
    for id in dict.fromkeys(ids):
        found = (await merged(_RecordsQuery(accounting, job.cluster), [id]))[id]
        # Ids come round again, so the same id may also be someone's much older job.
        if own := [each for each in found if (each.user, each.name) == (job.user, job.name)]:
            return min(own, key=lambda each: each.submitted or 0)
    return None


def _command_line(first: Job, copy: Script | None) -> SubmitLine:
    """Return the sbatch command that submitted `first`. `copy` is its script, if that was saved."""
    if line := first.extra.get("line"):
        return submit_line.parse(line, first.name, first.workdir or "", copy and copy.text)
    # Without accounting, or before 21.08, all that is known is what the queue showed.
    shown = submit_line.command_of(first)
    counts = {"ntasks": first.extra.get("tasks"), "nodes": request.node_count(first)}
    own = directives(copy.text) if copy else {}
    options = [
        (name, str(count))
        for name, count in counts.items()
        if int(count or 0) > 1 and not own.keys() & {*counts, "ntasks-per-node"}
    ]
    return replace(
        shown, options=tuple(options), unsure="the options and arguments that sbatch was given"
    )


async def _login_variables(commands: SlurmCommands) -> dict[str, str]:
    """Return the variables of a new login shell on the cluster, with values only for SBATCH_*."""
    done = await commands.shell.run(
        """awk 'BEGIN { for (n in ENVIRON) print n "=" (n ~ /^SBATCH_/ ? ENVIRON[n] : "") }'"""
    )
    return dict(re.findall(r"(?m)^(\w+)=(.*)", done.text))


async def _stored_environment(commands: SlurmCommands, job: Job) -> StoredEnvironment | None:
    """Return the job's environment, if accounting stores it (AccountingStoreFlags=job_env).

    slurmctld has the environment too, but no Slurm command prints it from there.
    """
    for stored in await stored_texts(commands, ENVIRONMENT, job):
        text = stored.decode(errors="surrogateescape")
        _, *parts = _NAME.split(text.rstrip("\n") + "\n")
        found = {name: value[:-1] for name, value in zip(parts[::2], parts[1::2], strict=True)}
        if not found:
            continue
        variables = {name: value for name, value in found.items() if not _SPENT.fullmatch(name)}
        options = options_in(variables)
        export = found.get("SLURM_EXPORT_ENV", "ALL")
        is_whole = "ALL" in export.upper().split(",")
        if not is_whole:
            options["export"] = export
        umask = found.get("SLURM_UMASK", "")
        folder = found.get("SLURM_SUBMIT_DIR")
        return StoredEnvironment(
            variables, options, is_whole, folder, umask if umask.isdecimal() else None
        )
    return None


async def show_site(commands: SlurmCommands) -> str:
    """Ask the controller for the text from which `site_defaults` reads."""
    script = "scontrol -a -o show partition; scontrol show config | grep ^Def"
    return (await commands.run(script, count=2)).text


def site_defaults(shown: str, partition: str | None) -> SiteDefaults:
    """Return a partition's defaults."""
    own = re.search(rf"(?m)^PartitionName={re.escape(partition or '')} .*", shown)
    text = (own[0] if own else "") + "\n" + "\n".join(re.findall(r"(?m)^Def.*", shown))
    memory = re.search(r"DefMemPer(CPU|Node) *= *([1-9]\d*)", text)
    return SiteDefaults(
        " Default=YES" in own[0] if own else None,
        ("mem-per-cpu" if memory[1] == "CPU" else "mem", int(memory[2]) * MIB) if memory else None,
        bool(re.search(r"Def(Mem|Cpu)PerGPU *= *[1-9]", text, re.IGNORECASE)),
    )


def _with_earlier_restarts(asked: Options, line: str) -> dict[str, str | None]:
    """Return `asked`, overridden by the resource options in `line`, a restart's sbatch command."""
    options = line.partition(" --comment=")[0]
    sent = dict(re.findall(rf"(?<= )--({'|'.join(_CHANGEABLE)})=(\S+)", options))
    return request.merged(asked, sent)


def with_edits(asked: Options, start: Job, job: Job, site: SiteDefaults) -> dict[str, str | None]:
    """Return the sbatch options `asked`, updated with changes such as `scontrol update` makes.

    Slurm keeps no list of such changes, so they are inferred by comparing `job` with `asked` and
    with `start`, the job's oldest accounting record.
    """
    tres = job.extra.get("request")
    cpus, memory, gpus = formats.request(tres) if tres else (job.cpus, job.memory_bytes, job.gpus)
    nodes = formats.node_count(tres) if tres else node_count(job)
    options = {**asked, **dict(_plain_edits(asked, start, job))}

    model, asked_gpus = request.gpu_request(asked, nodes)
    # The record leaves out GPUs that are asked for in a way that depends on where the job lands.
    if gpus and "gpus-per-socket" not in asked and (tres or "exclusive" not in asked):
        typed = re.findall(r"gres/gpu:([^=,]+)=", tres or "")
        recounted = (
            gpus != asked_gpus and job.gpus != request.gpu_request(asked, node_count(job))[1]
        )
        if recounted or (model and len(typed) == 1 and typed != [model]):
            options = request.with_gpus(options, gpus, typed[0] if typed else None, nodes)

    tasks, each = request.task_count(asked, nodes), request.count(asked, "cpus-per-task") or 1
    derived = any(map(_SET_CPUS_TOO.fullmatch, asked)) or (gpus and site.memory_follows_gpus)
    if cpus and not derived and cpus % tasks == 0 and cpus != tasks * each:
        options = request.with_cpus(options, cpus // tasks)

    had = request.memory_option(asked)
    name, value = had or site.memory or ("mem", None)
    if not memory or name == "mem-per-gpu" or (not had and gpus and site.memory_follows_gpus):
        return options
    if not value:
        edited = start.extra.get("request", tres) != tres
        now = _requested_memory(name, job) if edited else None
    elif start.memory_bytes and (start.cpus, node_count(start)) == (job.cpus, node_count(job)):
        # A requeue can garble the request on record, but two grants of one shape compare well.
        now = _memory_of(name, value, start) * (job.memory_bytes or 0) / start.memory_bytes
    else:
        now = _memory_of(name, value, job)
    if now and now != value:
        options[name] = f"{request.mebibytes_each(now, 1)}M"
    return options


def _requested_memory(name: str, job: Job) -> Fraction | None:
    """Return the recorded memory request: per node if `name` is `mem`, else per CPU."""
    tres = job.extra.get("request")
    cpus, memory, _ = formats.request(tres) if tres else (job.cpus, job.memory_bytes, None)
    nodes = formats.node_count(tres) if tres else node_count(job)
    return Fraction(memory, nodes if name == "mem" else cpus or 1) if memory else None


def _memory_of(name: str, asked: int, job: Job) -> Fraction:
    """Return the bytes to request with the option `name`, which is `mem` or `mem-per-cpu`.

    That is `asked` if the job was allocated exactly that, else the request that Slurm recorded.
    """
    granted = asked * (node_count(job) if name == "mem" else job.cpus or 1)
    recorded = None if job.memory_bytes == granted else _requested_memory(name, job)
    return recorded or Fraction(asked)


def _plain_edits(asked: Options, start: Job, job: Job) -> Iterator[tuple[str, str]]:
    """Yield (option, value) for the time limit, and for a changed partition, QOS or account."""
    # With --time-min, the limit on record is what the scheduler found room for.
    if job.time_limit_seconds and "time-min" not in asked:
        yield "time", str(request.minutes(job.time_limit_seconds))
    for name in ("partition", "qos", "account"):
        now, named = getattr(job, name), (asked.get(name) or "").lower().split(",")
        # Sites give an account another spelling, and choose a partition for a job that names none.
        moved = (
            name != "account" and any(named) and not {*(now or "").lower().split(",")} <= {*named}
        )
        then = getattr(start, name)
        if now and (moved or (not any(named[1:]) and then and then != now)):
            yield name, now
