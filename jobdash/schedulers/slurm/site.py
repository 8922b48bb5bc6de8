"""What a Slurm site has free, and the caps that its partitions, QOS and accounts put on a job."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from shlex import quote
from typing import TYPE_CHECKING, NamedTuple

from jobdash.errors import UnreachableError
from jobdash.model.job import Job
from jobdash.model.resources import GpuModel, Limit, Limited, Partition
from jobdash.model.starts import Maintenance
from jobdash.model.units import MIB
from jobdash.schedulers.parts import Objection, Outlook, Site
from jobdash.schedulers.site_cache import CachedQuery
from jobdash.schedulers.slurm import formats
from jobdash.schedulers.slurm.commands import QUERIES, SlurmCommands
from jobdash.schedulers.slurm.maintenance import RESERVATIONS, Delay, parse_maintenance
from jobdash.schedulers.slurm.options import to_words
from jobdash.schedulers.slurm.request import Options
from jobdash.schedulers.slurm.squeue import Controller
from jobdash.schedulers.slurm.submit import CONFIG_QUERY, sbatch_options
from jobdash.schedulers.submission import Submission
from jobdash.transport.shell_file import ShellFile, command

if TYPE_CHECKING:
    from jobdash.schedulers.slurm.starts import Forecast

# 20.11 prints nothing for StateComplete. StateLong has only a node's foremost state.
_COLUMNS = """
    Partition Available Time NodeList StateComplete StateLong CPUsState Memory AllocMem
    Gres GresUsed
