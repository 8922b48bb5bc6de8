"""Advice for a run whose files came from this machine."""

from dataclasses import replace
from pathlib import Path

import pytest

from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import (
    CodeKind,
    LocalFiles,
    Manifest,
    ProjectCopy,
    StoredRun,
    WorkKind,
)
from jobdash.features.why.diagnosis import diagnose
from jobdash.model.job import Cause, Selection, State
from tests.features.logs.conftest import job_with

FILES = "data/a b.csv", "data/x.csv", "helper.py", "src/mlp/__init__.py", "fit.m", "jobs/env.sh"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n'
NO_DATA = f"{TRACEBACK}FileNotFoundError: [Errno 2] No such file or directory: 'data/x.csv'"


@pytest.fixture
def here(tmp_path):
    for name in (*FILES, "wandb/run.log", "jobs/job.sh", "../outside.txt"):
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "project"


@pytest.fixture
def why(cluster, here):
    async def diagnose_failure(log, *, sent=(), tasks=1, kind=CodeKind.SCRIPT, **fields):
        local = LocalFiles(folder=str(here), kind=kind, file=str(here / "jobs/job.sh"))
        known = {"name": "r", "created": 5, "kind": WorkKind.JOB, "about": "", "count": tasks}
        manifest = Manifest(**known, scheduler="local", local=local, **fields)
        folders = RunFolders(cluster.context)
        run = StoredRun(await folders.path_of("r"), manifest)
        files = {"manifest.json": manifest.to_json() + "\n", "log": log.format(run=run.path) + "\n"}
        for name, text in (files | {f"work/{name}": "" for name in sent}).items():
            (path := Path(run.path, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        failed = {"state": State.FAILED, "cause": Cause.EXIT_CODE, "tag": manifest.tag()}
        jobs = [job_with(f"{run.path}/log", id=f"1.{n}", **failed) for n in range(tasks)]
        found = await diagnose(cluster, Selection("local", "1", tuple(jobs), is_group=tasks > 1))
        return replace(found, remedies=[each for each in found.remedies if each.verb == "restart"])

    return diagnose_failure


@pytest.mark.parametrize(
    ("log", "upload"),
    [
        (NO_DATA, "data/x.csv"),
        (f"{TRACEBACK}FileNotFoundError: data/x.csv not found.", "data/x.csv"),
        (f"{TRACEBACK}ModuleNotFoundError: No module named 'helper'", "helper.py"),
        ("/usr/bin/python3: No module named helper", "helper.py"),
        ("python3: can't open file '{run}/work/helper.py': [Errno 2] No such file", "helper.py"),
        ("cat: 'data/a b.csv': No such file or directory", "'data/a b.csv'"),
        ("{run}/_code/script: line 2: ./helper.py: No such file or directory", "helper.py"),
        ("{run}/_code/script: 2: .: cannot open env.sh: No such file", "{here}/jobs/env.sh"),
        ("script: line 2: {run}/_code/env.sh: No such file or directory", "{here}/jobs/env.sh"),
        ("error: 'fit' undefined near line 1, column 1", "fit.m"),
        (
            'Error in file(file, "rt") : cannot open the connection\n'
            "In addition: Warning message:\n"
            "In file(file, \"rt\") :\n  cannot open file 'data/x.csv': No such file or directory",
            "data/x.csv",
        ),
        ("script: line 2: helper.py: command not found", "helper.py"),
        ("script: 2: ./helper.py: not found", "helper.py"),
        (f"{TRACEBACK}ModuleNotFoundError: No module named 'mlp'", "src/mlp"),
        (f"{TRACEBACK}ModuleNotFoundError: No module named 'wandb'", None),
        ("job.sh: line 2: wandb: command not found", None),
        ("cat: ../outside.txt: No such file or directory", None),
        ("cat: /etc/passwd: No such file or directory", None),
        ("cp: cannot create regular file 'data/x.csv': Permission denied", None),
        (f"{TRACEBACK}KeyError: 'data'", None),
    ],
)
async def test_a_missing_file_that_lies_here(why, here, log, upload):
    found = await why(log)
    if upload:
        assert f"not sent. Submit again with --upload {upload.format(here=here)}," in found.advice
        assert not found.remedies
    else:
        assert "not sent" not in (found.advice or "")
        assert found.remedies[0].command == "jobdash restart local:r --edited"


async def test_a_file_that_was_sent_is_not_blamed(why):
    assert (await why(NO_DATA, sent=["data/x.csv"])).advice is None


async def test_a_project_is_told_to_share_the_folder(why, here):
    project = ProjectCopy(root=str(here), snapshot=str(here.parent / "snapshot"))
    found = await why(NO_DATA, project=project, tasks=2)
    assert "git ignores it" in found.advice and 'shared = ["data"]' in found.advice
    assert [(each.label, each.command) for each in found.remedies] == [
        ("Mend the error, then restart 2 tasks", "jobdash restart local:1 --edited")
    ]


async def test_a_job_that_starts_in_a_subfolder_of_the_project(why, here):
    project = ProjectCopy(root=str(here.parent), subfolder="project", snapshot="/nowhere")
    log = "python3: can't open file '{run}/work/project/helper.py': [Errno 2] No such file"
    assert "submit again with --upload helper.py." in (await why(log, project=project)).advice
    assert (await why(log, project=project, sent=["project/helper.py"])).advice is None


async def test_a_function_of_a_session_must_be_submitted_again(why):
    found = await why(f"{TRACEBACK}KeyError: 'val'", kind=CodeKind.SESSION)
    assert "submit it again" in found.advice and "--edited" not in found.remedies[0].command
