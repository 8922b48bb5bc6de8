"""Turns a job's ad into a Job."""

import posixpath
import re
import shlex
import sys
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from jobdash.errors import UnreachableError
from jobdash.model.job import LONGEST_LABEL, Cause, Job, State
from jobdash.model.tag import Tag, find_tag, lineage
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import gpus, reasons
from jobdash.schedulers.htcondor.ads import MEMORY_ATTRIBUTES, Ad, expression, split

# jobdash sets the first two: HTCondor's own limit, and CERN's. Release 23.9 enforces the third
# only on jobs that transfer files.
TIME_LIMITS = ("AllowedJobDuration", "MaxRuntime", "AllowedExecuteDuration")
_UNSUBMITTED = ("DAG_NodesReady", "DAG_NodesUnready", "DAG_NodesPrerun", "DAG_NodesFutile")
ATTRIBUTES = (
    *("ClusterId", "ProcId", "Owner", "JobStatus", "JobUniverse", "JobBatchName", "JobBatchId"),
    *("Cmd", "Iwd", "Out", "Err", "UserLog", "SUBMIT_Iwd", "AcctGroup", "TotalSubmitProcs"),
    *("Args", "Arguments"),
    *("QDate", "JobCurrentStartDate", "EnteredCurrentStatus", "CompletionDate"),
    *("RemoteHost", "LastRemoteHost", "ShouldTransferFiles", "StreamOut", "StreamErr"),
    *("RequestCpus", "RequestGPUs", "RequestMemory", *MEMORY_ATTRIBUTES),
    *("ExitCode", "ExitBySignal", "ExitSignal", "OutputDestination", *gpus.ATTRIBUTES),
    *("NumJobStarts", "NumShadowStarts", "NumJobReconnects", "LastJobStatus"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RemoveReason", "TerminationPending"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime", "ShadowBday", "PeriodicRelease"),
    *("JobMaterializeLimit", "JobMaterializeMaxIdle"),
    *("JobMaterializeNextProcId", "JobMaterializePaused", "JobMaterializePauseReason"),
    *("DAGManJobId", "DAGNodeName", "DAGManNodesLog", "DAG_NodesTotal", "DAG_AdUpdateTime"),
    *("JobdashTag", "JobdashIndex", "JobdashIndices", *TIME_LIMITS, *_UNSUBMITTED),
)
_IDLE, _REMOVED, _EXITED, _HELD = 1, 3, 4, 5
_STATES = {
    _IDLE: (State.PENDING, "Idle"),
    2: (State.RUNNING, "Running"),
    6: (State.RUNNING, "TransferringOutput"),
    7: (State.SUSPENDED, "Suspended"),
    # From 25.10, while the input that a cluster's jobs share is being staged.
    9: (State.PENDING, "Staging"),
    10: (State.PENDING, "Staging"),
}
_SCHEDULER_UNIVERSE = 7
_DAG_BATCH_ID = re.compile(r"(\d+)\.0(?::.*)?")


