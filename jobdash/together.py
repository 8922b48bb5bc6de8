"""Doing the same work for many refs in about as many round trips as for one.

Write the work for one ref, and run it for all through `together`. Each piece goes on until it calls
`merged`. Once all of them wait there, the calls of each function become one. The reading scripts of
`Shell.run` are merged like that. A query of the scheduler is merged a level higher, so that many
refs need one command.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")

_PATIENCE_SECONDS = 0.5
"""How long calls are held for a piece that is busy otherwise, as it may be waiting for them."""


@dataclass(eq=False, slots=True)
class _Piece:
    """One piece of work in a group, with any tasks that it starts."""

    group: "Group"
    awaited: set[asyncio.Future[Any]] = field(default_factory=set)

    @property
    def is_waiting(self) -> bool:
        return any(not future.done() for future in self.awaited)

    async def wait(self, future: asyncio.Future[_T]) -> _T:
        """Await something that may take a merged call, and so hold up no such call."""
        self.awaited.add(future)
        self.group.check_soon()
        try:
            return await future
        finally:
            self.awaited.discard(future)


_PIECE: ContextVar[_Piece | None] = ContextVar("piece", default=None)


class _Call:
    """One call of a function, for the items of all its callers."""

    def __init__(
        self, group: "Group", work: Callable[[list[Any]], Awaitable[Any]], *, is_last: bool
    ) -> None:
        self.items: list[Any] = []
        self.answers: list[asyncio.Future[Any]] = []
        self.is_last = is_last
        self.due: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task = group.start(self._run(work))
        self._task.add_done_callback(self._answer)

    def add(self, items: Iterable[Any]) -> asyncio.Future[Any]:
        self.items += items
        self.answers.append(answer := asyncio.get_running_loop().create_future())
        answer.add_done_callback(self._cancel_if_unwanted)
        return answer

    @property
    def is_abandoned(self) -> bool:
        return all(answer.cancelled() for answer in self.answers)

    async def _run(self, work: Callable[[list[Any]], Awaitable[Any]]) -> Any:
        await _own_piece().wait(self.due)
        return await work(self.items)

    def _cancel_if_unwanted(self, answer: asyncio.Future[Any]) -> None:
        if answer.cancelled() and self.is_abandoned:
            self._task.cancel()

    def _answer(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception()
        for answer in self.answers:
            if answer.done():
                continue
            if task.cancelled():
                answer.cancel()
            elif error:
                answer.set_exception(error)
            else:
                answer.set_result(task.result())


class Group:
    """Pieces of work that run in step, and the calls that are held for them."""

    def __init__(self) -> None:
        self.held: dict[object, _Call] = {}
        self._pieces: set[_Piece] = set()
        self._next_check: asyncio.Handle | None = None

    async def join(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run the work in step with any other that has joined, even from an unrelated task."""
        return await (work if is_together() else self.start(work))

    def start(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        def finish(_: object) -> None:
            self._pieces.remove(piece)
            self.check_soon()

        piece, context = _Piece(self), copy_context()
        context.run(_PIECE.set, piece)
        self._pieces.add(piece)
        task = asyncio.create_task(work, context=context)
        task.add_done_callback(finish)
        return task

    def check_soon(self) -> None:
        if self._next_check:
            self._next_check.cancel()
        self._next_check = asyncio.get_running_loop().call_soon(self._check)

    def _check(self) -> None:
        if all(piece.is_waiting for piece in self._pieces):
            self._release()
        elif self.held:
            loop = asyncio.get_running_loop()
            self._next_check = loop.call_later(_PATIENCE_SECONDS, self._release)

    def _release(self) -> None:
        first = [key for key, call in self.held.items() if not call.is_last]
        for key in first or list(self.held):
            if not (due := self.held.pop(key).due).done():
                due.set_result(None)
        if self.held:  # A freed call may wait for a lock whose holder needs a `last` one.
            self.check_soon()


def _own_piece() -> _Piece:
    return _PIECE.get() or _Piece(Group())


def is_together() -> bool:
    """Tell whether the caller runs inside `together`."""
    return _PIECE.get() is not None


async def wait_for_other(future: asyncio.Future[_T]) -> _T:
    """Await what another piece has started, without holding up that piece's merged calls."""
    return await _own_piece().wait(future)


async def each_together(works: Iterable[Coroutine[Any, Any, _T]]) -> list[asyncio.Task[_T]]:
    """Run the pieces of work in step. Return their finished tasks, to tell which of them failed."""
    piece = _own_piece()
    tasks = [piece.group.start(work) for work in works]
    await piece.wait(asyncio.gather(*tasks, return_exceptions=True))
    return tasks


async def together(works: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """Run the pieces of work in step, and return their results, or raise the first one's error."""
    if len(works := list(works)) == 1:
        return [await works[0]]
    return [task.result() for task in await each_together(works)]


async def merged(
    work: Callable[..., Awaitable[_T]], items: Iterable[object], *before: object, last: bool = False
) -> _T:
    """Return `work(*before, items)`, with the items of every piece that calls it like this.

    They all get the same result or error, so the result is best a dict. A `last` call is held until
    no other is, as the others may lead to it.
    """
    return await _shared((work, *map(id, before)), partial(work, *before), items, last=last)


async def once(work: Callable[[], Awaitable[_T]]) -> _T:
    """Return `work()`, which is called once for all the pieces that ask for it."""
    return await _shared(work, lambda _: work(), (), last=False)


async def _shared(
    key: object, work: Callable[[list[Any]], Awaitable[_T]], items: Iterable[object], *, last: bool
) -> _T:
    if not (piece := _PIECE.get()):
        return await work(list(items))
    call = piece.group.held.get(key)
    if not call or call.is_abandoned:
        call = piece.group.held[key] = _Call(piece.group, work, is_last=last)
    result: _T = await piece.wait(call.add(items))
    return result
