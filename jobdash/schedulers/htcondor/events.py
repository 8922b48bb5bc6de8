"""Parses an event log, and applies each event to a job."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone

from jobdash.model.job import Cause, Job, State
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import gpus, reasons
from jobdash.schedulers.htcondor.parse import exited

SUBMITTED, STARTED, EVICTED, EXITED, REMOVED, HELD, RELEASED = 0, 1, 4, 5, 9, 12, 13
_SHADOW_FAILED, _SUSPENDED, _RESUMED, _LOST, _TRANSFER = 7, 10, 11, 24, 40
REQUEUED = {
    EVICTED: (Cause.PREEMPTED, "evicted"),
    _SHADOW_FAILED: (Cause.OTHER, "its shadow failed"),
    _LOST: (Cause.NODE_FAILURE, "lost its machine"),
}
STOPS = frozenset({EXITED, REMOVED, HELD, *REQUEUED})
_NOTED = {21: "error on its machine", 22: "disconnected", 23: "reconnected"}

_END = b"\n...\n"
_HEADER = re.compile(r"^(\d{3}) \((\d{1,10})\.(-?\d{1,10})\.\d+\) (\S+?[ T]\S+) (.*)", re.M | re.A)
_CODE = re.compile(r"Normal termination \(return value (\d{1,10})\)")
_SIGNAL = re.compile(r"Abnormal termination \(signal (\d{1,3})\)")
_HOLD = re.compile(r"^\s*Code (\d{1,9}) Subcode (-?\d{1,10})", re.MULTILINE)
_MEMORY = re.compile(r"(\d{1,12}) +- +MemoryUsage|Memory \(MB\) +: +(\d{1,12}) +\d+ +\d+")
_HOST = re.compile(r"SlotName: (?:\S*@)?(\S+)|alias=([^&>\s]+)")
_DEVICE = re.compile(r'DeviceName = "([^"]+)"')
_NODE = re.compile(r"^\s*DAG Node: (\S+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Event:
    """One entry of an event log."""

    code: int
    id: str
    """The job's CLUSTER.PROC id. PROC is -1 for an event of a lazily materialized cluster."""
    time: float
    headline: str
    body: str

    @property
    def node(self) -> str | None:
        match = _NODE.search(self.body)
        return match[1] if match else None

    @property
    def reason(self) -> str:
        return self.body.strip().partition("\n")[0]


def parse_events(data: bytes, utc_offset: int, now: float) -> tuple[list[Event], int]:
    """Return (the complete events, the bytes they take up). `utc_offset` is the log's time zone."""
    *texts, unfinished = data.split(_END)
    events = []
    for text in (text.decode(errors="replace") for text in texts):
        if match := _HEADER.search(text):
            code, cluster, proc, stamp, headline = match.groups()
            time = _epoch(stamp, utc_offset, now)
            id = f"{int(cluster)}.{int(proc)}"
            events.append(Event(int(code), id, time, headline, text[match.end() :]))
    return events, len(data) - len(unfinished)


def apply_event(job: Job, event: Event) -> Job:
    """Return the job as it is after the event.

    An event that does not fit the job's state is older than the last poll, and changes nothing.
    """
    if not job.active or event.time < (job.started or job.submitted or 0) - 1:
        return job
    running = job.state in (State.RUNNING, State.SUSPENDED)
    if running and (match := _MEMORY.search(event.body)):
        peak = int(match[1] or match[2]) * MIB
        job = replace(job, peak_memory_bytes=max(peak, job.peak_memory_bytes or 0) or None)
    if event.code == STARTED:
        return _started(job, event)
    if event.code == EXITED:
        return _exited(job, event)
    if event.code == REMOVED:
        # A held job's `ended` is when the hold stopped it.
        gone = replace(job, stopped=job.ended, ended=event.time, queued=False)
        gone = replace(gone, last_event=f"removed: {event.reason}")
        return reasons.removed(gone, event.reason)
    if event.code == HELD:
        return _held(job, event)
    if event.code == RELEASED and job.state is not State.RUNNING:
        return _waiting(job, "released", event)
    if event.code in REQUEUED and running:
        return _waiting(job, requeue_cause(job, event)[1], event)
    if event.code == _SUSPENDED and running:
        return replace(job, state=State.SUSPENDED, native_state="Suspended", last_event="suspended")
    if event.code == _RESUMED and running:
        return replace(job, state=State.RUNNING, native_state="Running", last_event="resumed")
    note = event.headline.lower() if event.code == _TRANSFER else _NOTED.get(event.code)
    if event.code == SUBMITTED and job.state is State.PENDING:
        note = "submitted"
    return replace(job, last_event=note) if note else job


