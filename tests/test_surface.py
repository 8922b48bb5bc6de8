"""What users' programs may rely on. A line of `surface.txt` may be added, but never removed."""

import dataclasses
import inspect
from pathlib import Path

import click
import pytest

import jobdash
from jobdash import keymap
from jobdash.api.types import Settings
from jobdash.cli import main
from jobdash.config.models import (
    ClusterConfig,
    Config,
    Defaults,
    NotifyConfig,
    ProjectConfig,
    UiConfig,
)
from jobdash.features.notify.hook import hook_variables
from jobdash.features.why.details import JobDetails
from jobdash.features.why.layout import details_json
from jobdash.model.event_kind import EventKind
from jobdash.model.filter import KEYS
from jobdash.model.job import Cause, Selection, State
from jobdash.model.resources import Partition, Usage
from jobdash.present.json_fields import job_json
from tests.records import job
from tests.support import jobdash as jobdash_command
from tests.support import jobdash_json, until

PINNED = Path(__file__).with_name("surface.txt")
_NAP = "echo loss=1; sleep 600"


def commands():
    named = {name: main.get_command(None, name) for name in main.list_commands(None)}
    for name, command in ({"(global)": main} | named).items():
        for param in command.params:
            value = " VALUE" if isinstance(param, click.Option) and not param.is_flag else ""
            spellings = param.opts if isinstance(param, click.Option) else ["ARGUMENT"]
            yield from (f"command {name} {spelling}{value}" for spelling in spellings)
        yield f"command {name}"


def json_fields():
    one = Selection("hpc", "7_1", (job("7_1"),))
    listed = job_json(one.jobs[0]).keys()
    shown = details_json(JobDetails(dataclasses.replace(one, is_group=True))).keys() - listed
    yield from (f"json ls {name}" for name in listed)
    yield from (f"json show {name}" for name in shown)
    yield from (f"json show usage.{field.name}" for field in dataclasses.fields(Usage))
    yield from (f"json free {field.name}" for field in dataclasses.fields(Partition))
    yield from (f"variable {name}" for name in hook_variables(one))


def printed_fields():
    """From the commands themselves, on a job that runs."""
    jobdash_command("submit", "-c", "local", "--name", "nap", "--", "sh", "-c", _NAP)
    try:
        [ref] = until(lambda: [each["ref"] for each in jobdash_json("ls", "state:running")])
        on_job = (f"{name} {ref}" for name in ("why", "report", "metrics", "top"))
        for command in (*on_job, f"files {ref} ..", "usage"):
            name, printed = command.split()[0], jobdash_json(*command.split())
            fields = printed[0] if isinstance(printed, list) else printed
            yield from (f"json {name} {field}" for field in fields)
        progress = jobdash_json("show", ref)["progress"]
        yield from (f"json show progress.{field}" for field in progress)
    finally:
        jobdash_command("cancel", "local:nap", "--yes")


def words():
    tables = {"": Config, "clusters.*.": ClusterConfig, "clusters.*.defaults.": Defaults}
    for prefix, model in (tables | {"ui.": UiConfig, "notify.": NotifyConfig}).items():
        yield from (f"config {prefix}{key.name}" for key in dataclasses.fields(model))
    yield from (f"project {key.name}" for key in dataclasses.fields(ProjectConfig))
    kinds = {"state": State, "cause": Cause, "event": EventKind, "filter": KEYS, "key": keymap.ALL}
    for kind, names in (kinds | {"theme": keymap.THEMES, "column": keymap.COLUMNS}).items():
        yield from (f"{kind} {name}" for name in names)


def parameters(label, function):
    yield f"python {label}"
    for position, param in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if param.kind >= param.KEYWORD_ONLY else position
        default = "" if param.default is param.empty else f"={param.default!r}"
        if param.name != "self":
            yield f"python {label} {place} {param.name}{default}"


def python_names():
    yield from parameters("connect", jobdash.connect)
    yield from (f"python {name}" for name in jobdash.__all__)
    yield from (f"python Job.{field.name}" for field in dataclasses.fields(jobdash.Job))
    yield from (f"python setting {name}" for name in Settings.__annotations__)
    for kind in (jobdash.Cluster, jobdash.Run):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                yield from parameters(f"{kind.__name__}.{name}", method)


@pytest.mark.posix
def test_nothing_that_was_released_is_gone_and_nothing_is_public_by_accident():
    surface = {*commands(), *json_fields(), *printed_fields(), *words(), *python_names()}
    assert surface == set(PINNED.read_text().splitlines())
