"""Finding how a run's files on this machine have changed since they were sent. Nothing is sent."""

import asyncio
import os
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import CodeKind, LocalFiles, Manifest, StoredRun, WorkKind
from jobdash.cluster.run_folders.status import is_dag
from jobdash.config.models import ClusterConfig
from jobdash.errors import JobdashError, UsageError
from jobdash.features.matlab.session_calls import SentCalls
from jobdash.features.matlab.values import read_settings
from jobdash.features.matlab.work import CallSettings, MatlabFile, MatlabScript
from jobdash.features.project.contents import Contents
from jobdash.features.project.delivery import Delivery, folders_to_list, plan_delivery
from jobdash.features.project.files import Index, compare
from jobdash.features.project.snapshots import read_index
from jobdash.features.runs.hidden_code import check_not_hidden
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.job_script import launch_for
from jobdash.features.runs.known_sources import are_sources_known
from jobdash.features.runs.local_work import LocalWork, config_for, gather, read_project
from jobdash.features.runs.other_folder import config_inside
from jobdash.features.runs.request import Request
from jobdash.features.runs.submit import RequestedResources
from jobdash.features.runs.work.command_line import ClusterScript, Command, ScriptWork
from jobdash.features.runs.work.program import Program, Work
from jobdash.features.runs.work.python import PythonFile
from jobdash.model.request import resources_for, to_resources
from jobdash.model.resources import Resources
from jobdash.model.text import list_some

_NO_INPUTS = Inputs((), "the run")
_FROM_SESSION = "Its function came from a session, and cannot be read again. Submit it again there."


@dataclass(frozen=True, slots=True)
class _SentFunction:
    """A Python session's function, which stays as it was sent, while its project may change."""

    file: str | None

    def program(self, config: ClusterConfig) -> Program:
        return Program(kind=WorkKind.PYTHON, title="", about="", task="", source_file=self.file)


@dataclass(frozen=True, slots=True, kw_only=True)
class Edits:
    """A run's files as they are now, and how they differ from those that were sent."""

    old: Manifest
    manifest: Manifest
    """What the run's manifest becomes with these files."""
    local: LocalWork
    code_files: Mapping[str, bytes]
    """The new contents of the run's `_code` folder, by path."""
    delivery: Delivery | None
    old_index: Index
    """The project's files as they were sent."""
    names: Sequence[str]
    """What has changed, for the user. It is empty if nothing has."""
    resources: Mapping[str, str | None]
    """The resources that the project's settings or the script now give otherwise, by name."""
    obstacle: str | None
    """Why these files cannot be sent, if they cannot."""
    doubt: str | None
    """Why these may not be the files that the user means to send."""

    @property
    def keeps_code(self) -> bool:
        """Whether the run keeps its pickled function, so that `code_files` only add to `_code`."""
        return self.local.record.kind is CodeKind.SESSION

    @property
    def new_options(self) -> tuple[str, ...]:
        """The options that the user has added to the script's directives."""
        before, now = (each.own.options if each.own else () for each in (self.old, self.manifest))
        return tuple(option for option in now if option not in before)

    def describe(self) -> str:
        return list_some(self.names, most=4)

    def caveats(self) -> list[str]:
        """Return sentences that say what running the edited files involves."""
        at = f", at {self.manifest.code}" if self.manifest.code else ""
        changes = f"Changed: {self.describe()}" if self.names else "They have not changed"
        sentences = [f"It gets your files as they are now{at}. {changes}."]
        if self.keeps_code:
            sentences.append("What the Python session itself defined stays as it was sent.")
        if self.local.record.kind is CodeKind.MATLAB_SESSION:
            sentences.append(
                "Its inputs, variables and anonymous functions stay as they were sent."
            )
        if self.delivery and self.delivery.needs_build and self.delivery.contents.environment:
            source = self.delivery.contents.environment_source
            sentences.append(f"Its environment is built anew from {source}.")
        for name, text in self.resources.items():
            label = resources_for("submit")[name].label
            sentences.append(f"It asks for {label} {text or 'as its script or the site says'}.")
        return [*sentences, *self.local.warnings]

    def applied_to(self, request: RequestedResources) -> RequestedResources:
        """Return the request with the resources that the edits change."""
        first, now = (overridden(each, self.resources) for each in (request.first, request.now))
        return RequestedResources(first, now)


