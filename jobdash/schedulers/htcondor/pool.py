"""Says what the pool has free, and why a job does not start."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from shlex import join

from jobdash.model.job import Cause, Job, State
from jobdash.model.resources import Limit, Partition, limits_of
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import gpus, reasons
from jobdash.schedulers.htcondor.ads import Ad, parse_ads
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.htcondor.queue import HTCondorQueue
from jobdash.schedulers.parts import Explainer, Explanation, Objection, Outlook, Site
from jobdash.schedulers.site_cache import CachedQuery
from jobdash.schedulers.submission import Submission
from jobdash.together import merged

SLOT_ATTRIBUTES = (
    *("State", "Cpus", "Memory", "GPUs", "DedicatedScheduler"),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"),
)
_SLOTS_QUERY = "condor_status -constraint 'DynamicSlot =!= true' -json -attributes " + ",".join(
    SLOT_ATTRIBUTES
)
_PARALLEL_UNIVERSE = 11
_SURVEY_SECONDS = 15
_NO_PARALLEL = Explanation(
    meaning="It is a parallel job, and no machine of this pool is set up for those.",
    starts_by_itself=False,
    advice="On one machine, use the vanilla universe with request_cpus and call mpirun.",
    remedy="cancel",
)
_CLAUSE = re.compile(r"^\[\d+\] +(\d{1,9}) +([^\s\[].*?) *$", re.MULTILINE)
_POOL = re.compile(r"Of (\d{1,9}) (?:machines|slots)")
_REQUESTS = {
    "RequestMemory": ("as much memory", "Ask for less memory."),
    "RequestCpus": ("as many CPUs", "Ask for fewer CPUs."),
    "RequestGPUs": ("as many suitable GPUs", "Ask for fewer GPUs, or another model."),
    "RequestDisk": ("as much disk", None),
}


class HTCondorPool(Site, Explainer):
    """Reads the pool's slots with condor_status, and a job's chances with condor_q."""

    def __init__(self, commands: HTCondorCommands, queue: HTCondorQueue) -> None:
        self._commands, self._queue = commands, queue

    async def capacity(self) -> list[Partition]:
        pool = pool_capacity(await self._slots())
        slots = await gpus.slots(self._commands) if pool.gpus else []
        return [replace(pool, gpu_models=gpus.by_model(slots))]

    async def starts(self, submission: Submission, shown: Callable[[Partition], bool]) -> Outlook:
        from jobdash.schedulers.htcondor import survey

        queries = (_SLOTS_QUERY, gpus.slots_query(), survey.QUERY_WITH_USE)
        answer = await self._commands.ask(r" && printf '\0' && ".join(queries))
        slots, gpu_slots, listing = answer.split(b"\0", 2)
        models = gpus.by_model(gpus.parse_slots(gpu_slots))
        pool = replace(pool_capacity(parse_ads(slots)), gpu_models=models)
        return Outlook([survey.start_in(pool, submission, listing.decode(errors="replace"))])

    async def limits(self, job: Job) -> list[Limit]:
        return limits_of([pool_capacity(await self._slots())])

    async def gpu_jobs(self) -> list[Job]:
        return gpus.holders(await gpus.slots(self._commands), await self._queue.wanting_gpus())

    async def objections(self, submissions: Sequence[Submission]) -> list[Objection]:
        from jobdash.schedulers.htcondor import survey

        needs = [need for each in submissions for need in survey.needs_of(each)]
        query = CachedQuery(self._commands, survey.QUERY, "condor_status", _SURVEY_SECONDS)
        return await query.faults(partial(survey.objections, needs)) if needs else []

    async def explain(self, job: Job) -> Explanation:
        ad = (await merged(self._queue.ads, [job])).get(job.id, Ad())
        if job.state is State.HELD:
            disk = max(ad.number(name) or 0 for name in ("RequestDisk", "DiskUsage_RAW"))
            return reasons.explain_hold(job, ad.number("HoldReasonCode"), disk)
        if job.summary:
            return _explain_unmatched(job)
        slots = await self._slots()
        runs_parallel = any("DedicatedScheduler" in slot for slot in slots)
        if ad.get("JobUniverse") == _PARALLEL_UNIVERSE and not runs_parallel:
            return _NO_PARALLEL
        done = await self._commands.run(join(["condor_q", "-better-analyze", job.id]), timeout=120)
        if not done.ok and not done.stdout:
            raise self._commands.failure("condor_q", done)
        gpu_slots = await gpus.slots(self._commands, ad) if job.gpus else []
        fits = _size_fits(slots, job) and _gpus_fit(gpu_slots, job)
        return explain_idle(done.text, fits=fits)

    async def _slots(self) -> list[Ad]:
        return parse_ads(await self._commands.ask(_SLOTS_QUERY))


def _explain_unmatched(job: Job) -> Explanation:
    """Explain why a job is not yet up for matchmaking: unsubmitted, unmaterialized or staging."""
    if job.cause and job.native_state == "Unmaterialized":
        return reasons.explain_blocked(job)
    if job.cause is Cause.DEPENDENCY:
        meaning = "These nodes wait for earlier ones, and those are held. Restart the held nodes."
        return Explanation(meaning=meaning, starts_by_itself=False)
    meaning = {
        "Unsubmitted": "DAGMan submits these nodes once their parents have succeeded.",
        "Unmaterialized": "HTCondor makes these jobs a few at a time, as earlier ones move on.",
    }.get(job.native_state, f"It is about to start: {job.summary}.")
    return Explanation(meaning=meaning, starts_by_itself=True)


def explain_idle(analysis: str, *, fits: bool) -> Explanation:
    """Explain an idle job from the output of `condor_q -better-analyze`.

    `fits` says whether some machine, once free, has enough memory, CPUs and GPUs for it.
    """

    def count(phrase: str) -> int:
        match = re.search(rf"(\d{{1,9}}) (?:slots )?{phrase}", analysis)
        return int(match[1]) if match else 0

    pool = _POOL.search(analysis)
    if pool is None:
        return Explanation(meaning="It waits for a machine. HTCondor gave no analysis.")
    machines, rejected = int(pool[1]), count("are rejected by your job")
    refusing = count("reject your job because")
    matches = {clause: int(slots) for slots, clause in _CLAUSE.findall(analysis)}
    unmet = [clause for clause, slots in matches.items() if not slots]
    evidence = (
        f"Of {machines:,} slots, {rejected:,} do not meet its requirements and {refusing:,} "
        "refuse it.",
        *(f"No slot meets: {clause}" for clause in unmet),
    )
    explained = partial(Explanation, evidence=evidence)
    if not machines:
        return Explanation(meaning="The pool has no machines at the moment.")
    if rejected + refusing < machines:
        meaning = "Some machines can run it. It waits for its turn on one."
        return explained(meaning=meaning, starts_by_itself=True)
    # The analysis counts only what a partitionable slot has free now, so it may fit the job later.
    scarce = unmet or [clause for clause, n in matches.items() if n < max(matches.values())]
    sizes = [name for name in _requests_in(scarce) if _REQUESTS[name][1]]
    if fits and rejected and sizes and len(sizes) == len(scarce):
        meaning = "The machines that are large enough are busy. It waits for one."
        return explained(meaning=meaning, starts_by_itself=True)
    meaning = "The machines that meet its requirements refuse it, as things stand."
    if rejected == machines:
        meaning = "No machine meets its requirements."
    advice: str | None = "Correct `requirements` in the submit file, and submit it again."
    remedy = "cancel"
    if named := _requests_in(unmet):
        what, advice = _REQUESTS[named[0]]
        meaning, remedy = f"No machine has {what} as it asks for.", "edit"
    if unmet and advice:
        return explained(meaning=meaning, starts_by_itself=False, advice=advice, remedy=remedy)
    return explained(meaning=meaning)


def _requests_in(clauses: Sequence[str]) -> list[str]:
    """Return the requests, such as RequestMemory, that these clauses mention."""
    return [name for name in _REQUESTS for clause in clauses if name.lower() in clause.lower()]


def pool_capacity(slots: Sequence[Ad]) -> Partition:
    """Return the pool's total and free resources, as one partition.

    A partitionable slot counts as free: it stays Unclaimed, and lists only what it has left.
    """
    free = [slot for slot in slots if slot.text("State") == "Unclaimed"]

    def sizes(name: str) -> list[int]:
        return [slot.number(f"TotalSlot{name}") or slot.number(name) or 0 for slot in slots]

    def unused(name: str) -> int:
        return sum(slot.number(name) or 0 for slot in free)

    return Partition(
        name="pool",
        available=bool(slots),
        default=True,
        cpus=sum(sizes("Cpus")),
        free_cpus=unused("Cpus"),
        memory_bytes=sum(sizes("Memory")) * MIB,
        free_memory_bytes=unused("Memory") * MIB,
        gpus=sum(sizes("GPUs")),
        free_gpus=unused("GPUs"),
        max_memory_bytes=max(sizes("Memory"), default=0) * MIB or None,
    )


def _size_fits(slots: Sequence[Ad], job: Job) -> bool:
    """Whether some slot, once free, has enough memory and CPUs for the job."""
    return any(
        (slot.number("TotalSlotMemory") or 0) * MIB >= (job.memory_bytes or 0)
        and (slot.number("TotalSlotCpus") or 0) >= (job.cpus or 0)
        for slot in slots
    )


def _gpus_fit(slots: Sequence[gpus.GpuSlot], job: Job) -> bool:
    """Whether some machine has enough suitable GPUs for the job, counting the busy ones."""
    machines: Counter[str] = Counter()
    for slot in slots:
        machines[slot.machine] += slot.suitable
    return max(machines.values(), default=0) >= (job.gpus or 0)
