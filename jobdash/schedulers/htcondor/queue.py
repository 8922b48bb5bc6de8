"""Lists jobs from the queue and the history, including those that HTCondor has yet to make."""

import asyncio
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from jobdash.config.models import ClusterConfig
from jobdash.model.job import NO_JOBS, Invocation, Job, State
from jobdash.model.spans import Spans
from jobdash.schedulers.htcondor import event_logs, ranges
from jobdash.schedulers.htcondor.ads import Ad, parse_ad, parse_ads, split_ads, string
from jobdash.schedulers.htcondor.commands import (
    HTCondorCommands,
    exactly,
    in_clusters,
    in_dags,
    in_portions,
)
from jobdash.schedulers.htcondor.dag_nodes import (
    JOBLESS,
    Dags,
    first_dagman,
    in_dag,
    is_jobless,
    manages_dag,
)
from jobdash.schedulers.htcondor.parse import ATTRIBUTES, job_from_ad
from jobdash.schedulers.htcondor.releases import Releases
from jobdash.schedulers.htcondor.watcher import Watcher, is_same_status
from jobdash.schedulers.parts import News, Queue
from jobdash.schedulers.queue_cache import QueueCache
from jobdash.schedulers.transcript import transcript_in_use

_ID = re.compile(
    rf"([1-9]\d{{0,8}})(?:\.(0|[1-9]\d{{0,8}}|{ranges.REST}|{JOBLESS}\d{{1,8}}))?", re.ASCII
)
_FEW_IDS = 20


