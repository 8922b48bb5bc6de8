"""Finding the error in a log, and what `why` makes of it."""

import re
from re import _parser

import pytest

from jobdash.features.logs.text import plain_lines
from jobdash.features.why import error_messages, error_rules, findings, log_error, log_lines
from jobdash.features.why.details import read_details
from jobdash.features.why.diagnosis import diagnose
from jobdash.features.why.error_kinds import CATEGORIES, categorize
from jobdash.features.why.error_lines import find_error
from jobdash.features.why.error_rules import RULES, Rank
from jobdash.features.why.layout import diagnosis_json
from jobdash.features.why.log_lines import rule_for
from jobdash.model.job import Cause, Selection, State
from tests.features.logs.conftest import job_with
from tests.features.logs.samples import samples
from tests.features.logs.test_any_bytes import repeats_within_repeats

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    solve(m)\n'
SRUN = "srun: error: node7: task 0: Exited with exit code 1\n"
CANCEL = "slurmstepd: error: *** JOB 7 ON node7 CANCELLED AT 2026-01-05T10:00:00 ***\n"
NO_MODULE = "ERROR: Unable to locate a modulefile for 'python/3.11'\n"
COMPLETED = {"state": State.COMPLETED, "cause": None, "exit_code": 0}
CANCELLED = {"state": State.CANCELLED, "cause": None, "exit_code": None}
TIMED_OUT = {"cause": Cause.TIMEOUT, "exit_code": None}


def work(lines):
    """Output as Fortran writes it, with an indent."""
    return "".join(f" step {number} of the run\n" for number in range(lines))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.sample[:30])
def test_each_rule_claims_its_sample(rule):
    assert rule_for(rule.sample.split("\n")[-1 if rule.above else 0].strip()) is rule
    if rule.rank is Rank.NOISE:
        assert find_error(rule.sample) is None
    else:
        said = rule.sample.split("\n")[0 if rule.above else -1].split()[-1].rstrip(":")
        assert said in find_error(rule.sample).line


def test_no_pattern_repeats_within_a_repeat():
    modules = (error_messages, error_rules, log_error, log_lines)
    held = [each for module in modules for each in vars(module).values()]
    patterns = [each.pattern for each in held if isinstance(each, re.Pattern)]
    assert [each for each in patterns if repeats_within_repeats(_parser.parse(each))] == []


@pytest.mark.parametrize("category", CATEGORIES, ids=lambda category: category.sample[:30])
def test_each_category_claims_its_sample(category):
    assert categorize(category.sample) is category


def test_the_samples_are_read_as_labelled():
    wrong = {}
    for path, wanted, kind in samples("errors"):
        error = find_error("\n".join(plain_lines(path.read_bytes())))
        line, found = (error.line, error.kind) if error else ("-", "-")
        if found != kind or not any(choice in line for choice in wanted.split(" || ")):
            wrong[path.stem] = line, found
    assert not wrong


