"""Cancelling, holding, releasing, requeueing and updating jobs, with an outcome for each."""

import re
import shlex
from collections.abc import Iterator, Sequence

from jobdash.errors import OutcomeUnknownError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.job import Job, State
from jobdash.schedulers.slurm.commands import Commands, complaint, never_sent, reply_lost
from jobdash.schedulers.slurm.ids import id_of, parse_spans, targets

_LONGEST_ARGUMENT = 60_000
_ID = r"(?P<batch>\d+)(?:_\[?(?P<tasks>[\d,-]+)\]?|(?P<component>\+\d+))?"
_COMPLAINTS = (
    re.compile(rf"(?:.*error on job id )?{_ID}: (?P<said>.+)"),
    re.compile(rf"(?:\w+: error: )?(?P<said>.+) for job {_ID}"),
)
_ALREADY_ENDED = re.compile(r"already (finished|completing)|Invalid job id")


async def control(commands: Commands, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
    if action is Action.CANCEL:
        # Without -v, scancel says nothing about a job that it could not cancel.
        return await _act(commands, jobs, "scancel -v {}")
    # Slurm would mark a running job as held, and let it run on.
    started = [job for job in jobs if job.state in (State.RUNNING, State.SUSPENDED)]
    others = [job for job in jobs if job.state not in (State.RUNNING, State.SUSPENDED)]
    return [
        *await _act(commands, others, f"scontrol {action.value} {{}}"),
        *(Outcome(job, Result.SKIPPED, "It has already started.") for job in started),
    ]


async def requeue_held(commands: Commands, jobs: Sequence[Job]) -> list[Outcome]:
    return await _act(commands, jobs, "scontrol requeuehold {}")


async def update(commands: Commands, jobs: Sequence[Job], settings: Sequence[str]) -> list[Outcome]:
    return await _act(commands, jobs, "scontrol update JobId={} " + shlex.join(settings))


async def _act(commands: Commands, jobs: Sequence[Job], template: str) -> list[Outcome]:
    if not jobs:
        return []
    program = template.split()[0]
    lines = [
        template.replace("{}", shlex.join(chunk if program == "scancel" else [",".join(chunk)]), 1)
        + " || failed=$?"
        for chunk in _chunks(targets(jobs))
    ]
    script = "\n".join(["failed=0", *lines, "exit $failed"])
    done = await commands.run(script, changes=True, timeout=180, count=len(lines))
    if never_sent(done) or done.status == 127:
        raise commands.failure(program, done)
    if reply_lost(done):
        raise OutcomeUnknownError(
            f"Slurm on {commands.cluster} did not answer {program}: {complaint(done)}. "
            "It may have acted all the same. Look at the jobs before you try again."
        )
    said = complaints(done.stderr)
    if not said and not done.ok:
        return [Outcome(job, Result.REFUSED, complaint(done)) for job in jobs]
    return [_outcome(job, said) for job in jobs]


def complaints(stderr: str) -> dict[str, str]:
    """What scancel or scontrol said against each job or task, by its id."""
    said = {}
    for line in stderr.split("\n"):
        match = next(filter(None, (pattern.fullmatch(line) for pattern in _COMPLAINTS)), None)
        if not match:
            continue
        batch = match["batch"]
        tasks = [f"{batch}_{task}" for span in parse_spans(match["tasks"] or "") for task in span]
        said.update(dict.fromkeys(tasks or [batch + (match["component"] or "")], match["said"]))
    return said


def _outcome(job: Job, said: dict[str, str]) -> Outcome:
    message = said.get(job.id) or said.get(job.batch)
    if said and job.spans and not message:
        against = [said.get(f"{job.batch}_{task}") for task in id_of(job).tasks]
        refusals = [text for text in against if text and not _ALREADY_ENDED.search(text)]
        message = refusals[0] if refusals else against[0] if all(against) else None
    if not message:
        return Outcome(job, Result.DONE)
    return Outcome(
        job, Result.SKIPPED if _ALREADY_ENDED.search(message) else Result.REFUSED, message
    )


def _chunks(named: Sequence[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    length = 0
    for target in named:
        if chunk and length + len(target) > _LONGEST_ARGUMENT:
            yield chunk
            chunk, length = [], 0
        chunk.append(target)
        length += len(target) + 1
    yield chunk