def overridden(resources: Resources, texts: Mapping[str, str | None]) -> Resources:
    """Return the resources with some set from their text, by name, or unset where that is None."""
    known = resources_for("submit")
    new = to_resources({name: known[name].parse(text) for name, text in texts.items() if text})
    fields = [known[name].field for name in texts]
    if "gpus" in fields:
        fields.append("gpu_model")
    return replace(resources, **{name: getattr(new, name) for name in fields})


async def find_edits(context: ClusterContext, run: StoredRun) -> Edits | None:
    """Read a run's files again. Raise JobdashError, saying why, if they cannot be sent again.

    Return None if the jobs use the user's files where they lie, and so always get the edits.
    """
    old = run.manifest
    before = old.local
    if not (before and old.launch):
        raise UsageError("An earlier jobdash submitted it, and noted no files. Submit it again.")
    if old.is_session_only:
        raise UsageError(_FROM_SESSION)
    if old.is_dev:
        raise UsageError("`jobdash dev` sends its edits, and spares the files changed there.")
    other_name = posixpath.basename(old.launch.other_run)
    if not old.has_local_files:
        if other_name:
            raise UsageError(
                f"It runs the code that was sent for {other_name}. For an edited file, submit it "
                f"anew with --in {other_name} --upload FILE."
            )
        if old.workdir and not context.config.host:
            return None
        raise UsageError("It was sent no files. `jobdash run` sends a project's.")
    if is_dag(run) and not old.uploads:
        return None
    _require_here(old, before)
    call = await read_settings(context, run) if old.launch.is_matlab else None
    calls = None
    if call and before.kind is CodeKind.MATLAB_SESSION:
        calls = await SentCalls.read(context, run, call)
        # Trust rests on the file that was read, whatever the manifest says of it.
        before = replace(before, code_digest=calls.digest)
    request = Request(
        work=calls or _work(old, before, call),
        resources=dict.fromkeys(before.flags, "given"),
        folder=Path(before.folder),
        project=bool(old.project),
        upload=list(map(Path, before.uploads)),
        exclude=before.exclude,
        path=before.path,
        workdir=old.workdir if is_dag(run) else None,
    )
    contents = await read_project(request, context.config, ask=lambda question: None)
    config = config_for(context.config, contents)
    if other_name:
        config = config_inside(await RunFolders(context).find(other_name), config)
    if isinstance(request.work, ClusterScript):
        program = await request.work.program_from(context.shell, config)
    else:
        program = request.work.program(config)
    own = old.own
    if program.own_file and not is_dag(run):
        own = context.scheduler.submitter.adopt(program.about, old.options)
    local = await asyncio.to_thread(gather, context, request, program, own, contents)
    await check_not_hidden(context.shell, run, local)
    delivery, sent, names = None, Index(), list[str]()
    if contents:
        delivery, sent, names = await _compare_project(context, old, contents)
    obstacle = None
    if before.kind is CodeKind.SESSION:
        local = replace(local, record=replace(local.record, module_paths=before.module_paths))
        if before.file and local.record.code_digest != before.code_digest:
            obstacle = f"{Path(before.file).name} has changed. {_FROM_SESSION}"
    now, doubt = local.record, None
    if calls:
        changed, doubt = calls.compare(program)
        names += (name for name in changed if name not in map(posixpath.basename, names))
    if not are_sources_known(replace(old, local=before)):
        unknown = f"This machine did not submit it, and would send {_paths_to_send(local)}."
        doubt = f"{unknown} {doubt}" if doubt else unknown
    if now.code_digest != before.code_digest and before.file and not names:
        names.append(f"{Path(before.file).name} or the code that it uses")
    if now.uploads_digest != before.uploads_digest:
        names.append(f"the uploads ({list_some(local.upload_names or old.uploads)})")
    project = delivery.stored if delivery else None
    launcher = () if program.launches_itself else old.launch.launcher
    fresh = launch_for(local.program, request, config, launcher, local, project)
    launch = old.launch
    if before.kind not in (CodeKind.NONE, CodeKind.SESSION):
        launch = replace(launch, task=fresh.task, launcher=fresh.launcher)
    if program.collects:
        launch = replace(launch, collect=fresh.collect)
    if project:
        launch = replace(launch, setup=fresh.setup, activation=fresh.activation)
    code_files = dict(local.program.files)
    if call:
        code_files["call.json"] = _same_call(call, code_files["call.json"])
    resources = {
        name: now.defaults.get(name)
        for name in resources_for("submit")
        if now.defaults.get(name) != before.defaults.get(name)
    }
    if not names and (resources or launch.setup != old.launch.setup):
        names.append("the settings")
    last_submit = max((record.number for record in run.submits), default=0)
    return Edits(
        old=old,
        manifest=replace(
            old,
            about=program.about if program.own_file else old.about,
            own=own,
            uploads=local.upload_names,
            code=local.code,
            earlier_code=(*old.earlier_code, (last_submit, old.code)),
            edited_resources=old.edited_resources | resources,
            local=now,
            project=project,
            launch=launch,
        ),
        local=local,
        code_files=code_files,
        delivery=delivery,
        old_index=sent,
        names=names,
        obstacle=obstacle,
        doubt=doubt,
        resources=resources,
    )


