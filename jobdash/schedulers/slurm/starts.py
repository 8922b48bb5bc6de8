"""Saying when a job would start, from the site's limits, its maintenance and Slurm's estimate.

`sbatch --test-only` says "now" for jobs that can never start, and refuses some that only have to
wait for maintenance. So its word comes last.
"""

import math
import re
from collections.abc import Sequence

from jobdash.model.job import Job
from jobdash.model.nodes import node_names
from jobdash.model.resources import Partition
from jobdash.model.starts import Maintenance, Start
from jobdash.model.units import MIB, format_duration
from jobdash.schedulers.parts import Objection
from jobdash.schedulers.slurm import formats
from jobdash.schedulers.slurm.demand import demand_of
from jobdash.schedulers.slurm.maintenance import Delay, find_delay
from jobdash.schedulers.slurm.request import Options
from jobdash.schedulers.slurm.survey import Survey

_ESTIMATE = re.compile(r"to start at (\d{1,12}) .*?(?: in partition (\S+))?\s*$")
_AT_ONCE_SECONDS = 30
# Slurm estimates a start a year from now when it has no idea.
_FARTHEST_SECONDS = 300 * 86400
_NO_ANSWER = re.compile("to start at|timed out|Unable to contact|Zero Bytes|not found")
_NO_NODES = re.compile("Requested node configuration is not available|Required node not available")
_CONTENDS = re.compile("Priority|Resources|None|ReqNodeNotAvail|Nodes.required|Licenses|Sched")
# With any other option, such as a feature or a licence, an idle node may not be enough.
_PLAIN_OPTIONS = re.compile(
    r"partition|account|qos|time|mem(-per-\w+)?|nodes|ntasks(-per-node)?|cpus-per-\w+|gpus|gres"
    r"|gpus-per-node|mail-\w+"
)


