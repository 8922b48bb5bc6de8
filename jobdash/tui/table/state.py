"""Sorting, filtering and unfolding the table's rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

from jobdash.model.chains import in_chain_order
from jobdash.model.filter import Filter
from jobdash.model.grouping import group_by
from jobdash.model.job import Job, State
from jobdash.tui.table.rows import Group, Row, RowKey, TopRows, key_of, lead_of, task_number

_STATE_WORDS = frozenset(map(str, State))
_FAILURES_OF_A_FOLDED_STAGE = 5
_URGENCY = {
    **dict.fromkeys((State.RUNNING, State.SUSPENDED), 1),
    State.FAILED: 2,
    State.PENDING: 3,
    State.HELD: 4,
    **dict.fromkeys((State.UNKNOWN, State.COMPLETED, State.CANCELLED), 5),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class TableState:
    """The user's choice of filters, order and unfolded groups."""

    filter_text: str = ""
    only_failed: bool = False
    only_new: bool = False
    hide_finished: bool = False
    restarted: frozenset[RowKey] = frozenset()
    """Jobs just restarted. They stay in view, to be watched, even if they fail the filters."""
    dismissed: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The ids of failed jobs that the user has dismissed, by cluster. `only_failed` hides them."""
    new: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The ids of ended jobs that the user has not seen yet, by cluster. `only_new` shows these."""
    sort: str = "state"
    reverse: bool = False
    unfolded: frozenset[RowKey] = frozenset()
    fold_series: bool = True

    @property
    def narrowed(self) -> bool:
        return bool(self.filter_text or self.only_failed or self.only_new or self.hide_finished)


_switches = attrgetter("only_failed", "only_new", "hide_finished", "restarted", "dismissed", "new")
"""The fields of a TableState that narrow the rows before the typed filter does."""


@dataclass(frozen=True, slots=True)
class Shown:
    """The rows that the table shows, and the intermediate results that `arrange` can reuse."""

    top_rows: TopRows
    view: TableState
    ordered: Sequence[Row] = ()
    """All top-level rows, sorted."""
    matches: Sequence[Row] = ()
    """The top-level rows that pass the filters. A group holds only its matching jobs."""
    rows: Sequence[Row] = ()
    """The table's rows: the matches, and the tasks of unfolded groups."""
    opened: frozenset[RowKey] = frozenset()
    """The keys of the groups and stages that are shown unfolded."""
    by_filter: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """`matches` for each prefix of the filter text, cached to speed up typing by a fifth."""


def arrange(top_rows: TopRows, view: TableState, before: Shown, now: float) -> Shown:
    """Sort, filter and unfold the rows. Steps with unchanged inputs are reused from `before`."""
    ordered, by_filter, was = before.ordered, before.by_filter, before.view
    if top_rows is not before.top_rows or (view.sort, view.reverse) != (was.sort, was.reverse):
        ordered = _sorted(top_rows.rows, view, now)
        if view.sort == "state" and not view.reverse:
            ordered = _in_chains(ordered, top_rows)
    if ordered is not before.ordered or _switches(view) != _switches(was) or not by_filter:
        by_filter = {"": _apply_switches(ordered, view)}
    text = view.filter_text
    by_filter = {prefix: rows for prefix, rows in by_filter.items() if text.startswith(prefix)}
    if text not in by_filter:
        longest = max((prefix for prefix in by_filter if _only_narrows(prefix, text)), key=len)
        by_filter[text] = _narrow(by_filter[longest], Filter.parse(text).apply, view.restarted)
    matches = by_filter[text]
    if not view.unfolded:
        return Shown(top_rows, view, ordered, matches, matches, frozenset(), by_filter)
    rows: list[Row] = []
    opened = set()

    def add(some: Iterable[Row]) -> None:
        for row in some:
            rows.append(row)
            if isinstance(row, Group) and key_of(row) in view.unfolded:
                opened.add(key_of(row))
                # A filtered group shows its matches directly, without stages.
                if row.whole is row and row.stages:
                    add(row.stages)
                else:
                    rows.extend(_tasks(row, view, now))
            elif isinstance(row, Group) and row.stage:
                rows.extend(row.broken[:_FAILURES_OF_A_FOLDED_STAGE])

    add(matches)
    return Shown(top_rows, view, ordered, matches, rows, frozenset(opened), by_filter)


