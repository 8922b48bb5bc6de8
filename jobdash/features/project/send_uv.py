"""Sends uv from this machine to a cluster whose login node cannot download it."""

import asyncio
import gzip
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError
from jobdash.model.text import one_line
from jobdash.transport.lane import Payload
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "send_uv.sh")
# The wheels for each system, best first. The musl build is static, so it suits any Linux.
_PLATFORMS = {
    "Linux": ("musllinux_1_1_{}", "manylinux2014_{}", "manylinux_2_28_{}"),
    "Darwin": ("macosx_11_0_{}",),
}
_DOWNLOAD = "download --quiet --retries 1 --no-deps --only-binary :all: --python-version 312 uv"
_DOWNLOAD_SECONDS = 300
_SEND_SECONDS = 1800
_CHUNK_BYTES = 2**18


async def send_uv(context: ClusterContext, tools: str, on_line: Callable[[str], None]) -> None:
    """Put uv in the folder `tools`: this machine's if it runs there, or else one from a wheel."""
    system, _, machine = (await context.shell.run("uname -sm")).text.strip().partition(" ")
    cause = f"neither it nor this machine could download uv for {system} on {machine} with pip"
    for obtain in (_installed_here, _downloaded):
        if program := await asyncio.to_thread(obtain, system, machine):
            on_line("Sending uv from this machine")
            packed = await asyncio.to_thread(gzip.compress, program, 3)
            done = await context.shell.run(
                _SCRIPT.call("receive_uv", tools),
                stdin=Payload(len(packed), _chunks(packed)),
                timeout=_SEND_SECONDS,
            )
            if done.ok:
                return
            cause = one_line(done.stderr).strip()[-300:] or "the program does not run there"
    raise JobdashError(
        f"Cannot put uv in {tools} on {context.name}: {cause}. "
        "Install uv there yourself, in ~/.local/bin, or load it in `job_setup`."
    )


async def _chunks(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), _CHUNK_BYTES):
        yield data[start : start + _CHUNK_BYTES]


def _installed_here(system: str, machine: str) -> bytes | None:
    path = shutil.which("uv")
    if path is None or (system, machine) != (platform.system(), platform.machine()):
        return None
    program = Path(path).read_bytes()
    # A version manager puts a script in the program's place.
    return None if program.startswith(b"#!") else program


def _downloaded(system: str, machine: str) -> bytes | None:
    """Return the program in uv's wheel for a system, by any pip that this machine has."""
    # A jobdash that uv or pipx installed has no pip of its own.
    pips = ([sys.executable, "-m", "pip"], ["python3", "-m", "pip"], ["uv", "tool", "run", "pip"])
    for pip in pips:
        for tag in _PLATFORMS.get(system, ()):
            with (
                tempfile.TemporaryDirectory() as folder,
                suppress(OSError, subprocess.SubprocessError, zipfile.BadZipFile),
            ):
                subprocess.run(
                    [*pip, *_DOWNLOAD.split(), "--platform", tag.format(machine)],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_DOWNLOAD_SECONDS,
                )
                for path in Path(folder).glob("uv-*.whl"):
                    with zipfile.ZipFile(path) as wheel:
                        for name in wheel.namelist():
                            if name.endswith("/scripts/uv"):
                                return wheel.read(name)
    return None
