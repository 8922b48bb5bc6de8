"""No failure is hidden from someone who watches, follows a log, or asks for the news."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from jobdash.model.text import mask_secrets
from jobdash.options import state_dir
from tests.features.notify.test_away import configure, start, webhook  # noqa: F401
from tests.support import eventually, jobdash, until
from tests.tui.driver import dashboard

pytestmark = pytest.mark.posix

# The clock of a process that starts with it is three hours behind while a file exists.
WRONG_CLOCK = """import os, time
real = time.time
time.time = lambda: real() - 3 * 3600 * os.path.exists({flag!r})
"""


@pytest.fixture
def watch(start, webhook):  # noqa: F811
    """`watch(url)` starts a watcher of this machine's jobs, and returns once it looks at them."""

    def run(url=webhook.url):
        configure(notify={"urls": [url]}, ui={"fold_series": False})
        process = start("watch")
        until(lambda: "Watching" in process.shown)
        fail("first")
        until(lambda: "Sent to" in process.shown)
        webhook.messages.clear()
        return process

    return run


def fail(name, error="KeyError: 7"):
    jobdash("submit", "--name", name, "--", "sh", "-c", 'echo "$0" >&2; exit 1', error)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["array", "loop", "htcondor"])
@pytest.mark.long_for("loop")
async def test_the_first_failure_is_told_while_the_others_run(account, webhook, start, kind):  # noqa: F811
    scheduler = "htcondor" if kind == "htcondor" else "slurm"
    settings = account.settings(scheduler, poll_seconds=1)
    configure(clusters={"hpc": settings}, notify={"urls": [webhook.url]})
    watcher = start("watch")
    await eventually(lambda: "hpc: connected" in watcher.shown)
    jobdash("news")
    wait = f"until [ -e {account.home}/go ]; do sleep 0.3; done"
    body = f'[ $1 = 1 ] || {{ {wait}; }}; echo "KeyError: lr$1" >&2; [ $1 = 0 ]'
    if kind == "loop":
        for number in range(3):
            account.write("job.sh", f"#!/bin/bash\n{body}\n")
            account.sh(f"sbatch job.sh {number}")
    else:
        jobdash("map", "--range=0:2", "--name=sweep", "--", "sh", "-c", body, "sh")

    [line] = await eventually(lambda: webhook.lines)
    assert ": label 1 (hpc:" in line and line.endswith("KeyError: lr1; 2 still to end")
    assert "KeyError: lr1; 2 still to end" in jobdash("news").stdout
    account.sh("touch go")
    await eventually(lambda: webhook.messages[1:])
    summary, example = webhook.messages[1]["message"].splitlines()
    assert summary.endswith("2 KeyError; 1 completed") and example.endswith("KeyError: lr1")


async def test_the_dashboard_tells_of_a_first_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = "until [ -e go{} ]; do sleep 0.2; done; echo KeyError: 7 >&2; exit 1"
    jobdash("map", "--name=sweep", "--range=1:2", "--", "sh", "-c", task)
    try:
        async with dashboard() as user:
            await user.sees("0/2")
            (tmp_path / "go1").touch()
            await user.sees(r"✗ local:sweep: label 1 \(.*KeyError: 7; 1 still to end")
    finally:
        jobdash("cancel", "local:sweep", "--yes")


def test_following_a_log_ends_with_the_traceback(tmp_path):
    program = "import time; print('epoch 1', flush=True); time.sleep(2); {}['val']"
    jobdash("submit", "--name=crashy", "--", sys.executable, "-c", program, cwd=tmp_path)
    for _ in ("while it runs", "after its end"):
        done = jobdash("logs", "-f", "crashy")
        assert done.stdout == "epoch 1\n" and "Traceback (most recent call last)" in done.stderr
        assert done.stderr.endswith("KeyError: 'val'. See `jobdash why local:crashy`.\n")
    done = jobdash("logs", "-n", "9" * 20, "crashy")
    assert done.stdout == "epoch 1\n" and "--stderr" in done.stderr


