"""Making a small run's folder and submitting its jobs in one round trip, in place of three.

Over 100 ms of round trip, that takes a fifth off `jobdash run`.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from shlex import quote

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import RunFolders
from jobdash.cluster.run_folders.manifest import SentBatch, StoredRun
from jobdash.errors import JobdashError
from jobdash.features.runs.submit import new_record, submit_and_record_ids
from jobdash.remote import archive
from jobdash.schedulers.submission import Submission
from jobdash.transport.lane import Completed

_FAILED = "jobdash: the run's folder was not made"


class _CreateFirst:
    """A shell's `Guard` that puts the making of a run's folder before its first change."""

    def __init__(self, creation: str, record: str) -> None:
        self.failure: Completed | None = None
        self._creation, self._record = creation, record

    def wrap(self, script: str, timeout: int) -> str:
        creation, self._creation = self._creation, ""
        if not creation:
            # A later script runs only if the creation worked. Else the folder may be another run's.
            return f"[ -f {quote(self._record)} ] || exit 1\n{script}"
        return f"{creation} || {{ set -- $?; echo {quote(_FAILED)} >&2; exit $1; }}\n{script}"

    def check(self, done: Completed) -> None:
        if done.stderr.rstrip().endswith(_FAILED):
            self.failure = Completed(done.status, b"", done.stderr.replace(_FAILED, ""))
            raise JobdashError(_FAILED)


async def in_one_trip(
    context: ClusterContext,
    run: StoredRun,
    files: Mapping[str, archive.Content],
    then: str,
    submissions: Sequence[Submission],
) -> Callable[[], Awaitable[None]] | None:
    """Return a function that does `RunFolders.create` and `submit_batches` at once.

    Return None if the files are too large for that.
    """
    folders = RunFolders(context)
    record = new_record(context, run, [SentBatch.of(each) for each in submissions])
    files = {record.path: record.to_json().encode() + b"\n", **files}
    if not (creation := archive.inline(await folders.creation_script(run, then), files)):
        return None
    guard = _CreateFirst(creation, f"{run.path}/{record.path}")
    guarded = context.using(context.shell.guarded(guard))

    async def create_and_submit() -> None:
        submit = partial(guarded.scheduler.submitter.submit, submissions)
        try:
            await submit_and_record_ids(guarded, run, record, submit)
        except JobdashError:
            if guard.failure:
                await folders.require_created(run, guard.failure)
            raise

    return create_and_submit
