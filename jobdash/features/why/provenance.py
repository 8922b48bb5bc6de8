"""What a job ran: its command and, for a run that jobdash submitted, its code and environment."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import Code, Manifest, StoredRun, WorkKind
from jobdash.errors import JobdashError, UnreachableError
from jobdash.model.job import Job, Selection
from jobdash.model.tag import Tag
from jobdash.together import wait_for_other


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """What some jobs ran. What is not known is None."""

    line: str | None = None
    """The command as text, as far as it is known."""
    words: Sequence[str] | None = None
    """The command's words, if it is certain where each one ends."""
    lacks_arguments: bool = False
    """Whether `line` is only a script's name."""
    code: Code | None = None
    environment: str | None = None
    other_code: Sequence[str] = ()
    """The code of those jobs that ran before a restart sent `code`."""


async def provenance_of(cluster: Cluster, selection: Selection) -> Provenance:
    """Return what the jobs ran. For a run this reads its folder, once for each attempt."""
    jobs = selection.jobs
    first = next((job for job in jobs if job.count), jobs[0])
    if not (first.tag and first.run):
        if selection.is_group and (first.series or first.arguments):
            return Provenance()  # Each job has a command of its own.
        return Provenance(line=first.command, words=_recorded_words(cluster, first))
    run = await cluster.service(RunCache).run_of(first.tag, selection)
    return _of_run(run, jobs) if run else Provenance()


def _recorded_words(cluster: Cluster, job: Job) -> list[str] | None:
    """Return the program and arguments in the scheduler's record, unless quoting may be lost."""
    program, arguments, *_ = cluster.context.scheduler.queue.invocation(job)
    # In a stored command line, `a b` may have been one word or two.
    has_lost_quotes = job.arguments is None and " " in arguments
    if not (job.command and program) or has_lost_quotes or {"'", '"'} & {*arguments}:
        return None
    return [program, *arguments.split()]


def _of_run(run: StoredRun, jobs: Sequence[Job]) -> Provenance:
    manifest = run.manifest
    words = manifest.command or _words_in_format_1(manifest)
    by_age = sorted(jobs, key=lambda job: job.submitted or 0, reverse=True)
    tags = dict.fromkeys(job.tag for job in by_age if job.tag)
    code, *others = dict.fromkeys(map(run.code_of, tags))
    return Provenance(
        line=shlex.join(words) if words else manifest.summary.partition("\n")[0] or None,
        words=words,
        lacks_arguments=not words,
        code=code,
        environment=manifest.project.environment if manifest.project else None,
        other_code=[str(each or "no commit") for each in others],
    )


def _words_in_format_1(manifest: Manifest) -> list[str] | None:
    """Return the command of a manifest that has no `command`; None for a script or a function."""
    is_command = manifest.kind in (WorkKind.JOB, WorkKind.COMMAND)
    # For a script, `summary` is the file's name and `about` is its text.
    if is_command and manifest.summary == manifest.about[:200]:
        with suppress(ValueError):
            return shlex.split(manifest.about)
    return None


class RunCache:
    """The runs that were read from one cluster. A restart may change a run's manifest."""

    def __init__(self, cluster: Cluster) -> None:
        self._folders, self._shell = RunFolders(cluster.context), cluster.context.shell
        self._resolver = cluster.resolver
        self._reads: dict[str, asyncio.Task[StoredRun | None]] = {}
        self._attempts: dict[str, set[object]] = defaultdict(set)
        """The attempts that were known when each run was last read."""

    async def run_of(self, tag: Tag, selection: Selection) -> StoredRun | None:
        """Return the tag's run, or None if it cannot be read. A new attempt has it read again."""
        name = tag.run or ""
        # A held job that is released with edits shows the new attempt only in `earlier`.
        run = None if selection.earlier else self._resolver.run_read_with(name, selection.jobs)
        run = run or await self._cached(name, selection)
        # Another user's run, or a deleted one, may have the same name.
        return run if run and run.manifest.created == tag.created else None

    async def _cached(self, name: str, selection: Selection) -> StoredRun | None:
        attempts: set[object] = {(job.batch, job.requeues) for job in selection.jobs}
        attempts |= {job.attempt for job in selection.earlier}
        if is_due := not attempts <= self._attempts[name]:
            self._attempts[name] |= attempts
            self._reads[name] = self._shell.host.start(self._read(name))
        # The dashboard cancels its load whenever the row changes. The next load takes this over.
        read = asyncio.shield(self._reads[name])
        return await (read if is_due else wait_for_other(read))

    async def _read(self, name: str) -> StoredRun | None:
        try:
            await self._shell.hung.require({await self._folders.path_of(name)})
            return await self._folders.find(name)
        except UnreachableError:
            self._attempts.pop(name, None)  # So that the next look tries again.
        except JobdashError:
            pass  # A damaged run is reported by the commands that need it.
        return None
