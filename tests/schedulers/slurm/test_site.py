"""Through the real commands, on three nodes with GPUs, QOS limits and preemption."""

import pytest

from jobdash.model.job import State
from tests.sites import preempted
from tests.support import eventually, jobdash, jobdash_json, run_testbed, until

ON_ONE_RANK = (
    'python3 -c \'import os, time; x = b"x" * (int(os.environ["SLURM_PROCID"]) * 150 << 20);'
    " time.sleep(100)'"
)


@pytest.fixture
def hpc(account, configure):
    configure(hpc=account.settings("slurm"))
    return account


def row(id):
    return next(line for line in jobdash("ls").stdout.splitlines() if f"hpc:{id} " in line)


def shows(account, id, fields, wanted):
    until(lambda: account.sh(f"squeue -h -t all -j {id} -O {fields}").split() == wanted.split())


def recorded(account, id, states):
    query = f"sacct -nXD -j {id} -o state%20"
    until(lambda: account.sh(query).split() == states.split())
    account.await_cleanup()


@pytest.mark.slow
def test_a_gpu_job_that_requeues_itself(hpc):
    body = (
        'echo "run ${SLURM_RESTART_COUNT:-0}"; sleep 1\n'
        '[ "$SLURM_RESTART_COUNT" = 2 ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }'
    )
    id = hpc.sbatch(body, "-p", "gpu", "--gpus=a100:2", "-t", "30", "--open-mode=append")
    for count in (1, 2):
        shows(hpc, id, "state,restartcnt", f"PENDING {count}")
        if count == 1:
            assert all(word in row(id) for word in ("pending ↻1", "2×a100", "requeued, starts ~"))
            assert "run 0" in jobdash("logs", id).stdout
        # Started in the second in which it was requeued, it can fail at its launch.
        hpc.sh(f"scontrol update JobId={id} StartTime=now+2")
    recorded(hpc, id, "REQUEUED REQUEUED COMPLETED")

    job = jobdash_json("show", id)
    assert (job["requeues"], job["gpu_model"], job["qos"]) == (2, "a100", "normal")
    assert [each["nodes"] for each in job["attempts"]] == ["n2"] * 3
    assert "Requeued: 2 times, after running for" in jobdash("why", id).stdout
    report = jobdash_json("report", id)
    assert report["all_runs_seconds"] >= report["usage"]["elapsed_seconds"] + 2
    # The last run did only the rest of the work.
    assert report["next_time"]["time_limit_seconds"] is None


def test_a_preempted_job(hpc):
    id = preempted(hpc, "echo working; sleep 600", "-o", "log", ready=hpc.path("log").exists)
    recorded(hpc, id, "PREEMPTED PENDING")
    hpc.sh(f"scontrol update JobId={id} StartTime=now+1hour")
    assert "pending ↻1" in (line := row(id)) and "preempted" in line
    why = jobdash_json("why", id)
    assert why["headline"].startswith("It was preempted") and why["starts_by_itself"]
    assert "once (preempted)" in jobdash("report", id).stdout


def test_jobs_that_can_never_start(hpc):
    over = hpc.sbatch("true", "-q", "capped", "--gpus=3", "-t", "20")
    dear = hpc.sbatch("true", "-q", "metered", "--gpus=2", "-t", "59")
    root = hpc.sbatch("exit 1")
    leaf = hpc.sbatch("true", "-d", f"afterok:{hpc.sbatch('true', '-d', f'afterok:{root}')}")
    shows(hpc, over, "reason:30", "QOSMaxGRESPerUser")
    shows(hpc, dear, "reason:30", "QOSGrpGRESMinutes")

    said = jobdash("wait", over, dear, leaf, status=1).stderr
    assert "can never start (asks for 3 GPUs; QOS capped allows 2" in said
    assert "asks for 118 GPU-minutes; QOS metered has" in said
    assert f"hpc:{leaf}: can never start (needs {root}, which did not succeed)" in said
    why = jobdash_json("why", over)
    assert why["starts_by_itself"] is False
    assert why["remedies"][0]["command"] == f"jobdash edit hpc:{over} --gpus 2"
    assert f"and so for job {root}" in jobdash_json("why", leaf)["headline"]
    refusal = jobdash("edit", over, "--time", "4x", "--yes", status=2).stderr
    assert "over the time limit of QOS capped, which is 1h" in refusal
    many = ("--range", "1:9", "--time", "5m", "--option=--qos=capped", "--", "echo", "{}")
    assert "--per-job" in jobdash("map", *many, status=None).stderr


def test_an_allocation_that_is_spent(hpc):
    qos = f"spent_{hpc.user}"
    for change in (f"add qos {qos} GrpTRESMins=cpu=0", f"modify user {hpc.user} set qos+={qos}"):
        run_testbed("trixie", "root", "sacctmgr", "-i", *change.split())
    id = until(lambda: hpc.sh(f"sbatch --parsable -q {qos} --wrap true 2>/dev/null", check=False))
    shows(hpc, id, "reason:30", "QOSGrpCPUMinutesLimit")
    assert f"QOS {qos} has spent its allocation" in jobdash_json("why", id)["headline"]


def test_a_step_that_runs_out_of_memory_on_one_of_two_nodes(hpc):
    id = hpc.sbatch(f"srun {ON_ONE_RANK}; true", "-N2", "-n2", "--mem=100M", "-t", "10")
    recorded(hpc, id, "COMPLETED")
    until(lambda: "a step ran out of memory" in row(id))
    why = jobdash("why", id).stdout
    assert "It completed, but step 0 (python3) ran out of memory" in why
    assert "100 MB on each of 2 nodes" in why
    report = jobdash_json("report", id)
    assert report["causes"] == {"out_of_memory": 1}
    assert 200 << 20 <= report["next_time"]["memory_bytes"] < 400 << 20
    # Each node has 16 GB, so this fits although the total does not fit on one.
    jobdash("rerun", id, "--mem", "12G", "--dry-run")
    assert (
        "on each of 2 nodes" in jobdash("rerun", id, "--mem", "20G", "--dry-run", status=2).stderr
    )


