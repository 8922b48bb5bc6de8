"""`jobdash [FILTER]`: tune the process for the dashboard, and run it."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from jobdash.errors import JobdashError
from jobdash.options import Options

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def open_dashboard(options: Options, filter_text: str, banner: str = "") -> None:
    """Run the dashboard, and then any command that the user chose in its welcome dialog."""
    _tune_process()
    from jobdash.tui.app import JobdashApp  # Textual reads TEXTUAL_FPS when it is imported.

    app = JobdashApp(options, filter_text, banner)
    result = app.run()
    if isinstance(result, JobdashError):
        raise result
    if app.return_code:
        sys.exit(app.crash_report or app.return_code)
    if result:
        command = import_module(f"jobdash.cli.{result}").command
        command.main([], f"jobdash {result}", standalone_mode=False, obj=options)


def _tune_process() -> None:
    """Tune process-wide settings to respond to keys sooner, start sooner and use less memory."""
    # A key that follows another repaint waits for the next frame. At the default of 60 frames a
    # second, the slowest keys take nearly twice as long.
    os.environ.setdefault("TEXTUAL_FPS", "500")
    # After each system call, the event loop waits this long for a thread that is parsing a poll.
    # With the default of 5 ms and 100,000 jobs, the slowest key takes about a third longer.
    sys.setswitchinterval(0.0003)
    # Collecting garbage while loading makes the start an eighth slower. The app turns it on again.
    gc.disable()
    # By default glibc keeps a heap for each thread, and the space of the largest answer so far.
    # With 100,000 jobs, that takes an eighth more memory.
    if sys.platform == "linux":
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**19)
