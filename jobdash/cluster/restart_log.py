"""A record on the cluster that stops two restarts of the same jobs from both acting.

It works across client machines, and is kept per family: a job, array or jobdash run, together with
all its restarts. A family's record is the symbolic links `FAMILY.1`, `FAMILY.2` and so on, which
take no space on a full disk. A link's target is the text `TOKEN TIME STATE [BATCH...]`. Here
the restart with the random id 3fa9c2d17b04 is over, and has resubmitted tasks of 4711 as job 4790:

    4711.2 -> 3fa9c2d17b04 1767225600 done 4790

A restart reads the record, then looks at the jobs. Each script by which it changes anything starts
by making the next link, which fails if another restart has acted since. So there is no lock for a
paused or dead client to hold. The file `FAMILY.attempts` lists the attempts that were replaced,
with the paths of the copies of their logs.

A run's folder has submit records as well (`features/runs/submit.py`), and a run's restart writes
both, because they answer different questions. This record says who may act on a family now. It
covers jobs that have no folder, and is deleted after a year. A submit record says which job id runs
which inputs, with which resources, from the first submit on. It blocks no other client, and lasts
as long as the run.
"""

import asyncio
import json
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError, UnreachableError
from jobdash.model.job import Job
from jobdash.model.tag import Tag
from jobdash.store.codec import decode, encode
from jobdash.transport.lane import Completed
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

FORMAT = 2

_SCRIPT = ShellFile(__file__, "restart_log.sh")
_COURTESY_SECONDS = 8
"""How long to wait for another restart to send its next script before going ahead of it.

This only avoids interrupting it. Two restarts cannot both act, whatever the value.
"""
_IN_FLIGHT_SECONDS = 90
"""How long after a submit command failed or was killed the scheduler may still create the job."""
_WAIT_SECONDS = 60
_GLANCE_SECONDS = 4
_OVERTAKEN = "Another restart of these jobs came first."


class OvertakenError(UnreachableError):
    """Another restart of the same jobs has acted in the meantime, so this script was not run."""


@dataclass(frozen=True, slots=True)
class _Entry:
    """One symlink of the record of restarts, parsed: `TOKEN TIME STATE [BATCH...]`."""

    token: str
    time: int
    state: str
    """How far the restart has got.

    `busy`: one of its scripts is running, and times out at `time`. `ok` or `failed`: that script
    ended at `time`. `done`: the whole restart is over.
    """
    batches: tuple[str, ...] = ()


@dataclass(slots=True)
class _Record:
    """The recorded restarts of one job, array or run, and the attempts that they replaced."""

    entries: list[_Entry] = field(default_factory=list)
    link_count: int = 0
    attempts: list[Job] = field(default_factory=list)

    def latest(self) -> list[_Entry]:
        """Return the last entry of each restart."""
        return list({entry.token: entry for entry in self.entries}.values())


