"""The hosts that an ssh_config names. `ssh` has no option that lists them."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LINE = re.compile(r"^[ \t]*(host|include)[ \t=]+([^#\r\n]*)", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def list_aliases(ssh_config: Path | None) -> list[str]:
    return list(dict.fromkeys(_read(ssh_config or Path.home() / ".ssh" / "config", set())))


def _read(file: Path, seen: set[Path]) -> Iterator[str]:
    if file in seen:
        return
    seen.add(file)
    with suppress(OSError):
        for keyword, rest in _LINE.findall(file.read_text("utf-8", errors="replace")):
            for word in map("".join, _WORD.findall(rest)):
                if keyword.lower() == "include":
                    pattern = Path.home() / ".ssh" / os.path.expanduser(word)
                    for included in sorted(glob.glob(str(pattern))):
                        yield from _read(Path(included), seen)
                elif not set(word) & set("*?!"):
                    yield word
