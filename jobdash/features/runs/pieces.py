"""Checking `--continue` and `--signal`, by which a job goes on past its time limit in pieces."""

from collections.abc import Collection

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import Pieces
from jobdash.errors import UsageError
from jobdash.features.runs.request import Request
from jobdash.model.resources import Resources
from jobdash.model.units import format_duration
from jobdash.schedulers.submission import UserScript

SIGNAL_NUMBERS = {"USR1": 10, "USR2": 12, "TERM": 15, "HUP": 1, "ALRM": 14, "XCPU": 24}
"""The signals that a program may ask for, with their numbers on Linux.

INT is left out, as a shell starts a program in the background with that signal ignored.
"""
_UNCATCHABLE = ("KILL", "STOP", "9", "19")
_LEAST_SECONDS = 5


def plan_pieces(
    context: ClusterContext, request: Request, own: UserScript | None, asked: Collection[Resources]
) -> Pieces | None:
    """Return how the jobs run in pieces; None if the request does not ask for that."""
    if not request.continuations and request.signal is None:
        return None
    flag = "--continue" if request.continuations else "--signal"
    signal, seconds = _parse_signal(request.signal or "USR1")
    functions = context.scheduler.submitter.piece_functions()
    if functions is None:
        raise UsageError(f"{context.name} sets no time limit, so {flag} has no use. Leave it out.")
    limits = [each.time_limit_seconds for each in asked if each.time_limit_seconds]
    if len(limits) < len(asked) and not (own and "time_limit_seconds" in own.sets):
        raise UsageError(f"{flag} needs a time limit. Give that of one piece, like --time 24h.")
    if seconds and limits and seconds >= min(limits):
        raise UsageError(
            f"A signal {seconds} s ahead does not fit in a limit of "
            f"{format_duration(min(limits))}. Give fewer seconds, or more --time."
        )
    return Pieces(
        continuations=request.continuations, signal=signal, seconds=seconds, functions=functions
    )


def _parse_signal(text: str) -> tuple[str, int | None]:
    """Parse `NAME[@SECONDS]`. The name may have `SIG` in front, or be a number."""
    name, at, seconds = str(text).strip().upper().removeprefix("SIG").partition("@")
    if name in _UNCATCHABLE:
        raise UsageError(f"No program can catch the signal {name}. Use one like USR1 or TERM.")
    name = next((each for each, number in SIGNAL_NUMBERS.items() if str(number) == name), name)
    if name not in SIGNAL_NUMBERS:
        raise UsageError(
            f"{text!r} is not a signal to send. Use one of {', '.join(SIGNAL_NUMBERS)}, "
            "perhaps with seconds, like USR1@120."
        )
    if at and not (seconds.isdecimal() and int(seconds) >= _LEAST_SECONDS):
        raise UsageError(
            f"In {text!r}, give the seconds as a whole number from {_LEAST_SECONDS} up, "
            "like USR1@120."
        )
    return name, int(seconds) if at else None


def describe_pieces(pieces: Pieces, *, is_matlab: bool) -> str:
    """Return the plan's warning of what the program itself has to do."""
    when = f"{format_duration(pieces.seconds)} before" if pieces.seconds else "shortly before"
    signal = f"If it handles {pieces.signal}, it gets that {when} the time limit."
    if is_matlab:
        signal = "MATLAB gets no signal, so the code must save as it goes."
    if not pieces.continuations:
        return f"The program is stopped at its time limit. {signal}"
    return (
        f"It runs in up to {pieces.continuations + 1} pieces. Each starts the program anew, which "
        f"must resume from its own checkpoint. {signal}"
    )
