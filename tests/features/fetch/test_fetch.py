import asyncio
import errno
import json
import os
import time
from dataclasses import replace

import pytest

from jobdash.errors import JobdashError, UnreachableError, UsageError
from jobdash.features.fetch import fetcher, planner, scan
from jobdash.features.fetch.ahead import with_files_ahead
from jobdash.features.fetch.fetcher import fetch
from jobdash.features.fetch.legal_names import WINDOWS, FileSystem, without_length_limit
from jobdash.features.fetch.planner import make_plan
from jobdash.model.job import Selection, State
from jobdash.options import state_dir
from jobdash.transport.host import Host
from tests.features.fetch.odd_names import ON_WINDOWS
from tests.features.logs.conftest import append, job_with

START = int(time.time()) - 10_000
BEFORE, DURING, AFTER = START - 30, START + 50, START + 130


class Work:
    """A job that ran for 100 s, its work folder, and a destination."""

    def __init__(self, cluster, folder, to):
        self.cluster, self.folder, self.to = cluster, folder, to
        log = self.put("job.out", "log\n")
        self.job = job_with(
            log, state=State.COMPLETED, started=START, ended=START + 100, workdir=str(folder)
        )
        self.earlier = ()

    def put(self, name, content="x", when=DURING):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (when, when))
        return path

    def link(self, name, target):
        (self.folder / name).symlink_to(target)
        os.utime(self.folder / name, (DURING, DURING), follow_symlinks=False)

    async def plan(self, **options):
        selection = Selection("local", self.job.id, (self.job,), self.earlier)
        return await make_plan(self.cluster, selection, **{"to": self.to} | options)

    async def planned(self, **options):
        return {file.path for file in (await self.plan(**options)).files} - {"job.out"}

    async def fetch(self, on_progress=None, **options):
        return await fetch(self.cluster, await self.plan(**options), on_progress)

    def local(self):
        files = (path for path in self.to.rglob("*") if path.is_file())
        return {str(path.relative_to(self.to)): path.read_bytes() for path in files}


@pytest.fixture
def work(cluster, tmp_path):
    return Work(cluster, tmp_path / "w[o]rk $(dir)", tmp_path / "to")


@pytest.fixture
def single_lane(monkeypatch):
    monkeypatch.setattr(Host, "single_lane", True)
    monkeypatch.setattr(fetcher, "SHARED_LANE_BYTES", 50_000)


def cut_stream(monkeypatch, shell, after, then):
    async def stream(script, sink):
        done = await shell.run(script)
        await sink(done.stdout[:after])
        await then()
        return done

    monkeypatch.setattr(shell, "stream", stream)


async def test_what_was_written_during_any_attempt_comes_with_its_layout_and_times(work, tmp_path):
    odd = os.fsdecode(b"-odd\n'na\\me' \xff*" + b"long" * 40)
    for name in ("a/b/result.csv", odd, ".hidden", ".git/x", "__pycache__/x"):
        work.put(name)
    work.put("input", when=BEFORE)
    work.put("later", when=AFTER)
    work.put("first-try", when=START - 500)
    work.put("tool").chmod(0o4755)
    kept = work.put("../home/logs/job.out.1", "kept\n", when=START - 450)
    work.earlier = (replace(work.job, stdout=str(kept), started=START - 600, ended=START - 400),)
    result = await work.fetch()
    assert work.local() == {
        "job.out": b"log\n",
        "elsewhere/logs/job.out.1": b"kept\n",
        **dict.fromkeys(["a/b/result.csv", odd, "first-try", "tool"], b"x"),
    }
    assert (work.to / "a/b/result.csv").stat().st_mtime == DURING
    assert (work.to / "tool").stat().st_mode & 0o7100 == 0o100
    assert result.ok and result.summary == f"Fetched 6 files (13 B) to {work.to}."


