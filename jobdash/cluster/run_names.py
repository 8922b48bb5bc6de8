"""Finding the jobs that are a whole run, and so go by the run's name, as in `hpc:mlp.train-7`."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.model.job import Job
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "run_names.sh")


def may_be_whole_run(job: Job) -> bool:
    """Return whether this is a run's first job, and it is not yet known whether there are more."""
    return job.is_whole_run is None and job.index == 0 and bool(job.run)


async def with_run_names(context: ClusterContext, jobs: Iterable[Job]) -> list[Job]:
    """Return copies of the jobs whose `is_whole_run` was unknown, with it set. One round trip.

    The jobs on the scheduler cannot tell: a map's other tasks may have left its history.
    """
    if not (unknown := list(filter(may_be_whole_run, jobs))):
        return []
    manifests = await _read_manifests(context, {job.run or "" for job in unknown})
    return [
        replace(job, is_whole_run=_has_only(job, manifests[job.run]))
        for job in unknown
        if job.run in manifests
    ]


async def _read_manifests(context: ClusterContext, names: Collection[str]) -> dict[str, bytes]:
    """Return each run's manifest: empty if there is none, and left out if its file system hangs."""
    root = await context.shell.absolute(f"{context.config.remote_dir}/runs")
    calls = [Call(("read_manifest", f"{root}/{name}"), (root,)) for name in names]
    texts = await read_each(context.shell, _SCRIPT, calls)
    return {name: text for name, text in zip(names, texts, strict=True) if text is not None}


def _has_only(job: Job, manifest: bytes) -> bool:
    """Return whether the manifest is that of this job's run, and the run has no other job."""
    # `Manifest` would load pydantic, which adds a fifth to `ls`.
    try:
        run = json.loads(manifest)
        # Another user's run, or a deleted one, may have the same name.
        is_its_run = job.tag is not None and run["created"] == job.tag.created
        has_one_slot = run["count"] <= run.get("per_job", 1) or run.get("only") == [job.index]
        return is_its_run and has_one_slot and not run.get("finale")
    except (ValueError, LookupError, TypeError):
        return False
