"""Showing a restart or rerun plan as text."""

from collections.abc import Sequence

from rich.text import Text

from jobdash.cluster.attempts import task_order
from jobdash.features.restart.kept_files import OldResults
from jobdash.features.restart.planner import RestartPlan
from jobdash.model.grouping import group_by
from jobdash.model.job import Job
from jobdash.model.request import as_typed, resources_for
from jobdash.model.resources import Resources
from jobdash.model.text import list_some, one_line
from jobdash.model.units import format_size
from jobdash.present.chains import describe_fates
from jobdash.present.labels import name_jobs
from jobdash.schedulers.restart import RestartStep

_MOST_STEPS = 20


def describe_change(jobs: Sequence[Job], resources: Resources) -> str:
    """Describe how the jobs' resources change, as in `memory 4 GB → 8 GB, time 1h → 2h`."""
    shown = []
    for each in resources_for("edit").values():
        shown.append((each.field, each.label, each.format))
        if each.name == "gpus":
            shown.append(("gpu_model", "GPU model", str))
    changes = []
    for field, label, show in shown:
        if (new := getattr(resources, field)) is not None:
            old, *others = {getattr(job, field) for job in jobs}
            before = f"{show(old)} → " if old and old != new and not others else ""
            changes.append(f"{label} {before}{show(new)}")
    nodes = {job.node_count or 1 for job in jobs}
    if resources.memory_bytes and len(nodes) == 1 and (count := min(nodes)) > 1:
        changes[0] += f" ({format_size(resources.memory_bytes // count)} on each of {count} nodes)"
    if resources.avoid:
        changes.append(f"not on {resources.avoid}")
    return one_line(", ".join(changes))


def describe_fields(requests: Sequence[Job | Resources]) -> dict[str, str]:
    """Return each resource's distinct values as text, as in `{"mem": "4 GB or 8 GB"}`."""
    fields = {}
    for name, resource in resources_for("edit").items():
        texts = filter(None, (as_typed(resource, each) for each in requests))
        if distinct := list(dict.fromkeys(texts)):
            fields[name] = one_line(" or ".join(distinct[:4]))
    return fields


def _merged(steps: Sequence[RestartStep]) -> list[RestartStep]:
    """Merge steps that would print the same text. Separately submitted jobs have one step each."""

    def wording(step: RestartStep) -> object:
        change = describe_change(step.jobs, step.amendment.resources)
        return step.refusal, step.command, step.method, step.caveats, step.doubt, change

    return [
        alike[0].with_jobs(sorted((job for step in alike for job in step.jobs), key=task_order))
        for alike in group_by(steps, wording).values()
    ]


def render_plan(plan: RestartPlan) -> Text:
    """Return the plan as text: what runs again and how, with all warnings and refusals."""
    lines = []
    said = set()
    steps = _merged(plan.steps)
    verb, title = ("rerun", "A new job like") if plan.is_rerun else ("restart", "Restart")
    for step in steps[:_MOST_STEPS]:
        amendment = step.amendment
        if step.refusal:
            lines.append(Text(f"Cannot {verb} {name_jobs(step.jobs, most=3)}", "bold red"))
            lines.append(Text(f"  {one_line(step.refusal)}"))
            continue
        lines.append(Text(f"{title} {name_jobs(step.jobs, most=3)}", "bold"))
        if step.command:
            lines.append(Text.assemble(("  runs  ", "dim"), one_line(step.command)))
        if change := describe_change(step.jobs, amendment.resources):
            lines.append(Text.assemble(("  with  ", "dim"), (change, "cyan")))
        if amendment.env:
            lines.append(Text.assemble(("  sets  ", "dim"), (", ".join(amendment.env), "cyan")))
        lines.append(Text.assemble(("  how   ", "dim"), one_line(step.method)))
        for caveat in step.caveats:
            if caveat not in said:
                said.add(caveat)
                lines.append(Text.assemble(("  note  ", "dim"), one_line(caveat)))
        if step.doubt:
            lines.append(Text(f"  doubt {one_line(step.doubt)}", "yellow"))
    if rest := steps[_MOST_STEPS:]:
        lines.append(Text(f"And {name_jobs([j for each in rest for j in each.jobs])}", "bold"))
        doubts = dict.fromkeys(each.doubt for each in rest)
        lines += [Text(f"  doubt {one_line(doubt)}", "yellow") for doubt in doubts if doubt]
    if plan.old_results:
        lines += _describe_old_results(plan.old_results)
    lines += map(Text, describe_fates(plan.dependants))
    lines += [Text(one_line(note), "yellow") for note in plan.notes]
    return Text("\n").join(lines)


def _describe_old_results(results: OldResults) -> list[Text]:
    size = format_size(sum(results.sizes.values()))
    names = list_some(list(results.sizes), most=5)
    risk = f"It may write over {names} ({size}) in {results.folder}."
    if results.are_copied:
        remedy = Text.assemble(("  keeps ", "dim"), f"a copy of that in {results.kept_folder}")
    else:
        remedy = Text("        That is too much to copy. Fetch or move it first.", "yellow")
    return [Text(f"  risk  {one_line(risk)}", "yellow"), remedy]
