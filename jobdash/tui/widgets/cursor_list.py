"""A list of lines with a cursor, for dialogs."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from textual import events

from jobdash.keymap import MOVES, Keymap
from jobdash.tui.widgets.line_widget import Line, ScrollingWidget, fit, paragraph

Entry = TypeVar("Entry")


class CursorList(ScrollingWidget, Generic[Entry]):
    """Draws the entries that are in view, one to a line, or else a message."""

    def __init__(self, line_of: Callable[[Entry, int], Line], on_move: Callable[[], None]) -> None:
        """`line_of` draws an entry at a width. `on_move` is called when the cursor is moved."""
        super().__init__()
        self._line_of, self._on_move = line_of, on_move
        self.entries: Sequence[Entry] = ()
        self._cursor = self._top = 0
        self._message = ("", "")

    @property
    def current(self) -> Entry | None:
        return self.entries[self._cursor] if self.entries else None

    def show(self, entries: Sequence[Entry], cursor: int | None = None) -> None:
        """Show these entries. Without `cursor`, it keeps its position."""
        self.entries = entries
        self._cursor = max(0, min(self._cursor if cursor is None else cursor, len(entries) - 1))
        self.redraw()

    def say(self, message: str, style: str = "dim") -> None:
        """Show a message in place of the entries."""
        self._message = message, style
        self.show(())

    def take(self, key: str, keys: Keymap) -> bool:
        """Move the cursor if this is a key for that, and return whether it is.

        A binding would act later than the dialog's own keys, and so out of the order of typing.
        """
        if action := keys.action_of(key, (each.id for each in MOVES)):
            getattr(self, f"action_{action}")()
        return bool(action)

    def step(self, rows: int) -> None:
        self.show(self.entries, self._cursor + rows)
        self._on_move()

    def scroll_rows(self, rows: int) -> None:
        self._top += rows
        self.step(rows)

    def on_click(self, event: events.Click) -> None:
        if self._top + event.y < len(self.entries):
            self.step(self._top + event.y - self._cursor)

    def draw(self, width: int, height: int) -> list[Line]:
        if not self.entries:
            return paragraph(self._message[0], width, self._message[1])
        last_top = len(self.entries) - height
        self._top = max(0, min(max(self._top, self._cursor - height + 1), self._cursor, last_top))
        lines = [
            self._line_of(each, width) for each in self.entries[self._top : self._top + height]
        ]
        at = self._cursor - self._top
        lines[at] = self.under_cursor(fit(lines[at], width))
        return lines
