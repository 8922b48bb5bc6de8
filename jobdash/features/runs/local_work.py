"""Gathering what a run takes from this machine: its program, its uploads and its project.

A new run starts from this, and so does `--edited`, which gathers it all again.
"""

import os
import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import Code, CodeKind, LocalFiles
from jobdash.config.models import ClusterConfig
from jobdash.errors import HomeUploadError, NeedsConsentError, UsageError, reading
from jobdash.features.project import git
from jobdash.features.project.contents import Contents, read_contents
from jobdash.features.project.files import (
    LINK,
    Index,
    content_digest,
    digest_of,
    folders_above,
    is_within,
)
from jobdash.features.project.scripts import mend
from jobdash.features.project.settings import find_project, possible_roots
from jobdash.features.runs.request import Request
from jobdash.features.runs.submit_file import add_dag_inputs, add_inputs
from jobdash.features.runs.uploads import Entries, Uploads, ask_if_large, destination_of
from jobdash.features.runs.work.program import Program
from jobdash.model.grouping import group_by
from jobdash.model.request import resources_for
from jobdash.schedulers.submission import UserScript

_MODULES = "modules/"


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalWork:
    """A run's files as they are on this machine now."""

    program: Program
    uploads: Mapping[str, Entries]
    """Each upload and all that it holds, by path from the top of the work folder."""
    contents: Contents | None
    record: LocalFiles
    code: Code | None
    left_out: str | None
    """A message that names the secret files and virtual environments that are not sent."""
    warnings: tuple[str, ...]
    expected: Sequence[str] | None = None
    """For a DAG that is sent, the files that it needs besides the uploads."""

    @property
    def upload_names(self) -> tuple[str, ...]:
        """The uploaded paths, without those that lie inside another."""
        return tuple(n for n in self.uploads if self.uploads.keys().isdisjoint(folders_above(n)))


async def read_project(
    request: Request, config: ClusterConfig, ask: Callable[[NeedsConsentError], None]
) -> Contents | None:
    """Return the files of the project that the request was made in, if it asks for them."""
    if not request.project:
        return None
    project = find_project(request.folder)
    if project.holds_home:
        ask(HomeUploadError(project.root))
    # An upload takes the place of a link, and must not be written through it.
    names = {destination_of(path.expanduser(), request.folder) for path in request.upload}
    if "." in names:
        names.update(os.listdir(request.folder))
    placed = (posixpath.join(project.subfolder, name) for name in names)
    paths = {each for name in placed for each in (name, *folders_above(name))}
    links = {each for each in paths if (project.root / each).is_symlink()}
    check_sizes = partial(ask_if_large, ask=ask)
    contents = await read_contents(
        project, config, exclude=request.exclude, without=links, check_sizes=check_sizes
    )
    if request.is_dev and (shared := contents.environment):
        # What the user installs by hand must not change the environment that runs share.
        return replace(contents, environment=replace(shared, name=f"{shared.name}-dev"))
    return contents


def config_for(config: ClusterConfig, contents: Contents | None) -> ClusterConfig:
    """Return the cluster's config as a project changes it."""
    if not contents:
        return config
    settings = contents.project.settings
    given = {name: getattr(settings, name) for name in resources_for("submit")}
    return replace(
        config,
        python="python" if contents.environment else config.python,
        job_setup=contents.job_setup,
        defaults=replace(config.defaults, **{k: v for k, v in given.items() if v is not None}),
    )


def gather(
    context: ClusterContext,
    request: Request,
    program: Program,
    own: UserScript | None,
    contents: Contents | None,
) -> LocalWork:
    """List the uploads, and fit the program to the project. This reads only local files."""
    uploads, warnings = Uploads(request.exclude, request.folder), list(program.warnings)
    works_here = not (context.config.host or request.upload or request.workdir or contents)
    for path in request.upload:
        uploads.add(path)
    expected, submitter = None, context.scheduler.submitter
    if own and program.own_file and not (program.own_folder or works_here):
        if own.dag:
            notes, expected = add_dag_inputs(uploads, own, program.own_file, submitter, request)
        else:
            notes = add_inputs(uploads, own, program.own_file, submitter)
        warnings += notes
    roots, module_paths = uploads.roots, tuple[str, ...]()
    code_digest = program.code_digest or _digest_of_code(program)
    if contents:
        roots = _placed_in_project(roots, contents)
        program, module_paths = _run_from_project(program, contents)
        for each in contents.file_sets:
            uploads.left_out |= {k: v for k, v in each.left_out.items() if k not in roots}
            warnings += each.warnings[:5]
        if contents.project.ignored_by:
            warnings.append(
                f"The repository {contents.project.ignored_by} ignores this folder, so "
                f"{contents.project.root} is sent as a project of its own."
            )
        root = os.path.normcase(f"{contents.project.root}/")
        words = program.command[bool(program.own_file) :]
        if context.config.host and (paths := [w for w in words if root in os.path.normcase(w)]):
            warnings.append(f"{paths[0]} names a path on this machine. Make it a relative one.")
        if own and own.description and contents.environment:
            warnings.append("A submit file runs its own program, which the environment misses.")
    defaults = config_for(context.config, contents).defaults
    flags = tuple(name for name, value in request.resources.items() if value is not None)
    stats = _stat_all(roots)
    record = LocalFiles(
        folder=str(request.folder),
        kind=program.source_kind,
        file=program.source_file,
        module_paths=module_paths,
        uploads=tuple(map(str, request.upload)),
        exclude=tuple(request.exclude),
        path=tuple(request.path),
        flags=flags,
        defaults={
            name: str(value)
            for name, resource in resources_for("submit").items()
            if (value := getattr(defaults, name)) is not None
            and name not in flags
            and not (own and resource.field in own.sets)
        },
        code_digest=code_digest,
        uploads_digest=_digest_of_stats(stats),
        last_change_ns=max(map(changed_at, stats.values()), default=0),
    )
    return LocalWork(
        program=program,
        uploads=roots,
        contents=contents,
        record=record,
        code=contents.code if contents else _commit_of(program, roots),
        left_out=uploads.describe_left_out(),
        warnings=tuple(warnings),
        expected=expected,
    )


