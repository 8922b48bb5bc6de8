"""Shortens GPU model names, writes requirements for a model, and lists the pool's GPUs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import join

from jobdash.model.job import Job, State
from jobdash.model.resources import GpuModel
from jobdash.schedulers.htcondor.ads import Ad, expression, string
from jobdash.schedulers.htcondor.commands import HTCondorCommands

MACHINE_ATTRIBUTE = "GPUs_DeviceName"
"""With this in `job_machine_attrs`, a job's ad records the GPU model that it ran on."""
_GIVEN = (f"MachineAttr{MACHINE_ATTRIBUTE}0", "MachineAttrCUDADeviceName0")
ATTRIBUTES = ("RequireGPUs", *_GIVEN)
MATCH = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"

_BRANDS = {"nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon", "intel"}
_VARIANT = re.compile(r"ti|super|ada|\dg\.\d+gb")
_WORD_TEST = re.compile(r'stringListIMember\("([^"]+)", ?DeviceName')
_NAME_TEST = re.compile(r'DeviceName *(?:==|=\?=|is) *"([^"]+)"|regexp\("([\w -]+)", ?DeviceName')
_COLUMNS = (
    *("Machine", "State", "GPUs", "RemoteOwner", "JobId", "JobStart", "CUDADeviceName"),
    'join(";", evalInEachContext(DeviceName, AvailableGPUs))',
)


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuSlot:
    """One HTCondor slot's GPUs. A partitionable slot lists only those not yet given to jobs."""

    machine: str
    free: bool
    models: Counter[str | None]
    suitable: int
    """How many of these GPUs meet RequireGPUs of the job passed to `slots()`; all, if no job."""
    user: str
    job_id: str
    started: int | None


def model_of(device_name: str) -> str | None:
    """Shorten a device's name: `NVIDIA A100-SXM4-40GB` is `a100`, `RTX 2080 Ti` `rtx_2080_ti`."""
    words = [word for word in _words(device_name) if word not in _BRANDS]
    end = next((n + 1 for n, word in enumerate(words) if re.search(r"\d", word)), len(words))
    return "_".join([*words[:end], *filter(_VARIANT.fullmatch, words[end:])]) or None


def requirement(model: str) -> str:
    """Return the `require_gpus` expression for a model. It matches whole words: a10 is not a100."""
    return " && ".join(
        f'stringListIMember({string(word)}, DeviceName, " -_")' for word in _words(model)
    )


def is_model(device_name: str, model: str) -> bool:
    """Tell whether a device would meet `requirement(model)`."""
    return set(_words(model)) <= set(_words(device_name))


def asked_model(ad: Ad) -> str | None:
    """Return the GPU model that a job requires, if its requirement names exactly one."""
    return model_in(_expression(ad, "RequireGPUs"))


def model_in(wanted: str) -> str | None:
    """Return the GPU model in a `require_gpus` expression, if it names exactly one."""
    if re.search(r"\|\||!|\bisnt\b", wanted):
        return None
    named = _NAME_TEST.search(wanted)
    return model_of(named[1] or named[2]) if named else "_".join(_WORD_TEST.findall(wanted)) or None


def job_model(ad: Ad, *, started: bool) -> str | None:
    """Return the GPU model that a job ran on, or else the one that it asks for."""
    given = next(filter(None, map(ad.text, _GIVEN)), "") if started else ""
    return model_of(given) or asked_model(ad)


def edits(model: str, ad: Ad) -> dict[str, str]:
    """Return the attributes to set on a queued job so that it asks for this GPU model.

    Requirements may need an edit too: it refers to RequireGPUs only if that was set at submission.
    """
    old = _expression(ad, "Requirements")
    more = {"Requirements": f"({old}) && {MATCH}"} if old and "RequireGPUs" not in old else {}
    return {"RequireGPUs": requirement(model), **more}


async def slots(commands: HTCondorCommands, job: Ad | None = None) -> list[GpuSlot]:
    """Return the pool's slots that have GPUs, and count in each the GPUs that suit `job`."""
    return parse_slots(await commands.ask(slots_query(job)))


def slots_query(job: Ad | None = None) -> str:
    """Return the command that lists the slots for `parse_slots`.

    It uses `condor_status -af`, as no other format evaluates each GPU's nested ad.
    """
    wanted = ""
    if job:
        wanted = _expression(job, "RequireGPUs")
        wanted = re.sub(r"GPUsM(?:in|ax)\w+", lambda name: str(job.real(name[0]) or 0), wanted)
    suitable = f"countMatches({wanted}, AvailableGPUs)" if wanted else "GPUs"
    words = ["condor_status", "-constraint", "GPUs > 0 && BackfillSlot =!= true", "-af:t"]
    return join([*words, *_COLUMNS, suitable])


def parse_slots(output: bytes) -> list[GpuSlot]:
    rows = (line.split("\t") for line in output.decode(errors="replace").splitlines())
    return [_slot(row) for row in rows if len(row) == len(_COLUMNS) + 1 and row[2].isdecimal()]


def by_model(all_slots: Sequence[GpuSlot]) -> tuple[GpuModel, ...]:
    """Count the pool's GPUs, and the free ones, by model."""
    total = sum((slot.models for slot in all_slots), Counter[str | None]())
    free = sum((slot.models for slot in all_slots if slot.free), Counter[str | None]())
    return tuple(GpuModel(model, total[model], free[model]) for model in sorted(total, key=str))


def holders(all_slots: Sequence[GpuSlot], queue: Sequence[Job]) -> list[Job]:
    """Return the jobs that hold GPUs anywhere in the pool, and those in `queue` that wait.

    Time limits are known only for the jobs in `queue`, which are this schedd's.
    """
    limits = {(job.user, job.id): job.time_limit_seconds for job in queue}
    running = [
        Job(
            cluster="",
            id=slot.job_id,
            batch=slot.job_id,
            origin=slot.job_id,
            state=State.RUNNING,
            user=slot.user,
            gpus=count,
            gpu_model=model,
            started=slot.started,
            time_limit_seconds=limits.get((slot.user, slot.job_id)),
        )
        for slot in all_slots
        if slot.user
        for model, count in slot.models.items()
    ]
    return running + [job for job in queue if job.state is State.PENDING]


def _slot(row: list[str]) -> GpuSlot:
    cells = ("" if cell in ("undefined", "error") else cell for cell in row)
    machine, state, count, owner, job_id, start, common, names, suitable = cells
    return GpuSlot(
        machine=machine,
        free=state == "Unclaimed",
        models=Counter(map(model_of, names.split(";") if names else [common] * int(count))),
        suitable=int(suitable) if suitable.isdecimal() else 0,
        user=owner.partition("@")[0],
        job_id=job_id,
        started=int(start) if start.isdecimal() else None,
    )


def _expression(ad: Ad, name: str) -> str:
    return expression(str(ad.get(name))) or ""


def _words(text: str) -> list[str]:
    return re.findall(r"[^ _-]+", text.lower())
