"""Judging a request against a Slurm site's partitions, nodes and limits, before it is submitted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from jobdash.model.copying import BLANK
from jobdash.model.job import Job
from jobdash.model.nodes import node_names
from jobdash.model.text import did_you_mean, list_some, plural
from jobdash.model.units import MIB
from jobdash.schedulers.node_sizes import Need, NodeSize, describe_shortfall, gpu_models
from jobdash.schedulers.parts import Objection
from jobdash.schedulers.slurm import formats
from jobdash.schedulers.slurm.demand import Demand, demand_of
from jobdash.schedulers.slurm.options import KNOWN
from jobdash.schedulers.slurm.request import Options
from jobdash.schedulers.slurm.site import Cap, by_partition, caps_in_force
from jobdash.schedulers.slurm.waits import check_size, check_use

_MOST_NAMES = 12


class Survey:
    """A site as `survey.sh` describes it."""

    def __init__(self, text: str) -> None:
        pieces = re.split(r"(?m)^~~(\w+)\n", text)
        self._parts = parts = defaultdict(str, zip(pieces[1::2], pieces[2::2], strict=True))
        self._config = defaultdict(str, re.findall(r"(?m)^(\w+) *= *(\S*)", parts["config"]))
        found = by_partition(parts["partitions"].splitlines())
        self._partitions = {name: settings for name, settings in found.items() if name}
        self._nodes: defaultdict[str, list[NodeSize]] = defaultdict(list)
        self._node_lists: defaultdict[str, list[str]] = defaultdict(list)
        lines = (line.split("|") for line in parts["nodes"].splitlines())
        for name, number, cpus, memory, gres, *names in (row for row in lines if row[4:]):
            if count := formats.number(number):
                # A site that does not schedule memory gives each node 1 MB.
                size = (formats.number(memory) or 0) * MIB
                gpus = formats.gpus_by_model(gres)
                node = NodeSize(
                    formats.number(cpus) or 0, size if size > MIB else None, gpus, count
                )
                self._nodes[name].append(node)
                self._node_lists[name].append("".join(names))
        self._qos_flags = {name: flags for name, flags, _ in _rows(parts["qos"], 3)}
        cluster = self._config["ClusterName"].lower()
        self._associations = [
            row[1:] for row in _rows(parts["associations"], 6) if row[0].lower() == cluster
        ]

    @property
    def hides_jobs(self) -> bool:
        """Whether other users' jobs are kept out of the queue's listing."""
        return "jobs" in self._config["PrivateData"]

    def objections(self, options: Options) -> list[Objection]:
        """Return what would keep a job with these options from starting, if anything."""
        options = self.with_variables(options)
        found = self._unknown_name(options) or self._misfit(options)
        if not found:
            return []
        # A site's plugin or wrapper may change any request, and a reservation lifts limits.
        plugins = (
            formats.text(self._config[f"{kind}Plugins"]) for kind in ("JobSubmit", "CliFilter")
        )
        may_change = any(plugins) or self._parts["rerouting"].strip()
        if may_change or options.keys() & {"reservation", "clusters"}:
            return [found._replace(certain=False)]
        return [found]

    def remedy(self, options: Options, refusal: str) -> str:
        """Return the advice to add to sbatch's refusal of a job with these options."""
        if unknown := re.search(r"unrecognized option .--([\w-]+)", refusal):
            return did_you_mean(f"--{unknown[1]}", [f"--{name}" for name in KNOWN])
        if found := self.objections(options):
            return found[0].text
        if "account" in refusal.lower() and self._accounts():
            return f"Your accounts are: {_listed(self._accounts())}."
        if "qos" in refusal.lower() and (allowed := self._identity(options, "")[2]):
            return f"You may use these QOS: {_listed(allowed)}."
        return ""

    def with_variables(self, options: Options) -> Options:
        """Return the options, and those that the login's SBATCH_ variables add."""
        variables = re.findall(r"(?m)^SBATCH_(\w+)=(.+)", self._parts["variables"])
        names = {"TIMELIMIT": "time"}
        return {**{names.get(name, name.lower()): value for name, value in variables}, **options}

    def chosen(self, options: Options) -> list[str]:
        """Return the partitions that a job with these options goes to."""
        defaults = [name for name, each in self._partitions.items() if each.get("Default") == "YES"]
        return _names(options, "partition") or defaults

    def knows_partitions(self, options: Options) -> bool:
        return bool(self._partitions) and self._partitions.keys() >= set(self.chosen(options))

    def usable_partitions(self, options: Options) -> list[str]:
        """Return those of the job's partitions whose nodes and limits allow it."""
        demand = demand_of(options)
        known = (name for name in self.chosen(options) if self._nodes[name])
        return [name for name in known if not any(self._in(name, options, demand))]

    def obstacle(self, options: Options) -> str | None:
        """Say what keeps a job from starting in its one partition, for good or for the present."""
        [name], demand = self.chosen(options), demand_of(options)
        if found := self._unknown_name(options):
            return found.text
        closed = self._closed_to(options, name)
        # Where the site does not show the user's account and QOS, Slurm's trial has to tell.
        if closed and self._associations:
            return f"Partition {name} is closed to your {closed}."
        if found := next(self._in(name, options, demand), None):
            return found.text
        return next(self._over_use(name, options, demand), None)

    def time_limit(self, options: Options, partition: str) -> int | None:
        """Return the shortest time limit that the job may start with; None for no limit."""
        if options.keys() & {"time", "time-min"}:
            return demand_of(options).seconds
        settings = self._partitions.get(partition, {})
        usual = [formats.duration(settings.get(key, "")) for key in ("DefaultTime", "MaxTime")]
        caps = self._caps(partition, options)[1]
        walls = [(cap.most or 0) * 60 for cap in caps if cap.name == "MaxWallPJ"]
        return int(min(filter(None, (*usual, *walls)), default=0)) or None

    def node_names(self, partition: str) -> set[str]:
        return set(node_names(",".join(self._node_lists[partition])))

    def fits_without(self, partition: str, demand: Demand, lost: set[str]) -> bool:
        """Tell whether the partition has the nodes for a job, if it loses these."""
        left = [
            node._replace(number=number)
            for node, names in zip(self._nodes[partition], self._node_lists[partition], strict=True)
            if (number := node.number - len(lost.intersection(node_names(names)))) > 0
        ]
        return bool(left) and not _shortfall(demand, left, partition)

    def _unknown_name(self, options: Options) -> Objection | None:
        """Object to a partition, account or QOS that does not exist, or is not the user's."""
        for name in _names(options, "partition"):
            if self._partitions and name not in self._partitions:
                choices = _choose(name, self.offered(options), "The partitions are")
                certain = "partitions" not in self._config["PrivateData"]
                return Objection(f"There is no partition {name!r}. {choices}", certain)
        enforced, accounts = self._config["AccountingStorageEnforce"], self._accounts()
        for name in _names(options, "account"):
            if "associations" in enforced and accounts and name.lower() not in accounts:
                choices = _choose(name, accounts, "Your accounts are")
                return Objection(f"You have no account {name!r}. {choices}", True)
        allowed = self._identity(options, "")[2]
        for name in _names(options, "qos"):
            if "qos" in enforced and allowed and name.lower() not in allowed:
                choices = _choose(name, allowed, "You may use")
                # An operator may use any QOS that exists.
                certain = name.lower() not in map(str.lower, self._qos_flags)
                return Objection(f"You have no QOS {name!r}. {choices}", certain)
        return None

    def _misfit(self, options: Options) -> Objection | None:
        """Object if the job can start in none of its partitions, and say where it could."""
        chosen, demand = self.chosen(options), demand_of(options)
        found = [each for name in chosen if (each := next(self._in(name, options, demand), None))]
        if not found or len(found) < len(chosen):
            return None
        offered = self.offered(options)
        fitting = [name for name in offered if not any(self._in(name, options, demand))]
        advice = "It fits no other partition either." if set(offered) - set(chosen) else ""
        if fitting:
            others = f" (or {list_some(fitting[1:])})" if fitting[1:] else ""
            advice = f"It would fit with --partition {fitting[0]}{others}."
        elif demand.total.gpu_model:
            models = gpu_models([node for name in offered for node in self._nodes[name]])
            unsaid = any(model not in found[0].text for model in models)
            if demand.total.gpu_model not in models and unsaid:
                advice = f"The cluster's GPU models are: {_listed(models)}."
        return Objection(f"{found[0].text} {advice}".strip(), all(each.certain for each in found))

    def _in(self, partition: str, options: Options, demand: Demand) -> Iterator[Objection]:
        """Yield what keeps the job from starting in one partition."""
        settings, nodes = self._partitions.get(partition, {}), self._nodes[partition]
        if shortfall := _shortfall(demand, nodes, partition):
            # Before 23.02, sinfo leaves out cloud nodes that are powered down.
            sees_all = str(sum(node.number for node in nodes)) == settings.get("TotalNodes")
            yield Objection(shortfall, sees_all)
        yield from sorted(self._over_caps(partition, options, demand), key=lambda o: not o.certain)
        if (state := settings.get("State", "UP")) != "UP":
            effect = "the job will wait until it is up" if state == "DOWN" else "it takes no jobs"
            yield Objection(f"Partition {partition} is {state.lower()}, so {effect}.", False)

    def _caps(self, partition: str, options: Options) -> tuple[Job, list[Cap]]:
        """Return a job with the partition, account and QOS, and the caps that the site enforces."""
        settings = self._partitions.get(partition, {})
        account, qos, _ = self._identity(options, partition)
        job = replace(BLANK, partition=partition, account=account, qos=qos)
        caps = caps_in_force(job, partition, settings, self._parts["usage"], self._parts["qos"])
        enforced = "limits" in self._config["AccountingStorageEnforce"]
        return job, [cap for cap in caps if enforced or cap.holder.startswith("partition")]

    def _over_use(self, partition: str, options: Options, demand: Demand) -> Iterator[str]:
        """Yield the caps that other jobs have filled or spent, and any least number of GPUs."""
        job, caps = self._caps(partition, options)
        job = replace(job, time_limit_seconds=self.time_limit(options, partition))
        job = _asking(job, demand.total, demand.nodes)
        safe = "safe" in self._config["AccountingStorageEnforce"]
        for cap in caps:
            if (cap.name, cap.resource) == ("MinTRESPJ", "gres/gpu") and cap.most:
                found = check_size(job, cap, cap.most)
            else:
                found = check_use(job, cap, caps, safe=safe)
            if found:
                yield f"It {found.words}."

    def _over_caps(self, partition: str, options: Options, demand: Demand) -> Iterator[Objection]:
        settings = self._partitions.get(partition, {})
        job, caps = self._caps(partition, options)
        job = replace(job, time_limit_seconds=demand.seconds)
        # A QOS can lift a partition's limits, so they are certain only if the job's QOS is known.
        knows_qos = (
            job.qos in self._qos_flags or "slurmdbd" not in self._config["AccountingStorageType"]
        )
        lifts = "Partition" in self._qos_flags.get(settings.get("QoS", ""), "")
        for cap in caps:
            if cap.most is None or cap.name.startswith("Min"):
                continue
            need, nodes = (
                (demand.fullest, 1) if cap.name[-2:] == "PN" else (demand.total, demand.nodes)
            )
            if obstacle := check_size(_asking(job, need, nodes), cap, cap.most):
                # Admins set a limit to 0 for a while, and move those of a group.
                lasting = cap.name.startswith("Max") and cap.most > 0
                yield Objection(f"It {obstacle.words}.", lasting and knows_qos and not lifts)

    def _accounts(self) -> list[str]:
        return sorted({row[1] for row in self._associations if row[1]})

    def _identity(self, options: Options, partition: str) -> tuple[str, str | None, list[str]]:
        """Return the job's account, its QOS, and every QOS that the user has in that account."""
        default = self._associations[0][0] if self._associations else ""
        account = (options.get("account") or default).lower()
        rows = [row for row in self._associations if row[1] == account]
        allowed = sorted({name for row in rows for name in row[3].split(",") if name})
        # An association for the partition comes before the general one.
        own = next((row for want in (partition, "") for row in rows if row[2] == want), None)
        usual = own and (own[4] or (own[3] if "," not in own[3] else "normal"))
        return account, options.get("qos") or usual or None, allowed

    def offered(self, options: Options) -> list[str]:
        """Return the partitions to suggest: those that are shown, and open to this user."""
        return [
            name
            for name, settings in self._partitions.items()
            if settings.get("Hidden") != "YES" and self._nodes[name]
            if not self._closed_to(options, name)
        ]

    def _closed_to(self, options: Options, partition: str) -> str | None:
        """Return what the partition does not admit, such as `account lab`, if anything."""
        settings = self._partitions.get(partition, {})
        account, qos, _ = self._identity(options, partition)
        own = (
            ("Groups", self._parts["groups"].split(), "groups"),
            ("Accounts", [account], f"account {account}"),
            ("Qos", [qos or ""], f"QOS {qos}"),
        )
        for kind, values, words in own:
            allowed = {"ALL", *values} & set(settings.get(f"Allow{kind}", "ALL").split(","))
            if not allowed or set(values) & set(_names(settings, f"Deny{kind}")):
                return words
        return None


