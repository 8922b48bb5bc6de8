"""Routing each key to its action, typing the filter, and filling the footer."""

import re
from collections.abc import Callable, Iterable

from textual.widgets import Input

from jobdash import keymap
from jobdash.errors import UsageError
from jobdash.model.filter import Filter
from jobdash.model.text import one_line, plural
from jobdash.monitor.monitor import Monitor
from jobdash.tui.actions.change import ChangeActions
from jobdash.tui.actions.fetch import FetchActions
from jobdash.tui.actions.inside import InsideActions
from jobdash.tui.actions.inspect import InspectActions
from jobdash.tui.actions.results import ResultActions
from jobdash.tui.dialogs.picker import Item, Picker
from jobdash.tui.footer import Footer, Hint
from jobdash.tui.guidance import suggest
from jobdash.tui.panes.panes import Panes
from jobdash.tui.table.navigation import TableNavigation
from jobdash.tui.table.rows import Group, Row, key_of
from jobdash.tui.widgets.line_widget import Line, joined, piece
from jobdash.tui.workers import in_background, tell

_MOVES_WHILE_TYPING = {"up": "up", "down": "down", "pageup": "page_up", "pagedown": "page_down"}
_LONGEST_FILTER = 500


def _action_methods(parts: Iterable[object]) -> dict[str, Callable[[], None]]:
    """Find the method `action_ID` for each key id. Raises unless they match one to one.

    Movement keys are left out, because they always go to the focused widget.
    """
    moves = {key.id for key in keymap.MOVES}
    methods: dict[str, Callable[[], None]] = {}
    for part in parts:
        names = [name for name in vars(type(part)) if name.startswith("action_")]
        found = {name.removeprefix("action_"): getattr(part, name) for name in names}
        if twice := found.keys() & methods.keys() - moves:
            raise TypeError(f"Actions with two methods: {sorted(twice)}")
        methods |= found
    if unmatched := (methods.keys() ^ keymap.ALL.keys()) - moves:
        raise TypeError(f"Actions with no key or no method: {sorted(unmatched)}")
    return methods


class KeyDispatcher:
    """Performs each key's action. If the focused widget implements the action, its method wins."""

    def __init__(
        self, monitor: Monitor, keys: keymap.Keymap, panes: Panes, navigation: TableNavigation
    ) -> None:
        self._monitor, self._panes, self._navigation = monitor, panes, navigation
        self._table = table = panes.table
        self._app, self._labels = panes.app, keys.labels
        self._typing: FilterLine | None = None
        self.footer = Footer(self._footer_content, self.perform)
        self.fetches = FetchActions(monitor, table)
        self._changes = ChangeActions(monitor, table, navigation)
        self._inside = InsideActions(monitor, table)
        parts = [self, panes, navigation, self._inside, self._changes, self.fetches]
        parts.append(InspectActions(monitor, table, keys, self._inside.ask_for_node))
        on_rows = {"cancel": self._changes.offer_cancel, "fetch": self.fetches.offer_fetch}
        parts.append(ResultActions(monitor, table, keys, navigation, on_rows))
        self._methods = _action_methods([*parts, panes.log_pane])
        self._log_actions = {key: each.id for each in keymap.LOG for key in keys.keys[each.id]}
        outside_log = [id for id, each in keymap.ALL.items() if each not in keymap.LOG]
        self._actions = self._log_actions | {key: id for id in outside_log for key in keys.keys[id]}

    def press(self, key: str, character: str | None) -> bool:
        """Handle a key. Return False to pass it on to the focused widget."""
        self._navigation.at_top = False
        if isinstance(self._app.focused, Input):
            return False
        if self._typing is None:
            in_log = self._panes.log_pane.has_focus_within and key in self._log_actions
            self.perform(self._log_actions[key] if in_log else self._actions.get(key))
        elif key in _MOVES_WHILE_TYPING:
            self._act(_MOVES_WHILE_TYPING[key])
        else:
            if not self._typing.press(key, character):
                self._typing = None
            self.footer.redraw()
        return True

    def paste(self, text: str) -> None:
        if self._typing:
            self._typing.insert(text)
            self.footer.redraw()

    def perform(self, action: str | None) -> None:
        """Perform the action with this id, or say that read-only mode blocks it."""
        if action in self._labels:
            self._typing = None
            self._act(action)
            self.footer.redraw()
        elif action:
            tell(self._app, f"Cannot {action}: jobdash is read-only.", "warning")

    def _act(self, action: str) -> None:
        if self._panes.log_open or keymap.ALL[action] not in keymap.LOG:
            own = getattr(self._app.focused or self._table, f"action_{action}", None)
            (own or self._methods[action])()

    def action_quit(self) -> None:
        async def leave() -> None:
            self._app.exit(message=await self._changes.let_finish())

        in_background(self._app, leave)

    def action_suspend(self) -> None:
        self._app.action_suspend_process()

    def action_back(self) -> None:
        if not self._panes.back():
            self._navigation.back()

    def action_refresh(self) -> None:
        self._monitor.refresh()
        self._panes.refresh_now()

    def action_filter(self) -> None:
        self._panes.to_table()
        self._typing = FilterLine(self._navigation, self._table.current)

    def action_fold(self) -> None:
        if isinstance(row := self._table.current, Group):
            self._navigation.change(unfolded=self._navigation.view.unfolded ^ {key_of(row)})
        elif row:
            self._panes.action_details()

    def action_task_map(self) -> None:
        row = self._table.current
        if row is None or not (group := self._table.shown.top_rows.group_of(row)):
            tell(self._app, "Only a group of tasks has a map.", "warning")
            return
        if not isinstance(row, Group):
            self._navigation.reveal_group(group)
        self._panes.open_map(group)

    def action_theme(self) -> None:
        themes = keymap.THEMES
        if not self._app.no_color:
            self._app.theme = themes[(themes.index(self._app.theme) + 1) % len(themes)]

    def action_palette(self) -> None:
        left_out = keymap.MOVES + (() if self._panes.log_open else keymap.LOG)
        items = [
            Item(id, keymap.ALL[id].help, label)
            for id, label in self._labels.items()
            if keymap.ALL[id] not in left_out and id != "palette"
        ]
        Picker("Actions", items).open(self.perform)

    def _footer_content(self) -> tuple[Line, list[Hint]]:
        if self._typing:
            line = self._typing.line(self._app.size.width)
            if self._typing.error:
                return [*line, piece(f"  {one_line(self._typing.error)}", "red")], []
            count = piece(f"  {plural(len(self._table.shown.matches), 'row')}", "dim")
            return [*line, count], [Hint("", "Enter", "keep"), Hint("", "Esc", "undo")]
        actions, words = suggest(self._panes)
        if self.fetches.status.queued:
            actions.insert(0, "stop_fetch")
        return self._status(), [
            Hint(id, self._labels[id], words.get(id) or keymap.ALL[id].hint or id)
            for id in dict.fromkeys([*actions, "help"])
            if id in self._labels
        ]

    def _status(self) -> Line:
        """Draw the footer's labels: filters, marked rows, forwarded ports and work under way."""
        view, marks = self._navigation.view, len(self._table.marks)
        chips = (
            (f"/{one_line(view.filter_text)[:24]}" if view.filter_text else "", "cyan"),
            ("failed" if view.only_failed else "", "red"),
            ("new" if view.only_new else "", "yellow"),
            ("unfinished" if view.hide_finished else "", "cyan"),
            (f"{marks:,} marked" if marks else "", "magenta"),
            *((f"port {port}", "green") for port in self._inside.ports),
            *((f"{verb}…", "yellow") for verb in set(self._changes.under_way)),
        )
        lines = ([piece(f" {text} ", f"{colour} reverse")] for text, colour in chips if text)
        return joined([*lines, self.fetches.status_line()], " ")


