"""jobdash deletes or replaces only what it made itself, and only once the user has it."""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.features.runs.places import cli
from tests.support import until

JOBDASH = f"{sys.executable} -m jobdash"


def shell(line, **variables):
    return subprocess.run(["bash", "-c", line], capture_output=True, env=os.environ | variables)


def listed(*words):
    lines = cli("fetch", *words, "--dry-run").stdout.splitlines()
    return {line.split(maxsplit=2)[2] for line in lines}


def finished_map(place, *words):
    place.map("--delete-on-success", *words)
    cli("wait", "c:r")


@pytest.mark.parametrize(
    ("count", "line"),
    [
        (300_000, f"ulimit -f 256; trap '' XFSZ; {JOBDASH} results c:r >out"),
        (300_000, f"{JOBDASH} results c:r | head -1"),
        (2, f"{JOBDASH} results c:r | head -1"),
        (2, f"{JOBDASH} results c:r >&-"),
    ],
    ids=["full disk", "head of much", "head of little", "closed"],
)
def test_a_run_stays_if_its_values_did_not_all_arrive(local, here, count, line):
    place = local()
    finished_map(place, f"--range={count}:{count}", "--", "seq")
    done = shell(line, PYTHONUNBUFFERED="1")
    assert place.folder().exists() and (done.returncode or "head" in line or "&-" in line)
    assert shell(f"{JOBDASH} results c:r | tail -1").stdout == b"%d\n" % count
    assert not place.folder().exists()


def test_a_run_stays_if_its_output_is_not_text(local):
    place = local()
    finished_map(place, "--range=1:2", "--", "printf", r"\377\376%s")
    done = shell(f"{JOBDASH} results c:r")
    assert done.stdout == b"\xff\xfe1\n\xff\xfe2\n" and b"not UTF-8" in done.stderr
    cli("results", "c:r", "--json")
    cli("results", "c:r", "--mat=out.mat")
    assert (place.folder() / "results/0.txt").read_bytes() == b"\xff\xfe1"


def test_a_run_stays_if_json_is_not_all_of_a_python_value(local, here):
    place = local()
    (here / "f.py").write_text("import fractions\ndef f(x):\n    return fractions.Fraction(x)\n")
    finished_map(place, "--range=1:1", "--python=f.py:f")
    assert "results/0.pkl" in cli("results", "c:r").stderr and place.folder().exists()


@pytest.mark.parametrize("kind", ["slurm", "transfer"])
def test_a_run_stays_until_the_files_that_it_wrote_are_fetched(remote, here, kind):
    place = remote(kind)
    (here / "data").write_text("1")
    finished_map(place, "--range=1:1", "--upload=data", "--", "cp", "data", "ckpt-{}.pt")
    assert "its jobs wrote work/ckpt-1.pt." in cli("results", "c:r").stderr
    cli("fetch", "c:r")
    assert cli("results", "c:r").stderr == "" and not place.folder().exists()


@pytest.mark.parametrize("user", ["run", "sbatch", "through a link", "other scheduler"])
def test_a_run_stays_while_another_job_works_in_its_folder(remote, configure, user):
    place = remote("slurm")
    configure(c=place.settings, pool=place.account.settings("htcondor"))
    place.submit("--wait", "--", "true")
    work = ".jobdash/runs/r/work"
    if user == "run":
        place.submit(f"--workdir={work}", "--partition=parked", "--", "true", name="b")
        ref = "c:b"
    elif user == "other scheduler":
        ref = "pool:" + place.account.condor_submit("true", f"initialdir = {work}", "hold = true")
    else:
        place.account.sh(f"ln -s {work} link")
        folder = f"{place.home}/{work if user == 'sbatch' else 'link'}"
        ref = "c:" + place.account.sbatch("true", "--hold", f"--chdir={folder}")
    assert f"in use by {ref}" in cli("clean", "c:r", "--yes", status=1).stderr
    assert f"in use by {ref}" in cli("clean", "-cc", "--older-than=0", "--yes").stderr
    assert place.folder().exists()
    cli("cancel", ref, "--yes")
    until(lambda: not cli("clean", "c:r", "--yes", status=None).exit_code)
    assert not place.folder().exists()


