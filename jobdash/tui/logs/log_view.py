"""One job's log on screen: choosing the attempt and stream, reading it as it grows, searching."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.logs.pager import SCREEN_BYTES, OpenLog
from jobdash.features.logs.reader import logs_of
from jobdash.features.logs.search import ERRORS, Query
from jobdash.features.why.findings import find_causes
from jobdash.model.job import Job, LogSource, Stream
from jobdash.tui.logs.viewport import Viewport

_ACTIVE_SECONDS = 0.4
_ENDED_SECONDS = 3
_BETWEEN_READS_SECONDS = 0.03
# A cursor that only passes over a job must not cost a scheduler command.
_REST_BEFORE_PEEK_SECONDS = 1.5
_MESSAGE_SECONDS = 6
# Megabytes of progress bar make one line, so filling a screen needs a limit for each key.
_FILL_BYTES = 2**24


class LogView:
    """One column of the log pane. It calls `on_change` whenever it needs to be redrawn."""

    is_log = True

    def __init__(
        self, cluster: Cluster, attempts: tuple[Job, ...], on_change: Callable[[], None]
    ) -> None:
        self.cluster = cluster
        self.pinned = False
        self.attempts = attempts
        self.attempt = len(attempts) - 1
        self.stream = Stream.STDOUT
        self.chosen_stream: Stream | None = None
        """The stream that the user picked. None: stdout, unless empty or the error is in stderr."""
        self.sources: dict[Stream, LogSource] = {}
        """Where to read stdout, and each other stream that the job has in a separate file."""
        self.wrap = True
        self.port: Viewport | None = None
        self.error: str | None = None
        self._on_change = on_change
        self._message, self._message_until = "", 0.0
        self._sources_of: Job | None = None
        self._examined: Job | None = None
        self._opened = time.monotonic()
        self._fill_left = _FILL_BYTES
        self._step = SCREEN_BYTES
        self._fresh = False
        self._known_jobs: tuple[Job, ...] = ()
        self._woken = asyncio.Event()
        self._loaded = asyncio.Event()

    @property
    def job(self) -> Job:
        return self.attempts[self.attempt]

    @property
    def stderr_size(self) -> int:
        """The size of the job's separate stderr while another stream is shown; otherwise 0."""
        return self.port.log.other_sizes.get(Stream.STDERR, 0) if self.port else 0

    @property
    def message(self) -> str:
        return self._message if time.monotonic() < self._message_until else ""

    def say(self, message: str, seconds: float = _MESSAGE_SECONDS) -> None:
        self._message, self._message_until = message, time.monotonic() + seconds
        self._on_change()

    def show(self, cluster: Cluster, attempts: tuple[Job, ...]) -> None:
        """Switch to another job, or take newer records of the same job."""
        if cluster is self.cluster and attempts == self.attempts:
            return
        before, was_latest = self.job, self.attempt == len(self.attempts) - 1
        same_work = cluster is self.cluster and attempts[-1].origin == before.origin
        self.cluster, self.attempts = cluster, attempts
        if was_latest or not same_work or self.attempt >= len(attempts):
            self.attempt = len(attempts) - 1
        restarted = before.started is not None and self.job.started != before.started
        if not same_work or self.job.id != before.id or restarted:
            self._reopen()
        self.wake()

    def choose_attempt(self, attempt: int) -> None:
        self.attempt = attempt
        self._reopen()
        self.wake()

    def choose_stream(self, stream: Stream, *, lasting: bool = True) -> None:
        """Switch to a stream. A `lasting` choice also applies to the jobs shown after this one."""
        if lasting:
            self.chosen_stream = stream
        self._open(stream)
        self.wake()

    def pin(self) -> "LogView":
        """Keep this view on its job, and return a copy that follows the cursor from now on."""
        self.pinned = True
        successor = LogView(self.cluster, self.attempts, self._on_change)
        successor.attempt, successor.chosen_stream = self.attempt, self.chosen_stream
        successor.wrap, successor.sources = self.wrap, self.sources
        if self.port:
            successor._open(self.stream)
        return successor

    def wake(self, *, fresh: bool = False) -> None:
        """Read again at once. `fresh` also bypasses the cache for a log fetched from its node."""
        self._fresh |= fresh
        self._fill_left, self._step = _FILL_BYTES, SCREEN_BYTES
        self._woken.set()

    def moved(self) -> None:
        """Redraw after a scroll, and read at once if the screen needs more text."""
        if self.port and (self.port.lacks_text or self.port.following):
            self.wake()
        self._on_change()

    async def keep_fresh(self, visible: asyncio.Event) -> None:
        """Poll the log for ever, while `visible` is set. Reads never overlap, so none pile up."""
        while True:
            await visible.wait()
            self._woken.clear()
            try:
                more = await self._read()
                self.error = None
            except JobdashError as error:
                more, self.error = False, str(error)
            self._on_change()
            if not more:
                pause = _ACTIVE_SECONDS if self.job.active else _ENDED_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._woken.wait()
            await asyncio.sleep(max(0, self._opened + _BETWEEN_READS_SECONDS - time.monotonic()))

    async def loaded(self) -> Viewport:
        """Wait for the log's first read, and return its viewport."""
        while not (self._loaded.is_set() and self.port):
            await self._loaded.wait()
        return self.port

    def _reopen(self) -> None:
        self.port, self._sources_of, self._message = None, None, ""
        self.sources, self._examined = {}, None
        self._loaded.clear()
        self._opened = time.monotonic()

    def _open(self, stream: Stream) -> None:
        self.stream = stream
        self._loaded.clear()
        self.port = Viewport(OpenLog(logs_of(self.cluster), self.sources, stream))
        self.port.wrap = self.wrap

    async def _update_record(self) -> None:
        """Refresh a pinned view's `Job`. The table sends updates only for the job at its cursor."""
        self._known_jobs, origin = self.cluster.jobs, self.job.origin
        if job := next((job for job in self._known_jobs if job.origin == origin), None):
            selection = await self.cluster.selection_of(job.id, [job])
            self.show(self.cluster, selection.attempts(job))

    async def _find_sources(self) -> None:
        job, logs = self.job, logs_of(self.cluster)
        found = {stream: (await logs.sources([job], stream))[0] for stream in Stream}
        if job is not self.job:
            return
        out = found[Stream.STDOUT]
        self._sources_of = job
        self.sources = {
            stream: source
            for stream, source in found.items()
            if stream is Stream.STDOUT
            or (source.paths, source.peek) not in (((), None), (out.paths, out.peek))
        }
        if self.port is None or self.stream not in self.sources:
            self._open(self.chosen_stream if self.chosen_stream in self.sources else Stream.STDOUT)
        else:
            self.port.log.sources = self.sources

    async def _read(self) -> bool:
        """Do the next read that the screen needs. Return whether another is needed at once."""
        if self.pinned and self.cluster.jobs is not self._known_jobs:
            await self._update_record()
        # Where a missing log is to be looked for can change with time alone.
        if self._sources_of is not self.job or (self.port and self.port.log.absent):
            await self._find_sources()
        port = self.port
        if port is None:
            return True
        log = port.log
        if log.file and not log.absent and self._fill_left > 0 and port.lacks_text:
            await self._fill(port)
            return True
        if port.following:
            await log.follow()
        else:
            await log.extend(SCREEN_BYTES if port.wants_later() else 0)
        if port is not self.port:
            return True
        if log.restart:
            port.follow()
            self.say(log.restart.lower(), 60)
            log.restart = None
        is_empty = not log.size and not (log.absent and log.absent.unreadable)
        wants_stderr = is_empty or (port.following and await self._error_is_in_stderr())
        if port is not self.port:
            return True
        if wants_stderr and self.chosen_stream is None and self.stderr_size:
            self._open(Stream.STDERR)
            return True
        self._loaded.set()
        if self._fresh or time.monotonic() - self._opened > _REST_BEFORE_PEEK_SECONDS:
            fresh, self._fresh = self._fresh, False
            await log.peek(fresh=fresh)
        self._on_change()
        return port is not self.port or (not log.absent and self._fill_left > 0 and port.lacks_text)

    async def _error_is_in_stderr(self) -> bool:
        """Return whether a failed job's error is in stderr. Later calls for the job give False."""
        job = self.job
        if self.chosen_stream or self._examined is job or not (job.broken and self.stderr_size):
            return False
        self._examined = job
        [finding] = await find_causes(self.cluster, [job])
        return bool(finding.error) and finding.stream is Stream.STDERR

    async def _fill(self, port: Viewport) -> None:
        self._step = min(2 * self._step, 2**20)
        self._fill_left -= self._step
        if port.is_elsewhere:
            await port.log.move_to(port.top)
        elif port.wants_earlier():
            await port.log.extend_back(self._step)
        else:
            await port.log.extend(self._step)

    async def search(self, query: Query, *, backward: bool = False, again: bool = False) -> None:
        if not await self._go_to_match(query, backward, again):
            self.say("no match")

    async def find_error(self) -> None:
        """Go to the log's last error; on each repeat, to the one before. Fall back on stderr."""
        port = await self.loaded()
        if await self._go_to_match(ERRORS, backward=True, again=port.query is ERRORS):
            return
        if self.port is port and self.stream is Stream.STDOUT and self.stderr_size:
            self.choose_stream(Stream.STDERR, lasting=False)
            if await self._go_to_match(ERRORS, backward=True, again=False):
                return
        self.say("no error found")

    async def _go_to_match(self, query: Query, backward: bool, again: bool) -> bool:
        """Go to the next match, wrapping around, and return whether there is one.

        `again` continues from the current match. A new search starts at the top of the screen.
        But in follow mode, or for the ERRORS query, it runs backward from the log's end.
        """
        port = await self.loaded()
        log, port.query = port.log, query
        if again and port.match is not None:
            start, end = port.match, port.match + 1
            if port.match in log.window:
                start, end, _ = log.window.line_at(port.match)
        elif port.following or query is ERRORS:
            start, end, backward = log.size, log.size, True
        else:
            start, end = port.top, port.top
        origin, other_end = (start, log.size) if backward else (end, 0)
        self.say("searching…", math.inf)
        try:
            found = await log.find(query, origin, backward=backward)
            wrapped = found is None and origin != other_end
            if wrapped:
                found = await log.find(query, other_end, backward=backward)
        finally:
            self.say("")
        if found is None:
            return False
        port.go_to(found, is_match=True)
        if wrapped:
            self.say(f"went on from the {'end' if backward else 'start'}")
        self.moved()
        return True
