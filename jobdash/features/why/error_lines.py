"""Finding, in the end of a log, the error that caused the others.

The last burst of errors is taken to have ended the job, unless the job survived it. Its cause is an
error that reports a lack of memory or disk, or else the first of the lines that rank highest.
A script may run on after a failure and fail again, so an earlier failure nearby is named too.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from jobdash.features.why.error_bursts import Burst, bursts_from_end
from jobdash.features.why.error_kinds import SHORTAGES, Category, ErrorKind, categorize
from jobdash.features.why.error_messages import is_banner, is_sentence, message_at, says_something
from jobdash.features.why.error_rules import (
    EPILOGUE,
    INSTABILITY,
    NORMAL_ENDING,
    USAGE,
    WORKAROUND,
    Rank,
)
from jobdash.features.why.log_error import CHORE, NEEDS_SETUP, SETUP, LogError
from jobdash.features.why.log_lines import TRACEBACK, UNCAUGHT, Line, split_log

_MOST_WORK_AFTER = {Rank.ERROR: 3, Rank.SIGNAL: 20, Rank.FATAL: 20}
"""A job that did not fail has survived an error, if more lines of work than this follow it."""
_MOST_WORK_AFTER_IF_FAILED = 100
"""The same for a failed job, whose output may be flushed late. It holds for rank ERROR only."""
_WORK_BEFORE_NEW_TROUBLE = 8
"""After this much work, a mere hint is a better clue than the error before it."""
_NEAR = 60
"""An earlier failure is named if no more lines of work than this lie between the two."""
_MOST_FAILURES = 8
_LONGEST_EPILOGUE = 50
_EXCERPT_LINES = 14

_CHAIN = re.compile(r"During handling of the above|The above exception was")
_GPU_FAILURE = re.compile(r"(?i)\b(?:cuda|hip)[\W_]{0,2}error")
_LOGGED = re.compile(r"\b(?:ERROR|CRITICAL)\b")


def find_error(text: str, *, failed: bool = True) -> LogError | None:
    """Return the root error in the plain text of a log's end, or None if it has no error.

    For a job that has not `failed` by itself, only a clear error at the very end counts.
    """
    lines = _without_epilogue(split_log(text)) if failed else split_log(text)
    if not (bursts := _last_bursts(lines, failed)):
        return None
    last = bursts[0]
    at = _cause_in(lines, last)
    error = _error_at(lines, at)
    steps = [each for each in last.indices if lines[each].rank is Rank.STEP]
    if steps and lines[at].rank is not Rank.STEP:
        return replace(error, line=f"{error.line} ({message_at(lines, steps[0])})")
    if error.kind in SHORTAGES:
        return error
    if (before := _failure_before(lines, at, error, bursts)) is not None:
        first = _error_at(lines, before)
        if first.explains(error):
            return first.naming("later", error)
        return error.naming("earlier", first)
    if (before := _distant_cause(lines[:at], error)) is not None:
        return error.naming("earlier", _error_at(lines, before))
    if error.rank is Rank.ECHO and at and is_sentence(lines[at - 1]):
        return error.naming("last words", _error_at(lines, at - 1))
    return error


def last_words(text: str) -> str | None:
    """Return a log's last line but for borders and frames, unless that is known to be harmless."""
    last = next(filter(says_something, reversed(_without_epilogue(split_log(text)))), None)
    return last.text if last and not last.rule else None


def _without_epilogue(lines: Sequence[Line]) -> list[Line]:
    head, end = lines[:-_LONGEST_EPILOGUE], lines[-_LONGEST_EPILOGUE:]
    own = (line for line in end if line.rank or line.known or not EPILOGUE.match(line.text))
    return [*head, *own]


