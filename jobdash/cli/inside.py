"""The commands that reach inside running jobs: `top`, `shell`, `exec`, `forward`, `ssh-config`."""

import asyncio
import functools
import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import click
from rich.live import Live

from jobdash.cli.common.runtime import (
    confirm,
    err,
    json_option,
    out,
    print_json,
    warn,
    warn_unreachable,
    with_fleet,
)
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.logins import prompted_logins_kept
from jobdash.errors import UnreachableError
from jobdash.features.live.forward import forward_port, until_stopped
from jobdash.features.live.inside import (
    ended_job,
    has_terminal,
    run_in_job,
    running_job,
    running_jobs,
    shell_in_folder,
    wait_for_enter,
)
from jobdash.features.live.layout import live_json, problems, render_list, render_top
from jobdash.features.live.room import NearLimitError
from jobdash.features.live.ssh_host import (
    add_include,
    carry_ssh,
    is_included,
    make_ssh_host,
    users_ssh_config,
)
from jobdash.features.live.use import live_use_of
from jobdash.features.live.waiting import once_running
from jobdash.model.job import Job
from jobdash.model.text import printable

_PORT = click.IntRange(1, 65535)
_node_option = click.option(
    "--node", metavar="NAME", help="One of the job's nodes. Default: the one that runs its script."
)
_yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Do not ask first if the job is near its memory limit."
)


def say(text: str) -> None:
    err.print(printable(text))


def keeping_login(callback: Callable[..., None]) -> Callable[..., None]:
    """Make a command keep a login that asks for a second factor, so that the next one does not."""

    @functools.wraps(callback)
    def run(**params: Any) -> None:
        with prompted_logins_kept():
            callback(**params)

    return run


@click.command(epilog="\b\nExamples:\n  jobdash top\n  jobdash top hpc:4711 --json")
@click.argument("ref", required=False)
@json_option
@with_fleet
async def top(fleet: Fleet, ref: str | None, as_json: bool) -> int:
    """Show the CPUs, memory and GPUs that running jobs use now, node by node.

    On a terminal it goes on until Ctrl-C. With --json or in a pipe, it prints one sample.
    """
    failures: dict[str, UnreachableError] = {}
    jobs: dict[Cluster, Sequence[Job]]
    if ref:
        cluster, selection = await fleet.resolve(ref)
        jobs = {cluster: running_jobs(selection)}
    else:
        listed, failures = await fleet.each(lambda cluster: cluster.list_jobs(None))
        jobs = {cluster: found for cluster, (found, _) in listed}
    status = warn_unreachable(failures)
    if sys.stdout.isatty() and not as_json:
        await _follow(jobs, by_node=bool(ref))
        return status
    samples = (live_use_of(at).measure_once(some, by_node=bool(ref)) for at, some in jobs.items())
    histories = [each for some in await asyncio.gather(*samples) for each in some]
    if as_json:
        print_json(live_json(histories))
    else:
        out.print(render_list(histories) if histories else "No job is running.")
    for problem in problems(histories):
        warn(problem)
    measured = any(node.samples for each in histories for node in each.nodes)
    return status or (1 if ref and not measured else 0)


async def _follow(jobs: Mapping[Cluster, Sequence[Job]], *, by_node: bool) -> None:
    """Redraw the jobs' use every second, until Ctrl-C or until the named jobs have stopped."""
    latest = dict(jobs)

    async def keep_up(cluster: Cluster) -> None:
        named = {job.id for job in jobs[cluster]}
        async for found in cluster.follow(jobs[cluster] if by_node else ()):
            latest[cluster] = [job for job in found if job.id in named or not by_node]

    polls = [asyncio.create_task(keep_up(cluster)) for cluster in jobs]
    try:
        with Live(console=out, auto_refresh=False, vertical_overflow="ellipsis") as screen:
            while True:
                histories = []
                for cluster, some in latest.items():
                    histories += live_use_of(cluster).view(some, by_node=by_node)
                screen.update(render_top(histories, out.height, named=by_node), refresh=True)
                if by_node and not histories:
                    return
                await asyncio.sleep(1)
    finally:
        for poll in polls:
            poll.cancel()


@click.command(epilog="\b\nExample:\n  jobdash shell hpc:4711")
@click.argument("ref")
@_node_option
@_yes_option
@with_fleet
async def shell(fleet: Fleet, ref: str, node: str | None, yes: bool) -> int:
    """Open a shell inside a running job: on its node, in its work folder, with its GPUs.

    It waits for a job in the queue. For one that has ended, the shell is on the login node.
    """
    fleet.require_writable("open a shell in a job")
    cluster, selection = await fleet.resolve(ref)
    if ended := ended_job(selection):
        return await shell_in_folder(cluster, ended, say)
    job = await once_running(cluster, selection, say)
    return await with_consent(lambda yes: run_in_job(cluster, job, node=node, yes=yes), yes=yes)


