"""A `concurrent.futures.Executor` whose workers are a cluster's jobs."""

import secrets
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from queue import SimpleQueue
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Literal, TypeVar

from jobdash.api.loop import BackgroundThread, Loop
from jobdash.api.run import WARNINGS, exact_value, failure_of, original_error, warn
from jobdash.api.types import Settings
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.cluster.run_folders.status import slots_of
from jobdash.errors import JobdashError, UsageError
from jobdash.features.restart.retry import wait_and_retry
from jobdash.features.runs.cleanup import RunCleaner
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.inputs import at_most
from jobdash.features.runs.listing import require_run
from jobdash.features.runs.request import Request
from jobdash.features.runs.results import read_values
from jobdash.features.runs.work.program import Call, Work
from jobdash.model.actions import Action
from jobdash.model.grouping import group_by
from jobdash.model.job import Selection, State

_T = TypeVar("_T")
Pack = Callable[[Sequence[Callable[..., Any]], Sequence[Call]], Work]

_GATHER_SECONDS = 0.2
"""Calls submitted within this time of each other are sent as one job array."""


@dataclass(eq=False, slots=True)
class _Task:
    """One call, and the future that will hold its result."""

    function: Callable[..., Any]
    call: Call
    future: Future[Any] = field(default_factory=Future)
    claimed: bool = False

    def claim(self) -> bool:
        """Mark the future as running. Return False if it was cancelled or is done."""
        if not self.claimed:
            self.claimed = True
            self.future.set_running_or_notify_cancel()
        return not self.future.done()


def _identity(fn: Callable[..., Any]) -> Hashable:
    """Return a key that is the same for the same function.

    A bound method is a new object each time, so it is compared by equality. Other callables are
    compared by identity, because two may be equal and yet do different work.
    """
    return fn if isinstance(fn, MethodType | BuiltinMethodType) else id(fn)


def _definition(fn: Callable[..., Any]) -> Hashable:
    """Return a key that functions share if they differ only in the values that they hold.

    The lambdas, closures and partials that a loop makes are like that, and can go in one run.
    """
    while isinstance(fn, partial):
        fn = fn.func
    if isinstance(fn, FunctionType):  # A decorator gives unrelated functions the same code.
        return id(fn.__code__), fn.__module__, fn.__qualname__
    return _identity(fn)


def _by_function(tasks: Iterable[_Task]) -> list[list[_Task]]:
    return list(group_by(tasks, lambda task: _identity(task.function)).values())


class ClusterExecutor(Executor):
    """An executor that submits each batch of calls as one run, and watches it from a thread."""

    def __init__(self, loop: Loop, cluster: Cluster, pack: Pack, settings: Settings) -> None:
        self._loop = loop
        self._cluster = cluster
        self._pack = pack
        self._settings: Settings = {"delete_on_success": True, **settings}
        self._lock = threading.Lock()
        self._gathering: dict[Hashable, list[_Task]] = {}
        self._batches: dict[threading.Thread, list[_Task]] = {}
        self._shut = False

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        task = _Task(fn, (args, kwargs))
        with self._lock:
            self._require_open()
            if (key := _definition(fn)) not in self._gathering:
                tasks = self._gathering[key] = []
                self._loop.announce_call()
                self._launch(tasks, partial(self._gather, key, tasks))
            self._gathering[key].append(task)
        return task.future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_T]:
        """Submit all the calls together. Unlike a pool's `map`, a timeout cancels nothing."""
        deadline = None if timeout is None else time.monotonic() + timeout
        tasks = [_Task(fn, (args, {})) for args in at_most(zip(*iterables, strict=False))]
        with self._lock:
            self._require_open()
            self._loop.announce_call()
            settings: Settings = {"per_job": chunksize, **self._settings}
            self._launch(tasks, partial(self._carry_out, tasks, settings))
        return (task.future.result(deadline and deadline - time.monotonic()) for task in tasks)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._shut = True
            batches = dict(self._batches)
        if cancel_futures:
            for task in chain.from_iterable(batches.values()):
                task.future.cancel()
        if wait:
            for thread in batches:
                thread.join()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> Literal[False]:
        self.shutdown(wait=kind is not KeyboardInterrupt)
        return False

    def _require_open(self) -> None:
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _launch(self, tasks: list[_Task], work: Callable[[], None]) -> threading.Thread:
        """Start a thread for the work. If that raises, the tasks' futures get the error."""

        # Callbacks run in this thread, not the event loop's, so that they may call jobdash.
        def run() -> None:
            try:
                work()
            except Exception as error:
                for task in filter(_Task.claim, tasks):
                    task.future.set_exception(error)
            finally:
                with self._lock:
                    del self._batches[thread]

        thread = BackgroundThread(target=run, name="jobdash-executor", daemon=True)
        self._batches[thread] = tasks
        thread.start()
        return thread

    def _gather(self, key: Hashable, tasks: list[_Task]) -> None:
        """Wait until no more calls of this definition arrive, and then carry them out."""
        seen, deadline = -1, time.monotonic() + 25 * _GATHER_SECONDS
        while len(tasks) > seen and time.monotonic() < deadline:
            seen = len(tasks)
            time.sleep(_GATHER_SECONDS)
        with self._lock:
            del self._gathering[key]
        # A function with several calls keeps a run to itself, or it would be sent with each call.
        groups = _by_function(tasks)
        once = [some[0] for some in groups if len(some) == 1]
        self._carry_out_each([some for some in groups if some[1:]] + ([once] if once else []))

    def _carry_out_each(self, batches: Iterable[list[_Task]]) -> None:
        with self._lock:
            threads = [
                self._launch(tasks, partial(self._carry_out, tasks, self._settings))
                for tasks in batches
            ]
        for thread in threads:
            thread.join()

    def _carry_out(self, tasks: list[_Task], settings: Settings) -> None:
        tasks = [task for task in tasks if not task.future.cancelled() or task.claim()]
        if not tasks:
            return
        try:
            work = self._work_of(tasks)
        except UsageError:
            # One call that cannot be sent should not fail the others.
            if is_one_function := len(_by_function(tasks)) == 1:
                self._pack([tasks[0].function], [])
            sendable = list(filter(self._can_send, tasks))
            if len(sendable) < len(tasks):
                self._carry_out(sendable, settings)
            elif is_one_function:
                raise
            else:  # The functions are too large for one run.
                self._carry_out_each([tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]])
            return
        if stem := settings.get("name"):
            settings = {**settings, "name": f"{stem}-{secrets.token_hex(3)}"}
        name = self._loop.call(submit_run(self._cluster, Request.of(work, **settings), WARNINGS))
        run = self._loop.call(require_run(self._cluster, name))
        _Follower(self._loop, self._cluster, run, tasks).follow()

    def _work_of(self, tasks: Sequence[_Task]) -> Work:
        functions = [some[0].function for some in _by_function(tasks)]
        return self._pack(functions, [task.call for task in tasks])

    def _can_send(self, task: _Task) -> bool:
        try:
            self._work_of([task])
        except UsageError as error:
            if task.claim():
                task.future.set_exception(error)
            return False
        return True


