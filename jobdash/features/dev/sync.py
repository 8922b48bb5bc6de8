"""Bringing a dev run's copy of the project up to this machine's files.

A file that was changed on the cluster is never replaced or deleted, whatever was done to it here.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import UPLOADS_LIST, UPLOADS_MARK, RunFolders, write_error
from jobdash.cluster.run_folders.manifest import Manifest, StoredRun
from jobdash.errors import JobdashError
from jobdash.features.dev.session import DevWork
from jobdash.features.project.contents import Contents
from jobdash.features.project.delivery import STAGE, Delivery, folders_to_list, plan_delivery
from jobdash.features.project.files import compare
from jobdash.features.project.snapshots import link_script, nul_list, read_index
from jobdash.features.restart.replace_files import STAGING
from jobdash.features.runs.job_script import files_from_manifest, launch_for
from jobdash.features.runs.known_sources import remember_sources
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.local_work import LocalWork, config_for, gather
from jobdash.features.runs.request import Request
from jobdash.features.runs.shipment import build_environment, refresh_file
from jobdash.features.runs.uploads import ask_if_large
from jobdash.model.text import list_some, plural
from jobdash.remote import archive
from jobdash.transport.shell_file import ShellFile, command

_SCRIPT = ShellFile(__file__, "sync.sh", uses=[STAGING])
_TIMEOUT = 3600


async def send_edits(
    context: ClusterContext,
    run: StoredRun,
    request: Request,
    contents: Contents,
    listener: Listener,
    *,
    restore: bool,
) -> StoredRun:
    """Send what has changed here since the last time, and return the run as it then is.

    `restore` also sends the files that are gone from the cluster, where old ones may be purged.
    """
    old, folders = run.manifest, RunFolders(context)
    config = config_for(context.config, contents)
    program = DevWork().program(config)
    local = await asyncio.to_thread(gather, context, request, program, None, contents)
    copy = contents.as_stored(await folders.remote_dir())
    launch = launch_for(local.program, request, config, (), local, copy)
    remember_sources(replace(old, project=copy))
    index = contents.files.index
    missing = await _missing(context, run, [*index, *copy.shared]) if restore else []
    if (copy, launch) == (old.project, old.launch) and not (old.changed_there or missing):
        return run
    assert old.project
    (_, listings), sent = await asyncio.gather(
        folders.survey(None, folders_to_list(copy)), read_index(context.shell, old.project.snapshot)
    )
    delivery = await plan_delivery(context, contents, copy, listings)
    ask_if_large(delivery.sizes, listener.ask)
    changed, removed = compare(sent, index)
    copies = sorted(index.keys() & {*changed, *old.changed_there, *missing})
    relink = copy.shared != old.project.shared or not copy.shared.keys().isdisjoint(missing)
    manifest = replace(
        old,
        code=local.code,
        local=local.record,
        project=copy,
        launch=launch,
        # Until the outcome is known, the next call has to look at them all again.
        changed_there=tuple(copies),
    )
    new = replace(run, manifest=manifest)
    stage = f"{run.path}/{STAGE}-{secrets.token_hex(4)}"
    try:
        await _stage(context, new, stage, local, delivery, removed, listener)
        kept = await _merge(context, old, new, stage, removed, relink=relink)
    except BaseException:
        with suppress(JobdashError):
            await context.shell.run(_SCRIPT.call("discard_stage", stage), changes=True)
        raise
    manifest = replace(manifest, changed_there=tuple(name for name in copies if name in kept))
    if manifest != new.manifest:
        await context.shell.write_file(f"{run.path}/manifest.json", manifest.to_json() + "\n")
    updated = {*changed, *old.changed_there} & index.keys()
    done = {"Updated": updated, "Deleted": set(removed), "Restored": set(missing) - updated}
    for verb, names in done.items():
        if names := names.difference(kept):
            listener.on_stage(f"{verb} {plural(len(names), 'file')}: {list_some(sorted(names))}.")
    _warn(f"{context.name}:{run.name}", old, manifest, kept, listener)
    return replace(run, manifest=manifest)


async def _missing(context: ClusterContext, run: StoredRun, names: list[str]) -> list[str]:
    """Return those of the project's names that the run's work folder lacks."""
    script = _SCRIPT.call("list_missing", run.top_folder, *(f"./{name}" for name in names))
    done = await context.shell.run(script, timeout=_TIMEOUT, reads=[run.top_folder])
    return _names_in(done.stdout)


def _names_in(output: bytes) -> list[str]:
    names = output.decode(errors="surrogateescape").split("\0")
    return [name.removeprefix("./") for name in names if name]


async def _stage(
    context: ClusterContext,
    run: StoredRun,
    stage: str,
    local: LocalWork,
    delivery: Delivery,
    removed: list[str],
    listener: Listener,
) -> None:
    """Make the new snapshot and environment, and put the files to copy in the staging folder."""
    copies = run.manifest.changed_there
    files: dict[str, archive.Content] = {
        **delivery.members("snapshots"),
        **{f"_code/{name}": content for name, content in local.program.files.items()},
        "copies": nul_list(copies),
        **refresh_file(run, [*copies, *removed]),
        **files_from_manifest(run),
    }
    steps = [
        command("unpack_stage", stage),
        delivery.script(f"{stage}/snapshots"),
        command("extract", delivery.stored.snapshot),
    ]
    script = _SCRIPT.text + " && ".join(steps)
    done = await archive.send(context.shell, script, files, listener.on_upload)
    if not done.ok:
        raise write_error(f"send the edited files to {run.path}", done)
    delivery.remember(context)
    if delivery.needs_build:
        await build_environment(context, delivery, listener)


async def _merge(
    context: ClusterContext,
    old: Manifest,
    run: StoredRun,
    stage: str,
    removed: list[str],
    *,
    relink: bool,
) -> list[str]:
    """Move the staged files into the work folder. Return the names that were left as they are."""
    before, now, top = old.project, run.manifest.project, run.top_folder
    assert before and now
    copies = run.manifest.changed_there
    steps = [
        command("list_as_sent", stage, UPLOADS_MARK, f"{run.path}/{UPLOADS_LIST}"),
        command("mkdir", "-p", top),
        command("cd", top),
        *(
            command("unlink_shared", f"./{name}", f"{snapshot}/files/{name}")
            for name, snapshot in before.shared.items()
            if name not in now.shared
        ),
        command("remove_untouched", before.snapshot, *(f"./{name}" for name in removed)),
        command("replace_untouched", before.snapshot, stage, *(f"./{name}" for name in copies)),
        link_script(run) if relink else command("mkdir", "-p", run.workdir),
        command("update_code", stage, run.path),
        command("discard_stage", stage),
    ]
    done = await context.shell.run(
        _SCRIPT.text + " && ".join(steps),
        changes=True,
        timeout=_TIMEOUT,
        reads=[f"{top}/{name}" for name in (*copies, *removed)],
    )
    if not done.ok:
        raise write_error(f"put the edited files into {top}", done)
    return _names_in(done.stdout)


def _warn(ref: str, old: Manifest, new: Manifest, kept: list[str], listener: Listener) -> None:
    """Tell the user what did not follow their edits."""
    assert old.project and old.launch and new.project and new.launch
    if (old.project.environment, old.launch.setup) != (new.project.environment, new.launch.setup):
        listener.on_note(
            "The environment has changed. A shell or a Jupyter that runs already keeps the old one."
        )
    if new.changed_there:
        listener.on_note(
            f"Changed both here and on the cluster, where it stays as it is: "
            f"{list_some(new.changed_there)}. `jobdash fetch {ref}` brings that version. To use "
            "yours, delete the file there, and rejoin."
        )
    if undeleted := sorted(set(kept).difference(new.changed_there)):
        listener.on_note(f"Deleted here, but changed there and so kept: {list_some(undeleted)}.")
