"""Where a resubmission may not do the same work as the job that it repeats."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from jobdash.model.job import Job
from jobdash.schedulers.slurm.restart import script_needs
from jobdash.schedulers.slurm.restart.resubmission import Resubmission
from jobdash.schedulers.slurm.restart.rewrite import ARRAY_SHAPE
from jobdash.schedulers.slurm.submit_line import FREE_TEXT

# What modules and virtual environments set.
_LOADED = re.compile(
    r"(CONDA|MAMBA|EB|LMOD|MODULE|SPACK|VIRTUAL_ENV).*|.*(PATH|_HOME|ROOT|_PREFIX|_VERSION)"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Knowledge:
    """What is known for sure of the first submission."""

    on_disk: bool = True
    """Whether the script that its line names exists."""
    folder: bool = True
    arguments: bool = False
    environment: bool = False
    login: Collection[str] = ()
    """The variables that a login has."""


def doubts(again: Resubmission, job: Job, known: Knowledge) -> Iterator[str]:
    line, script, asked = again.line, again.script, again.asked
    needs = script_needs.needs(script)
    last = line.options[-1][0] if line.options else ""
    unproven = line.script and not known.on_disk and posixpath.basename(line.script) != job.name
    if unsure := line.unsure or (unproven and last in FREE_TEXT and f"where --{last} ends"):
        yield f"Slurm's records do not show {unsure}"
    unclear = len(line.arguments) > 1 and needs.arguments not in (0, len(line.arguments))
    if unclear and not known.arguments:
        words = " ".join(f"[{word}]" for word in line.arguments)
        yield f"Slurm has not kept how the arguments were quoted; they would be passed as {words}"
    if unset := _unset_variables(again, known):
        yield (
            f"the script reads {', '.join(f'${name}' for name in unset)}, and what that was at "
            f"submission is not known; `--env {unset[0]}=VALUE` sets it"
        )
    if "_" in job.id and not asked.get("array") and ARRAY_SHAPE.search(script):
        yield "the script uses the size of its array, which is no longer known"
    if "SLURM_SUBMIT_DIR" in script and not known.folder:
        yield "the script uses SLURM_SUBMIT_DIR, and where sbatch was run is not known"
    if script_needs.finds_itself(script) and not again.path:
        yield "the script looks up its own path, and its file is gone"
    if job.started is None and (dependency := asked.get("dependency")):
        yield f"it never started, and would now start without waiting for {dependency}"
    if re.search(r"(?m)^[^#\n]*\ufffd", "\n".join([script, *line.arguments])):
        yield "the script or its arguments hold bytes that are not UTF-8, which would be changed"
    elif not known.arguments:
        # Accounting's database stores `?` for such a byte. In a URL, it is surely the user's own.
        for word in [word for word in line.arguments if "?" in word and "://" not in word][:1]:
            yield f"the `?` in the argument {word} may stand for a letter that Slurm has not kept"


def caveats(again: Resubmission, job: Job, known: Knowledge) -> Iterator[str]:
    if not known.environment:
        yield (
            "The variables of the shell that it was submitted from are gone, so it gets your login "
            "environment. `--env NAME=VALUE` sets one."
        )
    if re.search(r"SLURM_(ARRAY_)?JOB_?ID", again.script) and not again.anew:
        yield "It gets a new job id, so files that the script names after that get new names."
    if again.asked.get("dependency") not in (None, "singleton") and job.started is not None:
        yield "Its dependency, which was met, is left out."
    if again.anew:
        yield "It has a log of its own, but works in the same folder."


def _unset_variables(again: Resubmission, known: Knowledge) -> list[str]:
    if known.environment:
        return []
    needs = script_needs.needs(again.script)
    exported = re.findall(r"(?:^|,)(\w+)=", again.asked.get("export") or "")
    unset = needs.variables - {*exported, *known.login, *again.variables}
    return sorted(name for name in unset if not (needs.loads_more and _LOADED.fullmatch(name)))
