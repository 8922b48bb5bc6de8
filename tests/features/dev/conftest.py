import json
import os
import subprocess
import sys
from contextlib import suppress
from urllib.request import urlopen

import pytest

from tests.features.live.conftest import start  # noqa: F401
from tests.features.project.conftest import commit
from tests.features.runs.places import cli

JUPYTER = 'export PATH="$PATH:/opt/tools/bin"'
PROMPT = r"@\w+.*\$ "


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A git project called `mlp`, which is the current folder."""
    root = tmp_path / "mlp"
    commit(root, {"train.py": "one\n", "lib/a.py": "a\n", "lib/b.py": "b\n", "README": "mlp\n"})
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def local_copy(project, configure, tmp_path):
    """The work folder of the project's dev job on the `local` scheduler, which is not started."""
    configure(c={"scheduler": "local", "remote_dir": str(tmp_path / "there")})
    yield tmp_path / "there/runs/dev-mlp/work"
    cli("cancel", "--filter", "cluster:c", "--yes", status=None)


def program(folder, name, script, monkeypatch):
    """Put a shell script of this name on the PATH."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def on_other_machine(tmp_path, *args, cwd, config):
    """Run jobdash with a state and a cache of its own."""
    other = {f"XDG_{name}_HOME": str(tmp_path / "other" / name) for name in ("STATE", "CACHE")}
    command = [sys.executable, "-m", "jobdash", "--config", config, *args]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | other, capture_output=True, text=True, input=""
    )


def listing(url):
    """Return the names in Jupyter's top folder, or None if it does not answer."""
    base, _, query = url.partition("?")
    with suppress(OSError), urlopen(f"{base}api/contents?{query}", timeout=20) as answer:
        return {entry["name"] for entry in json.load(answer)["content"]}
    return None
