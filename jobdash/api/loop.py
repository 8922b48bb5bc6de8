"""Running the async core from blocking code, even where another event loop runs."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from jobdash.errors import UsageError

_T = TypeVar("_T")
_CLOSED = "This connection is closed. Call jobdash.connect again; its runs go on."


class BackgroundThread(threading.Thread):
    """A thread of jobdash's own. Calls made from it must not lead to a login prompt."""


class Loop:
    """An event loop in a thread of its own."""

    def __init__(self) -> None:
        self.on_user_call: Callable[[], None] = lambda: None
        self._loop = asyncio.new_event_loop()
        self._closed = False
        self._callers: set[Future[Any]] = set()
        self._thread = threading.Thread(target=self._loop.run_forever, name="jobdash", daemon=True)
        self._thread.start()

    def announce_call(self) -> None:
        """Allow login prompts again (`on_user_call`), unless called from a `BackgroundThread`."""
        if not (self._closed or isinstance(threading.current_thread(), BackgroundThread)):
            self._loop.call_soon_threadsafe(self.on_user_call)

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        if self._closed:
            work.close()
            raise UsageError(_CLOSED)
        self.announce_call()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._callers.add(future)
        future.add_done_callback(self._callers.discard)
        return future

    def call(self, work: Coroutine[Any, Any, _T]) -> _T:
        return self.result(self.start(work))

    def result(self, future: Future[_T]) -> _T:
        """Wait for the future. Ctrl-C cancels it, but leaves the jobs running."""
        try:
            return future.result()
        except CancelledError:
            raise UsageError(_CLOSED) from None
        finally:
            future.cancel()

    def close(self, last: Callable[[], Awaitable[None]]) -> None:
        if self._closed:
            return
        self._closed = True
        for future in list(self._callers):
            future.cancel()

        async def wind_down() -> None:
            await last()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        try:
            asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
