"""Choosing how to run failed jobs again: the surest way that is still open.

A requeue keeps everything, but only while the controller has the job. After that the job is
submitted again, from a copy of its script if there is one, else from the script's file.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jobdash.errors import UnreachableError
from jobdash.model.job import Job, State
from jobdash.schedulers.protocol import RestartStep, Script
from jobdash.schedulers.slurm import doubts, rewrite, sacct, scripts, submitline
from jobdash.schedulers.slurm.accounting import Accounting
from jobdash.schedulers.slurm.commands import Commands
from jobdash.schedulers.slurm.files import ScriptFile
from jobdash.schedulers.slurm.ids import LONGEST_ARRAY_VALUE, id_of, parse_spans
from jobdash.schedulers.slurm.resubmission import Resubmission, array_of
from jobdash.schedulers.slurm.states import was_refused
from jobdash.schedulers.slurm.submitline import is_interactive


@dataclass(frozen=True, slots=True)
class Requeue:
    saved: Mapping[str, str]
    """For the jobs that the controller forgets before the step is taken."""


class Ladder:
    def __init__(self, commands: Commands, accounting: Accounting) -> None:
        self._commands = commands
        self._accounting = accounting

    async def plan(self, jobs: Sequence[Job], saved: Mapping[str, str]) -> list[RestartStep]:
        refused: defaultdict[str, list[Job]] = defaultdict(list)
        queued: list[Job] = []
        others: list[Job] = []
        for job in jobs:
            if refusal := _refusal(job):
                refused[refusal].append(job)
            else:
                (queued if _can_requeue(job) else others).append(job)
        steps = [_refuse(some, refusal) for refusal, some in refused.items()]
        if queued:
            steps.append(await self._requeue(queued, saved))
        return steps + await self.resubmissions(others, saved)

    async def resubmissions(
        self, jobs: Sequence[Job], saved: Mapping[str, str]
    ) -> list[RestartStep]:
        alike: defaultdict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            alike[job.batch, job.memory_bytes, job.time_limit_seconds, job.cpus].append(job)
        steps = []
        for some in alike.values():
            step = await self._resubmit(some, saved)
            some.sort(key=lambda job: min(id_of(job).tasks, default=0))
            steps += [replace(step, jobs=tuple(part)) for part in _submissions(some)]
        return steps

    async def first_attempt(self, job: Job) -> Job:
        """The record with the user's own command line, and the time when they ran it."""

        def read(records: Iterator[sacct.Record]) -> list[Job]:
            return [sacct.to_job(job.cluster, record) for record in records]

        for name in dict.fromkeys([job.family] if job.spans else [job.origin, job.family]):
            found = [] if job.run else await self._accounting.by_id([name], read, "-X -D")
            # Ids come round again, so the same id may also be someone's much older job.
            own = [each for each in found if (each.user, each.name) == (job.user, job.name)]
            if own:
                first = min(own, key=lambda each: each.submitted or 0)
                return first if job.tag else replace(first, extra={**job.details, **first.details})
        return job

    async def _requeue(self, jobs: Sequence[Job], saved: Mapping[str, str]) -> RestartStep:
        file = await scripts.on_disk(self._commands, jobs[0])
        changed = file and not scripts.from_file(file, jobs[0].submitted).exact
        return RestartStep(
            jobs=tuple(jobs),
            method="release" if all(job.state is State.HELD for job in jobs) else "requeue",
            caveats=(_runs_old_script(file),) if file and changed else (),
            recipe=Requeue(saved),
        )

    async def _resubmit(self, jobs: Sequence[Job], saved: Mapping[str, str]) -> RestartStep:
        job = jobs[0]
        try:
            first = await self.first_attempt(job)
        except UnreachableError:
            if not job.queued:
                raise
            first = job
        file = await scripts.on_disk(self._commands, first)
        copy = await scripts.as_submitted(
            self._commands, job, saved.get(job.batch) or saved.get(first.batch)
        )
        line = _command_line(first, copy)
        if file:
            line = submitline.readings(line, first.workdir or "").get(file.path, line)
        script = (
            copy or scripts.from_wrap(line) or (file and scripts.from_file(file, first.submitted))
        )
        if not script:
            return _refuse(jobs, f"{scripts.why_gone(first)}. Submit it again with sbatch.")

        workdir = job.workdir or "."
        again = Resubmission(line=line, script=script.text, folder=workdir)
        unset = doubts.unset_variables(again, ())
        if unset:
            unset = doubts.unset_variables(again, await self._environment())
        unsure = list(doubts.doubts(again, job, unset, file is not None))
        caveats = list(doubts.caveats(again, job, unset))
        if file and not copy and line.wrapped is None:
            unsure += _doubts_about_file(again, job, file, script)
        elif file and not job.tag and file.text.strip() != script.text.strip():
            caveats.append(_runs_old_script(file))

        text = rewrite.without_spent_directives(script.text)
        if "_" in job.id and (spans := parse_spans(again.chosen.get("array") or "")):
            text = rewrite.with_variables(text, rewrite.array_shape(spans))
        folder = submitline.submit_folder(again.chosen.get("chdir"), workdir) or workdir
        doubt = "; ".join(unsure)
        return RestartStep(
            jobs=tuple(jobs),
            method=f"resubmit {script.source.partition(scripts.CHANGED)[0]}",
            caveats=tuple(caveats),
            doubt=f"{doubt[0].upper()}{doubt[1:]}." if doubt else None,
            overwrites_logs=again.overwrites_logs(job),
            recipe=replace(again, script=text, folder=folder),
        )

    async def _environment(self) -> list[str]:
        done = await self._commands.shell.run("awk 'BEGIN { for (name in ENVIRON) print name }'")
        return done.text.split()


