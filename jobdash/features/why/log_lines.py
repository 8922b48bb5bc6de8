"""Splitting a log into lines that the error rules can read: no rank labels, boxes or times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

from jobdash.features.why.error_rules import BORDER, RULES, USAGE, Rank, Rule

LONGEST_LINE = 500
_MOST_LINES = 3000

# The rank or worker that a launcher puts before each line, or the frame of an exception group.
_PREFIX = re.compile(
    r" {0,4}\d{1,5}: (?! *0x)|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\(\w+ pid=[^)]*\) "
    r"|\[rank \d+\] | {2,8}[|+] (?=[A-Za-z]|  )(?!.*\|$)|\[\d{1,5}\](?: |$|(?=[A-Z#]))"
    r"|\[[\w.-]+: ?\d+(?::\d+:\d+)?\] (?<!:\d\d\] )|[a-z][\w.-]*\d[\w.-]* \d+: |G4WT\d+ > "
    r"|\d{1,5}:(?=[A-Z\t])"
)
_CLUTTER = re.compile(
    r"^.{0,80}\d%\|[^|]*\|[^]]*\]|^\{ ?(?=[A-Z])|^\S*/(?=slurm_script|condor_exec)"
    r"|^\[?\d{4}-\d\d-\d\d[ T][\d:.,]{5,}Z?\]?[ :|-]*|^\d\d/\d\d/\d\d \d\d:\d\d:\d\d "
)
# The two sides of a box, and any drawing at its left side.
_BOX = re.compile(r"([|*!#])\1?(?: +[\\/|_O][\\/|_ ]{0,4} )? (.*) \1{1,2}")
_NUMBER = re.compile(r"[1-9]\d*")
TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_RAISED = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_HANDLED = re.compile(r"WARN|Exception ignored|Logging error|(?i:retry|fall\w* back|skipping)")
_WARNING = re.compile(r"(?i:warning)|^(?:\d+: )?In .* :$")
_NOTICE_BORDER = "-" * 74
"""Open MPI puts this above and below each of its notices."""
_LONGEST_NOTICE, _LONGEST_WARNING, _LONGEST_HELP = 30, 8, 300
_OPTION = re.compile(r"\[?--?[A-Za-z]")
_MOST_PROSE_IN_HELP = 10
UNCAUGHT = Rule(Rank.FATAL, "", "")
_CAUGHT = Rule(Rank.HINT, "", "")
_FRAME = Rule(Rank.NOISE, "", "", frame=True)


@dataclass
class Line:
    """A line of a log. `text` is what it says, and `prefix` tells which process said it."""

    raw: str
    prefix: str
    text: str
    indent: int
    after_blank: bool
    known: Rule | None = None
    """The rule for a line inside a traceback, warning or notice, in place of one of RULES."""

    @property
    def rule(self) -> Rule | None:
        return self.known or _rule_for_shape(self.shape)

    @property
    def rank(self) -> Rank:
        return rule.rank if (rule := self.rule) else Rank.NOISE

    @property
    def is_frame(self) -> bool:
        return bool((rule := self.rule) and rule.frame)

    def is_under(self, other: "Line") -> bool:
        """Tell whether this line is indented further. Fortran puts one space before every line."""
        return self.indent > other.indent + 1

    @cached_property
    def shape(self) -> str:
        """The text with its numbers masked, which is the same each time that a message recurs."""
        return _NUMBER.sub("1", self.text)


def last_lines(text: str, count: int = 6) -> tuple[str, ...]:
    return tuple(line[:LONGEST_LINE] for line in text.split("\n") if line.strip())[-count:]


def rule_for(line: str) -> Rule | None:
    """Return the first error rule that matches a line of a log, if any does."""
    return _rule_for_shape(_NUMBER.sub("1", line))


@lru_cache(maxsize=2048)
def _rule_for_shape(shape: str) -> Rule | None:
    """Return the rule for a line with masked numbers. Logs repeat, so caching speeds this 20x."""
    return next((rule for rule in RULES if rule.regex.search(shape)), None)


def split_log(text: str) -> list[Line]:
    """Return the lines of a log that are not blank."""
    lines: list[Line] = []
    after_blank = False
    for whole in text.split("\n")[-_MOST_LINES:]:
        raw = whole[:LONGEST_LINE].rstrip()
        # Both the launcher and the program may label a line.
        rest = _without_prefix(_without_prefix(raw))
        prefix = raw[: len(raw) - len(rest)]
        said = _CLUTTER.sub("", rest).strip()
        if box := _BOX.fullmatch(said):
            said = box[2].strip()
        if said:
            indent = len(rest[: -len(rest.lstrip())].expandtabs())
            lines.append(Line(raw, prefix.strip(), said, indent, after_blank))
        after_blank = not said
    _mark_tracebacks(lines)
    for at, line in enumerate(lines):
        if not line.known:
            for each in _harmless_text_at(lines, at):
                each.known = each.known or _FRAME
    return lines


def _without_prefix(line: str) -> str:
    return line[found.end() :] if (found := _PREFIX.match(line)) else line


def _mark_tracebacks(lines: list[Line]) -> None:
    """Set `known` on the lines that belong to a Python traceback."""
    raising: dict[str, Rule] = {}
    margin = 0
    for before, line in zip([None, *lines], lines, strict=False):
        if TRACEBACK.search(line.text):
            handled = before and _HANDLED.search(before.text) and not before.known
            raising[line.prefix], line.known = _CAUGHT if handled else UNCAUGHT, _FRAME
            margin = line.indent
        elif line.prefix in raising:
            if line.indent > margin or line.text[0] in "│╰>":
                line.known = _FRAME
            elif _RAISED.match(line.text):
                raised, rule = raising.pop(line.prefix), line.rule
                line.known = rule if rule and (rule.rank is Rank.ECHO or rule.raised) else raised


def _harmless_text_at(lines: Sequence[Line], at: int) -> list[Line]:
    """Return the rest of the warning, help text or launcher's notice that starts at a line."""
    first = lines[at]
    if first.text[:5].lower() == "usage" and first.rule is USAGE:
        return _help_text(lines[at + 1 : at + _LONGEST_HELP])
    is_boxed = at > 0 and lines[at - 1].text == _NOTICE_BORDER
    is_launchers = is_boxed and (first.rank <= Rank.ECHO or first.text.startswith("Open MPI"))
    if is_launchers and first.rule and not first.is_frame:
        below = lines[at + 1 : at + _LONGEST_NOTICE]
        notice = list(takewhile(lambda line: line.rule is not BORDER, below))
        is_closed = len(notice) < len(below)
        return [line for line in notice if is_closed and line.rank <= Rank.ERROR]
    if _WARNING.search(first.text) and first.rule and first.rank is Rank.NOISE:
        below = lines[at + 1 : at + _LONGEST_WARNING]
        text = takewhile(lambda line: line.is_under(first) and not line.after_blank, below)
        return [line for line in text if first.rule.below or line.rank < Rank.ERROR]
    return []


def _help_text(below: Sequence[Line]) -> list[Line]:
    """Return the lines under `Usage:` down to the last option or indented line, but no errors."""
    end = 0
    for at, line in enumerate(below):
        if at - end > _MOST_PROSE_IN_HELP or line.known or line.rule is USAGE:
            break
        if line.indent > 1 or _OPTION.match(line.text):
            end = at + 1
    return [line for line in below[:end] if line.rank < Rank.ERROR or _OPTION.match(line.text)]
