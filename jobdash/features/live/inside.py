"""Runs a script, a command or the user's shell on one node of a running job."""

import asyncio
import os
import re
import secrets
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from os import terminal_size

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.modules import MODULES
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.errors import JobdashError, UnreachableError, UsageError
from jobdash.features.live.room import Full, NearLimitError, room_check, room_for_commands
from jobdash.features.live.samplers import GUEST
from jobdash.model.job import Job, Selection, State
from jobdash.model.live import NodeShare
from jobdash.model.text import one_line
from jobdash.schedulers.parts import JobAccess
from jobdash.transport import console
from jobdash.transport.channel import Channel, Incoming, framed
from jobdash.transport.shell_file import ShellFile

SCRIPT = ShellFile(__file__, "inside.sh")
_SETUP = ShellFile(__file__, "job_setup.sh", uses=[MODULES])
ENTER_SECONDS = 45
_READING_SECONDS = 15
_MOST_LISTED = 5
_PAUSES_WHILE_STARTING = (1, 2, 4, 8)
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_BROKEN_PIPE = 141
# Undoes what a full-screen program that was cut off has set: the second screen (keeping the cursor
# if there was none), a scrolling region, colours, a hidden cursor, the keypad, pastes, focus
# reports and the mouse.
_RESET_TERMINAL = (
    b"\x1b7\x1b[?1049l\x1b7\x1b[r\x1b8\x1b[m\x1b[?25h\x1b[?1l\x1b>\x1b[?2004l\x1b[?1004l"
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\r\n"
)


class CutOffError(UnreachableError):
    """A shell or a command ended with no exit status, because its job or the connection did."""


def is_running(job: Job) -> bool:
    """Whether the job runs on a node. A DAGMan job, which only submits others, does not."""
    return job.state is State.RUNNING and job.count > 0


def running_jobs(selection: Selection) -> list[Job]:
    """Return the selection's running jobs. Raises JobdashError if there are none."""
    if running := list(filter(is_running, selection.jobs)):
        return running
    ref, job = selection.ref, selection.jobs[0]
    waits = any(job.active for job in selection.jobs)
    state = "none of its tasks is" if len(selection.jobs) > 1 else f"it is {job.state}"
    remedy = f"`jobdash why {ref}` says why." if waits else f"`jobdash report {ref}` has its use."
    raise JobdashError(f"{ref} is not running: {state}. {remedy}")


def running_job(selection: Selection) -> Job:
    """Return the selection's one running job. Raises if there are none, or several."""
    job, *more = jobs = running_jobs(selection)
    if more:
        refs = ", ".join(job.shown_ref for job in jobs[:_MOST_LISTED])
        raise UsageError(
            f"{selection.ref} has {len(jobs):,} running tasks. Name one, as in {refs}."
        )
    return job


async def nodes_of(context: ClusterContext, job: Job, wanted: str | None = None) -> list[NodeShare]:
    """Return the job's nodes, first the one that runs its script; or only the wanted one."""
    shares = {share.name: share for share in await context.scheduler.access.shares(job)}
    if wanted is None:
        return list(shares.values())
    if named := named_node(list(shares), wanted):
        return [shares[named]]
    raise UsageError(f"{job.shown_ref} does not run on {wanted!r}. Its nodes are {job.nodes}.")


def named_node(names: list[str], host: str) -> str | None:
    """Return the one of these nodes that a host name means, with or without its domain."""
    short = {name.lower().partition(".")[0]: name for name in names}
    return host if host in names else short.get(host.lower().partition(".")[0])


def refusal_message(access: JobAccess, job: Job, said: str) -> str:
    """Turn what the scheduler said when it would not enter a job into a message for the user."""
    words = re.sub(r"\b\w+: error: ", "", " ".join(one_line(said).split()))[-300:].strip(" .")
    cause = words or "the scheduler gave no reason"
    return f"Cannot start anything inside {job.shown_ref}: {cause}. {access.remedy(words)}"


