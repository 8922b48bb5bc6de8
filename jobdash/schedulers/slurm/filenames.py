"""Expanding the patterns of --output and --error, which Slurm's own tools get wrong."""

import posixpath
import re
from typing import NamedTuple

_PLACEHOLDER = re.compile(r"%(\d{0,9})([AaJjNnbrstux])|%%")
_NO_TASK = 4294967294


class Naming(NamedTuple):
    """What goes into a log's name. None is for what is not settled yet."""

    workdir: str
    batch: str
    raw_id: str | None
    task: int | None
    name: str
    user: str
    node: str | None
    restarts: int = 0


def default_pattern(in_array: bool) -> str:
    return "slurm-%A_%a.out" if in_array else "slurm-%j.out"


def relative_to(workdir: str, pattern: str) -> str:
    """Slurm shows the work folder in front of a pattern, but expands no % in that part."""
    return pattern.removeprefix(workdir.rstrip("/") + "/")


def expand(pattern: str, naming: Naming) -> str | None:
    """An absolute path, or None while the pattern needs something that is not settled."""
    if "\\" in pattern:
        return posixpath.join(naming.workdir, re.sub(r"\\(.?)", r"\1", pattern))
    parts, position = [], 0
    for match in _PLACEHOLDER.finditer(pattern):
        value = _value(match[2], naming)
        if value is None:
            return None
        width = min(int(match[1]), 10) if match[1] and match[2] not in "Nsux" else 0
        parts += [pattern[position : match.start()], str(value).zfill(width)]
        position = match.end()
    return posixpath.join(naming.workdir, "".join(parts) + pattern[position:])


def _value(letter: str | None, naming: Naming) -> str | int | None:
    match letter:
        case "j" | "J":
            return naming.raw_id
        case "A":
            return naming.batch
        case "a":
            return _NO_TASK if naming.task is None else naming.task
        case "b":
            return (_NO_TASK if naming.task is None else naming.task) % 10
        case "x":
            return naming.name
        case "u":
            return naming.user
        case "N":
            return naming.node
        case "r":
            return naming.restarts
        case "s":
            return "batch"
        case "n" | "t":
            return 0
    return "%"


def log_paths(out: str | None, err: str | None, naming: Naming) -> tuple[str | None, str | None]:
    stdout = expand(out, naming) if out else None
    return stdout, expand(err, naming) if err and err != out else stdout


def unique_to_submission(pattern: str) -> bool:
    """Whether another submission is sure to write another file."""
    letters = {match[2] for match in _PLACEHOLDER.finditer(pattern)}
    return pattern == "/dev/null" or ("\\" not in pattern and bool(letters & {"j", "J", "A"}))