def _last_bursts(lines: Sequence[Line], failed: bool) -> list[Burst]:
    """Return the burst that ended the job, and then the failures shortly before it."""
    clue: Burst | None = None
    failures: list[Burst] = []
    for burst in bursts_from_end(lines):
        if failures and burst.work_after - failures[-1].work_since_start > _NEAR:
            break
        if burst.rank < Rank.ERROR:
            if failed and not failures and (not clue or burst.rank > clue.rank):
                clue = burst
        elif _was_survived(lines, burst, failed or bool(failures)):
            break
        else:
            failures.append(burst)
            if len(failures) == _MOST_FAILURES:
                break
    if clue and _ends_normally(lines, clue):
        return failures
    if clue and (not failures or _is_new_trouble(lines, clue, failures[0])):
        return [clue, *failures]
    return failures


def _is_new_trouble(lines: Sequence[Line], clue: Burst, failure: Burst) -> bool:
    if clue.rank < Rank.WEAK or lines[clue.strongest].known:
        return False
    is_far = failure.work_after - clue.work_since_start > _WORK_BEFORE_NEW_TROUBLE
    return (is_far and clue.rank >= Rank.HINT) or _lets_script_run_on(lines[failure.strongest])


def _was_survived(lines: Sequence[Line], burst: Burst, failed: bool) -> bool:
    """Tell whether the job went on after a burst of clear errors."""
    if burst.rank > Rank.ERROR:
        return not failed and burst.work_after > _MOST_WORK_AFTER[burst.rank]
    if _ends_normally(lines, burst):
        return True
    if failed:
        return burst.work_after > _MOST_WORK_AFTER_IF_FAILED
    went_on = burst.work_after > _MOST_WORK_AFTER[burst.rank]
    return went_on or _recurs(lines, burst) or _was_worked_around(lines, burst)


def _was_worked_around(lines: Sequence[Line], burst: Burst) -> bool:
    """Tell whether the line after a burst's last clear error says that the program does without."""
    after = 1 + max(at for at in burst.indices if lines[at].rank >= Rank.ERROR)
    return after < len(lines) and bool(WORKAROUND.search(lines[after].text))


def _ends_normally(lines: Sequence[Line], burst: Burst) -> bool:
    return any(NORMAL_ENDING.search(line.text) for line in lines[burst.strongest :])


def _recurs(lines: Sequence[Line], burst: Burst) -> bool:
    """Tell whether the job has printed a burst's message at other times too, and gone on."""
    cause = lines[burst.strongest]
    # A loop that misses its input each time does go on, but does no work.
    if burst.rank > Rank.ERROR or categorize(cause.text).kind in (ErrorKind.MISSING, *SHORTAGES):
        return False
    shape = cause.shape
    elsewhere = (*lines[: burst.indices[0]], *lines[burst.indices[-1] + 1 :])
    return sum(line.shape == shape for line in elsewhere) > 1


def _cause_in(lines: Sequence[Line], burst: Burst) -> int:
    """Return the index of the line that best explains a burst."""

    def order(at: int) -> tuple[bool, Rank, bool]:
        rank, message = lines[at].rank, message_at(lines, at)
        is_shortage = rank >= Rank.ERROR and categorize(message).kind in SHORTAGES
        return is_shortage, rank, not (is_banner(message) or message.lower().startswith("usage"))

    candidates: dict[str, int] = {}
    for at in burst.indices:
        if lines[at].rank >= min(burst.rank, Rank.ERROR):
            candidates.setdefault(lines[at].shape, at)
    best = max(candidates.values(), key=order)
    if order(best)[0] or not _lets_script_run_on(lines[best]):
        return best
    # What came next may be another failure, so it is taken, and this one is named with it.
    others = [at for at in burst.indices if _is_clue(lines[at])]
    later = [at for at in others if at > best and lines[at].shape != lines[best].shape]
    if own := [at for at in later if not _lets_script_run_on(lines[at])]:
        return max(own, key=order)
    return best if others[0] < best else min(later, default=best)