"""
_FIELDS = _COLUMNS.split()
_MARK = "~~"
CAPACITY_SCRIPT = QUERIES.call("capacity", ",".join(f"{name}:0{_MARK}" for name in _FIELDS))
# A node that is powered down to save energy is only asleep, and wakes for a job.
_OUT_OF_SERVICE = re.compile(
    r"(?:^|\+)(?:down|drain|fail|maint|reserved|future|inval|not_respond|unknown)|[*$]$"
)
_SHARE_OF_EACH = re.compile(r"(?:^|,)shard:.*?\(((?:\d+/\d+|-)(?:,(?:\d+/\d+|-))*)\)")
_KEEP_SECONDS = 15
_SURVEY = ShellFile(__file__, "survey.sh")
_SURVEY_SECONDS = 15
# A submit believes the last answer for this long, so that a loop of them asks once.
_MAINTENANCE_SECONDS = 60
_FEW_PARTITIONS, _MOST_TRIALS, _TRIAL_SECONDS = 12, 40, 20
_NOT_TRIED = ("job-name", "chdir", "output", "error", "partition")
_ASKS_FOR_SOMETHING = re.compile("partition|account|qos|time|nodes|.*(mem|cpus|gpus|gres|task)")
# Any of these may be denied to users, or absent. What the others say still counts.
_PARTITIONS = "scontrol -a -o show partition"
_NODE_SIZES = "sinfo -a -h -e -o '%R %m'"
_QOS_SETTINGS = "sacctmgr -nP show qos format=name,flags,maxtrespu"
_AMOUNT = re.compile(r"(?:([\w/:.+-]+)=)?(\d+|N)(?:\(([\d.]+)\))?")
_SHARE = re.compile(r"(\S+?)(?:\(\d+\))?=\{(.*?)\}")
_USER = re.compile(r"UserName=([^\s(]+)\((\d+)\)")
_IN_USE = re.compile(r"\([\d.]+\)")
_BOUNDS: dict[tuple[str, str], tuple[Limited, int]] = {
    ("MaxWallPJ", ""): ("time_limit_seconds", 60),
    ("MaxTRESPN", "mem"): ("node_memory_bytes", MIB),
    ("NodeSize", "mem"): ("node_memory_bytes", MIB),
}
_TOTALS: dict[str, Limited] = {"cpu": "cpus", "gres/gpu": "gpus", "mem": "node_memory_bytes"}


class _Node(NamedTuple):
    cpus: int
    free_cpus: int
    memory: int
    free_memory: int
    gpus: Counter[str]
    free_gpus: Counter[str]


class Cap(NamedTuple):
    """A QOS, account or partition limit, such as MaxJobsPU. Memory is in MiB.

    `name` is as `scontrol show assoc_mgr` prints it.
    """

    holder: str
    """The QOS, account or partition that sets the limit, in words such as `QOS normal`."""
    name: str
    resource: str
    """The limited resource, such as `cpu`; empty for a limit on jobs or minutes."""
    most: int | None
    used: float = 0
    decays: bool = True
    """Whether `used` shrinks over time. False for a QOS with the NoDecay flag."""


class _SurveyQuery(CachedQuery):
    """The survey of a site. Its answer has the reservations too, which saves asking for them."""

    def __init__(self, commands: SlurmCommands, reservations: CachedQuery) -> None:
        super().__init__(commands, _SURVEY.call("survey"), "scontrol", _SURVEY_SECONDS)
        self._reservations = reservations

    async def keep(self, answer: str) -> None:
        await super().keep(answer)
        await self._reservations.keep(_reservations_in(answer))


class SlurmSite(Site):
    """Reads the site's capacity and caps, on request only."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._answers: dict[str, tuple[float, str]] = {}

    async def capacity(self) -> list[Partition]:
        done = await self._commands.read(CAPACITY_SCRIPT, program="sinfo")
        return await self._commands.parse("sinfo", done, parse_capacity)

    async def gpu_jobs(self) -> list[Job]:
        return await Controller(self._commands).gpu_jobs()

    async def caps(self, job: Job, *, parents: bool = False) -> list[list[Cap]]:
        """Return a list of caps for each of the job's partitions.

        With `parents`, include the caps of the accounts above the job's own.
        """
        partitions = by_partition((await self._ask(_PARTITIONS)).splitlines())
        chosen = {name: partitions.get(name, {}) for name in (job.partition or "").split(",")}
        names = {job.qos, *(formats.text(each.get("QoS", "")) for each in chosen.values())}
        user = job.user or (await self._commands.shell.account()).user
        filters = [f"users={user}", f"qos={','.join(sorted(filter(None, names)))}"]
        if job.account and not parents:
            filters.append(f"accounts={job.account}")
        usage = f"scontrol -o show assoc_mgr flags=assoc,qos {' '.join(map(quote, filters))}"
        answers = [await self._ask(each) if any(names) else "" for each in (usage, _QOS_SETTINGS)]
        return [caps_in_force(job, name, settings, *answers) for name, settings in chosen.items()]

    async def limits(self, job: Job) -> list[Limit]:
        """Return the limit on each resource. With several partitions, use the most generous."""
        sizes = [line.split() for line in (await self._ask(_NODE_SIZES)).splitlines()]
        choices = []
        for name, caps in zip((job.partition or "").split(","), await self.caps(job), strict=True):
            largest = max((formats.number(s[-1]) or 0 for s in sizes if s[:1] == [name]), default=0)
            # A site that does not schedule memory gives each node 1 MB.
            if largest > 1:
                caps.append(Cap(f"partition {name}", "NodeSize", "mem", largest))
            loosest_first = sorted(_as_limits(job, caps), key=lambda limit: -limit.most)
            choices.append({limit.field: limit for limit in loosest_first})
        return [
            max((choice[field] for choice in choices), key=lambda limit: limit.most)
            for field in choices[0]
            if all(field in choice for choice in choices)
        ]

    async def objections(self, submissions: Sequence[Submission]) -> list[Objection]:
        requests = list(map(sbatch_options, submissions))
        found = await self._misfits([r for r in requests if any(map(_ASKS_FOR_SOMETHING.match, r))])
        with suppress(UnreachableError):
            coming = await self.kept_maintenance(_MAINTENANCE_SECONDS)
            if coming := await self.maintenance() if coming is None else coming:
                forecast = await self._forecast(coming, requests)
                found += [each for options in requests for each in forecast.objections(options)]
        return found

    async def starts(self, submission: Submission, shown: Callable[[Partition], bool]) -> Outlook:
        from jobdash.schedulers.slurm.starts import Forecast
        from jobdash.schedulers.slurm.survey import Survey

        asked = sbatch_options(submission)
        options = {name: value for name, value in asked.items() if name not in _NOT_TRIED}

        def worth_trying(survey: Survey, names: Iterable[str]) -> list[str]:
            asking = (survey.with_variables({**options, "partition": name}) for name in names)
            return [str(each["partition"]) for each in asking if not survey.obstacle(each)]

        def trying(names: str) -> str:
            """Return a command that tries the partitions that this shell word lists."""
            words = command(*to_words(list(options.items())))
            return f"try_partitions {_TRIAL_SECONDS} {names} {words}"

        # Each trial is a request to the controller. So with many partitions, only those are tried
        # that an earlier survey, or else this one in a second round trip, shows to be possible.
        names = f'"$(few_partitions {_FEW_PARTITIONS})"'
        if named := submission.resources.partition:
            names = _lines(named.split(","))
        elif kept := await self._survey().kept():
            survey = Survey(kept)
            names = _lines(worth_trying(survey, survey.offered(options)))
        script = f"{CAPACITY_SCRIPT} || exit\n{_SURVEY.call('survey')} || exit\n{trying(names)}"
        script += "\ncontention"
        done = await self._commands.read(script, long=True, program="sinfo")
        listing, divider, rest = done.stdout.partition(b"~~config\n")
        text, _, tried = (divider + rest).decode(errors="replace").partition("~~trials\n")
        tried, _, contention = tried.partition("~~contention\n")
        await self._survey().keep(text)
        listed = await self._commands.parse("sinfo", replace(done, stdout=listing), parse_capacity)
        partitions, survey, trials = list(filter(shown, listed)), Survey(text), _by_name(tried)
        untried = worth_trying(survey, (p.name for p in partitions if p.name not in trials))
        if more := untried[: max(0, _MOST_TRIALS - len(trials))]:
            script = _SURVEY.text + trying(_lines(more))
            trials |= _by_name(
                (await self._commands.read(script, long=True, program="sbatch")).text
            )
        coming = parse_maintenance(_reservations_in(text), self.now())
        forecast = Forecast(survey, coming, self.now())
        starts = [forecast.start(p, options, trials.get(p.name), contention) for p in partitions]
        return Outlook(starts, coming)

    async def maintenance(self) -> Sequence[Maintenance]:
        return parse_maintenance(await self._reservations().fresh(), self.now())

    async def kept_maintenance(self, seconds: float) -> Sequence[Maintenance] | None:
        kept = await self._reservations().kept(seconds)
        return None if kept is None else parse_maintenance(kept, self.now())

    async def delay_of(self, job: Job) -> Delay | None:
        """Return how maintenance puts off a waiting job, if it does."""
        end = self.now() + (job.time_limit_seconds or math.inf)
        coming = await self.maintenance()
        if not any(each.start < end for each in coming):
            return None
        id = job.batch if job.spans else job.id
        shown = formats.settings(await self._ask(f"scontrol -o show job {quote(id)} | head -n 1"))
        forecast = await self._forecast(coming, [{"partition": job.partition}])
        return forecast.delay_of(job, shown)

    def now(self) -> float:
        return self._commands.shell.now()

    async def remedy(self, submission: Submission, refusal: str) -> str:
        from jobdash.schedulers.slurm.survey import Survey

        # The refusal may be of an array that was cut to a size which the site has since lowered.
        await CachedQuery(self._commands, CONFIG_QUERY, "scontrol").forget()
        return Survey(await self._survey().fresh()).remedy(sbatch_options(submission), refusal)

    async def _misfits(self, requests: Sequence[Options]) -> list[Objection]:
        if not requests:
            return []
        from jobdash.schedulers.slurm.survey import Survey

        def judge(text: str) -> list[Objection]:
            survey = Survey(text)
            return [each for options in requests for each in survey.objections(options)]

        return await self._survey().faults(judge)

    async def _forecast(
        self, coming: Sequence[Maintenance], requests: Sequence[Options]
    ) -> "Forecast":
        """Return a forecast from the kept survey, if that knows the requests' partitions."""
        from jobdash.schedulers.slurm.starts import Forecast
        from jobdash.schedulers.slurm.survey import Survey

        survey = Survey(await self._survey().kept() or "")
        if not all(map(survey.knows_partitions, requests)):
            survey = Survey(await self._survey().fresh())
        return Forecast(survey, coming, self.now())

    def _reservations(self) -> CachedQuery:
        return CachedQuery(self._commands, RESERVATIONS, "scontrol", _SURVEY_SECONDS)

    def _survey(self) -> CachedQuery:
        return _SurveyQuery(self._commands, self._reservations())

    async def _ask(self, script: str) -> str:
        """Return a query's output, cached for a few seconds; empty if the query fails."""
        asked_at, answer = self._answers.get(script, (0.0, None))
        if answer is None or time.monotonic() > asked_at + _KEEP_SECONDS:
            done = await self._commands.run(script, long=True)
            answer = done.text if done.ok else ""
            self._answers[script] = time.monotonic(), answer
        return answer


