"""The scripts and environments that accounting stores, if AccountingStoreFlags asks for them."""

import re
from dataclasses import dataclass
from shlex import quote
from typing import NamedTuple

from jobdash.model.job import Job
from jobdash.remote.files import LARGEST_SCRIPT
from jobdash.schedulers.slurm.commands import SlurmCommands
from jobdash.together import merged

_JOBS_PER_COMMAND = 200


class Kind(NamedTuple):
    """Something that sacct prints for a job as bare text, under a heading with the job's id."""

    option: str
    heading: re.Pattern[bytes]
    most_bytes: int


SCRIPT = Kind("-B", re.compile(rb"Batch Script for ([\d_+\[\],:%-]+)\n-{20,}\n"), LARGEST_SCRIPT)
ENVIRONMENT = Kind("--env-vars", re.compile(rb"(?m)^Environment used for (\S*).*\n-{20,}\n"), 2**21)


async def stored_texts(commands: SlurmCommands, kind: Kind, job: Job) -> list[bytes]:
    """Return what accounting has for the job: one text, or else one for each task of its array."""
    query = _Query(commands, kind)
    if not job.started:
        return await query.alone(job.batch)
    return (await merged(query, [job.id]))[job.id]


@dataclass(frozen=True, slots=True)
class _Query:
    commands: SlurmCommands
    kind: Kind

    async def __call__(self, ids: list[str]) -> dict[str, list[bytes]]:
        """Return each job's texts, with one command for many jobs where their answer is clear."""
        found: dict[str, list[bytes]] = {}
        ids = list(dict.fromkeys(ids))
        for start in range(0, len(ids), _JOBS_PER_COMMAND):
            some = ids[start : start + _JOBS_PER_COMMAND]
            texts = await self._of_several(some) if some[1:] else None
            found |= texts or {id: await self.alone(id) for id in some}
        return found

    async def alone(self, id: str) -> list[bytes]:
        return self.kind.heading.split(await self._output([id]))[2::2]

    async def _of_several(self, ids: list[str]) -> dict[str, list[bytes]] | None:
        """Return None if the answer is cut short, or if a text may hold a heading of its own."""
        output = await self._output(ids)
        _, *parts = self.kind.heading.split(output)
        named = [id.decode(errors="replace") for id in parts[::2]]
        is_clear = len(named) == len(set(named)) and set(named) <= set(ids)
        if not is_clear or len(output) >= self.kind.most_bytes * len(ids):
            return None
        texts = zip(named, parts[1::2], strict=True)
        return {id: [] for id in ids} | {id: [text] for id, text in texts}

    async def _output(self, ids: list[str]) -> bytes:
        most = self.kind.most_bytes * len(ids)
        script = f"sacct {self.kind.option} -j {quote(','.join(ids))} | head -c {most}"
        return (await self.commands.run(script, long=len(ids) > 1)).stdout
