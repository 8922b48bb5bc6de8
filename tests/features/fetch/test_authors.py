"""Whose file it is, when the tasks of an array ran side by side in one folder."""

import pytest

from jobdash.features.fetch.authors import Authors
from jobdash.features.fetch.job_files import others_files
from jobdash.remote.file_stats import Entry
from tests.tui.records import NOON, job

GRID = [None, "lr=1e-3 bs=1", "lr=1e-3 bs=2", "lr=0.1 bs=1"]
PADDED = [f"run_00{task}/ckpt_{epoch}.pt" for task in (1, 2, 3) for epoch in (1, 2, 3)]


def array(labels=(None,) * 4):
    return [job(f"4711_{n}", "completed", workdir="/w", label=labels[n]) for n in (1, 2, 3)]


def entries(names, when=NOON - 1000):
    return [Entry(f"/w/{name}", 1, when, 0) for name in names]


def verdicts(tasks, names, **when):
    """Of the first task: `y` for each file that is its own, `n` for another's, and `?`."""
    files = entries(names, **when)
    authors = Authors(tasks[:1], tasks, ["/w"], [each.path for each in files])
    return "".join({True: "y", False: "n", None: "?"}[authors.is_own(each)] for each in files)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (PADDED, "yyynnnnnn"),
        (["curve_2.png", "curve_3.png"], "nn"),
        (["plot_lr0.1.png", "plot_lr0.2.png", "summary.png"], "???"),
        (["model_seed1_task1.pt", "model_seed1_task2.pt"], "yn"),
        (["lr0.1/epoch_1.png", "lr0.1/epoch_2.png", "lr0.2/epoch_1.png"], "???"),
        (["e1_t1.png", "e1_t2.png", "e2_t1.png", "e2_t2.png"], "y??n"),
        (["out-4711.txt"], "?"),
    ],
)
def test_a_file_is_claimed_only_if_its_name_settles_it(names, expected):
    assert verdicts(array(), names) == expected


def test_a_label_in_a_folders_name_beats_a_number_in_the_files():
    names = ["lr0.001_bs1/epoch_2.pt", "lr1e-3_bs2/epoch_1.pt"]
    assert verdicts(array(GRID), names) == "yn"


def test_a_file_from_when_no_other_job_ran_there_is_the_jobs_own():
    earlier = job("4700", "completed", workdir="/w", ended=NOON - 2000)
    elsewhere = job("4701", "completed", workdir="/other")
    assert verdicts([array()[0], earlier, elsewhere], ["plot.png"]) == "y"


def test_a_fetch_keeps_the_files_in_a_folder_with_the_tasks_padded_number():
    tasks = array()
    left_out = others_files(entries(PADDED), tasks[:1], tasks, ["/w"])
    assert left_out and not [path for path in left_out if "run_001" in path]
