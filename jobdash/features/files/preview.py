"""Reading just enough of a file to show it: as text, as a table or as a picture."""

import csv
import io
from collections import Counter
from dataclasses import dataclass

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.files.contents import is_binary
from jobdash.features.logs.pager import SCREEN_BYTES
from jobdash.features.logs.reader import Absent, Chunk, Read, logs_of, source_at
from jobdash.model.units import format_size

LARGEST_PICTURE = 20 * 2**20
_PICTURE_STARTS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")
_TABLES = (".csv", ".tsv")
_SEPARATORS = ",\t;|"


@dataclass(frozen=True, slots=True)
class Table:
    """The start of a CSV file."""

    title: tuple[str, ...]
    """Any lines above the header."""
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    is_whole: bool


@dataclass(frozen=True, slots=True)
class Picture:
    """A PNG or JPEG file's bytes."""

    data: bytes


Preview = Chunk | Table | Picture | str
"""The start of a text file, a table, a picture, or a sentence on why there is nothing to show."""


async def read_preview(cluster: Cluster, path: str, *, as_text: bool = False) -> Preview:
    """Read a regular file's first 32 KB, or all of a picture. `as_text` makes no tables."""
    start = await _read(cluster, path, 0, SCREEN_BYTES)
    size = start.file.size
    if start.data.startswith(_PICTURE_STARTS):
        if size > LARGEST_PICTURE:
            most = format_size(LARGEST_PICTURE)
            return f"A picture of {format_size(size)}. Only those of up to {most} are shown."
        rest = await _read(cluster, path, start.end, size - start.end) if start.end < size else None
        return Picture(start.data + (rest.data if rest else b""))
    if is_binary(start.data):
        return f"A binary file of {format_size(size)}."
    if path.lower().endswith(_TABLES) and not as_text:
        return parse_table(start.data, is_whole=start.end >= size) or start
    return start


async def _read(cluster: Cluster, path: str, offset: int, limit: int) -> Chunk:
    source = source_at(path)
    [answer] = await logs_of(cluster).read([Read(source, offset, limit)])
    if isinstance(answer, Absent):
        raise JobdashError(answer.reason if answer.unreadable else f"{path} is no longer there.")
    return answer


def parse_table(data: bytes, *, is_whole: bool) -> Table | None:
    """Parse the start of a CSV file. Return None unless it has rows of two or more columns.

    The separator is the one that gives the most rows of one length.
    """
    text = data.decode("utf-8-sig", errors="replace")
    tables = []
    for separator in _SEPARATORS:
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
        except csv.Error:
            continue
        rows = [row for row in (rows if is_whole else rows[:-1]) if "".join(row).strip()]
        if lengths := Counter(len(row) for row in rows if len(row) > 1):
            [(length, count)] = lengths.most_common(1)
            at = _header_index(rows, length)
            title = tuple(" ".join(row).strip() for row in rows[:at])
            table = Table(title, tuple(rows[at]), tuple(map(tuple, rows[at + 1 :])), is_whole)
            tables.append((count, length, table))
    return max(tables, key=lambda each: each[:2])[2] if tables else None


def _header_index(rows: list[list[str]], length: int) -> int:
    """Return the index of the first row of the usual length that is no title.

    A spreadsheet pads a title with empty cells. pandas leaves only the first header cell empty.
    """
    fitting = [at for at, row in enumerate(rows) if len(row) == length]
    return next((at for at in fitting if any(rows[at][1:])), fitting[0])
