"""From what tools print to figures and flags. GPU samples are written from the tools' manuals."""

import re
import time
from collections import defaultdict
from unittest.mock import AsyncMock, Mock

import pytest
from rich.console import Console

from jobdash.features.live.forward import find_addresses
from jobdash.features.live.history import JobHistory, NodeHistory, own_gpus
from jobdash.features.live.inside import named_node
from jobdash.features.live.layout import JobMeters
from jobdash.features.why.layout import render_report
from jobdash.features.why.report import build_report
from jobdash.model.job import Selection
from jobdash.model.live import NodeShare, Reading, UseSummary
from jobdash.model.nodes import node_names
from jobdash.model.resources import GpuLoad
from jobdash.schedulers.htcondor.ads import Ad
from jobdash.schedulers.htcondor.details import usage_of
from jobdash.schedulers.slurm import access, sacct
from jobdash.schedulers.slurm.details import SlurmDetails
from jobdash.schedulers.slurm.steps import TOTALS, gpu_latest, gpu_peak
from jobdash.tui.table.columns import gpu_cell
from tests.records import job

GIB = 2**30
CARDS = [f"{n}, GPU-{n}abc-1, {n}0, 512, 1024, Disabled, NVIDIA H100, PCIe" for n in range(4)]


@pytest.mark.parametrize(
    ("lines", "status", "visible", "loads"),
    [
        (CARDS, "0", "1,3", [10, 30]),
        (CARDS, "0", "GPU-2abc, GPU-0abc", [20, 0]),
        (CARDS, "0", "CUDA1,CUDA2", [10, 20]),
        (CARDS[:2], "0", "2,3", [0, 10]),
        (CARDS, "0", "", [None, None]),
        (CARDS[:2], "0", "MIG-1,MIG-2", [None, None]),
        ([CARDS[1], "2, GPU-2, [N/A], 900, 1024, Enabled, A100"], "0", "1,2", [10, None]),
        ([CARDS[1], "2, GPU-2, [Unknown Error], [N/A], [N/A], [N/A], T4"], "0", "1,2", [10, None]),
        (["Failed to initialize NVML: Driver/library version mismatch"], "255", "0,1", [None] * 2),
    ],
)
def test_only_the_jobs_gpus_count_and_unknown_is_not_zero(lines, status, visible, loads):
    gpus, _ = own_gpus(lines, status, visible, NodeShare(name="n", gpus=2))
    assert [gpu.utilization for gpu in gpus] == loads


def history():
    share = NodeShare(name="n", gpus=2, memory_bytes=1000 * GIB)
    return JobHistory(job("7"), NodeHistory(share, valid_seconds=150), {"n": NodeHistory(share)})


def feed(seen, times, loads, memory=500):
    for at in times:
        rows = [f"gpu {n}, GPU-{n}, {it}, 1, 2, Disabled, T4" for n, it in enumerate(loads)]
        for line in (f"use {at} {at / 2} {memory * GIB}", *rows, "gpus 0 0,1"):
            seen.take_line(f"jd n {line}", at, 35)
    return seen.summary(at)


def test_a_gpu_is_idle_after_ten_minutes_in_sight():
    seen = history()
    assert feed(seen, range(0, 600, 15), (0, 90)).idle_gpus == 0
    glance = feed(seen, [600], (0, 90), memory=950)
    assert (glance.idle_gpus, glance.idle_seconds, glance.gpu_utilization) == (1, 600, 45)
    assert glance.near_limit and seen.nodes[0].latest(600).cpu_cores == 0.5
    silent = seen.summary(700)
    assert (silent.idle_gpus, silent.gpu_utilization, silent.near_limit) == (0, None, False)
    assert feed(seen, [1000], (0, 90)).idle_gpus == 0
    assert feed(seen, range(1015, 2000, 15), ("[N/A]", 90)).idle_gpus == 0


def test_the_table_tells_some_idle_gpus_from_all():
    def cell(*glances):
        line = gpu_cell(job("7", gpus=2, gpu_model="a100"), UseSummary.of_all(glances))
        return "".join(each.text for each in line)

    busy, idle = (feed(history(), range(0, 601, 15), (it, it)) for it in (94, 0))
    assert (cell(busy), cell(idle)) == ("2×a100 94%", "2×a100 idle 10m")
    assert (cell(busy, idle), cell(history().summary(0))) == ("2/4 idle 10m", "2×a100 ?")


def test_a_chart_goes_by_time_and_leaves_a_gap_for_silence():
    seen = history()
    feed(seen, [0, 20, 30, 100], (0, 90))
    steps = seen.nodes[0].timeline(105, 10, 12)
    assert [[sample.at for sample in samples] for samples in steps] == [
        *([], [0], [0], [20], [30], [30], [30]),
        *([], [], [], [], [100]),
    ]


@pytest.mark.parametrize(("width", "height"), [(78, 12), (78, 4), (168, 20), (30, 9), (5, 0)])
def test_the_meters_fit_their_pane(width, height):
    seen, now = history(), time.monotonic()
    feed(seen, [now - 4, now - 2, now], (94, "[N/A]"))
    console = Console(width=width)
    lines = [
        line.plain for line in JobMeters(seen, height).__rich_console__(console, console.options)
    ]
    assert all(re.search(it, "\n".join(lines)) for it in (r"GPU 0\W+94%", r"GPU 1\W+unknown"))
    assert width < 78 or (max(map(len, lines)) <= width and len(lines) <= max(height, 5))


