"""The connection to one host: logging in, reconnecting, and running scripts."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Coroutine
from contextlib import suppress
from os import terminal_size
from typing import Any, TypeVar

from jobdash.errors import LoginError, OutcomeUnknownError, TimedOutError, UnreachableError
from jobdash.model.prompter import Prompter
from jobdash.model.text import one_line
from jobdash.transport import environment, greeting
from jobdash.transport.channel import Channel, start_script
from jobdash.transport.greeting import Account
from jobdash.transport.lane import (
    START_SECONDS,
    Completed,
    Lane,
    LanePool,
    LinkSilentError,
    OverdueError,
    Payload,
    Sink,
)
from jobdash.transport.protocol import FrozenError, LinkEndedError, SessionRefusedError, Transport
from jobdash.transport.ssh import failures

T = TypeVar("T")

_MAX_BACKOFF_SECONDS = 60
_DIAL_SECONDS = 10
_NOISE_SECONDS = 2
_REMEASURE_SECONDS = 600
_FAULTS = (FrozenError, LinkEndedError, LinkSilentError, OverdueError, SessionRefusedError)

_log = logging.getLogger(__name__)


class HostClock:
    """Tracks how far a host's clock is from ours, even when either of them is corrected."""

    def __init__(self) -> None:
        self.offset = 0.0
        """The host's clock minus ours at the last reading, in seconds."""
        self._read_at = time.monotonic()
        self._our_time = time.time()

    def set(self, host_time: int, asked_at: float) -> None:
        """Record a reading of the host's clock. `asked_at` is from `time.monotonic`."""
        self._read_at, self._our_time = time.monotonic(), time.time()
        offset = host_time - (self._our_time - (self._read_at - asked_at))
        # The clock is read in whole seconds, so a smaller difference is noise.
        if abs(offset) <= _NOISE_SECONDS:
            self.offset = 0.0
        elif abs(offset - self.offset) > _NOISE_SECONDS:
            self.offset = offset

    def steady_time(self) -> float:
        """Return the local time to which `offset` applies, ignoring clock jumps since the reading.

        After this machine sleeps, the result is in the past. That is the safer error: a future
        time, once stored, would hide the jobs that end before it.
        """
        return time.time() - self._jump()

    @property
    def needs_reading(self) -> bool:
        return bool(self._jump()) or time.monotonic() > self._read_at + _REMEASURE_SECONDS

    def _jump(self) -> float:
        """Return the seconds that a sleep or a correction moved our clock since the last `set`."""
        jump = (time.time() - self._our_time) - (time.monotonic() - self._read_at)
        return jump if abs(jump) > _NOISE_SECONDS else 0.0


class _NoPrompts:
    """A prompter for automatic reconnects: it fails instead of asking the user."""

    async def ask(self, host: str, prompt: str, *, echo: bool) -> str:
        raise failures.needs_user(host)

    async def confirm(self, host: str, question: str) -> bool:
        raise failures.needs_user(host)


