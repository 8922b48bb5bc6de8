"""Running HTCondor jobs again: release a held job, resubmit an ended one, or resume a DAG."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from jobdash.errors import UsageError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State
from jobdash.model.resources import Resources
from jobdash.model.tag import Tag
from jobdash.model.words import never_ran
from jobdash.remote.files import LARGEST_SCRIPT, ScriptFile, read_files
from jobdash.schedulers.htcondor import condor_submit, rebuild
from jobdash.schedulers.htcondor.ads import Ad
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.htcondor.condor_submit import literal, words
from jobdash.schedulers.htcondor.control import HTCondorControl, edits, unsupported
from jobdash.schedulers.htcondor.dag_nodes import first_dagman, in_dag, manages_dag
from jobdash.schedulers.htcondor.dag_submit import batch_id_line
from jobdash.schedulers.htcondor.parse import dag_file, submit_file_paths
from jobdash.schedulers.htcondor.queue import HTCondorQueue
from jobdash.schedulers.restart import AS_IT_WAS, Amendment, Restarter, RestartStep
from jobdash.schedulers.submission import at_most_once
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "restart.sh")
_VANILLA = 5
_BY_HAND = "Submit it again with condor_submit."
_refused = RestartStep.refused

_Settings = dict[str, str]
"""One job's submit file lines, as in `{"executable": "fit.sh"}`."""


