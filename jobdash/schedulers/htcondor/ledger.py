"""Reads the hours that jobs have used, and the user's priority."""

import re
from collections.abc import Iterator
from functools import partial

from jobdash.model.resources import Allowance, Charge
from jobdash.schedulers.htcondor.ads import GPU_ATTRIBUTES, Ad, parse_ads
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.htcondor.parse import ATTRIBUTES, job_from_ad
from jobdash.schedulers.htcondor.queue import HTCondorQueue
from jobdash.schedulers.parts import Ledger

_ATTRIBUTES = (
    *(*ATTRIBUTES, *GPU_ATTRIBUTES, "CpusProvisioned", "JobStartDate"),
    *("RemoteUserCpu", "RemoteSysCpu"),
)
_UNIVERSES_ON_SUBMIT_HOST = (7, 12)


class HTCondorLedger(Ledger):
    """Lists the time that jobs used, with a single condor_history query however long the period."""

    caveat = "HTCondor keeps only so much history. Days that jobdash has not seen may lack jobs."

    def __init__(self, commands: HTCondorCommands, queue: HTCondorQueue) -> None:
        self._commands, self._queue = commands, queue

    async def charges(self, start: float, end: float) -> list[Charge]:
        ran = f"{await self._queue.owned()} && JobCurrentStartDate =!= undefined"
        queued = parse_ads(await self._commands.queue(ran, _ATTRIBUTES))
        ended = parse_ads(await self._commands.history(ran, _ATTRIBUTES, since=start))
        ads = {ad.id: (ad, True) for ad in queued} | {ad.id: (ad, False) for ad in ended}
        return [charge for ad, in_queue in ads.values() for charge in _charges(ad, queued=in_queue)]

    async def allowances(self) -> list[Allowance]:
        user = (await self._commands.shell.account()).user
        done = await self._commands.run("condor_userprio -allusers -long", long=True)
        return _parse_priorities(done.text, user) if done.ok else []


def _charges(ad: Ad, *, queued: bool) -> Iterator[Charge]:
    """Yield the time that a job used: one charge for its last run, one for all earlier runs.

    The earlier runs count as one run, as HTCondor does not keep their dates. It counts as failed,
    unless they were pieces of a job that continues.
    """
    if ad.get("JobUniverse") in _UNIVERSES_ON_SUBMIT_HOST:
        return
    job = job_from_ad("", ad, queued=queued)
    cpus, gpus = ad.number("CpusProvisioned") or job.cpus or 1, job.gpus or 0
    charge = partial(
        Charge, name=job.name, account=job.account or "", cpus=cpus, gpus=gpus, final=not queued
    )
    if job.started:
        ended = job.stopped or job.ended
        seconds = ended - job.started if ended else 0
        worked, load = ad.cpu_seconds, ad.gpu_load
        yield charge(
            started=job.started,
            ended=ended,
            failed=job.broken,
            job=job,
            cpu_use=worked / (cpus * seconds) if worked is not None and seconds else None,
            gpu_use=load / 100 / gpus if load is not None and gpus and seconds else None,
        )
    if job.earlier_seconds and (first := ad.number("JobStartDate")):
        yield charge(
            started=first,
            ended=first + job.earlier_seconds,
            failed=job.broken or not job.continuations,
            repeat=bool(job.started),
        )


def _parse_priorities(output: str, user: str) -> list[Allowance]:
    """Return the user's priority in each group, from `condor_userprio -long`.

    Each submitter has numbered attributes, and a name like `group.user@domain`.
    """
    priorities = dict(re.findall(r"(?m)^Priority(\d+) = (\d+(?:\.\d+)?)$", output))
    names = re.findall(rf'(?m)^Name(\d+) = "(?:(.+)\.)?{re.escape(user)}@.*"$', output)
    return [
        Allowance(account=group, priority=float(priorities[number]))
        for number, group in names
        if number in priorities
    ]
