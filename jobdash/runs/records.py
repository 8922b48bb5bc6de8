"""A run's jobs: from the scheduler, and from the folder where the scheduler has forgotten them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jobdash.model.job import ENDED, Cause, Job, State
from jobdash.model.spans import indices_in
from jobdash.runs.folders import Folders, Traces
from jobdash.runs.manifest import Batch, Note, StoredRun
from jobdash.runs.sending import find_batch
from jobdash.schedulers.submission import Place
from jobdash.site import Site

_IN_FLIGHT_SECONDS = 600
"""For so long after it was noted, a submit may still be on its way."""
_UPLOAD_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Census:
    run: StoredRun
    jobs: list[Job]
    """Every attempt, oldest first."""

    def latest(self) -> dict[int, Job]:
        """By slot. A range stands under each of its slots."""
        return {slot: job for job in self.jobs for slot in slots_of(job)}

    def counts(self) -> Counter[State]:
        return Counter(job.state for job in self.latest().values())

    @property
    def active(self) -> bool:
        return any(job.active for job in self.jobs)

    def ended_before(self, time: float) -> bool:
        """A run with no jobs yet may be in the middle of its upload."""
        created = self.run.manifest.created + (0 if self.jobs else _UPLOAD_SECONDS)
        ends = (job.ended or job.submitted or 0 for job in self.jobs)
        # The cluster's clock is known only to within a few seconds.
        return not self.active and max(created, *ends, 0) <= time + 2


@dataclass(slots=True)
class _Sent:
    note: Note
    batch: Batch
    id: str | None
    jobs: list[Job]

    def unaccounted(self) -> set[int]:
        known = (job for job in self.jobs if job.state is not State.UNKNOWN)
        return set(self.batch.indices).difference(*map(slots_of, known))


def slots_of(job: Job) -> Iterable[int]:
    return indices_in(job.spans) if job.index is None else (job.index,)


async def take_census(site: Site, runs: Sequence[StoredRun]) -> list[Census]:
    """One lookup for all the runs, and one look at the folders if that left gaps."""
    sent = {
        run.name: [
            _Sent(note, batch, batch.id or await find_batch(site, run, note, batch), [])
            for note, batch in run.batches()
        ]
        for run in runs
    }
    ids = [each.id for batches in sent.values() for each in batches if each.id]
    by_batch = defaultdict(list)
    for job in await site.scheduler.lookup(ids) if ids else ():
        # The tag tells our job from a later one that was given the same id.
        if job.tag:
            by_batch[job.batch, job.tag.run, job.tag.created].append(job)
    for run in runs:
        for each in sent[run.name]:
            each.jobs = by_batch[each.id or "", run.name, run.manifest.created]
    gappy = [run for run in runs if any(each.unaccounted() for each in sent[run.name])]
    for run, traces in zip(gappy, await Folders(site).traces(gappy) if gappy else (), strict=True):
        seen = await site.memory.families([run.name])
        _fill_gaps(site, run, sent[run.name], traces, {j.id: j for j in seen if j.state in ENDED})
    return [Census(run, [job for each in sent[run.name] for job in each.jobs]) for run in runs]


def _fill_gaps(
    site: Site, run: StoredRun, sent: list[_Sent], traces: Traces, seen: dict[str, Job]
) -> None:
    """How this machine saw a job end says more than the folder can."""
    superseded: set[int] = set()
    for each in reversed(sent):
        missing = each.unaccounted()
        if each.id is None:
            # A restart that never arrived leaves the attempt before it the latest.
            earlier = (old.batch.indices for old in sent if old.note.number < each.note.number)
            missing.difference_update(superseded, *earlier)
            each.jobs = [_never_sent(site, run, each, slot) for slot in sorted(missing)]
            superseded |= missing
            continue
        if missing:
            indices, tag = each.batch.indices, run.tag_of(each.batch)
            submission = run.submission(tag, indices, each.batch.resources)
            places = site.scheduler.submitter.places(submission, each.id)
            each.jobs = [job for job in each.jobs if job.state is not State.UNKNOWN] + [
                seen[place.id]
                if place.id in seen and seen[place.id].tag == tag
                else replace(
                    _record(site, run, each, slot, place),
                    **({} if slot in superseded else _verdict(run, slot, place, traces)),
                )
                for slot, place in zip(indices, places, strict=True)
                if slot in missing
            ]
        superseded.update(each.batch.indices)


def _record(site: Site, run: StoredRun, sent: _Sent, slot: int, place: Place) -> Job:
    tag, asked = run.tag_of(sent.batch), sent.batch.resources
    return Job(
        cluster=site.name,
        id=place.id,
        state=State.UNKNOWN,
        name=run.name,
        batch=sent.id or place.id,
        origin=tag.run_origin(slot),
        group=run.name,
        index=slot,
        tag=tag,
        reason="The scheduler has no record of this job, and it left no result.",
        submitted=sent.note.sent,
        cpus=asked.cpus and asked.cpus * run.manifest.ranks,
        gpus=asked.gpus,
        memory_bytes=asked.memory_bytes,
        time_limit_seconds=asked.time_limit_seconds,
        partition=asked.partition,
        account=asked.account,
        workdir=run.workdir,
        stdout=place.stdout,
        stderr=place.stderr,
    )


def _verdict(run: StoredRun, slot: int, place: Place, traces: Traces) -> dict[str, Any]:
    manifest = run.manifest
    inputs = manifest.inputs_of(slot)
    if traces.succeeded.issuperset(inputs) if inputs else "collected" in traces.state:
        return {"state": State.COMPLETED, "exit_code": 0, "reason": None}
    if not traces.failed.isdisjoint(inputs):
        reason = "The run's folder shows that it failed; the scheduler has forgotten it."
        return {"state": State.FAILED, "cause": Cause.EXIT_CODE, "reason": reason}
    if place.stdout and place.stdout.rpartition("/")[2] in traces.logs:
        reason = "It started, and ended without a result; the scheduler has forgotten why."
        return {"state": State.FAILED, "cause": Cause.OTHER, "reason": reason}
    return {}


def _never_sent(site: Site, run: StoredRun, sent: _Sent, slot: int) -> Job:
    job = _record(site, run, sent, slot, Place(f"{run.name}+{slot}", None, None))
    if site.shell.now() - sent.note.sent < _IN_FLIGHT_SECONDS:
        reason = "Its submit has not reached the scheduler. After ten minutes it can be restarted."
        return replace(job, reason=reason)
    reason = "Its submit never reached the scheduler."
    return replace(job, state=State.FAILED, cause=Cause.OTHER, reason=reason)