async def test_include_and_exclude(work, tmp_path):
    for name in ("old.csv", "data/deep/old.csv", "data/x.tmp", ".config/a.csv", "../far/b.bin"):
        work.put(name, when=BEFORE)
    for name in ("new.txt", "ckpt/1.pt", "sub/ckpt/2.pt"):
        work.put(name)
    work.link("scratch", tmp_path / "far")
    assert await work.planned(exclude=["ckpt", "scr*"]) == {"new.txt"}
    assert await work.planned(exclude=["./ckpt/", "*.txt", "scratch"]) == {"sub/ckpt/2.pt"}
    for include, names in {
        "*.csv": {"old.csv", "data/deep/old.csv"},
        "data": {"data/deep/old.csv"},
        "./data/d*": {"data/deep/old.csv"},
        ".config": {".config/a.csv"},
        "scratch/*": {"scratch/b.bin"},
        "scratch": {"scratch/b.bin"},
        "../far/b.bin": {f"elsewhere{tmp_path}/far/b.bin"},
    }.items():
        assert await work.planned(include=[include], exclude=["*", "*.tmp"]) == names
    assert "No file matches $(none)." in (await work.plan(include=["$(none)"])).notes
    with pytest.raises(UsageError, match="empty"):
        await work.plan(include=[""])


async def test_declared_outputs_come_whatever_their_age(work, tmp_path):
    work.put("../run/results/0.json", when=BEFORE)
    work.put("side.txt")
    plan = await work.plan(declared=[str(tmp_path / "run" / name) for name in ("results", "lost")])
    assert {file.path for file in plan.files} == {"results/0.json", "side.txt", "job.out"}
    assert plan.notes == (f"1 declared output not found, such as {tmp_path}/run/lost.",)


async def test_a_home_folder_is_searched_with_care(cluster, tmp_path, monkeypatch):
    work = Work(cluster, tmp_path / "home", tmp_path / "to")
    work.job = replace(work.job, state=State.RUNNING, ended=None)
    for name in ("out/result", ".ssh/id_ed25519", ".bash_history", "1/2/3/4/deep"):
        work.put(name)
    work.put("thesis.tex", when=BEFORE)
    plan = await work.plan(to=None)
    assert {file.path for file in plan.files} == {"job.out", "out/result"}
    assert plan.destination.parts[-2:] == ("jobdash-results", "local-1")
    notes = " ".join(plan.notes)
    assert "has not finished" in notes and "home folder" in notes and "4 levels" in notes
    assert not plan.doubtful
    monkeypatch.setattr(planner, "_DOUBTFUL_BYTES", 0)
    assert (await work.plan()).doubtful


async def test_a_search_that_reaches_its_limit_says_so(work, monkeypatch):
    for number in range(20):
        work.put(f"{number}")
    monkeypatch.setattr(scan, "MOST_FILES", 5)
    plan = await work.plan()
    assert len(plan.files) <= 6 and "stopped at its limit" in plan.notes[0]


async def test_many_files_take_a_few_round_trips_and_none_moves_twice(work):
    for number in range(500):
        work.put(f"{number % 7}/{number}", str(number))
    host, seen = work.cluster.context.shell.host, []
    before = host.round_trips
    assert (await work.fetch(seen.append)).fetched == 501
    assert host.round_trips - before <= 3
    assert seen[-1].done_bytes == seen[-1].total_bytes == sum(map(len, work.local().values()))

    work.put("0/0", "!", when=DURING + 0.5)
    append(work.folder / "job.out", "more\n")
    result = await work.fetch()
    assert (result.fetched, result.unchanged, result.skipped) == (2, 499, ())
    assert (work.local()["0/0"], work.local()["job.out"]) == (b"!", b"log\nmore\n")
    before = host.round_trips
    assert (await work.fetch()).summary == f"Nothing new for {work.to}; 501 unchanged."
    assert host.round_trips - before == 1


async def test_no_local_file_is_destroyed(work):
    for name in ("edited.txt", "mine.txt", "equal.txt"):
        work.put(name, "theirs")
    work.to.mkdir()
    (work.to / "mine.txt").write_text("my own")
    (work.to / "equal.txt").write_text("theirs")
    await work.fetch()
    (work.to / "edited.txt").write_text("edited")
    work.put("edited.txt", "newer")
    for fetched in (1, 0):
        result = await work.fetch()
        assert result.ok and result.fetched == fetched
        assert [path for path, _ in result.skipped] == ["edited.txt", "mine.txt"]
    work.put("job.out", "another job's log")
    work.job = replace(work.job, id="2", origin="2")
    await work.fetch()
    assert work.local() == {
        "job.out": b"log\n",
        "job.cluster.out": b"another job's log",
        "equal.txt": b"theirs",
        "mine.txt": b"my own",
        "mine.cluster.txt": b"theirs",
        "edited.txt": b"edited",
        "edited.cluster.txt": b"newer",
    }


