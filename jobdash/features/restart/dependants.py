"""Choosing when, in a restart of several steps, waiting jobs are pointed at the new attempts."""

from collections.abc import Sequence
from itertools import chain

from jobdash.cluster.chains import Fates
from jobdash.cluster.context import ClusterContext
from jobdash.model.actions import Outcome
from jobdash.model.chains import Chains
from jobdash.model.job import Job
from jobdash.schedulers.restart import RestartStep
from jobdash.transport.shell import Shell


class Dependants:
    """Has the scheduler repoint the jobs that wait for restarted ones.

    That reads the whole queue, so it is not done after every step. It is done after the last step
    that each known dependant waits for, so that a restart that is cut short leaves none behind that
    could go on. The last step of all does it too, for those that the plan did not know.
    """

    def __init__(self, context: ClusterContext, known: Fates, steps: Sequence[RestartStep]) -> None:
        self._context = context
        self._restarted: list[Job] = []
        """The restarted jobs whose dependants have not been repointed yet."""
        self._warnings: dict[str, str] = {}
        chains = Chains(list(chain(*known.values(), *(step.jobs for step in steps))))
        last = {job.id: step for step in steps for job in chains.waiting_for(step.jobs)}
        self._due_after = {job.id for step in (*last.values(), *steps[-1:]) for job in step.jobs}

    async def after_step(self, shell: Shell, outcomes: Sequence[Outcome]) -> None:
        """Note a step's outcomes, and repoint through its guarded shell if that is due."""
        restarted = [each.job for each in outcomes if each.new_id and not each.job.run]
        self._restarted += restarted
        if any(job.id in self._due_after for job in restarted):
            await self._repoint(shell)

    async def finish(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Do what a step that started nothing has left undone, and add any warnings."""
        if self._restarted:
            await self._repoint(self._context.shell)
        return [each.with_warning(self._warnings.get(each.job.id)) for each in outcomes]

    async def _repoint(self, shell: Shell) -> None:
        restarted, self._restarted = self._restarted, []
        warning = await self._context.scheduler.restarter.repoint(shell, restarted)
        self._warnings |= {job.id: warning for job in restarted}
