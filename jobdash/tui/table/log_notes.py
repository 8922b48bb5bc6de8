"""Filling the table's progress column from the logs of the rows on screen."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.logs.progress import read_progress
from jobdash.features.logs.ranking import read_best_final, read_finals
from jobdash.features.why.diagnosis import diagnose
from jobdash.features.why.findings import VAGUE_CAUSES, find_causes
from jobdash.model.job import Job, Selection, State
from jobdash.monitor.monitor import Monitor
from jobdash.tui.table.columns import GroupNote
from jobdash.tui.table.rows import Group, Row
from jobdash.tui.table.widget import JobTable

_SECONDS_BETWEEN_READS = 3
_SETTLE_SECONDS = 0.25
_KEPT_NOTES = 1000
_MOST_LOGS_OF_A_GROUP = 100


class _Stamp(NamedTuple):
    """What a row's note depends on: for its errors, and for a group's best figure."""

    errors: object
    best: object = None


class LogNotes:
    """Reads progress, errors and results from the logs of the table's visible rows.

    Each cluster has its own asyncio task, so a slow one delays no other.
    """

    def __init__(self, monitor: Monitor, table: JobTable) -> None:
        self._monitor, self._table = monitor, table
        self._woken = asyncio.Event()
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._read: dict[tuple[str, str], _Stamp] = {}
        """Each row's `_stamp` when its log was last read, by cluster and id."""

    def wake(self) -> None:
        """Check soon for new rows on screen, as after a scroll."""
        self._woken.set()

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        due = 0.0
        async with asyncio.TaskGroup() as tasks:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._woken.wait()
                        await asyncio.sleep(_SETTLE_SECONDS)
                self._woken.clear()
                if routine := clock() >= due - 0.01:
                    due = clock() + _SECONDS_BETWEEN_READS
                for name, rows in self._wanted(routine).items():
                    if name not in self._reading or self._reading[name].done():
                        self._reading[name] = tasks.create_task(self._update(name, rows))

    def _wanted(self, routine: bool) -> dict[str, list[Row]]:
        if len(self._read) > _KEPT_NOTES:
            self._read.clear()
            self._table.from_logs.clear()
        wanted: dict[str, list[Row]] = {}
        if not self._table.display or "progress" not in self._table.columns:
            return wanted
        for row in self._table.on_screen:
            new = self._read.get((row.cluster, row.id)) != _stamp(row)
            due = ((routine or new) and _is_running(row)) or (new and _logs_may_say_more(row))
            if due and not self._monitor.views[row.cluster].stale:
                wanted.setdefault(row.cluster, []).append(row)
        return wanted

    async def _update(self, name: str, rows: Sequence[Row]) -> None:
        notes = self._table.from_logs
        jobs = [row for row in rows if isinstance(row, Job)]
        with suppress(JobdashError):  # The next poll puts a failing cluster in the header.
            cluster = self._monitor.cluster(name)
            if running := list(filter(_is_running, jobs)):
                progress = await read_progress(cluster, running)
                notes.update({(name, id): each for id, each in progress.items()})
            findings = await find_causes(cluster, [job for job in jobs if not _is_running(job)])
            notes.update({(name, each.job.id): each for each in findings})
            if clean := [f.job for f in findings if f.job.state is State.COMPLETED and not f.error]:
                finals = await read_finals(cluster, clean)
                notes.update({(name, id): each for id, each in finals.items()})
            for group in rows:
                if isinstance(group, Group):
                    notes[name, group.id] = await self._read_group(cluster, group)
            self._read |= {(name, row.id): _stamp(row) for row in rows}
            self._table.redraw()

    async def _read_group(self, cluster: Cluster, group: Group) -> GroupNote:
        """Read a group's best figure, and its errors unless its failures are the same as before."""
        best = await read_best_final(cluster, group.jobs) if _may_have_a_best(group) else None
        if not _has_vague_failures(group):
            return GroupNote((), best)
        key = cluster.name, group.id
        note, stamp = self._table.from_logs.get(key), self._read.get(key)
        if isinstance(note, GroupNote) and stamp and stamp.errors == _stamp(group).errors:
            return GroupNote(note.buckets, best)
        tasks = Selection(cluster.name, group.id, tuple(group.jobs), is_group=True)
        return GroupNote((await diagnose(cluster, tasks, ask_scheduler=False)).buckets, best)


def _stamp(row: Row) -> _Stamp:
    """Return a value that changes when a row's logs must be read again.

    It includes the path of stderr, which a workflow manager may reveal only after the failure.
    """
    if isinstance(row, Group):
        errors = len(row.broken), [job.stderr for job in row.broken[:_MOST_LOGS_OF_A_GROUP]]
        return _Stamp(errors, (row.counts[State.COMPLETED], row.counts[State.CANCELLED]))
    return _Stamp((row.state, row.started, row.stderr))


def _is_running(row: Row) -> bool:
    return isinstance(row, Job) and row.state is State.RUNNING


def _logs_may_say_more(row: Row) -> bool:
    """Return whether a row's logs may show an error or a result that the scheduler does not."""
    if isinstance(row, Job) and row.state is State.COMPLETED:
        return True
    return _has_vague_failures(row) or (isinstance(row, Group) and _may_have_a_best(row))


def _may_have_a_best(group: Group) -> bool:
    # The stages of a pipeline do different work, so their figures cannot be compared.
    return bool(group.counts[State.COMPLETED]) and group.whole is group and not group.stages


def _has_vague_failures(row: Row) -> bool:
    broken = row.broken if isinstance(row, Group) else [row] if row.broken else []
    return len(broken) <= _MOST_LOGS_OF_A_GROUP and any(job.cause in VAGUE_CAUSES for job in broken)
