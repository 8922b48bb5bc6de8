import asyncio
import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobdash.errors import UnreachableError
from jobdash.features.logs import follower as followers
from jobdash.features.logs.ends import parse_ends
from jobdash.features.logs.follower import Follower, MultiFollower
from jobdash.features.logs.reader import Read, logs_of, source_at
from jobdash.features.logs.search import ERRORS, Query
from jobdash.features.logs.tail import Printer, Tail
from jobdash.model.job import LogSource, Selection, State, Stream
from tests.features.logs.conftest import append, job_with, numbered


async def drain(follower):
    """What a reader sees: the bytes, with `<notice>` wherever there was one."""
    seen = b""
    while True:
        update = await follower.poll()
        seen += (
            f"<{update.notice.split(';')[0]}>".encode() if update.notice else b""
        ) + update.data
        if not update.more:
            return seen


@pytest.fixture
def log(tmp_path):
    return tmp_path / "it's a $(log) *\n.out"


@pytest.fixture
def follower(cluster, log):
    return Follower(logs_of(cluster), source_at(str(log)))


async def test_a_log_appears_grows_and_is_cut_rewritten_and_deleted(follower, log):
    assert "not been written" in (await follower.poll()).absent.reason
    append(log, b"one\n\x00\xff")
    assert await drain(follower) == b"one\n\x00\xff"
    assert await drain(follower) == b""
    log.write_text("new\n")
    assert await drain(follower) == b"<The log was truncated>new\n"
    log.write_text("longer than before\n")
    assert await drain(follower) == b"<The log was rewritten>longer than before\n"
    log.unlink()
    assert "no longer there" in (await follower.poll()).absent.reason
    log.write_text("made anew, perhaps with the same inode\n")
    assert (await drain(follower)).endswith(b">made anew, perhaps with the same inode\n")


async def test_a_rotated_log_is_read_to_its_end_first(follower, log):
    append(log, "one\n")
    await drain(follower)
    append(log, "two\n")
    old = log.rename(log.with_name("log.1"))
    assert await drain(follower) == b"two\n"
    append(old, "three\n")
    append(log, "four\n")
    assert await drain(follower) == b"three\n<The log was replaced>four\n"


async def test_the_first_current_regular_file_is_the_log(cluster, tmp_path):
    fifo, stale, current = (tmp_path / name for name in ("fifo", "stale", "current"))
    os.mkfifo(fifo)
    stale.write_text("old")
    os.utime(stale, (1000, 1000))
    paths = tuple(map(str, (tmp_path / "no/such", fifo, tmp_path, stale, current)))
    follower = Follower(logs_of(cluster), LogSource(paths=paths, not_before=time.time() - 60))
    assert (await follower.poll()).absent
    current.write_text("new")
    assert await drain(follower) == b"new"


async def test_peeks_lead_into_the_file_with_nothing_repeated(cluster, log, tmp_path, monkeypatch):
    node, calls = tmp_path / "on-node", tmp_path / "calls"
    source = LogSource(paths=(str(log),), peek=f"echo >>{calls}; tail -c 200 {node}")
    follower = Follower(logs_of(cluster), source)
    append(node, numbered(1, 20))
    seen = await drain(follower)
    append(node, numbered(21, 30))
    assert await drain(follower) == b""
    assert calls.read_text() == "\n"
    monkeypatch.setattr("jobdash.features.logs.reader.PEEK_SECONDS", 0)
    seen += await drain(follower)
    append(node, numbered(31, 90))
    node.rename(log)
    assert seen + await drain(follower) == numbered(1, 90).encode()


STEPS = st.lists(
    st.binary(min_size=1, max_size=600) | st.sampled_from(["poll", "lost poll", "rotate"]),
    max_size=12,
)