def test_clean_shows_sizes_and_what_was_never_fetched(local, here):
    place = local()
    (here / "data").write_bytes(bytes(2**20))
    place.submit("--upload=data", "--wait", "--", "sh", "-c", "cat data data >best.pt")
    assert (
        3 * 2**20
        < json.loads(cli("runs", "--size", "--json").stdout)[0]["size_bytes"]
        < 3.1 * 2**20
    )
    assert "3 MB" in cli("runs", "--size").stdout and "size_bytes" not in place.runs()["r"]
    done = cli("clean", "c:r", status=2)
    assert "Not fetched from c:r (2 MB): work/best.pt" in done.stdout
    assert "Delete 1 run (3 MB), with 3 files that you have not fetched?" in done.stderr
    cli("fetch", "c:r")
    assert "fetched" not in cli("clean", "c:r", status=2).output
    for age in ("30", "1m"):
        assert "could mean minutes or" in cli("clean", f"--older-than={age}", status=2).stderr


def test_clean_spares_a_file_written_while_it_asked(local, here, tmp_path, monkeypatch):
    (here / "data").touch()
    local().submit("--upload=data", "--wait", "--", "touch", "best.pt")
    notes = next(tmp_path.rglob("best.pt")).with_name("notes")
    monkeypatch.setattr("jobdash.cli.runs.confirm", lambda *_, **__: notes.write_text("mine"))
    assert "has changed meanwhile: work/notes" in cli("clean", "c:r", status=1).stderr
    assert notes.read_text() == "mine"


def test_results_replaces_a_mat_file_only_when_told_to(local, here):
    local().map("--range=1:1", "--wait", "--", "echo")
    (here / "mine.mat").write_text("mine")
    assert "Replace mine.mat?" in cli("results", "c:r", "--mat=mine.mat", status=2).stderr
    assert (here / "mine.mat").read_text() == "mine"
    cli("results", "c:r", "--mat=mine.mat", "--yes")
    assert (here / "mine.mat").read_bytes().startswith(b"MATLAB")


def test_a_fetch_brings_one_tasks_files_and_no_untouched_upload(remote, here):
    place = remote("slurm")
    (here / "data").mkdir()
    for name in ("train.bin", "notes"):
        (here / "data" / name).write_text("sent")
    task = "mkdir -p __pycache__ out/{}; touch __pycache__/x out/{}/best.pt; echo >>data/notes"
    place.map("--range=1:3", "--upload=data", "--wait", "--", "sh", "-c", task)
    whole = {name for name in listed("c:r") if name.startswith("work/")}
    assert whole == {"work/data/notes", *(f"work/out/{n}/best.pt" for n in (1, 2, 3))}
    assert "work/data/train.bin" in listed("c:r", "--include=*.bin")
    [id] = [job["id"] for job in json.loads(cli("ls", "--json").stdout) if job["index"] == 1]
    assert listed(id) == {
        *(f"logs/job-{id}.{end}" for end in ("out", "err")),
        *("results/1.txt", "work/out/2/best.pt", "work/data/notes"),
    }


def test_the_rerun_of_a_submit_file_has_a_folder_of_its_own(remote, here):
    place = remote("htcondor")
    (here / "run.sh").write_text("#!/bin/sh\ndate +%N >result\n")
    (here / "run.sh").chmod(0o755)
    (here / "job.sub").write_text("executable = run.sh\noutput = out\nqueue\n")
    place.submit("--wait", "job.sub")
    old = (place.folder() / "work/result").read_text()
    ref = cli("rerun", "c:r").stdout.strip()
    cli("wait", ref)
    assert (place.folder() / "work/result").read_text() == old
    assert (place.folder(ref.removeprefix("c:")) / "work/result").read_text() != old
    assert "write over result" in cli("rerun", "c:r", "--env=A=1", "--dry-run").stdout


