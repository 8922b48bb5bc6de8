"""Finding a run's jobs: from the scheduler or, if it has forgotten them, from the run's folder."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from jobdash.cluster.attempts import latest_attempts, task_order
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import FolderContents, RunFolders
from jobdash.cluster.run_folders.manifest import SentBatch, StoredRun, SubmitRecord
from jobdash.errors import JobdashError
from jobdash.model.grouping import group_by
from jobdash.model.job import ENDED, Cause, Job, State, tally
from jobdash.model.spans import indices_in
from jobdash.model.words import CAUSES
from jobdash.schedulers.submission import CLOCK_SLACK_SECONDS, JobPaths
from jobdash.together import merged

_IN_FLIGHT_SECONDS = 600
"""The longest delay between recording a submit in the run's folder and the scheduler getting it."""
_UPLOAD_SECONDS = 86400
_FROM_THE_FOLDER = (
    "The scheduler has forgotten this job. Its state is read from the run's folder, "
    "and it may have started later than shown."
)


@dataclass(frozen=True, slots=True)
class RunStatus:
    """A run, and what has become of its jobs."""

    run: StoredRun
    jobs: list[Job]
    """Every attempt of the run's jobs, oldest first."""
    other_queue_message: str | None = None
    """What to tell the user if the run has unfinished jobs in a queue that jobdash cannot query."""

    def latest(self) -> dict[int, Job]:
        """Return each task's latest attempt, by index. A range of array tasks may share one Job."""
        if is_dag(self.run):
            return dict(enumerate(self._latest_nodes()))
        return {slot: job for job in self.jobs for slot in slots_of(job)}

    def counts(self) -> Counter[State]:
        if is_dag(self.run):
            return tally(self._latest_nodes())
        return Counter(job.state for job in self.latest().values())

    def _latest_nodes(self) -> list[Job]:
        latest = latest_attempts(self.jobs, lambda job, spans: job)
        return sorted((job for job in latest if job.count), key=task_order)

    @property
    def active(self) -> bool:
        return bool(self.other_queue_message) or any(job.active for job in self.jobs)

    def ended_before(self, time: float) -> bool:
        """Tell whether the run had ended by `time`.

        A run with no jobs may still be uploading, so it counts as ending a day after its creation.
        """
        created = self.run.manifest.created + (0 if self.jobs else _UPLOAD_SECONDS)
        ends = (job.ended or job.submitted or 0 for job in self.jobs)
        # The cluster's clock is known only to within a few seconds.
        return not self.active and max(created, *ends, 0) <= time + 2


