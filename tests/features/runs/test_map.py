"""What a map does is the same on every scheduler, so most of it is tried on plain processes."""

import json
import os
import shutil

import pytest

from tests.features.runs.places import cli
from tests.support import FIXTURES, until

AWKWARD = [
    "a b",
    'it\'s "quoted"',
    "$(touch pwned) `touch pwned` ; touch pwned",
    "$(Process) $$(Cpus) %j {} {x} \\ *",
    "two\nlines",
    "-n",
    "",
    "naïve 日本",
]
COUNTED = ("sh", "-c", 'echo "$1" >>"$CALLS"; [ "$1" != 1 ] || [ -e "$CALLS.ok" ]', "sh", "{}")


@pytest.mark.parametrize("kind", ["slurm", "transfer"])
def test_inputs_stay_text_and_files_travel_both_ways(remote, here, kind):
    place = remote(kind, remote_dir="~/odd 'dir' %j")
    (here / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in AWKWARD))
    (here / "my data").mkdir()
    (here / "my data" / "seed").write_text("sown")
    script = 'printf "<%s>" "$1" "$SECRET"; mkdir -p out; cp my*/seed "out/$JOBDASH_TASK"'
    place.map(
        *("--inputs=in.jsonl", "--per-job=4", "--upload=my data", "--env=SECRET=$x'y", "--wait"),
        *("--", "sh", "-c", script, "sh", "{}"),
    )
    assert place.results() == [f"<{each}><$x'y>" for each in AWKWARD]
    assert not list(place.path("").rglob("pwned"))
    cli("fetch", "c:r", "--to", "got")
    assert [path.read_text() for path in (here / "got").rglob("out/*")] == ["sown"] * len(AWKWARD)
    assert not [path for path in (here / "got").rglob("*") if path.name == "env.sh"]


def test_a_work_folder_gets_its_files_back_with_no_shared_file_system(remote, here):
    place = remote("transfer")
    (here / "seed").write_text("sown")
    place.map("--range=1:1", "--upload=seed", "--workdir=mine", "--wait", "--", "cp", "seed", "{}")
    assert place.path("mine/1").read_text() == "sown"
    cli("clean", "c:r", "--yes")
    assert sorted(os.listdir(place.path("mine"))) == ["1", "seed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--range=1:2 --python=f.py:sqare", "no function sqare. Did you mean 'square'?"),
        ("--range=1:2 --python=g.py:square", "Cannot read g.py"),
        ("--range=1:2 --python=f.py:add", "add(a, b) cannot take an input of 1 value"),
        ("--inputs=t.csv --python=f.py:add", "no column 'b'"),
        ("--inputs=t.csv -- echo {nme}", "no column 'nme' in t.csv. Did you mean 'name'?"),
        ("--inputs=t.csv -- echo {}", "could be any column"),
        ("--inputs=t.csv -- sh -c echo{name}", "would be read as shell code"),
        ("--inputs=t.csv --mem={name} -- echo", "The mem of input 0: 'x y' is not a size"),
        ("--range=1:2 --matlab=f.m --nargout=2", "only 1 output"),
        ("--range=1:2 --env=NOT_SET_HERE -- echo", "NOT_SET_HERE is not set"),
        ("--range=1:2 --upload=gone -- echo", "Cannot read gone"),
        ("--range=1:2 --name=../up -- echo", "cannot name a run"),
        ("--range=1:2 --name=17 -- echo", "cannot name a run"),
        ("--range=1:2", "Give one thing to run"),
    ],
)
def test_mistakes_are_caught_before_anything_is_sent(local, here, arguments, message):
    place = local()
    (here / "f.py").write_text("def square(x): pass\ndef add(a, b): pass\n")
    (here / "f.m").write_text("function y = f(x)\n")
    (here / "t.csv").write_text("name,a\nx y,1\n")
    assert message in place.map(*arguments.split(), status=2).stderr
    assert not place.path(".jobdash").exists()


