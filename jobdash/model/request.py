"""The resources that a user can ask for.

`RESOURCES` is the one table of them. The flags, the dashboard's forms, the config's defaults and
the keywords of Python and MATLAB all follow from it.
"""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from jobdash.errors import UsageError
from jobdash.model.units import (
    MIB,
    format_duration,
    format_size,
    parse_count,
    parse_duration,
    parse_factor,
    parse_gpus,
    parse_size,
)

if TYPE_CHECKING:  # The config loads this module, and `cluster/head_start.py` waits for that.
    from jobdash.model.job import Job
    from jobdash.model.resources import Resources

Operation = Literal["submit", "edit", "restart"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    """A resource that jobs request, such as memory: how it is typed, and which field holds it."""

    name: str
    """The name of its flag, keyword, config key and form field."""
    field: str
    """The attribute of `Resources`, and of `Job` if a job reports it, that holds the value."""
    label: str
    """What the resource is called in a sentence."""
    metavar: str
    help: str
    parse: Callable[[str], Any] = str
    format: Callable[[Any], str] = str
    amount: str | None = None
    """Set only if a factor like `2x` can scale the resource: its name in error messages."""
    unit: int = 1
    """After scaling by a factor like `1.5x`, the value is rounded up to a multiple of this."""
    operations: tuple[Operation, ...] = ("submit", "edit", "restart")
    """The operations that accept it."""


def _parse_nodes(text: str) -> str:
    if not re.fullmatch(r"\w[\w.,\[\]-]*", text, re.ASCII):
        raise UsageError(f"{text!r} names no nodes. Write them like n07 or n[07-09],n12.")
    return text


RESOURCES = (
    Resource(
        name="mem",
        field="memory_bytes",
        label="memory",
        metavar="SIZE",
        help="Memory for each job, like 8G",
        parse=parse_size,
        format=format_size,
        amount="memory request",
        unit=MIB,
    ),
    Resource(
        name="time",
        field="time_limit_seconds",
        label="time",
        metavar="TIME",
        help="Time limit for each job, like 90m or 2-00:00:00",
        parse=parse_duration,
        format=format_duration,
        amount="time limit",
    ),
    Resource(
        name="cpus",
        field="cpus",
        label="CPUs",
        metavar="N",
        help="CPUs, like 4",
        parse=parse_count,
        amount="CPU count",
    ),
    Resource(
        name="gpus",
        field="gpus",
        label="GPUs",
        metavar="[MODEL:]N",
        help="GPUs for each job, like 2 or a100:2",
        parse=parse_gpus,
        amount="GPU count",
    ),
    Resource(
        name="partition",
        field="partition",
        label="partition",
        metavar="NAME",
        help="The partition to run in",
    ),
    Resource(
        name="qos",
        field="qos",
        label="QOS",
        metavar="NAME",
        help="The QOS to run under",
        operations=("edit", "restart"),
    ),
    Resource(
        name="account",
        field="account",
        label="account",
        metavar="NAME",
        help="The account to charge",
        operations=("submit",),
    ),
    Resource(
        name="avoid",
        field="avoid",
        label="nodes to avoid",
        metavar="NODES",
        help="Keep off these nodes, like n[07-09],n12",
        parse=_parse_nodes,
        operations=("restart",),
    ),
)


def resources_for(operation: Operation) -> dict[str, Resource]:
    """Return the resources that an operation accepts, by name."""
    return {each.name: each for each in RESOURCES if operation in each.operations}


def to_resources(parsed: Mapping[str, Any]) -> Resources:
    """Build `Resources` from parsed values keyed by resource name, like `{"cpus": 4}`."""
    from jobdash.model.resources import Resources

    fields = {each.field: parsed.get(each.name) for each in RESOURCES}
    fields["gpu_model"], fields["gpus"] = parsed.get("gpus") or (None, None)
    return Resources(**fields)


def as_typed(resource: Resource, request: Job | Resources) -> str | None:
    """Return a job's or a request's value of one resource, as the user would type it."""
    from jobdash.model.job import Job

    value = getattr(request, resource.field)
    if resource.name == "mem" and isinstance(request, Job):
        value = request.node_memory_bytes
    if value and resource.name == "gpus" and request.gpu_model:
        return f"{request.gpu_model}:{value}"
    return resource.format(value) if value else None


class Change:
    """New settings for existing jobs, as the user typed them: values, or factors like `2x`."""

    def __init__(
        self,
        *,
        env: Mapping[str, str] | None = None,
        max_running: int | str | None = None,
        after: str | Sequence[str] | None = None,
        **typed: object,
    ) -> None:
        """Other keywords name resources, as in `Change(mem="2x")`. `mem` is for each node."""
        self.max_running = None if max_running is None else _parse_limit(str(max_running))
        """For an edit, how many tasks of an array may run at once. 0 lifts the limit."""
        self.after = _parse_refs(after) if after else None
        """For an edit, the refs that the jobs are to wait for. An empty list lifts their wait."""
        self.typed = {name: str(text) for name, text in typed.items() if text not in (None, "")}
        self.env = env or {}
        """Environment variables for a new attempt. Their values may be secrets."""
        for name, value in self.env.items():
            if not (name.isascii() and name.isidentifier()) or "\0" in value:
                raise UsageError(
                    f"{name!r} cannot be set as a variable. Use letters, digits and _."
                )
        for name, text in self.typed.items():
            resource = resources_for("restart")[name]
            if not (resource.amount and parse_factor(text)):
                resource.parse(text)

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        """Build one from a form's fields. The `env` field has words like `LR=0.3 NOTE='a b'`."""
        given = {name.replace("-", "_"): text for name, text in fields.items() if name != "env"}
        return cls(**given, env=variables(split_words(fields.get("env", ""))))

    def __bool__(self) -> bool:
        """Return whether it sets anything that `jobdash edit` can change, which `env` is not."""
        return self.sets_resources or self.max_running is not None or self.after is not None

    @property
    def sets_resources(self) -> bool:
        return not self.typed.keys().isdisjoint(resources_for("edit"))

    def require_something(self) -> None:
        if not self:
            raise UsageError(
                "Nothing to change. Give --mem, --time, --cpus, --gpus, --partition, --qos, "
                "--after or --max-running."
            )

    def applied_to(self, job: Job) -> Resources:
        """Return only the resources that change, with `2x` meaning twice the job's request."""
        known = resources_for("restart")
        return to_resources(
            {name: _new_value(known[name], text, job) for name, text in self.typed.items()}
        )


def _parse_limit(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise UsageError(
            f"{text!r} is no limit on running jobs. Write a whole number, or 0 for no limit."
        )
    return int(text)


def _parse_refs(given: str | Sequence[str]) -> list[str]:
    refs = given.split() if isinstance(given, str) else list(given)
    return [] if refs == ["none"] else refs


def as_ref(value: object) -> str:
    """Return a ref as text. Python's runs and jobs stand for their refs."""
    return str(getattr(value, "ref", value))


def _new_value(resource: Resource, text: str, job: Job) -> Any:
    factor = parse_factor(text) if resource.amount else None
    if factor is None:
        value = resource.parse(text)
        return value * (job.node_count or 1) if resource.name == "mem" else value
    if not (current := getattr(job, resource.field)):
        raise UsageError(
            f"{job.ref} has no known {resource.amount} to multiply by {text}. Give a value instead."
        )
    value = math.ceil(current * factor / resource.unit) * resource.unit
    return (None, value) if resource.name == "gpus" else value


def variables(words: Iterable[str]) -> dict[str, str]:
    """Parse `NAME=VALUE` words. A bare `NAME` takes its value on this machine."""
    found = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals and name not in os.environ:
            raise UsageError(f"{name} is not set here. Export it, or give it as {name}=VALUE.")
        found[name] = value if equals else os.environ[name]
    return found


def split_words(text: str) -> list[str]:
    """Split text into words as a shell would, but expand nothing."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{error}. Mend the quotes.") from None
