"""Running jobdash's commands for MATLAB, which gets what they print."""

import asyncio
import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout

import click

from jobdash import errors
from jobdash.cli.main import main
from jobdash.cli.matlab_options import parse_options, reworded
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.matlab import session
from jobdash.features.matlab.session import Reply
from jobdash.features.matlab.session_calls import Asked
from jobdash.features.runs.listing import resolve_run
from jobdash.model.text import nearest_or_all
from jobdash.options import Options

_NOTHING_TO_CANCEL = re.compile(r"(?:Nothing to cancel: .*\n?)+")
_FOR_THE_PROMPT = (
    *("ls", "show", "why", "logs", "metrics", "report", "usage", "free", "runs", "diff", "doctor"),
    *("restart", "rerun", "cancel", "hold", "release", "edit", "fetch", "clean", "results"),
    *("files", "cat"),
)
"""The commands that `jobdash.command` runs: those that print their answer and end."""


class _Capture(io.TextIOWrapper):
    """A stream that keeps what is written to it. Unlike StringIO it has a `buffer`, for `logs`."""

    def __init__(self) -> None:
        self._bytes = io.BytesIO()
        super().__init__(self._bytes, "utf-8", "replace", newline="\n", write_through=True)

    def getvalue(self) -> str:
        return self._bytes.getvalue().decode(errors="replace")


def run_method(options: Options, asked: Asked) -> Reply:
    """Run the jobdash command that has a MATLAB method's name, on the run or some of its inputs."""
    refs = [asked["ref"]] if "ref" in asked else []
    if "inputs" in asked:
        if asked["verb"] not in ("restart", "cancel"):
            raise UsageError(f"`{asked['verb']}` is for the whole run. Leave out the numbers.")
        refs = asyncio.run(_refs_of_inputs(options, asked))
        if not refs:
            return {"text": "No input is named, so nothing was done.\n"}
    context = parse_options(_command(asked["verb"]), asked["options"], *refs)
    return _invoke(options, asked, context)


async def _refs_of_inputs(options: Options, asked: Asked) -> list[str]:
    async with Fleet.on_terminal(options) as fleet:
        cluster, run = await resolve_run(fleet, asked["ref"])
        return await session.refs_of_inputs(cluster, run, asked["inputs"])


def run_words(options: Options, asked: Asked) -> Reply:
    """Run a jobdash command as it would be typed in a shell, for MATLAB's `jobdash.command`."""
    name, *words = asked["words"]
    if name not in _FOR_THE_PROMPT:
        raise UsageError(
            f"{name!r} is no command for MATLAB's prompt; use a terminal. "
            + nearest_or_all(name, _FOR_THE_PROMPT)
        )
    try:
        context = _command(name).make_context(name, words)
    except click.UsageError as error:
        raise UsageError(error.format_message()) from None
    except click.exceptions.Exit:  # It has printed its help.
        return {"text": ""}
    return _invoke(options, asked, context)


def _command(name: str) -> click.Command:
    command = main.get_command(click.get_current_context(), name)
    assert command
    return command


def _invoke(options: Options, asked: Asked, context: click.Context) -> Reply:
    """Run a parsed command, and return its output as the reply."""
    if context.params.get("follow"):
        raise UsageError("Following needs a terminal. Here, use `wait` with 'verbose', true.")
    command, context.obj, status = context.command, options, 0
    out, err = _Capture(), _Capture()
    with redirect_stdout(out), redirect_stderr(err), context:
        try:
            command.invoke(context)
        except click.exceptions.Exit as end:
            status = end.exit_code
    text, said = out.getvalue(), err.getvalue().strip()
    if command.name == asked["verb"] == "cancel" and _NOTHING_TO_CANCEL.fullmatch(said):
        status = 0  # So that `run.cancel(); run.clean()` works in any state.
    # A listing still has what the other clusters have.
    if status and (
        command.name not in ("runs", "ls", "free", "usage") or text.strip() in ("", "[]")
    ):
        unreachable = status == errors.UnreachableError.exit_status
        raise (errors.UnreachableError if unreachable else errors.JobdashError)(said or text)
    if said:
        click.echo(reworded(asked, said))
    if context.params.get("as_json"):
        return {"text": text, "json": json.loads(text)}
    return {"text": text}
