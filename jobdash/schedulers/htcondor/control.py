"""Cancels, holds, releases and edits queued jobs, and turns on their mail."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from shlex import join

from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.model.resources import Resources
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import gpus, ranges
from jobdash.schedulers.htcondor.ads import ID_ATTRIBUTES, Ad, parse_ads
from jobdash.schedulers.htcondor.commands import HTCondorCommands, exactly, in_clusters, in_portions
from jobdash.schedulers.htcondor.details import rescue_commands
from jobdash.schedulers.htcondor.parse import TIME_LIMITS
from jobdash.schedulers.parts import Control, Mailer

# Each action's program, and the jobs that it would affect if it were given their whole cluster.
_ACTIONS = {
    Action.CANCEL: ("condor_rm", "JobStatus != 3 && JobStatus != 4"),
    Action.HOLD: ("condor_hold", "JobStatus != 3 && JobStatus != 4 && JobStatus != 5"),
    Action.RELEASE: ("condor_release", "JobStatus == 5"),
}
_EDITABLE = "(JobStatus == 1 || JobStatus == 5)"
_RESCUED_LOGS = 20
_SUBJECT = re.compile(r"\b(?:[Jj]ob (\d+\.\d+)|cluster (\d+))\b")
_ACCEPTED = re.compile(r"(\d|have been) (marked for removal|held|released)$|already marked for")
_NOTHING_TO_DO = re.compile(r"not found|already|not held|Couldn't find")
_NOT_MADE = "it does not exist yet, and HTCondor reaches such jobs only with their whole group"
_FACTORY_ATTRIBUTES = (
    *("ClusterId", "TotalSubmitProcs"),
    *("JobMaterializeLimit", "JobMaterializeNextProcId", "JobMaterializePaused"),
)
_NO_FACTORY = (
    "HTCondor can limit only the jobs that it has yet to make, and it has made them all. "
    "Hold some of them, or submit with --max-running or max_materialize"
)
# The value of `notification = Always`. `Complete` would leave out holds, and `Error` success.
_ALWAYS = 1
_MAIL_ATTRIBUTES = (*ID_ATTRIBUTES, "JobNotification", "NotifyUser")


def parse_answers(text: str) -> dict[str, tuple[Result, str]]:
    """Parse the output of condor_rm, _hold or _release into (result, message) by job or cluster.

    The exit status is no help: it says only whether the command worked for any of them.
    """
    answers = {}
    for line in map(str.strip, text.splitlines()):
        if subject := _SUBJECT.search(line):
            failure = (Result.SKIPPED if _NOTHING_TO_DO.search(line) else Result.REFUSED, line)
            id = subject[1] or subject[2]
            answers[id] = (Result.DONE, "") if _ACCEPTED.search(line) else failure
    return answers


def edits(resources: Resources, ad: Ad) -> dict[str, int | str]:
    """Return the attributes to set on a job to give it these resources.

    No value is raw user text, because condor_qedit would take that as a ClassAd expression.
    """
    limits = [name for name in TIME_LIMITS if name in ad or name in TIME_LIMITS[:2]]
    wanted = {
        "RequestMemory": resources.memory_bytes and math.ceil(resources.memory_bytes / MIB),
        "RequestCpus": resources.cpus,
        "RequestGPUs": resources.gpus,
    } | dict.fromkeys(limits, resources.time_limit_seconds)
    model = gpus.edits(resources.gpu_model, ad) if resources.gpu_model else {}
    return {name: value for name, value in (wanted | model).items() if value is not None}


def _is_edited(ad: Ad, resources: Resources) -> bool:
    """Whether the job's ad shows that it now asks for these resources."""
    numbers = edits(replace(resources, gpu_model=None), ad)
    model = resources.gpu_model and gpus.requirement(resources.gpu_model)
    return numbers.items() <= ad.items() and (
        not model or model == gpus.requirement(gpus.asked_model(ad) or "")
    )


def unsupported(resources: Resources) -> str | None:
    """Return why HTCondor cannot provide these resources, or None if it can."""
    if "[" in (resources.avoid or ""):
        return "HTCondor has no ranges of machines. Name each, as in e07,e08"
    if resources.partition:
        return "HTCondor has no partitions"
    return "HTCondor has no QOS" if resources.qos else None


