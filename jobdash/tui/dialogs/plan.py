"""The dialog that shows a plan, lets the user adjust it, and confirms exactly what is shown."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Input, Label

from jobdash.errors import JobdashError
from jobdash.model.text import one_line, printable
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.widgets.scroll_text import ScrollText
from jobdash.tui.workers import in_background

Plan = TypeVar("Plan")
SWITCH = "e"
"""The key that switches between a proposal and its `other`."""


@dataclass(frozen=True, slots=True)
class Proposal(Generic[Plan]):
    """An action for the user to confirm, such as a restart, and what `PlanDialog` shows for it."""

    plan: Plan
    body: RenderableType
    answers: Mapping[str, str]
    """The keys that confirm the plan, each with its label."""
    assumed: Mapping[str, str] = field(default_factory=dict)
    """Each field's placeholder: the value that applies if it is left empty."""
    filled: Mapping[str, str] = field(default_factory=dict)
    """Text to prefill empty input fields with, by field name. `plan` already uses these values."""
    other: "Proposal[Plan] | None" = None
    """An alternative proposal that the user can switch to."""
    switch: str = ""
    """The label of the key that switches to `other`."""


class PlanDialog(Dialog[tuple[Plan, str]]):
    """Shows a planned action above some input fields, and plans again when the user edits them.

    `propose` makes the plan from the non-empty fields. The dialog returns (plan, key pressed).
    """

    def __init__(
        self,
        title: str,
        fields: Iterable[str],
        propose: Callable[[Mapping[str, str]], Awaitable[Proposal[Plan]]],
        *,
        start_in_fields: bool = False,
    ) -> None:
        self._fields = {name: Input(compact=True, id=name) for name in fields}
        self._propose = propose
        self._text = ScrollText(leave_rows=8 + len(self._fields))
        self._proposal: Proposal[Plan] | None = None
        self._planned_for: Mapping[str, str] | None = None
        self._switched = False
        self.first_focus = next(iter(self._fields.values())) if start_in_fields else self._text
        rows = [
            Horizontal(Label(Content(name)), entry, classes="field" if at else "field first")
            for at, (name, entry) in enumerate(self._fields.items())
        ]
        super().__init__(title, [self._text, *rows], {})

    def choices(self) -> Mapping[str, str]:
        if isinstance(self.focused, Input):
            return {"enter": "use these", "tab": "next", "escape": "close"}
        adjust = {"tab": "adjust"} if self._fields else {}
        if self._proposal is None:
            return {**adjust, "n": "close"}
        answers, switch = self._proposal.answers, self._proposal.switch
        other = {SWITCH: switch} if switch else {}
        return {**answers, **other, **adjust, "n": "no" if answers else "close"}

    def take(self, key: str) -> bool:
        shown = self._proposal
        if isinstance(self.focused, Input):
            if key != "enter":
                return super().take(key)
            self.set_focus(self._text)
            self._replan()
        elif shown and key in shown.answers:
            if not self._replan():
                self.answer((shown.plan, key))
        elif shown and shown.other and key == SWITCH:
            self._switched = not self._switched
            self._show(replace(shown.other, other=replace(shown, filled={})))
        else:
            return super().take("escape" if key == "n" else key)
        return True

    def on_mount(self) -> None:
        self._replan()

    def on_input_blurred(self) -> None:
        if self.focused is self._text:
            self._replan()

    def _replan(self) -> bool:
        """Start planning again if the fields have changed, and return whether they had."""
        values = {name: entry.value.strip() for name, entry in self._fields.items()}
        if values == self._planned_for:
            return False
        self._planned_for, self._proposal = values, None
        self._text.show(Text("Working out the plan…", "dim"))
        self.keys.redraw()
        in_background(self, partial(self._plan, values), replacing="load")
        return True

    async def _plan(self, values: Mapping[str, str]) -> None:
        try:
            first = await self._propose({name: value for name, value in values.items() if value})
        except JobdashError as error:
            self._text.show(Text(printable(str(error)), "red"))
        else:
            self._show(
                replace(first.other, other=first) if first.other and self._switched else first
            )

    def _show(self, proposal: Proposal[Plan]) -> None:
        self._proposal = proposal
        self._text.show(proposal.body)
        for name, entry in self._fields.items():
            if not entry.value and (text := proposal.filled.get(name)):
                entry.value, self._planned_for = text, {**(self._planned_for or {}), name: text}
            if not entry.value:
                entry.placeholder = one_line(proposal.assumed.get(name, ""))
        self.keys.redraw()
