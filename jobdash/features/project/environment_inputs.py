"""Finds what a project's dependency files include or name: more files, and local packages."""

import codecs
import configparser
import fnmatch
import posixpath
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobdash.errors import FileContentError, reading

_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_INCLUDES = {"-r", "--requirement", "-c", "--constraint"}
_INDEXES = {"-f", "--find-links", "-i", "--index-url", "--extra-index-url"}
_EDITABLE = {"-e", "--editable"}
# The ways to write "in this project" before a path.
_HERE = re.compile(r"^(?:file:/*)?(?:\$\{PROJECT_ROOT\}|\$\{PWD\}|\{root:uri\})/?|^file:(?://)?")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEPENDENCY_KEYS = (
    "project.name",
    "project.requires-python",
    "project.dependencies",
    "project.optional-dependencies",
    "dependency-groups",
    "tool.uv",
)
# These count only where the build backend works out the dependencies.
_BACKEND_KEYS = ("build-system", "tool.poetry", "tool.setuptools.dynamic", "tool.hatch.metadata")


def lookup(table: object, dotted_key: str) -> Any:
    """Return the value at a key such as `tool.uv.sources`, or None."""
    for key in dotted_key.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def table_at(table: object, dotted_key: str) -> dict[str, Any]:
    found = lookup(table, dotted_key)
    return found if isinstance(found, dict) else {}


def listed(value: object) -> list[Any]:
    """Return a value that may be one item or a list of them, as a list."""
    return value if isinstance(value, list) else [value] if value else []


def texts(value: object) -> list[str]:
    return [item for item in listed(value) if isinstance(item, str)]


def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


@dataclass(frozen=True, slots=True)
class LocalPackage:
    """A Python package whose code is imported from the run's copy of the project."""

    folder: str
    pyproject: dict[str, Any]
    in_workspace: bool

    @property
    def declares_dependencies(self) -> bool:
        """Whether its dependencies can be read without running its build backend."""
        dynamic = set(texts(lookup(self.pyproject, "project.dynamic")))
        named = isinstance(lookup(self.pyproject, "project.name"), str)
        return named and not dynamic & {"dependencies", "optional-dependencies"}


class ProjectFiles:
    """Reads the files of a project that are sent, and no others."""

    def __init__(self, root: Path, names: Collection[str]) -> None:
        self._root = root.resolve()
        self.names = names

    def under(self, path: str) -> list[str]:
        """Return the file at this path, or all the files in this folder."""
        if path in self.names:
            return [path]
        start = "" if path == "." else f"{path}/"
        return [name for name in self.names if name.startswith(start)]

    def is_package(self, folder: str) -> bool:
        return any(joined(folder, name) in self.names for name in _BUILD_FILES)

    def text(self, name: str) -> str:
        """Return a file's text. It is empty for a file that is not sent, or lies outside."""
        path = self._root / name
        if name not in self.names or not path.resolve().is_relative_to(self._root):
            return ""
        with reading(path):
            data = path.read_bytes()
        # `pip freeze >requirements.txt` writes UTF-16 in PowerShell.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\r\n", "\n")

    def toml(self, name: str) -> dict[str, Any]:
        with reading(self._root / name):
            try:
                return tomllib.loads(self.text(name))
            except tomllib.TOMLDecodeError as error:
                raise FileContentError(f"is not valid TOML: {error}. Correct it.") from None

    def yaml(self, name: str) -> object:
        import yaml

        with reading(self._root / name):
            try:
                return yaml.load(self.text(name), yaml.BaseLoader)
            except yaml.YAMLError as error:
                said = " ".join(str(error).replace('in "<unicode string>",', "at").split())
                raise FileContentError(f"is not valid YAML: {said}. Correct it.") from None

    def ini(self, name: str) -> Mapping[str, Mapping[str, str]]:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        with reading(self._root / name):
            try:
                parser.read_string(self.text(name), name)
            except configparser.Error as error:
                raise FileContentError(f"cannot be parsed: {error}. Correct it.") from None
        return {section: dict(parser[section]) for section in parser.sections()}


