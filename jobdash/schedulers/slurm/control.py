"""Cancelling, holding, releasing, requeueing and updating jobs, with an outcome for each."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jobdash.errors import OutcomeUnknownError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.job import Job, State
from jobdash.schedulers.slurm.commands import Commands, complaint, never_sent, reply_lost
from jobdash.schedulers.slurm.ids import id_of, parse_spans, targets
from jobdash.transport.lane import Completed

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
        outcomes = await _act(commands, jobs, "scancel -v {}")
        # Cancelling a heterogeneous job's first component cancels them all.
        whole = {o.job.batch for o in outcomes if o.job.id.endswith("+0") and not o.message}
        return [Outcome(o.job, Result.DONE) if o.job.batch in whole else o for o in outcomes]
    # Slurm would mark a running job as held, and let it run on.
    started = [job for job in jobs if job.state in (State.RUNNING, State.SUSPENDED)]
    others = [job for job in jobs if job.state not in (State.RUNNING, State.SUSPENDED)]
    return [
        *await _act(commands, others, f"scontrol {action.value} {{}}"),
        *(Outcome(job, Result.SKIPPED, "it has already started") for job in started),
    ]


async def update(commands: Commands, jobs: Sequence[Job], settings: Sequence[str]) -> list[Outcome]:
    return await _act(commands, jobs, "scontrol update JobId={} " + shlex.join(settings))


async def requeue(
    commands: Commands, jobs: Sequence[Job], settings: Sequence[str]
) -> list[Outcome]:
    """Requeue on hold, update, release: in one script, so that a cut link leaves no job held.

    A job that the controller has forgotten is SKIPPED.
    """
    ended = [job for job in jobs if job.state is not State.HELD]
    requeues = _lines(ended, "scontrol requeuehold {}")
    updates = _lines(jobs, "scontrol update JobId={} " + shlex.join(settings))
    releases = _lines(jobs, "scontrol release {}")
    done = await _run(
        commands,
        "scontrol",
        [
            *requeues,
            "trouble() { grep -Ev 'Invalid job id|already finished|No error|^$'; }",
            *("{", *updates, "} 2>&1 | trouble ||"),
            *("{", *releases, "} 2>&1 | trouble"),
        ],
        count=len(requeues + updates + releases),
    )
    outcomes = _outcomes(jobs, done)
    result, message = Result.DONE, ""
    if done.stdout:
        said = complaint(replace(done, stderr=done.text))
        result = Result.UNKNOWN
        message = f"it was requeued but left on hold ({said}); edit it, then release it"
    return [
        Outcome(each.job, result, message, each.job.id) if each.result is Result.DONE else each
        for each in outcomes
    ]


async def _act(commands: Commands, jobs: Sequence[Job], template: str) -> list[Outcome]:
    lines = _lines(jobs, template)
    if not lines:
        return []
    return _outcomes(jobs, await _run(commands, template.split()[0], lines, count=len(lines)))


def _lines(jobs: Sequence[Job], template: str) -> list[str]:
    """scancel takes ids as arguments, and scontrol as one list."""
    spaced = template.startswith("scancel")
    return [
        template.replace("{}", shlex.join(chunk if spaced else [",".join(chunk)]), 1)
        + " || failed=$?"
        for chunk in _chunks(targets(jobs))
    ]


async def _run(commands: Commands, program: str, lines: Sequence[str], count: int) -> Completed:
    script = "\n".join(["failed=0", *lines, "exit $failed"])
    done = await commands.run(script, changes=True, timeout=180, count=count)
    if never_sent(done) or done.status == 127:
        raise commands.failure(program, done)
    if reply_lost(done):
        raise OutcomeUnknownError(
            f"Slurm on {commands.cluster} did not answer {program}: {complaint(done)}. "
            "It may have acted all the same. Look at the jobs before you try again."
        )
    return done


def _outcomes(jobs: Sequence[Job], done: Completed) -> list[Outcome]:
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
    if chunk:
        yield chunk
