"""From a key to the end of a log, and from a write to the screen."""

import os
import random
import time

from tests.bench import usage
from tests.bench.keys import step_down
from tests.bench.queues import running_jobs
from tests.bench.terminal import DOWN

_BYTES = {"large-log": 500_000_000, "small-log": 5_000}
_LINE = b"epoch 7  batch 310  loss 0.41210  accuracy 0.87310  rate 3.0e-4  elapsed 0:12:07\n"
_PAUSE_SECONDS = 0.3


def measure(results, program, account, size, repeats):
    """Each repeat is a new process, which has no log in its memory."""
    names = running_jobs(account)
    for _ in range(repeats):
        endings = {name: _write(account.path(f"{name}.out"), _BYTES[name]) for name in _BYTES}
        with program.start(account) as terminal:
            terminal.wait_for(lambda screen: screen.cursor in names)
            time.sleep(1)
            _visit_first_log(terminal, program)
            order = sorted(names, reverse=terminal.screen.cursor == max(names))
            for name in (names[order[1]], names[order[3]]):
                seconds = _open_next_log(terminal, program, endings[name])
                results.add(name, size, program.name, seconds)
                if name == "large-log":
                    results.add("log memory", size, program.name, usage.megabytes(terminal.process))
                elif program.follows_log:
                    delays = [_append(terminal, account.path(f"{name}.out")) for _ in range(2)]
                    results.add("appended", size, program.name, *delays)
                _press_slowly(terminal, program.close_log)
                step_down(terminal)
                time.sleep(_PAUSE_SECONDS)


def _visit_first_log(terminal, program):
    """As the programs do that always show one, so that all have loaded their pagers."""
    _press_slowly(terminal, (*program.open_log, *program.close_log))
    terminal.wait_for(lambda screen: screen.cursor)


def _open_next_log(terminal, program, shows_end):
    """Only the last of the keys is timed."""
    *first, last = (DOWN, *program.open_log)
    _press_slowly(terminal, first)
    return terminal.time_key(last, shows_end)


def _press_slowly(terminal, keys):
    for key in keys:
        terminal.press(key)
        terminal.wait_for_output()
        time.sleep(_PAUSE_SECONDS)
    terminal.catch_up()


def _write(path, size):
    """Return a test for the file's end being on the screen."""
    whole = size // len(_LINE) * len(_LINE)
    with path.open("ab") as file:
        file.truncate(min(whole, file.tell()))
        while (missing := whole - file.seek(0, os.SEEK_END)) > 0:
            file.write(_LINE * min(100_000, missing // len(_LINE) + 1))
    return _write_ending(path)


def _write_ending(path):
    """Several lines, since a table may show the very last one by itself."""
    mark = random.randrange(10_000)
    lines = [f"end {mark} {word}" for word in ("one", "two", "three", "four")]
    with path.open("a") as file:
        file.write("\n".join(lines) + "\n")
    return lambda screen: all(line in screen.text for line in lines)


def _append(terminal, path):
    time.sleep(random.uniform(0.2, 1.2))
    written = time.perf_counter()
    return terminal.wait_for(_write_ending(path)) - written
