"""Noticing that a map's inputs name files of this machine which its jobs will not find."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePath
from shlex import quote

from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.features.project.files import LINK, folders_above, is_within
from jobdash.features.runs.local_work import LocalWork
from jobdash.model.text import one_line
from jobdash.remote.file_stats import stat_paths
from jobdash.transport.shell import Shell

_MOST_INPUTS = 1000
"""How many of the first inputs are looked at."""
_MOST_FILES = 100


async def describe_unsent_inputs(shell: Shell, run: StoredRun, local: LocalWork) -> list[str]:
    """Return, in a list, a hint if some inputs name local files that the cluster will lack.

    It is no error, as the name may be that of a file which the job writes.
    """
    places: dict[str, tuple[int, str]] = {}
    folder = Path(local.record.folder)
    for number, text in _texts(local):
        if len(places) < _MOST_FILES and _names_local_file(folder, text):
            place = posixpath.join(run.workdir, PurePath(text).as_posix())
            places.setdefault(posixpath.normpath(place), (number, text))
    top = f"{run.top_folder}/"
    places = {k: v for k, v in places.items() if not is_sent(k.removeprefix(top), local)}
    # The run's own work folder does not exist yet, and will hold only what is sent.
    elsewhere = [path for path in places if run.manifest.workdir or not path.startswith(top)]
    there = await stat_paths(shell, elsewhere) if elsewhere else {}
    missing = [named for path, named in places.items() if path not in there]
    if not missing:
        return []
    number, text = missing[0]
    path = PurePath(text)
    if path.is_absolute() or ".." in path.parts:
        remedy = "send it with --upload, and name it by its path in the job's folder"
    else:
        remedy = f"add --upload {quote(path.parts[0])}"
    others = " There are more such names." if missing[1:] else ""
    return [
        one_line(
            f"Input {number + run.manifest.first_number} names {text}, which is on this machine "
            f"but is not sent.{others} If the job reads it, {remedy}."
        )
    ]


def _texts(local: LocalWork) -> Iterator[tuple[int, str]]:
    """Yield (the input's number from 0, text) for each text in the first inputs."""
    for number, value in enumerate(local.program.input_values[:_MOST_INPUTS]):
        parts = list(value.values()) if isinstance(value, dict) else value
        for part in parts[:20] if isinstance(parts, list | tuple) else [parts]:
            if isinstance(part, str | PurePath):
                yield number, str(part)


def _names_local_file(folder: Path, text: str) -> bool:
    # A plain word that is also a folder's name, such as `train`, is rarely meant as a path.
    is_path = len(PurePath(text).parts) > 1
    return os.path.isfile(folder / text) or (is_path and os.path.isdir(folder / text))


def is_sent(name: str, local: LocalWork) -> bool:
    """Tell whether the run's work folder gets this path."""
    if any(name in entries for entries in local.uploads.values()):
        return True
    if not local.contents:
        return False
    files = local.contents.files
    links = (each for each in folders_above(name) if files.index.get(each, "").startswith(LINK))
    linked = {*links, *(str(each.shared) for each in local.contents.shared)}
    return name in files.index or name in files.folders or is_within(name, linked)
