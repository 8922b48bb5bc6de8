"""What the user has seen of one cluster: the last visit, and the failures that were dismissed."""

import json
import sqlite3
import time
from collections.abc import Collection
from typing import NamedTuple

from jobdash.store.database import Database

WRONG_CLOCK_SECONDS = 300
"""A stored time that is further ahead than this came from a clock that was wrong."""


class Visit(NamedTuple):
    """One look at a cluster's jobs. Times are on the cluster's clock."""

    at: float
    seen_until: float
    """All that had ended by then was on show."""
    seen_later: frozenset[str]
    """The endings after that which were on show too."""


class VisitStore:
    def __init__(self, database: Database, key: str) -> None:
        self._database, self._key = database, key

    async def last(self) -> Visit | None:
        def read(db: sqlite3.Connection) -> Visit | None:
            query = "SELECT at, seen_until, seen_later FROM visits WHERE cluster = ?"
            row = db.execute(query, (self._key,)).fetchone()
            return Visit(row[0], row[1], frozenset(json.loads(row[2]))) if row else None

        return await self._database.transact(read, None)

    async def record(self, visit: Visit) -> None:
        """Record it, unless a later one is there. One from the future is a wrong clock's."""

        def write(db: sqlite3.Connection) -> None:
            row = (self._key, *visit[:2], json.dumps(list(visit.seen_later)))
            db.execute(
                "REPLACE INTO visits SELECT ?, ?, ?, ?"
                " WHERE NOT EXISTS (SELECT 1 FROM visits WHERE cluster = ? AND at > ? AND at < ?)",
                (*row, self._key, visit.at, visit.at + WRONG_CLOCK_SECONDS),
            )

        await self._database.transact(write, None)

    async def dismissed(self) -> frozenset[str]:
        def read(db: sqlite3.Connection) -> frozenset[str]:
            rows = db.execute("SELECT ending FROM dismissed WHERE cluster = ?", (self._key,))
            return frozenset(ending for (ending,) in rows)

        return await self._database.transact(read, frozenset[str]())

    async def dismiss(self, endings: Collection[str], *, undo: bool) -> None:
        def write(db: sqlite3.Connection) -> None:
            rows = [(self._key, ending, time.time()) for ending in endings]
            if undo:
                query = "DELETE FROM dismissed WHERE cluster = ? AND ending = ?"
                db.executemany(query, (row[:2] for row in rows))
            else:
                db.executemany("REPLACE INTO dismissed VALUES (?, ?, ?)", rows)

        await self._database.transact(write, None)