class Turn:
    """The right to restart one job, array or run. It is lost as soon as another restart acts."""

    def __init__(self, context: ClusterContext, path: str, record: _Record) -> None:
        self._context = context
        self._path = path
        self._link_count = record.link_count
        self._last_token = record.entries[-1].token if record.link_count else ""
        self._token = ""
        self.lost = False
        self.warning: str | None = None
        """A message saying that the old attempts could not be recorded; None if they were."""
        self.obstacle: str | None = None
        """A message saying why the restart cannot begin yet; None if it can."""

    def guarded_shell(self, token: str) -> Shell:
        """Return a shell that refuses `changes=True` scripts once another restart has acted."""
        self._token = token
        return self._context.shell.guarded(self)

    def wrap(self, script: str, timeout: int) -> str:
        """Wrap `script` so that it runs only if no other restart has acted since this one looked.

        The wrapper tests that by creating the record's next numbered symlink.
        """
        claim = self._claim(self._token, "busy", seconds=timeout)
        return f"{claim}\n({script}\n)\njd_record_end $? {command(self._token)}"

    def check(self, done: Completed) -> None:
        """Raise if `wrap` blocked the script: another restart was first, or the symlink failed."""
        said, _, verdict = done.stderr.strip().rpartition("\n")
        if verdict == "jobdash: overtaken":
            self.lost = True
            raise OvertakenError(_OVERTAKEN)
        if verdict == "jobdash: not recorded":
            self.warning = (
                f"the failed attempt could not be recorded in {_where(self._context)} "
                f"({said.rpartition(': ')[2]}), so only this machine lists it; free some space"
            )
        if verdict == "jobdash: unwritable":
            self.obstacle = (
                f"Cannot keep the record of restarts in {_where(self._context)}: {said}. "
                "Free some space there, or set `remote_dir` in the config."
            )
            raise JobdashError(self.obstacle)

    def script_to_record(self, attempts: Sequence[Job]) -> str:
        """Return a shell command that appends these old job records to `FAMILY.attempts`.

        Run it on `guarded_shell`.
        """
        lines = "".join(f"\n{json.dumps(encode(job))}" for job in attempts)
        return command("jd_add_attempts", self._path, lines)

    async def close(self, token: str, batches: Collection[str]) -> None:
        """Record that restart `token` is over, and the job ids that it submitted (`batches`)."""
        claim = self._claim(token, " ".join(["done", *batches]))
        self.check(await self._context.shell.run(f"{claim}\njd_tidy", changes=True))

    def _claim(self, token: str, state: str, seconds: int = 0) -> str:
        """Return shell code that adds the next symlink to the record, and exits if it cannot."""
        if self.lost:
            raise OvertakenError(_OVERTAKEN)
        last, self._last_token = self._last_token, token
        self._link_count += 1
        return _SCRIPT.call("jd_claim", self._path, self._link_count, last, token, seconds, state)