def job_from_ad(cluster: str, ad: Ad, *, queued: bool) -> Job:
    """Return the record of the job that an ad from the queue or the history describes."""
    if ad.number("ClusterId") is None:
        raise UnreachableError(
            "HTCondor listed a job with no id. Check that `condor_q -json` works there."
        )
    batch, status = sys.intern(str(ad.number("ClusterId"))), ad.number("JobStatus") or _IDLE
    state, word = _STATES.get(status, (State.UNKNOWN, f"JobStatus {status}"))
    tag = find_tag(ad.text("JobdashTag") or ad.text("JobBatchId"))
    origin, group, index = _lineage(ad, batch, tag)
    manages, node = _is_dagman(ad), ad.text("DAGNodeName")
    # A job that is held or removed while it waits again has not begun its new attempt.
    waits = state is State.PENDING or (
        status in (_HELD, _REMOVED) and ad.get("LastJobStatus") == _IDLE
    )
    started = None if waits else ad.number("JobCurrentStartDate")
    requeues = _requeues(ad, waits=waits)
    procs, limit = ad.number("TotalSubmitProcs") or 1, ad.number("JobMaterializeLimit")
    host = ad.text("RemoteHost") or ad.text("LastRemoteHost")
    event_log = _path(ad, "UserLog")
    # A run's job.sh takes only a task's number. A user's submit file runs its own program instead.
    ours = manages or (tag and tag.run and ad.text("Cmd").endswith(f"/runs/{tag.run}/job.sh"))
    arguments = None if ours else _arguments(ad)
    peak, counts_cache = ad.peak_memory if started else (None, False)
    job = Job(
        cluster=cluster,
        id=ad.id,
        state=state,
        native_state=word,
        name=node or _name(ad, manages),
        user=ad.text("Owner"),
        batch=batch,
        origin=origin,
        group=group,
        index=index,
        tag=tag,
        # A run does not know how many jobs a user's submit file queues.
        is_whole_run=False if tag and tag.run and index == 0 and procs > 1 else None,
        arguments=arguments,
        label=(procs == 1 and node) or (arguments[:LONGEST_LABEL] if arguments and group else None),
        summary="its shared input is being staged" if word == "Staging" else None,
        requeues=requeues,
        earlier_seconds=_earlier_seconds(ad, bool(started)) if requeues else None,
        max_running=limit if limit and limit < procs else None,
        queued=queued,
        submitted=ad.number("QDate"),
        started=started,
        cpus=ad.number("RequestCpus"),
        gpus=ad.number("RequestGPUs"),
        gpu_model=gpus.job_model(ad, started=bool(started)) if ad.get("RequestGPUs") else None,
        memory_bytes=ad.size("RequestMemory", MIB) or ad.size("MemoryProvisioned", MIB),
        time_limit_seconds=min(filter(None, map(ad.number, TIME_LIMITS)), default=None),
        account=ad.text("AcctGroup") or None,
        nodes=host.rpartition("@")[2] if started and host else None,
        peak_memory_bytes=peak,
        peak_counts_cache=counts_cache,
        workdir=ad.text("Iwd") or None,
        stdout=dag_file(event_log, ".dagman.out") if manages else _path(ad, "Out"),
        stderr=_path(ad, "Err"),
        event_log=event_log or _path(ad, "DAGManNodesLog"),
        extra=_shared(tuple(_extra(ad, manages, requeues).items())),
    )
    return job if status not in (_REMOVED, _EXITED, _HELD) else _stopped(job, ad, status)


def exited(job: Job, code: int | None, signal: int | None) -> Job:
    """Return the record of a job that exited with this code or signal.

    HTCondor calls every exit Completed, even a failure.
    """
    if signal or code:
        state, cause = State.FAILED, Cause.SIGNAL if signal else Cause.EXIT_CODE
    else:
        state, cause = State.UNKNOWN if code is None else State.COMPLETED, None
    return replace(
        job, state=state, native_state="Completed", cause=cause, exit_code=code, signal=signal
    )


def submit_file_paths(ad: Ad) -> list[str]:
    """Return where the job's submit file may be. The ad has its name, but not its folder."""
    name = ad.text("JobSubmitFile")
    folders = (ad.text("Iwd"), posixpath.dirname(ad.text("Cmd")), posixpath.dirname(ad.text("Iwd")))
    return [posixpath.join(folder, name) for folder in folders] if name not in ("", "-") else []


def proc_lineage(
    tag: Tag | None, batch: str, index: int, *, alone: bool
) -> tuple[str, str | None, int | None]:
    """Return (the id that a non-DAG job's attempts share, its array's id, its index there).

    `batch` is its cluster's id. `alone` means that it is the cluster's only job, so not an array.
    """
    alone = "." in tag.replaces if tag and tag.replaces else alone
    return lineage(tag, f"{batch}.{index}" if alone else batch, index, ".", alone=alone)


