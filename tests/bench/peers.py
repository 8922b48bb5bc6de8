"""Installing the peers from PyPI, each in an environment of its own."""

import shutil
import subprocess
import sys

from tests.bench.queues import ROOT, TOOLS, as_root
from tests.support import TESTBED_HOME

VERSIONS = {"turm": "0.17.0", "lazyslurm-py": "0.3.0", "slurmhub": "1.1.0"}


def newer_python():
    """One for slurmhub, which needs 3.12."""
    if sys.version_info >= (3, 12):
        return sys.executable
    return next(filter(None, (shutil.which(f"python3.{minor}") for minor in (12, 13, 14))), None)


def on_cluster(package):
    """Return the environment's bin folder, as seen inside the testbed."""
    wanted = f"{package}=={VERSIONS[package]}"
    folder = f"{TOOLS}/{package}-{VERSIONS[package]}"
    done = ROOT / folder.lstrip("/") / "installed"
    if not done.exists():
        version = as_root("python3 -V").split()[1]
        download = ["download", "--only-binary=:all:", f"--python-version={version}", wanted]
        _pip(sys.executable, *download, f"--dest={done.parent}/wheels")
        as_root(f"cd {folder}; python3 -m venv .; bin/pip install --no-index -f wheels {wanted}")
        done.touch()
    return f"{folder}/bin"


def on_client(package, python):
    """Return the environment's bin folder."""
    folder = TESTBED_HOME / "peers" / f"{package}-{VERSIONS[package]}"
    done = folder / "installed"
    if not done.exists():
        if not python:
            sys.exit(f"{package} needs Python 3.12 or later. Name one with --peer-python.")
        subprocess.run([python, "-m", "venv", folder], check=True)
        _pip(folder / "bin/python", "install", f"{package}=={VERSIONS[package]}")
        done.touch()
    return folder / "bin"


def _pip(python, *args):
    subprocess.run([python, "-m", "pip", "--quiet", *args], check=True)
