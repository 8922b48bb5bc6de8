"""Holds and requeues on the real pool: which are the end, and how long the job really ran."""

from dataclasses import replace

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.features.notify.job_events import JobEventFinder
from jobdash.features.usage.spending import read_spending
from jobdash.features.why.diagnosis import diagnose
from jobdash.model.job import Cause, State
from jobdash.model.tag import find_tag
from jobdash.schedulers.htcondor.events import apply_event, parse_events, requeue_cause
from jobdash.schedulers.htcondor.ranges import waiting_like
from jobdash.schedulers.htcondor.releases import _first_delay, pool_rules
from tests.schedulers.htcondor.conftest import once, settled
from tests.support import eventually

HOLD_FAILURES = "on_exit_hold = ExitCode =!= 0"
IN_AN_HOUR = "CurrentTime - EnteredCurrentStatus > 3600"


def all_held(jobs):
    return all(job.state is State.HELD for job in jobs)


def logged(account, job):
    """The events of this job."""
    events, _ = parse_events(account.sh("cat events.log").encode() + b"\n", 0, 4e9)
    return [event for event in events if event.id == job.id]


def replayed(job, events):
    """The job after each event, as its log alone tells."""
    states = [waiting_like(job, job.id)]
    for event in events:
        states.append(apply_event(states[-1], event))
    return states


async def test_time_on_hold_is_not_run_time(account, pool):
    id = account.condor_submit("sleep 1; exit 1", HOLD_FAILURES)
    held_a_while = "JobStatus == 5 && time() - EnteredCurrentStatus > 3"
    await eventually(lambda: account.sh(f"condor_q -af Cmd -constraint '{held_a_while}'"), every=1)
    account.sh(f"condor_rm {id}")
    [job] = (await once(pool, id, lambda jobs: not jobs[0].queued)).jobs
    ran = float(account.sh(f"condor_history {id} -af RemoteWallClockTime"))
    assert job.total_elapsed(0) == ran < job.ended - job.started - 2
    assert replayed(job, logged(account, job))[-1].elapsed(0) <= ran + 1
    assert (await read_spending(pool, 3600)).total.cpu == pytest.approx(ran / 3600)


async def test_a_hold_that_is_lifted_is_no_failure_in_the_log_or_the_queue(account, pool):
    body = "until [ -e gate ]; do sleep 0.2; done; [ -e second ] || { touch second; exit 1; }"
    release = "periodic_release = NumJobStarts < 3 && time() - EnteredCurrentStatus > 3"
    id = account.condor_submit(body, HOLD_FAILURES, release)
    queue = pool.context.scheduler.queue
    await once(pool, id, lambda jobs: jobs[0].state is State.RUNNING)
    running = await queue.current()
    await queue.watch(running)
    account.sh("touch gate")

    async def hold():
        news = await queue.watch(running)
        return news if news.jobs and all_held(news.jobs) else None

    news = await eventually(hold, every=0.2)
    assert news.worth_a_poll
    assert not JobEventFinder().find(news.jobs, 0, pool.now())
    [job] = (await pool.wait(id)).jobs
    assert (job.state, job.requeues) == (State.COMPLETED, 1)


async def test_only_a_rule_that_will_be_met_lifts_a_hold(account, pool):
    rule = f"periodic_release = ProcId != 1 && NumJobStarts < 2 && {IN_AN_HOUR}"
    id = account.condor_submit("exit 1", HOLD_FAILURES, rule, "requirements = ProcId < 2", count=3)
    account.sh(f"condor_hold {id}.2")
    jobs = (await once(pool, id, all_held)).jobs
    assert [job.releases_itself for job in jobs] == [True, False, False]
    assert [job.broken for job in jobs] == [False, True, False]
    assert (await diagnose(pool, await pool.select(f"{id}.0"))).starts_by_itself
    for never in (f"{id}.1", f"{id}.2"):
        assert (await diagnose(pool, await pool.wait(never))).starts_by_itself is False
    queue = pool.context.scheduler.queue
    await queue.current()
    before = queue.commands_run
    await queue.current()
    assert queue.commands_run == before + 1


