"""The scheduler's answers during one poll, so that other processes can repeat it without asking."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from jobdash.transport.lane import Completed


@dataclass(slots=True)
class Transcript:
    """Queries and their answers. They are being recorded, or else replayed."""

    answers: dict[str, Completed] = field(default_factory=dict)
    mark: str = ""
    """The `Commands.mark` of the process that asked."""
    is_replayed: bool = False
    age: float = 0.0
    """For a replay, how many seconds before it the poll began."""

    def record(self, query: str, mark: str, answer: Completed) -> None:
        if not self.is_replayed:
            self.answers[query], self.mark = answer, mark

    def replay(self, query: str, mark: str) -> Completed | None:
        """Return the recorded answer to a query that uses `mark`, or None if it was not asked."""
        answer = self.answers.get(query.replace(mark, self.mark)) if self.is_replayed else None
        return answer and replace(
            answer, stdout=answer.stdout.replace(self.mark.encode(), mark.encode())
        )


_in_use: ContextVar[list[Transcript]] = ContextVar("transcript")


@contextmanager
def using(transcript: Transcript) -> Iterator[None]:
    """Record or replay this task's queries. Those of other tasks go to the scheduler as usual."""
    # A task that is started in the block inherits the list, and must find it empty afterwards.
    token = _in_use.set(holder := [transcript])
    try:
        yield
    finally:
        holder.clear()
        _in_use.reset(token)


def transcript_in_use() -> Transcript:
    """Return the one that this task is `using`, or else an empty one that nobody reads."""
    return next(iter(_in_use.get(())), None) or Transcript()
