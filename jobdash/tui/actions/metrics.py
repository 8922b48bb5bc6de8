"""Opening the metrics dialog for the marked jobs, or else for the row under the cursor."""

from jobdash.errors import UsageError
from jobdash.features.logs.reader import logs_of
from jobdash.keymap import Keymap
from jobdash.model.job import Job
from jobdash.model.text import plural
from jobdash.monitor.monitor import Monitor
from jobdash.present.labels import heading
from jobdash.tui.dialogs.metrics import Metrics
from jobdash.tui.table.navigation import TableNavigation
from jobdash.tui.table.rows import Group
from jobdash.tui.table.widget import JobTable
from jobdash.tui.workers import in_background


class MetricsAction:
    """Handles the key that opens the metrics dialog."""

    def __init__(
        self, monitor: Monitor, table: JobTable, keys: Keymap, navigation: TableNavigation
    ) -> None:
        self._monitor, self._table, self._keys, self._navigation = monitor, table, keys, navigation

    def action_metrics(self) -> None:
        in_background(self._table, self._open)

    async def _open(self) -> None:
        if not (rows := self._table.targets()):
            return
        name = rows[0].cluster
        if any(row.cluster != name for row in rows):
            raise UsageError("Only jobs of one cluster can be ranked together. Mark fewer.")
        whole = {row.id for row in rows if isinstance(row, Group) and row.whole is row}
        parts = (row.jobs if isinstance(row, Group) else [row] for row in rows)
        ids = {job.id for jobs in parts for job in jobs}

        def jobs() -> list[Job]:
            """Return the jobs' current data: more tasks may start while the dialog is open."""
            return [
                job for job in self._monitor.views[name].jobs if job.id in ids or job.group in whole
            ]

        what = (
            plural(len(ids), "job") if rows[1:] else heading(name, rows[0].shown_id, rows[0].name)
        )
        logs = logs_of(self._monitor.cluster(name))
        Metrics(self._keys, f"Metrics of {what}", logs, jobs).open(self._navigation.reveal)
