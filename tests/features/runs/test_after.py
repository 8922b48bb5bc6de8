"""`--after`, `--in` and `edit --after`. Jobs wait in the partition `parked` until let go."""

import json

import pytest

import jobdash as api
from tests.features.runs.places import cli
from tests.features.runs.test_sending import small_arrays
from tests.support import until

PARKED = ("--partition=parked", "--mem=50M")
# Each input leaves a file, and fails while there is one called `bad-INPUT`.
STEP = ("--", "sh", "-c", "test ! -e ~/bad-$0 && touch done-$0", "{}")
pytestmark = pytest.mark.filterwarnings("ignore:jobdash. The job may not start")


def shown(id):
    return json.loads(cli("show", f"c:{id}", "--json").stdout)


def evaluate(place, *flags, name="evaluate", status=0):
    return place.submit(
        "--mem=50M", *flags, "--", "sh", "-c", "echo done-*", name=name, status=status
    )


def let_go(id):
    cli("edit", f"c:{id}", "--partition=batch")


def until_stranded(place, name):
    until(lambda: "NeverSatisfied" in place.account.sh(f"squeue --me -h -n {name} -o %r"))


def batch_of(place, name):
    return place.account.sh(f"squeue --me -h -n {name} -o %F").split()[0]


def output(name):
    cli("wait", f"c:{name}")
    return cli("logs", f"c:{name}").stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["trixie", pytest.param("bookworm", marks=pytest.mark.long)])
def test_it_outlives_cancelled_tasks_and_follows_a_restart(remote, suite):
    place = remote("slurm", suite)
    place.path("bad-3").touch()
    place.map(*PARKED, "--range=1:4", *STEP, name="sweep")
    evaluate(place, "--after=c:sweep", "--in=c:sweep")
    array = batch_of(place, "sweep")
    assert "Would still start" in cli("cancel", f"c:{array}_1", "--yes").stderr
    let_go("sweep")
    cli("wait", "c:sweep", status=1)
    until_stranded(place, "evaluate")
    assert (
        "failed, so a job after it" in evaluate(place, "--after=sweep", name="x", status=2).stderr
    )

    place.path("bad-3").unlink()
    assert "new attempt: c:evaluate" in cli("restart", "c:sweep", "--yes").output
    assert output("evaluate") == "done-1 done-3 done-4"
    evaluate(place, "--after=c:sweep", "--in=c:sweep", name="later")
    assert output("later") == "done-1 done-3 done-4"


@pytest.mark.long
def test_tasks_cancelled_behind_its_back_are_mended_as_why_says(remote):
    place = remote("slurm")
    place.map(
        "--mem=50M", "--range=1:2", "--", "sh", "-c", "test {} = 1 || sleep 600", name="sweep"
    )
    evaluate(place, "--after=c:sweep")
    array = batch_of(place, "sweep")
    until(lambda: place.account.sh("squeue --me -h -n sweep -o %K,%T") == "1,RUNNING")
    place.account.sh(f"scancel {array}_1")
    until_stranded(place, "evaluate")
    assert "jobdash edit c:evaluate --after c:sweep" in cli("why", "c:evaluate").stdout
    cli("edit", "c:evaluate", "--after=c:sweep")
    cli("wait", "c:evaluate")


def test_a_restart_or_a_rerun_of_the_dependant_waits_again(remote):
    place = remote("slurm")
    train = place.account.sbatch("true", "-pparked")
    evaluate(place, f"--after={train}")
    cli("cancel", "c:evaluate", "--yes")
    assert f"It starts after c:{train}." in cli("restart", "c:evaluate", "--yes").output
    assert shown("evaluate")["after"] == [f"c:{train}"]
    cli("rerun", "c:evaluate", "--yes")
    assert shown("evaluate-2")["after"] == [f"c:{train}"]

    cli("cancel", f"c:{train}", "c:evaluate", "--yes")
    assert "which has not succeeded" in cli("restart", "c:evaluate", "--yes", status=1).output
    assert shown("evaluate")["state"] == "cancelled"
    cli("restart", f"c:{train}", "--yes")
    cli("restart", "c:evaluate", "--yes")
    assert shown("evaluate")["after"] == shown("evaluate-2")["after"] == [shown(train)["ref"]]


def test_edit_replaces_and_lifts_the_wait_but_makes_no_circle(remote):
    place = remote("slurm")
    first, second = (place.account.sbatch("true", "-pparked", f"-J{n}", name=n) for n in "ab")
    with api.connect() as cluster:
        run = cluster.submit(["true"], after=first, partition="parked", name="r")
        run.edit(after=[job for job in cluster.jobs() if job.id == second])
        assert run.jobs()[0].after == (f"c:{second}",)
        assert json.loads((place.folder() / "manifest.json").read_text())["after"] == [second]
    assert f"after c:{first}" in cli("edit", second, "--after", first).stdout
    for ref in ("c:r", first):
        assert "circle" in cli("edit", first, "--after", ref, "--time=9m", status=2).stderr
    assert "circle" in cli("edit", first, "--after=c:r", "--dry-run", status=2).stderr
    assert shown(first)["after"] == []
    assert shown(first)["time_limit_seconds"] != 540
    cli("edit", "c:r", "--after=none")
    assert shown("r")["after"] == []


