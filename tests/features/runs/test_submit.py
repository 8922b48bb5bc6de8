import json
import os

import pytest

from tests.features.runs.places import cli
from tests.support import until

REDUCTION = """
import os
from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.reduce(int(os.environ["WEIGHT"]) * (world.rank + 1))
if world.rank == 0:
    print(world.size, total)
"""


def listed(*words):
    return json.loads(cli("ls", "--json", *words).stdout)


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_ranks_form_one_world_and_see_forwarded_variables(remote, here, monkeypatch, kind):
    place = remote(kind)
    monkeypatch.setenv("WEIGHT", "10")
    (here / "reduce.py").write_text(REDUCTION)
    place.submit(
        *("--ntasks=3", "--cpus=2", "--mem=1200M", "--env=WEIGHT", "--env=OMPI_MCA_btl=self,sm"),
        *("--upload=reduce.py", "--wait", "--", "python3", "reduce.py"),
    )
    assert place.results() == ["3 60"]
    assert [(job["cpus"], job["memory_bytes"] >= 1200 * 2**20) for job in listed()] == [(6, True)]
    if kind == "htcondor":
        assert (
            "on one machine" in place.submit("--ntasks=999", "--", "x", name="b", status=2).stderr
        )


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
def test_a_scripts_own_directives_and_array_hold_also_in_a_repair(remote, here, suite):
    place = remote("slurm", suite, defaults={"time": "9m", "partition": "short"})
    (here / "job.sh").write_bytes(
        b"\xef\xbb\xbf\r\n#!/bin/bash \r\n#SBATCH -a 2-6:2 -t 3  # shards\r\n"
        b"#SBATCH --mem-per-cpu=50M\r\n#SBATCH --output='my logs/%x-%a.txt'\r\n"
        b'echo "$1 $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"\r\n'
        b"[[ $SLURM_ARRAY_TASK_ID != 4 || -e again ]] || { touch again; exit 3; }\r\n"
    )
    place.submit("--mem=0.1gb", "--wait", "job.sh", "--", "-a b", status=1)
    asked = {(job["time_limit_seconds"], job["memory_bytes"], job["name"]) for job in listed()}
    assert asked == {(180, 103 * 2**20, "r")}
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert place.results() == [f"-a b {task} of 3" for task in (2, 4, 6)]
    assert (place.folder() / "work" / "my logs" / "r-4.txt").read_text() == "-a b 4 of 3\n"


def test_a_submit_files_own_lines_hold_also_in_a_repair(remote, here):
    place = remote("htcondor", defaults={"mem": "300M"})
    (here / "run.sh").write_text(f'#!/bin/sh\ncat "$1" && [ $1 = a.in -o -e {place.home}/ok ]\n')
    (here / "run.sh").chmod(0o755)
    for name in "ab":
        (here / f"{name}.in").write_text(name.upper())
    (here / "job.sub").write_bytes(
        b"\xef\xbb\xbfExecutable = run.sh \r\narguments = $(file)\r\noutput = out/$(file).txt\r\n"
        b"request_memory = 128\r\n\r\nQueue file matching *.in\r\n"
    )
    place.submit("--cpus=2", "--wait", "job.sub", status=1)
    assert place.results() == ["A", None]
    assert {(job["cpus"], job["memory_bytes"]) for job in listed()} == {(2, 128 * 2**20)}
    place.path("ok").touch()
    cli("restart", "c:r", "--yes")
    cli("wait", "c:r")
    assert place.results() == ["A", "B"]
    assert place.counts() == {"completed": 2}


@pytest.mark.parametrize(
    ("kind", "flag", "words"),
    [
        ("slurm", "--option=--constraint=nowhere", "invalid feature"),
        ("htcondor", "--option=request_disk = ((", "Parse error"),
    ],
)
def test_a_refusal_shows_the_schedulers_words_and_leaves_nothing(remote, here, kind, flag, words):
    place = remote(kind)
    place.account.sh("mkdir -p mine/data; touch mine/data/old")
    (here / "data" / "deep").mkdir(parents=True)
    (here / "data" / "deep" / "new").touch()
    said = place.submit(flag, "--upload=data", "--workdir=mine", "--", "true", status=1).stderr
    assert words.lower() in said.lower()
    assert not place.folder().exists()
    assert os.listdir(place.path("mine/data")) == ["old"]


def test_a_second_upload_sends_only_what_changed_and_secrets_stay_private(remote, here):
    place = remote("slurm", login="noisy")
    (here / "data").mkdir()
    (here / "data" / "big\\\n'name").write_bytes(os.urandom(3 * 2**20))
    (here / "data" / "small").write_text("one")
    (here / "data" / "dropped").touch()
    arguments = ("--upload=data", "--env=KEY=hunter2", "--wait", "--", "sh", "-c")
    arguments += ("cat data/small; cat data/* | wc -c; ls -q data | wc -l",)
    assert "changed: 3 MB" in place.submit(*arguments, name="first").stderr
    (here / "data" / "small").write_text("two")
    (here / "data" / "dropped").unlink()
    assert " KB" in place.submit(*arguments).stderr
    assert place.results() == [f"two{3 * 2**20 + 3}\n2"]
    assert (place.folder("first") / "work" / "data" / "small").read_text() == "one"

    holders = [p for p in place.folder().rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in (*holders, place.folder())] == [0o600, 0o700]
    assert "hunter2" not in place.account.sh("sacct -o SubmitLine%999; squeue --me -t all -o %all")


def test_signals_reach_the_program(remote, here):
    place = remote("slurm")
    (here / "job.sh").write_text(
        "#!/bin/sh\ntrap 'echo saved; exit' USR1; touch ~/up; while sleep 0.2; do :; done"
    )
    place.submit("job.sh")
    until(place.path("up").exists)
    place.account.sh("scancel --me --batch --signal=USR1")
    cli("wait", "c:r")
    assert place.results() == ["saved"]


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_each_input_gets_its_own_resources_under_one_cap(remote, here, kind):
    place = remote(kind)
    (here / "t.tsv").write_text("name\tmem\na\t128M\nb\t256M\nc\t128M\nd\t256M\ne\t128M\n")
    crowd = 'mkdir ~/"in.$1"; ls -d ~/in.* | wc -l >>~/crowd; sleep 1; rmdir ~/"in.$1"; echo $1'
    place.map(
        *("--inputs=t.tsv", "--mem={mem}", "--max-running=2", "--wait"),
        *("--", "sh", "-c", crowd, "sh", "{name}"),
    )
    assert place.results() == list("abcde")
    assert sorted(job["memory_bytes"] >> 20 for job in listed()) == [128, 128, 128, 256, 256]
    assert max(map(int, place.path("crowd").read_text().split())) <= 2


def test_a_job_killed_for_memory_is_retried_with_more(remote, here):
    place = remote("slurm")
    (here / "f.py").write_text(
        "import time\ndef f(x):\n  held = b'x' * (x << 20)\n  time.sleep(x and 4)\n  return x"
    )
    done = place.map("--range=0:70:70", "--python=f.py:f", "--mem=64M", "--retries=2", "--wait")
    assert place.results() == [0, 70]
    assert "Restarted" in done.stderr
