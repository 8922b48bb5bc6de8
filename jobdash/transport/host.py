"""One open connection to a host, and the few lanes that its commands share."""

import asyncio
import random
import time
from dataclasses import dataclass

from jobdash.errors import LoginError, OutcomeUnknownError, UnreachableError
from jobdash.transport import environment
from jobdash.transport.lane import TIMED_OUT, Completed, Lane, Payload, Sink
from jobdash.transport.protocol import SessionRefusedError, Transport

_MAX_LANES = 5
_MAX_BACKOFF_SECONDS = 60
_WHO = 'id -un; echo "$HOME"; date +%s'


@dataclass(frozen=True, slots=True)
class Account:
    user: str
    home: str
    clock_offset: float
    """The host's clock minus ours, in seconds."""
    variables: dict[str, str]


class Host:
    def __init__(self, name: str, transport: Transport, *, login_shell: bool) -> None:
        self.name = name
        self.round_trips = 0
        self.account: Account | None = None
        self._transport = transport
        self._login_shell = login_shell
        self._login = asyncio.Lock()
        self._lanes: set[Lane] = set()
        self._idle: list[Lane] = []
        self._lane_limit = _MAX_LANES
        self._opening = 0
        self._lane_freed = asyncio.Event()
        self._failure: UnreachableError | None = None
        self._failures = 0
        self._retry_at = 0.0
        self._may_prompt = True
        self._running: set[asyncio.Task[Completed]] = set()

    @property
    def single_lane(self) -> bool:
        """Whether a long transfer would keep polls waiting."""
        return self._lane_limit == 1

    def retry_now(self) -> None:
        """The user asked: forget the back-off, and allow a login that prompts."""
        self._failure, self._may_prompt = None, True

    async def connect(self) -> Account:
        async with self._login:
            if self.account and self._transport.connected:
                return self.account
            if self._failure and time.monotonic() < self._retry_at:
                raise type(self._failure)(*self._failure.args)
            if self._transport.prompted and not self._may_prompt:
                raise LoginError(
                    f"The connection to {self.name} was lost, and logging in needs you. "
                    "Refresh, or run the command again."
                )
            try:
                self.account = await self._log_in()
            except UnreachableError as error:
                self._back_off(error)
                raise
            self._failure, self._failures = None, 0
            return self.account

    async def run(
        self,
        script: str,
        *,
        timeout: int,
        changes: bool = False,
        stdin: Payload | None = None,
        sink: Sink | None = None,
    ) -> Completed:
        await self.connect()
        lane = await self._take_lane()
        task = asyncio.create_task(self._run_on(lane, script, timeout, changes, stdin, sink))
        self._running.add(task)
        task.add_done_callback(self._forget)
        # A short command whose caller has lost interest runs on, so that its lane stays usable.
        return await (task if stdin or sink else asyncio.shield(task))

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        self._drop_lanes()
        await self._transport.close()

    def _forget(self, task: asyncio.Task[Completed]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()

    def _back_off(self, error: UnreachableError) -> None:
        self._failure = error
        self._failures += 1
        pause = min(_MAX_BACKOFF_SECONDS, 2 ** min(self._failures - 1, 10)) * random.uniform(0.7, 1)
        self._retry_at = float("inf") if isinstance(error, LoginError) else time.monotonic() + pause

    async def _log_in(self) -> Account:
        self._drop_lanes()
        self.account, self._lane_limit, self._may_prompt = None, _MAX_LANES, False
        if not self._transport.connected:
            await self._transport.connect()
        script = _WHO + (f"; {environment.capture_script()}" if self._login_shell else "")
        lane = await self._take_lane()
        try:
            asked = time.time()
            done = await lane.run(script, timeout=20)
        except (EOFError, OSError):
            raise UnreachableError(
                f"Logged in to {self.name}, but /bin/sh did not start there. "
                f"Check that `ssh {self.name} /bin/sh -c true` works."
            ) from None
        finally:
            self._lanes.discard(lane)
        user, home, clock, _ = done.stdout.decode(errors="replace").split("\n", 3)
        capture = environment.parse_capture(done.stdout)
        variables = capture.variables if capture else {}
        lane.prepare(environment.exports(variables))
        self._lanes.add(lane)
        self._idle.append(lane)
        # The clock is read in whole seconds, so a smaller difference is noise.
        offset = int(clock) - asked
        return Account(user, home, offset if abs(offset) > 2 else 0.0, variables)

    async def _take_lane(self) -> Lane:
        refusals = 0
        while not self._idle:
            if len(self._lanes) + self._opening >= self._lane_limit:
                self._lane_freed.clear()
                await self._lane_freed.wait()
                continue
            self._opening += 1
            try:
                process = await self._transport.spawn()
            except SessionRefusedError:
                # The server frees a closed session's slot a moment late.
                refusals += 1
                if self._lanes:
                    self._lane_limit = len(self._lanes)
                elif refusals < 20:
                    await asyncio.sleep(0.1)
                else:
                    raise UnreachableError(
                        f"{self.name} allows no more SSH sessions. Close another one and try again."
                    ) from None
                continue
            finally:
                self._opening -= 1
                self._lane_freed.set()
            lane = Lane(process)
            lane.prepare(environment.exports(self.account.variables if self.account else {}))
            self._lanes.add(lane)
            return lane
        return self._idle.pop()

    async def _run_on(
        self,
        lane: Lane,
        script: str,
        timeout: int,
        changes: bool,
        stdin: Payload | None,
        sink: Sink | None,
    ) -> Completed:
        self.round_trips += 1
        try:
            done = await lane.run(script, timeout=timeout, finish=changes, stdin=stdin, sink=sink)
        except BaseException as error:
            self._lanes.discard(lane)
            lane.close()
            if isinstance(error, TimeoutError):
                raise _no_answer(f"{self.name} has stopped answering", changes) from None
            if isinstance(error, EOFError | ConnectionError):
                raise _no_answer(f"The connection to {self.name} was lost", changes) from None
            raise
        finally:
            self._lane_freed.set()
        if lane in self._lanes:
            self._idle.append(lane)
        if done.status == TIMED_OUT:
            raise _no_answer(f"A command on {self.name} gave no answer in {timeout} s", changes)
        return done

    def _drop_lanes(self) -> None:
        for lane in self._lanes:
            lane.close()
        self._lanes, self._idle = set(), []
        self._lane_freed.set()


def _no_answer(what: str, changes: bool) -> UnreachableError:
    if changes:
        return OutcomeUnknownError(
            f"{what}, so the outcome is unknown. Look at the jobs before you try again."
        )
    return UnreachableError(f"{what}. Check the network and the cluster, then try again.")
