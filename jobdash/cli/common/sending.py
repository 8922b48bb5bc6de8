"""Showing on the terminal how a run's files are sent, and asking the questions that come up."""

from typing import TYPE_CHECKING, Self

from rich.text import Text

from jobdash.cli.common.runtime import confirm, err, warn
from jobdash.errors import NeedsConsentError
from jobdash.features.runs.listener import Listener
from jobdash.model.text import one_line, printable
from jobdash.model.units import format_size

if TYPE_CHECKING:
    from rich.status import Status


class Sending:
    """Prints each stage of a submit, below which one line shows what is under way."""

    def __init__(self, *, yes: bool = False) -> None:
        self.sent_bytes = 0
        self.listener = Listener(
            on_note=self._note,
            on_stage=self._stage,
            on_upload=self._upload,
            on_build=lambda line: self._show(f"Building the environment: {line.strip()}"),
            ask=self._ask,
        )
        self._yes = yes
        self._status: Status | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._status:
            self._status.stop()
            self._status = None

    def _note(self, note: str) -> None:
        self.clear()
        warn(note)

    def _stage(self, sentence: str) -> None:
        self.clear()
        err.print(printable(sentence))

    def _ask(self, question: NeedsConsentError) -> None:
        self.clear()
        confirm(question.question, yes=self._yes)

    def _upload(self, sent: int, total: int) -> None:
        self.sent_bytes = sent
        if sent < total:
            self._show(f"Sending: {format_size(sent)} of {format_size(total)} ({sent / total:.0%})")

    def _show(self, text: str) -> None:
        # The line takes over the cursor, so it starts only now, after any login prompt.
        if not err.is_terminal:
            return
        line = Text(one_line(text)[: max(10, err.width - 3)])
        if self._status:
            self._status.update(line)
        else:
            self._status = err.status(line)
            self._status.start()
