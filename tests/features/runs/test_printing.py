import io
import json

from hypothesis import given
from hypothesis import strategies as st

from jobdash.features.runs import printing
from jobdash.features.runs.printing import ValuePrinter
from jobdash.features.runs.results import Output, Value

PARTS = st.sampled_from([b"\n", b"a", b'"', "é日😀".encode(), b"\xff", b"\xe6", b"\x1b"])
OUTPUTS = st.lists(PARTS, max_size=8).map(b"".join)
PLAIN = st.sampled_from([None, 1.5, "é\n", [], {"a": [1, {"b": None}]}])


def opened(items):
    return [
        Output(n, io.BytesIO(item)) if isinstance(item, bytes) else Value(n, True, item)
        for n, item in enumerate(items)
    ]


def test_values_printed_in_blocks_are_those_printed_whole(monkeypatch):
    monkeypatch.setattr(printing, "_BLOCK_BYTES", 3)

    @given(st.lists(OUTPUTS | PLAIN, max_size=4), st.booleans())
    def check(items, indent):
        whole = [each.read() if isinstance(each, Output) else each for each in opened(items)]
        printer, text, data = ValuePrinter(), io.StringIO(), io.BytesIO()
        printer.as_json(opened(items), text.write, indent=indent)
        expected = json.dumps([value.plain for value in whole], indent=2 if indent else None)
        assert text.getvalue() == expected + "\n"
        assert [each.inexact for each in printer.printed] == [each.inexact for each in whole]
        outputs = [item for item in items if isinstance(item, bytes)]
        ValuePrinter().to_pipe(opened(outputs), data.write)
        assert data.getvalue() == b"".join(each.rstrip(b"\n") + b"\n" for each in outputs)

    check()