class RestartLog:
    """Stops two restarts of the same job or array from both acting, even from two machines.

    It reads the record of restarts on one cluster, and grants the right to restart (a `Turn`).
    """

    def __init__(self, context: ClusterContext) -> None:
        self._context = context

    async def never_restarted(self, families: Collection[str]) -> set[str]:
        """Return those with no record of a restart; none if the records are slow or unreadable."""
        with suppress(UnreachableError):
            records = await self._read(families, timeout=_GLANCE_SECONDS)
            return {family for family, record in records.items() if record == _Record()}
        return set()

    async def batches(self, families: Collection[str]) -> set[str]:
        """Return the new job ids that restarts of these jobs, arrays or runs (`families`) made.

        Also save locally the records of the old jobs, if another machine restarted them.
        """
        records = await self._read(families)
        batches: set[str] = set()
        for family, record in records.items():
            for entry in record.latest():
                done = entry.state == "done"
                batches.update(entry.batches if done else await self._find(family, record, entry))
        attempts = [job for record in records.values() for job in record.attempts]
        if new := {(job.attempt, job.stdout): job for job in attempts}:
            for job in await self._context.store.attempts(families):
                new.pop((job.attempt, job.stdout), None)
            await self._context.store.add_attempts(list(new.values()))
        return batches

    async def attempts(self, families: Collection[str]) -> list[Job]:
        """Return the job attempts that restarts have replaced, or were about to replace."""
        return [job for record in (await self._read(families)).values() for job in record.attempts]

    async def turns(self, families: Collection[str]) -> dict[str, Turn]:
        """Return a `Turn` (the right to restart) for each job, array or run in `families`.

        First wait up to a minute for other restarts of them that are under way.
        """
        give_up_at = time.monotonic() + _WAIT_SECONDS
        while True:
            records = await self._read(families)
            entries = (entry for record in records.values() for entry in record.latest())
            if not any(map(self._is_under_way, entries)) or time.monotonic() > give_up_at:
                break
            await asyncio.sleep(1)
        folder = await self._folder(FORMAT)
        turns = {}
        for family, record in records.items():
            turns[family] = Turn(self._context, f"{folder}/{family}", record)
            with suppress(OvertakenError):
                await self._settle(family, record, turns[family])
        return turns

    def _is_under_way(self, entry: _Entry) -> bool:
        until = {"busy": entry.time, "ok": entry.time + _COURTESY_SECONDS}
        return self._context.shell.now() < until.get(entry.state, 0)

    async def _settle(self, family: str, record: _Record, turn: Turn) -> None:
        """Mark as done the earlier restarts that never finished, as when their client died.

        If one of them may still submit a job, set `turn.obstacle` to block this restart instead.
        """
        for entry in record.latest():
            if entry.state == "done":
                continue
            now = self._context.shell.now()
            if entry.state == "busy" and now < entry.time:
                turn.obstacle = "another restart is still under way; try again later"
                continue
            found = await self._find(family, record, entry)
            if found or entry.state == "ok" or now > entry.time + _IN_FLIGHT_SECONDS:
                await turn.close(entry.token, found)
            else:
                turn.obstacle = "an earlier restart has had no answer yet; try again in two minutes"

    async def _find(self, family: str, record: _Record, entry: _Entry) -> list[str]:
        """Ask the scheduler for the ids of the submissions that the entry's restart made."""
        # A busy entry has the time by which its script ends, which is up to half an hour later.
        since = min(each.time for each in record.entries if each.token == entry.token) - 2000
        tag = Tag(token=entry.token, replaces=family)
        return await self._context.scheduler.submitter.find(tag, since)

    async def _read(self, families: Collection[str], timeout: int = 60) -> dict[str, _Record]:
        """Return the record of each job, array or run. Raise UnreachableError if unreadable."""
        if not families:
            return {}
        old, folder = await self._folder(1), await self._folder(FORMAT)
        read_old = _SCRIPT.call("jd_read_format_1", old, *families)
        read = command("jd_read", folder, *families)
        script = f"{read_old}\n{read}"
        done = await self._context.shell.run(script, timeout=timeout, reads=[old, folder])
        if not done.ok:
            raise UnreachableError(
                f"Cannot read the record of restarts in {_where(self._context)}, so a job's latest "
                f"attempt is not known: {done.stderr.strip()}. Check the folder's permissions, or "
                "set `remote_dir` in the config."
            )
        records = {family: _Record() for family in families}
        record = _Record()
        for line in filter(None, done.text.split("\n")):
            kind, _, rest = line.partition(" ")
            if kind == "family":
                record = records[rest]
            elif kind == "attempt":
                # A full disk may have cut a line short.
                with suppress(ValueError, TypeError, KeyError, AttributeError):
                    record.attempts.append(decode(json.loads(rest), self._context.name))
            elif kind != "old":
                record.entries.append(_parse_entry(line) or _Entry("", 0, "done"))
                record.link_count += 1
            elif entry := _migrate_format_1(rest):
                record.entries.append(entry)
        return records

    async def _folder(self, format: int) -> str:
        name = f"{self._context.kind}-v{format}"
        return await self._context.shell.absolute(
            f"{self._context.config.remote_dir}/.restarts/{name}"
        )


def _parse_entry(line: str) -> _Entry | None:
    words = line.split()
    if len(words) < 3 or not words[1].isdecimal():
        return None
    token, when, state, *batches = words
    return _Entry(token, int(when), state, tuple(batches))


def _where(context: ClusterContext) -> str:
    return f"{context.config.remote_dir} on {context.name}"


def _migrate_format_1(line: str) -> _Entry | None:
    """Turn a line that an earlier release wrote into an entry.

    In format 1, the file `of.FAMILY` got a line `TOKEN TIME` before a submission, and
    `TOKEN TIME done BATCH...` after it. The files are never rewritten, as reading must work in
    read-only mode.
    """
    return _parse_entry(line) or _parse_entry(f"{line} failed")
