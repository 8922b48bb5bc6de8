"""The local scheduler's parts: the smallest complete example of a scheduler."""

import re
from collections.abc import Mapping, Sequence
from shlex import join, quote

from jobdash.config.models import ClusterConfig
from jobdash.errors import JobdashError
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.job import NO_JOBS, Job, State
from jobdash.model.live import NodeShare
from jobdash.model.resources import Charge, Partition, Usage
from jobdash.schedulers.local.folder import SCRIPT, FolderPart, JobsFolder
from jobdash.schedulers.local.journal import FORMAT
from jobdash.schedulers.local.restart import LocalRestarter
from jobdash.schedulers.local.submit import LocalSubmitter
from jobdash.schedulers.parts import (
    Control,
    Explainer,
    Explanation,
    JobAccess,
    JobDetails,
    Ledger,
    News,
    Queue,
    Scheduler,
    Script,
    Site,
)
from jobdash.transport.shell import Shell

_ID = re.compile(r"(\d{1,8})(?:\.(\d{1,8}))?", re.ASCII)
_ACTS_ON = {
    Action.CANCEL: (State.PENDING, State.HELD, State.RUNNING),
    Action.HOLD: (State.PENDING,),
    Action.RELEASE: (State.HELD,),
}


class LocalQueue(FolderPart, Queue):
    """Reads the jobs from the workers' journal."""

    metered = False
    _polled_at_offset = 0

    @property
    def commands_run(self) -> int:
        return self._folder.count

    def is_id(self, text: str) -> bool:
        return bool(_ID.fullmatch(text))

    async def current(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        journal = await self._folder.checked_journal()
        self._polled_at_offset = journal.offset
        return journal.jobs(sorted(journal.active))

    async def history(self, since: float) -> list[Job]:
        journal = await self._folder.journal()
        return journal.jobs(journal.ended_since(since))

    async def lookup(self, ids: Sequence[str]) -> list[Job]:
        journal = await self._folder.checked_journal()
        keys = set()
        for match in filter(None, map(_ID.fullmatch, ids)):
            if batch := journal.batches.get(int(match[1])):
                indices = batch.tasks.keys() & {int(match[2])} if match[2] else batch.tasks
                keys |= {(batch.number, index) for index in indices}
        return journal.jobs(sorted(keys))

    async def watch(self, jobs: Sequence[Job]) -> News:
        return News(worth_a_poll=(await self._folder.journal()).offset != self._polled_at_offset)

    async def version(self) -> str:
        return str(FORMAT)


class LocalControl(FolderPart, Control):
    """Cancels, holds and releases jobs through the worker script."""

    async def act(self, action: Action, jobs: Sequence[Job]) -> list[Outcome]:
        ids, queue = [job.id for job in jobs], LocalQueue(self._folder)
        before = {job.id: job for job in await queue.lookup(ids)}
        targets = [job for job in before.values() if job.state in _ACTS_ON[action]]
        if targets:
            tickets = "".join(f"{_ticket(job)}\n" for job in targets)
            await self._folder.tell(action.value, lines=tickets)
        after = {job.id: job for job in await queue.lookup(ids)}
        return [_outcome(action, job, before.get(job.id), after.get(job.id)) for job in jobs]

    async def set_max_running(self, jobs: Sequence[Job], most: int) -> list[Outcome]:
        await self._folder.install()  # The script may be that of an earlier release.
        await self._folder.tell("limit", f"{int(jobs[0].batch):08}", str(most))
        if ((await self._folder.batch(jobs[0].batch)).max_running or 0) != most:
            return [Outcome(job, Result.UNKNOWN, "the journal does not show it") for job in jobs]
        return [Outcome(job, Result.DONE) for job in jobs]


class LocalDetails(FolderPart, JobDetails):
    """Finds a job's run time and script."""

    async def usage(self, jobs: Sequence[Job]) -> dict[str, Usage]:
        now = self._folder.shell.now()
        return {job.id: Usage(elapsed_seconds=job.elapsed(now)) for job in jobs if job.started}

    async def script(self, job: Job, saved: str | None) -> Script:
        path = (await self._folder.batch(job.batch)).script
        done = await self._folder.shell.run(f"head -c 1000000 {quote(path)}")
        if not done.ok:
            raise JobdashError(f"The script of {job.ref} is gone: {done.stderr.strip()}.")
        return Script(done.text, path, exact=False)


class LocalExplainer(Explainer):
    """Says why a job waits: the user held it, or no core is free."""

    async def explain(self, job: Job) -> Explanation:
        if job.state is State.HELD:
            return Explanation(meaning="You held it.", starts_by_itself=False, remedy="release")
        limit = f", and at most {job.max_running:,} of its run at once" if job.max_running else ""
        return Explanation(
            meaning=f"It waits its turn: local jobs run in order, one per core{limit}.",
            starts_by_itself=True,
        )


class LocalSite(FolderPart, Site):
    """Describes the machine as one partition."""

    async def capacity(self) -> list[Partition]:
        journal = await self._folder.checked_journal()
        busy = sum(job.state is State.RUNNING for job in journal.jobs(journal.active))
        done = await self._folder.shell.run(
            "unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc || getconf _NPROCESSORS_ONLN"
        )
        cores = int(done.text) if done.ok else 1
        return [Partition(name="local", default=True, cpus=cores, free_cpus=max(0, cores - busy))]


class LocalAccess(FolderPart, JobAccess):
    """Runs a script on a job's machine, and gives the script the ids of the job's processes."""

    reading_cost = 0
    runs_on_login_node = True

    async def command(
        self, job: Job, purpose: str, script: str, on: Sequence[NodeShare], *, mode: str = "lines"
    ) -> str:
        ticket = f"{await self._folder.path()}/running/{_ticket(job)}"
        find = SCRIPT.call("find_task", on[0].name, ticket)
        return join(["/bin/sh", "-c", f"{find}\n{script}"])


class LocalLedger(FolderPart, Ledger):
    """Reports the time that local jobs used, counting one core for each job."""

    async def charges(self, start: float, end: float) -> list[Charge]:
        journal = await self._folder.checked_journal()
        return [
            Charge(
                name=job.name,
                account="",
                started=job.started,
                ended=job.ended,
                cpus=1,
                gpus=0,
                failed=job.broken,
                final=not job.active,
            )
            for job in journal.jobs([*journal.ended_since(start), *journal.active])
            if job.started
        ]


def _ticket(job: Job) -> str:
    """Return the name of the file that stands for the job in the workers' folder."""
    return f"{int(job.batch):08}.{job.index:08}"


def _outcome(action: Action, job: Job, before: Job | None, after: Job | None) -> Outcome:
    """Tell from the job's records before and after an action whether the action worked."""
    if before is None or after is None:
        return Outcome(job, Result.SKIPPED, "there is no such job")
    done = {
        Action.CANCEL: after.state is State.CANCELLED,
        Action.HOLD: after.state is State.HELD,
        Action.RELEASE: after.state is not State.HELD,
    }[action]
    if done and before.state in _ACTS_ON[action]:
        return Outcome(job, Result.DONE)
    if action is Action.HOLD and after.state is State.RUNNING:
        return Outcome(job, Result.REFUSED, "a local job can only be held before it starts")
    return Outcome(job, Result.SKIPPED, f"it is {after.state}")


def make_scheduler(cluster: str, shell: Shell, config: ClusterConfig) -> Scheduler:
    folder = JobsFolder(cluster, shell, config)
    return Scheduler(
        queue=LocalQueue(folder),
        control=LocalControl(folder),
        submitter=LocalSubmitter(folder),
        restarter=LocalRestarter(folder),
        details=LocalDetails(folder),
        explainer=LocalExplainer(),
        site=LocalSite(folder),
        access=LocalAccess(folder),
        ledger=LocalLedger(folder),
    )
