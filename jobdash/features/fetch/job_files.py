"""Deciding which of the files in a work folder are a job's, and what to call them locally."""

import math
import posixpath
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import and_

from jobdash.model.grouping import group_by
from jobdash.model.job import Job
from jobdash.remote.file_stats import Entry

ELSEWHERE = "elsewhere"

# Schedulers keep whole seconds, and a file server has its own clock.
_EARLY_SECONDS = 1
_LATE_SECONDS = 30
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?|[A-Za-z]+")
_SAMPLE_NAME = re.compile(r"[A-Za-z]+\d[A-Za-z\d]*")
_STEP_COUNT = re.compile(r"(?:checkpoint|ckpt|step|iter[a-z]*|epoch)s?[-_=]?\d+", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_SHORTEST_ID = 4
_MOST_TOKENS = 8

_Gap = tuple[str, str]
"""The text before and after one word or number of a file name: `("fit-", ".csv")`."""


class RunningTimes:
    """The periods in which any of the jobs ran, each extended by `slack` seconds at its end."""

    def __init__(self, jobs: Iterable[Job], slack: int = _LATE_SECONDS) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        periods = (
            (job.started - _EARLY_SECONDS, (job.ended or math.inf) + slack)
            for job in jobs
            if job.started is not None
        )
        for start, end in sorted(periods):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    @property
    def period(self) -> tuple[float, float | None] | None:
        """The first start and the last end (None while a job runs), if any job has started."""
        if not self._starts:
            return None
        return self._starts[0], None if math.isinf(self._ends[-1]) else self._ends[-1]

    def __contains__(self, moment: float) -> bool:
        index = bisect_right(self._starts, moment) - 1
        return index >= 0 and moment < self._ends[index]


def is_below(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")


def name_below(path: str, folders: Iterable[str]) -> str:
    """Return the path relative to the first of the folders that holds it, or else unchanged."""
    holder = next((each for each in folders if is_below(path, each)), None)
    return path if holder is None else path.removeprefix(holder.rstrip("/") + "/")


def outermost(folders: Iterable[str]) -> list[str]:
    """Return the folders that are not inside another of them."""
    kept: list[str] = []
    for folder in sorted(set(folders), key=lambda path: path.split("/")):
        if not kept or not is_below(folder, kept[-1]):
            kept.append(folder)
    return kept


class LocalNames:
    """Chooses the local names of fetched files.

    A name is relative to the first folder in `bases` that holds the file, or is under `elsewhere/`.
    """

    def __init__(self, bases: Sequence[str], home: str) -> None:
        self._prefixes = [base.rstrip("/") + "/" for base in bases]
        self._home = home.rstrip("/") + "/"
        self._taken: set[str] = set()

    def name(self, path: str) -> str:
        """Return a local name for a path on the cluster, different from all earlier ones."""
        names = [path[len(prefix) :] for prefix in self._prefixes if path.startswith(prefix)][:1]
        names += (f"{ELSEWHERE}/{path.removeprefix(self._home).lstrip('/')}", ELSEWHERE + path)
        name = next((name for name in names if name not in self._taken), names[-1])
        self._taken.add(name)
        return name


def tokens_of(text: str) -> list[str]:
    """Return a name's words and numbers, with equal numbers spelled alike: `007` as `7` is."""
    return [repr(float(each)) if each[0].isdigit() else each for each in _TOKEN.findall(text)]


def others_files(
    entries: Sequence[Entry], own: Sequence[Job], known: Iterable[Job], folders: Sequence[str]
) -> set[str]:
    """Return the paths that belong to other jobs: their logs, and files named after them.

    `own` are the jobs being fetched, and `folders` their work folders. A name may hold a job's id,
    label or index. The returned files are not fetched and so may be lost, which is why a file
    whose owner is uncertain is not returned.
    """
    origins = {job.origin for job in own}
    others = [job for job in known if job.origin not in origins and job.started is not None]
    names = {each.path: name_below(each.path, folders) for each in entries}
    found = (_logs(others) - _logs(own)) & names.keys()
    found |= _named_by_id(entries, names, own, others)
    wholes = {job.whole for job in own}
    if siblings := [job for job in others if job.whole in wholes]:
        found |= _named_by_sample(names, own, siblings) | _one_for_each_task(names, own, siblings)
    return found


def _logs(jobs: Iterable[Job]) -> set[str]:
    paths = (path for job in jobs for path in (job.stdout, job.stderr, job.event_log))
    return {posixpath.normpath(path) for path in paths if path}


def _named_by_id(
    entries: Sequence[Entry], names: Mapping[str, str], own: Sequence[Job], others: Sequence[Job]
) -> set[str]:
    """Find files with another job's id in their name, written in its work folder while it ran."""
    own_ids = {job.batch for job in own}
    by_id = group_by((job for job in others if job.workdir), lambda job: job.batch)
    writers = {
        id: (RunningTimes(jobs), {job.workdir for job in jobs})
        for id, jobs in by_id.items()
        if len(id) >= _SHORTEST_ID
    }
    found = set()
    for entry in entries:
        numbers = set(_DIGITS.findall(_STEP_COUNT.sub("", names[entry.path])))
        if numbers & own_ids:
            continue
        for times, folders in (writers[id] for id in numbers if id in writers):
            if entry.modified in times and any(is_below(entry.path, f) for f in folders if f):
                found.add(entry.path)
    return found


def _named_by_sample(
    names: Mapping[str, str], own: Sequence[Job], siblings: Sequence[Job]
) -> set[str]:
    """Find files named after a sample, like `S07.bam`, that only other tasks' labels mention."""

    def samples(texts: Iterable[str | None]) -> set[str]:
        return {
            word for text in texts for word in _SAMPLE_NAME.findall(text or "") if len(word) > 2
        }

    ours = samples(job.label for job in own)
    theirs = samples(job.label for job in siblings) - ours
    words = ((path, samples([name])) for path, name in names.items())
    return {path for path, found in words if found & theirs and not found & ours}


def _one_for_each_task(
    names: Mapping[str, str], own: Sequence[Job], siblings: Sequence[Job]
) -> set[str]:
    """Find other tasks' files in a numbered set, like `fit-2.csv` if `own` wrote `fit-1.csv`.

    The number may be a task's label or index. A file that fits `own` by either is not returned.
    """
    fillings: dict[_Gap, set[str]] = defaultdict(set)
    for name in names.values():
        for gap, token in _gaps(name):
            fillings[gap].add(token)
    by_label = _Numbering(own, siblings, _label_key, fillings)
    by_index = _Numbering(own, siblings, _index_key, fillings)
    found = set()
    for path, name in names.items():
        tokens = dict(_gaps(name))
        label_gaps, index_gaps = tokens.keys() & by_label.gaps, tokens.keys() & by_index.gaps
        if len(label_gaps) > 1:
            # In `lr0.1-seed2`, the 2 belongs to the label, though it could be an index.
            index_gaps -= label_gaps
        # In `2/epoch3`, the 2 may name us although no sibling has such a file.
        other_gaps = tokens.keys() - label_gaps - index_gaps
        readings = [(by_label, label_gaps), (by_index, index_gaps)]
        if any(way.names_others(tokens[gap] for gap in gaps) for way, gaps in readings) and not any(
            way.names_us(tokens[gap] for gap in gaps | other_gaps) for way, gaps in readings
        ):
            found.add(path)
    return found


class _Numbering:
    """Spots files named after other tasks, like `fit-3.csv`, either by label or by index."""

    def __init__(
        self,
        own: Sequence[Job],
        siblings: Sequence[Job],
        key_of: Callable[[Job], Counter[str]],
        fillings: Mapping[_Gap, set[str]],
    ) -> None:
        keys = [key for job in (*own, *siblings) if (key := key_of(job))]
        shared = reduce(and_, keys) if keys else Counter[str]()
        self._own_keys = {tuple(sorted((key_of(job) - shared).elements())) for job in own}
        self._own_tokens = {token for key in self._own_keys for token in key}
        self._spellings = {tokens_of(token)[0]: token for token in self._own_tokens}
        known = {token for key in keys for token in key}
        self.gaps = {
            gap
            for gap, tokens in fillings.items()
            if len(tokens) > 1 and tokens <= known and not tokens.isdisjoint(self._own_tokens)
        }
        """Patterns like `("fit-", ".csv")` whose middle is always a task's label or index."""

    def names_others(self, tokens: Iterable[str]) -> bool:
        """Tell whether a file name has a word or number in no fetched job's label or index."""
        return not self._own_tokens.issuperset(tokens)

    def names_us(self, tokens: Iterable[str]) -> bool:
        """Return whether a file name holds the index, or the whole label, of a job being fetched.

        Also return True if the name has too many matching parts to check.
        """
        spelled = (self._spellings.get(tokens_of(token)[0]) for token in tokens)
        ours = sorted(filter(None, spelled))
        parts = (part for size in range(1, len(ours) + 1) for part in combinations(ours, size))
        return len(ours) > _MOST_TOKENS or not self._own_keys.isdisjoint(parts)


def _gaps(name: str) -> Iterator[tuple[_Gap, str]]:
    """Yield ((text before, text after), token) for each word or number in a file name."""
    for token in _TOKEN.finditer(name):
        yield (name[: token.start()], name[token.end() :]), token[0]


def _label_key(job: Job) -> Counter[str]:
    return Counter(_TOKEN.findall(job.label or ""))


def _index_key(job: Job) -> Counter[str]:
    return Counter([] if job.index is None else [str(job.index)])
