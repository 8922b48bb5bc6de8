"""Putting edited files into a run's folder for a restart, and keeping all that its jobs wrote.

A file that a job has changed is replaced only if the user has edited it too, and is then kept in
a backup. A file that a job has made is never replaced.
"""

import secrets
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import (
    UPLOADS_LIST,
    UPLOADS_MARK,
    read_uploads,
    write_error,
)
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, UsageError
from jobdash.features.project.delivery import STAGE
from jobdash.features.project.files import folders_above
from jobdash.features.project.left_out import KEPT_FOLDER
from jobdash.features.project.snapshots import SNAPSHOTS, link_script, nul_list, removal_lists
from jobdash.features.restart.edits import Edits
from jobdash.features.runs.job_script import files_from_manifest
from jobdash.features.runs.known_sources import remember_sources
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.local_work import changed_at
from jobdash.features.runs.mirror import WorkdirMirror
from jobdash.features.runs.shipment import build_environment, refresh_file
from jobdash.features.runs.uploads import ask_if_large, new_kept_folder
from jobdash.model.text import list_some
from jobdash.remote import archive
from jobdash.remote.file_stats import Entry, parse_entries
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

OLD_CODE = ShellFile(__file__, "old_code.sh")
STAGING = ShellFile(__file__, "replace_files.sh", uses=[SNAPSHOTS, OLD_CODE])
_HALF_EDITED = "_code/half-edited"
"""A file that exists while a run has only some of its edits. No job starts then."""
_TIMEOUT = 3600


@dataclass(frozen=True, slots=True)
class Replacement:
    """What becomes of each file in a run's work folder. Paths start at the folder's top."""

    copies: list[str]
    """The project's files to put in."""
    uploads: Mapping[str, Path | None]
    """The uploads to send where they differ."""
    untouched: Collection[str]
    """The files that are still as jobdash put them there."""
    deletes: list[str]
    backups: list[str]
    """What is moved to the backup folder."""
    stay: list[str]
    """The files that jobs have made, although the user now has some of the same names."""
    newly_shared: list[str]
    """The folders that make way for a link to a shared folder."""

    def caveats(self) -> list[str]:
        sentences = []
        if self.stay:
            sentences.append(
                f"The job has written {list_some(self.stay)}, which yours will not replace. "
                "`jobdash rerun --edited` starts afresh with yours."
            )
        if self.backups:
            sentences.append(f"The job has changed {list_some(self.backups)}, so a copy is kept.")
        if self.newly_shared:
            sentences.append(
                f"{list_some(self.newly_shared)} is shared now, so whatever the job wrote there "
                f"moves to {KEPT_FOLDER}."
            )
        return sentences


class _WorkFolder:
    """Tells which files in a run's work folder are jobdash's, and which the jobs have written."""

    def __init__(self, run: StoredRun, arrivals: Collection[Entry]) -> None:
        self._top, self._arrivals = f"{run.top_folder}/", arrivals
        self.ever_sent = {each.path.removeprefix(self._top) for each in arrivals}
        self.found: dict[str, Entry] = {}

    async def look_at(self, shell: Shell, names: Iterable[str]) -> None:
        paths = [self._top + name for name in names]
        done = await shell.run(STAGING.call("describe_own", *paths), timeout=600, reads=paths)
        entries = parse_entries(done.stdout)
        self.found = {each.path.removeprefix(self._top): each for each in entries}

    def is_folder(self, name: str) -> bool:
        return name in self.found and stat.S_ISDIR(self.found[name].mode)

    def is_untouched(self, name: str) -> bool:
        return self.found.get(name) in self._arrivals and not self.is_folder(name)

    def is_changed_by_job(self, name: str) -> bool:
        return name in self.found and name in self.ever_sent and not self.is_untouched(name)

    def is_made_by_job(self, name: str) -> bool:
        return name in self.found and name not in self.ever_sent


