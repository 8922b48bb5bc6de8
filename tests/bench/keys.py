"""Typing, and timing each key to the screen that answers it."""

import random
import re
import time

from tests.bench.terminal import BACKSPACE, DOWN, ENTER, UP

_PAUSE_SECONDS = (0.08, 0.16)
_FILTERS = ("sweep-1", "name:align", "730")


def step_down(terminal):
    """Return the seconds that it took."""
    terminal.catch_up()
    terminal.wait_for(lambda screen: screen.cursor is not None)
    before = terminal.screen.cursor
    return terminal.time_key(DOWN, lambda screen: screen.cursor not in (None, before))


def cursor_keys(terminal, seconds, rows):
    """Walk down and up over up to this many rows, whose ids have to be consecutive."""
    step_down(terminal)
    before = terminal.screen.cursor
    step_down(terminal)
    first, step = terminal.screen.cursor, terminal.screen.cursor - before

    def walk():
        while True:
            yield from ((DOWN, first + step * row) for row in range(1, rows + 1))
            yield from ((UP, first + step * row) for row in reversed(range(rows)))

    deadline = time.monotonic() + seconds
    typed = _type(terminal, walk(), lambda: time.monotonic() < deadline)
    return _latencies(terminal, typed, lambda screen: screen.cursor)


def filter_keys(terminal):
    """Type and erase some filters in jobdash, whose prompt is drawn with the rows that match."""

    def prompt(screen):
        found = re.match(r"\s*/(\S*) +[\d,]+ rows?", screen.lines[-1])
        return found and found[1]

    def strokes():
        for text in _FILTERS:
            yield from ((text[end], text[: end + 1]) for end in range(len(text)))
            yield from ((BACKSPACE, text[:end]) for end in reversed(range(len(text))))

    terminal.time_key("/", lambda screen: prompt(screen) == "")
    latencies = _latencies(terminal, _type(terminal, strokes(), lambda: True), prompt)
    terminal.press(ENTER)
    return latencies


def _type(terminal, strokes, go_on):
    """Each key waits for output after the last, so that a slow program builds up no backlog."""
    typed = []
    for key, answer in strokes:
        typed.append((terminal.press(key), answer))
        terminal.wait_for_output()
        time.sleep(random.uniform(*_PAUSE_SECONDS))
        if not go_on():
            break
    return typed


def _latencies(terminal, typed, read):
    """A screen that answers a later key answers the skipped ones too."""
    latencies = []
    deadline = time.monotonic() + 120
    while len(latencies) < len(typed):
        assert time.monotonic() < deadline, f"a key was lost:\n{terminal.screen.text}"
        time.sleep(0.1)
        for arrived in terminal.frames():
            waiting = [each for each in typed[len(latencies) :] if each[0] < arrived]
            answers = [answer for _, answer in waiting]
            if waiting and (shown := read(terminal.screen)) in answers:
                latencies += [arrived - sent for sent, _ in waiting[: answers.index(shown) + 1]]
    return latencies
