"""Submitting a run's jobs to Slurm."""

import copy
import re
import secrets
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from jobdash.errors import UsageError
from jobdash.model.job import Job
from jobdash.model.spans import indices_in
from jobdash.model.tag import Tag
from jobdash.schedulers.site_cache import CachedQuery
from jobdash.schedulers.slurm import awaiting, request, sbatch
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.filenames import Naming, log_paths
from jobdash.schedulers.slurm.ids import LONGEST_ARRAY_VALUE, JobId, array_value, parse_spans
from jobdash.schedulers.slurm.options import directives, header, leading_options, to_words
from jobdash.schedulers.slurm.request import GPU_OPTIONS, MEMORY_OPTIONS, merged
from jobdash.schedulers.slurm.restart import dependants
from jobdash.schedulers.slurm.restart.script_text import array_shape, finds_itself, is_spent
from jobdash.schedulers.slurm.submit_line import STDIN
from jobdash.schedulers.submission import (
    JobPaths,
    Submission,
    Submitter,
    UserScript,
)
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_Options = dict[str, str | None]

CONFIG_QUERY = "scontrol show config"
_PIECES = ShellFile(__file__, "pieces.sh")
_SPELLINGS = {
    "memory_bytes": MEMORY_OPTIONS,
    "time_limit_seconds": ("time",),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": (*GPU_OPTIONS, "gres", "ntasks-per-gpu"),
    "partition": ("partition",),
    "account": ("account",),
}
_UNSUPPORTED = ("wrap", "wait", "test-only", "clusters", "cluster")
# A plugin is listed even where its library is missing. No job ever has this id.
_TRY_PMIX = "srun --mpi=list 2>&1 | grep pmix && srun --mpi=pmix --jobid=67108863 true 2>&1"


class SlurmSubmitter(Submitter):
    """Submits a run's batches as Slurm arrays."""

    submits_by_script = True

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._config: dict[str, str] = {}

    def using(self, shell: Shell) -> Submitter:
        other = copy.copy(self)
        other._commands = self._commands.using(shell)
        return other

    def adopt(self, text: str | None, options: Sequence[str]) -> UserScript | None:
        if re.search(r"(?m)^#SBATCH\s+(hetjob|packjob)", header(text or "")):
            raise UsageError("jobdash cannot submit a heterogeneous job. Use sbatch for it.")
        own = directives(text or "")
        given = merged(own, _parse(options))
        if name := min(given.keys() & _UNSUPPORTED, default=None):
            raise UsageError(f"jobdash cannot follow a job submitted with --{name}. Leave it out.")
        spans = parse_spans(given.get("array") or "")
        if "array" in given and not spans:
            raise UsageError(f"{given['array']!r} is not an array. Write it like 0-15 or 1,3,5%2.")
        if not given:
            return None
        return UserScript(
            options=tuple(to_words(list(own.items()))),
            name=given.get("job-name"),
            indices=tuple(sorted(indices_in(spans))) or None,
            workdir=given.get("chdir"),
            sets=tuple(field for field, names in _SPELLINGS.items() if given.keys() & names),
            logs=tuple(path for key in ("output", "error") if (path := given.get(key))),
        )

    def script_mistakes(self, script: str) -> list[str]:
        if not script:
            return []
        from jobdash.schedulers.slurm.directive_mistakes import directive_mistakes

        return directive_mistakes(script)

    async def launcher(self, ranks: int, cpus: int, *, mpi: bool = True) -> list[str]:
        # With no MPI plugin, or with pmi2, Open MPI's ranks would each run alone, silently.
        srun = ["srun", "--export=ALL", "--kill-on-bad-exit=1"]
        if not mpi:
            # A site's WaitTime would kill the slow ranks once the first has finished.
            return [*srun, "--wait=0"]
        if await self._setting("MpiDefault") not in ("none", "(null)", "pmi2", ""):
            return srun
        said = (await self._commands.run(_TRY_PMIX)).text
        if "pmix" in said and "invalid mpi type" not in said.lower():
            return [*srun, "--mpi=pmix"]
        # Only the node knows whether the job has an mpirun. Without one, srun starts the tasks.
        mpirun = shlex.join(await super().launcher(ranks, cpus))
        either = f'command -v mpirun >/dev/null && exec {mpirun} "$@"; exec {shlex.join(srun)} "$@"'
        return ["/bin/sh", "-c", either, "sh"]

    async def ids_to_await(self, jobs: Sequence[Job]) -> list[str]:
        return await awaiting.ids_to_await(self._commands, jobs)

    def piece_functions(self) -> str:
        return _PIECES.text

    async def split(self, submission: Submission) -> list[Submission]:
        """Split a batch into arrays within MaxArraySize, which bounds a task's number."""
        own_array = submission.user_script and submission.user_script.indices
        if (own_array and not submission.replaces) or submission.indices[-1] == 0:
            return [submission]
        limit = max(1, int(await self._setting("MaxArraySize") or 1001))
        tasks = re.search(r"max_array_tasks=(\d+)", await self._setting("SchedulerParameters"))
        pieces = _pieces(submission.indices, limit, int(tasks[1]) if tasks else limit)
        return [
            replace(
                submission,
                indices=piece,
                tag=replace(
                    submission.tag,
                    token=secrets.token_hex(6) if number else submission.tag.token,
                    offset=piece[0] if piece[-1] >= limit else 0,
                ),
                follows=bool(number and submission.max_running),
            )
            for number, piece in enumerate(pieces)
        ]

    def describe(self, submissions: Sequence[Submission]) -> str:
        return "\n".join(
            f"{_command_line(each)} {STDIN} <<'END'\n{_script(each)}END\n" for each in submissions
        )

    async def submit(self, submissions: Sequence[Submission]) -> list[str]:
        first = submissions[0]
        # One round trip, however many arrays there are.
        lines = [f"cd {shlex.quote(first.workdir)} || exit", sbatch.same_variables(first)]
        lines += map(_sending_lines, submissions)
        batches = await sbatch.send(self._commands, "\n".join(lines), len(submissions))
        if first.replaces:
            await dependants.repoint(self._commands, first.replaces)
        return batches

    async def find(self, tag: Tag, since: float) -> list[str]:
        return await sbatch.find(self._commands, tag, since)

    def places(self, submission: Submission, batch: str) -> list[JobPaths]:
        options = sbatch_options(submission)
        array = "array" in options
        name = options["job-name"] or ""
        places = []
        for task in _tasks(submission):
            # An array's task gets its raw id only when it starts.
            job_id, raw_id = (JobId(batch, task), None) if array else (JobId(batch), batch)
            naming = Naming(submission.workdir, batch, raw_id, job_id.task, name, "", None)
            paths = log_paths(options.get("output"), options.get("error"), naming)
            places.append(JobPaths(str(job_id), *paths))
        return places

    async def _setting(self, name: str) -> str:
        if not self._config:
            query = CachedQuery(self._commands, CONFIG_QUERY, "scontrol")
            shown = await query.kept() or await query.fresh()
            self._config.update(re.findall(r"(?m)^(\w+) *= *(\S*)", shown))
        return self._config.get(name, "")


