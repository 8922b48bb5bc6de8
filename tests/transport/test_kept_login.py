"""One login for many commands, at an account that asks for a code."""

import asyncio
import json
import os
import secrets
import signal
import stat
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from jobdash.cluster.head_start import head_start
from jobdash.config.models import ClusterConfig
from jobdash.errors import LoginError, UnreachableError
from jobdash.options import Options
from jobdash.transport import lane
from jobdash.transport.ssh import head_start as started
from jobdash.transport.ssh import openssh, traffic
from jobdash.transport.ssh.kept_login import KeptLogin, record_of
from jobdash.transport.ssh.route import Target, route_to
from tests.relay import Relay
from tests.support import eventually, jobdash, until
from tests.transport.rig import ANSWER, SshConfig, Sshd, User, local_processes_naming
from tests.transport.test_link import in_pieces
from tests.transport.test_terminal import on_a_terminal

pytestmark = pytest.mark.posix


@pytest.fixture
def site(new_account, tmp_path, relay):
    """Its settings, and the place of its login, which is ended after the test."""
    ssh = SshConfig(tmp_path)
    settings = ssh.add("hpc", new_account(kind="prompted"), Port=relay.port)
    kept = KeptLogin(route_to(Target("hpc", ssh_config=str(ssh.path))))
    yield settings, kept
    kept.end()


def set_up(terminal):
    terminal.type_at("A short name", "\n")
    terminal.type_at("Password: ", f"{ANSWER}\n")
    terminal.type_at("for runs", "\n")
    terminal.type_at("for results", "\n")
    until(lambda: "Keep the login" in terminal.shown)


def test_setup_and_later_commands_ask_once(site):
    settings, kept = site
    with on_a_terminal("-F", settings["ssh_config"], "setup", "hpc") as (terminal, process):
        set_up(terminal)
        terminal.type_at("Keep the login", "\n")
        assert process.wait() == 0 and terminal.shown.count("Password") == 1
    assert tomllib.loads(Options().config_path.read_text())["clusters"]["hpc"]["keep_login"] == "8h"
    assert stat.S_IMODE(kept.socket.parent.stat().st_mode) == 0o700

    # With no terminal, a command that had to log in would fail.
    assert "through the kept login" in jobdash("doctor").stdout
    listing = [sys.executable, "-X", "importtime", "-m", "jobdash", "ls", "--json"]
    listed = subprocess.run(listing, capture_output=True, text=True, check=True)
    assert json.loads(listed.stdout) == [] and "asyncssh" not in listed.stderr
    before_session = listed.stderr.partition("cluster.head_start")[0]
    assert "asyncio" not in before_session and "model.job" not in before_session
    assert jobdash("logout", "hpc-htcondor").stdout == "hpc: logged out.\n"
    assert "jobdash login" in jobdash("ls", status=3).stderr


@pytest.mark.parametrize("killed", [False, True])
def test_setup_keeps_no_login_unasked(site, killed):
    settings, kept = site
    with on_a_terminal("-F", settings["ssh_config"], "setup", "hpc") as (terminal, process):
        set_up(terminal)
        assert kept.running
        if not killed:
            terminal.type_at("Keep the login", "no\n")
            assert process.wait() == 0 and "keep_login" not in Options().config_path.read_text()
    until(lambda: not kept.running)


async def test_whoever_lost_the_login_asks_nobody_and_takes_up_the_next(site, shell_for):
    settings, kept = site
    keeping = ClusterConfig(**settings, keep_login="1h")
    await shell_for(keeping, User(ANSWER)).run(":")
    unasked = User()
    watcher = shell_for(ClusterConfig(**settings), unasked)
    await watcher.run(":")

    kept.end()
    await eventually(lambda: not watcher.host.transport.connected)
    with pytest.raises(LoginError, match="logging in needs you"):
        await watcher.run(":")
    await shell_for(keeping, User(ANSWER)).run(":")

    assert (await watcher.run("echo back")).text == "back\n" and not unasked.asked


async def test_the_login_ends_once_unused(site, shell_for):
    settings, kept = site
    shell = shell_for(ClusterConfig(**settings, keep_login="5s"), User(ANSWER))
    await shell.run(":")
    assert kept.running
    await shell.host.close()
    # Asking it would count as use.
    await eventually(lambda: not kept.socket.exists())


