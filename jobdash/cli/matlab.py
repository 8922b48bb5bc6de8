"""The hidden command through which the MATLAB package `+jobdash` does everything."""

import asyncio
import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path

import click

from jobdash import errors
from jobdash.cli.common.runtime import warn
from jobdash.cli.matlab_commands import run_method, run_words
from jobdash.cli.matlab_options import (
    CALL_OPTIONS,
    UnknownOptionError,
    parse_map_options,
    parse_switch,
    parse_wait_options,
    reworded,
)
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.logins import logins_kept_for
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import UsageError
from jobdash.features.matlab import session
from jobdash.features.matlab.failures import failed_run_reply, failures_reply
from jobdash.features.matlab.input_numbers import NoSuchInputError
from jobdash.features.matlab.session import Reply
from jobdash.features.matlab.session_calls import Asked, SessionCalls, called_from, declared_globals
from jobdash.features.matlab.sources import FunctionNotFoundError
from jobdash.features.matlab.waiting import WaitReporter, summarize
from jobdash.features.matlab.wording import flags_as_options
from jobdash.features.restart.retry import wait_and_retry
from jobdash.features.runs.cleanup import RunCleaner
from jobdash.features.runs.create import choose_cluster, submit_run
from jobdash.features.runs.dry_run import describe_run
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.listing import resolve_run
from jobdash.features.runs.request import Request
from jobdash.model.job import State, overall_state
from jobdash.model.text import plural, printable
from jobdash.model.units import format_duration, format_size
from jobdash.options import Options

_RUN_VERBS = ("status", "jobs", "failures", "why", "logs", "code", "wait", "values", "loaded")
_IDENTIFIERS: dict[type[Exception], str] = {
    UnknownOptionError: "unknownOption",
    FunctionNotFoundError: "functionNotFound",
    NoSuchInputError: "noSuchInput",
    errors.UsageError: "usage",
    errors.UnknownJobError: "unknownRun",
    errors.ReadOnlyError: "readOnly",
    errors.LoginError: "login",
    errors.OutcomeUnknownError: "outcomeUnknown",
    errors.UnreachableError: "unreachable",
    errors.JobdashError: "failed",
}


@click.command(hidden=True)
@click.pass_obj
def matlab_call(options: Options) -> None:
    """Carry out the request in a folder, and leave the reply there, even for an error."""
    folder = os.environ.pop("JOBDASH_MATLAB_FOLDER", None)
    if not folder:
        raise UsageError("This command is for +jobdash. In MATLAB, see `help jobdash`.")
    asked = json.loads(Path(folder, "request.json").read_text("utf-8", "surrogateescape"))
    try:
        with logins_kept_for(int(asked["pid"]), asked["ask_in"]), called_from(asked):
            reply = _carry_out(options, Path(folder), asked)
    except errors.JobdashError as error:
        reply = _error_reply(asked, error)
    except KeyboardInterrupt:
        ref = asked.get("ref")
        later = f"jobdash.Run('{ref}') picks them up" if ref else "jobdash.runs() lists them"
        reply = {"identifier": "jobdash:interrupted", "problem": f"Stopped. Jobs go on: {later}."}
        # MATLAB may have had the Ctrl-C too, and then reads no reply.
        click.echo(f"\n{reply['problem']}")
    session.write_reply(Path(folder), reply)


def _carry_out(options: Options, folder: Path, asked: Asked) -> Reply:
    if asked["verb"] == "plan":
        settings = session.call_settings(asked, parse_map_options(asked))
        return settings.model_dump(include={"outputs", "collect_outputs"})
    if asked["verb"] in ("submit", *_RUN_VERBS):
        return asyncio.run(_connect_and_answer(options, folder, asked))
    if asked["verb"] == "globals":
        return {"names": " ".join(declared_globals(asked))}
    if asked["verb"] == "command":
        return run_words(options, asked)
    return run_method(options, asked)


def _error_reply(asked: Asked, error: errors.JobdashError) -> Reply:
    identifier = next(name for kind, name in _IDENTIFIERS.items() if isinstance(error, kind))
    return {
        "identifier": f"jobdash:{identifier}",
        "problem": printable(reworded(asked, str(error))),
    }


async def _connect_and_answer(options: Options, folder: Path, asked: Asked) -> Reply:
    async with Fleet.on_terminal(options) as fleet:
        try:
            return await _answer(fleet, folder, asked)
        finally:
            while notice := fleet.take_notice():
                warn(notice)


