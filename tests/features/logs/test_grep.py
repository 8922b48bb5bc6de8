"""Searching many logs at once, on real files."""

import os
import time

import pytest

from jobdash.errors import UsageError
from jobdash.features.logs.grep import grep_logs, offset_of
from jobdash.features.logs.reader import logs_of
from jobdash.model.job import LogSource
from tests.features.logs.conftest import job_with

pytestmark = pytest.mark.posix


async def search(cluster, jobs, pattern, **options):
    matches = []
    notes = await grep_logs(cluster, jobs, pattern, matches.append, **options)
    return matches, notes


async def test_every_log_is_searched_in_one_round_trip(cluster, tmp_path, monkeypatch):
    jobs = []
    for number in range(300):
        out, err = (tmp_path / f"a: 'b' {number}.{name}" for name in ("out", "err"))
        out.write_text(f"start\nloss={'NaN' if number % 100 == 7 else 1}\n")
        err.write_text("NaN in layer 3" if number == 7 else "")
        jobs.append(job_with(out, err, id=str(number), label=f"lr={number // 200 or number}"))
    jobs.append(job_with(tmp_path / "gone", id="300"))
    host, scripts = cluster.context.shell.host, []

    async def record(script, **options):
        scripts.append(script)
        return await type(host).run(host, script, **options)

    monkeypatch.setattr(host, "run", record)
    matches, notes = await search(cluster, jobs, "nan", ignore_case=True)
    assert [(each.label, each.number, each.line) for each in matches] == [
        ("lr=7", 2, "loss=NaN"),
        ("lr=7", 1, "NaN in layer 3"),
        ("lr=107", 2, "loss=NaN"),
        ("207 lr=1", 2, "loss=NaN"),
    ]
    assert notes == ["No log was found for 1 job, such as local:300."]
    assert len(scripts) == 1


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"step \d+$", ["step 12"]),
        (r"^bar [\d%]+", ["bar 100%"]),
        ("--lr", ["--lr $(x) a b"]),
        (r"\$\(x\)|[$^]d", ["--lr $(x) a b"]),
        ("^ERROR: red", ["ERROR: red"]),
        ("échec", ["ÉCHEC"]),
        ("step d", []),
    ],
)
async def test_a_pattern_means_what_it_seems_to(cluster, tmp_path, pattern, lines):
    (log := tmp_path / "log").write_bytes(
        b"step 12\r\n"
        + b"\rbar 1%" * 5000
        + b"\rbar 100%\n--lr $(x) a\0b\n\x1b[31mERROR\x1b[0m: red\x1b]0;t\x07\n\xc3\x89CHEC"
    )
    matches, _ = await search(cluster, [job_with(log)], pattern, ignore_case=True)
    assert [each.line for each in matches] == lines
    for match in matches:
        before = log.read_bytes()[: await offset_of(cluster, match)]
        assert before.count(b"\n") == match.number - 1 and before[-1:] in (b"", b"\n")


async def test_a_log_that_tasks_share_is_searched_once_and_credited_to_none(cluster, tmp_path):
    (log := tmp_path / "all.log").write_text("Error\n")
    matches, _ = await search(cluster, [job_with(log, id=id) for id in "12"], "Error")
    assert [each.label for each in matches] == ["all.log"]


@pytest.mark.parametrize("pattern", ["(", "[a", "a\\", "(?i)a", "", "a\nb"])
async def test_a_pattern_that_does_not_compile_is_refused(cluster, tmp_path, pattern):
    with pytest.raises(UsageError):
        await search(cluster, [job_with(tmp_path / "log")], pattern)


async def test_a_file_that_an_earlier_job_left_is_not_this_jobs_log(cluster, tmp_path, monkeypatch):
    (log := tmp_path / "log").write_text("Error\n")
    os.utime(log, (0, 0))

    async def sources(jobs, stream):
        return [LogSource(paths=(str(log),), not_before=time.time())]

    monkeypatch.setattr(logs_of(cluster), "sources", sources)
    matches, notes = await search(cluster, [job_with(log)], "Error")
    assert not matches and "No log was found" in notes[0]
