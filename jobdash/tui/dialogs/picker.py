"""A menu that is searched by typing, for the action palette and the short menus."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.content import Content
from textual.events import Click
from textual.fuzzy import FuzzySearch
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from jobdash.tui.dialogs.question import Dialog


class Item(NamedTuple):
    """An entry of a Picker. `aside` is shown dimmed at its right."""

    id: str
    text: str
    aside: str = ""


class _Options(OptionList):
    def on_click(self, event: Click) -> None:
        # The click may be on a row that typing has removed, but that is still on the screen.
        if event.style.meta.get("option", 0) >= self.option_count:
            event.prevent_default()


class Picker(Dialog[str]):
    """Lets the user choose one item, and answers with its id."""

    def __init__(self, title: str, items: Sequence[Item], chosen: str = "") -> None:
        self._items, self._chosen = items, chosen
        self._query: str | None = None
        self._search = Input(placeholder="type to narrow", compact=True)
        self._list = _Options(compact=True)
        self._list.can_focus = False
        choices = {"↑↓": "move", "enter": "choose", "escape": "close"}
        super().__init__(title, [self._search, self._list], choices, classes="picker")

    def take(self, key: str) -> bool:
        moves: dict[str, Callable[[], None]] = {
            "enter": self._choose,
            "up": self._list.action_cursor_up,
            "down": self._list.action_cursor_down,
            "pageup": self._list.action_page_up,
            "pagedown": self._list.action_page_down,
        }
        if key in moves:
            moves[key]()
        return key in moves or super().take(key)

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        query = self._search.value.strip().lower()
        if query == self._query:
            return
        self._query = query
        items = _matching(self._items, query)
        width = max(len(item.text) for item in self._items) + 2
        self._list.set_options(
            Option(Content.assemble(item.text.ljust(width), (item.aside, "dim")), item.id)
            for item in items
        )
        ids = [item.id for item in items]
        self._list.highlighted = ids.index(self._chosen) if self._chosen in ids and not query else 0

    def _choose(self) -> None:
        self.on_input_changed()
        if option := self._list.highlighted_option:
            self.answer(option.id)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.answer(event.option.id)


def _matching(items: Sequence[Item], query: str) -> list[Item]:
    """Return the items that match the query fuzzily, best first."""
    if not query:
        return list(items)
    search = FuzzySearch()

    def score(item: Item) -> tuple[bool, bool, float]:
        words = f"{item.id.replace('_', ' ')} {item.text}".lower()
        return words.startswith(query), query in words, search.match(query, words)[0]

    return sorted((item for item in items if score(item)[2]), key=score, reverse=True)