@pytest.mark.parametrize("label", ["[3] ", " 12: ", "[node7:4711] ", "node7.example 55: "])
def test_a_rank_label_does_not_hide_a_banners_reason(label):
    log = f"{label}SOLVER FATAL ERROR (v2.1)\n{label}\n{label}The mesh has a hole\n"
    assert find_error(log).line == "SOLVER FATAL ERROR (v2.1): The mesh has a hole"


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("*  ERROR  *\n*  The mesh has a hole  *\n", "ERROR: The mesh has a hole"),
        ("The mesh has a hole\nAborting!\n", "The mesh has a hole (Aborting!)"),
        ("Too hot: bad step\n" + "T = 3.5\n" * 5 + "Aborting!\n", "Too hot: bad step (Aborting!)"),
        ("[2] 0: ERROR\n[2] 0: The mesh has a hole\n", "ERROR: The mesh has a hole"),
        (f"{NO_MODULE}ERROR: bad mesh\n", f"ERROR: bad mesh (earlier: {NO_MODULE.strip()})"),
        ("Could not read it\nBus error\n", "Bus error (earlier: Could not read it)"),
        ("Total time: 3.5 s\nAborting!\n", "Aborting!"),
        ("ERROR: timeout\nCleaning up the folder\n", "ERROR: timeout"),
        ("#0  0x7f4d in raise\n#1  0x7f4e in solve\n", "Crashed in solve, and left a stack trace"),
        (f"the grid is too small\n{SRUN}{work(20)}", "the grid is too small"),
        (f"the grid is too small\n{work(3)}", None),
        ("the grid is too small\n" + "CPU Utilized: 00:00:10\n" * 9, "the grid is too small"),
        (
            f"Give the name of a mesh\n{SRUN}",
            f"{SRUN.strip()} (last words: Give the name of a mesh)",
        ),
        (
            "cp: cannot stat 'a'\nfit: invalid mesh\n",
            "cp: cannot stat 'a' (later: fit: invalid mesh)",
        ),
        (
            "too few reads\nmv: cannot stat 'a'\ncp: cannot stat 'b'\n",
            "mv: cannot stat 'a' (earlier: too few reads)",
        ),
        (
            "line 4: fortune: command not found\nwrong number of atoms\n",
            "line 4: fortune: command not found (later: wrong number of atoms)",
        ),
        (
            "Please give a mesh\nUsage: fit MESH\n" + "-q   be quiet\n" * 20,
            "Usage: fit MESH (earlier: Please give a mesh)",
        ),
        ("Usage:\n  fit MESH\n  -q  be quiet\nError: no mesh\n", "Error: no mesh"),
        ("Building the index...Killed\n", "Building the index...Killed"),
        ("The step is above its limit\nStopping.\n", "The step is above its limit (Stopping.)"),
        ("Exiting...\nThe mesh has a hole\n", "Exiting... The mesh has a hole"),
        (
            "The bond is stuck,\nits length is too large\n",
            "The bond is stuck, its length is too large",
        ),
        ("Error in routine diag (1):\nzheev failed\n", "Error in routine diag (1): zheev failed"),
        (
            "ABORT:\nABORT: canu 2.2\nABORT:\nABORT: No reads are left.\n",
            "ABORT: No reads are left.",
        ),
        (
            "*** ERROR in read_mesh ***\n\n*** It has a hole ***\n",
            "ERROR in read_mesh: It has a hole",
        ),
        ("NEVER TRUST A BAD MAP.\nNormal termination of Gaussian 16\n", None),
        ("Fatal error:\nERRORS in a namelist\n", "Fatal error: ERRORS in a namelist"),
        ("** ERROR **  CP = 2.1\nThe mesh has a hole\n", "ERROR ** CP = 2.1: The mesh has a hole"),
        (f"ERROR: no licence\n{work(200)}", None),
        (f"KeyError: 'x'\n{work(200)}", "KeyError: 'x'"),
        # Of two failures, the first leads only if it can explain the last.
        (
            f"KeyError: 'x'\n{work(9)}cat: a.csv: No such file\n",
            "KeyError: 'x' (later: cat: a.csv: No such file)",
        ),
        (
            f"{NO_MODULE}{TRACEBACK}KeyError: 'x'\n",
            f"KeyError: 'x' (earlier: {NO_MODULE.strip()})",
        ),
        (f"{NO_MODULE}{work(70)}KeyError: 'x'\n", "KeyError: 'x'"),
        (f"ERROR the fit went wrong\n{TRACEBACK}KeyError: 'x'\n", "KeyError: 'x'"),
        (f"ERROR: a slow disk\n{work(4)}" * 3 + "KeyError: 'x'\n", "KeyError: 'x'"),
        (
            f"{NO_MODULE}{work(200)}ImportError: no numpy\n",
            f"ImportError: no numpy (earlier: {NO_MODULE.strip()})",
        ),
        (
            f"5 points exceeded cfl=2\n{work(200)}Segmentation fault\n",
            "Segmentation fault (earlier: 5 points exceeded cfl=2)",
        ),
    ],
    ids=lambda each: str(each)[:24],
)
def test_the_line_for_a_failed_job(log, line):
    error = find_error(log)
    assert (error and error.line) == line


