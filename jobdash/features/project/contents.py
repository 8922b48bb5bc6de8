"""Everything of a project that goes with a run: its files, its commit and its environment."""

import asyncio
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from jobdash.cluster.run_folders.manifest import Code, ProjectCopy
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.project import git
from jobdash.features.project.environments import Environment, activation, choose_environment
from jobdash.features.project.files import FileSet, folders_above
from jobdash.features.project.own_package import OwnPackage, own_package
from jobdash.features.project.settings import Project, shared_paths
from jobdash.model.patterns import check_patterns, matcher


@dataclass(frozen=True, slots=True, kw_only=True)
class Contents:
    """A project's files as they are now, and what follows from them."""

    project: Project
    files: FileSet
    """The project's code: all its files but the shared folders."""
    shared: Sequence[FileSet]
    code: Code | None
    job_setup: str
    """The cluster's `job_setup`, and then the project's."""
    environment: Environment | None
    package_folder: str
    """The folder of the project that lists its dependencies; as a rule the root, which is ""."""
    package: OwnPackage

    @property
    def file_sets(self) -> list[FileSet]:
        return [self.files, *self.shared]

    @property
    def file_count(self) -> int:
        return sum(len(each.index) for each in self.file_sets)

    @property
    def environment_source(self) -> str | None:
        """The path in the project of the file that the environment is built from."""
        source = self.environment.source if self.environment else None
        return source and posixpath.join(self.package_folder, source)

    @property
    def import_paths(self) -> list[str]:
        """The folders of the project from which Python imports the project's own packages."""
        paths = (posixpath.join(self.package_folder, each) for each in self.package.paths)
        return list(map(posixpath.normpath, paths))

    def as_stored(self, remote_dir: str) -> ProjectCopy:
        """Return what a run's manifest says of the project. `remote_dir` is absolute."""
        environment = self.environment
        names = (name for each in self.file_sets for name in each.index)
        return ProjectCopy(
            root=str(self.project.root),
            subfolder=self.project.subfolder,
            snapshot=snapshot_path(remote_dir, self.files),
            shared={str(each.shared): snapshot_path(remote_dir, each) for each in self.shared},
            environment=f"{remote_dir}/environments/{environment.name}" if environment else None,
            top_level=tuple(sorted({name.partition("/")[0] for name in names})),
        )

    def activation(self, stored: ProjectCopy, more_paths: Sequence[str]) -> str:
        """Return the lines of `enter.sh` that activate the environment and the project's code."""
        paths = [f'"$jd_top"/{quote(path)}' for path in (*more_paths, *self.import_paths)]
        lines = []
        if self.environment and stored.environment:
            activate = activation(self.environment, stored.environment).rstrip()
            lines.append(f"{activate} || jd_problem='the environment is not on this node'")
        if self.package.files:
            lines.append('export PATH="$jd_run/_code/project/bin:$PATH"')
            paths.append('"$jd_run/_code/project/site"')
        if paths:
            lines.append(f'export PYTHONPATH={":".join(paths)}"${{PYTHONPATH:+:$PYTHONPATH}}"')
        return "\n".join(lines)


def snapshot_path(remote_dir: str, files: FileSet) -> str:
    return f"{remote_dir}/snapshots/{files.series}/{files.digest}"


async def read_contents(
    project: Project,
    config: ClusterConfig,
    *,
    exclude: Sequence[str],
    without: Collection[str],
    check_sizes: Callable[[Mapping[str, int]], None],
) -> Contents:
    """List and hash a project's files, leaving out the paths in `without`.

    `check_sizes` gets the files that are about to be read, and may raise to stop that.
    """
    patterns = [*project.settings.exclude, *exclude]
    check_patterns(patterns)
    is_excluded, shared_names = matcher(patterns), shared_paths(project.settings)

    def is_apart(name: str) -> bool:
        is_results = posixpath.basename(name) == ClusterConfig.results_dir
        return is_results or name in shared_names or name in without or bool(is_excluded(name))

    def list_files() -> list[FileSet]:
        shared = (FileSet(project, is_excluded, name) for name in shared_names)
        return [FileSet(project, is_apart), *shared]

    def read_status() -> str:
        return git.read_status(project.root, every_file=True) if project.repository else ""

    sets, status = await asyncio.gather(
        asyncio.to_thread(list_files), asyncio.to_thread(read_status)
    )
    check_sizes({name: size for each in sets for name, size in each.unread_sizes().items()})
    return await asyncio.to_thread(_hashed, project, config, sets, status)


def _hashed(project: Project, config: ClusterConfig, sets: list[FileSet], status: str) -> Contents:
    files, *shared = sets
    for each in sets:
        each.hash()
    for each in shared:
        if not each.index:
            raise UsageError(
                f"{project.settings_file}: shared: {each.shared} does not exist, or has no file "
                "that may be sent. Check the path, or take it off the list."
            )
    code = None
    if project.repository:
        sent = {*files.index, *files.folders}
        code = git.to_code(status, project.repository, project.root, sent.__contains__)
    setups = [each for each in (config.job_setup, project.settings.job_setup) if each]
    setup = " && ".join(f"eval {quote(each)}" for each in setups) if setups[1:] else "".join(setups)
    folder, digests, environment = _find_environment(project, files, setup)
    return Contents(
        project=project,
        files=files,
        shared=shared,
        code=code,
        job_setup=setup,
        environment=environment,
        package_folder=folder,
        package=own_package(project.root / folder, digests),
    )


def _find_environment(
    project: Project, files: FileSet, job_setup: str
) -> tuple[str, Mapping[str, str], Environment | None]:
    """Return (the folder that lists the dependencies, the digests of its files, the environment).

    One repository may hold several packages, so the search goes from the current folder up to the
    root. A uv.lock at the root covers them all.
    """
    setting = project.settings.environment
    below = [] if "uv.lock" in files.index else list(folders_above(f"{project.subfolder}/"))
    for folder in filter(None, reversed(below)):
        start = len(folder) + 1
        digests = {k[start:]: v for k, v in files.index.items() if k.startswith(f"{folder}/")}
        found = choose_environment(project.root / folder, digests, None, job_setup)
        if found and setting in (None, found.tool):
            return folder, digests, found
    return "", files.index, choose_environment(project.root, files.index, setting, job_setup)