async def test_a_folder_that_others_can_enter_is_refused(site, shell_for, monkeypatch, tmp_path):
    monkeypatch.setattr("jobdash.transport.ssh.kept_login.MAX_SOCKET_BYTES", 999)
    (tmp_path / "state/jobdash/logins").mkdir(0o755, parents=True)
    with pytest.raises(LoginError, match="only you can enter"):
        await shell_for(ClusterConfig(**site[0], keep_login="1h"), User(ANSWER)).run(":")


def test_login_needs_no_setting_and_says_where_it_cannot_share(site, configure, monkeypatch):
    configure(hpc=site[0] | {"scheduler": "slurm"})
    with on_a_terminal("login") as (terminal, process):
        terminal.type_at("Password: ", f"{ANSWER}\n")
        assert b"8h without use" in process.stdout.read()
    assert jobdash("login", "hpc").stdout == "hpc: already logged in.\n"
    assert "Did you mean" in jobdash("login", "hcp", status=2).stderr
    with monkeypatch.context() as without_ssh:
        without_ssh.setenv("PATH", "/nowhere")
        assert "Windows" in jobdash("login", status=1).stderr


@pytest.fixture
def own_logins_folder(monkeypatch):
    """Under a long state path, the sockets of all tests share one folder."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        yield Path(folder, "jobdash/logins")


async def test_logout_ends_a_login_whose_folder_has_been_opened_up(
    own_logins_folder, site, shell_for, configure
):
    settings, kept = site
    configure(hpc=settings)
    await shell_for(ClusterConfig(**settings, keep_login="1h"), User(ANSWER)).run(":")
    own_logins_folder.chmod(0o755)
    assert kept.socket.exists() and not kept.running
    assert jobdash("logout").stdout == "hpc: logged out.\n"
    until(lambda: not kept.socket.exists())


@pytest.fixture
async def logged_in(site, shell_for, monkeypatch):
    """The config of a cluster with no `keep_login`, as after `jobdash login`."""
    monkeypatch.setattr(openssh, "FROZEN_SECONDS", 2)
    await shell_for(ClusterConfig(**site[0], keep_login="1h"), User(ANSWER)).run(":")
    return ClusterConfig(**site[0])


async def test_a_head_start_is_taken_up_or_else_dropped(
    site, logged_in, shell_for, configure, monkeypatch
):
    def shells():
        return local_processes_naming(f"-S {site[1].socket} -o BatchMode")

    configure(hpc=site[0])
    monkeypatch.setattr(started, "_KEEP_SECONDS", 600)
    before = len(shells())
    with head_start(Options(), ["local:1"], submits=False):
        assert len(shells()) == before
    with head_start(Options(), ["hpc:1"], submits=False):
        assert len(shells()) == before + 1
    assert len(shells()) == before

    with head_start(Options(), ["1"], submits=False):
        shell = shell_for(logged_in)
        assert "PATH" in (await shell.account()).variables
    assert (await shell.run("echo kept")).text == "kept\n" and len(shells()) == before + 1

    monkeypatch.setattr(started, "_KEEP_SECONDS", 0)
    with head_start(Options(), [], submits=False):
        await eventually(lambda: len(shells()) == before + 1)


@pytest.mark.parametrize("cause", ["network", "stopped"])
async def test_a_frozen_login_is_named_and_one_answer_replaces_it(
    site, logged_in, shell_for, relay, cause
):
    kept, user = site[1], User(None, ANSWER)
    old = record_of(kept.socket).pid
    relay.freeze() if cause == "network" else os.kill(old, signal.SIGSTOP)
    with pytest.raises(UnreachableError, match=r"kept login to hpc is frozen.*jobdash login"):
        await shell_for(logged_in).run(":")
    with pytest.raises(LoginError, match="cancelled"):
        await shell_for(logged_in, user).run(":")
    assert kept.running and record_of(kept.socket).pid == old

    await shell_for(logged_in, user).run(":")
    assert "is frozen" in user.asked[1][1] and record_of(kept.socket).keep_seconds == 3600
    assert (await shell_for(logged_in).run("echo shared")).text == "shared\n"

    both = f"ssh: {kept.socket.with_suffix('')}"
    assert len(local_processes_naming(both)) == 2
    assert kept.end()
    until(lambda: not local_processes_naming(both))


async def test_commands_that_come_at_once_share_one_answer(site, shell_for, relay, monkeypatch):
    monkeypatch.setattr(openssh, "FROZEN_SECONDS", 2)
    config, user = ClusterConfig(**site[0], keep_login="1h"), User(*[ANSWER] * 6)
    for logins in (1, 2):  # First there is none, and then it is frozen.
        runs = [shell_for(config, user).run(":", changes=True) for _ in range(3)]
        assert all(done.ok for done in await asyncio.gather(*runs))
        assert len(user.asked) == relay.accepted == logins
        relay.freeze()


async def test_a_replaced_login_serves_its_users_to_the_end(site, logged_in, shell_for, relay):
    kept, watcher = site[1], shell_for(logged_in)
    await watcher.run(":")
    old, channel = kept.socket, await shell_for(logged_in).open("cat")
    relay.freeze()
    await shell_for(logged_in, User(ANSWER)).run(":")
    with pytest.raises(UnreachableError, match="is frozen"):
        await watcher.run(":")
    assert (await watcher.run(":")).ok and relay.accepted == 2

    relay.thaw()
    await channel.write(b"alive")
    assert await channel.output.exactly(5) == b"alive"
    os.kill(record_of(old).pid, signal.SIGTERM)
    await eventually(lambda: not old.exists())
    assert kept.running


async def test_a_login_that_freezes_in_use_may_thaw_or_be_replaced(logged_in, shell_for, relay):
    user = User(ANSWER)
    shell = shell_for(logged_in, user)
    await shell.run(":")
    for mend in (relay.thaw, shell.host.retry_now):
        relay.freeze()
        with pytest.raises(UnreachableError, match="is frozen"):
            await shell.run(":")
        assert relay.accepted == 1 and not user.asked
        mend()
        assert (await shell.run(":")).ok
    assert relay.accepted == 2


async def test_a_slow_shell_is_not_frozen(logged_in, shell_for):
    await shell_for(logged_in).run("echo 'sleep 3' >.bashrc")
    assert (await shell_for(logged_in).run("rm .bashrc")).ok


@pytest.mark.parametrize("way", ["request", "payload", "channel", "download"])
async def test_a_slow_transfer_is_not_frozen_for_anyone(site, logged_in, shell_for, relay, way):
    sender, text = shell_for(logged_in), secrets.token_hex(120_000)
    await sender.run(":")
    relay.bytes_per_second = 50_000

    async def transfer():
        if way == "request":
            return (await sender.run(f"printf {text} | wc -c", changes=True)).text
        if way == "payload":
            payload = lane.Payload(len(text), in_pieces(text.encode()))
            return (await sender.run("wc -c", stdin=payload)).text
        if way == "download":
            channel = await sender.open(f"head -c {len(text)} /dev/urandom")
            return len(await channel.output.exactly(len(text)))
        channel = await sender.open("wc -c")
        await channel.write(text.encode())
        channel.end_input()
        return await channel.output.exactly(99)

    before = relay.carried
    moving = asyncio.create_task(transfer())
    await eventually(lambda: relay.carried > before + 20_000)
    assert (await shell_for(logged_in).run(":")).ok
    assert int(await moving) == len(text) and relay.accepted == 1
    # Once it is over, a transfer no longer excuses a silence.
    await eventually(lambda: not traffic.is_busy(site[1].socket), timeout=10)


@pytest.mark.parametrize("kind", ["plain", "prompted"])
async def test_a_full_login_is_passed_over_only_if_it_asked_nothing(
    new_account, tmp_path, shell_for, monkeypatch, kind
):
    monkeypatch.setattr(lane, "_PAUSES_AFTER_REFUSAL", [0, 0])
    account, user = new_account(kind=kind), User(ANSWER)
    with Sshd("MaxSessions 1") as server, Relay(server.port) as relay:
        keys = {"PubkeyAuthentication": "no"} if kind == "prompted" else {}
        settings = SshConfig(tmp_path).add("hpc", account, Port=relay.port, **keys)
        config = ClusterConfig(**settings, keep_login="1h")
        holder = shell_for(config, user)
        await holder.run(":")
        if kind == "plain":
            assert (await shell_for(config).run(":")).ok and relay.accepted == 2
        else:
            with pytest.raises(UnreachableError, match="is full"):
                await shell_for(config, user).run(":")
            assert relay.accepted == 1
        assert "kept login" in str(holder.host.transport) and (await holder.run(":")).ok


def test_logout_ends_a_stopped_master(site, logged_in, configure):
    settings, kept = site
    configure(hpc=settings)
    os.kill(record_of(kept.socket).pid, signal.SIGSTOP)
    assert jobdash("logout").stdout == "hpc: logged out.\n"
    until(lambda: not local_processes_naming(f"ssh: {kept.socket}"))