@pytest.fixture
def why(cluster, tmp_path):
    async def ask(*logs, **fields):
        """Each log is a text, or the texts of stdout and stderr."""
        fields = {"state": State.FAILED, "cause": Cause.EXIT_CODE, "exit_code": 1} | fields
        jobs = []
        for number, log in enumerate(logs):
            texts = [log] if isinstance(log, str) else log
            paths = [tmp_path / f"{number}.{name}" for name in ("out", "err")[: len(texts)]]
            for path, text in zip(paths, texts, strict=True):
                path.write_text(text)
            jobs.append(job_with(*paths, id=str(number), **fields))
        selection = Selection("local", "7", tuple(jobs), is_group=len(jobs) > 1)
        return diagnosis_json(selection, await diagnose(cluster, selection))

    return ask


@pytest.mark.parametrize(
    ("message", "kind", "more_memory", "advice"),
    [
        ("Error: cannot allocate vector of size 8.0 Gb", "memory", True, ""),
        ("java.lang.OutOfMemoryError: Java heap space", "memory", False, "-Xmx"),
        ("RuntimeError: CUDA out of memory.", "gpu_memory", False, "GPU"),
        ("cp: error writing 'a': Disk quota exceeded", "disk", False, "quota"),
    ],
)
async def test_the_remedy_fits_the_kind(why, message, kind, more_memory, advice):
    answer = await why(f"{message}\n{SRUN}")
    assert (answer["error_line"], answer["error_kind"]) == (message, kind)
    assert answer["cause"] == "exit_code"
    assert ("--mem" in str(answer["remedies"])) == more_memory
    assert advice in (answer["advice"] or "")


async def test_the_cause_in_stdout_beats_the_launcher_in_stderr(why):
    assert (await why(("ERROR: Lost atoms\n", SRUN)))["headline"] == "It failed: ERROR: Lost atoms"


async def test_the_cause_in_stdout_beats_its_aftermath_in_stderr(why):
    answer = await why(("ERROR: Lost atoms\n", "cat: dump.0: No such file\n"))
    assert answer["error_line"] == "ERROR: Lost atoms (also: cat: dump.0: No such file)"
    assert answer["error_kind"] == "other"


async def test_weak_words_in_stdout_are_named_beside_a_shells_complaint(why):
    answer = await why(("too few reads\n", "cat: fit.txt: No such file\n"))
    assert answer["error_line"] == "cat: fit.txt: No such file (also: too few reads)"


async def test_an_earlier_failure_does_not_split_a_bucket(why):
    answer = await why("KeyError: 'x'\n", f"{NO_MODULE}KeyError: 'x'\n")
    assert [each["count"] for each in answer["buckets"]] == [2]


@pytest.mark.parametrize(
    ("log", "ending", "line"),
    [
        (f" ERROR: a bad angle\n{work(4)}{CANCEL}", TIMED_OUT, None),
        (f" ERROR: a bad angle\n{CANCEL}", TIMED_OUT, "ERROR: a bad angle"),
        (f"{work(4)} ERROR: a bad angle\n" * 3, TIMED_OUT, None),
        (" ERROR: a bad angle\n Normal termination of Gaussian 16\n", COMPLETED, None),
        ("solver failed 1\n", COMPLETED, None),
        ("rm: cannot remove '/scratch/7': Permission denied\n", COMPLETED, None),
        (f"ERROR: no fast network\nFalling back to TCP\n{CANCEL}", TIMED_OUT, None),
        (f" DIIS: error= 2.50D-03 at cycle 4 NSaved= 4.\n{CANCEL}", TIMED_OUT, None),
        (f"Epoch 3: error 0.21 loss 0.4\n{CANCEL}", TIMED_OUT, None),
        (f" CRITICAL TIME STEP = 1.2E-6\n{CANCEL}", TIMED_OUT, None),
        ("slurmstepd: error: Setting TMPDIR to /tmp\n", COMPLETED, None),
        ("=== Error analysis ===\nFit error:\n0.5\n", COMPLETED, None),
        (f"{work(4)}cat: a: No such file\n" * 3 + CANCEL, CANCELLED, "cat: a: No such file"),
        (f"{CANCEL}{TRACEBACK}RuntimeError: a worker has gone\n", CANCELLED, None),
    ],
    ids=lambda each: str(each)[:24],
)
async def test_the_line_for_a_job_that_did_not_fail_by_itself(why, log, ending, line):
    assert (await why(log, **ending))["error_line"] == line


