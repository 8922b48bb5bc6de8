"""Keeps jobs current between polls from their event logs, at no cost to the schedd."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from jobdash.model.job import Job, State
from jobdash.schedulers.htcondor import events, ranges
from jobdash.schedulers.htcondor.dag_nodes import Dags, manages_dag
from jobdash.schedulers.htcondor.event_logs import EventLogs, NewEvents
from jobdash.schedulers.htcondor.events import Event
from jobdash.schedulers.parts import News
from jobdash.transport.shell import Shell

# The shadow logs a job's end a moment before it tells the schedd.
_LAG_SECONDS = 30
_DAG_LOG_SECONDS = 5
"""How often DAGMan's log is read while no job changes, as a script's end is no job's event."""
_status = attrgetter("state", "reason", "requeues")


class Watcher:
    """Updates the jobs from the last condor_q with the events that their logs have gained since."""

    def __init__(self, shell: Shell, dags: Dags) -> None:
        self._dags = dags
        self._logs = EventLogs(shell)
        self._watched: Sequence[Job] = ()
        self._paths: list[str] = []
        self._managers: list[Job] = []
        self._dags_read_at = 0.0
        self._polled_at = 0.0
        self._stops: dict[str, Event] = {}
        """By job id, the recent log event that stopped the job. condor_q may not show it yet."""

    def stopped_since(self, queue: list[Job], asked_at: float) -> list[Job]:
        """Return new records for the polled jobs that are listed as running, but have stopped."""
        self._polled_at = asked_at
        stops = {id: e for id, e in self._stops.items() if e.time > asked_at - _LAG_SECONDS}
        self._stops = stops
        return [
            events.apply_event(job, stops[job.id])
            for job in queue
            if job.id in stops and job.state is State.RUNNING and not manages_dag(job)
        ]

    async def watch(self, jobs: Sequence[Job]) -> News:
        if jobs is not self._watched:
            self._watched, self._paths = jobs, await asyncio.to_thread(self._logs_of, jobs)
            self._managers = list(filter(manages_dag, jobs))
        new = await self._logs.read(self._paths)
        news = News(worth_a_poll=new.unreadable)
        if new.events:
            news = await asyncio.to_thread(self._news, jobs, new)
        is_due = news.jobs or time.monotonic() > self._dags_read_at + _DAG_LOG_SECONDS
        return await self._with_dags(jobs, news) if self._managers and is_due else news

    def _logs_of(self, jobs: Sequence[Job]) -> list[str]:
        """Return the paths of the jobs' event logs, those of running jobs first."""
        running: list[str | None] = []
        others: list[str | None] = []
        for job in jobs:
            paths = running if job.state is State.RUNNING else others
            paths.append(job.extra.get("parent_log") or job.event_log)
            if manages_dag(job):
                running.append(self._dags.nodes_log(job))
        return [path for path in dict.fromkeys(running + others) if path and "\n" not in path]

    def _news(self, jobs: Sequence[Job], new: NewEvents) -> News:
        """Apply the events to the jobs, and return those that changed."""
        before = {job.id: job for job in jobs}
        managers = {self._dags.nodes_log(job): job for job in jobs if manages_dag(job)}
        updated: dict[str, Job] = {}
        poll = new.unreadable
        for path, event in new.events:
            if event.id.startswith("0."):  # DAGMan's stand-in for a node that needs no job.
                continue
            job = updated.get(event.id) or before.get(event.id)
            if job is None and event.time >= self._polled_at - 2:
                job = self._new_job(event, before, managers.get(path))
                # Only the queue knows a new job's files, and what became of a factory.
                poll |= job is not None or event.code == events.SUBMITTED or "-" in event.id
            if job is None:
                continue
            updated[job.id] = events.apply_event(job, event)
            if event.code in events.STOPS:
                self._stops[job.id] = event
            elif event.code in (events.STARTED, events.RELEASED):
                self._stops.pop(job.id, None)
        changed = {}
        for id, job in updated.items():
            old = before.get(id)
            if old and is_same_status(old, job):
                # The poll's record knows more.
                peak = (job if old.state is State.RUNNING else old).peak_memory_bytes
                job = replace(
                    old, last_event=job.last_event, peak_memory_bytes=peak, gpu_model=job.gpu_model
                )
            if job != old:
                changed[id] = job
        changed |= _factory_rests(before, changed)
        return News([job for id, job in changed.items() if job != before.get(id)], poll)

    def _new_job(self, event: Event, known: dict[str, Job], manager: Job | None) -> Job | None:
        """Return a record for a job that DAGMan has just submitted, or HTCondor materialized.

        None for any other event.
        """
        if event.code != events.SUBMITTED:
            return None
        batch, _, proc = event.id.partition(".")
        if manager and event.node:
            return self._dags.new_node(manager, event.id, event.node, event.time)
        rest = known.get(f"{batch}.{ranges.REST}")
        if rest and "procs_made" in rest.extra and int(proc) >= ranges.procs_made(rest):
            return ranges.factory_job(rest, int(proc))
        return None

    async def _with_dags(self, jobs: Sequence[Job], news: News) -> News:
        """Add to the news what follows for the DAGs: their placeholders, and DAGMan's verdicts."""
        before, changed = {job.id: job for job in jobs}, {job.id: job for job in news.jobs}
        for job in news.jobs:
            self._dags.note(job)
        managers = [changed.get(job.id, job) for job in self._managers]
        await self._dags.read_logs(managers)
        self._dags_read_at = time.monotonic()
        now = list((before | changed).values())
        for manager in managers:
            if rest := before.get(f"{manager.batch}.{ranges.REST}"):
                changed[rest.id] = replace(rest, count=0)
            records = (*self._dags.records(manager, now), *self._dags.verdicts(manager))
            changed |= {job.id: job for job in records}
        new = [job for id, job in changed.items() if job != before.get(id)]
        return News(new, news.worth_a_poll)


def is_same_status(old: Job | None, new: Job) -> bool:
    """Tell whether the events have only led the job back to where it was known to be."""
    return old is not None and _status(old) == _status(new)


def _factory_rests(before: dict[str, Job], changed: dict[str, Job]) -> dict[str, Job]:
    """Return the placeholders for unmaterialized jobs, shrunk by the jobs that just appeared.

    A placeholder with no job left has count 0.
    """
    made: dict[str, int] = {}
    for id, job in changed.items():
        if id not in before and "procs_made" in job.extra:
            made[job.batch] = max(made.get(job.batch, 0), int(id.partition(".")[2]) + 1)
    rests = ((before[f"{batch}.{ranges.REST}"], count) for batch, count in made.items())
    return {
        rest.id: ranges.factory_rest(rest, count) or replace(rest, count=0) for rest, count in rests
    }