class Host:
    """A host that logs in on first use, and again after a lost connection, with back-off."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        *,
        login_shell: bool,
        prompter: Prompter | None = None,
    ) -> None:
        self.name = name
        self.transport = transport
        self.account: Account | None = None
        self.clock = HostClock()
        self._login_shell = login_shell
        self._prompter = prompter
        self._pool = LanePool(transport)
        self._login: asyncio.Task[Account] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: UnreachableError | None = None
        self._failures = 0
        self._retry_at = 0.0
        self._may_prompt = True
        self._frozen = False
        self._closed = False

    @property
    def single_lane(self) -> bool:
        """Whether the server allows only one SSH session, so that a long transfer blocks polls."""
        return self._pool.limit == 1

    def retry_now(self) -> None:
        """Forget the back-off and let the next login prompt, because the user asked to retry."""
        self._failure, self._may_prompt = None, True

    async def connect(self) -> Account:
        """Log in unless connected. While backing off, raise the last failure again."""
        if self._closed:
            raise UnreachableError(f"The connection to {self.name} has been closed. Connect again.")
        if not self._login or self._login.done():
            replaceable = self._frozen and (self._may_prompt or self.transport.newly_shared)
            useless = self._pool.closed or replaceable
            if self.account and self.transport.connected and not useless:
                return self.account
            backing_off = time.monotonic() < self._retry_at
            if self._failure and backing_off and not self.transport.newly_shared:
                raise type(self._failure)(*self._failure.args)
            self._login = self.start(self._log_in())
        # Callers share one login, so cancelling one caller must not close the user's dialog.
        return await asyncio.shield(self._login)

    async def run(
        self,
        script: str,
        *,
        timeout: int,
        changes: bool = False,
        stdin: Payload | None = None,
        sink: Sink | None = None,
        urgent: bool = False,
    ) -> Completed:
        """Run a script in a pooled shell. `Shell.run` describes the arguments and the errors."""

        async def run_on(pool: LanePool, lane: Lane) -> Completed:
            started = time.monotonic()
            try:
                done = await lane.run(
                    script, timeout=timeout, finish=changes, stdin=stdin, sink=sink
                )
            except BaseException:
                pool.discard(lane)
                raise
            pool.give_back(lane)
            self._may_prompt = self._frozen = False
            line = "%s: script of %d characters: status %d, %d bytes, %.3f s"
            seconds = time.monotonic() - started
            _log.debug(line, self.name, len(script), done.status, len(done.stdout), seconds)
            if lane.timed_out:
                what = f"A command on {self.name} gave no answer in {timeout} s"
                raise _no_answer(what, changes, TimedOutError)
            return done

        # If the connection died unnoticed, try once more, unless that could repeat something.
        for last_try in (False, True):
            await self.connect()
            pool, lane = self._pool, None
            try:
                lane = await pool.take(urgent=urgent or bool(sink))
                work = run_on(pool, lane)
                # A short command runs on if its caller is cancelled, to keep its lane usable.
                return await (work if stdin or sink else asyncio.shield(self.start(work)))
            except _FAULTS as fault:
                _log.info("%s: %s", self.name, type(fault).__name__)
                self._frozen |= isinstance(fault, FrozenError)
                if isinstance(fault, LinkSilentError | FrozenError):
                    await self._give_up_on(pool)
                repeatable = lane is None or not (changes or lane.began)
                if last_try or not (repeatable and isinstance(fault, LinkEndedError)):
                    raise self._explain(fault, changes and lane is not None) from None
        raise AssertionError

    async def check_clock(self) -> None:
        """Read the host's clock again, if ours has jumped or the last reading is old."""
        if self.clock.needs_reading:
            done = await self.run("date +%s", timeout=20, urgent=True)
            if done.text.strip().isdecimal():
                # The wait for a free lane may have been long, so date the reading by the answer.
                self.clock.set(int(done.text), time.monotonic())

    async def open(self, script: str, size: terminal_size | None = None) -> Channel:
        """Start a script in its own SSH session, closing idle shells if sessions are scarce."""
        await self.connect()
        while True:
            try:
                async with asyncio.timeout(START_SECONDS):
                    return await self._attach(script, size)
            except TimeoutError:
                raise self._explain(LinkSilentError()) from None
            except (EOFError, SessionRefusedError, LinkEndedError):
                if not self.transport.connected:
                    raise self._explain(LinkEndedError()) from None
                if not (
                    await self._pool.close_idle_lane() or await self.transport.leave_full_login()
                ):
                    raise self._explain(SessionRefusedError()) from None

    def close_idle_shells(self) -> None:
        """Give up the SSH sessions that no script uses now. Other processes may share the login."""
        self._pool.close_idle_lanes()

    async def dial(self, host: str, port: int) -> Channel | None:
        await self.connect()
        with suppress(TimeoutError, LinkEndedError):
            async with asyncio.timeout(_DIAL_SECONDS):
                return await self.transport.link.dial(host, port)
        return None

    async def _attach(self, script: str, size: terminal_size | None) -> Channel:
        channel = await self.transport.link.attach(size)
        try:
            await start_script(channel, self._pool.exports + script, terminal=bool(size))
        except BaseException:
            channel.close()
            raise
        return channel

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._pool.close()
        await self.transport.close()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work in a background task, which is cancelled when the host is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Else asyncio logs that nobody retrieved it.

    async def _give_up_on(self, pool: LanePool) -> None:
        """Close an unresponsive connection's shells, so that the next command reconnects.

        Do nothing if the login had to prompt the user, or the connection was already replaced.
        """
        # A login that prompted the user is costly to repeat, so only SSH's keepalive ends it.
        if pool is self._pool and not self.transport.prompted:
            await pool.close()

    async def _log_in(self) -> Account:
        self.account = None
        try:
            self.account = await self._reconnect(useless=self._pool.closed or self._frozen)
        except UnreachableError as error:
            self._failure = error
            # It is tried again, as it may thaw. That must not start one login after another.
            self._may_prompt &= not isinstance(error, FrozenError)
            pause = min(_MAX_BACKOFF_SECONDS, 2**self._failures) * random.uniform(0.7, 1)
            self._failures += 1
            self._retry_at = math.inf if isinstance(error, LoginError) else time.monotonic() + pause
            _log.info("%s: %s", self.name, error)
            raise
        self._failure, self._failures, self._may_prompt = None, 0, False
        self._frozen = False
        return self.account

    async def _reconnect(self, *, useless: bool) -> Account:
        """Replace all pooled shells. Also log in again if disconnected, or if `useless` is set."""
        await self._pool.close()
        self._pool = LanePool(self.transport)
        transport = self.transport
        if useless or not transport.connected:
            await transport.close()
            _log.info("%s: connecting", self.name)
            await transport.connect(
                self._prompter if self._may_prompt else _NoPrompts(),
                may_log_in=self._may_prompt or not transport.prompted,
            )
            if transport.prompted:
                self._may_prompt = False
            _log.info("%s: logged in, prompted=%s", self.name, transport.prompted)
        return await self._read_account()

    async def _read_account(self) -> Account:
        """Read the user's name, home and login variables, and set the host's clock."""
        pool, lane = self._pool, None
        try:
            pool.greeting_script = greeting.script(login_shell=self._login_shell)
            lane = await pool.take()
            pool.greeting_script = ""
            account, host_time = greeting.parse(lane.greeting)
            self.clock.set(host_time, lane.greeted_at)
        except (*_FAULTS, ValueError) as fault:
            if lane:
                pool.discard(lane)
            if isinstance(fault, LinkSilentError | FrozenError):
                await self._give_up_on(pool)
            if isinstance(fault, LinkEndedError | ValueError) and self.transport.connected:
                said = one_line(str(fault)) if isinstance(fault, LinkEndedError) else ""
                why = f" ({said})" if said else ""
                raise UnreachableError(
                    f"Logged in to {self.name}, but /bin/sh does not run there{why}. "
                    f"Check that `ssh {self.name} date` works."
                ) from None
            raise self._explain(fault) from None
        variables = account.variables
        _log.info(
            "%s: %d login variables, clock %+.0f s", self.name, len(variables), self.clock.offset
        )
        pool.exports = environment.exports(variables)
        lane.unsent = pool.exports
        pool.give_back(lane)
        return account

    def _explain(self, fault: Exception, sent_change: bool = False) -> UnreachableError:
        """Turn a lane's or a transport's exception into an error for the user."""
        if isinstance(fault, SessionRefusedError):
            return UnreachableError(
                f"The login to {self.name} is full: its server allows no more SSH sessions on it "
                "(MaxSessions). Close a dashboard, `wait` or shell that uses it, and try again."
            )
        if isinstance(fault, FrozenError) and not sent_change:
            return fault
        if isinstance(fault, LinkEndedError):
            if self.transport.loss and not sent_change:
                return self.transport.loss
            return _no_answer(f"The connection to {self.name} was lost", sent_change)
        kind = TimedOutError if isinstance(fault, OverdueError) else UnreachableError
        return _no_answer(f"{self.name} has stopped answering", sent_change, kind)


def _no_answer(
    what: str, sent_change: bool, kind: type[UnreachableError] = UnreachableError
) -> UnreachableError:
    """Return the error for a command that got no reply: OutcomeUnknownError if it changes state."""
    if sent_change:
        return OutcomeUnknownError(
            f"{what}, so the outcome is unknown. Look at the jobs before you try again."
        )
    return kind(f"{what}. Check the network and the cluster, then try again.")
