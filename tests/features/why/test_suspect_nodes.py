"""When a node is blamed for a group's failures, and when it is not."""

import pytest

from jobdash.features.why.findings import Bucket, Finding
from jobdash.features.why.suspect_nodes import find_suspects
from jobdash.model.filter import Filter
from jobdash.model.job import Cause
from tests.tui.records import job


def group(failed, completed, cause=Cause.EXIT_CODE):
    places = [("failed", each) for each in failed.split()]
    places += [("completed", each) for each in completed.split()]
    return [
        job(f"7_{n}", state, nodes=nodes, cause=cause if state == "failed" else None)
        for n, (state, nodes) in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("failed", "completed", "blamed"),
    [
        ("n2 n2", "n1 n3", ("n2",)),
        ("n[1-2] n[2-3]", "n[3-4] n[4-5]", ("n2",)),
        ("n2 n2 n2 n5 n5 n5", "n1 n1", ("n2", "n5")),
        ("n2 n2", "n1 n[2-3]", None),
        ("n2", "n1 n1", None),
        ("n2 n2", "n1", None),
        ("n2 n2 n1", "n1 n1", None),
        ("n2 n3 n4", "n1 n1", None),
    ],
)
def test_a_node_is_blamed_only_if_it_ran_the_failures_and_no_success(failed, completed, blamed):
    found = find_suspects(group(failed, completed))
    assert (found and found.nodes) == blamed


def test_a_job_that_outgrew_its_memory_says_nothing_of_its_node():
    assert find_suspects(group("n2 n2", "n1 n1", Cause.OUT_OF_MEMORY)) is None


def test_one_kind_of_failure_may_share_a_node_although_the_others_do_not():
    jobs = group("n2 n2 n1", "n1 n1")
    bucket = Bucket("CUDA error", "", tuple(Finding(each, each.cause) for each in jobs[:2]))
    assert find_suspects(jobs, [bucket]).evidence.startswith(
        "All 2 failures with CUDA error ran on n2"
    )


@pytest.mark.parametrize(
    ("term", "ids"),
    [
        ("node:gpu08", "1"),
        ("node:gpu0", ""),
        ("node:GPU*", "12"),
        ("node:gpu10,cpu1", "23"),
        ("node:gpu[01-07,10]", "12"),
        ("node:cpu1.example.edu", "3"),
        ("!node:gpu*", "34"),
        ("node:gpu[1-999999999]", "2"),
    ],
)
def test_the_filter_finds_jobs_by_node(term, ids):
    places = ("gpu[07-09]", "gpu10", "cpu1.example.edu", None)
    jobs = [job(str(n + 1), nodes=nodes) for n, nodes in enumerate(places)]
    assert "".join(each.id for each in Filter.parse(term).apply(jobs)) == ids
