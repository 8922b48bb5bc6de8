"""`--in REF`: working in another job's folder, with its code and environment."""

from dataclasses import dataclass, replace
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.runs.request import Request
from jobdash.transport.shell_file import command


@dataclass(frozen=True, slots=True)
class OtherFolder:
    """The work folder of the job that `--in` names, and its run if jobdash submitted it."""

    ref: str
    path: str
    run: StoredRun | None

    @property
    def note(self) -> str:
        if not (self.run and self.run.manifest.launch):
            return (
                f"It works in {self.path}. The variables and modules of {self.ref} are not known."
            )
        return f"It works in the folder of {self.ref}, with the code and environment sent for that."


def config_inside(run: StoredRun | None, config: ClusterConfig) -> ClusterConfig:
    """Return the cluster's config for a job in this run's folder, as its project changed it."""
    if not (run and run.manifest.launch):
        return config
    project, local = run.manifest.project, run.manifest.local
    resources: dict[str, Any] = local.defaults if local else {}
    return replace(
        config,
        python="python" if project and project.environment else config.python,
        job_setup=None,  # The other run's enter.sh has it.
        defaults=replace(config.defaults, **resources),
    )


async def find_other_folder(cluster: Cluster, request: Request) -> OtherFolder | None:
    """Look up the folder that the request's `--in` names, if it has one."""
    if request.workdir_of is None:
        return None
    if request.project or request.workdir:
        raise UsageError(
            "--in uses the folder and the code of another job. Leave out --project and --workdir."
        )
    [selection] = await cluster.awaiting.select([request.workdir_of], "--in")
    ref, names = selection.ref, {job.run for job in selection.jobs}
    name = names.pop() if len(names) == 1 else None
    run = await RunFolders(cluster.context).find(name) if name else None
    tag = selection.jobs[0].tag
    if name and not (run and tag and tag.created == run.manifest.created):
        raise UsageError(f"The folder of {ref} was deleted. Name another job with --in.")
    folders = {run.workdir} if run else {job.workdir for job in selection.jobs}
    if len(folders) > 1:
        raise UsageError(f"The jobs of {ref} work in several folders. Name one job with --in.")
    if not (path := folders.pop()):
        raise UsageError(f"The folder of {ref} is not on record. Name it with --workdir.")
    if not (await cluster.context.shell.run(command("test", "-d", path), reads=[path])).ok:
        raise UsageError(f"{path}, the folder of {ref}, is gone. Name another job with --in.")
    return OtherFolder(ref, path, run)
