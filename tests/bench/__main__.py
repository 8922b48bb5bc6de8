"""python -m tests.bench: measure on a freshly reset testbed, and print the tables."""

import compileall
import sys
import time
import traceback
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import click

import jobdash
from tests.bench import (
    churn,
    launching,
    listing,
    logs,
    looking,
    peers,
    programs,
    rejoining,
    report,
    scale,
    series,
    sitting,
    starts,
    transfers,
)
from tests.bench.queues import slurm_queue
from tests.bench.results import Results

_BESIDE_PEERS = ("starts", "sitting", "logs")
_OTHERS = ("fetch", "map", "churn", "series", "scale-slurm", "scale-htcondor")
# Each is a module here, with a TITLE, `measure(results, repeats)` and `comparisons()`.
_QUESTIONS = ("asking", "batching", "submitting", "sharing", "noticing", "bulk", "endurance")
_PARTS = ("ls", "run", "dev", "results", *_QUESTIONS, *_BESIDE_PEERS, *_OTHERS)
_PROGRAMS = (programs.JOBDASH, *programs.PEERS)

_failed = []


@contextmanager
def _step(title):
    """One that fails leaves its cells empty, and the others still run."""
    began = time.monotonic()
    try:
        yield
    except Exception:
        traceback.print_exc()
        _failed.append(title)
    click.echo(f"{time.monotonic() - began:4.0f} s  {title}", err=True)


def _measure_beside_peers(results, parts, contestants, size, repeats):
    account = slurm_queue(size)
    for program in contestants:
        # The Python peers need many seconds for each start on a large queue.
        times = repeats if program is programs.OURS else min(repeats, 3)
        if "starts" in parts:
            with _step(f"{program.name}, {size:,} jobs: starts"):
                starts.measure(results, program, account, size, times)
        if "logs" in parts:
            with _step(f"{program.name}, {size:,} jobs: logs"):
                logs.measure(results, program, account, size, min(repeats, 3))
        if "sitting" in parts:
            with _step(f"{program.name}, {size:,} jobs: sitting"):
                sitting.measure(results, program, account, size)
    if "sitting" in parts:
        with _step("empty app"):
            sitting.measure_floor(results, account, size)


def _choice(name, choices, default=None):
    kind = click.Choice(choices)
    return click.option(name, f"{name[2:]}s", type=kind, multiple=True, default=default or choices)


@click.command()
@_choice("--part", _PARTS, [part for part in _PARTS if part != "endurance"])
@_choice("--program", _PROGRAMS)
@_choice("--size", (100, report.LARGE), [report.LARGE])
@click.option("--repeats", default=5, show_default=True, help="Of each start and command.")
@click.option("--peer-python", default=peers.newer_python, help="Python 3.12 or later.")
def main(parts, sizes, repeats, peer_python, **chosen):
    """Measure jobdash beside its peers. Repeat --part, --program or --size to choose several.

    The jobs stay in the queues, for the next run; `tests/cluster/testbed reset` removes them.
    """
    # As pip does for the peers.
    compileall.compile_dir(Path(jobdash.__file__).parent, quiet=1)
    # The thread that timestamps output must not wait for the one that emulates it.
    sys.setswitchinterval(0.0002)
    results = Results()
    if "ls" in parts:
        with _step("ls"):
            listing.measure(results, 2 * repeats)
    if "run" in parts:
        with _step("run: until the job is queued"):
            launching.measure_queueing(results, repeats)
        with _step("run: the first line"):
            launching.measure_first_line(results, min(repeats, 3))
    if "dev" in parts:
        with _step("dev"):
            rejoining.measure(results, repeats)
    if "results" in parts:
        with _step("results"):
            looking.measure(results, repeats)
    questions = [import_module(f"tests.bench.{part}") for part in _QUESTIONS if part in parts]
    for question in questions:
        with _step(question.TITLE):
            question.measure(results, repeats)
    if set(parts) & set(_BESIDE_PEERS):
        contestants = [programs.installed(name, peer_python) for name in chosen["programs"]]
        for size in sorted(sizes):
            _measure_beside_peers(results, parts, contestants, size, repeats)
    others = {
        "fetch": lambda: transfers.measure_fetch(results, min(repeats, 3)),
        "map": lambda: transfers.measure_map(results, repeats),
        "churn": lambda: churn.measure(results),
        "series": lambda: series.measure(results),
        "scale-slurm": lambda: scale.measure(results, "Slurm"),
        "scale-htcondor": lambda: scale.measure(results, "HTCondor"),
    }
    for part, measure in others.items():
        if part in parts:
            with _step(part):
                measure()
    click.echo(report.render(results, sorted(sizes), questions))
    sys.exit(f"Failed: {'; '.join(_failed)}" if _failed else 0)


main()