def node_origin(family: str, nodes_log: str, name: str, proc: int) -> str:
    """Return the id that all attempts at one DAG node share. `family` is its first DAGMan's id.

    The log's path distinguishes nodes of the same name in different nested DAGs.
    """
    return f"{family}.{zlib.crc32(nodes_log.encode(errors='replace')):x}.{name}.{proc}"


def dag_file(dagman_log: str | None, suffix: str) -> str | None:
    """Return the path of the DAG's file with this suffix, given the path of DAGMan's log."""
    return dagman_log and dagman_log.removesuffix(".dagman.log") + suffix


def _stopped(job: Job, ad: Ad, status: int) -> Job:
    """Return an exited, removed or held job with its state, cause and end time filled in."""
    ended = ad.number("CompletionDate") if status == _EXITED else None
    ended = ended or ad.number("EnteredCurrentStatus")
    by_signal = ad.get("ExitBySignal") is True
    code = None if by_signal else ad.number("ExitCode")
    signal = ad.number("ExitSignal") if by_signal else None
    if status == _REMOVED and ad.get("LastJobStatus") in (_HELD, _EXITED, _REMOVED):
        job = replace(job, stopped=_end_of_last_run(job, ad, ended))
    # A failed DAG removes its nodes, and can catch one between its exit and leaving the queue.
    if status == _EXITED or (status == _REMOVED and ad.get("TerminationPending") is True):
        return exited(replace(job, ended=ended), code, signal)
    if status == _REMOVED:
        return reasons.removed(replace(job, ended=ended), ad.text("RemoveReason"))
    if job.started:
        job = replace(job, ended=ended, exit_code=code, signal=signal)
    hold = ad.number("HoldReasonCode"), ad.number("HoldReasonSubCode"), ad.text("HoldReason")
    return reasons.held(job, *hold)


def _end_of_last_run(job: Job, ad: Ad, removed: int | None) -> float | None:
    """Return when a job stopped running, if that was before it was `removed`."""
    seconds = _last_run_seconds(ad)
    if not job.started or not removed or seconds is None or "ShadowBday" in ad:
        return None
    return job.started + seconds if job.started + seconds < removed else None


def _last_run_seconds(ad: Ad) -> float | None:
    """Return the length of the last run that has ended. Older releases keep only the sum of all."""
    seconds = ad.real("LastRemoteWallClockTime")
    return ad.real("RemoteWallClockTime") if seconds is None else seconds


def _earlier_seconds(ad: Ad, has_started: bool) -> float:
    """Return how long the job ran before this attempt."""
    total = ad.real("RemoteWallClockTime") or 0
    # A run is added to the total once its shadow has gone.
    is_running = ad.get("JobStatus") in _STATES or "ShadowBday" in ad
    if is_running or not has_started:
        return total
    return max(0, total - (_last_run_seconds(ad) or 0))


def _requeues(ad: Ad, *, waits: bool) -> int:
    """Count how often the job went back to the queue.

    NumJobStarts lags by minutes. NumShadowStarts does not, but it also counts reconnections.
    """
    shadows = (ad.number("NumShadowStarts") or 0) - (ad.number("NumJobReconnects") or 0)
    runs = max(shadows, ad.number("NumJobStarts") or 0, 0)
    return runs if waits else max(runs - 1, 0)