def _is_clue(line: Line) -> bool:
    """Tell whether a line may be a cause. Weak words may, unless a small tool said them."""
    return line.rank >= Rank.HINT or (line.rank is Rank.WEAK and not CHORE.search(line.text))


def _lets_script_run_on(line: Line) -> bool:
    return line.rank is Rank.ERROR and bool(CHORE.search(line.text) or SETUP.search(line.text))


def _failure_before(
    lines: Sequence[Line], at: int, error: LogError, bursts: Sequence[Burst]
) -> int | None:
    """Return the index of the failure that began the trouble which ends in `error`, at `at`."""
    last, *earlier = bursts
    if once := [burst for burst in reversed(earlier) if not _recurs(lines, burst)]:
        return _cause_in(lines, max(once, key=lambda burst: burst.rank))
    before = [n for n in last.indices if n < at and not _announces_traceback(lines, n)]
    clear = [n for n in before if lines[n].rank >= Rank.ERROR]
    hints = [n for n in before if lines[n].rank is Rank.HINT and not lines[n].known]
    is_bare_abort = error.kind is ErrorKind.CRASH and error.rank <= Rank.HINT
    if is_bare_abort or _lets_script_run_on(lines[at]) or lines[at].rule is USAGE:
        weak = [n for n in before if lines[n].rank is Rank.WEAK and _is_clue(lines[n])]
        return min(clear or hints or weak, default=None)
    if error.kind is ErrorKind.CRASH or is_banner(error.line):
        return min(clear or hints, default=None)
    return next((n for n in clear if not is_banner(lines[n].text)), None)


def _announces_traceback(lines: Sequence[Line], at: int) -> bool:
    """Tell whether a line is a logger's report of the exception that follows it."""
    is_logged = _LOGGED.search(lines[at].text) and not SETUP.search(lines[at].text)
    return bool(is_logged and TRACEBACK.search(lines[at + 1].text))


def _distant_cause(lines: Sequence[Line], error: LogError) -> int | None:
    """Return the index of a failed set-up or an instability, however far back, that fits."""
    backwards = reversed(list(enumerate(lines)))
    gives_no_reason = error.rank is Rank.ECHO or error.line.startswith("Error termination")
    if NEEDS_SETUP.search(error.line):
        setups = ((at, line) for at, line in backwards if SETUP.search(line.text))
        found = (at for at, line in setups if line.rank >= Rank.ERROR)
    elif error.kind is ErrorKind.CRASH or gives_no_reason or is_banner(error.line):
        found = (at for at, line in backwards if INSTABILITY.search(line.text))
    else:
        return None
    return next(found, None)


def _error_at(lines: Sequence[Line], at: int) -> LogError:
    message, category = _with_chained(lines, at, message_at(lines, at))
    reports = (line.text for line in lines[max(0, at - 2) : at] if line.rank >= Rank.ERROR)
    if category.kind is ErrorKind.MEMORY and any(map(_GPU_FAILURE.search, reports)):
        category = categorize("CUDA out of memory")  # More `--mem` would not help.
    if lines[at].known:
        excerpt = lines[max(0, at - _EXCERPT_LINES + 1) : at + 1]
        starts = (n for n, line in enumerate(excerpt) if TRACEBACK.search(line.text))
        excerpt = excerpt[max(starts, default=0) :]
    else:
        excerpt = lines[max(0, at - 4) : at + 6]
    return LogError(message, category, lines[at].rank, tuple(line.raw for line in excerpt))


def _with_chained(lines: Sequence[Line], at: int, message: str) -> tuple[str, Category]:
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
        elif line.known is UNCAUGHT and chained:
            last, chained = message_at(lines, after), False
        elif line.known and not chained:
            break
    if last is None or last in message:
        return message, category
    if category.kind in SHORTAGES or (
        category.kind is not ErrorKind.OTHER and categorize(last).kind is ErrorKind.OTHER
    ):
        return message, category
    return last if message in last else f"{last} (after {message})", categorize(last)
