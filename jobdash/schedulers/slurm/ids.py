"""Slurm's job ids: `7`, the task `7_3`, the range `7_[1-9:2%4]` and the component `7+1`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from jobdash.model.job import Job
from jobdash.model.spans import Spans, format_spans, indices_in, to_spans
from jobdash.model.tag import Tag, lineage

STEP_PREFIX = "jobdash-"
"""The start of the name of each step that jobdash runs in a job. Usage leaves those out."""
_ID = re.compile(r"(\d{1,10})(?:_(\d{1,10})|_\[([\d,:%-]+)\]|\+(\d{1,4}))?", re.ASCII)
_SPAN = re.compile(r"(\d{1,7})(?:-(\d{1,7})(?::([1-9]\d{0,6}))?)?", re.ASCII)
_SPANS_PER_TARGET = 5000
# scancel refuses a span of over 65,536.
_LONGEST_SPAN = 60_000
LONGEST_ARRAY_VALUE = 4080
"""The controller refuses an --array of over 4,096 characters, throttle included."""


class JobId(NamedTuple):
    """A parsed id: a plain job, an array's task or range, or a heterogeneous job's component."""

    batch: str
    task: int | None = None
    spans: Spans = ()
    component: int | None = None

    @property
    def tasks(self) -> set[int]:
        return indices_in(self.spans) if self.task is None else {self.task}

    def __str__(self) -> str:
        if self.spans:
            return f"{self.batch}_[{format_spans(self.spans)}]"
        if self.task is not None:
            return f"{self.batch}_{self.task}"
        return self.batch if self.component is None else f"{self.batch}+{self.component}"


def parse_spans(text: str) -> Spans:
    """Parse an --array value, ignoring its `%` throttle; empty if it is invalid."""
    spans = []
    for part in text.partition("%")[0].strip("[]").split(","):
        match = _SPAN.fullmatch(part)
        if not match:
            return ()
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return tuple(spans) if all(spans) else ()


def throttle_in(text: str) -> int | None:
    """Return the 4 of `7_[1-9%4]`. squeue leaves it out once it folds a task into the range."""
    limit = text.rpartition("%")[2].removesuffix("]")
    return int(limit) or None if "%" in text and limit.isdecimal() else None


def parse_id(text: str) -> JobId | None:
    match = _ID.fullmatch(text)
    if not match:
        return None
    batch, task, spec, component = match.groups()
    if spec:
        return JobId(batch, spans=spans) if (spans := parse_spans(spec)) else None
    return JobId(batch, int(task) if task else None, (), int(component) if component else None)


def id_of(job: Job) -> JobId:
    return parse_id(job.id) or JobId(job.batch)


def identity(job_id: JobId, tag: Tag | None) -> dict[str, Any]:
    """Return the `Job` fields, such as `id`, `group` and `index`, given by a job's id and tag."""
    batch, task, spans, component = job_id
    text = str(job_id)
    offset = tag.offset if tag else 0
    known: dict[str, Any] = {"id": text, "batch": batch, "tag": tag, "origin": text}
    known["group"] = (tag.run or tag.replaces) if tag else batch
    if spans:
        known["spans"] = tuple(range(s.start + offset, s.stop + offset, s.step) for s in spans)
        known["count"] = sum(map(len, spans))
    elif component is not None and not (tag and tag.run):
        known["index"] = component
    else:
        index = (task or 0) + offset
        origin, known["group"], known["index"] = lineage(tag, batch, index, "_", alone=task is None)
        known["origin"] = origin if tag else text  # Equal without a tag, so spare the copy.
    return known


def narrowed(job: Job, tasks: Collection[int]) -> Job:
    """Return a copy of an array's record that stands for only these tasks."""
    if len(tasks) == 1:
        return replace(job, spans=(), count=1, **identity(JobId(job.batch, min(tasks)), job.tag))
    return replace(job, index=None, **identity(JobId(job.batch, spans=to_spans(tasks)), job.tag))


def array_value(tasks: Iterable[int]) -> str:
    """Format tasks as a short value for --array, with strides where they help."""
    spans: list[range] = []
    for task in sorted(set(tasks)):
        last = spans[-1] if spans else range(0)
        if len(last) == 1 or (last and task == last[-1] + last.step):
            spans[-1] = range(last[0], task + 1, task - last[-1])
        elif len(last) == 2:
            spans[-1:] = [range(last[0], last[0] + 1), range(last[1], task + 1, task - last[1])]
        else:
            spans.append(range(task, task + 1))
    return ",".join(
        ",".join(map(str, span)) if len(span) < 3 else format_spans((span,)) for span in spans
    )


def raw_id(job: Job) -> str:
    """Return the job's own number in Slurm. srun and sstat know an array's task only by this."""
    return job.extra.get("raw_id", job.batch)


def offset_of(job: Job) -> int:
    """Return what to add to Slurm's task number to get `Job.index`, which may pass MaxArraySize."""
    return job.tag.offset if job.tag else 0


def without_tasks_of(others: Iterable[Job], ranges: Iterable[Job]) -> Iterator[Job]:
    """Yield the task `ranges`, less any tasks that are in `others`."""
    ranges = list(ranges)
    taken: dict[str, set[int]] = {job.batch: set() for job in ranges}
    for job in others:
        if job.batch in taken:
            taken[job.batch] |= id_of(job).tasks
    for job in ranges:
        tasks = id_of(job).tasks if taken[job.batch] else set()
        if tasks.isdisjoint(taken[job.batch]):
            yield job
        elif rest := tasks - taken[job.batch]:
            yield narrowed(job, rest)


def targets(jobs: Iterable[Job]) -> list[str]:
    """Return few ids that name exactly these jobs, in forms that scancel and scontrol both take."""
    named = []
    arrays: defaultdict[str, set[int]] = defaultdict(set)
    for job in jobs:
        if tasks := id_of(job).tasks:
            arrays[job.batch] |= tasks
        else:
            named.append(job.id)
    for batch, tasks in arrays.items():
        spans = tuple(
            span[start : start + _LONGEST_SPAN]
            for span in to_spans(tasks)
            for start in range(0, len(span), _LONGEST_SPAN)
        )
        named += [
            str(JobId(batch, spans=spans[start : start + _SPANS_PER_TARGET]))
            for start in range(0, len(spans), _SPANS_PER_TARGET)
        ]
    return named
