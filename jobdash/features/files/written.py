"""Which files a job wrote, by the rules with which `fetch` picks them."""

import posixpath
from collections.abc import Container
from dataclasses import dataclass

from jobdash.features.fetch.job_files import RunningTimes, is_below
from jobdash.features.fetch.planner import plan_at_a_glance
from jobdash.features.files.folder import Item, JobFolder
from jobdash.transport.nfs import with_parents

_PICTURES = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True, slots=True)
class Written:
    """The files that were written while some jobs ran, and are not known to be another job's."""

    paths: frozenset[str] = frozenset()
    """The files, and every folder above them."""
    folder: str | None = None
    """Where to look first: at a single job's picture, or else where all its results are."""
    highlight: str | None = None
    """The file that the user most likely wants to see: the last picture, or else the last file."""
    cut_short: bool = False
    """Whether the search stopped at its limit, so that `paths` may lack some."""
    times: Container[float] = ()

    def has(self, item: Item) -> bool | None:
        """Tell whether a file is one of them, or a folder holds one. None if that is unknown."""
        if item.path in self.paths or not self.cut_short:
            return item.path in self.paths
        return None if item.is_dir else item.modified in self.times


async def find_written(folder: JobFolder, seconds: int = 1) -> Written:
    """Search for the jobs' files for about this long at most. This runs no scheduler command."""
    plan = await plan_at_a_glance(folder.cluster, folder.selection, seconds)
    paths = frozenset(with_parents(file.remote.path for file in plan.files))
    results = [
        file.remote
        for file in plan.files
        if not file.is_log and is_below(file.remote.path, folder.root)
    ]
    times = RunningTimes(folder.selection.jobs, slack=1)
    if not results:
        return Written(paths, cut_short=plan.cut_short, times=times)
    # A file from after the end may be a sibling's, so take the one that is nearest to the end.
    end = min(max(job.last_seen for job in folder.selection.jobs), folder.cluster.now())
    highlight = min(
        results,
        key=lambda each: (not each.path.lower().endswith(_PICTURES), abs(each.modified - end)),
    )
    if highlight.path.lower().endswith(_PICTURES) and not folder.selection.jobs[1:]:
        results = [highlight]
    holder = posixpath.commonpath([posixpath.dirname(each.path) for each in results])
    return Written(paths, holder, highlight.path, plan.cut_short, times)
