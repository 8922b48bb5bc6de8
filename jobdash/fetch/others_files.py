"""Telling the files of other jobs that ran in the same folder at the same time.

Only names can tell. A result that is left behind may be lost, so a file in doubt counts as ours.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from jobdash.fetch.job_files import RunningTimes, is_below
from jobdash.logs.file_stats import Entry
from jobdash.model.job import Job

_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?|[A-Za-z]+")
_SAMPLE_NAME = re.compile(r"[A-Za-z]+\d[A-Za-z\d]*")
_STEP_COUNT = re.compile(r"(?:checkpoint|ckpt|step|iter[a-z]*|epoch)s?[-_=]?\d+", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_SHORTEST_ID = 4
_MOST_MARKS = 8


def others_files(
    entries: Sequence[Entry], own: Sequence[Job], known: Iterable[Job], folders: Sequence[str]
) -> set[str]:
    """Return the paths that are another job's log, or are named after its id, label or index.

    `own` are the jobs whose files are wanted, and `folders` their work folders.
    """
    origins = {job.origin for job in own}
    others = [job for job in known if job.origin not in origins]
    names = {each.path: _name_below(each.path, folders) for each in entries}
    found = (_logs(others) - _logs(own)) & names.keys()
    found |= _named_by_id(entries, names, own, others)
    wholes = {job.whole for job in own}
    if siblings := [job for job in others if job.whole in wholes]:
        found |= _named_by_sample(names, own, siblings) | _one_for_each_task(names, own, siblings)
    return found


def _name_below(path: str, folders: Sequence[str]) -> str:
    return path.removeprefix(next((each for each in folders if is_below(path, each)), ""))


def _logs(jobs: Iterable[Job]) -> set[str]:
    paths = (path for job in jobs for path in (job.stdout, job.stderr, job.event_log))
    return {posixpath.normpath(path) for path in paths if path}


def _named_by_id(
    entries: Sequence[Entry], names: Mapping[str, str], own: Sequence[Job], others: Sequence[Job]
) -> set[str]:
    """Find files with the id of a job that was running in that folder when they were written."""
    own_ids = {job.batch for job in own}
    by_id = defaultdict(list)
    for job in others:
        if job.workdir and len(job.batch) >= _SHORTEST_ID:
            by_id[job.batch].append(job)
    writers = {
        id: (RunningTimes(jobs), {job.workdir for job in jobs}) for id, jobs in by_id.items()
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
    """Find files with a name like `S07` from a sibling's label, and none from ours."""

    def samples(texts: Iterable[str | None]) -> set[str]:
        return {word for text in texts for word in _SAMPLE_NAME.findall(text or "") if word[2:]}

    ours = samples(job.label for job in own)
    theirs = samples(job.label for job in siblings) - ours
    words = ((path, samples([name])) for path, name in names.items())
    return {path for path, found in words if found & theirs and not found & ours}


def _one_for_each_task(
    names: Mapping[str, str], own: Sequence[Job], siblings: Sequence[Job]
) -> set[str]:
    """Find the siblings' files in sets like `fit-1.csv`, `fit-2.csv`, where we have one too.

    A job may number its files by its label or by its index. A file that is ours by either is ours.
    """
    fillings: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name in names.values():
        for gap, token in _gaps(name):
            fillings[gap].add(token)
    ours: set[str] = set()
    theirs: set[str] = set()
    for key_of in (_label_key, _index_key):
        own_keys, vocabulary = _telling_keys(own, siblings, key_of)
        own_tokens = {token for key in own_keys for token in key}
        # A gap tells tasks apart if only their keys fill it, ours among them.
        telling = {
            gap
            for gap, tokens in fillings.items()
            if len(tokens) > 1 and tokens <= vocabulary and not tokens.isdisjoint(own_tokens)
        }
        for path, name in names.items():
            marks = sorted(token for gap, token in _gaps(name) if gap in telling)
            if _holds_a_key(marks, own_keys):
                ours.add(path)
            elif not own_tokens.issuperset(marks):
                theirs.add(path)
    return theirs - ours


def _gaps(name: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield each word or number of a name, with the text before and after it."""
    for token in _TOKEN.finditer(name):
        yield (name[: token.start()], name[token.end() :]), token[0]


def _label_key(job: Job) -> Counter[str]:
    return Counter(_TOKEN.findall(job.label or ""))


def _index_key(job: Job) -> Counter[str]:
    return Counter([] if job.index is None else [str(job.index)])


def _telling_keys(
    own: Sequence[Job], siblings: Sequence[Job], key_of: Callable[[Job], Counter[str]]
) -> tuple[set[tuple[str, ...]], set[str]]:
    """Return our jobs' keys, less what all jobs share; and every token of any job's key."""
    keys = [key for job in (*own, *siblings) if (key := key_of(job))]
    shared = keys[0].copy() if keys else Counter[str]()
    for key in keys:
        shared &= key
    own_keys = {tuple(sorted((key_of(job) - shared).elements())) for job in own} - {()}
    return own_keys, {token for key in keys for token in key}


def _holds_a_key(marks: Sequence[str], keys: set[tuple[str, ...]]) -> bool:
    if len(marks) > _MOST_MARKS:
        return True
    parts = (part for size in range(1, len(marks) + 1) for part in combinations(marks, size))
    return not keys.isdisjoint(parts)