def _shortfall(demand: Demand, nodes: list[NodeSize], partition: str) -> str | None:
    """Say what the job needs that the partition's nodes lack, each or all together."""
    total, noun = demand.total, f"node of partition {partition}"
    has_gpus = any(map(total.gpus_on, nodes))
    need = demand.fullest if has_gpus else demand.fullest._replace(gpus=total.gpus)
    if not nodes or (found := describe_shortfall(need, nodes, noun)):
        return found if nodes else None
    usable = [node for node in nodes if demand.each.fits(node)]
    amounts = [
        (demand.nodes, plural(demand.nodes, "node"), [1] * len(usable)),
        (total.gpus, total.gpu_words(total.gpus), [total.gpus_on(node) for node in usable]),
        (total.cpus, plural(total.cpus, "CPU"), [node.cpus for node in usable]),
    ]
    for asked, words, sizes in amounts:
        has = sum(size * node.number for size, node in zip(sizes, usable, strict=True))
        if asked > has:
            return f"It asks for {words}, and partition {partition} has {has:,} that it could use."
    return None


def _asking(job: Job, need: Need, nodes: int) -> Job:
    """Return the job with this request, as the queue would show it."""
    tres = f"cpu={need.cpus},mem={need.memory_bytes // MIB}M,node={nodes},gres/gpu={need.gpus}"
    typed = f",gres/gpu:{need.gpu_model}={need.gpus}" if need.gpu_model else ""
    return replace(job, node_count=nodes, extra={"tres": tres + typed})


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split("|")) == width]


def _names(options: Options, key: str) -> list[str]:
    return [name for name in (options.get(key) or "").split(",") if name]


def _listed(names: list[str]) -> str:
    return list_some(names, _MOST_NAMES)


def _choose(name: str, known: list[str], lead: str) -> str:
    near = did_you_mean(name, known) or did_you_mean(name.lower(), known)
    return near or (f"{lead}: {_listed(known)}." if known else "")
