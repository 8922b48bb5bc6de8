"""Reading a whole file from the cluster, with its exact bytes."""

from collections.abc import Callable

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.files.folder import SCRIPT, cannot_read
from jobdash.model.text import one_line

_SAMPLE_BYTES = 8192


def is_binary(start: bytes) -> bool:
    """Tell whether a file that starts with these bytes is not text, by the test that git uses."""
    return b"\0" in start[:_SAMPLE_BYTES]


async def stream_file(cluster: Cluster, path: str, write: Callable[[bytes], object]) -> None:
    """Pass a regular file's bytes to `write` as they arrive. Raise unless they all have."""
    first_line = b""

    async def take(data: bytes) -> None:
        nonlocal first_line
        if not first_line.endswith(b"\n"):
            start, newline, data = data.partition(b"\n")
            first_line += start + newline
        if data:
            write(data)

    done = await cluster.context.shell.hung.stream([path], SCRIPT.call("print_file", path), take)
    if first_line != b"file\n":
        raise cannot_read(path, first_line.strip())
    if not done.ok:
        said = one_line(done.stderr.strip().rpartition(": ")[2]) or "the read was cut short"
        raise JobdashError(f"Cannot read all of {path}: {said}. Try again.")