async def test_no_byte_is_lost_or_repeated(cluster, monkeypatch):
    monkeypatch.setattr(followers, "_CHUNK_BYTES", 300)
    loop, shell = asyncio.get_running_loop(), cluster.context.shell

    async def lose_answer(script, **_):
        await type(shell).run(shell, script)
        raise UnreachableError("lost")

    async def play(steps, log):
        follower, written, seen = Follower(logs_of(cluster), source_at(str(log))), b"", b""
        log.touch()
        await follower.poll()
        for number, step in enumerate(steps):
            if step == "poll":
                seen += (await follower.poll()).data
            elif step == "lost poll":
                with monkeypatch.context() as patch, pytest.raises(UnreachableError):
                    patch.setattr(shell, "run", lose_answer)
                    await follower.poll()
            elif step == "rotate":
                log.rename(log.with_suffix(f".{number}"))
                log.touch()
                seen += (await drain(follower)).removesuffix(b"<The log was replaced>")
            else:
                append(log, step)
                written += step
        assert seen + await drain(follower) == written

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(STEPS)
    def check(steps):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run_coroutine_threadsafe(play(steps, Path(folder, "log")), loop).result()

    await asyncio.to_thread(check)


@pytest.mark.parametrize("ending", ["", "unfinished"])
async def test_the_last_lines_are_those_of_tail(cluster, log, ending):
    text = (numbered(1, 20_000) + ending).encode()
    log.write_bytes(text)
    lines = text.splitlines(keepends=True)
    for count in (0, 1, 3, 15_000, len(lines), 99_999):
        follower = Follower(logs_of(cluster), source_at(str(log)))
        (tail,) = await logs_of(cluster).read([Read(follower.source, -1000, 1000)])
        await follower.skip_to_last(count, tail)
        assert await drain(follower) == b"".join(lines[-count:] if count else [])


async def test_many_logs_take_few_round_trips(cluster, tmp_path):
    paths = [tmp_path / f"{number}.out" for number in range(120)]
    jobs = [job_with(path, id=path.stem, state=State.FAILED) for path in paths]
    for path in paths[1:]:
        path.write_text(f"cut off here\n\x1b[31m{path.stem:>3}\x1b[0m\n1%\r9%\n")
    host, feed = (
        cluster.context.shell.host,
        MultiFollower(logs_of(cluster), Stream.STDOUT, may_peek=False),
    )
    before = host.round_trips
    tails = await logs_of(cluster).tails(jobs, Stream.STDOUT, 24)
    assert tails == [None, *(f"{path.stem:>3}\n9%" for path in paths[1:])]
    assert await logs_of(cluster).existing(jobs, Stream.STDOUT) == [None, *map(str, paths[1:])]
    await feed.track(jobs)
    assert sum([bool(update.data) async for _, update in feed.updates()]) == 119
    assert [each async for each in feed.updates()] == []
    assert host.round_trips - before == 4


@pytest.mark.parametrize("offset", [0, -60])
async def test_logs_read_together_give_what_each_gives_alone(cluster, tmp_path, offset):
    paths = [tmp_path / f"{number}.out" for number in range(20)]
    paths += [tmp_path / name for name in ("it's a $(log) *", "two\nlines", "-", "missing")]
    for number, path in enumerate(paths[:-1]):
        path.write_bytes(b"\0\xff\n\n" * number + b"no newline" * (number % 2))
    os.utime(paths[3], (1000, 1000))
    # This log looks like the output of `tail`, and promises the next one the right length.
    paths[4].write_text(f"x\n==> {paths[1]} <==\n{'x' * 14}\n==> other <==\n")
    logs = logs_of(cluster)
    sources = [LogSource(paths=(str(path), str(paths[5])), not_before=2000) for path in paths]
    for size in (60, 600):
        reads = [Read(source, offset and -size, size) for source in sources]
        assert await logs.read(reads) == [(await logs.read([read]))[0] for read in reads]


def test_a_log_that_changed_while_many_were_read_is_left_out():
    text = b"==> /dev/null <==\n\n==> a <==\n12\n==> b <==\n34\n==> /dev/null <==\n"
    output = b" 1 5 9 a\n 2 5 9 b\nMARK%bMARK 1 6 9 a\n 2 5 9 b\n" % text
    assert parse_ends(output, "MARK", 2) == {b"b": (2, 5, 9, b"34")}


