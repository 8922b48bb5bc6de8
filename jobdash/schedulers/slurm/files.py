"""Reading job scripts from the cluster's disks."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from shlex import quote

from jobdash.transport.shell import Shell

LARGEST_SCRIPT = 4 * 2**20


@dataclass(frozen=True, slots=True)
class ScriptFile:
    path: str
    text: str
    modified: int | None


async def read_scripts(
    shell: Shell, paths: Collection[str], limit: int = LARGEST_SCRIPT
) -> dict[str, ScriptFile]:
    """By path, in one round trip. A file that is gone, or is no script, is left out."""
    if not paths:
        return {}
    mark = secrets.token_hex(8)
    done = await shell.run(
        f"for f in {' '.join(map(quote, paths))}; do printf {mark}\n"
        f'[ -f "$f" ] && echo "$(date -r "$f" +%s)" && head -c {limit} "$f"\ndone'
    )
    found = {}
    for path, part in zip(paths, done.text.split(mark)[1:], strict=False):
        modified, _, text = part.partition("\n")
        if text.startswith("#!"):
            found[path] = ScriptFile(path, text, int(modified) if modified.isdecimal() else None)
    return found
