"""Getting a node from the dashboard, as `jobdash dev` does."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial

from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.errors import NeedsConsentError, UsageError
from jobdash.features.dev.plan import DevPlan, dev_request, plan_dev
from jobdash.features.dev.start import start_dev
from jobdash.features.runs.create import choose_cluster
from jobdash.features.runs.listener import SILENT
from jobdash.model.job import Selection
from jobdash.model.request import resources_for
from jobdash.model.text import one_line, printable
from jobdash.monitor.monitor import Monitor
from jobdash.tui.dialogs.plan import PlanDialog, Proposal
from jobdash.tui.dialogs.question import Question
from jobdash.tui.header import clusters_in_use
from jobdash.tui.table.widget import JobTable
from jobdash.tui.workers import in_background, tell


class NodeRequest:
    """Asks what the node should have, submits the job, and then opens its shell."""

    def __init__(
        self,
        monitor: Monitor,
        table: JobTable,
        open_shell: Callable[[Cluster, Selection], Awaitable[None]],
    ) -> None:
        self._monitor, self._table, self._open_shell = monitor, table, open_shell

    def ask(self) -> None:
        names = [view.name for view in clusters_in_use(self._monitor.views)]
        fields = [*resources_for("submit"), *(["cluster"] if names[1:] else [])]

        async def propose(values: Mapping[str, str]) -> Proposal[tuple[Cluster, DevPlan]]:
            given, fleet = dict(values), self._monitor.fleet
            name = given.pop("cluster", None)
            request = dev_request(**given)
            try:
                fallback = fleet.default_name or names[0]
                cluster = await choose_cluster(fleet, name, request, fallback=fallback)
                plan = await plan_dev(self._monitor.cluster(cluster.name), request, SILENT.ask)
            except NeedsConsentError as error:
                raise UsageError(f"{error.question} To answer, use `jobdash dev`.") from None
            body = Text(printable("\n".join([plan.describe(cluster.name), *plan.notes])))
            answers = {"y": "rejoin it" if plan.rejoins else "get the node"}
            assumed = {"cluster": cluster.name, **plan.resources}
            return Proposal((self._monitor.cluster(cluster.name), plan), body, answers, assumed)

        PlanDialog("Get a node", fields, propose).open(
            lambda answer: in_background(self._table, partial(self._start, *answer[0]))
        )

    async def _start(self, cluster: Cluster, plan: DevPlan) -> None:
        listener = replace(
            SILENT,
            on_note=partial(tell, self._table, severity="warning"),
            on_stage=partial(tell, self._table),
        )
        try:
            _, selection = await start_dev(
                cluster, plan, listener.asking_once(yes=plan.request.yes)
            )
        except NeedsConsentError as error:
            agreed = replace(plan, request=replace(plan.request, yes=True))
            Question("Get a node", Text(one_line(error.question)), {"y": "yes", "n": "no"}).open(
                lambda _: in_background(self._table, partial(self._start, cluster, agreed))
            )
            return
        finally:
            self._monitor.nudge(cluster.name)
        await self._open_shell(cluster, selection)
