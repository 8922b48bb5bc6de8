"""Finding the run and the job that `jobdash dev` means. Nothing is changed here."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import Manifest, StoredRun
from jobdash.errors import NeedsConsentError, UsageError
from jobdash.features.dev.session import DevWork
from jobdash.features.live.waiting import past_ending
from jobdash.features.project import git
from jobdash.features.project.contents import Contents
from jobdash.features.project.settings import find_project
from jobdash.features.runs.known_sources import are_sources_known
from jobdash.features.runs.local_work import config_for, read_project
from jobdash.features.runs.request import Request
from jobdash.model.job import Job, Selection
from jobdash.model.request import as_typed, resources_for, to_resources
from jobdash.model.resources import Resources
from jobdash.model.text import plural
from jobdash.model.units import format_duration

DEFAULT_SECONDS = 4 * 3600
"""The time limit if none is set. A site's default may be days, and a forgotten node stays idle."""
_STEM = "dev"


@dataclass(frozen=True, slots=True, kw_only=True)
class DevPlan:
    """What `jobdash dev` would do: make a run, give an old one a new job, or rejoin its job."""

    request: Request
    """The user's request, with the run's name and, for a new job, all its resources."""
    contents: Contents | None
    """This machine's files, if they are to be sent."""
    run: StoredRun | None = None
    selection: Selection | None = None
    """The run's latest job."""
    resources: Mapping[str, str]
    """What the job has or will ask for, by name, as the user would type it."""
    notes: Sequence[str] = ()

    @property
    def rejoins(self) -> bool:
        return bool(self.selection and self.selection.jobs[0].unsettled)

    def describe(self, cluster: str) -> str:
        ref = f"{cluster}:{self.request.name}"
        if self.selection and self.rejoins:
            job = f"{ref} is {self.selection.jobs[0].state} already."
        else:
            job = f"This submits {ref}, and opens a shell there."
        if not self.contents:
            return f"{job} No file is sent."
        files = "your edits" if self.run else plural(self.contents.file_count, "file")
        return f"{job} jobdash sends {files} from {self.contents.project.root}."


def dev_request(**given: object) -> Request:
    """Return the request for a node. A home folder is no project, so from there nothing is sent."""
    request = Request.of(DevWork(), **given)
    return replace(request, is_dev=True, project=not find_project(request.folder).holds_home)


async def plan_dev(
    cluster: Cluster,
    request: Request,
    ask: Callable[[NeedsConsentError], None],
    *,
    send: bool = False,
) -> DevPlan:
    """Find the run that the request means. Raise if its job has other resources than were asked.

    With `send`, this folder's files are sent even if the run's came from another.
    """
    context = cluster.context
    context.require_writable("start or join a dev job")
    folders, notes = RunFolders(context), list[str]()
    name = request.name or _default_name(request)
    # The two schedulers of a host share the folder of runs, and each needs a name of its own.
    second_name = f"{name}-{cluster.kind}"
    run = await folders.find(name)
    if not (run or request.name):
        run = await folders.find(second_name)
    name, request = run.name if run else name, _with_excludes_of(run, request)
    contents = await read_project(request, context.config, ask)
    if not (run or request.name):
        taken = await _names_of_dev_runs(folders)
        name = second_name if name in taken else name
        others = await _active_dev_runs(cluster, taken)
        if run := _same_work_elsewhere(others, contents):
            name, request = run.name, _with_excludes_of(run, request)
            contents = await read_project(request, context.config, ask)
        else:
            notes += (f"{cluster.name}:{each.name} has a node too." for each in others)
    ref, selection = f"{cluster.name}:{name}", None
    if run:
        if not run.manifest.is_dev:
            raise UsageError(f"{ref} is a run, and no dev job. Choose another --name.")
        run.require_sent(cluster.name)
        selection = await cluster.select(name)
        selection = replace(selection, jobs=(await past_ending(cluster, selection.jobs[0]),))
        if contents and not run.manifest.project:
            notes.append(f"{ref} was started outside any project, so no file is sent.")
            contents = None
        if contents and not (send or _came_from(run.manifest, contents)):
            notes.append(_why_not_sent(ref, run.manifest, contents, is_named=bool(request.name)))
            contents = None
    request = replace(request, name=name, project=bool(contents))
    if run and selection and (job := selection.jobs[0]).unsettled:
        _require_same_request(run, job, request)
        texts = {name: as_typed(each, job) for name, each in resources_for("submit").items()}
    else:
        request = await _completed(cluster, request, run, contents)
        texts = {name: str(text) for name, text in request.resources.items() if text}
    return DevPlan(
        request=request,
        contents=contents,
        run=run,
        selection=selection,
        resources={name: text for name, text in texts.items() if text},
        notes=notes,
    )


def _default_name(request: Request) -> str:
    """Return a name like `dev-mlp`, after the project's folder, so that any machine finds it."""
    folder = find_project(request.folder).root.name if request.project else ""
    title = re.sub(r"[^A-Za-z0-9_.]+", "-", folder)[:32].strip("-.")
    return f"{_STEM}-{title}" if title else _STEM


