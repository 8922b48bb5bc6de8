"""Which files a job wrote, by the rules with which `fetch` picks them."""

import posixpath
from dataclasses import dataclass, field

from jobdash.features.fetch.job_files import is_below
from jobdash.features.fetch.planner import plan_at_a_glance
from jobdash.features.files.folder import JobFolder
from jobdash.transport.nfs import with_parents

_PICTURES = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True, slots=True)
class Written:
    """The files that were written while some jobs ran, and are not known to be another job's."""

    paths: frozenset[str] = field(default_factory=frozenset)
    """The files, and every folder above them."""
    folder: str | None = None
    """Where to look first: at a single job's picture, or else where all its results are."""
    highlight: str | None = None
    """The file that the user most likely wants to see: the last picture, or else the last file."""
    cut_short: bool = False
    """Whether the search stopped at its limit, so that files may be missing."""


async def find_written(folder: JobFolder) -> Written:
    """Search briefly for the jobs' files. This runs no scheduler command."""
    plan = await plan_at_a_glance(folder.cluster, folder.selection)
    paths = frozenset(with_parents(file.remote.path for file in plan.files))
    results = [
        file.remote
        for file in plan.files
        if not file.is_log and is_below(file.remote.path, folder.root)
    ]
    if plan.cut_short or not results:
        return Written(paths, cut_short=plan.cut_short)
    # A file from after the end may be a sibling's, so take the one that is nearest to the end.
    end = min(max(job.last_seen for job in folder.selection.jobs), folder.cluster.now())
    highlight = min(
        results,
        key=lambda each: (not each.path.lower().endswith(_PICTURES), abs(each.modified - end)),
    )
    if highlight.path.lower().endswith(_PICTURES) and not folder.selection.jobs[1:]:
        results = [highlight]
    holder = posixpath.commonpath([posixpath.dirname(each.path) for each in results])
    return Written(paths, holder, highlight.path)
