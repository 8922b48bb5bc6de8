"""What the store remembers about one cluster."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

from jobdash.model.job import Job
from jobdash.store.act_log import ActLog
from jobdash.store.codec import decode_current, with_records
from jobdash.store.database import Database
from jobdash.store.shared_polls import SharedPolls

KEEP_SECONDS = 90 * 86400
WRONG_CLOCK_SECONDS = 300
"""A stored time that is further ahead than this came from a clock that was wrong."""
_AMONG = "IN (SELECT value FROM json_each(?))"

Span = tuple[float, float]
"""A day's start and end times: the cache key of its usage. Changing time zone changes the key."""
Rows = Mapping[tuple[str, str], Mapping[str, float]]
"""One day's usage: for each (account, job name), amounts by name, such as CPU hours."""


class Visit(NamedTuple):
    """One look by the user at a cluster's jobs. Times are on the cluster's clock."""

    at: float
    seen_until: float
    """The user was shown every job that had ended by this time."""
    seen_later: frozenset[str]
    """The jobs (as `ending_key` strings) that ended after `seen_until` but were also shown."""


@dataclass(frozen=True, slots=True)
class Coverage:
    """When the queue was last read, and the span of history that has been read without a gap."""

    polled_at: float | None = None
    history_from: float | None = None
    history_until: float | None = None


class ClusterStore:
    """One cluster's stored data. Its key is not the cluster's name, so a rename loses nothing."""

    def __init__(self, database: Database, key: str, cluster: str) -> None:
        self.act_log = ActLog(database, key)
        self.visits = VisitStore(database, key)
        self.spent_days = SpentDays(database, key)
        self.polls = SharedPolls(database.folder, key)
        self._database = database
        self._key = key
        self._cluster = cluster
        self._unreadable: set[str] = set()

    async def snapshot(self, since: float) -> tuple[list[Job], Coverage]:
        """Return (the jobs that a poll saw after `since`, the times that past polls covered).

        Each job comes with the rest of its array, DAG or run, and with all its restarts.
        """

        def read(db: sqlite3.Connection) -> tuple[list[Job], Coverage]:
            db.execute("BEGIN")
            coverage = db.execute(
                "SELECT polled_at, history_from, history_until FROM polls WHERE cluster = ?",
                (self._key,),
            ).fetchone()
            rows = db.execute(
                "SELECT record FROM jobs WHERE cluster = :key AND family IN"
                " (SELECT family FROM jobs WHERE cluster = :key AND seen >= :since)",
                {"key": self._key, "since": since},
            )
            return self._decode(rows), Coverage(*coverage or ())

        return await self._database.transact(read, ([], Coverage()))

    async def save(
        self, jobs: Sequence[Job], dropped: Collection[str] = (), coverage: Coverage | None = None
    ) -> bool:
        """Store jobs, and delete the `dropped` ids. Return False if the store failed."""

        def write(db: sqlite3.Connection) -> bool:
            db.executemany(
                "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)",
                (
                    (self._key, job.id, job.family, job.last_seen, record)
                    for job, record in with_records(jobs)
                ),
            )
            db.executemany(
                "DELETE FROM jobs WHERE cluster = ? AND id = ?", ((self._key, id) for id in dropped)
            )
            if coverage:
                self._tidy(db)
                db.execute(
                    "REPLACE INTO polls VALUES (?, ?, ?, ?)", (self._key, *astuple(coverage))
                )
            return True

        return await self._database.transact(write, False)

    async def families(self, ids: Collection[str]) -> list[Job]:
        """Return the jobs with these ids, their restarts, and all in their array, DAG or run."""
        listed = json.dumps(list(ids))
        return await self._jobs(
            f"SELECT record FROM jobs WHERE cluster = ? AND family IN (SELECT family FROM jobs"
            f" WHERE cluster = ? AND id {_AMONG} UNION SELECT value FROM json_each(?))",
            (self._key, self._key, listed, listed),
        )

    async def attempts(self, families: Collection[str]) -> list[Job]:
        """Return what `add_attempts` saved for these jobs or arrays (by id), oldest first."""
        return await self._jobs(
            f"SELECT record FROM attempts WHERE cluster = ? AND family {_AMONG} ORDER BY rowid",
            (self._key, json.dumps(list(families))),
        )

    async def add_attempts(self, jobs: Sequence[Job]) -> None:
        """Save these jobs as they were before a restart, to keep them as earlier attempts."""
        rows = ((self._key, job.family, time.time(), record) for job, record in with_records(jobs))
        await self._database.write("INSERT INTO attempts VALUES (?, ?, ?, ?)", rows)

    async def scripts(self, jobs: Iterable[Job]) -> dict[str, str]:
        """Return the saved scripts of these jobs, by submission id (`Job.batch`)."""
        submitted = {job.batch: job.submitted or 0 for job in jobs}
        query = f"SELECT batch, seen, text FROM scripts WHERE cluster = ? AND batch {_AMONG}"
        rows = await self._database.read(query, self._key, json.dumps(list(submitted)))
        # A script saved before the job was submitted may belong to an older job with that id.
        return {batch: json.loads(text) for batch, seen, text in rows if seen >= submitted[batch]}

    async def save_script(self, batch: str, text: str, now: float) -> None:
        row = (self._key, batch, now, json.dumps(text))
        await self._database.write("REPLACE INTO scripts VALUES (?, ?, ?, ?)", [row])

    async def _jobs(self, query: str, values: Sequence[str]) -> list[Job]:
        return await self._database.transact(lambda db: self._decode(db.execute(query, values)), [])

    def _decode(self, rows: Iterable[tuple[str]]) -> list[Job]:
        jobs = []
        for (record,) in rows:
            try:
                jobs.append(decode_current(record, self._cluster))
            except (ValueError, TypeError, KeyError, AttributeError):
                self._unreadable.add(record)
                self._database.note("The local store has unreadable jobs; they are left out.")
        return jobs

    def _tidy(self, db: sqlite3.Connection) -> None:
        """Move undecodable jobs to the `unreadable` table, and delete rows over 90 days old."""
        while self._unreadable:
            row = (self._key, self._unreadable.pop())
            db.execute("INSERT INTO unreadable VALUES (?, ?)", row)
            for table in ("jobs", "attempts"):
                db.execute(f"DELETE FROM {table} WHERE cluster = ? AND record IS ?", row)
        # Pruning reads every record, so only the first poll of a day does it.
        now = time.time()
        today = "SELECT 1 FROM polls WHERE cluster = ? AND polled_at >= ?"
        if not db.execute(today, (self._key, now - now % 86400)).fetchone():
            for table in ("jobs", "attempts", "scripts", "acts", "dismissed"):
                db.execute(f"DELETE FROM {table} WHERE seen < ?", (now - KEEP_SECONDS,))


