import asyncio
import hashlib
import os
import signal
import subprocess
import zipfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import ClusterConfig, Config
from jobdash.errors import JobdashError, UsageError
from jobdash.features.project import environments
from jobdash.features.project.environments import (
    MissingUvError,
    activation,
    build_environment,
    choose_environment,
)
from tests.features.project.packages import (
    FROM_WHEELS,
    FROM_WHEELS_TXT,
    make_conda_channel,
    make_wheel,
    program,
    setup_with,
    write_files,
)
from tests.support import eventually

PROJECT = '[project]\nname = "mlp"\nversion = "0.1"\nrequires-python = ">=3.9"\n'
NO_SUCH_BACKEND = '[build-system]\nrequires = ["absent"]\nbuild-backend = "absent"\n'
SHOW = "python -c 'import dep; print(dep.VERSION)'"
CAN_IMPORT = "python -c 'import importlib.util as u; print(bool(u.find_spec(\"{}\")))'"


def digests(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {p.relative_to(root).as_posix(): hashlib.md5(p.read_bytes()).hexdigest() for p in files}


def choose(root, setting=None, job_setup=""):
    return choose_environment(root, digests(root), setting, job_setup)


def test_the_first_source_is_chosen_unless_the_setting_names_a_tool(tmp_path):
    root = write_files(tmp_path / "p", {"pyproject.toml": PROJECT})
    assert choose(root) is None
    with pytest.raises(UsageError, match=r"sends no environment\.yml or environment\.yaml"):
        choose(root, "conda")
    for name, text in {
        "requirements.txt": "",
        "pyproject.toml": f"\ufeff{PROJECT}dependencies = []\r\n",
        "environment.yaml": "",
        "uv.lock": "",
    }.items():
        assert choose(write_files(root, {name: text})).source == name
    assert choose(root, "conda").source == "environment.yaml"
    assert choose(root, "none") is None


@pytest.mark.parametrize("name", ["pyproject.toml", "environment.yml"])
def test_a_file_that_cannot_be_parsed_is_named(tmp_path, name):
    with pytest.raises(UsageError, match=f"{name} is not valid .*line 1"):
        choose(write_files(tmp_path / "p", {name: "[a, = \n"}))


LOCAL_FILES = {
    "train.py": "",
    ".python-version": "3.12",
    "wheels/a.whl": "",
    "b.whl": "",
    "req/base.txt": "-c pins.txt\n-r base.txt",
    "req/pins.txt": "",
    "fixed/pyproject.toml": "",
    "fixed/code.py": "",
    "live/pyproject.toml": '[project]\nname = "live"\n',
    "live/code.py": "",
}
NAMED = {"wheels/a.whl", "b.whl", "fixed/pyproject.toml", "fixed/code.py"}
INCLUDED = {"req/base.txt", "req/pins.txt"}
PIP_LINES = [
    "-rreq/base.txt  # why",
    "-f wheels",
    "-f .",
    "b.whl",
    "f @ file:fixed",
    "-e live",
    ".[gpu]",
]
SOURCES = """dependencies = ["b @ file:///${PROJECT_ROOT}/b.whl"]
[tool.uv]
find-links = ["wheels"]
sources = {fixed.path = "fixed", live = {path = "live", editable = true}}
"""


@pytest.mark.parametrize(
    ("files", "deciding"),
    [
        (
            {"requirements.txt": "\r\n".join(PIP_LINES).encode("utf-16")},
            {"requirements.txt", ".python-version", *INCLUDED},
        ),
        (
            {"environment.yml": "dependencies:\n- pip:\n  - " + "\n  - ".join(PIP_LINES)},
            {"environment.yml", *INCLUDED},
        ),
        ({"pyproject.toml": PROJECT + SOURCES}, {".python-version"}),
        ({"pyproject.toml": PROJECT + SOURCES, "uv.lock": ""}, {".python-version", "uv.lock"}),
    ],
)
def test_only_what_decides_an_environment_changes_its_name(tmp_path, files, deciding):
    root = write_files(tmp_path / "p", {"pyproject.toml": PROJECT} | LOCAL_FILES | files)
    before, name = digests(root), choose(root).name
    changing = {
        path
        for path in before
        if choose_environment(root, before | {path: "edited"}, None, "").name != name
    }
    assert changing == deciding | NAMED
    assert choose(root, job_setup="module load python").name != name
    with (root / "pyproject.toml").open("a") as file:
        file.write("[tool.jobdash]\ngpus = 1\n[tool.ruff]\nline-length = 90\n")
    assert choose(root).name == name
    write_files(root, {"live/pyproject.toml": '[project]\nname = "live"\ndependencies = ["c"]'})
    assert choose(root).name != name


@dataclass
class Site:
    """A cluster with a project in the folder `snapshot` of its `home`."""

    context: object
    home: str
    files: Path
    """Where `home` lies on this machine."""
    local: bool
    remote_dir: str = "remote dir"

    @property
    def root(self):
        return self.files / "snapshot"

    @property
    def built(self):
        return sorted((self.files / self.remote_dir / "environments").glob("*/*"))

    def needs_dep(self):
        make_wheel(self.root / "wheels")
        write_files(self.root, {"requirements.txt": f"{FROM_WHEELS_TXT}dep\n"})

    def setup(self, tool="uv"):
        return setup_with(tool, local=self.local)

    async def build(self, job_setup=None, *, may_install=False, on_line=print):
        job_setup = self.setup() if job_setup is None else job_setup
        environment = choose(self.root, None, job_setup)
        folder = f"{self.home}/{self.remote_dir}/environments/{environment.name}"
        self.activate = activation(environment, folder)
        return await build_environment(
            self.context,
            environment,
            folder,
            f"{self.home}/snapshot",
            job_setup,
            may_install=may_install,
            on_line=on_line,
        )

    async def inside(self, script):
        done = await self.context.shell.run(
            f"cd {self.home}; export PYTHONHOME=/absent\n{self.activate}{script}"
        )
        assert done.ok, done.stderr
        return done.text.split()


@pytest.fixture
async def open_site():
    async with AsyncExitStack() as stack:

        async def make(config, home, files):
            fleet = await stack.enter_async_context(Fleet(Config(clusters={"c": config})))
            return Site((await fleet.cluster("c")).context, home, files, not config.host)

        yield make


@pytest.fixture
async def local(open_site, tmp_path):
    return await open_site(ClusterConfig(scheduler="local"), str(tmp_path), tmp_path)


@pytest.fixture
async def remote(open_site, account):
    return await open_site(account.config("slurm"), account.home, account.path())


async def test_requirements_are_built_once_over_ssh_and_uv_run_uses_them(remote):
    remote.needs_dep()
    write_files(remote.root, {"pyproject.toml": PROJECT + 'dynamic = ["dependencies"]'})
    before = digests(remote.root)
    assert await remote.build()
    assert not await remote.build()
    assert await remote.inside(f"{SHOW}; cd snapshot; uv run {SHOW}") == ["1.0", "1.0"]
    assert digests(remote.root) == before
    assert not list(remote.files.glob("remote dir/environments/*/*/project"))


async def test_activation_fails_rather_than_fall_back_on_another_python(local):
    local.needs_dep()
    await local.build()
    python = next(local.files.glob("remote dir/environments/*/*/env/bin/python"))
    python.unlink()
    python.symlink_to("/absent/python")
    done = await local.context.shell.run(local.activate)
    assert not done.ok and "lacks the Python that the environment was built with" in done.stderr
    next(path for path in local.built if path.name == "ready").unlink()
    done = await local.context.shell.run(local.activate)
    assert not done.ok and "has no environment in" in done.stderr


@pytest.mark.parametrize("line", ["-e .[gpu]", ".[gpu]", None])
async def test_the_projects_own_code_and_backend_stay_out(local, line):
    make_wheel(local.root / "wheels")
    pyproject = f"""{PROJECT}dependencies = ["mlp[gpu]"]
optional-dependencies.gpu = ["dep; python_version > '3'"]
{NO_SUCH_BACKEND}{FROM_WHEELS}"""
    if line:
        pyproject = pyproject.replace('dependencies = ["mlp[gpu]"]', "")
    files = {"pyproject.toml": pyproject, "src/mlp/__init__.py": "", "requirements.txt": line or ""}
    write_files(local.root, files)
    await local.build()
    assert await local.inside(f"{SHOW}; {CAN_IMPORT.format('mlp')}") == ["1.0", "False"]


async def test_dependencies_that_only_the_backend_knows_come_without_the_code(local):
    make_wheel(local.root / "wheels")
    wheel = make_wheel(local.root, "mlp", requires=["dep"]).name
    backend = f"import shutil\ndef build_wheel(to): shutil.copy({wheel!r}, to); return {wheel!r}"
    pyproject = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]'
    files = {"own.py": backend, "pyproject.toml": pyproject}
    write_files(local.root, files | {"requirements.txt": f"{FROM_WHEELS_TXT}."})
    await local.build()
    assert await local.inside(f"{SHOW}; {CAN_IMPORT.format('mlp')}") == ["1.0", "False"]


