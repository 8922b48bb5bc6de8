"""Rerunning a run: a new run, made from the old one's manifest, inputs and files."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from jobdash.cluster.awaiting import Prerequisites
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders import format_1, labels
from jobdash.cluster.run_folders.folders import (
    UPLOADS_LIST,
    UPLOADS_MARK,
    RunFolders,
    read_uploads,
    with_free_name,
)
from jobdash.cluster.run_folders.manifest import Manifest, StoredRun, WorkKind
from jobdash.cluster.run_folders.status import slots_of
from jobdash.errors import UsageError
from jobdash.features.matlab.code import Source
from jobdash.features.matlab.values import read_settings
from jobdash.features.matlab.work import CallSettings
from jobdash.features.project.delivery import STAGE
from jobdash.features.project.files import is_within
from jobdash.features.project.snapshots import nul_list
from jobdash.features.restart.edits import Edits
from jobdash.features.restart.kept_files import name_stem
from jobdash.features.restart.replace_files import OLD_CODE
from jobdash.features.runs.job_script import SUBFOLDERS, exports, files_from_manifest
from jobdash.features.runs.known_sources import remember_sources
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.shipment import Shipment, ship
from jobdash.features.runs.submit import RequestedResources, collect_job, plan_resubmission
from jobdash.features.runs.work.typed_paths import argument_for_cluster
from jobdash.model.actions import Outcome, Result
from jobdash.model.job import Job
from jobdash.model.tag import Tag
from jobdash.remote.file_stats import FILE_STATS
from jobdash.schedulers.restart import Amendment, RestartStep
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

JobsByRequest = Mapping[RequestedResources, Sequence[Job]]

_SCRIPT = ShellFile(__file__, "rerun.sh", uses=[FILE_STATS, OLD_CODE])


def slots_in(jobs: Sequence[Job]) -> list[int]:
    return sorted({slot for job in jobs for slot in slots_of(job)})


def every_slot(manifest: Manifest) -> Sequence[int]:
    """Return the indices of a run's jobs, without that of a separate `--collect` job."""
    return manifest.only or (manifest.own and manifest.own.indices) or range(manifest.slots)


async def plan_copy(
    context: ClusterContext,
    old: StoredRun,
    requests: JobsByRequest,
    amendment: Amendment,
    edits: Edits | None,
    listener: Listener,
    after: Prerequisites | None = None,
) -> RestartStep:
    """Plan a new run like these jobs of an old one, with its files or with `edits`."""
    jobs = tuple(job for alike in requests.values() for job in alike)
    try:
        manifest = edits.manifest if edits else await format_1.current_manifest(context.shell, old)
        if not manifest:
            raise UsageError(f"{old.path}/job.sh is gone or damaged. Submit it anew.")
        call = None
        if manifest.launch and manifest.launch.is_matlab and manifest.kind is WorkKind.JOB:
            call = await read_settings(context, old)
            manifest = replace(manifest, command=(manifest.command[0], *call.arguments))
        if amendment.arguments is not None:
            manifest = _with_arguments(manifest, amendment.arguments)
        manifest = _with_slots(manifest, slots_in(jobs))
    except UsageError as error:
        return RestartStep.refused(jobs, str(error))
    assert manifest.launch
    arguments = manifest.command[manifest.launch.fixed_words :]
    code = dict(edits.code_files) if edits else {}
    if call:
        call = CallSettings.model_validate_json(code["call.json"]) if edits else call
        code["call.json"] = (
            call.model_copy(update={"arguments": arguments}).model_dump_json().encode()
        )
    if manifest.workdir:
        caveat = "It has logs of its own, but works in the folder that the old run was given."
    elif manifest.uploads and not edits:
        caveat = "It gets a folder of its own, with the uploads as they now are in the old one."
    else:
        caveat = "It gets a folder of its own, without what the old run wrote."
    if edits:
        requests = {edits.applied_to(each): alike for each, alike in requests.items()}
    return RestartStep(
        jobs=jobs,
        method="submit a new run",
        action=partial(_submit, context, old, manifest, code, requests, edits, listener, after),
        amendment=amendment,
        caveats=(caveat, *(edits.caveats() if edits else ())),
        overwrites_logs=False,
        own_folder=not manifest.workdir,
        command=shlex.join(manifest.command),
        arguments=arguments if manifest.kind is WorkKind.JOB else (),
    )