def _reservations_in(survey: str) -> str:
    return survey.partition("~~reservations\n")[2].partition("~~groups\n")[0]


def _lines(names: Sequence[str]) -> str:
    return quote("\n".join(names[:_MOST_TRIALS]))


def _by_name(trials: str) -> dict[str, str]:
    return dict(line.split(" ", 1) for line in trials.splitlines() if " " in line)


def parse_capacity(output: bytes) -> list[Partition]:
    """Parse the output of CAPACITY_SCRIPT into the partitions that the user may use."""
    listing, _, limits = output.decode(errors="replace").partition("~~limits\n")
    nodes: defaultdict[tuple[str, str, str], dict[str, _Node]] = defaultdict(dict)
    for name, available, max_time, node, whole, foremost, *rest in formats.table(
        listing, _MARK, len(_FIELDS)
    ):
        nodes[name, available, max_time][node] = _node(whole or foremost, *rest)
    *lines, groups = limits.rstrip("\n").split("\n")
    settings = by_partition(lines)
    partitions = []
    for (name, available, max_time), members in nodes.items():
        own = settings.get(name.rstrip("*"), {})
        if {"ALL", *groups.split()} & set(own.get("AllowGroups", "ALL").split(",")):
            partitions.append(_partition(name, available, max_time, list(members.values()), own))
    return partitions


