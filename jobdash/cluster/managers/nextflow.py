"""Nextflow's jobs."""

import posixpath
import re
from shlex import quote

from jobdash.cluster.managers.protocol import (
    PROVISIONAL,
    Claim,
    Launch,
    Manager,
    Probe,
    Role,
    Verdict,
)
from jobdash.model.job import Cause, Invocation, Job, Notes, State

_FOLDER = re.compile(r"(.*)/[0-9a-f]{2}/[0-9a-f]{6,}/?")
_HEADER_NAME = re.compile(r"^(?:### name: '(.+)'|# NEXTFLOW TASK: (.+))\r?$", re.MULTILINE)
_TASK_FOLDER = re.compile(r"^task (/.+)$", re.MULTILINE)
_NAME = re.compile(r"(.+?)(?:[ _](\(.*))?")
_FACT = re.compile(r"^(inputs|launch|fate) (.+)$", re.MULTILINE)
_NOT_IN_JOB_NAMES = re.compile(r"[ /:@*?=]")
_HISTORY_COLUMNS = 7
# Nextflow asks Slurm for USR2 30 s before the limit, and Slurm may send it 60 s early.
_WARNING_SECONDS = 90
_USR2 = 12


class Nextflow(Manager):
    """Nextflow. Each task has a folder WORK/xx/HASH, where `.command.run` gives its name."""

    name, title, role = "nextflow", "Nextflow", Role.PIPELINE
    advice = "run the same `nextflow run` command again in its launch folder, with `-resume`"

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        folder = _task_folder(job, invocation)
        work = folder and _FOLDER.fullmatch(folder)
        notes = job.notes or {}
        if not work or "foreign" in notes:
            return None
        name = _NAME.fullmatch(notes.get("name") or job.name.removeprefix("nf-"))
        if not name:
            return None
        *scope, process = name[1].split(":")
        # Until its own header is read, a task of an array has the name of the first.
        is_own_name = job.index is None or "name" in notes
        tag = name[2] if is_own_name else f"#{job.index}"
        return Claim(
            place=work[1],
            launch=notes.get("launch"),
            stage=process,
            scope=tuple(scope),
            label=f"{process} {tag or ''}".rstrip(),
            step=_NOT_IN_JOB_NAMES.sub("_", name[0]) if is_own_name else None,
            given_up=notes.get("fate") == "ignored",
            inputs=notes.get("inputs"),
            stderr=None if job.group else f"{work[0].rstrip('/')}/.command.err",
        )

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        work = _FOLDER.fullmatch(_task_folder(job, invocation) or "")
        failed = job.state is State.FAILED
        if job.spans or not work or ("launch" in (job.notes or {}) and not failed):
            return None
        number = "" if job.index is None else job.index + 1
        return (
            "nextflow_task",
            work[0],
            number,
            "failed" if failed else "",
            *_log_search(job, work),
        )

    def read(self, job: Job, output: bytes) -> Notes:
        facts, found, header = output.decode(errors="replace").partition("-- header\n")
        notes: Notes = dict(_FACT.findall(facts))
        if notes.get("fate") == "undecided":
            notes[PROVISIONAL] = "yes"
        if not (name := _HEADER_NAME.search(header)):
            # A folder that is gone may have been cleaned up by Nextflow itself.
            return {"foreign": "yes"} if found else notes
        notes["name"] = (name[1] or name[2]).strip()
        if task := _TASK_FOLDER.search(facts):
            notes |= {"stderr": f"{task[1]}/.command.err", "stdout": f"{task[1]}/.command.log"}
        return notes

    def verdict(self, job: Job) -> Verdict | None:
        # The wrapper traps USR2 and exits with 140. Accounting may keep only the low seven bits.
        warned = job.exit_code in (128 + _USR2, _USR2) or job.signal == _USR2
        if job.state is State.FAILED and warned and job.time_limit_seconds:
            left = job.time_limit_seconds - (job.elapsed(0) or 0)
            if left <= _WARNING_SECONDS:
                return Verdict(State.FAILED, Cause.TIMEOUT, "out of time")
        return None

    def launch_probe(self, job: Job, invocation: Invocation) -> Probe | None:
        work = _FOLDER.fullmatch(job.workdir or "")
        return ("nextflow_launch", *_log_search(job, work)) if work else None

    def read_launch(self, job: Job, output: str) -> Launch:
        folder, _, line = output.strip().partition("\n")
        columns = line.split("\t")
        if len(columns) != _HISTORY_COLUMNS:
            return Launch()
        *_, status, _, session, command = columns
        command = re.sub(r" -resume(?: [0-9a-f-]{36}| last)?(?= |$)", "", command)
        # Nextflow refuses a run name that has been used.
        command = re.sub(r" -name \S+", "", command)
        return Launch(status == "-", f"cd {quote(folder)} && {command} -resume {quote(session)}")


def _log_search(job: Job, work: re.Match[str]) -> tuple[str, str]:
    """Return (the likely launch folder, a text in the log of the launch that submitted the job)."""
    # By default the work folder is in the launch folder.
    return posixpath.dirname(work[1]), f"> jobId: {job.id if job.index is None else job.batch};"


def _task_folder(job: Job, invocation: Invocation) -> str | None:
    if not invocation.program.endswith(".command.run"):
        return None
    return posixpath.dirname(posixpath.join(job.workdir or "", invocation.program))