def _only_narrows(prefix: str, text: str) -> bool:
    """Return whether every job that matches the filter `text` is sure to match its `prefix` too."""
    if not prefix or ('"' not in prefix and text[len(prefix)] == " "):
        return True
    word = text[prefix.rfind(" ") + 1 :].partition(" ")[0].lower()
    return '"' not in prefix and word.replace("-", "").isalnum() and word not in _STATE_WORDS


def _urgency(row: Row) -> int:
    """Return the default sort key: active rows with failures first, then running, then failed."""
    if (isinstance(row, Group) or row.state is State.HELD) and row.broken:
        return 0 if row.active else _URGENCY[State.FAILED]
    return _URGENCY[row.state]


def _sorted(rows: Sequence[Row], view: TableState, now: float) -> list[Row]:
    """Sort by the view's column: text from A to Z, and amounts from the largest."""
    keys: dict[str, Callable[[Row], Any]] = {
        "state": _urgency,
        "job": lambda row: f"{row.cluster} {row.batch:>12}",
        "name": lambda row: row.title.casefold(),
        "user": lambda row: lead_of(row).user,
        "time": lambda row: -(row.total_elapsed(now) or 0),
        "partition": lambda row: lead_of(row).partition or "~",
        "qos": lambda row: lead_of(row).qos or "~",
        "cpus": lambda row: -(lead_of(row).cpus or 0),
        "gpus": lambda row: -(lead_of(row).gpus or 0),
        "memory": lambda row: -(lead_of(row).memory_bytes or 0),
        "nodes": lambda row: lead_of(row).nodes or "~",
        "submitted": lambda row: -(row.submitted or 0),
        "progress": lambda row: lead_of(row).cause or lead_of(row).summary or "~",
    }
    ordered = sorted(rows, key=keys[view.sort])
    return ordered[::-1] if view.reverse else ordered


def _in_chains(rows: Sequence[Row], top_rows: TopRows) -> Sequence[Row]:
    """Move each row that waits to just below the rows that it waits for."""
    awaits = {key: some for each in top_rows.clusters.values() for key, some in each.awaits.items()}
    if not awaits:
        return rows
    by_key = group_by(rows, key_of)
    # The table has the newest first, but rows behind the same row read best oldest first.
    keys = [key for key in by_key if key not in awaits]
    keys += (key for key in reversed(by_key) if key in awaits)
    return [row for key in in_chain_order(keys, awaits) for row in by_key[key]]


def _apply_switches(rows: Sequence[Row], view: TableState) -> Sequence[Row]:
    """Apply `hide_finished`, `only_failed` and `only_new`."""

    def failed(jobs: Iterable[Job]) -> list[Job]:
        return [j for j in jobs if j.broken and j.id not in view.dismissed.get(j.cluster, ())]

    def new(jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if job.id in view.new.get(job.cluster, ())]

    if view.hide_finished:
        rows = [row for row in rows if row.active]
    if view.only_failed:
        rows = _narrow(rows, failed, view.restarted)
    return _narrow(rows, new, view.restarted) if view.only_new else rows


def _narrow(
    rows: Sequence[Row], pick: Callable[[Iterable[Job]], list[Job]], always: frozenset[RowKey]
) -> list[Row]:
    """Keep the jobs that `pick` returns or that `always` names, inside groups too."""

    def keep(jobs: Iterable[Job]) -> list[Job]:
        if not always:
            return pick(jobs)
        jobs = list(jobs)
        picked = set(map(id, pick(jobs)))
        return [job for job in jobs if id(job) in picked or key_of(job) in always]

    kept: list[Row] = []
    for kind, alike in groupby(rows, type):  # Picking row by row takes four times as long.
        if kind is Job:
            kept += keep(cast(Iterable[Job], alike))
            continue
        for group in cast(Iterable[Group], alike):
            jobs = keep(group.jobs)
            if len(jobs) == len(group.jobs):
                kept.append(group)
            elif len(jobs) == 1:
                kept += jobs
            elif jobs:
                kept.append(Group(jobs, group.whole))
    return kept


def _tasks(group: Group, view: TableState, now: float) -> list[Row]:
    """Return the rows below an unfolded group. In the default order, failures come first."""
    tasks = sorted(group.jobs, key=task_number)
    if view.hide_finished:
        tasks = [job for job in tasks if job.active or job.broken]
    if view.sort != "state" or view.reverse:
        return _sorted(tasks, view, now)
    return sorted(tasks, key=lambda job: 0 if job.broken else _URGENCY[job.state])