async def test_exit_codes_that_accounting_cuts(bench):
    codes = {await bench.sbatch(f"exit {code}"): code for code in (3, 137, 255)}
    for id in codes:
        recorded(bench.account, id, "FAILED")
    await bench.ended(*codes)

    async def history(slurm):
        jobs = {job.id: job for job in await slurm.queue.history(bench.shell.now() - 600)}
        return jobs.keys() >= codes.keys() and jobs

    seen = await eventually(lambda: history(bench.slurm), every=1)
    unseen = await history(bench.another())
    for id, code in codes.items():
        assert seen[id].state is State.FAILED
        for job in (seen[id], unseen[id]):
            assert job.exit_code == code or job.summary == f"exit code {code - 128} or {code}"
    assert all(seen[id].exit_code for id in codes) or bench.account.suite != "trixie"


def test_gpus_by_model_and_who_holds_them(hpc, new_account):
    other = new_account()
    theirs = other.sbatch("sleep 600", "-p", "gpu", "--gpus=v100:1", "-t", "90")
    hpc.write("fit.sh", "#!/bin/sh\n#SBATCH --gres=gpu:v100:2,scratch:5\ntrue\n")
    parked = ("submit", "--partition", "parked")
    jobdash(*parked, "--name", "kept", "--gpus", "1", "hpc:fit.sh")
    jobdash(*parked, "--name", "named", "--gpus", "a100:2", "--", "true")
    assert "scratch:5" in hpc.sh("squeue --me -h -n kept -O tres-per-node:80")
    found = {job["name"]: (job["gpu_model"], job["gpus"]) for job in jobdash_json("ls", "gpu:*")}
    assert found == {"kept": ("v100", 1), "named": ("a100", 2)}

    shows(other, theirs, "state", "RUNNING")
    [job] = jobdash_json("ls", f"user:{other.user},nobody-here", "gpu:v100", "qos:normal")
    assert job["id"] == theirs
    partitions = {each["name"]: each for each in jobdash_json("free", "--who")}
    models = {each["model"]: each for each in partitions["gpu"]["gpu_models"]}
    assert models["a100"]["gpus"] == 16 and models["v100"]["free_gpus"] < 8
    [holder] = [each for each in partitions["gpu"]["gpu_users"] if each["user"] == other.user]
    assert (holder["gpu_model"], holder["gpus"], bool(holder["last_end"])) == ("v100", 1, True)
    assert "secret" not in partitions
    assert "secret" in jobdash("free", "--all").stdout


@pytest.mark.long_for("bookworm")
def test_a_site_that_hides_its_nodes_and_replaces_comments(slurm_account, configure):
    """The wrappers do what PrivateData and a job_submit plugin would."""
    account = slurm_account
    account.sh("mkdir site")
    denied = "echo 'slurm_load_node: Access/permission denied' >&2; exit 1"
    account.write("site/sinfo", f"#!/bin/sh\n{denied}\n")
    replacing = (
        'id=$(/usr/bin/sbatch "$@") && echo "$id" && scontrol update job="${id##* }" comment=x'
    )
    account.write("site/sbatch", f"#!/bin/sh\n{replacing}\n")
    configure(hpc=account.settings("slurm", setup=f"PATH={account.home}/site:$PATH"))
    assert "PrivateData" in jobdash("free", status=3).stderr
    jobdash("submit", "--name", "fit", "--partition", "parked", "--time", "5m", "--", "true")
    assert account.sh("squeue --me -h -o %k") == "x"
    assert jobdash_json("show", "hpc:fit")["state"] == "pending"
    jobdash("edit", "hpc:fit", "--time", "30m", "--yes")
    jobdash("cancel", "hpc:fit", "--yes")
    assert not account.sh("squeue --me -h -t pending")


def test_slurm_clusters_and_a_site_without_accounting(account, configure):
    id = account.sbatch("exit 3")
    recorded(account, id, "FAILED")
    configure(hpc=account.settings("slurm", setup="export SLURM_CLUSTERS=testbed"))
    assert [job["exit_code"] for job in jobdash_json("ls")] == [3]
    configure(hpc=account.settings("slurm", setup="export SLURM_CLUSTERS=testbed,other"))
    assert "names several clusters" in jobdash("ls", status=3).stderr

    account.sh(
        "sed 's|accounting_storage/slurmdbd|accounting_storage/none|' /etc/slurm/slurm.conf >conf"
    )
    configure(hpc=account.settings("slurm", setup=f"export SLURM_CONF={account.home}/conf"))
    told = ["keeps no record of ended jobs" in jobdash("ls").stderr for _ in range(2)]
    assert told == [True, False]


def test_ranks_where_there_is_no_mpi(new_account, configure):
    account = new_account("bookworm")
    configure(hpc=account.settings("slurm"))
    jobdash("submit", "--name", "ranks", "--ntasks", "3", "--wait", "--", "echo", "here")
    assert jobdash("logs", "hpc:ranks").stdout.count("here") == 3


def test_a_cancel_by_the_user_is_called_theirs(hpc):
    id = hpc.sbatch("sleep 100")
    shows(hpc, id, "state", "RUNNING")
    hpc.sh(f"scancel {id}")
    recorded(hpc, id, f"CANCELLED by {hpc.sh('id -u')}")
    assert "Cancelled by you" in jobdash("why", id).stdout
