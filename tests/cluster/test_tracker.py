"""The tracker and the poller, on the scripted scheduler."""

import asyncio
import threading
import time

import pytest

from jobdash.cluster import tracker
from jobdash.cluster.budget import PollBudget
from jobdash.errors import UnreachableError
from jobdash.model.job import State
from jobdash.schedulers.parts import News
from tests.scripted import task


def states(cluster):
    return {job.id: job.state for job in cluster.jobs}


async def test_an_end_is_read_from_the_history_and_a_vanished_job_is_unknown(here, scheduler):
    scheduler.put(task(7), task(8))
    first = await here.refresh()
    assert await here.refresh() is first
    scheduler.change("7[0].x", state=State.COMPLETED)
    del scheduler.jobs["8[0].x"]
    await here.tracker.poll(history=False)
    assert states(here) == {"7[0].x": "completed", "8[0].x": "unknown"}


async def test_a_failed_poll_is_not_an_empty_queue(here, scheduler):
    scheduler.put(task(7))
    await here.poller.step()
    scheduler.failing = {"queue"}
    here.poller.force()
    await here.poller.step()
    assert states(here) == {"7[0].x": "running"}
    assert not here.tracker.confirmed and "did not answer" in str(here.poller.error)
    scheduler.failing = set()
    here.poller.force()
    await here.poller.step()
    assert here.tracker.confirmed and here.poller.error is None


async def test_between_polls_the_files_bring_news_at_no_command(here, scheduler):
    here.poller._budget = PollBudget(3600, metered=True)
    scheduler.put(task(7, state="pending"))
    await here.poller.step()
    spent, scheduler.news = scheduler.commands_run, News([task(7)])
    await here.poller.step()
    assert (states(here), scheduler.commands_run) == ({"7[0].x": "running"}, spent)


@pytest.mark.parametrize("trouble", ["no answer", "too many"])
async def test_a_lookup_that_was_not_made_is_made_later(here, scheduler, monkeypatch, trouble):
    long_ago = time.time() - 9000
    scheduler.put(*(task(number, submitted=long_ago) for number in (7, 8)))
    await here.refresh()
    for id in list(scheduler.jobs):
        scheduler.change(id, state=State.COMPLETED, ended=long_ago + 1)
    if trouble == "no answer":
        scheduler.failing = {"lookup"}
        with pytest.raises(UnreachableError):
            await here.refresh()
        scheduler.failing = set()
    else:
        monkeypatch.setattr(tracker, "_LOOKUP_LIMIT", 1)
        await here.refresh()
    assert "unknown" in states(here).values()
    monkeypatch.setattr(type(here.context.shell), "clock_offset", 61)
    await here.refresh()
    assert set(states(here).values()) == {"completed"}


async def test_a_cancelled_poll_loses_no_departure(here, scheduler, monkeypatch):
    scheduler.put(task(7))
    await here.refresh()
    del scheduler.jobs["7[0].x"]
    take_queue, taking, cancelled = here.tracker._take_queue, threading.Event(), threading.Event()

    def slowly(queue):
        taking.set()
        cancelled.wait()
        return take_queue(queue)

    monkeypatch.setattr(here.tracker, "_take_queue", slowly)
    poll = asyncio.create_task(here.refresh())
    await asyncio.to_thread(taking.wait)
    poll.cancel()
    cancelled.set()
    await asyncio.wait([poll])
    assert poll.cancelled()
    await here.refresh()
    assert states(here) == {"7[0].x": "unknown"}
