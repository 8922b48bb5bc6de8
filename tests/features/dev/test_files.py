"""Which run `dev` means, and what rejoining does to its files. The `local` scheduler serves."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from jobdash.options import Options
from tests.features.dev.conftest import on_other_machine
from tests.features.project.conftest import commit, files_in
from tests.features.project.packages import make_wheel, setup_with, write_files
from tests.features.runs.places import cli
from tests.support import jobdash, jobdash_json

pytestmark = pytest.mark.posix


def dev(*args, cwd=".", status=0):
    with chdir(cwd):
        return cli("dev", "--detach", *args, status=status)


def texts(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


def test_edits_on_both_sides_are_kept_and_fetched(project, local_copy, tmp_path):
    assert dev().stdout == "c:dev-mlp\n"
    write_files(local_copy, {"train.py": "there\n", "lib/b.py": "B\n", "new.py": "theirs\n"})
    write_files(local_copy, {"README": "only there\n"})
    write_files(project, {"train.py": "here\n", "lib/a.py": "A\n", "new.py": "mine\n", "c": "c\n"})
    (project / "lib/b.py").unlink()
    said = dev().stderr
    assert texts(local_copy) == {
        "train.py": "there\n",
        "lib/a.py": "A\n",
        "lib/b.py": "B\n",
        "new.py": "theirs\n",
        "README": "only there\n",
        "c": "c\n",
    }
    assert "Updated 2 files: c, lib/a.py." in said and "so kept: lib/b.py" in said
    assert "stays as it is: new.py, train.py" in said
    assert "stays as it is: new.py, train.py" in dev().stderr

    cli("fetch", "c:dev-mlp", "--to", tmp_path / "out")
    assert texts(tmp_path / "out/work") == {
        "train.py": "there\n",
        "lib/b.py": "B\n",
        "new.py": "theirs\n",
        "README": "only there\n",
    }

    # One conflict is settled by taking the cluster's file, and the other by deleting it there.
    shutil.copy(tmp_path / "out/work/train.py", project)
    (local_copy / "new.py").unlink()
    assert "stays" not in dev().stderr
    write_files(project, {"train.py": "later\n"})
    dev()
    assert texts(local_copy).items() >= {"train.py": "later\n", "new.py": "mine\n"}.items()
    assert dev().stderr == "" and len(jobdash_json("ls")) == 1


def test_nothing_is_changed_through_a_link_or_in_a_folder_made_there(project, local_copy, tmp_path):
    dev()
    (local_copy / "lib").rename(tmp_path / "outside")
    (local_copy / "lib").symlink_to(tmp_path / "outside")
    write_files(local_copy, {"out/result": "kept\n"})
    (project / "lib/a.py").unlink()
    (project / "README").unlink()
    write_files(project, {"lib/b.py": "B\n", "lib/c.py": "c\n", "out": "a file\n", "README/x": "x"})
    assert "stays as it is: lib/b.py, lib/c.py, out" in dev().stderr
    assert texts(tmp_path / "outside") == {"a.py": "a\n", "b.py": "b\n"}
    assert texts(local_copy / "out") == {"result": "kept\n"}
    assert texts(local_copy / "README") == {"x": "x"}


def test_the_copy_outlasts_its_job_and_two_commands_start_one(project, local_copy, start):
    dev("--exclude", "README")
    write_files(local_copy, {"train.py": "there\n"})
    cli("cancel", "c:dev-mlp", "--yes")
    both = [start("dev", "--detach") for _ in range(2)]
    assert [each.communicate()[0] for each in both] == ["c:dev-mlp\n"] * 2
    assert len(list((local_copy.parent / "submissions").glob("*.json"))) == 2
    assert jobdash("dev", stdin="cat train.py; ls | xargs").stdout == "there\nlib train.py\n"


def test_shared_folders_follow_the_settings(project, local_copy):
    dev()
    write_files(project, {"jobdash.toml": 'shared = ["lib"]\n', "lib/a.py": "A\n"})
    dev()
    assert (local_copy / "lib").is_symlink() and (local_copy / "lib/a.py").read_text() == "A\n"
    (project / "jobdash.toml").unlink()
    dev()
    assert not (local_copy / "lib").is_symlink() and texts(local_copy / "lib")["a.py"] == "A\n"


def test_another_machine_rejoins_and_undoes_no_edit_unasked(project, local_copy, tmp_path):
    def elsewhere(folder, *args):
        done = on_other_machine(tmp_path, "dev", "-d", *args, cwd=folder, config=config)
        assert done.stdout == "c:dev-mlp\n", done.stderr
        return done.stderr

    config = Options().config_path
    clone = shutil.copytree(project, tmp_path / "renamed")
    write_files(project, {"train.py": "uncommitted\n", "new.py": ""})
    dev()
    before = texts(local_copy)
    assert "on another machine. Yours differ, and are not sent" in elsewhere(clone)
    elsewhere(tmp_path / "home")
    assert texts(local_copy) == before

    assert "Deleted 1 file: new.py." in elsewhere(clone, "--send")
    write_files(clone, {"train.py": "two\n"})
    elsewhere(clone)
    assert "are not sent" in dev("--name", "dev-mlp").stderr
    assert (local_copy / "train.py").read_text() == "two\n"

    # Once this machine has caught up, its edits go again.
    (project / "new.py").unlink()
    for text in ("two\n", "three\n"):
        write_files(project, {"train.py": text})
        assert "not sent" not in dev().stderr
    assert (local_copy / "train.py").read_text() == "three\n"


def test_a_like_project_of_the_same_name_stays_apart(project, local_copy, tmp_path):
    dev()
    before, apart = texts(local_copy), tmp_path / "apart/mlp"
    commit(apart, {**before, "train.py": "other\n"})
    assert f"is the node of {project}" in dev(cwd=apart, status=2).stderr
    assert "are not sent" in dev("--name", "dev-mlp", cwd=apart).stderr
    assert texts(local_copy) == before
    commit(tmp_path / "second", {"other.py": ""})
    done = dev(cwd=tmp_path / "second")
    assert done.stdout == "c:dev-second\n" and "c:dev-mlp has a node too" in done.stderr


def test_a_new_job_gets_back_the_files_that_are_gone(project, local_copy):
    write_files(project, {"jobdash.toml": 'shared = ["lib"]\n'})
    dev()
    before = files_in(local_copy)
    (local_copy / "README").unlink()
    assert dev().stderr == "" and not (local_copy / "README").exists()
    shutil.rmtree(local_copy)
    assert "work is gone" in jobdash("dev", stdin="true", status=1).stderr
    cli("cancel", "c:dev-mlp", "--yes")
    assert "Restored 4 files" in dev().stderr
    assert files_in(local_copy) == before and (local_copy / "lib/a.py").read_text() == "a\n"


def test_an_edited_restart_is_refused(project, local_copy):
    dev()
    write_files(local_copy, {"train.py": "there\n"})
    write_files(project, {"train.py": "here\n"})
    cli("cancel", "c:dev-mlp", "--yes")
    done = cli("restart", "c:dev-mlp", "--edited", "--yes", status=1)
    assert "`jobdash dev` sends its edits" in " ".join(done.output.split())
    assert (local_copy / "train.py").read_text() == "there\n"


def test_a_home_folder_is_not_sent(local_copy, tmp_path):
    write_files(tmp_path / "home", {"diary": ""})
    assert dev(cwd=tmp_path / "home").stdout == "c:dev\n"
    assert not list((tmp_path / "there").rglob("diary"))


def test_refusals_change_nothing(project, local_copy, monkeypatch):
    for words in (["dev"], ["dev", "--jupyter"], ["ssh-config", "c:1"], ["ssh-proxy", "c:1"]):
        assert "read-only" in cli("--read-only", *words, status=1).stderr
    assert "only one of" in dev("--code", status=2).stderr
    with monkeypatch.context() as without_code:
        without_code.setenv("PATH", "/nowhere")
        assert "no `code` command" in jobdash("dev", "--code", status=1).stderr
    assert jobdash_json("ls") == []
    cli("submit", "--name", "fit", "--", "true")
    assert "no dev job" in dev("--name", "fit", status=2).stderr
    dev("--time", "1h")
    dev("--time", "60m")
    assert "not started with --time 2h" in dev("--time", "2h", status=2).stderr


def test_the_environment_follows_the_project_and_is_not_that_of_runs(
    project, local_copy, configure, tmp_path
):
    setup = setup_with("uv", local=True)
    configure(c={"scheduler": "local", "remote_dir": str(tmp_path / "there"), "job_setup": setup})
    version = "python -c 'import importlib.metadata as m; print(m.version(\"dep\"))'"
    for number in ("1.0", "2.0"):
        wheel = make_wheel(project / "wheels", version=number)
        write_files(project, {"requirements.txt": f"./wheels/{Path(wheel).name}\n"})
        done = jobdash("dev", stdin=version)
        assert done.stdout == f"{number}\n"
    assert "environment has changed" in done.stderr
    jobdash("dev", stdin="uv pip uninstall dep")
    assert jobdash("run", "--", "sh", "-c", version).stdout == "2.0\n"


def test_a_broken_environment_does_not_shut_the_user_out(project, local_copy):
    dev()
    write_files(project, {"requirements.txt": "./missing.whl\n", "train.py": "two\n"})
    done = jobdash("dev", stdin="cat train.py")
    assert done.stdout == "one\n" and "may lack your latest edits" in done.stderr
    assert not list(local_copy.parent.glob("_incoming*"))
