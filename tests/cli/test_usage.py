"""Wrong usage and bad input: one message, the right status, and no cluster needed."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from jobdash.cli import main


def run(*args):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_an_example(name):
    status, text, _ = run(name, "--help")
    assert status == 0
    assert f"jobdash {name}" in text.partition("Example")[2]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["cancel", "1; rm -rf ~", "--yes"], 2, "is not a ref"),
        (["cancel", "hpc:", "--yes"], 2, "is not a ref"),
        (["cancel"], 2, "give refs, or --filter"),
        (["cancel", "--filter", " ", "--yes"], 2, "every job"),
        pytest.param(["show", "locl:1"], 2, "Did you mean 'local'", marks=pytest.mark.posix),
        pytest.param(
            ["why", "local:404"], 1, "No job or run 404 on local", marks=pytest.mark.posix
        ),
        pytest.param(
            ["why", "no-such-run"], 1, "No job or run no-such-run", marks=pytest.mark.posix
        ),
        (["ls", "state:broken"], 2, "Choose from: pending"),
        (["restart", "1", "--mem", "plenty"], 2, "not a size"),
        (["restart", "1", "--cause", "luck"], 2, "out_of_memory"),
        (["edit", "1"], 2, "Nothing to change"),
        (["--read-only", "restart", "1", "--yes"], 1, "read-only"),
        (["--config", "missing.toml", "ls"], 2, "Cannot read the config"),
        (["cancle", "1"], 2, "Did you mean 'cancel'"),
        pytest.param([], 2, "jobdash demo", marks=pytest.mark.posix),
    ],
)
def test_bad_input(args, status, message):
    code, out, err = run(*args)
    assert (code, out) == (status, "")
    assert message in err
    assert err.count("\n") == 1


def test_an_unknown_scheduler_lists_the_known_ones(configure):
    configure(hpc={"host": "127.0.0.1", "scheduler": "pbs"})
    code, _, err = run("ls")
    assert code == 2
    assert "slurm, htcondor, local" in err


@pytest.mark.posix
def test_no_jobs_is_an_empty_array():
    assert run("ls", "--json")[:2] == (0, "[]\n")


def test_the_shell_completes_commands(monkeypatch):
    for name, value in {"_JOBDASH_COMPLETE": "bash_complete", "COMP_WORDS": "jobdash re"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMP_CWORD", "1")
    words = CliRunner().invoke(main, prog_name="jobdash").stdout.split()
    assert words == [
        f"plain,{name}" for name in ("report", "restart", "rerun", "release", "results")
    ]


def loaded_by(*args):
    script = (
        "import sys; from jobdash.cli import main\n"
        f"main({list(args)}, standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_loads_nothing_slow():
    assert not loaded_by("--help") & {"asyncio", "asyncssh", "pydantic", "rich", "textual"}


def test_ls_loads_only_what_a_listing_needs(configure):
    configure(local={"history": "2d"})
    assert "pydantic" in loaded_by("ls")
    modules = loaded_by("ls")
    assert not modules & {"pydantic", "jobdash.features"}
    assert not modules & {"jobdash.schedulers.htcondor", "jobdash.cluster.run_folders.status"}
    assert "jobdash.cluster.fleet" in modules
    assert not modules & {"textual", "asyncssh", "cloudpickle"}


def test_the_dashboard_does_not_load_what_only_a_submit_needs():
    code = "import sys, jobdash.tui.dashboard; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "jobdash.features.runs.shipment"} & set(modules)