async def test_a_workspace_follows_its_lock_and_a_stale_lock_is_brought_up_to_date(local):
    make_wheel(local.root / "wheels")
    make_wheel(local.root / "wheels", "later")
    pyproject = f"""{PROJECT}dependencies = ["member", "live"]
{FROM_WHEELS}workspace.members = ["libs/*"]
sources = {{member.workspace = true, live = {{path = "live", editable = true}}}}
"""
    files = {
        "pyproject.toml": pyproject,
        "libs/member/pyproject.toml": PROJECT.replace("mlp", "member") + NO_SUCH_BACKEND,
        "live/pyproject.toml": PROJECT.replace("mlp", "live") + 'dependencies = ["dep"]',
        "live/live.py": "",
    }
    write_files(local.root, files)
    subprocess.run([program("uv"), "lock", "--offline"], cwd=local.root, check=True)
    make_wheel(local.root / "wheels", version="2.0")
    await local.build(f"{local.setup()} UV_LOCKED=1")
    assert await local.inside(f"{SHOW}; {CAN_IMPORT.format('live')}") == ["1.0", "False"]

    write_files(local.root, {"pyproject.toml": pyproject.replace('"live"]', '"live", "later"]')})
    before = digests(local.root)
    await local.build()
    assert await local.inside(f"{SHOW}; {CAN_IMPORT.format('later')}") == ["1.0", "True"]
    assert digests(local.root) == before


