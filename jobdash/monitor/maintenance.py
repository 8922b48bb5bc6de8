"""Keeping the dashboard's notice of maintenance up to date, within the polling budget."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.errors import UnreachableError
from jobdash.model.starts import Maintenance

_POLLS_BETWEEN_QUERIES = 45
_HORIZON_SECONDS = 30 * 86400


class MaintenanceWatch:
    """Follows one cluster's maintenance. It asks only if no jobdash process has done so lately."""

    def __init__(self, cluster: Cluster, notices: dict[str, Maintenance]) -> None:
        """The maintenance to announce is kept in `notices`, under the cluster's name."""
        self._cluster, self._notices = cluster, notices
        self._seconds = _POLLS_BETWEEN_QUERIES * cluster.context.config.poll_seconds
        self._seen_poll: float | None = None
        self._asked_at = -math.inf
        self._due = False

    async def look(self) -> None:
        """Read the kept answer after each poll. If it is old, ask when the budget has a turn."""
        tracker, site = self._cluster.tracker, self._cluster.context.scheduler.site
        if not tracker.confirmed:
            return
        with suppress(UnreachableError):
            if tracker.coverage.polled_at != self._seen_poll:
                self._seen_poll = tracker.coverage.polled_at
                kept = await site.kept_maintenance(self._seconds)
                self._due = kept is None and time.monotonic() > self._asked_at + self._seconds
                if kept is not None:
                    self._announce(kept)
            if self._due and self._cluster.poller.take_turn():
                self._due, self._asked_at = False, time.monotonic()
                self._announce(await site.maintenance())

    def _announce(self, coming: Sequence[Maintenance]) -> None:
        """Choose the one that takes the most nodes, and of those the first."""
        now = self._cluster.now()
        # A broken node may lie in maintenance for a year, which is no news.
        near = [
            each
            for each in coming
            if (each.start if each.start > now or each.all_nodes else each.end)
            < now + _HORIZON_SECONDS
        ]
        if near:
            self._notices[self._cluster.name] = max(near, key=lambda each: each.node_count)
        else:
            self._notices.pop(self._cluster.name, None)