def _parse(options: Sequence[str]) -> _Options:
    try:
        words = [word for option in options for word in shlex.split(option)]
    except ValueError as error:
        raise UsageError(f"Cannot read the options {options}: {error}. Mend the quotes.") from None
    parsed, rest = leading_options(words)
    if rest:
        raise UsageError(f"{rest[0]!r} is no option of sbatch. Write it like --qos=high.")
    return parsed


def _tasks(submission: Submission) -> list[int]:
    return [index - submission.tag.offset for index in submission.indices]


def sbatch_options(submission: Submission) -> _Options:
    """Return a batch's sbatch options: the user's, overridden by the submission's settings."""
    own = submission.user_script or UserScript()
    theirs = merged(_parse([shlex.join(own.options)]), _parse(submission.options))
    if submission.like:
        new = _parse([shlex.join(submission.new_options)])
        theirs = {k: v for k, v in theirs.items() if k in new or not is_spent((k, v))}
    if submission.like and not own.logs:
        theirs = {name: value for name, value in theirs.items() if name not in ("output", "error")}
    ours: _Options = {"job-name": submission.name, "chdir": submission.workdir}
    tasks = _tasks(submission)
    if tasks != [0] or own.indices:
        throttle = submission.max_running or (theirs.get("array") or "").partition("%")[2]
        ours["array"] = array_value(tasks) + (f"%{throttle}" if throttle else "")
    if "output" not in theirs:
        logs = submission.log_prefix.replace("%", "%%") + ("%A_%a" if "array" in ours else "%j")
        ours |= {"output": f"{logs}.out", "error": theirs.get("error") or f"{logs}.err"}
    if submission.after:
        if "dependency" in theirs:
            raise UsageError("--after cannot go with sbatch's --dependency. Leave one of them out.")
        # Some sites cancel a job whose dependency has failed. It could then not follow a restart.
        ours |= {"dependency": awaiting.after_ok(submission.after), "kill-on-invalid-dep": "no"}
    if submission.tag.continuations is not None:
        ours |= _for_pieces(submission.tag.continuations, theirs)
    return _with_resources(theirs | ours, submission)


