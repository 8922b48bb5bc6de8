"""Explaining why a job waits: Slurm's reason, and the cap or the other job behind it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jobdash.errors import UnreachableError
from jobdash.model.job import Cause, Job, State
from jobdash.model.starts import moment
from jobdash.model.text import plural
from jobdash.model.units import MIB, format_duration, format_size
from jobdash.schedulers.parts import Explainer, Explanation
from jobdash.schedulers.slurm import dependencies, formats
from jobdash.schedulers.slurm.ids import JobId
from jobdash.schedulers.slurm.queue import SlurmQueue
from jobdash.schedulers.slurm.site import Cap, SlurmSite
from jobdash.schedulers.slurm.states import REQUEUED, Reason, known_reason

_NOUNS = {"cpu": "CPU", "node": "node", "gres/gpu": "GPU", "billing": "billing unit", "": "job"}
_FLAGS = {"cpu": "--cpus {}", "gres/gpu": "--gpus {}"}
_WHOSE = {"PU": " for each user", "PA": " for each account", "PN": " on each node"}
_CEILINGS = re.compile(r"MaxWallPJ|MaxTRES(Mins)?P[JN]")
_SHARED = re.compile(r"(Grp|Max)(TRES(RunMins)?|Jobs)(P[UA])?")
_WAITS_FOR_NODES = re.compile("ReqNodeNotAvail|Nodes.required|Resources|Priority|None")
_ALLOCATIONS = ("GrpTRESMins", "GrpWall")
_UNKNOWN_REASON = Reason(
    pattern="",
    summary="",
    meaning="Slurm gives a reason that jobdash does not know.",
    starts_by_itself=None,
    advice="See JOB REASON CODES in `man squeue`.",
)


class Obstacle(NamedTuple):
    """A cap that keeps a job from starting."""

    words: str
    """The obstacle in words, such as `asks for 3 GPUs; QOS normal allows 2`."""
    starts_by_itself: bool | None
    for_ever: bool = False
    """True if waiting will never help, whichever other jobs end."""
    advice: str | None = None
    flags: str = ""
    """The options of `jobdash edit` that would make the job fit."""


class SlurmExplainer(Explainer):
    """Says why a Slurm job does not start."""

    def __init__(self, queue: SlurmQueue, site: SlurmSite) -> None:
        self._queue, self._site = queue, site
        self._judged: dict[tuple[object, ...], Obstacle | None] = {}

    async def explain(self, job: Job) -> Explanation:
        general = _from_reason(job)
        if (job.summary or "").endswith(REQUEUED):
            return replace(general, meaning="It waits out the pause that follows a requeue.")
        if job.reason == "JobArrayTaskLimit":
            return await self._of_array_limit(job, general)
        if (job.reason or "").startswith("Dependency"):
            return await self._of_dependency(job, general)
        if found := await self._obstacle(job):
            return replace(
                general,
                meaning=f"It {found.words}.",
                starts_by_itself=found.starts_by_itself,
                advice=found.advice,
                remedy="edit" if found.for_ever or found.flags else None,
                flags=found.flags,
            )
        if found_delay := await self._of_maintenance(job, general):
            return found_delay
        has_choice = "," in (job.partition or "")
        if general.starts_by_itself is False and job.state is State.PENDING and has_choice:
            advice = "That is the reason in one of its partitions. It may still start in another."
            return replace(general, starts_by_itself=None, advice=advice)
        return general

    async def with_dead_ends(self, jobs: Sequence[Job]) -> list[Job]:
        """Mark the jobs that can never start. Each distinct request is checked once."""
        judged = []
        for job in jobs:
            if job.state is State.PENDING and not job.cause:
                request = (job.reason, job.extra.get("tres"), job.time_limit_seconds)
                key = (*request, job.partition, job.qos, job.account)
                if key not in self._judged:
                    self._judged[key] = await self._obstacle(job)
                if (found := self._judged[key]) and found.for_ever:
                    job = replace(job, cause=Cause.OTHER, summary=found.words)
                elif job.reason == "Dependency" and (root := self._queue.roots.get(job.id)):
                    job = root.mark(job)
            judged.append(job)
        return judged

    async def _obstacle(self, job: Job) -> Obstacle | None:
        """Return a limit that blocks the job, preferring a temporary one.

        Return None if any of the job's partitions has no limit that blocks it.
        """
        known = known_reason(job.reason)
        if not known or not known.is_a_cap:
            return None
        of_account = (job.reason or "").startswith("Assoc")
        choices = await self._site.caps(job, parents=of_account)
        found = [each for caps in choices if (each := _worst_obstacle(job, caps))]
        return min(found, key=lambda each: each.for_ever) if len(found) == len(choices) else None

    async def _of_maintenance(self, job: Job, general: Explanation) -> Explanation | None:
        """Explain the wait of a job whose time limit reaches into maintenance."""
        if job.state is not State.PENDING or not _WAITS_FOR_NODES.match(job.reason or "None"):
            return None
        with suppress(UnreachableError):
            if delay := await self._site.delay_of(job):
                seconds, now = job.time_limit_seconds, self._site.now()
                soonest = f"As it is, it cannot start before {moment(delay.until, now)}."
                limit = f"Its time limit of {format_duration(seconds)}" if seconds else "It"
                return replace(
                    general,
                    meaning=delay.cause(limit, now),
                    evidence=(*general.evidence, soonest),
                    starts_by_itself=True,
                    advice=delay.advice,
                    remedy="edit" if delay.flags else None,
                    flags=delay.flags,
                )
        return None

    async def _of_array_limit(self, job: Job, general: Explanation) -> Explanation:
        # squeue shows the limit only on the array's range of waiting tasks.
        tasks = [job] if job.spans else await self._queue.controller.named([JobId(job.batch)])
        advice = f"`jobdash edit {job.cluster}:{job.family} --max-running N` changes the limit."
        if most := max((each.max_running or 0 for each in tasks), default=0):
            meaning = f"Its array may run {plural(most, 'task')} at a time, and is at that limit."
            return replace(general, meaning=meaning, advice=advice)
        return replace(general, advice=advice)

    async def _only_thinned(self, job: Job, awaited: Sequence[str]) -> list[str]:
        """Return the refs of all that the job awaits, if only cancelled tasks are in its way."""
        if any(each.kind != "afterok" for each in dependencies.conditions(job)):
            return []
        found = await self._queue.lookup(sorted({id.partition("_")[0] for id in awaited}))
        kept = [each for each in found if each.active or each.state is State.COMPLETED]
        families = dict.fromkeys(each.family for each in found)
        is_thinned = len(kept) < len(found) and {each.family for each in kept} == families.keys()
        if not is_thinned or any(each.cause or each.broken for each in found):
            return []
        return [f"{job.cluster}:{family}" for family in families]

    async def _of_dependency(self, job: Job, general: Explanation) -> Explanation:
        root, awaited = dependencies.own_root(job), dependencies.awaited(job)
        if not root and job.reason == "Dependency" and awaited:
            queue = await self._queue.controller.queue()
            root = dependencies.roots([*queue, job]).get(job.id)
            held = (each for each in queue if each.state is State.HELD)
            if not root and (parent := next((e for e in held if e.batch in awaited), None)):
                meaning = f"It waits for job {parent.id}, which is on hold."
                return replace(general, meaning=meaning, starts_by_itself=None)
        if not root:
            return general
        via = f"It waits for job {root.through}, and so for" if root.through else "It needs"
        if not root.through and (refs := await self._only_thinned(job, awaited)):
            return replace(
                general,
                meaning=f"It needs all of job {root.id}, of which some tasks were cancelled.",
                starts_by_itself=False,
                advice="It can wait for the other tasks alone.",
                remedy="edit",
                flags=" ".join(f"--after {ref}" for ref in refs),
            )
        advice = {
            "did not succeed": f"Restart job {root.id}, and this one waits for the new attempt.",
            "cannot start": f"`jobdash why {job.cluster}:{root.id}` says what is in the way.",
        }
        return replace(
            general,
            meaning=f"{via} job {root.id}, which {root.trouble}.",
            starts_by_itself=False,
            advice=advice.get(root.trouble),
            remedy="cancel",
        )


def _from_reason(job: Job) -> Explanation:
    """Explain a wait from Slurm's reason alone."""
    evidence: tuple[str, ...] = (f"Slurm's reason: {job.reason}",) if job.reason else ()
    if "Dependency" in (job.reason or "") and (dependency := job.extra.get("dependency")):
        evidence += (f"Depends on: {dependency}",)
    known = known_reason(job.reason) or _UNKNOWN_REASON
    return Explanation(
        meaning=known.meaning,
        starts_by_itself=known.starts_by_itself,
        evidence=evidence,
        advice=known.advice,
        remedy=known.remedy,
    )


