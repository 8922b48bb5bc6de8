"""What the restart and edit dialogs show, and how their fields are read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.console import Group as Stack

from jobdash.errors import JobdashError
from jobdash.model.job import Job
from jobdash.model.resources import Change, Resources
from jobdash.model.tally import count_tasks
from jobdash.model.text import one_line
from jobdash.model.units import format_duration, format_size
from jobdash.present.plan import render_plan
from jobdash.repair.plan import RestartPlan
from jobdash.tui.dialogs.plan import Proposal

FIELDS = ("mem", "time", "cpus", "partition")
TRUST = "a"
"""The answer that also restarts the jobs about which there is a doubt."""
Plans = Mapping[str, RestartPlan]
"""By cluster."""


def read_change(values: Mapping[str, str]) -> Change:
    return Change(**{name: value for name, value in values.items() if value})


def describe_fields(requests: Sequence[Job | Resources]) -> dict[str, str]:
    """For each field, the values that occur."""
    values = {
        "mem": (format_size(each.memory_bytes) for each in requests if each.memory_bytes),
        "time": (format_duration(n) for each in requests if (n := each.time_limit_seconds)),
        "cpus": (str(each.cpus) for each in requests if each.cpus),
        "partition": (one_line(each.partition) for each in requests if each.partition),
    }
    distinct = {name: list(dict.fromkeys(found)) for name, found in values.items()}
    return {name: " or ".join(found[:4]) for name, found in distinct.items() if found}


def propose_restart(plans: Plans) -> Proposal[Plans]:
    plans = {name: plan for name, plan in plans.items() if plan.steps}
    if not plans:
        raise JobdashError("Nothing to restart: by now the scheduler shows none of it as failed.")
    as_submitted = _proposal(plans)
    if not any(plan.has_edited for plan in plans.values()):
        return as_submitted
    edited = _proposal({name: plan.with_edited() for name, plan in plans.items()})
    return replace(
        as_submitted, switch="edited script", other=replace(edited, switch="script as submitted")
    )


def _proposal(plans: Plans) -> Proposal[Plans]:
    steps = [each for plan in plans.values() for each in plan.steps if not each.step.refusal]
    everything = sum(count_tasks(each.step.jobs) for each in steps)
    certain = sum(count_tasks(each.step.jobs) for each in steps if not each.step.doubt)
    answers = {"y": f"restart {certain:,}"} if certain else {}
    if everything > certain:
        answers[TRUST] = f"restart {everything:,} despite the doubt"
    before = describe_fields([job for each in steps for job in each.step.jobs])
    raised = describe_fields([each.resources for each in steps])
    assumed = {name: f"{value}, as before" for name, value in before.items()}
    assumed |= {name: f"{value} where it ran short" for name, value in raised.items()}
    return Proposal(plans, Stack(*map(render_plan, plans.values())), answers, assumed)
