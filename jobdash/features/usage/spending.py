"""Adding up CPU and GPU hours by day. A day that can no longer change is cached in the store."""

import asyncio
import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import date, datetime, time, timedelta
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.verdicts import true_outcomes
from jobdash.errors import UsageError
from jobdash.model.resources import Allowance, Charge
from jobdash.store.cluster_store import Span

MOST_DAYS = 400
_DAY_SECONDS = 86400
_SETTLE_SECONDS = 3600
"""How long after midnight the scheduler's accounting may still add records to the day before."""


@dataclass(slots=True)
class Hours:
    """Hours for which CPUs and GPUs were held."""

    jobs: int = 0
    cpu: float = 0
    gpu: float = 0
    failed_cpu: float = 0
    failed_gpu: float = 0
    unused_cpu: float = 0
    """Idle CPU hours. Those of failed jobs are left out, as `failed_cpu` counts them."""
    unused_gpu: float = 0
    measured_cpu: float = 0
    """The CPU hours of the jobs whose CPU utilisation is known, failed jobs excepted."""
    measured_gpu: float = 0
    carried_jobs: int = 0
    """How many jobs were still running from an earlier day. `jobs` does not count them."""

    def add(self, other: "Hours") -> None:
        for name in _FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_FIGURES = [field.name for field in fields(Hours)]
Day = dict[tuple[str, str], Hours]
"""One day's hours, by account and job name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Spending:
    """A user's CPU and GPU hours on one cluster since a time, and the remaining allocations."""

    cluster: str
    since: float
    total: Hours
    days: Mapping[date, Hours]
    accounts: Mapping[str, Hours]
    names: Mapping[str, Hours]
    allowances: Sequence[Allowance]
    caveat: str | None


async def read_spending(cluster: Cluster, seconds: int) -> Spending:
    """Return the hours used in the last `seconds`. A period of a day or more starts at midnight."""
    if seconds > MOST_DAYS * _DAY_SECONDS:
        raise UsageError(f"Usage goes back at most {MOST_DAYS} days. Choose a shorter --since.")
    context = cluster.context
    await context.shell.account()
    ledger, now = context.scheduler.ledger, context.shell.now()
    spans = _days(now - seconds, now)
    if seconds < _DAY_SECONDS:
        spans[0] = (now - seconds, spans[0][1])
    kept = await context.store.spent_days.load(spans)
    days = {span: {key: _stored(row) for key, row in kept[span].items()} for span in kept}
    for part in _slices(spans, days, ledger.slice_days):
        charges = await ledger.charges(part[0][0], min(now, part[-1][1]))
        charges = await _with_true_outcomes(context, charges)
        found, open_days = await asyncio.to_thread(tally, charges, part, context.shell.now())
        days = found | days
        finished = {
            span: {key: asdict(hours) for key, hours in day.items()}
            for span, day in found.items()
            if span not in kept and span not in open_days and span[1] < now - _SETTLE_SECONDS
        }
        await context.store.spent_days.save(finished if seconds >= _DAY_SECONDS else {})
    for hours in days[spans[0]].values():
        hours.jobs += hours.carried_jobs
    rows = [(*key, hours) for span in spans for key, hours in days[span].items()]
    return Spending(
        cluster=context.name,
        since=spans[0][0],
        total=total_of(hours for _, _, hours in rows),
        days={date.fromtimestamp(span[0]): total_of(days[span].values()) for span in spans},
        accounts=_by_name((account, hours) for account, _, hours in rows),
        names=_by_name((name, hours) for _, name, hours in rows),
        allowances=await ledger.allowances(),
        caveat=ledger.caveat,
    )


async def _with_true_outcomes(context: ClusterContext, charges: Sequence[Charge]) -> list[Charge]:
    """Return the charges, corrected where a workflow manager knows better how a job ended."""
    outcomes = await true_outcomes(context, [each.job for each in charges if each.job])
    return [
        replace(each, failed=outcome.failed, final=each.final and outcome.final)
        if each.job and (outcome := outcomes.get(each.job.attempt))
        else each
        for each in charges
    ]


def tally(
    charges: Iterable[Charge], spans: Sequence[Span], now: float
) -> tuple[dict[Span, Day], set[Span]]:
    """Return (the jobs' hours for each day in `spans`, the days whose totals may still change)."""
    days: dict[Span, Day] = {span: defaultdict(Hours) for span in spans}
    open_days, ends = set(), [end for _, end in spans]
    for charge in charges:
        ended = max(charge.started, charge.ended or now)
        for span in spans[bisect.bisect_right(ends, charge.started) :]:
            new = charge.started >= span[0]
            if ended <= span[0] and not new:
                break
            hours = (min(ended, span[1]) - max(charge.started, span[0])) / 3600
            days[span][charge.account, charge.name].add(_hours(charge, hours, new=new))
            if not charge.final:
                open_days.add(span)
    return days, open_days


def _hours(charge: Charge, hours: float, *, new: bool) -> Hours:
    """Return the CPU and GPU hours of a job that ran `hours` in a day. `new`: it began that day."""
    cpu, gpu = charge.cpus * hours, charge.gpus * hours
    counted = Hours(cpu=cpu, gpu=gpu)
    if not charge.repeat:
        counted.jobs, counted.carried_jobs = int(new), int(not new)
    if charge.failed:
        counted.failed_cpu, counted.failed_gpu = cpu, gpu
        return counted
    if charge.cpu_use is not None:
        counted.measured_cpu, counted.unused_cpu = cpu, cpu * max(0, 1 - charge.cpu_use)
    if charge.gpu_use is not None:
        counted.measured_gpu, counted.unused_gpu = gpu, gpu * max(0, 1 - charge.gpu_use)
    return counted


def _stored(figures: Mapping[str, Any]) -> Hours:
    return Hours(**{name: figures[name] for name in _FIGURES if name in figures})


def _days(start: float, end: float) -> list[Span]:
    """Return the start and end of each calendar day from `start` to `end`, in local time."""
    first, last = date.fromtimestamp(start), date.fromtimestamp(end)
    dates = (first + timedelta(number) for number in range((last - first).days + 2))
    return list(itertools.pairwise(datetime.combine(day, time()).timestamp() for day in dates))


def _slices(spans: Sequence[Span], known: Mapping[Span, Day], most: int) -> Iterator[list[Span]]:
    """Split the days that are not in `known` into batches, one for each accounting query.

    A batch is at most `most` consecutive days, so it may include known days in between.
    """
    missing = [number for number, span in enumerate(spans) if span not in known]
    while missing:
        taken = [number for number in missing if number < missing[0] + most]
        missing = missing[len(taken) :]
        yield list(spans[taken[0] : taken[-1] + 1])


def total_of(parts: Iterable[Hours]) -> Hours:
    total = Hours()
    for part in parts:
        total.add(part)
    return total


def _by_name(rows: Iterable[tuple[str, Hours]]) -> dict[str, Hours]:
    """Add up the hours of each name, and sort them with the largest first."""
    totals: dict[str, Hours] = defaultdict(Hours)
    for name, hours in rows:
        totals[name].add(hours)
    return dict(sorted(totals.items(), key=lambda item: (-item[1].gpu, -item[1].cpu)))
