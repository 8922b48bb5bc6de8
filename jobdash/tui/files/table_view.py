"""Showing a CSV file as a table whose header stays in view."""

import re

from rich.cells import cell_len

from jobdash import keymap
from jobdash.features.files.preview import Table
from jobdash.model.text import one_line, plural
from jobdash.tui.widgets.line_widget import Line, ScrollingWidget, fit, joined, piece
from jobdash.tui.widgets.scroll_text import bindings

_WIDEST_COLUMN = 30
_MOST_TITLE_LINES = 3
_NUMBER = re.compile(r"[-+]?(?:[\d.,]+(?:e[-+]?\d+)?|nan|inf)?", re.IGNORECASE)


class TableView(ScrollingWidget):
    """Scrolls through a table by rows and by columns."""

    BINDINGS = bindings(keymap.MOVES)

    def __init__(self) -> None:
        super().__init__()
        self._table = Table((), (), (), is_whole=True)
        self._top = self._left = 0

    def show(self, table: Table, *, keep_place: bool) -> None:
        self._table = table
        if not keep_place:
            self._top = self._left = 0
        self.redraw()

    def scroll_rows(self, rows: int) -> None:
        self._top += rows
        self.redraw()

    def scroll_columns(self, columns: int) -> None:
        self._left = max(0, min(self._left + columns, len(self._table.header) - 1))
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        table = self._table
        title = [[piece(f" {one_line(each)}", "dim")] for each in table.title[:_MOST_TITLE_LINES]]
        room = max(1, height - len(title) - 2)
        self._top = max(0, min(self._top, len(table.rows) - room))
        rows = [table.header, *table.rows[self._top : self._top + room]]
        # A column takes at least three cells, so no more than these can be in view.
        in_view = range(self._left, max(map(len, rows)))[: width // 3 + 1]
        columns = [
            _column([one_line(row[at]).strip() if at < len(row) else "" for row in rows])
            for at in in_view
        ]
        lines = [[piece(" "), *joined(cells)] for cells in zip(*columns, strict=True)]
        count = plural(len(table.rows), "row")
        size = f"{count if table.is_whole else f'the first {count}'}, "
        size += plural(len(table.header), "column")
        return [*title, *lines, [piece(f" {size}", "dim")]]


def _column(cells: list[str]) -> list[Line]:
    """Draw a column's header and cells at one width. Numbers are right-aligned, and not cut."""
    is_numeric = all(map(_NUMBER.fullmatch, cells[1:]))
    width = max(1, *map(cell_len, cells))
    width = width if is_numeric else min(width, _WIDEST_COLUMN)
    return [
        fit([piece(cell, "" if at else "bold")], width, right=is_numeric)
        for at, cell in enumerate(cells)
    ]
