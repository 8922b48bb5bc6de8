"""Judging a request against the machines that an HTCondor pool has now, before it is submitted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from shlex import join

from jobdash.model.resources import Partition
from jobdash.model.starts import Start
from jobdash.model.units import MIB
from jobdash.schedulers.htcondor import gpus
from jobdash.schedulers.node_sizes import Need, NodeSize, describe_shortfall
from jobdash.schedulers.parts import BUSY, Objection
from jobdash.schedulers.submission import Submission

_COLUMNS = (
    *("Machine", "TotalSlotCpus", "TotalSlotMemory", "GPUs", "CUDADeviceName"),
    'join(";", evalInEachContext(DeviceName, AvailableGPUs))',
)
# A partitionable slot lists only the GPUs that it has not given to its dynamic slots.
_LIST_SLOTS = ("condor_status", "-constraint", "DynamicSlot =!= true || GPUs > 0", "-af:t")
QUERY = join([*_LIST_SLOTS, *_COLUMNS])
QUERY_WITH_USE = join([*_LIST_SLOTS, *_COLUMNS, "State", "Cpus", "Memory"])
_STATEMENT = re.compile(r"(?m)^[ \t]*(?:([+\w.]+)[ \t]*=[ \t]*(.*?)[ \t\r]*$|(queue|if)\b)", re.I)
_MEMORY = re.compile(r"(\d{1,12}(?:\.\d+)?) *(?:([KMGT])i?B?)?", re.IGNORECASE)
_OFF_THE_POOL = ("local", "scheduler", "grid")


def needs_of(submission: Submission) -> set[Need]:
    """Return what the submission's jobs ask for. An amount that is an expression counts as none."""
    asked, needs = submission.resources, set()
    for settings in _settings_at_each_queue(submission):
        if submission.collects or settings.get("universe", "").lower() in _OFF_THE_POOL:
            continue
        cpus = asked.cpus or (1 if submission.ranks > 1 else _count(settings.get("requestcpus")))
        count = _count(settings.get("requestgpus")) if asked.gpus is None else asked.gpus
        model = asked.gpu_model or gpus.model_in(settings.get("requiregpus", ""))
        memory = asked.memory_bytes or _bytes(settings.get("requestmemory", ""))
        needs.add(Need((cpus or 1) * submission.ranks, memory, count, model if count else None))
    return needs - {Need()}


def objections(needs: Sequence[Need], listing: str) -> list[Objection]:
    """Object to each need that no machine in `listing`, the output of QUERY, can meet.

    None is certain: a machine may be switched off, and a pool may grow or send jobs elsewhere.
    """
    rows = [row for line in listing.splitlines() if len(row := line.split("\t")) == len(_COLUMNS)]
    found = (describe_shortfall(need, _machines(rows, need), "machine") for need in needs)
    outlook = "It will wait until such a machine joins the pool."
    return [Objection(f"{shortfall} {outlook}", False) for shortfall in found if shortfall]


def start_in(pool: Partition, submission: Submission, listing: str) -> Start:
    """Say whether the job fits a slot that is idle now. `listing` is from QUERY_WITH_USE."""
    need = max(needs_of(submission), default=Need())
    width = len(_COLUMNS)
    rows = [row for line in listing.splitlines() if len(row := line.split("\t")) == width + 3]
    if not rows:
        return Start(partition=pool, obstacle="The pool has no machines at the moment.")
    if lack := describe_shortfall(need, _machines([row[:width] for row in rows], need), "machine"):
        return Start(partition=pool, obstacle=lack)
    idle = [
        [machine, cpus, memory, *its_gpus]
        for machine, _, _, *its_gpus, state, cpus, memory in rows
        if state == "Unclaimed" and _count(memory)
    ]
    if not any(need.fits(_machines([row], need)[0]) for row in idle):
        return Start(partition=pool, note=BUSY)
    if any("requirements" in settings for settings in _settings_at_each_queue(submission)):
        return Start(partition=pool, note="It fits an idle machine, if that meets `requirements`.")
    return Start(partition=pool, at_once=True, note="It fits an idle machine.")


def _machines(rows: Sequence[list[str]], need: Need) -> list[NodeSize]:
    """Return each slot's size, with all GPUs of its machine. Those that suit get `need`'s model."""
    models: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for machine, _, _, count, common, names in rows:
        named = names not in ("", "undefined", "error")
        for name in names.split(";") if named else [common] * _count(count):
            if need.gpu_model and gpus.is_model(name, need.gpu_model):
                models[machine][need.gpu_model] += 1
            else:
                models[machine][gpus.model_of(name.replace("undefined", "")) or ""] += 1
    return [
        NodeSize(_count(cpus), _count(memory) * MIB or None, models[machine])
        for machine, cpus, memory, *_ in rows
    ]


def _settings_at_each_queue(submission: Submission) -> Iterator[dict[str, str]]:
    """Yield the settings in force at each `queue`, by their lower-case names without `_`."""
    own = submission.user_script.description if submission.user_script else None
    options = {
        _key(name): value for name, value, _ in _STATEMENT.findall("\n".join(submission.options))
    }
    settings: dict[str, str] = {}
    for name, value, keyword in _STATEMENT.findall(own or "queue"):
        if keyword.lower() == "if":
            return
        if keyword:
            yield settings | options
        else:
            settings[_key(name)] = value


def _key(name: str) -> str:
    return name.lower().replace("_", "")


def _count(text: str | None) -> int:
    return int(float(text)) if text and re.fullmatch(r"\d{1,12}(\.\d*)?", text, re.ASCII) else 0


def _bytes(text: str) -> int:
    match = _MEMORY.fullmatch(text)
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or "M").upper())) if match else 0
