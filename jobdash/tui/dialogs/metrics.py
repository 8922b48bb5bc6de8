"""The dialog that ranks jobs by a metric in their logs, and plots it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from rich.cells import cell_len
from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError, UsageError
from jobdash.features.logs.layout import NO_METRICS, ranking_table, tell_apart
from jobdash.features.logs.names import COUNTERS, direction
from jobdash.features.logs.ranking import Ranking, rank
from jobdash.features.logs.sampling import JobMetrics
from jobdash.keymap import Keymap
from jobdash.model.job import Job
from jobdash.model.text import one_line
from jobdash.present.columns import plain, render_columns
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.widgets.line_widget import Line, LineWidget, fit, piece, pieces
from jobdash.tui.widgets.plot import Curve, plot
from jobdash.tui.workers import in_background, tell

_TALL = 30
_MOST_CURVES = _MOST_METRICS = 8
_LEADING_COLUMNS = 5
_SECONDS_BETWEEN_READS = 10
_JOBS_PER_SECOND = 2  # So a large group is read again less often.
_MOVES = {"up": -1, "down": 1, "page_up": -10, "page_down": 10, "top": -(10**6), "bottom": 10**6}
_ACTIONS = (*_MOVES, "left", "right", "mark", "mark_all", "refresh", "metrics", "quit", "back")
_BEST_KEY = "b"
_LONGEST_LEGEND = 30


class _Chart(LineWidget, can_focus=True):
    def __init__(self, start_at: str | None) -> None:
        """`start_at` is the ref of the job that the cursor starts on, if not the best."""
        super().__init__()
        self.ranking, self.cursor, self.message = Ranking(), 0, "Reading the logs…"
        self.marked: set[str] = set()
        self._start_at = start_at
        self._table: tuple[int, list[Text]] | None = None
        """The ranking's lines, and the width that they were laid out for."""

    def show(self, ranking: Ranking) -> None:
        """Show a new ranking. The cursor moves with its job, unless it is on the first row."""
        was = self.ranking.rows[self.cursor].job.ref if self.cursor else self._start_at
        self.cursor = next((at for at, row in enumerate(ranking.rows) if row.job.ref == was), 0)
        self.ranking, self.message = ranking, ""
        if not ranking.by:
            self.message = " ".join(ranking.notes) or NO_METRICS
        self._table = self._start_at = None
        self.redraw()

    def on_unmount(self) -> None:
        self.ranking = Ranking()

    def move(self, rows: int) -> None:
        self.cursor = max(0, min(len(self.ranking.rows) - 1, self.cursor + rows))
        self.redraw()

    def toggle_marks(self, rows: Sequence[JobMetrics]) -> None:
        refs = {row.job.ref for row in rows}
        self.marked = self.marked - refs if refs <= self.marked else self.marked | refs
        self.redraw()

    def _lines(self, width: int) -> list[Text]:
        """Lay out the ranking with the columns that fit whole, as a cut number misleads."""
        if self._table is None or self._table[0] != width:
            titles, rows = ranking_table(self.ranking, _MOST_METRICS)
            widths = (
                max(cell_len(plain(c)) for c in each) + 2
                for each in zip(titles, *rows, strict=True)
            )
            count = max(_LEADING_COLUMNS, sum(edge <= width + 1 for edge in accumulate(widths)))
            table = render_columns(titles[:count], [row[:count] for row in rows])
            self._table = width, list(table.split())
        return self._table[1]

    def draw(self, width: int, height: int) -> list[Line]:
        rows, by = self.ranking.rows, self.ranking.by
        if self.message or not by:
            return [[piece(f" {self.message}", "dim")]]
        room = min(len(rows), max(3, height - 9) if height < _TALL else height // 2)
        top = max(0, min(self.cursor - room // 2, len(rows) - room))
        titles, *table = self._lines(width)
        lines = [fit([piece(" "), *pieces(titles)], width)]
        for row, text in zip(rows[top : top + room], table[top:], strict=False):
            mark = piece("*" if row.job.ref in self.marked else " ", "bold magenta")
            lines.append(fit([mark, *pieces(text)], width))
        if len(rows) > 1:
            lines[1 + self.cursor - top] = self.under_cursor(lines[1 + self.cursor - top])
        chosen, total = rows[self.cursor], len(rows)
        caption = [piece(f" {by}", "bold"), piece(f"  ━ {_legend(chosen)}", "cyan")]
        if self.cursor and self.ranking.best:
            caption.append(piece(f"  ━ best: {_legend(rows[0])}", "green"))
        notes = {
            f"{len(self.marked):,} marked": self.marked,
            f"{self.cursor + 1:,} of {total:,}": total > 1,
            "from samples of the log": chosen.sampled,
        }
        caption += [piece(f" · {note}", "dim") for note, holds in notes.items() if holds]
        lines += ([piece(f" {note}", "yellow")] for note in self.ranking.notes)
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
        if not styled:
            return [], None
        lead = styled[-1][0]
        axis = next((name for name in COUNTERS if name != by and lead.steps(by, name)), None)
        curves = []
        for row, style in styled:
            points = row.series[by]
            if xs := row.steps(by, axis) if axis else [point.offset for point in points]:
                pairs = [(x, point.value) for x, point in zip(xs, points, strict=True)]
                curves.append(Curve(pairs, style, row is lead or row is best))
        return curves, axis


def _legend(row: JobMetrics) -> str:
    return tell_apart(row.job)[:_LONGEST_LEGEND] or one_line(row.job.shown_ref)


class Metrics(Dialog[Job]):
    """Shows jobs ranked by a metric, kept up to date. Its result is the job that the user picks."""

    def __init__(
        self,
        keymap: Keymap,
        title: str,
        jobs: Callable[[], Mapping[Cluster, Sequence[Job]]],
        on_jobs: Mapping[str, Callable[[Sequence[Job]], None]],
        start_at: str | None,
    ) -> None:
        """`on_jobs` has the actions, by id, that apply to the marked jobs or the cursor's."""
        self._active_keys, self._jobs, self._on_jobs = keymap, jobs, on_jobs
        self._chart = _Chart(start_at)
        super().__init__(title, [self._chart], {}, classes="page full whole")
        self.hold_keys()

    def choices(self) -> Mapping[str, str]:
        ranking, key = self._chart.ranking, self._active_keys.short_key
        may_cancel = "cancel" in self._active_keys.labels and any(
            r.job.active for r in ranking.rows
        )
        return {
            "←→": "figure",
            _BEST_KEY: "by latest" if ranking.uses_best_values else "by best",
            key("files"): "files",
            key("mark"): "mark",
            **({key("cancel"): "cancel"} if may_cancel else {}),
            key("fetch"): "fetch",
            "enter": "go to job",
            "escape": "close",
        }

    def on_mount(self) -> None:
        in_background(self, self._follow, replacing="load")

    def take(self, key: str) -> bool:
        action = self._active_keys.action_of(key, (*_ACTIONS, *self._on_jobs))
        if action == "refresh":
            self.on_mount()
        elif action in ("metrics", "quit", "back"):
            self.answer(None)
        elif self._chart.message or not self._take_on_ranking(key, action):
            return super().take(key)
        return True

    def _take_on_ranking(self, key: str, action: str | None) -> bool:
        chart = self._chart
        ranking, current = chart.ranking, chart.ranking.rows[chart.cursor]
        if key == "enter":
            self.answer(current.job)
        elif action in _MOVES:
            chart.move(_MOVES[action])
        elif action in ("left", "right"):
            at = ranking.names.index(ranking.by or "") + (1 if action == "right" else -1)
            self._show(ranking, ranking.names[at % len(ranking.names)])
        elif action == "mark":
            chart.toggle_marks([current])
            chart.move(1)
        elif action == "mark_all":
            chart.toggle_marks(ranking.rows)
        elif action and action in self._on_jobs:
            marked = [row.job for row in ranking.rows if row.job.ref in chart.marked]
            self._on_jobs[action](marked if marked and action != "files" else [current.job])
        elif key == _BEST_KEY:
            try:
                chart.show(ranking.sorted_by(None, best_values=not ranking.uses_best_values))
            except UsageError as error:
                tell(self, str(error), "warning")
            self.keys.redraw()
        else:
            return False
        return True

    def _show(self, ranking: Ranking, by: str | None) -> None:
        """Show a ranking by this metric if it has it, and by best values if they are in use."""
        ranking = ranking.sorted_by(by if by in ranking.names else None)
        if self._chart.ranking.uses_best_values and direction(ranking.by or ""):
            ranking = ranking.sorted_by(None, best_values=True)
        self._chart.show(ranking)
        self.keys.redraw()

    async def _follow(self) -> None:
        while True:
            try:
                jobs = self._jobs()
                self._show(await rank(jobs), self._chart.ranking.by)
                self.release_keys()
                if not any(job.active for some in jobs.values() for job in some):
                    return
                count = sum(map(len, jobs.values()))
                seconds = max(_SECONDS_BETWEEN_READS, count / _JOBS_PER_SECOND)
                await self._watch_states(list(jobs), seconds)
            except JobdashError as error:
                self._chart.message = one_line(str(error))
                self._chart.redraw()
                self.release_keys()
                await asyncio.sleep(_SECONDS_BETWEEN_READS)

    async def _watch_states(self, clusters: Sequence[Cluster], seconds: float) -> None:
        """Wait, and meanwhile show the jobs' new states, so that a failed one is not left best."""
        seen: dict[Cluster, object] = {}
        for _ in range(round(seconds)):
            await asyncio.sleep(1)
            if all(cluster.jobs is seen.get(cluster) for cluster in clusters):
                continue  # No poll has changed anything.
            seen = {cluster: cluster.jobs for cluster in clusters}
            ranking = self._chart.ranking
            jobs = {job.ref: job for some in self._jobs().values() for job in some}
            if any(jobs.get(r.job.ref, r.job).state is not r.job.state for r in ranking.rows):
                self._show(ranking.with_jobs(jobs), ranking.by)
