from hypothesis import given
from hypothesis import strategies as st

from jobdash.model.chains import Chains, in_chain_order
from jobdash.model.job import Cause
from jobdash.model.tag import Tag
from tests.records import job, waiting

MESH = job("1", name="mesh")
SOLVE = waiting("2", range(1, 7), name="solve", after=("1",))
POST = job("3", "pending", name="post", after=("2",))
PLOT = job("4", "pending", name="plot", after=("2_5", "3"))
CHAINS = Chains([PLOT, POST, SOLVE, MESH, job("5", "cancelled", after=("1",))])


def test_dependants_are_found_through_others_and_through_a_task_in_a_range():
    assert CHAINS.dependants([MESH]) == [SOLVE, POST, PLOT]
    assert CHAINS.waiting_for([job("2_4", "pending")]) == [POST]
    assert CHAINS.awaited_by([PLOT]) == [SOLVE, POST]


def test_a_wait_is_told_by_name():
    assert CHAINS.describe_wait(PLOT) == "after solve, post"
    run = job("6_0", name="job.sh", group="fits", tag=Tag(run="fits"))
    namesake = job("7", "pending", name="mesh", after=("1", "6", "99"))
    doomed = job("8", "pending", after=("1",), cause=Cause.DEPENDENCY)
    chains = Chains([MESH, run, namesake, doomed])
    assert chains.describe_wait(namesake) == "after mesh (1), fits, 99"
    assert chains.describe_wait(doomed) is None


def test_a_dependant_moves_below_the_last_that_it_waits_for():
    assert in_chain_order("dcxbay", {"d": "cb", "c": "b", "y": "?"}) == [*"xbcday"]


@given(st.dictionaries(st.integers(0, 9), st.sets(st.integers(0, 12))), st.permutations(range(10)))
def test_no_row_is_lost_or_doubled_even_in_a_circle(awaits, keys):
    assert sorted(in_chain_order(keys, awaits)) == sorted(keys)


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    awaits = {n: [n - 1] for n in range(1, 5000)}
    assert in_chain_order(range(4999, -1, -1), awaits) == list(range(5000))
