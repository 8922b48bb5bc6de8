import itertools
import time
from types import SimpleNamespace

import pytest

from jobdash.cluster.budget import PollBudget, Urgency
from jobdash.cluster.poller import Poller


def drive(*, busy=True, cost=None, eager=False, ok=True, seconds=900, others=None, turns=()):
    """The moments at which commands run, on a clock that ticks as the poller's does.

    The list `others` takes every further command that the budget can spare, as live use may.
    From each tick in `turns`, one command waits to take a poll's turn.
    """
    pace, commands, turns = PollBudget(20, metered=True), [], list(turns)
    for tick in range(seconds):
        now = tick * 1.01
        if eager:
            pace.want_poll(now, Urgency(eager))
        if turns and tick >= turns[0] and pace.take_turn(now, busy=busy):
            commands.append(now)
            turns.pop(0)
        if pace.poll_due(now, busy=busy):
            history = pace.history_due(now)
            spent = cost or 1 + history
            pace.begin_poll(now)
            pace.end_poll(now, spent, ok=ok, history=history)
            commands += [now] * spent
        while others is not None and pace.can_spare(now, 1):
            pace.spend(now, 1)
            others.append(now)
    assert not turns
    return commands


def busiest_minute(commands):
    return max(sum(start <= at < start + 60 for at in commands) for start in commands)


def gaps(commands):
    return [later - earlier for earlier, later in itertools.pairwise(sorted(set(commands)))]


def test_at_rest_there_are_four_commands_a_minute():
    assert busiest_minute(drive()) == 4


@pytest.mark.parametrize(
    ("setting", "most"), [({}, 4), ({"busy": False}, 3), ({"eager": True}, 12)]
)
def test_asking_for_maintenance_takes_a_polls_turn(setting, most):
    commands = drive(turns=[1, 250, 433, 707], **setting)
    assert busiest_minute(commands) <= most and commands[2] < 2


def test_with_nothing_active_it_is_slower_still():
    assert min(gaps(drive(busy=False))) >= 40


@pytest.mark.parametrize("urgency", [Urgency.LOW, Urgency.HIGH])
@pytest.mark.parametrize("cost", [None, 2, 3])
def test_churn_costs_at_most_twelve_and_leaves_no_long_silence(cost, urgency):
    commands = drive(cost=cost, eager=urgency)
    assert 4 < busiest_minute(commands) <= 12
    assert max(gaps(commands)) < 25


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("cost", [None, 2, 3])
def test_live_use_stays_within_twelve_and_delays_no_poll(cost, eager):
    polls = drive(cost=cost, eager=eager, others=(others := []))
    assert busiest_minute(polls + others) <= 12 and max(gaps(polls)) < 22
    assert len(others) >= 2 * 15


def test_failures_back_off_but_never_give_up():
    pauses = gaps(drive(cost=1, ok=False))
    assert pauses[0] < 3
    assert pauses[:6] == sorted(pauses[:6])
    assert 60 <= pauses[-1] <= 62


async def test_refreshing_by_hand_does_not_hold_up_the_regular_polls(here, scheduler, monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], time=time.time)
    monkeypatch.setattr("jobdash.cluster.poller.time", clock)
    monkeypatch.setattr(scheduler, "metered", True)
    poller = Poller(here.context, here.tracker)
    for _ in range(20):
        poller.force()
        await poller.step()
    now[0] = 2 * here.context.config.poll_seconds
    await poller.step()
    assert scheduler.calls["queue"] == 21
