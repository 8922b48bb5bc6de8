"""Querying the accounting database, which a site may lack, limit, or run in an older version."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from jobdash.errors import UnreachableError
from jobdash.model.job import Cause, Job
from jobdash.schedulers.commands import NOT_FOUND
from jobdash.schedulers.site_cache import CachedQuery
from jobdash.schedulers.slurm import sacct
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands
from jobdash.schedulers.slurm.ids import raw_id
from jobdash.transport.lane import Completed

_T = TypeVar("_T")
_Reader = Callable[[Iterator[sacct.Record]], Iterable[_T]]
_RawKey = tuple[str, float | None]
"""A job's raw id and submit time, by which sacct's JSON is matched to its columns."""

_PRINT_USER_ID = "{ command -p id -u || true; } 2>/dev/null"
_IDS_PER_COMMAND = 5000
_SHORTEST_WINDOW = 600
_DATABASE_ERROR = re.compile(r"error: .*(slurmdbd|database|persist|DBD_)", re.IGNORECASE)
_MOST_JSON_RECORDS = 200
_JSON_SINCE, _WHOLE_CODES_SINCE = (23, 2), (25, 11)
_LOST = 128
_DOUBTFUL = frozenset({0, 4, 6, 7, 8, 9, 11, 13, 15, *range(64, _LOST)})
"""Printed exit codes whose true value may well be 128 higher, as after a signal or `exit -1`."""


class _TooWideError(UnreachableError):
    """The query's window is longer than the site's MaxQueryTimeRange."""


class Accounting:
    """Runs sacct, and remembers what this site's sacct cannot do."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._mark = f"{commands.mark}0a"
        self._fields = sacct.FIELDS
        self._lacking = CachedQuery(commands, "sacct --helpformat", "sacct")
        """The columns that this sacct has refused. Learning that again costs a round trip."""
        self._has_recalled = False
        self._widest_window = math.inf
        self._to_jobs = partial(sacct.jobs, commands.cluster)
        self.enabled: bool | None = None
        """Whether the site has accounting; None until sacct has answered."""

    async def ended_since(self, since: float) -> list[Job]:
        """Return the jobs that ended since then, or as far back as the site lets a query go."""
        await self._commands.shell.account()
        window = self._window(since)
        while True:
            try:
                return await self._ask(self._ended_within(window), self._to_jobs, since)
            except _TooWideError:
                if window <= _SHORTEST_WINDOW:
                    raise
                window = self._widest_window = window // 2

    async def jobs(self, ids: Sequence[str]) -> list[Job]:
        """Return the latest record of each job that these ids name."""
        # An older sacct does not count a job's requeues, so it is asked for all its runs.
        return await self.by_id(ids, self._to_jobs, "-D")

    async def query_of(self, ids: Sequence[str]) -> tuple[str, str] | None:
        """Return (the script that `jobs` runs, the separator of its fields), if it is just one."""
        if self.enabled is False or len(ids) > _IDS_PER_COMMAND:
            return None
        await self._recall_fields()
        return self._script(["-D", "-j", ",".join(ids)]), self._mark

    async def query_since(self, since: float) -> tuple[str, str]:
        """Return (the name by which `ended_since` asks first, that query's script)."""
        await self._recall_fields()
        return self._known_as(since), self._script(self._ended_within(self._window(since)))

    async def submit_lines(self, batches: Iterable[str]) -> dict[str, str]:
        """Return the sbatch command line of each recorded batch; empty where none is kept."""
        rows = await self.by_id(sorted(batches), lambda found: [each.row for each in found], "-X")
        # Sort rows that have a SubmitLine last, so that they win in the dict.
        rows.sort(key=lambda row: bool(row.get("SubmitLine")))
        return {re.split("[_+]", row["JobID"])[0]: row.get("SubmitLine", "") for row in rows}

    async def by_id(self, ids: Sequence[str], read: _Reader[_T], options: str = "") -> list[_T]:
        """Run sacct on these ids, and return `read(records)`. `read` may run in a thread."""
        found = []
        for start in range(0, len(ids), _IDS_PER_COMMAND):
            named = ",".join(ids[start : start + _IDS_PER_COMMAND])
            found += await self._ask([*options.split(), "-j", named], read)
        return found

    def _window(self, since: float) -> int:
        return max(1, math.ceil(min(self._commands.shell.now() - since, self._widest_window)))

    def _ended_within(self, seconds: int) -> list[str]:
        # Without --state, sacct's time window selects by eligible time, and so misses jobs.
        window = ["-S", f"now-{seconds + 2}", "-E", "now", "-s", sacct.ENDED_STATES]
        return self._commands.users + window

    def _known_as(self, since: float) -> str:
        return f"sacct {self._commands.scope} {self._fields} {since}"

    async def _recall_fields(self) -> None:
        if not self._has_recalled:
            lacking = set((await self._lacking.kept() or "").split()) & set(sacct.NEWER_FIELDS)
            self._fields = tuple(name for name in self._fields if name not in lacking)
            self._has_recalled = True

    def _script(self, selection: list[str]) -> str:
        query = sacct.command(self._commands.scope + selection, self._fields, self._mark)
        return f"{query} && {_PRINT_USER_ID}"

    async def _ask(
        self, selection: list[str], read: _Reader[_T], since: float | None = None
    ) -> list[_T]:
        if self.enabled is False:
            return []
        await self._recall_fields()
        fields = self._fields
        script = self._script(selection)
        known_as = None if since is None else self._known_as(since)
        done = await self._commands.run(script, long=True, timeout=120, known_as=known_as)
        done = _with_own_cancels(done, self._mark)
        # If sacct has answered before, it is missing only for now, as on an unmounted file system.
        missing = done.status == NOT_FOUND and not self.enabled
        if sacct.DISABLED in done.stderr or missing:
            self.enabled = False
            return []
        for at, newer in enumerate(sacct.NEWER_FIELDS):
            if newer in fields and f'Invalid field requested: "{newer}"' in done.stderr:
                self._fields = tuple(name for name in fields if name not in sacct.NEWER_FIELDS[at:])
                await self._lacking.keep(" ".join(sacct.NEWER_FIELDS[at:]))
                return await self._ask(selection, read, since)
        if sacct.TOO_WIDE in done.stderr:
            raise _TooWideError(self._commands.failure("sacct", done))
        # Some versions report a lost database on stderr and still exit 0.
        if not done.ok or (_DATABASE_ERROR.search(done.stderr) and not done.stdout):
            raise self._commands.failure("sacct", done)
        self.enabled = True
        return await self._commands.parse(
            "sacct", done, lambda output: list(read(sacct.records(output, fields, self._mark)))
        )


