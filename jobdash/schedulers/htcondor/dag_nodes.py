"""A DAG's nodes as DAGMan judges them, including those for which HTCondor has no job.

While DAGMan runs, one placeholder, `CLUSTER.rest`, stands for the nodes still to come. A node that
ends without a job, or never runs, gets a record of its own, with an id like `CLUSTER.node3`. If the
names of those that never ran cannot be had, `CLUSTER.node0` stands for them all.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from jobdash.errors import JobdashError, UsageError
from jobdash.model.job import Cause, Job, State
from jobdash.model.text import plural
from jobdash.model.words import NEVER_RAN
from jobdash.schedulers.htcondor.dag_file import path_in, read_dag
from jobdash.schedulers.htcondor.dag_log import DagLogs, DagReport
from jobdash.schedulers.htcondor.dag_sources import ClusterSources
from jobdash.schedulers.htcondor.parse import dag_file, node_origin
from jobdash.schedulers.htcondor.ranges import REST, waiting_beside
from jobdash.transport.shell import Shell

JOBLESS = "node"
"""What follows the dot in the id of a node that has no job."""
_DONE = re.compile(r"^DONE (\S+)", re.MULTILINE)


def manages_dag(job: Job) -> bool:
    return "nodes_total" in job.extra


def in_dag(job: Job) -> bool:
    return manages_dag(job) or "parent" in job.extra


def is_jobless(job: Job) -> bool:
    return f".{JOBLESS}" in job.id


def first_dagman(job: Job) -> str:
    """Return the cluster id of the first DAGMan of the job's whole DAG."""
    return job.origin.partition(".")[0]