def requeue_cause(job: Job, event: Event) -> tuple[Cause | None, str]:
    """Return why this event sent a running job back to the queue, and a note that says so."""
    code, signal = _CODE.search(event.body), _SIGNAL.search(event.body)
    if signal:
        return Cause.SIGNAL, f"killed by signal {signal[1]}; to be retried"
    if not code:
        return REQUEUED[event.code]
    if job.continuations:
        return None, "continues in a new piece"
    return Cause.EXIT_CODE if int(code[1]) else None, f"exited with code {code[1]}; to be retried"


def _without_outcome(job: Job) -> Job:
    job = replace(job, cause=None, reason=None, summary=None, releases_itself=None)
    return replace(job, exit_code=None, signal=None)


def _waiting(job: Job, note: str, event: Event) -> Job:
    if job.started and event.time > int(job.extra.get("requeues_as_of", 0)):
        total = job.total_elapsed(event.time)
        job = replace(job, requeues=job.requeues + 1, earlier_seconds=total)
    job = replace(_without_outcome(job), started=None, ended=None, nodes=None, last_event=note)
    return replace(job, state=State.PENDING, native_state="Idle")


def _started(job: Job, event: Event) -> Job:
    hosts = _HOST.search(event.body) or _HOST.search(event.headline)
    host = hosts and (hosts[1] or hosts[2])
    job = replace(job, nodes=host, last_event=f"started on {host}" if host else "started")
    if models := set(map(gpus.model_of, _DEVICE.findall(event.body))):
        job = replace(job, gpu_model="+".join(sorted(filter(None, models))) or None)
    if job.state is State.RUNNING:
        return job
    job = replace(_without_outcome(job), started=event.time, ended=None, peak_memory_bytes=None)
    return replace(job, state=State.RUNNING, native_state="Running")


def _exited(job: Job, event: Event) -> Job:
    job = replace(_without_outcome(job), ended=event.time, queued=False)
    if signal := _SIGNAL.search(event.body):
        job = replace(job, last_event=f"killed by signal {signal[1]}")
        return exited(job, None, int(signal[1]))
    if code := _CODE.search(event.body):
        return exited(replace(job, last_event=f"exited with code {code[1]}"), int(code[1]), None)
    return exited(job, None, None)


def _held(job: Job, event: Event) -> Job:
    codes = _HOLD.search(event.body)
    ended = (job.ended or event.time) if job.started else None
    job = replace(job, ended=ended, releases_itself=None, last_event=f"held: {event.reason}")
    code, subcode = map(int, codes.groups()) if codes else (None, None)
    return reasons.held(job, code, subcode, event.reason)


def _epoch(stamp: str, utc_offset: int, now: float) -> float:
    """Parse an event's time. One that is unreadable or in the future is taken as now."""
    if stamp[2:3] == "/":
        year = datetime.fromtimestamp(now + utc_offset, UTC).year
        stamp = f"{year}-{stamp.replace('/', '-')}"
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(stamp)
        time = time.replace(tzinfo=time.tzinfo or timezone(timedelta(seconds=utc_offset)))
        return min(int(time.timestamp()), int(now) + 2)
    return int(now)
