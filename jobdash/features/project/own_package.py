"""Makes a project's own packages importable from a run's copy, as an editable install would."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobdash.errors import UsageError
from jobdash.features.project.environment_inputs import (
    Inputs,
    LocalPackage,
    ProjectFiles,
    joined,
    listed,
    lookup,
    table_at,
    texts,
)
from jobdash.features.project.environment_packages import (
    entry_points,
    metadata,
    module_name,
    package_name,
    package_version,
)
from jobdash.features.project.environments import TOOLS

# The keys that name the folders in which a backend finds packages.
_IMPORT_ROOT_KEYS = (
    "tool.setuptools.packages.find.where",
    "tool.uv.build-backend.module-root",
    "tool.hatch.build.targets.wheel.sources",
    "tool.hatch.build.sources",
    "tool.hatch.build.dev-mode-dirs",
    "tool.pdm.build.package-dir",
    "tool.maturin.python-source",
)
# The keys that name the packages' own folders.
_PACKAGE_KEYS = (
    "tool.hatch.build.targets.wheel.packages",
    "tool.hatch.build.packages",
    "tool.scikit-build.wheel.packages",
)
_SETUP_ROOT = re.compile(
    r"""package_dir\s*=\s*\{\s*(?:""|'')\s*:\s*["']([^"']+)"""  # setup.py
    r"|^package_dir\s*=\s*=\s*(\S+)",  # setup.cfg
    re.M,
)
_SCRIPT_NAME = re.compile(r"\w[\w.+-]*")
_TARGET = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)")
# Python puts a script's folder first on the path, where `train.py` would hide a module `train`.
_SCRIPT = """#!/usr/bin/env python3
import os, sys
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""


@dataclass(frozen=True, slots=True)
class OwnPackage:
    """What a job needs in order to import the project's code, and to run its scripts."""

    paths: tuple[str, ...]
    """Folders of the project that go first on PYTHONPATH; "." is its root."""
    files: Mapping[str, bytes]
    """Generated files: `bin/NAME` belongs on the PATH, and the folder `site` on PYTHONPATH."""


def own_package(root: Path, names: Collection[str]) -> OwnPackage:
    """Find the project's package, workspace members and editable dependencies among `names`."""
    project = ProjectFiles(root, names)
    inputs = Inputs(project)
    # A file that cannot be parsed is an error only if the environment is built from it.
    with suppress(UsageError):
        inputs.add_pyproject("pyproject.toml")
    for tool in TOOLS:
        with suppress(UsageError):
            if tool.source in names:
                tool.follow(inputs, tool.source)
    inputs.packages.setdefault(".", LocalPackage(".", {}, in_workspace=True))
    paths: list[str] = []
    files: dict[str, str] = {}
    for package in inputs.packages.values():
        with suppress(UsageError):
            paths += _import_roots(project, package)
            files = dict(_installed_files(project, package)) | files
    encoded = {name: text.encode() for name, text in files.items()}
    return OwnPackage(tuple(dict.fromkeys(paths)), encoded)


def _import_roots(project: ProjectFiles, package: LocalPackage) -> list[str]:
    """Return the folders from which a package's modules are imported."""
    folder = package.folder
    declared = [joined(folder, path) for path in _declared_roots(project, package)]
    if present := [path for path in declared if project.under(path)]:
        return present
    src, name = joined(folder, "src"), package_name(project, package)
    modules = [file for file in project.under(src) if file.endswith(".py")]
    # With an __init__.py of its own, `src` is itself the package.
    is_root = bool(modules) and f"{src}/__init__.py" not in modules
    if name is None and joined(folder, "setup.py") not in project.names:
        return [src] if is_root and any("/" in file[len(src) + 1 :] for file in modules) else []
    is_flat = joined(folder, f"{module_name(name or '')}/__init__.py") in project.names
    return [src] if is_root and not is_flat else [folder]


def _declared_roots(project: ProjectFiles, package: LocalPackage) -> Iterator[str]:
    pyproject = package.pyproject
    for key in _IMPORT_ROOT_KEYS:
        value = lookup(pyproject, key)
        if isinstance(value, dict):  # Hatch maps each folder to its place in the wheel.
            value = [path for path, place in value.items() if not place]
        yield from ["."] if value == "" else texts(value)
    for key in _PACKAGE_KEYS:
        yield from (joined(path, "..") for path in texts(lookup(pyproject, key)))
    for module, path in table_at(pyproject, "tool.setuptools.package-dir").items():
        path, tail = posixpath.normpath(str(path)), module.replace(".", "/")
        if not module or f"/{path}".endswith(f"/{tail}"):
            yield path.removesuffix(tail)
    for entry in listed(lookup(pyproject, "tool.poetry.packages")):
        yield from texts(lookup(entry, "from")) or ["."]
    for file in ("setup.py", "setup.cfg"):
        for match in _SETUP_ROOT.finditer(project.text(joined(package.folder, file))):
            yield match[1] or match[2]


def _installed_files(project: ProjectFiles, package: LocalPackage) -> Iterator[tuple[str, str]]:
    """Yield the paths and texts of the metadata and scripts that an installer would write."""
    name = package_name(project, package)
    if name is None:
        return
    version, groups = package_version(project, package), entry_points(project, package)
    info = f"site/{module_name(name)}-{version.replace('-', '_')}.dist-info"
    yield f"{info}/METADATA", metadata(package, name, version)
    sections = (
        f"[{group}]\n" + "".join(f"{key} = {target}\n" for key, target in entries.items())
        for group, entries in groups.items()
    )
    if groups:
        yield f"{info}/entry_points.txt", "\n".join(sections)
    scripts = groups.get("gui_scripts", {}) | groups.get("console_scripts", {})
    for script, target in scripts.items():
        if _SCRIPT_NAME.fullmatch(script) and (match := _TARGET.match(target)):
            module, function = match.groups()
            first = function.partition(".")[0]
            yield f"bin/{script}", _SCRIPT.format(module=module, first=first, function=function)
