"""`Run`, the Python API's handle on submitted work."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobdash.api.loop import Loop
from jobdash.api.types import AnyPath, Job, Ref, public_job
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.control import is_changed_by
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import JobdashError
from jobdash.features.fetch.fetcher import fetch
from jobdash.features.fetch.planner import plan_fetch
from jobdash.features.logs.reader import logs_of
from jobdash.features.restart.execute import carry_out
from jobdash.features.restart.planner import plan_restart
from jobdash.features.restart.retry import wait_and_retry
from jobdash.features.runs.cleanup import RunCleaner
from jobdash.features.runs.listener import Listener
from jobdash.features.runs.listing import require_run
from jobdash.features.runs.request import environment
from jobdash.features.runs.results import Value, read_values
from jobdash.features.runs.work.pickled import unpickle
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.chains import named_whole
from jobdash.model.job import Selection, State, Stream
from jobdash.model.request import Change, as_ref
from jobdash.model.text import plural, printable
from jobdash.present.chains import describe_fates
from jobdash.present.labels import note


def warn(note: str) -> None:
    """Pass a note on to the user as a `UserWarning`, which Python and notebooks show."""
    warnings.warn(f"jobdash: {printable(note)}", stacklevel=2)


WARNINGS = Listener(on_note=warn)


class TaskError(JobdashError):
    """Some inputs did not succeed. The message has the first one's traceback or log."""

    def __init__(self, message: str, failed: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.failed = tuple(failed)
        """The numbers of the inputs that failed, counted from 0."""


class Run:
    """Submitted work, as returned by `Cluster.map`, `Cluster.submit` and `Cluster.run`."""

    def __init__(self, loop: Loop, cluster: Cluster, name: str) -> None:
        self.name = name
        self.ref = f"{cluster.name}:{name}"
        self._loop = loop
        self._cluster = cluster
        self._kept: list[Any] | None = None

    def __repr__(self) -> str:
        return f"<jobdash.Run {self.ref}>"

    def jobs(self) -> list[Job]:
        """Return the latest attempt of each job."""
        return [public_job(job) for job in self._select().jobs]

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until each job has ended or needs the user's help. Return whether all succeeded.

        Ctrl-C, or the TimeoutError after `timeout` seconds, leaves the jobs running.
        """
        return self._kept is not None or _succeeded(self._wait(timeout))

    def results(self, timeout: float | None = None, *, partial: bool = False) -> list[Any]:
        """Wait, and return the values in input order; raise TaskError if any input failed.

        With `partial`, return at once what there is, with None for the rest.
        """
        if self._kept is not None:
            return list(self._kept)
        selection = None if partial else self._wait(timeout)
        stored = self._loop.call(require_run(self._cluster, self.name))
        values = self._loop.call(read_values(self._cluster, stored, pickles=True))
        if selection and not (_succeeded(selection) and all(each.succeeded for each in values)):
            failed = [each for each in values if not each.succeeded]
            error = self._loop.call(failure_of(self._cluster, stored, selection, failed))
            raise error from (original_error(failed[0]) if failed else None)
        exact = [exact_value(each) for each in values]
        if inexact := sum(each.inexact for each in values):
            warn(
                f"Text stands for a part of {plural(inexact, 'value')} of {self.ref}. "
                "`fetch()` brings the exact files."
            )
        if selection and stored.manifest.delete_on_success:
            self._kept = None if inexact else list(exact)
            if kept := self._loop.call(
                RunCleaner(self._cluster).delete_if_asked(stored, values, pickles=True)
            ):
                warn(kept)
        return exact

    def restart(
        self,
        *,
        mem: str | None = None,
        time: str | None = None,
        cpus: int | str | None = None,
        gpus: int | str | None = None,
        partition: str | None = None,
        qos: str | None = None,
        avoid: str | None = None,
        env: Mapping[str, str] | str | Sequence[str] | None = None,
        edited: bool = False,
    ) -> int:
        """Restart the failed and cancelled jobs, and return how many.

        `mem="2x"` doubles the memory. `edited` sends the run's files as they are now.
        """
        change = Change(
            mem=mem,
            time=time,
            cpus=cpus,
            gpus=gpus,
            partition=partition,
            qos=qos,
            avoid=avoid,
            env=environment(env),
        )
        plan = self._loop.call(
            plan_restart(
                self._cluster,
                [self._select()],
                change,
                cancelled=True,
                listener=WARNINGS,
                edited=edited,
            )
        )
        if plan.has_edited:
            warn(f"Your files have changed, and {self.ref} runs the old ones. See `edited=True`.")
        return _count_done("restart", self._loop.call(carry_out(self._cluster, plan)))

    def edit(
        self,
        *,
        mem: str | None = None,
        time: str | None = None,
        cpus: int | str | None = None,
        gpus: int | str | None = None,
        partition: str | None = None,
        qos: str | None = None,
        max_running: int | None = None,
        after: Ref | Sequence[Ref] | None = None,
    ) -> None:
        """Change what the waiting jobs ask for or wait for, or how many may run at once.

        `max_running=0` lifts the limit, and `after="none"` the wait.
        """
        refs = after if isinstance(after, list | tuple) else [after] if after else []
        refs = refs or ([] if after is None else ["none"])
        change = Change(
            mem=mem,
            time=time,
            cpus=cpus,
            gpus=gpus,
            partition=partition,
            qos=qos,
            max_running=max_running,
            after=list(map(as_ref, refs)),
        )
        jobs = [job for job in self._select().jobs if is_changed_by(change, job)]
        outcomes = self._loop.call(self._cluster.edit(jobs, change))
        if not _count_done("edit", outcomes):
            warn(f"Nothing was changed, as no job of {self.ref} waits to start.")

    def cancel(self) -> int:
        """Cancel the jobs that have not ended. Returns how many.

        It warns of other jobs that wait for these.
        """
        selection = self._select()
        active, whole = [job for job in selection.jobs if job.active], named_whole([selection])
        for line in describe_fates(self._loop.call(self._cluster.chains.fates_now(active, whole))):
            warn(line)
        outcomes = self._loop.call(self._cluster.control(Action.CANCEL, active, whole))
        return _count_done("cancel", outcomes)

    def fetch(self, to: AnyPath | None = None, *, only: str | Sequence[str] = ()) -> Path:
        """Bring the logs, the results and the work folder here. Returns the folder they are in.

        `only` narrows that to the files that match a pattern, such as `"*.png"`, or one of several.
        """
        patterns = [only] if isinstance(only, str) else only
        cluster, folder = self._cluster, None if to is None else Path(to)
        plan = self._loop.call(plan_fetch(cluster, self._select(), to=folder, only=patterns))
        for line in plan.notes:
            warn(line)
        result = self._loop.call(fetch(cluster, plan))
        if renamed := result.describe_renamed():
            warn(renamed)
        if not result.ok:
            skipped = "".join(f"\n{path}: {why}" for path, why in result.skipped[:10])
            raise JobdashError(printable(result.summary + skipped))
        return plan.destination

    def delete(self) -> None:
        """Delete the run's folder on the cluster, results and all. Its jobs must have ended."""
        stored = self._loop.call(require_run(self._cluster, self.name))
        self._loop.call(RunCleaner(self._cluster).delete([stored]))

    def _select(self) -> Selection:
        return self._loop.call(self._cluster.select(self.name))

    def _wait(self, timeout: float | None) -> Selection:
        try:
            waiting = wait_and_retry(self._cluster, self.name, retries=None, timeout=timeout)
            return self._loop.call(waiting)
        except TimeoutError:
            raise TimeoutError(f"{self.ref} has not ended after {timeout} s. It goes on.") from None


def exact_value(value: Value) -> Any:
    """Return the result computed for one input, unpickled if it came as a pickle."""
    if not value.succeeded or value.pickled is None:
        return value.plain
    try:
        return unpickle(value.pickled)
    except Exception as error:
        raise JobdashError(
            f"The value of input {value.number} cannot be rebuilt here: {error!r}. Define or "
            "install its class first, or read its plain form with `jobdash results`."
        ) from error


def original_error(value: Value) -> BaseException | None:
    """Return the exception that the job raised, if it can be unpickled here."""
    with suppress(Exception):
        error = unpickle(value.pickled or b"")
        return error if isinstance(error, Exception) else None
    return None


async def failure_of(
    cluster: Cluster, run: StoredRun, selection: Selection, failed: Sequence[Value]
) -> TaskError:
    """Build the error for a run that did not succeed, with the first failure's details."""
    manifest = run.manifest
    if failed:
        first, inputs = failed[0], plural(len(manifest.inputs), "input")
        slot = first.number // manifest.per_job
        jobs = [j for j in selection.jobs if j.index == slot or any(slot in s for s in j.spans)]
        head = (
            f"{len(failed):,} of {inputs} of {selection.ref} did not succeed. Input {first.number}:"
        )
    else:
        first = Value(0)
        jobs = [job for job in selection.jobs if job.state is not State.COMPLETED]
        head = f"Every input of {selection.ref} has a value, but a job failed after that:"
    parts = [head, first.error]
    if jobs and "Traceback" not in (first.error or ""):
        job = jobs[0]
        (log,) = await logs_of(cluster).tails([job], Stream.STDERR)
        parts += [f"{job.ref} is {job.state}: {note(job)}".rstrip(": "), log]
    parts.append("`restart()` redoes what failed; `results(partial=True)` returns the rest.")
    if manifest.has_local_files:
        how = "submit it again" if manifest.is_session_only else "use `restart(edited=True)`"
        parts.append(f"A restart runs the code as it was sent. After a fix, {how}.")
    text = "\n".join(part.rstrip() for part in parts if part)
    return TaskError(printable(text), [each.number for each in failed])


def _succeeded(selection: Selection) -> bool:
    return all(job.state is State.COMPLETED for job in selection.jobs)


def _count_done(verb: str, outcomes: Sequence[Outcome]) -> int:
    for outcome in outcomes:
        if outcome.result in (Result.REFUSED, Result.UNKNOWN):
            raise JobdashError(printable(f"Could not {verb} {outcome.job.ref}: {outcome.message}"))
    return sum(outcome.job.count for outcome in outcomes if outcome.result is Result.DONE)
