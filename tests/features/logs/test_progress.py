import os
import time
from itertools import product

import pytest

from jobdash.features.logs.progress import Progress, read_progress
from jobdash.features.logs.reader import Read, logs_of, source_at
from jobdash.model.job import State
from tests.features.logs.conftest import append, job_with
from tests.features.logs.samples import samples

TQDM = "train:  45%|████▌     | 45/100 [00:10<1:02:03,  4.50it/s, loss=0.3]"


@pytest.fixture
def read(cluster, tmp_path):
    """Appends to one job's log, and reads it as the dashboard does."""
    path, started = tmp_path / "log", time.time() - 100

    async def after(text, **fields):
        append(path, text)
        job = job_with(path, **{"started": started} | fields)
        return (await read_progress(cluster, [job]))["1"]

    return after


async def test_an_ended_jobs_log_is_read_afresh_if_it_grows(read):
    first = await read("step 1/4 loss=0.9\nstep 2/4 loss=0.8\n", state=State.COMPLETED)
    assert await read("", state=State.COMPLETED) is first
    assert (await read("step 4/4 loss=0.5\n", state=State.COMPLETED)).values == (0.9, 0.8, 0.5)


def bar(done, total, elapsed="00:10", left="00:10"):
    return f"\r{100 * done // total:3}%|##   | {done}/{total} [{elapsed}<{left}, 2.0it/s]"


@pytest.mark.parametrize("thorough", [False, True])
async def test_the_samples_are_read_as_labelled(cluster, thorough):
    cases = samples("progress")
    jobs = [job_with(path, id=path.stem, started=None) for path, _ in cases]
    found = await read_progress(cluster, jobs, thorough=thorough)
    read = {id: "-" if p.fraction is None else 100 * p.fraction for id, p in found.items()}
    assert read == {
        path.stem: want if want == "-" else pytest.approx(float(want), abs=5)
        for path, want in cases
    }


@pytest.mark.parametrize(
    ("text", "primary", "secondary", "fraction"),
    [
        ("epoch 6\n  batch 9\nepoch 7\n  batch 1\n\tbatch 2\n", "epoch 7", "batch 2", None),
        ("  old\nepoch 7", "epoch 7", None, None),
        (TQDM, "train: 45/100 loss=0.3", None, 0.45),
        ("load\n  0%|  | 0/9 [00:00<?, ?it/s]", "load", "0/9", 0.0),
        ("epoch 7/10\n  batch 250/500 loss 0.1", "epoch 7/10", "batch 250/500 loss 0.1", 0.65),
        ("epoch 7\n  batch 310/500", "epoch 7", "batch 310/500", None),
        (
            "max_iters = 900\niter 90: loss 3.1, mfu 42.2%",
            "iter 90: loss 3.1, mfu 42.2%",
            None,
            0.1,
        ),
        ("epoch 0/4 loss 0.5\nepoch 1/4 loss 0.4", "epoch 1/4 loss 0.4", None, 0.5),
        ("done 1,500 of 3,000\nsaving", "saving", None, 0.5),
        ("progress 100%\ntraining", "training", None, None),
    ],
)
async def test_messages_and_measures(read, text, primary, secondary, fraction):
    progress = await read(text)
    assert (progress.primary, progress.secondary, progress.fraction) == (
        primary,
        secondary,
        fraction,
    )


@pytest.mark.parametrize(
    "form",
    [
        "12/2{}/2026 10:00 started",
        "2026/12/2{} started",
        "reading /data/{}/4",
        "val_acc: 9{}.5%",
        "reached 9{}% accuracy",
        "170{}% CPU",
        "{}/0",
        "attempt {}/5",
        "Accuracy on the test images: 9{} / 100",
        "Test set: {0}0/100 ({0}0%)",
        "Loss 0.3 | Acc: {0}0.0% ({0}0/100)",
        "Epoch {0}: 9{0}{0}7 / 10000",
        "flops 0.0% 0.0%",
        "iteration {}/100 residual 0.1",
        "SCF step {}/50",
    ],
)
async def test_other_numbers_are_not_progress_even_if_they_rise(read, form):
    assert (await read("".join(f"{form.format(n)}\n" for n in (1, 2, 3)))).fraction is None


async def test_the_outer_loop_is_found_far_above_the_inner_and_kept_up_with(read):
    def epoch(number, until):
        return f"\nEpoch {number}/10\n" + "".join(bar(n, 2000) for n in range(until + 1))

    first = await read(epoch(1, 2000) + epoch(2, 1000))
    assert first.fraction == pytest.approx(0.15)
    assert first.eta_seconds > 100, "the bar's own estimate is for one epoch"
    await read(bar(2000, 2000) + epoch(3, 500))
    assert (await read(bar(1000, 2000))).fraction == pytest.approx(0.25)


def thermo(first, last):
    """Return LAMMPS's heading, and a row for each step."""
    rows = (f"{step:8} {300 + step % 7:12.6f} {-step:60.6f}\n" for step in range(first, last + 1))
    return "Step Temp TotEng\n" + "".join(rows)


