"""The files that jobs were submitted from, as they are today."""

import posixpath
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote

from jobdash.schedulers.htcondor.ads import Ad
from jobdash.transport.shell import Shell

_MOST_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    modified: int
    text: str


def submit_file_paths(ad: Ad) -> list[str]:
    """The ad names it relative to a folder that it does not record."""
    name = ad.text("JobSubmitFile")
    folders = (ad.text("Iwd"), posixpath.dirname(ad.text("Cmd")), posixpath.dirname(ad.text("Iwd")))
    return [posixpath.join(folder, name) for folder in folders] if name not in ("", "-") else []


async def read_sources(
    shell: Shell, paths: Iterable[str], only_dates: Iterable[str] = ()
) -> dict[str, Source]:
    """Those that exist, in one round trip."""
    mark = secrets.token_hex(8)
    sizes = dict.fromkeys(only_dates, 0) | dict.fromkeys(paths, _MOST_BYTES)
    script = (
        'show() { [ -f "$3" ] || return 0\n'
        f'printf "\\n{mark} %s %s\\n" "$1" "$(date -r "$3" +%s)"\n'
        '[ "$2" = 0 ] || tail -c "$2" "$3"; }\n'
    )
    script += "".join(f"show {n} {sizes[path]} {quote(path)}\n" for n, path in enumerate(sizes))
    ordered, sources = list(sizes), {}
    output = (await shell.run(script)).stdout.decode(errors="surrogateescape")
    for part in output.split(f"\n{mark} ")[1:]:
        header, _, text = part.partition("\n")
        number, _, modified = header.partition(" ")
        path = ordered[int(number)]
        sources[path] = Source(path, int(modified or 0), text)
    return sources