def by_partition(lines: Sequence[str]) -> dict[str | None, dict[str, str]]:
    return {each.get("PartitionName"): each for each in map(formats.settings, lines)}


def _node(state: str, cpus: str, memory: str, used: str, gres: str, gres_used: str) -> _Node:
    counts = [formats.number(count) or 0 for count in cpus.split("/")]
    if len(counts) != 4:
        raise formats.MalformedError(f"it printed {cpus[:40]!r} for a node's CPUs")
    total, taken = ((formats.number(field) or 0) * MIB for field in (memory, used))
    all_gpus = formats.gpus_by_model(gres)
    if _OUT_OF_SERVICE.search(state.lower()):
        return _Node(counts[3], 0, total, 0, all_gpus, Counter())
    # No job can have a GPU on a node that has no CPU or no memory left.
    has_room = counts[1] and (taken < total or total <= MIB)
    free_gpus = all_gpus - _gpus_taken(all_gpus, gres, gres_used) if has_room else Counter()
    return _Node(counts[3], counts[1], total, max(0, total - taken), all_gpus, free_gpus)


def _gpus_taken(all_gpus: Counter[str], gres: str, gres_used: str) -> Counter[str]:
    """Count a node's GPUs in use, by model. One with any shard in use counts as taken."""
    taken = formats.gpus_by_model(gres_used)
    if shards := formats.gpus_by_model(gres_used, "shard").total():
        shares = ",".join(_SHARE_OF_EACH.findall(gres_used)).split(",")
        all_shards = formats.gpus_by_model(gres, "shard").total() or shards
        at_least = math.ceil(shards * all_gpus.total() / all_shards)
        taken[formats.UNNAMED_MODEL] += sum(s[:1] not in "0-" for s in shares) or at_least
    # GPUs in use whose model is not named are taken from the node's models, in order.
    unplaced = 0 if formats.UNNAMED_MODEL in all_gpus else taken.pop(formats.UNNAMED_MODEL, 0)
    for model, count in all_gpus.items():
        placed = min(unplaced, count - taken[model])
        taken[model] += placed
        unplaced -= placed
    return taken


