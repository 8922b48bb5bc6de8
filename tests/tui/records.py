"""Job records for the tests that are about arranging and drawing, not about a scheduler."""

from jobdash.model.job import Cause, Job, State

NOON = 1_800_014_400
HOSTILE = "qq[/tmp] [b]x\x1b]0;owned\x07\n\x9b2J 表"


def job(id, state="running", cluster="hpc", **more):
    batch, _, index = id.partition("_")
    started = state not in ("pending", "held")
    known = {
        "name": f"job-{batch}",
        "origin": id,
        "group": batch if index else None,
        "index": int(index) if index.isdecimal() else None,
        "submitted": NOON - 9000 + int(batch) % 1000,
        "started": NOON - 4000 if started else None,
        "ended": NOON - 400 if started and state != "running" else None,
        "cause": Cause.OUT_OF_MEMORY if state == "failed" else None,
    }
    return Job(cluster=cluster, id=id, batch=batch, state=State(state), **known | more)


def waiting(batch, first, last, **more):
    span = range(first, last + 1)
    return job(f"{batch}_[{first}-{last}]", "pending", spans=(span,), count=len(span), **more)
