"""Retries and launches of Nextflow, and of Snakemake on HTCondor.

Neither runs on the testbed, so their records and files are written from their sources.
"""

import time
from types import SimpleNamespace

import pytest

from jobdash.cluster.managers.probes import launch_of
from tests.records import job

pytestmark = pytest.mark.usefixtures("as_slurm")
CLOCK = SimpleNamespace(start=0.0)


@pytest.fixture(autouse=True)
def start_near_the_edge_of_the_listed_hour():
    CLOCK.start = time.time() - 3400


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def record(id, state, at, **more):
    began = CLOCK.start + (10 * id if at is None else at)
    times = {"submitted": began, "started": began, "ended": began + 5}
    return job(str(id), state, **(times | more))


@pytest.fixture
def task(scheduler, tmp_path):
    def add(id, name, state, *, log=".nextflow.log", reads="a.bam", at=None, **more):
        folder = tmp_path / f"work/{id:02x}/{'c' * 30}"
        stage = f"nxf_stage() {{\n    true\n    ln -sfn /data/{reads} in.bam\n}}\n"
        append(
            folder / ".command.run", f"#!/bin/bash\n### ---\n### name: '{name}'\n### ...\n{stage}"
        )
        if log:
            append(tmp_path / log, f"Jan-02 10:00:{id:02}.000 [main] - Run name: run_{id}\n")
            append(tmp_path / log, f"submitted process {name} > jobId: {id}; workDir: {folder}\n")
        slurm_name = "nf-" + name.replace(":", "_").replace(" ", "_")
        facts = {
            "name": slurm_name,
            "workdir": str(folder),
            "extra": {"line": "sbatch .command.run"},
        }
        scheduler.put(record(id, state, at, **facts, **more))

    return add


async def listed(cluster, *fields):
    await cluster.tracker.refresh()
    return [tuple(getattr(each, field) for field in fields) for each in cluster.tracker.jobs]


async def test_a_namesake_in_another_subworkflow_is_no_retry(task, here):
    task(1, "WF:A:SORT (S1)", "failed", log=None)
    task(2, "WF:B:SORT (S1)", "completed", log=None)
    task(3, "WF:B:INDEX (S1)", "failed", log=None)
    task(4, "WF:B:INDEX (S1)", "completed", log=None)
    assert await listed(here, "label", "state") == [
        ("A:SORT (S1)", "failed"),
        ("B:SORT (S1)", "completed"),
        ("INDEX (S1)", "completed"),
    ]


async def test_a_task_with_the_same_tag_and_other_inputs_is_no_retry(task, here):
    task(1, "CALL (S1)", "failed", reads="chr1.bam", log=None)
    task(2, "CALL (S1)", "failed", reads="chr2.bam", log=None)
    task(3, "CALL (S1)", "completed", reads="chr2.bam", log=None)
    assert await listed(here, "id") == [("1",), ("3",)]


async def test_an_ignored_failure_stays_even_if_the_log_says_so_late(task, here, tmp_path):
    task(1, "CALL (S1)", "failed")
    await listed(here)
    note = "[01/cccccc] NOTE: Process `CALL (S1)` terminated with an error -- Error is ignored\n"
    append(tmp_path / ".nextflow.log", note)
    task(2, "CALL (S1)", "completed", at=3390)
    assert await listed(here, "state") == [("failed",), ("completed",)]


async def test_nextflows_logs_tell_its_launches_apart(task, here, tmp_path):
    task(1, "SORT (S1)", "failed", log=".nextflow.log.1")
    task(2, "SORT (S1)", "completed")
    task(3, "SORT (S2)", "completed", log=None)
    task(4, "SORT (S3)", "completed", at=3000)
    assert await listed(here, "series") == [("@1",), ("@2",), ("@2",), ("@2",)]

    for run, status in (("run_1", "ERR"), ("run_2", "-")):
        line = f"2027-01-02 10:00:00\t1m\t{run}\t{status}\t1f\tid-{run}\tnextflow run main.nf\n"
        append(tmp_path / ".nextflow/history", line)
    old, new = [await launch_of(here.context, each) for each in here.tracker.jobs[:2]]
    assert (old.running, new.running) == (False, True)
    assert old.resume.endswith("-resume id-run_1")


@pytest.mark.parametrize(
    ("code", "limit", "cause"),
    [(140, 35, "timeout"), (12, 35, "timeout"), (140, 3600, "exit_code"), (1, 35, "exit_code")],
)
async def test_usr2_shortly_before_the_limit_is_a_time_out(task, here, code, limit, cause):
    task(1, "SORT (S1)", "failed", exit_code=code, cause="exit_code", time_limit_seconds=limit)
    assert await listed(here, "cause") == [(cause,)]


@pytest.mark.parametrize("rule_folder", ["trim/", ""])
async def test_snakemakes_launches_on_htcondor(scheduler, here, tmp_path, rule_folder):
    logs = tmp_path / ".snakemake"
    # The plugin logs its jobs' ids only in the versions that make a folder for each rule.
    for id, state, at in ((1, "failed", 0), (2, "completed", 60 if rule_folder else 3000)):
        if rule_folder:
            line = f"Job 1 submitted to HTCondor Cluster ID {id} with batch name trim-1\n"
            append(logs / f"log/2027-01-0{id}T100000.000000.snakemake.log", line)
        facts = {
            "workdir": str(tmp_path),
            "stdout": f"{logs}/htcondor/{rule_folder}{id}.out",
            "event_log": f"{logs}/htcondor/snakemake-rules.log",
            "extra": {"line": "sbatch --wrap=python -m snakemake --target-jobs 'trim:s=S07' -f"},
        }
        scheduler.put(record(id, state, at, **facts))
    assert await listed(here, "owner", "label", "series") == [
        ("snakemake", "trim S07", "@1"),
        ("snakemake", "trim S07", "@2"),
    ]
