"""The real Cromwell and Parsl, which `install-tools --long` adds for `make test-long`."""

import os

import pytest

from tests.cluster.managers import long_workloads
from tests.support import jobdash, jobdash_json, until

pytestmark = [pytest.mark.long, pytest.mark.slow]


@pytest.fixture
def hpc(account, configure):
    assert account.path("/opt/long-tools").exists(), "run tests/cluster/install-tools --long"
    configure(hpc=account.settings("slurm", poll_seconds=2))
    jobdash("news")
    return account


def test_cromwell(hpc):
    if not hpc.path("/opt/cromwell").exists():
        give_up = pytest.fail if os.environ.get("REQUIRE_MICROMAMBA") else pytest.skip
        give_up("there was no micromamba to install Cromwell with")
    long_workloads.cromwell(hpc)
    first = until(lambda: hpc.sh("sacct -X -n -o JobID"), 300).split()[0]

    # No job is in the queue between an attempt and its retry, and the wait goes on.
    assert "3 completed, 2 failed" in jobdash("wait", f"hpc:@{first}", status=1).stderr

    jobs = jobdash_json("ls")
    assert {job["label"]: (job["state"], job["exit_code"]) for job in jobs} == {
        "align shard 0": ("completed", 0),
        "align shard 1": ("failed", 1),
        "align shard 2": ("completed", 0),
        "flaky": ("completed", 0),
        # No file says that the task allows this code.
        "tolerant": ("failed", 3),
    }
    assert {job["series"] for job in jobs} == {f"hpc:@{first}"}
    why = jobdash("why", f"hpc:@{first}").stdout
    assert "KeyError: chr9" in why and "continueOnReturnCode" in why
    assert "failed" in until(lambda: jobdash("news").stdout)


def test_parsl_on_slurm(hpc):
    worker = long_workloads.three_parsl_launches(hpc)

    assert "2 completed" in jobdash("wait", f"hpc:@{worker}").stderr

    broken, good, stopped, last = jobdash_json("ls")
    assert [job["state"] for job in (broken, good, stopped, last)] == ["failed", *["completed"] * 3]
    assert (stopped["native_state"], stopped["series"]) == ("TIMEOUT", last["series"])
    assert len({job["series"] for job in (broken, good, stopped)}) == 3
    jobdash("wait", good["series"])
    assert "None has failed" in jobdash("why", last["series"]).stdout
    assert "out of time" not in jobdash("news").stdout


def test_parsl_on_htcondor(hpc, configure):
    configure(pool=hpc.settings("htcondor"))
    for case in ("broken", "good"):
        long_workloads.parsl(hpc, "htcondor", case)
        until(hpc.path("pool/ended").exists)
        # The second launch gets the first one's number.
        hpc.sh(f"mv pool/runinfo pool/{case}")

    broken, good = jobdash_json("ls")
    assert [(job["owner"], job["state"]) for job in (broken, good)] == [
        ("parsl", "failed"),
        ("parsl", "completed"),
    ]
    assert broken["series"] != good["series"]
