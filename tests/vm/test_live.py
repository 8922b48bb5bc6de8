"""Looking into jobs whose memory and devices the kernel really limits."""

import json
import subprocess

import pytest

from jobdash.model.units import MIB
from tests.features.live.terminal import Terminal
from tests.features.project.conftest import commit
from tests.features.project.packages import write_files
from tests.support import jobdash, jobdash_json, until

pytestmark = pytest.mark.posix

# Usage: job.py cache, for 20 MB that five processes share and a file larger than the job's memory;
# or job.py MB, to take all of the job's memory but so much.
JOB = """import os, re, sys, time
def read(name):
    path = re.sub("/step_.*", "", open("/proc/self/cgroup").read().strip()[3:])
    return open(f"/sys/fs/cgroup{path}/{name}").read()
def left():
    cache = sum(map(int, re.findall(r"active_file (\\d+)", read("memory.stat"))))
    return int(read("memory.max")) - int(read("memory.current")) + cache
os.chdir(sys.path[0])
if sys.argv[1] == "cache":
    held = b"x" * 20 * 2**20
    os.system("/bin/dd if=/dev/zero of=large bs=1M count=140 conv=fsync")
    all(os.fork() for _ in range(4)) or time.sleep(900)
else:
    held = []
    while (more := left() - int(float(sys.argv[1]) * 2**20)) > 2**18:
        held.append(b"x" * (more // 2))
        time.sleep(0.1)
open("ready", "w").close()
time.sleep(900)
"""
# Like the real one, this stand-in lists only the cards that it may open, and numbers them anew.
NVIDIA_SMI = """#!/bin/sh
index=0
for card in /dev/nvidia[0-9]; do
  case $(cat "$card" 2>&1) in *"not permitted"*) continue ;; esac
  echo "$index, GPU-${card#/dev/nvidia}, 93, 1, 2, Disabled, A100"
  index=$((index + 1))
done
"""


def start(account, cluster, argument):
    account.write("job.py", JOB)
    body = f"exec python3 {account.home}/job.py {argument}"
    if cluster == "hpc":
        id = account.sbatch(body, "--mem=128")
    else:
        id = account.condor_submit(body, "request_memory = 128") + ".0"
    until(lambda: "ready" in account.sh("ls").split(), 300)
    return f"{cluster}:{id}"


@pytest.mark.parametrize("cluster", ["hpc", "pool"])
def test_neither_file_cache_nor_forks_count_as_memory(account, cluster):
    ref = start(account, cluster, "cache")
    assert jobdash("exec", ref, "--", "echo", "in").stdout == "in\n"
    for words in ([ref], []):
        [node] = jobdash_json("top", *words)
        assert 20 * MIB < node["memory_bytes"] < 50 * MIB


@pytest.mark.parametrize(("cluster", "left"), [("hpc", 0.5), ("hpc", 6), ("pool", 10)])
def test_a_job_near_its_limit_survives_a_look(account, cluster, left):
    ref = start(account, cluster, left)
    assert "add --yes" in jobdash("exec", ref, "--", "echo", "in", status=2).stderr
    done = jobdash("top", ref, "--json")
    [node] = json.loads(done.stdout)
    assert (node["memory_bytes"] or node["memory_ceiling_bytes"]) > 115 * MIB
    assert "a sampler could end it" in done.stderr
    assert jobdash_json("show", ref)["state"] == "running"


def test_on_slurm_a_command_that_takes_too_much_dies_and_the_job_lives(account):
    ref = start(account, "hpc", 10)
    jobdash("exec", "--yes", ref, "--", "python3", "-c", "b'x' * 40 * 2**20", status=137)
    assert jobdash_json("show", ref)["state"] == "running"


@pytest.mark.parametrize("options", ["-n2 --gpus-per-task=a100:1", "-n4 --ntasks-per-gpu=2"])
def test_all_of_the_jobs_gpus_can_be_opened(account, configure, options):
    account.write("nvidia-smi", NVIDIA_SMI)
    configure(hpc=account.settings("slurm", setup="export PATH=$HOME:$PATH"))
    id = account.sbatch("sleep 900", "--mem=100", *options.split())
    until(lambda: account.sh(f"squeue -h -j {id} -o %T") == "RUNNING", 300)
    assert jobdash("exec", f"hpc:{id}", "--", "nvidia-smi").stdout.count("A100") == 2
    [node] = jobdash_json("top", f"hpc:{id}")
    assert [gpu["utilization"] for gpu in node["gpus"]] == [93, 93]


@pytest.mark.parametrize("cluster", ["hpc", "pool"])
def test_a_dev_job_confines_its_shell_and_editor_and_sees_edits_on_nfs(
    account, cluster, tmp_path, monkeypatch
):
    commit(tmp_path / "mlp", {"a.py": "one\n", "b.py": "one\n"})
    monkeypatch.chdir(tmp_path / "mlp")
    dev = ("dev", "-c", cluster, "--mem", "200M")
    group = "$(sed 's/^0:://; s#/step_.*##; s#/sshd$##' /proc/self/cgroup)"
    limit = f"cat /sys/fs/cgroup{group}/memory.max"
    with Terminal(*dev) as terminal:
        until(lambda: terminal.shows(r"@\w+.*\$ "), 600)
        terminal.type(f"cat a.py c.py; echo there >b.py; echo limit=$({limit})\n")
        confined = terminal.sees(r"limit=(\d+)")[1]
    assert 200 * MIB <= int(confined) <= 256 * MIB
    write_files(tmp_path / "mlp", {"a.py": "two\n", "b.py": "here\n", "c.py": "new\n"})
    with Terminal(*dev) as terminal:
        until(lambda: terminal.shows(r"(?s)stays as it is: b\.py.*limit=\d"), 600)
        terminal.type("cat a.py b.py c.py | xargs\n")
        terminal.sees("two there new")
    (tmp_path / "host").write_text(jobdash("ssh-config", f"{cluster}:dev-mlp").stdout)
    ssh = ["ssh", "-F", tmp_path / "host", f"jobdash-{cluster}-dev-mlp", limit]
    assert subprocess.check_output(ssh, stdin=subprocess.DEVNULL, text=True).strip() == confined
