"""What the marks of a run's jobs say about when to poll."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from jobdash.cluster.budget import Urgency
from jobdash.cluster.run_folders.marks import FILE, MarkWatcher
from jobdash.model.tag import Tag
from tests.scripted import task

NONE, LOW, HIGH = Urgency


def job(index, state, **more):
    return task(7, index, state, tag=Tag(run="sweep", created=1), submitted=100, **more)


def waiting(*indices):
    return replace(
        job(0, "pending"), index=None, spans=(range(*indices),), count=len(range(*indices))
    )


@pytest.fixture
def marks(tmp_path):
    path = tmp_path / "remote/runs/sweep" / FILE
    path.parent.mkdir(parents=True)
    return path


@pytest.mark.parametrize(
    ("jobs", "lines", "urgency"),
    [
        ([job(0, "pending")], "", NONE),
        ([job(0, "pending")], "0 started 101\n", HIGH),
        ([job(0, "running")], "0 started 101\n", NONE),
        ([job(0, "running")], "0 started 101\n0 ended 102\n", HIGH),
        ([job(0, "pending")], "0 started 50\n0 ended 60\n", NONE),
        ([job(0, "running")], "0 ended\n\0\0 ended 102\n0 ended 10", NONE),
        ([waiting(0, 9)], "0 started 101\n1 started 101\n", HIGH),
        ([waiting(1, 9)], "0 ended 101\n1 started 101\n", LOW),
        ([job(0, "running"), job(1, "running")], "0 ended 102\n", LOW),
        ([job(0, "running"), waiting(1, 3)], "0 ended 102\n1 ended 102\n2 ended 102\n", HIGH),
    ],
)
async def test_only_what_the_last_poll_lacks_calls_for_another(here, marks, jobs, lines, urgency):
    marks.write_text(lines)
    watcher = MarkWatcher(here.context)
    assert watcher.follow(jobs)
    assert await watcher.look() is urgency


async def test_a_job_that_lingers_after_its_mark_is_asked_about_three_times(
    here, marks, monkeypatch
):
    clock = SimpleNamespace(monotonic=lambda: second)
    monkeypatch.setattr("jobdash.cluster.run_folders.marks.time", clock)
    marks.write_text("0 ended 102\n")
    watcher, asked = MarkWatcher(here.context), []
    watcher.follow([job(0, "running")])
    for second in range(12):
        if await watcher.look():
            asked.append(second)
    assert asked == [0, 2, 5]
