"""Chains as text: a job's chain, and what a cancel or a restart does to the jobs behind it."""

from collections.abc import Sequence

from rich.text import Text

from jobdash.cluster.chains import Fates, Link
from jobdash.model.chains import name_of_link
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, count_tasks, overall_state
from jobdash.model.names import name_beside
from jobdash.model.text import list_some, one_line, plural
from jobdash.model.words import describe_counts
from jobdash.present.columns import Cell, padded
from jobdash.present.labels import COLOURS, GLYPHS, note, state_word

_MOST_LINKS = 15
_MOST_NAMED = 10


def describe_fates(fates: Fates) -> list[str]:
    """Return a line for each fate, like `Could then never start: hpc:9 (post).`"""
    lines = []
    for fate, jobs in fates.items():
        names = list(map(_name, group_by(jobs, lambda job: job.family).values()))
        lines.append(f"{fate.value}: {list_some(names, _MOST_NAMED)}.")
    return lines


def _name(jobs: Sequence[Job]) -> str:
    """Name some jobs of one array or run, like `hpc:9 (post)` or `3 tasks of hpc:eval`."""
    first, count = jobs[0], count_tasks(jobs)
    id = first.family if count > 1 or first.run else first.id
    name = name_beside(id, name_of_link(first))
    tasks = f"{plural(count, 'task')} of " if count > 1 else ""
    return f"{tasks}{first.cluster}:{id}" + (f" ({name})" if name else "")


def chain_lines(links: Sequence[Link], family: str) -> list[Text]:
    """Return a line for each link, or for those nearest to `family`, which is marked."""
    if not links:
        return []
    at = next((at for at, link in enumerate(links) if link.jobs[0].family == family), 0)
    start = max(0, min(at - _MOST_LINKS // 2, len(links) - _MOST_LINKS))
    rows = [_row(link, family) for link in links[start : start + _MOST_LINKS]]
    # `padded` needs a cell that fits in each column.
    lines = [Text.assemble(*cells) for cells in padded([["", "", ""], *rows])][1:]
    if start:
        lines.insert(0, Text(f"  {start:,} more before", "dim"))
    if rest := len(links) - start - len(rows):
        lines.append(Text(f"  {rest:,} more after", "dim"))
    return lines


def _row(link: Link, family: str) -> list[Cell]:
    jobs, first = link.jobs, link.jobs[0]
    state, is_one = overall_state(jobs), count_tasks(jobs) == 1
    id = first.id if is_one and not first.run else first.family
    words = state_word(first) if is_one else describe_counts(jobs)
    why = link.wait or next((note(job) for job in jobs if job.cause), "")
    is_own = first.family == family
    return [
        (one_line(f"{'▸' if is_own else ' '} {first.cluster}:{id}"), "bold" if is_own else ""),
        one_line(name_beside(id, name_of_link(first))),
        (", ".join(filter(None, (f"{GLYPHS[state]} {words}", why))), COLOURS[state]),
    ]
