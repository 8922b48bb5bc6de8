"""More jobdash processes, which share polls with the soak's own. Some are killed or stopped."""

import asyncio
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import tomli_w

from jobdash.model.job import State
from tests.soak.watch import MISHAP

_WATCHERS, _MOST_WAITS = 2, 3
_TOLD = re.compile(r"^\S+: (completed|failed|cancelled|unknown)\b", re.MULTILINE)


class Company:
    def __init__(self, clusters, folder, random):
        self.done = Counter()
        self._folder, self._random = folder, random
        self._config = folder / "company.toml"
        self._config.write_text(tomli_w.dumps({"clusters": clusters}))
        self._logs = {}
        self._waits = {}
        self._watchers = [self._start("watch") for _ in range(_WATCHERS)]

    async def run(self, monitor, endless, stop):
        """`endless` is the id of a job that must not be waited for."""

        async def pause(least, most):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), self._random.uniform(least, most))

        while not stop.is_set():
            await pause(10, 30)
            self._wait_for_a_job(monitor, endless)
            victim = self._random.choice(self._watchers)
            match self._random.choice(["killed", "stopped", None, None]):
                case "killed":
                    await self._until_a_poll()
                    victim.kill()
                    victim.wait()
                    self._watchers[self._watchers.index(victim)] = self._start("watch")
                    self.done["killed"] += 1
                case "stopped":
                    await self._until_a_poll()
                    victim.send_signal(signal.SIGSTOP)
                    await pause(20, 50)
                    victim.send_signal(signal.SIGCONT)
                    self.done["stopped"] += 1

    def problems(self, truths, restarted):
        found = ["a second watch has ended" for each in self._watchers if each.poll() is not None]
        for log in self._logs.values():
            found += [f"{log.name}: {x}" for x in log.read_text().splitlines() if MISHAP.search(x)]
        for process, (name, id) in self._waits.items():
            record, told = truths[name][id], _TOLD.search(self._logs[process].read_text())
            if process.poll() is None:
                found.append(f"the wait for {name}:{id} goes on")
            elif told and id not in restarted:
                is_right = told[1] == record.state or (told[1] == "failed" and record.has_failed)
                if not is_right or (process.returncode == 0) != (told[1] == "completed"):
                    found.append(f"the wait for {name}:{id} told {told[1]} of {record}")
        return found

    def stop(self):
        for process in self._logs:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self._logs:
            process.wait(120)
        self.done["waits"] = len(self._waits)
        texts = (self._logs[process].read_text() for process in self._waits)
        self.done["waits that told an ending"] = sum(bool(_TOLD.search(text)) for text in texts)

    def _wait_for_a_job(self, monitor, endless):
        jobs = [job for view in monitor.views.values() for job in view.jobs]
        running = [job for job in jobs if job.state is State.RUNNING and job.id != endless]
        if running and sum(each.poll() is None for each in self._waits) < _MOST_WAITS:
            job = self._random.choice(running)
            self._waits[self._start("wait", job.ref)] = job.cluster, job.id

    async def _until_a_poll(self):
        """The worst moment to lose a process is when it has claimed a poll."""
        for _ in range(1000):
            if any(self._folder.glob("jobdash/polls-*/*/claim")):
                return
            await asyncio.sleep(0.02)

    def _start(self, *words):
        log = self._folder / f"company-{len(self._logs)}-{words[0]}.log"
        command = [sys.executable, "-m", "jobdash", "--config", self._config, *words]
        with log.open("w") as file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        self._logs[process] = log
        return process