async def enter(
    context: ClusterContext,
    job: Job,
    node: NodeShare,
    purpose: str,
    script: str,
    size: terminal_size | None = None,
    *,
    room: int,
) -> Channel:
    """Start a script on one of a job's nodes, and return a channel to it once it runs.

    If `size` is given, the script gets a terminal of that size.
    Raises NearLimitError if the job's cgroup has less than `room` bytes left.
    """
    access, mark = context.scheduler.access, secrets.token_hex(8)
    # The mark itself must not be in the command, which an error message may quote.
    say_mark = f"printf %s%s {mark[:8]} {mark[8:]}{'' if size else ' >&2'}\n"
    script = GUEST + room_check(room) + say_mark + script
    mode, pauses = "terminal" if size else "bytes", iter(_PAUSES_WHILE_STARTING)
    while True:
        command = await access.command(job, purpose, script, [node], mode=mode)
        channel = await context.shell.open(GUEST + command, size)
        try:
            with ExitStack() as on_failure:
                on_failure.callback(channel.close)
                async with asyncio.timeout(ENTER_SECONDS):
                    await (channel.output if size else channel.errors).until(mark.encode())
                on_failure.pop_all()
            return channel
        except TimeoutError:
            raise UnreachableError(
                f"{node.name} gave no answer in {ENTER_SECONDS} s. "
                "Try again later, or tell the cluster's admins."
            ) from None
        except EOFError as error:
            said = f"{error} {(await channel.output.read()).decode(errors='replace')}"
            if full := Full.said_in(said):
                raise NearLimitError(job, full) from None
            pause = next(pauses, None)
            # The scheduler may list a job as running before its node is ready to let anyone in.
            if pause is None or not access.is_still_starting(said):
                message = refusal_message(access, job, str(error) if size else said)
                raise JobdashError(message) from None
        await asyncio.sleep(pause)


async def run_in_job(
    cluster: Cluster,
    job: Job,
    command: Sequence[str] = (),
    *,
    node: str | None = None,
    yes: bool = False,
    purpose: str = "",
) -> int:
    """Run a command, or the user's shell, in the job's work folder, and return its exit status.

    It gets the job's environment, and uses this process's own standard streams.
    Unless `yes` is set, it raises NearLimitError if the job has little memory left.
    `purpose` names the scheduler's step, in place of `shell` or `exec`.
    """
    context = cluster.context
    context.require_writable("run anything inside a job")
    share, *_ = await nodes_of(context, job, node)
    room = 0 if yes else room_for_commands(share)
    if room and (full := await _full_from_outside(context, job, room)):
        raise NearLimitError(job, full)
    purpose = purpose or ("exec" if command else "shell")

    async def start(script: str, size: terminal_size | None) -> Channel:
        return await enter(context, job, share, purpose, script, size, room=room)

    status = await _run_interactively(context, job, command, start)
    if status is None:
        raise CutOffError(
            f"The {'command' if command else 'shell'} was cut off: {job.shown_ref} ended, or the "
            f"connection did. `jobdash show {job.shown_ref}` tells which."
        )
    return status


def ended_job(selection: Selection) -> Job | None:
    """Return the job whose folder a shell should open in, if all the selected ones have ended."""
    if any(job.active for job in selection.jobs):
        return None
    folders = {job.workdir for job in selection.jobs}
    if len(folders) > 1:
        raise UsageError(f"The jobs of {selection.ref} worked in several folders. Name one job.")
    if not all(folders):
        raise JobdashError(f"{selection.ref} has ended, and its folder is not on record.")
    return selection.jobs[0]


async def shell_in_folder(cluster: Cluster, job: Job, say: Callable[[str], None]) -> int:
    """Open the user's shell on the login node, in an ended job's folder and environment."""
    context, folder = cluster.context, job.workdir or ""
    context.require_writable("open a shell")
    await cluster.require_folders([job])
    if not (await context.shell.run(shlex.join(["cd", folder]), reads=[folder])).ok:
        raise JobdashError(
            f"{job.shown_ref} has ended, and its folder {folder} is gone, or closed to you."
        )
    where = "the login node" if context.config.host else "this machine"
    say(f"{job.shown_ref} has ended, so this shell is on {where}, in the job's folder.")
    status = await _run_interactively(context, job, (), context.shell.open)
    if status is None:
        raise CutOffError(f"The connection to {cluster.name} was lost. Try again.")
    return status


