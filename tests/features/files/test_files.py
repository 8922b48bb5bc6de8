"""Listing, printing and previewing a job's files, on real files of this machine."""

import asyncio
import io
import os
import sys
from dataclasses import replace

import pytest
from PIL import Image

from jobdash.errors import JobdashError
from jobdash.features.fetch import scan
from jobdash.features.fetch.planner import plan_paths
from jobdash.features.files import folder as folders
from jobdash.features.files import preview
from jobdash.features.files.contents import stream_file
from jobdash.features.files.folder import JobFolder
from jobdash.features.files.layout import listing_json
from jobdash.features.files.preview import Picture, parse_table, read_preview
from jobdash.features.files.viewer import open_in_viewer
from jobdash.features.files.written import find_written
from jobdash.model.job import Selection
from jobdash.tui.files.picture import _shrunk, decode
from tests.features.fetch.test_fetch import AFTER, BEFORE
from tests.features.logs.test_pane import count_bytes

pytestmark = pytest.mark.posix
ODD = os.fsdecode(b"-odd\n'na\\me' $(x) [b]\x1b]0;t\x07 \xff*")


def folder_of(work):
    return JobFolder(work.cluster, Selection("local", work.job.id, (work.job,)))


async def listed(work, path="."):
    folder = folder_of(work)
    listing = await folder.list(await folder.absolute(path))
    return {
        each["path"]: each for each in listing_json(folder, listing, await find_written(folder))
    }


async def printed(work, name):
    parts = []
    await stream_file(work.cluster, str(work.folder / name), parts.append)
    return b"".join(parts)


def png(size=(40, 30), colour="red"):
    data = io.BytesIO()
    Image.new("RGB", size, colour).save(data, "PNG")
    return data.getvalue()


async def test_a_folder_is_listed_in_order_with_the_jobs_own_files_marked(work):
    for name in ("out/deep/a.csv", "step10", "step2", "lr0.1", "lr0.03", ODD):
        work.put(name, "12345")
    work.put("data/input", when=BEFORE)
    work.put(".hidden", when=AFTER)
    work.link("shortcut", "data")
    work.link("loop", "loop")
    found = await listed(work)
    assert list(found) == [
        *("data", "out", "shortcut", ODD, "job.out", "loop"),
        *("lr0.03", "lr0.1", "step2", "step10", ".hidden"),
    ]
    assert [path for path, each in found.items() if not each["written"]] == ["data", ".hidden"]
    assert [path for path, each in found.items() if each["is_dir"]] == ["data", "out", "shortcut"]
    assert [found[name]["size_bytes"] for name in (ODD, "out", "loop")] == [5, None, None]
    assert list(await listed(work, "shortcut")) == ["shortcut/input"]
    assert list(await listed(work, "out/deep/a.csv")) == ["out/deep/a.csv"]


async def test_the_first_look_is_at_the_jobs_picture_or_else_where_it_wrote(work):
    for name in ("out/7/best.pt", "out/7/plots/curve.PNG", "out/7/z.csv"):
        work.put(name)
    work.put("out/6/old.png", when=BEFORE)
    written = await find_written(folder_of(work))
    assert written.folder == f"{work.folder}/out/7/plots"
    assert written.highlight == f"{work.folder}/out/7/plots/curve.PNG"
    os.remove(written.highlight)
    assert (await find_written(folder_of(work))).folder == f"{work.folder}/out/7"


async def test_a_huge_folder_is_cut_short_and_marks_in_doubt_are_unknown(work, monkeypatch):
    monkeypatch.setattr(folders, "MOST_NAMES", 20)
    monkeypatch.setattr(scan, "_BRIEF_FILES", 5)
    for number in range(60):
        work.put(f"many/{number}\n")
    listing = await folder_of(work).list(f"{work.folder}/many")
    assert (len(listing.items), listing.cut_short) == (20, True)
    assert False not in {each["written"] for each in (await listed(work, "many")).values()}
    work.put("data/input", when=BEFORE)
    assert (await listed(work))["data"]["written"] is None
    assert (await listed(work, "data"))["data/input"]["written"] is False


async def test_a_file_is_printed_exactly(work):
    content = b"file\n\x00\r\n\xff" * 40_000 + b"no newline"
    work.put(ODD, content)
    work.put("empty", b"")
    assert await printed(work, ODD) == content
    assert await printed(work, "empty") == b""


async def test_what_cannot_be_printed_is_refused_with_its_reason(work):
    work.put("sub/a")
    work.link("loop", "loop")
    work.link("endless", "/dev/zero")
    os.mkfifo(work.folder / "pipe")
    reasons = {
        "sub": "it is a folder",
        "loop": "leads back to itself",
        "endless": "a device",
        "pipe": "a pipe",
        "nothing": "no such file",
        "sub/a/b": "Not a directory",
    }
    for name, reason in reasons.items():
        with pytest.raises(JobdashError, match=reason):
            await printed(work, name)