class HTCondorRestarter(Restarter):
    """Plans and runs restarts of HTCondor jobs."""

    def __init__(self, commands: HTCondorCommands, queue: HTCondorQueue) -> None:
        self._commands = commands
        self._queue = queue

    async def plan_steps(
        self, jobs: Sequence[Job], saved: Mapping[str, str], amendment: Amendment = AS_IT_WAS
    ) -> list[RestartStep]:
        if objection := unsupported(amendment.resources):
            return [_refused(jobs, f"{objection}.")]
        if amendment.is_rerun and any(map(in_dag, jobs)):
            return [_refused(jobs, "It belongs to a DAG. Submit the DAG's file again.")]
        if amendment.is_rerun:
            return await self._plan_rebuild(jobs, amendment)
        steps = []
        if held := [job for job in jobs if job.state is State.HELD]:
            steps.append(self._plan_release(held, amendment))
        if live := [job for job in jobs if job.active and job.state is not State.HELD]:
            steps.append(_refused(live, "It has not ended. Cancel it first."))
        if nodes := [job for job in jobs if not job.active and in_dag(job)]:
            steps.append(await self._plan_resume(nodes, amendment))
        if plain := [job for job in jobs if not job.active and not in_dag(job)]:
            steps += await self._plan_rebuild(plain, amendment)
        return steps

    def _plan_release(self, jobs: Sequence[Job], amendment: Amendment) -> RestartStep:
        if amendment.env or amendment.resources.avoid:
            why = "A job in the queue keeps its variables and machines. Cancel it, then restart it."
            return _refused(jobs, why)
        by_policy = any(job.cause is Cause.TIMEOUT and not job.time_limit_seconds for job in jobs)
        caveat = "A hold policy sets its time limit, and a new time does not change that policy."
        return RestartStep(
            jobs=tuple(jobs),
            method="release",
            action=self._release,
            amendment=amendment,
            caveats=(caveat,) if by_policy else (),
        )

    async def _release(self, step: RestartStep, shell: Shell, tag: Tag) -> list[Outcome]:
        """Apply the new resources to held jobs, and release each job unless its edit failed."""
        control = HTCondorControl(self._commands.using(shell))
        jobs, resources = list(step.jobs), step.amendment.resources
        failed = []
        if edits(resources, Ad()):
            edited = await control.edit(jobs, resources)
            failed = [outcome for outcome in edited if outcome.result is not Result.DONE]
            jobs = [outcome.job for outcome in edited if outcome.result is Result.DONE]
        return failed + [
            replace(each, new_id=each.job.id) if each.result is Result.DONE else each
            for each in await control.act(Action.RELEASE, jobs)
        ]

    async def _plan_rebuild(self, jobs: Sequence[Job], amendment: Amendment) -> list[RestartStep]:
        """Plan to resubmit the jobs from their ClassAds.

        Jobs with the same executable and the same warnings share one submission.
        """
        ads = await self._queue.ads(jobs)
        had = {rebuild.arguments(ad) for ad in ads.values()}
        if amendment.arguments is not None and len(had) > 1:
            return [_refused(jobs, "Each has arguments of its own. Name the one to run again.")]
        arguments: tuple[str, ...] = ()
        if amendment.is_rerun and len(had) == 1:
            arguments = had.pop() if amendment.arguments is None else amendment.arguments
        sizes = {ad.text("Cmd"): 0 for ad in ads.values()}
        sizes |= {path: LARGEST_SCRIPT for ad in ads.values() for path in submit_file_paths(ad)}
        files = await read_files(self._commands.shell, sizes, "surrogateescape")
        custom = {path: rebuild.custom_names(file.text) for path, file in files.items()}
        settings: dict[str, _Settings] = {}
        method = "resubmit from HTCondor's history"
        if amendment.is_rerun:
            method = "submit what HTCondor has on record of it"

        def plan_one(job: Job) -> RestartStep:
            ad = ads.get(job.id, Ad())
            if why := _why_not_rebuilt(job, ad, files):
                return _refused([job], f"{why}. {_BY_HAND}")
            names = next((custom[path] for path in submit_file_paths(ad) if path in custom), ())
            try:
                as_it_was = rebuild.settings(ad, names, amendment.env)
                settings[job.id] = _amended(as_it_was, job, amendment)
            except UsageError:
                return _refused([job], f"A submit file cannot hold one of its values. {_BY_HAND}")
            step = RestartStep(
                jobs=(job,),
                method=method,
                action=partial(self._resubmit, ads, settings),
                amendment=amendment,
                caveats=_caveats(ad, files, amendment),
                command=shlex.join([ad.text("Cmd"), *arguments]) if amendment.is_rerun else "",
                arguments=arguments,
            )
            return _with_doubts(step, ad, files.get(ad.text("Cmd")))

        def kind(step: RestartStep) -> object:
            executable = ads.get(step.jobs[0].id, Ad()).text("Cmd")
            return step.refusal, step.doubt, step.caveats, executable

        groups = group_by(map(plan_one, jobs), kind).values()
        return [alike[0].with_jobs([step.jobs[0] for step in alike]) for alike in groups]

    async def _resubmit(
        self,
        ads: Mapping[str, Ad],
        settings: Mapping[str, _Settings],
        step: RestartStep,
        shell: Shell,
        tag: Tag,
    ) -> list[Outcome]:
        """Submit the jobs as one new HTCondor cluster. `ads` and `settings` are by old job id."""
        keeps_index = tag.replaces or tag.run
        lines = []
        for job in step.jobs:
            changes = edits(step.amendment.resources, ads[job.id])
            index = {"MY.JobdashIndex": str(job.index or 0)} if keeps_index else {}
            lines.append(rebuild.with_values(settings[job.id], changes) | index)
        folder = ads[step.jobs[0].id].text("Iwd")
        batch = await self._submit_once(rebuild.describe(lines), folder, step, shell, tag)
        if not keeps_index and len(step.jobs) > 1:
            return [Outcome(job, Result.DONE, new_id=batch) for job in step.jobs]
        return [Outcome(job, Result.DONE, new_id=f"{batch}.{n}") for n, job in enumerate(step.jobs)]

    async def _plan_resume(self, jobs: Sequence[Job], amendment: Amendment) -> RestartStep:
        """Plan to submit the DAG of these nodes again. It goes on from its rescue file."""
        if amendment.env or amendment.resources != Resources():
            why = "A DAG's nodes take their settings from their submit files. Edit those."
            return _refused(jobs, why)
        family = first_dagman(jobs[0])
        members = await self._queue.lookup([family])
        managers = [job for job in members if manages_dag(job) and "parent" not in job.extra]
        last = max(managers, key=lambda job: int(job.batch), default=None)
        if last is None or last.workdir is None or last.event_log is None:
            return _refused(jobs, "HTCondor has forgotten its DAG. Run condor_submit_dag again.")
        if last.active:
            return _refused(jobs, "Its DAG is still running. Restart it once that has ended.")
        dag, shell = dag_file(last.event_log, "") or "", self._commands.shell
        path = f"{dag}.condor.sub"
        submit_file = (await read_files(shell, {path: LARGEST_SCRIPT}, "surrogateescape")).get(path)
        if submit_file is None:
            return _refused(jobs, f"{path} is gone. Run condor_submit_dag again.")
        said = (await shell.run(_SCRIPT.call("dag_state", dag), reads=[dag])).text.split()
        writers = {word for word in said if word.startswith("condor_")}
        if "locked" in said or writers - {f"condor_scheduniv_exec.{last.id}"}:
            return _refused(jobs, f"{dag} has been submitted again since. Look at that run.")
        # A FINAL node that succeeds makes DAGMan succeed, but that leaves a rescue file.
        if last.state is State.COMPLETED and "unfinished" not in said:
            return _refused(jobs, "Its DAG succeeded in spite of it, so there is no rescue file.")
        doubt = None
        if "rescue" not in said and any(job.state is State.COMPLETED for job in members):
            doubt = "The rescue file is gone, so the nodes that succeeded would run again too."
        elif re.search(r"-AutoRescue 0|-DoRescueFrom [1-9]", submit_file.text):
            doubt = "The DAG was told to ignore its latest rescue file, so more nodes may run."
        others = [job for job in members if job.batch == last.batch]
        left = 0 if any(map(never_ran, jobs)) else sum(j.count for j in others if never_ran(j))
        also = f", also the {left:,} that never ran" if left else ""
        caveat = (
            f"Every node that has not succeeded runs{also}, as the DAG's files describe it now."
        )
        # With -force, each sub-DAG would start over.
        text = re.sub(r"(?im)^(arguments\b.*) -force\b", r"\1", submit_file.text)
        text = f"batch_name = {literal(last.name)}+{family}\n{text}"
        return RestartStep(
            # Only DAGMan's own record shows at once that another restart has come first.
            jobs=(*jobs, *(() if any(job.id == last.id for job in jobs) else (last,))),
            method="resume the DAG from its rescue file",
            action=partial(self._resume, text, last.workdir),
            amendment=amendment,
            caveats=(caveat,),
            doubt=doubt,
        )

    async def _resume(
        self, description: str, folder: str, step: RestartStep, shell: Shell, tag: Tag
    ) -> list[Outcome]:
        lineage = batch_id_line(first_dagman(step.jobs[0]), tag)
        batch = await self._submit_once(f"{lineage}\n{description}", folder, step, shell, tag)
        return [Outcome(job, Result.DONE, new_id=batch) for job in step.jobs]

    async def _submit_once(
        self, description: str, folder: str, step: RestartStep, shell: Shell, tag: Tag
    ) -> str:
        """Run condor_submit, unless jobs marked with `tag` exist already. Return the ClusterId."""
        commands = self._commands.using(shell)
        since = max(job.ended or job.submitted or 0 for job in step.jobs)
        tagged = f"{condor_submit.tag_line(tag)}\n{description}"
        send = partial(condor_submit.submit, commands, tagged, folder)
        find = partial(condor_submit.find, commands, tag, since)
        return (await find() or await at_most_once(send, find))[0]


