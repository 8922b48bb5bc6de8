"""Putting an error into one line: its continuation, a banner's reason, or what a stack shows.

A banner has nothing but words of alarm, names, versions and paths, such as `FOAM FATAL IO ERROR`.
One that opens a report has its reason below. One that closes it, such as `aborting the run`, has
its reason above.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from jobdash.features.why.error_rules import (
    BORDER,
    HANDLER,
    SIGNAL_HANDLERS,
    STACK,
    STEP_FAILED,
    USAGE,
    Rank,
)
from jobdash.features.why.log_lines import LONGEST_LINE, Line

_LONGEST_REPORT = 300
_MOST_UNRELATED = 2
"""A report is over after more than this many lines of ordinary output."""
_BANNER_REACH = 20
"""How many lines may lie between a banner and its reason."""
_GUESS_REACH = 3
"""The same, for a reason that has only weak words of trouble, or none."""
_MOST_REASON_LINES = 3
_WRAPPED_WIDTHS = range(60, 101)

_LEAD = re.compile(r'^(?:slurm_script: |condor_exec.exe: |Exception in thread "[^"]*" |-+> )')
_ORNAMENT = re.compile(r"^[-=*#!%?.]{2,} | [-=*#!%]{2,}$")
_CLOSING = re.compile(
    r"(?i)\b(?:abort|terminat|stop|exit|abnormal|ended|endrun|quit|halt|dying|fehler)\w*"
)
_ALARM = re.compile(
    rf"{_CLOSING.pattern}|err(?:ors?)?|fatal|exception|fail\w*|critical|severe|bomb|panic"
)
# Paths, versions, dates, big letters drawn with small ones, and the name of a routine.
_PARTICULARS = re.compile(
    r"(?i)\b(?:in |from )?(?:(?:sub)?routine|function|module):? \S+|\b(?:in|via) \S+(?= at |\W*$)"
    r"|(?<!\S)(?=\S*[\d/_])\S+|\b(?:mon|tue|wed|thu|fri|sat|sun) \w{3}\b|\b(\w)\1*\b|<[^<>]*>"
    r"|\b\w+\.(?:f|c|cc|cpp|h)\b|(?<=abnormal )end|\b[a-z]{1,9} ?= *(?=\d)"
)
_FILLER = re.compile(
    r"(?i)an?|the|this|there|is|was|were|has|have|been|in|on|at|of|to|by|via|from|with|due|now|will"
    r"|and|occurr?ed|called|detected|encountered|found|following|finished|begin|start|message|code"
    r"|program|run|job|execution|calculation|simulation|application|user|input|internal|io|source"
    r"|file|line|rank|mpi|pe|node|task|process(?:or)?|master|status|out|src|issued"
    r"|unrecoverable|be|detection|finish|level|number|backtrace"
)
_WORD = re.compile(r"[^\W\d]{2,}")
_PROSE = re.compile(r"[A-Za-z]{2,},? [A-Za-z]+ [A-Za-z]{2,}")
_FIGURE = re.compile(r"(?:[=:]|\.\.\.) *[-+]?[\d.]+\S*(?: \S+)?$")
_FRAME_NAME = re.compile(r"#\d+ +(?:0x\w+ in )?(?:[a-z]+ )?([A-Za-z_][\w:]*)")
_RUNTIME_FRAME = re.compile(r"(?i)print_?stack|backtrace|handler|^_|raise|abort|signal|^in$")


def message_at(lines: Sequence[Line], at: int) -> str:
    """Return the error at index `at` as one line."""
    line = lines[at]
    rule, report = line.rule, _report_below(lines, at)
    details = [each.text for each in report if rule and rule.is_detail(each.text)]
    parts = [line.text]
    if rule is STACK or rule is HANDLER:
        parts = [_describe_stack([line, *report])]
    elif rule and rule.above:
        above = (each.text for each in reversed(lines[:at]) if each.rule is not BORDER)
        parts = [next(above, line.text)]
    elif rule and rule.below:
        parts += _rest_of(line, report)
    elif rule is USAGE:
        parts += [each.text for each in report[:1] if " " not in line.text]
    elif details or line.rank is Rank.STEP:
        pass
    elif line.rank >= Rank.WEAK and not line.known and not says_something(line):
        parts = _explain_banner(lines, at, report)
    elif line.text.endswith(":"):
        parts += _rest_of(line, report)
    elif line.rank in (Rank.WEAK, Rank.HINT) and at and _is_second_half(lines[at - 1], line):
        parts = [f"{lines[at - 1].text} {line.text}"]
    if details and not any(details[-1] in part for part in parts):
        cause = details[-1].removeprefix("Caused by: ")
        # Java wraps an exception in others, of which the innermost says the most.
        parts = [cause] if cause != details[-1] else [*parts, cause.removeprefix("! ")]
    return _joined(parts)


@lru_cache(maxsize=512)  # Every rank may print the same banner.
def is_banner(text: str) -> bool:
    """Tell whether a line has nothing but words of alarm, a program's name and particulars."""
    words = _own_words(text)
    others = [word for word in words if not _ALARM.fullmatch(word)]
    if len(others) != 1 or others == words[-1:] or "fail" in text.lower():
        return not others
    # One other word may be the program's name. "SCF failed" and "Bus error" do say something.
    return others[0].isupper() or len(words) > 2


def _own_words(text: str) -> list[str]:
    words = dict.fromkeys(_WORD.findall(_PARTICULARS.sub(" ", text)))
    return [word for word in words if not _FILLER.fullmatch(word)]


def says_something(line: Line) -> bool:
    """Tell whether a line is more than a border, a banner, or a place in the source."""
    return not line.is_frame and not is_banner(line.text)