def _with_arguments(manifest: Manifest, arguments: Sequence[str]) -> Manifest:
    """Return the manifest with other arguments for its program."""
    launch = manifest.launch
    assert launch
    if manifest.kind is not WorkKind.JOB:
        raise UsageError("A map or a sweep takes its arguments from its inputs. Submit it anew.")
    if launch.is_matlab and arguments and not Source(manifest.about).is_function:
        raise UsageError("It is a script, and MATLAB gives a script no arguments. Use --env.")
    fixed = list(manifest.command[: launch.fixed_words])
    target = fixed[1:]  # What an interpreter runs, such as `-m mlp.train`.
    task, words = launch.task, list(map(argument_for_cluster, arguments))
    if target and words[: len(target)] == target:  # The user has typed `-m mlp.train` again.
        del words[: len(target)]
    elif target[-2:-1] == words[:1] == ["-c"] and words[1:]:  # Other code for `sh -c`.
        fixed[-1], words = words[1], words[2:]
        task = task.removesuffix(shlex.quote(target[-1])) + shlex.quote(fixed[-1])
    shown = shlex.join([*fixed, *words])
    if manifest.about == shlex.join(manifest.command):
        manifest = replace(manifest, about=shown, summary=shown[:200])
    text = "" if launch.is_matlab else shlex.join(words)
    launch = replace(launch, task=task, arguments=text)
    return replace(manifest, command=(*fixed, *words), launch=launch)


def _with_slots(manifest: Manifest, slots: Sequence[int]) -> Manifest:
    """Return the manifest of a run of only these jobs, which then has nothing to collect."""
    if set(slots).issuperset(every_slot(manifest)):
        return manifest
    if not (only := tuple(slot for slot in slots if slot in every_slot(manifest))):
        raise UsageError("It only collects the run's values. Name the run, or one of its tasks.")
    return replace(manifest, only=only, collects=False, finale=False)


async def _submit(
    context: ClusterContext,
    old: StoredRun,
    manifest: Manifest,
    code: Mapping[str, bytes],
    requests: JobsByRequest,
    edits: Edits | None,
    listener: Listener,
    after: Prerequisites | None,
    step: RestartStep,
    _shell: Shell,
    _tag: Tag,
) -> list[Outcome]:
    """Make the new run's folder under the next free name, and submit its jobs."""
    folders = RunFolders(context)
    stem = manifest.stem or name_stem(old.name, numbered=False)[:70]
    copied = [] if edits or manifest.workdir else await _uploaded_files(context.shell, old)

    async def submit() -> str:
        # An old run with a name of the user's own counts as the first of its kind.
        name, _ = await folders.survey(stem, at_least=1 if manifest.stem else 2)
        own = manifest.own and replace(manifest.own, logs=())
        new = replace(
            manifest,
            name=name,
            stem=stem,
            created=int(context.shell.now()),
            own=own,
            earlier_code=(),
            edited_resources={},
        )
        run = StoredRun(await folders.path_of(name), new)
        change = step.amendment.resources
        amended = {each.amended(change, run): jobs for each, jobs in requests.items()}
        submissions = await plan_resubmission(
            context,
            run,
            amended,
            new.tag(),
            anew=True,
            new_options=edits.new_options if edits else (),
        )
        if new.finale:
            submissions.append(collect_job(run))
        calls = [command("copy_inputs", old.path, labels.FILE, new.created)]
        if edits and not edits.keeps_code:
            calls += [
                command("copy_variables", old.path, "_code"),
                command("copy_shared", old.path),
            ]
        else:
            calls.append(command("copy_code", old.path))
        calls.append(command("append_exports", exports(step.amendment.env)))
        if copied:
            listing = f"{run.path}/{UPLOADS_LIST}"
            names = f"{run.path}/{STAGE}/uploads"
            roots = (f"./{each}" for each in manifest.uploads)
            calls.append(
                command("copy_uploads", old.top_folder, names, UPLOADS_MARK, listing, *roots)
            )
        shipment = Shipment(
            run=run,
            files={
                **dict.fromkeys(SUBFOLDERS),
                f"{STAGE}/uploads": nul_list(copied),
                **{f"_code/{path}": content for path, content in code.items()},
                **files_from_manifest(run),
            },
            submissions=submissions,
            script=_SCRIPT.text + " && ".join(calls),
            after=after if new.after else None,
        )
        if edits:
            remember_sources(new)
            local = edits.local
            shipment = replace(
                shipment,
                uploads=local.uploads,
                code=local.program.mirrored,
                delivery=edits.delivery,
            )
        await ship(context, shipment, listener)
        return name

    name = await with_free_name(submit)
    return [Outcome(job, Result.DONE, new_id=name) for job in step.jobs]


async def _uploaded_files(shell: Shell, run: StoredRun) -> list[str]:
    """Return the run's uploads file by file, so that what its jobs wrote among them stays behind.

    For a run that has no record of those files, return the uploaded folders whole.
    """
    roots = run.manifest.uploads
    if not roots:
        return []
    names = {
        each.path.removeprefix(f"{run.top_folder}/") for each in await read_uploads(shell, run)
    }
    return sorted(n for n in names if is_within(n, roots)) or list(roots)
