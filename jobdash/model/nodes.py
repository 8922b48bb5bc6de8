"""Lists of nodes, as in `Job.nodes`."""

import re
from itertools import islice, product

_MOST_NAMES = 100_000
"""A limit for each range, since a user may mistype one in a filter."""


def node_names(nodes: str) -> list[str]:
    """Expand a node list: `gpu[07-08],cpu1` gives `gpu07`, `gpu08` and `cpu1`."""
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        names += map("".join, islice(product(*choices), _MOST_NAMES))
    return names


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
        for number in range(int(first), int(last or first) + 1)[:_MOST_NAMES]
    ]
