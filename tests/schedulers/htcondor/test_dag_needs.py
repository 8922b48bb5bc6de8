"""Which files go with a DAG, and which absent ones are missing."""

from pathlib import Path

import pytest

from jobdash.errors import UsageError
from jobdash.features.project.scripts import mend
from jobdash.schedulers.htcondor.dag_submit import local_needs
from jobdash.schedulers.submission import UserScript

SUBMIT = "executable = run.sh\ntransfer_input_files = $(data)\noutput = logs/$(JOB).out\nqueue\n"


def needs(folder: Path, dag: str, files: dict[str, str]):
    for name, text in {"my.dag": dag, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
        (folder / name).chmod(0o755)
    return local_needs(UserScript(dag="my.dag"), folder)


@pytest.mark.parametrize(
    "saved",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), str.lower],
    ids=["plain", "windows", "lower case"],
)
def test_every_kind_of_file_is_found(tmp_path, saved):
    dag = """\
# An analysis.
CONFIG my.conf
INCLUDE more.inc
JOB a \\
    job.sub
VARS a data="a.csv" other = "x \\"y\\""
SCRIPT DEFER 4 60 PRE a /usr/bin/python3 prepare.py $job
SCRIPT POST a post.sh
SCRIPT HOLD a hold.sh
JOB b job.sub DIR sub
VARS b APPEND data="b.csv"
JOB inline {
    executable = inline.sh
}
SUBMIT-DESCRIPTION shared @=end
    executable = shared.sh
@end
JOB c shared
JOB idle absent.sub NOOP
SPLICE part part.dag DIR part
SUBDAG EXTERNAL nested nested.dag DIR nested
FINAL last job.sub
"""
    files = dict.fromkeys(("my.conf", "a.csv", "prepare.py", "post.sh", "hold.sh", "e.csv"), "")
    files |= dict.fromkeys(("inline.sh", "shared.sh", "sub/b.csv"), "")
    for folder in ("", "sub/", "part/deep/", "nested/"):
        files |= {f"{folder}job.sub": SUBMIT, f"{folder}run.sh": ""}
    files |= {
        "more.inc": 'JOB e job.sub\nVARS e data="$(JOB).csv"\n',
        "part/part.dag": "JOB a job.sub DIR deep\n",
        "nested/nested.dag": "JOB a job.sub\n",
    }
    found = needs(tmp_path, saved(dag), files)
    assert found.inputs | found.if_present == {"my.dag", "/usr/bin/python3", *files}
    assert {"logs", "sub/logs", "part/deep/logs", "nested/logs"} <= found.folders
    assert not found.warnings


@pytest.mark.parametrize(
    ("lines", "code", "missing", "noted"),
    [
        ('VARS a data="x.csv"', "", {"x.csv"}, False),
        ('VARS b data="x.csv"', "cp in x.csv", set(), False),
        ('VARS b data="x.csv"', "", set(), True),
        ("JOB c x.sub\nPARENT a CHILD c", "", {"x.sub"}, False),
        ("JOB c x.sub\nPARENT a CHILD c", "cat >x.sub", set(), False),
        ("JOB c x.sub\nSCRIPT PRE c run.sh x.sub", "", set(), False),
        ("SCRIPT POST b x.sh", "", {"x.sh"}, False),
        ("SUBDAG EXTERNAL c x.dag\nPARENT a CHILD c", "", set(), True),
        ("SUBDAG EXTERNAL c x.dag", "", {"x.dag"}, False),
        ("SPLICE c x.dag\nPARENT a CHILD c", "cat >x.dag", {"x.dag"}, False),
    ],
)
def test_a_file_that_an_earlier_step_makes_is_not_missing(tmp_path, lines, code, missing, noted):
    dag = f"JOB a job.sub\nJOB b job.sub\nPARENT a CHILD b\n{lines}\n"
    found = needs(tmp_path, dag, {"job.sub": SUBMIT, "run.sh": code})
    assert {name for name in found.inputs if not (tmp_path / name).exists()} == missing
    assert bool(found.warnings) == noted


@pytest.mark.parametrize(
    ("dag", "message"),
    [
        ("# nothing\n", "has no node"),
        ("INCLUDE my.dag\n", "includes or splices itself"),
        ("SUBDAG EXTERNAL a my.dag\n", "sub-DAG of itself"),
        ("JOB a job.sub\nPARENT a CHILD z\n", "names z, which is no node"),
        ("JOB a {\nexecutable = run.sh\n", "lacks its closing }"),
        ("JOB a marked.txt\n", "byte order mark"),
    ],
)
def test_a_dag_that_cannot_run_is_refused(tmp_path, dag, message):
    with pytest.raises(UsageError, match=message):
        needs(tmp_path, dag, {"job.sub": SUBMIT, "marked.txt": "\ufeff" + SUBMIT})


def test_only_htcondors_files_lose_their_byte_order_mark():
    assert mend("a.dag", b"\xef\xbb\xbfjob a a.sub\r\n") == b"job a a.sub\n"
    assert mend("a.sub", b"\xef\xbb\xbf" + SUBMIT.encode()) == SUBMIT.encode()
    subtitles = b"\xef\xbb\xbf{0}{25}Hello\r\n"
    assert mend("film.sub", subtitles) == subtitles
