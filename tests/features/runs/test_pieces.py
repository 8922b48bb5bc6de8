"""`--continue` and `--signal`. An early signal makes a one-minute piece last only seconds."""

import json
from dataclasses import replace

import pytest

from jobdash.cluster.run_folders.manifest import Manifest
from jobdash.cluster.run_folders.pieces import _parse
from jobdash.features.why.report import build_report
from jobdash.model.job import Selection, State
from jobdash.model.resources import Usage
from jobdash.model.tag import Tag, find_tag
from tests.features.runs.places import cli
from tests.features.runs.test_sending import wrap
from tests.records import job
from tests.support import FIXTURES, until

# It needs PIECES pieces. Like most trainings, it saves at the signal and then exits with 0.
TRAIN = """
import os, pathlib, signal, sys, time

def train(pieces, ending="succeed"):
    saved = pathlib.Path(f"saved-{os.getenv('JOBDASH_TASK')}-{os.getenv('SLURM_PROCID', 0)}")
    piece = int(saved.read_text()) + 1 if saved.exists() else 1
    signalled = []
    signal.signal(signal.SIGUSR1, lambda *_: signalled.append(True))
    print("piece", piece)
    if piece == pieces and ending == "fail":
        sys.exit(3)
    while piece < pieces and not signalled:
        time.sleep(0.1)
    saved.write_text(str(piece))
    if ending == "fail":
        raise InterruptedError("saved")
    return piece

if __name__ == "__main__":
    train(int(sys.argv[1]), *sys.argv[2:])
"""
SCRIPT = "#!/bin/bash\ntrap : EXIT\npython3 train.py 3\necho trained\n"
UNAWARE = "echo piece $JOBDASH_PIECE; [ -e saved ] || { touch saved; sleep 600; }"


@pytest.fixture(autouse=True)
def program(here):
    (here / "train.py").write_text(TRAIN)
    (here / "train.sh").write_text(SCRIPT)


def submit(place, name, *words, times=3):
    flags = ("--time=1m", "--signal=USR1@54", "--mem=100M", "--upload=train.py")
    return place.submit(*flags, f"--continue={times}", *words, name=name)


def shown(name):
    return json.loads(cli("show", f"c:{name}", "--json").stdout)


def lines(name):
    return cli("logs", f"c:{name}").stdout.splitlines()


@pytest.mark.slow
def test_a_training_goes_on_and_is_evaluated_with_no_client(remote):
    place = remote("slurm")
    cli("news")
    assert "its own checkpoint" in submit(place, "train", "train.sh").stderr
    place.submit("--after=c:train", "--in=c:train", "--", "cat", "saved-0-0", name="evaluate")
    until(lambda: not place.account.sh("squeue --me -h"))

    until(
        lambda: (
            [job["state"] for job in json.loads(cli("ls", "--json").stdout)] == ["completed"] * 2
        )
    )
    assert lines("train") == ["piece 1", "piece 2", "piece 3", "trained"]
    assert lines("evaluate") == ["3"]
    news = [line for line in cli("news").stdout.splitlines() if "c:" in line]
    assert len(news) == 2
    runs = place.account.sh("sacct -D -X -n -o ElapsedRaw --name=train").split()
    [told] = (line for line in news if "in 3 pieces" in line)
    seconds = int(told.partition("completed after ")[2].partition("s")[0])
    assert seconds > max(map(int, runs))
    report = json.loads(cli("report", "c:train", "--json").stdout)
    assert report["wall_seconds"] >= report["all_runs_seconds"] - 1 >= seconds - 2


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["trixie", pytest.param("bookworm", marks=pytest.mark.long)])
def test_every_kind_of_work_goes_on_until_it_succeeds_fails_or_is_cancelled(remote, suite):
    place = remote("slurm", suite)
    submit(place, "unaware", "--", "sh", "-c", UNAWARE)
    submit(place, "ranks", "--ntasks=2", "--", "python3", "train.py", "2")
    submit(place, "fails", "--", "python3", "train.py", "2", "fail")
    stubborn = "trap 'touch signalled' USR1; while :; do sleep 1; done"
    submit(place, "cancelled", "--", "sh", "-c", stubborn)
    flags = ("--time=1m", "--signal=USR1@54", "--mem=100M", "--continue=3", "--per-job=2")
    place.map(*flags, "--range=1:3", "--python=train.py:train", name="map")

    until((place.folder("cancelled") / "work/signalled").exists)
    cli("cancel", "c:cancelled", "--yes")
    cli("wait", "c:unaware", "c:ranks", "c:map")
    assert lines("unaware") == ["piece 1", "piece 2"]
    assert lines("ranks") == ["piece 1", "piece 1", "piece 2", "piece 2"]
    assert place.results("map") == [1, 2, 3]
    assert not list(place.folder("map").glob("results/*.err"))
    cli("wait", "c:fails", status=1)
    assert lines("fails") == ["piece 1", "piece 2"]
    why = cli("why", "c:fails").stdout
    assert "exit code 3" in why.splitlines()[0] and "InterruptedError" not in why
    assert (shown("cancelled")["state"], shown("cancelled").get("requeues")) == ("cancelled", None)


@pytest.mark.long
def test_the_last_piece_on_slurm_ends_out_of_time_though_the_program_exits_with_0(remote):
    place = remote("slurm")
    submit(place, "r", "train.sh", times=1)
    cli("wait", "c:r", status=1)
    assert (shown("r")["cause"], lines("r")) == ("timeout", ["piece 1", "piece 2"])
    assert "new pieces: jobdash restart c:r\n" in cli("why", "c:r").stdout