def _submissions(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    """As a rule one; more where the tasks are too scattered to name in one --array."""
    if len(jobs) == 1 or len(array_of(jobs)) <= LONGEST_ARRAY_VALUE:
        return [jobs]
    half = len(jobs) // 2
    return _submissions(jobs[:half]) + _submissions(jobs[half:])


def _refusal(job: Job) -> str | None:
    if is_interactive(job):
        return "It is an interactive job, so there is no script to run again."
    if id_of(job).component is not None:
        return "jobdash does not restart heterogeneous jobs. Submit it again with sbatch."
    return None


def _refuse(jobs: Sequence[Job], refusal: str) -> RestartStep:
    return RestartStep(jobs=tuple(jobs), method="none", refusal=refusal)


def _can_requeue(job: Job) -> bool:
    if job.state is State.HELD:
        return True
    allowed = job.details.get("requeue") == "1"
    return job.queued and allowed and not job.spans and not was_refused(job)


def _runs_old_script(file: ScriptFile) -> str:
    return f"{file.path} has changed since. This runs it as it was; use sbatch for the new one."


def _command_line(first: Job, copy: Script | None) -> submitline.SubmitLine:
    if line := first.details.get("line"):
        return submitline.parse(line, first.name, first.workdir or "", copy and copy.text)
    # Without accounting, all that is known is what the queue showed.
    shown = submitline.command_of(first)
    counts = {"ntasks": first.details.get("tasks"), "nodes": first.details.get("nodes")}
    options = [(name, count) for name, count in counts.items() if count not in (None, "1")]
    return replace(
        shown, options=tuple(options), unsure="the options and arguments that sbatch was given"
    )


def _doubts_about_file(
    again: Resubmission, job: Job, file: ScriptFile, script: Script
) -> Iterator[str]:
    if not script.exact:
        yield f"{file.path} has changed since the job was submitted, and would run as it is now"
    if not (again.line.script or "").startswith("/") and not doubts.knows_submit_folder(again, job):
        yield f"where sbatch was run is not known, so {file.path} may be another script"
