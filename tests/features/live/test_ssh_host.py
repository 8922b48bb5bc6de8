"""Real OpenSSH, scp and rsync through the host that `ssh-config` prints."""

import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.live.conftest import TWO_NODES, WAIT, running, running_on_pool, steps
from tests.support import jobdash, run_testbed, until
from tests.transport.rig import KEY, free_port, new_key, processes_of

pytestmark = pytest.mark.posix

GREET = """import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")"""


class Host:
    def __init__(self, folder, *args):
        self.file = folder / "host config"
        self.file.write_text(jobdash("ssh-config", *args).stdout)
        self.name = self.file.read_text().split()[1]

    def command(self, *words, options=()):
        return ["ssh", "-F", self.file, *options, self.name, *words]

    def ssh(self, *words, options=(), stdin=""):
        command = self.command(*words, options=options)
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def start(self, *words, options=()):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self.command(*words, options=options), text=True, **pipes)


def connect(port):
    link = socket.socket()
    if link.connect_ex(("127.0.0.1", port)) == 0:
        return link
    link.close()
    return None


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
@pytest.mark.long_for("htcondor")
def test_what_an_editor_does(scheduler, account, configure, tmp_path):
    configure(hpc=account.settings(scheduler, job_setup="export PATH=/tools:$PATH"))
    account.write(".bashrc", "PATH=/usr/bin:/bin\n")
    account.write("greet.py", GREET)
    if scheduler == "slurm":
        id = running(account, WAIT, "--gres=gpu:1")
    else:
        id = running_on_pool(account, "request_gpus = 1")
    host = Host(tmp_path, f"hpc:{id}")
    assert host.name == f"jobdash-hpc-{id}"
    done = host.ssh('cat; echo "$PWD ${PATH%%:*} gpu$CUDA_VISIBLE_DEVICES"; exit 3', stdin="in\n")
    assert re.fullmatch(rf"in\n{account.home} /tools gpu\d+\n", done.stdout), done.stderr
    assert (done.returncode, done.stderr) == (3, "")
    shell = host.ssh(options=["-tt"], stdin='echo "$(tty) ${PATH%%:*}"; exit\n')
    assert re.search(r"/dev/pts/\d+ /tools", shell.stdout), shell.stderr

    # VS Code starts its server by a script on stdin, and reaches it through SOCKS.
    socks, local = free_port(), free_port()
    with host.start(options=["-T", "-D", str(socks)]) as editor:
        editor.stdin.write("python3 greet.py & read -r _; kill $!\n")
        editor.stdin.flush()
        port = int(editor.stdout.readline())
        with until(lambda: connect(socks)) as link:
            link.sendall(b"\4\1" + port.to_bytes(2, "big") + bytes([127, 0, 0, 1, 0]))
            assert link.makefile("rb").read()[8:] == b"hello"

        data = os.urandom(3_000_000)
        (tmp_path / "out").write_bytes(data)
        commands = [
            ["scp", "-F", host.file, tmp_path / "out", f"{host.name}:by-scp"],
            ["rsync", "-e", f"ssh -F '{host.file}'", tmp_path / "out", f"{host.name}:by-rsync"],
        ]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(subprocess.call, commands)) == [0, 0]
        assert account.path("by-scp").read_bytes() == account.path("by-rsync").read_bytes() == data

        with host.start(options=["-N", "-L", f"{local}:127.0.0.1:{port}"]) as forward:
            with until(lambda: connect(local)) as link:
                assert link.recv(5) == b"hello"
            editor.communicate("\n")
            # The job's end must end the connection, or HTCondor would keep the job.
            account.sh("touch go")
            assert forward.wait(100) == 255
    until(lambda: not processes_of(account))
    assert "is not running" in host.ssh("true").stderr
    if scheduler == "slurm":
        assert set(steps(account, id)) == {"jobdash-ssh|COMPLETED|0:0"}
        assert account.sh(f"sacct -nXP -j {id} -o State,DerivedExitCode") == "COMPLETED|0:0"


def test_nobody_else_gets_in(account, new_account, configure, tmp_path):
    configure(hpc=account.settings("slurm"))
    id = running(account, WAIT, *TWO_NODES)
    host = Host(tmp_path, f"hpc:{id}", "--node", "n3")
    assert host.name == f"jobdash-hpc-{id}-n3"
    block, other = host.file.read_text(), new_account()
    with host.start("hostname; read -r _") as session:
        assert session.stdout.readline() == "n3\n"
        find = f"pgrep -u {account.user} -f '^sshd.*{account.user}.*notty' | tail -n 1"
        pid = run_testbed("trixie", "root", "sh", "-c", find)
        sockets = {
            name.removeprefix("socket:[")[:-1]
            for name in run_testbed(
                "trixie", "root", "sh", "-c", f"readlink /proc/{pid}/fd/*"
            ).split()
        }
        tcp = run_testbed("trixie", "root", "cat", "/proc/net/tcp")
        assert sockets and sockets.isdisjoint(line.split()[9] for line in tcp.splitlines())
        keys = account.sh(f"srun --jobid {id} --overlap -N1 -n1 -w n3 sh -c 'ls /tmp/*/host_key'")
        assert "ermission denied" in other.sh(f"srun -w n3 cat {keys} 2>&1", check=False)
        assert "denied" in other.sh(f"srun --jobid {id} --overlap true 2>&1", check=False)
        session.communicate("\n")

    # Not even the key that logs this user in to the cluster is accepted.
    host.file.write_text(re.sub(r"IdentityFile .*", f"IdentityFile {KEY}", block))
    assert "Permission denied (publickey)" in host.ssh("true").stderr
    (tmp_path / "known").write_text(f"jobdash-job {new_key(tmp_path / 'key')}")
    host.file.write_text(re.sub(r"HostsFile .*", f"HostsFile {tmp_path}/known", block))
    assert "Host key verification failed" in host.ssh("true").stderr
    look = f"srun --jobid {id} --overlap -N1 -n1 -w n3 find /tmp -user {account.user} 2>&1"
    until(lambda: "host_key" not in account.sh(look, check=False))


def test_a_site_without_sshd_or_steps_gets_the_cause(account, configure):
    id = running(account)
    account.sh("mkdir site")
    configure(hpc=account.settings("slurm", setup="export PATH=$HOME/site:$PATH"))
    # The node has an sshd, so the step's script is made to look for it under another name.
    renamed = '$(printf %s "$word" | sed -E "s#(-v |sbin/)sshd#&-gone#g")'
    rename = f'for word; do shift; set -- "$@" "{renamed}"; done'
    account.write("site/srun", f'#!/bin/sh\n{rename}\nexec /usr/bin/srun "$@"')
    said = jobdash("ssh-config", id, status=1).stderr
    assert " has no sshd" in said and f"jobdash shell hpc:{id}" in said
    account.write(
        "site/srun", "#!/bin/sh\necho 'srun: error: Access/permission denied' >&2; exit 1"
    )
    assert "may forbid steps" in jobdash("ssh-config", id, status=1).stderr
