"""Display names: one name for several related jobs, and shortened names that stay distinct."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from jobdash.model.grouping import group_by
from jobdash.model.job import Job

_LAST_WORD = re.compile(r"[^\s_/.,-]*$")
_FIRST_WORD = re.compile(r"^[^\s_/.,-]*")
_SHORTEST_HEAD = 4
# A word of a label, and the name before it if it is a setting such as `lr=0.1` or `--lr 0.1`.
_TERM = re.compile(r"(?:-*(\w[\w.-]*)=|--?([^\W\d][\w.-]*) (?!--))?(\S+)")


def name_of_all(jobs: Sequence[Job]) -> str:
    """Return one name for these jobs, like `snakemake rnaseq`, or `seed…` for `seed1`, `seed2`."""
    first = jobs[0]
    if len(jobs) == 1:
        return first.title
    if first.stage:
        return f"{first.owner} {_project(first)}".rstrip()
    if not first.series:
        return (manager_of(jobs) or first).name
    names = [job.name for job in jobs]
    start = posixpath.commonprefix(names)
    if len(start) == len(max(names, key=len)):
        return start
    return f"{start}…" if len(start) > 2 else f"{first.name}, …"


def manager_of(jobs: Iterable[Job]) -> Job | None:
    """Return the job that only manages the others, such as DAGMan. Of several, the outermost."""
    return min((job for job in jobs if not job.count), key=lambda j: len(j.origin), default=None)


def name_beside(id: str, title: str) -> str:
    """Return the title without a first word that only repeats the id, as a run's name does."""
    return f"{title} ".removeprefix(f"{id} ").rstrip()


def _project(job: Job) -> str:
    """Return the name of the folder from which the job's workflow manager was launched."""
    folder = re.split(
        r"/work/[0-9a-f]{2}/|/[0-9a-f]{2}/[0-9a-f]{30}|/[0-9a-f-]{36}/call-", job.workdir or ""
    )[0]
    return posixpath.basename(folder)


def shortened_apart(names: Iterable[str], width: int) -> dict[str, str]:
    """Map each name to a form that stays distinct if it is cut at `width`, like `expe…07`."""
    short = {name: name for name in names}
    for keys, sweep in group_by(short, _setting_names).items():
        if any(keys) and len(sweep) > 1 and max(map(len, sweep)) > width:
            short |= _abbreviated(sweep, keys, width)
    too_long = {text for text in short.values() if len(text) > width}
    cut: dict[str, str] = {}
    for alike in group_by(too_long, lambda text: text[: width - 1]).values():
        if len(alike) > 1:
            cut |= _apart(alike, width)
    return {name: cut.get(text, text) for name, text in short.items()}


def _setting_names(label: str) -> tuple[str, ...]:
    """Return the name of each setting in a label, with '' for a word that has none."""
    return tuple(key or option for key, option, _ in _TERM.findall(label))


def _abbreviated(labels: list[str], keys: Sequence[str], width: int) -> dict[str, str]:
    """Shorten a sweep's labels, keeping the values whole: `lr=0.01 se=2`, or else `0.01 2`.

    The settings that all the labels share go first, and then more and more of the names.
    """
    values = {label: [value for *_, value in _TERM.findall(label)] for label in labels}
    differing = [at for at in range(len(keys)) if len({each[at] for each in values.values()}) > 1]
    short: dict[str, str] = {}
    for letters in (width, 4, 2, 1, 0):
        heads = [f"{key[:letters]}=" if key and letters else "" for key in keys]
        short = {
            label: " ".join(heads[at] + each[at] for at in differing) or label
            for label, each in values.items()
        }
        if max(map(len, short.values())) <= width:
            break
    return short


def _apart(names: list[str], width: int) -> dict[str, str]:
    """Shorten similar names to a common start, `…`, and the part in which they differ."""
    start = posixpath.commonprefix(names)
    end = posixpath.commonprefix([name[len(start) :][::-1] for name in names])[::-1]
    # Whole words are kept, if there is room for them.
    whole = _LAST_WORD.sub("", start), _FIRST_WORD.sub("", end)
    longest = max(map(len, names))
    if longest - len(whole[0]) - len(whole[1]) + _SHORTEST_HEAD < width:
        start, end = whole
    own = {name: name[len(start) : len(name) - len(end)] for name in names}
    room = width - _SHORTEST_HEAD - 1
    if room > _SHORTEST_HEAD:
        shorter = shortened_apart(own.values(), room)
        own = {name: shorter[part] for name, part in own.items()}
    head = start[: max(_SHORTEST_HEAD, width - 1 - max(map(len, own.values())))]
    return {name: f"{head}…{part}" for name, part in own.items()}


def is_ended_dag(jobs: Iterable[Job]) -> bool:
    """Tell whether the jobs include one that managed the others, and has ended."""
    manager = manager_of(jobs)
    return bool(manager and not manager.active)
