"""Running slow work beside the keys."""

from collections.abc import Awaitable, Callable

from textual.dom import DOMNode

from jobdash.errors import JobdashError
from jobdash.tui.toasts import tell

Work = Callable[[], Awaitable[None]]


def in_background(node: DOMNode, work: Work, *, replacing: str | None = None) -> None:
    """It ends with its node, or when newer work is `replacing` it. A failure becomes a toast."""

    async def guarded() -> None:
        try:
            await work()
        except JobdashError as error:
            tell(node, str(error), "error")

    # As a function, since a coroutine that is cancelled before it starts prints a warning.
    node.run_worker(guarded, group=replacing or "default", exclusive=bool(replacing))  # type: ignore[arg-type]
