"""The sbatch call that repeats some jobs, and how it may differ from the original."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Job
from jobdash.model.resources import Resources
from jobdash.model.spans import indices_in
from jobdash.model.tag import Tag
from jobdash.schedulers.slurm import filenames, request, sbatch
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.ids import JobId, array_value, id_of, parse_spans
from jobdash.schedulers.slurm.options import directives, to_words
from jobdash.schedulers.slurm.request import Options
from jobdash.schedulers.slurm.restart import script_text
from jobdash.schedulers.slurm.restart.variables import LoginOptions, agreeing, inferred
from jobdash.schedulers.slurm.sbatch import Call
from jobdash.schedulers.slurm.submit_line import FREE_TEXT, SubmitLine
from jobdash.schedulers.submission import RefusedError

# The variables that modules and virtual environments set.
_LOADED = re.compile(
    r"(CONDA|MAMBA|EB|LMOD|MODULE|SPACK|VIRTUAL_ENV).*|.*(PATH|_HOME|ROOT|_PREFIX|_VERSION)"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Resubmission:
    """What is needed to run sbatch again for a job, or for some tasks of an array."""

    line: SubmitLine
    """The sbatch command by which the user first submitted the job."""
    script: str
    """The script's text, before it is adapted to the new submission."""
    asked: Options
    """The options from #SBATCH lines and the command line, updated by later edits to the job."""
    folder: str | None
    """The folder in which sbatch was run, if that is known. If not, the work folder is used."""
    path: str | None = None
    """The path of the script's file, if it still exists."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    login_variables: Collection[str] | None = ()
    """The names of the variables in a new login shell on the cluster, which the new job gets.

    None if Slurm stored the old job's environment, which is then in `variables`.
    """
    login: LoginOptions = field(default_factory=LoginOptions)
    umask: str | None = None
    has_new_arguments: bool = False
    is_rerun: bool = False

    async def submit(
        self, commands: SlurmCommands, jobs: Sequence[Job], resources: Resources, tag: Tag
    ) -> list[Outcome]:
        """Run sbatch for these jobs, with these changes to their resources."""
        call = self.call(jobs, resources)
        while True:
            try:
                batch = await sbatch.submit(commands, call, tag)
                break
            except RefusedError as error:
                unwanted = self._set_by_the_site(jobs[0], resources, str(error))
                options = [word for word in call.options if not word.startswith(unwanted)]
                if options == call.options:
                    raise
                call = replace(call, options=options)
        if self.is_rerun and len(jobs) > 1:
            return [Outcome(job, Result.DONE, new_id=batch) for job in jobs]
        return [
            Outcome(job, Result.DONE, new_id=str(JobId(batch, id_of(job).task)), new_batch=batch)
            for job in jobs
        ]

    def _set_by_the_site(self, job: Job, resources: Resources, refusal: str) -> tuple[str, ...]:
        """Return the options that a refusal names, and that only the job's record had asked for.

        Some sites forbid an option, and set its value themselves.
        """
        named = [name for name in self._inferred(job, resources) if name in refusal.lower()]
        own = {*directives(self.script), *dict(self.line.options)}
        asked = resources.memory_bytes or own.intersection(request.MEMORY_OPTIONS)
        if "--mem" in refusal and not asked:
            named.append("mem")
        return tuple(f"--{name}" for name in named)

    def _inferred(self, job: Job, resources: Resources) -> dict[str, str]:
        asked = request.with_limits(self.asked, resources)
        return {} if self.login.known else inferred(asked, job, resources)

    def call(self, jobs: Sequence[Job], resources: Resources) -> Call:
        """Work out sbatch's options and script."""
        job = jobs[0]
        wanted = request.changed(self.asked, resources, job) | self._inferred(job, resources)
        out, err = self._log_patterns(job)
        wanted |= {"job-name": job.name, "chdir": job.workdir, "output": out}
        if err:
            wanted["error"] = err
        comment = wanted.pop("comment", None) or ""
        shape: Mapping[str, int] = {}
        array, percent, throttle = (wanted.pop("array", None) or "").partition("%")
        if tasks := {task for job in jobs for task in id_of(job).tasks}:
            spans = parse_spans(array)
            if tasks != indices_in(spans):
                # Only some tasks run, but the script must still see the whole array's size.
                array = array_value(tasks)
                shape = script_text.array_shape(spans) if spans else {}
            wanted["array"] = array + percent + throttle
        wanted = {
            name: value for name, value in wanted.items() if not script_text.is_spent((name, value))
        }

        own = directives(self.script)
        script = script_text.without_directives(self.script, own.keys() - {*wanted, "comment"})
        if shape:
            script = script_text.with_variables(script, shape)
        # An option that was given twice may count twice.
        typed = dict(self.line.options)
        repeated = [each for each in self.line.options if wanted.get(each[0], 0) == typed[each[0]]]
        explicit = {*typed, *self.login.overridden}
        rest = [
            (name, value)
            for name, value in wanted.items()
            if name not in dict(repeated) and (name in explicit or own.get(name, 0) != value)
        ]
        return Call(
            options=to_words([each for each in (*repeated, *rest) if each[0] != "parsable"]),
            comment=re.sub(r" ?jobdash1:\S+", "", comment),
            arguments=self.line.arguments,
            script=script,
            folder=self.folder or job.workdir or ".",
            path=self.path,
            variables=agreeing(self.variables, wanted),
            unset=self.login.unset,
            umask=self.umask,
        )

    def overwrites_logs(self, job: Job) -> bool:
        return not all(map(filenames.unique_to_submission, filter(None, self._log_patterns(job))))

    def shown(self) -> str:
        """Return the command line as its user would type it, with exported values hidden."""
        options = [
            (name, re.sub(r"=[^,]*", "=…", value) if value and name == "export" else value)
            for name, value in self.line.options
            if name not in ("parsable", "comment") and not script_text.is_spent((name, value))
        ]
        line = self.line
        script = [line.script or "SCRIPT"] if line.wrapped is None else ["--wrap", line.wrapped]
        return shlex.join(["sbatch", *to_words(options), *script, *line.arguments])

    def _log_patterns(self, job: Job) -> tuple[str, str | None]:
        """Return --output and --error. A rerun's contain the job id, to spare old logs."""
        in_array = "_" in job.id
        out = self.asked.get("output") or filenames.default_pattern(in_array)
        err = self.asked.get("error")
        if not self.is_rerun:
            return out, err
        return _unique(out, in_array), err and _unique(err, in_array)


