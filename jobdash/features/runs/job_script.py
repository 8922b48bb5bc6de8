"""Writing a run's `job.sh` and the files that it reads, and running it locally for `--debug`."""

import os
import posixpath
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from shlex import quote

from jobdash.cluster.modules import MODULES
from jobdash.cluster.run_folders import labels
from jobdash.cluster.run_folders.manifest import (
    CodeKind,
    Launch,
    Manifest,
    ProjectCopy,
    StoredRun,
    WorkKind,
)
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.runs.local_work import LocalWork
from jobdash.features.runs.pieces import SIGNAL_NUMBERS
from jobdash.features.runs.request import Request
from jobdash.features.runs.work.command_line import ClusterScript
from jobdash.features.runs.work.program import BASH_OR_SH, Program, node_file, shell_text

SUBFOLDERS = ("logs", "results", "_state", "submissions")
"""The folders that every new run starts with."""

_SHARD_INPUTS = 1000
_SHARD_BYTES = 2**20
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "MATLABPATH", "OCTAVE_PATH")
_INTERRUPTED_STATUS = 143


def shard_size(program: Program, per_job: int) -> int:
    """Return how many jobs share one file of inputs.

    A job should read little more than its own inputs, and a big map should make few files.
    """
    mean = max(1, sum(map(len, program.lines)) // max(1, len(program.lines)))
    return max(1, min(_SHARD_INPUTS, _SHARD_BYTES // mean) // per_job)


def launch_for(
    program: Program,
    request: Request,
    config: ClusterConfig,
    launcher: Sequence[str] = (),
    local: LocalWork | None = None,
    project: ProjectCopy | None = None,
    other_run: StoredRun | None = None,
) -> Launch:
    """Return how the jobs start this program."""
    search_paths = (
        f'export {name}={_absolute(folder)}"${{{name}:+:${name}}}"'
        for folder in reversed(request.path)
        for name in _SEARCH_PATHS
    )
    # An uploaded program may be called by its bare name.
    called = posixpath.join(project.subfolder if project else "", program.task.partition(" ")[0])
    task = f"./{program.task}" if local and called in local.uploads else program.task
    activation = ""
    if local and local.contents and project:
        activation = local.contents.activation(project, local.record.module_paths)
    # A node's scratch folder is hidden from ranks on other nodes, and lacks earlier jobs' files.
    works_in_place = (
        request.ntasks > 1 or request.continuations or request.workdir_of or request.is_dev
    )
    return Launch(
        task=f"{program.prelude}exec {' '.join([*map(quote, launcher), task])}",
        arguments=program.task_arguments,
        fixed_words=program.fixed_words,
        is_matlab="call.json" in program.files,
        launcher=tuple(launcher),
        collect=_collect_step(program, request),
        setup=config.job_setup or "",
        node_temp_dir="" if works_in_place else config.node_temp_dir or "",
        activation=activation,
        search_paths="\n".join(search_paths),
        other_run=other_run.path if other_run and other_run.manifest.launch else "",
    )


def run_files(run: StoredRun, program: Program, request: Request) -> dict[str, bytes | None]:
    """Return the contents of a new run's folder by path, with None for a subfolder."""
    step = run.manifest.shard_size * run.manifest.per_job
    manifest = run.manifest
    inputs, per_label = program.input_values, manifest.per_job
    if program.source_kind is CodeKind.MATLAB_SESSION:
        # A job's id counts from 0, so its label gives the numbers that MATLAB knows.
        slots = range(manifest.slots if manifest.count > 1 else 0)
        inputs, per_label = list(map(manifest.name_inputs_from_one, slots)), 1
    listed = labels.labels_file(inputs, per_label, manifest.created)
    return {
        **dict.fromkeys(SUBFOLDERS),
        "_code/env.sh": exports(request.env).encode(errors="surrogateescape"),
        **{f"_code/{name}": content for name, content in program.files.items()},
        **{
            f"inputs/_part{start // step}": b"\n".join(program.lines[start : start + step]) + b"\n"
            for start in range(0, len(program.lines), step)
        },
        **({labels.FILE: listed} if inputs else {}),
        **files_from_manifest(run),
    }


def files_from_manifest(run: StoredRun) -> dict[str, bytes]:
    """Return the files of a run's folder that follow from its manifest alone, by path.

    `job.sh` comes last, so its presence shows that the upload is complete.
    """
    manifest, launch = run.manifest, run.manifest.launch
    assert launch
    settings = {
        "run": run.path,
        "work": run.top_folder,
        "project": "yes" if manifest.project or launch.other_run else "",
        "subfolder": (manifest.project and manifest.project.subfolder) or ".",
        "suffix": manifest.kind.suffix,
        "count": manifest.count,
        "per_job": manifest.per_job,
        "first_number": manifest.first_number,
        "shard_size": manifest.shard_size,
        "retries": manifest.retries,
        "ranks": manifest.ranks,
        "uploads": shlex.join(manifest.carried),
        "stop_on_error": "yes" if manifest.stop_on_error else "",
        "collects": "yes" if manifest.collects and not manifest.finale else "",
        "wants_bash": "yes"
        if launch.setup or launch.other_run or (manifest.project and manifest.project.environment)
        else "",
        "signal": "",
    }
    files = {}
    if pieces := manifest.pieces:
        settings |= {
            "signal": pieces.signal,
            "signal_number": SIGNAL_NUMBERS[pieces.signal],
            "warning": pieces.seconds or "",
            "continuations": pieces.continuations,
        }
        files["_code/pieces.sh"] = node_file("pieces.sh") + pieces.functions.encode()
    job = _filled(
        "job.sh",
        settings="\n".join(f"jd_{key}={quote(str(value))}" for key, value in settings.items()),
        node_temp_dir=launch.node_temp_dir,
        task=" ".join(filter(None, (launch.task, launch.arguments))),
        collect=launch.collect,
    )
    enter = _filled(
        "enter.sh",
        run=quote(run.path),
        top=quote(run.top_folder),
        name=manifest.name,
        ranks=str(manifest.ranks),
        other_run=_entering(launch.other_run, run) if launch.other_run else "",
        setup=quote(launch.setup),
        modules=MODULES.text if launch.setup else "",
        activation=launch.activation,
        search_paths=launch.search_paths,
    )
    return {
        **files,
        "manifest.json": manifest.to_json().encode() + b"\n",
        "_code/jobdash.sh": node_file("jobdash.sh"),
        "_code/enter.sh": enter,
        "job.sh": b"#!/bin/sh\n" + job,
    }


def _entering(other: str, run: StoredRun) -> str:
    """Return the lines of `enter.sh` that take the environment of the run in the folder `other`."""
    enter, modules = (quote(f"{other}/_code/{name}") for name in ("enter.sh", "modules"))
    gone = quote(f"not run: {other}, which had its environment, was deleted")
    return (
        f"if [ -f {enter} ]; then jd_top=; . {enter}; else jd_problem={gone}; fi\n"
        f'[ ! -d {modules} ] || export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{modules}\n'
        f"jd_run={quote(run.path)} jd_top={quote(run.top_folder)}"
    )


def _filled(template: str, /, **parts: str) -> bytes:
    text = re.sub(r"@(\w+)@", lambda word: parts[word[1]], shell_text(template))
    return text.encode(errors="surrogateescape")


def _collect_step(program: Program, request: Request) -> str:
    if program.collects:
        return (
            f"export JOBDASH_COLLECTING=yes JOBDASH_RANKS=1\n{program.prelude}exec {program.task}"
        )
    return f"exec {BASH_OR_SH} -c {quote(request.collect or ':')}"


def _absolute(folder: str) -> str:
    """Return a shell word for a folder's absolute path, as the job will resolve it."""
    if folder == "~" or folder.startswith("~/"):
        return '"$HOME"' + quote(folder[1:])
    return quote(folder) if folder.startswith("/") else '"$PWD"/' + quote(folder)


def exports(variables: Mapping[str, str]) -> str:
    """Return the shell lines that set these variables."""
    for name, value in variables.items():
        if not _VARIABLE.fullmatch(name) or "\0" in value:
            raise UsageError(f"{name!r} cannot be set as a variable. Use letters, digits and _.")
    return "".join(f"export {name}={quote(value)}\n" for name, value in variables.items())


def run_here(request: Request, matlab: str | None, on_input: Callable[[int], None]) -> list[int]:
    """Run a map's inputs one by one in the current folder, and return the failed ones' numbers."""
    config = ClusterConfig(python=shlex.quote(sys.executable), matlab=matlab)
    assert not isinstance(request.work, ClusterScript)
    program = request.work.program(config)
    manifest = Manifest(
        name="debug",
        created=0,
        kind=program.kind,
        about="",
        count=len(program.lines),
        shard_size=shard_size(program, 1),
        workdir=os.getcwd(),
        collects=bool(request.collect),
        launch=launch_for(program, request, config),
    )
    failed = []
    with tempfile.TemporaryDirectory(prefix="jobdash-") as folder:
        run = StoredRun(folder, manifest)
        files = {
            f"_code/{name}": path.read_bytes()
            for part in program.mirrored.values()
            for name, path in part.items()
        }
        for name, content in (files | run_files(run, program, request)).items():
            if content is not None:
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
        for number in range(manifest.count):
            on_input(number)
            result = Path(folder, "results", f"{number}.json")
            if status := _run_input(folder, number):
                failed.append(number)
                if request.stop_on_error or status < 0 or status == _INTERRUPTED_STATUS:
                    break
            elif program.kind is not WorkKind.COMMAND:
                print(result.read_text("utf-8", "replace"), end="", flush=True)
    return failed


def _run_input(folder: str, number: int) -> int:
    try:
        return subprocess.call(["sh", f"{folder}/job.sh", str(number)])
    except FileNotFoundError:
        raise UsageError(
            "--debug needs a POSIX shell on this machine. Try a few inputs on the cluster instead."
        ) from None
