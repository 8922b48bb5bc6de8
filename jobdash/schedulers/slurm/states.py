"""Translating Slurm's states, reasons and exit statuses into jobdash's states and plain words."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from jobdash.model.job import ENDED, Cause, Job, State
from jobdash.schedulers.slurm import formats

REVOKED = "REVOKED"
"""In a federation, the state of a job's record on each cluster that did not get to run it."""
REQUEUED = "requeued"
"""The `Job.summary` of a job that waits out the pause after a requeue."""
_FAILURES = {
    "TIMEOUT": Cause.TIMEOUT,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
    "DEADLINE": Cause.OTHER,
}
_STATES = {
    word: state
    for state, words in {
        State.PENDING: "PENDING CONFIGURING REQUEUED REQUEUE_FED EXPEDITING POWER_UP_NODE",
        State.HELD: "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
        State.RUNNING: "RUNNING COMPLETING SIGNALING STAGE_OUT RESIZING",
        State.SUSPENDED: "SUSPENDED STOPPED",
        State.COMPLETED: "COMPLETED",
        State.CANCELLED: "CANCELLED",
        State.FAILED: " ".join(["FAILED", *_FAILURES]),
    }.items()
    for word in words.split()
}
ENDED_WORDS = tuple(word for word, state in _STATES.items() if state in ENDED)
_SUMMARIES = {
    REVOKED: "another cluster of the federation took it",
    "COMPLETING": "ending, its nodes are being cleared",
    "STAGE_OUT": "ending, its files are being staged out",
}
_HELD = re.compile(r"held|JobHold", re.IGNORECASE)
_LAUNCH_FAILED = re.compile(r"failed|failure|JobHoldMaxRequeue")
_CANNOT_OPEN_LOG = 53


@lru_cache(maxsize=1024)
def verdict(
    native: str,
    reason: str,
    status: str,
    ran: bool,
    requeued: bool = False,
    has_choice: bool = False,
) -> Mapping[str, Any]:
    """Translate Slurm's state, reason and exit status into `Job` fields, by name.

    `ran` says that the job was once given a node. `has_choice` says that it names several
    partitions, in which case `reason` holds for only one of them.
    """
    word = native.partition(" ")[0]
    state = _STATES.get(word, State.UNKNOWN)
    fields: dict[str, Any] = {"state": state, "native_state": word}
    if state in (State.PENDING, State.HELD):
        fields |= _waiting(word, formats.text(reason), requeued, has_choice)
    elif word in _SUMMARIES:
        fields["summary"] = _SUMMARIES[word]
    elif state is State.FAILED:
        fields |= _failed(word, formats.text(reason), status, ran)
    elif state is State.COMPLETED:
        fields["exit_code"] = 0
    elif state is State.CANCELLED and native != word:
        # Slurm leaves the last waiting reason on an ended job, so keep only who cancelled it.
        fields["reason"] = re.sub(r" by (?=\d)", " by user id ", native).capitalize()
    return fields


def is_held(reason: str) -> bool:
    return bool(_HELD.search(reason))


def _waiting(word: str, reason: str | None, requeued: bool, has_choice: bool) -> dict[str, Any]:
    known = known_reason(reason)
    fields: dict[str, Any] = {"reason": reason, "summary": known.summary if known else reason}
    own = (reason or "").partition(",")[0]
    if word == "CONFIGURING":
        fields["summary"] = "nodes are starting"
    elif is_held(own):
        fields["state"] = State.HELD
        fields["cause"] = Cause.OTHER if _LAUNCH_FAILED.search(own) else None
    elif own == "DependencyNeverSatisfied":
        fields["cause"] = Cause.DEPENDENCY
    elif own == "BeginTime" and requeued:
        fields["summary"] = REQUEUED
    elif known and known.never_fits and not has_choice:
        fields["cause"] = Cause.OTHER
    return fields


def _failed(word: str, reason: str | None, status: str, ran: bool) -> dict[str, Any]:
    if word == "DEADLINE":
        return {"cause": Cause.OTHER, "reason": "DeadLine", "summary": "missed its deadline"}
    if word in _FAILURES:
        return {"cause": _FAILURES[word]}
    if not ran:
        return {"cause": Cause.OTHER, "reason": reason, "summary": "never started"}
    code, signal = formats.exit_status(status)
    if signal == _CANNOT_OPEN_LOG:
        return {
            "cause": Cause.OTHER,
            "reason": "Slurm could not launch it; as a rule, it could not create the log file",
            "summary": "could not create its log",
        }
    if signal:
        return {"cause": Cause.SIGNAL, "signal": signal}
    return {"cause": Cause.EXIT_CODE, "exit_code": code} if code else {"cause": Cause.OTHER}


def was_refused(job: Job) -> bool:
    """Tell whether sbatch refused this job, which Slurm records as a failed job all the same."""
    return (
        job.native_state == "FAILED"
        and job.started is None
        and (job.ended or 0) - (job.submitted or 0) <= 1
    )


class Reason(NamedTuple):
    """What one of Slurm's reasons for waiting means. `pattern` matches Slurm's own word."""

    pattern: str
    summary: str
    meaning: str
    starts_by_itself: bool | None
    remedy: str | None = None
    advice: str | None = None
    is_a_cap: bool = False
    """Whether a QOS, account or partition limit is the cause, so is worth looking up."""
    never_fits: bool = False
    """Whether the reason alone shows that waiting will not help."""


