"""Reading how long the earlier pieces of a job with `--continue` ran, from its run's folder."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from jobdash.cluster.context import ClusterContext
from jobdash.model.grouping import group_by
from jobdash.model.job import Job
from jobdash.remote.batch import Call, read_each
from jobdash.transport.shell_file import ShellFile

NEW_PIECE = re.compile(r"^jobdash: piece \d+ of at most \d+$", re.MULTILINE)
"""The line on stderr with which a job begins each piece after its first."""

_SCRIPT = ShellFile(__file__, "pieces.sh")


def lacks_pieces(job: Job) -> bool:
    """Tell whether the job may have had earlier pieces that its record does not count."""
    # An older sacct does not say that a job was requeued.
    may_have_run = job.requeues or job.started
    return bool(job.continuations and may_have_run) and job.earlier_seconds is None


async def with_pieces(context: ClusterContext, jobs: Iterable[Job]) -> list[Job]:
    """Return copies of the jobs that lacked their earlier pieces, with them. One round trip."""
    by_run = group_by(filter(lacks_pieces, jobs), lambda job: job.run)
    if not by_run:
        return []
    root = await context.shell.absolute(f"{context.config.remote_dir}/runs")
    folders = [f"{root}/{name}/_state" for name in by_run]
    calls = [Call(("read_pieces", folder), (folder,)) for folder in folders]
    found = []
    for some, output in zip(
        by_run.values(), await read_each(context.shell, _SCRIPT, calls), strict=True
    ):
        pieces = _parse(output or b"")
        for job in some:
            # A requeue gives the job a new time of submission.
            ran = [took for began, took in pieces[job.id] if began < (job.submitted or 0) - 1]
            if ran or not job.requeues:
                found.append(replace(job, earlier_seconds=sum(ran)))
    return found


def _parse(records: bytes) -> defaultdict[str, list[tuple[int, int]]]:
    """Return (when it began, its seconds) for each piece that was continued, by job id."""
    pieces = defaultdict(list)
    for line in records.decode(errors="replace").splitlines():
        match line.split():
            case [id, began, took, "on"] if began.isdecimal() and took.isdecimal():
                pieces[id].append((int(began), int(took)))
    return pieces
