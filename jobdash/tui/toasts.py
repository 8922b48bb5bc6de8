"""Telling the user something in passing."""

from textual.dom import DOMNode
from textual.notifications import SeverityLevel

from jobdash.model.text import printable

_MOST_LINES = 8


def tell(node: DOMNode, text: str, severity: SeverityLevel = "information") -> None:
    lines = [line[:400] for line in printable(text).split("\n")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"… and {len(lines) - _MOST_LINES + 1:,} more lines"]
    seconds = 4 if severity == "information" else min(20, 5 + len(text) / 25)
    node.app.notify("\n".join(lines), severity=severity, timeout=seconds, markup=False)
