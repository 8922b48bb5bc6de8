"""Many small reads of a cluster's files in one round trip."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from jobdash.errors import UnreachableError
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

_CALLS_PER_TRIP = 1000
# It is the same for every script, so that those which travel together can share their start.
_SEPARATOR = secrets.token_hex(8)


class Call(NamedTuple):
    """One call of a shell function that reads files."""

    words: tuple[object, ...]
    """The function's name and its arguments."""
    paths: tuple[str | None, ...]
    """The files or folders that the call reads.

    The call sees them as they are now, even on NFS. It is skipped if one of them hangs.
    """


async def read_each(
    shell: Shell, script: ShellFile, calls: Sequence[Call], *, per_trip: int = _CALLS_PER_TRIP
) -> list[bytes | None]:
    """Return what each call printed, or None for one whose file system hangs.

    The calls run in one shell, so a function must not `exit` or change its folder.
    """
    start = f'{script.text}jd() {{ "$@"; printf {_SEPARATOR}; }}\n'

    def script_of(some: Sequence[Call]) -> str:
        return start + "".join(f"jd {command(*call.words)}\n" for call in some)

    outputs: dict[Call, bytes] = {}
    for first in range(0, len(calls), per_trip):
        some = calls[first : first + per_trip]
        sent, done = await shell.hung.read(some, lambda call: call.paths, script_of)
        *answers, _ = done.stdout.split(_SEPARATOR.encode())
        if len(answers) != len(sent):
            said = done.stderr.strip().rpartition("\n")[2] or "the answer was cut short"
            raise UnreachableError(f"Cannot read files on {shell.host.name}: {said}. Try again.")
        outputs.update(zip(sent, answers, strict=True))
    return [outputs.get(call) for call in calls]
