"""Downloading the files of several small fetches in one round trip, before their turns come."""

import asyncio
import io
import os
import stat
import tarfile
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.fetch.destination import Destination
from jobdash.features.fetch.plan import FetchPlan, PlannedFile
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "fetcher.sh")
# They wait in memory, with no progress bar. Beyond this, a round trip is the lesser cost.
_MOST_BYTES = 2**24
_HEADER_BYTES = 2048


@dataclass(frozen=True, slots=True)
class FilesAhead:
    """Plain files that are here already. A fetch gets any other itself, and reports its faults."""

    by_path: dict[str, tuple[bytes, float]] = field(default_factory=dict)
    """The content and the modification time of each."""

    def write(self, folder: Destination, files: Sequence[PlannedFile]) -> list[PlannedFile]:
        """Write those of the files that are here, and return the others."""
        others = []
        for file in files:
            if file.remote.path in self.by_path and stat.S_ISREG(file.remote.mode):
                content, modified = self.by_path[file.remote.path]
                folder.write(file, [content], file.exact_time(modified))
            else:
                others.append(file)
        folder.release({})
        return others


async def with_files_ahead(
    plans: Sequence[tuple[Cluster, FetchPlan]],
) -> AsyncIterator[tuple[Cluster, FetchPlan, FilesAhead]]:
    """Yield each plan in turn, with what to pass to its `fetch`."""
    while plans:
        count, paths = await asyncio.to_thread(_next_share, plans) if plans[1:] else (1, ())
        ahead = await _download(plans[0][0], paths) if count > 1 and paths else FilesAhead()
        for cluster, plan in plans[:count]:
            yield cluster, plan, ahead
        plans = plans[count:]


def _next_share(plans: Sequence[tuple[Cluster, FetchPlan]]) -> tuple[int, Collection[str]]:
    """Return (how many of the first plans can share a download, the paths that they need)."""
    sizes: dict[str, int] = {}
    for count, (cluster, plan) in enumerate(plans):
        if cluster is not plans[0][0] or plan.doubtful:
            return count or 1, sizes
        more = sizes | {file.remote.path: file.size + _HEADER_BYTES for file in _needed(plan)}
        if sum(more.values()) > _MOST_BYTES:
            return count or 1, sizes
        sizes = more
    return len(plans), sizes


def _needed(plan: FetchPlan) -> list[PlannedFile]:
    """Return the plain files of which the plan's folder has no current copy. No folder is made."""
    try:
        files = Destination(plan).prepare() if os.path.exists(plan.destination) else plan.files
    except JobdashError:
        return []
    return [file for file in files if stat.S_ISREG(file.remote.mode)]


async def _download(cluster: Cluster, paths: Collection[str]) -> FilesAhead:
    async def keep(data: bytes) -> None:
        packed.write(data)

    by_name = {path.lstrip("/"): path for path in paths}
    packed, ahead = io.BytesIO(), FilesAhead()
    # A running job's files may have grown.
    script = f"{_SCRIPT.call('pack', '-h', *by_name)} | head -c {2 * _MOST_BYTES}"
    done = await cluster.context.shell.stream(script, keep)
    packed.seek(0)
    with suppress(tarfile.TarError):
        archive = tarfile.TarFile(fileobj=packed, encoding="utf-8")
        for member in archive:
            if member.name in by_name and member.isreg() and (file := archive.extractfile(member)):
                content = file.read()
                # tar pads a file that shrinks with zeros, and complains.
                if not (done.stderr and content.endswith(b"\0")):
                    ahead.by_path[by_name[member.name]] = content, member.mtime
    return ahead
