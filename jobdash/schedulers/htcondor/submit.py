"""Writes the submit description for a run's jobs, and reads a user's own submit file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jobdash.errors import UsageError
from jobdash.model.resources import Resources
from jobdash.model.spans import format_spans, to_spans
from jobdash.model.tag import Tag
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import condor_submit, dag_submit, event_logs, gpus
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.htcondor.condor_submit import EVENT_LOG, literal, words
from jobdash.schedulers.htcondor.control import unsupported
from jobdash.schedulers.htcondor.named_files import named_files
from jobdash.schedulers.htcondor.pieces import PIECE_FUNCTIONS, piece_lines
from jobdash.schedulers.htcondor.rebuild import not_on
from jobdash.schedulers.submission import (
    FileTransfer,
    JobPaths,
    NamedFiles,
    Submission,
    Submitter,
    UserScript,
    in_turn,
)
from jobdash.transport.shell import Shell

_LAZY_ABOVE = 200
"""HTCondor materializes a larger cluster's jobs lazily, so its size does not slow submission."""
_MAX_IDLE = 1000
_LOCAL_UNIVERSE = 12
_HELD = 5

_QUEUE = re.compile(r"^[ \t]*queue\b(?![ \t]*=)[ \t]*(.*)", re.IGNORECASE | re.MULTILINE)
_QUEUE_SOURCE = re.compile(r"\b(?:from|matching(?:\s+(?:files|dirs))?)\s+([^(|]+)$", re.I)
_SETTING = re.compile(r"^[ \t]*([+\w.]+)[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_MACRO = re.compile(r"\$\w*\([^()]*\)")
_RESOURCES = {
    "memory_bytes": "request_memory",
    "time_limit_seconds": "allowed_job_duration",
    "cpus": "request_cpus",
    "gpus": "request_gpus",
    "account": "accounting_group",
}
_SITE_TIME_LIMITS = {"+maxruntime", "my.maxruntime", "+jobflavour", "my.jobflavour"}
_IMAGES = {"container_image", "docker_image", "+singularityimage", "my.singularityimage"}
_INPUT_KEYS = ("executable", "input", "transfer_input_files", "initialdir", "container_image")
_MODULES = "MODULEPATH, MODULESHOME, MODULERCFILE, LMOD_*"
"""The login's variables from which a job makes `module` work as it does there."""


class HTCondorSubmitter(Submitter):
    """Submits each batch as one HTCondor cluster."""

    submits_by_script = True
    runs_dags = True

    def __init__(self, commands: HTCondorCommands) -> None:
        self._commands = commands

    def using(self, shell: Shell) -> Submitter:
        return HTCondorSubmitter(self._commands.using(shell))

    def adopt(self, text: str | None, options: Sequence[str]) -> UserScript | None:
        for option in options:
            if "\n" in option or not _SETTING.fullmatch(option):
                raise UsageError(
                    f"{option!r} is no line of a submit file. Write it like 'request_disk = 2G'."
                )
        if text is None or text.startswith("#!") or not _QUEUE.search(text):
            return (
                UserScript(sets=_resources_set(_settings("\n".join(options)))) if options else None
            )
        return _read_submit_file(text, options)

    def named_files(self, own: UserScript, folder: Path) -> NamedFiles:
        if own.dag:
            return dag_submit.local_needs(own, folder)
        return named_files(own.description or "", own.options, folder)

    async def check_dag(
        self, own: UserScript, folder: str, unsent: Sequence[str] | None = None
    ) -> list[str]:
        return await dag_submit.check(self._commands.shell, own, folder, unsent)

    async def shares_files(self, options: Sequence[str]) -> bool:
        chosen = _settings("\n".join(options)).get("should_transfer_files", [""])[-1].upper()
        if chosen in ("YES", "NO"):
            return chosen == "NO"
        unshared = await self._commands.ask(
            "condor_status -limit 1 -af Name -constraint "
            '"FileSystemDomain =!= \\"$(condor_config_val FILESYSTEM_DOMAIN)\\""'
        )
        return not unshared.strip()

    async def launcher(self, ranks: int, cpus: int, *, mpi: bool = True) -> list[str]:
        sizes = await self._commands.ask("condor_status -af TotalSlotCpus")
        largest = max((int(float(word)) for word in re.findall(rb"[\d.]+", sizes)), default=0)
        if 0 < largest < ranks * cpus:
            raise UsageError(
                f"The ranks need {ranks * cpus} CPUs on one machine, and the pool's largest has "
                f"{largest}. Ask for fewer. MPI across machines needs a pool with a dedicated "
                "scheduler, and a submit file of your own for the parallel universe."
            )
        return await super().launcher(ranks, cpus, mpi=mpi)

    def piece_functions(self) -> str:
        return PIECE_FUNCTIONS.text

    async def split(self, submission: Submission) -> list[Submission]:
        """Return the submission unsplit: a lazily materialized cluster has no size limit."""
        first = submission.indices[0]
        offset = first if _is_contiguous(submission.indices) else 0
        return [replace(submission, tag=replace(submission.tag, offset=offset))]

    def describe(self, submissions: Sequence[Submission]) -> str:
        return "\n".join(
            dag_submit.describe(each, dag)
            if (dag := _dag_of(each))
            else f"# condor_submit, in {each.workdir}\n{_description(each)}"
            for each in submissions
        )

    async def submit(self, submissions: Sequence[Submission]) -> list[str]:
        async def send(each: Submission) -> str:
            if dag := _dag_of(each):
                return await dag_submit.submit(self._commands, each, dag)
            return (await condor_submit.submit(self._commands, _description(each), each.workdir))[0]

        return await in_turn(submissions, send)

    async def find(self, tag: Tag, since: float) -> list[str]:
        return await condor_submit.find(self._commands, tag, since)

    async def unfinished(self, log_prefixes: Sequence[str]) -> list[dict[str, str]]:
        logs = [prefix + EVENT_LOG for prefix in log_prefixes]
        return await event_logs.open_clusters(self._commands.shell, logs)

    def places(self, submission: Submission, batch: str) -> list[JobPaths]:
        if dag := _dag_of(submission):
            return [dag_submit.place(submission, dag, batch)]
        logs = f"{submission.log_prefix}{batch}"
        return [
            JobPaths(f"{batch}.{proc}", f"{logs}.{proc}.out", f"{logs}.{proc}.err")
            for proc in range(len(submission.indices))
        ]


def _dag_of(submission: Submission) -> UserScript | None:
    own = submission.user_script
    return own if own and own.dag else None


def _description(submission: Submission) -> str:
    logs = literal(submission.log_prefix)
    defaults = [
        f"batch_name = {submission.name}",
        f"output = {logs}$(Cluster).$(Process).out",
        f"error = {logs}$(Cluster).$(Process).err",
        f"log = {logs}{EVENT_LOG}",
    ]
    own = submission.user_script.description if submission.user_script else None
    given = _settings("\n".join([own or "", *submission.options]))
    if "log" in given:
        # A second log, so that the run's folder still tells any login node what is queued.
        defaults.append(f"dagman_log = {logs}{EVENT_LOG}")
    if submission.resources.gpus or "request_gpus" in given:
        defaults.append(f"job_machine_attrs = {gpus.MACHINE_ATTRIBUTE}")
    contained = bool(_IMAGES & given.keys()) and not submission.collects
    tag = condor_submit.tag_line(submission.tag)
    asked = list(_requests(submission.resources, submission.ranks))
    if own:
        ours = "".join(f"{line}\n" for line in (*submission.options, *asked, tag))
        theirs = _QUEUE.sub(lambda queue: ours + queue[0], own)
        return "\n".join([*defaults, theirs.rstrip(), ""])
    lines = [
        f"executable = {literal(submission.script)}",
        "arguments = $INT(jobdash_index)",
        f"initialdir = {literal(submission.workdir)}",
        # The login node's PATH and modules would replace the image's.
        f"getenv = HOME, USER, LOGNAME, LANG{'' if contained else f', PATH, {_MODULES}'}",
        # Up to 23.9, an absolute path would be taken to lie inside the image.
        *(["transfer_executable = true"] if contained else []),
        *defaults,
    ]
    if submission.collects:
        lines += _collect_job(submission.tag)
    else:
        lines += [*_transfer(submission.transfer), *submission.options, *asked]
        if submission.tag.continuations is not None:
            lines += piece_lines(given)
    return "\n".join([*lines, tag, *_queue(submission), ""])


def _requests(resources: Resources, ranks: int) -> Iterator[str]:
    """Yield the submit file's lines that ask for these resources."""
    if resources.partition:
        raise UsageError(
            "HTCondor has no partitions. Leave that out, and choose machines with "
            "--option 'requirements = ...'."
        )
    if objection := unsupported(resources):
        raise UsageError(f"{objection}.")
    if resources.avoid:
        yield f"requirements = ($(requirements:true)) && {not_on(resources.avoid)}"
    if resources.gpu_model:
        yield f"require_gpus = {literal(gpus.requirement(resources.gpu_model))}"
    if resources.time_limit_seconds:
        # CERN reads only this attribute, and gives a job without it 20 minutes.
        yield f"MY.MaxRuntime = {resources.time_limit_seconds}"
    resources = replace(
        resources,
        memory_bytes=resources.memory_bytes and resources.memory_bytes // MIB,
        cpus=(resources.cpus or 1) * ranks if ranks > 1 else resources.cpus,
    )
    for field, key in _RESOURCES.items():
        if (value := getattr(resources, field)) is not None:
            yield f"{key} = {literal(str(value))}"


def _transfer(transfer: FileTransfer | None) -> list[str]:
    """Return the submit file's lines that send files to a job and bring its results back."""
    if transfer is None:
        return []
    for name in transfer.inputs:
        if "," in name or name != name.strip():
            raise UsageError(
                f"HTCondor cannot transfer {name!r}, for its comma or its outer space. "
                "Rename it, or upload the folder that it is in."
            )
    inputs = list(map(literal, transfer.inputs))
    if transfer.shard_prefix:
        inputs.append(f"{literal(transfer.shard_prefix)}$INT(jobdash_shard)")
    remaps = (f"{name}=" + re.sub(r"([;=])", r"\\\1", to) for name, to in transfer.outputs.items())
    return [
        "should_transfer_files = IF_NEEDED",
        "preserve_relative_paths = true",
        f"jobdash_shard = ($(jobdash_index)) / {transfer.shard_size}",
        f"transfer_input_files = {', '.join(inputs)}",
        f"transfer_output_files = {', '.join(transfer.outputs)}",
        f'transfer_output_remaps = "{literal(";".join(remaps))}"',
    ]


def _collect_job(tag: Tag) -> list[str]:
    """Return the submit file's lines for the job that gathers a run's results on the submit host.

    `$JOBDASH_OTHERS` holds a condor_q command that lists the run's unfinished jobs.
    """
    others = (
        f'regexp(":run:{tag.run}:{tag.created}:", JobdashTag)'
        f" && JobUniverse != {_LOCAL_UNIVERSE} && JobStatus != {_HELD}"
    )
    query = f"condor_q -af ClusterId -constraint '{others}'"
    return ["universe = local", f"environment = {words([f'JOBDASH_OTHERS={query}'])}"]


def _queue(submission: Submission) -> Iterator[str]:
    """Yield the submit file's last lines, which queue one job for each task index.

    A job's index is its JobdashIndex attribute if set, or else its ProcId plus `Tag.offset`.
    """
    indices = submission.indices
    if submission.max_running:
        yield f"max_materialize = {submission.max_running}"
    elif len(indices) > _LAZY_ABOVE:
        yield f"max_idle = {_MAX_IDLE}"
    if _is_contiguous(indices):
        yield f"jobdash_index = $(Process) + {indices[0]}"
        if indices[0] != submission.tag.offset:
            yield "MY.JobdashIndex = $INT(jobdash_index)"
        yield f"queue {len(indices)}"
    else:
        yield "MY.JobdashIndex = $(jobdash_index)"
        yield f'MY.JobdashIndices = "{format_spans(to_spans(indices))}"'
        yield from ("queue jobdash_index from (", *map(str, indices), ")")


def _is_contiguous(indices: Sequence[int]) -> bool:
    return indices[-1] - indices[0] + 1 == len(indices)


def _settings(text: str) -> dict[str, list[str]]:
    """Return all values of each setting in a submit file, by its lower-case name."""
    settings: dict[str, list[str]] = {}
    for key, value in _SETTING.findall(re.sub(r"\\[ \t]*\n", "", text)):
        settings.setdefault(key.lower(), []).append(value)
    return settings


def _resources_set(settings: dict[str, list[str]]) -> tuple[str, ...]:
    """Return the fields of `Resources` to which these settings give a value."""
    keys = set(settings)
    if keys & _SITE_TIME_LIMITS:
        keys.add("allowed_job_duration")
    return tuple(field for field, key in _RESOURCES.items() if {key, key.replace("_", "")} & keys)


def _read_submit_file(text: str, options: Sequence[str]) -> UserScript:
    settings = _settings("\n".join([text, *options]))
    if len(set(settings.get("executable", ()))) > 1:
        raise UsageError("This submit file runs several executables. Make one file for each.")
    queues = [each.strip() for each in _QUEUE.findall(text)]
    counted = all(each.isdecimal() or not each for each in queues)
    count = sum(int(each or 1) for each in queues) if counted else 0
    read = [
        name
        for key in _INPUT_KEYS
        for value in settings.get(key, ())
        for name in value.split(",")
        if "://" not in name
    ]
    for queue in queues:
        if source := _QUEUE_SOURCE.search(queue):
            read += source[1].split()
    patterns = (re.sub(r"\*+", "*", _MACRO.sub("*", name.strip())) for name in read)
    return UserScript(
        description=text,
        options=tuple(options),
        indices=tuple(range(min(count, 1_000_000))) or None,
        sets=_resources_set(settings),
        needs=tuple(each for each in patterns if each.strip("*./")),
        logs=tuple(path for key in ("output", "error", "log") for path in settings.get(key, ())),
    )
