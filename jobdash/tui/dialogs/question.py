"""The base class of all dialogs, and a question that one key answers."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from rich.console import RenderableType
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from jobdash.keymap import label
from jobdash.model.text import one_line
from jobdash.tui.footer import Footer, Hint
from jobdash.tui.widgets.line_widget import Line
from jobdash.tui.widgets.scroll_text import ScrollText

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None], inherit_bindings=False):
    """A framed dialog with a footer of keys. Esc closes it with the answer None."""

    AUTO_FOCUS = ""
    first_focus: Widget | None = None

    def __init__(
        self, title: str, parts: Iterable[Widget], choices: Mapping[str, str], *, classes: str = ""
    ) -> None:
        """Frame the `parts`. `choices` are the keys for the footer, with a word for each."""
        super().__init__(classes=classes)
        self._heading, self._parts, self._choices = title, parts, choices
        self._opened = asyncio.Event()
        self._held_keys: list[str] | None = None
        self.keys = Footer(self._footer_content, self.take)

    def open(self, then: Callable[[Answer], None] = lambda _: None) -> None:
        """Show the dialog, and call `then` with the answer unless the user declines."""
        self.app.push_screen(self, lambda answer: None if answer is None else then(answer))

    def choices(self) -> Mapping[str, str]:
        """Return the footer's keys. A dialog whose keys change overrides this."""
        return self._choices

    def take(self, key: str) -> bool:
        """Handle a key. Return False to pass it on to the focused widget."""
        if key == "escape":
            self.answer(None)
        elif key == "tab":
            self.focus_next()
        elif key == "shift+tab":
            self.focus_previous()
        else:
            return False
        return True

    def hold_keys(self) -> None:
        """Keep all keys but Esc for later, since what they act on is still being read."""
        self._held_keys = self._held_keys or []

    def release_keys(self) -> None:
        """Let the held keys act now, in the order in which they were typed."""
        held, self._held_keys = self._held_keys or [], None
        for key in held:
            self.app.post_message(events.Key(key, None))

    async def press(self, key: str) -> bool:
        """Handle a key with `take`, once the dialog is open and earlier keys have been typed in."""
        await self._opened.wait()
        if self._held_keys is not None and key != "escape":
            self._held_keys.append(key)
            return True
        if isinstance(field := self.focused, Input):
            caught_up = asyncio.Event()
            if field.call_later(caught_up.set):
                await caught_up.wait()
        return self.take(key)

    def on_mount(self) -> None:
        # A dialog that opens just as the app closes has lost its widgets.
        self.set_focus(self.first_focus or next(iter(self.focus_chain), None))
        self._opened.set()

    def on_screen_suspend(self) -> None:
        # A cache in Textual keeps the rendered lines of the last 1,024 widgets, even closed ones.
        # That can double the dashboard's memory, and a refresh drops them.
        for widget in self.walk_children(Widget, with_self=True):
            widget.refresh()

    def answer(self, answer: Answer | None) -> None:
        """Close the dialog with this answer, unless it is closed or another dialog covers it."""
        if self.is_active:
            self.dismiss(answer)

    def compose(self) -> ComposeResult:
        frame = Vertical(*self._parts, self.keys, id="frame")
        frame.border_title = Content(one_line(self._heading))
        yield frame

    def _footer_content(self) -> tuple[Line, list[Hint]]:
        return [], [Hint(key, label(key), word) for key, word in self.choices().items() if key]

    def on_descendant_focus(self) -> None:
        self.keys.redraw()


class Question(Dialog[str]):
    """Asks a question, and answers with the key that the user presses. `n` declines."""

    def __init__(
        self, title: str, body: RenderableType, answers: Mapping[str, str], *, classes: str = ""
    ) -> None:
        super().__init__(title, [ScrollText(body, leave_rows=7)], answers, classes=classes)

    def take(self, key: str) -> bool:
        if key in self._choices:
            self.answer(None if key in ("n", "escape") else key)
            return True
        return super().take(key)
