"""Finding and deleting the snapshots and environments that no run needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.errors import JobdashError
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "unneeded.sh")
_TIMEOUT = 1800


@dataclass(frozen=True, slots=True)
class Unneeded:
    """A snapshot or an environment that no run needs."""

    path: str
    size_bytes: int
    has_new_files: bool
    """Whether it is a shared folder in which jobs have written. Such a one is never deleted."""

    @property
    def kind(self) -> str:
        return "environment" if self.path.split("/")[-2] == "environments" else "project snapshot"


async def find_unneeded(context: ClusterContext, without: Sequence[str]) -> list[Unneeded]:
    """Return what no run needs, once the runs named in `without` are gone."""
    top = await RunFolders(context).remote_dir()
    done = await context.shell.run(_SCRIPT.call("list_unneeded", top, *without), timeout=_TIMEOUT)
    # If a run cannot be read, it is unknown what that run needs.
    rows = (line.split() for line in done.text.splitlines()) if done.ok else ()
    return [Unneeded(f"{top}/{path}", int(size) * 1024, how == "new") for how, size, path in rows]


async def delete_unneeded(context: ClusterContext, paths: Sequence[str]) -> None:
    """Delete these snapshots and environments, except any that a run has come to need."""
    top = await RunFolders(context).remote_dir()
    script = _SCRIPT.call("delete_unneeded", top, *(p.removeprefix(f"{top}/") for p in paths))
    done = await context.shell.run(script, changes=True, timeout=_TIMEOUT)
    if not done.ok:
        raise JobdashError(
            f"Cannot delete everything on {context.name}: {done.stderr.strip()[-300:]}. "
            "Check the permissions, and try again."
        )
