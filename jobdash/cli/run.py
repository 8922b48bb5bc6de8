"""`run`: send the current project, run a command in it, and follow the job."""

import shlex
from pathlib import Path
from typing import Any

import click

from jobdash.cli.common.runtime import WordsAfterDashes, with_fleet
from jobdash.cli.common.submit_options import grid_option, request_options, send
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.request import SETTINGS, Request
from jobdash.features.runs.work.command_line import Command, ScriptWork
from jobdash.features.runs.work.program import Work


@click.command(
    cls=WordsAfterDashes,
    epilog="\b\nExamples:\n  jobdash run --gpus 1 -- python -m mlp.train --lr 0.01\n"
    "  jobdash run --grid lr=0.1,0.01 --grid seed=0,1 -- python train.py {lr} {seed}",
)
@click.argument("script", nargs=-1, metavar="(SCRIPT [ARG]... | -- COMMAND...)")
@click.option("-d", "--detach", is_flag=True, help="Print the run's ref and return at once.")
@grid_option
@request_options(for_map=True, without=("project", "workdir", "delete_on_success"))
@with_fleet
async def command(
    fleet: Fleet,
    script: tuple[str, ...],
    words: tuple[str, ...] | None,
    detach: bool,
    grid: tuple[str, ...],
    cluster: str | None,
    dry_run: bool,
    verbose: bool,
    **given: Any,
) -> int:
    """Send this project to the cluster, run a command in it, and follow its output.

    It sends what git does not ignore, and builds the project's environment. The exit status is 0
    only if the job completed. Ctrl-C leaves the job running.
    """
    for name, value in given.items():
        if (
            not grid
            and name in SETTINGS
            and SETTINGS[name].only_map
            and value != SETTINGS[name].default
        ):
            raise UsageError(
                f"--{name.replace('_', '-')} is for a sweep. Add --grid, or leave it out."
            )
    work = _work(script, words or (), Inputs.from_grid(grid) if grid else None)
    request = Request.of(work, project=not given["workdir_of"], **given)
    chosen, run = await send(fleet, cluster, request, dry_run=dry_run, verbose=verbose)
    if run and detach:
        click.echo(f"{chosen.name}:{run}")
    elif run:
        # Loading this first would delay the submit by a tenth.
        from jobdash.cli.common.following import follow_jobs

        return await follow_jobs(chosen, run)
    return 0


def _work(script: tuple[str, ...], words: tuple[str, ...], inputs: Inputs | None) -> Work:
    if not script:
        return Command(words, inputs)
    path, arguments = Path(script[0]).expanduser(), (*script[1:], *words)
    if not path.is_file():
        raise UsageError(
            f"There is no script {script[0]} here. Put a command after `--`: "
            f"jobdash run -- {shlex.join((*script, *words))}"
        )
    if path.suffix != ".m":
        return ScriptWork(path, arguments, inputs)
    if inputs:
        raise UsageError("For a sweep of a MATLAB function, use `jobdash map --project --matlab`.")
    # Only MATLAB's scripts need this, and it loads pydantic, which would add a tenth.
    from jobdash.features.matlab.work import local_script

    return local_script(path, arguments)