class Inputs:
    """Everything that decides an environment. Each `add_` method follows one kind of file."""

    def __init__(self, project: ProjectFiles) -> None:
        self.project = project
        self.files: set[str] = set()
        """Files whose whole content counts."""
        self.tables: dict[str, object] = {}
        """The parts that count of each pyproject.toml."""
        self.packages: dict[str, LocalPackage] = {}
        self.variables: dict[str, str] = {}
        self.unsent: set[str] = set()
        """Paths that are named, but are not among the project's files."""
        self._followed: set[str] = set()

    def add_lock(self, name: str) -> None:
        # A lock names no local path that pyproject.toml does not, and is slow to parse.
        self.files.add(name)
        self.add_pyproject("pyproject.toml")

    def add_pyproject(self, name: str) -> None:
        self._add_uv_settings()
        self._add_package(joined(name, ".."), in_workspace=True)

    def add_requirements(self, name: str) -> None:
        self._add_uv_settings()
        self._add_requirements_file(name)

    def add_conda_file(self, name: str) -> None:
        self.files.add(name)
        content = self.project.yaml(name)
        self.variables |= {key: str(value) for key, value in table_at(content, "variables").items()}
        for channel in texts(lookup(content, "channels")):
            if channel.startswith((".", "file:")):
                self._add_path(".", channel)
        for dependency in listed(lookup(content, "dependencies")):
            for line in texts(lookup(dependency, "pip")):
                self._add_requirement(line, ".")

    def _add_uv_settings(self) -> None:
        self.files.update({".python-version", "uv.toml"}.intersection(self.project.names))
        settings = table_at(self.project.toml("pyproject.toml"), "tool.uv")
        self.tables["tool.uv"] = settings
        for table in (settings, self.project.toml("uv.toml")):
            self._add_indexes(".", table)

    def _add_indexes(self, folder: str, settings: dict[str, Any]) -> None:
        places = [lookup(index, "url") for index in listed(settings.get("index"))]
        for key in ("find-links", "index-url", "extra-index-url"):
            places += listed(settings.get(key)) + listed(lookup(settings, f"pip.{key}"))
        for place in texts(places):
            self._add_path(folder, place)

    def _add_requirements_file(self, name: str) -> None:
        if self._is_new(name):
            self._add_path(".", name)
            for line in self.project.text(name).replace("\\\n", "").splitlines():
                self._add_requirement(line, joined(name, ".."))

    def _add_requirement(self, line: str, folder: str) -> None:
        """Follow a line of a requirements file in `folder`. Packages' paths start at the root."""
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        match = _OPTION.fullmatch(line)
        option, value = (match[1], match[2].strip("\"'")) if match else ("", line)
        if option in _INCLUDES:
            if path := _local_path(folder, value):
                self._add_requirements_file(path)
        elif option in _INDEXES:
            beside = _local_path(folder, value)
            self._add_path(folder if beside and self.project.under(beside) else ".", value)
        elif option in _EDITABLE or not option:
            self._add_dependency(".", value, editable=bool(option))

    def _add_dependency(self, folder: str, requirement: str, *, editable: bool = False) -> None:
        """Follow a requirement, if it is a local path such as `name @ ./lib[extra]; marker`."""
        place = re.sub(r"^[\w.-]+\s*(\[.*?\])?\s*@\s*", "", requirement)
        place = re.split(r"[;#\[]|\s--", place)[0].strip().strip("\"'")
        is_path = place.startswith((".", "file:")) or "/" in place or place.endswith(_ARCHIVES)
        if (editable or is_path) and (path := _local_path(folder, place)):
            self._add_source(path, editable=editable)

    def _add_source(self, path: str, *, editable: bool) -> None:
        if (editable or path == ".") and self.project.is_package(path):
            self._add_package(path)
        elif self._is_new(path):
            self._add_path(".", path)
            self._add_named_in(path, self.project.toml(joined(path, "pyproject.toml")))

    def _add_package(self, folder: str, *, in_workspace: bool = False) -> None:
        if folder in self.packages:
            return
        name = joined(folder, "pyproject.toml")
        pyproject = self.project.toml(name)
        package = self.packages[folder] = LocalPackage(folder, pyproject, in_workspace)
        keys: tuple[str, ...] = _DEPENDENCY_KEYS
        if not package.declares_dependencies:
            keys += _BACKEND_KEYS
            self.files.update(self._backend_inputs(package))
        self.tables[name] = [lookup(pyproject, key) for key in keys]
        for member in self._members(package):
            self._add_package(member, in_workspace=True)
        self._add_named_in(folder, pyproject)

    def _add_named_in(self, folder: str, pyproject: dict[str, Any]) -> None:
        """Follow the local paths in a pyproject.toml."""
        self._add_indexes(folder, table_at(pyproject, "tool.uv"))
        for sources in table_at(pyproject, "tool.uv.sources").values():
            for source in listed(sources):
                for place in texts(lookup(source, "path")):
                    if path := _local_path(folder, place):
                        self._add_source(path, editable=bool(source.get("editable")))
        for requirements in (
            lookup(pyproject, "project.dependencies"),
            *table_at(pyproject, "project.optional-dependencies").values(),
            *table_at(pyproject, "dependency-groups").values(),
        ):
            for requirement in texts(requirements):
                self._add_dependency(folder, requirement)

    def _members(self, package: LocalPackage) -> Iterator[str]:
        """Yield the folders of the uv workspace that has this package as its root."""
        workspace = table_at(package.pyproject, "tool.uv.workspace")

        def is_among(key: str, folder: str) -> bool:
            patterns = (joined(package.folder, pattern) for pattern in texts(workspace.get(key)))
            return any(
                fnmatch.fnmatchcase(folder, pattern)
                and ("**" in pattern or folder.count("/") == pattern.count("/"))
                for pattern in patterns
            )

        for name in sorted(self.project.names) if workspace else ():
            folder, _, file = name.rpartition("/")
            is_member = folder and file == "pyproject.toml" and is_among("members", folder)
            if is_member and not is_among("exclude", folder):
                yield folder

    def _backend_inputs(self, package: LocalPackage) -> list[str]:
        """Return the files from which a build backend is likely to read the dependencies."""
        dynamic = table_at(package.pyproject, "tool.setuptools.dynamic")
        entries = [
            dynamic.get("dependencies"),
            *table_at(dynamic, "optional-dependencies").values(),
        ]
        named = [file for entry in entries for file in texts(lookup(entry, "file"))]
        patterns = ("setup.py", "setup.cfg", "*requirements*.txt", "requirements*.in", *named)
        return [
            name
            for pattern in patterns
            for name in fnmatch.filter(self.project.names, joined(package.folder, pattern))
        ]

    def _add_path(self, folder: str, place: str) -> None:
        if path := _local_path(folder, place):
            found = self.project.under(path)
            if path == ".":  # As in `--find-links .`, which does not mean the code.
                found = [name for name in found if name.endswith(_ARCHIVES)]
            elif not found:
                self.unsent.add(path)
            self.files.update(found)

    def _is_new(self, path: str) -> bool:
        new = path not in self._followed
        self._followed.add(path)
        return new


def _local_path(folder: str, place: str) -> str | None:
    """Return a relative place as a path from the project's root; None for a URL or a full path."""
    path = _HERE.sub("", place)
    return None if not place or "://" in path or path.startswith("/") else joined(folder, path)
