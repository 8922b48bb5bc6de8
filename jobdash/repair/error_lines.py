"""Finding the error in the end of a log."""

import re
from dataclasses import dataclass

_EXCERPT_LINES = 14
_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Z]\w*(?:Error|Exception|Interrupt|Exit))\b(?::|$)")
_TROUBLE = re.compile(
    r"\b(?:error|fatal|exception|panic(?:ked)?|aborted|killed|segmentation fault|command not found"
    r"|no such file|permission denied|no space left|quota exceeded|assertion.*failed)\b"
    r"(?!\s*(?:rate|[:=]?\s*[\d.]+(?:e-?\d+)?\s*(?:$|[,%])))",
    re.IGNORECASE,
)
_VARYING = re.compile(r"0x[0-9a-f]+|\d+(?:[.:T-]\d+)*")


@dataclass(frozen=True, slots=True)
class LogError:
    line: str
    kind: str
    """The same for errors that differ only in their numbers; for an exception, its class."""
    excerpt: tuple[str, ...]


def last_lines(text: str, count: int = 6) -> tuple[str, ...]:
    return tuple(line for line in text.split("\n") if line.strip())[-count:]


def find_error(text: str) -> LogError | None:
    """The last traceback, else the last line that reads like an error."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    starts = [number for number, line in enumerate(lines) if line.endswith(_TRACEBACK)]
    if starts:
        start = starts[-1]
        # Launchers put the same prefix, such as a rank, before each line.
        margin = len(lines[start]) - len(_TRACEBACK)
        for end in range(start + 1, len(lines)):
            if (line := lines[end][margin:]) and not line[0].isspace():
                kind = line.partition(":")[0].rpartition(".")[2]
                return LogError(line, kind, tuple(lines[start : end + 1][-_EXCERPT_LINES:]))
    for end in reversed(range(len(lines))):
        line = lines[end].strip()
        exception = _EXCEPTION.search(line)
        # Octave follows its message with `error: called from` and a stack.
        if (exception or _TROUBLE.search(line)) and not line.endswith("called from"):
            kind = exception[1] if exception else _VARYING.sub("N", line)[:100]
            return LogError(line, kind, tuple(lines[max(0, end - 4) : end + 5]))
    return None
