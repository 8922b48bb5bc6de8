"""Catching mistakes in a run's script and request before the queue, and explaining a refusal."""

from collections.abc import Sequence
from contextlib import suppress

from jobdash.cluster.context import ClusterContext
from jobdash.errors import UnreachableError, UsageError
from jobdash.model.text import one_line
from jobdash.schedulers.parts import Objection
from jobdash.schedulers.submission import RefusedError, Submission

_MOST_OBJECTIONS = 3


async def check_submissions(
    context: ClusterContext,
    submissions: Sequence[Submission],
    script: str | None,
    script_name: str | None,
) -> list[str]:
    """Return warnings about the user's script and request. Raise if a job can never start.

    A site that cannot be asked gives no warning: the submit itself will say what is wrong.
    """
    text = (script or "").removeprefix("\ufeff").replace("\r\n", "\n")
    warnings = [
        one_line(f"{script_name or 'The script'}, {mistake}")
        for mistake in context.scheduler.submitter.script_mistakes(text)
    ]
    objections: list[Objection] = []
    with suppress(UnreachableError):
        objections = list(dict.fromkeys(await context.scheduler.site.objections(submissions)))
    if certain := next((each for each in objections if each.certain), None):
        # A line that has no effect may be the very reason, so the warnings are not dropped.
        refusal = one_line(f"The job can never start on {context.name}. {certain.text}")
        raise UsageError("\n".join([refusal, *warnings]))
    for each in objections[:_MOST_OBJECTIONS]:
        outlook = "will have to wait" if each.waits else "may not start"
        warnings.append(one_line(f"The job {outlook} on {context.name}. {each.text}"))
    return warnings


async def explain_refusal(
    context: ClusterContext, submissions: Sequence[Submission], error: RefusedError
) -> RefusedError:
    """Return the scheduler's refusal with the remedy added, if the site shows one."""
    remedy = ""
    if refused := submissions[len(error.batches) :]:
        with suppress(UnreachableError):
            remedy = await context.scheduler.site.remedy(refused[0], str(error))
    return RefusedError(f"{error} {one_line(remedy)}", error.batches) if remedy else error
