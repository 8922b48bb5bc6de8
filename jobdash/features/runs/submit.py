"""Submitting a run's jobs at most once.

Each batch (a job or array) carries a random token, which is first saved in the run's folder. If
the scheduler's reply is lost, the token finds the jobs.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import SentBatch, StoredRun, SubmitRecord
from jobdash.cluster.run_folders.status import find_id
from jobdash.errors import JobdashError, OutcomeUnknownError, UnreachableError, UsageError
from jobdash.model.job import Job
from jobdash.model.resources import Resources
from jobdash.model.spans import indices_in
from jobdash.model.tag import Tag
from jobdash.schedulers.submission import RefusedError, Submission, at_most_once


@dataclass(frozen=True, slots=True)
class RequestedResources:
    """The resources that some of a run's jobs first asked for, and those for their restart."""

    first: Resources
    now: Resources

    def amended(self, change: Resources, run: StoredRun) -> "RequestedResources":
        """Return a copy with `change` applied to `now`. `change.cpus` is per job, not per rank."""
        change = replace(
            change,
            cpus=change.cpus and -(-change.cpus // run.manifest.ranks),
            avoid=",".join(filter(None, (self.now.avoid, change.avoid))) or None,
        )
        given = {key: new for key, new in asdict(change).items() if new is not None}
        return RequestedResources(self.first, replace(self.now, **given))


async def plan_resubmission(
    context: ClusterContext,
    run: StoredRun,
    requests: Mapping[RequestedResources, Sequence[Job]],
    tag: Tag,
    *,
    anew: bool = False,
    new_options: Sequence[str] = (),
) -> list[Submission]:
    """Return the submissions that run these jobs again, leaving out a separate `--collect` job.

    Dependencies on the old jobs will move to the new ones, unless `anew` is set.
    """
    groups = []
    for resources, jobs in requests.items():
        slots = {slot for job in jobs for slot in indices_in(job.spans) or {job.index or 0}}
        if run.manifest.finale:
            slots.discard(run.manifest.slots)
        if slots:
            group = run.submission(tag, sorted(slots), resources.now)
            like = (jobs[0], resources.first)
            groups.append(
                replace(group, like=like, new_options=new_options, replaces=() if anew else jobs)
            )
    return await split_batches(context, run, groups)


async def split_batches(
    context: ClusterContext, run: StoredRun, groups: Sequence[Submission]
) -> list[Submission]:
    """Split each submission in `groups` into arrays small enough for the scheduler.

    Each group after the first gets a new tag. The groups divide `--max-running` between them.
    """
    cap = run.manifest.max_running
    if cap and cap < len(groups):
        raise UsageError(
            f"The inputs make {len(groups)} different requests, which cannot share a cap of {cap} "
            f"running jobs. Raise --max-running to {len(groups)}, or make the requests alike."
        )
    submitter = context.scheduler.submitter
    batches: list[Submission] = []
    for number, group in enumerate(groups):
        share = cap and (cap + number) // len(groups)
        group = replace(group, max_running=share, tag=run.manifest.tag() if number else group.tag)
        batches += await submitter.split(group)
    return batches


def collect_job(run: StoredRun) -> Submission:
    """Return the submission of the extra job that combines the run's results (`--collect`)."""
    return run.submission(run.manifest.tag(), [run.manifest.slots], Resources())


async def submit_batches(
    context: ClusterContext, run: StoredRun, submissions: Sequence[Submission]
) -> list[str]:
    """Record the submissions in the run's folder, submit them, and return the scheduler's ids."""
    batches = [SentBatch.of(each) for each in submissions]
    return await submit_recorded(
        context, run, batches, lambda: context.scheduler.submitter.submit(submissions)
    )


async def submit_recorded(
    context: ClusterContext,
    run: StoredRun,
    batches: Sequence[SentBatch],
    submit: Callable[[], Awaitable[list[str]]],
) -> list[str]:
    """Record the batches in the run's folder, call `submit`, and record the ids that it returns.

    `submit` returns the scheduler's ids in the order of `batches`, and may return fewer.
    """
    record = new_record(context, run, batches)
    try:
        await context.shell.write_file(f"{run.path}/{record.path}", record.to_json() + "\n")
    except OutcomeUnknownError:
        raise UnreachableError(
            f"The connection to {context.name} was lost before any job was sent. Try again."
        ) from None
    return await submit_and_record_ids(context, run, record, submit)


def new_record(
    context: ClusterContext, run: StoredRun, batches: Sequence[SentBatch]
) -> SubmitRecord:
    number = run.submits[-1].number + 1 if run.submits else 0
    return SubmitRecord(number=number, sent=context.shell.now(), batches=tuple(batches))


async def submit_and_record_ids(
    context: ClusterContext,
    run: StoredRun,
    record: SubmitRecord,
    submit: Callable[[], Awaitable[list[str]]],
) -> list[str]:
    """Do the rest of `submit_recorded`. The record must be saved before any job is submitted."""
    batches, path = record.batches, f"{run.path}/{record.path}"

    async def record_ids(ids: Sequence[str]) -> None:
        # Should this fail, the tokens still lead to the jobs.
        made = (replace(each, id=id) for each, id in zip(batches, ids, strict=False))
        settled = replace(record, batches=tuple(made))
        with suppress(JobdashError):
            await context.shell.write_file(path, settled.to_json() + "\n")

    async def find() -> list[str]:
        return [id for batch in batches if (id := await find_id(context, run, record, batch))]

    ref = f"{context.name}:{run.name}"
    advice = f"Do not submit it again before `jobdash runs` shows what became of {ref}."
    try:
        ids = await at_most_once(submit, find, advice, len(batches))
    except OutcomeUnknownError:
        raise
    except JobdashError as error:
        await record_ids(error.batches if isinstance(error, RefusedError) else ())
        raise
    context.store.polls.request()
    await record_ids(ids)
    return ids
