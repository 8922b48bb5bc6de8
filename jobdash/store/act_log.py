"""Which rule has acted on what, so that no two processes do the same."""

import sqlite3
import time
from collections.abc import Mapping
from typing import NamedTuple

from jobdash.store.database import Database

Stamps = Mapping[str, float]
"""By subject. Something new has happened to a subject when its stamp has grown."""


class Span(NamedTuple):
    """When a rule came into force, and up to when it has nothing left to do."""

    since: float
    until: float


class _Act(NamedTuple):
    stamp: float
    times: int
    claimant: str | None
    """None once it is done."""


class ActLog:
    """One cluster's record of acts. Where the store fails, every claim is granted."""

    def __init__(self, database: Database, key: str) -> None:
        self._database, self._key = database, key
        self._unwritten: list[tuple[str, Stamps, bool]] = []
        """The arguments of each `finish` that the store could not take."""

    async def span(self, rule: str) -> tuple[Span | None, bool]:
        """And whether it is the rule's own. An edited rule goes on where its kind left off."""

        def read(db: sqlite3.Connection) -> tuple[Span | None, bool]:
            row = db.execute(
                "SELECT rule, since, until FROM rules WHERE cluster = ? AND rule LIKE ?"
                " ORDER BY rule = ? DESC, until DESC",
                (self._key, f"{rule.partition(':')[0]}:%", rule),
            ).fetchone()
            if row is None:
                return None, False
            return (Span(*row[1:]), True) if row[0] == rule else (Span(row[2], row[2]), False)

        return await self._database.transact(read, (None, False))

    async def begin(self, rule: str, since: float, past: Stamps) -> None:
        """Put a rule in force, with `past` as done, unless another process just has."""

        def write(db: sqlite3.Connection) -> None:
            row = (self._key, rule, since, since)
            if db.execute("INSERT OR IGNORE INTO rules VALUES (?, ?, ?, ?)", row).rowcount:
                for subject, stamp in past.items():
                    self._put(db, rule, subject, _Act(stamp, 0, None))

        await self._database.transact(write, None)

    async def advance(self, rule: str, until: float) -> None:
        query = "UPDATE rules SET until = max(until, ?) WHERE cluster = ? AND rule = ?"
        await self._database.transact(lambda db: db.execute(query, (until, self._key, rule)), None)

    async def rewind(self, rule: str, span: Span) -> None:
        query = "UPDATE rules SET since = ?, until = ? WHERE cluster = ? AND rule = ?"
        await self._database.transact(lambda db: db.execute(query, (*span, self._key, rule)), None)

    async def undone(self, rule: str, stamps: Stamps) -> set[str]:
        def read(db: sqlite3.Connection) -> set[str]:
            db.execute("BEGIN")
            return {s for s in stamps if not _done(self._get(db, rule, s), stamps[s])}

        return await self._database.transact(read, set(stamps))

    async def claim(self, rule: str, stamps: Stamps) -> tuple[dict[str, int], set[str]]:
        """Those that are now ours, each with its number among the subject's acts; and those that
        another live process has in hand. The rest are done."""
        me = self._database.claimant

        def write(db: sqlite3.Connection) -> tuple[dict[str, int], set[str]]:
            db.execute("BEGIN IMMEDIATE")
            me.join()
            ours, busy = {}, set()
            for subject, stamp in stamps.items():
                act = self._get(db, rule, subject)
                if _done(act, stamp):
                    continue
                if act.claimant not in (None, me.name) and me.lives(act.claimant or ""):
                    busy.add(subject)
                    continue
                ours[subject] = act.times + (stamp > act.stamp)
                self._put(db, rule, subject, _Act(stamp, ours[subject], me.name))
            return ours, busy

        return await self._database.transact(write, (dict.fromkeys(stamps, 1), set[str]()))

    async def finish(self, rule: str, stamps: Stamps, *, counted: bool = True) -> None:
        self._unwritten.append((rule, stamps, counted))
        await self.catch_up()

    async def catch_up(self) -> None:
        """Record the finished acts, with those that were done while the store's disk was full."""
        finished, self._unwritten = self._unwritten, []

        def write(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            for rule, stamps, counted in finished:
                for subject, stamp in stamps.items():
                    act = self._get(db, rule, subject)
                    if not _done(act, stamp):
                        # An older stamp there means that the claim was not recorded either.
                        times = act.times + (stamp > act.stamp) - (not counted)
                        self._put(db, rule, subject, _Act(stamp, times, None))
            return True

        if finished and not await self._database.transact(write, False):
            self._unwritten[:0] = finished

    def _get(self, db: sqlite3.Connection, rule: str, subject: str) -> _Act:
        row = db.execute(
            "SELECT stamp, times, claimant FROM acts WHERE (cluster, rule, subject) = (?, ?, ?)",
            (self._key, rule, subject),
        ).fetchone()
        return _Act(*row or (-1, 0, None))

    def _put(self, db: sqlite3.Connection, rule: str, subject: str, act: _Act) -> None:
        row = (self._key, rule, subject, *act, time.time())
        db.execute("REPLACE INTO acts VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def _done(act: _Act, stamp: float) -> bool:
    return act.stamp > stamp or (act.stamp == stamp and act.claimant is None)
