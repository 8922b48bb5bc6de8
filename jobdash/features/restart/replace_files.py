"""Putting edited files into a run's folder for a restart, and keeping all that its jobs wrote.

A file that a job has changed is replaced only if the user has edited it too, and is then kept in
a backup. A file that a job has made is never replaced.
"""

import secrets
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
from jobdash.errors import JobdashError
from jobdash.features.project.delivery import STAGE
from jobdash.features.project.files import LINK, compare, folders_above
from jobdash.features.project.snapshots import SNAPSHOTS, link_script, nul_list, removal_lists
from jobdash.features.restart.edits import Edits
from jobdash.features.runs.job_script import files_from_manifest
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.local_work import changed_at
from jobdash.features.runs.mirror import WorkdirMirror
from jobdash.features.runs.shipment import build_environment, check_size
from jobdash.features.runs.uploads import new_kept_folder
from jobdash.model.text import list_some
from jobdash.remote import archive
from jobdash.remote.file_stats import parse_entries
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile, command

OLD_CODE = ShellFile(__file__, "old_code.sh")
_SCRIPT = ShellFile(__file__, "replace_files.sh", uses=[SNAPSHOTS, OLD_CODE])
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

    def caveats(self) -> list[str]:
        sentences = []
        if self.stay:
            sentences.append(
                f"The job has written {list_some(self.stay)}, which yours will not replace. "
                "`jobdash rerun --edited` starts afresh with yours."
            )
        if self.backups:
            sentences.append(f"The job has changed {list_some(self.backups)}, so a copy is kept.")
        return sentences


async def plan_replacement(shell: Shell, run: StoredRun, edits: Edits) -> Replacement:
    """Look at the run's work folder, and decide what the edits do to it. This changes nothing."""
    old, top = run.manifest, f"{run.top_folder}/"
    uploads = {name: path for root in edits.local.uploads.values() for name, path in root.items()}
    arrivals = await read_uploads(shell, run) if old.carried else set()
    was_sent = {entry.path.removeprefix(top) for entry in arrivals}
    index = edits.delivery.contents.own.index if edits.delivery else {}
    changed, removed = compare(edits.sent, index)
    if not old.workdir:  # In a folder of the user's, nothing is deleted.
        were_uploads = (n for n in was_sent if not {n, *folders_above(n)}.isdisjoint(old.uploads))
        removed += [name for name in were_uploads if name not in index and name not in removed]
    changed, removed = ([n for n in names if n not in uploads] for names in (changed, removed))
    old_shared = set(old.project.shared if old.project else ())
    new_shared = set(edits.delivery.stored.shared if edits.delivery else ())
    # These links go, so whatever lies behind them is not in the way.
    links = old_shared | {n for n in (*changed, *removed) if edits.sent.get(n, "")[:1] == LINK}
    wanted = [*changed, *removed, *filter(uploads.get, uploads)]
    listed = (n for n in wanted if n not in old_shared and links.isdisjoint(folders_above(n)))
    done = await shell.run(_SCRIPT.call("describe_own", *(top + n for n in listed)), timeout=600)
    there = {entry.path.removeprefix(top): entry for entry in parse_entries(done.stdout)}
    untouched = {name for name, entry in there.items() if entry in arrivals}
    # A folder that holds nothing but removed files makes way for a file of its name.
    written = there.keys() - untouched - {up for name in removed for up in folders_above(name)}
    stay = set() if old.workdir else written - was_sent

    def is_wanted(name: str, path: Path | None) -> bool:
        if not path or name not in written or name not in was_sent:
            return name not in stay
        return old.local is None or changed_at(path.stat()) > old.local.last_change_ns

    return Replacement(
        copies=[name for name in changed if name not in stay],
        uploads={name: path for name, path in uploads.items() if is_wanted(name, path)},
        untouched=untouched,
        deletes=[n for n in (*changed, *removed) if n in untouched]
        + sorted(old_shared - new_shared),
        backups=[name for name in changed if name in written and name not in stay],
        stay=sorted(stay - set(removed)),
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
    old_shared = run.manifest.project.shared if run.manifest.project else {}
    newly_shared = [n for n in delivery.stored.shared if n not in old_shared] if delivery else []
    files: dict[str, archive.Content] = {
        **(delivery.members("snapshots") if delivery else {}),
        **{f"_code/{name}": path for name, path in mirrored.items()},
        **{f"_code/{name}": content for name, content in edits.code_files.items()},
        **removal_lists(".", [*plan.deletes], plan.deletes),
        "copies": nul_list(plan.copies),
        "backups": nul_list([*plan.backups, *newly_shared]),
        "caches": nul_list(_python_caches([*plan.copies, *plan.deletes, *plan.uploads])),
        **files_from_manifest(new),
    }
    steps = [command("unpack_stage", stage)]
    if edits.keeps_code:
        steps.append(command("copy_code", run.path))
    if delivery:
        check_size(delivery.sizes, listener)
        steps += [
            delivery.script(f"{stage}/snapshots"),
            command("extract", delivery.stored.snapshot),
        ]
    uploads = WorkdirMirror(
        shell, new, {name: {name: v} for name, v in plan.uploads.items()}, plan.untouched
    )
    try:
        script = _SCRIPT.text + " && ".join(steps)
        done = await archive.send(context.shell, script, files, listener.on_upload)
        if not done.ok:
            raise write_error(f"send the edited files to {run.path}", done)
        if delivery:
            delivery.remember(context)
            listener.on_stage(delivery.describe())
            await build_environment(context, delivery, listener)
        if plan.uploads:
            await uploads.compare()
            check_size(uploads.sizes_to_send, listener)
            await uploads.send(listener.on_upload)
            await uploads.finish()
        kept, listing = new_kept_folder(run.name), f"{run.path}/{UPLOADS_LIST}"
        steps = [command("replace_work", stage, run.top_folder, kept, UPLOADS_MARK, listing)]
        steps += [link_script(new)] if delivery else []
        steps.append(command("replace_code", stage, run.path))
        done = await shell.run(_SCRIPT.text + " && ".join(steps), changes=True, timeout=_TIMEOUT)
        if not done.ok:
            raise write_error(f"put the edited files into {run.top_folder}", done)
    except BaseException:
        with suppress(JobdashError):
            await context.shell.run(
                _SCRIPT.call("discard_stage", stage), changes=True, timeout=_TIMEOUT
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
