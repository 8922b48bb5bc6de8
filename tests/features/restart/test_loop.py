"""Restarting the jobs of a loop, which share their queries."""

import asyncio

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.features.restart import execute
from jobdash.features.restart.planner import plan_restart
from jobdash.model.actions import Result
from tests.support import eventually


@pytest.mark.parametrize("forgotten", [False, pytest.param(True, marks=pytest.mark.long)])
async def test_a_restart_that_is_cut_short_goes_on_and_repoints_all(
    account, monkeypatch, forgotten
):
    account.sh(
        r"""for n in 1 2 3 4 5; do
            printf '#!/bin/sh\n[ -e fixed ] && echo %s $SEED $1 >>ran' $n >$n.sh
            SEED=$n sbatch --parsable --no-requeue --mem=20 --hold $n.sh $n; rm $n.sh
        done >ids
        for after in $(head -1 ids) $(paste -sd: ids); do
            sbatch -d afterok:$after --mem=20 --wrap 'echo after >>ran'
        done
        scontrol release $(paste -sd, ids)"""
    )
    ids, ran = account.path("ids").read_text().split(), account.path("ran")
    await eventually(lambda: account.sh("sacct -nX -o state").count("FAILED") == 5, every=1)
    await eventually(lambda: not account.sh("squeue --me -h -t R,CG"), every=1)
    if forgotten:
        await eventually(lambda: not account.sh("squeue --me -h -t F"), every=2)
    account.sh("touch fixed")

    async with Fleet(Config(clusters={"hpc": account.settings("slurm")})) as fleet:
        cluster = await fleet.cluster("hpc")
        queue, restart = cluster.context.scheduler.queue, execute._restart

        async def plan():
            selections, _ = await cluster.resolver.select(ids)
            return await plan_restart(cluster, list(selections.values()))

        async def dying(cluster, turn, step, *more):
            if step.jobs[0].id == ids[3]:
                raise asyncio.CancelledError
            counts.append(queue.commands_run)
            return await restart(cluster, turn, step, *more)

        counts = []
        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(execute, "_restart", dying)
            await execute.carry_out(cluster, await plan())
        assert counts[2] - counts[1] == 1  # Only sbatch, as what waits for it needs the others too.
        await eventually(lambda: ran.exists() and "after" in ran.read_text())

        rest = await execute.carry_out(cluster, await plan())
        assert [(each.job.id, each.result, each.message) for each in rest] == [
            (id, Result.DONE, "") for id in ids[3:]
        ]
        await eventually(lambda: not account.sh("squeue --me -h"), every=1)
    lines = sorted(ran.read_text().splitlines())
    assert lines == [*(f"{n} {n} {n}" for n in range(1, 6)), "after", "after"]
