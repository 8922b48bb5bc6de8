"""A question with one-key answers, and the frame that all dialogs share."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, TypeVar

from rich.console import RenderableType
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

from jobdash.keymap import label
from jobdash.model.text import one_line
from jobdash.tui.bindings import key_name
from jobdash.tui.footer import Footer, Hint, Offer
from jobdash.tui.sheet import Sheet

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None], inherit_bindings=False):
    """Esc declines, with None."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("tab", "app.focus_next"),
        ("shift+tab", "app.focus_previous"),
    ]

    def __init__(self, title: str, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._heading = title
        self._answered = False
        self.keys = Footer(self._offer, self.take)

    def parts(self) -> Iterable[Widget]:
        raise NotImplementedError

    def choices(self) -> Mapping[str, str]:
        """The keys on offer, with a word for each."""
        raise NotImplementedError

    def take(self, key: str) -> bool:
        """Whether the key meant something."""
        if key == "escape":
            self.answer(None)
        return key == "escape"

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

    def on_key(self, event: events.Key) -> None:
        if self.take(key_name(event)):
            event.stop()
            event.prevent_default()

    def on_descendant_focus(self) -> None:
        self.keys.redraw()


class Question(Dialog[str]):
    """The answer is the key pressed; `n` declines."""

    def __init__(
        self, title: str, body: RenderableType, answers: Mapping[str, str], *, classes: str = ""
    ) -> None:
        super().__init__(title, classes=classes)
        self._answers = answers
        self._sheet = Sheet(leave_rows=7)
        self._sheet.show(body)

    def parts(self) -> Iterable[Widget]:
        return [self._sheet]

    def choices(self) -> Mapping[str, str]:
        return self._answers

    def take(self, key: str) -> bool:
        if key in self._answers:
            self.answer(None if key in ("n", "escape") else key)
            return True
        return super().take(key)
