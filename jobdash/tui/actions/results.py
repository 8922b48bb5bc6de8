"""The keys that look at results: the ranking of jobs, their files, and a search of their logs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.fetch.plan import FetchPlan
from jobdash.features.files.folder import JobFolder
from jobdash.keymap import Keymap
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, Selection
from jobdash.model.text import plural
from jobdash.monitor.monitor import Monitor
from jobdash.present.labels import heading
from jobdash.tui.dialogs.metrics import Metrics
from jobdash.tui.dialogs.search import LogSearch
from jobdash.tui.files.browser import FileBrowser
from jobdash.tui.table.navigation import TableNavigation
from jobdash.tui.table.rows import Group, Row, jobs_of, task_number
from jobdash.tui.table.widget import JobTable
from jobdash.tui.workers import in_background, tell


class ResultActions:
    """Opens the metrics dialog, the file browser and the search of logs."""

    def __init__(
        self,
        monitor: Monitor,
        table: JobTable,
        keys: Keymap,
        navigation: TableNavigation,
        on_rows: Mapping[str, Callable[[Sequence[Row]], None]],
    ) -> None:
        """`on_rows` has the actions, by id, that the metrics dialog can apply to its jobs."""
        self._monitor, self._table, self._keys, self._navigation = monitor, table, keys, navigation
        self._on_rows = {**on_rows, "files": lambda rows: self._browse(rows[0])}

    def action_files(self) -> None:
        if row := self._table.current:
            self._browse(row)

    def action_metrics(self) -> None:
        if not (rows := self._rows_or_their_group()):
            return
        whole = {(r.cluster, r.id) for r in rows if isinstance(r, Group) and r.whole is r}
        refs = {job.ref for row in rows for job in jobs_of(row)}

        def jobs() -> dict[Cluster, list[Job]]:
            """Return the jobs' current data: more tasks may start while the dialog is open."""
            return {
                each: [j for j in each.jobs if (each.name, j.group) in whole or j.ref in refs]
                for each in map(self._monitor.cluster, {row.cluster for row in rows})
            }

        current = self._table.current
        start_at = current.ref if isinstance(current, Job) and not self._table.marks else None
        title = f"Metrics of {_describe(rows)}"
        Metrics(self._keys, title, jobs, self._on_rows, start_at).open(self._navigation.reveal)

    def action_search_logs(self) -> None:
        if not (rows := self._rows_or_their_group()):
            return
        jobs = (job for row in rows for job in sorted(jobs_of(row), key=task_number))
        by_name = group_by(jobs, lambda job: job.cluster)
        try:
            by_cluster = {self._monitor.cluster(name): some for name, some in by_name.items()}
        except JobdashError as error:
            tell(self._table, str(error), "warning")
            return
        title = f"Search the logs of {_describe(rows)}"
        LogSearch(self._keys, title, by_cluster).open(self._navigation.reveal)

    def _rows_or_their_group(self) -> list[Row]:
        """Return the marked rows, or else the cursor's row. A task stands for its whole group."""
        rows = self._table.targets()
        if rows and not self._table.marks and isinstance(task := rows[0], Job) and not task.stage:
            return [self._table.shown.top_rows.group_of(task) or task]
        return rows

    def _browse(self, row: Row) -> None:
        selection = Selection(row.cluster, row.shown_id, tuple(jobs_of(row)))
        try:
            folder = JobFolder(self._monitor.cluster(row.cluster), selection)
        except JobdashError as error:
            tell(self._table, str(error), "warning")
            return

        def fetch(plan: FetchPlan) -> None:
            in_background(self._table, partial(self._monitor.fetches.fetch, folder.cluster, plan))

        title = f"Files of {heading(row.cluster, row.shown_id, _own_words(row))}"
        FileBrowser(self._keys, title, folder, fetch).open()


def _describe(rows: Sequence[Row]) -> str:
    if rows[1:]:
        return plural(sum(row.count for row in rows), "job")
    return heading(rows[0].cluster, rows[0].shown_id, rows[0].name)


def _own_words(row: Row) -> str:
    return (row.label if isinstance(row, Job) else None) or row.name
