"""`jobdash demo`: the dashboard on real sample jobs, in a temporary folder."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
import tomli_w

from jobdash import this_machine
from jobdash.cli.dashboard import open_dashboard
from jobdash.cluster.fleet import Fleet
from jobdash.config.load import load_config
from jobdash.config.models import LOCAL
from jobdash.errors import UsageError
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.request import Request
from jobdash.features.runs.work.command_line import Command
from jobdash.model.actions import Action
from jobdash.options import Options

_PROGRAMS = Path(__file__).with_name("demo_jobs")
_RATES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.02, 0.03, 0.05, 0.1, 0.3, 1, 3)
_BANNER = (
    "fit-1 runs into a real bug. The demo has since mended its fit.py, as you would.\n"
    "Select it: d shows why it failed; r, e, y runs the fix; o shows it resume."
)


@click.command(epilog="\b\nExample:\n  jobdash demo")
@click.pass_obj
def command(options: Options) -> None:
    """Try the dashboard on sample jobs, with no cluster.

    The jobs run on this machine, in a temporary folder. Both are gone once you quit.
    fit-1 stops at a bug, which the demo mends in its project after sending it, as you would.
    Select it: d shows why, r and e run the fix, and o shows it resume from its checkpoint.
    Also try M and then O on lr-sweep, t on train, and r on pi.
    """
    if this_machine.WINDOWS:
        raise UsageError("The demo's jobs need a POSIX shell. Run it in WSL, or use -H HOST.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The demo opens the dashboard, which needs a terminal. Run it in one.")
    with _sandbox() as config:
        project = copy_project(config.with_name("project"))
        asyncio.run(_start_jobs(Options(config=config), project))
        mend_project(project)
        open_dashboard(replace(options, config=config, hosts=()), "", _BANNER)


def copy_project(target: Path) -> Path:
    """Copy the sample project, whose training has a bug, to a new folder. Return that folder."""
    target.mkdir()
    # Only the contents: an installed package's files may be read-only.
    for name in ("fit.py", "readings.csv", "jobdash.toml"):
        shutil.copyfile(_PROGRAMS / "project" / name, target / name)
    return target


def mend_project(project: Path) -> None:
    """Make the one-word edit that a user would. A run that was already sent keeps the bug."""
    program = project / "fit.py"
    program.write_text(program.read_text("utf-8").replace('["val"]', '["valid"]'), "utf-8")


@contextmanager
def _sandbox() -> Iterator[Path]:
    """Yield the config of a `local` cluster that keeps all its files in a new folder."""
    endings = (signal.SIGTERM, signal.SIGHUP)
    for number in endings:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix="jobdash-demo-"))
    config = folder / "config.toml"
    try:
        os.environ.update(
            XDG_STATE_HOME=str(folder / "state"), XDG_CACHE_HOME=str(folder / "cache")
        )
        local = {"remote_dir": str(folder / "jobs"), "results_dir": str(folder / "results")}
        config.write_text(tomli_w.dumps({"clusters": {LOCAL: local | {"live_use": True}}}), "utf-8")
        yield config
    finally:
        for number in (*endings, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        try:
            asyncio.run(_cancel_jobs(Options(config=config)))
        finally:
            _remove(folder)


async def _start_jobs(options: Options, project: Path) -> None:
    async with Fleet(load_config(options)) as fleet:
        cluster = await fleet.cluster(LOCAL)
        rates = Inputs([{"lr": rate} for rate in _RATES], "the demo", ("lr",))
        fit = Request.of(Command((sys.executable, "fit.py")), project=True)
        requests = [
            replace(fit, folder=project),
            _request("train", "{lr}", "20", "0.03", name="lr-sweep", inputs=rates),
            _request("pi", inputs=Inputs.from_range("0:11")),
            _request("primes"),
        ]
        # The long job keeps its core, so on a single one it comes last and is short.
        if (await cluster.capacity())[0].cpus > 1:
            requests.insert(1, _request("train", "0.003", "200", "4"))
        else:
            requests.append(_request("train", "0.003", "10", "3"))
        for request in requests:
            await submit_run(cluster, request)


def _request(stem: str, *arguments: str, name: str = "", inputs: Inputs | None = None) -> Request:
    program = _PROGRAMS / f"{stem}.py"
    words = (sys.executable, program.name, *arguments)
    return Request.of(Command(words, inputs), name=name or stem, upload=[program])


async def _cancel_jobs(options: Options) -> None:
    async with Fleet(load_config(options)) as fleet:
        cluster = await fleet.cluster(LOCAL)
        while jobs := [job for job in await cluster.refresh() if job.active]:
            await cluster.control(Action.CANCEL, jobs)


def _remove(folder: Path) -> None:
    """Delete the folder, with retries, as a job may still be writing its last line."""
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)
