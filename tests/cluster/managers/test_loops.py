"""Loops of plain submissions, on the real schedulers."""

import pytest

from tests.cluster.managers import workloads
from tests.support import jobdash, jobdash_json, until
from tests.tui.driver import dashboard


@pytest.mark.slow
@pytest.mark.long_for("bookworm")
def test_a_loop_is_one_series_whose_jobs_keep_their_own_refs_and_files(slurm_account, configure):
    configure(hpc=slurm_account.settings("slurm", poll_seconds=2))
    ids = workloads.loop(slurm_account, 8, "--hold")
    series = f"hpc:@{ids[0]}"

    # The queue alone does not have the arguments.
    until(lambda: slurm_account.sh(f"sacct -n -j {ids[-1]}"))
    assert [(job["label"], job["series"], job["group"]) for job in jobdash_json("ls")] == [
        (f"SRR{1101 + n}", series, None) for n in range(8)
    ]
    assert "job.sh SRR1103 --genome hg38" in jobdash("show", f"hpc:{ids[2]}").stdout
    assert "Cancel 8 jobs" in jobdash("cancel", f"hpc:@{ids[4]}", status=2).stderr
    assert jobdash("cancel", ids[4], "--dry-run").stdout.count("Would cancel") == 1

    jobdash("release", series)
    assert "7 completed, 1 failed" in jobdash("wait", "--filter", "SRR11", status=1).stderr
    why = jobdash_json("why", "--filter", "state:failed")
    assert [bucket["refs"] for bucket in why["buckets"]] == [[f"hpc:{ids[6]}"]]
    assert why["remedies"][0]["command"] == "jobdash restart --filter 'cluster:hpc state:failed'"
    assert jobdash_json("report", "--filter", "!SRR1107")["counts"] == {"completed": 7}

    def files(*args):
        return sorted(jobdash("fetch", *args, "--dry-run").stdout.split()[2::3])

    assert files(ids[2]) == ["out/SRR1103.counts", f"slurm-{ids[2]}.out"]
    assert "out/SRR1104.counts" in files(ids[2], "--include", "*.counts")
    assert len(files("--filter", "label:SRR1101,SRR1102")) == 4

    jobdash("restart", series, "--yes", "--trust")
    assert [job["series"] for job in jobdash_json("ls", "SRR1107")] == [series]


def test_exported_variables_and_htcondor_arguments_are_labels(account, configure):
    configure(hpc=account.settings("slurm"), pool=account.settings("htcondor"))
    for sample in "ab":
        last = account.sbatch("true", "--hold", f"--export=ALL,S={sample},REF=hg38,TOKEN={sample}")
    account.condor_submit("true", "arguments = chr$(Process)", "hold = true", count=2)
    until(lambda: account.sh(f"sacct -n -j {last}"))

    jobs = jobdash_json("ls")
    assert sorted(job["label"] for job in jobs) == ["S=a", "S=b", "chr0", "chr1"]
    assert {job["series"] for job in jobs} == {None}


async def test_the_dashboard_folds_a_loop_and_shows_its_failure_in_one_key(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    ids = workloads.loop(account, 8)
    async with dashboard(size=(80, 24)) as user:
        await user.sees(f"▸ .*@{ids[0]} +job.sh .* 7/8 ✗1", refreshing=True)
        assert not user.shows("SRR")
        await user.press("enter")
        await user.sees(r"SRR1107 +✗ failed .*ValueError", "SRR1101 +✓", refreshing=True)
        await user.press("=")
        await user.no_longer_sees("7/8")
        await user.sees(f"{ids[6]} +job.sh SRR1107")


def test_a_loop_over_folders_is_one_series(account, configure):
    configure(hpc=account.settings("slurm"), pool=account.settings("htcondor"))
    account.write("job.sh", "#!/bin/sh\n")
    account.write("job.sub", "executable = ../job.sh\nhold = true\nqueue\n")
    account.sh(
        "for d in liver lung skin; do mkdir $d;"
        " (cd $d; sbatch --hold ../job.sh; condor_submit ../job.sub); done"
    )
    for cluster in ("hpc", "pool"):
        jobs = jobdash_json("ls", f"cluster:{cluster}")
        assert [job["label"] for job in jobs] == ["liver", "lung", "skin"]
        assert "Cancel 3 jobs" in jobdash("cancel", jobs[2]["series"], status=2).stderr
