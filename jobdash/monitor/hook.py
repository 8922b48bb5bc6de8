"""The user's `on_finish` command."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE

from jobdash.model.job import Selection, State
from jobdash.model.tally import overall_state, tally
from jobdash.model.text import one_line


def hook_variables(finished: Selection) -> dict[str, str]:
    """The facts travel as variables, so that no job name is ever read as a command."""
    job = next((job for job in finished.jobs if job.broken), finished.jobs[0])
    counts = tally(finished.jobs)
    facts = {
        "REF": finished.ref,
        "CLUSTER": finished.cluster,
        "ID": finished.id,
        "NAME": job.run or job.name,
        "STATE": overall_state(finished.jobs),
        "CAUSE": job.cause,
        "EXIT_CODE": job.exit_code,
        "WORKDIR": job.workdir,
        "STDOUT": job.stdout,
        "COUNT": counts.total(),
        "COMPLETED": counts[State.COMPLETED],
        "FAILED": sum(job.count for job in finished.jobs if job.broken),
    }
    return {f"JOBDASH_{k}": "" if v is None else one_line(str(v)) for k, v in facts.items()}


async def run_on_finish(command: str, finished: Selection) -> str | None:
    """Return what went wrong, if anything."""
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=PIPE,
        env=os.environ | hook_variables(finished),
    )
    _, errors = await process.communicate()
    if not process.returncode:
        return None
    said = one_line(errors.decode(errors="replace").strip().rpartition("\n")[2])
    return (
        f"The on_finish command failed for {finished.ref}: {said or f'exit {process.returncode}'}. "
        "Check it under [ui] in the config."
    )
