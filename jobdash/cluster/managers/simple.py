"""The workflow managers whose jobs can be recognised without reading any file."""

import re

from jobdash.cluster.managers.protocol import Claim, Manager, Role, Verdict
from jobdash.model.job import Cause, Invocation, Job, State

_ONDEMAND_SESSION = re.compile(r"/batch_connect/(?:.*/)?([^/]+)/output/[0-9a-f-]{36}")
_PASSWORD_FILES = ("/connection.yml", "/vnc.passwd", "/wayvnc.conf")


class OnDemand(Manager):
    """Open OnDemand's interactive apps."""

    name, title, role = "ondemand", "Open OnDemand", Role.WORKERS
    advice = "launch the app again from the portal"

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        session = _ONDEMAND_SESSION.search(job.workdir or "")
        return Claim(label=session[1]) if session and "dashboard" in job.name else None

    def verdict(self, job: Job) -> Verdict | None:
        # A session that nobody closes lasts for the hours that were asked for.
        if job.state is State.FAILED and job.cause is Cause.TIMEOUT:
            return Verdict(State.COMPLETED, summary="reached its time limit")
        return super().verdict(job)

    def is_secret(self, path: str) -> bool:
        return path.endswith(_PASSWORD_FILES) and bool(_ONDEMAND_SESSION.search(path))


class WorkerPool(Manager):
    """A library, such as dask, that submits worker jobs and then sends them work itself."""

    role = Role.WORKERS
    advice = "run the program that started it again"

    def __init__(self, name: str, title: str, job_name: str, program: str) -> None:
        """`job_name` and `program` are regexes. A job that matches both is one of the workers."""
        self.name, self.title = name, title
        self._job_name, self._program = re.compile(job_name), re.compile(program)

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        if self._job_name.match(job.name) and self._program.search(invocation.program):
            return Claim(job.workdir or "")
        return None


POOLS = (
    WorkerPool("dask", "dask", r"dask-worker", r"/tmp\w{8}\.sh$|^/bin/sh$"),
    WorkerPool("clustermq", "clustermq", r"cmq\d+$", r"^$"),
)
