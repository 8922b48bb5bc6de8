"""The least that a set of sbatch options can be given, however Slurm lays the job out."""

import math
import re
from typing import NamedTuple

from jobdash.schedulers.node_sizes import Need
from jobdash.schedulers.slurm import request
from jobdash.schedulers.slurm.request import Options

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)


class Demand(NamedTuple):
    """Lower bounds on a job's size. One that is too high would refuse a job that can run."""

    each: Need
    """What every node of the job must have."""
    fullest: Need
    """What at least one of them must have."""
    total: Need
    nodes: int
    seconds: int | None


def demand_of(options: Options) -> Demand:
    nodes = request.count(options, "nodes") or 1
    tasks = request.count(options, "ntasks")
    # sbatch lowers --nodes to the number of tasks.
    nodes = min(nodes, tasks or nodes)
    # Beside --ntasks, this option is only an upper limit.
    per_node = 1 if tasks else request.count(options, "ntasks-per-node", "tasks-per-node") or 1
    all_tasks = tasks or per_node * nodes
    model, gpus = request.gpu_request({**options, "ntasks": str(all_tasks)}, nodes)
    # Without --nodes, Slurm takes as many nodes as the tasks or --gpus need.
    counts = [int(each) for each in re.findall(r"\d{1,9}", options.get("nodes") or "")]
    most_nodes = max(counts, default=0) or max(tasks or 1, gpus if "gpus" in options else 1)

    def need(tasks: int, nodes: int, job_gpus: int) -> Need:
        own = request.gpu_request({**options, "ntasks": str(tasks)}, nodes)[1]
        own = job_gpus if "gpus" in options else own
        cpus = max(
            (nodes if "overcommit" in options else tasks)
            * (request.count(options, "cpus-per-task") or 1),
            own * (request.count(options, "cpus-per-gpu") or 0),
            nodes * (request.count(options, "mincpus") or 0),
        )
        kind, size = request.memory_option(options) or ("mem", 0)
        shares = {"mem": nodes, "mem-per-cpu": cpus, "mem-per-gpu": own}[kind]
        return Need(cpus, (size or 0) * shares, own, model)

    return Demand(
        each=need(per_node, 1, 0),
        fullest=need(
            math.ceil(tasks / most_nodes) if tasks else per_node, 1, -(-gpus // most_nodes)
        ),
        total=need(all_tasks, nodes, gpus),
        nodes=nodes,
        seconds=_seconds(options.get("time-min") or options.get("time") or ""),
    )


def _seconds(time: str) -> int | None:
    """Parse sbatch's --time, rounded up to minutes as Slurm does. None for no limit."""
    match = _TIME.fullmatch(time)
    if not match:
        return None
    days, *parts = (int(part or 0) for part in match.groups())
    # The first number is minutes, unless days come before it or two numbers after it.
    units = (3600, 60, 1) if match[1] or match[4] else (60, 1, 0)
    seconds = days * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=True))
    return 60 * request.minutes(seconds) or None