def _lineage(ad: Ad, batch: str, tag: Tag | None) -> tuple[str, str | None, int | None]:
    """Return (the id that all the job's attempts share, its cluster or DAG, its task number)."""
    proc, parent = ad.number("ProcId") or 0, ad.number("DAGManJobId")
    if parent or _is_dagman(ad):
        # DAGMan hands its JobBatchId down to its nodes, through nested DAGs too.
        first = _DAG_BATCH_ID.fullmatch(ad.text("JobBatchId"))
        family = first[1] if first else str(parent or batch)
        group = (tag and tag.run) or family
        if not parent:
            return f"{family}.0", group, None
        name = ad.text("DAGNodeName") or batch
        return node_origin(family, _path(ad, "DAGManNodesLog") or "", name, proc), group, None
    index = ad.number("JobdashIndex") if tag else None
    if index is None:
        index = proc + tag.offset if tag else proc
    alone = not proc and (ad.number("TotalSubmitProcs") or 1) == 1
    return proc_lineage(tag, batch, index, alone=alone)


def _is_dagman(ad: Ad) -> bool:
    return ad.get("JobUniverse") == _SCHEDULER_UNIVERSE and ad.text("Cmd").endswith("dagman")


def _arguments(ad: Ad) -> str | None:
    """Return the job's arguments, quoted as for a shell. The ad quotes each space by itself."""
    text = ad.text("Arguments")
    return (shlex.join(split(text)) if "'" in text else text) or ad.text("Args") or None


def _name(ad: Ad, manages: bool) -> str:
    # DAGMan gives itself a batch name only once it runs.
    file = (manages and dag_file(ad.text("UserLog"), "")) or ad.text("Cmd")
    name = ad.text("JobBatchName") or posixpath.basename(file)
    return re.sub(r"\+\d+$", "", name) if manages else sys.intern(name)


def _path(ad: Ad, attribute: str) -> str | None:
    """Return the absolute path that an attribute names, or None for none or /dev/null."""
    path = ad.text(attribute)
    if path in ("", "/dev/null"):
        return None
    # A parallel job's first node stands for it.
    path = posixpath.join(ad.text("Iwd"), path.replace("#pArAlLeLnOdE#", "0"))
    return sys.intern(path.replace("/./", "/"))


def _extra(ad: Ad, manages: bool, requeues: int) -> dict[str, str]:
    """Return the `Job.extra` entries that the other HTCondor modules read."""
    extra = {
        "polled": "yes",
        "line": ad.text("Cmd"),
        "procs_total": str(ad.number("TotalSubmitProcs") or 0),
        "transfer": ad.text("ShouldTransferFiles"),
        "streams": "".join(
            name.lower() for name in ("Out", "Err") if ad.get(f"Stream{name}") is True
        ),
        "spooled": "yes" if "SUBMIT_Iwd" in ad else "",
        "destination": ad.text("OutputDestination"),
    }
    if requeues or (ad.get("JobStatus") == _HELD and "JobCurrentStartDate" in ad):
        # So that the events behind this count, or this hold, do not count as a new requeue.
        extra["requeues_as_of"] = str(ad.number("EnteredCurrentStatus") or 0)
    if rule := ad.get("PeriodicRelease"):
        extra["release"] = expression(str(rule)) or str(rule)
    if ad.number("DAGManJobId"):
        extra["parent_log"] = _path(ad, "DAGManNodesLog") or ""
        extra["parent"] = str(ad.number("DAGManJobId"))
    if manages:
        extra["nodes_total"] = str(ad.number("DAG_NodesTotal") or 0)
        extra["nodes_unsubmitted"] = str(sum(ad.number(name) or 0 for name in _UNSUBMITTED))
        extra["nodes_counted_at"] = str(ad.number("DAG_AdUpdateTime") or 0)
    if (made := ad.number("JobMaterializeNextProcId")) is not None:
        extra["procs_made"] = str(made)
        extra["max_idle"] = str(ad.number("JobMaterializeMaxIdle") or "")
        extra["indices"] = ad.text("JobdashIndices")
        paused = ad.number("JobMaterializePaused") == 1
        extra["paused"] = (ad.text("JobMaterializePauseReason") or "paused") if paused else "no"
    return {name: value for name, value in extra.items() if value}


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Return `dict(items)`, cached so that jobs share equal dicts. Saves 37 MB in 100,000 jobs."""
    return dict(items)