async def _answer(fleet: Fleet, folder: Path, asked: Asked) -> Reply:
    if asked["verb"] == "submit":
        return await _submit(fleet, folder, asked)
    cluster, run = await resolve_run(fleet, asked["ref"])
    inputs = asked.get("inputs", ())
    match asked["verb"]:
        case "status":
            return await session.status_reply(cluster, run)
        case "failures":
            return await failures_reply(cluster, run)
        case "jobs":
            return await session.jobs_reply(cluster, run)
        case "why":
            as_json = parse_switch(asked, "json")
            return await session.why_reply(cluster, run, inputs, as_json=as_json)
        case "logs":
            whole, edit = asked["returned"], parse_switch(asked, "edit")
            return await session.logs_reply(cluster, run, inputs, whole=whole, to_file=edit)
        case "code":
            return await session.code_reply(cluster, run)
        case "wait":
            return await _wait(cluster, run, folder, asked)
        case "values":
            wanted, collect = asked["wanted"], parse_switch(asked, "collect")
            return await session.values_reply(
                cluster, run, folder, wanted, collect=collect, warn=warn
            )
    # MATLAB has loaded the values, so `delete_on_success` may now apply.
    if kept := await RunCleaner(cluster).delete_if_asked(run, collected=bool(asked["collected"])):
        warn(kept)
    return {"done": True}


async def _submit(fleet: Fleet, folder: Path, asked: Asked) -> Reply:
    given = parse_map_options(asked)
    settings = session.call_settings(asked, given)
    name, wait, dry_run, verbose = map(given.pop, ("cluster", "wait", "dry_run", "verbose"))
    del given["debug"], given["nargout"], given["licences"]
    variables = {variable: given.pop(option) for option, variable in CALL_OPTIONS.items()}
    given["env"] = [*given["env"], *(f"{k}={v}" for k, v in variables.items() if v)]
    has_code = bool(given["path"] or given["upload"] or given["project"])
    has_code |= bool(variables["JOBDASH_STARTUP"])  # Its startup.m may add to the path.
    work = SessionCalls(folder, asked, settings, cluster_has_code=has_code)
    request = Request.of(work, **given)
    cluster = await choose_cluster(fleet, name, request)
    if dry_run:
        plan = await describe_run(cluster, request, verbose=verbose)
        notes = re.sub(
            r"(?m)^(?:Note |Nothing was sent).*", lambda at: flags_as_options(at[0]), plan
        )
        click.echo(printable(notes), nl=False)
        return {"ref": ""}
    sent = [0]
    listener = Listener(
        on_note=lambda note: warn(flags_as_options(note)),
        on_stage=click.echo,
        on_upload=lambda done, _: sent.append(done),
    )
    run = await submit_run(cluster, request, listener)
    ref = f"{cluster.name}:{run}"
    click.echo(f"{ref}: sent {plural(work.count, 'call')} and {format_size(sent[-1])} of files.")
    returned = settings.collect_outputs if settings.collects else settings.outputs
    return {"ref": ref, "waits": wait, "verbose": verbose, "has_value": int(returned != 0)}


async def _wait(cluster: Cluster, run: StoredRun, folder: Path, asked: Asked) -> Reply:
    """Wait for the run's end. For a blocking `map`, also sum the run up, and get its values."""
    reporter = WaitReporter(cluster, run.manifest, click.echo)
    is_verbose, timeout = parse_wait_options(asked)
    # On Windows, MATLAB comes back every few `seconds`.
    left = math.inf if timeout is None else timeout - asked.get("waited", 0)
    seconds = min(left, asked["seconds"] or math.inf)
    messages = asyncio.create_task(reporter.follow_messages()) if is_verbose else None
    try:
        ended = await wait_and_retry(
            cluster, run.name, retries=None, timeout=seconds, on_progress=reporter.take
        )
    except TimeoutError:
        late = f"{asked['ref']} has not ended after {format_duration(timeout or 0)}. It goes on."
        return {"ended": False, "message": late if seconds == left else ""}
    finally:
        if messages:
            messages.cancel()
    is_blocking_map = "wanted" in asked
    if is_blocking_map:
        # The values matter more than the figures, which the scheduler's accounting may refuse.
        with suppress(errors.JobdashError):
            click.echo(await summarize(cluster, run, ended))
    if overall_state(ended.jobs) is not State.COMPLETED:
        return await failed_run_reply(cluster, run, ended)
    values: Reply = {}
    if is_blocking_map:
        values = await session.values_reply(
            cluster, run, folder, asked["wanted"], collect=True, warn=warn
        )
    return {"ended": True, "message": "", **values}
