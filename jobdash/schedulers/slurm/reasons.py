"""Why a job waits, in plain words."""

import re
from functools import lru_cache
from typing import NamedTuple

from jobdash.model.job import Job
from jobdash.schedulers.protocol import Explanation


class Reason(NamedTuple):
    pattern: str
    summary: str
    meaning: str
    starts_by_itself: bool | None
    remedy: str | None = None
    advice: str | None = None


_ASK_ADMINS = "Ask the cluster's admins."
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
    Reason(
        "BeginTime",
        "waits for its start time",
        "It waits for its start time, or for the pause that follows a requeue.",
        True,
    ),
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
        "launch.failed.*|JobHoldMaxRequeue|.*env.retrieval.failed.*",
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
    ),
    Reason(
        "Partition(NodeLimit|Config)|.*Per(Job|Node).*|QOSMin.*|MaxMemPerLimit|BadConstraints",
        "request can never fit",
        "It asks for something that its partition, account or QOS does not allow.",
        False,
        "edit",
        "Change its request, or move it to another partition.",
    ),
    Reason(
        "Invalid(Account|QOS)|(Account|QOS)NotAllowed|.*not.permitted.to.use.*",
        "account or QOS not allowed",
        "Its account or QOS is not valid in this partition.",
        False,
        "edit",
        "Move it to another partition, or submit it again with another account or QOS.",
    ),
    Reason(
        "(Assoc|QOS)Grp(?!.*Run).*(Minutes|Mins|Wall).*",
        "allocation is spent",
        "The group's allocation is spent. It cannot start until that is refilled.",
        False,
        advice=_ASK_ADMINS,
    ),
    Reason(
        "(QOS|Assoc).*|Max.*PerAccount",
        "at a usage limit",
        "You or your group are using as much at once as is allowed. It starts when other jobs end.",
        True,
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
        advice="Ahead of maintenance, a shorter time limit may let it start sooner.",
    ),
    Reason("Reservation", "waits for a reservation", "It waits for its reservation.", True),
    Reason("Licenses", "waits for a licence", "It waits for a licence to come free.", True),
    Reason("Prolog|Cleaning", "about to start", "Slurm is getting ready to start it.", True),
)


@lru_cache(maxsize=256)
def known_reason(reason: str | None) -> Reason | None:
    """For the joined reasons of a range, the first is the range's own."""
    first = (reason or "None").partition(",")[0]
    return next((r for r in _REASONS if re.fullmatch(r.pattern, first, re.IGNORECASE)), None)


def explain(job: Job) -> Explanation:
    evidence = [f"Slurm's reason: {job.reason}"] if job.reason else []
    if "Dependency" in (job.reason or "") and (dependency := job.details.get("dependency")):
        evidence.append(f"Depends on: {dependency}")
    known = known_reason(job.reason)
    if not known:
        return Explanation(
            meaning="Slurm gives a reason that jobdash does not know.",
            evidence=tuple(evidence),
            advice="See JOB REASON CODES in `man squeue`.",
        )
    return Explanation(
        meaning=known.meaning,
        starts_by_itself=known.starts_by_itself,
        evidence=tuple(evidence),
        advice=known.advice,
        remedy=known.remedy,
    )