class HTCondorQueue(Queue):
    """Reads jobs with condor_q and condor_history, and follows their event logs between polls."""

    def __init__(self, cluster: str, commands: HTCondorCommands, config: ClusterConfig) -> None:
        self._dags = Dags(commands.shell)
        self._watcher = Watcher(commands.shell, self._dags)
        self._releases = Releases(commands)
        self._cluster = cluster
        self._shell = commands.shell
        self._commands = commands
        self._users = config.users
        self._cache = QueueCache(split_ads, partial(self._job, queued=True))
        self._computed: dict[str, Job] = {}
        """The last poll's DAGMan jobs and placeholders for future jobs, by id, for reuse."""
        self._factories: set[str] = set()
        self._managers: list[Job] = []
        """The DAGMan jobs of the last poll."""

    @property
    def commands_run(self) -> int:
        return self._commands.count

    def is_id(self, text: str) -> bool:
        return bool(_ID.fullmatch(text))

    async def current(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        await self._shell.account()  # This measures the cluster's clock.
        asked_at = self._shell.now() - transcript_in_use().age
        output = await self._commands.queue(await self.owned(), ATTRIBUTES)
        jobs, managers, factories = await asyncio.to_thread(self._read_queue, output, known)
        jobs = await self._releases.foresee(jobs, is_whole_queue=True)
        # A paused factory may have no job in the queue.
        factories |= await self._ask_factories(self._factories - factories.keys())
        computed = ranges.with_blocked(_factory_ranges(factories), jobs)
        self._factories = {rest.batch for rest in computed}
        counted = set(map(first_dagman, self._managers))
        if uncounted := [job for job in managers if first_dagman(job) not in counted]:
            await self._ended_nodes(uncounted)
        self._managers = managers
        await self._dags.read_logs(managers)
        computed += [record for job in managers for record in self._dags.records(job, jobs)]
        self._computed = {job.id: job.or_equal_in(self._computed) for job in computed}
        jobs += self._computed.values()
        logged = await self._without_doubtful_causes(self._watcher.stopped_since(jobs, asked_at))
        return [logged.get(job.id, job) for job in jobs] if logged else jobs

    async def history(self, since: float) -> list[Job]:
        wanted = f"{await self.owned()} && EnteredCurrentStatus >= {int(since)}"
        jobs = await self._read(await self._commands.history(wanted, ATTRIBUTES, since=since))
        # A factory may have stopped only if its furthest job was removed or saw it paused.
        stopped = {
            batch: job
            for batch, job in _unfinished_factories(jobs).items()
            if batch not in self._factories
            and (job.native_state == "Removed" or job.extra["paused"] != "no")
        }
        alive = await self._ask_factories(stopped)
        self._factories |= alive.keys()
        ended = {job.id for job in jobs}
        running = [job for job in self._managers if job.id not in ended]
        return await self._as_dagman_sees(jobs, running) + _never_made(stopped, alive)

    async def lookup(self, ids: Sequence[str]) -> list[Job]:
        named = [match for match in map(_ID.fullmatch, ids) if match]
        found = await self._lookup_few(named)
        missing = {match[1] for match in named if match[0] not in found}
        for clusters in in_portions(sorted(missing)):
            async with self._commands.history_ahead(in_clusters(clusters), clusters, ATTRIBUTES):
                found |= {job.id: job for job in await self._lookup_clusters(clusters)}
        if managers := list(filter(manages_dag, found.values())):
            live = await self._queued(in_dags(set(map(first_dagman, managers))))
            found |= {job.id: job for job in (*live, *await self._ended_nodes(managers))}
        return _select(await self._as_dagman_sees(list(found.values())), named)

    def part_of(self, job: Job, spans: Spans) -> Job:
        return ranges.part_of(job, spans)

    def reconcile(self, live: Job, recorded: Job) -> Job:
        """Choose between a job's record in the queue (`live`) and in the history (`recorded`).

        The history wins, as a job enters it only when it leaves the queue for good. But if `live`
        is active and was submitted at a different time, it is another job with that id, and wins.
        """
        return recorded if recorded.submitted == live.submitted or not live.active else live

    def invocation(self, job: Job) -> Invocation:
        return Invocation(job.extra.get("line", ""), job.arguments or "")

    async def watch(self, jobs: Sequence[Job]) -> News:
        news = await self._watcher.watch(jobs)
        if not news.jobs:
            return news
        return await self._with_consequences(news, {job.id: job for job in jobs})

    async def earlier_runs(self, jobs: Sequence[Job]) -> list[Job]:
        return await event_logs.earlier_runs(self._shell, jobs)

    async def version(self) -> str:
        text = (await self._commands.ask("condor_version")).decode(errors="replace")
        match = re.search(r"CondorVersion: (\S+)", text)
        return match[1] if match else "unknown"

    async def keeps_history(self) -> bool:
        # The history of a schedd on another machine is read through that schedd.
        script = "condor_config_val HISTORY || condor_config_val SCHEDD_HOST"
        return (await self._commands.run(script)).ok

    async def wanting_gpus(self) -> list[Job]:
        """Return the idle and running GPU jobs of all this schedd's users."""
        ads = parse_ads(await self._commands.queue("RequestGPUs > 0 && JobStatus <= 2", ATTRIBUTES))
        return [job_from_ad(self._cluster, ad, queued=True) for ad in ads]

    async def owned(self) -> str:
        """Return a constraint for the configured users' jobs."""
        users = self._users or [(await self._shell.account()).user]
        return "(" + " || ".join(f"Owner == {string(user)}" for user in users) + ")"

    async def ads(self, jobs: Sequence[Job], attributes: Sequence[str] = ()) -> dict[str, Ad]:
        """Return the jobs' ads by id. Invalid UTF-8 is preserved, so it can be resubmitted."""
        ads: dict[str, Ad] = {}
        existing = [job for job in jobs if not (job.spans or is_jobless(job))]
        for ids in in_portions([job.id for job in existing if job.queued or job.active]):
            ads |= await _by_id(await self._commands.queue(exactly(ids), attributes))
        ended = [job for job in existing if job.id not in ads]
        since = min((job.submitted or 0 for job in ended), default=0)
        for ids in in_portions([job.id for job in ended]):
            ads |= await _by_id(await self._commands.history(exactly(ids), attributes, since=since))
        return ads

    async def ad(self, job: Job) -> Ad:
        """Return the job's whole ad, or an empty one if HTCondor has forgotten the job."""
        return (await self.ads([job])).get(job.id, Ad())

    async def _with_consequences(self, news: News, before: dict[str, Job]) -> News:
        """Put off the verdict on new holds, and say which factories the holds block."""
        new = [job for job in news.jobs if not is_same_status(before.get(job.id), job)]
        changed = {job.id: job for job in news.jobs} | await self._without_doubtful_causes(new)
        in_doubt = any(changed[job.id] is not job for job in new)
        now = before | changed
        rests = [job for job in now.values() if job.spans and "procs_made" in job.extra]
        changed |= {j.id: j for j in ranges.with_blocked(rests, now.values()) if j != now[j.id]}
        return News(list(changed.values()), news.worth_a_poll or in_doubt)

    async def _without_doubtful_causes(self, logged: Sequence[Job]) -> dict[str, Job]:
        """Return by id the jobs that events changed. A hold in doubt is no failure until a poll."""
        doubtful = await self._releases.in_doubt(logged)
        return {job.id: job for job in (*logged, *(replace(j, cause=None) for j in doubtful))}

    async def _lookup_few(self, named: Sequence[re.Match[str]]) -> dict[str, Job]:
        """Look up a few single jobs directly, without reading their whole clusters."""
        if not 0 < len(named) <= _FEW_IDS or not all((match[2] or "").isdigit() for match in named):
            return {}
        ids = {match[0] for match in named}
        async with self._commands.history_ahead(exactly(ids), sorted(ids), ATTRIBUTES):
            jobs = await self._queued(exactly(ids))
            if ended := sorted(ids - {job.id for job in jobs}):
                jobs += await self._read(await self._commands.history_of(ended, ATTRIBUTES))
        return {job.id: job for job in jobs}

    async def _lookup_clusters(self, clusters: Sequence[str]) -> list[Job]:
        """Return all jobs of these HTCondor clusters: queued, ended and not yet materialized."""
        # In this order, a job that ends between the two queries is still seen.
        jobs = await self._queued(in_clusters(clusters))
        sizes = {job.batch: int(job.extra.get("procs_total", 0)) for job in jobs}
        present = Counter(job.batch for job in jobs)
        live = ranges.furthest_of_factories(jobs)
        sizes |= {batch: ranges.procs_made(job) for batch, job in live.items()}
        incomplete = [batch for batch in clusters if present[batch] != sizes.get(batch)]
        if not incomplete:
            return jobs + ranges.with_blocked(_factory_ranges(live), jobs)
        ended = await self._read(await self._commands.history_of(incomplete, ATTRIBUTES))
        stopped = {b: job for b, job in _unfinished_factories(ended).items() if b not in live}
        # A factory's first job appears a moment after its submission.
        unknown = set(incomplete) - present.keys() - {job.batch for job in ended}
        live |= await self._ask_factories(stopped.keys() | unknown)
        made = ranges.furthest_of_factories([*live.values(), *ended])
        rests = _factory_ranges({batch: made[batch] for batch in live})
        return jobs + ended + ranges.with_blocked(rests, jobs) + _never_made(stopped, live)

    async def _ended_nodes(self, managers: Sequence[Job]) -> list[Job]:
        """Read from the history the ended nodes of these DAGMan jobs' DAGs."""
        firsts = [job for job in managers if job.batch == first_dagman(job)]
        families = set(map(first_dagman, managers))
        bounded = len(firsts) == len(families)
        since = min(job.submitted or 0 for job in firsts) if bounded else None
        output = await self._commands.history(in_dags(families), ATTRIBUTES, since=since)
        return await self._read(output)

    async def _ask_factories(self, clusters: Collection[str]) -> dict[str, Job]:
        """Return, by cluster id, a record for each cluster that still materializes jobs lazily."""
        if not clusters:
            return {}
        output = await self._commands.queue(in_clusters(sorted(clusters)), ATTRIBUTES, "-factory")
        return ranges.furthest_of_factories(await self._read(output, queued=True))

    async def _queued(self, constraint: str) -> list[Job]:
        output = await self._commands.queue(constraint, ATTRIBUTES)
        return await self._releases.foresee(await self._read(output, queued=True))

    async def _read(self, output: bytes, *, queued: bool = False) -> list[Job]:
        jobs = (self._job(text, queued=queued) for text in split_ads(output))
        return await asyncio.to_thread(list, jobs)

    def _job(self, text: bytes, *, queued: bool) -> Job:
        job = job_from_ad(self._cluster, parse_ad(text), queued=queued)
        self._dags.note(job)
        return job

    def _read_queue(
        self, output: bytes, known: Mapping[str, Job]
    ) -> tuple[list[Job], list[Job], dict[str, Job]]:
        """Parse condor_q's output into (ordinary jobs, DAGMan jobs, factories).

        `factories` maps each lazily materialized cluster's id to its job with the most recent ad.
        """
        listed = self._cache.jobs(output, known)
        jobs = [job for job in listed if not manages_dag(job)]
        return jobs, list(filter(manages_dag, listed)), ranges.furthest_of_factories(jobs)

    async def _as_dagman_sees(self, jobs: list[Job], running: Sequence[Job] = ()) -> list[Job]:
        """Return the jobs, with DAGMan's verdicts and the nodes that have no job.

        `running` are more DAGMan jobs, whose own records are not wanted.
        """
        if not running and not any(map(in_dag, jobs)):
            return jobs
        dags = self._dags
        await dags.read_logs([*jobs, *running])
        records = {job.id: dags.judged(job) for job in jobs}
        managers = list(filter(manages_dag, records.values()))
        more = [record for job in managers for record in dags.records(job, jobs)]
        more += (record for job in (*managers, *running) for record in dags.verdicts(job))
        return list((records | {job.id: job for job in more}).values())


async def _by_id(output: bytes) -> dict[str, Ad]:
    return {ad.id: ad for ad in await asyncio.to_thread(parse_ads, output, "surrogateescape")}


def _factory_ranges(factories: dict[str, Job]) -> list[Job]:
    """Return, for each cluster with jobs yet to materialize, one placeholder for all those jobs."""
    rests = (ranges.factory_rest(job, ranges.procs_made(job)) for job in factories.values())
    return [rest for rest in rests if rest]


def _unfinished_factories(ended: Sequence[Job]) -> dict[str, Job]:
    """Find the clusters that seem not fully materialized. Map each id to its newest record."""
    furthest = ranges.furthest_of_factories(ended)
    return {rest.batch: furthest[rest.batch] for rest in _factory_ranges(furthest)}


def _never_made(stopped: dict[str, Job], alive: Collection[str]) -> list[Job]:
    """Return one cancelled record for the unmaterialized jobs of each cluster that was removed."""
    return [
        replace(
            rest,
            state=State.CANCELLED,
            reason=None,
            summary="removed before they were made",
            queued=False,
            ended=stopped[rest.batch].ended,
        )
        for rest in _factory_ranges(stopped)
        if rest.batch not in alive
    ]


def _select(records: Sequence[Job], named: Sequence[re.Match[str]]) -> list[Job]:
    """Return the records that these ids name. An unmaterialized job gets a record of its own."""
    ids = {match[0] for match in named}
    dags = {job.family for job in records if manages_dag(job) and job.batch in ids}
    jobs = {job.id: job for job in records if {job.id, job.batch} & ids or job.family in dags}
    rests = {job.batch: job for job in records if job.spans and "procs_made" in job.extra}
    for id, batch, proc in (match.group(0, 1, 2) for match in named):
        if (proc or "").isdigit() and id not in jobs and batch in rests and batch not in ids:
            rest = rests[batch]
            future = ranges.factory_job(rest, int(proc))
            if future and future.index is not None and int(proc) >= ranges.procs_made(rest):
                jobs[id] = ranges.part_of(rest, (range(future.index, future.index + 1),))
    return list(jobs.values())
