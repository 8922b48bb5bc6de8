"""What a restart or a rerun starts, by the real command."""

import re
import shutil

import pytest

from jobdash.options import state_dir
from tests.support import jobdash, jobdash_json, until

WHERE = "$(scontrol show job $SLURM_JOB_ID | sed -n 's/^ *Command=//p' | cut -d' ' -f1)"


def ended(ref):
    jobdash("wait", ref.strip(), status=None)


def lines(account, name):
    return account.path(name).read_text().splitlines()


def test_a_rerun_is_a_new_job_with_one_change(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.write("job.sh", '#!/bin/bash\n#SBATCH -o log.txt --mem=50\necho "$LR $TOKEN $*"\n')
    old = account.sh("LR=0.3 TOKEN=hush sbatch --parsable --gres=gpu:a100:1 job.sh --seed 1")
    ended(f"hpc:{old}")
    done = jobdash("rerun", old, "--env", "LR=lower", "--gpus", "2", "--", "--seed", "a b")
    assert "sbatch --gres=gpu:a100:1 job.sh --seed 'a b'" in done.stderr
    assert not re.search("hush|lower", done.stderr + account.sh("sacct -Xo submitline%999"))
    ended(done.stdout)
    new = done.stdout.strip().removeprefix("hpc:")
    assert lines(account, "log.txt") == ["0.3 hush --seed 1"]
    assert lines(account, f"log-{new}.txt") == ["lower hush --seed a b"]
    listed = {job["ref"]: (job["state"], job["gpus"]) for job in jobdash_json("ls")}
    assert listed == {f"hpc:{old}": ("completed", 1), f"hpc:{new}": ("completed", 2)}


def test_a_script_on_the_cluster_is_submitted_restarted_and_rerun(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.sh("mkdir project")
    body = (
        f'echo "$(dirname {WHERE}) $SLURM_MEM_PER_CPU $LR $*" >>saw; echo $SLURM_JOB_ID; [ "$LR" ]'
    )
    account.write("project/job.sh", f"#!/bin/bash\n#SBATCH -N2 --mem-per-cpu=30 -o log\n{body}\n")
    ref = jobdash("submit", "hpc:project/job.sh", "one").stdout.strip()
    ended(ref)
    jobdash("restart", ref, "--mem", "2x", "--env", "LR=it's 3", "--yes")
    ended(ref)
    log = lines(account, "project/log")
    ended(jobdash("rerun", ref, "--", "two", "a b").stdout)
    folder = f"{account.home}/project"
    assert lines(account, "project/saw") == [
        f"{folder} 30  one",
        f"{folder} 60 it's 3 one",
        f"{folder} 60 it's 3 two a b",
    ]
    assert lines(account, "project/log") == log
    assert "nor /home/" in jobdash("submit", "project/none.sh", status=2).stderr


def test_a_requeue_keeps_a_log_that_would_not_be_shown(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    body = 'echo "attempt $((${SLURM_RESTART_COUNT:-0} + 1))"; [ "$SLURM_RESTART_COUNT" ]'
    account.write("job.sh", f"#!/bin/bash\n{body}\n")
    late = account.sh("sbatch --parsable -o late.log job.sh")
    odd = account.sh(r"d=$(printf 'caf\351'); mkdir $d; cd $d; sbatch --parsable -o log ../job.sh")
    until(lambda: account.sh("squeue --me -h -t F | wc -l") == "2")
    account.sh("touch -d '-90 seconds' late.log")
    assert jobdash("restart", late, odd, "--yes").stdout.split() == [f"hpc:{late}", f"hpc:{odd}"]
    for id in (late, odd):
        jobdash("wait", id)
    shutil.rmtree(state_dir())
    for id in (late, odd):
        assert jobdash("logs", id, "--attempt", "1").stdout == "attempt 1\n"


def test_where_slurm_stores_nothing_the_right_script_runs_or_none(new_account, configure):
    account = new_account("bookworm")
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.sh("mkdir run1")
    body = f"#SBATCH --chdir=run1 -o logs/%j --no-requeue\necho {WHERE} ${{LR:-unset}} >>../saw"
    account.write("job.sh", f"#!/bin/bash\n{body}\n")
    account.write("run1/job.sh", "#!/bin/bash\necho other >>../saw\n")
    id = account.sh("LR=0.3 sbatch --parsable job.sh")
    until(lambda: id not in account.sh("squeue --me -h -t all"))
    plan = jobdash("restart", id, "--yes", status=1).stderr
    for words in ("run1/job.sh instead", "--env LR=VALUE", "are gone", "run1/logs is missing"):
        assert words in " ".join(plan.split())
    jobdash("restart", id, "--env", "LR=0.3", "--yes", "--trust")
    jobdash("wait", id)
    assert lines(account, "saw") == [f"{account.home}/job.sh 0.3"]


def test_limits_are_for_each_node_and_can_be_overruled(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    id = account.sbatch("true", "-N2", "-n4", "--mem=5G", "--gres=gpu:1,scratch:2", "-H", "-t5")
    jobdash("edit", id, "--mem", "2x", "--gpus", "4", "--qos", "scavenger")
    assert "--trust" in jobdash("edit", id, "--time", "3d", status=2).stderr
    # The last word is then Slurm's, which lets only its operators pass a partition's limit.
    assert "denied" in jobdash("edit", id, "--time", "3d", "--trust", status=1).stderr
    jobdash("edit", id, "--time", "2d")
    shown = account.sh(f"scontrol show job {id}")
    for words in ("MinMemoryNode=10G", "gpu:2,gres/scratch:2", "QOS=scavenger", "TimeLimit=2-"):
        assert words in shown


def test_a_rerun_names_the_results_at_risk_and_copies_them_or_asks(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.sh("mkdir work; touch -d yesterday work/input.csv")
    old = account.sbatch('echo "lr $LR" >fit.txt; truncate -s "${SIZE:-0}" big', "--chdir=work")
    ended(old)
    plan = jobdash("rerun", old, "--dry-run").stdout
    assert "fit.txt" in plan and "input.csv" not in plan and f"slurm-{old}" not in plan
    for rate, size in (("0.1", "0"), ("0.2", "101M")):
        ended(jobdash("rerun", old, "--env", f"LR={rate}", "--env", f"SIZE={size}").stdout)
    versions = {path.read_text() for path in account.path("work").rglob("fit.txt")}
    assert versions == {"lr \n", "lr 0.1\n", "lr 0.2\n"}
    said = jobdash("rerun", old, status=2).stderr
    assert "big, fit.txt" in said and "too much to copy" in said and "--yes" in said


def test_bytes_that_accounting_cannot_keep_are_doubted_and_hide_no_log(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.write("job.sh", "#!/bin/sh\necho 'KeyError: 7'; exit 1\n")
    id = account.sh(r"d=$(printf 'caf\351'); mkdir $d; cd $d; sbatch --parsable ../job.sh")
    odd = account.sh(r"sbatch --parsable job.sh $(printf 'caf\351')")
    ended(id), ended(odd)
    assert jobdash_json("why", id)["error_line"] == "KeyError: 7"
    assert "doubt" in jobdash("rerun", odd, "--yes", status=1).stderr


LOGIN = "SBATCH_MEM_PER_NODE=100M SBATCH_TIMELIMIT=5 SBATCH_PARTITION=short SBATCH_OPEN_MODE=append"


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
@pytest.mark.long_for("bookworm")
def test_a_rerun_asks_for_the_same_whatever_the_logins_variables(new_account, configure, suite):
    account = new_account(suite)
    configure(
        bare=account.settings("slurm", poll_seconds=2),
        site=account.settings("slurm", poll_seconds=2, setup=f"export {LOGIN} SBATCH_WAIT=1"),
    )
    account.write("own.sh", "#!/bin/sh\n#SBATCH --mem=30 -t 2 -p batch\ntrue\n")
    account.write("none.sh", "#!/bin/sh\ntrue\n")
    cases = [("", "own.sh", "site"), ("", "none.sh", "site"), (LOGIN, "own.sh", "bare")]
    cases += [(LOGIN, "none.sh", "site"), (f"{LOGIN} SBATCH_EXPORT=NONE", "none.sh", "site")]
    if suite == "trixie":  # The job's environment is stored, but has none of the shell's.
        cases += [("SBATCH_QOS=capped SBATCH_EXPORT=NONE", "own.sh", "bare")]
    olds = [account.sh(f"{first} sbatch --parsable {script}") for first, script, _ in cases]
    news = [jobdash("rerun", f"{c[2]}:{old}", "--yes") for c, old in zip(cases, olds, strict=True)]
    assert ("SBATCH_OPEN_MODE (used)" in news[0].stderr) == (suite == "bookworm")
    for old, new in zip(olds, news, strict=True):
        ended(new.stdout)
        ended(f"bare:{old}")
        id = new.stdout.strip().partition(":")[2]
        asked = account.sh(f"sacct -nXP -j {old},{id} -o partition,reqtres,timelimit,qos").split()
        assert asked[0] == asked[1]


@pytest.mark.parametrize(("first", "then"), [("bare", "site"), ("site", "bare")])
@pytest.mark.long_for("site-bare")
def test_a_run_keeps_the_variables_of_its_first_submit(account, configure, first, then):
    configure(
        bare=account.settings("slurm", poll_seconds=2),
        site=account.settings("slurm", poll_seconds=2, setup=f"export {LOGIN} SBATCH_ACCOUNT=lab"),
    )
    tell = f"echo $SLURM_JOB_PARTITION $SLURM_MEM_PER_NODE >>{account.home}/saw; exit 1"
    ended(jobdash("submit", "-c", first, "--name", "r", "--", "sh", "-c", tell).stdout)
    ended(jobdash("rerun", f"{then}:r", "--yes").stdout)
    jobdash("restart", f"{then}:r", "--env", "A=1", "--yes")
    ended(f"{then}:r")
    assert lines(account, "saw") == ["short 100" if first == "site" else "batch"] * 3