async def test_a_damaged_record_loses_nothing_and_a_newer_one_is_refused(work):
    await work.fetch()
    (record,) = (state_dir() / "fetched").iterdir()
    record.write_text("{")
    assert (await work.fetch()).unchanged == 1
    record.write_text(newer := json.dumps({"version": 2}))
    with pytest.raises(JobdashError, match="newer jobdash"):
        await work.fetch()
    assert record.read_text() == newer


async def test_links_and_special_files_never_lead_outside(work, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    work.put("epoch9.pt")
    work.put("sub/file")
    os.link(work.folder / "epoch9.pt", work.folder / "hard.pt")
    os.mkfifo(work.folder / "pipe")
    os.utime(work.folder / "pipe", (DURING, DURING))
    for name, target in {"latest.pt": "epoch9.pt", "abs": outside, "up": "../outside"}.items():
        work.link(name, target)
    (work.folder / "job.out").rename(tmp_path / "real.out")
    work.link("job.out", tmp_path / "real.out")
    work.to.mkdir()
    (work.to / "sub").symlink_to(outside)
    result = await work.fetch()
    assert [path for path, _ in result.skipped] == ["abs", "pipe", "sub/file", "up"]
    assert not result.ok and not list(outside.iterdir())
    assert os.readlink(work.to / "latest.pt") == "epoch9.pt"
    assert (work.local()["hard.pt"], work.local()["job.out"]) == (b"x", b"log\n")


async def test_a_file_that_vanishes_is_listed_and_the_rest_come(work):
    gone, _ = work.put("a-gone"), work.put("b-stays")
    plan = await work.plan()
    gone.unlink()
    result = await fetch(work.cluster, plan)
    assert result.skipped == (("a-gone", "Cannot stat: No such file or directory"),)
    assert not result.ok and set(work.local()) == {"job.out", "b-stays"}


@pytest.mark.parametrize("after", [1024, 1200, 60_000], ids=["between", "header", "data"])
@pytest.mark.parametrize("ending", ["link lost", "cancelled", "tar died"])
async def test_an_interrupted_fetch_leaves_only_whole_files(work, monkeypatch, after, ending):
    work.put("a", "first")
    work.put("b", big := os.urandom(100_000))
    cut = asyncio.Event()

    async def end():
        cut.set()
        if ending == "link lost":
            raise UnreachableError("The connection was lost.")
        if ending == "cancelled":
            await asyncio.Future()

    with monkeypatch.context() as patch:
        cut_stream(patch, work.cluster.context.shell, after, end)
        fetching = asyncio.create_task(work.fetch(exclude=["job.out"]))
        await cut.wait()
        if ending == "tar died":
            assert [path for path, _ in (await fetching).skipped] == ["b"]
        elif ending == "cancelled":
            fetching.cancel()
            with pytest.raises(asyncio.CancelledError):
                await fetching
        else:
            with pytest.raises(UnreachableError, match="1 file of 2 arrived"):
                await fetching
    assert work.local() == {"a": b"first"}
    assert (await work.fetch(exclude=["job.out"])).fetched == 1
    assert work.local()["b"] == big


async def test_a_full_disk_or_a_bad_destination_is_one_clear_error(work, monkeypatch):
    work.put("big", os.urandom(20_000_000))
    plan = await work.plan()
    with pytest.raises(JobdashError, match=r"Cannot write to .*Not a directory"):
        await fetch(work.cluster, replace(plan, destination=work.folder / "big" / "x"))
    huge = tuple(replace(file, remote=replace(file.remote, size=2**60)) for file in plan.files)
    with pytest.raises(JobdashError, match="free"):
        await fetch(work.cluster, replace(plan, files=huge))

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "utime", no_space)
    with pytest.raises(JobdashError, match="No space left"):
        await work.fetch(exclude=["job.out"])
    assert work.local() == {}


async def test_a_single_lane_is_held_only_briefly(work, single_lane):
    files = {f"{number}": os.urandom(9000) for number in range(12)} | {"big": os.urandom(220_000)}
    for name, content in files.items():
        work.put(name, content)
    host = work.cluster.context.shell.host
    before = host.round_trips
    assert (await work.fetch()).ok
    assert work.local() == files | {"job.out": b"log\n"}
    assert host.round_trips - before >= 5 + 3


async def test_pieces_of_two_versions_are_never_joined(work, single_lane):
    work.put("big", bytes(120_000))
    plan = await work.plan()
    work.put("big", b"1" * 120_000, when=DURING + 1)
    result = await fetch(work.cluster, plan)
    assert "changed" in dict(result.skipped)["big"] and set(work.local()) == {"job.out"}


