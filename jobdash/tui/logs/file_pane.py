"""The log's pager, for any text file on a cluster."""

from collections.abc import Callable

from jobdash.cluster.cluster import Cluster
from jobdash.features.logs.reader import Chunk, source_at
from jobdash.features.logs.search import Query
from jobdash.model.job import Job, Stream
from jobdash.tui.logs.log_view import LogView
from jobdash.tui.logs.pane import LogPane
from jobdash.tui.logs.viewport import Viewport

_GROWING_SECONDS = 60
_LONGEST_HIGHLIGHT = 200


class _FileView(LogView):
    """Shows one file. It stays at the file's start until the file grows, and then follows it."""

    is_log = False

    def __init__(self, cluster: Cluster, job: Job, path: str, redraw: Callable[[], None]) -> None:
        super().__init__(cluster, (job,), redraw)
        self.sources = {Stream.STDOUT: source_at(path)}
        self._size_at_start: int | None = None
        """The file's size when it was opened at its start."""

    def open(self) -> Viewport:
        self._open(Stream.STDOUT)
        assert self.port
        return self.port

    def open_at_start(self, start: Chunk) -> None:
        port = self.open()
        port.log.move_to_chunk(start)
        if not (self.job.active and self.cluster.now() - start.file.modified < _GROWING_SECONDS):
            port.go_to(0)
            self._size_at_start = start.file.size

    async def _find_sources(self) -> None:
        """Do nothing: the file's path is known."""

    async def _read(self) -> bool:
        needs_more = await super()._read()
        if (port := self.port) and self._size_at_start not in (None, port.log.size):
            self._size_at_start = None
            if not (port.top or port.query):  # The user has not gone anywhere else.
                port.follow()
                return True
        return needs_more


class FilePane(LogPane):
    """Shows one text file of a job, with the log's keys."""

    def show_start(self, cluster: Cluster, job: Job, start: Chunk) -> None:
        """Show a file whose first bytes have been read."""
        view = _FileView(cluster, job, start.file.path, self._canvas.redraw)
        view.open_at_start(start)
        self._replace_view(view)

    def show_line(self, cluster: Cluster, job: Job, path: str, offset: int, line: str) -> None:
        """Show a file at the line that starts at `offset`, and highlight it."""
        view = _FileView(cluster, job, path, self._canvas.redraw)
        port = view.open()
        port.query = Query.literal(line[:_LONGEST_HIGHLIGHT]) if line else None
        port.go_to(offset, is_match=True)
        self._replace_view(view)

    def action_log_pin(self) -> None:
        if view := self._view:
            view.say("only logs can be pinned")

    def _replace_view(self, view: LogView) -> None:
        for old in self._canvas.views:
            self.workers.cancel_group(self, f"read {id(old)}")
        self._canvas.views.clear()
        self._add(view)
        self._canvas.redraw()