def test_news_that_could_not_be_printed_is_still_news(tmp_path):
    jobdash("news")
    jobdash("submit", "--name=late", "--wait", "--", "false", cwd=tmp_path, status=1)
    with open("/dev/full", "w") as full:
        assert subprocess.run([sys.executable, "-m", "jobdash", "news"], stdout=full).returncode
    assert "late" in jobdash("news").stdout


def test_a_look_that_a_wrong_clock_put_in_the_future_hides_no_news(tmp_path):
    jobdash("news")
    with closing(sqlite3.connect(state_dir() / "store.sqlite")) as db, db:
        db.execute("UPDATE visits SET at = at + 10800, seen_until = seen_until + 10800")
    jobdash("submit", "--name=late", "--wait", "--", "false", cwd=tmp_path, status=1)
    assert "late" in jobdash("news").stdout
    assert jobdash("news").stdout == ""


def test_a_message_holds_no_secret_and_no_markup(watch, webhook):  # noqa: F811
    watch(webhook.url.replace("json:", "mmost:"))
    fail("leaky", "OSError: 403 for https://u:pw@x.org/v1?api_key=abc123 in __init__, @channel")
    line = until(lambda: webhook.lines)[-1]
    assert line.endswith("https://…@x.org/v1?api\\_key=… in \\_\\_init\\_\\_, @\u200bchannel")


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("GET /f?X-Amz-Signature=ab12&sig=cd failed", "GET /f?X-Amz-Signature=…&sig=… failed"),
        ("cannot reach postgres://me:hunte", "cannot reach postgres://…"),
        ("bad config {'db_password': 'a b', 'lr': 1}", "bad config {'db_password': …, 'lr': 1}"),
        ("ran login --api-key abc --lr 1", "ran login --api-key … --lr 1"),
        ("Authorization: Bearer abc.def", "Authorization: …"),
        (
            "Incorrect API key provided: sk-proj-abcdefghijklmnop",
            "Incorrect API key provided: sk-…",
        ),
        (f"wandb: ERROR {'0a' * 20} is invalid", "wandb: ERROR … is invalid"),
        ("fit (compass:4711): KeyError: 'val' in tokenizer: http://n1:8080", None),
        ("FileNotFoundError: /scratch/run_2027-01-01/checkpoint-2000/model.bin", None),
    ],
)
def test_secrets_are_masked_and_the_rest_stays(line, masked):
    assert mask_secrets(line) == (masked or line)


@pytest.mark.slow
def test_a_message_that_is_too_long_blocks_nothing(watch, start, webhook):  # noqa: F811
    watcher = watch()
    watcher.end()
    webhook.longest = 1000
    for number in range(7):
        fail(f"job{number}", f"ValueError: {'a long story ' * 15}")
    jobdash("wait", "--filter", "job", status=1)
    start("watch")
    until(lambda: all(f"local:job{number}: " in str(webhook.lines) for number in range(7)))
    fail("later")
    until(lambda: any("later" in line for line in webhook.lines))


@pytest.mark.slow
def test_a_slow_webhook_gets_one_copy(watch, webhook):  # noqa: F811
    watcher = watch()
    webhook.on_message = lambda _: time.sleep(6)  # Apprise by itself gives up after 4 s.
    fail("slow")
    until(lambda: watcher.shown.count("Sent to") == 2 or "Trying again" in watcher.shown)
    assert len(webhook.messages) == 1 and "Trying again" not in watcher.shown


@pytest.mark.slow
def test_a_corrected_clock_silences_nothing(watch, start, webhook, tmp_path, monkeypatch):  # noqa: F811
    (flag := tmp_path / "behind").touch()
    (tmp_path / "sitecustomize.py").write_text(WRONG_CLOCK.format(flag=str(flag)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    watcher = watch()
    flag.unlink()
    fail("after")
    until(lambda: "Sent to address 1 (json://…): local:after" in watcher.shown)
    watcher.end()
    fail("unwatched")
    start("watch")
    until(lambda: any("unwatched" in line for line in webhook.lines))
