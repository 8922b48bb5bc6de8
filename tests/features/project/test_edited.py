"""`--edited`, and reruns, for each kind of run."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import jobdash
from tests.features.project.conftest import commit, files_in
from tests.features.project.packages import write_files
from tests.features.runs.places import cli
from tests.support import FIXTURES, until


def restart(*flags, name="r", **expected):
    return cli("restart", f"c:{name}", "--edited", "--yes", "--follow", *flags, **expected)


def test_what_the_job_wrote_stays_and_what_the_user_deleted_goes(local, here):
    place = local()
    go = "echo job | tee tracked both made >/dev/null; exit 1\n"
    write_files(here, {"go.sh": go, "tracked": "a\n", "both": "a\n", "old/stale.py": "", "ln": ""})
    cli("run", "--name=r", "go.sh", status=1)
    shutil.rmtree(here / "old")
    write_files(
        here, {"go.sh": "cat tracked both made; exit 1\n", "both": "mine\n", "made": "mine\n"}
    )
    done = restart(status=1)
    assert done.stdout == "job\nmine\njob\n" and "has written made, which yours" in done.stderr
    assert "has written made" in cli("restart", "c:r", "--edited", "--dry-run").stdout
    work = place.folder() / "work"
    [backup] = work.glob(".jobdash-kept/*/*")
    assert (backup.name, backup.read_text()) == ("both", "job\n") and not (work / "old").exists()


def test_edits_never_reach_through_what_the_job_made(local, here, tmp_path):
    place, outside = local(), write_files(tmp_path / "outside", {"conf": "theirs"})
    write_files(
        here, {"out/conf": "1", "go.sh": f"rm -r out; ln -s {outside} out; touch f; exit 1"}
    )
    cli("run", "--name=r", "go.sh", status=1)
    for name in ("out/conf", "f/new"):
        write_files(here, {name: "2", "go.sh": "echo new"})
        assert f"where {name} needs a folder" in restart(status=1).stderr
        shutil.rmtree(here / name.partition("/")[0])
    assert "exit 1" in (place.folder() / "work/go.sh").read_text()
    assert restart().stdout == "new\n" and (outside / "conf").read_text() == "theirs"


def test_a_rewritten_manifest_cannot_have_other_files_sent_unasked(local, here, tmp_path):
    place, private = local(), write_files(tmp_path, {"private": "x"}) / "private"
    write_files(here, {"a": ""})
    place.submit("--upload=a", "--wait", "--", "false", status=1)
    file = place.folder() / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["local"]["uploads"].append(str(private))
    file.write_text(json.dumps(manifest) + "\n")
    for verb in ("restart", "rerun"):
        said = cli(verb, "c:r", "--edited", "--yes", status=1).stderr
        assert f"would send a, {private}" in said and "--trust" in said
    assert not list(place.path(".jobdash").rglob("private"))


def test_no_job_starts_on_half_an_edit(local, here, monkeypatch):
    local()
    write_files(here, {"v": "1\n"})
    cli("run", "--name=r", "--", "sh", "-c", "cat v; exit 1", status=1)
    write_files(here, {"v": "2\n"})
    with monkeypatch.context() as patch:
        patch.setattr("jobdash.features.restart.replace_files.link_script", lambda run: "false")
        assert "Not restarted" in restart(status=1).stderr
    assert "only some of your edits" in cli("restart", "c:r", "-y", "-f", status=1).stderr
    write_files(here, {"v": "1\n"})
    assert restart(status=1).stdout == "1\n"


def test_a_run_bit_or_an_ignored_setting_is_an_edit(local, here):
    place = local()
    commit(here, {".gitignore": "jobdash.toml", "tool": "#!/bin/sh\necho ran\n"})
    place.submit("--upload=tool", "--wait", "--", "./tool", status=1)
    cli("run", "--name=p", "--", "printenv", "NEW", status=1)
    write_files(here, {"jobdash.toml": 'job_setup = "export NEW=yes"'})
    assert "the settings" in cli("restart", "c:p", "--dry-run").stdout
    assert restart(name="p").stdout == "yes\n"
    (here / "tool").chmod(0o755)
    assert "have changed" in cli("restart", "c:r", "--dry-run").stdout
    assert restart().stdout == "ran\n"


def test_a_folder_can_become_shared_and_back_without_touching_the_snapshot(local, here):
    place = local()
    write_files(here, {"data/a": "1\n", "jobdash.toml": ""})
    cli("run", "--name=r", "--", "sh", "-c", "cat data/a; exit 1", status=1)
    write_files(here, {"jobdash.toml": 'shared = ["data"]', "data/a": "2\n"})
    assert restart(status=1).stdout == "2\n"
    shared = (place.folder() / "work/data").resolve()
    write_files(here, {"jobdash.toml": "", "data/a": "3\n"})
    assert restart(status=1).stdout == "3\n" and (shared / "a").read_text() == "2\n"


@pytest.mark.parametrize("workdir", [False, True])
def test_a_script_and_its_uploads_are_sent_again(local, here, tmp_path, workdir):
    place = local()
    script = "cat src/a src/state; echo job >src/state; echo x >src/out; exit 1\n"
    write_files(here, {"e.sh": script, "src/a": "old\n", "src/state": "first\n", "src/gone": ""})
    work = tmp_path / "there" if workdir else place.folder() / "work"
    place.submit(
        "--upload=src", *([f"--workdir={work}"] if workdir else []), "--wait", "e.sh", status=1
    )
    assert "have not changed" in cli("restart", "c:r", "--edited", "--dry-run").stdout
    if not workdir:
        assert cli("rerun", "c:r", "--edited", "-f", status=1).stdout == "old\nfirst\n"
    (here / "src/gone").unlink()
    write_files(here, {"e.sh": "echo NEW; cat src/a src/state\n", "src/a": "new\n"})
    if not workdir:
        assert cli("rerun", "c:r", "--follow", status=1).stdout.startswith("old\n")
        assert cli("rerun", "c:r", "--edited", "--follow").stdout == "NEW\nnew\nfirst\n"
    assert restart().stdout == "NEW\nnew\njob\n"
    assert files_in(work) == {"src/a", "src/state", "src/out", *(["src/gone"] if workdir else [])}


def test_a_rerun_starts_without_what_the_old_job_wrote_among_the_uploads(local, here):
    place = local()
    write_files(here, {"src/a": ""})
    place.submit("--upload=src", "--wait", "--", "sh", "-c", "ls src; touch src/checkpoint")
    assert cli("rerun", "c:r", "--follow").stdout == "a\n" and "r-2" in place.runs()


def test_a_map_keeps_its_values_and_says_which_code_made_them(local, here):
    place = local()
    head = commit(
        here, {"m.py": "from h import g\ndef f(x): return g(x)", "h.py": "g = lambda x: 1 / x"}
    )
    place.map("--range=0:1", "--python=m.py:f", "--wait", status=1)
    write_files(here, {"h.py": "g = lambda x: 'new'"})
    with jobdash.connect() as cluster:
        assert cluster.run("r").restart(edited=True) == 1
        assert cluster.run("r").results() == ["new", 1]
    tasks = json.loads(cli("show", "c:r", "--json").stdout)["jobs"]
    codes = [json.loads(cli("show", job["ref"], "--json").stdout)["code"] for job in tasks]
    assert codes == [{"commit": head, "dirty": True}, {"commit": head, "dirty": False}]


def test_the_files_of_jobs_that_still_run_are_not_changed(local, here, tmp_path):
    place, gate = local(), tmp_path / "go"
    write_files(
        here,
        {"go.sh": f"[ $1 = 1 ] || exit 1\nuntil [ -e {gate} ]; do sleep 0.1; done; echo old\n"},
    )
    cli("run", "-d", "--name=r", "--grid=n=0,1", "go.sh")
    try:
        until(lambda: place.counts() == {"failed": 1, "running": 1})
        write_files(here, {"go.sh": "echo new\n"})
        assert "waiting or running" in restart(status=1).stderr
    finally:
        gate.touch()
    cli("wait", "c:r", status=1)
    assert restart().stdout == "n=0| new\n"


def test_edited_is_refused_where_it_cannot_be_honoured(remote, here, monkeypatch, tmp_path):
    place = remote("slurm")
    write_files(here, {"e.sh": "exit 1"})
    cli("run", "-d", "--name=project", "e.sh")
    place.submit("e.sh", name="script")
    place.submit("--", "false", name="command")
    with jobdash.connect() as cluster:
        cluster.submit(lambda: 1 / 0, name="function")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(here)
    reasons = {"command": "sent no files", "function": "session"}
    for name in ("project", "script", "command", "function"):
        cli("wait", f"c:{name}", status=1)
        for verb in ("restart", "rerun"):
            said = cli(verb, f"c:{name}", "--edited", "--yes", status=1).stderr
            assert reasons.get(name, "not on this machine") in said
    write_files(here, {"unrelated": ""})
    assert "not on this machine" in restart(name="project", status=1).stderr
    assert len(place.runs()) == 4
    cli("restart", "c:project", "--yes")


def test_edited_settings_and_directives_change_the_request_but_no_flag(remote, here):
    remote("slurm")
    tell = "echo $SLURM_MEM_PER_NODE $SLURM_CPUS_PER_TASK $SLURM_JOB_PARTITION; exit 1\n"
    write_files(here, {"jobdash.toml": 'mem = 100\ntime = 5\npartition = "short"', "go.sh": tell})
    assert cli("run", "--name=r", "--cpus=2", "go.sh", status=1).stdout == "100 2 short\n"
    settings = 'mem = 150\ntime = 5\ncpus = 3\npartition = "short"'
    write_files(here, {"jobdash.toml": settings, "go.sh": f"#SBATCH -p batch\n{tell}"})
    assert restart(status=1).stdout == "150 2 batch\n"
    assert cli("rerun", "c:r", "--follow", status=1).stdout == "150 2 batch\n"


def test_an_edited_script_is_checked_and_its_new_dependency_holds(remote, here):
    place = remote("slurm")
    write_files(here, {"go.sh": "exit 1\n"})
    cli("run", "--name=r", "go.sh", status=1)
    write_files(here, {"go.sh": "#SBATCH --mem=900G\ntrue\n"})
    assert "can never start" in restart(status=1).stderr
    assert (place.folder() / "work/go.sh").read_text() == "exit 1\n"
    held = place.account.sbatch("true", "--hold")
    write_files(here, {"go.sh": f"#SBATCH --dependency=afterok:{held}\n#SBTACH -t 1\ntrue\n"})
    for verb in ("rerun", "restart"):
        assert "SBTACH" in cli(verb, "c:r", "--edited", "--yes").stderr
    assert place.account.sh("squeue --me -h -o %E").count(f"afterok:{held}") == 2


def test_a_python_session_restarts_with_its_projects_edits_but_not_its_own(local, here):
    local()
    session = (
        "import jobdash, lib.model\n"
        "cluster = jobdash.connect()\n"
        "for name, f in (('imported', lib.model.f), ('inline', lambda x: lib.model.f(x))):\n"
        "    cluster.map(f, [0, 1], project=True, name=name).wait()\n"
    )
    write_files(
        here, {"lib/__init__.py": "", "lib/model.py": "def f(x): return 1 // x", "go.py": session}
    )
    commit(here, {".gitignore": "local.py\n", "lib/local.py": ""})
    subprocess.run([sys.executable, "go.py"], check=True)
    write_files(here, {"lib/model.py": "def f(x): return 'new'"})
    with jobdash.connect() as cluster:
        cli("rerun", "c:inline", "--edited")
        assert cluster.run("inline-2").results() == ["new", "new"]
        write_files(here, {"go.py": f"{session}# edited\n"})
        assert cluster.run("imported").restart(edited=True) == 1
        assert cluster.run("imported").results() == ["new", 1]
        with pytest.raises(jobdash.JobdashError, match=r"go\.py has changed"):
            cluster.run("inline").restart(edited=True)


def test_a_submit_files_program_is_sent_again(remote, here):
    place = remote("htcondor")
    description = "executable = go.sh\nrequest_memory = 20MB\narguments = one\nqueue\n"
    write_files(here, {"job.sub": description, "go.sh": "#!/bin/sh\nexit 1\n"})
    os.chmod(here / "go.sh", 0o755)
    place.submit("--wait", "job.sub", status=1)
    write_files(
        here, {"go.sh": "#!/bin/sh\necho new $1\n", "job.sub": description.replace("one", "two")}
    )
    assert "rerun --edited" in restart(status=1).stderr
    assert cli("rerun", "c:r", "--edited", "--follow").stdout == "new two\n"
    write_files(here, {"job.sub": description})
    assert restart().stdout == "new one\n"


def test_a_rerun_keeps_the_module_and_replaces_its_arguments(local, here):
    place = local()
    write_files(here, {"mlp/train.py": "import sys; print(sys.argv[1:])"})
    place.submit("--", "python3", "-m", "mlp.train", "--lr", "1")
    for words in (["--lr", "a b"], ["-m", "mlp.train", "--lr", "a b"]):
        assert cli("rerun", "c:r", "-y", "-f", "--", *words).stdout == "['--lr', 'a b']\n"
    place.submit("--", "sh", "-c", "echo old", name="sh")
    assert cli("rerun", "c:sh", "-y", "-f", "--", "-c", "echo new").stdout == "new\n"


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")
def test_matlab_runs_rerun_with_new_arguments_and_restart_with_edits(local, here):
    place = local()
    write_files(
        here, {"plain.m": "x = [1 2 3]';\ndisp(sum(x))\n", "fit.m": "function fit(a)\ndisp(a)\n"}
    )
    write_files(
        here, {"f.m": "function y = f(x)\ny = g(x);\n", "g.m": "function y = g(x)\ny = [7](x);\n"}
    )
    place.submit("plain.m", name="plain")
    place.submit("fit.m", "1", name="fit")
    place.map("--range=1:2", "--matlab=f.m", "--wait", status=1)
    assert cli("rerun", "c:plain", "-y", "-f").stdout == "6\n"
    assert "no arguments" in cli("rerun", "c:plain", "-y", "--", "2", status=1).stderr
    done = cli("rerun", "c:fit", "-y", "-f", "--", "2")
    assert done.stdout == "2\n" and "fit.m 2" in done.stderr
    write_files(here, {"g.m": "function y = g(x)\ny = -x;\n"})
    restart()
    assert place.results() == [7, -2]


def test_a_run_of_format_1_reruns_from_its_job_script(local):
    place = local()
    place.adopt_sample("runs/format-1-command", "command")
    assert "earlier jobdash" in cli("rerun", "c:command", "--edited", status=1).stderr
    done = cli("rerun", "c:command", "--follow", "--", "b c")
    assert done.stdout == "['b c'] it's set command-2\n"
    differences = cli("diff", "c:command", "c:command-2").stdout.splitlines()[2:]
    assert differences == ["Command", "- python3 -B -m show a", "+ python3 -B -m show 'b c'"]


def test_a_run_of_format_2_opens_and_reruns(local):
    place = local()
    place.adopt_sample("runs/format-2", "sample")
    shutil.copytree(FIXTURES / "runs/format-2-snapshots", place.path(".jobdash/snapshots"))
    shown = json.loads(cli("show", "c:sample", "--json").stdout)
    assert (shown["command"], shown["code"]["dirty"]) == (["go.sh", "a"], True)
    assert cli("rerun", "c:sample", "--follow", "--", "b").stdout == "edited b shared\n"
    assert "go.sh b" in cli("diff", "c:sample", "c:sample-2").stdout
