import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.matlab.work import MatlabFile
from jobdash.features.runs import inputs as limits
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.tables import read_table
from jobdash.features.runs.work.python import PythonFile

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
        '# Doses, March\nname,dose\na b,1.5\n#c,3\n# done\n"Smith, J",20\n',
        "#a;b\nname;dose\na b;1.5\n  # c, d, e\nSmith, J;20\n",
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
        ("t.csv", "1,2\n3,4\n", "Line 1 .* '1' where the header"),
        ("t.csv", "a,1\nb,2\n", "Line 1 .* '1' where the header"),
        ("t.csv", "007\n008\n", "Line 1 .* '007' where the header"),
        ("t.csv", "S01,liver\nS02,lung\n", "'S01' where the header"),
        ("t.csv", "ann,x.fq.gz\nbob,y.fq.gz\n", "'x.fq.gz' where the header"),
        ("t.csv", "# trial 4\nann,control\nbob,control\n", "Line 2 .* 'control' where the header"),
        ("t.csv", "a,b\n#x,1\n", "no inputs.* comment"),
        ("t.csv", 'a,b\n# so, "it\nx,1\n"y",2\n', "quote on line 2"),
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


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1.1 1.10", None),
        ("1 1.0 2", None),
        ("0.1 0.10000000000000000001", None),
        ("1E5 2E3", None),
        ("1E5 12", None),
        ("1E5 2E3 1A4", None),
        ("1.1 1.1 0.50", [1.1, 1.1, 0.5]),
        ("1e5 1E-3 1E+05 2.5E3", None),
        ("1e4 1E-3 1E+05 2E3", [1e4, 0.001, 1e5, 2000]),
    ],
)
def test_distinct_cells_stay_distinct_and_names_stay_names(here, cells, values):
    inputs = read(here, "t.csv", "\n".join(["x", *cells.split()]))
    assert inputs.typed("x") == (values or cells.split())


@pytest.mark.parametrize("mark", ["#", "# "])
def test_a_header_may_look_like_a_comment(here, mark):
    inputs = read(here, "t.tsv", f"# made in March\n{mark}id\tdose\na\t1\nb\t2\n")
    assert (inputs.typed(inputs.find("id")), inputs.comments) == (["a", "b"], 1)


def test_map_says_what_it_read(here, local):
    place = local()
    (here / "f.py").write_text("def f(*cells): pass")
    (here / "t.csv").write_text("1.1,1,0.5\n#1.2,2,1\n1.10,2,3\n1,2,3\n")
    words = ("--inputs=t.csv", "--python=f.py:f", "--dry-run")
    assert "--no-header" in place.map(*words, status=2).stderr
    assert place.map(*words, "--no-header").stderr == (
        "Read 3 inputs from t.csv: 1 (text), 2 (integer), 3 (number); skipped 1 # comment.\n"
    )
    assert place.map(*words, "--header").stderr.startswith("Read 2 inputs from t.csv: 1.1 (number)")
    assert (
        read(here, "t.txt", "# list\na\n#b\n")
        .describe(as_text=True)
        .endswith("t.txt (text); skipped 1 # comment; '#b' is an input, with no space after #.")
    )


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
        ("x", "t.json", '[\n  {"x": 7}\n]\n', [[], {"x": 7}]),
        ("x", "t.json", '{"x": 7}\n', [[], {"x": 7}]),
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


@pytest.mark.parametrize(
    ("text", "trials"),
    [
        ("name;dose;trials\na;0,5;1.200\nb;1,25;40\n", None),
        ("name\tdose\ttrials\na\t0,5\t1.200\nb\t1,25\t40\n", None),
        ('name,dose,trials\na,"0,5",1.200\nb,"1,25",40\n', None),
        ("name;dose;trials\na;5;1.200\nb;1;40\n", None),
        ("name;dose;trials\na;0.5;1.200\nb;1;40\n", [1.2, 40]),
        ("name,dose,trials\na,5,1.200\nb,1,40\n", [1.2, 40]),
    ],
)
def test_a_point_that_may_group_thousands_is_refused(local, here, text, trials):
    place = local()
    (here / "t.csv").write_text(text)
    (here / "f.py").write_text("def f(trials):\n    return trials\n")
    done = place.map("--inputs=t.csv", "--python=f.py:f", "--wait", status=0 if trials else 2)
    if trials:
        assert place.results() == trials
    else:
        assert "'1.200' in column 'trials' of t.csv could be several numbers" in done.stderr


def test_a_grid_keeps_its_text_for_commands_and_gives_functions_numbers():
    grid = Inputs.from_grid(["lr=0.10,1e-3", "n=1,234", 'layers="64,64", wide'])
    assert grid.texts("lr") == ["0.10"] * 4 + ["1e-3"] * 4
    assert grid.typed(None)[:3] == [
        {"lr": 0.1, "n": 1, "layers": "64,64"},
        {"lr": 0.1, "n": 1, "layers": "wide"},
        {"lr": 0.1, "n": 234, "layers": "64,64"},
    ]
    assert grid.typed("lr")[-1] == 0.001


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("a.csv", "name;dose\na;1,5\nb;2,25\n", {"name": "a", "dose": 1.5}),
        ("a.jsonl", '{"id": "7"}\n{"id": "8"}\n', {"id": "7"}),
        ("a.jsonl", "[1, 2]\n[3]\n", {"input": [1, 2]}),
        ("a.txt", "7\n8\n", {"input": 7}),
    ],
)
def test_a_grid_crosses_other_inputs_and_each_keeps_its_types(here, name, text, first):
    rows = Inputs.from_grid(["x=1.200,2.500"], read(here, name, text)).typed(None)
    assert len(rows) == 4
    assert rows[:2] == [{**first, "x": 1.2}, {**first, "x": 2.5}]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["lr"], "a name and ="),
        (["=1"], "a name and ="),
        (["a b=1"], "a name and ="),
        (["lr="], "no values"),
        (["lr=1,,2"], "an empty value"),
        (["lr=1,"], "an empty value"),
        (['lr="1,2'], "stray quote"),
        (["lr=1", "lr=2"], "so has --grid lr"),
        (["input=1"], "so has the range"),
        ([f"p{n}=1,2,3,4,5" for n in range(30)], "at most 1,000,000"),
    ],
)
def test_a_bad_grid_is_refused(specs, message):
    with pytest.raises(UsageError, match=message):
        Inputs.from_grid(specs, Inputs.from_range("1:2"))
