"""Finding, in the end of a log, the error that caused the others.

Errors come in bursts of nearby lines: a cause, and the complaints that follow from it. The last
burst is taken to have ended the job. Its cause is an error that reports a lack of memory or disk,
or failing that, the first of the lines that `error_rules` ranks highest.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from jobdash.features.why.error_kinds import SHORTAGES, Category, ErrorKind, categorize
from jobdash.features.why.error_rules import EXCEPTION, RULES, Rank, Rule

_LONGEST_LINE = 500
_MOST_LINES = 3000
_MOST_IN_A_BURST = 100
_LONGEST_REPORT = 300
_GAP = 2
"""Two error lines are taken as unrelated if more than this many ordinary lines lie between them."""
_EXCERPT_LINES = 14

# The rank or worker that a launcher puts before each line, or the frame of an exception group.
_PREFIX = re.compile(
    r" {0,4}\d{1,5}: (?! *0x)|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\(\w+ pid=[^)]*\) "
    r"|\[rank \d+\] | {2,8}[|+] (?=[A-Za-z]|  )"
)
_CLUTTER = re.compile(
    r"^.{0,80}\d%\|[^|]*\|[^]]*\]|^\{ ?(?=[A-Z])|^\S*/(?=slurm_script|condor_exec)"
    r"|^\[?\d{4}-\d\d-\d\d[ T][\d:.,]{5,}Z?\]?[ :|-]*|^\d\d/\d\d/\d\d \d\d:\d\d:\d\d "
)
_LEAD = re.compile(r'^(?:slurm_script: |condor_exec.exe: |Exception in thread "[^"]*" )')
_NUMBER = re.compile(r"[1-9]\d*")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_RAISED = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_SURVIVED = re.compile(r"WARN|Exception ignored|Logging error|(?i:retry|fall\w* back|skipping)")
_CHAIN = re.compile(r"During handling of the above|The above exception was")
_CLASS = re.compile(rf"\b({EXCEPTION})\b")
_VARYING = re.compile(r"0x[0-9a-f]+|[^\s'\"]*/[^\s'\":]+|[\w.-]*\d[\w.:-]*")
_UNCAUGHT = Rule(Rank.FATAL, "", "")
_CAUGHT = Rule(Rank.HINT, "", "")
_FRAME = Rule(Rank.NOISE, "", "")


@dataclass(frozen=True, slots=True)
class LogError:
    """The line of a log that best explains a failure, with the lines around it."""

    line: str
    category: Category
    rank: Rank
    excerpt: tuple[str, ...] = ()
    lines_after: int = 0
    """How many lines of ordinary output followed the error."""

    @property
    def kind(self) -> ErrorKind:
        return self.category.kind

    @property
    def signature(self) -> str:
        """The error line with its numbers and paths masked, for grouping alike errors."""
        return _VARYING.sub("N", self.line)[:200]

    @property
    def exception(self) -> str | None:
        """The name of the exception class in the error line, without its module."""
        found = _CLASS.search(self.line.partition(": ")[0])
        return found[1].rpartition(".")[2] if found else None


@dataclass(slots=True)
class _Line:
    raw: str
    prefix: str
    text: str
    indented: bool
    known: Rule | None = None
    """The rule for a line inside a traceback or R warning. If set, it is used in place of RULES."""

    @property
    def rule(self) -> Rule | None:
        return self.known or rule_for(self.text)

    @property
    def rank(self) -> Rank:
        return rule.rank if (rule := self.rule) else Rank.NOISE

    @property
    def ordinary(self) -> bool:
        return not self.indented and self.rule is None


def last_lines(text: str, count: int = 6) -> tuple[str, ...]:
    return tuple(line[:_LONGEST_LINE] for line in text.split("\n") if line.strip())[-count:]


def rule_for(line: str) -> Rule | None:
    """Return the first error rule that matches a line of a log, if any does."""
    return _rule_for_shape(_NUMBER.sub("1", line))


@lru_cache(maxsize=2048)
def _rule_for_shape(shape: str) -> Rule | None:
    """Return the rule for a line with masked numbers. Logs repeat, so caching speeds this 20x."""
    return next((rule for rule in RULES if rule.regex.search(shape)), None)


def find_error(text: str) -> LogError | None:
    """Return the root error in the plain text of a log's end, or None if it has no error."""
    lines = _split(text)
    burst = _last_burst(lines)
    if not burst:
        return None
    said = {at: _message(lines, at) for at in burst}
    at = min(
        burst,
        key=lambda at: (
            lines[at].rank < Rank.ERROR or categorize(said[at]).kind not in SHORTAGES,
            -lines[at].rank,
            at,
        ),
    )
    message, category = _with_chained(lines, at, said[at])
    if steps := [each for each in burst if lines[each].rank is Rank.STEP and each != at]:
        message += f" ({said[steps[0]]})"
    start = at - (_EXCERPT_LINES - 1 if lines[at].known else 4)
    excerpt = lines[max(0, start) : at + (1 if lines[at].known else 6)]
    opening = max((n for n, line in enumerate(excerpt) if _TRACEBACK.search(line.text)), default=0)
    return LogError(
        message,
        category,
        lines[at].rank,
        tuple(line.raw for line in excerpt[opening if lines[at].known else 0 :]),
        sum(line.ordinary for line in lines[burst[-1] + 1 :]),
    )


