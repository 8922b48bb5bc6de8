"""A plan to look at, adjust and confirm. What is confirmed is exactly what is shown."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.containers import Horizontal
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Label

from jobdash.errors import JobdashError
from jobdash.model.text import one_line, printable
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.sheet import Sheet
from jobdash.tui.workers import in_background

Plan = TypeVar("Plan")


@dataclass(frozen=True, slots=True)
class Proposal(Generic[Plan]):
    plan: Plan
    body: RenderableType
    answers: Mapping[str, str]
    """The keys that carry it out, with a word for each."""
    assumed: Mapping[str, str] = field(default_factory=dict)
    """What each field comes to if it is left empty."""


class PlanDialog(Dialog[tuple[Plan, str]]):
    """The answer is the plan and the key pressed."""

    def __init__(
        self,
        title: str,
        fields: Iterable[str],
        propose: Callable[[Mapping[str, str]], Awaitable[Proposal[Plan]]],
        *,
        start_in_fields: bool = False,
    ) -> None:
        super().__init__(title)
        self._fields = {name: Input(compact=True, id=name) for name in fields}
        self._propose = propose
        self._sheet = Sheet(leave_rows=8 + len(self._fields))
        self._proposal: Proposal[Plan] | None = None
        self._planned_for: Mapping[str, str] | None = None
        self.AUTO_FOCUS = "Input" if start_in_fields else "Sheet"  # type: ignore[misc]

    def parts(self) -> Iterable[Widget]:
        yield self._sheet
        for at, (name, entry) in enumerate(self._fields.items()):
            yield Horizontal(Label(Content(name)), entry, classes="field" + " first" * (not at))

    def choices(self) -> Mapping[str, str]:
        if isinstance(self.focused, Input):
            return {"enter": "use these", "tab": "next", "escape": "close"}
        answers = self._proposal.answers if self._proposal else {}
        return {**answers, "tab": "adjust", "n": "no" if answers else "close"}

    def take(self, key: str) -> bool:
        if self._proposal and key in self._proposal.answers and not self._replan():
            self.answer((self._proposal.plan, key))
            return True
        return super().take("escape" if key == "n" else key)

    def on_mount(self) -> None:
        self._replan()

    def on_input_submitted(self) -> None:
        self._replan()
        self.set_focus(self._sheet)

    def on_input_blurred(self) -> None:
        if self.focused is self._sheet:
            self._replan()

    def _replan(self) -> bool:
        """Whether the fields had changed."""
        values = {name: entry.value.strip() for name, entry in self._fields.items()}
        if values == self._planned_for:
            return False
        self._planned_for, self._proposal = values, None
        self._sheet.show(Text("Working out the plan…", "dim"))
        self.keys.redraw()
        in_background(self, partial(self._plan, values), replacing="load")
        return True

    async def _plan(self, values: Mapping[str, str]) -> None:
        try:
            self._proposal = await self._propose(values)
        except JobdashError as error:
            self._sheet.show(Text(printable(str(error)), "red"))
            return
        self._sheet.show(self._proposal.body)
        for name, entry in self._fields.items():
            if not entry.value:
                entry.placeholder = one_line(self._proposal.assumed.get(name, ""))
        self.keys.redraw()
