"""Turning a log's bytes into lines that are safe to show: no escape codes, except for colour."""

import codecs
import re

from jobdash.model.text import one_line

RANK_LABEL = re.compile(r"^\[rank \d+\] ", re.MULTILINE)
"""What starts each line in the log of a MATLAB job with several ranks."""

_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
_COLOURS_AND_TABS = re.compile(rf"(\t|{_COLOUR})")
_LONGEST_UNFINISHED = 2**20
_PLAIN_BYTES = b"\t\n" + bytes(range(ord(" "), ord("~") + 1))


def clean(line: str, *, colour: bool = False) -> str:
    """Return the text after a line's last carriage return, without unsafe escape codes."""
    if line.isprintable():
        return line
    shown = line.rstrip("\r").rpartition("\r")[2]
    parts = _COLOURS_AND_TABS.split(shown)
    parts[::2] = map(one_line, parts[::2])
    if not colour:
        parts[1::2] = (part if part == "\t" else "" for part in parts[1::2])
    return "".join(parts)


def plain_lines(data: bytes, *, starts_midway: bool = False) -> list[str]:
    """Decode and clean the lines. With `starts_midway`, drop the partial first line."""
    lines = data.decode(errors="replace").removesuffix("\n").split("\n")
    if starts_midway and len(lines) > 1 and "\r" not in lines[0].rstrip("\r"):
        del lines[0]
    return [clean(line) for line in lines]


class LineSplitter:
    """Turns chunks of bytes into printable lines. A chunk may end mid-line or mid-character."""

    def __init__(self, *, colour: bool = False) -> None:
        self._colour = colour
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""

    @property
    def unfinished(self) -> str:
        return clean(self._rest, colour=self._colour)

    def feed(self, data: bytes) -> str:
        """Return the lines that these bytes complete. An endless line is split, to bound memory."""
        whole, ending, rest = (self._rest + self._decoder.decode(data)).rpartition("\n")
        whole += ending
        self._rest = rest[rest.rstrip("\r").rfind("\r") + 1 :]
        if len(self._rest) > _LONGEST_UNFINISHED:
            whole, self._rest = f"{whole}{self._rest}\n", ""
        # Dropping the plain bytes first makes this test six times as quick.
        if whole.encode().translate(None, _PLAIN_BYTES).decode().isprintable():
            return whole
        return "\n".join(clean(line, colour=self._colour) for line in whole.split("\n"))

    def finish(self) -> str:
        """Return the last line if no newline ended it, and reset the splitter."""
        self._rest += self._decoder.decode(b"", final=True)
        line = self.unfinished + "\n" if self._rest else ""
        self._rest = ""
        return line