async def _run_interactively(
    context: ClusterContext,
    job: Job,
    command: Sequence[str],
    start: Callable[[str, terminal_size | None], Awaitable[Channel]],
) -> int | None:
    """Have `start` run the command, and connect it to this process's standard streams.

    Return its exit status, or None if it was cut off.
    """
    terminal = has_terminal()
    mark = secrets.token_hex(8)
    call = ("on_terminal", console.term_name()) if terminal else ("on_pipes",)
    script = SCRIPT.call(*call, mark, job.workdir or ".", *command)
    setup = await setup_of(context, job)
    channel = await start(script, os.get_terminal_size(_STDOUT) if terminal else None)
    with ExitStack() as on_failure, suppress(EOFError):  # The caller reports a job that has ended.
        on_failure.callback(channel.close)
        if terminal:
            await channel.output.until(b"\0" + mark.encode())
        await channel.write(framed(setup.encode(errors="surrogateescape")))
        on_failure.pop_all()
    context.shell.host.close_idle_shells()
    typing = asyncio.create_task(_send_input(channel, as_frames=not terminal))
    try:
        with console.passed_on(channel.resize, raw=terminal):
            status = await _show_output(channel, b"\0" + mark.encode(), terminal=terminal)
            if terminal and status is None:
                await console.write(_STDOUT, _RESET_TERMINAL)
            return status
    except BrokenPipeError:
        return _BROKEN_PIPE
    finally:
        typing.cancel()
        channel.close()


def has_terminal() -> bool:
    """Whether all three standard streams are a terminal, so that a shell gets one too."""
    return all(map(console.is_terminal, (_STDIN, _STDOUT, _STDERR)))


async def wait_for_enter() -> None:
    """Return once a line is typed. Unlike `input`, this can be cancelled."""
    async for _ in console.read_input():
        return
    await asyncio.Future()  # The input has ended, so no line will come.


async def _full_from_outside(context: ClusterContext, job: Job, room: int) -> Full | None:
    """Return the job's memory use if the scheduler's own figure shows that it lacks this room."""
    # A node that hangs the query may be the very reason why the user wants a shell.
    with suppress(JobdashError, TimeoutError):
        async with asyncio.timeout(_READING_SECONDS):
            readings = await context.scheduler.access.readings([job])
        return Full.from_outside(readings.get(job.id), job.memory_bytes, room)
    return None


async def setup_of(context: ClusterContext, job: Job) -> str:
    """Return shell code that gives a shell the job's environment; empty if there is none."""
    folder = await RunFolders(context).path_of(job.run) if job.run else ""
    return setup_script(folder, context.config.job_setup or "")


def setup_script(folder: str, job_setup: str = "") -> str:
    """Return shell code that takes the environment of the run in `folder`, or else `job_setup`."""
    return _SETUP.call("jd_set_up", folder, job_setup) + "\n" if folder or job_setup else ""


async def _send_input(channel: Channel, *, as_frames: bool) -> None:
    """Copy this process's stdin to the channel until either ends."""
    async for data in console.read_input():
        if not await channel.write(framed(data) if as_frames else data):
            return
    if as_frames:
        await channel.write(framed(b""))


async def _show_output(channel: Channel, mark: bytes, *, terminal: bool) -> int | None:
    """Copy the channel's output to stdout and stderr, and return the command's exit status."""
    if terminal:
        return await _copy(channel.output, _STDOUT, mark)
    errors = asyncio.create_task(_copy(channel.errors, _STDERR, mark))
    try:
        await _copy(channel.output, _STDOUT, mark)
        return await errors
    finally:
        errors.cancel()


async def _copy(source: Incoming, target: int, mark: bytes) -> int | None:
    """Copy a stream to a file descriptor until `mark`. Return the exit status printed after it."""
    while data := await source.before(mark):
        await console.write(target, data)
    try:
        status = int((await source.until(b"\n")).removeprefix(mark))
    except (EOFError, ValueError):
        return None
    while await source.read():
        pass
    return status