@pytest.mark.parametrize("where", ["local", "remote"])
async def test_micromamba_builds_and_activation_runs_the_packages_scripts(local, remote, where):
    site = {"local": local, "remote": remote}[where]
    site.remote_dir = "plain"  # micromamba cannot read a local channel whose path has a space.
    text = make_conda_channel(site.root / "channel")
    write_files(site.root, {"environment.yml": f"name: mine\n{text}variables:\n  SAID: it's\n"})
    await site.build(site.setup("micromamba"))
    shown = await site.inside(f'{SHOW}; echo $DEP_ACTIVATED $SAID; ls "$CONDA_PREFIX/modules"')
    assert shown[:3] == ["1.0", "yes", "it's"] and "dep.py" in shown


async def test_tools_are_found_in_their_usual_places_or_named_as_missing(remote, account):
    write_files(remote.root, {"environment.yml": make_conda_channel(remote.root / "channel")})
    with pytest.raises(JobdashError, match=r"no conda, mamba or micromamba.\nLoad one in"):
        await remote.build("")
    account.sh("mkdir -p .local/bin; ln -s /opt/uv/uv .local/bin")
    (remote.root / "environment.yml").unlink()
    remote.needs_dep()
    assert await remote.build("")


@pytest.mark.parametrize(
    ("line", "setup", "said"),
    [
        ("absent", "", r"(?s)requirements.txt on c:.*absent was not found.*Correct requirements"),
        ("../elsewhere", "", r"names \.\./elsewhere, which was not sent"),
        ("dep", "; exit 3", r"job_setup ended with status 3.\nCorrect `job_setup`"),
        ("dep", "; uv() { echo Disk quota exceeded; false; }", "Your disk quota is used up"),
    ],
)
async def test_a_failed_build_says_why_and_leaves_nothing(local, line, setup, said):
    make_wheel(local.root / "wheels")
    write_files(local.root, {"requirements.txt": FROM_WHEELS_TXT + line})
    with pytest.raises(JobdashError, match=said):
        await local.build(local.setup() + setup)
    assert not list((local.files / "remote dir/environments").iterdir())


