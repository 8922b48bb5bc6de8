"""Creating a run from a request. All checks come before anything is sent."""

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.resolver import split_ref
from jobdash.cluster.run_folders.folders import with_free_name
from jobdash.errors import ManyMailsError, UsageError
from jobdash.features.project.settings import find_project
from jobdash.features.runs.draft import draft_run
from jobdash.features.runs.known_sources import remember_sources
from jobdash.features.runs.listener import SILENT, Listener
from jobdash.features.runs.request import Request
from jobdash.features.runs.shipment import ship


async def choose_cluster(
    fleet: Fleet, name: str | None, request: Request, *, fallback: str | None = None
) -> Cluster:
    """Return the cluster that the user named, or else the project's, a ref's or the default.

    `fallback` takes the place of the default.
    """
    project = find_project(request.folder) if request.project and name is None else None
    if not (project and project.settings.cluster):
        refs = filter(None, (request.workdir_of, *request.after))
        of_refs = (cluster for cluster, _ in map(split_ref, refs) if cluster)
        return await fleet.cluster(next(of_refs, fallback) if name is None else name)
    name = project.settings.cluster
    try:
        cluster = await fleet.cluster(name)
    except UsageError as error:
        raise UsageError(f"{project.settings_file}: cluster: {error}") from None
    is_usual = name == fleet.default_name
    if project.settings.job_setup and not cluster.context.config.host and not is_usual:
        raise UsageError(
            f"{project.settings_file} would run its `job_setup` on this machine, which a project's "
            f"settings cannot do by themselves. If you trust it, add --cluster {name}."
        )
    return cluster


async def submit_run(cluster: Cluster, request: Request, listener: Listener = SILENT) -> str:
    """Upload and submit a new run, and return its name."""
    context = cluster.context
    context.require_writable("submit")
    listener = listener.asking_once(yes=request.yes)

    async def submit() -> str:
        draft = await draft_run(cluster, request, listener.ask)
        if draft.mails > ManyMailsError.FEW:
            listener.ask(ManyMailsError(draft.mails))
        remember_sources(draft.shipment.run.manifest)
        await ship(context, draft.shipment, listener)
        return draft.shipment.run.name

    return await (submit() if request.name else with_free_name(submit))
