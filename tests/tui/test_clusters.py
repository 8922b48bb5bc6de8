"""The dashboard on the real schedulers."""

import re
from unittest.mock import AsyncMock

from jobdash.model.job import State
from jobdash.monitor.maintenance import MaintenanceWatch
from tests.support import eventually
from tests.tui.driver import dashboard
from tests.tui.records import HOSTILE

FAILS_ONCE = """\
cd "$HOME/work"
echo >>runs.$TASK
if [ $TASK = 1 -o $TASK = 3 ] && [ $(wc -l <runs.$TASK) = 1 ]; then
    echo "ValueError: bad [/input] $TASK" >&2; exit 1
fi
echo $TASK >result.$TASK"""


def executions(account):
    return [len(account.path(f"work/runs.{task}").read_text()) for task in range(4)]


async def test_failed_slurm_tasks_are_found_understood_restarted_and_fetched(
    slurm_account, configure, tmp_path
):
    account = slurm_account
    account.sh("mkdir work")
    script = f"TASK=$SLURM_ARRAY_TASK_ID\n{FAILS_ONCE}"
    array = account.sbatch(script, "-a0-3", "-Jsweep", "--mem=20", "-D", f"{account.home}/work")
    account.sbatch("true", "-pparked", "-Jbystander", name="other.sh")
    ended = tmp_path / "ended"
    configure(
        hpc=account.settings("slurm", results_dir=str(tmp_path / "results")),
        ui={"on_finish": f'echo "$JOBDASH_NAME $JOBDASH_STATE" >>{ended}'},
    )
    async with dashboard() as user:
        await user.sees("2/4 ✗2 .* 2 ValueError", "bystander", refreshing=True)
        assert not user.shows("local")
        await user.press("!", "d")
        await user.sees(r"ValueError: bad \[/input\] 1", r"\^R, or jobdash restart")
        assert not user.shows("bystander")

        await user.press("r")
        await user.sees("Restart 2 jobs", "restart 2")
        await user.press("tab", *"lots", "enter")
        await user.sees("'lots' is not a size")
        await user.press("y", "tab", "ctrl+e", "ctrl+u", *"2x", "enter")
        await user.sees("memory 20 MB → 40 MB")
        await user.press("y")
        await user.sees("Restarted 2 jobs")
        await user.sees(f"hpc:{array} +sweep +■+ 4/4", refreshing=True)
        assert executions(account) == [1, 2, 1, 2]
        await eventually(lambda: ended.exists() and "sweep completed" in ended.read_text())

        await user.press("escape", "escape", "g", "j", "f")
        await user.sees(f"Fetch hpc:{array}", "result.3", "y fetch")
        user.send(*["tab"] * 4, *"any* runs.*", "enter")
        await user.no_longer_sees(r"B  runs\.")
        await user.sees("y fetch")
        await user.press("y")
        await user.sees(r"Fetched \d+ files")
    fetched = {path.name for path in (tmp_path / "results").rglob("*.[0-9]")}
    assert fetched == {f"result.{task}" for task in range(4)}


async def test_a_doubt_needs_its_own_answer_and_a_mended_script_can_be_chosen(
    new_account, configure
):
    account = new_account("bookworm")  # Its accounting stores no variables.
    account.write("job.sh", '#!/bin/bash\necho "rate $RATE"; exit 1\n')
    account.sh("RATE=3 sbatch --mem=20 job.sh")
    configure(hpc=account.settings("slurm"))
    async with dashboard() as user:
        await user.sees("✗ failed", refreshing=True)
        account.write("job.sh", '#!/bin/bash\necho "rate $RATE" >mended\n')
        account.sh("touch -d yesterday job.sh")  # The text shows the edit, whatever the date.
        await user.press("r")
        await user.sees("Your files have changed", "e edited files")
        await user.press("e")
        await user.sees(r"doubt .*\$RATE", "a restart 1 despite the doubt", "e files as submitted")
        await user.press("y")
        assert user.shows("despite the doubt")
        await user.press("a")
        await user.sees("✓ completed", refreshing=True)
    assert account.path("mended").exists()


async def test_two_schedulers_share_a_table_and_marks_act_on_both(account, configure):
    account.sh("mkdir work")
    pool = account.condor_submit(f"TASK=$1 HOME={account.home}\n{FAILS_ONCE}", count=4, name="c.sh")
    lone = account.sbatch("test -e again || { touch again; exit 7; }", "--mem=20", "-Jlone")
    configure(hpc=account.settings("slurm"), pool=account.settings("htcondor"))
    async with dashboard() as user:
        await user.sees(f"pool:{pool} .* 2/4 ✗2", f"hpc:{lone} .*exit code 7", refreshing=True)
        await user.press("!", "a")
        await user.sees("3 marked")
        await user.press("r")
        await user.sees("restart 3")
        await user.press("y")
        await user.sees("4/4", "lone +✓ completed", refreshing=True)
        assert executions(account) == [1, 2, 1, 2]
        await user.press("i")
        await user.sees("hpc", r"batch\*", "pool", "FREE CPUS")


