"""Finding the links to experiment trackers, such as Weights & Biases, in a job's logs."""

import re

from jobdash.cluster.cluster import Cluster
from jobdash.features.logs.reader import Chunk, Read, logs_of
from jobdash.model.job import Job

_START_BYTES, _END_BYTES = 32768, 4096
_TRACKERS = {
    "W&B": re.compile(r"(https?://(?:\S{0,99}wandb\S{0,99})/runs/[\w-]+)"),
    "MLflow": re.compile(r"(https?://\S{1,200}/experiments/\d+/runs/[0-9a-f]+)"),
    "TensorBoard": re.compile(
        r"(?i)tensorboard.{0,60}?(https?://(?!\S{0,20}(?:tensorflow|github))[^\s\"')]+)"
    ),
}


async def find_trackers(cluster: Cluster, job: Job) -> dict[str, str]:
    """Return the W&B, MLflow and TensorBoard URLs in a job's logs, by the tool's name."""
    if job.started is None:
        return {}
    logs = logs_of(cluster)
    # A tracker prints its address when the job starts or ends.
    [sources] = await logs.outputs([job])
    parts = ((0, _START_BYTES), (-_END_BYTES, _END_BYTES))
    chunks = await logs.read([Read(source, *part) for source in sources for part in parts])
    lines = [
        line
        for chunk in chunks
        if isinstance(chunk, Chunk)
        for _, line in chunk.lines()
        if "http" in line
    ]
    return {
        name: found[1]
        for name, address in _TRACKERS.items()
        for line in lines
        if (found := address.search(line))
    }
