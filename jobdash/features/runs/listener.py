"""How a face follows the sending of a run's files, and answers its questions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jobdash.errors import NeedsConsentError
from jobdash.remote.archive import OnProgress


def _ignore(*_: object) -> None:
    pass


def _decline(question: NeedsConsentError) -> None:
    raise question


@dataclass(frozen=True, slots=True, kw_only=True)
class Listener:
    """The functions that are called while files are sent."""

    on_note: Callable[[str], None] = _ignore
    """Gets each warning, such as of files that were not sent."""
    on_stage: Callable[[str], None] = _ignore
    """Gets a sentence when a project's files have been sent, and when its environment is ready."""
    on_upload: OnProgress = _ignore
    on_build: Callable[[str], None] = _ignore
    """Gets each line of output while an environment is built."""
    ask: Callable[[NeedsConsentError], None] = _decline
    """Returns if the user agrees, and raises if not."""

    def asking_once(self, *, yes: bool = False) -> "Listener":
        """Return a copy that asks each kind of question only once or, with `yes`, never."""
        agreed: set[type[NeedsConsentError]] = set()

        def ask(question: NeedsConsentError) -> None:
            if not (yes or type(question) in agreed):
                self.ask(question)
                agreed.add(type(question))

        return replace(self, ask=ask)


SILENT = Listener()
