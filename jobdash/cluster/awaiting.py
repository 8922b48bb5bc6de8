"""`--after`: which jobs a ref makes a job wait for, and keeping that true as they change.

A job starts once all that it waits for has succeeded. Tasks that the user cancelled do not count.
A run notes its refs in its manifest, so they are looked up again after a cancel or a restart.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.endings import is_between_steps, never_starts
from jobdash.cluster.managers.probes import may_submit_more
from jobdash.cluster.resolver import RefResolver, no_such_job, split_ref
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.errors import JobdashError, UsageError
from jobdash.model.actions import Outcome, Result
from jobdash.model.chains import Chains
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, Selection, State, count_tasks
from jobdash.model.text import list_some, plural
from jobdash.schedulers.submission import Submission


@dataclass(frozen=True, slots=True)
class Prerequisites:
    """The jobs, runs and series that a submission is to wait for, by their ids."""

    awaiting: Awaiting
    ids: Sequence[str]
    must_succeed: bool = True
    """If not, only what is still active is waited for, and a failure stops nothing."""
    caveats: tuple[str, ...] = ()
    doubt: str | None = None

    async def added_to(self, submissions: Sequence[Submission]) -> list[Submission]:
        """Return the submissions with a dependency on whatever is unfinished at this moment."""
        after = await self.awaiting.ids_to_await(self.ids, must_succeed=self.must_succeed)
        return [replace(each, after=after) for each in submissions]


class Awaiting:
    """Makes one cluster's jobs wait for others."""

    def __init__(self, context: ClusterContext, resolver: RefResolver) -> None:
        self._context, self._resolver = context, resolver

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

    async def ids_to_await(self, ids: Sequence[str], *, must_succeed: bool = True) -> list[str]:
        """Return `Submission.after` for the ids in a manifest."""
        if must_succeed:
            jobs = await self.unfinished(await self.select(ids))
        else:
            jobs = [job for each in await self._find(ids) for job in each.jobs if job.unsettled]
        return await self._context.scheduler.submitter.ids_to_await(jobs) if jobs else []

    async def plan_again(self, ids: Sequence[str], jobs: Sequence[Job]) -> Prerequisites:
        """Return what the restart or rerun of a run's jobs waits for. `ids` are the manifest's."""
        found = await self._find(ids)
        unfinished = [each.ref for each in found if any(job.unsettled for job in each.jobs)]
        caveats = (f"It starts after {list_some(unfinished)}.",) if unfinished else ()
        lenient = Prerequisites(self, ids, must_succeed=False, caveats=caveats)
        if any(job.started for job in jobs):  # What it waited for did succeed.
            return lenient
        by_id = {each.id: each for each in found}
        for id in ids:
            with suppress(UsageError):
                if id in by_id:
                    _require_on_course(by_id[id])
                    continue
            ref = f"{self._context.name}:{id}"
            doubt = f"It was to start after {ref}, which has not succeeded. Restart that first."
            return replace(lenient, doubt=doubt)
        return replace(lenient, must_succeed=True)

    async def check(
        self, jobs: Sequence[Job], refs: Sequence[str]
    ) -> tuple[list[Selection], list[Job]]:
        """Raise if the jobs cannot wait for the refs. Return (selections, unfinished jobs)."""
        selections = await self.select(refs)
        await self._require_no_circle(jobs, selections)
        return selections, await self.unfinished(selections)

    async def change(self, jobs: Sequence[Job], refs: Sequence[str]) -> list[Outcome]:
        """Make waiting jobs wait for these refs, and for nothing else."""
        selections, awaited = await self.check(jobs, refs)
        outcomes = await self._context.scheduler.control.wait_for(jobs, awaited)
        done = (each.job for each in outcomes if each.result is Result.DONE)
        for some in group_by((job for job in done if job.run), lambda job: job.run).values():
            ids = [each.id for each in selections]
            await RunFolders(self._context).change_manifest(some[0], after=ids)
        names = list_some([each.ref for each in selections])
        said = f"after {names}" if awaited else "waits for no other job"
        return [
            replace(each, message=said) if each.result is Result.DONE else each for each in outcomes
        ]

    async def around_cancel(
        self,
        jobs: Sequence[Job],
        whole: Collection[str],
        cancel: Callable[[], Awaitable[list[Outcome]]],
    ) -> list[Outcome]:
        """Call `cancel`, and have the runs behind the jobs wait for what is left.

        A run stays blocked if it waits for something that the user named `whole`.
        """
        queue = await self._context.scheduler.queue.current()
        behind = _runs_behind(jobs, queue)
        for waiting in behind.values():
            await self._keep_from_slipping(waiting, jobs, queue)
        return await self._follow(await cancel(), behind, whole)

    async def after_restart(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Have the runs behind restarted jobs wait for what their refs now name."""
        if not (self._context.scheduler.control.has_chains and _changed(outcomes)):
            return outcomes
        try:
            queue = await self._context.scheduler.queue.current()
        except JobdashError as error:
            return _with_problem(outcomes, str(error))
        return await self._follow(outcomes, _runs_behind(_changed(outcomes), queue))

    async def _keep_from_slipping(
        self, waiting: Sequence[Job], cancelled: Sequence[Job], queue: Sequence[Job]
    ) -> None:
        """Make a run wait for a whole array, if it names single tasks there and all are to go.

        A scheduler forgets a task that never started, and would lift the wait for it.
        """
        own = waiting[0].family
        awaited = [job for job in Chains(queue).awaited_by(waiting) if job.family != own]
        left = Counter[str]()
        for job in queue:
            left[job.batch] += job.count if job.active else 0
        for job in cancelled:
            left[job.batch] -= job.count
        emptied = {job.batch for job in cancelled if left[job.batch] <= 0}
        named = (id.partition("_") for job in waiting if not job.cause for id in job.after)
        if any(task and batch in emptied for batch, _, task in named):
            arrays = [replace(j, id=j.batch) if j.batch in emptied else j for j in awaited]
            await self._context.scheduler.control.wait_for(waiting, arrays)

    async def _follow(
        self, outcomes: list[Outcome], behind: Mapping[str, list[Job]], whole: Collection[str] = ()
    ) -> list[Outcome]:
        """Update the runs `behind` the changed jobs. If that fails, the outcomes get a warning."""
        families = {job.family for job in _changed(outcomes)}
        problems = []
        for name, jobs in behind.items() if families else ():
            try:
                answers = await self._look_again(name, jobs, families, whole)
                problems += [a.message for a in answers if a.result is Result.REFUSED]
            except JobdashError as error:
                problems.append(str(error))
        return _with_problem(outcomes, problems[0]) if problems else outcomes

    async def _look_again(
        self, name: str, jobs: Sequence[Job], changed: Collection[str], whole: Collection[str]
    ) -> list[Outcome]:
        """Make a run's jobs wait for what its refs now name, if those include a changed family."""
        run = await RunFolders(self._context).find(name)
        selections = await self.select(run.manifest.after if run else ())
        families = [{job.family for job in each.jobs} for each in selections]
        if all(each.isdisjoint(changed) for each in families):
            return []
        if any(s.id in whole for s in selections) or any(f.issubset(whole) for f in families):
            return []
        try:
            awaited = await self.unfinished(selections)
        except UsageError:
            return []  # Its old dependency stays, and keeps it from starting.
        return await self._context.scheduler.control.wait_for(jobs, awaited)

    async def _find(self, ids: Sequence[str]) -> list[Selection]:
        return list((await self._resolver.select(ids))[0].values()) if ids else []

    async def _require_complete(self, selection: Selection) -> None:
        """Raise if a workflow manager may still add jobs to the selection."""
        job = max(selection.jobs, key=lambda job: job.last_seen)
        if not (selection.id.startswith("@") and may_submit_more(job)):
            return
        if job.active or await is_between_steps(self._context, selection.jobs):
            raise UsageError(
                f"{job.owner} submits the jobs of {selection.ref} bit by bit, so the scheduler "
                f"cannot know the last. Submit after `jobdash wait {selection.words}`."
            )

    async def _require_no_circle(
        self, jobs: Sequence[Job], selections: Sequence[Selection]
    ) -> None:
        behind = Chains(await self._context.scheduler.queue.current()).dependants(jobs)
        for selection in selections:
            if _overlap([*jobs, *behind], selection.jobs):
                raise UsageError(
                    f"That would make a circle: {selection.ref} is {jobs[0].shown_ref}, or waits "
                    "for it, so neither could start. Name a job that comes before it."
                )


def _changed(outcomes: Sequence[Outcome]) -> list[Job]:
    return [each.job for each in outcomes if each.result in (Result.DONE, Result.UNKNOWN)]


def _with_problem(outcomes: Sequence[Outcome], problem: str) -> list[Outcome]:
    warning = f"a run that waits for it may need `jobdash edit --after` ({problem})"
    return [each.with_warning(warning) for each in outcomes]


def _runs_behind(changed: Sequence[Job], queue: Sequence[Job]) -> dict[str, list[Job]]:
    """Return the waiting jobs of each run that may wait for these jobs' families, by run."""
    families = {job.family for job in changed}
    batches = {job.batch for job in (*changed, *queue) if job.family in families}
    waiting = [job for job in queue if job.run and job.state in (State.PENDING, State.HELD)]
    behind = {
        job.run
        for job in waiting
        # A failed dependency may name a batch that has long left the queue.
        if (job.after and job.cause) or any(id.partition("_")[0] in batches for id in job.after)
    }
    others = (job for job in waiting if job.run in behind and job.family not in families)
    return group_by(others, lambda job: job.run or "")


def _overlap(some: Sequence[Job], others: Sequence[Job]) -> bool:
    """Tell whether the two lists may share a task. A range stands for its whole array."""
    ranged = {job.batch for job in (*some, *others) if job.spans}
    keys = [{j.batch if j.batch in ranged else j.id for j in jobs} for jobs in (some, others)]
    return not keys[0].isdisjoint(keys[1])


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
