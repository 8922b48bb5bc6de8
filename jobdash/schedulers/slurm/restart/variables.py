"""The SBATCH_* variables, which beat a script's #SBATCH lines, and must not change a restart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jobdash.model.job import Job
from jobdash.model.resources import Resources
from jobdash.schedulers.slurm import request
from jobdash.schedulers.slurm.options import VALUED
from jobdash.schedulers.slurm.request import Options

PREFIX = "SBATCH_"
_OPTION_OF = {"timelimit": "time", "mem-per-node": "mem", "array-inx": "array"}
# The first chooses the cluster. A site may insist on the second, so an option overrides it instead.
_ALWAYS_KEPT = ("SBATCH_CLUSTERS", "SBATCH_ACCOUNT")
# The job's record tells what it had for these.
_RECORDED = frozenset(
    [
        *request.MEMORY_OPTIONS,
        *request.GPU_OPTIONS,
        *("time", "partition", "qos", "job-name", "output", "array", "wait"),
    ]
)


@dataclass(frozen=True, slots=True)
class LoginOptions:
    """What a resubmission does about the SBATCH_* variables of today's login."""

    known: bool = True
    """Whether the old job's own variables are on record."""
    unset: tuple[str, ...] = ()
    """The variables that sbatch must not see."""
    pinned: Mapping[str, str] = field(default_factory=dict)
    """Options that take their place, with the values that the old job had."""
    overridden: tuple[str, ...] = ()
    """The options that must be on the command line, as their variables stay set."""
    unsure: tuple[str, ...] = ()
    """The variables that the old job may or may not have had."""

    def caveat(self) -> str | None:
        if not self.unsure:
            return None
        fates = (f"{name} ({'ignored' if name in self.unset else 'used'})" for name in self.unsure)
        return (
            f"Your login sets {', '.join(fates)}. Slurm has not recorded whether the old job had "
            "the same. `setup` in the config can unset a variable."
        )


def option_of(variable: str) -> str:
    """Return the sbatch option that a variable sets: `time` for SBATCH_TIMELIMIT."""
    option = variable.removeprefix(PREFIX).lower().replace("_", "-")
    return _OPTION_OF.get(option, option)


def options_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the options with a value that these variables set."""
    options = {option_of(name): variables[name] for name in variables if name.startswith(PREFIX)}
    return {option: value for option, value in options.items() if option in VALUED}


def settle(login: Mapping[str, str], asked: Options, job: Job, *, known: bool) -> LoginOptions:
    """Decide which of the login's variables a repeat of `job`, with the options `asked`, gets.

    `known` says that `asked` includes the old job's own variables. If not, the job's record
    decides. Where that is silent too, a variable holds unless `asked` has its option.
    """
    options = {name: option_of(name) for name in sorted(login) if name.startswith(PREFIX)}
    unsure = [
        name
        for name, option in options.items()
        if not (known or name in _ALWAYS_KEPT or _is_recorded(option, login[name]))
        and asked.get(option, 0) != login[name]
    ]
    kept = {*_ALWAYS_KEPT, *(name for name in unsure if options[name] not in asked)}
    pinned = {
        option: value
        for name, option in options.items()
        if (option == "account" or not known) and option not in asked
        if (value := _old_value(option, login[name], asked, job))
    }
    return LoginOptions(
        known=known,
        unset=tuple(name for name in options if name not in kept),
        pinned=pinned,
        overridden=tuple(option for name, option in options.items() if name in kept),
        unsure=tuple(unsure),
    )


def inferred(asked: Options, job: Job, changes: Resources) -> dict[str, str]:
    """Return the account and the QOS on the job's record, where `asked` does not name them.

    They may have come from variables that are gone. They may also be the site's own choice, and a
    site may choose the QOS by the request, so that is not repeated for a new request.
    """
    is_same = not (changes.partition or changes.time_limit_seconds or changes.gpus is not None)
    had = {"account": job.account, "qos": job.qos if is_same and job.qos != "normal" else None}
    return {option: value for option, value in had.items() if value and option not in asked}


def agreeing(variables: Mapping[str, str], wanted: Options) -> dict[str, str]:
    """Return the old job's variables, without the SBATCH_* whose option `wanted` overrules.

    The others stay, so that the new job's stored environment still has them for the next restart.
    """
    return {
        name: value
        for name, value in variables.items()
        if options_in({name: value}).items() <= wanted.items()
    }


def _is_recorded(option: str, value: str) -> bool:
    return option in _RECORDED or (option == "gres" and not request.gpus_replaced(value, None))


def _old_value(option: str, today: str, asked: Options, job: Job) -> str | None:
    """Return the job's value for an option that it did not name: `today`, if that fits it."""
    if option in request.MEMORY_OPTIONS and job.memory_bytes and not request.memory_option(asked):
        shares = {"mem": request.node_count(job), "mem-per-cpu": job.cpus, "mem-per-gpu": job.gpus}
        count = shares[option]
        return f"{request.mebibytes_each(job.memory_bytes, count)}M" if count else None
    if option not in ("partition", "qos", "account"):
        return None
    had: str | None = getattr(job, option)
    # Sites give an account another spelling, such as lab_gpu for lab.
    respelled = option == "account" and (had or "").startswith(f"{today.lower()}_")
    return today if not had or respelled or had.lower() in today.lower().split(",") else had