@pytest.mark.long_for("htcondor")
@pytest.mark.parametrize("kind", ["htcondor", "transfer"])
def test_htcondor_goes_on_with_one_log_and_a_restart_gives_new_pieces(remote, kind):
    place = remote(kind)
    submit(place, "r", "train.sh")
    submit(place, "short", "train.sh", times=1)
    place.submit("--time=1m", "--continue=1", "--", "sh", "-c", "exit 211", name="fails")
    cli("wait", "c:r")
    assert lines("r") == ["piece 1", "piece 2", "piece 3", "trained"]
    cli("wait", "c:short", "c:fails", status=1)
    assert shown("short")["cause"] == "timeout"
    assert (shown("fails")["state"], shown("fails").get("requeues")) == ("failed", None)
    cli("restart", "c:short", "--yes")
    cli("wait", "c:short")
    assert lines("short")[-2:] == ["piece 3", "trained"]


# The shell has a trap, but none for the signal. The program saves only when it is stopped.
TIDY = """#!/bin/bash
trap 'echo tidied' EXIT
sh -c '[ -e saved ] && exit; trap "echo saved; touch saved; exit" TERM; while :; do sleep 1; done'
"""
# Its handler comes after the first ring. The second piece fails once, and needs its one retry.
LATE = """#!/bin/sh
[ -e saved ] || { sleep 9; trap 'touch saved; exit' USR1; while :; do sleep 1; done; }
[ -e failed ] || { touch failed; exit 1; }
echo "done in piece $JOBDASH_PIECE"
"""


@pytest.mark.long
def test_pieces_survive_late_handlers_tidy_scripts_and_a_busy_controller(remote, configure, here):
    place = remote("slurm")
    refuse_once = '[ "$1" = requeue ] && mkdir ~/refused-$2 2>/dev/null && exit 1; exec $real "$@"'
    wrap(place, configure, "scontrol", refuse_once)
    (here / "tidy.sh").write_text(TIDY)
    (here / "late.sh").write_text(LATE)
    submit(place, "tidy", "tidy.sh")
    flags = ("--time=1m", "--signal=USR1@54", "--mem=100M", "--continue=1", "--retries=1")
    place.map(*flags, "--range=1:1", "--upload=late.sh", "--", "sh", "late.sh", name="late")
    cli("wait", "c:tidy", "c:late")
    assert "saved" in lines("tidy") and "sending USR1" not in cli("logs", "tidy", "--stderr").stdout
    assert place.results("late") == ["done in piece 2"]
    assert len(list(place.path(".").glob("refused-*"))) == 2


def test_bad_input_is_refused_before_anything_is_sent(remote):
    place = remote("slurm")
    for flags, said in {
        "--continue=2": "needs a time limit",
        "--time=1h --continue=2 --signal=SIGKILL": "No program can catch",
        "--time=1h --signal=stop@60": "No program can catch",
        "--time=1h --signal=INT": "not a signal",
        "--time=1h --signal=USR1@soon": "whole number",
        "--time=1m --signal=USR1@60": "does not fit",
        "--time=1h --continue=2 --option=--no-requeue": "--no-requeue",
        "--time=1h --continue=2 --option=--signal=B:USR1@60": "sends the signal itself",
    }.items():
        assert said in place.submit(*flags.split(), "--", "true", status=2).stderr
    assert not place.folder().exists()


def test_the_plan_promises_matlab_no_signal(remote, here):
    (here / "train.m").write_text("disp(1)\n")
    planned = remote("slurm").submit("--time=1h", "--continue=2", "--dry-run", "train.m").output
    assert "MATLAB gets no signal" in planned and "If it handles" not in planned


def test_a_report_advises_no_less_memory_from_the_last_piece_alone():
    tag = Tag(run="r", continuations=3)
    done = job("7", state=State.COMPLETED, tag=tag, started=0, ended=9, memory_bytes=2**30)
    for requeues, advised in {0: 2**26, 2: 2**30}.items():
        selection = Selection("c", "7", (replace(done, requeues=requeues),))
        report = build_report(selection, {"7": Usage(peak_memory_bytes=2**20)}, 10)
        assert report.next_time.memory_bytes == advised


def test_the_stored_samples_open():
    folder = FIXTURES / "runs/format-2-pieces"
    train, later = (
        Manifest.from_json((folder / f"{n}.json").read_text()) for n in ("train", "evaluate")
    )
    assert (train.pieces.continuations, train.pieces.signal) == (3, "USR1")
    assert (later.after, later.launch.other_run) == (("long",), "/home/sample/.jobdash/runs/long")
    pieces = _parse((folder / "pieces.0").read_bytes())
    assert pieces == {"7300079": [(1798941074, 41), (1798941119, 41)]}


def test_a_tag_gains_its_pieces_at_the_end_where_an_older_release_ignores_them():
    plain = "jobdash1:f71dfe9dafeb:run:train:1798921110:0"
    for text, continuations in {plain: None, f"{plain}:more0": 0, f"{plain}:more6": 6}.items():
        assert (find_tag(text).continuations, str(find_tag(text))) == (continuations, text)


def test_a_cluster_with_no_time_limit_refuses_it(local):
    assert (
        "no time limit" in local().submit("--time=1h", "--continue=1", "--", "x", status=2).stderr
    )
