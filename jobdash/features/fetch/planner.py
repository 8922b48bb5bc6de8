"""Working out which files a fetch should download."""

import asyncio
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.managers.registry import is_secret
from jobdash.cluster.run_folders.folders import FetchScope, RunFolders, fetch_scope
from jobdash.cluster.run_folders.status import slots_of
from jobdash.features.fetch import scan
from jobdash.features.fetch.authors import Authors
from jobdash.features.fetch.job_files import (
    LocalNames,
    RunningTimes,
    is_below,
    name_below,
    others_files,
    outermost,
)
from jobdash.features.fetch.legal_names import portable_name
from jobdash.features.fetch.plan import FetchPlan, PlannedFile
from jobdash.features.fetch.scan import Scan, Search
from jobdash.features.logs.reader import logs_of
from jobdash.model.job import Job, LogSource, Selection, Stream
from jobdash.model.patterns import check_patterns, matcher
from jobdash.model.text import one_line, plural
from jobdash.remote.file_stats import Entry, current_log
from jobdash.together import together

_DOUBTFUL_BYTES = 5 * 2**30
_DOUBTFUL_FILES = 50_000
_NEAR_MISS_SECONDS = 150
_MOST_COMPARISONS = 200_000


@dataclass(frozen=True, slots=True, kw_only=True)
class _Request:
    """All that is needed to choose among the files that a search finds."""

    selection: Selection
    jobs: Sequence[Job]
    """The selected jobs, and their attempts from before any restart."""
    destination: Path
    sources: Sequence[LogSource]
    search: Search
    times: RunningTimes
    names: LocalNames
    include: Sequence[str]
    only: Sequence[str]
    """`search.include` has the patterns of `include`, and then these."""
    exclude: Sequence[str]
    in_home: bool
    others: Sequence[Job]
    unwanted: Callable[[Entry], bool]


async def plan_fetch(
    cluster: Cluster,
    selection: Selection,
    *,
    to: Path | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    only: Sequence[str] = (),
) -> FetchPlan:
    """List the files that a fetch of these jobs would download. Nothing is written yet."""
    await cluster.require_folders(selection.jobs)
    siblings = await _rest_of_runs(cluster, selection)
    scope = await _scope_in_runs(cluster, selection.jobs, siblings)
    return await make_plan(
        cluster,
        await cluster.with_attempts(selection, series=True),
        to=to,
        include=include,
        exclude=exclude,
        only=only,
        declared=scope.folders,
        others=[*cluster.jobs, *siblings],
        unwanted=scope.leaves_out,
    )


async def plan_at_a_glance(cluster: Cluster, selection: Selection, seconds: int) -> FetchPlan:
    """Like `plan_fetch`, but with a brief search, and from the jobs that are known already."""
    await cluster.require_folders(selection.jobs)
    stored = await cluster.context.store.families({job.family for job in selection.jobs})
    others = list({job.id: job for job in (*stored, *cluster.jobs)}.values())
    runs, origins = {job.run for job in selection.jobs}, {job.origin for job in selection.jobs}
    siblings = [job for job in others if job.run and job.run in runs and job.origin not in origins]
    scope = await _scope_in_runs(cluster, selection.jobs, siblings)
    return await make_plan(
        cluster,
        await cluster.with_attempts(selection, ask_scheduler=False),
        declared=scope.folders,
        others=others,
        unwanted=scope.leaves_out,
        brief_seconds=seconds,
    )


async def plan_paths(cluster: Cluster, selection: Selection, paths: Sequence[str]) -> FetchPlan:
    """Plan to fetch just these files and folders, to where a fetch of the jobs would put them."""
    await cluster.context.shell.hung.require(paths)
    scope = await _scope_in_runs(cluster, selection.jobs, ())
    return await make_plan(cluster, selection, declared=scope.folders, paths=paths)


async def _rest_of_runs(cluster: Cluster, selection: Selection) -> list[Job]:
    """Return the unselected jobs that jobdash submitted in the same runs as the selected ones."""
    names = {job.run for job in selection.jobs if job.run} - {selection.id}
    origins = {job.origin for job in selection.jobs}
    runs = (await cluster.find(sorted(names))).values() if names else ()
    return [job for run in runs for job in run.jobs if job.origin not in origins]


async def _scope_in_runs(
    cluster: Cluster, jobs: Sequence[Job], siblings: Sequence[Job]
) -> FetchScope:
    """Return what to fetch from the folders that jobdash made when it submitted these jobs.

    `siblings` are the other jobs that share those folders. Their files are left out.
    """
    folders = RunFolders(cluster.context)
    found = await together(map(folders.find, {job.run for job in jobs if job.run}))
    some_slots: dict[str, set[int]] = {job.run: set() for job in siblings if job.run}
    for job in jobs:
        if job.run in some_slots:
            some_slots[job.run].update(slots_of(job))
    return await fetch_scope(cluster.context.shell, [run for run in found if run], some_slots)


