"""A pool with GPUs and two schedds. The ads at the end are written after HTCondor's source."""

import json

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.errors import UnreachableError
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import plan_restart
from jobdash.features.why.diagnosis import diagnose
from jobdash.features.why.report import read_report
from jobdash.model.job import Cause, State, Stream
from jobdash.model.request import Change
from jobdash.schedulers.htcondor import details, gpus, reasons
from jobdash.schedulers.htcondor.ads import Ad, parse_ads
from jobdash.schedulers.htcondor.parse import job_from_ad
from tests.schedulers.htcondor.conftest import once
from tests.sites import SECOND_SCHEDD
from tests.support import eventually, jobdash, jobdash_json, until


def job(**attributes):
    return job_from_ad("pool", Ad({"ClusterId": 9, "ProcId": 0} | attributes), queued=True)


def attribute(account, name):
    return account.sh(f"condor_q -af:r {name}")


def test_a_run_at_another_schedd_is_not_cleaned(account, configure):
    configure(pool=account.settings("htcondor"))
    jobdash("submit", "--name", "fit", "--", "sleep", "600")
    until(lambda: attribute(account, "JobStatus") == "2")
    configure(pool=account.settings("htcondor", setup=SECOND_SCHEDD))
    for words in (("clean", "--yes"), ("restart", "--yes"), ("wait",)):
        assert "still queued on" in jobdash(*words, "pool:fit", status=1).stderr
    listed = jobdash("runs", status=None)
    assert "failed" not in listed.stdout and "pool:fit has not ended" in listed.stderr
    configure(pool=account.settings("htcondor"))
    assert jobdash_json("show", "pool:fit")["state"] == "running"


async def test_an_evicted_gpu_job(account, pool):
    wanted = ("request_gpus = 3", f"require_gpus = {gpus.requirement('v100')}")
    body = "echo working; until [ -e done ]; do sleep 1; done"
    id = account.condor_submit(body, *wanted, "allowed_job_duration = 3600") + ".0"
    await eventually(lambda: "Job executing" in account.path("events.log").read_text(), every=0.5)

    async def own_share():
        users = await pool.gpu_users()
        return [each for each in users if each.user == account.user and each.last_end]

    [share] = await eventually(own_share, every=1)
    assert (share.gpu_model, share.gpus) == ("v100", 3)
    [partition] = await pool.capacity()
    assert [(each.model, each.gpus) for each in partition.gpu_models] == [("a100", 8), ("v100", 4)]

    # One that waits for busy GPUs is told from one that no machine has enough for.
    waits = account.condor_submit("true", *wanted, name="other.sh")
    never = account.condor_submit("true", "request_gpus = 5", wanted[1], name="other.sh")
    verdicts = [(await diagnose(pool, await pool.select(each))) for each in (waits, never)]
    assert [each.starts_by_itself for each in verdicts] == [True, False]
    account.sh(f"condor_rm {waits} {never}; condor_vacate_job -fast {id}")
    await once(pool, id, lambda jobs: jobs[0].requeues)
    account.sh("touch done")
    selection = await once(pool, id, lambda jobs: jobs[0].state is State.COMPLETED)
    assert (selection.jobs[0].requeues, selection.jobs[0].gpu_model) == (1, "v100")
    report = await read_report(pool, selection)
    assert report.requeued.startswith("once") and report.all_runs_seconds is not None
    assert len(report.selection.earlier) == 1


def test_what_a_container_job_at_cern_is_sent(account, configure):
    configure(pool=account.settings("htcondor"))
    image = ("--option", "container_image = docker://debian", "--option", "hold = true")
    jobdash("submit", "--name", "fit", "--time", "4h", "--gpus", "a100:2", *image, "--", "true")
    [ad] = json.loads(account.sh("condor_q -json"))
    assert (ad["MaxRuntime"], ad["RequestGPUs"]) == (4 * 3600, 2)
    assert "PATH=" not in ad["Environment"] and ad.get("TransferExecutable", True)
    jobdash("edit", "pool:fit", "--time", "2x", "--gpus", "v100:1", "--yes")
    assert attribute(account, "MaxRuntime") == "28800"
    shown = jobdash_json("show", "pool:fit")
    assert (shown["gpu_model"], shown["gpus"]) == ("v100", 1)


async def test_a_run_is_restarted_off_a_machine(account, pool, configure):
    configure(pool=account.settings("htcondor"))
    own = ("--option", "requirements = Memory > 7")
    jobdash("submit", "--name", "fit", *own, "--wait", "--", "false", status=1)
    selection = await once(pool, "fit", lambda jobs: jobs[0].broken)
    refused = jobdash("restart", "pool:fit", "--avoid", "n[1-2]", "--yes", status=None)
    assert "no ranges of machines" in refused.stderr and refused.returncode
    await carry_out(
        pool, await plan_restart(pool, [selection], Change(avoid=selection.jobs[0].nodes))
    )
    assert "Memory > 7" in attribute(account, "Requirements")
    assert (await diagnose(pool, await pool.select("fit"))).headline.startswith("No machine meets")


async def test_clients_with_no_pool_beside_slurm(account):
    setup = "export CONDOR_CONFIG=/dev/null"
    async with Fleet(Config(clusters={"hpc": account.config(setup=setup)})) as fleet:
        assert [cluster.kind for cluster in await fleet.open("hpc")] == ["slurm"]


def test_a_damaged_record_and_an_answer_from_two_schedds():
    warning = b"\t*** Warning: Bad history file; skipping malformed ad(s)\n"
    assert len(parse_ads(b'[\n{\n"A": 1\n}\n' + warning + b',\n{\n"A": 2\n}\n]\n')) == 2
    with pytest.raises(UnreachableError, match="several schedds"):
        parse_ads(b'[\n{\n"A": 1\n}\n]\n' * 2)


@pytest.mark.parametrize(
    ("subcode", "reason"), [(104, ""), (0, "Job has exceeded request_disk (1 GB).")]
)
def test_a_disk_hold_is_not_one_for_memory(subcode, reason):
    held = job(JobStatus=5, HoldReasonCode=34, HoldReasonSubCode=subcode, HoldReason=reason)
    assert held.cause is Cause.OTHER
    assert "condor_qedit 9.0 RequestDisk 2000" in reasons.explain_hold(held, 34, 1000).advice


def test_what_other_sites_put_in_an_ad():
    assert job(JobStatus=9).state is job(JobStatus=10).state is State.PENDING
    assert job(AllowedJobDuration=14400, MaxRuntime=1200).time_limit_seconds == 1200
    sent = job(JobStatus=4, ExitCode=0, Out="out", OutputDestination="root://eos/me")
    assert "root://eos/me" in details.log_source(sent, Stream.STDOUT, 0).absent


def test_a_label_shows_arguments_as_a_shell_would_take_them():
    quoted = job(Arguments="-f a.root -x -o' './' '--year' '2017", TotalSubmitProcs=2)
    assert quoted.label == "-f a.root -x '-o ./ --year 2017'"


def test_short_names_of_models():
    names = ("NVIDIA A100-SXM4-40GB", "NVIDIA GeForce RTX 2080 Ti", "Tesla V100-PCIE-16GB")
    assert list(map(gpus.model_of, names)) == ["a100", "rtx_2080_ti", "v100"]
