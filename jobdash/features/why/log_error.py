"""An error found in a log, and which of two errors is the cause of the other."""

import re
from dataclasses import dataclass, replace

from jobdash.features.why.error_kinds import SHORTAGES, Category, ErrorKind
from jobdash.features.why.error_messages import is_banner
from jobdash.features.why.error_rules import EXCEPTION, Rank

SETUP = re.compile(r"(?i)modulefile|lmod|\bmodule(?:: |cmd)|conda(?:: |error| env)|activate[:']")
"""An error with these words is a failure to load a module or an environment."""
NEEDS_SETUP = re.compile(
    r"No module named|ImportError|SyntaxError|: (?:command )?not found|shared object|no package"
    r"|execve"
)
"""What goes wrong later, if a module or an environment was not loaded."""
CHORE = re.compile(r"(?:^|: )line \d+: |^(?:cp|mv|rm|ls|cat|mkdir|chmod|touch): |^\(standard_in\) ")
"""A complaint of the shell or of a small tool, after which a script runs on. The last is bc's."""
_BAD_INPUT = re.compile(r"(?i)empty|end.of.file|EOF|truncated")

_CLASS = re.compile(rf"\b({EXCEPTION})\b")
_VARYING = re.compile(r"0x[0-9a-f]+|[^\s'\"]*/[^\s'\":]+|[\w.-]*\d[\w.:-]*")
_SECOND_FAILURE = re.compile(r" \((?:earlier|later|also|last words): .*")
_LONGEST_SECOND_FAILURE = 200


@dataclass(frozen=True, slots=True)
class LogError:
    """The line of a log that best explains a failure, with the lines around it."""

    line: str
    category: Category
    rank: Rank
    excerpt: tuple[str, ...] = ()

    @property
    def kind(self) -> ErrorKind:
        return self.category.kind

    @property
    def signature(self) -> str:
        """The error with its numbers and paths masked, for grouping alike errors."""
        return _VARYING.sub("N", _SECOND_FAILURE.sub("", self.line))[:200]

    @property
    def exception(self) -> str | None:
        """The name of the exception class in the error line, without its module."""
        found = _CLASS.search(self.line.partition(": ")[0])
        return found[1].rpartition(".")[2] if found else None

    @property
    def is_chore(self) -> bool:
        """Whether this is a complaint of the shell or of a small tool, which stops no script."""
        return self.rank is Rank.ERROR and bool(CHORE.search(self.line))

    @property
    def may_be_aftermath(self) -> bool:
        """Whether this is the sort of error that another failure often causes."""
        if self.kind in (ErrorKind.MISSING, ErrorKind.CRASH) or self.rank < Rank.ERROR:
            return True
        line = self.line
        is_vague = self.is_chore or is_banner(line)
        return is_vague or bool(NEEDS_SETUP.search(line) or _BAD_INPUT.search(line))

    def explains(self, other: "LogError") -> bool:
        """Tell whether this failure is the likely cause of another."""
        if self.rank < Rank.ERROR:
            return False
        if self.kind in SHORTAGES:
            return True
        if SETUP.search(self.line):
            return bool(NEEDS_SETUP.search(other.line)) or other.rank < Rank.ERROR
        if CHORE.search(self.line) and other.rank <= Rank.ERROR:
            return True
        return other.may_be_aftermath and (self.rank >= Rank.SIGNAL or other.rank <= Rank.ERROR)

    def naming(self, when: str, other: "LogError") -> "LogError":
        """Return this error with another failure in brackets, unless the two say the same."""
        words, other_words = set(self.signature.split()), set(other.signature.split())
        is_alike = len(other_words - words) <= len(other_words) // 8
        adds_nothing = other.rank < Rank.ERROR and is_banner(other.line)
        if is_alike or adds_nothing or self.kind is other.kind is ErrorKind.CRASH:
            return self
        first, second = (_SECOND_FAILURE.sub("", each.line) for each in (self, other))
        line = f"{first} ({when}: {second[:_LONGEST_SECOND_FAILURE]})"
        return replace(self, line=line, rank=max(self.rank, other.rank))
