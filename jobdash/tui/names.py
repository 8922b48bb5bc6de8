"""Short forms of cluster names, for where the full ones would crowd out the rest."""

import re
from collections.abc import Collection

_SHORT = 8


def short_names(names: Collection[str]) -> dict[str, str]:
    """The first of these that tells all apart: each name's start, its last word, or both ends."""
    for shorten in (_start, _last_word, _both_ends):
        short = {name: name if len(name) <= _SHORT else shorten(name) for name in names}
        if len(set(short.values())) == len(names):
            return short
    return {name: name for name in names}


def _start(name: str) -> str:
    return name[: _SHORT - 1].rstrip("-_.@") + "…"


def _last_word(name: str) -> str:
    return re.split(r"[-_.@]", name)[-1][-_SHORT:]


def _both_ends(name: str) -> str:
    return name[:3] + "…" + _last_word(name)
