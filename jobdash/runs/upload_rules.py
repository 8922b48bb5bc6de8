"""What an upload leaves out of a folder, unless the user names it by itself."""

import re
from enum import StrEnum
from pathlib import Path

from jobdash.model.patterns import matcher
from jobdash.runs.kept import KEPT_FOLDER

NEVER_SENT = frozenset({".git", "__pycache__", KEPT_FOLDER})
"""No job needs these, so they are left out without a word."""

_is_secret_name = matcher(
    [
        *(".env", ".env.*", "*.env", ".envrc"),
        *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".secrets"),
        *(".netrc", "_netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials", ".s3cfg"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
        *("*.p12", "*.pfx", "*.ppk", "*.keytab", "x509up_u*"),
        *("credentials", "credentials.json", "client_secret*.json", "kaggle.json", "rclone.conf"),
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


class LeftOut(StrEnum):
    """Why a file or folder is not uploaded."""

    SECRET = "secrets"
    ENVIRONMENT = "environments"


def reason_to_leave_out(path: Path) -> LeftOut | None:
    """Return why this file or folder stays on this machine; None if it may be sent."""
    name, is_folder = path.name.lower(), path.is_dir()
    if is_folder and (
        name in _ENVIRONMENT_NAMES or any((path / mark).exists() for mark in _ENVIRONMENT_MARKS)
    ):
        return LeftOut.ENVIRONMENT
    if _is_secret_name(name) and not _is_template_name(name):
        return LeftOut.SECRET
    is_small_file = not is_folder and path.is_file() and path.stat().st_size <= _LARGEST_KEY_BYTES
    if is_small_file and (name.endswith(_KEY_SUFFIXES) or _PRIVATE_KEY.search(path.read_bytes())):
        return LeftOut.SECRET
    return None
