"""Finding and listing runs, as a table and as JSON."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.resolver import split_ref
from jobdash.cluster.run_folders.folders import RunFolders, measure_runs
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.cluster.run_folders.status import RunStatus, is_dag, read_statuses
from jobdash.errors import UnknownJobError, UsageError
from jobdash.model.job import State
from jobdash.model.text import one_line
from jobdash.model.units import format_duration, format_size
from jobdash.model.words import describe_counts
from jobdash.present.columns import render_columns
from jobdash.present.json_fields import iso_time


@dataclass(frozen=True, slots=True)
class ListedRun:
    """A run with its cluster, its jobs and, if it was measured, the size of its folder."""

    cluster: Cluster
    status: RunStatus
    size_bytes: int | None = None

    @property
    def ref(self) -> str:
        return f"{self.cluster.name}:{self.status.run.name}"

    def as_json(self) -> dict[str, object]:
        manifest, counts = self.status.run.manifest, self.status.counts()
        return {
            "ref": self.ref,
            "cluster": self.cluster.name,
            "name": manifest.name,
            "work": manifest.summary,
            "submitted": iso_time(manifest.created),
            "inputs": len(manifest.inputs),
            "counts": {state.value: counts[state] for state in State},
            "folder": self.status.run.path,
            **({} if self.size_bytes is None else {"size_bytes": self.size_bytes}),
        }


async def require_run(cluster: Cluster, name: str) -> StoredRun:
    """Return the run of this name, or raise if there is none."""
    return await RunFolders(cluster.context).require(name)


async def resolve_run(fleet: Fleet, ref: str) -> tuple[Cluster, StoredRun]:
    """Return the cluster and the run that a reference such as `hpc:squares` names."""
    name, id = split_ref(ref)
    look_up = RunFolders.require if name else RunFolders.find
    answers, failures = await fleet.each(lambda it: look_up(RunFolders(it.context), id), name)
    missing = UnknownJobError(f"There is no run {id!r}. `jobdash runs` lists them.")
    matches = [(cluster, run) for cluster, run in answers if run]
    return await fleet.only_match(id, matches, failures, missing)


async def run_of(fleet: Fleet, ref: str) -> tuple[Cluster, StoredRun]:
    """Like `resolve_run`, but also accept the id of one of the run's jobs."""
    with suppress(UnknownJobError):
        return await resolve_run(fleet, ref)
    cluster, selection = await fleet.resolve(ref)
    job = selection.jobs[0]
    run = await RunFolders(cluster.context).find(job.run) if job.run else None
    if not (run and job.tag and job.tag.created == run.manifest.created):
        raise UsageError(
            f"{ref} is not a run that jobdash submitted, or its folder was deleted. "
            "`jobdash runs` lists them."
        )
    return cluster, run


async def listed_run(cluster: Cluster, run: StoredRun) -> ListedRun:
    """Look up the jobs of one run."""
    [status] = await read_statuses(cluster.context, [run])
    return ListedRun(cluster, status)


async def list_runs(cluster: Cluster, *, sizes: bool = False) -> tuple[list[ListedRun], list[str]]:
    """Return every run, oldest first, and warnings of unreadable runs or unreachable queues."""
    runs, problems = await RunFolders(cluster.context).all()
    statuses = await read_statuses(cluster.context, runs)
    problems += [each.other_queue_message for each in statuses if each.other_queue_message]
    measured = await measure_runs(cluster.context.shell, runs) if sizes else [None] * len(runs)
    return [ListedRun(cluster, *each) for each in zip(statuses, measured, strict=True)], problems


def runs_table(runs: Sequence[ListedRun]) -> Text:
    """Lay out runs as a table, with a column of sizes if they were measured."""
    rows = [_cells(run) for run in runs]
    return render_columns(list(rows[0]), [list(row.values()) for row in rows])


def _cells(run: ListedRun) -> dict[str, str]:
    manifest, counts = run.status.run.manifest, run.status.counts()
    jobs = ", ".join(f"{counts[state]:,} {state}" for state in State if counts[state])
    if jobs and is_dag(run.status.run):
        jobs = describe_counts(run.status.latest().values())
    return {
        "RUN": run.ref,
        "AGE": format_duration(max(0, run.cluster.now() - manifest.created)),
        "INPUTS": f"{len(manifest.inputs):,}",
        "JOBS": jobs or "not submitted",
        **({} if run.size_bytes is None else {"SIZE": format_size(run.size_bytes)}),
        "WORK": one_line(manifest.summary)[:40],
    }
