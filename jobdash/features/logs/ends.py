"""Parsing the starts or ends of many files, which one `head` or `tail` process has read.

A process for each file takes twenty times as long. But the sizes then come from another moment
than the data, so a file counts only if it was the same before and after.
"""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

_STAT = re.compile(rb"^ (\d+) (\d+) (-?\d+) (.+)$", re.MULTILINE)
_HEADING = re.compile(rb"\n==> (.+) <==(?=\n)")


class End(NamedTuple):
    """A file's stat results, and its first or last bytes."""

    inode: int
    size: int
    modified: int
    data: bytes


def parse_ends(output: bytes, mark: str, count: int) -> dict[bytes, End]:
    """Parse what `read_chosen` in read.sh printed. Leave out every file that is in doubt."""
    before, text, after = output.split(mark.encode())
    earlier = _STAT.findall(before)
    steady = set(earlier) & set(_STAT.findall(after))
    stats = {name: tuple(map(int, numbers)) for *numbers, name in steady}
    headings = list(_HEADING.finditer(text))
    # A log may hold text that looks like a heading. Its own data then has the wrong length, and
    # the file that it names has more headings than stats.
    surplus = Counter(heading[1] for heading in headings) - Counter(stat[3] for stat in earlier)
    ends = {}
    for heading, following in pairwise(headings):
        name, data = heading[1], text[heading.end() + 1 : following.start()]
        if name in stats and name not in surplus:
            inode, size, modified = stats[name]
            if len(data) == min(size, count):
                ends[name] = End(inode, size, modified, data)
    return ends
