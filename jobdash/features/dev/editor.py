"""Opening VS Code on a host that logs in inside a job."""

import asyncio
import os
import shutil
import subprocess
from urllib.parse import quote

from jobdash import this_machine
from jobdash.errors import JobdashError
from jobdash.features.live.ssh_host import SshHost


def find_code() -> str:
    """Return the path of VS Code's command. Raise if this machine has none."""
    name = "code.cmd" if this_machine.WINDOWS else "code"
    # On Windows, `which` with a bare name would try the project's own folder first.
    paths = (os.path.join(folder, name) for folder in os.get_exec_path() if folder)
    if found := next(filter(None, map(shutil.which, paths)), None):
        return found
    raise JobdashError(
        "This machine has no `code` command. Install VS Code; on macOS, then run \"Install 'code' "
        'command in PATH" from its palette. For another editor, use `jobdash dev --detach` and '
        "`jobdash ssh-config REF`."
    )


async def open_code(program: str, host: SshHost, folder: str) -> None:
    """Have VS Code open a folder on the host. It needs its Remote-SSH extension for that."""
    uri = f"vscode-remote://ssh-remote+{host.name}{quote(folder)}"
    command = [program, "--folder-uri", uri]
    done = await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise JobdashError(
            f"`code` exited with status {done.returncode}. In VS Code, choose "
            f'"Remote-SSH: Connect to Host", and then {host.name}.'
        )
