"""Getting a project onto a cluster: the snapshots that it lacks, and then the environment."""

import posixpath
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import ProjectCopy
from jobdash.features.project.contents import Contents
from jobdash.features.project.environments import build_environment
from jobdash.features.project.snapshots import Transfer, plan_transfer
from jobdash.model.text import list_some, plural
from jobdash.model.units import format_duration, format_size
from jobdash.remote import archive

STAGE = "_incoming"
"""The subfolder of a run's folder where files arrive. It is deleted once they are in place."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """What a cluster lacks of a project."""

    contents: Contents
    stored: ProjectCopy
    transfers: Sequence[Transfer]
    """One for the project's code, and then one for each shared folder."""
    needs_build: bool

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each file that travels."""
        return {name: size for each in self.transfers for name, size in each.sizes.items()}

    def members(self, stage: str) -> dict[str, archive.Content]:
        """Return what to unpack on the cluster for `script`, all below the folder `stage`."""
        parts = (each.members(f"{stage}/{at}") for at, each in enumerate(self.transfers))
        return {name: content for part in parts for name, content in part.items()}

    def script(self, stage: str) -> str:
        """Return the calls of snapshots.sh that make the snapshots. `stage` is absolute here."""
        return " && ".join(each.script(f"{stage}/{at}") for at, each in enumerate(self.transfers))

    def remember(self, context: ClusterContext) -> None:
        for each in self.transfers:
            each.remember(context.shell.host.name)

    def describe(self, verb: str = "Sent") -> str:
        """Say in one line what travels, as in `Sent 14 files (62 KB) at 3f2a1c9 + 1 edit.`"""
        contents, sizes, total = self.contents, self.sizes, self.contents.file_count
        at = f" at {contents.code}" if contents.code else ""
        count = plural(total, "file")
        if not sizes:
            return f"Nothing new to send of {count}{at}." if total else "The project has no files."
        if len(sizes) < total:
            count = f"{len(sizes):,} of {count}"
        return f"{verb} {count} ({format_size(sum(sizes.values()))}){at}."

    def describe_shared(self) -> str:
        return list_some(list(self.stored.shared), most=5)

    async def build(
        self, context: ClusterContext, on_line: Callable[[str], None], *, may_install: bool
    ) -> str | None:
        """Build the environment unless the cluster has it, and return a sentence that says which.

        The snapshots must be there already.
        """
        environment, folder = self.contents.environment, self.stored.environment
        if not (environment and folder):
            return None
        started, built = time.monotonic(), False
        if self.needs_build:
            on_line(f"from {environment.source}")
            files = posixpath.join(self.stored.snapshot, "files", self.contents.package_folder)
            built = await build_environment(
                context,
                environment,
                folder,
                files.rstrip("/"),
                self.contents.job_setup,
                may_install=may_install,
                on_line=on_line,
            )
        took = format_duration(max(1, time.monotonic() - started))
        how = f"built in {took}" if built else "already built"
        return f"Environment: {how} from {self.contents.environment_source}."


def folders_to_list(stored: ProjectCopy) -> list[str]:
    """Return the folders on the cluster whose listings `plan_delivery` needs."""
    series = [posixpath.dirname(each) for each in (stored.snapshot, *stored.shared.values())]
    return [*series, stored.environment] if stored.environment else series


async def plan_delivery(
    context: ClusterContext,
    contents: Contents,
    stored: ProjectCopy,
    listings: Mapping[str, Sequence[str]],
) -> Delivery:
    """Work out what the cluster lacks, from the names in each of `folders_to_list`."""
    paths = (stored.snapshot, *stored.shared.values())
    transfers = [
        await plan_transfer(context.shell, files, path, listings[posixpath.dirname(path)])
        for files, path in zip(contents.file_sets, paths, strict=True)
    ]
    needs_build = stored.environment is not None and "ready" not in listings[stored.environment]
    return Delivery(contents, stored, transfers, needs_build)
