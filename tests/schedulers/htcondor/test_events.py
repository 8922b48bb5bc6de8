"""Event logs: parsing them, following them, and what they do to jobs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobdash.config.models import ClusterConfig
from jobdash.model.job import Cause, State
from jobdash.schedulers.htcondor.dag_nodes import Dags
from jobdash.schedulers.htcondor.event_logs import EventLogs
from jobdash.schedulers.htcondor.events import apply_event, parse_events
from jobdash.schedulers.htcondor.ranges import waiting_like
from jobdash.schedulers.htcondor.watcher import Watcher
from tests.schedulers.htcondor.conftest import captured, captured_jobs

LOG, JOBS, LATER = captured("events.txt"), captured_jobs(), 2e9
EVENTS = parse_events(LOG, 0, LATER)[0]
LOGGED = [name for name, job in JOBS.items() if job.event_log.endswith("/events.log")]
ONE = b"001 (007.000.000) 2026-01-02 03:04:05 Job executing on host: <x>\n...\n"


def replayed(job):
    for event in EVENTS:
        job = apply_event(job, event) if event.id == job.id else job
    return job


@pytest.fixture
def shell(hosts):
    return hosts.shell(ClusterConfig())


@pytest.mark.parametrize("name", LOGGED)
def test_the_log_alone_ends_where_the_queue_does(name):
    polled = JOBS[name]
    logged = replayed(waiting_like(polled, polled.id))
    # Only the queue has the exit code behind a hold, and a hold at submission is not logged.
    if polled.summary != "submitted on hold":
        assert (logged.state, logged.signal) == (polled.state, polled.signal)
    if polled.state is not State.HELD:
        assert (logged.cause, logged.exit_code) == (polled.cause, polled.exit_code)
    assert "size" not in logged.last_event


def test_a_memory_hold_and_a_retry():
    held = replayed(waiting_like(JOBS["memory"], JOBS["memory"].id))
    assert (held.cause, held.last_event) == (Cause.OUT_OF_MEMORY, "held: over memory limit")
    job, states = waiting_like(JOBS["retried"], JOBS["retried"].id), []
    for event in (event for event in EVENTS if event.id == job.id and event.code != 6):
        job = apply_event(job, event)
        states.append(job.state)
    assert states == ["pending", "running", "pending", "running", "failed"]


def test_an_older_job_with_the_same_id_changes_nothing():
    new = replace(waiting_like(JOBS["exit3"], JOBS["exit3"].id), submitted=LATER)
    assert replayed(new) == new


@given(st.lists(st.integers(0, len(LOG)), max_size=8))
def test_where_reads_end_makes_no_difference(cuts):
    found, offset = [], 0
    for end in sorted([*cuts, len(LOG)]):
        events, length = parse_events(LOG[offset:end], 0, LATER)
        found, offset = found + events, offset + length
    assert (found, offset) == (EVENTS, len(LOG))


@given(st.integers(0, 6000), st.binary(max_size=30))
def test_damage_costs_only_the_events_that_it_touches(at, noise):
    events, _ = parse_events(LOG[:at] + noise + LOG[at + 10 :], 0, LATER)
    assert events[-50:] == EVENTS[-50:]
    assert all(apply_event(JOBS["idle"], event).id == JOBS["idle"].id for event in events[:40])


@pytest.mark.parametrize(
    "stamp", ["2026-01-02 05:04:05", "01/02 05:04:05", "2026-01-02T03:04:05.123Z"]
)
def test_forms_of_time_written_from_the_manual(stamp):
    text = ONE.replace(b"2026-01-02 03:04:05", stamp.encode())
    assert parse_events(text, 7200, 1767400000)[0][0].time == 1767323045


@pytest.mark.posix
async def test_a_log_is_followed_through_half_events_and_truncation(shell, tmp_path):
    path, logs = tmp_path / "it's a * log", EventLogs(shell)

    async def read_after(data, mode="ab"):
        with path.open(mode) as file:
            file.write(data)
        return len((await logs.read([str(path), str(tmp_path / "missing")])).events)

    assert await read_after(ONE * 2) == 2
    assert await read_after(b"") == 0
    assert await read_after(ONE[:-2]) == 0
    assert await read_after(ONE[-2:] + ONE) == 2
    assert await read_after(ONE, "wb") == 1
    assert shell.host.round_trips == 5


@pytest.mark.posix
async def test_many_logs_are_read_in_turn_and_a_large_one_from_its_end(shell, tmp_path):
    paths = [tmp_path / str(number) for number in range(210)]
    for path in paths:
        path.write_bytes(ONE)
    paths[0].write_bytes(ONE * 100_000)
    logs, seen = EventLogs(shell), []
    for _ in range(2):
        seen += [path for path, _ in (await logs.read(list(map(str, paths)))).events]
    assert set(seen) == set(map(str, paths)) and len(seen) < 3000


@pytest.mark.posix
async def test_a_log_in_another_format_asks_for_a_poll_when_it_grows(shell, tmp_path):
    path, logs = tmp_path / "xml", EventLogs(shell)
    asked = []
    for count in (1, 1, 2, 2):
        path.write_bytes(b"<c>\n</c>\n" * count)
        asked.append((await logs.read([str(path)])).unreadable)
    assert asked == [False, False, True, False]


@pytest.mark.posix
async def test_a_poll_does_not_revive_a_job_that_the_log_has_ended(shell, tmp_path):
    (tmp_path / "log").write_bytes(LOG)
    ended, watcher = JOBS["exit3"], Watcher(shell, Dags(shell))
    running = replace(
        waiting_like(ended, ended.id),
        state=State.RUNNING,
        submitted=0,
        event_log=str(tmp_path / "log"),
    )
    (news,) = (await watcher.watch([running])).jobs
    assert news.state is State.FAILED
    assert watcher.stopped_since([running], news.ended)[0].exit_code == 3
