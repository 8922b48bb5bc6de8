"""Joining the shell of a dev job, and saying how that job stands."""

import time
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError, UnreachableError
from jobdash.features.dev.session import session_script
from jobdash.features.live.inside import CutOffError, has_terminal, is_running, run_in_job
from jobdash.features.live.waiting import past_ending
from jobdash.model.job import Cause, Job
from jobdash.model.text import one_line
from jobdash.model.units import format_duration
from jobdash.model.words import CAUSES
from jobdash.present.labels import gpu_label


async def dev_run_of(cluster: Cluster, job: Job) -> StoredRun | None:
    """Return the job's run, if `jobdash dev` made it."""
    run = await RunFolders(cluster.context).find(job.run) if job.run else None
    return run if run and run.manifest.is_dev else None


async def join_shell(cluster: Cluster, run: StoredRun, job: Job, *, yes: bool = False) -> int:
    """Attach this terminal to the job's tmux, and return the exit status.

    With no terminal, the user's shell reads a script from stdin. `yes` is as in `run_in_job`.
    """
    script = session_script(run, "join_shell", _status_line(cluster, job))
    words = ["/bin/sh", "-c", script] if has_terminal() else []
    try:
        status = await run_in_job(cluster, job, words, yes=yes, purpose="shell")
    except CutOffError:
        await require_running(cluster, job)
        raise CutOffError(
            f"The connection to {job.shown_ref} was cut. The job goes on: repeat this to rejoin it."
        ) from None
    await require_running(cluster, job)  # The shell may have ended with the job.
    return status


async def require_running(cluster: Cluster, job: Job) -> None:
    """Raise if the job is known to have stopped running."""
    with suppress(UnreachableError):
        [now] = await cluster.resolver.current([job]) or [job]
        now = await past_ending(cluster, now)
        if now.attempt != job.attempt or not is_running(now):
            raise JobdashError(describe_stop(now))


def describe_stop(job: Job) -> str:
    """Say why a dev job no longer runs, and what the user can do."""
    ref = job.shown_ref
    if job.cause is Cause.TIMEOUT:
        how = "has reached its time limit"
    elif job.broken:
        how = f"has failed{f' ({CAUSES[job.cause]})' if job.cause else ''}: see `jobdash why {ref}`"
    else:
        how = "was requeued" if job.active else f"is {job.state}"
    return (
        f"{ref} {how}. Its files are kept.\n`jobdash fetch {ref}` brings what you changed.\n"
        f"`jobdash dev -c {job.cluster} --name {job.run}` gets a node for them again."
    )


def describe_node(cluster: Cluster, job: Job) -> str:
    """Say where the job runs, how much time it has left, and how to end it."""
    gpus = f" ({gpu_label(job.gpus, job.gpu_model)})" if job.gpus else ""
    return (
        f"{job.shown_ref} runs on {job.nodes}{gpus}, {_time_left(cluster, job)}.\n"
        f"`jobdash cancel {job.shown_ref}` ends it. Leaving does not."
    )


def describe_leaving(cluster: Cluster, job: Job) -> str:
    return (
        f"{job.shown_ref} goes on, {_time_left(cluster, job)}.\n"
        f"The same command rejoins it. `jobdash cancel {job.shown_ref}` ends it."
    )


def _seconds_left(cluster: Cluster, job: Job) -> float | None:
    if not (job.started and job.time_limit_seconds):
        return None
    return max(0, job.started + job.time_limit_seconds - cluster.context.shell.latest_now())


def _time_left(cluster: Cluster, job: Job) -> str:
    if (left := _seconds_left(cluster, job)) is None:
        return "with no time limit"
    return f"with {format_duration(left if left < 120 else left // 60 * 60)} left"


def _status_line(cluster: Cluster, job: Job) -> str:
    """Return the text for the right of tmux's status line. The end is by this machine's clock."""
    parts = [job.shown_ref]
    if (left := _seconds_left(cluster, job)) is not None:
        layout = "%H:%M" if left < 20 * 3600 else "%a %H:%M"
        parts.append(f"until {time.strftime(layout, time.localtime(time.time() + left))}")
    # tmux would run what follows a #, and take a % for part of a date.
    text = one_line(" | ".join(parts)).replace("#", "##").replace("%", "%%")
    return f"{text} | #{{prefix}} d leaves "
