"""Large maps, lost answers, and picking a run up when only its folder is left."""

import json
import random
import shutil

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.cluster.run_folders.status import status_of_run
from jobdash.config.load import load_config
from jobdash.errors import OutcomeUnknownError
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import plan_restart
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.listing import listed_run, require_run
from jobdash.features.runs.request import Request
from jobdash.features.runs.results import read_values
from jobdash.features.runs.work.command_line import Command
from jobdash.model.job import State
from jobdash.options import Options, cache_dir, state_dir
from tests.features.runs.places import cli
from tests.support import until

PARKED = {"slurm": {"partition": "parked"}, "htcondor": {"options": ["requirements = false"]}}


def wrap(place, configure, program, body):
    """Put a wrapper in front of one of the scheduler's real commands, as sites do."""
    place.account.sh("mkdir -p bin")
    place.account.write(f"bin/{program}", f"#!/bin/sh\nreal=/usr/bin/{program}\n{body}\n")
    configure(c=place.settings | {"setup": "export PATH=$HOME/bin:$PATH"})


def small_arrays(place, configure, size):
    edit = f"sed 's/^MaxArraySize .*/MaxArraySize = {size}/'"
    wrap(place, configure, "scontrol", f'[ "$2" = config ] || exec $real "$@"; $real "$@" | {edit}')


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
async def test_ten_thousand_inputs_take_the_round_trips_of_ten(remote, configure, kind):
    place = remote(kind)
    if kind == "slurm":
        small_arrays(place, configure, 1001)
    trips = []
    for count in (10, 10_000):
        shutil.rmtree(cache_dir() / "sites", ignore_errors=True)
        async with Fleet(load_config(Options())) as fleet:
            cluster = await fleet.cluster("c")
            work = Command(["echo"], Inputs.from_range(f"1:{count}"))
            name = await submit_run(cluster, Request.of(work, max_running=5, **PARKED[kind]))
            run = await require_run(cluster, name)
            assert len(await read_values(cluster, run)) == count
            trips.append(cluster.context.shell.host.round_trips)
            assert (await listed_run(cluster, run)).status.counts() == {State.PENDING: count}
    assert trips[0] == trips[1]
    assert len(run.submits[0].batches) == (10 if kind == "slurm" else 1)


async def test_a_listing_looks_for_the_labels_of_a_plain_run_only_once(remote):
    remote("slurm")
    trips = []
    for is_first in (True, False):
        async with Fleet(load_config(Options())) as fleet:
            cluster = await fleet.cluster("c")
            if is_first:
                await submit_run(cluster, Request.of(Command(["true"]), **PARKED["slurm"]))
            assert len(await cluster.refresh()) == 1
            trips.append(cluster.context.shell.host.round_trips)
    assert trips[1] == 1  # The queue and the history travel together.


def test_split_arrays_keep_input_order_and_one_cap(remote, configure):
    place = remote("slurm")
    small_arrays(place, configure, 2)
    alone = "mkdir ~/busy && sleep 0.3 && rmdir ~/busy && echo {}"
    place.map("--range=1:5", "--max-running=1", "--wait", "--", "sh", "-c", alone)
    assert place.results() == list("12345")


@pytest.mark.parametrize(
    ("kind", "program", "after"),
    [
        ("slurm", "sbatch", "echo 'Socket timed out on send/recv operation' >&2; exit 1"),
        ("htcondor", "condor_submit", "exit 141"),
    ],
)
def test_a_submit_whose_answer_is_lost_runs_once(remote, configure, kind, program, after):
    place = remote(kind)
    wrap(place, configure, program, f'$real "$@" >/dev/null; {after}')
    place.map("--range=1:2", "--wait", "--", "sh", "-c", 'echo {} >>"$CALLS"')
    assert place.calls() == {"1": 1, "2": 1}


async def test_a_submit_that_never_arrived_keeps_its_folder_and_can_be_restarted(
    remote, configure, monkeypatch
):
    place = remote("slurm")
    wrap(place, configure, "sbatch", '[ -e ~/up ] && exec $real "$@"; exit 141')
    monkeypatch.setattr("jobdash.schedulers.submission._PAUSES_BEFORE_SEARCHES", (0,))
    async with Fleet(load_config(Options())) as fleet:
        cluster = await fleet.cluster("c")
        with pytest.raises(OutcomeUnknownError, match="Do not submit it again"):
            await submit_run(cluster, Request.of(Command(["echo", "hello"]), name="r"))
        status = await status_of_run(cluster.context, "r")
        assert [job.state for job in status.jobs] == [State.UNKNOWN]
        place.path("up").touch()
        monkeypatch.setattr("jobdash.cluster.run_folders.status._IN_FLIGHT_SECONDS", 0)
        await carry_out(cluster, await plan_restart(cluster, [await cluster.select("r")]))
        assert [job.state for job in (await cluster.wait("r")).jobs] == [State.COMPLETED]


@pytest.mark.slow
def test_another_machine_repairs_a_run_that_the_scheduler_has_forgotten(remote, configure):
    place = remote("slurm", "bookworm")
    wrap(place, configure, "sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    flaky = 'echo {} >>"$CALLS"; [ {} != 2 -o -e ~/ok ] && echo {} || ! echo error: no disk >&2'
    place.map("--range=1:3", "--", "sh", "-c", flaky)
    until(lambda: not place.account.sh("sleep 3; squeue --me -h -t all"), timeout=140)
    shutil.rmtree(state_dir(), ignore_errors=True)
    assert place.counts() == {"completed": 2, "failed": 1}
    assert "no disk" in cli("why", "c:r", status=None).stdout
    place.path("ok").touch()
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert json.loads(cli("results", "r", "--json").stdout) == list("123")
    assert place.calls() == {"1": 1, "2": 2, "3": 1}


def test_scattered_tasks_are_split_to_fit_in_sbatchs_option(remote, here):
    place = remote("slurm")
    sizes = random.Random(0).choices(["1M", "2M"], k=4000)
    (here / "t.csv").write_text("\n".join(["mem", *sizes]))
    place.map("--inputs=t.csv", "--mem={mem}", "--partition=parked", "--", "true")
    assert place.counts() == {"pending": 4000}
