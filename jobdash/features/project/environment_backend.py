"""A build backend whose wheels hold a package's metadata and none of its code.

It stands in for the backend of the project's own packages while an environment is built. The
installer then brings their dependencies, and the shared environment gets no copy of their code.
It runs on the cluster, under Python 3.8 or later, beside the `package.json` that describes one.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import tempfile
import zipfile
from email.parser import Parser
from pathlib import Path
from typing import Any

_WHEEL = "Wheel-Version: 1.0\nGenerator: jobdash\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _package() -> Any:
    return json.loads(Path(__file__).with_name("package.json").read_text("utf-8"))


def _real_backend() -> Any:
    # The copy has no git history from which to work out a version.
    os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0")
    module, _, name = _package()["backend"].partition(":")
    backend = importlib.import_module(module)
    return getattr(backend, name) if name else backend


def _metadata() -> str:
    """Return the METADATA that jobdash worked out, or else ask the package's own backend."""
    if _package()["metadata"]:
        # Hatch's way to name a path in the project.
        return str(_package()["metadata"]).replace("{root:uri}", Path.cwd().as_uri())
    backend = _real_backend()
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(backend, "prepare_metadata_for_build_wheel"):
            backend.prepare_metadata_for_build_wheel(folder)
        else:
            with zipfile.ZipFile(Path(folder, backend.build_wheel(folder))) as wheel:
                wheel.extractall(folder)
        return next(Path(folder).glob("*.dist-info/METADATA")).read_text("utf-8")


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if _package()["metadata"]:
        return []
    return list(getattr(_real_backend(), "get_requires_for_build_wheel", list)())


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    metadata = _metadata()
    fields = Parser().parsestr(metadata)
    stem = re.sub(r"[-_.]+", "_", fields["Name"]) + "-" + fields["Version"].replace("-", "_")
    record = "".join(f"{stem}.dist-info/{name},,\n" for name in ("METADATA", "WHEEL", "RECORD"))
    name = f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for file, text in (("METADATA", metadata), ("WHEEL", _WHEEL), ("RECORD", record)):
            wheel.writestr(f"{stem}.dist-info/{file}", text)
    return name


get_requires_for_build_editable = get_requires_for_build_wheel
build_editable = build_wheel
