"""Every face takes the resources and settings of the two tables."""

import inspect

import pytest

import jobdash
from jobdash.api.types import Settings
from jobdash.cli import main
from jobdash.config.load import read_config
from jobdash.errors import UsageError
from jobdash.features.runs.request import SETTINGS, Request, group_by_resources
from jobdash.features.runs.work.command_line import Command
from jobdash.model.request import Change, resources_for
from jobdash.model.resources import Resources
from tests.records import job


def options_of(command):
    return {param.name for param in main.get_command(None, command).params}


def test_python_and_the_commands_take_the_same_settings():
    everything = {*resources_for("submit"), *SETTINGS}
    assert set(Settings.__annotations__) == everything
    assert everything <= options_of("map")


def test_python_restarts_with_all_that_the_command_takes():
    keywords = set(inspect.signature(jobdash.Run.restart).parameters) - {"self"}
    assert keywords == {*resources_for("restart"), "env", "edited"}
    assert keywords <= options_of("restart") & options_of("rerun")


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [
        ({"gpus": "a100:2"}, Resources(gpus=2, gpu_model="a100")),
        ({"gpus": 0, "cpus": 4, "time": 90}, Resources(gpus=0, cpus=4, time_limit_seconds=5400)),
    ],
)
def test_the_config_takes_what_the_flags_take(configure, defaults, expected):
    config = read_config(configure(hpc={"defaults": defaults})).clusters["hpc"]
    request = Request.of(Command(["true"]))
    assert list(group_by_resources(request, config.defaults, (), None, 1)) == [expected]


def test_a_change_multiplies_amounts_and_takes_names_as_they_are():
    old = job("7", memory_bytes=2**30, gpus=1, node_count=2)
    assert Change(mem="1G", gpus="2x", partition="2x").applied_to(old) == Resources(
        memory_bytes=2**31, gpus=2, partition="2x"
    )
    with pytest.raises(UsageError, match="no known CPU count"):
        Change(cpus="2x").applied_to(old)


@pytest.mark.parametrize("setting", [{"per_job": 0}, {"retries": "many"}, {"ntasks": 1.5}])
def test_a_count_that_is_no_whole_number_is_refused(setting):
    with pytest.raises(UsageError, match="Give a whole number"):
        Request.of(Command(["true"]), **setting)
