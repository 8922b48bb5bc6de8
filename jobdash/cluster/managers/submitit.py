"""submitit, and Hydra's launcher, which is built on it."""

import pickletools
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress

from jobdash.cluster.managers.protocol import Claim, Manager, Probe, Role, Verdict
from jobdash.model.job import Cause, Invocation, Job, Notes, State

_SCRIPT = re.compile(r"/\.?submission_file_[0-9a-f]{32}\.sh$")
_LOG_ENDING = "_0_log.out"
_GAVE_UP = b"Job not requeued because: timed-out"
_HYDRA_FOLDER = "/.submitit/"
_RESULT = b"\n-- result\n"
# An enum is pickled by its value or, in some Pythons, by its name.
_FAILED = re.compile(
    rb"JobStatus\x94\x93\x94(?:K\x02|\x8c\x06FAILED).{0,40}?_return_value\x94", re.S
)


class Submitit(Manager):
    """submitit. A task's files lie beside its logs, and are named after its job id."""

    name, title, role = "submitit", "submitit", Role.TASKS

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        # A job that jobdash restarted keeps submitit's log names, but not its script's path.
        restarted = job.tag and _LOG_ENDING in (job.stdout or "")
        return Claim() if restarted or _SCRIPT.search(invocation.program) else None

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        if job.active or job.started is None or (job.stdout and not job.broken):
            return None
        return ("submitit_task", *_possible_stems(job, invocation))

    def read(self, job: Job, output: bytes) -> Notes:
        first, _, rest = output.partition(b"\n")
        if not (stem := first.decode(errors="replace")):
            return {}
        notes: Notes = {"stdout": f"{stem}_0_log.out", "stderr": f"{stem}_0_log.err"}
        # Logs are appended to, so only the end counts. Slurm itself saw a plain exit.
        if job.broken and _GAVE_UP in rest[-2048:]:
            notes["cause"] = Cause.TIMEOUT
        return notes

    def verdict(self, job: Job) -> Verdict | None:
        notes = job.notes or {}
        if job.state is State.COMPLETED and "error" in notes:
            return Verdict(State.FAILED, Cause.OTHER, notes["error"])
        if job.state is State.FAILED and "cause" in notes:
            return Verdict(State.FAILED, Cause(notes["cause"]))
        return None

    def script_path(self, job: Job) -> str | None:
        stem = _stem(job)
        return stem and _renamed(stem, job.id, job.batch) + "_submission.sh"

    def inputs_for(self, job: Job, new_id: str) -> Mapping[str, str]:
        stem = _stem(job)
        if not stem:
            return {}
        return {f"{_renamed(stem, job.id, new_id)}_submitted.pkl": f"{stem}_submitted.pkl"}


class Hydra(Submitit):
    """Hydra's submitit launcher, which catches a task's exception and lets its job complete."""

    name, title = "hydra", "Hydra"
    hides_failures = True

    def claim(self, job: Job, invocation: Invocation) -> Claim | None:
        path = invocation.program if _HYDRA_FOLDER in invocation.program else job.stdout or ""
        if _HYDRA_FOLDER not in path or not super().claim(job, invocation):
            return None
        return Claim(path.partition(_HYDRA_FOLDER)[0], label=(job.notes or {}).get("name"))

    def probe(self, job: Job, invocation: Invocation) -> Probe | None:
        if job.started is None:
            return None
        state = "active" if job.active else "ended"
        return ("hydra_task", job.id, job.index or 0, state, *_possible_stems(job, invocation))

    def read(self, job: Job, output: bytes) -> Notes:
        text, _, result = output.partition(_RESULT)
        lines = text.decode(errors="replace").splitlines()[1:]
        overrides = []
        while lines and lines[0].startswith("- "):
            overrides.append(lines.pop(0)[2:].strip("'\"").lstrip("+"))
        if (job.active and not overrides) or (job.state is State.COMPLETED and not result):
            return {}
        notes = super().read(job, text)
        if overrides:
            notes["name"] = " ".join(overrides)
        if job.state is State.COMPLETED and (failed := _FAILED.search(result)):
            notes["error"] = _exception(result[failed.end() :])
        return notes


def _exception(pickled: bytes) -> str:
    """Return a pickled exception's class and message, without unpickling it."""
    words: list[str] = []
    kind = None
    with suppress(ValueError):
        for opcode, argument, _ in pickletools.genops(pickled):
            if opcode.name == "STACK_GLOBAL" and words and not kind:
                kind, words = words[-1], []
            elif isinstance(argument, str):
                words.append(argument)
    message = words[0].strip().partition("\n")[0][:300] if kind and words else ""
    return f"{kind}: {message}" if message else kind or "The task raised an exception"


def _possible_stems(job: Job, invocation: Invocation) -> list[str]:
    """Return the candidates for the prefix of the task's files, such as `logs/4711`."""
    if stem := _stem(job):
        return [stem]
    # The history has no log path, but the script lay in or above the logs' folder.
    folder = posixpath.dirname(invocation.program)
    return [f"{folder}/{job.id}", f"{folder}/{job.id}/{job.id}"]


def _stem(job: Job) -> str | None:
    """Return the prefix of the task's files, such as `logs/4711`, if its log path shows it."""
    log = job.stdout or ""
    return log.removesuffix(_LOG_ENDING) if log.endswith(f"/{job.id}{_LOG_ENDING}") else None


def _renamed(path: str, old_id: str, new_id: str) -> str:
    """Replace a job id everywhere in a path: the folder's name may hold it too."""
    return re.sub(rf"(?<!\d){re.escape(old_id)}(?!\d)", new_id, path)