@click.command(epilog="\b\nExample:\n  jobdash exec hpc:4711 -- nvidia-smi")
@click.argument("ref")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@_node_option
@_yes_option
@with_fleet
async def exec(fleet: Fleet, ref: str, words: tuple[str, ...], node: str | None, yes: bool) -> int:
    """Run one command inside a running job, without a shell, and exit with its status."""
    fleet.require_writable("run a command in a job")
    cluster, selection = await fleet.resolve(ref)
    job = running_job(selection)
    return await with_consent(
        lambda yes: run_in_job(cluster, job, words, node=node, yes=yes), yes=yes
    )


async def with_consent(enter: Callable[[bool], Awaitable[int]], *, yes: bool) -> int:
    """Call `enter(yes)`. If the job is near its memory limit, ask, and then call `enter(True)`."""
    try:
        return await enter(yes)
    except NearLimitError as error:
        confirm(error.question, yes=False)
    return await enter(True)


@click.command(epilog="\b\nExamples:\n  jobdash forward hpc:4711\n  jobdash forward hpc:4711 8787")
@click.argument("ref")
@click.argument("port", required=False, type=_PORT)
@click.option(
    "--local-port", type=_PORT, metavar="N", help="Default: the same port, or else a free one."
)
@click.option(
    "--node", metavar="NAME", help="One of the job's nodes. Default: the one that the log names."
)
@with_fleet
async def forward(
    fleet: Fleet, ref: str, port: int | None, local_port: int | None, node: str | None
) -> None:
    """Bring a job's port to this machine's loopback, until Ctrl-C or the job's end.

    With no port, the address of Jupyter or TensorBoard is taken from the job's log. It waits for a
    job in the queue.
    """
    cluster, selection = await fleet.resolve(ref)
    job = await once_running(cluster, selection, say)
    forwarding = forward_port(cluster, job, port, local_port=local_port, node=node, say=say)
    async with forwarding as forwarded:
        say(f"{forwarded.title}, until Ctrl-C:")
        out.print(forwarded.url)
        await keep_forwarding(cluster, job)
    say(f"{job.shown_ref} has stopped running.")


async def keep_forwarding(cluster: Cluster, job: Job) -> None:
    """Return once the job has stopped running. After a lost login, offer to log in again."""

    async def ask_to_log_in() -> None:
        if not has_terminal():
            say("Logging in again needs your answer: run `jobdash login` in a terminal.")
            await asyncio.Future()
        say("Logging in again needs your answer. Press Enter when you are ready.")
        await wait_for_enter()

    await until_stopped(cluster, job, say, ask_to_log_in)


@click.command(
    epilog="\b\nExample:\n  jobdash ssh-config hpc:4711 --install\n  ssh jobdash-hpc-4711"
)
@click.argument("ref")
@_node_option
@click.option(
    "--install", is_flag=True, help="Add a line to ~/.ssh/config that includes all such hosts."
)
@keeping_login
@with_fleet
async def ssh_config(fleet: Fleet, ref: str, node: str | None, install: bool) -> None:
    """Print a Host block with which ssh, scp, rsync and editors log in inside a running job.

    They get its GPUs, limits and variables, and use jobdash's login, so nothing is asked again.
    """
    fleet.require_writable("log in inside a job")
    cluster, selection = await fleet.resolve(ref)
    job = await once_running(cluster, selection, say)
    host = await make_ssh_host(cluster, job, click.get_current_context().obj, node)
    click.echo(host.block, nl=False)
    if install:
        add_include()
    if is_included():
        say(f"`ssh {host.name}` logs in there, and so does an editor.")
    else:
        say(
            f"`ssh -F {shlex.quote(str(host.file))} {host.name}` logs in there.\n"
            f"For editors, add --install. It puts one Include line into {users_ssh_config()}."
        )


@click.command()
@click.argument("ref")
@_node_option
@keeping_login
@with_fleet
async def ssh_proxy(fleet: Fleet, ref: str, node: str | None) -> None:
    """Be the ProxyCommand of a host from ssh-config."""
    fleet.require_writable("log in inside a job")
    cluster, selection = await fleet.resolve(ref)
    await carry_ssh(cluster, running_job(selection), node)
