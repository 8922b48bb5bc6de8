"""A question with one-key answers, and the frame that all dialogs share."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from jobdash.keymap import label
from jobdash.model.text import one_line
from jobdash.tui.footer import Footer, Hint, Offer
from jobdash.tui.widgets.scroll_text import ScrollText

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None], inherit_bindings=False):
    """Esc declines, with None."""

    AUTO_FOCUS = ""

    def __init__(self, title: str, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._heading = title
        self._answered = False
        self._ready = asyncio.Event()
        self.keys = Footer(self._offer, self.take)

    def open(self, then: Callable[[Answer], None] = lambda _: None) -> None:
        """`then` gets the answer, unless the user declines."""
        self.app.push_screen(self, lambda answer: None if answer is None else then(answer))

    def parts(self) -> Iterable[Widget]:
        raise NotImplementedError

    def choices(self) -> Mapping[str, str]:
        """The keys on offer, with a word for each."""
        raise NotImplementedError

    def first_focus(self) -> Widget | None:
        # A dialog that opens just as the app closes has lost its widgets.
        return next(iter(self.focus_chain), None)

    def take(self, key: str) -> bool:
        """Whether the key meant something to the dialog; if not, the focused widget gets it."""
        if key == "escape":
            self.answer(None)
        elif key == "tab":
            self.focus_next()
        elif key == "shift+tab":
            self.focus_previous()
        else:
            return False
        return True

    async def press(self, key: str) -> bool:
        """Like `take`, but after the dialog has opened and the field has had the earlier keys."""
        await self._ready.wait()
        if isinstance(field := self.focused, Input):
            caught_up = asyncio.Event()
            if field.call_later(caught_up.set):
                await caught_up.wait()
        return self.take(key)

    def on_mount(self) -> None:
        self.set_focus(self.first_focus())
        self._ready.set()

    def answer(self, answer: Answer | None) -> None:
        if not self._answered and self.is_active:
            self._answered = True
            self.dismiss(answer)

    def compose(self) -> ComposeResult:
        frame = Vertical(*self.parts(), self.keys, id="frame")
        frame.border_title = Content(one_line(self._heading))
        yield frame

    def _offer(self) -> Offer:
        return Offer([], [Hint(key, label(key), word) for key, word in self.choices().items()])

    def on_descendant_focus(self) -> None:
        self.keys.redraw()


class Question(Dialog[str]):
    """The answer is the key pressed; `n` declines."""

    def __init__(
        self, title: str, body: RenderableType, answers: Mapping[str, str], *, classes: str = ""
    ) -> None:
        super().__init__(title, classes=classes)
        self._answers = answers
        self._text = ScrollText(leave_rows=7)
        self._text.show(body)

    def parts(self) -> Iterable[Widget]:
        return [self._text]

    def choices(self) -> Mapping[str, str]:
        return self._answers

    def take(self, key: str) -> bool:
        if key in self._answers:
            self.answer(None if key in ("n", "escape") else key)
            return True
        return super().take(key)