def _with_own_cancels(done: Completed, mark: str) -> Completed:
    """Take the user's id off the end of sacct's output, and write `you` where it names them."""
    rows, newline, uid = done.stdout.removesuffix(b"\n").rpartition(b"\n")
    if not uid.isdigit():
        return done
    if uid != b"0":  # Slurm's own cancels are by 0 too.
        by, end = b"CANCELLED by ", mark.encode()
        rows = rows.replace(by + uid + end, by + b"you" + end)
    return replace(done, stdout=rows + newline)


class ExitCodes:
    """Restores the true exit codes of jobs that only accounting has.

    Before 25.11, sacct's columns take 128 off a code: 255 prints as 127, and 137 as 9. From 23.02
    its JSON has the whole code, at about a hundred times the size, so each job is asked for once.
    """

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._version: tuple[int, ...] | None = None
        self._whole: dict[_RawKey, int | None] = {}

    async def restore(
        self, jobs: Sequence[Job], live: Iterable[Job], known: Mapping[str, Job]
    ) -> list[Job]:
        """Return sacct's `jobs` with their true exit codes, or None for a code that stays unsure.

        Codes in `live` (from squeue) or `known` (earlier records) need no JSON query.
        """
        self._whole |= {_raw_key(job): job.exit_code for job in live if job.exit_code}
        cut = [job for job in jobs if _may_be_cut(job)]
        for job in cut:
            other = known.get(job.id)
            if other and other.exit_code and other.submitted == job.submitted:
                self._whole.setdefault(_raw_key(job), other.exit_code)
        unknown = [job for job in cut if _raw_key(job) not in self._whole]
        unknown.sort(key=lambda job: ((job.exit_code or 0) in _DOUBTFUL, job.ended or 0))
        if unknown and (self._version is None or _JSON_SINCE <= self._version < _WHOLE_CODES_SINCE):
            await self._ask(unknown[-_MOST_JSON_RECORDS:])
        return [self._with_whole_code(job) if _may_be_cut(job) else job for job in jobs]

    @property
    def most_to_ask_ahead(self) -> int:
        """How many jobs' JSON a lookup may get unasked. Once some is known, it may be needless."""
        return 0 if self._whole or self._version is not None else _MOST_JSON_RECORDS

    def learn(self, done: Completed) -> None:
        """Note the codes in what `json_records` printed."""
        version, _, answer = done.text.partition("\n")
        self._version = tuple(map(int, re.findall(r"\d+", version)[:2]))
        # This Slurm may have been built without JSON.
        with suppress(ValueError, LookupError, TypeError):
            self._whole |= dict(_codes_in(json.loads(answer)["jobs"]))

    async def _ask(self, jobs: Sequence[Job]) -> None:
        script = QUERIES.call("json_records", ",".join(job.id for job in jobs))
        self.learn(await self._commands.run(script, long=True))
        self._whole = dict.fromkeys(map(_raw_key, jobs)) | self._whole

    def _with_whole_code(self, job: Job) -> Job:
        """Return the job with its true exit code; the code is None if it may be N or N+128."""
        printed, whole = job.exit_code or 0, self._whole.get(_raw_key(job))
        if whole and whole % _LOST == printed:
            cause = Cause.EXIT_CODE if job.cause is Cause.OTHER else job.cause
            return job if whole == printed else replace(job, exit_code=whole, cause=cause)
        if printed not in _DOUBTFUL or not printed or (self._version or ()) >= _WHOLE_CODES_SINCE:
            return job
        either = f"exit code {printed} or {printed + _LOST}"
        return replace(job, exit_code=None, summary=job.summary or either)


def _codes_in(records: Iterable[Mapping[str, object]]) -> Iterable[tuple[_RawKey, int]]:
    for record in records:
        match record:
            case {
                "job_id": int(number),
                "time": {"submission": int(submitted)},
                "exit_code": {"return_code": int(code) | {"number": int(code)}},
            }:
                yield (str(number), submitted), code


def _may_be_cut(job: Job) -> bool:
    """Tell whether sacct may have taken 128 off this job's exit code."""
    failed_by_itself = job.native_state == "FAILED" and not job.signal and not job.reason
    return failed_by_itself and job.started is not None and (job.exit_code or 0) < _LOST


def _raw_key(job: Job) -> _RawKey:
    return raw_id(job), job.submitted
