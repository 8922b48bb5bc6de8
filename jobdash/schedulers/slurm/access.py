"""Looking inside a running job: with sstat, which leaves no trace, or by starting a step."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from shlex import quote

from jobdash.model.job import Job
from jobdash.model.live import NodeShare, Reading
from jobdash.model.nodes import node_names
from jobdash.model.units import MIB
from jobdash.schedulers.parts import JobAccess, whole_share
from jobdash.schedulers.slurm import formats, steps
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands
from jobdash.schedulers.slurm.ids import STEP_PREFIX, raw_id

_STEPS_OVERLAP_SINCE = (22, 5)
SSTAT_SECONDS = 30
FIELDS = (steps.TOTALS, "TRESUsageOutTot")
_STEP = re.compile(r"^([\d_]+)\.(batch|\d+)\|", re.MULTILINE)
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+) GRES\w*=(.*)$", re.MULTILINE)
_DEVICE = re.compile(r"(?:^|,)([\w-]+)([^,(]*)(?:\(([^)]*)\))?")
_IN_STEP = (
    "jd_node=$SLURMD_NODENAME jd_entry=SLURM_JOB_ID=$SLURM_JOB_ID jd_roots= jd_cgroup=/step_\n"
)
_MODES = {"lines": [], "bytes": ["--unbuffered"], "terminal": ["--pty"]}
_REMEDIES = {
    r"has expired|already complet|Invalid job id|pending execution|CANCELLED AT": (
        "The job is not running."
    ),
    r"Step limit reached": "The job has as many steps as the site allows (MaxStepCount).",
    # The step asks for no memory. Slurm complains of memory when a node that it names is not up.
    r"timed out|Communication|launch failed|not responding|[Nn]odes are busy|Memory required": (
        "The node does not answer. Try again later, or tell the cluster's admins."
    ),
}
_FORBIDDEN = (
    "The site may forbid steps in a running job. "
    "Ask its admins about `srun --overlap`, or try `ssh` to the node."
)


class SlurmAccess(JobAccess):
    """Measures running jobs with sstat, and runs commands in them with srun."""

    reading_cost = 2

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._times_stuck: Counter[str | None] = Counter()
        """How often sstat has hung, by node list. Jobs on those nodes are queried last."""

    async def shares(self, job: Job) -> list[NodeShare]:
        names = node_names(job.nodes or "")
        if len(names) < 2 and not (names and job.gpus):
            return [whole_share(job)]
        done = await self._commands.read(f"scontrol -d -o show job {quote(raw_id(job))}")
        shares = parse_shares(done.text, raw_id(job), names)
        return shares if len(shares) > 1 or shares[0].cpus else [whole_share(job)]

    async def readings(self, jobs: Sequence[Job]) -> dict[str, Reading]:
        jobs = sorted(jobs, key=lambda job: self._times_stuck[job.nodes])
        found, stuck_at = await live_steps(self._commands, jobs, FIELDS)
        if stuck_at:
            self._times_stuck[stuck_at.nodes] += 1
        readings = {}
        for job in jobs:
            if rows := found.get(job.id):
                sums = steps.gpu_latest(rows)
                sure = sums and await steps.gpu_sums_are_right(self._commands, job)
                readings[job.id] = reading(rows, sums if sure else None)
        return readings

    async def harm_of_staying(self, job: Job) -> str | None:
        if await self._commands.release() >= _STEPS_OVERLAP_SINCE:
            return None
        return "Before Slurm 22.05, a step of jobdash's would hold up the job's own `srun`."

    async def command(
        self, job: Job, purpose: str, script: str, on: Sequence[NodeShare], *, mode: str = "lines"
    ) -> str:
        self._commands.count += 1
        nodes = [share.name for share in on]
        words = ["srun", f"--jobid={raw_id(job)}", "--overlap", "--immediate=20", "--quiet"]
        words += [f"--job-name={STEP_PREFIX}{purpose}", f"--nodelist={','.join(nodes)}"]
        words += [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1"]
        words += ["--mem=0", "--mpi=none", "--cpu-bind=none", "--export=ALL", "--chdir=/"]
        words += ["--kill-on-bad-exit=0", "--wait=0", "--no-kill", *_MODES[mode]]
        # A step that names no devices inherits the job's request, such as one GPU for each task.
        if on[0].devices:
            words.append(f"--gres={on[0].devices}")
        words += ["--whole", "/bin/sh", "-c", _IN_STEP + script]
        return f"({QUERIES.call('start_step', *words)})"

    def is_ending(self, job: Job) -> bool:
        return job.native_state in ("COMPLETING", "STAGE_OUT")

    def remedy(self, said: str) -> str:
        return next((it for sign, it in _REMEDIES.items() if re.search(sign, said)), _FORBIDDEN)


async def live_steps(
    commands: SlurmCommands, jobs: Sequence[Job], fields: Sequence[str]
) -> tuple[dict[str, list[steps.Row]], Job | None]:
    """Return (sstat's rows by job id, the job on whose node sstat hung or None).

    The steps that jobdash started are left out. Only squeue knows their names.
    """
    ids = {raw_id(job): job.id for job in jobs}
    arguments = SSTAT_SECONDS, ",".join(ids), ",".join(["JobID", *fields]), STEP_PREFIX
    script = QUERIES.call("live_steps", *arguments, *commands.squeue_users)
    done = await commands.run(script, count=2, long=True)
    if not done.ok:
        raise commands.failure("squeue", done)
    found = parse_steps(done.text, ids, fields)
    stuck_at = _first_unanswered(done.text, jobs) if f"stuck\n{STEP_PREFIX}" in done.text else None
    if stuck_at:
        found.pop(stuck_at.id, None)
    return found, stuck_at


def _first_unanswered(output: str, jobs: Sequence[Job]) -> Job | None:
    """Return the first job that has a running step for which sstat printed no row."""
    printed, _, listed = output.partition(f"{STEP_PREFIX}\n")
    answered, running = set(_STEP.findall(printed)), _STEP.findall(listed)
    for job in jobs:
        numbers = (number for id, number in running if id in (job.id, raw_id(job)))
        if any((raw_id(job), number) not in answered for number in numbers):
            return job
    return None


def parse_steps(
    output: str, ids: Mapping[str, str], fields: Sequence[str]
) -> dict[str, list[steps.Row]]:
    """Parse the output of `live_steps` in queries.sh. `ids` maps raw ids to job ids."""
    usage, _, listing = output.partition(f"{STEP_PREFIX}\n")
    names = dict(line.partition("|")[::2] for line in listing.split("\n"))
    found: dict[str, list[steps.Row]] = defaultdict(list)
    # An array's last task has the array's id, for which sstat lists every task, so rows repeat.
    for step, cells in dict(line.partition("|")[::2] for line in usage.split("\n")).items():
        raw, _, number = step.partition(".")
        if raw not in ids or cells.count("|") != len(fields):
            continue
        # A step that has ended since may have been one of ours.
        name = names.get(f"{ids[raw]}.{number}") or names.get(step, STEP_PREFIX)
        if not (number.isdecimal() and name.startswith(STEP_PREFIX)):
            found[ids[raw]].append(dict(zip(fields, cells.split("|"), strict=False)))
    return found


def reading(rows: Sequence[steps.Row], gpu_sums: steps.GpuSums | None) -> Reading:
    """Return a job's current use from sstat's rows, which hold each step's latest sample."""
    cpu, (load, gpu_memory) = steps.cpu_seconds(rows), gpu_sums or (None, None)
    return Reading(
        cpu_seconds=None if cpu is None else round(cpu),
        memory_bytes=steps.total_size(rows, "mem") or None,
        counts_cache=_counts_cache(rows),
        file_bytes=_file_bytes(rows),
        gpu_utilization=load,
        gpu_memory_bytes=gpu_memory,
    )


def _counts_cache(rows: Sequence[steps.Row]) -> bool:
    """Tell whether the steps' present memory includes file cache.

    It does when Slurm takes it from cgroup v2's `memory.current`, and only then is `vmem` zero.
    """
    return bool(steps.total_size(rows, "mem")) and steps.total_size(rows, "vmem") == 0


def _file_bytes(rows: Sequence[steps.Row]) -> int | None:
    """Return the bytes that the steps have read and written. None if they also map files.

    What comes in through a mapping shows only as a page fault, of unknown size.
    """
    read, written = (steps.total_size(rows, "fs/disk", column) for column in FIELDS)
    if read is None or written is None or steps.total_size(rows, "pages") != 0:
        return None
    return read + written


def parse_shares(output: str, id: str, names: Sequence[str]) -> list[NodeShare]:
    """Parse `scontrol -d show job` into the job's resources on each node, batch host first."""
    record = next((it for it in output.split("\n") if it.startswith(f"JobId={id} ")), "")
    # Only these names count, because the record has the user's own text too.
    shares = {name: NodeShare(name=name) for name in names}
    for nodes, cpus, memory, gres in _SHARE.findall(re.sub(r" +(?=Nodes=)", "\n ", record)):
        gres = gres.partition(" ")[0]
        devices = _devices(gres)
        asked = ",".join(f"{kind}:{count}" for kind, count in devices.items())
        model = re.search(r"gpu:([^:(,]+):\d", gres)
        for name in shares.keys() & node_names(nodes):
            shares[name] = NodeShare(
                name=name,
                cpus=len(node_names(f"[{cpus}]")),
                memory_bytes=int(memory) * MIB or None,
                gpus=devices["gpu"],
                gpu_model=model[1] if model else None,
                devices=asked if devices["gpu"] else "",
            )
    first = re.search(r" BatchHost=(\S+)", record)
    return sorted(shares.values(), key=lambda share: not first or share.name != first[1])


def _devices(gres: str) -> Counter[str]:
    """Count a node's devices by kind, in a list such as `gpu:a100:2(IDX:0,3),scratch(CNT:5)`."""
    counts: Counter[str] = Counter()
    for kind, rest, detail in _DEVICE.findall(gres):
        label, _, value = detail.partition(":")
        if label == "IDX":
            counts[kind] += len(node_names(f"[{value}]"))
        else:
            counts[kind] += formats.number(value if label == "CNT" else rest.split(":")[-1]) or 0
    # Shards and MPS are parts of the GPUs, and cannot be asked for along with them.
    del counts["shard"], counts["mps"]
    return +counts
