"""Log files: expanding the patterns of --output and --error, and noticing a new log.

Slurm's own tools expand the patterns wrongly.
"""

import posixpath
import re
import stat
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from jobdash.model.job import Attempt, Job, State
from jobdash.remote.file_stats import Entry, stat_paths
from jobdash.schedulers.slurm import formats
from jobdash.schedulers.slurm.ids import id_of
from jobdash.transport.shell import Shell

_PLACEHOLDER = re.compile(r"%(\d{0,9})([AaJjNnbrSstux])|%%")
_FIELDS = {
    "j": "raw_id",
    "J": "raw_id",
    "A": "batch",
    "x": "name",
    "u": "user",
    "N": "node",
    "r": "restarts",
}
"""The `Naming` field that each placeholder stands for."""
# %S, from 25.11, is an id that jobdash cannot know: older versions have no column for it.
_CONSTANTS: dict[str, str | int | None] = {"%": "%", "s": "batch", "n": 0, "t": 0, "S": None}
_NO_TASK = 4294967294
_MOST_WATCHED = 50
_SECONDS_BETWEEN_LOOKS = 3


class Naming(NamedTuple):
    """The values for the placeholders in a log's name. None means not known yet."""

    workdir: str
    batch: str
    raw_id: str | None
    task: int | None
    name: str
    user: str
    node: str | None
    restarts: int = 0


def default_pattern(in_array: bool) -> str:
    return "slurm-%A_%a.out" if in_array else "slurm-%j.out"


def relative_to(workdir: str, pattern: str) -> str:
    """Strip the `workdir` that Slurm prepends to a log pattern: a % in that part is literal."""
    return pattern.removeprefix(workdir.rstrip("/") + "/")


def expand(pattern: str, naming: Naming) -> str | None:
    """Return the absolute path for a pattern, or None if it needs a value that is not known yet."""
    if "\\" in pattern:
        return posixpath.join(naming.workdir, re.sub(r"\\(.?)", r"\1", pattern))
    path, placeholders = _parts(pattern)
    for letter, width, text in placeholders:
        value = _value(letter, naming)
        if value is None:
            return None
        path += str(value).zfill(width) + text
    return posixpath.join(naming.workdir, path)


# Without this cache and that of `formats.number`, parsing a long queue takes a seventh longer.
@lru_cache(maxsize=256)
def _parts(pattern: str) -> tuple[str, list[tuple[str, int, str]]]:
    """Split a pattern into (leading text, [(placeholder's letter, its width, text after it)])."""
    head, *rest = _PLACEHOLDER.split(pattern)
    return head, [
        (letter or "%", min(int(digits), 10) if digits and letter not in "Nsux" else 0, text)
        for digits, letter, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    ]


def _value(letter: str, naming: Naming) -> str | int | None:
    if letter in ("a", "b"):
        task = _NO_TASK if naming.task is None else naming.task
        return task if letter == "a" else task % 10
    return _CONSTANTS[letter] if letter in _CONSTANTS else getattr(naming, _FIELDS[letter])


def log_paths(out: str | None, err: str | None, naming: Naming) -> tuple[str | None, str | None]:
    """Return the paths of stdout and stderr. Without an `err` pattern, both are stdout's."""
    stdout = expand(out, naming) if out else None
    return stdout, expand(err, naming) if err and err != out else stdout


def unique_to_submission(pattern: str) -> bool:
    """Tell whether a second submission with this log pattern cannot overwrite the first's log."""
    letters = {match[2] for match in _PLACEHOLDER.finditer(pattern)}
    return pattern == "/dev/null" or ("\\" not in pattern and bool(letters & {"j", "J", "A"}))


def naming_of(job: Job, task: int | None, raw_id: str | None) -> Naming:
    node = formats.first_node(job.nodes) if job.nodes else None
    return Naming(job.workdir or "", job.batch, raw_id, task, job.name, job.user, node)


class LogWatcher:
    """Notices that a waiting job has started: its log appears long before a poll would show it."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._watched: Sequence[Job] = ()
        self._waiting: dict[Attempt, Job] = {}
        self._announced: set[Attempt] = set()
        self._next_look = 0.0

    async def any_started(self, jobs: Sequence[Job]) -> bool:
        """Tell whether the log of one of these jobs has newly appeared."""
        if jobs is not self._watched:
            # The jobs of a run announce their own start.
            waiting = (job for job in jobs if job.state is State.PENDING and not job.run)
            self._waiting = {job.attempt: job for job in waiting}
            self._announced &= self._waiting.keys()
            self._watched = jobs
        elif time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        unannounced = (job for key, job in self._waiting.items() if key not in self._announced)
        all_logs = ((job, path) for job in unannounced if (path := _next_log(job)))
        logs = list(islice(all_logs, _MOST_WATCHED))
        entries = await stat_paths(self._shell, (path for _, path in logs))
        started = {job.attempt for job, path in logs if _is_new_log(job, entries.get(path))}
        self._announced |= started
        return bool(started)


def _next_log(job: Job) -> str | None:
    """Return the path of a waiting job's log; for a range, that of the task that starts first."""
    if not job.spans:
        return job.stdout
    pattern = job.extra.get("out")
    return expand(pattern, naming_of(job, id_of(job).spans[0][0], None)) if pattern else None


def _is_new_log(job: Job, file: Entry | None) -> bool:
    # A requeued job's last run still wrote to the log as it went back to the queue.
    earliest = (job.submitted or 0) + (2 if job.requeues else 0)
    return file is not None and stat.S_ISREG(file.mode) and file.modified >= earliest