def _paths_to_send(local: LocalWork) -> str:
    """List the local paths that a run's files are taken from."""
    root = str(local.contents.project.root) if local.contents else None
    code = (
        str(file.parent) for files in local.program.mirrored.values() for file in files.values()
    )
    paths = (root, local.record.file, *code, *local.record.uploads)
    return ", ".join(dict.fromkeys(filter(None, paths))) or "its MATLAB code"


def _require_here(manifest: Manifest, before: LocalFiles) -> None:
    paths = [before.file] if before.file and before.kind is not CodeKind.CLUSTER_SCRIPT else []
    if manifest.project:
        paths.append(before.folder)
    paths += (os.path.join(before.folder, os.path.expanduser(each)) for each in before.uploads)
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise UsageError(
            f"Its files are not on this machine: there is no {missing[0]}. "
            "If that was renamed, or is on another machine, submit it anew."
        )


def _work(
    manifest: Manifest, before: LocalFiles, call: CallSettings | None
) -> Work | ClusterScript:
    """Return the run's work without its inputs and arguments, which stay as they were sent."""
    file = before.file or ""
    if call and manifest.kind is WorkKind.JOB:
        return MatlabScript(Path(file), call.arguments)
    if call:
        return MatlabFile(Path(file), _NO_INPUTS, call.outputs, call.licences)
    match before.kind:
        case CodeKind.SESSION:
            return _SentFunction(before.file)
        case CodeKind.SCRIPT:
            return ScriptWork(Path(file))
        case CodeKind.CLUSTER_SCRIPT:
            return ClusterScript(file)
        case CodeKind.PYTHON:
            return PythonFile(f"{file}:{manifest.about.rpartition(':')[2]}", _NO_INPUTS)
    return Command(manifest.command or shlex.split(manifest.about))


def _same_call(old: CallSettings, new_file: bytes) -> bytes:
    """Return MATLAB's call.json for edited code. The random seed and all else stay."""
    new = CallSettings.model_validate_json(new_file)
    return (
        old.model_copy(update={"name": new.name, "folders": new.folders}).model_dump_json().encode()
    )


async def _compare_project(
    context: ClusterContext, manifest: Manifest, contents: Contents
) -> tuple[Delivery, Index, list[str]]:
    """Return (what the cluster lacks, the files as they were sent, the names of what changed)."""
    old, folders = manifest.project, RunFolders(context)
    assert old
    new = contents.as_stored(await folders.remote_dir())
    sent = contents.files.index
    if new.snapshot != old.snapshot:
        sent = await read_index(context.shell, old.snapshot)
        if not sent and old.top_level:
            raise JobdashError(f"{old.snapshot} is gone or damaged. Use `jobdash run` again.")
    is_unrelated = sent and all(sent.keys().isdisjoint(each.index) for each in contents.file_sets)
    if new.root != old.root or is_unrelated:
        raise UsageError(
            f"Its files are not on this machine: {old.root} is no longer that project. "
            "Use the machine that submitted it, or submit it again from here."
        )
    changed, removed = compare(sent, contents.files.index)
    shared = [k for k in {**old.shared, **new.shared} if old.shared.get(k) != new.shared.get(k)]
    names = [*(f"{name} (removed)" for name in removed), *changed, *shared]
    _, listings = await folders.survey(None, folders_to_list(new))
    return await plan_delivery(context, contents, new, listings), sent, names