_ASK_ADMINS = "Ask the cluster's admins."
_OVER_A_CAP = (
    "With your or your group's running jobs, it is over a limit that Slurm does not show. "
    "It starts when they end, unless it is over the limit by itself."
)
# The first match counts.
_REASONS = (
    Reason("None", "not looked at yet", "The scheduler has not looked at it yet.", True),
    Reason("Priority", "others are ahead", "Jobs of higher priority are ahead of it.", True),
    Reason("Resources", "next, waiting for room", "It is next in line, and waits for room.", True),
    Reason(
        "DependencyNeverSatisfied",
        "a job it needs failed",
        "A job that it depends on did not end as required.",
        False,
        "cancel",
        "Restart the job that failed, and this one will wait for the new attempt.",
    ),
    Reason("Dependency", "waits for another job", "It waits for another job.", True),
    Reason("BeginTime", "waits for its start time", "It waits for its start time.", True),
    Reason(
        "JobArrayTaskLimit",
        "array limit reached",
        "As many of the array's tasks are running as its own limit allows.",
        True,
    ),
    Reason("JobHeldUser", "held by you", "Its owner put it on hold.", False, "release"),
    Reason(
        "JobHeldAdmin",
        "held by an admin",
        "An admin put it on hold, and only an admin can release it.",
        False,
        advice=_ASK_ADMINS,
    ),
    Reason(
        "launch.fail.*|JobHoldMaxRequeue|.*env.retrieval.failed.*",
        "failed to launch",
        "Slurm could not launch it, and put it on hold.",
        False,
        "release",
    ),
    Reason(".*held.*", "requeued on hold", "It was requeued on hold.", False, "release"),
    Reason(
        "PartitionTimeLimit|.*MaxWall.*PerJob.*",
        "asks for too much time",
        "It asks for more time than its partition or QOS allows.",
        False,
        "edit",
        "Lower its time limit, or move it to another partition.",
        is_a_cap=True,
        never_fits=True,
    ),
    Reason(
        "PartitionConfig|.*Per(Job|Node).*|QOSMin.*|MaxMemPerLimit|BadConstraints",
        "request can never fit",
        "It asks for something that its partition, account or QOS does not allow.",
        False,
        "edit",
        "Change its request, or move it to another partition.",
        is_a_cap=True,
        never_fits=True,
    ),
    Reason(
        "PartitionNodeLimit",
        "partition lacks the nodes",
        "It asks for a number of nodes that its partition does not allow, or has not in service.",
        None,
        "edit",
        is_a_cap=True,
    ),
    Reason(
        "Invalid(Account|QOS)|(Account|QOS)NotAllowed|.*not.permitted.to.use.*",
        "account or QOS not allowed",
        "Its account or QOS is not valid in this partition.",
        False,
        "edit",
        "Move it to another partition or QOS, or submit it again with another account.",
        never_fits=True,
    ),
    Reason(
        "(Assoc|QOS)Grp(?!.*Run).*(Minutes|Mins|Wall).*",
        "too little allocation left",
        "The allocation is spent, or has less left than the job asks for.",
        False,
        "edit",
        "A shorter time limit may fit. If not, ask the cluster's admins.",
        is_a_cap=True,
    ),
    Reason(
        "(QOS|Assoc)?(Grp|Max)Jobs.*",
        "at the limit of running jobs",
        "You or your group run as many jobs as is allowed. It starts when one of them ends.",
        True,
        is_a_cap=True,
    ),
    Reason("QOS.*GRES.*", "over its QOS's GPU limit", _OVER_A_CAP, None, is_a_cap=True),
    Reason("Assoc.*", "over its account's limit", _OVER_A_CAP, None, is_a_cap=True),
    Reason(
        "QOS.*|Max.*Per(Account|User)|AccountingPolicy",
        "over its QOS's limit",
        _OVER_A_CAP,
        None,
        is_a_cap=True,
    ),
    Reason(
        "Partition(Down|Inactive)",
        "partition is down",
        "Its partition is not starting jobs. It waits until the admins open it again.",
        None,
        "edit",
        "Move it to another partition, or wait.",
    ),
    Reason(
        "ReqNodeNotAvail.*|Nodes.required.*|NodeDown",
        "nodes are unavailable",
        "The nodes that it needs are down, busy or reserved.",
        True,
        advice="Ahead of a reservation, a shorter time limit may let it start sooner.",
    ),
    Reason("Reservation", "waits for a reservation", "It waits for its reservation.", True),
    Reason("Licenses", "waits for a licence", "It waits for a licence to come free.", True),
    Reason("Prolog|Cleaning", "about to start", "Slurm is getting ready to start it.", True),
    Reason("SchedDefer", "not looked at yet", "The scheduler has put off looking at it.", True),
    Reason("Constraints", "waits for fitting nodes", "No free node has its features.", True),
    Reason("MaxPoweredUpNodes", "waits for nodes to wake", "No more nodes may be awake.", True),
    Reason(
        "BurstBuffer(Resources|StageIn)",
        "waits for its burst buffer",
        "Its burst buffer is not ready.",
        True,
    ),
    Reason(
        "BurstBufferOperation.*",
        "burst buffer failed",
        "Slurm could not prepare its burst buffer.",
        False,
        advice=_ASK_ADMINS,
    ),
    Reason(
        "Reservation(Deleted|Invalid)",
        "its reservation is gone",
        "The reservation that it asked for is gone, or is not open to it.",
        False,
        "cancel",
        "Submit it again without that reservation.",
        never_fits=True,
    ),
    Reason("FrontEndDown", "front end is down", "The node that starts its script is down.", None),
    Reason("FedJobLock", "waits for the federation", "A sibling cluster may be starting it.", True),
)


@lru_cache(maxsize=256)
def known_reason(reason: str | None) -> Reason | None:
    """Look up what a wait reason means. Of several joined by commas, use the first."""
    first = (reason or "None").partition(",")[0]
    return next((r for r in _REASONS if re.fullmatch(r.pattern, first, re.IGNORECASE)), None)
