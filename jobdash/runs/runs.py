"""The runs of one cluster."""

from jobdash.model.job import Job
from jobdash.schedulers.protocol import Restarter
from jobdash.site import Site


class Runs:
    def __init__(self, site: Site) -> None:
        self._site = site

    async def records(self, name: str) -> list[Job]:
        return []

    def restarter(self, name: str) -> Restarter:
        return self._site.scheduler

    async def outputs(self, name: str) -> list[str]:
        return []
