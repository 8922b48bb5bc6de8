"""Slurm's small formats: ids, values, file names, messages and dependencies."""

from collections import defaultdict
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobdash.model.job import Cause, Job, State
from jobdash.model.spans import indices_in
from jobdash.model.tag import Tag
from jobdash.schedulers.slurm import control, filenames, formats, ids, states, steps
from jobdash.schedulers.slurm.details import SlurmDetails
from jobdash.schedulers.slurm.restart.dependants import Attempts, parse_terms, rewritten
from jobdash.schedulers.slurm.sbatch import batch_id
from jobdash.schedulers.slurm.states import known_reason

TASKS = st.sets(st.integers(0, 60) | st.integers(0, 4_000_000), min_size=1)
SLURMISH = st.text("0123456789_+[]-,:%.=?()*|KMGcpumeafterok \n²") | st.text()
NAMING = filenames.Naming("/w/100%a", "7", "12", 3, "job", "ann", "n1")


def record(text, state=State.PENDING, tag=None):
    return Job(cluster="hpc", state=state, **ids.identity(ids.parse_id(text), tag))


@given(TASKS)
def test_tasks_survive_every_way_of_writing_them(tasks):
    assert indices_in(ids.parse_spans(ids.array_value(tasks) + "%4")) == tasks
    job = ids.narrowed(record("7_[0-1]"), tasks)
    assert job.count == len(tasks)
    assert {task for text in ids.targets([job]) for task in ids.parse_id(text).tasks} == tasks


@given(SLURMISH)
def test_no_text_breaks_a_small_parser(text):
    job_id = ids.parse_id(text)
    assert job_id is None or ids.parse_id(str(job_id)).tasks == job_id.tasks
    assert all(term.kind for term in parse_terms(text))
    assert filenames.expand(text, NAMING).startswith("/")
    assert states.verdict(text, text, text, True)["state"] in State
    assert (batch_id(text) or "0").isdecimal()
    for read in (formats.duration, formats.size, formats.number, formats.gpus_by_model):
        assert (read(text) or 0) >= 0
    for read in (formats.request, formats.first_node, control.complaints):
        read(text)
    with suppress(formats.MalformedError):
        rows = [defaultdict(lambda: text)]
        assert steps.usage(rows, 2, steps.cpu_seconds(rows), 1).elapsed_seconds == 1


@pytest.mark.parametrize(
    ("text", "tag", "origin", "group", "index"),
    [
        ("7", None, "7", None, None),
        ("7_3", None, "7_3", "7", 3),
        ("7+1", None, "7+1", "7", 1),
        ("9", Tag(replaces="7"), "7", None, None),
        ("9_3", Tag(replaces="7"), "7_3", "7", 3),
        ("9_3", Tag(run="r", created=5, offset=1000), "r@5[1003]", "r", 1003),
        ("9", Tag(run="r", created=5), "r@5[0]", "r", 0),
    ],
)
def test_a_tag_says_whose_attempt_a_job_is(text, tag, origin, group, index):
    job = record(text, tag=tag)
    assert (job.origin, job.group, job.index) == (origin, group, index)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("%A_%4a.%j", "7_0003.12"),
        ("%3x-%u-%N", "job-ann-n1"),
        ("%s%t%n%%j", "batch00%j"),
        ("%99j%q", "0000000012%q"),
        ("back\\_%j", "back_%j"),
    ],
)
def test_log_names(pattern, name):
    assert filenames.expand(pattern, NAMING) == f"/w/100%a/{name}"


def test_a_log_named_after_its_node_is_unknown_until_the_start():
    assert filenames.expand("%N.out", NAMING._replace(node=None)) is None
    assert formats.first_node("gpu[07-09,12],cpu1") == "gpu07"


@pytest.mark.parametrize(
    ("reason", "starts"),
    [
        ("QOSMaxJobsPerUserLimit", True),
        ("AssocGrpCPURunMinutesLimit", None),
        ("ReqNodeNotAvail, UnavailableNodes:n[1,2]", True),
        ("AssocGrpCPUMinutesLimit", False),
        ("QOSMaxCpuPerJobLimit", False),
        ("PartitionTimeLimit", False),
        ("launch failed requeued held", False),
    ],
)
def test_whether_a_waiting_job_can_start_by_itself(reason, starts):
    assert known_reason(reason).starts_by_itself is starts


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", Cause.OUT_OF_MEMORY),
        ("slurmstepd-n1: error: *** JOB 7 CANCELLED AT 9 DUE TO TIME LIMIT ***", Cause.TIMEOUT),
        # After the source of 25.05, which starts the line with a time in the site's LogTimeFormat.
        *(
            (f"[{time}] error: Detected 1 oom_kill event in StepId=7.batch.", Cause.OUT_OF_MEMORY)
            for time in ("2026-01-02T03:04:05.678+01:00", "2026-01-02T03:04:05Z", "Jan 02 03:04:05")
        ),
        ("my solver exceeded memory limit, and retried", None),
    ],
)
def test_only_slurms_own_log_lines_give_a_cause(line, cause):
    assert SlurmDetails(None, None).cause_in_log(f"working\n{line}\n") is cause


@pytest.mark.parametrize(
    ("dependency", "wanted"),
    [
        ("afterok:7(failed),afterany:5_*(unfulfilled)", "afterok:9,afterany:5"),
        ("afterok:7(failed),singleton(unfulfilled)", "afterok:9,singleton"),
        ("afterok:7(failed),afterok:6(failed)", None),
        ("afterok:7(failed)?afterok:6(failed)", "afterok:9"),
        ("afternotok:7(unfulfilled)", None),
    ],
)
def test_a_dependant_goes_on_only_when_all_its_parents_can(dependency, wanted):
    jobs = [
        record("6", State.FAILED),
        record("7", State.FAILED),
        record("9", tag=Tag(replaces="7")),
    ]
    terms = parse_terms(dependency)
    affected = [term for term in terms if term.target == "7"]
    assert rewritten(terms, affected, Attempts(jobs, {"6", "7"}), "?" in dependency) == wanted
