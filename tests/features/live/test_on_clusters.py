"""Looking into real jobs. Only nvidia-smi is a stand-in."""

import json
import re
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobdash.schedulers.slurm import access
from tests.features.live.conftest import (
    FORKS,
    TWO_NODES,
    WAIT,
    running,
    running_on_pool,
    steps,
    with_stand_in,
)
from tests.features.live.terminal import Terminal
from tests.schedulers.slurm.bench import Bench
from tests.support import eventually, jobdash, jobdash_json, until

pytestmark = pytest.mark.posix

# Rank 0 works for as long as the file is there.
RANK = """#!/bin/bash
[ $SLURM_PROCID = 1 ] || { touch began.$SLURM_JOB_ID; while [ ! -e rest ]; do :; done; }
until [ -e go ]; do sleep 0.3; done
"""
UNTIL_USR1 = """import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
open(sys.argv[1], "w").close()
signal.sigwait([signal.SIGUSR1])"""
HOLD = """import os, time
resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
held = b"x" * (183 * 2**20 - resident)
open(f"began.{os.environ['SLURM_JOB_ID']}", "w").close()
time.sleep(600)"""
HANGING_SSTAT = """$real "$@" | sed '/^STUCK/,$d'; exec sleep 600"""
ECHO = """
import socket, socketserver, sys
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
server = socketserver.ThreadingTCPServer((sys.argv[1], 0), Echo)
print(server.server_address[1], file=open(sys.argv[2], "w"), flush=True)
server.serve_forever()
"""


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read()


def test_each_node_shows_its_own_use_and_a_hung_driver_is_unknown(account, configure):
    configure(hpc=account.settings("slurm", setup=with_stand_in(account)))
    account.write("rank.sh", RANK)
    id = running(account, "srun ./rank.sh", *TWO_NODES)
    busy, idle = jobdash_json("top", f"hpc:{id}")
    account.sh("touch rest hang")
    assert (busy["ref"], busy["node"], idle["node"]) == (f"hpc:{id}", "n2", "n3")
    assert 1.3 > busy["cpu_cores"] > idle["cpu_cores"] + 0.03
    assert 2**17 < idle["memory_bytes"] < busy["memory_bytes"] < 100 * 2**20
    assert busy["gpus"] == [
        {"model": "NVIDIA A100-SXM4-80GB", "utilization": 94, "memory_bytes": 9400 * 2**20}
    ]
    assert [gpu["utilization"] for gpu in idle["gpus"]] == [0]

    done = jobdash("top", "--json")
    answers, hung = json.loads(done.stdout)
    assert (answers["gpus"][0]["utilization"], hung["gpus"][0]["utilization"]) == (94, None)
    assert hung["memory_bytes"] and "n3: nvidia-smi does not answer" in done.stderr


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("-w n2 -n2 --gpus-per-task=a100:1", [2]),
        ("-w n2 -n4 --ntasks-per-gpu=2", [2]),
        ("-N2 --gpus=3", [2, 1]),
    ],
)
def test_all_gpus_are_there_however_they_were_asked_for(account, configure, options, counts):
    configure(hpc=account.settings("slurm", setup=with_stand_in(account)))
    id = running(account, WAIT, "-p", "gpu", "--mem=100", "-t", "10", *options.split())
    nodes = jobdash_json("top", f"hpc:{id}")
    assert sorted((len(node["gpus"]) for node in nodes), reverse=True) == counts
    for node in nodes:
        assert {gpu["utilization"] for gpu in node["gpus"]} == {94 if node["node"] == "n2" else 0}
        words = ("--node", node["node"], "--", "printenv", "CUDA_VISIBLE_DEVICES")
        assert len(jobdash("exec", f"hpc:{id}", *words).stdout.split(",")) == len(node["gpus"])


async def test_a_node_that_hangs_sstat_soon_holds_up_no_other_job(account, hosts, monkeypatch):
    first, stuck, last = ids = [running(account, WAIT, "-w", f"n{n}") for n in (1, 2, 3)]
    slurm = await Bench(account, hosts).shimmed("sstat", HANGING_SSTAT.replace("STUCK", stuck))
    monkeypatch.setattr(access, "SSTAT_SECONDS", 3)
    jobs = sorted(await slurm.queue.lookup(ids), key=lambda job: job.id)
    assert (await slurm.access.readings(jobs)).keys() <= {first}

    async def others_are_read():
        return (await slurm.access.readings(jobs)).keys() == {first, last}

    await eventually(others_are_read)


