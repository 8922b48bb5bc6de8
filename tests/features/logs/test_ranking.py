"""Which run is best."""

import pytest

from jobdash.errors import UsageError
from jobdash.features.logs.ranking import BestFinal, rank, read_best_final
from jobdash.model.job import State
from tests.features.logs.conftest import job_with
from tests.features.logs.test_pane import count_bytes

pytestmark = pytest.mark.posix


@pytest.fixture
def sweep(tmp_path):
    runs = {
        "crashed": (State.FAILED, 0.2, 0.01),
        "overfitted": (State.COMPLETED, 0.1, 0.5),
        "steady": (State.COMPLETED, 0.4, 0.3),
        "diverged": (State.COMPLETED, 0.05, "nan"),
    }
    for name, (_, *values) in runs.items():
        lines = (f"lr={n + 1} test_loss=1 val_loss={value}\n" for n, value in enumerate(values))
        (tmp_path / name).write_text("".join(lines))
    return [job_with(tmp_path / name, id=name, state=run[0]) for name, run in runs.items()]


async def test_a_job_that_failed_or_diverged_is_never_best(cluster, sweep):
    latest = await rank({cluster: sweep})
    ever = latest.sorted_by(None, best_values=True)
    assert latest.by == "val_loss"
    assert [row.job.id for row in latest.rows] == ["steady", "overfitted", "crashed", "diverged"]
    assert [row.job.id for row in ever.rows] == ["overfitted", "steady", "crashed", "diverged"]
    assert (ever.best.job.id, ever.value_of(ever.best)) == ("overfitted", 0.1)
    assert (await rank({cluster: sweep[::3]})).best is None
    with pytest.raises(UsageError, match="'lr' has no best value"):
        latest.sorted_by("lr", best_values=True)


async def test_a_groups_best_is_among_the_tasks_that_ended_well(cluster, sweep):
    assert await read_best_final(cluster, sweep) == BestFinal("val_loss", 0.3)


async def test_a_group_that_prints_no_figure_is_hardly_read(cluster, tmp_path, monkeypatch):
    jobs = [job_with(tmp_path / str(n), id=str(n), state=State.COMPLETED) for n in range(100)]
    for job in jobs:
        (tmp_path / job.id).write_text("aligned\n" * 100)
    sizes = count_bytes(cluster, monkeypatch)
    assert await read_best_final(cluster, jobs) is None
    assert sum(sizes) < 4 * 1000


async def test_a_log_that_another_job_wrote_to_says_nothing_of_this_one(cluster, tmp_path):
    for name in ("reused", "shared", "own"):
        (tmp_path / name).write_text("loss=0.9\nloss=0.5\n")

    def ran(id, started, *logs):
        paths = (tmp_path / name for name in logs)
        return job_with(*paths, id=id, state=State.COMPLETED, started=started, ended=started + 50)

    jobs = [
        *(ran("overwritten", 100, "reused"), ran("later", 200, "reused")),
        *(ran("left", 100, "shared"), ran("right", 110, "shared")),
        *(ran("apart", 100, "own", "shared"), ran("lost", 100, "gone")),
    ]
    ranking = await rank({cluster: jobs})
    assert [row.job.id for row in ranking.rows if row.series] == ["later", "apart"]
    assert ranking.notes == (
        "Not ranked: 3 jobs whose log another job wrote to.",
        "Not ranked: 1 job whose log is missing or cannot be read.",
    )


async def test_a_completed_jobs_last_line_is_its_result_whatever_the_name(cluster, tmp_path):
    (log := tmp_path / "log").write_text("seed=1\ngap=1.25\ndone\n")
    for state, names in ((State.COMPLETED, ("gap",)), (State.FAILED, ())):
        assert (await rank({cluster: [job_with(log, state=state)]})).names == names


async def test_a_groups_best_may_lie_far_above_its_logs_end(cluster, tmp_path):
    for n in range(5):
        late = "saving loss=0.5\n" * 1000 if n == 4 else ""
        (tmp_path / str(n)).write_text(f"val_loss=0.9\nval_loss=0.{8 - n}\n{late}")
    jobs = [job_with(tmp_path / str(n), id=str(n), state=State.COMPLETED) for n in range(5)]
    assert await read_best_final(cluster, jobs) == BestFinal("val_loss", 0.4)
