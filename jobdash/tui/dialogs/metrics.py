"""The dialog that ranks jobs by a metric in their logs, and plots it."""

import asyncio
from collections.abc import Callable, Sequence

from rich.text import Text

from jobdash.errors import JobdashError
from jobdash.features.logs.layout import NO_METRICS, ranking_table
from jobdash.features.logs.metrics import COUNTERS
from jobdash.features.logs.ranking import Ranking, rank
from jobdash.features.logs.reader import LogReader
from jobdash.features.logs.sampling import JobMetrics
from jobdash.keymap import Keymap
from jobdash.model.job import Job
from jobdash.model.text import one_line
from jobdash.present.columns import render_columns
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.widgets.line_widget import Line, LineWidget, fit, piece, pieces
from jobdash.tui.widgets.plot import Curve, plot
from jobdash.tui.workers import in_background

_TALL = 30
_MOST_CURVES = 8
_SECONDS_BETWEEN_READS = 10
_JOBS_PER_SECOND = 2  # So a large group is read again less often.
_MOVES = {"up": -1, "down": 1, "page_up": -10, "page_down": 10, "top": -(10**6), "bottom": 10**6}


class _Chart(LineWidget, can_focus=True):
    DEFAULT_CSS = "_Chart { height: 1fr; }"

    def __init__(self) -> None:
        super().__init__()
        self.ranking, self.cursor, self.message = Ranking((), (), None), 0, "Reading the logs…"
        self._table: list[Text] = []

    def show(self, ranking: Ranking) -> None:
        """Show a new ranking. The cursor moves with its job, unless it is on the first row."""
        was = self.ranking.rows[self.cursor].job.id if self.cursor else None
        self.cursor = next((at for at, row in enumerate(ranking.rows) if row.job.id == was), 0)
        self.ranking, self.message = ranking, "" if ranking.by else NO_METRICS
        self._table = list(render_columns(*ranking_table(ranking, 8)).split())
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        rows, by = self.ranking.rows, self.ranking.by
        if self.message or not by:
            return [[piece(f" {self.message}", "dim")]]
        room = min(len(rows), max(3, height - 9) if height < _TALL else height // 2)
        top = max(0, min(self.cursor - room // 2, len(rows) - room))
        titles, *table = (self._table[0], *self._table[1 + top : 1 + top + room])
        lines = [fit([piece(" "), *pieces(text)], width) for text in (titles, *table)]
        if len(rows) > 1:
            lines[1 + self.cursor - top] = self.under_cursor(lines[1 + self.cursor - top])
        chosen, total = rows[self.cursor], len(rows) + self.ranking.unread
        caption = [piece(f" {by} ", "bold"), piece(one_line(chosen.job.shown_ref), "cyan")]
        if self.cursor and self.ranking.best:
            caption.append(piece(f" {one_line(rows[0].job.shown_ref)}", "green"))
        notes = {
            f"{self.cursor + 1:,} of {total:,}": total > 1,
            f"the first {len(rows):,} were read": self.ranking.unread,
            "from samples of the log": chosen.sampled,
        }
        caption += [piece(f" · {note}", "dim") for note, holds in notes.items() if holds]
        return [
            *lines,
            caption,
            *plot(*self._curves(chosen, by, height >= _TALL), width - 1, height - len(lines) - 1),
        ]

    def _curves(self, chosen: JobMetrics, by: str, roomy: bool) -> tuple[list[Curve], str | None]:
        best, others = self.ranking.best, self.ranking.rows[:_MOST_CURVES] if roomy else ()
        styled = [(row, "dim") for row in others if row is not chosen and row is not best]
        styled += [(best, "green")] if best else []
        styled = [(row, style) for row, style in (*styled, (chosen, "cyan")) if by in row.series]
        lead = styled[-1][0]
        axis = next((name for name in COUNTERS if name != by and lead.steps(by, name)), None)
        curves = []
        for row, style in styled:
            points = row.series[by]
            if xs := row.steps(by, axis) if axis else [point.offset for point in points]:
                pairs = [(x, point.value) for x, point in zip(xs, points, strict=True)]
                curves.append(Curve(pairs, style, row is lead or row is best))
        return curves, axis


class Metrics(Dialog[Job]):
    """Shows jobs ranked by a metric, kept up to date. Its result is the job that the user picks."""

    DEFAULT_CSS = "Metrics.page.full.chart #frame { width: 100% !important; height: 100%; }"

    def __init__(
        self, keymap: Keymap, title: str, logs: LogReader, jobs: Callable[[], Sequence[Job]]
    ) -> None:
        self._logs, self._jobs, self._chart = logs, jobs, _Chart()
        ids = (*_MOVES, "left", "right", "refresh", "metrics", "quit", "back")
        self._actions = {key: id for id in ids for key in keymap.keys[id]}
        choices = {"↑↓": "job", "←→": "figure", "enter": "go to job", "escape": "close"}
        super().__init__(title, [self._chart], choices, classes="page full chart")

    def on_mount(self) -> None:
        in_background(self, self._follow, replacing="load")

    def take(self, key: str) -> bool:
        action, chart = self._actions.get(key), self._chart
        rows, names, by = chart.ranking.rows, chart.ranking.names, chart.ranking.by
        if action == "refresh":
            self.on_mount()
        elif by and key == "enter":
            self.answer(rows[chart.cursor].job)
        elif by and action in _MOVES:
            chart.cursor = max(0, min(len(rows) - 1, chart.cursor + _MOVES[action]))
            chart.redraw()
        elif by and action in ("left", "right"):
            at = names.index(by) + (1 if action == "right" else -1)
            chart.show(chart.ranking.sorted_by(names[at % len(names)]))
        else:
            return super().take("escape" if action in ("metrics", "quit", "back") else key)
        return True

    async def _follow(self) -> None:
        while True:
            jobs = self._jobs()
            try:
                ranking = await rank(self._logs, jobs)
            except JobdashError as error:
                self._chart.message = one_line(str(error))
                self._chart.redraw()
            else:
                by = self._chart.ranking.by
                self._chart.show(ranking.sorted_by(by if by in ranking.names else None))
                if not any(job.active for job in jobs):
                    return
            await asyncio.sleep(max(_SECONDS_BETWEEN_READS, len(jobs) / _JOBS_PER_SECOND))
