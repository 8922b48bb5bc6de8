"""What jobdash asks of a scheduler in order to look into a running job, and to act there."""

from collections.abc import Sequence
from typing import Protocol

from jobdash.model.job import Job
from jobdash.model.live import NodeShare, Reading


class JobAccess(Protocol):
    """The way into one cluster's running jobs. Inherit it: a body makes a method optional."""

    reading_cost: int = 1
    """How many scheduler commands `readings` runs."""
    shares_network: bool = True
    """Whether a port on a job's node is, as a rule, the job's own port."""

    async def shares(self, job: Job) -> list[NodeShare]:
        """The job's nodes, the one that runs its script first. At most one scheduler command."""
        return [whole_share(job)]

    async def readings(self, jobs: Sequence[Job]) -> dict[str, Reading]:
        """By job id, in a way that leaves no trace on the jobs."""
        return {}

    async def harm_of_staying(self, job: Job) -> str | None:
        """What a long-lived process of jobdash's would do to the job, if anything."""
        return None

    async def command(
        self, job: Job, purpose: str, script: str, nodes: Sequence[str], *, mode: str = "lines"
    ) -> str:
        """A shell command that runs the script once on each of these nodes, inside the job.

        Each copy gets all of stdin, its node's name in `jd_node`, and what tells the job's own
        processes: an entry of their environment in `jd_entry`, or their ancestors in `jd_roots`.
        It may get the job's folder on the node in `jd_folder`, and its GPUs in `jd_visible`.
        `mode` is `lines`, or for one node `bytes` or `terminal`.
        """

    def is_still_starting(self, said: str) -> bool:
        """Tell whether this refusal means that the job will let us in a moment later."""
        return False

    def remedy(self, said: str) -> str:
        """What to do when that command said this in place of running the script."""
        return "Check that the job still runs."


def whole_share(job: Job) -> NodeShare:
    """All of a job's nodes as one."""
    return NodeShare(
        name=job.nodes or "localhost",
        cpus=job.cpus,
        memory_bytes=job.memory_bytes,
        gpus=job.gpus or 0,
        gpu_model=job.gpu_model,
    )
