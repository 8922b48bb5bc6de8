"""Opening a copy of a cluster's file in this machine's own viewer."""

import asyncio
import os
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.files.contents import stream_file
from jobdash.features.files.folder import Item
from jobdash.model.text import one_line
from jobdash.model.units import format_size

LARGEST_COPY = 500 * 2**20
VIEWABLE = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".pdf"),
    *(".mp4", ".mov", ".webm", ".mkv", ".avi", ".wav", ".txt", ".log"),
)
"""The kinds of file that a desktop only shows. It would run a script, a web page or a formula."""
_FAILURE_SECONDS = 3


async def open_in_viewer(cluster: Cluster, item: Item) -> None:
    """Copy a file to a temporary folder, and have the desktop open it."""
    stem, suffix = posixpath.splitext(item.name)
    if item.size is None or suffix.lower() not in VIEWABLE:
        raise JobdashError(
            f"{item.name} is not opened, since that might run it. Pictures, PDFs, videos, .txt and "
            ".log files are. Fetch it, and open it yourself."
        )
    if item.size > LARGEST_COPY:
        raise JobdashError(f"{item.name} is over {format_size(LARGEST_COPY)}. Fetch it instead.")
    opener = _find_opener()
    name = "copy-" + re.sub(r"[^\w-]+", "_", stem)[:60] + suffix.lower()
    path = Path(tempfile.mkdtemp(dir=_copies().name), name)
    with path.open("wb") as copy:
        await stream_file(cluster, item.path, copy.write)
    await _open(opener, path)


@cache
def _copies() -> tempfile.TemporaryDirectory[str]:
    """Return the folder for copies. It lasts until jobdash exits, as a viewer reads at leisure."""
    return tempfile.TemporaryDirectory(prefix="jobdash-", ignore_cleanup_errors=True)


def _find_opener() -> str:
    """Return the program that opens files on this desktop. Windows needs none."""
    if sys.platform == "win32":
        return ""
    names = ["open"] if sys.platform == "darwin" else ["wslview"]
    # With no display, xdg-open would start a text browser in this terminal.
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        names.append("xdg-open")
    if opener := next(filter(None, map(shutil.which, names)), None):
        return opener
    raise JobdashError("This machine has no desktop with xdg-open to show it. Fetch it instead.")


async def _open(opener: str, path: Path) -> None:
    if sys.platform == "win32":
        os.startfile(path)
        return
    quiet = subprocess.DEVNULL
    viewer = subprocess.Popen(
        [opener, path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        status = await asyncio.to_thread(viewer.wait, _FAILURE_SECONDS)
    except subprocess.TimeoutExpired:
        return  # Some openers last as long as the viewer does.
    if status:
        program = one_line(os.path.basename(opener))
        raise JobdashError(f"{program} found no viewer for {path.suffix} files. Install one.")