async def plan_replacement(shell: Shell, run: StoredRun, edits: Edits) -> Replacement:
    """Look at the run's work folder, and decide what the edits do to it. This changes nothing.

    Raise UsageError if the job has put a file or a link where the edits need a folder.
    """
    old, delivery = run.manifest, edits.delivery
    work = _WorkFolder(run, await read_uploads(shell, run) if old.carried else ())
    uploads = {name: path for root in edits.local.uploads.values() for name, path in root.items()}
    index = delivery.contents.files.index if delivery else {}
    mark = f"{run.path}/{_HALF_EDITED}"
    is_half_edited = (await shell.run(command("test", "-f", mark), reads=[mark])).ok
    old_index = {} if is_half_edited else edits.old_index
    changed = [
        name
        for name, entry in index.items()
        if name not in uploads and (old_index.get(name) != entry or name not in work.ever_sent)
    ]
    old_shared = set(old.project.shared if old.project else ())
    new_shared = set(delivery.stored.shared if delivery else ())
    # In a folder of the user's nothing is deleted, and `WorkdirMirror` deals with what is there.
    removed = (
        set() if old.workdir else work.ever_sent - {*index, *uploads, *new_shared & old_shared}
    )
    wanted = [*changed, *filter(uploads.get, uploads)]
    folders = {folder for name in (*wanted, *removed) for folder in folders_above(name)}
    await work.look_at(shell, {*wanted, *removed, *folders, *new_shared})

    # A path below a link or a file is not in the work folder, and must be left alone.
    dead_ends = (
        set() if old.workdir else {f for f in folders if f in work.found and not work.is_folder(f)}
    )
    work.found = {k: v for k, v in work.found.items() if dead_ends.isdisjoint(folders_above(k))}
    deletes = [name for name in (*changed, *removed) if work.is_untouched(name)]
    blocking = dead_ends.difference(deletes)
    if blocked := [name for name in wanted if not blocking.isdisjoint(folders_above(name))]:
        raise UsageError(
            f"The job has made a file or a link where {blocked[0]} needs a folder. "
            "Use `jobdash rerun --edited`."
        )
    # A folder whose files are deleted makes way for a file of its name.
    emptied = {folder for name in deletes for folder in folders_above(name)}
    stay = {n for n in wanted if work.is_made_by_job(n) and n not in emptied and not old.workdir}

    def is_edited(path: Path) -> bool:
        return not old.local or changed_at(path.stat()) > old.local.last_change_ns

    # What the job has changed stays, unless the user has edited it too.
    jobs_own = {
        n
        for n, path in uploads.items()
        if path and work.is_changed_by_job(n) and not is_edited(path)
    }
    return Replacement(
        copies=[name for name in changed if name not in stay],
        uploads={
            name: path
            for name, path in uploads.items()
            if name not in stay and name not in jobs_own
        },
        untouched=set(filter(work.is_untouched, uploads)),
        deletes=deletes,
        backups=[
            n for n in changed if work.is_changed_by_job(n) or (n in emptied and n in work.found)
        ],
        stay=sorted(stay),
        newly_shared=[name for name in new_shared - old_shared if name in work.found],
    )


async def replace_files(
    context: ClusterContext, shell: Shell, run: StoredRun, edits: Edits, listener: Listener
) -> None:
    """Give a run the edited files. No job of it may be waiting or running.

    The files arrive in a staging folder, and the environment is built. Only then does the run
    change, and only through `shell`, which stops two restarts from both acting.
    """
    plan = await plan_replacement(context.shell, run, edits)
    new, delivery = StoredRun(run.path, edits.manifest), edits.delivery
    part = f"{STAGE}-{secrets.token_hex(4)}"
    stage = f"{run.path}/{part}"
    mirrored = {k: v for root in edits.local.program.mirrored.values() for k, v in root.items()}
    index = delivery.contents.files.index if delivery else {}
    files: dict[str, archive.Content] = {
        **(delivery.members("snapshots") if delivery else {}),
        **{f"_code/{name}": path for name, path in mirrored.items()},
        **{f"_code/{name}": content for name, content in edits.code_files.items()},
        **removal_lists(".", plan.deletes, plan.deletes),
        "copies": nul_list(plan.copies),
        "backups": nul_list([*plan.backups, *plan.newly_shared]),
        "caches": nul_list(_python_caches([*plan.copies, *plan.deletes, *plan.uploads])),
        **refresh_file(new, [*index, *plan.uploads, *plan.deletes]),
        **files_from_manifest(new),
    }
    steps = [command("unpack_stage", stage)]
    steps.append(command("copy_code" if edits.keeps_code else "copy_shared", run.path))
    if delivery:
        ask_if_large(delivery.sizes, listener.ask)
        steps += [
            delivery.script(f"{stage}/snapshots"),
            command("extract", delivery.stored.snapshot),
        ]
    uploads = WorkdirMirror(
        shell, new, {name: {name: v} for name, v in plan.uploads.items()}, plan.untouched
    )
    try:
        script = STAGING.text + " && ".join(steps)
        done = await archive.send(context.shell, script, files, listener.on_upload)
        if not done.ok:
            raise write_error(f"send the edited files to {run.path}", done)
        if delivery:
            delivery.remember(context)
            listener.on_stage(delivery.describe())
            await build_environment(context, delivery, listener)
        if plan.uploads:
            await uploads.compare()
            ask_if_large(uploads.sizes_to_send, listener.ask)
        remember_sources(edits.manifest)
        await shell.write_file(f"{run.path}/{_HALF_EDITED}", "")
        if plan.uploads:
            await uploads.send(listener.on_upload)
            await uploads.finish()
        kept, listing = new_kept_folder(run.name), f"{run.path}/{UPLOADS_LIST}"
        steps = [command("replace_work", stage, run.top_folder, kept, UPLOADS_MARK, listing)]
        steps += [link_script(new)] if delivery else []
        steps.append(command("replace_code", stage, run.path))
        done = await shell.run(STAGING.text + " && ".join(steps), changes=True, timeout=_TIMEOUT)
        if not done.ok:
            raise write_error(f"put the edited files into {run.top_folder}", done)
    except BaseException:
        with suppress(JobdashError):
            await context.shell.run(
                STAGING.call("discard_stage", stage), changes=True, timeout=_TIMEOUT
            )
        raise
    finally:
        if note := uploads.describe_kept():
            listener.on_note(note)
    if plan.backups:
        listener.on_note(f"The job's {list_some(plan.backups)} is kept in {run.top_folder}/{kept}.")


def _python_caches(names: Iterable[str]) -> set[str]:
    """Return these files' bytecode folders. Python would miss an edit made within one second."""
    return {
        f"{name.rpartition('/')[0] or '.'}/__pycache__" for name in names if name.endswith(".py")
    }
