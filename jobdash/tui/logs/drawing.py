"""A view as rows: its title rule, and its text or why there is none."""

import posixpath
import textwrap
from collections.abc import Callable

from jobdash.logs.reader import PEEK_SECONDS
from jobdash.model.job import Stream
from jobdash.model.text import one_line
from jobdash.model.units import format_size
from jobdash.tui.lines import Line, fit, joined, length, piece, shorten
from jobdash.tui.logs.view import View

KeyLabel = Callable[[str], str]

_SHORTEST_NAME = 12


def title(view: View, width: int, key: KeyLabel, *, rule: str, pinned: bool) -> Line:
    """Where room is short, the hint goes first, then the file's name."""
    attempts = len(view.attempts)
    ref = [piece(one_line(view.job.ref), "bold")]
    attempt = [piece(f"attempt {view.attempt + 1}/{attempts}", "cyan")] if attempts > 1 else []
    stream = []
    if view.port and view.stream is not Stream.STDOUT:
        stream = [piece("event log" if view.stream is Stream.EVENTS else "stderr", "yellow")]
    status = joined([_status(view), [piece("pinned", "cyan")] if pinned else []])
    message = [piece(one_line(view.message), "bold yellow")] if view.message else []
    log = view.port.log if view.port else None
    name = one_line(posixpath.basename(log.file.path)) if log and log.file else ""

    spare = width - 5 - length(joined([ref, attempt, stream, status, message])) - 2
    hint = [] if message else _hint(view, key)
    if spare - length(hint) - 2 < min(len(name), 2 * _SHORTEST_NAME):
        hint = []
    spare -= length(hint) + 2 if hint else 0
    file = shorten([piece(name)], spare) if name and spare >= min(len(name), _SHORTEST_NAME) else []
    words = shorten(joined([ref, attempt, stream, file, status, message, hint]), width - 4)
    rest = "─" * (width - 4 - length(words))
    return fit([piece("── ", rule), *words, piece(" " + rest, rule)], width)


def body(view: View, width: int, height: int) -> list[Line]:
    """Exactly `height` rows."""
    warning = _paragraph(view.error, width, "yellow")[: max(1, height // 3)] if view.error else []
    room = max(0, height - len(warning))
    rows = view.port.rows(width, room) if view.port else []
    if not rows and view.port and not view.port.is_elsewhere:
        rows = _paragraph(_why_empty(view), width, "dim")
    blank = [piece(" " * width)]
    return ((rows + [blank] * room)[:room] + warning)[:height]


def _status(view: View) -> Line:
    port = view.port
    if view.error:
        return [piece("stale", "bold yellow")]
    if port is None or not (port.log.file or port.log.absent):
        return []
    log = port.log
    if log.peeked is not None:
        return [piece(f"from the node, every {PEEK_SECONDS} s", "green")]
    if log.absent and log.absent.unreadable:
        return [piece("unreadable", "bold red")]
    if log.absent and log.file:
        return [piece("file is gone", "bold red")]
    if log.absent:
        return [piece("waiting" if view.job.active else "no log", "dim")]
    if port.following:
        return [piece("following", "green" if view.job.active else "dim")]
    share = 100 * min(port.top if port.is_elsewhere else port.bottom, log.size) // max(1, log.size)
    return [piece("paused", "bold yellow"), piece(f" {share}% of {format_size(log.size)}", "dim")]


def _hint(view: View, key: KeyLabel) -> Line:
    if view.stream is Stream.STDOUT and (size := view.sizes.get(Stream.STDERR)):
        return [piece(f"{key('log_stream')}: stderr has {format_size(size)}", "yellow")]
    if view.stream is Stream.STDERR and view.port and view.port.log.file:
        size = view.sizes.get(Stream.STDOUT)
        return [piece(f"stdout has {format_size(size)}" if size else "stdout is empty", "dim")]
    if len(view.attempts) > 1:
        return [piece(f"{key('log_earlier')} {key('log_later')}: other attempts", "dim")]
    return []


def _why_empty(view: View) -> str:
    assert view.port
    log = view.port.log
    if log.peeked is not None or (log.file and not log.absent):
        if size := view.sizes.get(Stream.STDERR):
            return f"This log is empty, but stderr has {format_size(size)}."
        return "Nothing has been written yet." if view.job.active else "The log is empty."
    return log.absent.reason if log.absent else ""


def _paragraph(text: str, width: int, style: str) -> list[Line]:
    lines = textwrap.wrap(one_line(text), max(1, width - 3))
    return [fit([piece("   " + line, style)], width) for line in lines]
