"""Polling each cluster in a task of its own, so that a slow one delays no other."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.config.addresses import require_apprise
from jobdash.errors import JobdashError, LoginError, UnreachableError, UsageError
from jobdash.features.notify.events import ClusterView, Notice, Publish
from jobdash.features.notify.news import SeenState, Unseen
from jobdash.features.notify.sender import MessageSender
from jobdash.features.notify.wording import EventReport
from jobdash.model.event_kind import EventKind
from jobdash.model.job import Job
from jobdash.model.starts import Maintenance
from jobdash.model.text import one_line
from jobdash.monitor.follow_up import FetchQueue, FollowUp, SharedServices
from jobdash.monitor.maintenance import MaintenanceWatch

_MAX_DETECT_PAUSE_SECONDS = 60
PAUSE_AFTER_BUG_SECONDS = 30
RENEW_SECONDS = 6 * 3600
"""How often `watch` drops a cluster's caches, so that none grows or goes stale for weeks."""

_log = logging.getLogger(__name__)


class Monitor:
    """Polls every cluster, acts on the jobs that end, and publishes one stream of events."""

    def __init__(self, fleet: Fleet, publish: Publish, *, attended: bool = True) -> None:
        """Set up a monitor. `attended` is True if a user is at the screen.

        Only an attended monitor tracks what the user has seen; only an unattended one retries jobs.
        """
        self.views = {name: ClusterView(name=name) for name in fleet.entries}
        self.fetches = FetchQueue(publish)
        self.undelivered: dict[int, str] = {}
        """The last send error for each notification URL, by its position in the config."""
        self.maintenance: dict[str, Maintenance] = {}
        """The maintenance to announce on each cluster that has any. Only kept up if `attended`."""
        self.fleet, self._publish = fleet, publish
        self._attended = attended
        self._seen: dict[str, SeenState] = {}
        self._logged_out: set[str] = set()
        config = fleet.config
        retries = 0 if attended or config.ui.read_only else config.notify.retry
        senders = self._make_senders()
        self._shared = SharedServices(config, publish, self._start, self.fetches, senders, retries)
        self._clusters: dict[str, Cluster] = {}
        self._detect_now = {entry: asyncio.Event() for entry in fleet.entries}
        self._history_seconds = 0

    @property
    def rules(self) -> list[str]:
        """The automatic actions that the config turns on, such as `on_finish` or `retry 2`."""
        shared, ui = self._shared, self.fleet.config.ui
        rules = {
            f"messages ({', '.join(shared.config.notify.on)})": shared.senders,
            "fetch_on_success": ui.fetch_on_success,
            "on_finish": ui.on_finish,
            f"retry {shared.retries}": shared.retries,
        }
        return [words for words, in_force in rules.items() if in_force]

    async def run(self) -> None:
        """Run until cancelled, or until a `UsageError`, which the user must fix."""
        try:
            async with asyncio.TaskGroup() as self._tasks:
                for entry in self.fleet.entries:
                    self._start(self._follow_entry(entry))
                for sender in self._shared.senders:
                    self._start(sender.run())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            self.fleet.store.claimant.leave()

    def note_look(self) -> None:
        """Note that the user is at the dashboard, and sees the jobs as they are now."""
        for seen in self._seen.values():
            seen.look()

    async def save_look(self) -> None:
        for seen in self._seen.values():
            await seen.save()

    async def dismiss(self, jobs: Sequence[Job], *, undo: bool = False) -> None:
        """Mark these failed jobs as handled by the user or, with `undo`, as not handled."""
        for name, seen in self._seen.items():
            if some := [job for job in jobs if job.cluster == name and job.broken]:
                await seen.dismiss(some, undo=undo)
                self._show(self._clusters[name])

    def refresh(self) -> None:
        """Poll every cluster now, and try again to reach those that failed."""
        for entry, retry in self._detect_now.items():
            self.fleet.shells[entry].host.retry_now()
            retry.set()
        for cluster in self._clusters.values():
            cluster.poller.force()

    def nudge(self, cluster: str | None = None) -> None:
        """Ask for an early poll of one cluster, or of all, if the rate limit allows."""
        for name, each in self._clusters.items():
            if cluster in (None, name):
                each.poller.nudge()

    def widen_history(self, seconds: int) -> None:
        self._history_seconds = seconds
        for cluster in self._clusters.values():
            self._register(cluster)
            cluster.poller.force()

    def cluster(self, name: str) -> Cluster:
        if name not in self._clusters:
            error = self.views[name].error if name in self.views else None
            raise UnreachableError(error or f"{name} is not connected yet. Try again in a moment.")
        return self._clusters[name]

    def _make_senders(self) -> list[MessageSender]:
        urls = self.fleet.config.notify.urls
        try:
            if urls:
                require_apprise()
        except UsageError as error:
            if not self._attended:
                raise
            self.undelivered[0], urls = str(error), ()
        return [
            MessageSender(url, n, self._publish, self.undelivered) for n, url in enumerate(urls, 1)
        ]

    async def _reporting_errors(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except UsageError:
            raise
        except Exception as error:
            self._publish(Notice(_describe_error(error), "error"))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(self._reporting_errors(work))
        # Work that is cancelled before it starts would print a warning.
        task.add_done_callback(lambda _: work.close())

    async def _follow_entry(self, entry: str) -> None:
        """Show a config entry's stored jobs, detect its clusters, and start to follow each."""
        # The login runs while the stored rows are read.
        opening = asyncio.create_task(self.fleet.open(entry))
        try:
            remembered = await self.fleet.remembered(entry)
            for cluster in remembered:
                await self._reporting_errors(self._show_stored(cluster))
            names = [cluster.name for cluster in remembered] or [entry]
            clusters = await self._detect(entry, names, opening)
        finally:
            opening.cancel()
        for name in set(names) - {cluster.name for cluster in clusters}:
            self._update(replace(self.views[name], error="Its scheduler is no longer found."))
        for cluster in clusters:
            self._start(self._follow(cluster))

    async def _detect(
        self, entry: str, names: list[str], opening: Awaitable[list[Cluster]]
    ) -> list[Cluster]:
        """Await `opening`, which detects a config entry's clusters. Retry until it succeeds."""
        pause = 1
        while True:
            self._detect_now[entry].clear()
            try:
                return await opening
            except UsageError:
                raise
            except Exception as error:
                for name in names:
                    self._update(replace(self.views[name], error=_describe_error(error)))
                self._note_login(names[0], error)
            pause = min(2 * pause, _MAX_DETECT_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._detect_now[entry].wait()
            opening = self.fleet.open(entry)

    def _register(self, cluster: Cluster) -> None:
        self._clusters[cluster.name] = cluster
        cluster.tracker.set_window(self._history_seconds)

    async def _show_stored(self, cluster: Cluster) -> None:
        self._register(cluster)
        if self._attended and cluster.name not in self._seen:
            seen = SeenState(cluster)
            await seen.load()
            self._seen[cluster.name] = seen
        await cluster.tracker.load()
        await self._update_seen(cluster)

    async def _follow(self, cluster: Cluster) -> None:
        """Poll one cluster and act on its events, for ever."""
        follow_up = FollowUp(cluster, self._shared)
        maintenance = MaintenanceWatch(cluster, self.maintenance)
        loaded, made_at = False, time.monotonic()
        while True:
            try:
                if not loaded:
                    await follow_up.load()
                    await self._show_stored(cluster)
                    loaded = True
                is_old = not self._attended and time.monotonic() > made_at + RENEW_SECONDS
                if is_old and cluster.tracker.confirmed:
                    cluster, made_at = await self.fleet.renew(cluster), time.monotonic()
                    follow_up.use_cluster(cluster)
                    maintenance = MaintenanceWatch(cluster, self.maintenance)
                    self._register(cluster)
                follow_up.reach_back()
                if self._attended:
                    await maintenance.look()
                await cluster.poller.step(partial(self._show, cluster))
                self._note_login(cluster.name, cluster.poller.error)
                if cluster.tracker.confirmed:
                    await follow_up.look()
                if notice := await cluster.take_notice():
                    self._publish(Notice(notice, "warning"))
                await self._update_seen(cluster)
            except UsageError:
                raise
            except Exception as error:
                cluster.tracker.confirmed = False
                cluster.poller.error = JobdashError(_describe_error(error))
                self._show(cluster)
                await asyncio.sleep(PAUSE_AFTER_BUG_SECONDS)
            await cluster.poller.pause()

    async def _update_seen(self, cluster: Cluster) -> None:
        if seen := self._seen.get(cluster.name):
            await seen.update()
        self._show(cluster)

    def _note_login(self, name: str, error: Exception | None) -> None:
        """Send one message if a login needs the user and nobody is at the screen."""
        if error is None:
            self._logged_out.discard(name)
        elif isinstance(error, LoginError) and not (self._attended or name in self._logged_out):
            self._logged_out.add(name)
            text = f"{name} is not being watched, as logging in needs you. Run `jobdash login`."
            for sender in self._shared.senders:
                sender.post([EventReport(EventKind.FAILED, text)])

    def _show(self, cluster: Cluster) -> None:
        poller, polled_at = cluster.poller, cluster.tracker.coverage.polled_at
        offset = cluster.context.shell.clock_offset
        seen = self._seen.get(cluster.name)
        view = ClusterView(
            name=cluster.name,
            kind=cluster.kind,
            jobs=cluster.jobs,
            polled_at=polled_at and polled_at - offset,
            stale=not cluster.tracker.confirmed,
            polling=poller.polling,
            error=str(poller.error) if poller.error else None,
            clock_offset=offset,
            unseen=seen.unseen if seen else Unseen(),
            dismissed=seen.dismissed if seen else frozenset(),
            dismissed_failures=seen.dismissed_failures if seen else 0,
        )
        self._update(view)

    def _update(self, view: ClusterView) -> None:
        """Keep the view, and publish it if it has changed."""
        old = self.views.get(view.name)
        self.views[view.name] = view
        # A new poll time alone is not published, as the dashboard reads it from `views`.
        same = old and old.jobs is view.jobs and replace(old, polled_at=view.polled_at) == view
        if not same:
            self._publish(view)
        if notice := self.fleet.take_notice():
            self._publish(Notice(notice, "warning"))


def _describe_error(error: Exception) -> str:
    if isinstance(error, JobdashError):
        return str(error)
    # Its text may quote what a cluster printed, which the debug log never holds.
    _log.info("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return (
        f"jobdash met an error of its own ({type(error).__name__}: {one_line(str(error))[:200]}), "
        "and goes on. Please report it, with a --debug-log."
    )
