"""Ads, answers and analyses, as captured and as mangled."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobdash.errors import UnreachableError
from jobdash.model.actions import Result
from jobdash.model.job import Cause, State
from jobdash.model.spans import format_spans, indices_in, to_spans
from jobdash.model.tag import Tag
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import pool, ranges, reasons
from jobdash.schedulers.htcondor.ads import Ad, parse_ads
from jobdash.schedulers.htcondor.control import parse_answers
from jobdash.schedulers.htcondor.dag_nodes import Dags, manages_dag
from jobdash.schedulers.htcondor.details import declared_results
from jobdash.schedulers.htcondor.parse import ATTRIBUTES, job_from_ad
from tests.schedulers.htcondor.conftest import captured, captured_jobs

JOBS = captured_jobs()
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-5, 50),
    st.floats(),
    st.text(max_size=12),
    st.sampled_from(["/Expr(a + 1)/", "/usr/bin/condor_dagman", "7.0", [], {}]),
)


def job(**attributes):
    return job_from_ad("pool", Ad({"ClusterId": 9, "ProcId": 0} | attributes), queued=True)


def printed(ads):
    texts = (json.dumps(ad, indent=2, ensure_ascii=False) for ad in ads)
    return ("[\n" + "\n,\n".join(texts) + "\n]\n").encode() if ads else b""


@pytest.mark.parametrize(
    ("name", "state", "cause", "code", "summary"),
    [
        ("ok", State.COMPLETED, None, 0, None),
        ("lingering", State.COMPLETED, None, 0, None),
        ("exit3", State.FAILED, Cause.EXIT_CODE, 3, None),
        ("segv", State.FAILED, Cause.SIGNAL, None, None),
        ("running", State.RUNNING, None, None, None),
        ("idle", State.PENDING, None, None, None),
        ("cancelled", State.CANCELLED, None, None, None),
        ("expired", State.FAILED, Cause.TIMEOUT, None, "ran too long"),
        ("onhold", State.HELD, None, None, "submitted on hold"),
        ("memory", State.HELD, Cause.OUT_OF_MEMORY, None, "used 122 MB, asked for 64 MB"),
        ("noexec", State.HELD, Cause.OTHER, None, "cannot run the executable"),
        ("nofolder", State.HELD, Cause.OTHER, None, "cannot open its output file"),
        ("noinput", State.HELD, Cause.TRANSFER, None, "could not get its input files"),
        ("forgot", State.HELD, Cause.TRANSFER, None, "could not send its output back"),
        ("crashed", State.HELD, Cause.EXIT_CODE, 5, "exited with code 5"),
        ("exithold", State.HELD, Cause.EXIT_CODE, 4, "exited with code 4"),
    ],
)
def test_states_and_causes_are_true(name, state, cause, code, summary):
    found = JOBS[name]
    assert (found.state, found.cause, found.exit_code, found.summary) == (
        state,
        cause,
        code,
        summary,
    )


def test_a_node_that_its_failed_dag_removed_after_its_exit_keeps_that_exit():
    """Captured with the shadows slowed down, as on a busy access point."""
    ads = parse_ads(captured("removed-after-exit.json"))
    asked = [Ad({name: ad[name] for name in ATTRIBUTES if name in ad}) for ad in ads]
    nodes = [job_from_ad("pool", ad, queued=False) for ad in asked]
    assert {node.name: (node.state, node.exit_code) for node in nodes} == {
        "B": (State.FAILED, 1),
        "C": (State.COMPLETED, 0),
    }


def test_units_paths_and_groups():
    lone, node = JOBS["memory"], JOBS["B"]
    assert (lone.memory_bytes, lone.nodes, lone.group) == (64 * MIB, "login1", None)
    assert (lone.stdout, lone.stderr) == (f"{lone.workdir}/out.{lone.batch}", None)
    assert JOBS["factory"].group == JOBS["factory"].batch
    assert node.group == JOBS["d.dag"].batch and node.origin != JOBS["A"].origin
    assert node.memory_bytes == 128 * MIB, "its request is an expression, so what it got counts"
    assert JOBS["d.dag"].stdout.endswith("/d.dag.dagman.out")
    assert JOBS["segv"].signal == 11
    assert "\x1b[31m[b]\ufffdx" in JOBS


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "state", "cause"),
    [
        (34, 102, "", State.HELD, Cause.OUT_OF_MEMORY),
        (34, 104, "", State.HELD, Cause.OTHER),
        (26, 0, "Job exceeded its memory request", State.HELD, Cause.OUT_OF_MEMORY),
        (21, 0, "Job failed to complete: runtime over 72 h", State.HELD, Cause.TIMEOUT),
        (26, 0, "over its memory or its run time", State.HELD, Cause.OTHER),
        (16, 0, "Spooling input data files", State.PENDING, None),
        (999, 0, "something new", State.HELD, Cause.OTHER),
    ],
)
def test_holds_written_from_the_manual(code, subcode, reason, state, cause):
    held = reasons.held(JOBS["running"], code, subcode, reason)
    assert (held.state, held.cause) == (state, cause)


def test_leftovers_of_an_earlier_attempt_are_ignored():
    leftovers = {"ExitBySignal": True, "ExitSignal": 15, "JobCurrentStartDate": 5}
    running, idle = job(JobStatus=2, **leftovers), job(JobStatus=1, **leftovers)
    assert (running.state, running.signal, running.started) == (State.RUNNING, None, 5)
    assert (idle.state, idle.started) == (State.PENDING, None)


def test_what_is_not_understood_is_unknown():
    assert (job(JobStatus=42).state, job(JobStatus=42).native_state) == ("unknown", "JobStatus 42")
    assert job(JobStatus=4).state is State.UNKNOWN


def test_a_new_attempt_keeps_the_old_origin_group_and_index():
    task = job(JobdashTag=str(Tag(replaces="5")), JobdashIndex=17)
    assert (task.origin, task.group, task.index) == ("5.17", "5", 17)
    lone = job(JobdashTag=str(Tag(replaces="5.0")), JobdashIndex=0)
    assert (lone.origin, lone.group, lone.index) == ("5.0", None, None)
    tag = Tag(run="sweep", created=3, offset=100)
    assert job(ProcId=2, JobdashTag=str(tag)).origin == tag.run_origin(102)


@given(st.lists(st.dictionaries(st.text(max_size=5), st.text() | st.integers(), min_size=1)))
def test_any_text_survives_in_ads(ads):
    assert parse_ads(printed(ads)) == ads


@given(st.data())
def test_an_answer_cut_short_is_never_taken_for_a_shorter_queue(data):
    whole = captured("queue.json").rstrip()
    with pytest.raises(UnreachableError, match="cut short"):
        parse_ads(whole[: data.draw(st.integers(1, len(whole) - 1))])


@pytest.mark.parametrize("output", [b"Error: no schedd", b"hello\n[\n{\n}\n]", b"[\n{\n x\n}\n]"])
def test_nonsense_is_an_error(output):
    with pytest.raises(UnreachableError):
        parse_ads(output)


def test_both_forms_of_an_empty_answer():
    assert parse_ads(b"") == parse_ads(b"[\n]\n") == []


@given(st.dictionaries(st.sampled_from(ATTRIBUTES), VALUES, max_size=40), st.integers(0, 8))
def test_any_values_give_a_job_or_a_clear_error(attributes, status):
    with suppress(UnreachableError):
        found = job(**attributes | {"JobStatus": status})
        records = Dags(None).records(found, []) if manages_dag(found) else [found]
        assert all(each.count >= 0 for each in records)
        assert found.state is not State.COMPLETED or found.exit_code == 0


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(0, 62))
def test_a_factory_accounts_for_each_index_once(indices, made):
    tag, ordered = Tag(run="sweep"), sorted(indices)
    first = job(
        JobdashTag=str(tag),
        JobdashIndices=format_spans(to_spans(indices)),
        JobMaterializeNextProcId=made,
        TotalSubmitProcs=len(indices),
    )
    rest = ranges.factory_rest(first, made)
    assert sorted(indices_in(rest.spans) if rest else ()) == ordered[made:]
    if rest:
        last = ranges.part_of(rest, to_spans(ordered[-1:]))
        assert (last.id, last.origin) == (f"9.{len(indices) - 1}", tag.run_origin(ordered[-1]))


def test_a_dag_counts_its_nodes_ahead_of_dagman():
    dags, manager = Dags(None), JOBS["d.dag"]
    lagging = {"nodes_total": "3", "nodes_unsubmitted": "3", "nodes_counted_at": "0"}
    manager = replace(manager, extra={**manager.extra, **lagging})
    assert [each.count for each in dags.records(manager, [])] == [0, 3]
    for node in (JOBS["A"], JOBS["B"], replace(JOBS["B"], id="99999.0")):
        dags.note(node)
    assert [each.count for each in dags.records(manager, [])] == [0, 1]
    (left,) = dags.verdicts(replace(manager, state=State.FAILED))
    assert (left.count, left.cause, left.summary) == (1, Cause.DEPENDENCY, "never ran")


def test_each_id_has_its_own_answer():
    answers = parse_answers(captured("answers.txt").decode())
    assert {id: result for id, (result, _) in answers.items()} == {
        "999999.0": Result.SKIPPED,
        "999998": Result.SKIPPED,
        "52060.0": Result.DONE,
        "52061.0": Result.DONE,
        "52060": Result.DONE,
        "52059.0": Result.DONE,
    }
    assert parse_answers("Job 7.0 not held to be released")["7.0"][0] is Result.SKIPPED
    assert parse_answers("Job 7.0 already held")["7.0"][0] is Result.SKIPPED


@given(st.text(st.characters(exclude_characters="hrm")))
def test_words_that_were_never_seen_are_not_success(text):
    assert all(result is not Result.DONE for result, _ in parse_answers(f"Job 1.0 {text}").values())


def test_a_request_that_no_machine_can_meet_is_told_from_a_busy_pool():
    text = captured("analysis-too-large.txt").decode()
    never = pool.explain_idle(text, fits=False)
    assert (never.starts_by_itself, never.remedy) == (False, "edit")
    assert "No slot meets: TARGET.Memory >= RequestMemory" in never.evidence
    assert pool.explain_idle(text, fits=True).starts_by_itself


@given(st.integers(0, 1400), st.text(max_size=20))
def test_a_mangled_analysis_still_explains(at, noise):
    text = captured("analysis-too-large.txt").decode()
    assert pool.explain_idle(text[:at] + noise + text[at + 20 :], fits=False).meaning


def test_a_partitionable_slot_lists_what_is_free():
    slots = parse_ads(captured("slots.json"))
    busy = Ad(State="Claimed", Cpus=4, Memory=1000, TotalSlotCpus=4, TotalSlotMemory=1000)
    whole = pool.pool_capacity([*slots, busy])
    assert (whole.cpus, whole.free_cpus) == (28, slots[0]["Cpus"]) and whole.free_cpus < 24
    assert (whole.memory_bytes, whole.max_memory_bytes) == (9000 * MIB, 8000 * MIB)


@given(st.lists(st.dictionaries(st.sampled_from(pool.SLOT_ATTRIBUTES), VALUES), max_size=4))
def test_any_slots_give_a_pool(slots):
    assert pool.pool_capacity([Ad(slot) for slot in slots]).available == bool(slots)


def test_results_arrive_by_base_name_unless_remapped():
    ad = Ad(Iwd="/w", TransferOutput="a/b.txt, c,d", TransferOutputRemaps="c = out/c 1; d=s3://x")
    assert declared_results(ad) == ["/w/b.txt", "/w/out/c 1"]