class Week:
    """A user who edits here and there, and launches, fetches and cleans at random."""

    NAMES = ("train.py", "data/a.csv", "data/deep/b é.csv", "notes")

    def __init__(self, place, here, seed):
        self.place, self.here, self.chance = place, here, random.Random(seed)
        self.project = place.path("proj")
        self.planted, self.runs = {}, []
        """The path at which each marker was planted; the runs that have not been deleted."""

    def plant(self, folder):
        """An edit adds to the file, so that only jobdash can make a marker disappear."""
        path, marker = folder / self.chance.choice(self.NAMES), f"<{self.chance.random()}>"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(marker)
        if self.place.account:
            subprocess.run(["chown", "-R", f"--reference={self.place.seen_from_here}", folder])
        self.planted[marker] = path

    def edit_here(self):
        self.plant(self.here)

    def edit_there(self):
        self.plant(self.project)

    def edit_in_a_run(self):
        work = self.place.folder(self.chance.choice(self.runs)) / "work"
        self.plant(work if work.exists() else self.project)

    def edit_a_fetched_file(self):
        self.plant(self.here.parent / "fetched" / "work")

    def submit(self):
        name, pick = f"r{self.chance.randrange(10**6)}", self.chance.choice
        words = [pick(["--upload=.", "--upload=data"]), "--delete-on-success", "--range=1:2"]
        words += pick([[], [f"--workdir={self.place.home}/proj"]])
        refused = self.place.account and pick([True, False, False])
        words += ["--partition=nosuch"] if refused else []
        task = pick(["true", "false", "echo {} >>result"])
        self.place.map(*words, "--", "sh", "-c", task, name=name, status=1 if refused else 0)
        if not refused:
            self.runs.append(name)
            cli("wait", f"c:{name}", status=None)

    def restart(self):
        ref = f"c:{self.chance.choice(self.runs)}"
        cli("restart", ref, "--yes")
        cli("wait", ref, status=None)

    def rerun(self):
        ref = cli("rerun", f"c:{self.chance.choice(self.runs)}").stdout.strip()
        self.runs.append(ref.removeprefix("c:"))
        cli("wait", ref, status=None)

    def fetch(self):
        cli("fetch", f"c:{self.chance.choice(self.runs)}", f"--to={self.here.parent}/fetched")

    def results(self):
        cli("results", f"c:{self.chance.choice(self.runs)}")

    def clean(self):
        name = self.chance.choice(self.runs)
        asked = cli("clean", f"c:{name}", status=2)
        if self.chance.random() < 0.5:
            # Only a user who was warned of unfetched files has agreed to lose them.
            if "Not fetched" in asked.stdout:
                folder = self.place.folder(name)
                self.planted = {
                    m: path for m, path in self.planted.items() if not path.is_relative_to(folder)
                }
            cli("clean", f"c:{name}", "--yes")

    def step(self):
        self.runs = [name for name in self.runs if self.place.folder(name).exists()]
        steps = [self.edit_here, self.edit_there, self.edit_a_fetched_file, *[self.submit] * 2]
        if self.runs:
            steps += [self.edit_in_a_run, self.restart, self.rerun, self.fetch]
            steps += [self.results, self.results, self.clean]
        step = self.chance.choice(steps)
        step()
        return step.__name__

    def lost(self):
        roots = (self.here, self.here.parent / "fetched", self.place.seen_from_here)
        files = (path for root in roots for path in root.rglob("*") if path.is_file())
        found = b"".join(path.read_bytes() for path in files)
        return {m: path for m, path in self.planted.items() if m.encode() not in found}


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LOSS_SEEDS", 2))))
def test_every_planted_byte_survives_a_random_week(request, here, seed):
    """Odd seeds run on Slurm, which can also refuse a submit."""
    place = (
        request.getfixturevalue("remote")("slurm")
        if seed % 2
        else request.getfixturevalue("local")()
    )
    (here / "data").mkdir()
    week, done = Week(place, here, seed), []
    for _ in range(4):
        week.edit_here(), week.edit_there()
    for _ in range(30):
        done.append(week.step())
        assert not week.lost(), done
