"""Whatever a log holds, reading it ends, and its cost is bounded."""

import re
from re import _parser

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from jobdash.features.logs import columns, counters, figures, metrics, names, simulations, trackers
from jobdash.features.logs.progress import StreamWatch
from jobdash.features.logs.reader import Chunk, LogFile
from jobdash.features.logs.text import plain_lines
from jobdash.features.why import error_lines
from jobdash.features.why.error_kinds import CATEGORIES
from jobdash.features.why.error_rules import RULES
from tests.features.logs.samples import samples

PIECES = sorted(
    {
        piece
        for sort in ("errors", "progress")
        for path, *_ in samples(sort)
        for piece in path.read_bytes().splitlines(keepends=True)[-12:]
    }
)
MARKS = [each.encode() for each in (*"0123456789/%|[]<:?,.= \r\n", "nan", "e999", "epoch ", " of ")]


def repeats_within_repeats(parsed, inside=False):
    """Only these can backtrack exponentially. Any other pattern is held by the cap on a line."""
    if (
        isinstance(parsed, tuple)
        and parsed
        and parsed[0] in (_parser.MAX_REPEAT, _parser.MIN_REPEAT)
    ):
        _, most, body = parsed[1]
        endless = most == _parser.MAXREPEAT
        return (endless and inside) or repeats_within_repeats(body, inside or endless)
    nested = isinstance(parsed, tuple | list | _parser.SubPattern)
    return nested and any(repeats_within_repeats(each, inside) for each in parsed)


def test_no_pattern_repeats_within_a_repeat():
    assert repeats_within_repeats(_parser.parse(r"x(?:a|(\w+ ?))*$"))
    modules = (columns, counters, figures, metrics, names, simulations, error_lines)
    held = [each for module in modules for each in vars(module).values()]
    patterns = [
        p.pattern for p in (*held, *trackers._TRACKERS.values()) if isinstance(p, re.Pattern)
    ]
    patterns += [each.pattern for each in (*RULES, *CATEGORIES)]
    patterns += [program.step for program in simulations.PROGRAMS]
    patterns += [pattern for _, pattern, _ in figures._REWORDINGS]
    patterns += [rule.detail for rule in RULES if rule.detail]
    assert [each for each in patterns if repeats_within_repeats(_parser.parse(each))] == []


piece = st.sampled_from(PIECES) | st.sampled_from(MARKS) | st.binary(max_size=8)
run = st.tuples(piece, st.sampled_from([1, 1, 1, 2, 300])).map(lambda each: each[0] * each[1])


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(run, max_size=20).map(b"".join))
def test_any_bytes_give_sane_answers(data):
    error = error_lines.find_error("\n".join(plain_lines(data)))
    assert error is None or (len(error.line) < 2000 and error.line.replace(" ", "").isprintable())
    watch = StreamWatch()
    for size in (len(data) // 2, len(data)):
        watch.take(Chunk(LogFile("log", 1, size, size), 0, data[:size]))
        assert 0 <= (watch.fraction(0) or 0) <= 1
        assert (watch.eta(0, size) or 0) >= 0
