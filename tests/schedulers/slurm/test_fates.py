"""What a cancel or a restart is said to do to dependants. tests/cli/test_chains.py has Slurm."""

import pytest

from jobdash.model.chains import Fate
from jobdash.model.tag import Tag
from jobdash.schedulers.slurm.dependencies import ids_in
from jobdash.schedulers.slurm.fates import after_cancel, after_restart
from tests.records import job, waiting

ARRAY = [job("1_0", "completed"), job("1_1"), waiting("1", range(2, 5))]
TASK_1, TASK_3 = job("1_1"), job("1_3", "pending")
OTHER = job("2")
RUN = {"tag": Tag(run="eval"), "group": "eval"}


def waiter(id, dependency, **more):
    dependency = dependency.replace("()", "(unfulfilled)")
    after = ids_in(dependency, None)
    return job(id, "pending", after=after, extra={"dependency": dependency}, **more)


def ids(fates):
    return {fate: [each.id for each in jobs] for fate, jobs in fates.items()}


@pytest.mark.parametrize(
    ("dependency", "cancelled", "fate", "fate_of_a_run"),
    [
        ("afterok:2()", [OTHER], Fate.STRANDED, Fate.STRANDED),
        ("afterok:1_*()", [TASK_1], Fate.STRANDED, Fate.GOES_ON),
        ("afterok:1_*()", ARRAY[1:], Fate.STRANDED, Fate.STARTS),
        ("afterok:1_1()", [TASK_3], None, None),
        ("afterok:1_3()", [TASK_3], Fate.MAY_START, Fate.STARTS),
        ("afterany:1_*()", [TASK_1], Fate.GOES_ON, Fate.GOES_ON),
        ("afternotok:2()", [OTHER], Fate.STARTS, Fate.STARTS),
        ("afterany:2(),afterok:1_*()", [OTHER], Fate.GOES_ON, Fate.GOES_ON),
        ("afterok:2()?afterok:1_*()", [OTHER], Fate.GOES_ON, Fate.GOES_ON),
        ("afterok:2()?afterok:7(failed)", [OTHER], Fate.STRANDED, Fate.STRANDED),
    ],
)
def test_the_fate_of_a_dependant(dependency, cancelled, fate, fate_of_a_run):
    for more, expected in (({}, fate), (RUN, fate_of_a_run)):
        fates = after_cancel(cancelled, [*ARRAY, OTHER, waiter("9", dependency, **more)])
        assert ids(fates) == ({expected: ["9"]} if expected else {})


def test_a_run_is_stranded_with_all_that_it_waits_for_and_so_is_what_comes_after():
    known = [*ARRAY[1:], waiter("8", "afterok:1_*()", **RUN), waiter("9", "afterany:8()")]
    assert ids(after_cancel(ARRAY[1:], known)) == {Fate.STRANDED: ["8", "9"]}
    assert after_cancel(known, known) == {}


def test_under_aftercorr_only_the_matching_tasks_are_stranded():
    extra = {"dependency": "aftercorr:1_*(unfulfilled)"}
    paired = waiting("9", range(1, 5), after=("1",), extra=extra)
    assert ids(after_cancel([TASK_1, TASK_3], [*ARRAY, paired])) == {Fate.STRANDED: ["9_[1,3]"]}


def test_a_restart_frees_a_dependant_only_with_all_the_failures():
    failed = [job("1_0", "failed"), job("1_1", "failed")]
    known = [*failed, waiter("8", "afterok:1_*(failed)"), waiter("9", "afterok:8()")]
    assert ids(after_restart(failed, known)) == {Fate.FOLLOWS: ["8", "9"]}
    assert ids(after_restart(failed[:1], known)) == {Fate.STAYS_BLOCKED: ["8", "9"]}


def test_a_run_is_stranded_by_a_cancel_of_the_whole_or_among_too_many_tasks():
    run = waiter("8", "afterok:1_*()", **RUN)
    assert ids(after_cancel(ARRAY[1:], [*ARRAY, run], whole={"1"})) == {Fate.STRANDED: ["8"]}
    large = [TASK_1, waiting("1", range(2, 10_000)), run]
    assert ids(after_cancel([TASK_1], large)) == {Fate.STRANDED: ["8"]}
