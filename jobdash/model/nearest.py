"""What to tell someone who has mistyped a name."""

from collections.abc import Collection
from difflib import get_close_matches


def did_you_mean(word: str, known: Collection[str]) -> str:
    """Empty if nothing comes close."""
    return "".join(f"Did you mean {near!r}?" for near in get_close_matches(word, known, n=1))


def nearest_or_all(word: str, known: Collection[str]) -> str:
    return did_you_mean(word, known) or f"Choose from: {', '.join(known)}."
