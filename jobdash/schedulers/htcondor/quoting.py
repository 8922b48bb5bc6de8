"""Writing text into a submit description so that it arrives as it is."""

import re
from collections.abc import Iterable

from jobdash.errors import UsageError

_MACRO_START = re.compile(r"\$(?=\w*\()")
# Expanded at match time, even when written with $(DOLLAR). A bad one can crash the schedd.
_LATE_MACRO = re.compile(r"\$\$\w*\(")
# An undefined macro expands to nothing, after the line has been joined and trimmed.
_NOTHING = "$(jobdash_nothing)"


def literal(text: str) -> str:
    """A value in which HTCondor expands nothing. Raises UsageError where no such value exists."""
    if re.search(r"[\n\r\0]", text):
        raise UsageError(f"HTCondor cannot take the line break in {text!r}. Remove it.")
    if late := _LATE_MACRO.search(text):
        raise UsageError(
            f"HTCondor would expand the {late[0]} in {text!r}, and has no way to quote it. "
            "Move that text into a script."
        )
    escaped = _MACRO_START.sub("$(DOLLAR)", text)
    return escaped + _NOTHING if escaped.endswith("\\") else escaped


def words(values: Iterable[str]) -> str:
    """The value of `arguments`, or of `environment` where each is NAME=value."""
    return quoted_words(" ".join("'" + value.replace("'", "''") + "'" for value in values))


def quoted_words(text: str) -> str:
    """Like `words`, for text that has its single quotes already, as in a job's ad."""
    return literal('"' + text.replace('"', '""') + '"')


def string(text: str) -> str:
    """A ClassAd string, for a constraint."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