def _split(text: str) -> list[_Line]:
    """Split a log into lines, and mark those that belong to a Python traceback or an R warning."""
    lines: list[_Line] = []
    raising: dict[str, Rule] = {}
    margin = 0
    for raw in last_lines(text, _MOST_LINES):
        prefix = found[0] if (found := _PREFIX.match(raw)) else ""
        rest = raw[len(prefix) :]
        line = _Line(raw.rstrip(), prefix.strip(), _CLUTTER.sub("", rest).strip(), rest[:1] <= " ")
        if not line.text:
            continue
        if _TRACEBACK.search(line.text):
            survived = lines and _SURVIVED.search(lines[-1].text) and not lines[-1].known
            raising[line.prefix], line.known = _CAUGHT if survived else _UNCAUGHT, _FRAME
            margin = len(rest) - len(rest.lstrip())
        elif line.prefix in raising:
            if len(rest) - len(rest.lstrip()) > margin or line.text[0] in "│╰>":
                line.known = _FRAME
            elif _RAISED.match(line.text):
                raised, rule = raising.pop(line.prefix), line.rule
                line.known = rule if rule and (rule.rank is Rank.ECHO or rule.raised) else raised
        elif line.indented and lines and lines[-1].text.endswith(" :") and _is_warning(lines[-1]):
            line.known = _FRAME
        lines.append(line)
    return lines


def _is_warning(line: _Line) -> bool:
    return line.rule is not None and line.rule.rank is Rank.NOISE and line.rule.below


def _last_burst(lines: Sequence[_Line]) -> list[int]:
    """Return the indices of the log's last cluster of error lines, however far back it is."""
    burst: list[int] = []
    weak: list[int] = []
    gap = since_end = 0
    for at in reversed(range(len(lines))):
        line = lines[at]
        if line.ordinary:
            gap, since_end = gap + 1, since_end + 1
            if burst and gap > _GAP:
                break
        elif line.rank >= Rank.ERROR or (burst and line.rank):
            later_hints = (lines[n].rank >= Rank.HINT and not lines[n].known for n in weak)
            if not burst and gap > 4 * _GAP and any(later_hints):
                break
            burst.append(at)
            gap = 0
            if len(burst) == _MOST_IN_A_BURST:
                break
        elif line.rank is Rank.HINT and since_end > 3 * _GAP and not line.known:
            continue  # With much work after it, a mere hint was not what ended the job.
        elif line.rank and len(weak) < _MOST_IN_A_BURST:
            weak.append(at)
            gap = 0
    return sorted(burst + weak)


def _following(lines: Sequence[_Line], at: int) -> Iterator[_Line]:
    """Yield the remaining lines of the error report that begins at index `at`."""
    gap = 0
    for line in lines[at + 1 : at + _LONGEST_REPORT]:
        if line.prefix == lines[at].prefix:
            yield line
            gap = gap + 1 if line.ordinary else 0
            if gap > _GAP:
                return


def _message(lines: Sequence[_Line], at: int) -> str:
    """Return the error message at index `at` as one line, joined with its continuation lines."""
    line = lines[at]
    rule, parts = line.rule or _FRAME, [line.text]
    if rule.above and at:
        parts = [lines[at - 1].text]
    details = [
        each.text
        for each in _following(lines, at)
        if rule.detail and re.search(rule.detail, each.text)
    ]
    goes_on = rule.below or (parts[0].endswith(":") and rule.rank is not Rank.STEP)
    if goes_on and (rule.below or not details):
        worded = (each for each in _following(lines, at) if each.text[1:].strip("-="))
        for each in islice(worded, 2):
            parts.append(each.text)
            if not each.text.endswith(":"):
                break
    if details and details[-1] not in parts:
        cause = details[-1].removeprefix("Caused by: ")
        # Java wraps an exception in others, of which the innermost says the most.
        parts = [cause] if cause != details[-1] else [*parts, cause.removeprefix("! ")]
    if (details and not rule.below) or parts[0].startswith("Error "):
        parts[:-1] = (part if part.endswith(":") else f"{part}:" for part in parts[:-1])
    words = " ".join(parts).split()
    return _LEAD.sub("", " ".join(words)).rstrip(":")[:_LONGEST_LINE]


def _with_chained(lines: Sequence[_Line], at: int, message: str) -> tuple[str, Category]:
    """Return the message and category of the Python exception chain that starts at line `at`.

    The first exception is reported alone if it is about a lack of memory or disk, or if it has a
    known category and the last has none. Otherwise the message is `LAST (after FIRST)`.
    """
    category, last, chained = categorize(message), None, False
    if not lines[at].known:
        return message, category
    for after in range(at + 1, len(lines)):
        line = lines[after]
        if line.prefix != lines[at].prefix:
            continue
        if _CHAIN.match(line.text):
            chained = True
        elif line.known is _UNCAUGHT and chained:
            last, chained = _message(lines, after), False
        elif line.known and not chained:
            break
    if last is None or last in message:
        return message, category
    if category.kind in SHORTAGES or (
        category.kind is not ErrorKind.OTHER and categorize(last).kind is ErrorKind.OTHER
    ):
        return message, category
    return last if message in last else f"{last} (after {message})", categorize(last)
