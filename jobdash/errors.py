"""The errors that users see. Each message names the cause and the remedy."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class JobdashError(Exception):
    """An operation failed."""

    exit_status = 1


class UsageError(JobdashError):
    """An argument, an input file or the config is wrong; nothing was done."""

    exit_status = 2


class NoAddressError(UsageError):
    """The job's log names no port to forward, so the user must name one."""


class NeedsConsentError(UsageError):
    """The operation needs the user's confirmation, because it may be larger than they expect."""

    def __init__(self, fact: str) -> None:
        super().__init__(f"{fact} To go ahead, set `yes` to true.")
        self.question = f"{fact} Go ahead?"


class ManyMailsError(NeedsConsentError):
    """The scheduler would send a mail for each of many jobs."""

    FEW = 10

    def __init__(self, mails: int) -> None:
        super().__init__(f"That would cause {mails:,} mails: the scheduler sends one for each job.")


class LargeUploadError(NeedsConsentError):
    """An upload would send more than `LIMIT_BYTES`."""

    LIMIT_BYTES = 500 * 2**20


class HomeUploadError(NeedsConsentError):
    """The project that would be sent is the user's home folder, or holds it."""

    def __init__(self, root: object) -> None:
        super().__init__(f"That would send all of {root}, with your home folder's files.")


class UnknownJobError(JobdashError):
    """No job, group or run has that ref."""


class ReadOnlyError(JobdashError):
    """A change was asked for in read-only mode."""

    def __init__(self, verb: str) -> None:
        super().__init__(
            f"Cannot {verb}: jobdash is read-only. "
            "Leave out --read-only, and `read_only` under [ui] in the config."
        )


class UnreachableError(JobdashError):
    """The host, or its scheduler, did not answer."""

    exit_status = 3


class TimedOutError(UnreachableError):
    """A read-only command did not finish in time."""


class LoginError(UnreachableError):
    """A login failed or needs the user's input, so it is not retried automatically."""


class OutcomeUnknownError(UnreachableError):
    """A change was sent but no answer came: it may or may not have happened."""


def describe_os_error(error: OSError) -> str:
    """Return a message for an OSError that no operation has handled."""
    try:
        os.getcwd()
    except FileNotFoundError:
        if isinstance(error, FileNotFoundError):
            return "The current folder has been deleted. Go to another one, and try again."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"Cannot write {error.filename or 'the output'}: {error.strerror}. Free some space. "
            "What was done to jobs until then stands."
        )
    where = f" for {error.filename}" if error.filename else ""
    return f"This machine refused{where}: {error.strerror or error}. Mend that, and try again."


class FileContentError(ValueError):
    """A user's file has unusable content. Raise it in `with reading(path)`, which adds the path."""


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a failure to read one of the user's files into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
    except FileContentError as error:
        raise UsageError(f"{source} {error}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
