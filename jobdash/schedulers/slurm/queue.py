"""Slurm's queue and history. The controller soon forgets ended jobs, and accounting lags behind."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any

from jobdash.errors import UnreachableError
from jobdash.model.grouping import group_by
from jobdash.model.job import ENDED, NO_JOBS, Cause, Invocation, Job, State
from jobdash.model.spans import Spans, indices_in
from jobdash.model.tag import Tag, find_tag
from jobdash.schedulers.parts import News, Queue
from jobdash.schedulers.slurm import dependencies, sacct
from jobdash.schedulers.slurm.accounting import Accounting, ExitCodes
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands
from jobdash.schedulers.slurm.filenames import LogWatcher
from jobdash.schedulers.slurm.ids import (
    JobId,
    id_of,
    identity,
    narrowed,
    offset_of,
    parse_id,
    parse_spans,
    without_tasks_of,
)
from jobdash.schedulers.slurm.squeue import MOST_NAMED, Controller, ids_or_batches
from jobdash.schedulers.slurm.states import ENDED_WORDS, REQUEUED, REVOKED, was_refused
from jobdash.schedulers.slurm.submit_line import STDIN, invocation_of, line_of
from jobdash.together import together
from jobdash.transport.lane import Completed
from jobdash.transport.shell_file import ShellFile, command

_LOOK_AHEAD = ShellFile(__file__, "look_ahead.sh", uses=[QUERIES])
_LAG_SECONDS = 120
"""How long accounting may take to hear of a new job."""
_RUN_FIELDS = "cause reason summary exit_code signal started nodes peak_memory_bytes stdout stderr"
_NEVER_RAN: dict[str, Any] = dict.fromkeys([*_RUN_FIELDS.split(), "expected_start"])
_WHY_REQUEUED: dict[Cause | None, str] = {
    Cause.PREEMPTED: "preempted",
    Cause.NODE_FAILURE: "its node failed",
}


class SlurmQueue(Queue):
    """Reads Slurm's jobs from the controller and from accounting, and merges their records."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self.controller = Controller(commands)
        self.accounting = Accounting(commands)
        self.roots: dict[str, dependencies.Root] = {}
        """Maps each job whose dependencies can never be met to the job at fault."""
        self._exit_codes = ExitCodes(commands)
        self._log_watcher = LogWatcher(commands.shell)
        self._known: Mapping[str, Job] = NO_JOBS
        self._last_queue: list[Job] = []
        self._is_array: dict[str, bool] = {}
        self._cancelled: dict[str, list[Job]] = defaultdict(list)
        self._lost_tags: dict[str, Tag | None] = {}
        """By array id, the `Tag` lost when the site overwrote --comment; None if it had none."""
        self._tag_first_asked: dict[str, float] = {}

    @property
    def commands_run(self) -> int:
        return self._commands.count

    @property
    def lacks_history(self) -> bool:
        return self.accounting.enabled is False

    async def keeps_history(self) -> bool:
        if self.accounting.enabled is None:
            await self.history(self._commands.shell.now())
        return bool(self.accounting.enabled)

    async def version(self) -> str:
        return (await self._commands.read("squeue --version")).text.strip().rpartition(" ")[2]

    def is_id(self, text: str) -> bool:
        return parse_id(text) is not None

    def part_of(self, job: Job, spans: Spans) -> Job:
        return narrowed(job, [index - offset_of(job) for index in indices_in(spans)])

    def invocation(self, job: Job) -> Invocation:
        return invocation_of(job)

    async def watch(self, jobs: Sequence[Job]) -> News:
        return News(worth_a_poll=await self._log_watcher.any_started(jobs))

    async def current(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        # Each pass over a long queue runs in a thread, to keep the UI responsive.
        jobs = await self.controller.queue(known)
        ids = (job.id for job in jobs if _may_be_cancelled_range(job))
        if suspects := await asyncio.to_thread(set, ids):
            await self._learn_which_are_arrays(suspects, [*jobs, *self._last_queue])
            jobs = [job for job in jobs if not (job.id in suspects and self._is_array[job.id])]
        jobs = await self._restore_tags(jobs, known)
        roots = await asyncio.to_thread(dependencies.roots, jobs)
        self._last_queue, self._known, self.roots = jobs, known, roots
        if roots:
            jobs = [
                roots[job.id].mark(job).or_equal_in(known) if job.id in roots else job
                for job in jobs
            ]
        return await asyncio.to_thread(list, filterfalse(_is_refused_attempt, jobs))

    async def asked_at_once(self, since: float) -> AbstractAsyncContextManager[object]:
        if self.lacks_history:
            return nullcontext()
        live = self.controller.query_of_all()
        name, recorded = await self.accounting.query_since(since)
        script = f"{command('jd_answer', live)}\n{command('jd_answer', recorded)}"
        return self._commands.asked_ahead([live, name], script)

    async def history(self, since: float) -> list[Job]:
        found = await self.accounting.ended_since(since)
        arrays = {job.batch for job in (*found, *self._last_queue) if "_" in job.id}
        ended = [
            job
            for job in found
            if job.state in ENDED and job.id not in arrays and not _is_refused_attempt(job)
        ]
        return await self._exit_codes.restore(ended, self._last_queue, self._known)

    async def lookup(self, ids: Sequence[str]) -> list[Job]:
        wanted = {job_id for text in ids if (job_id := parse_id(text))}
        if not wanted:
            return []
        async with await self._asked_ahead(wanted) as json_records:
            for answer in json_records:
                self._exit_codes.learn(answer)
            return await self._lookup(wanted)

    async def _asked_ahead(
        self, ids: Collection[JobId]
    ) -> AbstractAsyncContextManager[list[Completed]]:
        """Make one round trip of the three that `_lookup` needs for a job that failed long ago."""
        if not (recorded := await self.accounting.query_of(_for_sacct(ids))):
            return nullcontext([])
        live, ended = self.controller.query_of(ids), f"^({'|'.join(ENDED_WORDS)})$"
        most = 0 if self._known else self._exit_codes.most_to_ask_ahead
        script = _LOOK_AHEAD.call("look_ahead", *live, ended, *recorded, most)
        return self._commands.asked_ahead([live[0], recorded[0]], script)

    async def _lookup(
        self, wanted: Collection[JobId], of_others: Collection[str] = ()
    ) -> list[Job]:
        """`of_others` are the batches of other users, which squeue lists only one at a time."""
        asked = [wanted, *([JobId(batch)] for batch in of_others)]
        listed = [*chain.from_iterable(await together(map(self.controller.named, asked)))]
        live = await self._restore_tags(listed, thorough=True)
        # The queue alone answers only for an active job. It may lack some tasks of an array.
        active = {job.id for job in live if job.active}
        try:
            recorded = await self._recorded([it for it in wanted if str(it) not in active], live)
            recorded = await self._exit_codes.restore(recorded, live, self._known)
        except UnreachableError:
            if not _enough_without_history(wanted, live):
                raise
            recorded = []
        if len(wanted) > 1 and not of_others:
            users = await self._commands.listed_users()
            unlisted = {job.batch for job in recorded if job.active and job.user not in users}
            if unlisted := unlisted - {job.batch for job in live}:
                return await self._lookup(wanted, sorted(unlisted))
        jobs = self._merged(live, recorded)
        return [job for job in _named(wanted, jobs) if not _is_refused_attempt(job)]

    async def earlier_runs(self, jobs: Sequence[Job]) -> list[Job]:
        requeued = {job.id: job for job in jobs if job.requeues and not job.spans}
        read = partial(sacct.runs, self._commands.cluster)
        earlier = []
        for runs in await self.accounting.by_id(ids_or_batches(requeued.values()), read, "-D"):
            job = requeued.get(runs[0].id)
            # The database may not have heard of the latest run yet.
            if job and (runs[-1].submitted == job.submitted or sacct.led_to(runs[-1], job)):
                ran = (run for run in runs if run.started and run.submitted != job.submitted)
                earlier += [_as_earlier(run, job) for run in ran]
        return earlier

    def reconcile(self, live: Job, recorded: Job) -> Job:
        """Return squeue's record, with details from sacct's once both show the same final state."""
        if live.state is State.PENDING and live.requeues and sacct.led_to(recorded, live):
            why = _WHY_REQUEUED.get(recorded.cause)
            told = not why or why in (live.summary or "")
            return live if told else replace(live, summary=f"{why}; {live.summary}")
        if live.state not in ENDED or recorded.state is not live.state:
            return live
        if (recorded.submitted or 0) < (live.submitted or 0):
            return live
        return replace(
            live,
            cause=recorded.cause or live.cause,
            reason=live.reason or recorded.reason,
            summary=recorded.summary if recorded.cause is Cause.OUT_OF_MEMORY else live.summary,
            peak_memory_bytes=recorded.peak_memory_bytes,
            peak_counts_cache=recorded.peak_counts_cache,
            extra={**recorded.extra, **live.extra},
        )

    async def with_commands(self, jobs: Sequence[Job]) -> list[Job]:
        lines = await self.accounting.submit_lines({job.batch for job in jobs})
        return [
            replace(job, extra={**job.extra, "line": line})
            for job in jobs
            if (line := lines.get(job.batch))
        ]

    def with_tag(self, job: Job, tag: Tag) -> Job:
        self._lost_tags[job.batch] = tag
        return replace(job, **identity(id_of(job), tag))

    def note_cancelled(self, jobs: Iterable[Job]) -> None:
        """Remember these jobs: Slurm keeps no record of array tasks cancelled while waiting."""
        for job in jobs:
            self._is_array[job.batch] = "_" in job.id
            if "_" in job.id and job.started is None:
                self._cancelled[job.batch].append(self._as_cancelled(job))

    async def _restore_tags(
        self, jobs: list[Job], known: Mapping[str, Job] = NO_JOBS, *, thorough: bool = False
    ) -> list[Job]:
        """Put jobdash's `Tag` back on jobs whose --comment, which held it, the site overwrote.

        Unless `thorough`, look up only the jobs whose script shows that jobdash sent them.
        """
        tags = self._lost_tags
        untagged = {
            job.batch
            for job in jobs
            if job.comment
            and not job.tag
            and (thorough or job.batch in tags or job.extra["command"].startswith(STDIN))
        }
        if not untagged:
            return jobs
        await self._look_up_tags(untagged - tags.keys())
        return [
            self.with_tag(job, tag).or_equal_in(known)
            if job.batch in untagged and (tag := tags.get(job.batch))
            else job
            for job in jobs
        ]

    async def _look_up_tags(self, batches: Collection[str]) -> None:
        """Recover jobdash's tags from the original --comment in sacct's SubmitLine column."""
        with suppress(UnreachableError):
            for batch, line in (await self.accounting.submit_lines(batches)).items():
                self._lost_tags[batch] = find_tag(line)
        now = time.monotonic()
        for batch in batches:
            if self._tag_first_asked.setdefault(batch, now) < now - _LAG_SECONDS:
                self._lost_tags.setdefault(batch, None)

    async def _recorded(self, ids: Collection[JobId], live: Sequence[Job]) -> list[Job]:
        """Return sacct's records for these ids, plus stand-ins for tasks Slurm has no record of."""
        named = _for_sacct(ids)
        batches = {id for id in named if "_" not in id}
        tasks = {str(job_id): job_id for job_id in ids if job_id.batch not in batches}
        found = await self.accounting.jobs(named)
        # sacct does not find a task that is part of a range.
        seen = {job.id for job in (*found, *live)}
        if more := {job_id.batch for text, job_id in tasks.items() if text not in seen}:
            found = [job for job in found if job.batch not in more]
            found += await self.accounting.jobs(sorted(more))
        found = _without_namesakes(found, live)
        return [*found, *self._without_a_record(batches | more, live, found)]

    def _without_a_record(
        self, batches: Collection[str], live: Sequence[Job], recorded: Sequence[Job]
    ) -> Iterator[Job]:
        """Yield one record per array for its submitted tasks that squeue and sacct both omit."""
        arrays = group_by((job for job in recorded if job.batch in batches), lambda job: job.batch)
        queued = group_by(live, lambda job: job.batch)
        for batch, jobs in arrays.items():
            tasks = indices_in(_submitted_tasks(jobs[0]))
            for job in (*jobs, *queued.get(batch, ())):
                tasks -= id_of(job).tasks
            if tasks and not was_refused(jobs[0]):
                rest = narrowed(jobs[0], tasks)
                # Until the database has the whole array as ended, it may just be behind.
                caught_up = all(job.state in ENDED for job in jobs)
                yield self._as_cancelled(rest) if caught_up else _as_lost(rest)

    def _merged(self, live: Sequence[Job], recorded: Sequence[Job]) -> list[Job]:
        """Combine squeue's and sacct's records, so that each task appears exactly once."""
        groups = {job.batch for job in (*live, *recorded) if job.id != job.batch}
        groups.update(batch for batch, is_array in self._is_array.items() if is_array)
        # A cancelled range, or a heterogeneous job that never ran, may show with a plain id.
        jobs = {job.id: job for job in live if job.id not in groups}
        waiting: dict[str, set[int]] = {job.batch: id_of(job).tasks for job in live if job.spans}
        ended: list[Job] = []
        lost: list[Job] = []
        for job in recorded:
            if job.id in jobs and jobs[job.id].native_state != REVOKED:
                jobs[job.id] = self.reconcile(jobs[job.id], job)
            elif job.id in groups or id_of(job).task in waiting.get(job.batch, ()):
                continue
            elif job.state not in ENDED:
                lost.append(_as_lost(job) if job.active else job)
            elif job.spans:
                ended.append(job)
            else:
                jobs[job.id] = job
        merged = list(jobs.values())
        cancelled = [job for batch in groups for job in self._cancelled.get(batch, ())]
        # From the most to the least certain source, each adds only the tasks still missing.
        for layer in (ended, *([job] for job in cancelled), lost):
            merged += list(without_tasks_of(merged, layer))
        return merged

    async def _learn_which_are_arrays(self, ids: set[str], seen: Sequence[Job]) -> None:
        """Find out which of these plain ids belong to an array."""
        if unknown := ids - self._is_array.keys():
            for job in seen:
                if job.batch in unknown and (job.active or job.id != job.batch):
                    self._is_array[job.batch] = job.id != job.batch
        if unknown := ids - self._is_array.keys():
            try:
                recorded = await self.accounting.jobs(sorted(unknown))
            except UnreachableError:
                recorded = []
            arrays = {job.batch for job in recorded if "_" in job.id or _submitted_tasks(job)}
            self._is_array.update({batch: batch in arrays for batch in unknown})

    def _as_cancelled(self, job: Job) -> Job:
        return replace(
            job,
            **_NEVER_RAN,
            state=State.CANCELLED,
            native_state="CANCELLED",
            queued=False,
            ended=job.ended or int(self._commands.shell.now()),
        )


def _for_sacct(ids: Collection[JobId]) -> list[str]:
    """Return the ids to ask sacct for. A few tasks are named, as their array may be huge."""
    batches = {job_id.batch for job_id in ids if job_id.task is None or len(ids) > MOST_NAMED}
    return sorted(batches.union(str(job_id) for job_id in ids if job_id.batch not in batches))


def _as_earlier(run: Job, job: Job) -> Job:
    """Return `run`, which a requeue cut short, as an ended, earlier attempt at `job`."""
    if run.state not in ENDED:
        summary = run.summary if run.cause else REQUEUED
        run = replace(run, state=State.CANCELLED, summary=summary)
    return replace(run, origin=job.origin, group=job.group, index=job.index, tag=job.tag)


def _without_namesakes(recorded: list[Job], live: Sequence[Job]) -> list[Job]:
    """Drop older jobs that had the same id. Up to 23.02, sacct lists those too."""
    newest = {job.batch: job for job in (*sorted(recorded, key=lambda j: j.submitted or 0), *live)}
    return [
        job
        for job in recorded
        if job.user == (last := newest[job.batch]).user
        and not (last.id == last.batch and last.started and "_" in job.id)
    ]


def _as_lost(job: Job) -> Job:
    """Mark a job as unknown: the controller has forgotten it, and accounting has no ending."""
    if job.spans:
        job = replace(job, **_NEVER_RAN, ended=None, native_state="")
    summary = "no record; probably cancelled" if job.spans else "ended; result not recorded yet"
    return replace(job, state=State.UNKNOWN, cause=None, reason=None, summary=summary)


def _submitted_tasks(job: Job) -> Spans:
    return parse_spans(line_of(job).value("array") or "")


def _may_be_cancelled_range(job: Job) -> bool:
    """Tell whether this may be a cancelled range, which squeue shows as a plain job."""
    return job.state is State.CANCELLED and job.started is None and job.id == job.batch


def _is_refused_attempt(job: Job) -> bool:
    """Tell whether jobdash sent this job and sbatch refused it.

    Such a record is not listed, because it would hide the attempt that really ran.
    """
    return job.tag is not None and was_refused(job)


def _enough_without_history(ids: Iterable[JobId], live: Sequence[Job]) -> bool:
    """Tell whether the queue alone answers a lookup while accounting is down."""
    # Part of an array will do while it is active, as no one can then take it for finished.
    known = {job.id for job in live} | {job.batch for job in live if job.active}
    return all(
        str(job_id) in known or (job_id.task is None and job_id.batch in known) for job_id in ids
    )


def _named(ids: Collection[JobId], jobs: Iterable[Job]) -> Iterator[Job]:
    """Yield the records that match `ids`. For the id `7_3`, cut task 3 out of `7_[1-9]`."""
    whole = {job_id.batch for job_id in ids if job_id == JobId(job_id.batch)}
    components = {str(job_id) for job_id in ids if job_id.component is not None}
    alone: defaultdict[str, set[int]] = defaultdict(set)
    among: defaultdict[str, set[int]] = defaultdict(set)
    for job_id in ids:
        tasks_by_batch = among if job_id.spans else alone
        tasks_by_batch[job_id.batch] |= job_id.tasks
    for job in jobs:
        job_id = id_of(job)
        if not job.spans:
            wanted = job_id.task in alone[job.batch] or job_id.task in among[job.batch]
            if wanted or job.batch in whole or job.id in components:
                yield job
        elif job.batch in whole and not alone[job.batch]:
            yield job
        else:
            tasks = job_id.tasks
            yield from (narrowed(job, [task]) for task in sorted(tasks & alone[job.batch]))
            rest = (tasks if job.batch in whole else tasks & among[job.batch]) - alone[job.batch]
            if rest:
                yield narrowed(job, rest)