@dataclass(slots=True)
class _Batch:
    """One submission that a run's folder records, and the jobs found for it so far."""

    context: ClusterContext
    run: StoredRun
    record: SubmitRecord
    sent: SentBatch
    id: str | None
    jobs: list[Job] = field(default_factory=list)

    def missing_slots(self) -> set[int]:
        known = (job for job in self.jobs if job.state is not State.UNKNOWN)
        if is_dag(self.run):  # Its one slot is DAGMan.
            return set() if any(job.batch == self.id for job in known) else {0}
        return set(self.sent.indices).difference(*map(slots_of, known))

    def add_if_ours(self, job: Job, user: str) -> None:
        """Add a job that has this submission's id, unless the id was reused for another job."""
        if not job.tag and job.user == user:
            # A site may strip the tag. The user and the time of the submit then identify the job.
            delay = (job.submitted or 0) - self.record.sent
            in_time = -CLOCK_SLACK_SECONDS < delay < _IN_FLIGHT_SECONDS
            if in_time or (job.requeues and job.name == self.run.name):
                job = self.context.scheduler.queue.with_tag(job, self.run.tag_of(self.sent))
        if job.tag and (job.tag.run, job.tag.created) == (self.run.name, self.run.manifest.created):
            self.jobs.append(job)

    def job_from_folder(
        self, slot: int, place: JobPaths, contents: FolderContents, *, superseded: bool = False
    ) -> Job:
        """Rebuild the job with index `slot` from its files, as the scheduler has forgotten it.

        `superseded` says that the job has been restarted since.
        """
        run, tag, asked = self.run, self.run.tag_of(self.sent), self.sent.resources
        job = Job(
            cluster=self.context.name,
            id=place.id,
            state=State.UNKNOWN,
            name=run.name,
            batch=self.id or place.id,
            origin=tag.run_origin(slot),
            group=run.name,
            index=slot,
            tag=tag,
            reason="The scheduler has no record of this job, and it left no result.",
            submitted=self.record.sent,
            cpus=asked.cpus and asked.cpus * run.manifest.ranks,
            gpus=asked.gpus,
            gpu_model=asked.gpu_model,
            memory_bytes=asked.memory_bytes,
            time_limit_seconds=asked.time_limit_seconds,
            partition=asked.partition,
            account=asked.account,
            workdir=run.workdir,
            stdout=place.stdout,
            stderr=place.stderr,
        )
        inputs = run.manifest.inputs_of(slot)
        has_log = (place.stdout or "").rpartition("/")[2] in contents.logs
        # The start time is lost. A job with no start shows no log, so the submit's time stands in.
        ran = replace(job, started=job.submitted, reason=_FROM_THE_FOLDER)
        if superseded:  # The results belong only to this task's last attempt.
            return ran if has_log else job
        if contents.succeeded.issuperset(inputs) if inputs else "collected" in contents.state:
            return replace(ran, state=State.COMPLETED, exit_code=0)
        if not contents.failed.isdisjoint(inputs):
            cause = Cause.EXIT_CODE
            return replace(ran, state=State.FAILED, cause=cause, summary=CAUSES[cause])
        if has_log:
            summary = "ended with no result"
            return replace(ran, state=State.FAILED, cause=Cause.OTHER, summary=summary)
        return job

    def job_without_id(self, slot: int, contents: FolderContents) -> Job:
        """Rebuild the job with index `slot`, when no scheduler id is known for its batch."""
        job = self.job_from_folder(slot, JobPaths(f"{self.run.name}+{slot}", None, None), contents)
        if job.state is not State.UNKNOWN:
            return job
        if self.context.shell.now() - self.record.sent >= _IN_FLIGHT_SECONDS:
            reason = "Its submit never reached the scheduler."
            return replace(job, state=State.FAILED, cause=Cause.OTHER, reason=reason)
        reason = "Its submit has not reached the scheduler. After ten minutes it can be restarted."
        return replace(job, reason=reason)


def is_dag(run: StoredRun) -> bool:
    return bool(run.manifest.own and run.manifest.own.dag)


def slots_of(job: Job) -> Iterable[int]:
    return indices_in(job.spans) if job.index is None else (job.index,)


async def read_statuses(context: ClusterContext, runs: Sequence[StoredRun]) -> list[RunStatus]:
    """Return each run's status, by one scheduler query and at most one read of the folders."""
    batches = {
        run.name: [
            _Batch(context, run, record, sent, sent.id or await find_id(context, run, record, sent))
            for record, sent in run.batches()
        ]
        for run in runs
    }
    with_ids = (batch for some in batches.values() for batch in some if batch.id)
    by_id = group_by(with_ids, lambda batch: batch.id or "")
    user = (await context.shell.account()).user
    # A DAG's nodes have ids of their own, and the token of the DAGMan that submitted them.
    by_token = {b.sent.token: [b] for some in by_id.values() for b in some if is_dag(b.run)}
    if by_id:
        for job in await context.scheduler.queue.lookup(list(by_id)):
            for batch in by_token.get(job.tag.token if job.tag else "") or by_id.get(job.batch, []):
                batch.add_if_ours(job, user)
    messages = {}
    if partial := [run for run in runs if any(each.missing_slots() for each in batches[run.name])]:
        # The folders are read last, so a job that ends between the two reads has left its result.
        unfinished = await context.scheduler.submitter.unfinished([r.log_prefix for r in partial])
        all_contents = await RunFolders(context).contents(partial)
        for run, queues, contents in zip(partial, unfinished, all_contents, strict=True):
            stored = await context.store.families([run.name])
            known = {batch.id for batch in batches[run.name] if batch.jobs}
            elsewhere = {id: where for id, where in queues.items() if id not in known}
            _fill_gaps(batches[run.name], contents, {j.id: j for j in stored if j.state in ENDED})
            for batch in batches[run.name]:
                if elsewhere and (batch.id is None or batch.id in elsewhere):
                    where = next(iter(elsewhere.values()))
                    messages[run.name] = f"{context.name}:{run.name} has not ended. {where}"
                    batch.jobs = [_undecided(job, where) for job in batch.jobs]
    return [
        RunStatus(run, [j for each in batches[run.name] for j in each.jobs], messages.get(run.name))
        for run in runs
    ]


