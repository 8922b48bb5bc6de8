import json
import time
from dataclasses import replace

import pytest

from jobdash.schedulers.slurm import sacct
from jobdash.schedulers.slurm.submit_line import invocation_of
from tests.schedulers.slurm.capture import MARK
from tests.scripted import Scripted
from tests.support import FIXTURES


@pytest.fixture
def as_slurm(monkeypatch):
    """Name it before `here`. The scripted scheduler then reads command lines as Slurm's does."""
    monkeypatch.setattr(Scripted, "invocation", staticmethod(invocation_of))


@pytest.fixture
def captured(as_slurm, scheduler, tmp_path):
    """`captured("parsl")` brings back the files and jobs of a real run, as if it had just ended."""

    def restore(name):
        text = (FIXTURES / "managers" / f"{name}.json").read_text()
        run = json.loads(text.replace("~home", str(tmp_path)))
        for path, content in run["files"].items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content)
        jobs = sacct.jobs("here", sacct.records(run["sacct"].encode(), sacct.FIELDS, MARK))
        age = time.time() - max(job.ended for job in jobs)
        times = ("submitted", "started", "ended")
        jobs = [replace(job, **{key: getattr(job, key) + age for key in times}) for job in jobs]
        scheduler.put(*jobs)
        return jobs

    return restore
