"""Running squeue, and parsing its output into jobs."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from shlex import join

from jobdash.model.copying import changed
from jobdash.model.job import ENDED, NO_JOBS, Job, State
from jobdash.model.tag import find_tag
from jobdash.schedulers.queue_cache import QueueCache
from jobdash.schedulers.slurm import dependencies, filenames, formats, request
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands
from jobdash.schedulers.slurm.ids import JobId, identity, parse_id, throttle_in, without_tasks_of
from jobdash.schedulers.slurm.states import REVOKED, is_held, verdict

# None of these changes while a job merely runs, so an unchanged job prints the same bytes.
_COLUMNS = """
    JobArrayID JobID State Reason exit_code SubmitTime StartTime EndTime TimeLimit tres-alloc
    tres-per-job tres-per-node tres-per-task NumTasks Partition Account QOS UserName NodeList
    BatchHost RestartCnt Requeue BatchFlag Dependency WorkDir STDOUT STDERR Command Comment Name
"""
FIELDS = tuple(_COLUMNS.split())
MOST_NAMED = 500
"""The most ids to list in one command. Beyond that, a query selects whole arrays or users."""
_UNFOLD_EVERY_SECONDS = 60
_WAITING = (State.PENDING, State.HELD)

_Parser = Callable[[bytes], list[Job]]


def command(selection: Sequence[str], mark: str, states: str = "all") -> list[str]:
    """Return the argv of an squeue command.

    Job names may hold any byte, so a random `mark` is the delimiter: `{mark}f` comes between
    fields, and `{mark}r` ends each record.
    """
    columns = f":0{mark}f,".join(FIELDS) + f":0{mark}r"
    return ["squeue", *selection, "-a", "-h", "-t", states, "--noconvert", "-O", columns]


def parser(cluster: str, mark: str) -> QueueCache:
    """Return a caching parser for the output of `command`, given the same delimiter `mark`."""
    separator, ending = f"{mark}f", f"{mark}r".encode()
    return QueueCache(
        lambda output: _records(output, ending),
        lambda record: _job(cluster, record.decode(errors="replace").split(separator)),
    )


def _records(output: bytes, ending: bytes) -> Iterator[bytes]:
    """Yield the records one at a time. Splitting them all at once would fragment memory."""
    start = 0
    while (end := output.find(ending, start)) >= 0:
        yield output[start:end].removeprefix(b"\n")
        start = end + len(ending)
    formats.require_blank(output[start:].decode(errors="replace"))


def _job(cluster: str, row: list[str]) -> Job:
    job_id = parse_id(row[0].rpartition("\n")[2])
    if not job_id or len(row) != len(FIELDS):
        raise formats.MalformedError(f"it printed {' '.join(row).strip()[:80]!r}")
    raw_id, native, reason, status, submit, start, end, limit, tres = row[1:10]
    *gpu_fields, tasks, partition, account, qos, user, nodes, host = row[10:20]
    restarts, requeue, is_batch, dependency, workdir, out, err, script, comment, name = row[20:]

    node = formats.text(host)
    # Tasks that are folded into a range show the count of only one of them.
    several = job_id.spans and sum(map(len, job_id.spans)) > 1
    requeues = 0 if several else formats.number(restarts) or 0
    standing = verdict(native, reason, status, bool(nodes or node), requeues > 0, "," in partition)
    waiting = standing["state"] in _WAITING
    name, user, workdir = map(sys.intern, (name, user, workdir))
    out, err = _patterns(job_id, raw_id, workdir, out, err) if is_batch != "0" else ("", "")
    extra = _extra(out, err, script, tres, tasks, requeue, is_batch, dependency)
    stdout = stderr = None
    if not job_id.spans:
        naming = filenames.Naming(
            workdir,
            raw_id if job_id.task is None else job_id.batch,
            # A task gets a raw id of its own when it leaves its range.
            None if waiting and job_id.task is not None and raw_id == job_id.batch else raw_id,
            job_id.task,
            name,
            user,
            None if waiting else node,
            requeues - 1 if waiting and requeues else requeues,
        )
        stdout, stderr = filenames.log_paths(out, err, naming)
        if raw_id != job_id.batch:
            extra = {**extra, "raw_id": raw_id}
    return changed(
        request.template(cluster, limit, tres, partition, account, qos, *gpu_fields, tasks),
        **identity(job_id, find_tag(comment)),
        **standing,
        queued=True,
        name=name,
        user=user,
        submitted=formats.number(submit),
        started=formats.number(start) if (nodes or node) and not waiting else None,
        ended=formats.number(end) if standing["state"] in ENDED else None,
        expected_start=formats.number(start) if waiting else None,
        comment=formats.text(comment),
        requeues=requeues,
        after=dependencies.ids_in(dependency, job_id.task)
        if waiting and extra["dependency"]
        else (),
        max_running=throttle_in(row[0]) if job_id.spans else None,
        nodes=None if waiting else formats.text(nodes) or node,
        workdir=workdir or None,
        stdout=stdout,
        stderr=stderr,
        extra=extra,
    )


def _patterns(job_id: JobId, raw_id: str, workdir: str, out: str, err: str) -> tuple[str, str]:
    """Return a job's (stdout, stderr) filename patterns. stderr is empty if they share a file."""
    # Before 23.11 the default comes expanded, and for an array task expanded wrongly.
    expanded = f"slurm-{raw_id}.out"
    default = filenames.default_pattern(job_id.task is not None or bool(job_id.spans))
    out = "" if out in ("(null)", "N/A") else filenames.relative_to(workdir, out)
    err = "" if err in ("(null)", "N/A") else filenames.relative_to(workdir, err)
    return default if out in (expanded, "") else out, "" if err in (expanded, out) else err