async def test_a_preview_reads_only_what_it_shows(work, monkeypatch):
    sizes = count_bytes(work.cluster, monkeypatch)
    text = await read_preview(work.cluster, str(work.put("big.txt", "line\n" * 10**6)))
    table = await read_preview(work.cluster, str(work.put("big.csv", "a,b\n" + "1,22\n" * 10**6)))
    binary = await read_preview(work.cluster, str(work.put("big.pt", bytes(2**22))))
    monkeypatch.setattr(preview, "LARGEST_PICTURE", 2**20)
    huge = await read_preview(work.cluster, str(work.put("big.png", png() + bytes(2**21))))
    assert text.data.startswith(b"line\n") and binary == "A binary file of 4 MB."
    assert set(table.rows) == {("1", "22")} and not table.is_whole
    assert huge.startswith("A picture of 2 MB.")
    assert max(sizes) < 33_000
    whole = png() + bytes(100_000)
    assert await read_preview(work.cluster, str(work.put("no-suffix", whole))) == Picture(whole)


@pytest.mark.parametrize(
    ("saved", "title"),
    [
        (b'lr,note\n0.1,"a, b"\n0.2,c\n', ()),
        (b'\xef\xbb\xbflr,note\r\n\r\n0.1,"a, b"\r\n,\r\n0.2,c', ()),
        (b"lr;note\n0.1;a, b\n0.2;c\n", ()),
        (b"lr\tnote\r0.1\ta, b\r0.2\tc\r", ()),
        (b'My sweep\nlr,note\n0.1,"a, b"\n0.2,c\n', ("My sweep",)),
        (b'My sweep,\n,\nlr,note\n0.1,"a, b"\n0.2,c\n', ("My sweep",)),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(saved, title):
    table = parse_table(saved, is_whole=True)
    assert (table.title, table.header) == (title, ("lr", "note"))
    assert table.rows == (("0.1", "a, b"), ("0.2", "c"))


def test_a_picture_that_cannot_be_drawn_says_why(monkeypatch):
    assert decode(png()).getpixel((0, 0)) == (255, 0, 0)
    assert _shrunk(decode(png((5000, 1), "white")), 40, 40).size == (40, 2)
    Image.new("I;16", (2, 2), 257 * 100).save(grey := io.BytesIO(), "PNG")
    assert decode(grey.getvalue()).getpixel((0, 0)) == (100, 100, 100)
    with pytest.raises(JobdashError, match="damaged"):
        decode(png()[:50])
    monkeypatch.setattr("jobdash.tui.files.picture._MOST_PIXELS", 100)
    with pytest.raises(JobdashError, match="40 × 30 is too large"):
        decode(png())
    monkeypatch.setitem(sys.modules, "rich_pixels", None)
    with pytest.raises(JobdashError, match=r"jobdash\[pictures\]"):
        decode(png())


async def test_the_viewer_gets_a_plain_copy_and_never_a_program(work, tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    for name in ("wslview", "open"):
        (programs / name).write_text(f'#!/bin/sh\ncp -p "$1" {tmp_path}/seen\n')
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    for name in ("run.sh", "a.html", "a.svg", "a.csv", "a.png.command", f"{ODD}.PNG"):
        work.put(f"out/{name}", png()).chmod(0o755)
    picture, *others = (await folder_of(work).list(f"{work.folder}/out")).items
    for item in others:
        with pytest.raises(JobdashError, match="might run it"):
            await open_in_viewer(work.cluster, item)
    assert not (tmp_path / "seen").exists()
    await open_in_viewer(work.cluster, picture)
    assert (tmp_path / "seen").read_bytes() == png()
    assert not (tmp_path / "seen").stat().st_mode & 0o111


async def test_marked_paths_are_fetched_whenever_they_were_written(work):
    for name in (ODD, "out/a", "out/b/c"):
        work.put(name, when=BEFORE)
    work.put("unmarked")
    paths = [f"{work.folder}/{name}" for name in (ODD, "out")]
    plan = await plan_paths(work.cluster, folder_of(work).selection, paths)
    assert {file.path for file in plan.files} == {ODD, "out/a", "out/b/c"}


async def test_a_stream_that_is_slow_to_start_is_not_taken_for_a_hang(
    cluster, monkeypatch, tmp_path
):
    monkeypatch.setattr("jobdash.transport.hung_paths._QUICK_SECONDS", 0)
    parts = []

    async def sink(data):
        parts.append(data)

    await asyncio.wait_for(cluster.context.shell.hung.stream([str(tmp_path)], "echo a", sink), 60)
    assert b"".join(parts) == b"a\n"


def test_jobs_in_several_folders_share_the_one_above(work):
    jobs = [replace(work.job, workdir=f"/scratch/sweep/{name}") for name in ("a", "ab/c")]
    assert JobFolder(work.cluster, Selection("local", "1", tuple(jobs))).root == "/scratch/sweep"
    with pytest.raises(JobdashError, match="does not say in which folder"):
        JobFolder(work.cluster, Selection("local", "1", (replace(work.job, workdir=None),)))