def test_a_crash_costs_only_its_own_input_and_neighbouring_modules_travel(local, here):
    place = local()
    (here / "src").mkdir()
    (here / "src" / "twice.py").write_text("def twice(x): return (x, 2 * x)")
    (here / "src" / "f.py").write_text(
        "import os, twice\ndef f(x):\n  if x == 2: os._exit(0)\n  return twice.twice(6 // (x - 3))"
    )
    place.map("--range=1:4", "--per-job=4", "--python=src/f.py:f", "--wait", status=1)
    assert place.results() == [[-3, -6], None, None, [6, 12]]
    traceback = (place.folder() / "results" / "2.err").read_text()
    assert "twice.twice(6 // (x - 3))" in traceback and "ZeroDivisionError" in traceback


def test_stop_on_error_starts_nothing_more_and_a_restart_goes_on(local):
    place = local()
    place.map(
        "--range=0:3", "--max-running=1", "--stop-on-error", "--wait", "--", *COUNTED, status=1
    )
    assert place.calls() == {"0": 1, "1": 1}
    place.path("calls.ok").touch()
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert place.calls() == {"0": 1, "1": 2, "2": 1, "3": 1}


def test_retries_do_not_multiply_and_only_success_deletes_the_run(local):
    place = local()
    place.map(
        "--range=0:1", "--retries=2", "--delete-on-success", "--wait", "--", *COUNTED, status=1
    )
    assert place.calls() == {"0": 1, "1": 3}
    place.path("calls.ok").touch()
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert place.results() == ["", ""]
    assert not place.folder().exists()


def test_a_killed_input_is_retried_by_the_waiter_and_not_by_its_job_as_well(local):
    place = local()
    killed = 'echo {} >>"$CALLS"; kill -KILL $$'
    done = place.map("--range=1:1", "--retries=2", "--wait", "--", "sh", "-c", killed, status=1)
    assert place.calls() == {"1": 3}
    assert done.stderr.count("Restarted") == 2


def test_a_failed_collect_is_repaired_without_redoing_inputs(local):
    place = local()
    collect = 'echo collect >>"$CALLS"; [ -e "$CALLS.ok" ]'
    place.map("--range=2:5", "--collect", collect, "--wait", "--", *COUNTED, status=1)
    place.path("calls.ok").touch()
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert place.calls() == {"2": 1, "3": 1, "4": 1, "5": 1, "collect": 2}


def test_scratch_setup_and_search_paths(local, here, tmp_path):
    place = local(node_temp_dir=f"{tmp_path}/scratch/$HOME", job_setup="source ~/setup")
    (tmp_path / "home" / "setup").write_text("export GREETING=hello")
    (here / "bin").mkdir()
    (here / "bin" / "greet").write_text('#!/bin/sh\npwd; echo "$GREETING" >"made $1"')
    (here / "bin" / "greet").chmod(0o755)
    place.map("--range=1:1", "--upload=bin", "--path=bin", "--wait", "--", "greet")
    assert place.results()[0].startswith(f"{tmp_path}/scratch/")
    assert (place.folder() / "work" / "made 1").read_text() == "hello\n"
    assert not list((tmp_path / "scratch").rglob("jobdash.*"))


def test_debug_runs_here_in_order_and_submits_nothing(local, here, capfd):
    place = local()
    (here / "f.py").write_text("def f(x):\n  print('at', x)\n  return 2 // x")
    done = place.map("--range=-1:1", "--python=f.py:f", "--debug", status=1)
    printed = capfd.readouterr()
    assert printed.out.split() == ["at", "-1", "at", "0", "at", "1"]
    assert "ZeroDivisionError" in printed.err
    assert done.stdout.split() == ["-2", "2"] and "failed: 1." in done.stderr
    assert not place.path(".jobdash").exists()