def _undecided(job: Job, reason: str) -> Job:
    """Mark a job as unknown unless it has succeeded, because it may still be running."""
    if job.state is State.COMPLETED:
        return job
    return replace(job, state=State.UNKNOWN, cause=None, summary=None, reason=reason)


def _fill_gaps(batches: list[_Batch], contents: FolderContents, stored: dict[str, Job]) -> None:
    """Fill in each submission's `jobs` with those that the scheduler has forgotten.

    They come from `stored`, this machine's saved jobs by id, or else from the run's files.
    """
    superseded: set[int] = set()
    for batch in reversed(batches):
        missing = batch.missing_slots()
        if batch.id is None:
            # If a restart never arrived, the attempt before it is still the latest.
            earlier = (b.sent.indices for b in batches if b.record.number < batch.record.number)
            missing.difference_update(superseded, *earlier)
            batch.jobs = [batch.job_without_id(slot, contents) for slot in sorted(missing)]
            superseded |= missing
            continue
        if missing and is_dag(batch.run):
            tag, found = batch.run.tag_of(batch.sent), {job.id for job in batch.jobs}
            batch.jobs += (j for j in stored.values() if j.tag == tag and j.id not in found)
            missing = batch.missing_slots()
        if missing:
            indices, tag = batch.sent.indices, batch.run.tag_of(batch.sent)
            submission = batch.run.submission(tag, indices, batch.sent.resources)
            places = batch.context.scheduler.submitter.places(submission, batch.id)
            batch.jobs = [job for job in batch.jobs if job.state is not State.UNKNOWN] + [
                stored[place.id]
                if place.id in stored and stored[place.id].tag == tag
                else batch.job_from_folder(slot, place, contents, superseded=slot in superseded)
                for slot, place in zip(indices, places, strict=True)
                if slot in missing
            ]
        superseded.update(batch.sent.indices)


async def find_id(
    context: ClusterContext, run: StoredRun, record: SubmitRecord, batch: SentBatch
) -> str | None:
    """Return the scheduler's id for one submission, found by the unique token it was sent with."""
    since = record.sent - CLOCK_SLACK_SECONDS
    return next(iter(await context.scheduler.submitter.find(run.tag_of(batch), since)), None)


async def status_of_run(
    context: ClusterContext, name: str, *, named: bool = False
) -> RunStatus | None:
    """Return a run with every attempt of its jobs; None if there is no such run.

    With `named` (the user asked for this run by name), raise if it was never submitted.
    """
    run = await RunFolders(context).find(name)
    if run is None:
        return None
    if named:
        run.require_sent(context.name)
    statuses = await merged(read_statuses, [run], context)
    status = next(each for each in statuses if each.run is run)
    # In this queue, another queue's ids belong to unrelated jobs, so nothing may act on them.
    if status.other_queue_message:
        raise JobdashError(status.other_queue_message)
    return status
