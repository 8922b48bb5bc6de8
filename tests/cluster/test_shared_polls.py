"""Several processes that follow one cluster. Each `Fleet` stands for a process."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.errors import JobdashError
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.request import Request
from jobdash.features.runs.work.command_line import Command
from jobdash.model.job import State
from jobdash.options import state_dir
from jobdash.store.shared_polls import SharedPolls
from tests.scripted import Scripted, task
from tests.support import eventually

_NEVER = 3600


def states(cluster):
    return {job.id: job.state for job in cluster.jobs}


def commands(cluster):
    return cluster.context.scheduler.queue.commands_run


@pytest.fixture
async def follower():
    """Returns a function that makes a cluster in a fleet of its own, and polls it once."""

    async def make(entry):
        fleet = await stack.enter_async_context(Fleet(Config(clusters={"here": entry})))
        cluster = await fleet.cluster("here")
        await cluster.poller.step()
        return cluster

    async with AsyncExitStack() as stack:
        yield make


@pytest.fixture
async def pair(follower, scripted_fleet, monkeypatch):
    """Two followers of the scripted scheduler, with a clock that the test can put forward."""
    monkeypatch.setattr(Scripted, "metered", True)
    clock = SimpleNamespace(ahead=0, time=time.time)
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    monkeypatch.setattr("jobdash.cluster.poller.time", clock)
    entry = scripted_fleet.entries["here"]
    first, second = await follower(entry), await follower(entry)
    await first.poller.step()
    return first, second, clock


async def poll_by_hand(cluster):
    cluster.poller.force()
    await cluster.poller.step()


@pytest.mark.cluster
@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
async def test_one_process_asks_and_the_other_sees_the_same(account, follower, kind):
    entry = account.settings(kind, poll_seconds=_NEVER)
    asker, other = await follower(entry), await follower(entry)
    spent = commands(other)
    if kind == "slurm":
        held, failing = account.sbatch("true", "--hold"), account.sbatch("exit 3", name="b.sh")
    else:
        held = account.condor_submit("true", "hold = true") + ".0"
        failing = account.condor_submit("exit 3", name="b.sh") + ".0"

    async def has_failed():
        await poll_by_hand(asker)
        await other.poller.step()
        assert other.jobs == asker.jobs
        return states(other) == {held: State.HELD, failing: State.FAILED}

    await eventually(has_failed, every=1)
    assert commands(other) == spent
    assert abs(other.tracker.coverage.polled_at - asker.tracker.coverage.polled_at) < 10


@pytest.mark.cluster
async def test_a_runs_submission_start_and_end_come_long_before_the_next_poll(account, follower):
    entry = account.settings("slurm", poll_seconds=_NEVER)
    onlooker, submitter = await follower(entry), await follower(entry)
    await submitter.close()

    async def shows(state):
        while [*states(onlooker).values()] != [state]:
            await onlooker.poller.tick()

    work = Command(["sh", "-c", "until [ -e ~/stop ]; do sleep 0.2; done; exit 4"])
    await submit_run(submitter, Request.of(work, options=["--hold"]))
    async with asyncio.timeout(100):
        await shows(State.HELD)
        account.sh(f"scontrol release {onlooker.jobs[0].id}")
        await shows(State.RUNNING)
        account.sh("touch stop")
        await shows(State.FAILED)


async def test_a_replayed_poll_is_as_old_as_it_is_and_puts_off_the_next(pair, monkeypatch):
    first, second, clock = pair
    clock.ahead = 30
    await poll_by_hand(first)
    asked_by = first.now()
    await second.poller.step()
    assert first.tracker.coverage.polled_at - 5 < second.tracker.coverage.polled_at <= asked_by
    polled_at, clock.ahead = second.tracker.coverage.polled_at, 50
    await second.poller.step()
    assert second.tracker.coverage.polled_at == polled_at


async def test_a_poll_from_before_a_lookup_is_not_replayed(pair):
    first, second, _ = pair
    await poll_by_hand(first)
    await second.tracker.adopt([task(7)])
    await second.poller.step()
    assert states(second) == {"7[0].x": State.RUNNING}


async def test_a_process_that_was_lost_in_its_poll_is_taken_over_from(pair):
    first, second, clock = pair
    first.context.scheduler.queue.put(task(7))
    assert first.context.store.polls.claim(10)
    clock.ahead = 45
    await second.poller.step()
    assert not second.jobs
    [claim] = state_dir().glob("polls-*/*/claim")
    os.utime(claim, (time.time() - 11,) * 2)
    await second.poller.step()
    assert states(second) == {"7[0].x": State.RUNNING} and not claim.exists()


async def test_a_failed_poll_is_not_passed_on(pair):
    first, second, _ = pair
    await second.poller.step()
    first.context.scheduler.queue.failing = {"queue"}
    await poll_by_hand(first)
    assert first.poller.error and not second.context.store.polls.has_news()


async def test_a_damaged_poll_is_ignored_and_the_last_to_leave_deletes_it(pair):
    first, second, _ = pair
    [poll] = state_dir().glob("polls-*/*/poll")
    poll.write_bytes(poll.read_bytes()[:-9])
    await second.poller.step()
    assert second.tracker.confirmed and not second.poller.error
    await first.close()
    assert poll.exists()
    await second.close()
    assert not any(poll.parent.iterdir())


async def test_the_oldest_process_is_the_lookout_until_it_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr("jobdash.store.shared_polls._ATTEND_EVERY_SECONDS", 0)
    oldest = SharedPolls(tmp_path, "key")
    born = time.time_ns()
    await eventually(lambda: time.time_ns() > born)
    newer = SharedPolls(tmp_path, "key")
    for each in (newer, oldest, newer):
        each.attend()
    assert oldest.is_lookout and not newer.is_lookout
    oldest.leave()
    newer.attend()
    assert newer.is_lookout


def test_a_folder_that_cannot_be_made_stops_no_poll(tmp_path):
    (tmp_path / "file").touch()
    polls = SharedPolls(tmp_path / "file", "key")
    polls.attend()
    polls.request()
    assert polls.claim(10) and polls.is_lookout and polls.take_poll() is None


async def test_waits_in_one_process_share_each_step(here, scheduler, monkeypatch):
    steps, step = [], here.poller.step

    async def counted():
        steps.append(await step())
        if len(steps) == 2:
            for id in list(scheduler.jobs):
                scheduler.change(id, state=State.COMPLETED)

    monkeypatch.setattr(here.poller, "step", counted)
    scheduler.put(*(task(number) for number in range(20)))
    await asyncio.gather(*(here.wait(id) for id in list(scheduler.jobs)))
    assert len(steps) <= 4 and scheduler.calls["lookup"] <= 4


async def test_a_damaged_run_ends_no_wait_but_its_own(here, scheduler, tmp_path):
    for name in ("whole", "damaged"):
        await submit_run(here, Request.of(Command(["true"]), name=name))
    (tmp_path / "remote/runs/damaged/manifest.json").write_text("{")
    waits = here.wait("whole"), here.wait("damaged")
    whole, damaged = await asyncio.gather(*waits, return_exceptions=True)
    assert isinstance(damaged, JobdashError) and whole.jobs[0].state is State.COMPLETED
