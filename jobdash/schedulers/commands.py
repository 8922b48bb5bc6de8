"""Running a scheduler's commands, counting them, and explaining their failures."""

import copy
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Self

from jobdash.errors import TimedOutError, UnreachableError
from jobdash.model.text import one_line
from jobdash.schedulers.transcript import transcript_in_use
from jobdash.transport.combined import COMBINED, split_answers
from jobdash.transport.lane import Completed
from jobdash.transport.shell import Shell

NOT_FOUND = 127
_FAILED = "{program} failed on {where}: {complaint}."
_ASKED_AHEAD: ContextVar[dict[str, Completed] | None] = ContextVar("asked_ahead", default=None)


async def path_searched(shell: Shell) -> str:
    """Return a sentence that shows the host's PATH, to append to an error message."""
    path = (await shell.run('printf %s "$PATH"', urgent=True)).text
    return f" The PATH searched was {one_line(path)}"


class Commands(ABC):
    """Runs one scheduler's commands. A subclass supplies their environment and error messages."""

    prelude: str
    """Shell lines that make the commands' output predictable."""
    module: str
    """The name that `module load` would need to provide the commands."""
    when_down: str
    """The advice to give when a command fails."""
    when_missing = _FAILED

    def __init__(self, where: str, shell: Shell) -> None:
        self.where = where
        self.shell = shell
        self.count = 0
        self.mark = f"~{secrets.token_hex(2)}"
        """Random text for the delimiters in a query's output, as a job's name may hold anything."""
        self._searched = ""
        self._original = self

    def using(self, shell: Shell) -> Self:
        """Return a copy that uses another shell, but shares this one's count of commands run."""
        other = copy.copy(self)
        other.shell = shell
        return other

    @staticmethod
    @abstractmethod
    def complaint(done: Completed) -> str:
        """Return a failed command's error message, on one line."""

    async def run(
        self,
        script: str,
        *,
        changes: bool = False,
        timeout: int = 60,
        count: int = 1,
        prelude: str | None = None,
        long: bool = False,
        known_as: str | None = None,
    ) -> Completed:
        """Run a script that holds `count` scheduler commands.

        Set `changes` if it alters anything. Set `long` to compress a query's output in transit.
        A query whose text depends on the moment needs a `known_as`, to be found in a `Transcript`.
        """
        transcript, query = transcript_in_use(), known_as or script
        if not changes and (recorded := transcript.replay(query, self.mark)):
            return recorded
        await self.shell.account()  # A command that was never sent does not count.
        done = (_ASKED_AHEAD.get() or {}).pop(query, None)
        if not done:
            self._original.count += count
            script = f"{prelude or self.prelude}\n{script}"
            if long and not changes:
                done = await self.shell.run_compressed(script, timeout=timeout)
            else:
                done = await self.shell.run(script, changes=changes, timeout=timeout, urgent=True)
        if done.status == NOT_FOUND:
            self._searched = await path_searched(self.shell)
        elif not changes:
            transcript.record(query, self.mark, done)
        return done

    @asynccontextmanager
    async def asked_ahead(
        self, queries: Sequence[str], script: str
    ) -> AsyncIterator[list[Completed]]:
        """Get the answers to the queries that the block is likely to `run`, in one round trip.

        The script passes them to `jd_answer` in turn, and stops at one that seems needless. A wrong
        guess costs only time, as the block runs any query that has no answer yet. Yield any
        further answers that the script gave.
        """
        mark, answers = secrets.token_hex(8), []
        if not transcript_in_use().answers:  # A poll's queries are shared one by one.
            with suppress(TimedOutError):
                whole = f"{COMBINED.call('jd_use_mark', mark)}\n{script}"
                answers = split_answers(await self.run(whole, long=True), mark)
        self._original.count += max(0, len(answers) - 1)
        token = _ASKED_AHEAD.set(dict(zip(queries, answers, strict=False)))
        try:
            yield answers[len(queries) :]
        finally:
            _ASKED_AHEAD.reset(token)

    async def read(self, script: str, *, long: bool = False, program: str = "") -> Completed:
        """Run a query, and raise if it fails. `program` defaults to the script's first word."""
        done = await self.run(script, long=long, timeout=120 if long else 60)
        if not done.ok:
            raise self.failure(program or script.split()[0], done)
        return done

    def failure(self, program: str, done: Completed) -> UnreachableError:
        """Return the error to raise for a failed command, with advice for the user."""
        cause, remedy = _FAILED, self.when_down
        if done.status == NOT_FOUND:
            cause = self.when_missing
            remedy = f'If it needs a module, put setup = "module load {self.module}" in the config.'
            remedy += self._searched
        cause = cause.format(program=program, where=self.where, complaint=self.complaint(done))
        return UnreachableError(f"{cause} {remedy}")