def test_dry_run_and_read_only_change_nothing_and_show_no_secret(local):
    place = local()
    shown = place.map("--range=1:2", "--env=KEY=hunter2", "--dry-run", "-v", "--", "echo").stdout
    assert 'exec echo "${1}"' in shown and "KEY" in shown and "hunter2" not in shown
    assert "read-only" in cli("--read-only", "submit", "-cc", "--", "true", status=1).stderr
    assert not place.path(".jobdash").exists()


def test_clean_takes_only_finished_runs_and_only_what_is_ours(local, here):
    place = local()
    place.submit("--wait", "--", "touch", "mine", name="done")
    place.submit("--", "sh", "-c", "until [ -e go ]; do sleep 0.2; done", name="busy")
    clash = place.submit("--", "true", name="done", status=2).stderr
    assert "another name" in clash and "jobdash clean c:done" in clash
    (place.folder("done") / "notes.txt").touch()
    (place.folder("stranger") / "results").mkdir(parents=True)
    try:
        assert "No run ended" in cli("clean", "--yes").stderr
        assert "still has jobs" in cli("clean", "c:busy", "--yes", status=1).stderr
        assert "--yes" in cli("clean", "--older-than=0", status=2).stderr
        cli("--read-only", "clean", "--older-than=0", "--yes", status=1)
        cli("clean", "--older-than=0", "--dry-run")
        assert set(place.runs()) == {"done", "busy"}
        cli("clean", "--older-than=0", "--yes")
        assert set(place.runs()) == {"busy"}
    finally:
        (here / "go").touch()
    assert os.listdir(place.folder("done")) == ["notes.txt"]
    assert (here / "mine").exists() and (place.folder("stranger") / "results").exists()
    until(lambda: place.counts("busy") == {"completed": 1})


def test_octave_takes_several_arguments_and_outputs_and_waits_for_its_licence(remote, here):
    place = remote("slurm")
    (here / "t.csv").write_bytes("\ufeffTrial\r\nlabel;x\r\né'$(a);1,5\r\n".encode())
    (here / "f.m").write_text("function [y, s] = f(x, label)\n y = half(x); s = [label '!'];\nend")
    (here / "half.m").write_text("function y = half(x)\n y = [x x] / 2;\nend")
    # Octave has no licence server, so its `license` is shadowed by one that is busy once.
    (here / "lib").mkdir()
    (here / "lib" / "license.m").write_text(
        "function free = license(verb, name)\n persistent asked\n"
        " asked(end + 1) = 1; free = numel(asked) ~= 2;\nend"
    )
    place.map(
        *("--inputs=t.csv", "--matlab=f.m", "--nargout=2", "--license=Stats", "--wait"),
        *("--upload=lib", "--path=lib"),
    )
    assert place.results() == [[[0.75, 0.75], "é'$(a)!"]]
    assert "waiting for a licence for Stats" in cli("logs", "c:r").stdout
    load = "load('.jobdash/runs/r/results/0.mat'); disp(value{1}(2))"
    assert place.account.sh(f'octave-cli --no-history --eval "{load}"') == "0.7500"


def test_the_first_format_still_opens_and_a_newer_one_is_left_alone(remote):
    """The sample is a real run on Slurm, less `_code`, which only its own jobs read."""
    place = remote("slurm")
    shutil.copytree(FIXTURES / "runs" / "format-1", place.folder("sample"))
    assert place.results("sample") == [1, None, [3, 9]]
    assert place.counts("sample") == {"completed": 2, "failed": 1}

    manifest = place.folder("sample") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version":1', '"version":3'))
    assert "format 3" in cli("results", "c:sample", status=1).stderr
    assert "Upgrade jobdash" in cli("clean", "--older-than=0", "--yes").stderr
    assert manifest.exists()


def test_a_pattern_picks_among_a_runs_own_results(local, here):
    local()
    cli("map", "-c", "c", "--name=n", "--range=1:2", "--wait", "--", "echo")
    done = cli("fetch", "c:n", "--to=out", "--exclude=*", "--include=*.txt")
    assert sorted(path.name for path in (here / "out").rglob("*.*")) == ["0.txt", "1.txt"]
    assert "No file matches" not in done.stderr
