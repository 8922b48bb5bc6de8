"""Which jobs make a series, from their records alone."""

from dataclasses import replace

import pytest

from jobdash.cluster.managers.series import SeriesIndex
from jobdash.cluster.managers.submitit import Hydra
from jobdash.model.copying import changed
from jobdash.model.job import Cause, Invocation, State
from tests.records import job

LAUNCH = "2d49fcfb-574c-4c3e-8b1a-0123456789ab"
CALLS = f"/w/cromwell-executions/main/{LAUNCH}/call-"


def new_index():
    return SeriesIndex(
        lambda job: Invocation(
            job.extra.get("line", ""), job.arguments or "", (), job.comment or ""
        )
    )


def described(jobs, index=None):
    return (index or new_index()).describe(jobs, {each.id: each for each in jobs})


def submitted_at(*times, **more):
    return [job(str(id), submitted=at, name="job.sh", **more) for id, at in enumerate(times, 1)]


def step(id, sample, state, **more):
    facts = {"name": LAUNCH, "comment": f"rule_trim_wildcards_{sample}", "ended": id + 0.5}
    return job(str(id), state, **(facts | more))


@pytest.mark.parametrize(
    ("times", "series"),
    [
        ((100, 101), [None, None]),
        ((100, 120, 140, 900), ["@1", "@1", "@1", None]),
        ((100, 101, 102, 900, 901, 902), ["@1"] * 3 + ["@4"] * 3),
        ((100, 200, 300), [None] * 3),
        # A requeue gives a job a new time of submission.
        ((100, 5000, 101, 102), ["@1"] * 4),
        ((5000, 100, 101), ["@1"] * 3),
    ],
)
def test_a_loop_is_three_or_more_jobs_close_in_time(times, series):
    assert [each.series for each in described(submitted_at(*times))] == series


@pytest.mark.parametrize("field", ["user", "workdir", "name"])
def test_jobs_of_another_user_folder_or_script_stay_out(field):
    first, second, third = submitted_at(100, 101, 102)
    assert not any(
        each.series for each in described([first, second, changed(third, **{field: "x"})])
    )


def test_a_step_that_was_retried_is_one_job():
    index = new_index()
    steps = [step(1, "S1", "failed"), step(2, "S2", "failed"), step(3, "S1", "completed")]
    assert [(each.label, each.state) for each in described(steps, index)] == [
        ("trim S2", "failed"),
        ("trim S1", "completed"),
    ]
    assert [old.id for old in index.retried()["3"]] == ["1"]
    # Two at the same time are two pieces of work, whatever their labels.
    assert len(described([step(1, "S1", "failed", ended=9), step(2, "S1", "completed")])) == 2


def test_what_has_not_changed_keeps_its_object():
    index, steps = new_index(), [step(n, f"S{n}", "running") for n in (1, 2, 3)]
    before = described(steps, index)
    after = described([*steps[:2], replace(steps[2], state=State.COMPLETED)], index)
    assert [old is new for old, new in zip(before, after, strict=True)] == [True, True, False]
    assert after[0] == replace(
        steps[0], series="@1", owner="snakemake", stage="trim", label="trim S1"
    )


@pytest.mark.parametrize(
    "name",
    [
        LAUNCH,
        "nf-ALIGN_(s2)",
        "submitit",
        "dask-worker",
        "cromwell_0123abcd_align",
        "sys/dashboard",
    ],
)
def test_a_name_alone_makes_no_owner(name):
    [plain] = described([job("1", name=name, workdir="/home/me", extra={"line": "job.sh"})])
    assert (plain.owner, plain.series) == (None, None)