LAMMPS = "LAMMPS (4 Feb 2025)\n"
LOOP_TIME = "Loop time of 1.2 on 1 procs for 100 steps with 256 atoms\n"


@pytest.mark.parametrize(
    ("text", "fraction"),
    [
        pytest.param("run 400\n" + thermo(5000, 5100), 0.25, id="restart"),
        pytest.param("run 400 upto\n" + thermo(100, 200), 0.5, id="upto"),
        pytest.param(
            "run 100\n" + thermo(0, 100) + LOOP_TIME + "run 900\n" + thermo(100, 300),
            0.3,
            id="two runs",
        ),
        pytest.param(
            ("run 100\n" + thermo(0, 100) + LOOP_TIME) * 3 + "run 100\n" + thermo(0, 60),
            None,
            id="runs in a loop",
        ),
        pytest.param(
            "run 100\n" + thermo(0, 100) + LOOP_TIME + "minimize 0 0 500 500\n" + thermo(0, 60),
            None,
            id="a minimisation after a run",
        ),
        pytest.param(
            "run 400\n" + thermo(0, 100).replace("\n", "\nWARNING: two words\n", 1),
            0.25,
            id="a warning under the heading",
        ),
        pytest.param(
            "run 400\n" + thermo(0, 100).replace("Temp", "Temp" + " " * 400),
            0.25,
            id="a wide heading",
        ),
        pytest.param("run 60000\n" + thermo(1000, 16000), 0.25, id="longer than a scan"),
        pytest.param(
            f"Namespace({'name=None, ' * 90}epochs=4)\n"
            + "".join(f"epoch {n}\n" + "saving\n" * 900 for n in range(4)),
            0.75,
            id="a long line of settings, and epochs from 0",
        ),
        pytest.param(
            bar(97, 100) + "\nepoch 1 loss 0.5\nepoch 2 loss 0.4\n", None, id="an abandoned bar"
        ),
        pytest.param(
            bar(0, 5) + "\n" + (bar(1, 9) + bar(9, 9)) * 2 + bar(1, 9),
            None,
            id="a bar that never moved",
        ),
        pytest.param(
            "variable nsteps equal 9000\nrun 400\n" + thermo(0, 100),
            None,
            id="a longer run is planned",
        ),
        pytest.param(
            "variable nsteps equal 400\nrun 400\n" + thermo(0, 100), 0.25, id="the planned run"
        ),
    ],
)
async def test_a_total_far_above_is_paired_with_its_count(read, text, fraction):
    assert (await read(LAMMPS + text)).fraction == fraction


async def test_only_lammps_states_a_length_by_the_word_run(read):
    assert (await read("Run 4\nstep=0\nstep=1\n")).fraction is None


async def test_a_lammps_log_opened_midway_is_known_by_its_commands(read):
    assert (await read("thermo_style one\nrun 400\n" + thermo(0, 100))).fraction == 0.25


async def test_a_bar_that_takes_a_new_label_does_not_hold_the_job_at_zero(read):
    frames = [("Fitting", 0), ("Epoch 0", 0), ("Epoch 0", 30)]
    text = "".join(f"\r{label}: {bar(done, 80)[1:]}" for label, done in frames)
    assert (await read(text)).fraction is None


async def test_wide_bars_are_read_to_their_end(read):
    left_behind, training = bar(900, 1000, "00:09"), bar(20, 200, "02:00", "18:00")
    text = f"{left_behind}\n{training}\n".replace("##", "█" * 320)
    assert (await read(text + "saving\n" * 900)).fraction == 0.1


@pytest.mark.parametrize(
    ("later", "fraction"),
    [
        pytest.param(bar(30, 50, "03:00", "02:00"), 0.1, id="an evaluation"),
        pytest.param(bar(30, 50, "30:00", "20:00"), None, id="either may be the job"),
        pytest.param(bar(1, 50, "03:00", "2:27:00"), 0.02, id="too long to be nested"),
    ],
)
async def test_a_bar_may_pause_for_a_shorter_one(read, later, fraction):
    progress = await read(bar(200, 2000, "10:00", "1:30:00") + "\n" + later)
    assert progress.fraction == pytest.approx(fraction, abs=0.001)


@pytest.mark.parametrize(("max_steps", "fraction"), [(100, 0.4), (1000, None)])
async def test_limits_on_epochs_and_on_steps_must_agree(read, max_steps, fraction):
    steps = "".join(f"step {n} epoch {(n - 1) // 10} loss 0.5\n" for n in range(1, 41))
    progress = await read(f"max_epochs=10 max_steps={max_steps}\n{steps}")
    assert progress.fraction == pytest.approx(fraction, abs=0.01)


async def test_a_count_that_the_reads_keep_missing_goes_out_of_date(read):
    chatter = "checking a picture\n" * 500
    await read(chatter + "step 20/100 loss 0.5\n")
    assert (await read("saving\n")).fraction == 0.2
    assert (await read("step 40/100 loss 0.4\n" + chatter)).fraction is None
    assert (await read("step 41/100 loss 0.4\n")).fraction == 0.41


