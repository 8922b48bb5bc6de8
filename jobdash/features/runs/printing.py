"""Printing a run's values one by one, so that they need not fit in memory together."""

import codecs
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import IO

from jobdash.features.runs.results import Output, Value
from jobdash.model.text import printable

_BLOCK_BYTES = 2**20


class ValuePrinter:
    """Prints values in one of three forms, and notes what a deletion of the run must know."""

    def __init__(self) -> None:
        self.printed: list[Value] = []
        """The values so far, each without its content."""
        self.is_whole = True
        """False if text had to be changed for the terminal."""

    def to_pipe(self, values: Iterable[Value | Output], write: Callable[[bytes], object]) -> None:
        """Write each value on a line. A command's output goes as it is, whatever bytes it holds."""
        for value in values:
            if isinstance(value, Output):
                for block in self._blocks(value):
                    write(block)
            else:
                write(json.dumps(self._plain(value), ensure_ascii=False).encode(errors="replace"))
            write(b"\n")

    def to_terminal(self, values: Iterable[Value | Output], write: Callable[[str], object]) -> None:
        """Write each value on a line, without the codes that a terminal would obey."""
        for value in values:
            if isinstance(value, Output):
                text = str(self._plain(value.read()))
            else:
                text = json.dumps(self._plain(value), ensure_ascii=False)
            write((shown := printable(text)) + "\n")
            self.is_whole &= shown == text.expandtabs()

    def as_json(
        self, values: Iterable[Value | Output], write: Callable[[str], object], *, indent: bool
    ) -> None:
        """Write the values as one JSON list."""
        start, between, end = ("[\n  ", ",\n  ", "\n]") if indent else ("[", ", ", "]")
        for value in values:
            write(between if self.printed else start)
            if isinstance(value, Output):
                write('"')
                for text in codecs.iterdecode(self._blocks(value), "utf-8", "replace"):
                    write(json.dumps(text)[1:-1])
                write('"')
            else:
                text = json.dumps(self._plain(value), indent=2 if indent else None)
                write(text.replace("\n", "\n  "))
        write(f"{end}\n" if self.printed else "[]\n")

    def _plain(self, value: Value) -> object:
        self.printed.append(replace(value, plain=None))
        return value.plain

    def _blocks(self, output: Output) -> Iterator[bytes]:
        """Yield a command's output without the newlines at its end."""
        is_binary = not _is_text(output.file)
        self.printed.append(Value(output.number, True, inexact=is_binary, is_binary=is_binary))
        newlines = 0
        for block in _from_start(output.file):
            if kept := block.rstrip(b"\n"):
                yield b"\n" * newlines + kept
                newlines = 0
            newlines += len(block) - len(kept)


def _is_text(file: IO[bytes]) -> bool:
    try:
        for _ in codecs.iterdecode(_from_start(file), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _from_start(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        yield block