def _worst_obstacle(job: Job, caps: Sequence[Cap]) -> Obstacle | None:
    """Return the cap that blocks the job in one partition, preferring a permanent one."""
    reason = job.reason or ""
    # What Slurm names as the reason comes first, where several caps are reached.
    ordered = sorted(caps, key=lambda c: c.holder.startswith("QOS") == reason.startswith("Assoc"))
    spent = re.match(r"\w+Grp(?!.*Run).*(Minutes|Wall)", reason)
    check = partial(_check_allocation, caps=caps) if spent else _check_current_use
    found = [
        each
        for cap in ordered
        if cap.most is not None
        and (each := check_size(job, cap, cap.most) or check(job, cap, cap.most))
    ]
    return max(found, key=lambda each: each.for_ever, default=None)


def check_size(job: Job, cap: Cap, most: int) -> Obstacle | None:
    """Return an obstacle if the job's request would break this limit even with nothing running."""
    asked = _asked(job, cap)
    if cap.name == "MinTRESPJ" and asked < most:
        words = f"asks for {_amount(cap, asked)}; {cap.holder} demands at least {most:,}"
        return Obstacle(words, False, True, "Ask for more, or choose another QOS or partition.")
    if asked <= most or not (_CEILINGS.fullmatch(cap.name) or _SHARED.fullmatch(cap.name)):
        return None
    allowed = _number(cap, most) + _WHOSE.get(cap.name[-2:], "")
    words = f"asks for {_amount(cap, asked)}; {cap.holder} allows {allowed}"
    other = cap.holder.split()[0] if cap.holder.startswith(("QOS", "part")) else "account"
    advice = f"Ask for less, or choose another {other}."
    return Obstacle(words, False, True, advice, _flags_to_fit(job, cap, most))