async def test_totals_are_found_in_what_was_written_between_two_reads(read):
    await read(LAMMPS)
    assert (await read("run 1000\n" + thermo(0, 400))).fraction is None
    progress = await read("500 301.0 -500.0\n")
    assert (progress.fraction, progress.metric, progress.values[-1]) == (0.5, "TotEng", -500)
    await read(LOOP_TIME + "run 3000\n" + thermo(1000, 1200))
    assert (await read("2000 301.0 -9.0\n")).fraction == 0.5


async def test_the_steps_of_an_earlier_job_do_not_shorten_the_eta(read):
    progress = await read(
        "1000 steps,  2.0 ps (continuing from step 800,  1.6 ps).\nstep 810, will finish Monday\n"
    )
    assert (progress.fraction, progress.eta_seconds) == (0.81, None)


async def test_a_scan_sends_no_more_than_the_manual_says(cluster, tmp_path):
    words = ["".join(each) for each in product("abcdefg", repeat=3)]
    lines = (f"{word} {kind} {'x' * 500}\n" for word in words for kind in ("epochs=3", "and"))
    (path := tmp_path / "log").write_text("".join(lines))
    [chunk] = await logs_of(cluster).read([Read(source_at(str(path)), -1, 1, outline=2**20)])
    assert 30_000 < sum(len(f"{offset} {line}\n") for offset, line in chunk.outline) <= 40_000


async def test_a_bar_that_began_hours_into_the_job_is_not_the_whole(read):
    assert (await read(bar(9, 10), started=time.time() - 9000)).fraction is None


async def test_an_eta_past_the_time_limit_is_flagged(read):
    assert (await read(TQDM, time_limit_seconds=3600)).past_limit
    assert not (await read("", time_limit_seconds=7200)).past_limit


async def test_the_main_figure_and_its_going_nan(read):
    await read("best_loss=inf\nlr=0.1 acc=0.5 loss=0.9 grad_norm=1\n")
    healthy = await read("lr=0.1 acc=0.6 loss=0.4 grad_norm=inf\n")
    assert (healthy.metric, healthy.values, healthy.not_finite) == ("loss", (0.9, 0.4), None)
    assert (await read("lr=0.1 acc=0.1 loss=nan\n")).not_finite == "loss"
    assert (await read("lr=0.1 acc=0.1 loss=0.5\n")).not_finite is None


async def test_the_validation_figure_is_shown_once_the_log_has_one(read):
    progress = await read("loss=0.9\nval_loss=0.7\n" + "loss=0.2\n" * 2000)
    assert (progress.metric, progress.values) == ("val_loss", (0.7,))
    await read("val_loss=0.8\n" + "step 5/10 loss=0.1\n" * 20_000)
    assert (await read("step 6/10 loss=0.1\n")).metric == "loss", "0.7 is out of date"
    ended = await read("", state=State.COMPLETED)
    assert (ended.metric, ended.values[-1]) == ("val_loss", 0.8)


async def test_only_an_ended_job_shows_an_unfamiliar_figure(read):
    assert (await read("step=1 gap=0.5\nstep=2 gap=0.25\n")).metric is None
    assert (await read("", state=State.COMPLETED)).metric == "gap"


async def test_one_round_trip_serves_all_rows_and_unchanged_logs_send_no_text(
    cluster, tmp_path, monkeypatch
):
    out, err, quiet = (tmp_path / name for name in ("out", "err", "quiet"))
    out.write_text("epoch 7\n" + "  batch 1\n" * 5000 + "  batch 2\n")
    err.write_text(f"\r{TQDM}")
    quiet.write_text("step 25/100 done\n")
    now = time.time()
    os.utime(quiet, (now - 600, now - 600))
    jobs = [
        job_with(out, err),
        job_with(quiet, id="2", started=now - 1600),
        job_with(tmp_path / "none", id="3"),
    ]
    shell, answers = cluster.context.shell, []

    async def recording(script, **_):
        answers.append(await type(shell).run(shell, script))
        return answers[-1]

    monkeypatch.setattr(shell, "run", recording)
    for _ in range(2):
        busy, silent, missing = (await read_progress(cluster, jobs)).values()
        assert (busy.primary, busy.secondary, busy.fraction) == ("epoch 7", "batch 2", 0.45)
        assert busy.has_stderr and not silent.has_stderr
        assert busy.eta_seconds == pytest.approx(3723, abs=60)
        assert silent.silent_seconds == pytest.approx(600, abs=60)
        assert silent.eta_seconds == pytest.approx(3000 - 600, abs=60)
        assert missing == Progress()
    assert len(answers) == 2
    assert b"batch" not in answers[1].stdout

    append(quiet, "step 75/100 done\n")
    assert (await read_progress(cluster, jobs))["2"].eta_seconds == pytest.approx(300, abs=60)
