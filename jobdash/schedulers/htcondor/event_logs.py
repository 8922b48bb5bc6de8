"""Reads HTCondor's event logs for new events, jobs' earlier runs, and jobs at other schedds."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from jobdash.errors import UnreachableError
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, State
from jobdash.remote.batch import Call, read_each
from jobdash.schedulers.htcondor import events
from jobdash.schedulers.htcondor.events import Event
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

_SCRIPT = ShellFile(__file__, "event_logs.sh")
_LOGS_PER_LOOK = 200
_UNREAD = (-1, -(2**17))
"""(size, offset) for a log not read before. The negative offset reads only its last 128 KiB."""
_MOST_BYTES = 2**20
_SUBMIT_EVENT = re.compile(r"^\d{3} \(0*(\d+)\.[^<\n]*(?:<([^:?>]*)(?:.*alias=([^&>]+))?)?", re.M)
_ELSEWHERE = (
    "Its event log shows jobs still queued on {host}, which the schedd of this login does not "
    "know. Connect to that login node, or give the cluster "
    'setup = "export _CONDOR_SCHEDD_HOST={host}" in the config.'
)


@dataclass(slots=True)
class NewEvents:
    """What some event logs have gained since they were last read."""

    events: list[tuple[str, Event]] = field(default_factory=list)
    """Pairs of a log's path and an event."""
    unreadable: bool = False
    """Whether some log has new events in XML or JSON format, which jobdash does not parse."""


class EventLogs:
    """Follows many event logs by byte offset, in one round trip for all."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        # For each log: how far it was read, and where its first unfinished event begins.
        self._offsets: dict[str, tuple[int, int]] = {}
        self._turn = 0

    async def read(self, paths: Sequence[str]) -> NewEvents:
        """Return the events that these logs have gained since the last call."""
        self._offsets = {path: self._offsets[path] for path in paths if path in self._offsets}
        paths = [path for path in self._due(paths) if not self._shell.hung.among([path])]
        if not paths:
            return NewEvents()
        calls = [Call(("utc_offset",), ()), Call(("note_sizes", *paths), tuple(paths))]
        for path in paths:
            size, offset = self._offsets.get(path, _UNREAD)
            calls.append(Call(("read_log", path, size, offset, _MOST_BYTES), (path,)))
        zone, _, *outputs = await read_each(self._shell, _SCRIPT, calls)
        grown = {path: output for path, output in zip(paths, outputs, strict=True) if output}
        return await asyncio.to_thread(self._parse, grown, _utc_offset(zone or b""))

    def _due(self, paths: Sequence[str]) -> Sequence[str]:
        """Choose the logs to read now. Of over 200, take the first 100 and a rotating 100 more."""
        if len(paths) <= _LOGS_PER_LOOK:
            return paths
        half = _LOGS_PER_LOOK // 2
        self._turn = self._turn + half if half <= self._turn + half < len(paths) else half
        return [*paths[:half], *paths[self._turn : self._turn + half]]

    def _parse(self, outputs: dict[str, bytes], utc_offset: int) -> NewEvents:
        new = NewEvents()
        for path, output in outputs.items():
            header, _, data = output.partition(b"\n")
            offset = int(header)
            found, length = events.parse_events(data, utc_offset, self._shell.now())
            if not found and (len(data) == _MOST_BYTES or not data[:1].isdigit()):
                new.unreadable |= bool(data) and path in self._offsets
                length = len(data)
            self._offsets[path] = (offset + len(data), offset + length)
            new.events += [(path, event) for event in found]
        return new


async def open_clusters(shell: Shell, logs: Sequence[str]) -> list[dict[str, str]]:
    """Return, for each event log, the clusters that it shows as still queued.

    Each cluster id maps to a message that tells the user which host it was submitted on.
    """
    done = await shell.run(_SCRIPT.call("open_clusters", *logs), timeout=300, reads=logs)
    if not done.ok:
        raise UnreachableError(
            f"Cannot read a run's event log: {done.stderr.strip()[-300:]}. Check its permissions."
        )
    return [
        {
            cluster: _ELSEWHERE.format(host=name or address or "HOST")
            for cluster, address, name in _SUBMIT_EVENT.findall(part)
        }
        for part in done.text.split("\0")[: len(logs)]
    ]


async def earlier_runs(shell: Shell, jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs' interrupted runs, oldest first. Only an event log records those."""
    requeued = [job for job in jobs if job.requeues and job.event_log]
    if not requeued:
        return []
    lines = [_SCRIPT.call("utc_offset")]
    for log, some in group_by(requeued, attrgetter("event_log")).items():
        lines.append(command("starts_and_stops", log, " ".join({job.batch for job in some})))
    logs = (job.event_log for job in requeued)
    output = (await shell.run("\n".join(lines), timeout=120, reads=logs)).stdout
    found, _ = events.parse_events(output, _utc_offset(output), shell.now())
    by_id = group_by(found, attrgetter("id"))
    return [run for job in jobs for run in _runs(job, by_id.get(job.id, ()))]


def _runs(job: Job, log: Iterable[Event]) -> list[Job]:
    """Replay a job's events, and return each run that ended before the current one."""
    runs: list[Job] = []
    current = replace(job, state=State.PENDING, started=None, requeues=0, queued=False)
    current = replace(current, stopped=None, earlier_seconds=None)
    for event in log:
        after = events.apply_event(current, event)
        if current.state is State.RUNNING and after.state is not State.RUNNING:
            runs.append(_stopped(current, after, event))
        elif event.code == events.HELD and runs and _is_hold_of(runs[-1], after, event):
            # A hold is logged as an eviction first.
            runs[-1] = _stopped(runs[-1], after, event)
        current = after
    ran_last = job.started if job.state is not State.PENDING else None
    return [run for run in runs if not ran_last or (run.started or 0) < ran_last - 1]


def _is_hold_of(run: Job, held: Job, event: Event) -> bool:
    """Tell whether this hold is what evicted the run. A job at a limit may take a while to die."""
    seconds = 60 if held.cause in (Cause.OUT_OF_MEMORY, Cause.TIMEOUT) else 2
    return event.time <= (run.ended or 0) + seconds


def _stopped(run: Job, after: Job, event: Event) -> Job:
    """Return `run`, one execution of a job, as ended by `event`. `after` is the job afterwards."""
    cause, summary = None, after.last_event
    if event.code == events.HELD:
        cause, summary = after.cause, after.summary
    elif event.code in events.REQUEUED:
        cause, summary = events.requeue_cause(run, event)
    return replace(
        run,
        state=State.FAILED if cause else State.CANCELLED,
        native_state="",
        cause=cause,
        summary=summary,
        last_event=None,
        peak_memory_bytes=after.peak_memory_bytes,
        ended=event.time,
    )


def _utc_offset(output: bytes) -> int:
    """Return in seconds the offset from UTC, such as +0200, with which the output begins."""
    sign = re.match(rb"([+-])(\d\d)(\d\d)", output)
    return int(sign[1] + b"1") * (int(sign[2]) * 3600 + int(sign[3]) * 60) if sign else 0
