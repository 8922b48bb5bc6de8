"""Maintenance and start estimates, on answers recorded from Slurm 24.11."""

import pytest

from jobdash.model.nodes import node_names
from jobdash.model.resources import Partition
from jobdash.schedulers.slurm.maintenance import parse_maintenance
from jobdash.schedulers.slurm.options import leading_options
from jobdash.schedulers.slurm.starts import Forecast
from jobdash.schedulers.slurm.survey import Survey

START, END, HOUR = 1807561065, 1807597065, 3600
GPU_NODES = (
    f"ReservationName=a StartTime={START} EndTime={END} Duration=10:00:00 Nodes=n[2-3] NodeCnt=2"
    " CoreCnt=64 Features=(null) PartitionName=(null) Flags=MAINT,SPEC_NODES TRES=cpu=80 Users=root"
    " Groups=(null) Accounts=(null) Licenses=(null) State=INACTIVE BurstBuffer=(null)\n"
)
SITE = """~~config
ClusterName = hpc
AccountingStorageEnforce = associations,limits,qos
~~partitions
PartitionName=batch Default=YES DefaultTime=NONE MaxTime=2-00:00:00 TotalNodes=3
PartitionName=gpu DefaultTime=06:00:00 MaxTime=1-00:00:00 TotalNodes=2
PartitionName=theirs AllowAccounts=others TotalNodes=1
~~nodes
batch|1|48|16000|(null)|n1
batch|2|48|16000|gpu:a100:16|n[2-3]
gpu|2|48|16000|gpu:a100:16|n[2-3]
theirs|1|48|16000|(null)|n1
~~associations
hpc|lab|lab||normal|
"""


def forecast(hours_before, reservations=GPU_NODES):
    now = START - hours_before * HOUR
    return Forecast(Survey(SITE), parse_maintenance(reservations, now), now)


def warning(options, hours_before=3, reservations=GPU_NODES):
    found = forecast(hours_before, reservations).objections(leading_options(options.split())[0])
    return " ".join(each.text for each in found)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-p gpu -t 181", "Its time limit of 3h1m reaches into the maintenance of 2 nodes in 3h"),
        ("-p gpu", "The default time limit of 6h"),
        ("--gres=gpu:1", "The default time limit of 2d"),
        ("-N 2", "With --time 2h58m or less"),
        ("-p gpu -t 180", None),
        ("-p gpu -t 600 --time-min=60", None),
        ("-p gpu --reservation=a", None),
        ("-p gpu,batch", None),
        ("-t 600", None),
    ],
)
def test_only_a_job_that_cannot_get_round_it_is_warned(options, words):
    assert words in warning(options) if words else warning(options) == ""


@pytest.mark.parametrize(
    "flags", ["SPEC_NODES", "MAINT,TIME_FLOAT", "MAINT   NodeName=n2 CoreIDs=5-6"]
)
def test_other_reservations_are_no_maintenance(flags):
    assert warning("-p gpu", reservations=GPU_NODES.replace("MAINT,SPEC_NODES", flags)) == ""


def test_no_limit_is_advised_once_it_is_too_late():
    assert "--time" not in warning("-p gpu", hours_before=0.04) != ""
    under_way = warning("-p gpu -t 1", hours_before=-1)
    assert under_way.startswith("It waits for the maintenance of 2 nodes under way, until")
    assert "--time" not in under_way and warning("-p gpu", hours_before=-10) == ""


@pytest.mark.parametrize(
    ("name", "said", "time", "words"),
    [
        ("gpu", f"sbatch: Job 7 to start at {START - 8 * HOUR} using 1 processors", -8, ""),
        ("gpu", f"sbatch: Job 7 to start at {START - HOUR} using 1 processors", 10, "--time 58m"),
        ("gpu", f"sbatch: Job 7 to start at {START + 10**8} using 1 processors", None, "no end"),
        ("gpu", f"Job 7 to start at {START} on nodes n1 in partition batch ", None, "to batch"),
        ("gpu", "allocation failure: Socket timed out on send/recv operation", None, "no estimate"),
        ("gpu", "allocation failure: Invalid qos specification", None, "refuse it: Invalid qos"),
        ("theirs", f"Job 7 to start at {START} using", None, "closed to your account lab"),
    ],
)
def test_what_slurms_trial_is_worth(name, said, time, words):
    start = forecast(9).start(Partition(name=name, cpus=1, free_cpus=1), {}, f"0 {said}")
    assert start.time == (time and START + time * HOUR)
    assert words in (start.obstacle or start.note or "")


def test_node_lists_are_expanded():
    assert node_names("g[08-10,3],r[1-2]n[1],x") == ["g08", "g09", "g10", "g3", "r1n1", "r2n1", "x"]


@pytest.mark.parametrize(
    ("options", "idle", "waiting", "at_once"),
    [
        ("-t 10", "n[2-3]", "batch Dependency\nbatch JobArrayTaskLimit", True),
        ("-t 10", "n[1-3]", "gpu Resources", True),
        ("-t 10", "n[2-3]", "gpu,theirs Priority", False),
        ("-t 10 --gres=gpu:1", "n1", "batch Dependency", False),
        ("-t 10 -C fast", "n[1-3]", "batch Dependency", False),
        ("-t 10", "", "batch Dependency", False),
    ],
)
def test_jobs_that_cannot_start_do_not_put_off_an_estimate(options, idle, waiting, at_once):
    now = START - 3 * HOUR
    trial = f"{now} sbatch: Job 7 to start at {now + 47 * HOUR} using 1 processors on nodes n1"
    start = forecast(3, "").start(
        Partition(name="batch", cpus=1, free_cpus=1),
        leading_options(options.split())[0],
        trial,
        f"{idle}\n~~waiting\n{waiting}\n",
    )
    assert (start.at_once, start.time) == (at_once, now if at_once else now + 47 * HOUR)
