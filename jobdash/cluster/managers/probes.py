"""Reads workflow managers' files on many jobs in one round trip, with no scheduler command."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.managers.protocol import PROVISIONAL, Launch, Probe
from jobdash.cluster.managers.registry import MANAGERS, find_owner
from jobdash.model.job import Job, State
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "probes.sh")
_PROBES_PER_TRIP = 200
# On a network file system, a file may appear this long after the job changed its state.
_LATE_FILE_SECONDS = 120
# These do not change with the job's state, and the files that tell them may be cleaned up.
_LASTING_NOTES = ("name", "launch", "inputs")


def needs_notes(job: Job) -> bool:
    """Whether the job has changed state since its workflow manager's files were last read."""
    return (job.notes or {}).get("as_of") != _stamp(job)


def awaits_result(job: Job) -> bool:
    """Whether this completed job's unread files may yet show that it failed."""
    if not job.owner or job.state is not State.COMPLETED or job.started is None:
        return False
    return MANAGERS[job.owner].hides_failures and needs_notes(job)


def may_submit_more(job: Job) -> bool:
    """Whether the job's workflow manager may submit others after all of its jobs have ended."""
    return bool(job.stage or (job.owner and MANAGERS[job.owner].replaces_workers))


async def take_notes(context: ClusterContext, jobs: Iterable[Job]) -> tuple[list[Job], list[Job]]:
    """Read the workflow managers' files on these jobs into `Job.notes`.

    Return (the updated jobs, the jobs whose files must be read again later).
    """
    wanted = []
    for job in jobs:
        invocation = context.scheduler.queue.invocation(job)
        owner = find_owner(job, invocation)
        if owner and (probe := owner.manager.probe(job, invocation)):
            wanted.append((job, owner.manager, probe))
    outputs = await _run(context.shell, [(job, probe) for job, _, probe in wanted])
    lately = context.shell.now() - _LATE_FILE_SECONDS
    noted, later = [], []
    for (job, manager, _), output in zip(wanted, outputs, strict=True):
        if output is None:
            later.append(job)
            continue
        notes = manager.read(job, output)
        kept = {key: text for key, text in (job.notes or {}).items() if key in _LASTING_NOTES}
        if PROVISIONAL in notes:
            noted.append(replace(job, notes=kept | notes))
            later.append(job)
        elif notes or job.last_seen < lately:
            noted.append(replace(job, notes={**kept, **notes, "as_of": _stamp(job)}))
        else:
            later.append(job)
    return noted, later


async def launch_of(context: ClusterContext, job: Job) -> Launch:
    """Find out whether the manager that owns this job still runs, and how to resume it."""
    manager = MANAGERS[job.owner or ""]
    if not (probe := manager.launch_probe(job, context.scheduler.queue.invocation(job))):
        return Launch()
    [output] = await _run(context.shell, [(job, probe)])
    return Launch() if output is None else manager.read_launch(job, output.decode(errors="replace"))


def _stamp(job: Job) -> str:
    """Return a text that changes whenever the job's files should be read again."""
    return f"{job.state} {job.started}"


async def _run(shell: Shell, probes: Sequence[tuple[Job, Probe]]) -> list[bytes | None]:
    """Run each job's call into `probes.sh`. Return the outputs, None where a file system hangs."""
    calls = [Call(("probe", *probe), _paths(job, probe)) for job, probe in probes]
    return await read_each(shell, _SCRIPT, calls, per_trip=_PROBES_PER_TRIP)


def _paths(job: Job, probe: Probe) -> tuple[str | None, ...]:
    """Return the paths that NFS must show afresh to this probe: the job's, and those it names."""
    named = (word for word in probe if isinstance(word, str) and word.startswith("/"))
    return (job.workdir, job.stdout, *named)
