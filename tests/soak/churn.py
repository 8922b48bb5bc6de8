"""Light, seeded work: jobs submitted by hand, and everything that jobdash can do to them."""

import asyncio
from collections import Counter
from contextlib import suppress

from jobdash.errors import JobdashError, OutcomeUnknownError
from jobdash.features.fetch.fetcher import fetch
from jobdash.features.fetch.planner import plan_fetch
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import plan_restart
from jobdash.features.runs.create import submit_run
from jobdash.features.runs.request import Request
from jobdash.features.runs.work.command_line import Command
from jobdash.model.actions import Action, Result
from jobdash.model.job import State
from tests.sites import PREEMPTIBLE
from tests.support import until

_PLACES = (("-w", "n1"), ("--gres=gpu:a100:1",), ("--gres=gpu:v100:1",), ("--nodes=3",))
_LETTERS = str.maketrans("0123456789", "abcdefghij")


class Churn:
    def __init__(self, account, monitor, name, random, downloads):
        self.done = Counter()
        self.refusals = Counter()
        self.restarted = set()
        self.most_ends = {}
        """By label: how often each task may get to its end without having been doubled."""
        self._account, self._monitor, self._name = account, monitor, name
        self._random, self._downloads = random, downloads

    async def run(self, stop):
        weights = {
            self._preempt: 1,
            self._single: 3,
            self._array: 1,
            self._loop: 1,
            self._held: 1,
            self._submit: 2,
            self._restart: 3,
            self._cancel: 1,
            self._fetch: 1,
        }
        deeds = [deed for deed, weight in weights.items() for _ in range(weight)]
        while True:
            for deed in deeds:
                if stop.is_set():
                    return
                if outcome := await self._outcome_of(deed):
                    self.done[f"{deed.__name__.strip('_')} {outcome}"] += 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), self._random.uniform(4, 16))
            self._random.shuffle(deeds)

    async def _outcome_of(self, deed):
        try:
            return await deed()
        except OutcomeUnknownError:
            return "unknown"
        except JobdashError:
            return "error"

    def _script(self, *, may_fail=True, work=None, suffix=""):
        """One that fails does so only the first time, so one restart is all it should get."""
        label = f"{self._name}-{len(self.most_ends)}{suffix}"
        self.most_ends[label] = 1 + (may_fail and self._random.random() < 0.4)
        ends = f"{self._account.home}/ends/{label}.${{SLURM_ARRAY_TASK_ID:-${{1:-0}}}}"
        work = work or f"echo working; sleep {self._random.randint(1, 25)}"
        return label, f"{work}; printf x >>{ends}; [ $(wc -c <{ends}) -ge {self.most_ends[label]} ]"

    def _send(self, label, script, *options, count=1, held=False, task=None):
        """With the scheduler's own command. Returns the id."""
        account, folder = self._account, f"{self._account.home}/work/{label}"
        account.sh(f"mkdir -p {folder}")
        # Scripts whose names differ only in numbers would count as one loop over folders.
        name = f"job-{label.translate(_LETTERS)}.sh"
        if self._name == "slurm":
            options = [*(options or _PLACES[len(self.most_ends) % len(_PLACES)]), "-D", folder]
            options += [f"--array=0-{count - 1}"] * (count > 1) + ["--hold"] * held
            account.write(name, f"#!/bin/bash\n{script}\n")
            return account.sh(f"sbatch --parsable {' '.join(options)} {name} {task or ''}")
        lines = [f"initialdir = {folder}", f"hold = {held}", *[f"arguments = {task}"] * bool(task)]
        return account.condor_submit(script, *lines, count=count, name=name)

    async def _by_hand(self, work):
        try:
            await asyncio.to_thread(work)
        except AssertionError:  # The scheduler is away.
            return "error"
        return "done"

    async def _single(self):
        return await self._by_hand(lambda: self._send(*self._script()))

    async def _array(self):
        return await self._by_hand(lambda: self._send(*self._script(), count=3))

    async def _held(self):
        return await self._by_hand(lambda: self._send(*self._script(), held=True))

    async def _loop(self):
        job = self._script()
        return await self._by_hand(lambda: [self._send(*job, task=task) for task in (1, 2, 3)])

    async def _preempt(self):
        begun = f"{self._account.home}/{self._name}-{len(self.most_ends)}.begun"
        long_at_first = f"[ -e {begun} ] || {{ touch {begun}; sleep 90; }}"
        label, script = self._script(may_fail=False, work=long_at_first, suffix="preempted")

        def oust():
            id = self._send(label, script, *PREEMPTIBLE)
            until(self._account.path(begun).exists, timeout=90)
            if self._name == "slurm":
                urgent = self._script(may_fail=False, work="true")
                self._send(*urgent, "--qos=urgent", "--gres=seat:100")
            else:
                self._account.sh(f"condor_vacate_job -fast {id}")

        return await self._by_hand(oust)

    async def _submit(self):
        label, script = self._script()
        request = Request.of(Command(("sh", "-c", script)), name=label, mem="64M")
        await submit_run(self._monitor.cluster(self._name), request)
        return "done"

    async def _pick(self, state):
        jobs = [job for job in self._monitor.views[self._name].jobs if job.state is state]
        cluster = self._monitor.cluster(self._name)
        job = self._random.choice(jobs) if jobs else None
        return cluster, job and await cluster.selection_of(job.id, [job])

    async def _restart(self):
        cluster, selection = await self._pick(State.FAILED)
        if not selection:
            return None
        self.restarted.add(selection.id)
        plan = await plan_restart(cluster, [selection])
        outcomes = await carry_out(cluster, plan, trust=True)
        self.refusals.update(each.message for each in outcomes if each.result is Result.REFUSED)
        return outcomes[0].result if outcomes else Result.SKIPPED

    async def _cancel(self):
        cluster, selection = await self._pick(State.HELD)
        return selection and (await cluster.control(Action.CANCEL, selection.jobs))[0].result

    async def _fetch(self):
        cluster, selection = await self._pick(State.COMPLETED)
        if not selection:
            return None
        plan = await plan_fetch(cluster, selection, to=self._downloads / selection.id)
        return "done" if (await fetch(cluster, plan)).ok else "incomplete"
