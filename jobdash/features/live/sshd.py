"""Starts an sshd inside a running job: the way in for editors, and for ports on its loopback."""

import asyncio
from contextlib import ExitStack
from typing import NamedTuple

from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError, UnreachableError
from jobdash.features.live.inside import ENTER_SECONDS, SCRIPT, enter
from jobdash.features.live.room import HELPER_ROOM, NearLimitError
from jobdash.model.job import Job
from jobdash.model.live import NodeShare
from jobdash.model.text import one_line
from jobdash.transport.channel import Channel, framed
from jobdash.transport.shell_file import ShellFile

_SSHD = ShellFile(__file__, "sshd.sh", uses=[SCRIPT])


class Sshd(NamedTuple):
    """An sshd that waits for its one client to speak on `channel`."""

    channel: Channel
    user: str
    """The account that the job runs as. HTCondor may use another than the one that submitted it."""


class CannotServeError(JobdashError):
    """No sshd can run in the job. Callers add what the user can do without one."""


async def start_sshd(
    context: ClusterContext,
    job: Job,
    node: NodeShare,
    purpose: str,
    *,
    host_key: str,
    client_key: str,
    setup: str = "",
) -> Sshd:
    """Start an sshd with this private host key, which accepts only the public `client_key`.

    `setup` is the shell code that gives its sessions the job's environment.
    """
    try:
        script = _SSHD.call("serve_ssh", job.workdir or ".")
        channel = await enter(context, job, node, purpose, script, room=HELPER_ROOM)
    except NearLimitError as error:
        raise CannotServeError(f"{error.fact} An sshd inside it could get it killed.") from None
    session = _SSHD.call("start_session", setup)
    with ExitStack() as on_failure:
        on_failure.callback(channel.close)
        try:
            async with asyncio.timeout(ENTER_SECONDS):
                await channel.write(b"".join(map(framed, (host_key, client_key, session))))
                await channel.output.until(b"jobdash-sshd ")
                user = await channel.output.until(b"\n")
        except TimeoutError:
            raise UnreachableError(f"The sshd on {node.name} did not start. Try again.") from None
        except EOFError:
            raise CannotServeError(await _cause_of_failure(channel, job, node)) from None
        on_failure.pop_all()
    return Sshd(channel, user.decode(errors="replace"))


async def _cause_of_failure(channel: Channel, job: Job, node: NodeShare) -> str:
    said = one_line((await channel.errors.exactly(4000)).decode(errors="replace")).strip(" .")
    if "jobdash-no-sshd" in said:
        return (
            f"{node.name} has no sshd. Ask the admins to install the package openssh-server, "
            "which need not run as a service, or put an sshd on the PATH with `setup`."
        )
    if not said:
        return f"{job.shown_ref} has ended, or the connection has."
    return f"Cannot start an sshd on {node.name}: {said[-300:]}."