def _for_pieces(continuations: int, theirs: _Options) -> _Options:
    """Return the options for a job that signals its own program, and may requeue itself."""
    if "signal" in theirs:
        raise UsageError(
            "jobdash sends the signal itself. Leave out sbatch's --signal, and give its name to "
            "jobdash's, like --signal USR1@120."
        )
    if continuations and "no-requeue" in theirs:
        raise UsageError("--continue requeues the job. Leave out sbatch's --no-requeue.")
    return {"requeue": None, "open-mode": "append"} if continuations else {}


def _with_resources(options: _Options, submission: Submission) -> _Options:
    """Return the options plus the first attempt's resources, then a restart's changes to them."""
    job, asked = submission.like or (None, submission.resources)
    ranks = submission.ranks
    if ranks > 1:
        options["ntasks"] = str(ranks)
    # --mem is for each node, and the ranks may land on any number of them.
    kind, shares = ("mem-per-cpu", ranks * (asked.cpus or 1)) if ranks > 1 else ("mem", 1)
    nodes = request.count(options, "nodes") or 1
    if asked.cpus and "cpus-per-gpu" in options:
        del options["cpus-per-gpu"]
    options = request.with_gpus(options, asked.gpus, asked.gpu_model, nodes)
    if asked.cpus:
        options = request.with_cpus(options, asked.cpus)
    if asked.memory_bytes:
        options = merged(options, {kind: f"{request.mebibytes_each(asked.memory_bytes, shares)}M"})
    options = request.with_limits(options, asked)
    if job is None:
        return options
    now = submission.resources
    gpus = None if (now.gpus, now.gpu_model) == (asked.gpus, asked.gpu_model) else now.gpus
    cpus = None if now.cpus in (None, asked.cpus) else (now.cpus or 0) * ranks
    return request.changed(options, replace(now, cpus=cpus, gpus=gpus), job, current=False)


def _command_line(submission: Submission) -> str:
    options = sbatch_options(submission)
    comment = options.pop("comment", None) or ""
    follows = ""
    if submission.follows:
        first = f"{options.pop('dependency')}," if submission.after else ""
        follows = f' --dependency="{first}afterany:$previous"'
    words = sbatch.command(to_words(list(options.items())), submission.tag, comment)
    return f"{shlex.join(words)}{follows}"


def _sending_lines(submission: Submission) -> str:
    """Return the shell lines that submit one batch, with the functions of sbatch.sh."""
    # A script that asks Slurm for its path should find itself in the work folder.
    path = f"{submission.workdir}/job.sh" if finds_itself(submission.about) else None
    choose = sbatch.use_script(_script(submission), path, submission.tag.token, needs_file=True)
    previous = "previous=$(jd_last_id)" if submission.follows else ""
    return f'{choose}\n{previous}\njd_send {_command_line(submission)} "$jd_file"'


def _script(submission: Submission) -> str:
    """Return the batch script, which runs `Submission.script` with the task's index."""
    about = "".join(f"#   {line}\n" for line in re.split(r"\r\n?|\n", submission.about[:100_000]))
    lines = ['[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"']
    whole = submission.user_script and submission.user_script.indices
    if whole and submission.like:
        # Scripts may shard work by SLURM_ARRAY_TASK_COUNT etc., so export the first array's.
        shape = array_shape(parse_spans(array_value(whole)))
        lines += [f"export {name}={value}" for name, value in shape.items()]
    index = f"$((${{SLURM_ARRAY_TASK_ID:-0}} + {submission.tag.offset}))"
    lines.append(f"exec /bin/sh {shlex.quote(submission.script)} {index}")
    return f"#!/bin/sh\n# jobdash runs this, by way of job.sh:\n{about}" + "\n".join(lines) + "\n"


def _pieces(indices: Sequence[int], limit: int, most: int) -> Iterator[Sequence[int]]:
    """Split indices into arrays of at most `most` tasks, each with last - first < `limit`."""
    # Each piece must also fit in one --array value.
    widest_span = 2 * len(str(indices[-1])) + 2
    start, length = 0, widest_span
    for at, (before, index) in enumerate(pairwise(indices), start=1):
        if index != before + 1:
            length += widest_span
        if index - indices[start] >= limit or at - start >= most or length > LONGEST_ARRAY_VALUE:
            yield indices[start:at]
            start, length = at, widest_span
    yield indices[start:]