@pytest.mark.parametrize("name", ["big", "résultat.bin", "t=12: x.bin", "a\\b\nc"])
async def test_a_file_that_shrinks_while_it_is_read_is_not_kept_padded(work, name):
    big = work.put(name, "an earlier version")
    await work.fetch(exclude=["job.out"])
    os.truncate(big, 20 * 2**20)
    os.utime(big, (DURING, DURING))
    shell, plan = work.cluster.context.shell, await work.plan(exclude=["job.out"])

    async def stream(script, sink):
        async def shrinking(chunk):
            os.truncate(big, 10)
            await sink(chunk)

        return await type(shell).stream(shell, script, shrinking)

    shell.stream = stream
    result = await fetch(work.cluster, plan)
    assert "changed" in dict(result.skipped)[name]
    assert work.local() == {name: b"an earlier version"}


async def test_a_file_that_ends_in_zeros_comes_whole_under_each_of_its_names(work):
    os.link(work.put("zeros", bytes(5000)), work.folder / "same")
    assert (await work.fetch(exclude=["job.out"])).ok
    assert work.local() == dict.fromkeys(["zeros", "same"], bytes(5000))


async def test_a_file_from_just_after_the_end_comes_or_is_named(work):
    work.put("final.pt", when=START + 125)
    work.put("late.pt", when=START + 160)
    plan = await work.plan()
    assert {file.path for file in plan.files} == {"job.out", "final.pt"}
    assert "such as late.pt" in plan.notes[0]


async def test_a_sibling_that_never_started_owns_no_file(work):
    work.put("S02.index")
    work.job = replace(work.job, series="@1", label="S01")
    waiting = replace(work.job, id="2", origin="2", label="S02", started=None, ended=None)
    assert await work.planned(others=[waiting]) == {"S02.index"}


async def test_a_number_is_another_jobs_id_only_if_that_ran_there_and_then(work):
    for name in ("checkpoint-2000/model.bin", "out-2000.csv", "out-2001.csv", "out-2002.csv"):
        work.put(name)
    beside = replace(work.job, stdout=None, stderr=None)
    others = [
        replace(beside, id="2000", batch="2000", origin="2000"),
        replace(beside, id="2001", batch="2001", origin="2001", workdir="/elsewhere"),
        replace(beside, id="2002", batch="2002", origin="2002", started=5, ended=9),
    ]
    ours = {"checkpoint-2000/model.bin", "out-2001.csv", "out-2002.csv"}
    assert await work.planned(others=others) == ours


@pytest.mark.parametrize(
    ("labels", "names", "ours"),
    [
        ("1 2 3", "out1 out2 out3 shared", "out2 shared"),
        ("1 2 3", "out0 out1 out2", "out1"),
        ("1 2 3", "2/epoch1 2/epoch2 2/epoch3 3/epoch3", "2/epoch1 2/epoch2 2/epoch3"),
        ("1 2 3", "part1 part2 part7", "part1 part2 part7"),
        ("r=0.1,s=1 r=0.1,s=0 r=9,s=0 r=9,s=1", "r0.1-s1 r0.1-s0 r9-s0 r9-s1", "r0.1-s0"),
    ],
)
async def test_a_task_is_told_from_its_siblings_by_label_or_index(work, labels, names, ours):
    for name in names.split():
        work.put(name)
    tasks = [
        replace(work.job, id=f"7_{n}", origin=f"7_{n}", group="7", index=n, label=label)
        for n, label in enumerate(labels.split())
    ]
    work.job = tasks[1]
    assert await work.planned(others=tasks) == set(ours.split())


def pretend(monkeypatch, system):
    monkeypatch.setattr(FileSystem, "probe", lambda scratch: system)


async def test_every_file_gets_a_name_that_windows_takes_and_keeps_it(work, monkeypatch):
    pretend(monkeypatch, WINDOWS)
    for name in ON_WINDOWS:
        work.put(name, name)
    result = await work.fetch()
    assert result.ok and not result.skipped
    expected = {local: name.encode() for name, local in ON_WINDOWS.items()} | {"job.out": b"log\n"}
    assert work.local() == expected
    renamed = dict(result.renamed)
    assert renamed["aux.txt"] == "aux_.txt" and "a_b" not in renamed
    assert renamed["05:00"] == "05_00" and "05:00/fit.csv" not in renamed

    again = await work.fetch()
    assert (again.fetched, again.unchanged, again.renamed) == (0, len(expected), ())
    # These come first in the order, but the names are taken.
    for name in ("RESULT.txt", "OUT/a", "05_00/fit.csv"):
        work.put(name, name)
    assert (await work.fetch(include=["result.txt"], exclude=["*"])).fetched == 0
    assert (await work.fetch()).fetched == 3
    assert work.local().items() > expected.items()
    assert len({name.lower() for name in work.local()}) == len(expected) + 3


