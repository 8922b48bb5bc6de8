"""Starting Jupyter in a dev job, and opening it in this machine's browser."""

import asyncio
import html
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, UnreachableError
from jobdash.features.dev.session import session_script
from jobdash.features.dev.shell import require_running
from jobdash.features.live.forward import Address
from jobdash.features.live.inside import enter, nodes_of
from jobdash.features.live.room import NearLimitError, room_for_commands
from jobdash.model.job import Job
from jobdash.model.text import mask_secrets, one_line

_START_SECONDS = 300
_MOST_BYTES = 2**16


class _ServerFile(BaseModel):
    """What Jupyter writes about itself once it has started."""

    port: int = Field(gt=0, lt=2**16)
    base_url: str = "/"
    token: str = ""
    password: bool = False
    secure: bool = False


async def start_jupyter(cluster: Cluster, run: StoredRun, job: Job) -> Address:
    """Start the environment's Jupyter on the node's loopback, unless it runs already."""
    try:
        output, said = await _call(cluster, run, job, "report_jupyter", run.top_folder)
        server = _ServerFile.model_validate_json(output)
    except NearLimitError as error:
        raise JobdashError(f"{error.fact} Free some, or start a job with more --mem.") from None
    except ValidationError:
        await require_running(cluster, job)
        raise JobdashError(_describe_failure(run, job, said)) from None
    if not (server.token or server.password):
        await _call(cluster, run, job, "stop_jupyter")
        raise JobdashError(
            f"Your Jupyter settings on {cluster.name} switch off its token, so anyone on the node "
            "could use it. It was stopped. Remove the `token` line from the files in ~/.jupyter."
        )
    query = f"?token={quote(server.token, safe='')}" if server.token else ""
    return Address(
        port=server.port,
        server="Jupyter",
        scheme="https" if server.secure else "http",
        path=f"/{quote(server.base_url.lstrip('/'))}{query}",
        is_on_loopback=True,
    )


async def _call(
    cluster: Cluster, run: StoredRun, job: Job, function: str, *arguments: str
) -> tuple[bytes, str]:
    """Call a function of `session.sh` in the job, and return (its output, its errors)."""
    context = cluster.context
    context.require_writable("start Jupyter")
    node, *_ = await nodes_of(context, job)
    script = f"({session_script(run, function, *arguments)}\n) </dev/null\nexit 0"
    channel = await enter(context, job, node, "jupyter", script, room=room_for_commands(node))
    with closing(channel):
        try:
            async with asyncio.timeout(_START_SECONDS):
                output, errors = await asyncio.gather(
                    channel.output.exactly(_MOST_BYTES), channel.errors.exactly(_MOST_BYTES)
                )
        except TimeoutError:
            raise UnreachableError(
                f"Jupyter has not started on {node.name} after {_START_SECONDS // 60} minutes. "
                "It may yet: try again."
            ) from None
    return output, errors.decode(errors="replace")


def _describe_failure(run: StoredRun, job: Job, said: str) -> str:
    if "jobdash-no-jupyter" not in said:
        cause = mask_secrets(one_line(said.strip()))[-400:].strip(" .") or "it gave no reason"
        return (
            f"Jupyter did not start in {job.shown_ref}: {cause}. The job goes on: try "
            "`jupyter lab` in the shell of `jobdash dev`."
        )
    project = run.manifest.project
    remedy = (
        "Add jupyterlab to the project's dependencies, as with `uv add --dev jupyterlab`"
        if project and project.environment
        else "List jupyterlab in the project's requirements.txt, or load a Jupyter in `job_setup`"
    )
    return (
        f"There is no Jupyter in the environment of {job.shown_ref}. {remedy}, and run this again. "
        f"The job goes on until `jobdash cancel {job.shown_ref}`."
    )


@contextmanager
def opened_in_browser(url: str) -> Iterator[None]:
    """Open the address in a browser, if this machine has a screen.

    Other users could read the token in the browser's command line, so it gets a private file that
    leads on to the address. The file lasts for the block.
    """
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if not (has_screen or sys.platform in ("darwin", "win32")):
        yield
        return
    link = html.escape(url)
    # A browser that is a snap, as on Ubuntu, can read neither /tmp nor hidden folders.
    folder = Path.home() if (Path.home() / "snap").is_dir() else None
    handle, name = tempfile.mkstemp(prefix="jobdash-jupyter-", suffix=".html", dir=folder)
    try:
        with open(handle, "w", encoding="utf-8") as page:
            page.write(f'<meta http-equiv="refresh" content="0;url={link}"><a href="{link}">Go</a>')
        # It may return only when the browser is closed.
        threading.Thread(target=webbrowser.open, args=[Path(name).as_uri()], daemon=True).start()
        yield
    finally:
        Path(name).unlink(missing_ok=True)