async def test_waiting_jobs_are_held_edited_released_and_cancelled_as_named(account, configure):
    def field(id, letter):
        return account.sh(f"squeue -h -j {id} -t all -o %{letter}")

    def submit(name):
        return account.sbatch("# the body", "-pparked", "--mem=20", f"-J{name}")

    first = submit(HOSTILE)
    configure(hpc=account.settings("slurm"))
    async with dashboard() as user:
        await user.sees(r"qq\[/tmp\] \[b\]x.*pending")
        await user.press("s")
        await user.sees("# the body")
        await user.press("s", "H", "y")
        await user.sees(r"Held hpc:\d+ \(qq\[/tmp\]", "‖ held")
        await user.press("E", *"3x", "enter")
        await user.sees("New request: mem 60 MB")
        await user.press("y")
        await user.sees("Edited")
        await user.press("U", "y")
        await user.sees("Released")
        assert field(first, "m") == "60M"

        await user.press("x", "n", "a", "x")
        await user.sees(r"Cancel 1 job\?", f"hpc:{first}")
        later = submit("later")
        user.dashboard.monitor.refresh()
        await eventually(lambda: len(user.dashboard.table.shown.rows) == 2)
        await user.press("y")
        await user.sees(f"Cancelled hpc:{first}")
        assert (field(first, "T"), field(later, "T")) == ("CANCELLED", "PENDING")


async def test_progress_and_logs_are_live_and_cost_no_scheduler_command(
    account, configure, monkeypatch
):
    # Its one query, a second after the first poll, would fall among the steps that are counted.
    monkeypatch.setattr(MaintenanceWatch, "look", AsyncMock())
    script = "echo 'epoch 3/10'; echo '  batch 5'; echo careful >&2; sleep 600"
    running = account.sbatch(script, "--mem=20", "-Jtrain", "-oout", "-eerr")
    account.sbatch("true", "-pparked", "-Jqueued", name="other.sh")
    configure(hpc=account.settings("slurm", poll_seconds=3000))
    async with dashboard(size=(160, 40)) as user:
        await user.sees(r"! 25%.* epoch 3/10 · batch 5", refreshing=True)
        await user.press("g", "u")
        await user.sees(f"Usage of hpc:{running}")
        await user.no_longer_sees("Asking")
        await user.press("escape", "o", "d")
        await user.sees("following", "Asked for")
        view = user.dashboard.monitor.views
        await eventually(lambda: not view["hpc"].polling)
        scheduler = user.cluster("hpc").context.scheduler
        commands = scheduler.queue.commands_run

        account.sh("echo 'epoch 4/10' >>out")
        await user.sees("(?m)^epoch 4/10", "35%")
        await user.press("j")
        await user.sees("It is pending")
        await user.press("k", "C")
        await user.sees("Sent to the clipboard", "(?m)^epoch 4/10")
        assert user.app.clipboard == f"{account.home}/out"
        assert scheduler.queue.commands_run == commands

        await user.press("tab", "/", *"quit x", "enter")
        await user.sees("no match")
        await user.press("z")
        await user.no_longer_sees("PROGRESS")
        await user.press("escape")
        await user.sees("PROGRESS")
        assert user.cursor.state is State.RUNNING


async def test_a_fetch_shows_its_progress_and_can_be_stopped(account, configure, tmp_path):
    account.sh("mkdir work")
    account.sbatch("truncate -s 8G big.bin", "--mem=20", "-D", f"{account.home}/work")
    results = tmp_path / "results"
    configure(hpc=account.settings("slurm", results_dir=str(results)))
    async with dashboard() as user:
        await user.sees("✓ completed", refreshing=True)
        await user.press("f")
        await user.sees("8 GB +big.bin")
        await user.press("y")
        await user.sees(r"↓ fetching .* of 8 GB .*/s", "F stop")
        await user.press("F")
        await user.sees("Stopped")
        await eventually(lambda: not any(results.rglob("*.part")))
    assert sum(path.stat().st_size for path in results.rglob("*")) < 2**20
    assert not list(results.rglob("big.bin"))


async def test_a_second_factor_is_asked_in_a_dialog_and_never_again_unasked(new_account, configure):
    account = new_account(kind="prompted")
    configure(hpc=account.settings("slurm"))
    async with dashboard() as user:
        await user.sees("Log in to")
        await user.press("escape")
        await user.sees("✗ hpc", "The jobs are not known")
        await user.press("ctrl+p")
        await user.sees("Log in to")
        await user.press(*"424242")
        await user.sees("•{6}")
        await user.press("enter")
        await user.sees("No jobs on hpc")


async def test_an_unknown_host_key_is_shown_and_needs_a_yes(account, configure, tmp_path):
    settings = account.settings("slurm")
    known_hosts, ssh_config = tmp_path / "known_hosts", tmp_path / "ssh_config"
    with open(settings["ssh_config"]) as usual:
        ssh_config.write_text(re.sub(r"(KnownHostsFile) .*", rf"\1 {known_hosts}", usual.read()))
    configure(hpc=settings | {"ssh_config": str(ssh_config)})
    async with dashboard() as user:
        await user.sees("Trust", "SHA256:")
        await user.press("enter", "n")
        await user.sees("✗ hpc")
        assert not known_hosts.exists()
        await user.press("ctrl+p")
        await user.sees("Trust")
        await user.press("y")
        await user.sees("No jobs on hpc")
        assert known_hosts.read_text()
