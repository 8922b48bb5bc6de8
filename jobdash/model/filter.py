"""The filter language of `ls`, `--filter` and the dashboard."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import translate

from jobdash.errors import UsageError
from jobdash.model.job import Cause, Job, State
from jobdash.model.nodes import node_names
from jobdash.model.text import nearest_or_all

KEYS = (
    *("state", "cluster", "name", "user", "partition", "cause"),
    *("label", "owner", "gpu", "qos", "node"),
)

_Test = Callable[[Job], object]
_TERM = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
_TASK = re.compile(r"(?:.+:)?(\d+)[_.](\d{1,9})")
_USER = re.compile(r"\w[\w.@-]*", re.ASCII)
_NICKNAMES = {
    "oom": Cause.OUT_OF_MEMORY,
    "memory": Cause.OUT_OF_MEMORY,
    "canceled": State.CANCELLED,
}


@dataclass(frozen=True, slots=True)
class Filter:
    """A parsed filter. A job must match every term; `a,b` means either, and `!` negates."""

    text: str = ""
    _tests: tuple[_Test, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Filter:
        """Parse a filter that may be half typed. Empty terms and unknown keys are no error."""
        return cls(text, tuple(test for term in _terms(text) if (test := _parse_term(term))))

    @classmethod
    def parse_strictly(cls, text: str, clusters: Collection[str]) -> Filter:
        """Parse a command's filter. Unlike `parse`, refuse unknown keys and empty values."""
        for term in _terms(text):
            _check_term(term, [name.lower() for name in clusters])
        return cls.parse(text)

    def __bool__(self) -> bool:
        return bool(self._tests)

    @property
    def users(self) -> tuple[str, ...]:
        """The names in its `user:` terms, leaving out negated terms and invalid user names."""
        terms = (term.replace('"', "").partition(":") for term in _TERM.findall(self.text))
        names = (n for key, _, value in terms if key.lower() == "user" for n in value.split(","))
        return tuple(name for name in names if _USER.fullmatch(name))

    def matches(self, job: Job) -> bool:
        return all(test(job) for test in self._tests)

    def apply(self, jobs: Iterable[Job]) -> list[Job]:
        for test in self._tests:
            jobs = filter(test, jobs)
        return list(jobs)


def parse_cause(word: str) -> Cause:
    return Cause(_choices(word.strip().lower(), Cause, "cause")[0])


def _terms(text: str) -> list[str]:
    return [term.replace('"', "") for term in _TERM.findall(text.lower())]


def _check_term(term: str, clusters: Collection[str]) -> None:
    word = term.lstrip("!")
    key, colon, value = word.partition(":")
    if colon and key not in KEYS and key not in clusters:
        raise UsageError(
            f"{key[:40]!r} in the filter is neither a key nor a cluster. "
            f"{nearest_or_all(key, [*KEYS, *clusters])} "
            f"To look for this text in a name, write name:{word[:40]}."
        )
    if not all(part.strip() for part in (value.split(",") if colon else [word])):
        raise UsageError(
            f"The filter's term {term[:40]!r} has an empty value, perhaps from a variable that is "
            "not set. Give it a value, or leave the term out."
        )


def _parse_term(term: str) -> _Test | None:
    """Return the test for one term, or None if it is incomplete, such as `state:`."""
    if term.startswith("!"):
        word = term.lstrip("!")
        test, is_negated = _parse_term(word), (len(term) - len(word)) % 2
        return (lambda job: not test(job)) if test and is_negated else test
    key, colon, value = term.partition(":")
    if not colon or key not in KEYS:
        return _word_test(term) if term else None
    if key == "node" and "]" in value:  # A list such as `gpu[07-09]`, as `show` prints it.
        listed = set(node_names(value))
        return lambda job: not listed.isdisjoint(map(str.lower, _names_of_nodes(job)))
    words = [word for word in value.split(",") if word]
    if not words:
        return None
    if key in ("state", "cause"):
        kind = State if key == "state" else Cause
        wanted = {choice for word in words for choice in _choices(word, kind, key)}
        return lambda job: getattr(job, key) in wanted
    # A name or label matches in part. The others must match whole: `hpc` is not `hpc2`.
    patterns = (
        f"*{word}*" if key in ("name", "label") and "*" not in word else word for word in words
    )
    match = re.compile("|".join(translate(p.replace("[", "[[]")) for p in patterns), re.I).match
    if key == "gpu":
        return lambda job: job.gpus and any(map(match, _names_of_gpus(job)))
    if key == "node":
        return lambda job: any(map(match, _names_of_nodes(job)))
    return lambda job: match(getattr(job, key) or "")


def _names_of_gpus(job: Job) -> list[str]:
    """Return the words by which `gpu:` finds a job: its GPU count, models and their parts.

    So `a100` finds `nvidia_a100-sxm4`, but `a10` does not.
    """
    model = job.gpu_model or ""
    return [str(job.gpus), *model.split("+"), *re.split("[ _+-]", model)]


def _names_of_nodes(job: Job) -> list[str]:
    """Return the names by which `node:` finds a job: its nodes', with and without their domain."""
    names = node_names(job.nodes or "")
    return [*names, *(name.partition(".")[0] for name in names)]


def _choices(word: str, kind: type[StrEnum], key: str) -> list[StrEnum]:
    """Return the members of `kind` that start with `word`, or the one that it is a nickname for."""
    found = [choice for choice in kind if choice.startswith(word.replace("-", "_"))]
    if isinstance(nicknamed := _NICKNAMES.get(word), kind):
        found = [nicknamed]
    if not found or not word:
        raise UsageError(f"{word!r} is not a {key}. Choose from: {', '.join(kind)}.")
    return found


def _word_test(word: str) -> _Test:
    """Return the test for a term with no key: text to find, or a job's id or ref."""

    def contains(job: Job) -> bool:
        return (
            word in job.name.lower()
            or word in job.id
            or (job.label is not None and word in job.label.lower())
            or word == job.series
            or (job.owner is not None and word in job.owner)
            or word == job.state
            or (job.group is not None and word in job.group.lower())
        )

    if not re.search(r"[:_.]", word):
        return contains
    task = _TASK.fullmatch(word)

    def names(job: Job) -> bool:
        if ":" in word and not word.startswith(f"{job.cluster.lower()}:"):
            return contains(job)
        wanted = word.partition(":")[2] if ":" in word else word
        if task and task[1] in (job.batch, job.group):
            index = int(task[2])
            return wanted in (job.id, job.origin) or any(index in span for span in job.spans)
        if ":" in word:
            group = (job.group or "").lower()
            return wanted in ("", job.id, job.batch, job.origin, group, job.series)
        return contains(job)

    return names
