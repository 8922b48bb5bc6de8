"""Reading MATLAB's NAME, VALUE options as the flags of commands."""

from collections.abc import Collection, Mapping
from typing import Any

import click

from jobdash.cli.submit import map as map_command
from jobdash.errors import UsageError
from jobdash.features.matlab.session_calls import Asked
from jobdash.features.matlab.wording import flags_as_options
from jobdash.model.request import resources_for
from jobdash.model.text import nearest_or_all
from jobdash.model.units import parse_duration

_WORK_FLAGS = ("words", "inputs", "form", "header", "numbers", "grid", "python", "matlab")
_PYTHON_NAMES = {"continuations": "continue", "workdir_of": "in"}
"""The settings that Python names otherwise than their flags. MATLAB takes both names."""
CALL_OPTIONS = {"matlab": "JOBDASH_MATLAB", "startup": "JOBDASH_STARTUP"}
"""The options of `jobdash.map` that set a variable for the script which starts MATLAB."""
_MAP_OPTIONS = click.Command(
    "map",
    params=[
        *(each for each in map_command.params if each.name not in _WORK_FLAGS),
        *(click.Option([f"--{name}"]) for name in CALL_OPTIONS),
    ],
)
_WAIT_OPTIONS = click.Command(
    "wait", params=[click.Option(["--verbose"], is_flag=True), click.Option(["--timeout"])]
)


class UnknownOptionError(UsageError):
    """MATLAB gave an option that the command has no flag for."""


def parse_map_options(asked: Asked) -> dict[str, Any]:
    """Parse the options of MATLAB's `jobdash.map` into the click parameters of `jobdash map`."""
    return parse_options(_MAP_OPTIONS, asked["options"], per_input=resources_for("submit")).params


def parse_switch(asked: Asked, name: str) -> bool:
    """Parse the options of a method that takes only this one, which is true or false."""
    command = click.Command(asked["verb"], params=[click.Option([f"--{name}"], is_flag=True)])
    return bool(parse_options(command, asked["options"]).params[name])


def parse_wait_options(asked: Asked) -> tuple[bool, float | None]:
    """Return `wait`'s (verbose, timeout in seconds). A number is seconds, as in MATLAB's `wait`."""
    given = parse_options(_WAIT_OPTIONS, asked["options"]).params
    if type(seconds := asked["options"].get("timeout")) in (int, float) and seconds >= 0:
        return given["verbose"], seconds
    return given["verbose"], parse_duration(given["timeout"]) if given["timeout"] else None


def parse_options(
    command: click.Command,
    options: Mapping[str, Any],
    *arguments: str,
    per_input: Collection[str] = (),
) -> click.Context:
    """Parse MATLAB's NAME, VALUE options as a click command's flags, so both share one definition.

    The names come in lower case, with no `-` or `_`. Those in `per_input` may be given as lists.
    """
    flags = {
        flag[2:].replace("-", "_"): (flag, param)
        for param in command.params
        for flag in param.opts
        if isinstance(param, click.Option) and flag.startswith("--")
    }
    flags |= {name: flags[flag] for name, flag in _PYTHON_NAMES.items() if flag in flags}
    folded = {name.replace("_", ""): name for name in flags}
    words, lists = [], {}
    for given, value in options.items():
        if given not in folded:
            raise UnknownOptionError(
                f"There is no option {given!r}. {nearest_or_all(given, flags)}"
            )
        name = folded[given]
        flag, param = flags[name]
        if isinstance(value, dict):
            value = [f"{key}={_text(name, each)}" for key, each in value.items()]
        values = value if isinstance(value, list) else [value]
        if param.is_flag:
            if value not in (True, False):
                raise UsageError(f"{name!r} cannot be {value!r}. Give true or false.")
            words += [flag] if value else []
        elif len(values) > 1 and name in per_input:
            lists[name] = [None if each in ([], "") else _text(name, each) for each in values]
        elif len(values) > 1 and not param.multiple:
            raise UsageError(f"{name!r} has {len(values)} values. Give one.")
        else:
            words += [f"{flag}={_text(name, each)}" for each in values if each != ""]
    try:
        context = command.make_context(command.name, [*words, "--", *arguments])
    except click.UsageError as error:
        raise UsageError(error.format_message().replace("'--", "'")) from None
    context.params.update(lists)
    return context


def _text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) not in (int, float):
        raise UsageError(f"{name!r} takes text or a finite number, and got {value!r}.")
    return str(int(value) if value % 1 == 0 else value)


def reworded(asked: Asked, message: str) -> str:
    """Name options as the user gives them: only `jobdash.command` takes flags."""
    return message if asked["verb"] == "command" else flags_as_options(message)