def test_last_words_skip_borders_and_frames():
    tail = ("Give the name of a mesh", "#1  0x7f4e in solve", "----------")
    assert findings.Finding(job_with(), None, tail=tail).last_words == tail[0]


async def test_with_no_error_it_says_so(why):
    answer = await why("Residual standard error: 3.0 on 30 degrees of freedom\n")
    assert answer["headline"] == "It ended with exit code 1. Its log names no error."
    assert answer["error_line"] is answer["error_kind"] is None
    assert (await why("", signal=11, cause=Cause.SIGNAL))["error_kind"] == "crash"


async def test_a_clean_exit_after_a_traceback_is_marked(why):
    log = f"{TRACEBACK}KeyError: 'lr'\ndone\n"
    answer = await why(log, **COMPLETED)
    assert (answer["state"], answer["error_line"]) == ("completed", "KeyError: 'lr'")
    assert (await why(log + "epoch 1\n" * 30, **COMPLETED))["headline"] == "It completed."
    assert "1 completed after an error" in (await why(log, "done\n", **COMPLETED))["evidence"][0]


async def test_buckets_follow_the_cause(why):
    stack = "\n\nError in fit (line 4)\n    y = x(k);\n"
    answer = await why(
        *(f"Index exceeds the number of array elements ({n}).{stack}" for n in (3, 4, 5)),
        f"Unrecognized function or variable 'butter'.{stack}",
        *(f"Error using load\nUnable to find file 'in/s{n}.mat'.{stack}" for n in (1, 2)),
        *(f"{TRACEBACK}ValueError: no reads for {name}\n{SRUN}" for name in "abcd"),
    )
    assert [(each["count"], each["error_kind"]) for each in answer["buckets"]] == [
        (4, "other"),
        (3, "other"),
        (2, "missing"),
        (1, "missing"),
    ]
    assert answer["buckets"][3]["refs"] == ["local:3"]
    assert answer["headline"].startswith("4 ValueError, 3 Index exceeds")


async def test_a_long_report_of_a_launcher_is_read_past_in_a_large_group(why):
    answer = await why(f"KeyError: 'x'\n{SRUN * 200}", *["KeyError: 'x'\n"] * 60)
    assert [each["count"] for each in answer["buckets"]] == [61]


@pytest.mark.parametrize("with_trackers", [False, True])
async def test_trackers_are_looked_for_only_on_request(cluster, tmp_path, with_trackers):
    (log := tmp_path / "log").write_text("View run at https://wandb.ai/lab/fit/runs/a1b2\n")
    selection = Selection("local", "1", (job_with(log),))
    details = await read_details(cluster, selection, with_trackers=with_trackers)
    assert details.progress and bool(details.trackers) == with_trackers


async def test_a_job_that_could_write_no_error_names_its_full_disk(cluster, tmp_path, monkeypatch):
    # A test cannot fill a disk, so `df` answers as it does on a full disk.
    full = "df() { echo Filesystem; echo '/dev/sdb 1024 1024 0 100% /scratch'; }\n"
    job = job_with(tmp_path / "log", state=State.FAILED, cause=Cause.EXIT_CODE, exit_code=1)
    selection = Selection("local", "1", (job,))
    assert (await diagnose(cluster, selection)).finding.error is None
    monkeypatch.setattr(findings._DISK, "text", full + findings._DISK.text)
    assert (
        f"No space left on device now in {tmp_path}"
        in (await diagnose(cluster, selection)).headline
    )


def test_a_shortage_that_a_gpus_error_introduces_is_the_gpus():
    thrown = "terminate called after throwing an instance of '{}'\n  what():  pool.hpp(9):\n"
    kinds = [
        find_error(thrown.format(name) + "error: out of memory").kind
        for name in ("cuda_error", "pool_error")
    ]
    assert kinds == ["gpu_memory", "memory"]