class VisitStore:
    """What the user has seen of one cluster: the last visit, and the dismissed failures."""

    def __init__(self, database: Database, key: str) -> None:
        self._database, self._key = database, key

    async def last(self) -> Visit | None:
        query = "SELECT at, seen_until, seen_later FROM visits WHERE cluster = ?"
        for at, seen_until, seen_later in await self._database.read(query, self._key):
            return Visit(at, seen_until, frozenset(json.loads(seen_later)))
        return None

    async def record(self, visit: Visit) -> None:
        """Save a visit, unless the stored one is later. A stored time far ahead is overwritten."""
        row = (self._key, visit.at, visit.seen_until, json.dumps(list(visit.seen_later)))
        await self._database.write(
            "REPLACE INTO visits SELECT ?, ?, ?, ?"
            " WHERE NOT EXISTS (SELECT 1 FROM visits WHERE cluster = ? AND at > ? AND at < ?)",
            [(*row, self._key, visit.at, visit.at + WRONG_CLOCK_SECONDS)],
        )

    async def dismissed(self) -> frozenset[str]:
        query = "SELECT ending FROM dismissed WHERE cluster = ?"
        return frozenset(ending for (ending,) in await self._database.read(query, self._key))

    async def dismiss(self, endings: Collection[str], *, undo: bool) -> None:
        if undo:
            statement = "DELETE FROM dismissed WHERE cluster = ? AND ending = ?"
            await self._database.write(statement, [(self._key, ending) for ending in endings])
        else:
            rows = [(self._key, ending, time.time()) for ending in endings]
            await self._database.write("REPLACE INTO dismissed VALUES (?, ?, ?)", rows)


class SpentDays:
    """Stores each past day's CPU hours and other usage for good, as the scheduler may forget."""

    def __init__(self, database: Database, key: str) -> None:
        self._database, self._key = database, key

    async def load(self, spans: Collection[Span]) -> dict[Span, Rows]:
        query = "SELECT start, end, rows FROM spent_days WHERE cluster = ? AND start >= ?"
        return {
            (start, end): {(account, name): figures for account, name, figures in json.loads(rows)}
            for start, end, rows in await self._database.read(query, self._key, min(spans)[0])
            if (start, end) in spans
        }

    async def save(self, days: Mapping[Span, Rows]) -> None:
        values = [
            (self._key, *span, json.dumps([[*key, figures] for key, figures in rows.items()]))
            for span, rows in days.items()
        ]
        await self._database.write("REPLACE INTO spent_days VALUES (?, ?, ?, ?)", values)


async def detected_schedulers(database: Database, host_key: str) -> list[str]:
    """Return the kinds of scheduler that were last found on a host."""
    rows = await database.read("SELECT schedulers FROM hosts WHERE key = ?", host_key)
    return [kind for (kinds,) in rows for kind in kinds.split()]


async def remember_schedulers(database: Database, host_key: str, kinds: Sequence[str]) -> None:
    await database.write("REPLACE INTO hosts VALUES (?, ?)", [(host_key, " ".join(kinds))])
