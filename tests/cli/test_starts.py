"""When a job would start: `free` with a request, and maintenance."""

import time
from datetime import datetime

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.cluster.starts import estimate_starts
from jobdash.config.models import Config
from tests.support import jobdash, jobdash_json, run_testbed, until

DAY = 86400


async def starts(fleet, **typed):
    estimates, failures = await estimate_starts(fleet, typed)
    assert not failures
    return {start.partition.name: start for each in estimates for start in each.starts}


async def test_our_limits_come_before_slurms_estimate(new_account):
    account = new_account(kind="noisy")  # Its login has another time zone and format.
    settings = account.settings("slurm", defaults={"time": "2h"})
    async with Fleet(Config(clusters={"c": settings})) as fleet:
        shell = (await fleet.cluster("c")).context.shell
        await shell.account()
        for _ in ("cold", "with a kept survey"):
            before = shell.host.round_trips
            found = await starts(fleet, cpus="1")
            assert shell.host.round_trips == before + 1
            assert found.keys() == {"batch", "short", "parked", "gpu"}
            assert -60 < found["gpu"].time - time.time() < 30 * DAY
            assert "partition short allows 10m" in found["short"].obstacle
            assert "is down" in found["parked"].obstacle and found["parked"].time is None
        assert "are: a100, v100" in (await starts(fleet, gpus="h100:1"))["gpu"].obstacle
    assert account.sh("squeue --me -h") == ""


async def test_a_limit_that_is_used_up_is_an_obstacle(account, new_account):
    new_account().sbatch("true", "-q", "capped", "-t", "5")  # Slurm lists this user's share too.
    id = account.sbatch("sleep 300", "-q", "capped", "-t", "5", "--gres=gpu:v100:1")
    until(lambda: account.sh(f"squeue -h -j {id} -o %T") == "RUNNING")
    settings = account.settings("slurm", defaults={"time": "5m", "options": ["--qos=capped"]})
    async with Fleet(Config(clusters={"c": settings})) as fleet:
        assert (await starts(fleet, gpus="1"))["gpu"].time
        assert "with 1 in use" in (await starts(fleet, gpus="2"))["gpu"].obstacle
        assert "allows 2 for each user" in (await starts(fleet, gpus="3"))["gpu"].obstacle


async def test_of_many_partitions_only_the_possible_ones_are_tried(account, monkeypatch):
    monkeypatch.setattr("jobdash.schedulers.slurm.site._FEW_PARTITIONS", 1)
    account.sh("mkdir bin")
    account.write("bin/sbatch", '#!/bin/sh\necho "$*" >>~/tried\nexec /usr/bin/sbatch "$@"\n')
    settings = account.settings("slurm", setup="PATH=$HOME/bin:$PATH")
    async with Fleet(Config(clusters={"c": settings})) as fleet:
        found = await starts(fleet, time="36h")
    assert [name for name, start in found.items() if start.time] == ["batch"]
    assert account.sh("grep -o 'partition=[a-z]*' tried") == "partition=batch"


async def test_a_pool_makes_up_no_time(account):
    account.condor_submit("sleep 300", "request_gpus = 1")
    until(lambda: account.sh("condor_q -af JobStatus") == "2")
    async with Fleet(Config(clusters={"c": account.settings("htcondor")})) as fleet:
        until(lambda: account.user in account.sh("condor_status -af RemoteOwner"))
        until(lambda: "12" not in account.sh("condor_status -af GPUs").split())
        [small], [whole], [huge] = [
            (await starts(fleet, gpus=n)).values() for n in ("1", "12", "13")
        ]
    assert small.obstacle is None and (small.at_once or small.time is None)
    assert (whole.time, whole.obstacle) == (None, None)
    assert "the largest machine has 12 GPUs" in huge.obstacle


@pytest.mark.posix
def test_this_machine_says_only_what_it_counts(configure):
    configure(local={"scheduler": "local"})
    answers = [
        jobdash_json("free", flag)[0] for flag in ("--cpus=1", "--cpus=99999", "--mem=9000G")
    ]
    known = [(bool(each["starts"]), bool(each["obstacle"])) for each in answers]
    assert known == [(True, False), (False, True), (False, False)]
    assert "estimate" in jobdash("free", "--time=1h").stdout
    assert "not a time" in jobdash("free", "--time=soon", status=2).stderr


@pytest.fixture
def maintenance(account):
    """A partition of the account's own with a limit of a year, and a function to reserve nodes."""

    def scontrol(*words):
        run_testbed("trixie", "root", "scontrol", *words)

    name = account.user
    limits = ("MaxTime=365-0", "DefaultTime=200-0", "Hidden=YES", f"AllowGroups={name}")
    scontrol("create", f"PartitionName={name}", "Nodes=n[1-3]", *limits)
    when = ("StartTime=now+100days", "Duration=600", "Flags=MAINT", f"Users={name}")
    yield lambda nodes: scontrol(
        "create", "reservation", f"ReservationName={name}", f"Nodes={nodes}", *when
    )
    account.clear_queues()
    run_testbed("trixie", "root", "scontrol", "delete", f"ReservationName={name}", check=False)
    scontrol("delete", f"PartitionName={name}")


@pytest.mark.disruptive  # Other tests' submits would see the reservation, and ask more.
def test_a_job_that_reaches_into_maintenance(account, configure, maintenance):
    configure(c=account.settings("slurm"))
    request = ("--partition", account.user, "--gpus=1")
    assert jobdash_json("free", *request)[0]["maintenance"] == []
    maintenance("n[2-3]")

    [row] = jobdash_json("free", *request)
    assert row["starts"] == row["maintenance"][0]["end"] and row["obstacle"] is None
    assert datetime.fromisoformat(row["starts"]).timestamp() > time.time() + 99 * DAY
    assert "maintenance of 2 nodes" in jobdash("free").stdout
    assert "maintenance" not in jobdash("submit", "--dry-run", *request[:2], "--", "true").stdout

    said = jobdash("submit", "--name=r", *request, "--", "true").stderr
    assert "default time limit of 200d" in said and "With --time 99d23h or less" in said
    assert "jobdash edit c:r --time 99d23h" in jobdash("why", "c:r").stdout
    jobdash("edit", "c:r", "--time=99d23h")
    jobdash("wait", "c:r")
