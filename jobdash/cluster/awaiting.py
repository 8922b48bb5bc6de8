"""`--after`: which jobs a ref makes a job wait for, and keeping that true as they change.

A job starts once all that it waits for has succeeded. Tasks that the user cancelled do not count.
A run notes its refs in its manifest, so they are looked up again after a cancel or a restart.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import never_starts
from jobdash.cluster.managers.probes import launch_of
from jobdash.cluster.resolver import no_such_job, split_ref
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.errors import JobdashError, UsageError
from jobdash.model.actions import Outcome, Result
from jobdash.model.chains import Chains
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, Selection, State, count_tasks
from jobdash.model.text import plural


class Awaiting:
    """Makes one cluster's jobs wait for others."""

    def __init__(self, cluster: Cluster) -> None:
        self._context, self._resolver = cluster.context, cluster.resolver

    async def select(self, refs: Sequence[str], flag: str = "--after") -> list[Selection]:
        """Look up the refs that were given with this flag. They must be on this cluster."""
        name, ids = self._context.name, []
        for cluster, id in map(split_ref, refs):
            if cluster not in (None, name):
                raise UsageError(
                    f"{flag} names {cluster}:{id}, but this job is for {name}, which cannot see "
                    f"another cluster's jobs. Use one cluster, or `jobdash wait {cluster}:{id}`."
                )
            ids.append(id)
        found = (await self._resolver.select(ids))[0] if ids else {}
        if missing := [id for id in ids if id not in found]:
            raise no_such_job(missing[0], [name])
        return list(found.values())

    async def unfinished(self, selections: Sequence[Selection]) -> list[Job]:
        """Return the jobs that have yet to succeed. Raise if one of the selections never will."""
        for selection in selections:
            _require_on_course(selection)
            await self._require_complete(selection)
        return list({j.id: j for each in selections for j in each.jobs if j.active}.values())

    async def ids_for(self, noted: Sequence[str]) -> list[str]:
        """Return `Submission.after` for the refs in a manifest. Any that is gone is left out."""
        jobs = await self._unfinished_of(noted)
        return await self._context.scheduler.submitter.ids_to_await(jobs) if jobs else []

    async def change(self, jobs: Sequence[Job], refs: Sequence[str]) -> list[Outcome]:
        """Make waiting jobs wait for these refs, and for nothing else."""
        selections = await self.select(refs)
        await self._require_no_circle(jobs, selections)
        awaited = await self.unfinished(selections)
        outcomes = await self._context.scheduler.control.wait_for(jobs, awaited)
        done = (each.job for each in outcomes if each.result is Result.DONE)
        for name in {job.run for job in done if job.run}:
            if run := await RunFolders(self._context).find(name):
                manifest = replace(run.manifest, after=tuple(each.id for each in selections))
                await self._context.shell.write_file(
                    f"{run.path}/manifest.json", manifest.to_json() + "\n"
                )
        return outcomes

    async def look_again(self, dependants: Sequence[Job]) -> list[Outcome]:
        """Make the runs among these jobs wait for what their refs name after a cancel or restart.

        A run whose refs cannot succeed stays as it is, which keeps it from starting.
        """
        outcomes = []
        for name, jobs in group_by(dependants, lambda job: job.run).items():
            run = await RunFolders(self._context).find(name) if name else None
            if not (run and run.manifest.after):
                continue
            try:
                with suppress(UsageError):
                    awaited = await self._unfinished_of(run.manifest.after, may_be_gone=False)
                    outcomes += await self._context.scheduler.control.wait_for(jobs, awaited)
            except JobdashError as error:
                outcomes += [Outcome(job, Result.UNKNOWN, str(error)) for job in jobs]
        return outcomes

    async def _unfinished_of(self, ids: Sequence[str], *, may_be_gone: bool = True) -> list[Job]:
        found = (await self._resolver.select(ids))[0] if ids else {}
        if not may_be_gone and len(found) < len(ids):
            raise UsageError("What it waits for is gone.")
        return await self.unfinished(list(found.values()))

    async def _require_complete(self, selection: Selection) -> None:
        """Raise if a workflow manager may still add jobs to the selection."""
        job = max(selection.jobs, key=lambda job: job.last_seen)
        if not (selection.id.startswith("@") and job.stage):
            return
        if job.active or (await launch_of(self._context, job)).running:
            raise UsageError(
                f"{job.owner} submits the jobs of {selection.ref} bit by bit, so the scheduler "
                f"cannot know the last. Submit after `jobdash wait {selection.words}`."
            )

    async def _require_no_circle(
        self, jobs: Sequence[Job], selections: Sequence[Selection]
    ) -> None:
        behind = Chains(await self._context.scheduler.queue.current()).dependants(jobs)
        for selection in selections:
            if any(_overlap(job, other) for job in (*jobs, *behind) for other in selection.jobs):
                raise UsageError(
                    f"That would make a circle: {selection.ref} is {jobs[0].shown_ref}, or waits "
                    "for it, so neither could start. Name a job that comes before it."
                )


def _overlap(job: Job, other: Job) -> bool:
    """Tell whether two records may be of one task. A range stands for its whole array."""
    return job.id == other.id or (job.batch == other.batch and bool(job.spans or other.spans))


def _was_cancelled(job: Job) -> bool:
    """Tell whether the user cancelled the job."""
    if job.state is State.UNKNOWN:
        # Slurm keeps no record of an array's task that is cancelled while it waits.
        return bool(job.group) and not (job.is_whole_run or job.started or job.vanished)
    return job.state is State.CANCELLED and job.cause is None


def _require_on_course(selection: Selection) -> None:
    """Raise unless the jobs that were not cancelled have succeeded, or still may."""
    ref, words = selection.ref, selection.words
    jobs = [job for job in selection.jobs if not _was_cancelled(job)]
    if not jobs:
        raise UsageError(
            f"{ref} was cancelled, so a job after it would never start. Leave out --after, or "
            f"`jobdash restart {words}` first."
        )
    if failed := [job for job in jobs if job.broken or (job.cause and not job.active)]:
        what = f"{plural(count_tasks(failed), 'task')} of {ref}" if selection.is_group else ref
        raise UsageError(
            f"{what} failed, so a job after it would never start. See `jobdash why {words}`, "
            "and restart it first."
        )
    if any(map(never_starts, jobs)):
        raise UsageError(
            f"{ref} can never start, nor could a job after it. See `jobdash why {words}`."
        )
    if any(not job.active and job.state is not State.COMPLETED for job in jobs):
        raise UsageError(
            f"There is no record of how {ref} ended. If it has succeeded, leave out --after."
        )
