"""Drawing the log pane: one or more logs side by side, each under a title line."""

import posixpath
from collections.abc import Mapping

from jobdash.features.logs.pager import OpenLog
from jobdash.features.logs.reader import PEEK_SECONDS
from jobdash.model.job import Stream
from jobdash.model.text import one_line
from jobdash.model.units import format_size
from jobdash.tui.logs.log_view import LogView
from jobdash.tui.widgets.line_widget import (
    Line,
    LineWidget,
    fit,
    joined,
    length,
    paragraph,
    piece,
    shorten,
)

NARROWEST = 26

_SHORTEST_NAME = 12
_STREAMS = {Stream.STDOUT: "", Stream.STDERR: "stderr", Stream.EVENTS: "event log"}
_DROP_ORDER = ("place", "hint", "pinned", "file", "status")


class Canvas(LineWidget):
    """Draws the log views in columns of equal width."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__()
        self.views: list[LogView] = []
        """The pinned views, followed by the view that follows the table's cursor."""
        self.active: LogView | None = None
        """The view that the keys act on."""
        self._labels = labels

    def view_at(self, x: int) -> LogView:
        return self.views[min(x * len(self.views) // max(1, self.size.width), len(self.views) - 1)]

    def draw(self, width: int, height: int) -> list[Line]:
        count = len(self.views)
        if not count:
            return [[piece("── no job ".ljust(width, "─"), "dim")]]
        share, extra = divmod(max(count, width - count + 1), count)
        has_focus = self.screen.focused in self.ancestors
        rows: list[Line] = []
        for position, view in enumerate(self.views):
            own = share + 1 if position < extra else share
            highlighted = view is self.active and (has_focus or count > 1)
            style = ("bold blue" if has_focus else "") if highlighted else "dim"
            title = _title(view, own, self._labels, style)
            column = [title, *_body(view, own, height - 1, self._labels)]
            if position < count - 1:
                column = [
                    [*fit(row, own), piece("│" if y else "┬", "dim")]
                    for y, row in enumerate(column)
                ]
            rows = [row + more for row, more in zip(rows, column, strict=True)] if rows else column
        return rows


def _title(view: LogView, width: int, labels: Mapping[str, str], rule: str) -> Line:
    """Draw a view's title, leaving out parts until it fits. `rule` is the dashes' style."""
    attempts, port = len(view.attempts), view.port
    stream = _STREAMS[view.stream] if port else ""
    name = posixpath.basename(port.log.file.path) if port and port.log.file else ""
    parts = {
        "job": _words(view.job.shown_ref if view.is_log else "", "bold"),
        "attempt": _words(f"attempt {view.attempt + 1}/{attempts}" if attempts > 1 else "", "cyan"),
        "stream": _words(stream, "yellow"),
        "file": shorten(_words(name), max(_SHORTEST_NAME, width // 3)),
        "status": _words(*_status(view)),
        "place": _place(view),
        "pinned": _words("pinned" if view.pinned else "", "cyan"),
        "message": _words(view.message, "bold yellow"),
        "hint": [] if view.message else _hint(view, labels),
    }
    for part in _DROP_ORDER:
        if length(joined(parts.values())) > width - 4:
            del parts[part]
    words = shorten(joined(parts.values()), width - 4)
    rest = "─" * (width - 4 - length(words))
    return fit([piece("── ", rule), *words, piece(" " + rest, rule)], width)


def _body(view: LogView, width: int, height: int, labels: Mapping[str, str]) -> list[Line]:
    """Draw the log's text, then any error from reading it, as exactly `height` rows."""
    warning = paragraph(view.error, width, "yellow")[: max(1, height // 3)] if view.error else []
    room = max(0, height - len(warning))
    rows = view.port.rows(width, room) if view.port else []
    if not rows and view.port and not view.port.is_elsewhere:
        rows = paragraph(_why_empty(view, view.port.log, labels), width, "dim")
    return ((rows + [[]] * room)[:room] + warning)[:height]


def _status(view: LogView) -> tuple[str, str]:
    """Return (text, style) for the status in the title, such as "stale" or "file is gone"."""
    port = view.port
    if view.error:
        return "stale", "bold yellow"
    if port is None or not (port.log.file or port.log.absent):
        return "", ""
    log = port.log
    if log.peeked is not None:
        return f"from the node, every {PEEK_SECONDS} s", "green"
    if log.absent and log.absent.unreadable:
        return "unreadable", "bold red"
    if log.absent and log.file:
        return "file is gone", "bold red"
    if log.absent:
        return "waiting" if view.job.active else "no log", "dim"
    if not (view.is_log or (port.following and view.job.active)):
        return "", ""
    if port.following:
        return "following", "green" if view.job.active else "dim"
    return "paused", "bold yellow"


def _place(view: LogView) -> Line:
    port = view.port
    if port is None or port.following or not port.log.size:
        return []
    size = port.log.size
    share = 100 * min(port.top if port.is_elsewhere else port.bottom, size) // size
    return _words(f"{share}% of {format_size(size)}", "dim")


def _hint(view: LogView, labels: Mapping[str, str]) -> Line:
    if view.stream is Stream.STDOUT and (size := view.stderr_size):
        return [piece(f"{labels['log_stream']}: stderr has {format_size(size)}", "yellow")]
    if view.stream is Stream.STDERR and view.port and view.port.log.file:
        size = view.port.log.other_sizes.get(Stream.STDOUT, 0)
        return [piece(f"stdout has {format_size(size)}" if size else "stdout is empty", "dim")]
    if len(view.attempts) > 1:
        return [piece(f"{labels['log_earlier']} {labels['log_later']}: other attempts", "dim")]
    return []


def _why_empty(view: LogView, log: OpenLog, labels: Mapping[str, str]) -> str:
    if log.peeked is not None or (log.file and not log.absent):
        if not view.is_log:
            return "The file is empty."
        if view.stderr_size:
            return f"This log is empty, but stderr has {format_size(view.stderr_size)}."
        return "Nothing has been written yet." if view.job.active else "The log is empty."
    if log.absent and log.source.peek and not log.has_peeked:
        return (
            f"The log is on the job's machine. Asking for it shortly; {labels['refresh']} asks now."
        )
    return log.absent.reason if log.absent else ""


def _words(text: str, style: str = "") -> Line:
    return [piece(one_line(text), style)] if text else []
