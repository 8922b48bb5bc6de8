"""Sending a new run to the cluster and its scheduler, or leaving nothing of it there."""

import asyncio
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jobdash.cluster.awaiting import Prerequisites
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import DiskFullError, NameTakenError, RunFolders
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, OutcomeUnknownError
from jobdash.features.project.delivery import STAGE, Delivery
from jobdash.features.project.environments import MissingUvError
from jobdash.features.project.snapshots import SNAPSHOTS, fill_script
from jobdash.features.project.unneeded import delete_unneeded
from jobdash.features.runs.checks import explain_refusal
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.mirror import Mirror, mirror_for
from jobdash.features.runs.one_trip import in_one_trip
from jobdash.features.runs.submit import submit_batches
from jobdash.features.runs.uploads import Entries, ask_if_large
from jobdash.model.actions import Action
from jobdash.remote import archive
from jobdash.schedulers.submission import RefusedError, Submission
from jobdash.transport.nfs import refresh_script
from jobdash.transport.shell_file import command

_FEW_FILES = 5000
"""The most files that may be copied on the cluster within the time limit of a submit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Shipment:
    """Everything that a new run sends to the cluster and its scheduler."""

    run: StoredRun
    files: Mapping[str, bytes | None]
    """The contents of the run's folder, by path, with None for a subfolder."""
    submissions: Sequence[Submission]
    uploads: Mapping[str, Entries] = field(default_factory=dict)
    code: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    """Local files for the run's `_code` folder, as in `Program.mirrored`."""
    delivery: Delivery | None = None
    """What the cluster lacks of the run's project."""
    script: str = ":"
    """Shell code that completes the new folder, such as with copies from an earlier run."""
    notes: Sequence[str] = ()
    after: Prerequisites | None = None
    """What the run waits for. It is looked up after the upload, as it may end meanwhile."""


async def ship(context: ClusterContext, shipment: Shipment, listener: Listener) -> None:
    """Upload and submit a new run.

    On failure the run is removed again, unless it is unknown whether the scheduler got the jobs.
    """
    run, delivery = shipment.run, shipment.delivery
    uploads = mirror_for(context.shell, run, shipment.uploads)

    def send_notes() -> None:
        for note in filter(None, (*shipment.notes, uploads.describe_kept())):
            listener.on_note(note)

    submitting = False
    try:
        at_once = None
        if context.scheduler.submitter.submits_by_script and _is_quick(shipment):
            at_once = await in_one_trip(context, run, *_folder_of(shipment), shipment.submissions)
        if at_once:
            submitting = True
            await at_once()
            if delivery:
                listener.on_stage(delivery.describe())
                await build_environment(context, delivery, listener)
        else:
            await _upload(context, shipment, uploads, listener)
            submissions = shipment.submissions
            if shipment.after:
                submissions = await shipment.after.added_to(submissions)
            submitting = True
            await submit_batches(context, run, submissions)
    except NameTakenError:
        raise
    except (JobdashError, asyncio.CancelledError) as error:
        if submitting and isinstance(error, OutcomeUnknownError | asyncio.CancelledError):
            send_notes()
            if isinstance(error, asyncio.CancelledError):
                listener.on_note(
                    f"{context.name}:{run.name} may have been submitted: see `jobdash runs`."
                )
            raise
        if isinstance(error, asyncio.CancelledError):
            listener.on_note("No job was submitted. Removing what was sent.")
        try:
            await _take_back(context, shipment, uploads, error)
        except JobdashError:
            send_notes()
        if isinstance(error, OutcomeUnknownError):
            raise OutcomeUnknownError(
                f"The upload to {context.name} was cut off, and no job was sent. Submit again."
            ) from None
        if isinstance(error, RefusedError):
            raise await explain_refusal(context, shipment.submissions, error) from None
        raise
    send_notes()
    await uploads.finish()
    if delivery:
        delivery.remember(context)


