"""Finding that what a run's job missed is a file on this machine, which was not sent.

The name comes from a log, so it is only tested for existence, and only below the run's own folders.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import NamedTuple

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import LocalFiles, StoredRun
from jobdash.features.why.error_kinds import ErrorKind
from jobdash.features.why.log_error import LogError
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "unsent.sh")
# HTCondor runs a job whose files it transfers in a folder like this.
_SCRATCH = r"/.*/dir_\d+/(?:scratch/)?(?:jobdash\.\w+/work/)?"


class _Supply(NamedTuple):
    """A local path that would supply a missing name, which stands for `{}`."""

    path: str
    test: Callable[[Path], bool] = os.path.isfile
    note: str = ""
    """What else the user must do, once it is sent."""


def _is_package(path: Path) -> bool:
    # A folder such as `wandb` has a module's name, but holds only its output.
    return os.path.isdir(path) and any(path.glob("*.py"))


_FILE = (_Supply("{}", os.path.exists),)
_IN_SRC = "With --upload, add --path src."
_MODULE = (
    *(_Supply("{}.py"), _Supply("{}", _is_package)),
    *(_Supply("src/{}.py", note=_IN_SRC), _Supply("src/{}", _is_package, _IN_SRC)),
)
_PROGRAM = (_Supply("{}", note="The job must call it by its path, such as ./NAME."),)
_QUOTED = r"""['"`\u2018]([^'"`\u2019]+)['"\u2019]"""
_NO_FILE = "(?:no such file|not found|does not exist)"
_MISSING = (
    (r"no module named '?([\w.]+)", _MODULE),
    (rf"(?:undefined|unrecognized) function[a-z ]* {_QUOTED}", (_Supply("{}.m"),)),
    (rf"{_QUOTED} undefined", (_Supply("{}.m"),)),
    (rf"cannot find module {_QUOTED}", (_Supply("{}"), _Supply("{}.js"))),
    (r"(?:^|: )([^\s:/]+): (?:command )?not found", _PROGRAM),
    (rf"{_NO_FILE}(?: or directory)?[:,]?(?: open)? {_QUOTED}", _FILE),
    (rf"(?:can't|cannot|could not|unable to|failed to) [a-z ]{{4,40}}:? ?{_QUOTED}", _FILE),
    (r"unable to find file (.+)", _FILE),
    (rf"{_QUOTED}:? {_NO_FILE}", _FILE),
    (r"(?:^|: )([^:]+): no such file", _FILE),
    (rf"(\S*[./]\S*?):? \(?{_NO_FILE}", _FILE),
    (rf"(?:cannot open|{_NO_FILE}(?: or directory)?:) (\S*[./][^\s:]+)", _FILE),
)
"""Each row is a pattern for the missing name in an error, and the paths that would supply it."""


class Unsent(NamedTuple):
    """The advice about a file that was not sent."""

    advice: str
    restart_helps: bool
    """False if only a new submit can bring the file."""


class _Found(NamedTuple):
    path: Path
    name: str
    """Its path in the run's work folder, had it been sent."""
    note: str


async def find_unsent(context: ClusterContext, run: StoredRun, error: LogError) -> Unsent | None:
    """Return advice if the error names a file that this machine has, and the run's folder lacks."""
    local, project = run.manifest.local, run.manifest.project
    for name in project.shared if project else ():
        if "permission denied" in error.line.lower() and f"{name}/" in error.line:
            return Unsent(f"{name} is shared, and so read-only. Write to another folder.", True)
    if not local or error.kind is not ErrorKind.MISSING:
        return None
    found = next(_local_files(run, local, error), None)
    if not found:
        return None
    folders = filter(None, (run.top_folder, project and project.snapshot))
    paths = tuple(f"{folder}/{found.name}" for folder in folders)
    if await read_each(context.shell, _SCRIPT, [Call(("none_exists", *paths), paths)]) != [b"yes"]:
        return None
    upload = f"--upload {_upload_argument(found, local)}"
    reasons = "it is excluded, looks like a secret, or is newer than the run"
    in_upload = any(PurePosixPath(found.name).is_relative_to(each) for each in run.manifest.uploads)
    if project:
        folder = found.name if found.path.is_dir() else posixpath.dirname(found.name)
        if found.path.is_file() and found.path.parent == Path(local.folder):
            how = f"submit again with --upload {quote(found.path.name)}"
        elif folder:
            how = f'add shared = ["{folder}"] to the project\'s settings'
        else:
            how = "move it to a folder, and list that in `shared` in the project's settings"
        rest = f": git ignores it, or {reasons}. To send what is left out, {how}."
    elif in_upload:
        rest = f": {reasons}. To send a secret, name it with {upload}."
    else:
        rest = f". Submit again with {upload}, or send the whole project with `jobdash run`."
    advice = f"{found.name} is on this machine, but was not sent{rest} {found.note}"
    return Unsent(advice.rstrip(), restart_helps=bool(project) or in_upload)


def _upload_argument(found: _Found, local: LocalFiles) -> str:
    """Return the value for --upload that puts the file where the job looks for it."""
    if Path(local.folder, found.name) == found.path:
        return quote(found.name)
    # A full path is uploaded under its last part, so name the folder that `name` starts with.
    return quote((found.path, *found.path.parents)[found.name.count("/")].as_posix())


def _local_files(run: StoredRun, local: LocalFiles, error: LogError) -> Iterator[_Found]:
    """Yield the files on this machine that the error may be about."""
    project = run.manifest.project
    starts = [Path(local.folder), *([Path(local.file).parent] if local.file else [])]
    in_workdir = f"{re.escape(run.top_folder)}/|{_SCRATCH}"
    # No upload goes beside the script's copy, or to the path that the file has on this machine.
    elsewhere = f"{re.escape(run.path)}/_code/|{re.escape(Path(local.folder).as_posix())}/"
    for missing, supply in _missing_names(error):
        name, note, bases = missing, supply.note, starts
        if prefix := re.match(in_workdir, missing):
            name, bases = missing[prefix.end() :], [Path(project.root)] if project else starts
        elif prefix := re.match(elsewhere, missing):
            name, note = missing[prefix.end() :], "The job must name it by a relative path."
        for base in bases:
            root = Path(project.root) if project else base
            path = Path(os.path.normpath(base / name))
            if not name.startswith("/") and root in path.parents and supply.test(path):
                yield _Found(path, path.relative_to(root).as_posix(), note)


def _missing_names(error: LogError) -> Iterator[tuple[str, _Supply]]:
    # R names the file in a warning beside its error.
    lines = error.excerpt if "cannot open the connection" in error.line else ()
    for line in (error.line, *lines):
        for pattern, supplies in _MISSING:
            for name in filter(str.isprintable, re.findall(pattern, line, re.IGNORECASE)):
                stem = name.replace(".", "/") if supplies is _MODULE else name
                yield from ((each.path.format(stem), each) for each in supplies)
