"""Parsl's workers, and whether their workflow succeeded."""

import re

from jobdash.cluster.managers.protocol import (
    PROVISIONAL,
    Claim,
    Launch,
    Manager,
    Probe,
    Role,
    Verdict,
)
from jobdash.model.job import Cause, Invocation, Job, Notes, State

_BLOCK_FILE = re.compile(r"(.*)/submit_scripts/(?:parsl\.)+([^/]+)\.block-(\d+)\.\d[^/]*")
_TASK_COUNT = re.compile(r"Tasks in state (?:States\.)?(\w+): (\d+)")
_DONE = ("exec_done", "memo_done")
_REPLACEABLE = {
    Cause.TIMEOUT: "reached its time limit",
    Cause.PREEMPTED: "preempted",
    Cause.NODE_FAILURE: "its node failed",
}
"""The ends that are no fault of a worker's. They are failures only if the workflow suffered."""


class Parsl(Manager):
    """Parsl. Each launch has a folder `runinfo/N`, with its log and its workers' scripts."""

    name, title, role = "parsl", "Parsl", Role.WORKERS
    replaces_workers = True
    advice = "run the program that started it again"

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        # Once `runinfo` is deleted its numbers are used again, so the folder alone will not do.
        block = _block_file(job, invocation.program)
        return Claim(block[1], serial=(block[2], int(block[3]))) if block else None

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        is_replaceable = job.state is State.FAILED and job.cause in _REPLACEABLE
        return self.launch_probe(job, invocation) if is_replaceable else None

    def read(self, job: Job, output: bytes) -> Notes:
        text = output.decode(errors="replace")
        if self.read_launch(job, text).running:
            return {"workflow": "running", PROVISIONAL: "yes"}
        if counts := _TASK_COUNT.findall(text):
            succeeded = not any(int(count) for state, count in counts if state not in _DONE)
        else:  # A program that does not clean up gets no summary.
            succeeded = "Python is exiting" in text and "failed after" not in text
        return {"workflow": "succeeded" if succeeded else "failed"} if text else {}

    def verdict(self, job: Job) -> Verdict | None:
        is_well = (job.notes or {}).get("workflow") in ("running", "succeeded")
        if is_well and job.state is State.FAILED and job.cause in _REPLACEABLE:
            return Verdict(State.COMPLETED, summary=_REPLACEABLE[job.cause])
        return super().verdict(job)

    def launch_probe(self, job: Job, invocation: Invocation) -> Probe | None:
        block = _block_file(job, invocation.program)
        return ("parsl_launch", f"{block[1]}/parsl.log", block[0]) if block else None

    def read_launch(self, job: Job, output: str) -> Launch:
        ended = "End of summary" in output or "Python is exiting" in output
        return Launch(output.startswith("recent") and not ended) if output else Launch()


def _block_file(job: Job, program: str) -> re.Match[str] | None:
    """Match the worker's script or, on HTCondor, where each is called `bash`, its event log."""
    if job.event_log:
        return _BLOCK_FILE.fullmatch(job.event_log)
    return _BLOCK_FILE.fullmatch(program) if job.name.startswith("parsl.") else None