def changed_at(status: os.stat_result) -> int:
    """Return when a file was last written or replaced, in nanoseconds."""
    return max(status.st_mtime_ns, status.st_ctime_ns)


def _stat_all(roots: Mapping[str, Mapping[str, Path | None]]) -> dict[str, os.stat_result]:
    with reading("the uploads"):
        return {name: path.stat() for root in roots.values() for name, path in root.items() if path}


def _digest_of_code(program: Program) -> str:
    """Return a digest that changes when the user edits the program's files."""
    if program.source_kind is CodeKind.SESSION:
        # A pickle cannot be made again later, so use the file that defines the function.
        if program.source_file:
            with suppress(OSError):
                return content_digest(Path(program.source_file).read_bytes())
        return ""
    # MATLAB's call.json has a new random seed each time.
    files = {name: content for name, content in program.files.items() if name != "call.json"}
    digests = {name: content_digest(content) for name, content in files.items()}
    return digest_of([digests, _digest_of_stats(_stat_all(program.mirrored))])


def _digest_of_stats(stats: Mapping[str, os.stat_result]) -> str:
    return digest_of(
        {name: (each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats.items()}
    )


def _commit_of(program: Program, uploads: Mapping[str, Entries]) -> Code | None:
    """Return the commit of the repository that a run's script, or else its uploads, come from."""
    sent = [path for root in uploads.values() for path in root.values() if path]
    if program.source_file and program.source_kind is not CodeKind.CLUSTER_SCRIPT:
        sent.insert(0, Path(program.source_file))
    if not sent:
        return None
    folder = sent[0].parent.resolve()
    repository = git.repository_of(possible_roots(folder))
    if not repository or git.ignores(repository, folder):
        return None
    folders = {each: each.resolve() for each in {path.parent for path in sent}}
    paths = {folders[path.parent] / path.name for path in sent}
    paths |= {above for each in folders.values() for above in (each, *each.parents)}
    with suppress(UsageError):  # The run needs nothing else from git.
        status = git.read_status(repository, every_file=False)
        return git.to_code(status, repository, repository, lambda name: repository / name in paths)
    return None


def _placed_in_project(roots: Mapping[str, Entries], contents: Contents) -> dict[str, Entries]:
    """Move the uploads to the folder where the jobs start. Drop those that `shared` brings."""
    shared = {str(each.shared) for each in contents.shared}
    links = {name for name, entry in contents.files.index.items() if entry.startswith(LINK)}
    placed: dict[str, Entries] = {}
    for root, entries in roots.items():
        for old, path in entries.items():
            name = posixpath.join(contents.project.subfolder, old)
            if path and is_within(name, links):
                raise UsageError(
                    f"{name} would be written through a link of the project. "
                    "Name that link with --upload, which sends what it points to."
                )
            if not (is_within(name, shared) or is_within(name, links)):
                top = posixpath.join(contents.project.subfolder, root)
                placed.setdefault(top, {})[name] = path
    return placed


def _run_from_project(program: Program, contents: Contents) -> tuple[Program, tuple[str, ...]]:
    """Return (the program, more folders for PYTHONPATH), using the project's copy of its code.

    Code finds the files beside it only there, and not in the run's `_code` folder.
    """
    index, root = contents.files.index, contents.project.root
    file = Path(program.source_file or root)
    inside = file.parent.resolve() / file.name
    name = inside.relative_to(root).as_posix() if root in inside.parents else ""
    if name in index and program.source_kind is CodeKind.SCRIPT and not program.is_dag:
        # A script whose line ends were mended only in its copy has to run from that copy.
        is_as_saved = index[name][1:] == content_digest(program.files["script"])
        if is_as_saved or name.endswith(".py"):
            program = replace(program, task=program.task_at(f'"$jd_top"/{shlex.quote(name)}'))
    if name in index and program.is_imported:
        program = replace(program, source_file=None)
    files = dict(program.files) | {f"project/{k}": v for k, v in contents.package.files.items()}
    modules = (each.removeprefix(_MODULES) for each in files if each.startswith(_MODULES))
    likely = (posixpath.dirname(name), contents.project.subfolder, *contents.import_paths)
    used = []
    for package in group_by(modules, lambda each: each.partition("/")[0]).values():
        digests = {each: content_digest(mend(each, files[_MODULES + each])) for each in package}
        if (folder := _folder_with(digests, index, likely)) is not None:
            used.append(folder)
            for each in package:
                del files[_MODULES + each]
    return replace(program, files=files), tuple(dict.fromkeys(used))


def _folder_with(digests: Mapping[str, str], index: Index, likely: Sequence[str]) -> str | None:
    """Return the folder of the project that holds the package with these files, if one does.

    The project may lack some of them, which git ignores.
    """
    ends = tuple(f"/{name}" for name in digests)
    others = {
        n.removesuffix(end) for n in index if n.endswith(ends) for end in ends if n.endswith(end)
    }
    best, most = None, 0
    for folder in (*likely, "", *sorted(others)):
        paths = {posixpath.normpath(posixpath.join(folder, k)): v for k, v in digests.items()}
        matches = [index[path][1:] == digest for path, digest in paths.items() if path in index]
        if all(matches) and len(matches) > most:
            best, most = folder, len(matches)
    return best
