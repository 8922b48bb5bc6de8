"""What the jobs show to have happened, and how it is worded."""

from dataclasses import replace

import pytest

from jobdash.features.notify.events import Ended, ending_notice
from jobdash.features.notify.job_events import JobEventFinder
from jobdash.features.notify.sender import compose
from jobdash.features.notify.wording import describe_events
from jobdash.features.why.error_lines import find_error
from jobdash.features.why.findings import Finding
from jobdash.model.event_kind import EventKind
from jobdash.model.job import Cause
from tests.records import job

NOW = 1000


def lines(*jobs, kinds=(), findings=None):
    found = JobEventFinder(kinds).find(jobs, since=100, now=NOW)
    return [each.text for each in describe_events(found, findings or {})]


def test_a_group_has_ended_when_its_last_task_has():
    first, old = job("7_1", "failed", ended=50, exit_code=3), job("5", "failed", ended=50)
    assert lines(old, first, job("7_2")) == ["hpc:7: hpc:7_1 failed, exit code 3; 1 still to end"]
    assert lines(old, first, job("7_2", "completed", ended=102)) == [
        "hpc:7: 1 exit code 3; 1 completed"
    ]


def test_later_failures_are_not_first_ones_until_the_group_is_restarted():
    def told(*jobs):
        return [(each.subject, each.stamp) for each in JobEventFinder().find(jobs, 100, NOW)]

    first, second = (job(f"7_{n}", "failed", started=n, ended=200 + n) for n in (11, 12))
    assert told(first, job("7_3")) == told(first, second, job("7_3")) == [("failing 7", 11)]
    restarted = job("7_11", submitted=300, started=301)
    assert told(restarted, second) == []
    failed_again = replace(first, submitted=300, started=301, ended=400)
    assert told(failed_again, second, job("7_3", submitted=300)) == [("failing 7", 301)]


def test_a_message_counts_the_causes():
    known = {"name": "sweep", "ended": 200}
    killed = [job(f"4711_{i}", "failed", cause=Cause.OUT_OF_MEMORY, **known) for i in range(41)]
    wrong = [job(f"4711_{i}", "failed", cause=Cause.EXIT_CODE, **known) for i in (41, 42)]
    found = {j.id: Finding(j, j.cause, find_error(f"ValueError: bad {j.index}")) for j in wrong}
    assert lines(*killed, *wrong, findings=found) == [
        "sweep (hpc:4711): 41 out of memory, 2 ValueError"
    ]


def test_a_job_that_vanished_is_told_of_once_the_history_has_had_its_chance():
    assert lines(job("8").gone(NOW - 10)) == []
    assert lines(job("8").gone(NOW - 400)) == ["hpc:8: left the queue with no record of its end"]


def test_a_job_that_can_never_start_says_why():
    stuck = job("9", "pending", cause=Cause.DEPENDENCY, name="eval")
    assert lines(stuck) == ["eval (hpc:9): can never start, dependency failed"]
    [ending] = JobEventFinder().find([stuck], 100, NOW)
    assert ending.kind is EventKind.FAILED
    notice = ending_notice(Ended([ending.selection], bell=False), {})
    assert notice == ("✗ hpc:9 eval: can never start, dependency failed", "error")


def test_the_notice_of_a_cancelled_job_does_not_say_why_it_had_waited():
    cancelled = job("9", "cancelled", name="eval", reason="Priority", ended=200)
    [ending] = JobEventFinder().find([cancelled], 100, NOW)
    assert ending_notice(Ended([ending.selection], bell=False), {}).text.endswith("eval: cancelled")


@pytest.mark.parametrize(
    ("kind", "record", "told"),
    [
        ("started", job("7", started=150), "started"),
        ("held", job("7", "held", summary="by an admin"), "held, by an admin"),
        ("preempted", job("7", "pending", requeues=1), "preempted or requeued, and is pending"),
    ],
)
def test_the_other_events_come_only_when_asked_for(kind, record, told):
    assert lines(record) == []
    assert lines(record, kinds=[EventKind(kind)]) == [f"hpc:7: {told}"]


def test_a_long_burst_keeps_its_failures_and_counts_the_rest():
    jobs = [job(str(n), "completed", ended=200) for n in range(1000)]
    found = JobEventFinder().find([*jobs, job("1000", "failed", ended=200)], 100, NOW)
    title, body = compose(describe_events(found, {}), 3500, str)
    shown = body.splitlines()
    assert (title, shown[0]) == ("jobdash: 1 failed, 1,000 completed", "hpc:1000: failed")
    assert shown[-1] == f"and {1002 - len(shown)} completed" and len(body) < 4000
