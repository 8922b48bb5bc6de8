"""Running Slurm jobs again: by a requeue where possible, else by a new sbatch call.

A requeue keeps everything, but works only while the controller has the job, and only with some
changes. Otherwise the job is submitted again: from a copy of its script if there is one, else from
its file. `original.py` finds out how it was submitted, and `resubmission.py` runs sbatch.

A copy comes from Slurm, or from `saved`: the scripts, by job or array id, that the poller
(`cluster/poller.py`) saves when it sees a job fail, as the controller forgets them in minutes.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from jobdash.errors import JobdashError, OutcomeUnknownError
from jobdash.model.actions import Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.model.tag import Tag
from jobdash.schedulers.parts import Script
from jobdash.schedulers.restart import AS_IT_WAS, Amendment, Restarter, RestartStep
from jobdash.schedulers.slurm import control, request, scripts, submit_line
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.schedulers.slurm.ids import LONGEST_ARRAY_VALUE, array_value, id_of
from jobdash.schedulers.slurm.queue import SlurmQueue
from jobdash.schedulers.slurm.restart import dependants, resubmission, variables
from jobdash.schedulers.slurm.restart.original import (
    Original,
    OriginalReader,
    SiteDefaults,
    show_site,
    site_defaults,
)
from jobdash.schedulers.slurm.restart.resubmission import Resubmission
from jobdash.schedulers.slurm.restart.script_text import normalized, plain_command
from jobdash.schedulers.slurm.states import was_refused
from jobdash.schedulers.slurm.submit_line import is_interactive
from jobdash.together import merged
from jobdash.transport.shell import Shell

_RUNS_OLD_SCRIPT = "The script's file has changed since; this runs the script as it was submitted."
_JUST_FORGOTTEN = "Slurm has just forgotten it, so it cannot be requeued. Restart it again."
_CLEAN_UP_SECONDS = 4


class SlurmRestarter(Restarter):
    """Plans restarts of Slurm jobs. A step's action is `_requeue` or `_resubmit`."""

    def __init__(self, commands: SlurmCommands, queue: SlurmQueue) -> None:
        self._commands = commands
        self._queue = queue
        self._sites: dict[str | None, SiteDefaults] = {}

    async def plan_steps(
        self,
        jobs: Sequence[Job],
        saved: Mapping[str, str],
        amendment: Amendment = AS_IT_WAS,
        *,
        requeue: bool = True,
    ) -> list[RestartStep]:
        steps = []
        groups = [jobs] if amendment.is_rerun else _alike(jobs)
        for alike in groups:
            job = alike[0]
            if refusal := _refusal(job):
                step = RestartStep.refused(alike, refusal)
            elif requeue and _can_requeue(job) and not amendment.is_rerun:
                step = await self._plan_requeue(job, saved, amendment)
            else:
                reader = OriginalReader(self._commands, job, saved)
                original = await reader.read(self._queue.accounting, await self._site(job))
                step = self._plan_resubmission(original, amendment)
            steps += [step.with_jobs(part) for part in _submissions(alike)]
        return steps

    async def repoint(self, shell: Shell, restarted: Sequence[Job]) -> str:
        return await dependants.repoint(self._commands.using(shell), restarted)

    async def _site(self, job: Job) -> SiteDefaults:
        if job.partition not in self._sites:
            await merged(self._read_sites, [job.partition])
        return self._sites[job.partition]

    async def _read_sites(self, partitions: list[str | None]) -> None:
        shown = await show_site(self._commands)
        self._sites |= {name: site_defaults(shown, name) for name in set(partitions)}

    async def _plan_requeue(
        self, job: Job, saved: Mapping[str, str], amendment: Amendment
    ) -> RestartStep:
        """Plan a requeue, or a resubmission if a requeue cannot make the change."""
        resources, action = amendment.resources, partial(self._requeue, saved)
        step = RestartStep(jobs=(job,), method="requeue", action=action, amendment=amendment)
        by_batch = await control.shown_requests(
            self._commands, [job], resources, always=bool(job.gpus)
        )
        shown = by_batch.get(job.batch, {})
        obstacle = control.obstacle(shown, resources)
        if job.state is State.HELD:
            if amendment.env:
                obstacle = "Slurm cannot change the variables of a job that it has queued"
            if obstacle:
                return RestartStep.refused([job], f"{obstacle}. Cancel it, then restart it.")
            return replace(step, method="release")
        # After a requeue, Slurm forgets how many tasks --ntasks-per-gpu had come to.
        must_resubmit = obstacle or amendment.env or "NtasksPerTRES" in shown
        may_resubmit = must_resubmit or job.tag or amendment.outgrown or resources.gpus is not None
        reader = OriginalReader(self._commands, job, saved)
        if not (may_resubmit or await reader.script_may_differ()):
            return step
        original = await reader.read(self._queue.accounting, await self._site(job))
        resubmit_step = self._plan_resubmission(original, amendment)
        if resources.gpus is not None and not resubmit_step.refusal:
            # Each of these options leaves a variable in the job, and srun would use the old count.
            script = original.text or (original.on_disk.file.text if original.on_disk else "")
            if original.options(script).keys() & request.GPU_OPTIONS:
                return resubmit_step
        if must_resubmit or (amendment.outgrown and resubmit_step.repartitions):
            return resubmit_step
        if resubmit_step.edited:
            return replace(step, caveats=(_RUNS_OLD_SCRIPT,), edited=resubmit_step.edited)
        return step

    def _plan_resubmission(self, original: Original, amendment: Amendment) -> RestartStep:
        """Plan an sbatch call, with the script as it was submitted if a copy of that exists.

        If the script's file has been edited since, the step's `edited` variant submits the file.
        """
        copy, found = original.copy, original.on_disk
        if not found:
            if script := copy or scripts.from_wrap(original.line):
                return self._step(original, script, amendment)
            why = f"{scripts.why_gone(original.first)}. Submit it again with sbatch."
            return RestartStep.refused([original.job], why)
        file = found.file
        if copy and normalized(copy.text) == normalized(file.text):
            return self._step(original, replace(copy, text=file.text), amendment)
        current = Script(file.text, f"the file {file.path}")
        edited = self._step(original, current, amendment, found.doubt)
        if copy:
            step = self._step(original, copy, amendment)
            step = replace(step, caveats=(*step.caveats, _RUNS_OLD_SCRIPT))
            if original.copy_is_older:
                step = _with_doubts(step, "the last attempt may have run the edited script")
        elif scripts.from_file(file, original.first.submitted).exact:
            return edited
        else:
            step = self._step(replace(original, text=file.text), current, amendment, found.doubt)
            step = _with_doubts(step, f"{file.path} has changed since the job was submitted")
        return replace(step, edited=edited)

    def _step(
        self, original: Original, script: Script, amendment: Amendment, doubt: str | None = None
    ) -> RestartStep:
        """Return the step that submits this script, with warnings about what may differ."""
        job, line, text = original.job, original.line, script.text
        stored, found, arguments = original.environment, original.on_disk, amendment.arguments
        words = None if line.wrapped is None else plain_command(line.wrapped)
        if arguments is not None and line.wrapped is None:
            line = replace(line, arguments=arguments)
        elif arguments is not None and words:
            line = replace(line, wrapped=shlex.join([words[0], *arguments]))
            text = f"{submit_line.WRAP_HEADER}{line.wrapped}\n"
        elif arguments is not None:
            why = "It ran shell code, by --wrap, which has no arguments to replace. Use sbatch."
            return RestartStep.refused([job], why)
        asked = original.options(text)
        if amendment.env and "export-file" in asked:
            why = "It takes its variables from a file, by --export-file. Change them there."
            return RestartStep.refused([job], why)
        if amendment.env and (export := asked.get("export")):
            asked["export"] = resubmission.exporting(export, amendment.env)
        known = bool(stored and stored.is_whole)
        login = variables.settle(original.login_variables, asked, job, known=known)
        asked = request.merged({**asked, **login.pinned}, variables.options_in(amendment.env))
        folder = (
            (stored and stored.submit_folder)
            or (found and found.folder)
            or submit_line.submit_folder(asked.get("chdir"), job.workdir or ".")
        )
        submission = Resubmission(
            line=line,
            script=text,
            asked=asked,
            folder=folder,
            path=found.file.path if found else None,
            variables={**(stored.variables if stored else {}), **amendment.env},
            login_variables=None if stored else original.login_variables.keys(),
            login=login,
            umask=stored.umask if stored else None,
            has_new_arguments=arguments is not None,
            is_rerun=amendment.is_rerun,
        )
        caveats = list(resubmission.caveats(submission, job))
        repartitions = not (asked.get("partition") or amendment.resources.partition)
        if repartitions and original.site.is_default_partition is False:
            caveats.append(
                f"It ran in {job.partition}, which its request does not name, so Slurm chooses "
                f"again. `--partition {job.partition}` keeps it there."
            )
        step = RestartStep(
            jobs=(job,),
            method=f"{'submit' if amendment.is_rerun else 'resubmit'} {script.source}",
            action=partial(self._resubmit, submission),
            amendment=amendment,
            caveats=tuple(caveats),
            overwrites_logs=submission.overwrites_logs(job),
            repartitions=repartitions,
            command=submission.shown() if amendment.is_rerun else "",
            arguments=(arguments or tuple(words[1:])) if words else line.arguments,
        )
        return _with_doubts(step, doubt, *resubmission.doubts(submission, job))

    async def _resubmit(
        self, submission: Resubmission, step: RestartStep, shell: Shell, tag: Tag
    ) -> list[Outcome]:
        self._queue.controller.note_change(step.jobs)
        commands = self._commands.using(shell)
        return await submission.submit(commands, step.jobs, step.amendment.resources, tag)

    async def _requeue(
        self, saved: Mapping[str, str], step: RestartStep, shell: Shell, tag: Tag
    ) -> list[Outcome]:
        """Requeue the jobs, or release them if they are held.

        A job that the controller has forgotten since the plan was made is resubmitted instead.
        """
        self._queue.controller.note_change(step.jobs)
        commands, resources = self._commands.using(shell), step.amendment.resources
        outcomes = []
        shown = await control.shown_requests(commands, step.jobs, resources)
        for settings, jobs in control.by_settings(step.jobs, resources, shown).items():
            # Without a start time, a requeued job sits out two minutes. It does need a few seconds:
            # a node turns away a job whose last attempt it has only just cleaned up.
            just_ended = any((job.ended or 0) > shell.now() - _CLEAN_UP_SECONDS for job in jobs)
            start = f"now+{_CLEAN_UP_SECONDS}" if just_ended else "now"
            outcomes += await control.requeue(commands, jobs, [*settings, f"StartTime={start}"])
        resubmitted = []
        if forgotten := [each.job for each in outcomes if each.result is Result.SKIPPED]:
            resubmitted = await self._resubmit_instead(step.with_jobs(forgotten), saved, shell, tag)
        requeued = [each for each in outcomes if each.result is not Result.SKIPPED]
        return requeued + resubmitted

    async def _resubmit_instead(
        self, planned: RestartStep, saved: Mapping[str, str], shell: Shell, tag: Tag
    ) -> list[Outcome]:
        """Resubmit jobs that Slurm forgot before their planned requeue.

        Errors become outcomes, since raising would lose the outcomes of the jobs already requeued.
        """
        try:
            amendment = Amendment(resources=planned.amendment.resources)
            step, *more = await self.plan_steps(planned.jobs, saved, amendment, requeue=False)
            # A tag can mark only one submission, and the user has not confirmed any new warning.
            if more or step.doubt or step.refusal:
                return planned.outcomes(Result.REFUSED, _JUST_FORGOTTEN)
            outcomes = await step.run(shell, tag)
        except OutcomeUnknownError as error:
            return planned.outcomes(Result.UNKNOWN, str(error))
        except JobdashError as error:
            return planned.outcomes(Result.REFUSED, str(error))
        warning = " ".join(["Slurm had just forgotten it.", *step.caveats])
        return [replace(each, message=warning) for each in outcomes] if step.caveats else outcomes


