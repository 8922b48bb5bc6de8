"""Finding the project that a folder is in, and reading the project's settings."""

import posixpath
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from jobdash.config.load import checked, read_toml
from jobdash.config.models import ProjectConfig
from jobdash.errors import UsageError
from jobdash.features.project import environments, git
from jobdash.model.text import nearest_or_all

_ROOT_MARKS = ("pyproject.toml", "requirements.txt", "environment.yml", "environment.yaml")


@dataclass(frozen=True, slots=True, kw_only=True)
class Project:
    """A project's place on this machine, and its settings."""

    root: Path
    subfolder: str
    """Where in the project the user is; empty at the root."""
    repository: Path | None
    """The top folder of the git repository that holds the project, if one does."""
    ignored_by: Path | None
    """The repository that ignores the user's folder, which is therefore a project of its own."""
    settings: ProjectConfig
    settings_file: Path | None

    @property
    def holds_home(self) -> bool:
        return Path.home().resolve().is_relative_to(self.root)


def find_project(folder: Path) -> Project:
    """Return the project that `folder` is in.

    Its root is the nearest folder with settings, or else the top of the git repository, or else the
    nearest folder that lists dependencies, or else `folder`.
    """
    folder = folder.resolve()
    above = possible_roots(folder)
    repository, ignored_by = git.repository_of(above), None
    if repository and git.ignores(repository, folder):
        above = [each for each in above if repository in each.parents]
        repository, ignored_by = None, repository
    elif repository:
        above = [each for each in above if each.is_relative_to(repository)]
    marked = (each for each in above if any((each / name).is_file() for name in _ROOT_MARKS))
    root, file, settings = repository or next(marked, folder), None, ProjectConfig()
    for each in above:
        if found := _read_settings(each):
            root, (file, settings) = each, found
            break
    return Project(
        root=root,
        subfolder="/".join(folder.relative_to(root).parts),
        repository=repository,
        ignored_by=ignored_by,
        settings=settings,
        settings_file=file,
    )


def possible_roots(folder: Path) -> list[Path]:
    """Return a folder, and its parents up to but without the home folder.

    A stray file or a repository of dotfiles in the home folder must not make it every project.
    """
    home = Path.home().resolve()
    return [folder, *(each for each in folder.parents if not home.is_relative_to(each))]


def _read_settings(folder: Path) -> tuple[Path, ProjectConfig] | None:
    """Return (the file, its settings) if the folder has jobdash.toml or a `[tool.jobdash]`."""
    tables = {}
    if (file := folder / "jobdash.toml").is_file():
        tables[file] = read_toml(file)
    if (file := folder / "pyproject.toml").is_file():
        tools = read_toml(file).get("tool")
        if isinstance(tools, dict) and "jobdash" in tools:
            tables[file] = tools["jobdash"]
    if len(tables) > 1:
        raise UsageError(
            f"{folder} has settings both in jobdash.toml and in [tool.jobdash] of pyproject.toml. "
            "Keep them in one place."
        )
    if not tables:
        return None
    file, table = tables.popitem()
    settings = checked(ProjectConfig, table, str(file))
    if settings.environment not in (None, *environments.SETTINGS):
        raise UsageError(
            f"{file}: environment: {settings.environment!r} is not a known environment. "
            f"{nearest_or_all(settings.environment or '', environments.SETTINGS)}"
        )
    for name in settings.shared:
        _require_inside(folder, name, file)
    return file, settings


def shared_paths(settings: ProjectConfig) -> list[str]:
    """Return the shared paths in their plain form, without any that lies inside another."""
    names = sorted({_plain(name) for name in settings.shared})
    return [name for name in names if not any(name.startswith(f"{other}/") for other in names)]


def _plain(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _require_inside(root: Path, name: str, file: Path) -> None:
    path = _plain(name)
    is_relative = not PureWindowsPath(path).anchor and path.split("/")[0] not in (".", "..", "~")
    if not (is_relative and "\0" not in path and root in (root / path).resolve().parents):
        raise UsageError(
            f"{file}: shared: {name!r} is not inside the project, or is a link that leads out of "
            "it. A project's settings can send only its own folders. Send others with --upload."
        )
