"""`submit` and `map`: the commands that create a run."""

import asyncio
import re
from pathlib import Path
from typing import Any

import click

from jobdash.cli.common.local_paths import LocalPath
from jobdash.cli.common.runtime import WordsAfterDashes, err, warn, with_fleet
from jobdash.cli.common.submit_options import grid_option, request_options, send, wait_option
from jobdash.cli.runs import print_values
from jobdash.cli.wait import wait_with_progress
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.run_folders.manifest import WorkKind
from jobdash.cluster.run_folders.status import is_dag
from jobdash.config.models import LOCAL
from jobdash.errors import UsageError
from jobdash.features.matlab.work import MatlabFile, local_script
from jobdash.features.runs.inputs import FORMATS, Inputs
from jobdash.features.runs.job_script import run_here
from jobdash.features.runs.listing import require_run
from jobdash.features.runs.request import Request
from jobdash.features.runs.work.command_line import ClusterScript, Command
from jobdash.features.runs.work.program import Work
from jobdash.features.runs.work.python import PythonFile
from jobdash.model.job import State, overall_state
from jobdash.model.spans import format_spans, to_spans


@click.command(
    cls=WordsAfterDashes,
    epilog="\b\nExamples:\n  jobdash submit -c hpc --upload data train.sh\n"
    "  jobdash submit -c hpc --ntasks 8 --time 2h -- ./solver mesh.dat",
)
@click.argument("script", nargs=-1, metavar="(SCRIPT [ARG]... | -- COMMAND...)")
@request_options(for_map=False)
@wait_option
@with_fleet
async def submit(
    fleet: Fleet,
    script: tuple[str, ...],
    words: tuple[str, ...] | None,
    cluster: str | None,
    wait: bool,
    dry_run: bool,
    verbose: bool,
    **given: Any,
) -> int:
    """Submit a script, an HTCondor submit file or DAG, or a command, and print its ref.

    SCRIPT is looked for on this machine, then on the cluster; CLUSTER:PATH looks only there.
    A script on the cluster runs in the folder that holds it. Flags override #SBATCH lines.
    """
    named, colon, path = script[0].partition(":") if script else ("", "", "")
    work: Work | ClusterScript
    if colon and re.fullmatch(r"[\w.-]{2,}", named) and not Path(script[0]).exists():
        if cluster not in (None, named):
            raise UsageError(f"The script is on {named}, but --cluster says {cluster}. Name one.")
        cluster, work = named, ClusterScript(path, (*script[1:], *(words or ())))
    else:
        work = _work(script, words or ())
    request = Request.of(work, **given)
    return await _finish(
        *await send(fleet, cluster, request, dry_run=dry_run, verbose=verbose), wait
    )


async def _finish(cluster: Cluster, name: str | None, wait: bool) -> int:
    """Print a new run's ref. With `wait`, also print its results, and return the exit status."""
    if name:
        click.echo(f"{cluster.name}:{name}")
    if not (name and wait):
        return 0
    (selection,) = await wait_with_progress([(cluster, name)], retries=None)
    succeeded = overall_state(selection.jobs) is State.COMPLETED
    run = await require_run(cluster, name)
    if is_dag(run):  # Its nodes have files as results, and need not keep their output.
        return 0 if succeeded else 1
    if succeeded or run.manifest.kind is not WorkKind.JOB:
        succeeded &= await print_values(cluster, run)
    return 0 if succeeded else 1


def _work(script: tuple[str, ...], words: tuple[str, ...]) -> Work | ClusterScript:
    if not script and not words:
        raise UsageError("There is nothing to submit. Name a script, or put a command after `--`.")
    if not script:
        return Command(words)
    path = Path(script[0]).expanduser()
    arguments = (*script[1:], *words)
    return local_script(path, arguments) if path.exists() else ClusterScript(script[0], arguments)


_FILE = LocalPath(allow_dash=True)


@click.command(
    epilog="\b\nExamples:\n  jobdash map -c hpc --range 1:16 --python model.py:square --wait\n"
    "  jobdash map -c hpc --inputs jobs.csv --mem {mem} -- ./fit {sample}",
)
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--inputs", type=_FILE, metavar="FILE", help="Lines, CSV, TSV, JSON lines or .mat; - is stdin."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Of --inputs, if not as its suffix says. csv covers TSV.",
)
@click.option(
    "--header/--no-header",
    default=None,
    help="Whether a table's first row names the columns. If not, they are 1, 2, ...",
)
@click.option("--range", "numbers", metavar="A:B[:STEP]", help="Whole numbers, B included.")
@grid_option
@click.option("--python", metavar="FILE:FUNC", help="Call a Python function.")
@click.option("--matlab", type=_FILE, metavar="FILE.m", help="Call a MATLAB or Octave function.")
@click.option("--nargout", type=click.IntRange(0), metavar="N", help="Take N of its outputs.")
@click.option(
    "--license", "licences", multiple=True, metavar="NAME", help="Wait for a toolbox's licence."
)
@request_options(for_map=True)
@wait_option
@click.option("--debug", is_flag=True, help="Run the inputs on this machine, one by one.")
@with_fleet
async def map(
    fleet: Fleet,
    cluster: str | None,
    wait: bool,
    dry_run: bool,
    verbose: bool,
    debug: bool,
    **given: Any,
) -> int:
    """Run a command or a function on each input, and print the run's ref.

    In a command, {} is the input and {NAME} one of its columns. {NAME} also works in --mem, --time,
    --cpus, --gpus, --partition and --account.
    """
    inputs = _inputs(*(given.pop(key) for key in ("inputs", "form", "header", "numbers", "grid")))
    flags = ("words", "python", "matlab", "nargout", "licences")
    work = _map_work(inputs, *(given.pop(key) for key in flags))
    if not isinstance(inputs.values, range):
        err.print(inputs.describe(as_text=isinstance(work, Command)))
    request = Request.of(work, **given)
    if debug and not dry_run:
        local = fleet.entries.get(LOCAL)
        return await asyncio.to_thread(_debug, request, local.matlab if local else None)
    return await _finish(
        *await send(fleet, cluster, request, dry_run=dry_run, verbose=verbose), wait
    )


def _inputs(
    file: Path | None,
    form: str | None,
    header: bool | None,
    numbers: str | None,
    grid: tuple[str, ...],
) -> Inputs:
    if file is not None and numbers is None:
        base = Inputs.from_file(file, form, header)
    elif numbers is not None and file is None:
        base = Inputs.from_range(numbers)
    elif grid and file is None:
        return Inputs.from_grid(grid)
    else:
        raise UsageError("Give the inputs in one way: --inputs FILE, --range A:B or --grid.")
    return Inputs.from_grid(grid, base) if grid else base


def _map_work(
    inputs: Inputs,
    words: tuple[str, ...],
    python: str | None,
    matlab: Path | None,
    nargout: int | None,
    licences: tuple[str, ...],
) -> Work:
    if sum(bool(each) for each in (words, python, matlab)) != 1:
        raise UsageError(
            "Give one thing to run: --python FILE:FUNC, --matlab FILE.m, or -- COMMAND."
        )
    if matlab:
        return MatlabFile(matlab, inputs, nargout, licences)
    if licences or nargout is not None:
        raise UsageError("--nargout and --license are for --matlab. Leave them out.")
    return PythonFile(python, inputs) if python else Command(words, inputs)


def _debug(request: Request, matlab: str | None) -> int:
    failed = run_here(request, matlab, lambda number: err.print(f"── input {number}", style="dim"))
    if failed:
        warn(f"These inputs failed: {format_spans(to_spans(failed))}.")
    return 1 if failed else 0