@pytest.mark.parametrize(
    ("record", "owner", "label"),
    [
        (
            {
                "name": "trim-4",
                "stdout": "/p/.snakemake/htcondor/trim/trim-4_17.out",
                "event_log": "/p/.snakemake/htcondor/snakemake-rules.log",
                "arguments": "-m snakemake --target-jobs 'trim:s=S07' --force",
            },
            "snakemake",
            "trim S07",
        ),
        (
            {"name": "cromwell_0123abcd_align", "workdir": f"{CALLS}align/shard-3/attempt-2"},
            "cromwell",
            "align shard 3",
        ),
        (
            {
                "workdir": f"{CALLS}ScatterAt4_2/shard-1/ScatterAt4_2/{LAUNCH}/call-align/shard-3",
                "extra": {"line": f"{CALLS}align/execution/script"},
            },
            "cromwell",
            "align shard 1.3",
        ),
        (
            {
                "name": "parsl.htex.block-0.17",
                "extra": {"line": "/p/runinfo/0/submit_scripts/parsl.htex.block-0.17"},
            },
            "parsl",
            None,
        ),
        (
            {
                "name": "bash",
                "extra": {"line": "/bin/bash"},
                "event_log": "/p/runinfo/000/submit_scripts/parsl.parsl.htex.block-0.17.5.log",
            },
            "parsl",
            None,
        ),
        ({"name": "cmq7001"}, "clustermq", None),
    ],
)
def test_records_written_from_the_managers_sources(record, owner, label):
    [found] = described([job("1", **record)])
    assert (found.owner, found.label) == (owner, label)


@pytest.mark.parametrize("result", [b"", b"\xff" * 99, b"JobStatus\x94\x93\x94K\x01"])
def test_a_garbled_result_is_no_failure(result):
    notes = Hydra().read(job("1_0", "completed"), b"/s/1_0\n- lr=1\n\n-- result\n" + result)
    assert "error" not in notes


def in_folders(*folders, line="job.sh", name="job.sh"):
    return [
        job(
            str(id), name=name.format(each), workdir=f"/p/{each}", extra={"line": line.format(each)}
        )
        for id, each in enumerate(folders, 1)
    ]


@pytest.mark.parametrize(
    ("jobs", "labels"),
    [
        (in_folders("liver", "lung", "skin"), "liver lung skin"),
        (in_folders("a/qc", "b/qc", "c/qc", line="../../job.sh"), "a b c"),
        (in_folders("a/1", "a/2", "b/1"), "a/1 a/2 b/1"),
        (in_folders("liver", "lung", "skin", name="qc_{}"), "liver lung skin"),
        (in_folders("liver", "lung", "skin", line="{}.sh", name="{}.sh"), "liver lung skin"),
        ([changed(j, workdir="/p") for j in in_folders(*"abc", line="{}/job.sh")], "a b c"),
        ([changed(j, arguments=j.workdir[-1]) for j in in_folders(*"abc")], "a b c"),
    ],
)
def test_a_loop_with_a_folder_for_each_job_is_labelled_by_folder(jobs, labels):
    found = described(jobs)
    assert [(each.series, each.label) for each in found] == [("@1", it) for it in labels.split()]


def test_loops_in_several_folders_stay_apart():
    found = described(in_folders(*"abcabcabc"))
    assert {(each.workdir, each.series) for each in found} == {
        ("/p/a", "@1"),
        ("/p/b", "@2"),
        ("/p/c", "@3"),
    }
    assert not any(each.series for each in described(in_folders("a", "b/c", "d/e/f")))


def test_other_work_under_the_same_label_is_no_retry():
    arrays = [step(1, "S1", "failed"), step(2, "S9", "completed")]
    assert len(described([changed(each, group=each.id, index=1) for each in arrays])) == 2
    joined = [
        step(1, "a_b_c", "failed", arguments="--target-jobs trim:x=a_b,y=c --force"),
        step(2, "a_b_c", "completed", arguments="--target-jobs trim:x=a,y=b_c --force"),
    ]
    assert len(described(joined)) == 2


def test_a_portals_session_may_last_to_its_limit():
    facts = {"name": "sys/dashboard/sys/lab", "workdir": f"/batch_connect/sys/lab/output/{LAUNCH}"}
    [session] = described([job("1", "failed", cause=Cause.TIMEOUT, **facts)])
    assert (session.state, session.cause) == ("completed", None)