def is_sentence(line: Line) -> bool:
    """Tell whether a line is ordinary output in words, as opposed to figures."""
    return not line.rule and bool(_PROSE.search(line.text)) and not _FIGURE.search(line.text)


def _report_below(lines: Sequence[Line], at: int) -> list[Line]:
    """Return the lines that may continue the report that begins at index `at`."""
    first, report, unrelated = lines[at], [], 0
    has_details = first.rule and first.rule.detail
    for line in lines[at + 1 : at + (_LONGEST_REPORT if has_details else 2 * _BANNER_REACH)]:
        # Some programs put the rank only before a message's first line.
        if line.prefix not in (first.prefix, ""):
            continue
        report.append(line)
        unrelated = unrelated + 1 if not line.rule and line.indent <= first.indent else 0
        if unrelated > _MOST_UNRELATED:
            break
    return report


def _explain_banner(lines: Sequence[Line], at: int, report: Sequence[Line]) -> list[str]:
    """Return the banner at index `at` with its reason, if one can be found."""
    banner = lines[at]
    opens = banner.text.endswith(":") or not _CLOSING.search(banner.text)
    if opens and (reason := _reason_in(report)):
        return [banner.text, *reason]
    above = _alarming_above(lines, at)
    if above is None and not opens and not banner.after_blank:
        # A program that gives up has usually just said why, whatever words it used.
        above = at - 1 if at and is_sentence(lines[at - 1]) else None
    if above is not None:
        return [f"{message_at(lines, above)} ({_joined([banner.text])})"]
    below = [it for it in report[:_GUESS_REACH] if it.rank >= Rank.WEAK and says_something(it)]
    if below:
        return [banner.text, max(below, key=lambda line: line.rank).text]
    is_last = at + 2 == len(lines) and is_sentence(lines[-1])
    return [banner.text, *_rest_of(banner, report)] if opens or is_last else [banner.text]


def _alarming_above(lines: Sequence[Line], at: int) -> int | None:
    """Return the index of the nearest line of trouble above a banner. A clear error goes first."""
    worded = (n for n in range(max(0, at - _BANNER_REACH), at) if says_something(lines[n]))
    near = [n for n in worded if lines[n].rank >= Rank.WEAK or not _FIGURE.search(lines[n].text)]
    close = [n for n in near[-_GUESS_REACH:] if lines[n].rank >= Rank.WEAK]
    found = close or [n for n in near if lines[n].rank >= Rank.HINT]
    return max(found, key=lambda n: (lines[n].rank >= Rank.ERROR, n), default=None)


def _rest_of(first: Line, report: Sequence[Line]) -> list[str]:
    """Return the sentence that continues a message. It may be all code, numbers or paths."""
    reason = [] if says_something(first) else _reason_in(report)
    return reason or _sentence([line for line in report if line.rule is not BORDER])


def _reason_in(report: Sequence[Line]) -> list[str]:
    """Return the first sentence of a report that says something."""
    for start, line in enumerate(report[:_BANNER_REACH]):
        if says_something(line) or _ends_the_message(line):
            return _sentence(report[start:])
    return []


def _sentence(lines: Sequence[Line]) -> list[str]:
    """Return the first line joined with those that it is wrapped onto, or nothing."""
    if not lines or _ends_the_message(lines[0]):
        return []
    sentence = [lines[0]]
    for line in lines[1:_MOST_REASON_LINES]:
        if not _continues(sentence[-1], line):
            break
        sentence.append(line)
    return [" ".join(_ORNAMENT.sub("", line.text) for line in sentence)]


def _ends_the_message(line: Line) -> bool:
    if line.rule is BORDER or line.rule is STEP_FAILED:
        return False
    return line.rank is Rank.ECHO or line.is_frame


def _is_second_half(before: Line, line: Line) -> bool:
    """Tell whether a line finishes a sentence or a complaint that the line before it began."""
    if before.rank is Rank.WEAK and line.is_under(before) and not line.after_blank:
        return True
    return line.text[0].islower() and before.text.endswith(",") and not before.is_frame


def _continues(line: Line, following: Line) -> bool:
    if following.rule is BORDER or _ends_the_message(following):
        return False
    if line.text.endswith((":", ",")) or "following error" in line.text:
        return True
    if line.text.endswith((".", "!", "?")) or following.after_blank:
        return False
    is_wrapped = len(line.raw) in _WRAPPED_WIDTHS or following.text[0].islower()
    return is_wrapped and says_something(following)


def _describe_stack(frames: Sequence[Line]) -> str:
    """Name the signal that a native stack's handler caught, and the function that it came in."""
    names = [found[1] for line in frames if (found := _FRAME_NAME.match(line.text))]
    own = next((f" in {name}" for name in names if not _RUNTIME_FRAME.search(name)), "")
    for name in names:
        for handler, signal in SIGNAL_HANDLERS.items():
            if handler in name.lower():
                return f"{signal}{own}, caught by {name}"
    return f"Crashed{own}, and left a stack trace"


def _joined(parts: Sequence[str]) -> str:
    """Join a message's first line to the rest, with a colon unless it is one wrapped sentence."""
    head, rest = _LEAD.sub("", parts[0]), " ".join(parts[1:])
    if rest:
        head = _ORNAMENT.sub("", head).strip() if _own_words(head) and head not in rest else ""
        is_wrapped = len(head) in _WRAPPED_WIDTHS and re.match(r"[a-z]+ ", rest)
        if head and head[-1] not in ":]!.," and not is_wrapped:
            head += ":"
    return " ".join(f"{head} {rest}".split()).rstrip(":")[:LONGEST_LINE]
