"""Changing Slurm jobs: cancelling, holding, releasing, requeueing, editing, and turning on mail."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from shlex import quote

from jobdash.errors import OutcomeUnknownError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.chains import Fate
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State, count_tasks
from jobdash.model.resources import Resources
from jobdash.schedulers.parts import Control, Mailer
from jobdash.schedulers.slurm import awaiting, formats, request
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands, never_sent, reply_lost
from jobdash.schedulers.slurm.fates import after_cancel, after_restart
from jobdash.schedulers.slurm.ids import JobId, id_of, parse_spans, targets
from jobdash.schedulers.slurm.queue import SlurmQueue
from jobdash.schedulers.slurm.squeue import Controller
from jobdash.transport.lane import Completed
from jobdash.transport.shell_file import ShellFile

Shown = Mapping[str, str]
"""A job's request as `scontrol show job` prints it, which, unlike squeue, names each option."""

_SCRIPT = ShellFile(__file__, "control.sh")
_LONGEST_ARGUMENT = 60_000
_MOST_SPLIT = 200
_WOULD_SPLIT = (
    "changing so large a part of a waiting array can stall Slurm; "
    f"name the whole array, or at most {_MOST_SPLIT} tasks"
)
_ID = r"(?P<batch>\d+)(?:_\[?(?P<tasks>[\d,-]+)(?P<cut>\.\.\.)?\]?|(?P<component>\+\d+))?"
_COMPLAINTS = (
    re.compile(rf"(?:.*error on job id )?{_ID}: (?P<said>.+)"),
    re.compile(rf"(?:\w+: error: )?(?P<said>.+) for job {_ID}"),
)
_UNCLEAR = "Slurm cut its answer short; `jobdash ls` shows how it stands"
_ALREADY_ENDED = re.compile(r"already (finished|completing)|Invalid job id")
_SHOWN = re.compile(
    r" (MinMemory(?:CPU|Node)|(?:Mem|Cpus)PerTres|TresPer(?:Job|Node|Task)|ExcNodeList|NumTasks"
    r"|NtasksPerTRES)=(?!\(null\))(\S+)"
)
_THROTTLE = re.compile(r" ArrayTaskThrottle=(\d+) ")
# An array's FAIL looks only at exit codes, so END is needed too.
_MAIL_TYPES = "END,FAIL"


