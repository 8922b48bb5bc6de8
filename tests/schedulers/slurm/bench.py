"""A throwaway account with jobdash's view of its Slurm."""

import shlex
from collections import Counter
from dataclasses import replace

import pytest

from jobdash.model.actions import Result
from jobdash.model.job import ENDED
from jobdash.model.resources import Resources
from jobdash.model.tag import Tag
from jobdash.schedulers.restart import Amendment
from jobdash.schedulers.slurm.scheduler import make_scheduler
from tests.support import eventually

UNCHANGED = Resources()
HOG = "python3 -c 'import time; x = bytearray(b\"x\") * (150 << 20); time.sleep({seconds})'"


class Bench:
    def __init__(self, account, hosts):
        self.account = account
        self._hosts = hosts
        self.shell = hosts.shell(account.config())
        self.slurm = self.another()

    def another(self, **settings):
        """What another jobdash process would have: it knows nothing yet."""
        config = self.account.config(**settings)
        return make_scheduler("hpc", self._hosts.shell(config), config)

    async def sh(self, script):
        done = await self.shell.run(script)
        assert done.ok, done.stderr
        return done.text.strip()

    async def write(self, name, text):
        path = shlex.quote(name)
        await self.sh(f"printf %s {shlex.quote(text)} >{path} && chmod +x {path}")

    async def sbatch(self, body, *options, name="job.sh", arguments=()):
        await self.write(name, f"#!/bin/bash\n{body}\n")
        return await self.sh(shlex.join(["sbatch", "--parsable", *options, name, *arguments]))

    async def shimmed(self, program, body):
        """A scheduler that finds this wrapper ahead of the real program, which is `$real`."""
        await self.sh("mkdir -p shims")
        await self.write(f"shims/{program}", f"#!/bin/sh\nreal=/usr/bin/{program}\n{body}\n")
        return self.another(setup=f"PATH={self.account.home}/shims:$PATH")

    async def shimmed_shell(self, program, body):
        """A shell that finds the wrapper, to run a restart step on."""
        await self.shimmed(program, body)
        return self._hosts.shell(self.account.config(setup=f"PATH={self.account.home}/shims:$PATH"))

    async def reconfigured(self, *settings):
        """A scheduler whose commands read the site's config with these lines in place."""
        names = "|".join(setting.partition("=")[0] for setting in settings)
        await self.sh(
            f"grep -Ev '^({names})=' /etc/slurm/slurm.conf >slurm.conf\n"
            f"printf '%s\\n' {shlex.join(settings)} >>slurm.conf"
        )
        return self.another(setup=f"export SLURM_CONF={self.account.home}/slurm.conf")

    async def not_on_20_11(self, why):
        if " 20.11" in await self.sh("sinfo -V"):
            pytest.skip(f"Slurm 20.11 {why}")

    async def unpark(self, id):
        await self.slurm.control.edit(
            await self.slurm.queue.lookup([id]), Resources(partition="batch")
        )

    async def jobs(self, *ids):
        return {job.id: job for job in await self.slurm.queue.lookup(ids)}

    async def when(self, condition, *ids):
        """The records that the ids name, once the condition holds for each."""

        async def reached():
            jobs = await self.jobs(*ids)
            named = {job.batch for job in jobs.values()} | jobs.keys()
            return named >= set(ids) and all(map(condition, jobs.values())) and jobs

        return await eventually(reached, every=1)

    async def ended(self, *ids):
        return await self.when(lambda job: job.state in ENDED, *ids)

    async def forgotten(self, *ids):
        """Once only accounting has them."""

        async def gone():
            return set(ids).isdisjoint((await self.sh("squeue --me -h -t all -o %F")).split())

        await eventually(gone, timeout=180, every=2)
        return await self.ended(*ids)

    async def plan(self, *jobs, saved=None, **amendment):
        (step,) = await self.slurm.restarter.plan_steps(jobs, saved or {}, Amendment(**amendment))
        return step

    async def run(self, step, resources=UNCHANGED, shell=None):
        """Run a planned step with these resources, and return its outcomes."""
        step = replace(step, amendment=replace(step.amendment, resources=resources))
        outcomes = await step.run(shell or self.shell, Tag(replaces=step.jobs[0].family))
        restarted = [each.job for each in outcomes if each.new_id]
        warning = restarted and await self.slurm.restarter.repoint(shell or self.shell, restarted)
        return [each.with_warning(warning) for each in outcomes]

    async def take(self, step, resources=UNCHANGED):
        """Returns the new attempts' ids."""
        outcomes = await self.run(step, resources)
        said = [
            (each.result, each.message.partition(" had just forgotten")[0]) for each in outcomes
        ]
        assert len(said) == len(step.jobs), said
        assert set(said) <= {(Result.DONE, ""), (Result.DONE, "Slurm")}, said
        return [each.new_id for each in outcomes]

    def lines(self, name):
        path = self.account.path(name)
        return path.read_text().splitlines() if path.exists() else []

    def counts(self, name):
        return Counter(self.lines(name))
