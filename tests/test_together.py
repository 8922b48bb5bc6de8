"""Work for many refs that runs in step, and shares its calls and round trips."""

import asyncio

import pytest

from jobdash import together as module
from jobdash.config.models import ClusterConfig
from jobdash.errors import TimedOutError
from jobdash.together import Group, each_together, merged, together
from tests.support import PATIENCE, eventually


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", PATIENCE)


class Squares:
    def __init__(self):
        self.calls = []

    async def of_all(self, numbers):
        self.calls.append(sorted(numbers))
        return {number: number**2 for number in numbers}

    async def of(self, number):
        for _ in range(number):  # The pieces arrive at different times.
            await asyncio.to_thread(int)
        return (await merged(self.of_all, [number]))[number]


async def test_nested_pieces_share_one_call_and_keep_their_order():
    squares = Squares()
    found = await together([together(map(squares.of, (9, 1))), squares.of(3)])
    assert (found, squares.calls) == ([[81, 1], 9], [[1, 3, 9]])


async def test_unrelated_tasks_share_a_call_in_a_group():
    squares, group = Squares(), Group()
    assert await asyncio.gather(*(group.join(squares.of(n)) for n in (5, 2))) == [25, 4]
    assert squares.calls == [[2, 5]]


async def test_a_piece_that_waits_for_another_cannot_stall_it(monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0.01)
    squares, lock = Squares(), asyncio.Lock()

    async def locked(number):
        async with lock:
            return await squares.of(number)

    assert await together(map(locked, (1, 2))) == [1, 4]


async def test_a_call_that_waits_for_a_lock_cannot_stall_the_holders_last_call(monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0.01)
    lock = asyncio.Lock()

    async def needs_lock(items):
        async with lock:
            return items

    async def holds_lock():
        async with lock:
            return await merged(Squares().of_all, [2], last=True)

    async with asyncio.timeout(PATIENCE):
        assert await together([holds_lock(), merged(needs_lock, [1])]) == [{2: 4}, [1]]


async def test_a_call_is_cancelled_with_its_last_caller():
    group, running, before = Group(), [], asyncio.all_tasks()

    async def endless(items):
        running.append(asyncio.current_task())
        await asyncio.Event().wait()

    first, second = (asyncio.create_task(group.join(merged(endless, [n]))) for n in (1, 2))
    [call] = await eventually(lambda: running, every=0)
    first.cancel()
    await asyncio.wait([first])
    assert not call.cancelling()
    second.cancel()
    await eventually(lambda: asyncio.all_tasks() == before, every=0)


@pytest.mark.posix
async def test_scripts_that_travel_together_answer_as_they_do_alone(hosts):
    shell = hosts.shell(ClusterConfig())
    scripts = [
        r"cd /; x=1; printf 'a\0\377\n\n'; echo oh >&2; exit 3",
        'echo "${x-unset}"; pwd; cat',
        "if then",
        "trap 'echo own shell; exit' USR1; kill -USR1 $$",
        "",
    ]
    alone = [await shell.run(script) for script in scripts]
    before = shell.host.round_trips
    assert await together(map(shell.run, scripts)) == alone
    assert shell.host.round_trips == before + 1
    ended = await together(map(shell.run, ["exit 124", "echo next"]))
    assert [(done.status, done.text) for done in ended] == [(124, ""), (0, "next\n")]


@pytest.mark.posix
async def test_a_read_that_hangs_costs_a_patient_one_nothing(hosts):
    shell = hosts.shell(ClusterConfig())
    hung, fine = await each_together([shell.run("sleep 600", timeout=1), shell.run("echo fine")])
    assert isinstance(hung.exception(), TimedOutError)
    assert fine.result().text == "fine\n"