class HTCondorControl(Control):
    """Changes jobs, and reports the outcome for each one."""

    def __init__(self, commands: HTCondorCommands) -> None:
        self._commands = commands

    async def act(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        program, affected = _ACTIONS[action]
        whole = await self._whole_factories(jobs, affected)
        ids = {job.id for job in jobs}
        targets = {job.id: _target(job, whole, ids) for job in jobs}
        rescues = [command for job in jobs for command in rescue_commands(job)][:_RESCUED_LOGS]
        if rescues and action is not Action.RELEASE:
            script = "".join(f"{{ {command}; }} &\n" for command in rescues) + "wait"
            await self._commands.run(script, count=len(rescues))
        # DAGMan goes first, so that it does not take its nodes' removal for their failure.
        ordered = (targets[job.id] for job in sorted(jobs, key=lambda job: job.count > 0))
        answers: dict[str, tuple[Result, str]] = {}
        for portion in in_portions(list(dict.fromkeys(filter(None, ordered)))):
            done = await self._commands.run(join([program, *portion]), changes=True)
            said = parse_answers(f"{done.text}\n{done.stderr}")
            if not said and not answers:
                raise self._commands.failure(program, done)
            unanswered = (Result.UNKNOWN, self._commands.complaint(done))
            answers |= dict.fromkeys(portion, unanswered) | said
        refusal = (Result.REFUSED, _NOT_MADE)
        return [Outcome(job, *answers.get(targets[job.id] or "", refusal)) for job in jobs]

    async def edit(self, jobs: Sequence[Job], resources: Resources) -> list[Outcome]:
        if objection := unsupported(resources):
            return [Outcome(job, Result.REFUSED, objection) for job in jobs]
        outcomes = {job.id: Outcome(job, Result.REFUSED, _NOT_MADE) for job in jobs}
        by_id = {job.id: job for job in jobs if not _is_unmade(job)}
        for ids in in_portions(list(by_id)):
            outcomes |= await self._edit([by_id[id] for id in ids], resources)
        for batch in await self._whole_factories(jobs, _EDITABLE):
            ads = parse_ads(await self._commands.queue(in_clusters([batch]), (), "-factory"))
            failure = await self._set([batch], edits(resources, ads[0] if ads else Ad()))
            for job in jobs:
                if job.batch == batch and _is_unmade(job):
                    outcomes[job.id] = Outcome(
                        job, Result.REFUSED if failure else Result.DONE, failure
                    )
        return list(outcomes.values())

    async def set_max_running(self, jobs: Sequence[Job], most: int) -> list[Outcome]:
        batch = jobs[0].batch
        before = await self._factory(batch)
        total = before.number("TotalSubmitProcs") or 0
        if (before.number("JobMaterializeNextProcId") or 0) >= total:
            return [Outcome(job, Result.REFUSED, _NO_FACTORY) for job in jobs]
        limit = most or total
        script = f"condor_qedit {batch} JobMaterializeLimit={limit}"
        is_raised = limit > (before.number("JobMaterializeLimit") or 0)
        if is_raised and not before.get("JobMaterializePaused"):
            # A factory looks at its limit again only when a job ends, or when it is released. The
            # constraint matches the factory's own ad, and none of its jobs.
            factory = join(["-constraint", f"ClusterId == {batch} && ProcId =?= undefined"])
            script += f" && if condor_hold {factory}; then condor_release {factory}; fi"
        done = await self._commands.run(script, changes=True)
        if not done.ok:
            return [Outcome(job, Result.REFUSED, self._commands.complaint(done)) for job in jobs]
        # A factory that has made its last job may be gone.
        if (await self._factory(batch)).get("JobMaterializeLimit", limit) != limit:
            doubt = "HTCondor accepted it but does not show it"
            return [Outcome(job, Result.UNKNOWN, doubt) for job in jobs]
        made = sum(job.state is State.PENDING and not _is_unmade(job) for job in jobs)
        running = sum(job.state is State.RUNNING for job in jobs)
        is_over = made and made + running > limit
        caveat = f"HTCondor has made {made:,} more already, which may start" if is_over else ""
        return [Outcome(job, Result.DONE, caveat) for job in jobs]

    async def _factory(self, batch: str) -> Ad:
        """Return the ad of a lazily materialized cluster; an empty one for any other cluster."""
        listed = await self._commands.queue(in_clusters([batch]), _FACTORY_ATTRIBUTES, "-factory")
        return next(iter(parse_ads(listed)), Ad())

    async def _edit(self, jobs: Sequence[Job], resources: Resources) -> dict[str, Outcome]:
        """Edit materialized jobs, and read their ads again to see whether it worked."""
        wanted = exactly(job.id for job in jobs)
        attributes = (*ID_ATTRIBUTES, "JobStatus", *TIME_LIMITS, *edits(resources, Ad()))
        if resources.gpu_model:
            attributes += ("Requirements",)
        waiting = parse_ads(await self._commands.queue(f"{wanted} && {_EDITABLE}", attributes))
        by_edits = group_by(waiting, lambda ad: tuple(edits(resources, ad).items()))
        failure = ""
        for values, ads in by_edits.items():
            which = ["-constraint", f"{exactly(ad.id for ad in ads)} && {_EDITABLE}"]
            complaint = await self._set(which, dict(values))
            failure = failure or complaint
        shown = parse_ads(await self._commands.queue(wanted, attributes)) if waiting else []
        edited = {ad.id for ad in shown if _is_edited(ad, resources)}
        outcomes = {job.id: Outcome(job, Result.SKIPPED, "it no longer waits") for job in jobs}
        for ad in waiting:
            if ad.id in edited:
                outcomes[ad.id] = Outcome(outcomes[ad.id].job, Result.DONE)
            elif failure:
                outcomes[ad.id] = Outcome(outcomes[ad.id].job, Result.REFUSED, failure)
        return outcomes

    async def _set(self, which: Sequence[str], values: dict[str, int | str]) -> str:
        """Set attributes on the jobs that `which` selects. Return condor_qedit's error, if any."""
        if not values:
            return ""
        words = [str(word) for pair in values.items() for word in pair]
        done = await self._commands.run(join(["condor_qedit", *which, *words]), changes=True)
        return "" if done.ok else self._commands.complaint(done)

    async def _whole_factories(self, jobs: Sequence[Job], affected: str) -> set[str]:
        """Return the lazily materialized clusters that are safe to act on by cluster id.

        A cluster is safe if `jobs` includes its unmaterialized jobs, and all its jobs that match
        the constraint `affected`.
        """
        rests = {job.batch: job for job in jobs if job.spans and "procs_made" in job.extra}
        if not rests:
            return set()
        wanted = f"{in_clusters(rests)} && {affected}"
        ids = {job.id for job in jobs}
        touched = parse_ads(await self._commands.queue(wanted, ID_ATTRIBUTES))
        return rests.keys() - {
            batch
            for batch, _, proc in (ad.id.partition(".") for ad in touched if ad.id not in ids)
            if int(proc) < ranges.procs_made(rests[batch])
        }


def _is_unmade(job: Job) -> bool:
    """Whether the job is yet to be materialized by HTCondor, or submitted by DAGMan."""
    return bool(job.spans) or job.native_state == "Unmaterialized"


def _target(job: Job, whole: set[str], ids: set[str]) -> str | None:
    """Return the id to give condor_rm and the like for this job, or None if there is none.

    `whole` has the clusters to address by cluster id, and `ids` all the jobs being acted on.
    The result must be an id: HTCondor takes any other word as a user's name.
    """
    if job.batch in whole:
        return job.batch
    if not _is_unmade(job):
        return job.id if re.fullmatch(r"\d+\.\d+", job.id) else None
    manager = f"{job.batch}.0"
    return manager if "procs_made" not in job.extra and manager in ids else None


class HTCondorMailer(Mailer):
    """Turns on HTCondor's mail, which each job sends for itself."""

    per_task = True

    def __init__(self, commands: HTCondorCommands) -> None:
        self._commands = commands

    def options(self, address: str) -> list[str]:
        return ["notification = Always", f"notify_user = {address}"]

    def senders(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that should send mail. A DAGMan job's mail covers all its nodes."""
        managed = {job.family for job in jobs if not job.count}
        return [job for job in jobs if not (job.count and job.family in managed)]

    async def turn_on(self, senders: Sequence[Job], address: str) -> list[Outcome]:
        # Jobs that do not exist yet take the setting from their cluster.
        batches = sorted({job.batch for job in senders if job.spans})
        ids = [job.id for job in senders if job.batch not in batches]
        choices = [([batch], in_clusters([batch])) for batch in batches]
        choices += [(["-constraint", exactly(some)], exactly(some)) for some in in_portions(ids)]
        shown: set[str] = set()
        complaint = ""
        for which, constraint in choices:
            words = join([*which, f"JobNotification={_ALWAYS}", f'NotifyUser="{address}"'])
            # A running job ignores the edit unless it is forwarded. Before 9.7 that needs no flag.
            script = f"condor_qedit -forward {words} || condor_qedit {words}"
            done = await self._commands.run(script, changes=True)
            complaint = complaint if done.ok else self._commands.complaint(done)
            for ad in parse_ads(await self._commands.queue(constraint, _MAIL_ATTRIBUTES)):
                if (ad.get("JobNotification"), ad.get("NotifyUser")) == (_ALWAYS, address):
                    shown |= {ad.id, ad.id.partition(".")[0]}
        failure = (Result.REFUSED, complaint) if complaint else (Result.UNKNOWN, "it does not show")
        return [
            Outcome(job, Result.DONE)
            if (job.batch if job.spans else job.id) in shown
            else Outcome(job, *failure)
            for job in senders
        ]
