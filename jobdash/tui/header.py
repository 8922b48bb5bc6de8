"""The top of the screen: each cluster's health, job totals, maintenance, news and errors."""

import textwrap
import time
from collections.abc import Mapping

from jobdash.config.models import LOCAL
from jobdash.features.notify.events import ClusterView
from jobdash.features.notify.news import news_headline
from jobdash.keymap import Keymap
from jobdash.model.grouping import group_by
from jobdash.model.job import State
from jobdash.model.text import one_line
from jobdash.model.units import format_duration
from jobdash.monitor.monitor import Monitor
from jobdash.present.labels import COLOURS, GLYPHS
from jobdash.tui.table.columns import short_names
from jobdash.tui.table.widget import NEW_SIGN, JobTable
from jobdash.tui.widgets.line_widget import Line, LineWidget, joined, length, piece, pieces, spread

_TOTALLED = (State.RUNNING, State.PENDING, State.HELD, State.SUSPENDED, State.FAILED)
_ERROR_LINES = 4


class Header(LineWidget):
    """The header. It is one line high, and grows to report newly ended jobs and errors.

    `banner` is text that always stays below it, as the demo's instructions do.
    """

    def __init__(self, monitor: Monitor, table: JobTable, keys: Keymap, banner: str) -> None:
        super().__init__()
        self._clusters, self._undelivered = monitor.views, monitor.undelivered
        self._maintenance = monitor.maintenance
        self._table, self._keys, self._banner = table, keys, banner

    def redraw(self) -> None:
        height = 1 + len(self._further_lines(self.size.width or self.app.size.width))
        if height != self.size.height:
            self.styles.height = height
        super().redraw()

    def on_resize(self) -> None:
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        for brevity in range(7):  # Each level leaves out or shortens more, until the line fits.
            left, right = self._health(brevity), self._totals(brevity)
            if length(left + right) + 2 <= width:
                break
        return [spread(left, right, width), *self._further_lines(width)]

    def _further_lines(self, width: int) -> list[Line]:
        banner = [
            [piece(f" {line}", "cyan")]
            for sentence in self._banner.splitlines()
            for line in textwrap.wrap(sentence, max(20, width - 1))
        ]
        return [*banner, *self._maintenance_lines(), *self._news_and_errors(width)]

    def _maintenance_lines(self) -> list[Line]:
        lines = []
        for name, each in self._maintenance.items():
            now = time.time() + self._clusters[name].clock_offset
            if each.end > now:
                lines.append([piece(one_line(f" ! {name}: {each.describe(now)}"), "yellow")])
        return lines

    def _news_and_errors(self, width: int) -> list[Line]:
        headline = news_headline([view.unseen for view in self._clusters.values()])
        if headline is None:
            return self._errors(width)
        news = [piece(NEW_SIGN, "bold yellow"), piece(" "), *pieces(headline)]
        hint = [piece(self._keys.labels["news"], "bold blue"), piece(" shows them ", "dim")]
        fits = length(news + hint) + 3 <= width
        return [spread([piece(" "), *news], hint if fits else [], width), *self._errors(width)]

    def _health(self, brevity: int) -> Line:
        views = clusters_in_use(self._clusters)
        short = short_names([view.name for view in views])
        parts = [[piece("jobdash", "bold blue")] if brevity < 3 else []]
        if self._keys.read_only:
            parts.append([piece("read-only", "reverse")])
        for view in views:
            name = one_line(short[view.name] if brevity >= 5 else view.name)
            kind = view.kind if brevity < 1 and view.kind != view.name else None
            age = _age(view, brevity) if brevity < 6 or view.stale else None
            notes = " ".join(filter(None, (kind, age)))
            words = [_status_sign(view), [piece(name)], [piece(notes, "dim")] if notes else []]
            parts.append(joined(words, " "))
        return [piece(" "), *joined(parts)]

    def _totals(self, brevity: int) -> Line:
        totals, counts = [], self._table.shown.top_rows.counts
        dismissed = sum(view.dismissed_failures for view in self._clusters.values())
        for state in _TOTALLED:
            if (count := counts[state] - (dismissed if state is State.FAILED else 0)) > 0:
                in_words = brevity < 4 or (state is State.FAILED and brevity < 6)
                text = f"{count:,} {state}" if in_words else f"{GLYPHS[state]} {count:,}"
                totals.append([piece(text, COLOURS[state])])
        return [*joined(totals), piece(" ")]

    def _errors(self, width: int) -> list[Line]:
        """Draw cluster errors and notification errors. Clusters with the same error share it."""
        errors = {name: view.error for name, view in self._clusters.items() if view.error}
        failing = group_by(errors, errors.get) | {e: ["notify"] for e in self._undelivered.values()}
        return [
            [piece(line, "red")]
            for error, names in failing.items()
            for line in textwrap.wrap(
                one_line(f"{', '.join(names)}: {error}"),
                max(20, width - 1),
                initial_indent=" ✗ ",
                subsequent_indent="   ",
                max_lines=max(1, _ERROR_LINES // len(failing)),
                placeholder="…",
            )
        ][: 2 * _ERROR_LINES]


def clusters_in_use(clusters: Mapping[str, ClusterView]) -> list[ClusterView]:
    """Return the clusters to show. `local` is left out if it has no jobs and others exist."""
    views = list(clusters.values())
    return [view for view in views if view.jobs or view.name != LOCAL] or views


def _status_sign(view: ClusterView) -> Line:
    if view.polling:
        return [piece("◌", "red" if view.error else "cyan")]
    if view.error:
        return [piece("✗", "bold red")]
    return [piece("○", "yellow") if view.stale else piece("●", "green")]


def _age(view: ClusterView, brevity: int) -> str | None:
    if view.polled_at is None:
        return None if view.error else "connecting…"
    seconds = max(0, time.time() - view.polled_at)
    age = format_duration(seconds if seconds < 60 else seconds // 60 * 60).rjust(3)
    return ("stale " if view.stale else "") + age + (" ago" if brevity < 2 else "")
