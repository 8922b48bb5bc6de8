"""What a user asks for when submitting.

The fields of `Request` are the one table of a run's settings. Each becomes a flag of `submit` or
`map`, and a keyword in Python and MATLAB. The resources have a table in `model/request.py`.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from jobdash.config.models import Table
from jobdash.errors import UsageError
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.work.command_line import ClusterScript
from jobdash.features.runs.work.program import Work
from jobdash.features.runs.work.typed_paths import as_argument
from jobdash.model.request import as_ref, resources_for, to_resources, variables
from jobdash.model.resources import Resources
from jobdash.model.text import nearest_or_all

PerInput = str | int | Sequence[str | int | None] | None
"""A resource's value: one for all inputs, or a list with one for each input.

In a string such as `{size}G`, `{size}` is filled in from that column of the table of inputs.
"""


class Setting(NamedTuple):
    """One submit option. An on/off option has no `metavar`; a list option's `default` is `()`."""

    default: Any
    metavar: str | None
    help: str
    flags: tuple[str, ...] = ()
    """Its command-line flags. Empty means the default, such as `--per-job` for `per_job`."""
    least: int | None = None
    """For a whole number, the smallest that is allowed."""
    only_map: bool = False


def _setting(default: Any, metavar: str | None, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(default, metavar, help, **more)})


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """Work to submit as one run, and how to run it. Make one with `Request.of`."""

    work: Work | ClusterScript
    resources: Mapping[str, PerInput]
    folder: Path = field(default_factory=Path.cwd)
    """The user's current folder, where relative paths start."""
    is_dev: bool = False
    """Whether the job holds a node for the user to work on, as `jobdash dev` asks."""

    name: str | None = _setting(None, "NAME", "The run's name. Default: one like train-7.")
    project: bool = _setting(
        False, None, "Send the current folder's project, and build its environment."
    )
    ntasks: int = _setting(1, "N", "Start N MPI ranks. --cpus is then for each rank.", least=1)
    options: Sequence[str] = _setting(
        (),
        "TEXT",
        "For the scheduler, verbatim: an sbatch option or a submit file's line.",
        flags=("--option",),
    )
    launcher_options: Sequence[str] = _setting(
        (), "TEXT", "For srun or mpirun, verbatim.", flags=("--launcher-option",)
    )
    upload: Sequence[Path] = _setting(
        (),
        "PATH",
        "Mirror a file or folder into the work folder, less its secrets and virtual environments.",
    )
    exclude: Sequence[str] = _setting(
        (), "PATTERN", "Leave these files out of what is sent, such as '*.ckpt'."
    )
    env: Mapping[str, str] = _setting((), "NAME[=VALUE]", "Forward or set a variable.")
    workdir: str | None = _setting(None, "DIR", "Work in this folder of the cluster.")
    workdir_of: str | None = _setting(
        None, "REF", "Work in this job's folder, with its code and environment.", flags=("--in",)
    )
    after: Sequence[str] = _setting((), "REF", "Start once this job, run or series has succeeded.")
    path: Sequence[str] = _setting(
        (), "DIR", "Also search here for programs and for Python or MATLAB code."
    )
    retries: int = _setting(0, "N", "Try what fails up to N more times.", least=0)
    continuations: int = _setting(
        0,
        "N",
        "At the time limit, start the program again in the same folder, up to N times.",
        flags=("--continue",),
        least=0,
    )
    signal: str | None = _setting(
        None, "NAME[@SECONDS]", "Send this signal before the time limit, like USR1@120."
    )
    mail: str | None = _setting(None, "ADDRESS", "Have the scheduler send mail at the end.")
    yes: bool = _setting(
        False,
        None,
        "Do not ask, as about an upload over 500 MB or installing uv.",
        flags=("-y", "--yes"),
    )
    per_job: int = _setting(1, "N", "Pack N inputs into each job.", least=1, only_map=True)
    max_running: int | None = _setting(
        None, "N", "Run at most N jobs at once.", least=1, only_map=True
    )
    stop_on_error: bool = _setting(
        False, None, "Start no more inputs once one has failed.", only_map=True
    )
    collect: str | None = _setting(
        None, "COMMAND", "Run this once, after all have succeeded.", only_map=True
    )
    delete_on_success: bool = _setting(
        False, None, "Delete the run once all its values are printed.", only_map=True
    )

    @classmethod
    def of(cls, work: Work | ClusterScript, **given: Any) -> Self:
        """Build a request from keywords like `mem="8G"`. A list setting also takes a bare item."""
        check_setting_names(given)
        resources = {name: given.pop(name, None) for name in resources_for("submit")}
        env = environment(given.pop("env", None))
        values = {name: _plain(name, value) for name, value in given.items() if value is not None}
        values["upload"] = [Path(each) for each in values.get("upload", ())]
        return cls(work=work, resources=resources, env=env, **values)


SETTINGS: dict[str, Setting] = {
    each.name: each.metadata["setting"] for each in fields(Request) if each.metadata
}


def flag_of(name: str) -> str:
    """Return a setting's long flag, such as `--per-job`."""
    return SETTINGS[name].flags[-1] if SETTINGS[name].flags else f"--{name.replace('_', '-')}"