async def held_build(site):
    """Start a build that waits for the file `go`. Return its task and its job_setup."""
    site.needs_dep()
    setup = f"{site.setup()}; echo held; until [ -e {site.home}/go ]; do sleep 0.1; done"
    lines = []
    task = asyncio.create_task(site.build(setup, on_line=lines.append))
    await eventually(lambda: "held" in lines or task.done())
    return task, setup


async def test_a_second_build_waits_for_the_first(remote):
    first, setup = await held_build(remote)
    lines = []
    second = asyncio.create_task(remote.build(setup, on_line=lines.append))
    await eventually(lambda: lines)
    assert lines[0].startswith("Waiting for another build")
    assert "ready" not in [path.name for path in remote.built]
    (remote.files / "go").touch()
    assert (await first, await second) == (True, False)
    assert await remote.inside(SHOW) == ["1.0"]
    assert len(remote.built) == 2


async def test_a_build_whose_link_closes_leaves_nothing(remote):
    task, _ = await held_build(remote)
    task.cancel()
    assert await eventually(lambda: not remote.built)


def builder_group(site):
    lock = next(path for path in site.built if path.name == "lock")
    return os.getpgid(int(os.readlink(lock).split()[1]))


async def test_a_killed_build_is_replaced_at_once(local):
    task, setup = await held_build(local)
    group = builder_group(local)
    assert group != os.getpgrp()
    os.killpg(group, signal.SIGKILL)
    with pytest.raises(JobdashError):
        await task
    (local.files / "go").touch()
    assert await local.build(setup)
    assert await local.inside(SHOW) == ["1.0"]
    assert len(local.built) == 2


async def test_a_silent_build_is_replaced_and_does_no_harm_when_it_wakes(local, monkeypatch):
    task, setup = await held_build(local)
    group = builder_group(local)
    assert group != os.getpgrp()
    os.killpg(group, signal.SIGSTOP)
    try:
        (local.files / "go").touch()
        monkeypatch.setattr(environments, "_STALE_SECONDS", 1)
        assert await local.build(setup)
    finally:
        os.killpg(group, signal.SIGCONT)
    assert not await task
    assert await local.inside(SHOW) == ["1.0"]
    assert len(local.built) == 2


@pytest.mark.parametrize("way", ["its pip", "this machine's uv", "this machine's pip"])
async def test_uv_is_offered_and_then_put_in_remote_dir(remote, monkeypatch, tmp_path, way):
    remote.needs_dep()
    index = remote.files / "index" if way == "its pip" else tmp_path / "index"
    with zipfile.ZipFile(make_wheel(index, "uv", "999"), "a") as wheel:
        wheel.writestr("uv-999.data/scripts/uv", '#!/bin/sh\nexec /opt/uv/uv "$@"\n')
    here = f"{Path(program('uv')).parent}:" if way == "this machine's uv" else ""
    for name, value in {
        "PATH": f"{here}/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path / "index"),
    }.items():
        monkeypatch.setenv(name, value)
    setup = f"export PATH=$PATH:/opt/tools/bin PIP_NO_INDEX=1 PIP_FIND_LINKS={remote.home}/index"
    if way != "its pip":
        setup += "; python3() { false; }"
    with pytest.raises(MissingUvError, match=r"c has no uv.*remote dir/tools"):
        await remote.build(setup)
    assert not remote.built
    assert await remote.build(setup, may_install=True)
    is_real = (remote.files / "remote dir/tools/uv").stat().st_size > 2**20
    assert is_real == (way == "this machine's uv")
    assert await remote.inside(f"uv run {SHOW}") == ["1.0"]
