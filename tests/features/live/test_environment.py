"""`shell` and `exec` get the job's environment."""

import pytest

from tests.features.live.conftest import running, running_on_pool
from tests.features.live.terminal import Terminal
from tests.support import jobdash, until

pytestmark = pytest.mark.posix

SETUP = 'echo loading; cat; [[ $# = 0 ]] && export PATH="/tools:$PATH"; greet() { echo "hi $1"; }'


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_job_setup_runs_after_the_login_files_and_keeps_off_the_commands_streams(
    kind, account, configure
):
    id = running(account) if kind == "slurm" else running_on_pool(account)
    account.write(".bash_profile", "PATH=/usr/bin:/bin\n")
    configure(c=account.settings(kind, job_setup=SETUP))
    done = jobdash("exec", id, "--", "sh", "-c", 'cat; echo "${PATH%%:*}"', stdin="in\n")
    assert (done.stdout, done.stderr) == ("in\n/tools\n", "loading\n")
    with Terminal("shell", id) as terminal:
        terminal.sees(r"(?s)loading.*\$ ")
        assert not terminal.shows("jd_")
        terminal.type('greet "${PATH%%:*}"; exit 4\n')
        terminal.sees("hi /tools")
        assert terminal.process.wait(60) == 4
    if kind == "slurm":
        assert "greet" not in account.sh(f"sacct -nP -j {id} -o SubmitLine")


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_a_shell_opens_where_sh_is_bash(transport, new_account, configure):
    account = new_account("bookworm")
    configure(c=account.settings("slurm", job_setup=SETUP, transport=transport))
    with Terminal("shell", running(account)) as terminal:
        terminal.sees(r"(?s)loading.*\$ ")
        terminal.type("greet you\n")
        terminal.sees("hi you")


def test_a_runs_own_file_is_used_in_place_of_job_setup(configure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"scheduler": "local", "remote_dir": str(tmp_path / "there")}
    configure(c=settings)
    jobdash("submit", "--name=r", "--", "sh", "-c", "touch began; sleep 60")
    try:
        until((tmp_path / "began").exists)
        configure(c=settings | {"job_setup": "export FROM=config; false"})
        enter = tmp_path / "there/runs/r/_code/enter.sh"
        enter.write_text("echo noise; export FROM=run; jd_problem='no uv'\n")
        done = jobdash("exec", "c:r", "--", "printenv", "FROM")
        assert done.stdout == "run\n" and "jobdash: no uv, so" in done.stderr
        enter.unlink()
        done = jobdash("exec", "c:r", "--", "printenv", "FROM")
        assert done.stdout == "config\n" and "job_setup failed with status 1" in done.stderr
    finally:
        jobdash("cancel", "c:r", "--yes")