@lru_cache(maxsize=1024)
def _extra(
    out: str, err: str, script: str, tres: str, tasks: str, requeue: str, batch: str, needs: str
) -> Mapping[str, str]:
    """Return `Job.extra`. It is cached so that jobs with equal values share one mapping."""
    return {
        "out": out,
        "err": err,
        "command": formats.text(script) or "",
        "tasks": tasks,
        "tres": tres,
        "requeue": requeue,
        "batch": batch,
        "dependency": formats.text(needs) or "",
    }


class Controller:
    """Lists the controller's jobs, and undoes the way squeue folds an array's tasks into ranges."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._mark = commands.mark
        self._cache = parser(commands.cluster, self._mark)
        self._changed: set[str] = set()
        self._folded: list[Job] = []
        self._unfolded: list[Job] = []
        self._unfolded_at = 0.0

    def note_change(self, jobs: Iterable[Job]) -> None:
        """Note that these tasks were changed, so later queries list their arrays task by task.

        Otherwise squeue may fold a changed task into a range with the unchanged ones.
        """
        self._changed.update(job.batch for job in jobs if "_" in job.id and not job.spans)
        self._folded = []

    async def queue(self, known: Mapping[str, Job] = NO_JOBS) -> list[Job]:
        """Return all jobs of the configured users."""
        jobs = await self._list(self._commands.squeue_users, partial(self._parse, known=known))
        folded = self._ranges_to_unfold(jobs)
        if not folded:
            return jobs
        if folded != self._folded or time.monotonic() > self._unfolded_at + _UNFOLD_EVERY_SECONDS:
            earlier = {job.id: job for job in self._unfolded}
            self._unfolded = [job.or_equal_in(earlier) for job in await self._unfold(folded)]
            self._folded, self._unfolded_at = folded, time.monotonic()
        return _with_unfolded(jobs, folded, self._unfolded)

    async def named(self, ids: Collection[JobId]) -> list[Job]:
        """Return the jobs with these ids, and perhaps other tasks of the same arrays."""
        jobs = await self._list(self._naming(ids))
        if _are_few_tasks(ids):
            return jobs
        batches = {job_id.batch for job_id in ids}
        jobs = [job for job in jobs if job.batch in batches]
        folded = self._ranges_to_unfold(jobs)
        return _with_unfolded(jobs, folded, await self._unfold(folded)) if folded else jobs

    def query_of_all(self) -> str:
        """Return the script that `queue` runs first."""
        return self._script(self._commands.squeue_users)

    def query_of(self, ids: Collection[JobId]) -> tuple[str, str]:
        """Return (the script that `named` runs first, the separator of its answer's fields)."""
        return self._script(self._naming(ids)), f"{self._mark}f"

    async def gpu_jobs(self) -> list[Job]:
        """Return every user's active jobs that ask for GPUs, as far as the site shows them."""
        script = join(command([], self._mark, "RUNNING,PENDING"))
        return [job for job in await self._run(script) if job.gpus]

    def _parse(self, output: bytes, known: Mapping[str, Job]) -> list[Job]:
        jobs = self._cache.jobs(output, known)
        has_singletons = dependencies.SINGLETON.encode() in output
        return dependencies.with_singletons(jobs, known) if has_singletons else jobs

    def _naming(self, ids: Collection[JobId]) -> list[str]:
        if _are_few_tasks(ids):
            return [*self._selection(set(map(str, ids))), "-r"]
        return self._selection({job_id.batch for job_id in ids})

    def _script(self, selection: list[str]) -> str:
        return join(command(self._commands.scope + selection, self._mark))

    def _selection(self, ids: Collection[str]) -> list[str]:
        """Return the options of squeue that select these jobs.

        The controller can filter by one id or by one user. Given several ids and no user, it would
        send everyone's jobs.
        """
        named = ["-j", ",".join(sorted(ids))] if len(ids) <= MOST_NAMED else []
        return named if len(ids) == 1 else self._commands.squeue_users + named

    async def _list(self, selection: list[str], parse: _Parser | None = None) -> list[Job]:
        """Run squeue. If a job has moved to another cluster, repeat it with --federation."""
        scope = self._commands.scope
        jobs = await self._run(self._script(selection), parse)
        if not scope and any(job.native_state == REVOKED for job in jobs):
            self._commands.scope = ["--federation"]
            return await self._list(selection, parse)
        return without_revoked(jobs) if scope else jobs

    async def _run(self, script: str, parse: _Parser | None = None) -> list[Job]:
        done = await self._commands.run(script, long=True)
        if not done.ok and "Invalid job id specified" not in done.stderr:
            raise self._commands.failure("squeue", done)
        parse = parse or parser(self._commands.cluster, self._mark).jobs
        return await self._commands.parse("squeue", done, parse)

    def _ranges_to_unfold(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the ranges that may hide a task whose state or request differs from the rest."""
        return [job for job in jobs if job.spans and (job.batch in self._changed or _is_mixed(job))]

    async def _unfold(self, folded: list[Job]) -> list[Job]:
        """Expand ranges like `7_[1-9]`: a job per task with its own Slurm record, then the rest."""
        batches = {job.batch for job in folded}
        squeue = command([*self._selection(batches), "-r"], self._mark)
        script = QUERIES.call("own_task_records", self._mark, *squeue)
        own = [job for job in await self._run(script) if job.batch in batches]
        if not own:
            self._changed -= batches
        rest = [
            replace(job, reason=job.reason.partition(",")[0]) if job.reason else job
            for job in without_tasks_of(own, folded)
        ]
        return own + rest


def _are_few_tasks(ids: Collection[JobId]) -> bool:
    return len(ids) <= MOST_NAMED and all(job_id.task is not None for job_id in ids)


def ids_or_batches(jobs: Collection[Job]) -> list[str]:
    """Return the jobs' ids for a query. With too many, name each array once (`7` for `7_3`)."""
    return sorted({job.id if len(jobs) <= MOST_NAMED else job.batch for job in jobs})


def without_revoked(jobs: list[Job]) -> list[Job]:
    """Drop the stub that a federation's cluster keeps of a job that a sibling runs."""
    real = {job.id for job in jobs if job.native_state != REVOKED}
    return [job for job in jobs if job.native_state != REVOKED or job.id not in real]


def _is_mixed(job: Job) -> bool:
    """Tell whether a range lists several wait reasons, one being a hold or a failed dependency."""
    reason = job.reason or ""
    return "," in reason and (is_held(reason) or "DependencyNeverSatisfied" in reason)


def _with_unfolded(jobs: list[Job], folded: list[Job], unfolded: list[Job]) -> list[Job]:
    """Return `jobs` without the task ranges in `folded`, plus the `unfolded` jobs not yet in it."""
    gone = {job.id for job in folded}
    kept = [job for job in jobs if job.id not in gone]
    listed = {job.id for job in kept}
    return kept + [job for job in unfolded if job.id not in listed]
