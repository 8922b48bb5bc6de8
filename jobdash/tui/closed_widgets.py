"""Freeing what Textual keeps of dialogs and toasts that have closed."""

from contextlib import suppress


def free_closed_widgets() -> None:
    """Drop the rendered lines of widgets that are gone.

    Textual caches a method of each widget's `StylesCache` with `lru_cache`, which keeps the last
    1,024 of them alive, with all their lines. That can double the dashboard's memory.
    """
    with suppress(ImportError, AttributeError):  # It is private, so a later Textual may differ.
        from textual._styles_cache import StylesCache

        StylesCache.get_inner_outer.cache_clear()
