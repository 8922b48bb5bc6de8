"""Cromwell and Parsl, on the records and files that capture.py saved from real runs."""

import os
import re
from pathlib import Path

import pytest

from jobdash.cluster.managers.probes import awaits_result, launch_of
from jobdash.cluster.managers.verdicts import true_outcomes


async def listed(cluster):
    await cluster.tracker.refresh()
    return cluster.tracker.jobs


async def test_a_cromwell_call_ends_as_its_command_did(captured, here):
    records = captured("cromwell")
    assert {job.native_state for job in records} == {"COMPLETED"}
    jobs = await listed(here)
    assert {job.label: (job.state, job.exit_code) for job in jobs} == {
        "align shard 0": ("completed", 0),
        "align shard 1": ("failed", 1),
        "align shard 2": ("completed", 0),
        "flaky": ("completed", 0),
        "tolerant": ("failed", 3),
    }
    assert {job.series for job in jobs} == {f"@{records[0].id}"}
    [[attempt]] = here.tracker.index.retried().values()
    assert (attempt.label, attempt.exit_code) == ("flaky", 2)


async def test_a_return_code_that_comes_late_is_awaited(captured, here):
    rc = next(
        Path(job.workdir, "execution/rc") for job in captured("cromwell") if "tol" in job.name
    )
    rc.unlink()
    assert [job.label for job in await listed(here) if awaits_result(job)] == ["tolerant"]
    rc.write_text("3\n")
    assert not any(map(awaits_result, await listed(here)))


async def test_cromwell_runs_until_it_deletes_its_log(captured, here, tmp_path):
    captured("cromwell")
    job = next(job for job in await listed(here) if job.label == "tolerant")
    script, logs = Path(job.workdir, "execution/script"), tmp_path / "calls/cromwell-workflow-logs"
    log = logs / f"workflow.{Path(job.workdir).parent.name}.log"
    logs.mkdir()
    os.utime(logs, (1, 1))
    script.touch()
    os.utime(script, (2, 2))
    # The folder is an earlier launch's, and this one logs elsewhere.
    assert (await launch_of(here.context, job)).running is None
    log.touch()
    assert (await launch_of(here.context, job)).running is True
    log.unlink()
    assert (await launch_of(here.context, job)).running is False


async def test_each_parsl_launch_is_a_series(captured, here):
    broken, good, stopped, _ = captured("parsl")
    assert stopped.native_state == "TIMEOUT"
    assert [(job.series, job.state) for job in await listed(here)] == [
        (f"@{broken.id}", "failed"),
        (f"@{good.id}", "completed"),
        (f"@{stopped.id}", "completed"),
        (f"@{stopped.id}", "completed"),
    ]


@pytest.mark.parametrize("end", ["succeeded", "failed", "interrupted", "killed"])
async def test_a_worker_at_its_limit_has_failed_if_its_workflow_does(captured, here, tmp_path, end):
    captured("parsl")
    log = tmp_path / "pool/runinfo/002/parsl.log"
    whole = log.read_text()
    log.write_text(so_far := whole.partition("DFK cleanup initiated")[0])
    assert (await listed(here))[2].state == "completed"

    if end == "killed":
        os.utime(log, (1, 1))
    else:
        ends = {"succeeded": whole, "interrupted": re.sub("launched: 0", "launched: 1", whole)}
        log.write_text(ends.get(end) or so_far + (log.parents[1] / "000/parsl.log").read_text())
    job = (await listed(here))[2]
    expected = ("completed", None) if end == "succeeded" else ("failed", "timeout")
    assert (job.state, job.cause) == expected


async def test_the_outcomes_that_usage_counts(captured, here):
    calls, workers = captured("cromwell"), captured("parsl")
    outcomes = await true_outcomes(here.context, [*calls, *workers])
    assert sum(outcomes[job.attempt].failed for job in calls) == 3
    assert [outcomes.get(job.attempt) for job in workers] == [
        (True, True),
        None,
        (False, True),
        None,
    ]