async def make_plan(
    cluster: Cluster,
    selection: Selection,
    *,
    to: Path | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    only: Sequence[str] = (),
    paths: Sequence[str] = (),
    brief_seconds: int | None = None,
    declared: Sequence[str] = (),
    others: Sequence[Job] = (),
    unwanted: Callable[[Entry], bool] = lambda entry: False,
) -> FetchPlan:
    """Plan to fetch the jobs' logs, the outputs they name, and the files written while they ran.

    `declared` lists more output paths. Left out are files that belong to the jobs in `others`,
    and files for which `unwanted` returns True. `only` narrows all that by patterns, and `paths`
    replaces it. With `brief_seconds` the search stops early, and the scheduler is not asked.
    """
    context, logs = cluster.context, logs_of(cluster)
    check_patterns([*include, *exclude, *only])
    home = (await context.shell.account()).home
    jobs = (*selection.jobs, *selection.earlier)
    sources = [source for stream in Stream for source in await logs.sources(jobs, stream)]
    folders = outermost(posixpath.normpath(job.workdir) for job in jobs if job.workdir)
    in_home = any(home == folder or is_below(home, folder) for folder in folders)
    times = RunningTimes(jobs)
    outputs = [*declared]
    if paths:
        sources, outputs = [], [*paths]
    elif not brief_seconds:
        outputs += await context.scheduler.details.outputs(jobs)
    include, only = (
        [home + glob[1:] if glob.startswith("~/") else glob for glob in globs]
        for globs in (include, only)
    )
    search = Search(
        logs={path for source in sources for path in source.paths},
        declared=sorted({posixpath.normpath(path) for path in outputs}),
        folders=folders,
        depth=scan.HOME_DEPTH if in_home else scan.DEPTH,
        period=None if paths else times.period,
        include=[*include, *only],
        brief_seconds=brief_seconds,
    )
    # The folder that jobdash made for the jobs comes first: it may lie inside the work folder.
    groups = ([posixpath.dirname(path) for path in declared], folders)
    title = f"{selection.cluster}-{selection.id or selection.filter_text}"
    folder_name = portable_name(re.sub(r"[^\w.@+-]+", "_", title))
    request = _Request(
        selection=selection,
        jobs=jobs,
        destination=(to or Path(context.config.results_dir, folder_name)).expanduser().absolute(),
        sources=sources,
        search=search,
        times=times,
        names=LocalNames([posixpath.commonpath(group) for group in groups if group], home),
        include=include,
        only=only,
        exclude=exclude,
        in_home=in_home,
        others=others,
        unwanted=unwanted,
    )
    return await asyncio.to_thread(_choose, request, await scan.run_search(context, search))


def _choose(request: _Request, found: Scan) -> FetchPlan:
    """Make the plan from what the search found."""
    selection, search = request.selection, request.search
    logs = [entry for source in request.sources if (entry := current_log(source, found.named))]
    outputs = [found.named[path] for path in search.declared if path in found.named]
    in_declared = [entry for entry in found.in_declared if not request.unwanted(entry)]
    # Excluding everything leaves just what was included, from the work folder or from elsewhere.
    only_included = "*" in request.exclude and not request.only
    nearby = [] if only_included else [e for e in found.recent if not request.unwanted(e)]
    theirs = others_files(nearby, request.jobs, request.others, search.folders)
    ours = [entry for entry in nearby if entry.path not in theirs]
    recent = [entry for entry in ours if entry.modified in request.times]

    log_paths, named = _files_by_path(logs), _files_by_path(logs + outputs)
    by_include = _files_by_path(chain(*found.included[: len(request.include)]))
    usual = _files_by_path(in_declared + recent) | named
    names = {path: request.names.name(path) for path in sorted(by_include | usual)}
    narrowing_notes: list[str] = []
    if request.only:
        usual, narrowing_notes = _narrowed(request, found, usual, names)
    chosen = by_include | usual
    included = matcher(search.include)
    excluded = matcher([pattern for pattern in request.exclude if pattern != "*"])
    # If the search went through a link to a folder, fetch the files in it and not the link.
    parents = map(PurePosixPath, set(map(posixpath.dirname, chosen)))
    entered = {str(above) for folder in parents for above in (folder, *folder.parents)}
    files, skipped = [], []
    for path, entry in sorted(chosen.items()):
        name = names.get(path) or request.names.name(path)
        not_included = only_included and not (path in by_include or included(name))
        if not_included or excluded(name) or path in entered:
            continue
        if is_secret(path):
            skipped.append((name, "it holds a session's password"))
        elif stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode):
            files.append(PlannedFile(name, entry, path in named, is_log=path in log_paths))
        else:
            skipped.append((name, "not a regular file"))

    if search.brief_seconds or request.only:
        files = _with_authors(request, found, files)
    guesses = {entry.path for entry in recent}
    guessed = [file.size for file in files if not file.named and file.remote.path in guesses]
    notes = [*_notes(request, found, files, bool(guessed)), *narrowing_notes]
    # A file server's clock may be ahead, so point out the files from just after the end.
    almost = RunningTimes(request.jobs, slack=_NEAR_MISS_SECONDS)
    late = (e for e in ours if e.modified in almost and e.modified not in request.times)
    of_others = {e.path for e in nearby if e.path in theirs and e.modified in request.times}
    for paths, why in (
        (_files_by_path(late).keys() - chosen.keys(), "written shortly after the job's end"),
        (of_others - chosen.keys(), "of other jobs"),
    ):
        if request.only:
            paths &= _files_by_path(chain(*found.included)).keys()
        if paths:
            notes.append(
                f"Left out {plural(len(paths), 'file')} {why}, "
                f"such as {name_below(min(paths), search.folders)}. --include brings any."
            )
    alone = selection.id and not selection.id.startswith("@")
    return FetchPlan(
        ref=selection.ref,
        owner=f"{selection.cluster}:{selection.jobs[0].family}" if alone else selection.ref,
        destination=request.destination,
        files=tuple(files),
        notes=tuple(map(one_line, notes)),
        skipped=tuple(skipped),
        cut_short=found.cut_short,
        doubtful=request.in_home
        and (sum(guessed) > _DOUBTFUL_BYTES or len(guessed) > _DOUBTFUL_FILES),
    )