class _Follower:
    """Sets each future's result as its job ends, and cancels the job of a cancelled future."""

    def __init__(self, loop: Loop, cluster: Cluster, run: StoredRun, tasks: list[_Task]) -> None:
        self._loop = loop
        self._cluster = cluster
        self._run = run
        self._tasks = tasks
        self._news: SimpleQueue[Selection | None] = SimpleQueue()
        self._dropped: set[int] = set()

    def follow(self) -> None:
        wait = wait_and_retry(
            self._cluster, self._run.name, retries=None, on_progress=self._news.put
        )
        waiting = self._loop.start(wait)
        waiting.add_done_callback(lambda _: self._news.put(None))
        for task in self._tasks:
            task.future.add_done_callback(self._notice_cancel)
        selection = None
        while not waiting.done():
            selection = self._news.get() or selection
            if selection and self._news.empty():
                self._drop_cancelled(selection)
                self._settle(selection, over=False)
                if self._dropped and all(map(self._is_settled, range(self._run.manifest.slots))):
                    # A scheduler can take a minute to account for a job that never started.
                    waiting.cancel()
                    return
        self._settle(self._loop.result(waiting), over=True)
        # A future also fails if its value cannot be rebuilt here, and that value must stay.
        settled = (task.future for task in self._tasks if task.future.done())
        if all(future.cancelled() or future.exception() is None for future in settled):
            with suppress(JobdashError):
                deleting = RunCleaner(self._cluster).delete_if_asked(self._run, pickles=True)
                if kept := self._loop.call(deleting):
                    warn(kept)

    def _notice_cancel(self, future: Future[Any]) -> None:
        if future.cancelled():
            self._news.put(None)

    def _tasks_of(self, slot: int) -> list[_Task]:
        return [self._tasks[number] for number in self._run.manifest.inputs_of(slot)]

    def _is_settled(self, slot: int) -> bool:
        """Return whether job number `slot` was cancelled, or all of its futures have results."""
        futures = (task.future for task in self._tasks_of(slot))
        return slot in self._dropped or all(f.done() and not f.cancelled() for f in futures)

    def _drop_cancelled(self, selection: Selection) -> None:
        unwanted = []
        for job in (job for job in selection.jobs if job.active):
            slots = {
                slot
                for slot in slots_of(job)
                if slot not in self._dropped and (tasks := self._tasks_of(slot))
                if all(task.future.cancelled() and not task.claim() for task in tasks)
            }
            self._dropped |= slots
            if slots:
                unwanted.append(self._cluster.part_of(job, slots))
        if unwanted:
            self._loop.call(self._cluster.control(Action.CANCEL, unwanted))

    def _settle(self, selection: Selection, *, over: bool) -> None:
        manifest = self._run.manifest
        ready = []
        for job in selection.jobs:
            if job.state is State.PENDING and not over:
                continue
            numbers = [number for slot in slots_of(job) for number in manifest.inputs_of(slot)]
            numbers = [number for number in numbers if self._tasks[number].claim()]
            if over or job.state is State.COMPLETED or (job.broken and not manifest.retries):
                ready += numbers
        if not ready:
            return
        for value in self._loop.call(read_values(self._cluster, self._run, ready, pickles=True)):
            future = self._tasks[value.number].future
            if value.succeeded:
                try:
                    future.set_result(exact_value(value))
                except JobdashError as error:
                    future.set_exception(error)
            elif over or value.error:
                remote = self._loop.call(failure_of(self._cluster, self._run, selection, [value]))
                if original := original_error(value):
                    original.__cause__ = remote
                future.set_exception(original or remote)
