"""Reading rows of numbers under a heading, such as the thermodynamic output of LAMMPS."""

import re
from itertools import pairwise

from jobdash.features.logs.names import COUNTERS, name_for

_ROW = re.compile(r"[ |│]*(?:all +)?(?:[-+]?\.?\d|-?nan\b)")
_CELL = re.compile(r"[^ ,|│]+")
_NUMBER = re.compile(r"[-+]?(?:\.?\d[\d.:/]*(?:[eE][-+]?\d+)?[%a-zA-Z]?|nan|inf)")
_LETTER = re.compile(r"[A-Za-z]")
_BAR = re.compile(r": +\d+%\|")
_SEPARATORS = (re.compile(r" +"), re.compile(r'[|│┃,]|" "'), re.compile(r" {2,}"))
_MOST_BYTES_TO_FIRST_ROW = 600
"""Leaves room for a rule or a warning. A row that is further off follows text that was skipped."""


class Columns:
    """Takes a log line by line, and puts the names from a heading beside the numbers under it."""

    def __init__(self) -> None:
        self._above: list[tuple[int, str]] = []
        """The last few lines of words since the last row, each with the offset of its end."""
        self._table: list[str] = []
        """The names in the last heading that had a step counter, and so may have many rows."""

    def spell_out(self, offset: int, line: str) -> str:
        """Return a row as `step=50 temp=1.4`, and any other line as it is."""
        bar = _BAR.search(line) if "%|" in line else None
        text, rest = (line[: bar.start()], line[bar.start() :]) if bar else (line, "")
        cells = _CELL.findall(text) if _ROW.match(text) else []
        if len(cells) < 2 or not all(map(_NUMBER.fullmatch, cells[1:])):
            if _LETTER.search(text):
                self._above = [*self._above[-2:], (offset + len(line), text)]
            return line
        if not (names := self._names_for(offset, text, cells)):
            return line
        return " ".join(f"{name}={cell}" for name, cell in zip(names, cells, strict=True)) + rest

    def _names_for(self, offset: int, row: str, cells: list[str]) -> list[str]:
        """Return the names of a row's cells; empty if no heading fits it."""
        headings = [
            _names_over(row, text, len(cells))
            for end, text in reversed(self._above)
            if offset - end <= _MOST_BYTES_TO_FIRST_ROW
        ]
        self._above = []
        for names in (*headings, self._table):
            if _has_counter(names, cells):
                self._table = names
                return names
        return headings[0] if headings else []


def _names_over(row: str, heading: str, count: int) -> list[str]:
    """Split a heading into the names of `count` columns; empty if it does not fit the row."""
    heading = heading.replace("#", " ").rstrip()
    if "=" in heading or ":" in heading:
        return []
    splits = [separator.split(heading) for separator in _SEPARATORS]
    # GROMACS aligns names on the right, and may leave a single space between two of them.
    ends = [cell.end() for cell in _CELL.finditer(row)]
    if ends[-1] == len(heading) and all(heading[end] == " " for end in ends[:-1]):
        splits.insert(1, [heading[start:end] for start, end in pairwise([0, *ends])])
    for labels in splits:
        if len(labels := [label.strip() for label in labels if label.strip()]) == count:
            names = [name_for(label) for label in labels]
            if all(name[:1].isalpha() for name in names):
                return names
    return []


def _has_counter(names: list[str], cells: list[str]) -> bool:
    """Return whether the names fit the row, and one of them counts steps or time."""
    if len(names) != len(cells):
        return False
    counts = (cell for name, cell in zip(names, cells, strict=True) if name in (*COUNTERS, "nfi"))
    return names[0] == "time" or any(count.replace("/", "").isdecimal() for count in counts)
