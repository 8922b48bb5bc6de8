from jobdash.config.models import ClusterConfig
from jobdash.model.job import Job
from jobdash.transport.shell import Shell


class HTCondor:
    metered = False
    commands_run = 0

    def __init__(self, cluster: str, shell: Shell, config: ClusterConfig) -> None:
        self._cluster = cluster

    def is_id(self, text: str) -> bool:
        return False

    async def queue(self) -> list[Job]:
        return []

    async def history(self, since: float) -> list[Job]:
        return []