def test_an_edit_keeps_the_order_of_a_large_runs_arrays(remote, configure):
    place = remote("slurm")
    small_arrays(place, configure, 2)
    other = place.account.sbatch("true", "-pparked")
    place.map(*PARKED, "--range=1:4", "--max-running=2", *STEP)
    cli("edit", "c:r", f"--after={other}")
    waits = sorted(place.account.sh("squeue --me -h -n r -o %E").split(), key=len)
    assert [(f"afterok:{other}" in each, "afterany" in each) for each in waits] == [
        (True, False),
        (True, True),
    ]


def test_it_waits_for_a_whole_loop(remote):
    place = remote("slurm")
    place.account.write("fit.sh", "#!/bin/sh\n")
    ids = place.account.sh("for n in 1 2 3; do sbatch --parsable -pparked fit.sh $n; done").split()
    evaluate(place, f"--after=c:@{ids[0]}")
    assert sorted(shown("evaluate")["after"]) == [f"c:{id}" for id in ids]
    assert "after the whole loop" in cli("cancel", ids[1], "--yes").stderr
    assert sorted(shown("evaluate")["after"]) == [f"c:{ids[0]}", f"c:{ids[2]}"]


def test_a_sweep_that_is_given_up_starts_nothing(remote):
    place = remote("slurm")
    for name in (names := ("begun", "thinned", "eroded")):
        place.map(*PARKED, "--range=1:4", *STEP, name=name)
        evaluate(place, f"--after=c:{name}", name=f"after-{name}")
    first = f"{batch_of(place, 'begun')}_0"
    let_go(first)
    cli("wait", first)
    cli("cancel", f"{batch_of(place, 'thinned')}_1", "--yes")
    said = cli("cancel", "c:begun", "c:thinned", "--yes").stderr
    assert "never start: c:after-begun, c:after-thinned" in said
    array = batch_of(place, "eroded")
    for task in range(4):
        cli("cancel", f"{array}_{task}", "--yes")
    for name in names:
        until_stranded(place, f"after-{name}")
    assert "needs begun, which did not succeed" in cli("ls").stdout


@pytest.mark.long
def test_a_wait_with_retries_sees_a_chain_through(remote):
    place = remote("slurm")
    place.submit(*PARKED, "--", "sh", "-c", "test -e x || { touch x; exit 1; }", name="flaky")
    evaluate(place, "--after=c:flaky")
    let_go("flaky")
    until_stranded(place, "evaluate")
    assert "c:evaluate: completed" in cli("wait", "flaky", "evaluate", "--retries=1").stderr


@pytest.mark.long
def test_a_restart_frees_a_job_whose_other_prerequisites_are_forgotten(remote):
    account = remote("slurm").account
    flaky = account.sbatch("test -e mended", "-pparked", name="flaky.sh")
    other = account.sbatch("true", "-pparked", name="other.sh")
    last = account.sbatch("true", f"-dafterok:{flaky}:{other}", name="last.sh")
    let_go(flaky)
    until(lambda: "NeverSatisfied" in account.sh(f"squeue -h -j {last} -o %r"))
    let_go(other)
    until(lambda: other not in account.sh("squeue --me -h -t all -o %i"))
    account.sh("touch mended")
    assert "could not" not in cli("restart", flaky, "--yes").output
    cli("wait", last)


def test_the_run_that_another_takes_its_environment_from_is_not_cleaned(remote):
    place = remote("slurm")
    place.submit("--workdir=elsewhere", "--mem=50M", "--wait", "--", "true", name="train")
    evaluate(place, "--in=c:train", "--partition=parked")
    assert "in use by c:evaluate" in cli("clean", "c:train", "--yes", status=None).output
    place.account.sh("rm -r .jobdash/runs/train")
    let_go("evaluate")
    cli("wait", "c:evaluate", status=1)
    assert "which had its environment, was deleted" in cli("why", "c:evaluate").stdout


@pytest.mark.long_for("htcondor")
@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_in_has_the_other_runs_code_and_variables_as_they_were_sent(remote, here, kind):
    remote(kind)
    (here / "jobdash.toml").write_text("")
    (here / "model.py").write_text("import os; print('sent', os.getenv('SEED'), os.listdir('out'))")
    train = ("--", "sh", "-c", "mkdir out; touch out/weights")
    cli("run", "-cc", "--name=train", "--env=SEED=7", "--mem=50M", *train)
    (here / "model.py").write_text("print('edited')")
    done = cli(
        "run", "--in=c:train", "--after=c:train", "--mem=50M", "--", "python3", "-m", "model"
    )
    assert "sent 7 ['weights']" in done.stdout


def test_bad_refs_are_refused_before_anything_is_sent(remote, configure):
    place = remote("slurm")
    configure(c=place.settings, other=place.account.settings("htcondor"))
    gone = place.account.sbatch("true", "-pparked")
    place.account.sh(f"scancel {gone}")
    waiting = place.account.sbatch("true", "-pparked")
    for flags, said in {
        "--after=other:1": "another cluster's jobs",
        "--in=other:1": "another cluster's jobs",
        f"--after={gone}": "was cancelled",
        f"--after={waiting} --option=--dependency=singleton": "cannot go with",
        f"--in={waiting} --workdir=x": "Leave out --project and --workdir",
    }.items():
        assert said in evaluate(place, *flags.split(), status=2).stderr
    assert "No job or run nothing" in evaluate(place, "--after=nothing", status=1).stderr
    assert not place.folder("evaluate").exists()


def test_a_scheduler_without_dependencies_says_so(local):
    place = local()
    place.submit("--", "sleep", "600", name="train")
    try:
        assert "cannot make one job wait" in evaluate(place, "--after=train", status=2).stderr
    finally:
        cli("cancel", "c:train", "--yes")
