"""Checking that printed results were received, before they are deleted from the cluster."""

import io
import os
import select
import stat
import sys
import time

_READER_MILLISECONDS = 300


def reached_the_reader() -> bool:
    """Flush stdout, and return False if it is /dev/null, or a pipe whose reader has exited.

    A reader such as `head` takes a whole block, drops most of it, and exits. No write fails, so
    only its early exit shows the loss. If stdout is a file, it is synced to disk.
    """
    sys.stdout.flush()
    try:
        descriptor = sys.stdout.fileno()
    except io.UnsupportedOperation:  # It is captured in memory, as for MATLAB.
        return True
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISCHR(mode) and not os.isatty(descriptor):
        return False
    if stat.S_ISREG(mode):
        # A network file system reports a full quota only now.
        os.fsync(descriptor)
    return not (stat.S_ISFIFO(mode) and _reader_leaves(descriptor))


def _reader_leaves(pipe: int) -> bool:
    """Wait a moment, and tell whether the pipe has lost its reader by then."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        # Windows cannot poll a pipe. Writing nothing tests it, but `os.write` would skip that.
        time.sleep(_READER_MILLISECONDS / 1000)
        try:
            _winapi.WriteFile(msvcrt.get_osfhandle(pipe), b"")
        except OSError:
            return True
        return False
    hangup = select.poll()
    hangup.register(pipe, select.POLLHUP)
    return bool(hangup.poll(_READER_MILLISECONDS))