def test_sstat_leaves_out_our_steps_repeats_and_unmeasured_cards():
    own = "9.0|cpu=00:01:00,mem=10M,gres/gpumem=2M,gres/gpuutil=150||\n"
    output = f"{own}9.1|cpu=00:00:09,mem=4M||\n{own}jobdash-\n7_1.0|python\n7_1.1|jobdash-top\n"
    [steps] = access.parse_steps(output, {"9": "7_1"}, access.FIELDS).values()
    reading = access.reading(steps, gpu_latest(steps))
    assert (reading.cpu_seconds, reading.memory_bytes) == (60, 10 * 2**20)
    seen = history()
    seen.sums.take_reading(reading, 0)
    assert seen.summary(0).gpu_utilization == 75
    assert gpu_latest([{TOTALS: "gres/gpumem=0,gres/gpuutil=0"}]) is None


def test_without_nvidia_smi_the_schedulers_gpu_figures_are_shown():
    seen = history()

    def sample(at):
        for line in (f"use {at} 1 500", "gpus 127 0,1"):
            seen.take_line(f"jd n {line}", at, 35)
        return [(gpu.utilization, gpu.memory_bytes) for gpu in seen.nodes[0].latest(at).gpus]

    assert sample(0) == [(None, None)] * 2 and seen.needs_sums
    seen.take_reading(Reading(gpu_utilization=190, gpu_memory_bytes=4 * GIB), 1, 150)
    assert sample(2) == [(95, 2 * GIB)] * 2 and not seen.nodes[0].gpu_problem
    assert sample(200) == [(None, None)] * 2 and seen.nodes[0].gpu_problem


@pytest.mark.parametrize(
    ("gres", "gpus", "devices"),
    [
        ("gpu:a100:2(IDX:0-1),scratch(CNT:1)", 2, "gpu:2,scratch:1"),
        # The rest are written from Slurm's source.
        ("gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:4),fs:no_consume(CNT:0)", 3, "gpu:3"),
        ("gpu(IDX:0-1,3)", 3, "gpu:3"),
        ("gpu(CNT:2)", 2, "gpu:2"),
        ("shard:a100:2(2/4,0/4)", 0, ""),
        ("", 0, ""),
    ],
)
def test_a_step_asks_for_the_devices_that_the_job_has_on_its_node(gres, gpus, devices):
    record = f"JobId=7 JobName=a   Nodes=n2 CPU_IDs=0 Mem=100 GRES={gres} MinCPUsNode=1"
    [share] = access.parse_shares(record, "7", ["n2"])
    assert (share.gpus, share.devices) == (gpus, devices)


def step(start, end, load):
    return {"Start": str(start), "End": str(end), TOTALS: f"gres/gpumem=1G,gres/gpuutil={load}"}


def test_peaks_add_up_only_for_steps_that_ran_side_by_side():
    assert gpu_peak([step(1, 5, 60), step(5, 9, 80)]) == (80, GIB)
    assert gpu_peak([step(1, 6, 60), step(5, 5, 80), step(7, 9, 10)]) == (140, 2 * GIB)


@pytest.mark.parametrize(
    ("release", "gpus", "load"), [((24, 5, 1), 2, 45), ((23, 11, 9), 2, None), ((23, 11, 9), 1, 90)]
)
async def test_a_slurm_that_counts_only_the_last_card_is_not_believed(release, gpus, load):
    ran = job("7", "completed", started=1, ended=9, gpus=gpus)
    blank = defaultdict(str)
    record = sacct.Record(blank | {"JobID": "7"}, [blank | step(1, 9, 90)])
    accounting = Mock(by_id=AsyncMock(side_effect=lambda _, read: read([record])))
    commands = Mock(release=AsyncMock(return_value=release))
    used = await SlurmDetails(commands, accounting).usage([ran])
    shown = render_report(build_report(Selection("hpc", "7", (ran,)), used, now=9)).plain
    assert (f"{load}% at the peak; the mean is not" if load else "not recorded; `jobdash") in shown


def test_a_groups_gpu_load_is_weighted_by_gpu_time():
    jobs = [job(f"7.{n}", "completed", started=0, ended=100, gpus=1 + 2 * n) for n in range(2)]
    ads = [{"GPUsAverageUsage": 0.2, "GPUsMemoryUsage": 2048}, {"GPUsUsage": 3.0}]
    used = {each.id: usage_of(Ad(ad), each, 0) for each, ad in zip(jobs, ads, strict=True)}
    report = build_report(Selection("pool", "7", tuple(jobs)), used, now=100)
    assert report.total.gpu == GpuLoad(80, 2 * GIB, "mean")
    assert "80% on average" in render_report(report).plain


def test_host_lists():
    assert node_names("r[1-2]n[08-09],x") == ["r1n08", "r1n09", "r2n08", "r2n09", "x"]


def test_the_log_gives_port_and_token_but_never_the_host():
    jupyter, board = find_addresses(
        [
            "[I ServerApp] http://other.example:8889/lab?token=ab12\n"
            "[W ServerApp] 404 GET /x (127.0.0.1) referer=http://127.0.0.1:1234/lab\n"
            "TensorBoard 2.16 at http://gpu8.hpc:6006/ (Press CTRL+C to quit)\n"
            "downloading http://data.example:8080/set.tar"
        ]
    )
    assert (jupyter.port, jupyter.path, board.port) == (8889, "/lab?token=ab12", 6006)
    nodes = ["gpu7", "gpu8"]
    assert [named_node(nodes, it.hosts[0]) for it in (jupyter, board)] == [None, "gpu8"]


def test_a_node_that_is_down_is_not_taken_for_a_site_that_forbids_steps():
    said = "Unable to create step for job 7: Memory required by task is not available"
    assert access.SlurmAccess(Mock()).remedy(said).startswith("The node does not answer")
