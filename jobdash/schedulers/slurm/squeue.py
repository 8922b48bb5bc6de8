"""The live queue, as squeue prints it."""

import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache

from jobdash.model.copying import BLANK, changed
from jobdash.model.job import ENDED, Job, State
from jobdash.model.tag import find_tag
from jobdash.schedulers.queue_cache import QueueCache
from jobdash.schedulers.slurm import filenames, formats, gpus
from jobdash.schedulers.slurm.ids import JobId, identity, parse_id
from jobdash.schedulers.slurm.states import verdict

# None of these changes while a job merely runs, so an unchanged job prints the same bytes.
_COLUMNS = """
    JobArrayID JobID State Reason exit_code SubmitTime StartTime EndTime TimeLimit tres-alloc
    tres-per-job tres-per-node tres-per-task NumTasks Partition Account QOS UserName NodeList
    BatchHost RestartCnt Requeue BatchFlag Dependency WorkDir STDOUT STDERR Command Comment Name
"""
FIELDS = tuple(_COLUMNS.split())
_WAITING = (State.PENDING, State.HELD)


def command(selection: str, mark: str, states: str = "all") -> str:
    """Names may hold any byte, so a random mark ends each field, and another each record."""
    columns = f":0{mark}f,".join(FIELDS) + f":0{mark}r"
    return f"squeue {selection} -a -h -t {states} --noconvert -O '{columns}'"


def split_off_tasks(selection: str, mark: str) -> str:
    """Only the tasks with a record of their own: the others have their array's id as raw id."""
    starts_record = f"/^[0-9]+(_[0-9]+)?{mark}f[0-9]+{mark}f/"
    return (
        f"{{ {command(selection + ' -r', mark)} || echo {mark}x; }} |\n"
        f"awk -F '_|{mark}f' '/{mark}x$/ {{ exit 1 }} {starts_record} {{ own = $1 != $3 }} own'"
    )


def parser(cluster: str, mark: str) -> QueueCache:
    separator, ending = f"{mark}f", f"{mark}r".encode()
    return QueueCache(
        lambda output: _records(output, ending),
        lambda record: _job(cluster, record.decode(errors="replace").split(separator)),
    )


def _records(output: bytes, ending: bytes) -> Iterator[bytes]:
    """One at a time: all at once, they would leave as many holes between the jobs in memory."""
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
    per_job, per_node, per_task, tasks, partition, account, qos, user, nodes, host = row[10:20]
    restarts, requeue, is_batch, dependency, workdir, out, err, script, comment, name = row[20:]

    node = formats.text(host)
    # Tasks that are folded into a range show the count of only one of them.
    several = job_id.spans and sum(map(len, job_id.spans)) > 1
    requeues = 0 if several else formats.number(restarts) or 0
    standing = verdict(native, reason, status, bool(nodes or node), requeues > 0, "," in partition)
    waiting = standing["state"] in _WAITING
    name, user, workdir = map(sys.intern, (name, user, workdir))
    out, err = _patterns(job_id, raw_id, workdir, out, err) if is_batch != "0" else ("", "")
    details = _details(out, err, script, tres, tasks, requeue, is_batch, dependency)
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
            details = {**details, "raw_id": raw_id}
    return changed(
        _request(cluster, limit, tres, per_job, per_node, per_task, tasks, partition, account, qos),
        **identity(job_id, find_tag(comment)),
        **standing,
        name=name,
        user=user,
        submitted=formats.number(submit),
        started=formats.number(start) if (nodes or node) and not waiting else None,
        ended=formats.number(end) if standing["state"] in ENDED else None,
        expected_start=formats.number(start) if waiting else None,
        comment=formats.text(comment),
        requeues=requeues,
        nodes=None if waiting else formats.text(nodes) or node,
        workdir=workdir or None,
        stdout=stdout,
        stderr=stderr,
        extra=details,
    )


@lru_cache(maxsize=256)
def _request(cluster: str, limit: str, tres: str, *more: str) -> Job:
    """A job with nothing but what it asks for, which thousands tend to share."""
    *gpu_fields, partition, account, qos = more
    cpus, memory, _ = formats.request(tres)
    gpu_count, gpu_model = gpus.of_job(tres, *gpu_fields)
    seconds = formats.duration(limit)
    return changed(
        BLANK,
        cluster=cluster,
        queued=True,
        cpus=cpus,
        gpus=gpu_count,
        gpu_model=gpu_model,
        memory_bytes=memory,
        time_limit_seconds=int(seconds) if seconds else None,
        partition=formats.text(partition),
        account=formats.text(account),
        qos=formats.text(qos),
        node_count=formats.node_count(tres),
    )


def _patterns(job_id: JobId, raw_id: str, workdir: str, out: str, err: str) -> tuple[str, str]:
    # Before 23.11 the default comes expanded, and for an array task expanded wrongly.
    expanded = f"slurm-{raw_id}.out"
    default = filenames.default_pattern(job_id.task is not None or bool(job_id.spans))
    out = "" if out in ("(null)", "N/A") else filenames.relative_to(workdir, out)
    err = "" if err in ("(null)", "N/A") else filenames.relative_to(workdir, err)
    return default if out in (expanded, "") else out, "" if err in (expanded, out) else err


@lru_cache(maxsize=1024)
def _details(
    out: str,
    err: str,
    script: str,
    tres: str,
    tasks: str,
    requeue: str,
    batch: str,
    needs: str,
) -> Mapping[str, str]:
    """One mapping serves all the jobs that agree on these."""
    return {
        "out": out,
        "err": err,
        "command": formats.text(script) or "",
        "nodes": str(formats.node_count(tres)),
        "tasks": tasks,
        "tres": tres,
        "requeue": requeue,
        "batch": batch,
        "dependency": formats.text(needs) or "",
    }