def check_setting_names(names: Collection[str]) -> None:
    """Refuse a name that is neither a setting nor a resource."""
    known = [*resources_for("submit"), *SETTINGS]
    for name in names:
        if name not in known:
            raise UsageError(f"{name} is not a setting. {nearest_or_all(name, known)}")


def environment(given: Mapping[str, object] | str | Sequence[str] | None) -> dict[str, str]:
    """Return the variables to set, from a mapping or from words like those of `--env`."""
    if isinstance(given, Mapping):
        return {name: as_argument(value) for name, value in given.items()}
    return variables([given] if isinstance(given, str) else given or ())


def _plain(name: str, value: Any) -> Any:
    """Check a setting's value, and convert it to the plain type that `Request` has for it."""
    setting = SETTINGS[name]
    if setting.least is not None:
        if not str(value).isdecimal() or int(value) < setting.least:
            raise UsageError(f"{name} is {value!r}. Give a whole number from {setting.least} up.")
        return int(value)
    if not setting.metavar:
        return bool(value)
    if setting.metavar == "REF":  # Python's runs and jobs stand for their refs.
        many = isinstance(value, list | tuple) and setting.default == ()
        value = [as_ref(each) for each in value] if many else as_ref(value)
    if isinstance(value, os.PathLike):
        value = as_argument(value)
    if setting.default != ():
        return value
    items = [value] if isinstance(value, str) else value
    return list(map(as_argument, items))


_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_MAX_GROUPS = 100


def group_by_resources(
    request: Request,
    defaults: Table,
    already_set: Collection[str],
    inputs: Inputs | None,
    count: int,
    first_number: int = 0,
) -> dict[Resources, Sequence[int]]:
    """Work out each job's resources, and return the job numbers that need each distinct set.

    `request` takes precedence, then the fields `already_set` in the user's script, then `defaults`.
    Errors count the inputs from `first_number`.
    """
    fixed: dict[str, Any] = {}
    varying: dict[str, list[Any]] = {}
    for key, resource in resources_for("submit").items():
        parse = resource.parse
        default = None if resource.field in already_set else getattr(defaults, key)
        given = request.resources[key]
        texts = _for_each_input(key, given, inputs, count)
        if texts is None:
            value = default if given is None else given
            fixed[key] = None if value is None else parse(str(value))
        else:
            values = _parsed(key, parse, [text or default for text in texts], first_number)
            varying[key] = _for_each_slot(key, values, request.per_job, first_number)
    if not varying:
        return {to_resources(fixed): range(-(-count // request.per_job))}
    groups: dict[tuple[Any, ...], list[int]] = {}
    for slot, demand in enumerate(zip(*varying.values(), strict=True)):
        groups.setdefault(demand, []).append(slot)
    if len(groups) > _MAX_GROUPS:
        raise UsageError(
            f"The inputs make {len(groups):,} different requests, and each is a submission of its "
            f"own. Round them to at most {_MAX_GROUPS}."
        )
    return {
        to_resources(fixed | dict(zip(varying, demand, strict=True))): slots
        for demand, slots in groups.items()
    }


def _for_each_input(
    key: str, given: PerInput, inputs: Inputs | None, count: int
) -> list[str] | None:
    """Return a resource's text for each input, or None if it is the same for all."""
    if given is None or isinstance(given, int | float):
        return None
    if not isinstance(given, str):
        if len(given) != count:
            raise UsageError(f"{key} has {len(given)} values for {count} inputs. Give one each.")
        return ["" if each is None else str(each) for each in given]
    match = _PLACEHOLDER.search(given)
    if not match or inputs is None:
        return None
    column = inputs.find(match[1]) if match[1] else None
    if match[1] and column is None:
        raise inputs.no_column(match[1])
    before, after = given[: match.start()], given[match.end() :]
    return [text and before + text + after for text in inputs.texts(column)]


def _parsed(
    key: str, parse: Callable[[str], Any], texts: list[Any], first_number: int
) -> list[Any]:
    known: dict[Any, Any] = {None: None}
    for number, text in enumerate(texts, first_number):
        if text not in known:
            try:
                known[text] = parse(str(text))
            except UsageError as error:
                raise UsageError(f"The {key} of input {number}: {error}") from None
    return [known[text] for text in texts]


def _for_each_slot(key: str, values: list[Any], per_job: int, first_number: int) -> list[Any]:
    """Combine each `per_job` inputs' values into one job's: the sum for time, else the largest."""
    if per_job == 1:
        return values
    slots = []
    for start in range(0, len(values), per_job):
        given = [value for value in values[start : start + per_job] if value is not None]
        kinds = {value[0] for value in given if value[1]} if key == "gpus" else set(given)
        if key in ("partition", "account", "gpus") and len(kinds) > 1:
            raise UsageError(
                f"Inputs {start + first_number} and up would share a job, but differ in {key}. "
                "Sort the inputs by it, or leave out --per-job."
            )
        if key == "gpus":
            slots.append(max(given, key=lambda value: value[1], default=None))
        else:
            slots.append((sum if key == "time" else max)(given) if given else None)
    return slots
