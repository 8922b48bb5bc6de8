import subprocess

import pytest

from tests.features.project.packages import setup_with, write_files
from tests.features.runs.conftest import here, local, remote  # noqa: F401


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    command = ["git", *who, "-c", "protocol.file.allow=always", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files=None):
    """Write the files, commit all that git does not ignore, and return the commit."""
    git(write_files(folder, files or {}), "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "work", "--allow-empty")
    return git(folder, "rev-parse", "HEAD").strip()


def files_in(folder):
    """Return the paths of the files and links below a folder."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(folder)) for path in found if "__pycache__" not in path.parts}


@pytest.fixture
def place_with(request):
    """`place_with("slurm", "uv")` is a cluster called `c` that has this tool."""

    def make(kind, tool="uv", **more):
        setup = setup_with(tool, local=kind == "local")
        if kind == "local":
            return request.getfixturevalue("local")(job_setup=setup, **more)
        return request.getfixturevalue("remote")(kind, job_setup=setup, **more)

    return make