def _unique(pattern: str, in_array: bool) -> str:
    """Make a log name pattern unique to the job, if it is not: `out.log` becomes `out-%j.log`."""
    if filenames.unique_to_submission(pattern):
        return pattern
    if "\\" in pattern:
        pattern = re.sub(r"\\(.?)", r"\1", pattern).replace("%", "%%")
    stem, suffix = posixpath.splitext(pattern)
    return f"{stem}-{'%A' if in_array else '%j'}{suffix}"


def exporting(export: str, names: Collection[str]) -> str:
    """Return a value for --export that also passes these variables from sbatch's environment."""
    items = [item for item in export.split(",") if item.partition("=")[0] not in names]
    if "ALL" in map(str.upper, items):
        return ",".join(items)
    return ",".join([*(item for item in items if item.upper() not in ("NONE", "NIL")), *names])


def doubts(again: Resubmission, job: Job) -> Iterator[str]:
    """Yield each reason why the resubmitted job may not do the same work as the original."""
    line, script, asked = again.line, again.script, again.asked
    needs = script_text.needs(script)
    last = line.options[-1][0] if line.options else ""
    unproven = line.script and not again.path and posixpath.basename(line.script) != job.name
    if line.unsure:
        yield f"Slurm's records do not show {line.unsure}"
    elif unproven and last in FREE_TEXT:
        yield f"Slurm's records do not show where --{last} ends"
    unclear = len(line.arguments) > 1 and needs.arguments not in (0, len(line.arguments))
    if unclear and not again.has_new_arguments:
        words = " ".join(f"[{word}]" for word in line.arguments)
        yield f"Slurm has not kept how the arguments were quoted; they would be passed as {words}"
    if unset := _unset_variables(again):
        yield (
            f"the script reads {', '.join(f'${name}' for name in unset)}, and what that was at "
            f"submission is not known; `--env {unset[0]}=VALUE` sets it"
        )
    if "_" in job.id and not asked.get("array") and script_text.ARRAY_SHAPE.search(script):
        yield "the script uses the size of its array, which is no longer known"
    if "SLURM_SUBMIT_DIR" in script and not again.folder:
        yield "the script uses SLURM_SUBMIT_DIR, and where sbatch was run is not known"
    if script_text.finds_itself(script) and not again.path:
        yield "the script looks up its own path, and its file is gone"
    if job.started is None and (dependency := asked.get("dependency")):
        yield f"it never started, and would now start without waiting for {dependency}"
    # Accounting stores `?` for a byte that is not UTF-8. In a URL, it is surely the user's own.
    questionable = [word for word in line.arguments if "?" in word and "://" not in word]
    if re.search(r"(?m)^[^#\n]*\ufffd", "\n".join([script, *line.arguments])):
        yield "the script or its arguments hold bytes that are not UTF-8, which would be changed"
    elif questionable and not again.has_new_arguments:
        word = questionable[0]
        yield f"the `?` in the argument {word} may stand for a letter that Slurm has not kept"


def caveats(again: Resubmission, job: Job) -> Iterator[str]:
    """Yield notes on how the new job differs. Unlike `doubts`, they need no extra confirmation."""
    if again.login_variables is not None:
        yield (
            "The variables of the shell that it was submitted from are gone, so it gets your login "
            "environment. `--env NAME=VALUE` sets one."
        )
    if caveat := again.login.caveat():
        yield caveat
    if re.search(r"SLURM_(ARRAY_)?JOB_?ID", again.script) and not again.is_rerun:
        yield "It gets a new job id, so files that the script names after that get new names."
    if again.asked.get("dependency") not in (None, "singleton") and job.started is not None:
        yield "Its dependency, which was met, is left out."
    if again.is_rerun:
        yield "It has a log of its own, but works in the same folder."


def _unset_variables(again: Resubmission) -> list[str]:
    """Return the variables that the script reads, and that the resubmission would lack."""
    if again.login_variables is None:
        return []
    needs = script_text.needs(again.script)
    exported = re.findall(r"(?:^|,)(\w+)=", again.asked.get("export") or "")
    unset = needs.variables - {*exported, *again.login_variables, *again.variables}
    return sorted(name for name in unset if not (needs.loads_more and _LOADED.fullmatch(name)))
