"""Cromwell's jobs."""

import posixpath
import re

from jobdash.cluster.managers.protocol import Claim, Launch, Manager, Probe, Role, Verdict
from jobdash.model.job import Cause, Invocation, Job, Notes, State

_NAME = re.compile(r"cromwell_[0-9a-f]{8}_.")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CALL = re.compile(rf"/{_UUID}/call-([^/]+)(?:/shard-(\d+))?(?:/attempt-\d+)?")
# A subworkflow's folders lie in those of its call, so the first id is the launch's.
_FOLDER = re.compile(
    rf"(?P<root>.*?)/[^/]+(?=/(?P<launch>{_UUID})/call-).*{_CALL.pattern}(?=/execution|/?$)"
)
# Cromwell makes a subworkflow of each scatter within a scatter.
_SCATTER = re.compile(r"ScatterAt\d+_\d+")


class Cromwell(Manager):
    """Cromwell. A call's script saves the command's status in `execution/rc`, and exits with 0."""

    name, title, role = "cromwell", "Cromwell", Role.PIPELINE
    hides_failures = True
    advice = (
        "submit the workflow again; with call caching on, finished calls are reused. "
        "If the task allows its exit code, by `continueOnReturnCode`, nothing needs mending"
    )

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        # Its back end for HTCondor gives the jobs no name.
        named = invocation.program.endswith("/execution/script") or _NAME.match(job.name)
        if not named or not (folder := _call_folder(job)):
            return None
        calls = _CALL.findall(folder[0])
        *scope, task = (name for name, _ in calls)
        shards = ".".join(shard for _, shard in calls if shard)
        return Claim(
            place=folder["launch"],
            launch=folder["launch"],
            stage=task,
            scope=tuple(name for name in scope if not _SCATTER.fullmatch(name)),
            label=f"{task} shard {shards}" if shards else task,
            step=str(calls),
            stderr=f"{folder[0]}/execution/stderr",
        )

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        folder = job.state is State.COMPLETED and _call_folder(job)
        return ("first_line", f"{folder[0]}/execution/rc") if folder else None

    def read(self, job: Job, output: bytes) -> Notes:
        code = re.fullmatch(rb"\s*(\d{1,3})\s*", output)
        return {"rc": code[1].decode()} if code else {}

    def verdict(self, job: Job) -> Verdict | None:
        code = int((job.notes or {}).get("rc", 0))
        if job.state is State.COMPLETED and code:
            return Verdict(State.FAILED, job.cause or Cause.EXIT_CODE, exit_code=code)
        return None

    def launch_probe(self, job: Job, invocation: Invocation) -> Probe | None:
        if not (folder := _call_folder(job)):
            return None
        # By default the logs' folder is beside that of the executions.
        logs = posixpath.join(posixpath.dirname(folder["root"]), "cromwell-workflow-logs")
        log = f"{logs}/workflow.{folder['launch']}.log"
        return ("cromwell_launch", log, f"{folder[0]}/execution/script")

    def read_launch(self, job: Job, output: str) -> Launch:
        return Launch({"running": True, "ended": False}.get(output.strip()))


def _call_folder(job: Job) -> re.Match[str] | None:
    return _FOLDER.match(job.workdir or "") or _FOLDER.match(job.stdout or "")
