"""What a local package declares about itself: its name, version, metadata and entry points."""

import json
import re
from pathlib import Path

from jobdash.features.project.environment_inputs import (
    LocalPackage,
    ProjectFiles,
    joined,
    lookup,
    table_at,
    texts,
)

_UNKNOWN_VERSION = "0+unknown"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_VERSION = re.compile(r"v?\d[\w.+!-]*", re.ASCII)
_VERSION_LINE = re.compile(r"""^(?:__version__|VERSION)\b[^=\n]*=\s*["']([^"']+)["']""", re.M)
_BACKEND_FOLDER = "_jobdash_backend"
_DEFAULT_BUILD_SYSTEM = {"requires": ["setuptools>=40.8"]}
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"


def package_name(project: ProjectFiles, package: LocalPackage) -> str | None:
    return next(filter(_NAME.fullmatch, _declared(project, package, "name")), None)


def module_name(name: str) -> str:
    """Return a package's name as it is written in imports and file names."""
    return re.sub(r"[-_.]+", "_", name).lower()


def package_version(project: ProjectFiles, package: LocalPackage) -> str:
    """Return the declared version, or the one in the file from which the backend would read it."""
    found = _declared(project, package, "version")
    dynamic = table_at(package.pyproject, "tool.setuptools.dynamic.version")
    modules = [attribute.rpartition(".")[0] for attribute in texts(dynamic.get("attr"))]
    modules.append(module_name(package_name(project, package) or ""))
    files = texts(dynamic.get("file"))
    for key in ("tool.hatch.version.path", "tool.pdm.version.path"):
        files += texts(lookup(package.pyproject, key))
    for module in modules:
        path = module.replace(".", "/")
        files += [f"{top}/{path}{end}" for top in ("src", ".") for end in ("/__init__.py", ".py")]
    for file in files:
        text = project.text(joined(package.folder, file))
        found += _VERSION_LINE.findall(text) or [text.strip()]
    return next(filter(_VERSION.fullmatch, found), _UNKNOWN_VERSION)


def _declared(project: ProjectFiles, package: LocalPackage, key: str) -> list[str]:
    """Return the values that pyproject.toml, setup.cfg and setup.py give for a key."""
    setup_cfg = project.ini(joined(package.folder, "setup.cfg"))
    setup_py = project.text(joined(package.folder, "setup.py")).partition("setup(")[2]
    return [
        *texts(lookup(package.pyproject, f"project.{key}")),
        *texts(lookup(package.pyproject, f"tool.poetry.{key}")),
        *texts(setup_cfg.get("metadata", {}).get(key)),
        *re.findall(rf"""\b{key}\s*=\s*["']([^"']+)["']""", setup_py),
    ]


def metadata(package: LocalPackage, name: str, version: str) -> str:
    """Return the text of the package's METADATA file."""
    table = table_at(package.pyproject, "project")
    fields = [("Metadata-Version", "2.1"), ("Name", name), ("Version", version)]
    fields += [("Summary", text) for text in texts(table.get("description"))]
    fields += [("Requires-Python", text) for text in texts(table.get("requires-python"))]
    fields += [("Requires-Dist", text) for text in texts(table.get("dependencies"))]
    for extra, requirements in table_at(table, "optional-dependencies").items():
        fields.append(("Provides-Extra", extra))
        for requirement in texts(requirements):
            wanted, _, marker = requirement.partition(";")
            condition = f"({marker.strip()}) and " if marker else ""
            fields.append(("Requires-Dist", f'{wanted} ; {condition}extra == "{extra}"'))
    return "".join(f"{field}: {' '.join(value.split())}\n" for field, value in fields)


def entry_points(project: ProjectFiles, package: LocalPackage) -> dict[str, dict[str, str]]:
    """Return each group of entry points, as names and the objects that they stand for."""
    setup_cfg = project.ini(joined(package.folder, "setup.cfg"))
    declared: list[tuple[str, object]] = [
        (group, dict(re.findall(r"(\S+?)\s*=\s*(.+)", lines)))
        for group, lines in setup_cfg.get("options.entry_points", {}).items()
    ]
    for key in ("tool.poetry.plugins", "project.entry-points"):
        declared += table_at(package.pyproject, key).items()
    for group, key in (
        ("console_scripts", "tool.poetry.scripts"),
        ("console_scripts", "project.scripts"),
        ("gui_scripts", "project.gui-scripts"),
    ):
        declared.append((group, lookup(package.pyproject, key)))
    groups: dict[str, dict[str, str]] = {}
    for group, entries in declared:
        for name, target in entries.items() if isinstance(entries, dict) else ():
            if isinstance(target, str):
                groups.setdefault(group, {})[name] = target
    return groups


def stand_in_files(project: ProjectFiles, package: LocalPackage) -> dict[str, str]:
    """Return the files that give a package the backend in `environment_backend.py`."""
    import tomli_w

    pyproject = dict(package.pyproject)
    real = table_at(pyproject, "build-system") or _DEFAULT_BUILD_SYSTEM
    description = {"backend": real.get("build-backend", _DEFAULT_BACKEND), "metadata": ""}
    if package.declares_dependencies:
        table, version = pyproject["project"], package_version(project, package)
        description["metadata"] = metadata(package, table["name"], version)
        if "version" not in texts(table.get("dynamic")):
            pyproject["project"] = {"version": version, **table}
    pyproject["build-system"] = {
        "requires": [] if package.declares_dependencies else texts(real.get("requires")),
        "build-backend": "jobdash_backend",
        "backend-path": [_BACKEND_FOLDER, *texts(real.get("backend-path"))],
    }
    backend = Path(__file__).with_name("environment_backend.py")
    files = {
        "pyproject.toml": tomli_w.dumps(pyproject),
        f"{_BACKEND_FOLDER}/jobdash_backend.py": backend.read_text("utf-8"),
        f"{_BACKEND_FOLDER}/package.json": json.dumps(description),
    }
    return {joined(package.folder, name): text for name, text in files.items()}
