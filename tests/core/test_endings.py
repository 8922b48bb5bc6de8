import shlex

from jobdash.model.job import Cause, Selection
from jobdash.monitor.endings import Endings
from jobdash.monitor.hook import run_on_finish
from tests.core.records import job


def refs(endings, *jobs):
    return [each.ref for each in endings.update(jobs, now=100)]


def test_a_group_is_told_of_once_and_nothing_from_before_the_start():
    endings, old = Endings("hpc"), job("5", "failed", ended=50)
    first, second = job("7_1", "failed", ended=101), job("7_2", "completed", ended=102)
    assert refs(endings, old, job("7_1"), job("7_2")) == []
    assert refs(endings, old, first, job("7_2")) == []
    assert refs(endings, old, first, second) == ["hpc:7"]
    assert refs(endings, old, first, second, job("4", "completed", ended=10)) == []


def test_a_job_that_came_and_went_between_polls_is_told_of():
    endings = Endings("hpc")
    refs(endings)
    assert refs(endings, job("8", "completed", ended=110)) == ["hpc:8"]


def test_a_vanished_job_has_not_ended_but_one_held_by_a_failure_has():
    endings = Endings("hpc")
    refs(endings, job("8"), job("9"))
    assert refs(endings, job("8").gone(101), job("9", "held", cause=Cause.TIMEOUT)) == ["hpc:9"]


async def test_the_hook_gets_the_facts_as_text(tmp_path):
    ended = job("7", "failed", name="$(touch pwned); x", cause=Cause.EXIT_CODE, exit_code=3)
    out = tmp_path / "out"
    command = 'echo "$JOBDASH_REF $JOBDASH_STATE $JOBDASH_EXIT_CODE $JOBDASH_NAME"'
    selection = Selection("hpc", "7", (ended,))
    assert await run_on_finish(f"{command} >{shlex.quote(str(out))}", selection) is None
    assert out.read_text() == "hpc:7 failed 3 $(touch pwned); x\n"
    assert "oops" in await run_on_finish("echo oops >&2; exit 1", selection)