@pytest.mark.long_for("bookworm")
def test_a_watched_job_ends_like_its_twin(slurm_account, configure):
    account = slurm_account
    configure(hpc=account.settings("slurm"))
    step = 'import time; x = b"x" * 2**25; time.sleep(2); print(1)'
    # The second step waits for the signal to have come, or a late one would end it.
    body = f"trap : USR1; srun python3 -c '{UNTIL_USR1}' began.$SLURM_JOB_ID\n"
    # srun would say that it had to wait, if the controller still listed the first step.
    body += "while squeue -hs -j $SLURM_JOB_ID -o %j | grep -q python3; do sleep 0.2; done\n"
    body += f"srun python3 -c '{step}'"
    # On n3, whose cores have two threads, a job gets two CPUs.
    options = ["--mem=200", *(["--exclude=n3"] if account.suite == "trixie" else [])]
    watched, twin = (running(account, body, *options) for _ in range(2))
    with Terminal("top", f"hpc:{watched}") as top:
        top.sees(r"\d of 1 core")
        until(lambda: steps(account, watched))
        account.sh(f"scancel --signal=USR1 {watched} {twin}")
        until(lambda: not account.sh("squeue --me -h"))
    fields = "State,ExitCode,DerivedExitCode,AllocTRES"
    records = until(
        lambda: (
            "RUNNING" not in (text := account.sh(f"sacct -nPX -j {watched},{twin} -o {fields}"))
            and text.split("\n")
        )
    )
    assert records[0] == records[1] and records[0].startswith("COMPLETED|0:0|0:0")
    assert steps(account, watched) == ["jobdash-top|COMPLETED|0:0"]
    logs = [account.path(f"slurm-{id}.out").read_text() for id in (watched, twin)]
    assert logs == ["1\n", "1\n"]
    first, second = (jobdash_json("show", f"hpc:{id}")["usage"] for id in (watched, twin))
    assert first["peak_memory_bytes"] == pytest.approx(second["peak_memory_bytes"], rel=0.15)


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_nothing_outlives_a_killed_jobdash(account, configure, start, transport):
    configure(hpc=account.settings("slurm", transport=transport))
    id = running(account, WAIT, *TWO_NODES)
    command = start("exec", f"hpc:{id}", "--", "sh", "-c", "echo in; sleep 600")
    with Terminal("top", f"hpc:{id}") as top:
        top.sees("n3.*nvidia-smi")
        assert command.stdout.readline() == "in\n"
    command.kill()
    ended = ["jobdash-exec|COMPLETED|0:0", "jobdash-top|COMPLETED|0:0"]
    until(lambda: sorted(steps(account, id)) == ended, 40)
    until(
        lambda: not account.sh(f"ps -o args= -u {account.user} | grep '[j]d_feed\\|[s]run '", False)
    )


def test_htcondor_is_sampled_and_the_job_leaves_all_the_same(account, configure):
    configure(pool=account.settings("htcondor"))
    id = running_on_pool(account)
    done = jobdash(
        "exec", f"pool:{id}", "--", "sh", "-c", "echo '*  a'; cat; exit 4", stdin="b", status=4
    )
    assert done.stdout == "*  a\nb"
    with Terminal("top", f"pool:{id}") as top:
        until(lambda: account.sh(f"ps -o args= -u {account.user} | grep '[j]d_size'", False))
        top.sees(r"\d of 1 core")
        account.sh("touch go")
        top.sees("stopped running")
    assert until(lambda: account.sh(f"condor_history {id} -af JobStatus ExitCode")) == "4 0"


def test_forked_workers_count_once_without_a_cgroup(account, configure):
    configure(pool=account.settings("htcondor"))
    account.write("forks.py", FORKS)
    id = running_on_pool(
        account, "request_memory = 256", first=f"python3 {account.home}/forks.py &"
    )
    until(lambda: account.path("forked").exists())
    [node] = jobdash_json("top", f"pool:{id}")
    assert node["current"] and 40 * 2**20 < node["memory_bytes"] < 60 * 2**20


