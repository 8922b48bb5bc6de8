"""Labels such as `lr=0.1` that show each map job's input. They are stored in the run's folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.labels import label_from, shared_terms
from jobdash.model.grouping import group_by
from jobdash.model.job import Job
from jobdash.model.text import is_secret_name, one_line
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell_file import ShellFile

FILE = "inputs/labels"
_HAS_NONE = "no_labels"
"""The key in `Job.extra` for a run that has no labels. Looking again would add a sixth to `ls`."""
_MOST_JOBS = 10_000
_LONGEST = 80
_MOST_TERMS = 20
_SCRIPT = ShellFile(__file__, "labels.sh")


def labels_file(inputs: Sequence[object], per_job: int, created: int) -> bytes:
    """Return the labels file's content: the run's creation time, then a label line for each job.

    The time distinguishes the run from an earlier one of the same name.
    """
    terms = [_terms(each) for each in inputs[: _MOST_JOBS * per_job : per_job]]
    shared = shared_terms(terms)
    labels = (one_line(label_from(each, shared) or "")[:_LONGEST] for each in terms)
    more = " …" if per_job > 1 else ""
    lines = (str(created), *(label + more if label else "" for label in labels), "")
    return "\n".join(lines).encode(errors="replace")


def lacks_label(job: Job) -> bool:
    may_have_one = job.index is not None and job.index < _MOST_JOBS and _HAS_NONE not in job.extra
    return bool(job.run) and job.label is None and may_have_one


async def with_labels(context: ClusterContext, jobs: Iterable[Job]) -> list[Job]:
    """Return copies of the jobs with their labels, or marked as having none, in one round trip."""
    by_run = group_by(filter(lacks_label, jobs), lambda job: job.run)
    if not by_run:
        return []
    root = await context.shell.absolute(f"{context.config.remote_dir}/runs")
    slots = {name: sorted(job.index or 0 for job in some) for name, some in by_run.items()}
    calls = [
        Call(("read_labels", f"{root}/{name}", FILE, some[0], some[-1]), (root,))
        for name, some in slots.items()
    ]
    labelled = []
    for name, output in zip(by_run, await read_each(context.shell, _SCRIPT, calls), strict=True):
        created, *lines = (output or b"").decode(errors="replace").split("\n")
        labels = dict(enumerate(lines, slots[name][0]))
        for job in by_run[name]:
            label = labels.get(job.index or 0)
            if label and job.tag and created == str(job.tag.created):
                labelled.append(replace(job, label=label[: _LONGEST + 2]))
            elif created == "none":
                labelled.append(replace(job, extra={**job.extra, _HAS_NONE: ""}))
    return labelled


def _terms(value: object) -> tuple[str, ...]:
    """Return the parts of an input that can go in a label: its numbers, strings and paths."""
    if isinstance(value, dict):
        named = list(value.items())[:_MOST_TERMS]
        return tuple(
            f"{name}={text}"
            for name, each in named
            if (text := _text(each)) and not is_secret_name(str(name))
        )
    values = value[:_MOST_TERMS] if isinstance(value, list | tuple) else [value]
    return tuple(filter(None, map(_text, values)))


def _text(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > _LONGEST:
        return ""
    return str(value)[:_LONGEST] if isinstance(value, str | int | float | PathLike) else ""