class SlurmControl(Control):
    """Cancels, holds, releases and edits Slurm jobs."""

    has_chains = True

    def __init__(self, commands: SlurmCommands, queue: SlurmQueue) -> None:
        self._commands = commands
        self._queue = queue

    async def act(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        self._queue.controller.note_change(jobs)
        if action is Action.CANCEL:
            return await self._cancel(jobs)
        # Slurm would mark a running job as held, and let it run on.
        started = [job for job in jobs if job.state in (State.RUNNING, State.SUSPENDED)]
        others = [job for job in jobs if job.state not in (State.RUNNING, State.SUSPENDED)]
        outcomes = await _scontrol(self._commands, others, "control", action.value)
        return outcomes + [Outcome(j, Result.SKIPPED, "it has already started") for j in started]

    async def _cancel(self, jobs: Sequence[Job]) -> list[Outcome]:
        if not (lists := _id_lists(jobs, " ")):
            return []
        done = await _run(self._commands, "scancel", _SCRIPT.call("cancel", *lists), len(lists))
        outcomes = _outcomes(jobs, done)
        # Cancelling a heterogeneous job's first component cancels them all.
        whole = {o.job.batch for o in outcomes if o.job.id.endswith("+0") and not o.message}
        outcomes = [Outcome(o.job, Result.DONE) if o.job.batch in whole else o for o in outcomes]
        self._queue.note_cancelled(each.job for each in outcomes if each.result is Result.DONE)
        return outcomes

    async def edit(self, jobs: Sequence[Job], resources: Resources) -> list[Outcome]:
        self._queue.controller.note_change(jobs)
        shown = await shown_requests(self._commands, jobs, resources)
        obstacles = {batch: obstacle(each, resources) for batch, each in shown.items()}
        outcomes = [
            Outcome(job, Result.REFUSED, f"{why}; cancel it, then restart it with the change")
            for job in jobs
            if (why := obstacles.get(job.batch))
        ]
        jobs = [job for job in jobs if not obstacles.get(job.batch)]
        for settings, some in by_settings(jobs, resources, shown).items():
            if settings:
                outcomes += await update(self._commands, some, settings)
            else:
                outcomes += [Outcome(j, Result.SKIPPED, "there is nothing to change") for j in some]
        return outcomes

    async def wait_for(self, jobs: Sequence[Job], awaited: Sequence[Job]) -> list[Outcome]:
        self._queue.controller.note_change(jobs)
        wanted = await awaiting.new_dependencies(self._commands, jobs, awaited)
        outcomes = []
        for dependency, some in wanted.items():
            outcomes += await update(self._commands, some, [f"Dependency={dependency}"])
        return outcomes

    async def set_max_running(self, jobs: Sequence[Job], most: int) -> list[Outcome]:
        # The array's bare id reaches all its records, and splits no range.
        array = replace(jobs[0], id=jobs[0].batch, index=None, spans=(), count=1)
        [answer] = await update(self._commands, [array], [f"ArrayTaskThrottle={most}"])
        # Slurm complains of the tasks that have ended, although it has set the limit.
        if await self._throttle_of(array) == most:
            answer = Outcome(array, Result.DONE)
        elif answer.result is Result.DONE:
            answer = Outcome(array, Result.UNKNOWN, "Slurm accepted it but does not show it")
        return [replace(answer, job=job) for job in jobs]

    async def max_running(self, jobs: Sequence[Job]) -> int | None:
        # squeue shows the limit only on a range of waiting tasks, and not always there.
        known = await super().max_running(jobs)
        return known or ("_" in jobs[0].id and await self._throttle_of(jobs[0])) or None

    async def _throttle_of(self, job: Job) -> int | None:
        """Ask for the limit of a job's array. Return 0 if it has none, and None if it is gone."""
        shown = (await self._commands.run(QUERIES.call("show_jobs", job.batch))).text
        found = _THROTTLE.search(shown.partition(" JobName=")[0] + " ")
        return int(found[1]) if found else 0 if " ArrayJobId=" in shown else None

    def fates(
        self, jobs: Sequence[Job], known: Sequence[Job], whole: Collection[str], *, restart: bool
    ) -> dict[Fate, list[Job]]:
        return after_restart(jobs, known) if restart else after_cancel(jobs, known, whole)


async def update(
    commands: SlurmCommands, jobs: Sequence[Job], settings: Sequence[str]
) -> list[Outcome]:
    """Apply `scontrol update` settings, such as `TimeLimit=5`, to the jobs."""
    return await _scontrol(commands, jobs, "update", *settings)


async def requeue(
    commands: SlurmCommands, jobs: Sequence[Job], settings: Sequence[str]
) -> list[Outcome]:
    """Requeue the jobs with these settings. A job that the controller has forgotten is SKIPPED.

    One script holds, updates and releases them, so that a cut link leaves no job held.
    """
    ended = [job for job in jobs if job.state is not State.HELD]
    ended_lists, lists = _id_lists(ended), _id_lists(jobs)
    script = _SCRIPT.call("requeue", " ".join(ended_lists), " ".join(lists), *settings)
    done = await _run(commands, "scontrol", script, len(ended_lists) + 2 * len(lists))
    outcomes = _outcomes(jobs, done)
    if unclear := {JobId(each.job.batch) for each in outcomes if each.message == _UNCLEAR}:
        again = {job.id for job in await Controller(commands).named(unclear) if job.active}
        outcomes = [Outcome(o.job, Result.DONE) if o.job.id in again else o for o in outcomes]
    result, message = Result.DONE, ""
    if done.stdout:
        said = commands.complaint(replace(done, stderr=done.text))
        result = Result.UNKNOWN
        message = f"it was requeued but left on hold ({said}); edit it, then release it"
    return [
        Outcome(each.job, result, message, each.job.id) if each.result is Result.DONE else each
        for each in outcomes
    ]


async def _scontrol(
    commands: SlurmCommands, jobs: Sequence[Job], function: str, *arguments: str
) -> list[Outcome]:
    """Call a control.sh function on the jobs. Refuse those whose change would stall Slurm."""
    costly = await _would_be_split(commands, jobs)
    refused = [Outcome(job, Result.REFUSED, _WOULD_SPLIT) for job in jobs if job.batch in costly]
    jobs = [job for job in jobs if job.batch not in costly]
    if not (lists := _id_lists(jobs)):
        return refused
    script = _SCRIPT.call(function, " ".join(lists), *arguments)
    return _outcomes(jobs, await _run(commands, "scontrol", script, len(lists))) + refused


async def _would_be_split(commands: SlurmCommands, jobs: Sequence[Job]) -> set[str]:
    """Return the arrays for which changing these jobs would split a large waiting range.

    To change part of a waiting range, the controller makes a record for each task, and answers no
    one meanwhile. For 100,000 tasks that takes from minutes to hours.
    """
    arrays = group_by(jobs, lambda job: job.batch)
    large = [JobId(batch) for batch, some in arrays.items() if count_tasks(some) > _MOST_SPLIT]
    if not large:
        return set()
    costly = set()
    for live in await Controller(commands).named(large):
        if live.spans:
            some, waiting = arrays[live.batch], id_of(live).tasks
            named = waiting & {task for job in some for task in id_of(job).tasks}
            whole = named == waiting and len(targets(some)) == 1
            if len(named) > _MOST_SPLIT and not whole:
                costly.add(live.batch)
    return costly


def _id_lists(jobs: Sequence[Job], separator: str = ",") -> list[str]:
    """Join the jobs' ids with `separator`, into strings that each fit in one command."""
    lists: list[str] = []
    for target in targets(jobs):
        if lists and len(lists[-1]) + len(target) < _LONGEST_ARGUMENT:
            lists[-1] += separator + target
        else:
            lists.append(target)
    return lists


async def _run(commands: SlurmCommands, program: str, script: str, count: int) -> Completed:
    """Run a script of `count` commands that change jobs. Raise if the controller did not answer."""
    done = await commands.run(script, changes=True, timeout=180, count=count)
    if never_sent(done):
        raise commands.failure(program, done)
    if reply_lost(done):
        raise OutcomeUnknownError(
            f"Slurm on {commands.cluster} did not answer {program}: {commands.complaint(done)}. "
            "It may have acted all the same. Look at the jobs before you try again."
        )
    return done


def _outcomes(jobs: Sequence[Job], done: Completed) -> list[Outcome]:
    """Return each job's outcome, given what scancel or scontrol printed."""
    said = complaints(done.stderr)
    if not said and not done.ok:
        return [Outcome(job, Result.REFUSED, SlurmCommands.complaint(done)) for job in jobs]
    return [_outcome(job, said) for job in jobs]


def complaints(stderr: str) -> dict[str, str]:
    """Parse scancel's or scontrol's stderr into a message by job id. "" means success."""
    said: dict[str, str] = {}
    for line in stderr.split("\n"):
        match = next(filter(None, (pattern.fullmatch(line) for pattern in _COMPLAINTS)), None)
        if not match:
            continue
        batch, listed = match["batch"], match["tasks"] or ""
        # Where results differ, scontrol has a line for the successes too.
        message = "" if match["said"] == "No error" else match["said"]
        if match["cut"]:
            # Slurm cut this line short, so it may cover any task that no line names.
            said[batch] = message if said.get(batch, message) == message else _UNCLEAR
            listed = listed.rpartition(",")[0]
        tasks = [f"{batch}_{task}" for span in parse_spans(listed) for task in span]
        if tasks or not match["cut"]:
            said.update(dict.fromkeys(tasks or [batch + (match["component"] or "")], message))
    return said


def _outcome(job: Job, said: dict[str, str]) -> Outcome:
    """Return a job's outcome, given Slurm's error messages by job id in `said`.

    A range of tasks is REFUSED if any one of its tasks was.
    """
    rest = said.get(job.batch)
    message = said.get(job.id, rest)
    if said and job.spans and job.id not in said:
        against = [said.get(f"{job.batch}_{task}", rest) for task in id_of(job).tasks]
        refusals = [text for text in against if text and not _ALREADY_ENDED.search(text)]
        message = next(iter(refusals), against[0] if all(against) else None)
    if not message:
        return Outcome(job, Result.DONE)
    if message == _UNCLEAR:
        return Outcome(job, Result.UNKNOWN, message)
    result = Result.SKIPPED if _ALREADY_ENDED.search(message) else Result.REFUSED
    return Outcome(job, result, message)


def obstacle(shown: Shown, resources: Resources) -> str | None:
    """Say why `scontrol update` cannot give a job these resources, if it cannot."""
    # srun reads the job's environment variables, which would keep the old value.
    if resources.memory_bytes and "MemPerTres" in shown:
        return "Slurm cannot change the memory of a job that asks for it per GPU"
    if resources.cpus and "CpusPerTres" in shown:
        return "Slurm cannot change the CPUs of a job that asks for them per GPU"
    return None


def by_settings(
    jobs: Sequence[Job], resources: Resources, shown: Mapping[str, Shown]
) -> dict[tuple[str, ...], list[Job]]:
    """Group the jobs by the `scontrol update` settings that give them these resources."""
    return group_by(jobs, lambda job: _settings(job, resources, shown.get(job.batch, {})))


def _settings(job: Job, resources: Resources, shown: Shown) -> tuple[str, ...]:
    """Return the `scontrol update` settings that give the job these resources."""
    seconds, avoid = resources.time_limit_seconds, resources.avoid
    wanted: dict[str, object] = {
        "Partition": resources.partition,
        "Account": resources.account,
        "QOS": resources.qos,
        "TimeLimit": request.minutes(seconds) if seconds else None,
        "ExcNodeList": request.node_list(shown.get("ExcNodeList"), avoid) if avoid else None,
    }
    nodes, cpus = request.node_count(job), job.cpus or 1
    tasks = formats.number(shown.get("NumTasks", "")) or 1
    if resources.cpus:
        per_task = math.ceil(resources.cpus / tasks)
        cpus = per_task * tasks
        wanted |= {"CPUsPerTask": per_task, "MinCPUsNode": per_task, "NumCPUs": cpus}
    if resources.memory_bytes:
        # Keep memory per CPU or per node, as it was: srun fails if a job's environment has both.
        name = "MinMemoryCPU" if "MinMemoryCPU" in shown else "MinMemoryNode"
        before, after = (job.cpus or 1, cpus) if name == "MinMemoryCPU" else (nodes, nodes)
        total = Fraction(resources.memory_bytes)
        # `shown` may describe another task of an array, so trust its value only for a lone job.
        if (value := formats.size(shown.get(name, ""), "M")) and job.memory_bytes and not job.group:
            total *= Fraction(value * before, job.memory_bytes)
        wanted[name] = request.mebibytes_each(total, after)
    if resources.gpus is not None:
        shares = {"TresPerJob": 1, "TresPerTask": tasks, "TresPerNode": nodes}
        listing = (name for name in shares if request.gpus_among(shown.get(name, ""))[1])
        name = next(listing, "TresPerNode")
        model = resources.gpu_model or request.gpus_among(shown.get(name, ""))[0]
        item = f"gres/gpu:{f'{model}:' if model else ''}{math.ceil(resources.gpus / shares[name])}"
        items = request.gpus_replaced(shown.get(name), item)
        # Versions differ in the prefix that they want, and all take Gres without one.
        plain = re.sub(r"gres[:/]", "", items)
        wanted |= {"Gres": plain} if name == "TresPerNode" else {name: items}
    return tuple(f"{name}={value}" for name, value in wanted.items() if value is not None)


async def shown_requests(
    commands: SlurmCommands, jobs: Sequence[Job], resources: Resources, *, always: bool = False
) -> dict[str, Shown]:
    """Return the resources that each job or array now asks for, from scontrol, by batch id.

    Unless `always`, return {} if `resources` can be applied without knowing the current request.
    """
    matters = resources.memory_bytes or resources.cpus or resources.avoid or resources.gpus
    if not (matters or always):
        return {}
    samples = {job.batch: job.id.partition("_[")[0] for job in jobs}
    done = await commands.run(QUERIES.call("show_jobs", *samples.values()), count=len(samples))
    answers = zip(samples, done.text.split("\0")[1:], strict=False)
    return {batch: dict(_SHOWN.findall(answer)) for batch, answer in answers}


class SlurmMailer(Mailer):
    """Turns on Slurm's mail: one for a job, and one for a whole array when its last task ends."""

    per_task = False

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands

    def options(self, address: str) -> list[str]:
        return [f"--mail-type={_MAIL_TYPES}", f"--mail-user={address}"]

    def senders(self, jobs: Sequence[Job]) -> list[Job]:
        """Return one record per job or array. Any task may end last, so all need mail on."""
        whole = {job.batch: job for job in jobs}
        return [replace(job, id=id, index=None, spans=(), count=1) for id, job in whole.items()]

    async def turn_on(self, senders: Sequence[Job], address: str) -> list[Outcome]:
        settings = [f"MailType={_MAIL_TYPES}", f"MailUser={address}"]
        outcomes = await update(self._commands, senders, settings)
        # A site's filter may drop the setting in silence, and would for all jobs alike.
        taken = next((each.job for each in outcomes if each.result is Result.DONE), None)
        if taken is None:
            return outcomes
        wanted = quote(f"MailUser={address} ")
        script = f"scontrol show job {quote(taken.id)} | grep -qF -- {wanted}"
        if (await self._commands.run(script)).ok:
            return outcomes
        doubt = "Slurm accepted it but does not show it"
        return [
            Outcome(each.job, Result.UNKNOWN, doubt) if each.result is Result.DONE else each
            for each in outcomes
        ]
