"""Emptying the caches in which Textual and Rich keep the results of layout and rendering."""

from rich.segment import Segment
from textual.css.scalar import Scalar
from textual.geometry import Region
from textual.strip import Strip

EMPTY_EVERY_SECONDS = 60


def empty_layout_caches() -> None:
    """Forget the results for sizes, dialogs and lines that may be long gone.

    These methods keep thousands of results each, and drop none until they are full. Over an hour
    that adds a tenth to the dashboard's memory. What is still in use is quick to work out again.
    """
    for kind in (Region, Scalar, Strip, Segment):
        for name in vars(kind):
            if clear := getattr(getattr(kind, name, None), "cache_clear", None):
                clear()
