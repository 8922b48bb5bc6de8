"""Labels a job by the arguments or folder in which it differs from similar jobs, its siblings."""

from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

from jobdash.model.job import LONGEST_LABEL, Invocation
from jobdash.model.text import is_secret_name

Shared = frozenset[str | int]
"""The arguments common to a group of jobs. If each job has equally many, their positions."""

_MOST_CHARACTERS = 2000


def terms_of(invocation: Invocation) -> tuple[str, ...]:
    """Split a job's variables and arguments into terms, such as `SEED=1` or `--lr 0.1`.

    Terms that hold a secret are dropped.
    """
    terms = list(invocation.variables)
    open_option = False
    for word in invocation.arguments[:_MOST_CHARACTERS].split():
        is_option = word.lstrip("-")[:1].isalpha() and word[0] == "-"
        if open_option and not is_option:
            terms[-1] += f" {word}"
        else:
            terms.append(word)
        open_option = is_option and "=" not in word
    return tuple(term for term in terms if not _is_secret(term))


def _is_secret(term: str) -> bool:
    name = term.partition("=")[0].partition(" ")[0]
    return name != term and is_secret_name(name)


def shared_terms(siblings: Iterable[tuple[str, ...]]) -> Shared:
    """Return the arguments common to these jobs. Empty if fewer than two jobs have arguments."""
    known = list(filter(None, siblings))
    if len(known) < 2:
        return frozenset()
    if len(set(map(len, known))) > 1:
        return frozenset(known[0]).intersection(*known[1:])
    # By position, so that `job.sh 5 5` keeps the 5 that tells it from `job.sh 5 6`.
    return frozenset(at for at, term in enumerate(known[0]) if all(e[at] == term for e in known))


def label_from(terms: Iterable[str], shared: Shared) -> str | None:
    """Return a job's label: its arguments, without those that similar jobs share."""
    own = [term for at, term in enumerate(terms) if at not in shared and term not in shared]
    if shared and "".join(own).count("'") % 2:  # The other quote went with a shared term.
        own = [term.strip("'") for term in own]
    return " ".join(own)[:LONGEST_LABEL] or None


def own_parts(paths: Collection[tuple[str, ...]], separator: str) -> dict[tuple[str, ...], str]:
    """Return each of these distinct paths as text, without the start and end that all share."""
    start = _shared_length(paths)
    end = -_shared_length(path[start:][::-1] for path in paths) or None
    return {path: separator.join(path[start:end]) for path in paths}


def _shared_length(paths: Iterable[Sequence[str]]) -> int:
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))