def check_use(job: Job, cap: Cap, caps: Sequence[Cap], *, safe: bool) -> Obstacle | None:
    """Return an obstacle if what is in use or spent leaves too little of this cap for a new job.

    Unless the site enforces `safe` limits, a job starts while anything is left of an allocation.
    """
    if cap.most is None:
        return None
    counts = safe or cap.used >= cap.most
    lacking = _check_allocation(job, cap, cap.most, caps) if counts else None
    return lacking or _check_current_use(job, cap, cap.most)


def _check_current_use(job: Job, cap: Cap, most: int) -> Obstacle | None:
    """Return an obstacle if running jobs leave too little of the cap for this one."""
    asked = _asked(job, cap)
    if not _SHARED.fullmatch(cap.name) or not asked or asked <= most - cap.used:
        return None
    words = f"{cap.holder} allows {_amount(cap, most)} at once{_WHOSE.get(cap.name[-2:], '')}"
    if not cap.resource:
        return Obstacle(f"waits for a job to end: {words}", True)
    used = _number(cap, cap.used)
    return Obstacle(f"asks for {_amount(cap, asked)}; {words}, with {used} in use", True)


def _check_allocation(job: Job, cap: Cap, most: int, caps: Sequence[Cap]) -> Obstacle | None:
    """Return an obstacle if too little is left of an allocation of minutes."""
    if cap.name not in _ALLOCATIONS:
        return None
    asked, left = _asked(job, cap), int(most - cap.used)
    if asked and left <= 0:
        words = f"cannot start: {cap.holder} has spent its allocation of {_amount(cap, most)}"
        return Obstacle(words, False, False, "Ask the cluster's admins to refill it.")
    running = (cap.holder, "GrpTRESRunMins", cap.resource)
    promised = int(sum(each.used for each in caps if each[:3] == running))
    if not asked or asked <= left - promised:
        return None
    words = f"asks for {_amount(cap, asked)}; {cap.holder} has {_number(cap, left)} left"
    if left < most:
        words += f" of {_number(cap, most)}"
    if promised:
        words += f", and running jobs may still use {_number(cap, promised)}"
    for_ever = asked > most or (asked > left and not cap.decays)
    advice = "The allocation is not spent. A shorter time limit, or a smaller job, would fit in it."
    flags = _flags_to_fit(job, cap, left - promised)
    return Obstacle(words, False if asked > left else None, for_ever, advice, flags)


def _asked(job: Job, cap: Cap) -> int:
    """Return how much the job asks for, in the cap's unit."""
    minutes = (job.time_limit_seconds or 0) // 60
    if not cap.resource:
        return minutes if "Wall" in cap.name else 1
    field = formats.trackables(job.extra.get("tres", "")).get(cap.resource, "")
    amount = formats.mebibytes(field) if cap.resource == "mem" else formats.size(field)
    shares = (job.node_count or 1) if cap.name.endswith("PN") else 1
    return (amount or 0) * (minutes if "Mins" in cap.name else 1) // shares


def _flags_to_fit(job: Job, cap: Cap, most: int) -> str:
    """Return the options of `jobdash edit` that bring the job's request down to `most`."""
    if "Mins" in cap.name or "Wall" in cap.name:
        minutes = (job.time_limit_seconds or 0) // 60 * most // _asked(job, cap)
        return f"--time {minutes}m" if minutes > 0 else ""
    if cap.resource == "mem":
        return f"--mem {most // (1 if cap.name.endswith('PN') else job.node_count or 1)}M"
    return _FLAGS.get(cap.resource, "").format(most) if most and cap.name[-2:] != "PN" else ""


def _number(cap: Cap, amount: float) -> str:
    """Format an amount with no noun: `8`, not `8 CPUs`. Times and sizes keep their unit."""
    has_unit = "Wall" in cap.name or cap.resource == "mem"
    return _amount(cap, amount) if has_unit else f"{int(amount):,}"


def _amount(cap: Cap, amount: float) -> str:
    """Format an amount in the cap's unit, such as `8 CPUs` or `100 GPU-minutes`."""
    if "Wall" in cap.name:
        return format_duration(amount * 60)
    if cap.resource == "mem":
        return format_size(amount * MIB) + ("-minutes" if "Mins" in cap.name else "")
    kind, _, model = cap.resource.partition(":")
    noun = f"{model} {_NOUNS.get(kind, kind.rpartition('/')[2])}".strip()
    return plural(int(amount), f"{noun}-minute" if "Mins" in cap.name else noun)
