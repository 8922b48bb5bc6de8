"""Finding a job's script: in the controller, in accounting, or on disk."""

import posixpath
from collections.abc import Mapping
from shlex import quote
from typing import NamedTuple

from jobdash.model.job import Job
from jobdash.remote.files import LARGEST_SCRIPT, ScriptFile, read_files
from jobdash.schedulers.parts import Script
from jobdash.schedulers.slurm import submit_line
from jobdash.schedulers.slurm.commands import SlurmCommands, never_sent
from jobdash.schedulers.slurm.options import directives
from jobdash.schedulers.slurm.stored import SCRIPT, stored_texts
from jobdash.schedulers.slurm.submit_line import line_of


class Located(NamedTuple):
    """A job's script on disk."""

    file: ScriptFile
    line: submit_line.SubmitLine
    folder: str | None
    """The folder in which sbatch was run, if that is known."""
    doubt: str | None
    """Why this may not be the file that the job ran."""


async def from_controller(commands: SlurmCommands, job: Job) -> str | None:
    """Return the controller's copy of a job's script, if it still has one."""
    done = await commands.run(f"scontrol write batch_script {quote(job.batch)} -")
    if never_sent(done):
        raise commands.failure("scontrol", done)
    return done.text if done.text.startswith("#!") else None  # A failure exits 0 too.


async def from_accounting(commands: SlurmCommands, job: Job) -> Script | None:
    """Return accounting's copy of a job's script, if the site has it store scripts."""
    for text in await stored_texts(commands, SCRIPT, job):
        if text.startswith(b"#!"):
            return Script(text.decode(errors="replace"), "the script stored in accounting")
    return None


async def as_submitted(commands: SlurmCommands, job: Job, saved: str | None) -> Script | None:
    """Return the script as submitted: jobdash's `saved` copy, the controller's, or sacct's."""
    if saved:
        return Script(saved, "the saved script")
    if text := await from_controller(commands, job):
        return Script(text, "the controller's copy of the script")
    return await from_accounting(commands, job)


async def on_disk(
    commands: SlurmCommands, job: Job, copy: str | None = None, folder: str | None = None
) -> Located | None:
    """Find a job's script file. `copy` is its text as submitted; `folder`, where sbatch ran."""
    paths = (reading.path for reading in submit_line.readings_of(job, folder))
    files = await read_files(commands.shell, dict.fromkeys(paths, LARGEST_SCRIPT))
    return locate(job, files, copy, folder)


def locate(
    job: Job, files: Mapping[str, ScriptFile], copy: str | None = None, folder: str | None = None
) -> Located | None:
    """Choose the one of these files that best fits the job's command line and work folder."""
    workdir = posixpath.normpath(job.workdir or "")
    shown = submit_line.command_of(job).script or ""
    fitting: dict[str, tuple[bool, Located]] = {}
    for path, start, line in submit_line.readings_of(job, folder):
        file = files.get(path)
        if not file or not file.text.startswith("#!"):
            continue
        chdir = line_of(job).value("chdir") or directives(copy or file.text).get("chdir") or ""
        sure = folder or (line.script or "").startswith("/") or (path == shown and not chdir)
        leads_there = posixpath.normpath(posixpath.join(start, chdir)) == workdir
        if sure or leads_there:
            known = folder or (start if leads_there and not chdir.startswith("/") else None)
            guess = "where sbatch was run is not known, so this may be another file"
            found = Located(file, line, known, None if sure or known else guess)
            same = copy is not None and copy.strip() == file.text.strip()
            if (sure and path == shown) or same:
                return found
            fitting.setdefault(posixpath.normpath(path), (not chdir, found))
    # A script whose own --chdir leads to the work folder is likelier than one that merely is there.
    ranked = [found for _, found in sorted(fitting.values(), key=lambda each: each[0])]
    rival = next((each for each in ranked if each.file.text != ranked[0].file.text), None)
    if rival:
        return ranked[0]._replace(doubt=f"the job may have run {rival.file.path} instead")
    return next(iter(ranked), None)


def from_file(file: ScriptFile, submitted: float | None) -> Script:
    unchanged = file.changed <= (submitted or 0)
    since = "" if unchanged else ", which has changed since the job was submitted"
    return Script(file.text, f"the file {file.path}{since}", exact=unchanged)


def from_wrap(line: submit_line.SubmitLine) -> Script | None:
    if line.wrapped is None:
        return None
    text = f"{submit_line.WRAP_HEADER}{line.wrapped}\n"
    return Script(text, "the command given to --wrap", exact=not line.unsure)


def why_gone(job: Job) -> str:
    path = next((reading.path for reading in submit_line.readings_of(job)), None)
    where = f"{path} is gone" if path else "it did not come from a file that Slurm has named"
    return f"Slurm has not kept the script, and {where}"
