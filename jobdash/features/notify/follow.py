"""Following a job or run from the queue to its end: why it waits, both logs, and the outcome."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import WorkKind
from jobdash.errors import JobdashError
from jobdash.features.live.waiting import explain_wait
from jobdash.features.logs.tail import Printer, Tail
from jobdash.features.notify.wording import describe_ending, describe_failure, read_findings
from jobdash.features.restart.retry import wait_and_retry
from jobdash.features.why.diagnosis import diagnose
from jobdash.features.why.findings import failure_order, failures
from jobdash.model.job import Attempt, Job, Selection, State, Stream, count_tasks, overall_state
from jobdash.model.text import plural
from jobdash.model.words import describe_counts


async def follow_to_the_end(
    cluster: Cluster,
    id: str,
    printer: Printer,
    say: Callable[[str], None],
    known: Collection[Attempt] = (),
) -> bool:
    """Print the jobs' output, and `say` each stage. Return whether all the jobs completed.

    The output of the `known` attempts, which ended before a restart, is left out.
    """
    first = await cluster.select(id)
    ref, stages = f"{cluster.name}:{id}", _Stages(cluster, f"{cluster.name}:{id}", say)
    name = first.jobs[0].run

    async def wait(on_progress: Callable[[Selection], None]) -> Selection:
        def show(selection: Selection) -> None:
            on_progress(selection)
            stages.show(selection)

        return await wait_and_retry(
            cluster,
            id,
            retries=None if id == name else 0,
            on_progress=show,
            on_restart=lambda plan, _: say(f"Restarted {plural(plan.count, 'job')} of {ref}."),
        )

    stages.show(first)
    tail = Tail(cluster, first, Stream.STDOUT, None)
    try:
        ended = await tail.follow_both(printer, wait, known, on_output=stages.saw_output)
    finally:
        await stages.close()
    await _tell_outcome(cluster, ref, ended, say)
    return overall_state(ended.jobs) is State.COMPLETED


class _Stages:
    """Says when jobs are queued, why they wait, and when they have started."""

    def __init__(self, cluster: Cluster, ref: str, say: Callable[[str], None]) -> None:
        self._cluster, self._ref, self._say = cluster, ref, say
        self._is_first = True
        self._has_run = self._has_output = False
        self._reason: str | None = None
        self._explaining: asyncio.Task[None] | None = None

    def show(self, selection: Selection) -> None:
        jobs = selection.jobs
        if any(job.state not in (State.PENDING, State.HELD) for job in jobs):
            self._stop_explaining()
            self._reason = None
            running = next((job for job in jobs if job.state is State.RUNNING), None)
            if running and not self._has_run:
                self._has_run = True
                where = f" on {running.nodes}" if running.nodes and not jobs[1:] else ""
                self._announce(f"is running{where}", jobs)
            return
        if self._is_first:
            self._announce("is queued", jobs)
        is_outdated = self._has_output and not self._has_run
        if not is_outdated and (reason := f"{jobs[0].state} {jobs[0].reason}") != self._reason:
            self._reason = reason
            self._stop_explaining()
            self._explaining = asyncio.create_task(explain_wait(self._cluster, jobs[0], self._say))

    def saw_output(self) -> None:
        """Note that a log has text. It may come before the scheduler shows the start."""
        self._has_output = True
        if not self._has_run:
            self._stop_explaining()

    async def close(self) -> None:
        self._stop_explaining()
        if self._explaining:
            await asyncio.wait([self._explaining])

    def _announce(self, what: str, jobs: tuple[Job, ...]) -> None:
        count = count_tasks(jobs)
        several = f", with {count:,} jobs" if count > 1 else ""
        hint = " Ctrl-C leaves it running." if self._is_first else ""
        self._is_first = False
        self._say(f"{self._ref} {what}{several}.{hint}")

    def _stop_explaining(self) -> None:
        if self._explaining:
            self._explaining.cancel()


async def _tell_outcome(
    cluster: Cluster, ref: str, ended: Selection, say: Callable[[str], None]
) -> None:
    """Say how the jobs ended, with the error line, and then what to do next."""
    jobs = ended.jobs
    # A job that is held, or can never start, is better described by its diagnosis.
    is_stuck = count_tasks(jobs) == 1 and any(job.active for job in jobs)
    ending = await _describe_end(cluster, ref, jobs)
    for line in () if is_stuck else ending:
        say(line)
    if overall_state(jobs) is State.COMPLETED:
        run = await RunFolders(cluster.context).find(name) if (name := jobs[0].run) else None
        is_map = run and run.manifest.kind is not WorkKind.JOB
        values = f"`jobdash results {ref}` prints the values. " if is_map else ""
        say(f"{values}`jobdash fetch {ref}` brings what it wrote.")
        return
    advice = []
    with suppress(JobdashError):
        diagnosis = await diagnose(cluster, ended)
        ending = [f"{ref}: {diagnosis.headline}", *diagnosis.evidence]
        remedies = [f"{each.label}: {each.command}" for each in diagnosis.remedies[:1]]
        advice = [*filter(None, [diagnosis.advice]), *remedies]
    for line in (*(ending if is_stuck else ()), *(advice or [f"See `jobdash why {ref}`."])):
        say(line)


async def _describe_end(cluster: Cluster, ref: str, jobs: tuple[Job, ...]) -> list[str]:
    failed = failures(jobs)
    job = min(failed, key=failure_order) if failed else jobs[0]
    finding = (await read_findings(cluster, [job])).get(job.id)
    if count_tasks(jobs) == 1:
        lines = [f"{ref} {describe_ending(job, finding)}"]
    else:
        lines = [f"{ref}: {describe_counts(jobs)}"]
        lines += [describe_failure(job, finding)] if failed else []
    return [line if line.endswith(".") or finding else f"{line}." for line in lines]
