"""Printing jobs' logs to the standard streams."""

import sys
from typing import TextIO

from jobdash.cli.common.runtime import out, warn
from jobdash.features.logs.tail import Printer


def log_printer() -> Printer:
    """Return a printer of jobs' logs to this command's stdout and stderr."""
    is_terminal = sys.stdout.isatty() and not out.is_dumb_terminal
    return Printer(
        lambda text: _write(sys.stdout, text),
        warn,
        is_terminal=is_terminal,
        colour=is_terminal and not out.no_color,
        write_stderr=lambda text: _write(sys.stderr, text),
    )


def _write(stream: TextIO, text: str) -> None:
    stream.buffer.write(text.encode(stream.encoding, "replace"))
    stream.buffer.flush()
