"""Edit here, run there, see why it failed, run the fix: on each scheduler, with real tools."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import jobdash
from jobdash.transport.host import Host
from tests.features.project.conftest import commit, files_in
from tests.features.project.packages import FROM_WHEELS, make_conda_channel, make_wheel, write_files
from tests.features.runs.places import cli
from tests.support import until

TRAIN = """\
import pathlib, sys
import dep
checkpoint = pathlib.Path("out/epoch")
checkpoint.parent.mkdir(exist_ok=True)
start = int(checkpoint.read_text()) if checkpoint.exists() else 0
print("dep", dep.VERSION, "data", open("data/set.txt").read(), *sys.argv[1:])
for epoch in range(start + 1, 5):
    if epoch == 3:
        {}["val"]
    print("epoch", epoch)
    checkpoint.write_text(str(epoch))
"""
SETTINGS = 'shared = ["data"]\nmem = "200M"\n'


def make_project(folder, tool="uv"):
    files = {".gitignore": "data/\n", "data/set.txt": "abc", "jobdash.toml": SETTINGS}
    files |= {"src/mlp/__init__.py": "", "src/mlp/train.py": TRAIN}
    if tool == "uv":
        make_wheel(folder / "wheels")
        table = '[project]\nname = "mlp"\nversion = "0.1"\ndependencies = ["dep"]\n'
        files["pyproject.toml"] = table + FROM_WHEELS
    else:
        files["environment.yml"] = make_conda_channel(folder / "channel")
    return commit(folder, files)


def mend(folder):
    (folder / "src/mlp/train.py").write_text(TRAIN.replace('{}["val"]', "pass"))


def shown(ref):
    return json.loads(cli("show", ref, "--json").stdout)


@pytest.mark.parametrize("tool", ["uv", "micromamba"])
@pytest.mark.parametrize("kind", ["local", "slurm", "htcondor"])
@pytest.mark.long_for("local-micromamba", "htcondor-uv", "slurm-micromamba")
def test_a_fresh_project_trains_fails_and_resumes_with_the_fix(place_with, here, kind, tool):
    place, head = place_with(kind, tool), make_project(here, tool)
    first = cli("run", "--", "python", "-m", "mlp.train", "--lr", "0.1", status=1)
    assert first.stdout == "dep 1.0 data abc --lr 0.1\nepoch 1\nepoch 2\n"
    assert f"at {head[:7]}." in first.stderr and "Environment: built in" in first.stderr
    *_, outcome, remedy = first.stderr.splitlines()
    assert "Traceback" in first.stderr and outcome.startswith("c:mlp.train-1 failed")
    assert outcome.endswith("KeyError: 'val'")
    assert remedy.endswith("jobdash restart c:mlp.train-1 --edited")
    before = shown("c:mlp.train-1")
    assert before["command"] == ["python", "-m", "mlp.train", "--lr", "0.1"]
    assert (before["code"], before["exit_code"]) == ({"commit": head, "dirty": False}, 1)

    mend(here)
    plan = cli("restart", "c:mlp.train-1", "--dry-run")
    assert "yours have changed: src/mlp/train.py" in plan.stdout
    second = cli("restart", "c:mlp.train-1", "--edited", "--yes", "--follow")
    assert second.stdout == "dep 1.0 data abc --lr 0.1\nepoch 3\nepoch 4\n"
    assert "Environment: already built" in second.stderr
    assert shown("c:mlp.train-1")["code"] == {"commit": head, "dirty": True}
    assert len(list(place.path(".jobdash/environments").iterdir())) == 1

    cli("fetch", "c:mlp.train-1", "--to", here.parent / "got")
    assert {name for name in files_in(here.parent / "got") if "logs/" not in name} == {
        "work/out/epoch"
    }


def test_a_new_dependency_gets_a_new_environment_and_clean_takes_the_old(place_with, here):
    place = place_with("local")
    make_project(here)
    cli("run", "--", "python", "-c", "import other", status=1)
    write_files(
        here, {"pyproject.toml": (here / "pyproject.toml").read_text().replace('dep"', 'other"')}
    )
    failed = cli("restart", "c:python-1", "--edited", "--yes", status=1).stderr
    assert (
        "other" in failed
        and "Not restarted" in failed
        and place.counts("python-1") == {"failed": 1}
    )
    assert "other" in cli("run", "--", "true", status=1).stderr and set(place.runs()) == {
        "python-1"
    }

    make_wheel(here / "wheels", "other")
    assert "built anew" in cli("restart", "c:python-1", "--edited", "--yes", "-f").stderr
    environments = place.path(".jobdash/environments")
    assert len(list(environments.iterdir())) == 2
    assert "No run needs 1 environment" in cli("clean", "--yes").stdout
    assert len(list(environments.iterdir())) == 1
    cli("rerun", "c:python-1", "--follow")
    cli("clean", "--older-than=0", "--yes")
    assert not [
        name
        for name in files_in(place.path(".jobdash"))
        if name.startswith(("env", "snap", "runs"))
    ]
    assert cli("run", "--detach", "--", "python", "-V").stdout != "c:python-1\n"


@contextmanager
def following(*words):
    """Yield `jobdash run` as a process, and end it afterwards. Its job goes on."""
    command = [sys.executable, "-m", "jobdash", "run", *words]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def test_output_is_live_and_ctrl_c_leaves_the_job_running(local, here):
    place, gate = local(), here.parent / "go"
    wait = f"while not os.path.exists({str(gate)!r}): time.sleep(0.1)"
    write_files(here, {"wait.py": f"import os, time\nprint('first')\n{wait}"})
    try:
        with following("wait.py") as run:
            assert run.stdout.readline() == "first\n"
            run.send_signal(signal.SIGINT)
            assert "c:wait-1 goes on" in run.stderr.read() and run.wait() == 130
        assert place.counts("wait-1") == {"running": 1}
    finally:
        gate.touch()
    cli("wait", "c:wait-1")


def test_a_job_that_is_held_after_its_start_says_so(remote, here):
    remote("htcondor")
    with following("--", "sleep", "100") as run:
        assert any("is running" in line for line in run.stderr)
        cli("hold", "c:sleep-1", "--yes")
        assert "hold" in next(line for line in run.stderr if line.startswith("Waiting: "))


def test_an_edit_is_queued_in_two_round_trips_after_the_login(remote, here, monkeypatch):
    remote("slurm")
    write_files(here, {f"m{number}.py": f"x = {number}" for number in range(500)})
    cli("run", "--detach", "--", "true")
    write_files(here, {"m0.py": "edited"})
    scripts, run = [], Host.run

    async def noting(self, script, **options):
        scripts.append(script)
        return await run(self, script, **options)

    monkeypatch.setattr(Host, "run", noting)
    assert "Sent 1 of 500" in cli("run", "--detach", "--", "true").stderr
    assert ["sbatch --parsable" in each for each in scripts] == [False, True, False]


def test_a_waiting_job_says_why_and_never_sees_later_edits(remote, here):
    place = remote("slurm")
    write_files(
        here, {"jobdash.toml": 'shared = "data"', "data/a": "old data\n", "a": "old code\n"}
    )
    with following("--option=--begin=now+1hour", "--", "cat", "a", "data/a") as run:
        assert any(line.startswith("Waiting: ") for line in run.stderr)
    write_files(here, {"data/a": "new data\n", "a": "new code\n"})
    assert cli("run", "--", "cat", "a", "data/a").stdout == "new code\nnew data\n"
    place.account.sh(f"scontrol update JobId={shown('c:cat-1')['id']} StartTime=now")
    cli("wait", "c:cat-1")
    assert cli("logs", "c:cat-1").stdout == "old code\nold data\n"


@pytest.mark.parametrize("kind", ["scratch", "transfer"])
def test_a_checkpoint_survives_where_the_job_works_on_a_copy(local, remote, here, tmp_path, kind):
    place = remote(kind) if kind == "transfer" else local(node_temp_dir=str(tmp_path / "node"))
    commit(here, {"top.txt": "top\n", "sub/go.sh": "cat ../top.txt; echo one >saved; exit 1\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(here / "sub")
        assert cli("run", "go.sh", status=1).stdout == "top\n"
    write_files(here, {"sub/go.sh": "cat saved\n"})
    assert cli("restart", "c:go-1", "--edited", "-y", "-f").stdout == "one\n"
    assert files_in(place.folder("go-1") / "work") == {"top.txt", "sub/go.sh", "sub/saved"}


def test_shell_commands_in_a_job_get_its_environment(place_with, here):
    place = place_with("slurm")
    make_project(here)
    cli("run", "--detach", "--", "sleep", "300")
    until(lambda: place.counts("sleep-1") == {"running": 1})
    code = "import dep, mlp; print(dep.VERSION, mlp.__file__)"
    done = subprocess.run(
        [sys.executable, "-m", "jobdash", "exec", "c:sleep-1", "--", "python", "-c", code],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.stdout == f"1.0 {place.home}/.jobdash/runs/sleep-1/work/src/mlp/__init__.py\n"


def test_a_grid_runs_each_combination_and_one_task_runs_again_alone(local, here):
    place = local()
    write_files(here, {"fit.py": "import sys; print(*sys.argv[1:])"})
    done = cli("run", "--grid", "lr=0.1,1e-3", "--grid=seed=0,1", "fit.py", "--", "{lr}", "s{seed}")
    assert "lr=1e-3 seed=1| 1e-3 s1\n" in done.stdout
    assert place.results("fit-1") == ["0.1 s0", "0.1 s1", "1e-3 s0", "1e-3 s1"]
    write_files(here, {"fit.py": "import sys; print('new', *sys.argv[1:])"})
    task = shown("c:fit-1")["jobs"][2]["ref"]
    cli("rerun", task, "--edited", "--follow")
    assert place.results("fit-2") == ["new 1e-3 s0"]
    assert shown("c:fit-2")["label"] == "lr=1e-3 seed=0"
    assert "--grid" in cli("run", "--max-running=2", "fit.py", status=2).stderr


def test_functions_import_the_projects_package_from_the_runs_copy(place_with, here, monkeypatch):
    place = place_with("local")
    make_project(here)
    source = "def load(n, k=0):\n    import dep\n    return [n + k, dep.VERSION, __file__]\n"
    write_files(here, {"model.py": source})
    cli("map", "--project", "--range=1:1", "--grid=k=5", "--python=model.py:load", "--wait")
    assert place.results("load-1") == [[6, "1.0", str(place.folder("load-1") / "work/model.py")]]

    def where(n, k):
        return n * k, __import__("mlp").__file__

    with jobdash.connect() as cluster:
        run = cluster.map(where, [2], grid={"k": [3, 4]}, project=True, name="w")
        package = str(place.folder("w") / "work/src/mlp/__init__.py")
        assert run.results() == [(6, package), (8, package)]


def test_diff_shows_the_command_the_request_and_the_code(local, here):
    local()
    commit(here, {"a.py": "x = 1\ny = 2\n", "gone.txt": "bye\n"})
    cli("run", "-d", "--env=API_KEY=hunter2", "--env=LR=1", "--", "echo", "one")
    write_files(here, {"a.py": "x = 1\ny = 3\n", "new.bin": b"\0\1"})
    (here / "gone.txt").unlink()
    cli("run", "-d", "--mem=1G", "--env=API_KEY=hunter3", "--env=LR=2", "--", "echo", "two")
    text = cli("diff", "c:echo-1", "c:echo-2").stdout
    for part in (
        "- echo one\n+ echo two",
        "+ 1 GB",
        " + 3 edits",
        "LR\n- 1\n+ 2",
        "-y = 2\n+y = 3",
    ):
        assert part in text
    assert "gone.txt (removed)" in text and "new.bin (new, not shown)" in text
    assert "API_KEY" in text and "hunter" not in text
    assert "the same command" in cli("diff", "c:echo-1", shown("c:echo-1")["ref"]).stdout
