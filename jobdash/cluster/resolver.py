"""Finding the jobs that an id names. A restarted job's id leads to its latest attempt."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from jobdash.cluster.attempts import AttemptFinder, latest_attempts, successors, task_order
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.probes import needs_notes, take_notes
from jobdash.cluster.managers.series import SeriesIndex
from jobdash.cluster.restart_log import RestartLog
from jobdash.cluster.run_folders.labels import with_labels
from jobdash.cluster.run_folders.pieces import with_pieces
from jobdash.cluster.tracker import Tracker
from jobdash.errors import UnknownJobError, UnreachableError, UsageError
from jobdash.model.job import Job, Selection
from jobdash.model.names import manager_of
from jobdash.together import merged, together

if TYPE_CHECKING:
    from jobdash.cluster.run_folders.manifest import StoredRun

_MOST_PROBES = 5000
_OLDEST_SERIES_SECONDS = 14 * 86400
_NUMBER = re.compile(r"\d+", re.ASCII)
_RUN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
# The characters that are safe to pass to a scheduler, which then says what is an id.
_PLAIN_WORD = re.compile(r"\w[\w.+,:%\[\]-]*|@\w[\w.+\[\]-]*(/\S+)?", re.ASCII)


def split_ref(ref: str) -> tuple[str | None, str]:
    """Split a job reference: `hpc:4711` gives `("hpc", "4711")`. The cluster may be None."""
    ref = ref.strip()
    cluster, colon, id = ref.partition(":")
    if not colon or "[" in cluster:
        cluster, id = "", ref
    if not _PLAIN_WORD.fullmatch(id):
        raise UsageError(
            f"{ref!r} is not a ref. Write CLUSTER:ID or CLUSTER:RUN, as `jobdash ls` prints it, "
            "or CLUSTER:@ID for the series that a job is in."
        )
    return cluster or None, id


def no_such_job(id: str, clusters: Sequence[str]) -> UnknownJobError:
    return UnknownJobError(
        f"No job or run {id} on {' or '.join(clusters)}. `jobdash ls` lists the jobs."
    )


class RefResolver:
    """Finds one cluster's jobs by job id, or by the name of a run that jobdash submitted."""

    def __init__(
        self,
        context: ClusterContext,
        tracker: Tracker,
        restart_log: RestartLog,
        attempts: AttemptFinder,
    ) -> None:
        self._context, self._tracker = context, tracker
        self._restart_log, self._attempts = restart_log, attempts
        self._runs_read: dict[str, tuple[StoredRun, set[object]]] = {}

    def run_read_with(self, name: str, jobs: Iterable[Job]) -> "StoredRun | None":
        """Return the run as the last lookup read it, unless these attempts began after that.

        Reading it again would add a quarter to `why` over a slow link.
        """
        run, attempts = self._runs_read.get(name, (None, set()))
        return run if all((job.batch, job.requeues) in attempts for job in jobs) else None

    async def select(self, ids: Sequence[str]) -> tuple[dict[str, Selection], list[Job]]:
        """Return (the jobs that each id names, every job record read). Omit unknown ids."""
        selections, records = await merged(self._select_with_series, ids)
        return {id: selections[id] for id in ids if id in selections}, records

    async def _select_with_series(self, ids: list[str]) -> tuple[dict[str, Selection], list[Job]]:
        # A series' id, `@ID` or `@ID/STAGE`, holds the id of one of its members.
        members = {id: id[1:].partition("/")[0] for id in ids if id.startswith("@")}
        plain_ids = list(dict.fromkeys(members.get(id, id) for id in ids))
        selections, records = await self._select(plain_ids)
        members = {id: member for id, member in members.items() if member in selections}
        if members:
            named = [job for member in members.values() for job in selections[member].jobs]
            await self._tracker.poll_siblings(named, afresh=True)
        families = {}
        for id, member in members.items():
            if whole := await self._whole_series(id, selections[member].jobs):
                selections[id] = whole
            elif "/" not in id:  # Outside a pipeline or loop, `@ID` means the job's array or run.
                families[id] = selections[member].jobs[0].family
        wholes = await together(map(self.require, families.values()))
        selections.update(zip(families, (whole for whole, _ in wholes), strict=True))
        return selections, records

    async def with_series(self, selection: Selection) -> Selection:
        """Fill in each job's label, command line and series (pipeline or loop). This may poll."""
        first = selection.jobs[0]
        too_old = first.last_seen < self._context.shell.now() - _OLDEST_SERIES_SECONDS
        if first.series or first.run or too_old:
            return selection
        with suppress(UnreachableError):
            await merged(self._tracker.poll_siblings, selection.jobs)
        jobs = tuple(
            replace(job, series=seen.series, label=seen.label, extra={**seen.extra, **job.extra})
            if (seen := self._tracker.index.described(job.id))
            else job
            for job in selection.jobs
        )
        return replace(selection, jobs=jobs)

    async def _whole_series(self, id: str, named: Sequence[Job]) -> Selection | None:
        """Return all jobs of the pipeline or loop that `named` are in, or None if there are none.

        An id such as `@4711/trim` selects only that stage of the pipeline.
        """
        found = (seen.series for job in named if (seen := self._tracker.index.described(job.id)))
        if not (series := next(filter(None, found), None)):
            return None
        _, slash, stage = id.partition("/")
        jobs = [
            job
            for job in self._tracker.jobs
            if job.series == series and (not slash or job.stage == stage)
        ]
        if not jobs:
            return None
        return await self.selection_of(series + slash + stage, jobs)

    async def selection_of(
        self, id: str, jobs: Sequence[Job], records: Sequence[Job] = ()
    ) -> Selection:
        """Make a selection of the jobs and their earlier attempts, asking the scheduler nothing."""
        in_order = tuple(sorted(jobs, key=task_order))
        first = jobs[0]
        names_group = id.startswith("@") or (first.group == id and not first.is_whole_run)
        is_group = names_group or len(jobs) > 1 or first.count > 1
        selection = Selection(self._context.name, id, in_order, is_group=is_group)
        return await self._attempts.add_earlier(selection, records)

    async def _select(self, ids: Sequence[str]) -> tuple[dict[str, Selection], list[Job]]:
        job_ids = [id for id in ids if self._context.scheduler.queue.is_id(id)]
        # Most jobs are their own family, or that of the number at the start of their id.
        numbers = (match[0] for id in job_ids if (match := _NUMBER.match(id)))
        found, records = await self._look_up(job_ids, ids, likely_families={*job_ids, *numbers})
        stray = any({job.id, job.batch, job.family}.isdisjoint(job_ids) for job in found)

        async def selection_named(id: str) -> Selection | None:
            named = [job for job in records if id in (job.id, job.batch, job.family)]
            if not named and id in job_ids and (stray or any(job.batch in id for job in found)):
                # For a range or an alias, only the scheduler knows which records match it.
                named = await self._context.scheduler.queue.lookup([id]) if job_ids[1:] else found
            return await self.narrow(id, named, records) if named else None

        selections = await together(map(selection_named, ids))
        return {id: each for id, each in zip(ids, selections, strict=True) if each}, records

    async def require(self, id: str) -> tuple[Selection, list[Job]]:
        """Return (the jobs that the id names, every job record read). Raise if it is unknown."""
        selections, records = await self.select([id])
        if id not in selections:
            raise no_such_job(id, [self._context.name])
        return selections[id], records

    async def current(self, jobs: Sequence[Job]) -> list[Job]:
        """Look up each job's latest attempt: its last restart, or else the job itself."""
        records = await merged(self._fresh_records, jobs)
        part_of = self._context.scheduler.queue.part_of
        latest = successors(jobs, latest_attempts(records, part_of), part_of)
        return await self._described(latest, records)

    async def select_again(self, target: str | Selection) -> tuple[Selection, list[Job]]:
        """Look up an id or an earlier selection afresh. Return (its jobs, every record read)."""
        if isinstance(target, str):
            return await self.require(target)
        if target.id.startswith("@"):
            return await self.require(target.id)
        records = await merged(self._fresh_records, target.jobs)
        now = await self.narrow(target.id, target.jobs, records)
        return replace(target, jobs=now.jobs, earlier=now.earlier), records

    async def _fresh_records(self, jobs: Sequence[Job]) -> list[Job]:
        batches = list({job.batch for job in jobs if not job.run})
        likely = {job.family for job in jobs if not job.run}
        return (await self._look_up(batches, {job.family for job in jobs}, likely))[1]

    async def _look_up(
        self, job_ids: Sequence[str], ids: Collection[str], likely_families: Collection[str]
    ) -> tuple[list[Job], list[Job]]:
        """Return (the scheduler's records for `job_ids`, those and all others related to `ids`)."""
        found: list[Job] = []
        never_restarted: set[str] = set()

        async def ask_scheduler() -> None:
            found.extend(await self._context.scheduler.queue.lookup(job_ids))

        async def read_restarts() -> None:
            never_restarted.update(await self._restart_log.never_restarted(likely_families))

        # Guessing the families saves a round trip, which is a sixth of `why` over a slow link.
        if job_ids:
            await together([ask_scheduler(), read_restarts()])
        return found, await self._with_related(found, ids, job_ids, never_restarted)

    async def narrow(self, id: str, named: Sequence[Job], records: Iterable[Job]) -> Selection:
        """Return a selection of the `named` jobs' latest attempts, picked from `records`.

        `named` are the jobs that an earlier lookup of `id` found.
        """
        if id.startswith("@") and (series := await self._whole_series(id, named)):
            return series
        families = {job.family for job in named}
        related = [job for job in records if job.family in families]
        part_of = self._context.scheduler.queue.part_of
        latest = latest_attempts(related, part_of)
        # The id of a job that manages a run, or has resumed a DAG, names all that it manages.
        top = manager_of(related)
        is_top = top and any(job.batch == id and job.origin == top.origin for job in named)
        group = named[0].group if is_top else id
        jobs = [job for job in latest if job.group == group] if named[0].group == group else []
        jobs = jobs or successors(named, latest, part_of)
        jobs = await self._described(jobs, related) or list(named)
        return await self.selection_of(id, jobs, related)

    async def _described(self, jobs: Sequence[Job], related: Iterable[Job]) -> list[Job]:
        """Return the jobs with their labels and workflow managers filled in.

        `series` (the job's pipeline or submission loop) is cleared, as only a poll can tell it.
        """
        unread = [job for job in jobs if needs_notes(job) or len(jobs) == 1]
        noted, _ = await take_notes(self._context, unread[:_MOST_PROBES])
        records = {job.id: job for job in (*jobs, *noted)}
        labelled = await with_labels(self._context, filter(self._may_have_label, records.values()))
        records |= {job.id: job for job in labelled}
        records |= {job.id: job for job in await with_pieces(self._context, records.values())}
        index = SeriesIndex(self._context.scheduler.queue.invocation)
        index.describe(records.values(), {job.id: job for job in related})
        described = (index.described(id) or job for id, job in records.items())
        return [replace(job, series=None) if job.series else job for job in described]

    def _may_have_label(self, job: Job) -> bool:
        # Looking for labels that cannot be there would add a sixth to `why` over a slow link.
        run = self.run_read_with(job.run or "", [job])
        return not run or run.manifest.may_have_labels

    async def _with_related(
        self,
        found: Sequence[Job],
        ids: Collection[str],
        asked: Collection[str],
        never_restarted: set[str],
    ) -> list[Job]:
        """Return `found` and their other attempts, plus matching jobs from the local store.

        A stored job is added only if it is now in neither the queue nor the history.
        """
        is_id, lookup = self._context.scheduler.queue.is_id, self._context.scheduler.queue.lookup
        stored = await self._context.store.families({*ids, *(job.family for job in found)})
        answered = {id for job in found for id in (job.id, job.batch, job.family)}
        known = [*found, *(j for j in stored if answered.isdisjoint((j.id, j.batch, j.family)))]
        families = {job.family for job in known if not job.run} - never_restarted
        more = await self._restart_log.batches(families)
        more |= {job.batch for job in stored if job.tag and job.tag.replaces}
        more |= {job.origin for job in found if job.tag and job.tag.replaces and is_id(job.origin)}
        more -= set(asked)
        fresh = [*found, *(await lookup(sorted(more)) if more else ())]
        runs = {job.run for job in known if job.run}
        names = sorted(runs | {id for id in ids if not is_id(id) and _RUN_NAME.fullmatch(id)})
        of_runs = await together(self._jobs_of_run(name, named=name in ids) for name in names)
        fresh += chain.from_iterable(of_runs)
        # The job of a deleted run is still listed by the run's name, so that must find it.
        deleted = {name for name, jobs in zip(names, of_runs, strict=True) if not jobs}
        if listed := {job.batch for job in stored if job.shown_id in deleted} - {*asked, *more}:
            more |= listed
            fresh += await lookup(sorted(listed))

        remembered = {job.id: job for job in stored}
        records = {job.id: job.filled_from(remembered.get(job.id)) for job in fresh}
        learned = [
            job for job in records.values() if not job.spans and job != remembered.get(job.id)
        ]
        users = self._context.config.users or ((await self._context.shell.account()).user,)
        await self._context.store.save([job for job in learned if job.user in users])
        looked_for = {*asked, *more}
        for job in stored:
            forgotten = job.id not in records and not (job.spans and job.active)
            if forgotten and not looked_for.isdisjoint((job.id, job.batch, job.family)):
                records[job.id] = job.gone(self._context.shell.now())
        return list(records.values())

    async def _jobs_of_run(self, name: str, *, named: bool) -> list[Job]:
        """Return every attempt of a run's jobs, marked if they are all attempts of one job."""
        # `ls` loads only what it needs: see the rule on speed in docs/architecture.md.
        from jobdash.cluster.run_folders.status import status_of_run

        self._runs_read.pop(name, None)
        if not (status := await status_of_run(self._context, name, named=named)):
            return []
        jobs = status.jobs
        self._runs_read[name] = status.run, {(job.batch, job.requeues) for job in jobs}
        if len({job.index for job in jobs}) == 1 and jobs[0].index is not None:
            return [replace(job, is_whole_run=True) for job in jobs]
        return jobs
