"""The submit file's lines for a job that runs in pieces. pieces.sh has the job's own part."""

from collections.abc import Collection

from jobdash.errors import UsageError
from jobdash.transport.shell_file import ShellFile

PIECE_FUNCTIONS = ShellFile(__file__, "pieces.sh")
_GO_ON, _OUT_OF_TIME = 211, 212
_CONFLICTING = {"on_exit_remove", "on_exit_hold", "max_retries", "retry_until", "success_exit_code"}


def piece_lines(given: Collection[str]) -> list[str]:
    """Return the lines that requeue the job after a piece, and hold it after the last.

    `given` names the settings that the user makes.
    """
    if conflict := min(_CONFLICTING.intersection(given), default=None):
        raise UsageError(f"--continue and --signal cannot go with {conflict}. Leave one out.")
    return [
        f"on_exit_remove = ExitBySignal =?= true || ExitCode =!= {_GO_ON}",
        f"on_exit_hold = ExitBySignal =!= true && ExitCode =?= {_OUT_OF_TIME}",
        'on_exit_hold_reason = "jobdash: it reached its time limit"',
        "on_exit_hold_subcode = 124",
    ]