async def build_environment(
    context: ClusterContext, delivery: Delivery, listener: Listener
) -> None:
    """Build a project's environment if the cluster lacks it. Ask before installing uv there."""
    try:
        said = await delivery.build(context, listener.on_build, may_install=False)
    except MissingUvError as question:
        listener.ask(question)
        said = await delivery.build(context, listener.on_build, may_install=True)
    if said:
        listener.on_stage(said)


def _is_quick(shipment: Shipment) -> bool:
    """Tell whether the run is ready soon after its folder is made, within a submit's time limit."""
    delivery = shipment.delivery
    if shipment.uploads or shipment.code or shipment.script != ":":
        return False
    return not delivery or (not delivery.needs_build and delivery.contents.file_count <= _FEW_FILES)


def _folder_of(shipment: Shipment) -> tuple[dict[str, archive.Content], str]:
    """Return what to unpack in the new run's folder, and the shell code to run there next."""
    run, delivery = shipment.run, shipment.delivery
    steps = [delivery.script(f"{run.path}/{STAGE}")] if delivery else []
    if run.manifest.project:
        steps.append(fill_script(run))
    steps += [f"({shipment.script}\n)", command("rm", "-rf", STAGE)]
    script = (SNAPSHOTS.text if run.manifest.project else "") + " && ".join(steps)
    files = {**(delivery.members(STAGE) if delivery else {})}
    if run.manifest.workdir and shipment.uploads:
        files |= refresh_file(run, (name for root in shipment.uploads.values() for name in root))
    return {**files, **shipment.files}, script


def refresh_file(run: StoredRun, names: Iterable[str]) -> dict[str, bytes]:
    """Return the file that has each job open the folders of these paths in its work folder.

    Where earlier jobs have worked, a node on NFS would otherwise read the files it has cached.
    """
    folders = {posixpath.dirname(f"{run.top_folder}/{name}") for name in names}
    return {"_code/refresh.sh": refresh_script(sorted(folders)).encode(errors="surrogateescape")}


async def _upload(
    context: ClusterContext, shipment: Shipment, uploads: Mirror, listener: Listener
) -> None:
    """Make the run's folder, send the files that the cluster lacks, and build the environment."""
    run, delivery = shipment.run, shipment.delivery
    code = Mirror(context.shell, run, shipment.code, "_code")
    mirrors = [each for each in (code, uploads) if each.entries]
    earlier = 0

    def report(sent: int, total: int) -> None:
        listener.on_upload(earlier + sent, earlier + total)

    if delivery:
        ask_if_large(delivery.sizes, listener.ask)
    files, script = _folder_of(shipment)
    await RunFolders(context).create(
        run, files, report if delivery or not mirrors else None, script
    )
    if delivery:
        earlier = sum(delivery.sizes.values())
        listener.on_stage(delivery.describe())
    for each in mirrors:
        await each.compare()
    ask_if_large(uploads.sizes_to_send, listener.ask)
    for each in mirrors:
        await each.send(report)
        earlier += sum(each.sizes_to_send.values())
    if delivery:
        await build_environment(context, delivery, listener)


async def _take_back(
    context: ClusterContext, shipment: Shipment, uploads: Mirror, error: BaseException
) -> None:
    """Undo a failed submit: cancel any accepted jobs, undo the upload, delete the run's folder.

    Whole snapshots stay for the next try, unless they have filled the disk.
    """
    if isinstance(error, RefusedError) and error.batches:
        jobs = await context.scheduler.queue.lookup(error.batches)
        await context.scheduler.control.act(Action.CANCEL, [job for job in jobs if job.active])
    folders = RunFolders(context)
    found = await folders.find(shipment.run.name)
    if found and found.manifest == shipment.run.manifest:
        await uploads.undo()
        await folders.delete([shipment.run])
    if isinstance(error, DiskFullError) and shipment.delivery:
        new = [each.path for each in shipment.delivery.transfers if each.base != each.path]
        with suppress(JobdashError):
            await delete_unneeded(context, new)