def test_a_job_near_its_limit_is_entered_only_with_consent(account, configure):
    configure(hpc=account.settings("slurm"))
    account.write("hold.py", HOLD)
    id = running(account, "exec python3 hold.py", "--mem=200")
    words = ("exec", f"hpc:{id}", "--", "echo", "in")
    refusal = jobdash(*words, status=2).stderr
    assert re.search(r"uses 18\d MB of its 200 MB.*add --yes", refusal) and not steps(account, id)
    assert jobdash("exec", "--yes", *words[1:]).stdout == "in\n"
    with Terminal() as terminal:
        terminal.sees("running")
        terminal.type(">")
        terminal.sees("Near its memory limit")
        terminal.type("y")
        terminal.sees(r"@\w+.*\$ ")


def test_exec_and_its_refusals(new_account, configure):
    account = new_account("trixie", "noisy")
    configure(hpc=account.settings("slurm"))
    account.sh("mkdir 'a b'")
    id = running(account, f"cd; {WAIT}", *TWO_NODES, "-D", f"{account.home}/a b")
    script = 'hostname; pwd; cat; echo "$0 $CUDA_VISIBLE_DEVICES" >&2; exit 3'
    words = ("exec", f"hpc:{id}", "--node", "n3", "--", "sh", "-c", script, "$(x)!")
    done = jobdash(*words, stdin="in\n", status=3)
    assert done.stdout == f"n3\n{account.home}/a b\nin\n"
    assert re.fullmatch(r"\$\(x\)! \d\n", done.stderr)
    assert "Its nodes are n[2-3]" in jobdash("shell", f"hpc:{id}", "--node", "n1", status=2).stderr
    assert "read-only" in jobdash("--read-only", *words, status=1).stderr
    waiting = account.sbatch("true", "--hold")
    assert "is not running: it is held" in jobdash("top", f"hpc:{waiting}", status=1).stderr

    account.sh("mkdir site")
    account.write(
        "site/srun", "#!/bin/sh\necho 'srun: error: Access/permission denied' >&2; exit 1"
    )
    configure(hpc=account.settings("slurm", setup=f"setenv PATH {account.home}/site:$PATH"))
    assert "permission denied. The site may forbid steps" in jobdash(*words, status=1).stderr
    done = jobdash("top", f"hpc:{id}", "--json")
    assert "forbid steps" in done.stderr and json.loads(done.stdout)[0]["memory_bytes"]
    assert steps(account, id) == ["jobdash-exec|COMPLETED|0:0"]


@pytest.mark.parametrize("way", ["slurm asyncssh", "slurm openssh", "htcondor asyncssh"])
def test_a_shell_from_the_dashboard(account, configure, way):
    scheduler, transport = way.split()
    configure(hpc=account.settings(scheduler, transport=transport))
    running(account) if scheduler == "slurm" else running_on_pool(account)
    with Terminal() as terminal:
        terminal.sees("running")
        terminal.type(">")
        terminal.sees(r"@\w+.*\$ ")
        terminal.resize(31, 97)
        terminal.type(
            "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.2; done; echo $((6*7)); cat\n"
        )
        terminal.sees(r"42\r")
        until(lambda: terminal.type("\x03") or terminal.sees(r"\^C|\$ "))
        terminal.type("echo $((7*7))\n")
        terminal.sees(r"49\r")
        terminal.type("exit 5\n")
        terminal.sees("running")
        terminal.type("q")
        assert terminal.process.wait(30) == 0


def test_jupyter_on_a_nodes_loopback_is_reached(account, configure, start):
    configure(hpc=account.settings("slurm"))
    server = "/opt/tools/bin/jupyter-server --no-browser --port $((20000 + SLURM_JOB_ID % 9000))"
    id = running(account, f"touch began.$SLURM_JOB_ID; {server}", "--mem=600")
    until(lambda: "?token=" in account.path(f"slurm-{id}.out").read_text())
    command = start("forward", f"hpc:{id}")
    url = command.stdout.readline().strip()
    base, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/\?(token=\w{48})", url).groups()
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(get, [f"{base}/api/contents?{token}"] * 12))
    assert all(b"job.sh" in answer for answer in answers)
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130
    until(lambda: steps(account, id) == ["jobdash-forward|COMPLETED|0:0"])


