"""Light, seeded work: jobs submitted by hand, and everything that jobdash can do to them."""

import asyncio
from collections import Counter
from contextlib import suppress

from jobdash.errors import JobdashError, OutcomeUnknownError
from jobdash.model.actions import Action, Result
from jobdash.model.job import State
from jobdash.runs.request import Command, Request


class Churn:
    def __init__(self, account, monitor, name, random, downloads):
        self.done = Counter()
        self.refusals = Counter()
        self.restarted = set()
        self.most_starts = {}
        """By label: how often that job may start without something having been doubled."""
        self._account, self._monitor, self._name = account, monitor, name
        self._random, self._downloads = random, downloads

    async def run(self, stop):
        deeds = {
            self._by_hand: 6,
            self._submit: 2,
            self._restart: 2,
            self._cancel: 1,
            self._fetch: 1,
        }
        while not stop.is_set():
            [deed] = self._random.choices(list(deeds), list(deeds.values()))
            try:
                outcome = await deed()
            except OutcomeUnknownError:
                outcome = "unknown"
            except (JobdashError, AssertionError):
                outcome = "error"
            if outcome:
                self.done[f"{deed.__name__.strip('_')} {outcome}"] += 1
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), self._random.uniform(5, 20))

    def _script(self, *, fails):
        """One that fails does so only the first time, so one restart is all it should get."""
        label = f"{self._name}-{len(self.most_starts)}"
        self.most_starts[label] = 2 if fails else 1
        starts = f"{self._account.home}/starts/{label}.${{SLURM_ARRAY_TASK_ID:-${{1:-0}}}}"
        work = f"echo working; sleep {self._random.randint(1, 25)}"
        # Counted at its end, since the scheduler may itself start a job again after an outage.
        return label, f"{work}; printf x >>{starts}; [ $(wc -c <{starts}) -ge {1 + fails} ]"

    async def _by_hand(self):
        label, script = self._script(fails=self._random.random() < 0.3)
        count, held = self._random.choice([(1, False), (1, False), (3, False), (1, True)])
        if self._name == "slurm":
            options = [f"--chdir={self._account.home}/work"]
            options += ["--array=0-2"] * (count > 1) + ["--hold"] * held
            await asyncio.to_thread(self._account.sbatch, script, *options, name=f"{label}.sh")
        else:
            lines = ["initialdir = work", f"hold = {held}"]
            await asyncio.to_thread(
                self._account.condor_submit, script, *lines, count=count, name=f"{label}.sh"
            )
        return "done"

    async def _submit(self):
        label, script = self._script(fails=False)
        request = Request(work=Command(("sh", "-c", script)), name=label, mem="64M")
        await self._monitor.cluster(self._name).runs.start(request)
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
        plan = await cluster.plan_restart([selection])
        outcomes = await cluster.restart(plan, trust=True)
        self.refusals.update(each.message for each in outcomes if each.result is Result.REFUSED)
        return outcomes[0].result if outcomes else Result.SKIPPED

    async def _cancel(self):
        cluster, selection = await self._pick(State.HELD)
        return selection and (await cluster.control(Action.CANCEL, selection.jobs))[0].result

    async def _fetch(self):
        cluster, selection = await self._pick(State.COMPLETED)
        if not selection:
            return None
        plan = await cluster.plan_fetch(selection, to=self._downloads / selection.id)
        return "done" if (await cluster.fetcher.fetch(plan)).ok else "incomplete"
