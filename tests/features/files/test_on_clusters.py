"""From a finished sweep to its best run's files, on real schedulers."""

import asyncio
import json
import os
import re

import pytest

from tests.features.files.test_files import png
from tests.features.runs.places import cli
from tests.support import eventually
from tests.tui.driver import dashboard

pytestmark = pytest.mark.posix

# Task 0 crashes with the lowest loss. Task 2 ends best, and task 1 was once better than that.
TASK = """
n=${SLURM_ARRAY_TASK_ID:-$1}; out=out/run-$n
mkdir -p $out/plots; cp plot.bin $out/plots/curve.png
printf 'step,note\\n7,[b]n%s\\n' $n >$out/t.csv
case $n in 0) set 0.5 0.01 ;; 1) set 0.1 0.4 ;; 2) set 0.6 0.3 ;; esac
for value; do echo "loss=0.9 val_loss=$value"; done
echo "warning from $n" >&2
[ $n != 0 ]
"""


def submit_sweep(account, scheduler):
    account.path("plot.bin").write_bytes(png())
    account.sh("echo secret >closed; chmod 0 closed")
    for name in ("plot.bin", "closed"):
        os.utime(account.path(name), (1e9, 1e9))
    if scheduler == "slurm":
        return account.sbatch(TASK, "--array=0-2", "-J", "sweep", "-e", "err-%A_%a")
    return account.condor_submit(TASK, "arguments = $(Process)", count=3)


@pytest.mark.long_for("htcondor")
@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
def test_the_commands_show_a_sweeps_results(account, configure, scheduler, tmp_path):
    configure(c=account.settings(scheduler, poll_seconds=2))
    ref = f"c:{submit_sweep(account, scheduler)}"
    cli("wait", ref, status=1)
    rows = json.loads(cli("metrics", ref, ref, "--json").stdout)
    assert [(row["ref"][-1], row["is_best"]) for row in rows] == [
        ("2", True),
        ("1", False),
        ("0", False),
    ]
    best = json.loads(cli("metrics", rows[0]["ref"], rows[1]["ref"], "--best", "--json").stdout)[0]
    assert (best["ref"][-1], best["best_metrics"]["val_loss"]) == ("1", 0.1)

    listed = json.loads(cli("files", best["ref"], "out", "--json").stdout)
    assert [each["written"] for each in listed] == [False, True, False]
    assert cli("cat", ref, "out/run-1/plots/curve.png").stdout_bytes == png()
    assert "permission denied" in cli("cat", ref, "closed", status=1).stderr
    cli("fetch", best["ref"], "--only", "*.csv", "--to", tmp_path / "to")
    assert [path.parent.name for path in tmp_path.glob("to/**/*.*")] == ["run-1"]

    found = cli("logs", ref, "--grep", r"from [12]$|=0\.0\d").stdout.splitlines()
    texts = [line.partition("| ")[2] for line in found]
    assert texts == ["loss=0.9 val_loss=0.01", "warning from 1", "warning from 2"]
    assert cli("logs", ref, "--grep", "WARNING", status=1).stdout == ""
    assert "Unmatched" in cli("logs", ref, "--grep", "(", status=2).stderr


async def test_the_best_runs_plot_is_two_keys_away_and_costs_no_scheduler_command(
    account, configure, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    configure(c=account.settings("slurm", poll_seconds=3600))
    id = await asyncio.to_thread(submit_sweep, account, "slurm")
    await eventually(lambda: account.sh(f"sacct -nXj {id} -o end").count(":") == 6)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("2/3", "1 exit code 1")
        await user.press("enter")
        await user.sees(r"_1 .*val_loss 0\.4", r"_2 .*val_loss 0\.3")
        shell, scripts = user.cluster("c").context.shell, []
        run = shell.host.run

        async def record(script, **options):
            scripts.append(script)
            return await run(script, **options)

        monkeypatch.setattr(shell.host, "run", record)
        user.send("M", "O")
        await user.sees(f"Files of c:{id}_2", "out/run-2/plots/curve.png", "▄{40}")
        user.send("left", "down", "space")
        await user.sees(r"step +note", r"7 +\[b\]n2", "1 marked")
        await user.press("f")
        await user.sees("Fetched 1 file")
        assert [path.name for path in tmp_path.glob("jobdash-results/**/*.*")] == ["t.csv"]

        user.send("escape", "escape", "ctrl+f", *"from 1", "enter")
        await user.sees("1 line in 1 of 3 jobs", f"err-{id}_1")
        await user.press("enter")
        await eventually(lambda: user.cursor.id == f"{id}_1")
        of_slurm = [each for each in scripts if re.search("squeue|sacct|scontrol", each)]
        # The look for coming maintenance follows the first poll, whatever keys are pressed.
        assert scripts and all("show reservation" in each for each in of_slurm)


async def test_a_growing_file_is_followed_and_a_poor_run_is_cancelled_from_the_ranking(
    account, configure
):
    configure(c=account.settings("slurm", poll_seconds=2))
    body = 'n=$SLURM_ARRAY_TASK_ID; seq 100 >notes-$n.txt; echo "val_loss=0.$n"; sleep 600'
    id = await asyncio.to_thread(account.sbatch, body, "--array=1-2")
    async with dashboard(size=(80, 24)) as user:
        await user.sees("2 running")
        await eventually(lambda: account.sh("cat slurm-*.out").count("val_loss") == 2)
        user.send("M", "O")
        await user.sees("── notes-1.txt +following", r"\b100\b")
        account.sh("echo later >>notes-1.txt")
        await user.sees("later")
        user.send("escape", "down", "space", "up", "x")
        await user.sees("Cancel 1 job", f"c:{id}_2")
        await user.press("y")
        await user.sees(r"(?s)Metrics of.*_1 +running +best.*_2 +cancelled")


def test_failures_on_one_node_are_pointed_out(account, configure):
    configure(c=account.settings("slurm", poll_seconds=2))
    id = account.sbatch('[ "$SLURMD_NODENAME" != n2 ]', "--array=0-3", "--hold")
    for task, node in enumerate(("n2", "n1", "n2", "n3")):
        account.sh(f"scontrol update JobId={id}_{task} ReqNodeList={node}")
    account.sh(f"scontrol release {id}")
    cli("wait", f"c:{id}", status=1)
    why = json.loads(cli("why", f"c:{id}", "--json").stdout)
    assert why["suspect_nodes"] == ["n2"]
    assert "All 2 failures ran on n2, and none of the 2 completed tasks did." in why["evidence"]
    assert why["remedies"][0]["command"] == f"jobdash restart c:{id} --avoid n2"
    listed = json.loads(cli("ls", "node:n2", "--json").stdout)
    assert {each["ref"] for each in listed} == {f"c:{id}_0", f"c:{id}_2"}