@pytest.mark.parametrize(
    "way", ["slurm asyncssh n1", "slurm openssh n1", "htcondor openssh 127.0.0.1"]
)
@pytest.mark.long_for("htcondor openssh 127.0.0.1")
def test_a_port_carries_bytes_both_ways(account, configure, start, way):
    scheduler, transport, host = way.split()
    configure(hpc=account.settings(scheduler, transport=transport))
    account.write("echo.py", ECHO)
    # A node knows itself as 127.0.0.1, so its outside address comes from the login node.
    address = account.sh(f"getent ahostsv4 {host}").split()[0]
    first = f"python3 {account.home}/echo.py {address} {account.home}/port &"
    first += "\necho 'TensorBoard 2.1 at http://elsewhere.invalid:6006/'"
    slurm = scheduler == "slurm"
    if slurm:
        id = running(account, f"{first}\n{WAIT}", "-w", host)
    else:
        id = running_on_pool(account, first=first)
    port = until(lambda: account.sh("cat port", check=False))
    command = start("forward", f"hpc:{id}", port)
    url = command.stdout.readline()
    assert url, command.stderr.read()
    local = int(re.fullmatch(r"http://127.0.0.1:(\d+)/\n", url)[1])
    data = bytes(range(256)) * 12_000
    with socket.create_connection(("127.0.0.1", local)) as link, ThreadPoolExecutor() as pool:
        pool.submit(lambda: (link.sendall(data), link.shutdown(socket.SHUT_WR)))
        assert link.makefile("rb").read() == data
    taken = jobdash("forward", f"hpc:{id}", port, "--local-port", local, status=1)
    assert "it is in use" in taken.stderr
    assert not slurm or steps(account, id) == []


def test_exec_waits_for_a_job_that_is_still_starting(account, configure):
    """The wrapper refuses once, in the words that condor_ssh_to_job has for such a job."""
    account.sh("mkdir bin")
    refuse = "echo '(Use -auto-retry to keep trying periodically.)' >&2; exit 1"
    wrapper = f'#!/bin/sh\n! mkdir ~/asked 2>&- || {{ {refuse}; }}\nexec /usr/bin/${{0##*/}} "$@"\n'
    account.write("bin/condor_ssh_to_job", wrapper)
    configure(pool=account.settings("htcondor", setup="export PATH=$HOME/bin:$PATH"))
    assert jobdash("exec", running_on_pool(account), "--", "echo", "in").stdout == "in\n"
    assert account.path("asked").exists()


def test_shell_and_forward_wait_for_the_job_and_then_for_its_server(account, configure, start):
    configure(hpc=account.settings("slurm", poll_seconds=5))
    account.sh("mkdir there")
    account.write("echo.py", ECHO)
    body = """until [ -e ~/go ]; do sleep 0.2; done
        python3 ~/echo.py 127.0.0.1 ~/port & until [ -s ~/port ]; do sleep 0.1; done
        echo "TensorBoard 2.1 at http://localhost:$(cat ~/port)/"; wait"""
    id = account.sbatch(body, "--hold", "-w", "n1", "-D", f"{account.home}/there")
    shell, forward = start("shell", id), start("forward", id)
    assert "is queued" in shell.stderr.readline() and "Waiting: " in shell.stderr.readline()
    account.sh(f"scontrol release {id}")
    assert shell.communicate("hostname", timeout=100)[0] == "n1\n"
    until(lambda: "Waiting for the server" in forward.stderr.readline())
    account.sh("touch go")
    assert forward.stdout.readline().startswith("http://127.0.0.1:")

    never = account.sbatch("true", "--hold")
    waiting = start("shell", never)
    assert "is queued" in waiting.stderr.readline()
    account.sh(f"scancel {id} {never}")
    assert "is cancelled" in waiting.communicate(timeout=100)[1] and waiting.returncode == 1
    done = jobdash("shell", id, stdin="hostname; pwd; exit 5", status=5)
    assert done.stdout == f"login1\n{account.home}/there\n" and "on the login node" in done.stderr
    account.sh("rm -r there")
    assert "is gone" in jobdash("shell", id, status=1).stderr
