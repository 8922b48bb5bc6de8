"""Which files a job wrote, by the rules with which `fetch` picks them."""

import posixpath
from dataclasses import dataclass, replace

from jobdash.features.fetch.job_files import RunningTimes, is_below
from jobdash.features.fetch.planner import plan_at_a_glance
from jobdash.features.files.folder import Item, JobFolder
from jobdash.transport.nfs import with_parents


@dataclass(frozen=True, slots=True)
class Written:
    """The files that some jobs wrote."""

    paths: frozenset[str] = frozenset()
    """The files that are surely theirs, and every folder above those."""
    doubtful: frozenset[str] = frozenset()
    """The same for files that other jobs, which ran in that folder too, may have written."""
    folder: str | None = None
    """Where to look first: at a single job's picture, or else where all its results are."""
    highlight: str | None = None
    """The file that the user most likely wants to see: the last picture, or else the last file."""
    unsearched: RunningTimes | None = None
    """When the jobs ran, if the search stopped at its limit, so that the sets may lack some."""

    def has(self, item: Item) -> bool | None:
        """Tell whether a file is one of them, or a folder holds one. None if that is in doubt."""
        if item.path in self.paths:
            return True
        may_be_missed = self.unsearched and (item.is_dir or item.modified in self.unsearched)
        return None if may_be_missed or item.path in self.doubtful else False


async def find_written(folder: JobFolder, seconds: int = 1) -> Written:
    """Search for the jobs' files for about this long at most. This runs no scheduler command."""
    plan = await plan_at_a_glance(folder.cluster, folder.selection, seconds)
    written = Written(
        frozenset(with_parents(file.remote.path for file in plan.files if file.is_own)),
        frozenset(with_parents(file.remote.path for file in plan.files if file.is_own is None)),
        unsearched=RunningTimes(folder.selection.jobs) if plan.cut_short else None,
    )
    results = [
        file.remote
        for file in plan.files
        if file.is_own and not file.is_log and is_below(file.remote.path, folder.root)
    ]
    if not results:
        return written
    highlight = max(results, key=lambda each: (_is_picture(each.path), each.modified))
    if _is_picture(highlight.path) and not folder.selection.jobs[1:]:
        results = [highlight]
    holder = posixpath.commonpath([posixpath.dirname(each.path) for each in results])
    return replace(written, folder=holder, highlight=highlight.path)


def _is_picture(path: str) -> bool:
    return path.lower().endswith((".png", ".jpg", ".jpeg"))
