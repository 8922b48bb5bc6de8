import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.runs import inputs as limits
from jobdash.runs.inputs import Inputs
from jobdash.runs.tables import read_table
from jobdash.runs.work.matlab import MatlabFile
from jobdash.runs.work.python import PythonFile

ROWS = [{"name": "a b", "dose": 1.5}, {"name": "Smith, J", "dose": 20}]


def read(here, name, text):
    (here / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Inputs.from_file(here / name)


@pytest.mark.parametrize(
    "text",
    [
        'name,dose\na b,1.5\n"Smith, J",20\n',
        '\ufeffname,dose\r\na b,1.5\r\n"Smith, J",20',
        'name,dose\ra b,1.5\r"Smith, J",20\r',
        "name;dose\na b;1,5\nSmith, J;20\n",
        "sep=;\nname;dose\na b;1.5\nSmith, J;20\n",
        "name\tdose\na b\t1.5\nSmith, J\t20\n",
        '\nname , dose \n\na b, 1.5  \n,\n"Smith, J" ,20\n,\n',
        'Trial 4,\nMarch,\n,\nname,dose\na b,1.5\n"Smith, J",20\n',
        "Doses, by name\n\nname;dose\na b;1.5\nSmith, J;20\n",
        ',name,dose,\n0,a b,1.5,\n1,"Smith, J",20,\n',
        'name,dose\na b,1.5\nname,dose\n"Smith, J",20\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(here, text):
    assert read(here, "t.CSV", text).typed(None) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a,b\n1,2\n3,4,5\n", "Line 3 .* 3 cells"),
        ("t.csv", "a,b\n1,2\n3,4\nTotal\n", "Line 4 .* 1 cell"),
        ("t.csv", 'a,b\n1,2\n3,"4\n5,6\n', "quote on line 3"),
        ("t.csv", "1,2\n3,4\n", "Line 1 .* numbers where the header"),
        ("t.csv", "a,a\n1,2\n", "'a' twice"),
        ("t.csv", "Doses\n\nx\n1\n2\n", "title or the header"),
        ("t.csv", "a;b\n1,234;2\n", "'1,234' in column 'a'"),
        ("t.csv", "a;b\n1,5;2\n1.300;2\n", "'1.300' in column 'a'"),
        ("t.csv", "a\n1.5\n#DIV/0!\n2\n", "'#DIV/0!' in column 'a' .* is no number"),
        ("t.csv", "a,b\nx,1\nTotal,1\n", "Line 3 .* totals"),
        ("t.csv", "a,b\n", "no inputs"),
        ("t.txt", " \n\n", "no inputs"),
        ("t.txt", "a\n".encode("utf-16"), "not UTF-8"),
        ("t.jsonl", "1\n\n{oops\n", "Line 3 .* not JSON"),
    ],
)
def test_an_unclear_file_is_refused_with_its_line(here, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(here, name, text).typed(None)


cells = st.text(' ,;\t|"\nab1', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_csv_writes_comes_back(rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("a", "b"), *rows])
    file.seek(0)
    assert list(read_table(file, "t").rows) == [{"a": a, "b": b} for a, b in rows]


def test_lines_lose_only_their_ends_and_identifiers_stay_text(here):
    assert read(here, "t.txt", "\ufeff a,b \r\n\r\n#c\u2028d\n").values == [" a,b", "#c\u2028d"]
    assert read(here, "t.txt", "1\n2.5\n").typed(None) == [1, 2.5]
    assert read(here, "t.txt", "1\n007\n").typed(None) == ["1", "007"]
    assert read(here, "t.txt", "1\n2\nX\n").typed(None) == ["1", "2", "X"]
    assert read(here, "t.txt", "1\nNA\ninf\n").typed(None) == [1, None, float("inf")]


def test_a_range_includes_its_end():
    assert list(Inputs.from_range("-1:2").values) == [-1, 0, 1, 2]
    assert list(Inputs.from_range("10:0:-5").values) == [10, 5, 0]
    for text in ("1-5", "5:1", "1:5:0"):
        with pytest.raises(UsageError, match="range"):
            Inputs.from_range(text)


def test_limits_refuse_without_reading_it_all(here):
    assert len(Inputs.from_range("1:1000000").values) == limits.MAX_INPUTS
    with pytest.raises(UsageError, match="at most 1,000,000"):
        Inputs.from_range("0:999999999999999999")
    with (here / "huge.txt").open("wb") as sparse:
        sparse.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(UsageError, match=r"over 2 GB.*--upload"):
        Inputs.from_file(here / "huge.txt")


@pytest.mark.parametrize(
    ("parameters", "name", "text", "call"),
    [
        ("dose, name", "t.csv", "Name,Dose,mem\na,2,1G\n", [[], {"dose": 2, "name": "a"}]),
        ("x, y", "t.csv", "a,b\n1,2\n", [[1, 2], {}]),
        ("row", "t.csv", "a,b\n1,2\n", [[{"a": 1, "b": 2}], {}]),
        ("**row", "t.csv", "a,b\n1,\n", [[], {"a": 1, "b": ""}]),
        ("x, y", "t.jsonl", "[1, 2]\n", [[1, 2], {}]),
        ("x", "t.json", "[7]", [[7], {}]),
        ("xs", "t.jsonl", "[1, 2]\n", [[[1, 2]], {}]),
        ("a, b=0", "t.jsonl", '{"a": "1"}\n', [[], {"a": "1"}]),
    ],
)
def test_inputs_meet_a_functions_parameters(here, parameters, name, text, call):
    (here / "f.py").write_text(f"def f({parameters}): pass")
    program = PythonFile("f.py:f", read(here, name, text)).program(ClusterConfig())
    assert list(map(json.loads, program.lines)) == [call]


def test_matlab_gets_columns_in_the_order_of_its_parameters(here):
    (here / "f.m").write_text("% function g\nfunction [p, q] = f(b, ... first\n a)\n")
    work = MatlabFile(here / "f.m", read(here, "t.csv", "a,b\n1,x\n"))
    assert list(json.loads(work.program(ClusterConfig()).lines[0]).values()) == ["x", 1]
