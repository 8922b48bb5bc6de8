"""One job's logs on screen: which attempt and stream, keeping them fresh, and searching them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from jobdash.errors import JobdashError
from jobdash.logs.open_log import SCREEN_BYTES, OpenLog
from jobdash.logs.reader import Logs
from jobdash.logs.search import ERRORS, Query
from jobdash.model.job import Job, Stream
from jobdash.schedulers.protocol import LogSource
from jobdash.tui.logs.viewport import Viewport

_ACTIVE_SECONDS = 0.4
_ENDED_SECONDS = 3
_BETWEEN_READS_SECONDS = 0.03
# A cursor that only passes over a job must not cost a scheduler command.
_REST_BEFORE_PEEK_SECONDS = 1.5
_MESSAGE_SECONDS = 6
# Megabytes of progress bar make one line, so filling a screen needs a limit for each key.
_FILL_BYTES = 2**24


class View:
    def __init__(self, logs: Logs, attempts: tuple[Job, ...], on_change: Callable[[], None]):
        self.logs = logs
        self.attempts = attempts
        self.attempt = len(attempts) - 1
        self.stream = Stream.STDOUT
        self.chosen_stream: Stream | None = None
        """Until the user chooses, stderr stands in for an empty stdout."""
        self.sources: dict[Stream, LogSource] = {}
        """Of the streams that this job has apart from each other."""
        self.sizes: dict[Stream, int] = {}
        self.wrap = True
        self.port: Viewport | None = None
        self.error: str | None = None
        self._on_change = on_change
        self._message, self._message_until = "", 0.0
        self._sources_of: Job | None = None
        self._opened = time.monotonic()
        self._fill_left = _FILL_BYTES
        self._step = SCREEN_BYTES
        self._fresh = False
        self._woken = asyncio.Event()

    @property
    def job(self) -> Job:
        return self.attempts[self.attempt]

    @property
    def message(self) -> str:
        return self._message if time.monotonic() < self._message_until else ""

    def say(self, message: str, seconds: float = _MESSAGE_SECONDS) -> None:
        self._message, self._message_until = message, time.monotonic() + seconds
        self._on_change()

    def show(self, logs: Logs, attempts: tuple[Job, ...]) -> None:
        """Another job, or newer records of this one."""
        if logs is self.logs and attempts == self.attempts:
            return
        before, was_latest = self.job, self.attempt == len(self.attempts) - 1
        same_work = logs is self.logs and attempts[-1].origin == before.origin
        self.logs, self.attempts = logs, attempts
        if was_latest or not same_work or self.attempt >= len(attempts):
            self.attempt = len(attempts) - 1
        restarted = before.started is not None and self.job.started != before.started
        if not same_work or self.job.id != before.id or restarted:
            self._reopen()
        self.wake()

    def choose(self, *, attempt: int | None = None, stream: Stream | None = None) -> None:
        if attempt is not None:
            self.attempt = attempt
        self.chosen_stream = stream or self.chosen_stream
        self._reopen()
        self.wake()

    def wake(self, *, fresh: bool = False) -> None:
        self._fresh |= fresh
        self._fill_left, self._step = _FILL_BYTES, SCREEN_BYTES
        self._woken.set()

    def moved(self) -> None:
        """After a key: read at once only if the screen needs it."""
        port = self.port
        if port and (self._lacks_text or port.following):
            self.wake()
        self._on_change()

    async def keep_fresh(self, visible: asyncio.Event) -> None:
        """One read at a time, always for what is shown now, so a racing cursor piles none up."""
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
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        _ACTIVE_SECONDS if self.job.active else _ENDED_SECONDS
                    ):
                        await self._woken.wait()
            await asyncio.sleep(max(0, self._opened + _BETWEEN_READS_SECONDS - time.monotonic()))

    async def search(self, query: Query, *, backward: bool, again: bool) -> bool:
        """Go to a match, round the ends if need be. A new search in a followed log looks back."""
        port = self.port
        if port is None:
            return False
        log, port.query = port.log, query
        if again and port.match is not None:
            start, end = port.match, port.match + 1
            if port.match in log.window:
                start, end, _ = log.window.line_at(port.match)
        elif port.following or query is ERRORS:
            start, end, backward = log.size, log.size, True
        else:
            start, end = port.top, port.top
        self.say("searching…", float("inf"))
        try:
            origin, other_end = (start, log.size) if backward else (end, 0)
            found = await log.find(query, origin, backward=backward)
            wrapped = found is None and origin != other_end
            if wrapped:
                found = await log.find(query, other_end, backward=backward)
        finally:
            self.say("")
        if found is not None:
            port.go_to(found, is_match=True)
            if wrapped:
                self.say(f"went on from the {'end' if backward else 'start'}")
            self.moved()
        return found is not None

    async def find_error(self) -> None:
        again = self.port is not None and self.port.query is ERRORS
        if await self.search(ERRORS, backward=True, again=again):
            return
        if self.stream is Stream.STDOUT and self.sizes.get(Stream.STDERR):
            port, log = self.port, OpenLog(self.logs, self.sources[Stream.STDERR])
            await log.follow()
            found = await log.find(ERRORS, log.size, backward=True)
            if found is not None and self.port is port:
                port = self._open(Stream.STDERR, log)
                port.query = ERRORS
                port.go_to(found, is_match=True)
                self.moved()
                return
        self.say("no error found")

    def _reopen(self) -> None:
        self.port, self._sources_of, self._message = None, None, ""
        self.sources, self.sizes = {}, {}
        self._opened = time.monotonic()

    def _open(self, stream: Stream, log: OpenLog | None = None) -> Viewport:
        self.stream = stream
        self.port = Viewport(log or OpenLog(self.logs, self.sources[stream]))
        self.port.wrap = self.wrap
        return self.port

    async def _find_sources(self) -> None:
        job = self.job
        found = {stream: (await self.logs.sources([job], stream))[0] for stream in Stream}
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
            self.port.log.source = self.sources[self.stream]

    async def _read(self) -> bool:
        """Returns whether there is more to read at once."""
        # Where a missing log is to be looked for can change with time alone.
        if self._sources_of is not self.job or (self.port and self.port.log.absent):
            await self._find_sources()
        port = self.port
        if port is None:
            return True
        log = port.log
        if log.file and not log.absent and self._fill_left > 0 and self._lacks_text:
            await self._fill(port)
            return True
        others = [
            s for s in (Stream.STDOUT, Stream.STDERR) if s in self.sources and s != self.stream
        ]
        beside = [self.sources[stream] for stream in others]
        if port.following:
            files = await log.follow(beside)
        else:
            files = await log.extend(SCREEN_BYTES if port.wants_later() else 0, beside)
        if port is not self.port:
            return True
        self.sizes = {stream: file.size for stream, file in zip(others, files, strict=True) if file}
        if log.restart:
            port.follow()
            self.say(log.restart.lower(), 60)
            log.restart = None
        is_empty = not log.size and not (log.absent and log.absent.unreadable)
        if is_empty and self.chosen_stream is None and self.sizes.get(Stream.STDERR):
            self._open(Stream.STDERR)
            return True
        if self._fresh or time.monotonic() - self._opened > _REST_BEFORE_PEEK_SECONDS:
            fresh, self._fresh = self._fresh, False
            await log.peek(fresh=fresh)
        self._on_change()
        return not log.absent and self._fill_left > 0 and self._lacks_text

    @property
    def _lacks_text(self) -> bool:
        if (port := self.port) is None:
            return False
        log = port.log
        behind = not port.following and log.window.end < log.size and port.wants_later()
        return port.is_elsewhere or behind or port.wants_earlier()

    async def _fill(self, port: Viewport) -> None:
        self._step = min(2 * self._step, 2**20)
        self._fill_left -= self._step
        if port.is_elsewhere:
            await port.log.move_to(port.top)
        elif port.wants_earlier():
            await port.log.extend_back(self._step)
        else:
            await port.log.extend(self._step)
