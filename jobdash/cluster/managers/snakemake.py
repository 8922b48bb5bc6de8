"""Snakemake's jobs, and the command that resumes its pipeline."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from shlex import quote

from jobdash.cluster.managers.protocol import Claim, Launch, Manager, Probe, Role
from jobdash.model.job import Invocation, Job, Notes

_LAUNCH = re.compile(r"(?:[\w-]{1,50}_)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.ASCII)
_SLURM_LOG = re.compile(r"/(?:rule|group)_([^/]+)/(?:(.+)/)?[^/]+\.log$")
# Up to 0.2.1 the HTCondor plugin makes no folder for each rule.
_CONDOR_LOG = re.compile(r"/\.snakemake/htcondor/(?:([^/]+)/)?[^/]+$")
_CLUSTER_SCRIPT = re.compile(r"/\.snakemake/tmp\.[^/]+/snakejob\.(.+)\.\d+\.sh$")
_TARGET = re.compile(r"--target-jobs '*([^ :']+):([^ ']*)")
_ALL_TARGETS = re.compile(r"--target-jobs (.+?)(?: --|$)")
_LAUNCH_LOG = re.compile(r"launch (.+)\n")
_COMMAND = re.compile(r"^ *Command: (\S+)(.*)$", re.MULTILINE)
# Snakemake takes a long option by any unambiguous start, and short ones run together, as in -pFj8.
_LONG_FORCING = re.compile(r"(--force(?:a(?:ll?)?|r(?:un?)?)?)(?:=.*)?")
_SHORT_FORCING = re.compile(r"-([fFknprt]*)(?:(R.*)|([A-Za-z].*))?")
_END_OF_LOG = re.compile(r"^(Complete log|Elapsed time:)", re.MULTILINE)


class Snakemake(Manager):
    """Snakemake, with its Slurm or HTCondor plugin, or its older cluster mode."""

    name, title, role = "snakemake", "Snakemake", Role.PIPELINE
    advice = "run the same `snakemake` command again, with `--rerun-incomplete` and no `--force`"

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        launch: str | None
        if len(job.name) >= 36 and _LAUNCH.fullmatch(job.name):
            place = launch = job.name
            found = _step_on_slurm(job, invocation.comment)
        elif script := _CLUSTER_SCRIPT.search(invocation.program):
            # The older cluster mode has a temporary folder for each launch.
            place = launch = posixpath.dirname(invocation.program)
            found = _step_in_arguments(job, invocation.arguments, script[1])
        elif log := _CONDOR_LOG.search(job.stdout or ""):
            place, launch = log.string[: log.start()], (job.notes or {}).get("launch")
            found = _step_in_arguments(job, invocation.arguments, log[1])
        else:
            return None
        if found is None:
            return None
        rule, values = found
        if job.index is not None or job.spans:
            # An array's comment names only its first task, and each array counts from 1.
            return Claim(
                place, launch, stage=rule, label=rule if job.spans else f"{rule} #{job.index}"
            )
        label = f"{rule} {values}".rstrip()
        listed = _ALL_TARGETS.search(invocation.arguments)
        # A label joins the wildcards' values, and a group job's may lack some.
        inputs = " ".join(sorted(listed[1].split())) if listed else None
        return Claim(place, launch, stage=rule, label=label, step=label, inputs=inputs)

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        log = job.broken and (job.stderr or _log_in_command(job))
        sign = job.event_log and "launch" not in (job.notes or {}) and _sign_in_log(job)
        if job.workdir and (log or sign):
            return ("snakemake_job", job.workdir, sign or "", log or "")
        return None

    def read(self, job: Job, output: bytes) -> Notes:
        text = output.decode(errors="replace")
        notes: Notes = {}
        if launch := _LAUNCH_LOG.match(text):
            notes["launch"], text = launch[1], text[launch.end() :]
        if logs := text.splitlines():
            best = next((log for log in logs if "err" in posixpath.basename(log)), logs[0])
            notes["stderr"] = posixpath.join(job.workdir or "", best)
        return notes

    def launch_probe(self, job: Job, invocation: Invocation) -> Probe | None:
        return ("snakemake_launch", job.workdir, _sign_in_log(job)) if job.workdir else None

    def read_launch(self, job: Job, output: str) -> Launch:
        if not output:
            return Launch()
        running = not _END_OF_LOG.search(output)
        if not (command := _COMMAND.search(output.partition("\n")[0])):
            return Launch(running)
        program = "snakemake" if command[1].endswith(".py") else command[1]
        typed = [word for word in command[2].split() if word != "--rerun-incomplete"]
        words, forcing = _without_forcing(_with_settings_joined(typed))
        line = shlex.join([program, *words, "--rerun-incomplete"])
        return Launch(running, f"cd {quote(job.workdir or '.')} && {line}", tuple(forcing))


def _with_settings_joined(words: Sequence[str]) -> list[str]:
    """Rejoin the words of a setting such as `--config "title=a b"`.

    The log has lost the quotes, but each setting has an `=`.
    """
    joined: list[str] = []
    option = ""
    for word in words:
        if word.startswith("-"):
            option = word
        elif option in ("--config", "-C") and "=" not in word and "=" in joined[-1]:
            word = f"{joined.pop()} {word}"
        joined.append(word)
    return joined


def _without_forcing(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command into (words to keep, options like `-F` that redo finished steps)."""
    kept, forcing, takes_rules = [], [], False
    for word in words:
        if not word.startswith("-"):
            if not takes_rules:
                kept.append(word)
            continue
        takes_rules = False
        if long := _LONG_FORCING.fullmatch(word):
            forcing.append(long[1])
            takes_rules = word.startswith("--forcer") and "=" not in word
        elif short := _SHORT_FORCING.fullmatch(word):
            switches, forcerun, other = short.groups("")
            forcing += [f"-{letter}" for letter in switches + forcerun[:1] if letter in "fFR"]
            takes_rules = forcerun == "R"
            if letters := re.sub("[fF]", "", switches) + other:
                kept.append(f"-{letters}")
        else:
            kept.append(word)
    return kept, forcing


def _step_on_slurm(job: Job, comment: str) -> tuple[str, str] | None:
    """Return the rule that a Slurm job runs, and the values of its wildcards."""
    if comment.startswith("rule_"):
        rule, _, values = comment.removeprefix("rule_").partition("_wildcards_")
        return rule, values
    log = _SLURM_LOG.search(job.stdout or "")
    return (log[1], log[2] or "") if log else None


def _step_in_arguments(job: Job, arguments: str, rule: str | None) -> tuple[str, str] | None:
    """Return the job's rule, and the values of its wildcards, from its `--target-jobs`."""
    if not (target := _TARGET.search(arguments)):
        return (rule, job.name) if rule else None
    values = "_".join(pair.partition("=")[2] for pair in target[2].split(","))
    return rule or target[1], values or job.name


def _sign_in_log(job: Job) -> str:
    """Return a text that only the log of this job's launch has, or "" if there is none."""
    if _LAUNCH.fullmatch(job.name):
        return job.name
    log = _CONDOR_LOG.search(job.stdout or "")
    return f"HTCondor Cluster ID {job.batch} " if log and log[1] else ""


def _log_in_command(job: Job) -> str | None:
    """Return the log path in the job's sbatch command. Some versions of sacct list no log paths."""
    named = re.search(r" --output[ =](.+?\.log) ", job.command or "")
    return named and named[1].replace("%j", job.id)
