"""`dev`: get a node, or rejoin it, and open a shell, Jupyter or VS Code there."""

import asyncio
from typing import Any, NoReturn

import click

from jobdash.cli.common.runtime import confirm, err, out, with_fleet
from jobdash.cli.common.sending import Sending
from jobdash.cli.common.submit_options import setting_options
from jobdash.cli.inside import keep_forwarding, keeping_login, say, with_consent
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, UsageError
from jobdash.features.dev.editor import find_code, open_code
from jobdash.features.dev.jupyter import opened_in_browser, start_jupyter
from jobdash.features.dev.plan import dev_request, plan_dev
from jobdash.features.dev.shell import describe_leaving, describe_node, join_shell, require_running
from jobdash.features.dev.start import start_dev
from jobdash.features.live.forward import forward_port
from jobdash.features.live.ssh_host import (
    add_include,
    include_line,
    is_included,
    make_ssh_host,
    users_ssh_config,
)
from jobdash.features.live.waiting import once_running
from jobdash.features.runs.create import choose_cluster
from jobdash.model.job import Job


@click.command(
    epilog="\b\nExamples:\n  jobdash dev --gpus 1 --time 2h\n  jobdash dev --jupyter\n"
    "  jobdash dev --code"
)
@click.option("--jupyter", is_flag=True, help="Open the environment's Jupyter in your browser.")
@click.option("--code", is_flag=True, help="Open VS Code inside the job.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's ref and return at once.")
@click.option("--name", metavar="NAME", help="Which node. Default: one for each project.")
@click.option("--send", is_flag=True, help="Send these files although another folder's are there.")
@setting_options("options", "exclude", "yes")
@keeping_login
@with_fleet
async def command(
    fleet: Fleet,
    jupyter: bool,
    code: bool,
    detach: bool,
    send: bool,
    cluster: str | None,
    **given: Any,
) -> int:
    """Get a node, or rejoin it, and open a shell there, in a lasting copy of this project.

    The shell survives a cut link if the node has tmux. The job goes on until `cancel` or its time
    limit, by default 4h. Your edits are sent each time, but never over a file changed there.
    """
    if jupyter + code + detach > 1:
        raise UsageError("Give only one of --jupyter, --code and --detach.")
    fleet.require_writable("start or join a dev job")
    request = dev_request(**given)
    editor = find_code() if code else None
    if editor:
        _include_hosts(yes=request.yes)
    chosen = await choose_cluster(fleet, cluster, request)
    with Sending(yes=request.yes) as shown:
        listener = shown.listener.asking_once()
        plan = await plan_dev(chosen, request, listener.ask, send=send)
        run, selection = await start_dev(chosen, plan, listener)
    ref = selection.ref
    if detach:
        click.echo(ref)
        return 0
    try:
        job = await once_running(chosen, selection, say)
        say(describe_node(chosen, job))
        if editor:
            host = await make_ssh_host(chosen, job, click.get_current_context().obj)
            say(f"Opening VS Code on {host.name}.")
            await open_code(editor, host, run.top_folder)
            return 0
        if jupyter:
            await _serve_jupyter(chosen, run, job)
        status = await with_consent(
            lambda yes: join_shell(chosen, run, job, yes=yes), yes=request.yes
        )
    except asyncio.CancelledError:
        say(f"\n{ref} goes on.\nThe same command rejoins it. `jobdash cancel {ref}` ends it.")
        raise
    say(describe_leaving(chosen, job))
    return status


def _include_hosts(*, yes: bool) -> None:
    """Have ssh_config bring in jobdash's hosts, if the user agrees. VS Code reads them there."""
    if is_included():
        return
    err.print(f"VS Code needs this line at the top of {users_ssh_config()}:\n  {include_line()}")
    confirm("Add it?", yes=yes)
    add_include()


async def _serve_jupyter(cluster: Cluster, run: StoredRun, job: Job) -> NoReturn:
    """Forward the job's Jupyter until Ctrl-C. Raise once the job has ended."""
    address = await start_jupyter(cluster, run, job)
    async with forward_port(cluster, job, address, say=say) as forward:
        say("Jupyter is at this address until Ctrl-C, which leaves its kernels running:")
        out.print(forward.url)
        with opened_in_browser(forward.url):
            await keep_forwarding(cluster, job)
    await require_running(cluster, job)
    raise JobdashError(f"{job.shown_ref} has stopped running.")
