"""DAGs on the real pool."""

from jobdash.features.logs.reader import logs_of
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import plan_restart
from jobdash.model.actions import Action, Result
from jobdash.model.job import State, Stream, tally
from jobdash.model.request import Change
from tests.schedulers.htcondor.conftest import once, settled
from tests.support import eventually

NODE = "executable = node.sh\narguments = $(JOB)\noutput = $(JOB).out\nrequest_memory = 64\nqueue\n"


def submit_dag(account, body, *lines):
    account.write("node.sh", f"#!/bin/sh\nPATH=/usr/bin\necho $1 >>ran; echo node $1\n{body}\n")
    account.write("node.sub", NODE)
    account.write("quick.conf", "DAGMAN_USER_LOG_SCAN_INTERVAL = 1\n")
    account.write("my.dag", "\n".join(["CONFIG quick.conf", *lines, ""]))
    return account.sh("condor_submit_dag my.dag | sed -n 's/.*to cluster //p'").rstrip(".")


def nodes(*names):
    return [f"JOB {name} node.sub" for name in names]


def states(jobs):
    return {job.name: job.state for job in jobs if job.count}


async def test_a_dag_keeps_its_total_fails_and_resumes_in_the_same_group(account, pool):
    body = "until [ -e gate ]; do sleep 0.5; done; [ $1 != B ] || [ -e mended ]"
    edges = ("PARENT A CHILD B C", "PARENT B CHILD D")
    dag = submit_dag(account, body, *nodes(*"ABCD"), *edges)
    await once(pool, dag, lambda jobs: states(jobs).get("A") is State.RUNNING)
    assert tally(await pool.refresh()) == {State.RUNNING: 1, State.PENDING: 3}

    commands = pool.context.scheduler.queue.commands_run
    account.sh("touch gate")

    async def ended():
        await pool.tracker.watch()
        assert tally(pool.jobs).total() == 4
        return settled(pool.jobs)

    await eventually(ended, every=0.3)
    assert pool.context.scheduler.queue.commands_run == commands
    expected = {"A": "completed", "B": "failed", "C": "completed", "D": "cancelled"}
    assert states(pool.jobs) == expected

    broken = await once(pool, dag, settled)
    assert states(broken.jobs) == states(await pool.refresh()) == expected
    manager = next(job for job in broken.jobs if job.name == "my.dag")
    assert "PARENT B CHILD D" in (await pool.script(manager)).text
    assert "EXITING WITH STATUS 1" in (await logs_of(pool).tails([manager], Stream.STDOUT))[0]
    outcomes = await carry_out(pool, await plan_restart(pool, [broken], Change(mem="1G")))
    assert {outcome.result for outcome in outcomes} == {Result.REFUSED}

    account.sh("touch mended")
    failed = next(job for job in broken.jobs if job.name == "B")
    plan = await plan_restart(pool, [await pool.select(failed.id)])
    assert plan.count == 1
    assert {outcome.result for outcome in await carry_out(pool, plan)} == {Result.DONE}
    assert Result.DONE not in {outcome.result for outcome in await carry_out(pool, plan)}
    mended = await once(pool, dag, settled)
    assert states(mended.jobs) == dict.fromkeys("ABCD", State.COMPLETED)
    assert {job.state for job in await pool.refresh()} == {State.COMPLETED}
    assert {job.group for job in pool.jobs} == {dag}
    assert sorted(account.sh("cat ran").split()) == list("ABBCD")
    node = next(job for job in mended.jobs if job.name == "B")
    assert await logs_of(pool).tails(mended.attempts(node), Stream.STDOUT) == ["node B"] * 2


async def test_a_nested_dag_is_one_group_and_is_cancelled_whole(account, pool):
    account.write("inner.dag", "JOB A node.sub\n")
    lines = (*nodes("A", "Z"), "SUBDAG EXTERNAL inner inner.dag", "PARENT A inner CHILD Z")
    dag = submit_dag(account, "sleep 300", *lines)
    jobs = (await once(pool, dag, lambda jobs: tally(jobs)[State.RUNNING] == 2)).jobs
    assert [job.name for job in jobs].count("A") == 2
    assert tally(jobs) == {State.RUNNING: 2, State.PENDING: 1}
    (outcome,) = await pool.control(Action.CANCEL, [job for job in jobs if job.spans])
    assert outcome.result is Result.REFUSED

    assert {outcome.result for outcome in await pool.control(Action.CANCEL, jobs)} == {Result.DONE}
    assert tally((await once(pool, dag, settled)).jobs) == {State.CANCELLED: 3}


async def test_a_dag_that_cannot_be_read_stands_alone(account, pool):
    dag = submit_dag(account, "true", *nodes("A"), "PARENT A CHILD nobody")
    assert tally((await once(pool, dag, settled)).jobs) == {State.FAILED: 1}
