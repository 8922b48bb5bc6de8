"""The figures that logs print, and ranking jobs by them."""

import json
import math
import sys
from pathlib import Path

import pytest

from jobdash.cli.demo_jobs import train
from jobdash.errors import UsageError
from jobdash.features.logs.figures import metrics_in
from jobdash.features.logs.layout import ranking_json
from jobdash.features.logs.ranking import rank
from jobdash.features.logs.trackers import find_trackers
from jobdash.tui.widgets.plot import Curve, plot
from tests.features.logs.conftest import job_with
from tests.support import jobdash, jobdash_json
from tests.tui.driver import dashboard


@pytest.mark.parametrize(
    ("line", "figures"),
    [
        ("12:30:01 step=5 loss=0.41, val_acc: 0.93", {"step": 5, "loss": 0.41, "val_acc": 0.93}),
        ("{'loss': '1.5e-3', 'learning_rate': 2e-05}", {"loss": 0.0015, "learning_rate": 2e-5}),
        ('{"train/loss": 2, "id": "run-7", "ok": true}', {"train/loss": 2}),
        ("train:  45%|██  | 45/100 [00:10<00:12, 4.5it/s, loss=0.3]", {"loss": 0.3}),
        ("val Loss: 0.4 Acc: 81.5%", {"val_loss": 0.4, "val_acc": 81.5}),
        ("epoch 3/10 loss tensor", {"epoch": 3}),
        ("loss: tensor(0.25, device='cuda:0') took 412ms", {"loss": 0.25}),
        ("Loss: -0.67  Triplet Loss: 0.02", {"loss": -0.67, "triplet_loss": 0.02}),
        ("[D loss: 0.5] [G loss: 1.2]", {"d_loss": 0.5, "g_loss": 1.2}),
        ("Loss (train): 0.3, Loss (val): 0.4", {"train_loss": 0.3, "val_loss": 0.4}),
        ("loss 1 loss 2 val loss 3 acc 4", {"loss": 1, "loss_2": 2, "val_loss": 3, "val_acc": 4}),
        ("INFO Train Epoch: 3 done with loss: 0.1", {"epoch": 3, "loss": 0.1}),
        ("Test set: Average loss: 0.4, Acc: 9/10 (90%)", {"test_loss": 0.4, "test_acc": 90}),
        ("|    loss     | 20.1     |", {"loss": 20.1}),
        (" TEMPERATURE [K]      =      379.1     380.2", {"temperature": 379.1}),
        (" OPT| Limit for RMS gradient        0.0003", {"limit_for_rms_gradient": 0.0003}),
        ("Courant Number mean: 1 max: 2", {"courant_number_mean": 1, "courant_number_max": 2}),
        ("GAMG:  Solving for p, Initial residual = 0.5, Final residual = 0.1", {"p_residual": 0.5}),
        ("loss -inf", {"loss": -math.inf}),
        ("fit.py:12: version=1.2.3 on 2026-01-05, pid: 4242, loss=information", {}),
    ],
)
def test_figures_are_read_with_no_set_up(line, figures):
    assert metrics_in(line) == figures


async def latest_figures(cluster, path):
    """Return the name that a log's job is ranked by, and the latest value of each metric."""
    ranking = await rank({cluster: [job_with(path)]})
    [row] = ranking.rows
    return ranking.by, {name: row.latest(name) for name in row.series}


@pytest.mark.parametrize(
    ("sample", "main", "figures"),
    [
        ("gromacs_md", "total_energy", {"temperature": 314.089, "pressure": -1589.27}),
        ("lammps_thermo", "TotEng", {"step": 2000, "temp": 0.68804735}),
        ("openfoam_will_run_for", "p_residual", {"ux_residual": 0.0012, "p_residual": 0.012}),
        ("cp2k_restart", "total_energy", {"step": 10, "temperature": 8665.492446}),
        ("espresso_md", "total_energy", {"temperature": 57.2375192, "scf_error": 1.11e-6}),
    ],
)
async def test_a_simulations_figures_are_read(cluster, sample, main, figures):
    path = Path(__file__).parent / "samples" / "progress" / f"{sample}.log"
    by, latest = await latest_figures(cluster, path)
    assert (by, {name: latest.get(name) for name in figures}) == (main, figures)


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("seed=1\nacc: 0\nwidth=3\nwidth=4\nloss=2\nloss=1\nworkers=8\n", {"loss": 1}),
        ("loss=2\nloss=1\nAccuracy: 0.9\n", {"loss": 1, "accuracy": 0.9}),
        ("seed=1 precision=16\n", {}),
        ("seed=1\ngap=2\ngap=1\n", {"gap": 1}),
        ("| epoch | loss |\n|---|---|\n| 1 | 0.5 |\n| 2 | 0.4 |\n", {"epoch": 2, "loss": 0.4}),
        ('#"Step","Box Volume (nm^3)"\n10,8.5\n20,8.25\n', {"step": 20, "box_volume": 8.25}),
    ],
)
async def test_tables_are_metrics_and_settings_are_not(cluster, tmp_path, text, figures):
    (path := tmp_path / "log").write_text(text)
    assert (await latest_figures(cluster, path))[1] == figures


