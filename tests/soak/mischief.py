"""Faults, one at a time, in a seeded order."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import partial

from tests.faults import trouble


class Mischief:
    def __init__(self, relay, server, wrappers, random):
        self.done = Counter()
        self._relay, self._server, self._wrappers, self._random = relay, server, wrappers, random
        self._faults = {
            "connection cut": self._cut,
            "link frozen": self._freeze,
            "network down": self._down,
            "sshd restarted": partial(_stopped, server.stop, server.start),
            "command hangs": partial(self._wrap, trouble.HANGS),
            "output cut short": partial(self._wrap, trouble.KILLED_MIDWAY),
        }
        for name in trouble.DAEMONS:
            stop, start = partial(trouble.stop_daemon, name), partial(trouble.start_daemon, name)
            self._faults[f"{name} stopped"] = partial(_stopped, stop, start)

    async def run(self, stop, say):
        async def pause(least, most):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), self._random.uniform(least, most))

        while True:
            for name in self._random.sample(list(self._faults), len(self._faults)):
                await pause(15, 60)
                if stop.is_set():
                    return
                say(f"fault: {name}")
                self.done[name] += 1
                async with self._faults[name]():
                    await pause(10, 40)

    @asynccontextmanager
    async def _cut(self):
        self._relay.cut_after(self._random.randint(1, 20_000))
        yield

    @asynccontextmanager
    async def _freeze(self):
        self._relay.freeze()
        yield
        self._relay.thaw()

    @asynccontextmanager
    async def _down(self):
        self._relay.down = True
        self._relay.cut()
        yield
        self._relay.down = False

    @asynccontextmanager
    async def _wrap(self, script):
        slurm, condor = self._random.choice([("squeue", "condor_q"), ("sacct", "condor_history")])
        with self._wrappers.replacing(slurm, script), self._wrappers.replacing(condor, script):
            yield


@asynccontextmanager
async def _stopped(stop, start):
    await asyncio.to_thread(stop)
    try:
        yield
    finally:
        await asyncio.to_thread(start)