@pytest.mark.parametrize(("tasks", "width", "trips"), [(1, 9, 1), (150, 9, 1), (20, 900, 3)])
async def test_last_lines_take_one_round_trip_unless_they_are_long(
    cluster, tmp_path, tasks, width, trips
):
    jobs, written, warned = [], [], []
    for task in map(str, range(tasks)):
        append(tmp_path / task, "".join(f"{n:>{width}}\n" for n in range(100)))
        append(tmp_path / f"{task}.err", "oops")
        jobs.append(
            job_with(tmp_path / task, tmp_path / f"{task}.err", id=task, state=State.FAILED)
        )
    tail = Tail(cluster, Selection("local", "0", tuple(jobs)), Stream.STDOUT, None)
    printer = Printer(written.append, warned.append, is_terminal=False, colour=False)
    before = cluster.context.shell.host.round_trips
    await tail.print(printer, 2, follow=False)
    assert cluster.context.shell.host.round_trips - before == trips
    assert [line.split()[-1] for line in "".join(written).splitlines()] == ["98", "99"] * tasks
    assert ("wrote to stderr too" in "".join(warned)) == (tasks == 1)


@pytest.mark.parametrize("trouble", [None, "cut link", "rewritten"])
async def test_a_large_log_is_streamed_with_nothing_lost(cluster, log, monkeypatch, trouble):
    monkeypatch.setattr(followers, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(followers, "_BYTES_PER_TRIP", 1000)
    log.write_text(text := numbered(1, 500))
    shell, written, warned = cluster.context.shell, [], []

    async def stream(script, sink, **_):
        if trouble == "rewritten":
            log.write_text(text.upper())
        done = await shell.run(script)
        await sink(done.stdout[: 1234 if trouble == "cut link" else None])
        if trouble == "cut link":
            raise UnreachableError("lost")
        return done

    if trouble:
        monkeypatch.setattr(shell, "stream", stream)
    selection = Selection("local", "1", (job_with(log, state=State.COMPLETED),))
    printer = Printer(written.append, warned.append, is_terminal=False, colour=False)
    before = shell.host.round_trips
    await Tail(cluster, selection, Stream.STDOUT, None).print(printer, None, follow=False)
    if trouble == "rewritten":
        assert "".join(written).endswith(text.upper()) and "was rewritten" in warned[0]
    else:
        assert ("".join(written), warned) == (text, [])
    assert trouble or shell.host.round_trips - before == 4


async def test_search_finds_offsets_anywhere_in_the_file(cluster, log, monkeypatch):
    monkeypatch.setattr("jobdash.features.logs.search.BLOCKS", (2**18, 2**19))
    needle = b"-n a.b[1] $(x) \\ 'q'"
    # One match straddles the end of the first block.
    data = b"\x00" * (2**18 - 5) + needle + b"\nValueError: x\n" + b"y\n" * 2**20 + needle.upper()
    log.write_bytes(data)
    first, last = data.index(needle), data.index(needle.upper())

    async def find(query, offset, backward=False):
        found = await query.find_in_file(cluster.context.shell, str(log), offset, backward=backward)
        assert found == query.find_in(data, offset, backward=backward)
        return found

    query = Query.literal(needle.decode())
    assert [await find(query, at) for at in (0, first + 1, last + 1)] == [first, last, None]
    assert [await find(query, at, True) for at in (len(data), last, first)] == [last, first, None]
    assert await find(Query.literal("A.B"), 0) == last + 3
    assert await find(ERRORS, len(data), True) == data.index(b"Error")


@pytest.mark.parametrize("lost", ["\ufffd", "?"])
async def test_a_path_that_lost_its_bytes_is_read_if_only_one_file_fits(cluster, tmp_path, lost):
    read = Read(source_at(f"{tmp_path}/it's $(a) *{lost}.out"), 0, 100)
    (tmp_path / os.fsdecode(b"it's $(a) *\xe9.out")).write_text("\n\nfound")
    assert (await logs_of(cluster).read([read]))[0].data == b"\n\nfound"
    (tmp_path / os.fsdecode(b"it's $(a) *\xe8.out")).write_text("another")
    assert "not been written" in (await logs_of(cluster).read([read]))[0].reason