class Dags:
    """Counts each DAG's nodes as they are seen, because DAGMan's own counts lag by minutes."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._reports = DagLogs(shell)
        # When each node was first submitted, by the first DAGMan and the log, then by name.
        self._nodes: dict[tuple[str, str], dict[str, float]] = {}
        self._logs: dict[str, str] = {}
        self._ended: dict[str, dict[str, Job]] = {}
        """The nodes' jobs that have ended, by cluster. A POST script may yet overrule them."""
        self._never_ran: dict[str, list[str] | None] = {}
        """By an ended DAGMan's cluster id, the nodes that never ran; None if that is not known."""

    def note(self, job: Job) -> None:
        """Remember the job, if it is a node of a DAG."""
        if "parent" in job.extra:
            log = self._logs[job.extra["parent"]] = job.extra.get("parent_log", "")
            nodes = self._nodes.setdefault((first_dagman(job), log), {})
            submitted = job.submitted or 0
            nodes[job.name] = min(submitted, nodes.get(job.name, submitted))
            if not job.active and not manages_dag(job):
                self._ended.setdefault(job.batch, {})[job.id] = job

    def nodes_log(self, manager: Job) -> str:
        """Return the path of the event log that all nodes of this DAGMan job write to."""
        return self._logs.get(manager.batch) or dag_file(manager.event_log, ".nodes.log") or ""

    def new_node(self, manager: Job, id: str, name: str, submitted: float) -> Job:
        """Return the record of a node that is known only from its submit event."""
        node = self._node(manager, id, name, int(id.partition(".")[2]))
        node = replace(node, submitted=submitted, event_log=self.nodes_log(manager))
        self.note(node)
        return node

    async def read_logs(self, jobs: Iterable[Job]) -> None:
        """Read what DAGMan has logged about these DAGs and nodes. It runs no scheduler command."""
        jobs = list(filter(in_dag, jobs))
        managers = list(filter(manages_dag, jobs))
        wanted = {(job.stdout or "", job.batch) for job in managers}
        wanted |= {_parents_log(job) for job in jobs if "parent" in job.extra and not job.active}
        await self._reports.read([each for each in wanted if each[0] and "\n" not in each[0]])
        if new := [job for job in managers if not job.active and job.batch not in self._never_ran]:
            sources = ClusterSources(self._shell, "/")
            with suppress(JobdashError):  # The counts stand without the names.
                self._never_ran |= await sources.settled(
                    lambda: {job.batch: self._names_left(job, sources) for job in new}
                )

    def judged(self, job: Job) -> Job:
        """Return a node's job with the verdict of its POST script, which outranks its own."""
        if job.active or "parent" not in job.extra:
            return job
        report = self._reports.report(*_parents_log(job))
        if not report or job.batch not in report.posts:
            return job
        failure = report.posts[job.batch]
        if failure and job.state is State.COMPLETED:
            return _failed(job, failure)
        if not failure and job.state is State.FAILED:
            summary = "failed, but its POST script accepted that"
            return replace(job, state=State.COMPLETED, cause=None, summary=summary)
        return job

    def records(self, manager: Job, jobs: Sequence[Job]) -> list[Job]:
        """Return the DAGMan job and, while it runs, one placeholder for the nodes still to come.

        `jobs` includes the DAG's queued nodes.
        """
        # DAGMan is no task, unless there is nothing else to show for its DAG.
        is_first = manager.batch == first_dagman(manager)
        is_empty = not (self._total(manager) or self._seen(manager))
        alone = is_empty and (manager.broken or (is_first and manager.state is not State.RUNNING))
        summary = manager.summary or "manages the DAG"
        managing = replace(manager, count=int(alone), summary=summary)
        if not manager.active or not (future := self._future(manager)):
            return [managing]
        nodes = [j for j in jobs if j.active and j.extra.get("parent") == manager.batch]
        blocked = bool(nodes) and all(node.broken for node in nodes)
        total = self._total(manager)
        rest = replace(
            waiting_beside(manager, f"{manager.batch}.{REST}"),
            state=State.HELD if manager.state is State.HELD else State.PENDING,
            native_state="Unsubmitted",
            tag=manager.tag,
            spans=(range(total - future, total),),
            count=future,
            cause=Cause.DEPENDENCY if blocked and manager.state is not State.HELD else None,
            summary="wait for a held node" if blocked else "wait for earlier nodes",
            workdir=manager.workdir,
        )
        return [managing, rest]

    def verdicts(self, manager: Job) -> list[Job]:
        """Return the nodes that ended without a job, and those that a POST script overruled."""
        report = self._report(manager) or DagReport()
        # Copies, since another thread may be adding to these.
        ended = (job for id in list(report.posts) for job in [*self._ended.get(id, {}).values()])
        records = [new for job in ended if (new := self.judged(job)) is not job]
        for name, failure in list(report.jobless.items()):
            node = self._jobless(manager, name, report.number_of(name))
            if name in report.submitted and manager.ended:  # It outranks the node's earlier tries.
                node = replace(node, submitted=manager.ended)
            done = replace(node, state=State.COMPLETED, summary="needed no job")
            failed = failure and _failed(replace(node, stdout=manager.stdout), failure)
            records.append(failed or done)
        if manager.active:
            return records
        if (names := self._never_ran.get(manager.batch)) is not None:
            left = [self._jobless(manager, name, report.number_of(name)) for name in names]
        elif manager.state is not State.COMPLETED and (count := self._future(manager)):
            left = [replace(self._jobless(manager, plural(count, "node"), 0), count=count)]
        else:
            left = []
        cause = None if manager.state is State.CANCELLED else Cause.DEPENDENCY
        never = (replace(j, state=State.CANCELLED, cause=cause, summary=NEVER_RAN) for j in left)
        return [*records, *never]

    def _report(self, manager: Job) -> DagReport | None:
        return self._reports.report(manager.stdout or "", manager.batch)

    def _total(self, manager: Job) -> int:
        report = self._report(manager)
        return max(int(manager.extra["nodes_total"]), report.total if report else 0)

    def _seen(self, manager: Job) -> dict[str, float]:
        # A copy, since another thread may be noting nodes.
        return dict(self._nodes.get((first_dagman(manager), self.nodes_log(manager)), {}))

    def _future(self, manager: Job) -> int:
        """Count the nodes that DAGMan has neither submitted, nor found to need no job."""
        seen, report = self._seen(manager), self._report(manager) or DagReport()
        unseen = self._total(manager) - len(seen.keys() | report.jobless.copy())
        if not (counted_at := int(manager.extra["nodes_counted_at"])):
            return max(0, unseen)
        since = sum(submitted > counted_at for submitted in seen.values())
        return max(0, min(unseen, int(manager.extra["nodes_unsubmitted"]) - since))

    def _names_left(self, manager: Job, sources: ClusterSources) -> list[str] | None:
        """Return the nodes that an ended DAGMan never came to; None if its files do not tell."""
        report, folder = self._report(manager), manager.workdir or "/"
        if not report or not report.total:
            return None
        reached = report.submitted | report.jobless.keys()
        if manager.state is State.COMPLETED and manager.extra["nodes_unsubmitted"] == "0":
            return []
        if report.rescue_file:
            if (rescue := sources.read(path_in(folder, report.rescue_file))) is None:
                return None
            reached.update(_DONE.findall(rescue))
        try:
            dag = read_dag(dag_file(manager.event_log, "") or "", folder, sources.read)
        except UsageError:
            return None
        nodes = [node for node in dag.nodes.values() if node.kind != "SERVICE"]
        # The file may have been edited since.
        if len(nodes) != report.total or not reached <= dag.nodes.keys():
            return None
        return [node.name for node in nodes if node.name not in reached and not node.is_done]

    def _node(self, manager: Job, id: str, name: str, proc: int) -> Job:
        log = self.nodes_log(manager)
        return replace(
            waiting_beside(manager, id),
            name=name,
            label=name,
            origin=node_origin(first_dagman(manager), log, name, proc),
            tag=manager.tag,
            extra={"parent": manager.batch, "parent_log": log},
        )

    def _jobless(self, manager: Job, name: str, number: int) -> Job:
        return replace(
            self._node(manager, f"{manager.batch}.{JOBLESS}{number}", name, 0),
            native_state="Unsubmitted",
            queued=False,
            ended=manager.ended,
            workdir=manager.workdir,
        )


def _parents_log(node: Job) -> tuple[str, str]:
    """Return (the log of the DAGMan that submitted this node, that DAGMan's cluster id)."""
    dag, suffix, _ = node.extra.get("parent_log", "").rpartition(".nodes.log")
    return f"{dag}.dagman.out" if suffix else "", node.extra["parent"]


def _failed(node: Job, failure: str) -> Job:
    return replace(
        node,
        state=State.FAILED,
        cause=Cause.OTHER,
        summary=failure,
        notes={"error": failure},
    )
