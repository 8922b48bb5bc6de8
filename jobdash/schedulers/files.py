"""Reading scripts and submit files from the cluster's disks, as they are today."""

import math
import secrets
from collections.abc import Mapping
from shlex import quote
from typing import NamedTuple

from jobdash.transport.shell import Shell

LARGEST_SCRIPT = 4 * 2**20


class ScriptFile(NamedTuple):
    """The start of a file on the cluster."""

    path: str
    text: str
    changed: float
    """When it was last written or replaced; infinity if that is not known.

    It includes the time of the last change to the inode, as `mv` and `cp -p` keep an old date.
    """


async def read_files(
    shell: Shell, most_bytes: Mapping[str, int], errors: str = "replace"
) -> dict[str, ScriptFile]:
    """Those of the paths that exist, in one round trip."""
    if not most_bytes:
        return {}
    mark = secrets.token_hex(8)
    done = await shell.hung.read_all(
        most_bytes,
        'dates() { echo $(stat -c %Z -- "$1"; stat -L -c "%Y %Z" -- "$1"); }\n'
        f'show() {{ printf {mark}; [ -f "$1" ] && dates "$1" && head -c $2 "$1"; }}'
        + "".join(f"\nshow {quote(path)} {most}" for path, most in most_bytes.items()),
    )
    parts = done.stdout.decode(errors=errors).split(mark)[1:]
    found = {}
    for path, part in zip(most_bytes, parts, strict=False):
        dates, exists, text = part.partition("\n")
        if exists:
            times = [int(date) for date in dates.split() if date.isdecimal()]
            found[path] = ScriptFile(path, text, max(times, default=math.inf))
    return found
