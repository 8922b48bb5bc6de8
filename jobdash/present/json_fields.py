"""Jobs and partitions as JSON. Scripts rely on the field names, so never rename one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from jobdash.cluster.cluster import GpuUser
from jobdash.model.job import Job, Selection, overall_state, tally
from jobdash.model.resources import Partition, Usage


def iso_time(epoch: float | None) -> str | None:
    if epoch is None:
        return None
    return datetime.fromtimestamp(epoch, UTC).astimezone().isoformat(timespec="seconds")


def job_json(job: Job) -> dict[str, object]:
    return {
        "ref": job.ref,
        "cluster": job.cluster,
        "id": job.id,
        "group": job.group and f"{job.cluster}:{job.group}",
        "index": job.index,
        "count": job.count,
        "name": job.name,
        "label": job.label,
        "series": job.series and f"{job.cluster}:{job.series}",
        "owner": job.owner,
        "user": job.user or None,
        "state": job.state,
        "native_state": job.native_state or None,
        "cause": job.cause,
        "reason": job.reason,
        "after": [f"{job.cluster}:{id}" for id in job.after] if job.active else [],
        "exit_code": job.exit_code,
        "signal": job.signal,
        "requeues": job.requeues or None,
        "submitted": iso_time(job.submitted),
        "started": iso_time(job.started),
        "ended": iso_time(job.ended),
        "cpus": job.cpus,
        "gpus": job.gpus,
        "gpu_model": job.gpu_model,
        "memory_bytes": job.memory_bytes,
        "time_limit_seconds": job.time_limit_seconds,
        "partition": job.partition,
        "account": job.account,
        "qos": job.qos,
        "nodes": job.nodes,
        "workdir": job.workdir,
    }


def partition_json(partition: Partition, users: Sequence[GpuUser] | None) -> dict[str, object]:
    """Return a partition as JSON, with a `gpu_users` field only if `users` is given."""
    if users is None:
        return asdict(partition)
    own = [
        asdict(each) | {"first_end": iso_time(each.first_end), "last_end": iso_time(each.last_end)}
        for each in users
        if partition.name in (each.partition or partition.name).split(",")
    ]
    return asdict(partition) | {"gpu_users": own}


def _with_logs(job: Job) -> dict[str, object]:
    return job_json(job) | {"stdout": job.stdout, "stderr": job.stderr}


def _after_of_all(jobs: Sequence[Job]) -> list[str]:
    """Return the refs that any of a group's jobs waits for, leaving out the group's own arrays."""
    own = {job.batch for job in jobs}
    refs = (f"{j.cluster}:{id}" for j in jobs if j.active for id in j.after if id not in own)
    return list(dict.fromkeys(refs))


def selection_json(
    selection: Selection, usage: Usage, progress: Mapping[str, object] | None = None
) -> dict[str, object]:
    """Return the scheduler's part of the JSON of `jobdash show`.

    A group has a job's fields, with the values that its jobs share, and a list of its `jobs`.
    """
    jobs = selection.jobs
    records = [_with_logs(job) for job in jobs]
    if not selection.is_group:
        attempts = [_with_logs(job) for job in selection.attempts(jobs[0])]
        record = records[0] | {"usage": asdict(usage), "progress": progress, "attempts": attempts}
        # A script that names a run finds its `jobs`, however many there are.
        is_run = selection.id == jobs[0].run
        return record | {"ref": selection.ref, "jobs": records} if is_run else record
    shared = {
        key: value if all(record[key] == value for record in records) else None
        for key, value in records[0].items()
    }
    over = not any(job.active for job in jobs)
    return shared | {
        "ref": selection.ref,
        "id": selection.id,
        "count": tally(jobs).total(),
        "state": overall_state(jobs),
        "after": _after_of_all(jobs),
        "submitted": iso_time(min((j.submitted for j in jobs if j.submitted), default=None)),
        "started": iso_time(min((j.started for j in jobs if j.started), default=None)),
        "ended": iso_time(max((j.ended for j in jobs if j.ended and over), default=None)),
        "usage": asdict(usage),
        "progress": None,
        "attempts": [_with_logs(job) for job in selection.earlier],
        "jobs": records,
    }