def _partition(
    name: str, available: str, max_time: str, nodes: Sequence[_Node], settings: Mapping[str, str]
) -> Partition:
    usable = nodes if available == "up" else ()
    largest = max(node.memory for node in nodes)
    cap = formats.size(settings.get("MaxMemPerNode", ""), "M")
    all_gpus = sum((node.gpus for node in nodes), Counter[str]())
    free_gpus = sum((node.free_gpus for node in usable), Counter[str]())
    models = [GpuModel(m or None, all_gpus[m], free_gpus[m]) for m in sorted(all_gpus)]
    # Slices of a GPU (MIG) are listed by model, but are not whole GPUs to add up.
    whole = [m for m in models if not re.search(r"\dg\.\d+gb", m.model or "")] or models
    return Partition(
        name=name.rstrip("*"),
        available=available == "up",
        default=name.endswith("*"),
        hidden=settings.get("Hidden") == "YES",
        cpus=sum(node.cpus for node in nodes),
        free_cpus=sum(node.free_cpus for node in usable),
        memory_bytes=sum(node.memory for node in nodes),
        free_memory_bytes=sum(node.free_memory for node in usable),
        gpus=sum(each.gpus for each in whole),
        free_gpus=sum(each.free_gpus for each in whole),
        gpu_models=tuple(models),
        max_time_seconds=int(formats.duration(max_time) or 0) or None,
        # A site that does not schedule memory gives each node 1 MB.
        max_memory_bytes=min(largest, cap or largest) if largest > MIB else None,
    )


def caps_in_force(
    job: Job, partition: str, settings: Mapping[str, str], usage: str, qos_settings: str
) -> list[Cap]:
    """Return a job's caps in one partition.

    Where several set one limit, the partition's QOS wins, then the job's QOS, then the accounts.
    """
    stated = {row[0]: row[1:] for line in qos_settings.splitlines() if (row := line.split("|"))[2:]}
    flags = stated.get(job.qos or "", [""])[0].split(",")
    names = [formats.text(settings.get("QoS", "")), job.qos]
    caps: dict[tuple[str, str], Cap] = {}
    for name in filter(None, reversed(names) if "OverPartQOS" in flags else names):
        for cap in _of_qos(name, job, usage, *stated.get(name, ["", ""])[:2]):
            if (first := caps.get((cap.name, cap.resource))) is None or first.most is None:
                caps[cap.name, cap.resource] = cap
    overridden = {key for key, cap in caps.items() if cap.most is not None}
    if ("MaxJobsPU", "") in overridden:
        overridden.add(("MaxJobs", ""))
    return [
        *_of_partition(partition, settings, flags),
        *caps.values(),
        *(cap for cap in _of_accounts(job, usage) if (cap.name, cap.resource) not in overridden),
    ]


