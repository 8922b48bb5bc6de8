"""Choosing the files that go with an HTCondor submit file or DAG from this machine."""

import os
import posixpath
import re
from pathlib import Path, PurePosixPath

from jobdash.errors import UsageError
from jobdash.features.runs.request import Request
from jobdash.features.runs.uploads import Uploads
from jobdash.model.text import list_some
from jobdash.schedulers.submission import Submitter, UserScript

_MISSING = "Not on this machine, so not sent: {}. The jobs fail unless the cluster has them."
_OUTSIDE = (
    "Not sent, for being named by an absolute path or from outside the submit file's folder: {}. "
    "The jobs look for them on the cluster. To send one, give it a relative path in that folder."
)
_DAG_LACKS = (
    "The DAG names files that are not in {}: {}. Mend the paths. If a node makes such a file, put "
    "an empty one in its place."
)
_DAG_REACHES_OUT = (
    "The DAG names files outside {}: {}. Submit it from a folder that holds them all."
)


def add_inputs(
    uploads: Uploads,
    own: UserScript,
    submit_file: Path,
    submitter: Submitter,
    request: Request | None = None,
) -> list[str]:
    """Add the files and log folders that a user's file names. Return warnings for the user.

    A DAG needs its `request`, and is refused if it lacks a file.
    """
    folder = submit_file.parent
    if own.dag and request:
        folder = top_of(submit_file, request.folder)
    named = submitter.named_files(own, folder)
    needed = set(map(posixpath.normpath, named.inputs))
    sent = {name for entries in uploads.roots.values() for name in entries}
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
    # A DAG would find out only when that node's turn comes, perhaps days later.
    if own.dag and request and not request.workdir:
        above = [] if request.project else [n for n in unsent[_OUTSIDE] if not posixpath.isabs(n)]
        for text, names in ((_DAG_LACKS, unsent[_MISSING]), (_DAG_REACHES_OUT, above)):
            if names:
                raise UsageError(text.format(folder, list_some(names, most=5)))
    # The logs of a batch script. A name with a pattern in its folder is not known yet.
    logs = (path for path in map(posixpath.dirname, own.logs) if not re.search("[%$]", path))
    wanted = named.folders if own.description else logs
    made = {str(above) for name in sent for above in PurePosixPath(name).parents} | sent | {"."}
    for name in sorted(filter(_is_inside, map(posixpath.normpath, wanted)), reverse=True):
        if name not in made:
            uploads.roots[name] = {name: None}
            made.update(map(str, PurePosixPath(name).parents), [name])
    lists = [text.format(list_some(names, most=5)) for text, names in unsent.items() if names]
    return [*named.warnings, *lists]


def top_of(dag: Path, current: Path) -> Path:
    """Return the local folder that the run's work folder mirrors: `current`, if it has the DAG."""
    folder = Path(os.path.abspath(current / dag)).parent
    return current if folder.is_relative_to(current) else folder


def _is_inside(name: str) -> bool:
    return not posixpath.isabs(name) and name.partition("/")[0] != ".."


def _is_users_own(path: str, folder: Path) -> bool:
    """Tell whether an absolute path names the user's file here, and not one like /bin/sh."""
    return any(map(Path(path).is_relative_to, (folder.absolute(), Path.home())))
