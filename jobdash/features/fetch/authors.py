"""Telling which job wrote a file, where several ran in one folder at the same time.

`job_files.others_files` decides what a fetch leaves out, and keeps whatever is in doubt. This
decides what may be shown as a job's own, and claims nothing that is in doubt.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_

from jobdash.features.fetch.job_files import RunningTimes, is_below, name_below, tokens_of
from jobdash.model.job import Job
from jobdash.remote.file_stats import Entry

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")


class Authors:
    """Tells whether files are `own` jobs' work, from who ran at the time and from their names."""

    def __init__(
        self,
        own: Sequence[Job],
        known: Sequence[Job],
        folders: Sequence[str],
        paths: Iterable[str],
    ) -> None:
        """`paths` are all the files of that time. Their names show how the tasks number files."""
        self._folders, self._origins = folders, {job.origin for job in own}
        start, end = RunningTimes(own).period or (0, 0)
        self._rivals = [
            (job, RunningTimes([job], slack=1))
            for job in known
            if job.origin not in self._origins and job.workdir and job.started is not None
            if job.last_seen + 1 >= start and (end is None or job.started <= end)
            if any(_overlap(job.workdir, folder) for folder in folders)
        ]
        wholes = {job.whole for job in own}
        siblings = (j for j in known if j.whole in wholes and j.origin not in self._origins)
        team = [*own, *siblings]
        labels = [(job, Counter(tokens_of(job.label))) for job in team if job.label]
        shared = reduce(and_, (key for _, key in labels)) if labels else Counter[str]()
        present = self._origins | {job.origin for job, _ in self._rivals}
        self._labels = [
            (job.origin, key - shared)
            for job, key in labels
            if job.origin in present and key != shared
        ]
        self._by_index = {float(job.index): job.origin for job in team if job.index is not None}
        self._ids = {
            token for job in own if job.batch.isdecimal() for token in tokens_of(job.batch)
        }
        self._numbers: dict[tuple[str, int], set[float]] = defaultdict(set)
        """The values of each number in names of one shape, such as `run_#/ckpt_#.pt`."""
        for name in (name_below(path, folders) for path in paths) if self._rivals else ():
            for at, number in enumerate(_NUMBER.findall(name)):
                self._numbers[_NUMBER.sub("#", name), at].add(float(number))

    @property
    def rival_count(self) -> int:
        """How many other jobs ran at the same time."""
        return len(self._rivals)

    def is_own(self, entry: Entry) -> bool | None:
        """Return whether the jobs wrote a file, or None if another job may have just as well."""
        rivals = [
            job
            for job, times in self._rivals
            if entry.modified in times and is_below(entry.path, job.workdir or "")
        ]
        if not rivals:
            return True
        name = name_below(entry.path, self._folders)
        named = self._by_label(posixpath.dirname(name)) or self._by_label(name)
        if named := named or self._by_number(name):
            verdicts = {origin in self._origins for origin in named}
            return verdicts.pop() if len(verdicts) == 1 else None
        ids = self._ids.difference(*(tokens_of(job.batch) for job in rivals))
        return True if ids.intersection(tokens_of(name)) else None

    def _by_label(self, name: str) -> list[str]:
        """Return the origins of the tasks whose labels' telling parts are all in a name."""
        tokens = Counter(tokens_of(name))
        return [origin for origin, key in self._labels if key <= tokens]

    def _by_number(self, name: str) -> list[str]:
        """Return the origins of the tasks whose index a name may hold.

        Only the first folder or file name counts that has a number which differs between files.
        """
        shape, at = _NUMBER.sub("#", name), 0
        for part in name.split("/"):
            numbers = list(enumerate(map(float, _NUMBER.findall(part)), start=at))
            at += len(numbers)
            sets = [(number, self._numbers[shape, place]) for place, number in numbers]
            if varying := [(number, values) for number, values in sets if len(values) > 1]:
                indices = self._by_index
                return [indices[number] for number, values in varying if values <= indices.keys()]
        return []


def _overlap(folder: str, other: str) -> bool:
    return is_below(f"{folder}/", other) or is_below(other, folder)