def _why_not_rebuilt(job: Job, ad: Ad, files: Mapping[str, ScriptFile]) -> str | None:
    if job.spans:
        return "It was removed before HTCondor made it"
    if not ad.text("Iwd"):
        return "HTCondor's history no longer has it"
    if ad.get("JobUniverse") != _VANILLA:
        return "Only jobs of the vanilla universe can be rebuilt"
    if "SUBMIT_Iwd" in ad:
        return "Its files were spooled, and are gone"
    if ad.get("TransferExecutable") is not False and ad.text("Cmd") not in files:
        return f"Its executable {ad.text('Cmd')} is gone"
    return None


def _amended(settings: _Settings, job: Job, amendment: Amendment) -> _Settings:
    """Apply new arguments and machines to avoid to the submit lines. Give a rerun new log names."""
    if amendment.arguments is not None:
        settings["arguments"] = words(amendment.arguments)
    if machines := amendment.resources.avoid:
        old = settings.get("MY.Requirements", "true")
        settings["MY.Requirements"] = f"({old}) && {rebuild.not_on(machines)}"
    return rebuild.with_own_logs(settings, job.batch) if amendment.is_rerun else settings


def _caveats(ad: Ad, files: Mapping[str, ScriptFile], amendment: Amendment) -> tuple[str, ...]:
    """Return notes for the user on how the resubmitted job will differ from the old one."""
    caveats = ["It reads its input files as they are now."]
    if amendment.env:
        caveats.append(
            "HTCondor shows a job's variables to other users, so pass no secret this way."
        )
    if amendment.is_rerun:
        caveats.append("It has a log of its own, but works in the same folder.")
    if "JobdashTag" not in ad and not any(path in files for path in submit_file_paths(ad)):
        caveats.append("Its submit file is gone, so only well-known +attributes are kept.")
    return tuple(caveats)


def _with_doubts(step: RestartStep, ad: Ad, executable: ScriptFile | None) -> RestartStep:
    """Add to the step the reasons why the resubmitted job may not do the same work as before."""
    if "Environment" not in ad and "Env" not in ad:
        why = "This site's history leaves out the environment, so the job would run without it."
        step = step.with_doubt(why)
    if executable and executable.changed > (step.jobs[0].submitted or 0) + 1:
        why = f"{executable.path} has changed since the job was submitted."
        return replace(step.with_doubt(why), edited=step)
    return step