async def test_a_sweep_is_ranked_the_way_that_its_figure_improves(cluster, tmp_path):
    ends = ["val_loss=0.5 acc=0.9", "val_loss=nan acc=1", "val_loss=0.2 acc=0.7", "no figures"]
    jobs = []
    for number, end in enumerate(ends):
        (path := tmp_path / str(number)).write_text(f"{end}\n")
        jobs.append(job_with(path, id=str(number)))
    ranking = await rank({cluster: jobs})
    assert [row.job.id for row in ranking.rows] == ["2", "0", "1", "3"]
    assert ranking.sorted_by("ACC").best.job.id == "0"
    listed = json.loads(json.dumps(ranking_json(ranking), allow_nan=False))
    assert (listed[2]["metrics"], listed[2]["not_finite"]) == (
        {"val_loss": "nan", "acc": 1},
        "val_loss",
    )
    with pytest.raises(UsageError, match="val_loss"):
        ranking.sorted_by("val_los")


async def test_a_large_log_is_sampled_and_still_gives_the_latest_of_a_rare_figure(
    cluster, tmp_path
):
    lines = [f"step {n} loss {1 / (n + 1):.6f}\n" for n in range(200_000)]
    lines[0] = "wandb: View run at https://wandb.ai/lab/fit/runs/a1b2\nval_loss=9\n"
    lines[180_000] = "val_loss=0.25\n"
    (path := tmp_path / "log").write_text("".join(lines))
    [row] = (await rank({cluster: [job_with(path)]})).rows
    steps = row.steps("loss", "step")
    assert row.sampled and len(steps) < 20_000
    assert {step // 20_000 for step in steps} == set(range(10))
    assert row.latest("val_loss") == 0.25
    assert await find_trackers(cluster, row.job) == {"W&B": "https://wandb.ai/lab/fit/runs/a1b2"}


def test_a_run_that_diverged_does_not_flatten_the_plot():
    falling = Curve([(0, 4), (10, 2)], "cyan", framed=True)
    diverged = Curve([(0, 4), (5, 1e308), (10, math.nan)], "dim", framed=False)
    lines = [
        "".join(part.text for part in line) for line in plot([diverged, falling], "epoch", 40, 6)
    ]
    assert lines[0].split("┤")[0].strip() == "4" and lines[4].split("┤")[0].strip() == "2"
    assert lines[4][-1] != " " and lines[0][-1] == " "
    assert lines[5].split() == ["epoch", "0", "10"]


@pytest.mark.posix
async def test_a_sweep_shows_its_best_run_and_those_that_went_nan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rates := tmp_path / "rates.csv").write_text("lr\n0.001\n0.1\n3\n")
    program = (sys.executable, train.__file__, "{lr}", 20, 0)
    jobdash("map", "-c", "local", "--name", "rates", "--inputs", rates, "--wait", "--", *program)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("3/3", "M metrics")
        await user.press("M")
        await user.sees(r"(?s)\.1 .*best.*\.0 .*\.2 .*NaN", "val_loss +━ lr=0.1", "┤")
        await user.press("j", "j", "enter")
        await user.no_longer_sees("Metrics of")
        assert user.cursor.index == 2


@pytest.mark.posix
async def test_a_jobs_details_have_what_its_log_tells():
    log = (
        "wandb: View run at https://wandb.ai/lab/fit/runs/a1b2\n"
        "Epoch 2/8\n  batch 400/500 loss=0.41\n"
        "Traceback (most recent call last):\n  File \"fit.py\", line 3\nKeyError: 'lr'\n"
    )
    jobdash("submit", "-c", "local", "--name", "fit", "--wait", "--", "printf", "%s", log)
    [job] = jobdash_json("ls")
    assert jobdash_json("show", job["ref"])["progress"]["percent"] == 22.5
    shown = jobdash("show", job["ref"]).stdout
    assert "22%  loss 0.41" in shown and "https://wandb.ai/lab/fit/runs/a1b2" in shown
    async with dashboard() as user:
        await user.sees("completed")
        await user.press("d")
        await user.sees(r"W&B +https://wandb.ai/lab/fit/runs/a1b2", "│ KeyError: 'lr'")
