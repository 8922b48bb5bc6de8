"""Choosing the files that go with an HTCondor submit file from this machine."""

import re
from pathlib import Path, PurePosixPath

from jobdash.features.runs.uploads import Uploads
from jobdash.schedulers.submission import Submitter, UserScript


def add_inputs(
    uploads: Uploads, own: UserScript, submit_file: Path, submitter: Submitter
) -> list[str]:
    """Add the files and log folders that a user's file names. Return warnings for the user."""
    folder = submit_file.parent
    for need in filter(_is_below, map(PurePosixPath, own.needs)):
        for path in sorted(folder.glob(str(need))):
            name = path.relative_to(folder).as_posix()
            if name not in uploads.roots:
                uploads.add(path, name)
    for log in map(PurePosixPath, own.logs):
        if _is_below(log.parent) and not re.search("[%$]", str(log.parent)):
            uploads.roots.setdefault(str(log.parent), {str(log.parent): None})
    return []


def _is_below(path: PurePosixPath) -> bool:
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
