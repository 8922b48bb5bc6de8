"""`dev` on real Slurm and HTCondor: the shell, Jupyter and VS Code."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.features.dev.conftest import JUPYTER, PROMPT, listing, program
from tests.features.live.terminal import Terminal
from tests.relay import Relay
from tests.support import jobdash, jobdash_json, run_testbed, until
from tests.transport.rig import ANSWER, PORT, SshConfig, local_processes_naming, processes_of

pytestmark = pytest.mark.posix


@pytest.fixture
def relay():
    with Relay(PORT) as started:
        yield started


@pytest.fixture
def behind_relay(new_account, tmp_path, relay, configure):
    """`behind_relay(scheduler, kind)` makes an account, and the cluster `hpc` of it."""

    def make(scheduler, kind="plain", **more):
        account = new_account(kind=kind)
        settings = SshConfig(tmp_path).add("hpc", account, Port=relay.port)
        configure(hpc=settings | {"scheduler": scheduler, "poll_seconds": 5} | more)
        return account

    yield make
    jobdash("logout", status=None)


def ssh(config, *words, **options):
    command = ["ssh", "-F", config, "jobdash-hpc-dev-mlp", *words]
    return subprocess.run(command, capture_output=True, text=True, input="", **options)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["slurm openssh", "htcondor openssh", "slurm asyncssh"])
@pytest.mark.long_for("slurm asyncssh")
def test_one_answer_serves_a_shell_that_survives_and_an_editor(
    way, project, behind_relay, relay, tmp_path
):
    scheduler, transport = way.split()
    account = behind_relay(scheduler, "prompted", transport=transport)
    with Terminal("dev", "--gpus", "1") as terminal:
        terminal.sees("Password")
        terminal.type(f"{ANSWER}\n")
        terminal.sees(r"(?s)with 3h5\dm left.*jobdash cancel hpc:dev-mlp.*" + PROMPT)
        terminal.type("x=$((6*7)); cat train.py; echo gpu$CUDA_VISIBLE_DEVICES; sleep 1000\n")
        terminal.sees(r"(?s)one.*gpu\d")
    with Terminal("dev", "--gpus", "1") as terminal:
        terminal.sees(r"gpu\d")
        terminal.resize(31, 97)
        assert "sleep 1000" in processes_of(account)
        terminal.type("\x03")
        until(lambda: "sleep 1000" not in processes_of(account))
        terminal.type(
            "until [ \"$(stty size)\" = '30 97' ]; do sleep 0.2; done; echo x$x; sleep 1001\n"
        )
        terminal.sees("x42")
        terminal.type("\x02d")
        terminal.sees("goes on")
        assert terminal.process.wait(60) == 0

    config = tmp_path / "host"
    config.write_text(jobdash("ssh-config", "hpc:dev-mlp").stdout)
    assert re.fullmatch(r"\d+\n", ssh(config, "echo $CUDA_VISIBLE_DEVICES").stdout)
    assert relay.accepted == 1
    assert "sleep 1001" in processes_of(account)
    on_login_node = ("srun", "condor_ssh_to_job", "ssh")
    until(lambda: not any(each.startswith(on_login_node) for each in processes_of(account)))

    with Terminal("dev") as terminal:
        terminal.sees("x42")
        account.clear_queues()
        terminal.sees(r"is cancelled\. Its files are kept")
        assert terminal.process.wait(60) == 1
    until(lambda: not processes_of(account))


def test_a_cut_link_leaves_the_command_running_and_the_terminal_usable(
    project, behind_relay, relay
):
    account = behind_relay("slurm")
    with Terminal("dev") as terminal:
        terminal.sees(PROMPT)
        terminal.type("echo $((6*7)); sleep 1000\n")
        terminal.sees("42")
        relay.cut()
        terminal.sees(r"(?s)\x1b\[\?1049l.*was cut\. The job goes on")
        assert terminal.process.wait(60) == 3
    until(lambda: not any(each.startswith("srun") for each in processes_of(account)))
    with Terminal("dev") as terminal:
        terminal.sees("42")
        assert "sleep 1000" in processes_of(account)
        terminal.type("\x03")
        terminal.sees(PROMPT)
        terminal.type("exit\n")
        assert terminal.process.wait(60) == 0
    with Terminal("dev") as terminal:
        terminal.sees(PROMPT)
    assert [job["state"] for job in jobdash_json("ls")] == ["running"]
    until(lambda: relay.open_connections == 0)  # A login that asked nothing is not kept.
    account.clear_queues()  # Slurm lists the job as running for a moment longer.
    assert jobdash("dev", stdin="cat train.py").stdout == "one\n"


def test_it_says_why_it_waits_and_that_there_is_no_tmux(project, new_account, configure):
    account = new_account("bookworm")
    configure(hpc=account.settings("slurm"))
    with Terminal("dev", "--partition", "short", "--option=--hold") as terminal:
        terminal.sees("Waiting: .*hold")
        jobdash("release", "hpc:dev-mlp")
        terminal.sees(r"(?s)with (9|10)m left.*no tmux, so this shell .* will not survive.*\$ ")
        terminal.type("cat train.py; exit 4\n")
        terminal.sees("one")
        assert terminal.process.wait(60) == 4
    done = jobdash("dev", "--jupyter", status=1)
    assert "no Jupyter in the environment" in done.stderr and "jupyterlab" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
@pytest.mark.long_for("htcondor")
def test_jupyter_is_private_and_comes_back(
    scheduler, project, behind_relay, relay, new_account, start, tmp_path, monkeypatch
):
    account = behind_relay(scheduler, job_setup=JUPYTER)
    opened = tmp_path / "opened"
    browser = f'echo "$1" $(stat -c %a "${{1#file://}}") $(cat "${{1#file://}}") >{opened}'
    program(tmp_path / "bin", "browser", browser, monkeypatch)
    monkeypatch.setenv("BROWSER", "browser")
    command = start("dev", "--jupyter", "--mem", "1G")
    url = command.stdout.readline().strip()
    assert url, command.stderr.read()
    token = re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=(\w{48})", url)[1]
    assert listing(url) == {"train.py", "lib", "README"}
    assert listing(url.replace(token, "0" * 48)) is None

    page, mode, text = until(lambda: opened.exists() and opened.read_text()).split(" ", 2)
    assert token not in page and mode == "600" and url in text
    assert local_processes_naming(token) == []
    (pid,) = run_testbed("trixie", "root", "pgrep", "-u", account.user, "jupyter-server").split()
    places = f"{account.home} /proc/{pid}/root/tmp/ /var/lib/testbed/condor/execute"
    search = f"grep -rls {token} {places} /proc/{pid}/environ"
    assert run_testbed("trixie", "root", "sh", "-c", search, check=False)
    assert new_account().sh(search, check=False) == ""
    assert not account.sh(f"grep -rls {token} {account.home}", check=False)

    relay.cut()
    until(lambda: listing(url))
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130 and not Path(page.removeprefix("file://")).exists()
    again = start("dev", "--jupyter")
    assert token in again.stdout.readline()
    account.clear_queues()
    assert "Its files are kept" in again.communicate(timeout=100)[1]
    until(lambda: not processes_of(account))


@pytest.mark.long
def test_jupyter_asks_before_a_second_login(project, behind_relay, relay):
    behind_relay("slurm", "prompted", job_setup=JUPYTER)
    with Terminal("dev", "--jupyter", "--mem", "1G") as terminal:
        terminal.sees("Password")
        terminal.type(f"{ANSWER}\n")
        url = terminal.sees(r"(http://\S+=\w{48})")[1]
        relay.cut()
        terminal.sees("Press Enter")
        assert relay.accepted == 1
        terminal.type("\n")
        terminal.sees("Password")
        terminal.type(f"{ANSWER}\n")
        terminal.sees("hpc is back")
        assert listing(url)


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("c.IdentityProvider.token = ''", "switch off its token"),
        ("import os; os._exit(3)", "did not start"),
    ],
    ids=["open to all", "crashing"],
)
def test_a_jupyter_with_bad_settings_is_not_left_running(
    settings, said, project, account, configure
):
    configure(hpc=account.settings("slurm", job_setup=JUPYTER))
    account.sh("mkdir .jupyter")
    account.write(".jupyter/jupyter_server_config.py", settings)
    assert said in jobdash("dev", "--jupyter", "--mem", "1G", status=1).stderr
    until(lambda: not any("bin/jupyter" in each for each in processes_of(account)))


def test_code_opens_on_a_host_that_is_included_only_after_asking(
    project, account, configure, tmp_path, monkeypatch
):
    configure(hpc=account.settings("slurm"))
    program(tmp_path / "bin", "code", f'echo "$@" >{tmp_path}/asked', monkeypatch)
    config = Path.home() / ".ssh/config"
    config.parent.mkdir()
    (tmp_path / "dotfile").write_bytes(before := b"Host mine\r\n  User me\r\n")
    config.symlink_to(tmp_path / "dotfile")
    assert "add --yes" in jobdash("dev", "--code", status=2).stderr
    with Terminal("dev", "--code") as terminal:
        terminal.sees("Add it?")
        terminal.type("n\n")
        assert terminal.process.wait(60) == 1
    assert config.read_bytes() == before and jobdash_json("ls") == []

    jobdash("dev", "--code", "--yes")
    jobdash("dev", "--code")
    first, _, rest = config.read_bytes().partition(b"\r\n")
    assert first.startswith(b"Include ") and rest == before and config.is_symlink()
    work = f"{account.home}/.jobdash/runs/dev-mlp/work"
    uri = f"vscode-remote://ssh-remote+jobdash-hpc-dev-mlp{work}"
    assert (tmp_path / "asked").read_text() == f"--folder-uri {uri}\n"
    assert re.fullmatch(r"n\d\n", ssh(config, "hostname", env={"PATH": "/usr/bin:/bin"}).stdout)


def test_each_scheduler_of_a_host_gets_a_node_of_its_own(project, account, configure):
    configure(hpc=account.settings())
    assert jobdash("dev", "-d").stdout == "hpc:dev-mlp\n"
    unshared = ("dev", "-d", "-c", "hpc-htcondor", "--option", "should_transfer_files = YES")
    assert "would be lost with the job" in jobdash(*unshared, status=2).stderr
    for _ in range(2):
        assert jobdash(*unshared[:4]).stdout == "hpc-htcondor:dev-mlp-htcondor\n"


@pytest.mark.long
def test_htcondor_holds_a_job_at_its_limit_and_the_next_one_replaces_it(
    project, account, configure
):
    configure(hpc=account.settings("htcondor"))
    jobdash("dev", "--time", "5s", "-d")
    until(lambda: jobdash_json("ls")[0]["state"] in ("held", "failed"), 280)
    assert jobdash("dev", stdin="cat train.py").stdout == "one\n"
    assert account.sh("condor_q -af JobStatus") == "2"


def test_a_key_in_the_capacity_view_gets_a_node(project, account, configure):
    configure(hpc=account.settings("slurm"))
    with Terminal() as terminal:
        terminal.sees("hpc")
        terminal.type("i")
        terminal.sees("get a node")
        terminal.type("n")
        terminal.sees("This submits hpc:dev-mlp")
        terminal.type("y")
        if terminal.sees(f"{PROMPT}|Its shell is ready")[0].startswith("Its"):
            terminal.type("y")
            terminal.sees(PROMPT)
        terminal.type("x=$((6*7)); echo x$x\n")
        terminal.sees("x42")
        terminal.type("\x02d")
        terminal.sees("running")
        terminal.type(">")
        terminal.sees("x42")