def _with_excludes_of(run: StoredRun | None, request: Request) -> Request:
    """Add what earlier calls left out, so that `--exclude` need not be typed each time."""
    earlier = run.manifest.local.exclude if run and run.manifest.local else ()
    return replace(request, exclude=list(dict.fromkeys([*earlier, *request.exclude])))


async def _names_of_dev_runs(folders: RunFolders) -> list[str]:
    """Return the names, among all schedulers' runs, that `jobdash dev` might have chosen."""
    root = f"{await folders.remote_dir()}/runs"
    _, listings = await folders.survey(None, [root])
    return [name for name in listings[root] if name.partition("-")[0] == _STEM]


async def _active_dev_runs(cluster: Cluster, names: Sequence[str]) -> list[StoredRun]:
    runs, _ = await RunFolders(cluster.context).all(*names) if names else ([], [])
    dev_runs = {run.name: run for run in runs if run.manifest.is_dev and run.submits}
    found = await cluster.find(list(dev_runs)) if dev_runs else {}
    return [dev_runs[name] for name, each in found.items() if each.jobs[0].unsettled]


def _same_work_elsewhere(runs: Sequence[StoredRun], contents: Contents | None) -> StoredRun | None:
    """Return the run that another machine made of this project, in a folder of another name.

    Where there are no files, that is the only run. Two checkouts on one machine stay apart.
    """
    if not (contents and contents.files.index):
        return runs[0] if len(runs) == 1 else None
    project = contents.project
    for run in runs:
        copy, code = run.manifest.project, run.manifest.code
        if not copy:
            continue
        if copy.root == str(project.root):
            return run
        has_same_files = copy.snapshot.endswith(contents.files.digest)
        is_whole_repository = project.repository == project.root
        has_commit = code and is_whole_repository and git.has_commit(project.root, code.commit)
        if (has_same_files or has_commit) and not are_sources_known(run.manifest):
            return run
    return None


def _came_from(manifest: Manifest, contents: Contents) -> bool:
    """Tell whether this folder has the run's files as they were last sent, or once had them.

    Only then is each difference an edit made here. Otherwise sending might undo another machine's.
    """
    assert manifest.project
    here = contents.as_stored("")
    as_if_from_here = replace(manifest, project=replace(manifest.project, root=here.root))
    return here.digests == manifest.project.digests or are_sources_known(as_if_from_here)


def _why_not_sent(ref: str, manifest: Manifest, contents: Contents, *, is_named: bool) -> str:
    """Return a note for a run with another folder's files. Raise if the user hardly meant it."""
    assert manifest.project
    root = manifest.project.root
    is_on_this_machine = are_sources_known(manifest)
    if is_on_this_machine and Path(root).exists() and contents.files.index and not is_named:
        raise UsageError(
            f"{ref} is the node of {root}. Give this folder its own with a --name, or rejoin that "
            f"one with `--name {manifest.name}`."
        )
    where = root if is_on_this_machine else f"{root} on another machine"
    return (
        f"{ref} has the files of {where}. Yours differ, and are not sent. `jobdash dev --send` "
        "replaces those, but spares any that were changed on the cluster."
    )


def _last_request(run: StoredRun) -> Resources:
    return list(run.batches())[-1][1].resources


def _require_same_request(run: StoredRun, job: Job, request: Request) -> None:
    """Refuse a flag that the job, which exists already, does not meet."""
    submitted = _last_request(run)
    unmet = [f"--option {each}" for each in request.options if each not in run.manifest.options]
    for name, resource in resources_for("submit").items():
        if (text := request.resources[name]) is not None:
            asked = as_typed(resource, to_resources({name: resource.parse(str(text))}))
            if asked not in (as_typed(resource, submitted), as_typed(resource, job)):
                unmet.append(f"--{name} {text}")
    if unmet:
        raise UsageError(
            f"{job.shown_ref} is {job.state}, and was not started with {' '.join(unmet)}. Leave "
            f"that out to rejoin it, end it with `jobdash cancel {job.shown_ref}`, or get a second "
            "node with --name."
        )


async def _completed(
    cluster: Cluster, request: Request, run: StoredRun | None, contents: Contents | None
) -> Request:
    """Return the request for a new job, with the settings filled in, and with a time limit."""
    context = cluster.context
    defaults = config_for(context.config, contents).defaults
    # The settings of a project that is not here are unknown, so the last job's request stands in.
    last = _last_request(run) if run and run.manifest.project and not contents else Resources()
    own = context.scheduler.submitter.adopt(None, (*defaults.options, *request.options))
    resources = dict(request.resources)
    for name, resource in resources_for("submit").items():
        if resources[name] is None and not (own and resource.field in own.sets):
            resources[name] = as_typed(resource, last) or getattr(defaults, name)
    if not (resources["time"] or (own and "time_limit_seconds" in own.sets)):
        names = str(resources["partition"] or "").split(",")
        limits = (
            each.max_time_seconds
            for each in await cluster.capacity(hidden=True)
            if each.name in names or (each.default and names == [""])
        )
        resources["time"] = format_duration(min([DEFAULT_SECONDS, *filter(None, limits)]))
    return replace(request, resources=resources)
