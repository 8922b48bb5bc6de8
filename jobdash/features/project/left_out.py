"""The files that stay on this machine unless the user names them: secrets and environments."""

import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from jobdash.model.patterns import matcher
from jobdash.model.text import list_some

KEPT_FOLDER = ".jobdash-kept"
"""The subfolder of a work folder for backups of the user's files that jobdash replaces.

It is hidden, and away from the originals, so that no job's `data/*` picks up a backup.
"""
NEVER_SENT = frozenset({".git", "__pycache__", KEPT_FOLDER})
"""No job needs these, so they are left out silently."""

_is_secret_name = matcher(
    [
        *(".env", ".env.*", "*.env", ".envrc"),
        *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".secrets"),
        *(".netrc", "_netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials", ".s3cfg"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
        *("*.p12", "*.pfx", "*.ppk", "*.keytab", "x509up_u*"),
        *("credentials", "credentials.json", "client_secret*.json", "kaggle.json", "rclone.conf"),
        *(".renviron", ".huggingface", "config.local", ".boto", ".my.cnf", ".cdsapirc"),
        *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
    ]
)
_is_template_name = matcher(["*.example", "*.sample", "*.template"])
_ENVIRONMENT_NAMES = frozenset({".venv", "venv", ".tox", ".nox", ".pixi"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
# Simulation codes name their input decks `.key` too, but those are larger than any key.
_KEY_SUFFIXES = (".pem", ".key")
_LARGEST_KEY_BYTES = 2**14
_PRIVATE_KEY = re.compile(rb'(?:^|"private_key":\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.MULTILINE)


class Reason(StrEnum):
    """Why a file or folder is left out."""

    SECRET = "secrets"
    ENVIRONMENT = "environments"


def reason_to_leave_out(path: Path) -> Reason | None:
    """Return why this file or folder stays on this machine; None if it may be sent."""
    name = path.name.lower()
    if path.is_dir() and (
        name in _ENVIRONMENT_NAMES or any((path / mark).exists() for mark in _ENVIRONMENT_MARKS)
    ):
        return Reason.ENVIRONMENT
    if has_secret_name(name):
        return Reason.SECRET
    is_small_file = path.is_file() and path.stat().st_size <= _LARGEST_KEY_BYTES
    if is_small_file and (name.endswith(_KEY_SUFFIXES) or _holds_private_key(path)):
        return Reason.SECRET
    return None


def has_secret_name(path: str) -> bool:
    """Tell whether a file, or a folder above it, has a name that is known to hold credentials."""
    return bool(_is_secret_name(path.lower())) and not _is_template_name(path.lower())


def describe_left_out(reasons: Mapping[str, Reason]) -> str | None:
    """Return a message that names the files that were left out, if there are any."""
    parts = []
    for reason in Reason:
        if names := [name for name, why in reasons.items() if why is reason]:
            parts.append(f"{reason} ({list_some(names, most=5)})")
    if not parts:
        return None
    return f"Left out {' and '.join(parts)}. To send one, name it with --upload."


def _holds_private_key(path: Path) -> bool:
    content = path.read_bytes()
    # The plain search rules out nearly every file, about 30 times as fast as the pattern.
    return b"PRIVATE KEY" in content and bool(_PRIVATE_KEY.search(content))
