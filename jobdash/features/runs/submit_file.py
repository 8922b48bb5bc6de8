"""Choosing the files that go with an HTCondor submit file or DAG from this machine."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from jobdash.errors import UsageError
from jobdash.features.runs.request import Request
from jobdash.features.runs.uploads import Uploads
from jobdash.model.text import list_some
from jobdash.schedulers.submission import NamedFiles, Submitter, UserScript

_MISSING = "Not on this machine, so not sent: {}. The jobs fail unless the cluster has them."
_OUTSIDE = (
    "Not sent, for being named by an absolute path or from outside the submit file's folder: {}. "
    "The jobs look for them on the cluster. To send one, give it a relative path in that folder."
)
_DAG_LACKS = (
    "The DAG names files that are not in {folder}: {names}. Mend the paths. If a node makes such "
    "a file, put an empty one in its place."
)
_DAG_EXCLUDES = "The DAG needs files that would not be sent: {names}. Check --exclude."
_DAG_LEAVES = (
    "The DAG names files outside {folder}: {names}. Submit it from a folder that holds them all."
)


def add_inputs(
    uploads: Uploads, own: UserScript, submit_file: Path, submitter: Submitter
) -> list[str]:
    """Add the files and log folders that a user's file names. Return warnings for the user."""
    folder = submit_file.parent
    named = submitter.named_files(own, folder)
    unsent = _add_files(uploads, named, folder)
    # The logs of a batch script. A name with a pattern in its folder is not known yet.
    logs = (path for path in map(posixpath.dirname, own.logs) if not re.search("[%$]", path))
    _add_folders(uploads, named.folders if own.description else logs)
    lists = [text.format(list_some(names, most=5)) for text, names in unsent.items() if names]
    return [*named.warnings, *lists]


def add_dag_inputs(
    uploads: Uploads, own: UserScript, dag: Path, submitter: Submitter, request: Request
) -> tuple[list[str], list[str]]:
    """Add the files and folders that a DAG names. Return (warnings, the files that are not sent).

    Raise if it would lack a file: DAGMan finds out only at that node's turn, perhaps days later.
    """
    folder = top_of(dag, request.folder)
    named = submitter.named_files(own, folder)
    missing = _add_files(uploads, named, folder)[_MISSING]
    _add_folders(uploads, named.folders)
    sent = _names_in(uploads)
    unsent = sorted(set(map(posixpath.normpath, named.inputs)) - sent - {"."})
    if request.workdir:  # That folder may have them.
        return list(named.warnings), unsent
    excluded = [name for name in unsent if _is_inside(name) and name not in missing]
    above = [name for name in unsent if name.startswith("../") and not request.project]
    for text, names in ((_DAG_LACKS, missing), (_DAG_EXCLUDES, excluded), (_DAG_LEAVES, above)):
        if names:
            raise UsageError(text.format(folder=folder, names=list_some(names, most=5)))
    return list(named.warnings), unsent


def _add_files(uploads: Uploads, named: NamedFiles, folder: Path) -> dict[str, list[str]]:
    """Add the files that lie in `folder`. Return the others, by the warning that fits them."""
    needed = set(map(posixpath.normpath, named.inputs))
    sent = _names_in(uploads)
    unsent: dict[str, list[str]] = {_MISSING: [], _OUTSIDE: []}
    # In this order, a folder comes before what it holds.
    for name in sorted(needed | set(map(posixpath.normpath, named.if_present))):
        if name in sent:
            continue
        if not os.path.exists(folder / name):
            if name in needed and not posixpath.isabs(name):
                unsent[_MISSING].append(name)
        elif _is_inside(name):
            uploads.add(folder / name, name)
            sent.update(uploads.roots.get(name, ()))
        elif not posixpath.isabs(name) or (name in needed and _is_users_own(name, folder)):
            unsent[_OUTSIDE].append(name)
    return unsent


def _add_folders(uploads: Uploads, wanted: Iterable[str]) -> None:
    """Add these folders, empty, unless the uploads make them anyway."""
    sent = _names_in(uploads)
    made = {str(above) for name in sent for above in PurePosixPath(name).parents} | sent | {"."}
    for name in sorted(filter(_is_inside, map(posixpath.normpath, wanted)), reverse=True):
        if name not in made:
            uploads.roots[name] = {name: None}
            made.update(map(str, PurePosixPath(name).parents), [name])


def _names_in(uploads: Uploads) -> set[str]:
    return {name for entries in uploads.roots.values() for name in entries}


def top_of(dag: Path, current: Path) -> Path:
    """Return the local folder that the run's work folder mirrors: `current`, if it has the DAG."""
    folder = Path(os.path.abspath(current / dag)).parent
    return current if folder.is_relative_to(current) else folder


def _is_inside(name: str) -> bool:
    return not posixpath.isabs(name) and name.partition("/")[0] != ".."


def _is_users_own(path: str, folder: Path) -> bool:
    """Tell whether an absolute path names the user's file here, and not one like /bin/sh."""
    return any(map(Path(path).is_relative_to, (folder.absolute(), Path.home())))
