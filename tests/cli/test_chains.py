"""Chains, limits on running tasks, and waits that time out, on the real schedulers."""

import re

import pytest

import jobdash as api
from tests.support import eventually, jobdash, jobdash_json, until
from tests.tui.driver import dashboard


def chain(account):
    """Submit mesh, solve, post and tidy, with a bystander among them. Return the four ids."""
    mesh = account.sbatch("true", "-Jmesh", "-pparked")
    solve = account.sbatch("true", "-Jsolve", "-a1-6%2", f"-dafterok:{mesh}", name="solve.sh")
    account.sbatch("true", "-Jbystander", "-pparked", name="bystander.sh")
    post = account.sbatch("true", "-Jpost", f"-dafterok:{solve}", name="post.sh")
    return mesh, solve, post, account.sbatch("true", "-Jtidy", f"-dafterany:{post}", name="tidy.sh")


@pytest.mark.long_for("bookworm")
def test_a_chain_is_listed_shown_and_named_by_cancel_and_restart(slurm_account, configure):
    configure(hpc=slurm_account.settings("slurm"))
    mesh, solve, post, tidy = chain(slurm_account)
    rows = (
        "mesh.*\n.*solve.*2 at a time, after mesh\n.*post.*after solve\n.*after post\n.*bystander"
    )
    assert re.search(rows, jobdash("ls").stdout)
    shown = jobdash_json("show", solve)
    assert (shown["after"], shown["max_running"]) == ([f"hpc:{mesh}"], 2)
    links = f"mesh +○ pending\n.*solve +○ 6 pending.*\n.*▸ hpc:{post} .*\n.*tidy"
    assert re.search(links, jobdash("show", post).stdout)

    assert f"free to start: hpc:{tidy} (tidy)" in jobdash("cancel", post, "--dry-run").stdout
    behind = f"6 tasks of hpc:{solve} (solve), hpc:{post} (post), hpc:{tidy} (tidy)."
    assert f"never start: {behind}" in jobdash("cancel", mesh, "--yes").stderr
    until(lambda: "NeverSatisfied" in slurm_account.sh(f"squeue -h -j {solve} -o %r"))
    assert f"new attempt: {behind}" in jobdash("restart", mesh, "--dry-run").stdout


def test_singletons_wait_in_the_order_of_their_ids(account, configure):
    configure(hpc=account.settings("slurm"))
    ids = [account.sbatch("true", "-pparked", "-dsingleton") for _ in range(3)]
    with api.connect() as cluster:
        after = {job.id: job.after for job in cluster.jobs()}
    assert [after[id] for id in ids] == [(), (f"hpc:{ids[0]}",), (f"hpc:{ids[1]}",)]
    assert jobdash_json("show", ids[2])["after"] == [f"hpc:{ids[1]}"]


async def test_the_dashboard_shows_a_chain_warns_of_a_cancel_and_edits_a_limit(account, configure):
    configure(hpc=account.settings("slurm"))
    _, solve, post, _ = chain(account)
    async with dashboard() as user:
        await user.sees("after mesh · 6 pending · 2 at a time", refreshing=True)
        assert re.search("bystander.*\n.*mesh.*\n.*solve.*\n.*post.*\n.*tidy", user.text())
        await user.press("home", "down", "down", "x")
        await user.sees(f"never start: hpc:{post}")
        await user.press("n", "E", *["tab"] * 6, "5", "enter")
        await user.sees("5 at a time")
        await user.press("y")
        await eventually(lambda: "%5]" in account.sh(f"squeue -h -j {solve} -o %i"))
        await user.press("d")
        await user.sees("Chain .* mesh +○ pending", "tidy +○ pending, after post")


@pytest.mark.long_for("htcondor")
@pytest.mark.parametrize("scheduler", ["slurm", "htcondor", "local"])
def test_a_limit_changes_while_tasks_run_and_a_wait_times_out(account, configure, scheduler):
    configure(hpc=account.settings(scheduler, poll_seconds=1))
    limited = ("--range", "1:4", "--max-running", "1", "--mem", "50M", "--name", "m")
    jobdash("map", *limited, "--", "sleep", "60{}")
    with api.connect() as cluster:
        run = cluster.run("m")

        def running():
            return sum(job.state == "running" for job in run.jobs())

        try:
            until(running)
            assert "at most 2 at a time" in jobdash("edit", "m", "--max-running", "2").stdout
            until(lambda: running() == 2)
            assert "2 running" in jobdash("wait", "m", "--timeout", "1s", status=124).stderr
            assert jobdash_json("show", "m")["max_running"] == 2
            run.edit(max_running=1)
            assert running() == 2
            assert jobdash_json("show", "m")["max_running"] == 1
        finally:
            run.cancel()


@pytest.mark.filterwarnings("ignore:jobdash. The job may not start")
def test_a_runs_arrays_share_its_limit_and_a_restart_keeps_it(account, configure):
    configure(hpc=account.settings("slurm"))
    with api.connect() as cluster:
        mem = ["50M", "50M", "60M", "60M"]
        run = cluster.map(abs, range(4), mem=mem, partition="parked", max_running=2)

        def limits():
            return sorted(re.findall(r"%(\d+)", account.sh("squeue --me -h -o %i")))

        with pytest.raises(api.UsageError, match="Raise --max-running to 2"):
            run.edit(max_running=1)
        run.edit(max_running=7)
        assert limits() == ["3", "4"]
        run.cancel()

        run = cluster.map(abs, range(4), partition="parked", max_running=2)
        run.edit(max_running=3)
        run.cancel()
        run.restart()
        assert limits() == ["3"]


def test_what_can_have_no_limit_is_refused(account, configure):
    configure(hpc=account.settings("slurm"), pool=account.settings("htcondor"))
    lone = account.sbatch("true", "-H")
    made = account.condor_submit("true", "hold = true", count=2)
    for ref, why in ((f"hpc:{lone}", "only an array"), (f"pool:{made}", "has made them all")):
        assert why in jobdash("edit", ref, "--max-running", "1", status=1).stderr
