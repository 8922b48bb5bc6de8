"""CSV and TSV, as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from jobdash.errors import UsageError

_SAMPLE_LINES = 200
_DELIMITERS = "\t;,|"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
# With a leading zero, or too long for a double, it is an identifier.
_WHOLE = re.compile(r"[+-]?(?:0|[1-9]\d*)", re.ASCII)
_REAL = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:[,. \xa0\u202f']\d{3})+(?:[.,]\d+)?", re.ASCII)
_LONGEST_NUMBER = 400

_Row = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Table:
    columns: tuple[str, ...]
    rows: Iterator[dict[str, str]]
    delimiter: str


def read_table(file: Iterable[str], source: str) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = iter(file)
    sample = list(islice(lines, _SAMPLE_LINES))
    declared = _DECLARED.fullmatch(sample[0]) if sample else None
    if declared:
        sample[0] = "\n"
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda each: _fit(sample, each))
    rows = _rows(chain(sample, lines), delimiter, source)
    head = list(islice(rows, _SAMPLE_LINES))
    if not head:
        return Table((), iter(()), delimiter)
    start = _header_position(head, source)
    header = head[start][1]
    body = _records(chain(head[start + 1 :], rows), head[start], source)
    return Table(tuple(filter(None, header)), body, delimiter)


def as_numbers(cells: Sequence[str], where: str, decimal_comma: bool) -> Sequence[Any]:
    """The cells as numbers if all that are filled are numbers, with None for an empty one."""
    filled = [cell.strip().replace("\u2212", "-") for cell in cells]
    words = [word for word in filled if word]
    if not words or max(map(len, words)) > _LONGEST_NUMBER:
        return cells
    if not all(map(_REAL.fullmatch, words)):
        pointed = [word.replace(",", ".") for word in words]
        unclear = [word for word in words if not _REAL.fullmatch(word)]
        if not all(_REAL.fullmatch(w.replace(",", ".")) or _GROUPED.fullmatch(w) for w in unclear):
            return cells
        if all(map(_GROUPED.fullmatch, unclear)) or not all(map(_REAL.fullmatch, pointed)):
            raise UsageError(
                f"{next(filter(_GROUPED.fullmatch, unclear))!r} in {where} could be several "
                "numbers. Write numbers with a decimal point and no thousands separator, "
                "or use JSON lines."
            )
        if not decimal_comma:
            return cells
        filled = [word.replace(",", ".") for word in filled]
    return [(int if _WHOLE.fullmatch(word) else float)(word) if word else None for word in filled]


def _fit(sample: list[str], delimiter: str) -> tuple[float, bool]:
    """The share of rows that it splits alike, and a tie-break. If none splits any, a comma wins."""
    rows = [row for row in csv.reader(sample, delimiter=delimiter, skipinitialspace=True) if row]
    widths = [len(row) for row in rows]
    agreeing = max((widths.count(width) for width in set(widths) if width > 1), default=0)
    if agreeing < 2 or (agreeing * 2 < len(rows) and widths[-1] == 1):
        return 0, delimiter == ","
    # Under the wrong delimiter, quotes turn up inside cells that never opened with one.
    return agreeing / len(rows), not any(cell.endswith('"') for row in rows for cell in row)


def _rows(lines: Iterable[str], delimiter: str, source: str) -> Iterator[_Row]:
    """The rows that hold anything, with their line numbers."""
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        yield from lines
        ended = True

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        if ended:
            raise UsageError(f"The quote on line {line} of {source} is never closed. Close it.")
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _header_position(head: list[_Row], source: str) -> int:
    """Rows with a single cell above a wider table are titles."""
    wide = (at for at, (_, cells) in enumerate(head) if sum(map(bool, cells)) > 1)
    start = next((at for at, (_, cells) in enumerate(head) if any(cells[1:])), 0)
    first_wide = next(wide, None)
    if first_wide is not None and head[start][1][0] == head[first_wide][1][0] == "":
        start = first_wide
    line, header = head[start]
    names = [name for name in header if name]
    if all(_REAL.fullmatch(name) for name in names):
        raise UsageError(
            f"Line {line} of {source} has numbers where the header should be. "
            "Add a line that names the columns."
        )
    if len(names) == 1 and len(head) > 2 and head[1][0] - line > head[2][0] - head[1][0]:
        raise UsageError(
            f"Line {line} of {source} could be a title or the header. "
            "Remove the title, or the empty line below the header."
        )
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"Line {line} of {source} names the column {twice!r} twice. Rename one.")
    return start


def _records(rows: Iterable[_Row], head: _Row, source: str) -> Iterator[dict[str, str]]:
    header_line, header = head
    named = [(at, name) for at, name in enumerate(header) if name]
    # An unnamed first column holds the row numbers that pandas and R write.
    unnamed = [at for at, name in enumerate(header) if at and not name]
    for line, cells in rows:
        if cells == header:
            continue
        stray = any(cells[len(header) :]) or any(cells[at : at + 1] > [""] for at in unnamed)
        if stray or len(cells) <= named[-1][0]:
            raise UsageError(
                f"Line {line} of {source} has {len(cells)} cells, but the header on line "
                f"{header_line} names {len(named)} columns. Give every row a cell for each column, "
                "and put quotes around a cell that holds the delimiter."
            )
        yield {name: cells[at] for at, name in named}
