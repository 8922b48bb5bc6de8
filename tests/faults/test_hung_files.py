"""One file system of the cluster hangs, and the others do not."""

import asyncio

import pytest

from jobdash.errors import UnreachableError
from jobdash.features.fetch.planner import plan_fetch
from jobdash.features.files.contents import stream_file
from jobdash.features.files.folder import JobFolder
from jobdash.features.logs.grep import grep_logs
from jobdash.features.restart.planner import plan_restart
from jobdash.features.why.diagnosis import diagnose
from jobdash.model.actions import Action, Result
from tests.faults.trouble import hung_disk
from tests.support import eventually
from tests.tui.driver import dashboard

SAYS = "while :; do cat {home}/say; sleep 1; done"


@pytest.mark.slow
async def test_a_hung_file_system_is_named_and_holds_up_nothing_else(scene_for):
    scene = scene_for("slurm")
    account, scratch = scene.account, f"{scene.account.home}/scratch"
    account.sh("mkdir -p scratch/a scratch/b; echo first >say")
    script = SAYS.format(home=account.home)
    well = account.sbatch(script, "-J", "well", name="well.sh")
    stuck = account.sbatch(script, "-J", "stuck", "-D", f"{scratch}/a", name="stuck.sh")
    failed = account.sbatch("exit 3", "-J", "failed", "-D", f"{scratch}/b", name="failed.sh")
    async with dashboard(size=(140, 30)) as user:
        await user.sees("well .* first", "stuck .* first", "failed .* exit code 3")
        cluster = user.cluster("hpc")
        with hung_disk("scratch", account):
            await user.find(f"id:{stuck}")
            await user.press("o", "d", "o", "f", "s", "escape", "o")
            await user.find("")
            account.sh("echo second >say")
            await user.sees("well .* second", f"stuck .* no answer from {scratch}(?!/)")
            assert not user.dashboard.monitor.views["hpc"].stale

            broken = await cluster.select(failed)
            assert f"{scratch} does not answer" in (await diagnose(cluster, broken)).headline
            for plan in (
                plan_fetch(cluster, broken),
                plan_restart(cluster, [broken]),
                JobFolder(cluster, broken).list(scratch),
                grep_logs(cluster, broken.jobs, "x", print),
            ):
                with pytest.raises(UnreachableError, match=f"{scratch} does not answer"):
                    await plan

            # Whatever else gets stuck, a lane is left for polls and actions.
            shell = cluster.context.shell
            blocked = [asyncio.create_task(shell.run("ls scratch", timeout=600)) for _ in range(8)]
            await eventually(lambda: account.sh("pgrep -cxu $USER ls", check=False) == "4")
            jobs = [job for job in cluster.jobs if job.id == well]
            assert (await cluster.control(Action.CANCEL, jobs))[0].result is Result.DONE
            assert not any(each.done() for each in blocked)
        await asyncio.gather(*blocked)
        await user.sees("stuck .* second", refreshing=True)


@pytest.mark.long
async def test_a_file_or_a_link_on_a_hung_file_system_gets_a_clear_answer(scene_for):
    account = scene_for("slurm").account
    account.sh("mkdir scratch work; ln -s ../scratch/data work/data; touch work/a")
    id = account.sbatch("true", "-D", f"{account.home}/work")
    async with dashboard() as user:
        await user.sees("completed", refreshing=True)
        cluster = user.cluster("hpc")
        folder = JobFolder(cluster, await cluster.select(id))
        with hung_disk("scratch", account):
            assert {"a", "data"} < {each.name for each in (await folder.list(folder.root)).items}
            with pytest.raises(UnreachableError, match="scratch does not answer"):
                await stream_file(cluster, f"{account.home}/scratch/a", print)