async def test_on_a_mac_names_that_fold_together_stay_apart_and_links_follow(work, monkeypatch):
    pretend(monkeypatch, FileSystem(folds=True))
    for name in ("e\u0301", "\xe9", "Fit", "fit", "12:30"):
        work.put(name, name)
    work.link("best", "fit")
    result = await work.fetch()
    assert [path for path, _ in result.renamed] == ["fit", "\xe9"]
    assert (work.to / "best").is_symlink() and (work.to / "best").read_text() == "fit"


async def test_without_links_a_link_is_a_copy_that_follows_its_target(work, monkeypatch):
    pretend(monkeypatch, WINDOWS)
    work.put("run:1/epoch9.pt", "old")
    links = {"best": "last", "last": "run:1/epoch9.pt", "dir": "run:1", "loop": "loop", "up": ".."}
    for name, target in links.items():
        work.link(name, target)
    result = await work.fetch()
    assert result.ok and [path for path, _ in result.skipped] == ["dir", "loop", "up"]
    assert (await work.fetch()).fetched == 0
    work.put("run:1/epoch9.pt", "new", when=DURING + 1)
    assert (await work.fetch()).fetched == 3
    assert work.local() == {"job.out": b"log\n"} | dict.fromkeys(
        ("best", "last", "run_1/epoch9.pt"), b"new"
    )


@pytest.mark.parametrize(
    ("folder", "unlimited"),
    [
        (r"C:\a", r"\\?\C:\a"),
        (r"\\server\share\a", r"\\?\UNC\server\share\a"),
        (r"\\?\C:\a", r"\\?\C:\a"),
    ],
)
def test_a_windows_folder_loses_its_length_limit(folder, unlimited):
    assert without_length_limit(folder) == unlimited


async def test_only_narrows_the_jobs_files_and_looks_further_if_none_matches(work):
    for name in ("a.png", "plots/b.png", "c.csv"):
        work.put(name)
    for name in ("old.png", "input.txt"):
        work.put(name, when=BEFORE)
    assert {file.path for file in (await work.plan(only=["*.png"])).files} == {
        "a.png",
        "plots/b.png",
    }
    assert await work.planned(only=["*.png", "c.csv"], exclude=["plots"]) == {"a.png", "c.csv"}
    assert await work.planned(only=["a.png"], include=["old.*"]) == {"a.png", "old.png"}
    older = await work.plan(only=["input.txt", "*.pdf"])
    assert [file.path for file in older.files] == ["input.txt"]
    assert "No file matches *.pdf." in older.notes
    assert any("wrote matches input.txt" in note for note in older.notes)


async def test_several_fetches_share_a_download_and_report_as_they_do_alone(work, tmp_path):
    async def fetch_all(plans):
        before, pairs = host.round_trips, [(work.cluster, plan) for plan in plans]
        results = [
            await fetch(c, plan, None, ahead) async for c, plan, ahead in with_files_ahead(pairs)
        ]
        return results, host.round_trips - before

    host, folders = work.cluster.context.shell.host, [work.to, tmp_path / "b", tmp_path / "c"]
    work.put("zeros", b"a\0", when=DURING + 0.5)
    results, trips = await fetch_all([await work.plan(to=folder) for folder in folders])
    assert ([each.fetched for each in results], trips) == ([2, 2, 2], 1)
    assert work.local() == {"job.out": b"log\n", "zeros": b"a\0"}
    results, trips = await fetch_all([await work.plan(to=folder) for folder in folders])
    assert ([each.unchanged for each in results], trips) == ([2, 2, 2], 0)

    gone = work.put("gone")
    os.link(work.put("one", "same"), work.folder / "two")
    work.link("pointer", "one")
    plans = [await work.plan(to=folder) for folder in folders]
    gone.unlink()
    for result in (await fetch_all(plans))[0]:
        assert (result.ok, result.fetched, [*dict(result.skipped)]) == (False, 3, ["gone"])
        assert (result.destination / "two").read_text() == "same"
        assert (result.destination / "pointer").is_symlink()