def _of_partition(name: str, settings: Mapping[str, str], flags: list[str]) -> Iterator[Cap]:
    holder = f"partition {name}"
    seconds = formats.duration(settings.get("MaxTime", ""))
    if seconds and "PartitionTimeLimit" not in flags:
        yield Cap(holder, "MaxWallPJ", "", int(seconds // 60))
    if "PartitionMaxNodes" not in flags:
        yield Cap(holder, "MaxTRESPJ", "node", formats.number(settings.get("MaxNodes", "")))
    yield Cap(holder, "MaxTRESPN", "mem", formats.number(settings.get("MaxMemPerNode", "")) or None)


def _of_qos(name: str, job: Job, usage: str, flags: str, per_user: str) -> Iterator[Cap]:
    holder = f"QOS {name}"
    line = next((line for line in usage.splitlines() if line.startswith(f"QOS={name}(")), "")
    # Users are listed by name or by number. Others may be listed too: they have the same limits,
    # but what they use does not count.
    user = found.groups() if (found := _USER.search(usage)) else ()
    listed = _SHARE.findall(line)
    users = [(who, text) for who, text in listed if "MaxJobsPU" in text]
    shares = [
        *(_IN_USE.sub("", text) for _, text in users[:1]),
        *(text for who, text in users if who in user or not user),
        *(text for who, text in listed if who == job.account and "MaxJobsPU" not in text),
    ]
    for cap in _caps(holder, " ".join([_SHARE.sub("", line), *shares])):
        yield cap._replace(decays="NoDecay" not in flags)
    # The controller lists these only for a user who has had a job in the QOS.
    for resource, amount in formats.trackables(per_user).items():
        most = formats.mebibytes(amount) if resource == "mem" else formats.number(amount)
        if most is not None:
            yield Cap(holder, "MaxTRESPU", resource, most)


def _of_accounts(job: Job, usage: str) -> Iterator[Cap]:
    lines = [line for line in usage.splitlines() if line.startswith("ClusterName=")]
    records = [(formats.settings(line), line) for line in lines]
    own = {
        each.get("Partition"): line
        for each, line in records
        if each.get("Account") == job.account and each.get("UserName")
    }
    own_line = own.get(job.partition, own.get("", ""))
    yield from _caps(f"your share of account {job.account}", own_line)
    accounts = {
        each.get("Account"): (each, line) for each, line in records if not each.get("UserName")
    }
    name = job.account
    while name in accounts:
        each, line = accounts.pop(name)
        # The user's own record already has the Max limits that it inherits.
        yield from (cap for cap in _caps(f"account {name}", line) if cap.name.startswith("Grp"))
        name = each.get("ParentAccount", "").partition("(")[0]


def _caps(holder: str, line: str) -> Iterator[Cap]:
    """Parse words such as `MaxJobsPU=2(0)` and `GrpTRES=cpu=N(4),mem=100(0)`: limit(used)."""
    for name, amounts in formats.settings(line).items():
        if name.startswith(("Max", "Min", "Grp")):
            for match in filter(None, map(_AMOUNT.fullmatch, amounts.split(","))):
                most, used = formats.number(match[2]), float(match[3] or 0)
                yield Cap(holder, name, match[1] or "", most, used)


def _as_limits(job: Job, caps: list[Cap]) -> Iterator[Limit]:
    """Yield a `Limit`, in jobdash's units, for each Slurm limit on what one job may ask for."""
    for cap in caps:
        if cap.most is None:
            continue
        if bound := _BOUNDS.get((cap.name, cap.resource)):
            yield Limit(bound[0], cap.most * bound[1], cap.holder)
        elif cap.resource in _TOTALS and re.fullmatch("MaxTRESP[JUA]|GrpTRES", cap.name):
            most = cap.most * MIB // (job.node_count or 1) if cap.resource == "mem" else cap.most
            yield Limit(_TOTALS[cap.resource], most, cap.holder)