class Forecast:
    """Judges new and waiting jobs against one survey of a site."""

    def __init__(self, survey: Survey, coming: Sequence[Maintenance], now: float) -> None:
        self._survey, self._coming, self._now = survey, coming, now

    def start(
        self, partition: Partition, options: Options, trial: str | None, contention: str = ""
    ) -> Start:
        """Say when a job would start there.

        `trial` is the time, a blank and sbatch's answer. `contention` is as survey.sh prints it.
        """
        options = self._survey.with_variables({**options, "partition": partition.name})
        if obstacle := self._survey.obstacle(options):
            return Start(partition=partition, obstacle=obstacle)
        if trial is None:
            note = f"Slurm was not asked. Ask with --partition {partition.name}."
            return Start(partition=partition, note=note)
        asked_at, _, said = trial.strip().partition(" ")
        estimate = _ESTIMATE.search(said)
        time = int(estimate[1]) if estimate else None
        if time and self._has_free_way(partition.name, options, contention):
            time = formats.number(asked_at) or int(self._now)
        # A job that is short enough today may not be once its nodes come free.
        delay = self._delay(options) or (self._delay(options, start=time) if time else None)
        if estimate and estimate[2] not in (None, partition.name):
            return Start(partition=partition, obstacle=f"The site sends it to {estimate[2]}.")
        if delay and (time or _NO_NODES.search(said)):
            note = self._describe(delay, options)
            return Start(partition=partition, time=max(time or 0, delay.until), note=note)
        if time is None:
            return _without_estimate(partition, said)
        if time > self._now + _FARTHEST_SECONDS:
            return Start(partition=partition, note="Slurm sees no end to the wait.")
        at_once = time <= (formats.number(asked_at) or self._now) + _AT_ONCE_SECONDS
        return Start(partition=partition, time=time, at_once=at_once)

    def _has_free_way(self, partition: str, options: Options, contention: str) -> bool:
        """Tell whether the job fits on idle nodes that no waiting job could take.

        Slurm's estimate lets every waiting job go first, even one behind a dependency or on hold.
        """
        survey = self._survey
        idle, answered, waiting = contention.partition("~~waiting\n")
        if not answered or survey.hides_jobs or not all(map(_PLAIN_OPTIONS.fullmatch, options)):
            return False
        wanted: set[str] = set()
        for names, _, reason in (line.partition(" ") for line in waiting.splitlines()):
            if _CONTENDS.match(reason):
                wanted.update(*map(survey.node_names, names.split(",")))
        free = set(node_names(",".join(idle.split()))) - wanted
        return survey.fits_without(
            partition, demand_of(options), survey.node_names(partition) - free
        )

    def objections(self, options: Options) -> list[Objection]:
        """Return a warning if a new job with these options would wait for maintenance."""
        options = self._survey.with_variables(options)
        # Such a job does not ask to start now.
        delay = None if "begin" in options else self._delay(options)
        return [Objection(self._describe(delay, options), False, waits=True)] if delay else []

    def delay_of(self, job: Job, shown: Options) -> Delay | None:
        """Return a waiting job's delay. `shown` is what `scontrol show job` says of it."""
        options = _options_of(job, shown)
        # A feature or a node list may tie it to some nodes, which Slurm's reason then gives away.
        tied = "maintenance" in (job.reason or "")
        return self._delay(options) or (self._delay(options, tied=True) if tied else None)

    def _delay(self, options: Options, *, start: float = 0, tied: bool = False) -> Delay | None:
        """Return the least delay in the job's partitions. If `tied`, it needs all their nodes."""
        if options.keys() & {"reservation", "clusters"}:
            return None
        survey, demand = self._survey, demand_of(options)

        def delay_in(name: str) -> Delay | None:
            def fits(lost: set[str]) -> bool:
                if tied:
                    return lost.isdisjoint(survey.node_names(name))
                return survey.fits_without(name, demand, lost)

            limit = survey.time_limit(options, name) or math.inf
            return find_delay(self._coming, limit, max(start, self._now), fits)

        usable = survey.usable_partitions(options)
        delays = [delay for name in usable if (delay := delay_in(name))]
        if not delays or len(delays) < len(usable):
            return None
        return max(delays, key=lambda delay: delay.maintenance.start)

    def _describe(self, delay: Delay, options: Options) -> str:
        limits = [self._survey.time_limit(options, p) for p in self._survey.chosen(options)]
        seconds = min(filter(None, limits), default=None)
        whose = "Its" if demand_of(options).seconds else "The default"
        limit = f"{whose} time limit of {format_duration(seconds)}" if seconds else None
        cause = delay.cause(limit or "With no time limit, it", self._now)
        return " ".join(filter(None, (cause, delay.advice)))


def _without_estimate(partition: Partition, said: str) -> Start:
    """Return what it means that sbatch gave no time."""
    said = re.sub(r"sbatch: (error: )?|allocation failure: ", "", said).strip(" .")
    if _NO_NODES.search(said):
        obstacle = "Slurm finds no node for it at present. Those that fit may be down or reserved."
        return Start(partition=partition, obstacle=obstacle)
    if not said or _NO_ANSWER.search(said):
        return Start(partition=partition, note=f"Slurm gave no estimate. {said}".strip())
    return Start(partition=partition, obstacle=f"Slurm would refuse it: {said}.")


def _options_of(job: Job, shown: Options) -> Options:
    """Return sbatch options that ask for no more than the job does."""
    tasks = formats.number(job.extra.get("tasks", "")) or 1
    cpus, nodes = max(1, (job.cpus or 1) // tasks), job.node_count or 1
    seconds = formats.duration(shown.get("TimeMin") or "") or job.time_limit_seconds
    options = {
        "partition": job.partition,
        "account": job.account,
        "qos": job.qos,
        "reservation": formats.text(shown.get("Reservation") or ""),
        "time": int(seconds // 60) if seconds else "UNLIMITED",
        "nodes": nodes if nodes > 1 else None,
        "ntasks": max(tasks, nodes),
        "cpus-per-task": cpus if tasks >= nodes else None,
        "mem-per-cpu": (job.memory_bytes or 0) // MIB // (job.cpus or 1),
        "gpus": job.gpus and f"{job.gpu_model or ''}:{job.gpus}".lstrip(":"),
    }
    return {name: str(value) for name, value in options.items() if value}
