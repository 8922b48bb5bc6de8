"""What a terminal would show, and which job the cursor is on."""

import re
from collections import Counter

import pyte

COLUMNS, LINES = 120, 40

# The testbed's Slurm ids have seven digits; of an HTCondor id, the process number counts.
_JOB_ID = re.compile(r"(?<![\d.])(?:(\d{7})|\d{5}\.(\d+))(?![\d.])")
_KEYBOARD_MODES = re.compile(rb"\x1b\[[<>=][\d;]*u")


class Screen:
    def __init__(self):
        self._screen = pyte.Screen(COLUMNS, LINES)
        self._stream = pyte.ByteStream(self._screen)
        self._lines = [""] * LINES

    def feed(self, data):
        self._stream.feed(_KEYBOARD_MODES.sub(b"", data))

    @property
    def lines(self):
        for y in self._screen.dirty:
            cells = self._screen.buffer[y]
            self._lines[y] = "".join([cells[x].data or " " for x in range(COLUMNS)])
        self._screen.dirty.clear()
        return self._lines

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def has_rows(self):
        return bool(self._ids())

    @property
    def cursor(self):
        """The one job whose id has a background of its own; None in the middle of a repaint."""
        ids = self._ids()
        looks = Counter(look for _, look in ids)
        alone = [number for number, look in ids if looks[look] == 1]
        return alone[0] if len(alone) == 1 and len(ids) > 2 else None

    def _ids(self):
        """Those in the table, which is where most of them line up."""
        found = [(y, m) for y, line in enumerate(self.lines) for m in _JOB_ID.finditer(line)]
        columns = Counter(match.start() for _, match in found).most_common(1)
        cells = [(self._screen.buffer[y][m.start()], m) for y, m in found]
        return [
            (int(match[1] or match[2]), (cell.bg, cell.reverse))
            for cell, match in cells
            if match.start() == columns[0][0]
        ]
