"""Making a script that was saved on Windows fit to run on the cluster. No other file is changed."""

import codecs
import re
from pathlib import Path, PurePath

_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ksh", ".csh", ".tcsh", ".sbatch", ".slurm")
# HTCondor takes CRLF, but no byte order mark. Subtitles are also saved as .sub.
_HTCONDOR_SUFFIXES = (".dag", ".sub", ".submit")
_HTCONDOR_LINE = re.compile(rb"(?im)^\s*(?:#|[+\w.]+\s*=|(?:job|splice|subdag|include|config)\s)")
# Data may start with `#!` too, as GTF and PLUMED files do, but then names no interpreter.
_INTERPRETER = re.compile(rb"#![ \t]*/")
_FIRST_LINE_BYTES = 4096
_LARGEST_SCRIPT = 4 * 2**20


def mend(name: str, content: bytes) -> bytes:
    """Return a file as it is sent: a script loses CRLF line ends and a byte order mark."""
    # An installer is a script with an archive at its end.
    if not _needs_mending(name, content) or len(content) > _LARGEST_SCRIPT or b"\0" in content:
        return content
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def mended_script(path: Path) -> bytes | None:
    """Return what to send in place of this file; None if it goes as it is."""
    with path.open("rb") as file:
        content = file.read(_FIRST_LINE_BYTES)
        if not _needs_mending(path.name, content):
            return None
        content += file.read(_LARGEST_SCRIPT)
    mended = mend(path.name, content)
    return None if mended == content else mended


def _needs_mending(name: str, content: bytes) -> bool:
    """Go by the first line: if that ends in a plain LF, a later CR may be meant."""
    line = content[:_FIRST_LINE_BYTES].partition(b"\n")[0]
    is_script = _INTERPRETER.match(line.removeprefix(codecs.BOM_UTF8))
    if name.lower().endswith(_HTCONDOR_SUFFIXES) and line.startswith(codecs.BOM_UTF8):
        return bool(_HTCONDOR_LINE.search(content[len(codecs.BOM_UTF8) : _FIRST_LINE_BYTES]))
    from_windows = line.endswith(b"\r") or line.startswith(codecs.BOM_UTF8)
    return from_windows and bool(is_script or PurePath(name).suffix.lower() in _SHELL_SUFFIXES)