async def test_the_pools_rules_lift_holds_too(account):
    """Only the client is given the rule, since the schedd is shared."""
    rule = f'regexp("OnExit", HoldReason) && ExitCode == 1 && {IN_AN_HOUR}'
    setup = f"export _CONDOR_SYSTEM_PERIODIC_RELEASE='{rule}'"
    id = account.condor_submit("exit $(($1 + 1))", HOLD_FAILURES, count=2)
    async with Fleet(Config(clusters={"pool": account.config("htcondor", setup=setup)})) as fleet:
        jobs = (await once(await fleet.cluster("pool"), id, all_held)).jobs
    assert [job.broken for job in jobs] == [False, True]


def test_only_the_listed_named_rules_count():
    values = {"": "false", "_NAMES": "a", "_A": "x > 1", "_B": "true"}
    dump = "".join(f"SYSTEM_PERIODIC_RELEASE{name} = {rule}\n" for name, rule in values.items())
    assert pool_rules(dump) == ["x > 1"]


def test_a_rule_that_was_long_met_in_vain_lifts_nothing():
    assert _first_delay([False, False, True, True]) == 0
    assert _first_delay([False, True, True, True]) is None


@pytest.mark.parametrize("limit", ["max_materialize", "max_idle"])
async def test_held_jobs_block_a_factory(account, pool, limit):
    id = account.condor_submit(
        "",
        f"{limit} = 2",
        "input = missing",
        "stream_input = true",
        "skip_filechecks = true",
        count=200,
    )
    selection = await pool.wait(id)
    [rest] = [job for job in selection.jobs if job.spans]
    assert (rest.state, rest.cause) == (State.PENDING, Cause.DEPENDENCY)
    assert f"({limit} = 2)" in rest.summary
    assert rest.max_running == (2 if limit == "max_materialize" else None)
    assert (await diagnose(pool, selection)).starts_by_itself is False


async def test_a_crash_is_no_transfer_failure(account, pool):
    body = "case $1 in 0) kill -SEGV $$;; 1) exit 3;; esac"
    lines = ("should_transfer_files = YES", "transfer_output_files = result")
    jobs = (await once(pool, account.condor_submit(body, *lines, count=3), settled)).jobs
    assert [(job.cause, job.signal, job.exit_code) for job in jobs] == [
        (Cause.SIGNAL, 11, None),
        (Cause.EXIT_CODE, None, 3),
        (Cause.TRANSFER, None, None),
    ]


async def test_a_policys_own_reason_is_shown(account, pool):
    lines = ("periodic_hold = true", 'periodic_hold_reason = "too cold"', "requirements = false")
    [job] = (await once(pool, account.condor_submit("", *lines), settled)).jobs
    assert job.summary == "held by its own policy: too cold"


async def test_pieces_add_up_and_the_last_one_times_out(account, pool):
    lines = (
        *("on_exit_remove = false", "on_exit_hold = NumShadowStarts >= 2"),
        *("on_exit_hold_subcode = 124", 'on_exit_hold_reason = "jobdash: no pieces are left"'),
    )
    [job] = (await once(pool, account.condor_submit("sleep 1; exit 85", *lines), settled)).jobs
    assert (job.cause, job.summary) == (Cause.TIMEOUT, "no pieces are left")
    assert job.earlier_seconds >= 1
    assert job.elapsed(0) >= 1
    events = logged(account, job)
    *before, last = replayed(job, events)
    assert not any(each.broken or not each.active for each in before)
    assert (last.cause, last.requeues) == (Cause.TIMEOUT, 1)
    assert last.earlier_seconds >= 1
    tag = find_tag("jobdash1:f71dfe9dafeb:run:train:1798921110:0")
    ours = replace(job, tag=replace(tag, continuations=1))
    [requeue] = [event for event in events if event.code == 4]
    assert requeue_cause(ours, requeue) == (None, "continues in a new piece")


async def test_each_job_of_a_submit_file_keeps_its_label(account, pool):
    tag = 'MY.JobdashTag = "jobdash1:f71dfe9dafeb:run:scan:1798921110:0"'
    arguments = "arguments = \"-x '-o ./ --year $(Process)'\""
    id = account.condor_submit("", tag, arguments, "hold = true", count=2)
    jobs = await pool.context.scheduler.queue.lookup([id])
    assert [job.label for job in jobs] == [f"-x '-o ./ --year {n}'" for n in (0, 1)]
    assert jobs[0].is_whole_run is False