class FilterLine:
    """The filter while it is typed. An Input widget would cost a layout pass for each key."""

    def __init__(self, navigation: TableNavigation, row: Row | None) -> None:
        self._navigation = navigation
        self._before = (navigation.view.filter_text, row)
        self._left, self._right = navigation.view.filter_text, ""
        """The text on either side of the caret."""
        self.error: str | None = None
        """Why the text is not a valid filter. Meanwhile the table keeps the last valid one."""

    def line(self, width: int) -> Line:
        caret, rest = self._right[:1] or " ", self._right[1:]
        left = self._left[-max(1, width // 2) :]
        return [piece("/", "bold blue"), piece(left), piece(caret, "reverse"), piece(rest)]

    def press(self, key: str, character: str | None) -> bool:
        """Edit the text. Return False if the key ends the typing."""
        left, right = self._left, self._right
        if key == "escape":
            self._navigation.change(self._before[1], filter_text=self._before[0])
        if key == "escape" or (key in ("enter", "tab") and not self.error):
            return False
        edits = {
            "backspace": (left[:-1], right),
            "delete": (left, right[1:]),
            "left": (left[:-1], left[-1:] + right),
            "right": (left + right[:1], right[1:]),
            "home": ("", left + right),
            "ctrl+a": ("", left + right),
            "end": (left + right, ""),
            "ctrl+e": (left + right, ""),
            "ctrl+u": ("", right),
            "ctrl+w": (re.sub(r"\S*\s*$", "", left, count=1), right),
        }
        if key in edits:
            self._set(*edits[key])
        elif character and character.isprintable():
            self.insert(character)
        return True

    def insert(self, text: str) -> None:
        self._set((self._left + one_line(text))[:_LONGEST_FILTER], self._right)

    def _set(self, left: str, right: str) -> None:
        self._left, self._right, self.error = left, right, None
        text = (left + right).strip()
        try:
            Filter.parse(text)
        except UsageError as error:
            self.error = str(error)
        else:
            if text != self._navigation.view.filter_text:
                self._navigation.change(filter_text=text, restarted=frozenset())
