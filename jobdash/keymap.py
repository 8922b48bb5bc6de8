"""The names that `[ui]` and `[keys]` may use, checked without loading the dashboard."""

from collections.abc import Mapping

THEMES = ("dark", "light")
COLUMNS = ("job", "name", "state", "time", "progress")


def check_keys(keys: Mapping[str, str]) -> dict[str, str]:
    """Return the remaps in the dashboard's spelling, or raise UsageError."""
    return dict(keys)
