"""Remembering which paths of this machine the user has sent to a cluster.

`--edited` takes its paths from a run's manifest, which whoever controls the cluster could rewrite.
So each set of paths leaves an empty file here, named by its digest, and any other needs consent.
A dev run's mark covers the files' contents too, so it shows whether they came from that folder.
"""

from contextlib import suppress
from pathlib import Path

from jobdash.cluster.run_folders.manifest import CodeKind, Manifest
from jobdash.features.project.files import digest_of
from jobdash.options import state_dir

_FORMAT = 1


def remember_sources(manifest: Manifest) -> None:
    if manifest.has_local_files:
        with suppress(OSError):
            _mark(manifest).parent.mkdir(0o700, parents=True, exist_ok=True)
            _mark(manifest).touch()


def are_sources_known(manifest: Manifest) -> bool:
    return _mark(manifest).exists()


def _mark(manifest: Manifest) -> Path:
    local = manifest.local
    assert local
    paths = [local.folder, local.kind, local.file, local.uploads, local.exclude]
    if local.kind is CodeKind.MATLAB_SESSION:
        paths.append(local.code_digest)  # It is the digest of the file that has the other paths.
    if manifest.is_dev and manifest.project:
        paths = [manifest.project.root, *manifest.project.digests]
    return state_dir() / f"sources-{_FORMAT}" / digest_of([*paths, bool(manifest.project)])