def _alike(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    """Group the jobs that can restart together: those of one sbatch call with the same request."""

    def kind(job: Job) -> object:
        had = job.memory_bytes, job.time_limit_seconds, job.cpus, job.partition, job.node_count
        return job.batch, _can_requeue(job), job.state is State.HELD, had, job.gpus, job.qos

    in_order = sorted(jobs, key=lambda job: min(id_of(job).tasks, default=0))
    return list(group_by(in_order, kind).values())


def _submissions(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    """Split the jobs if their tasks are too scattered to name in one --array."""
    tasks = (task for job in jobs for task in id_of(job).tasks)
    if len(jobs) == 1 or len(array_value(tasks)) <= LONGEST_ARRAY_VALUE:
        return [jobs]
    half = len(jobs) // 2
    return _submissions(jobs[:half]) + _submissions(jobs[half:])


def _refusal(job: Job) -> str | None:
    if is_interactive(job):
        return "It is an interactive job, so there is no script to run again."
    if id_of(job).component is not None:
        return "jobdash does not restart heterogeneous jobs. Submit it again with sbatch."
    return None


def _can_requeue(job: Job) -> bool:
    """Tell whether the job can restart under its own id, and so needs no new sbatch call.

    The controller must still list the job (`queued`), even if it has ended, and the job must allow
    requeues. A record for a range of tasks, like `12_[3-9]`, does not qualify, nor does one for a
    submission that sbatch refused. A held job always does, as it only has to be released.
    """
    if job.state is State.HELD:
        return True
    allowed = job.extra.get("requeue") == "1"
    return job.queued and allowed and not job.spans and not was_refused(job)


def _with_doubts(step: RestartStep, *doubts: str | None) -> RestartStep:
    """Add to the step the reasons why the new job may not repeat the old one's work.

    Each is made a sentence. A step that is refused anyway is returned unchanged.
    """
    for doubt in doubts:
        if doubt and not step.refusal:
            step = step.with_doubt(f"{doubt[0].upper()}{doubt[1:]}.")
    return step