def _with_authors(request: _Request, found: Scan, files: list[PlannedFile]) -> list[PlannedFile]:
    """Say of each file whether the jobs wrote it. Past a generous number, that stays in doubt."""
    paths = (entry.path for entry in chain(found.recent, *found.included))
    authors = Authors(request.jobs, request.others, request.search.folders, paths)
    most = _MOST_COMPARISONS // (len(request.jobs) + authors.rival_count)
    most = most if authors.rival_count else len(files)
    return [
        file
        if file.named
        else replace(file, is_own=authors.is_own(file.remote) if at < most else None)
        for at, file in enumerate(files)
    ]


def _narrowed(
    request: _Request, found: Scan, usual: Mapping[str, Entry], names: Mapping[str, str]
) -> tuple[dict[str, Entry], list[str]]:
    """Return (the files that `--only` keeps of the usual ones, notes).

    A pattern that matches none of them gets its matches from another time, if no other job's.
    """
    kept: dict[str, Entry] = {}
    notes = []
    for pattern, entries in zip(request.only, found.included[len(request.include) :], strict=True):
        matches, is_match = _files_by_path(entries), matcher([pattern])
        own = {path: usual[path] for path in usual if path in matches or is_match(names[path])}
        if matches and not own and request.times.period:
            # Whose a file is shows only beside the files of the jobs that are being fetched.
            every = list({**matches, **usual}.values())
            theirs = others_files(every, request.jobs, request.others, request.search.folders)
            own = {path: entry for path, entry in matches.items() if path not in theirs}
            rest = "these files may be older, or another job's"
            if not own:
                rest = "only files of other jobs do. --include brings any"
            notes.append(f"Nothing that {request.selection.ref} wrote matches {pattern}; {rest}.")
        kept |= own
    return kept, notes


def _files_by_path(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return the entries that are not folders, with their paths normalised."""
    files = {}
    for entry in entries:
        if not stat.S_ISDIR(entry.mode):
            path = posixpath.normpath(entry.path)
            files[path] = entry if path == entry.path else replace(entry, path=path)
    return files


def _notes(
    request: _Request, found: Scan, files: Sequence[PlannedFile], guessed: bool
) -> Iterator[str]:
    """Yield warnings about files that the plan may lack, or may hold by mistake."""
    selection, search = request.selection, request.search
    if any(job.active for job in selection.jobs):
        yield f"{selection.ref} has not finished, so files may be missing or incomplete."
    if not search.folders:
        yield "The work folder is not known, so only logs and declared outputs are fetched."
    if gone := [folder for folder in search.folders if folder not in found.named]:
        yield f"The work folder {gone[0]} is gone, or closed to you."
    if request.in_home and guessed:
        yield (
            "The work folder is your home folder, so files that other work wrote there "
            "meanwhile come too."
        )
    if any(stat.S_ISDIR(entry.mode) for entry in found.recent):
        yield f"The search went {search.depth} levels deep. Name deeper files with --include."
    if found.cut_short:
        yield (
            f"The search stopped at its limit of {scan.SEARCH_SECONDS} s or "
            f"{scan.MOST_FILES:,} files. Name what is missing with --include."
        )
    if found.unreadable:
        folders = plural(len(set(found.unreadable)), "folder")
        yield f"{folders} could not be read, such as {found.unreadable[0]}."
    if unsure := [file.path for file in files if not file.is_own]:
        yield (
            f"{plural(len(unsure), 'file')}, such as {unsure[0]}, may be from other jobs that ran "
            "in this folder at the same time."
        )
    if missing := [path for path in search.declared if path not in found.named]:
        yield f"{plural(len(missing), 'declared output')} not found, such as {missing[0]}."
    for pattern, entries in zip(search.include, found.included, strict=True):
        if not entries and not any(map(matcher([pattern]), (file.path for file in files))):
            yield f"No file matches {pattern}."
