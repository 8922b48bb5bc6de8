"""The table's columns: what each shows for a row, and how they share the screen's width."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from jobdash.features.logs.layout import format_metric, format_roughly, sparkline
from jobdash.features.logs.progress import Progress
from jobdash.features.logs.ranking import BestFinal
from jobdash.features.why.findings import VAGUE_CAUSES, Bucket, Finding, failures
from jobdash.model.job import Cause, Job, State
from jobdash.model.live import UseSummary
from jobdash.model.names import name_beside
from jobdash.model.text import one_line
from jobdash.model.units import format_duration, format_size
from jobdash.model.words import CAUSES, NEVER_RAN
from jobdash.present.labels import (
    COLOURS,
    GLYPHS,
    clock,
    gpu_label,
    limit_label,
    note_with_start,
    requeue_mark,
    state_label,
)
from jobdash.tui.table.rows import Group, Row, TopRows, goes_by_run, lead_of
from jobdash.tui.widgets.line_widget import Line, fit, joined, length, piece, pieces, shorten

STDERR_MARK, SILENT_MARK = "!", "z"
GUTTER = 3
_ROOMY_SCREEN_WIDTH = 120
_SHORT_NAME = 8
_SHRINK_ORDER = (
    *(("name", 20), ("job", 18), ("name", 16), ("progress", 20)),
    *(("name", 11), ("job", 14), ("progress", 9)),
)
"""The columns that shrink in turn on a narrow screen, each with the width it may shrink to."""
_BUSY_PERCENT = 30
_LONG_SILENCE_SECONDS = 600
_ROOM_FOR_AN_ERROR = 40
_ERROR_PREFIX = re.compile(r"(?:\[\S+\]|\S+(?<!Error)(?<!Exception):) (?=\S+ \S)")
TASK_GLYPHS = {**GLYPHS, State.COMPLETED: "■", State.PENDING: "·"}
"""The character for each state in a group's bar and in the task map."""
_BAR_ORDER = (
    *(State.COMPLETED, State.CANCELLED, State.UNKNOWN, State.FAILED),
    *(State.RUNNING, State.SUSPENDED, State.HELD, State.PENDING),
)


class GroupNote(NamedTuple):
    """What a group's logs show: its errors by kind, and the best result of a finished task."""

    buckets: tuple[Bucket, ...] = ()
    best: BestFinal | None = None


LogNote = Progress | Finding | GroupNote
"""What the logs show: a job's progress or final metric, its error, or a group's summary."""


@dataclass(frozen=True, slots=True)
class CellContext:
    """What a cell needs besides its row."""

    now: float
    """The time on the cluster's clock."""
    prefix: str = ""
    from_log: LogNote | None = None
    count_width: int = 0
    """The width of the widest count of tasks, such as `712/1000 ✗3`."""
    use: UseSummary | None = None
    name: str = ""
    """The row's name, shortened so that it differs from the other names on screen."""
    wait: str | None = None
    """What the row waits for, like `after solve`."""


def _job(row: Row, context: CellContext, width: int) -> Line:
    if isinstance(row, Group) and row.stage:
        return [piece("  " + "╌" * (width - 2), "dim")]
    id = one_line(row.shown_id)
    if row.spans and len(context.prefix + id) > width:
        id = "…" + id.removeprefix(row.batch)
    name = piece(id, "bold" if isinstance(row, Group) else "")
    room = width - name.cell_length
    if len(context.prefix) <= room:
        return [piece(context.prefix, "dim"), name]
    return [piece(context.prefix[: room - 2] + "…:" if room > 3 else "", "dim"), name]


def _name(row: Row, context: CellContext, width: int) -> Line:
    is_stage = isinstance(row, Group) and row.stage
    return [piece(one_line(context.name[: width + 100]), "bold" if is_stage else "")]


def _run_name(row: Row, context: CellContext, width: int) -> Line:
    """Draw a run's name once, across the columns of the id and the name."""
    id = row.shown_id
    if len(context.prefix + id) > width and row.title == id:
        id = context.name
    return [
        piece(context.prefix, "dim"),
        piece(one_line(id), "bold" if isinstance(row, Group) else ""),
        *([piece(f"  {one_line(rest)}")] if (rest := name_beside(row.shown_id, row.title)) else []),
    ]


def _name_follows_id(columns: Iterable[str]) -> bool:
    return ("job", "name") in pairwise(columns)


def _state(row: Row, context: CellContext, width: int) -> Line:
    if isinstance(row, Job):
        many = [piece(f" ×{row.count:,}", "dim")] if row.count > 1 else []
        return pieces(state_label(row)) + many
    counts = _group_counts(row.whole)
    return [*bar(row.whole.counts, max(3, width - context.count_width - 1)), piece(" "), *counts]


def _group_counts(group: Group) -> Line:
    line = [piece(f"{group.counts[State.COMPLETED]}/{group.count}")]
    if group.broken:
        broken = sum(job.count for job in group.broken) or ""
        line.append(piece(f" {GLYPHS[State.FAILED]}{broken}", "bold red"))
    return line


def bar(counts: Counter[State], width: int) -> Line:
    """Draw a bar of task states. Each gets at least one cell, so one failure in 1,000 shows."""
    total = counts.total()
    cells = {state: max(1, round(width * n / total)) for state, n in counts.items() if n}
    if not cells:
        return [piece(TASK_GLYPHS[State.PENDING] * width, "dim")]
    while excess := sum(cells.values()) - width:
        cells[max(cells, key=cells.__getitem__)] -= 1 if excess > 0 else -1
    shown = filter(cells.get, _BAR_ORDER)
    return [piece(TASK_GLYPHS[state] * cells[state], COLOURS[state]) for state in shown]


def _time(row: Row, context: CellContext, width: int) -> Line:
    elapsed = row.total_elapsed(context.now)
    limit = row.total_time_limit if isinstance(row, Job) and row.active else None
    if elapsed is None:
        return [piece(f"–/{format_duration(limit)}", "dim")] if limit else []
    if not limit:
        return [piece(clock(elapsed), "" if row.active else "dim")]
    used = piece(clock(elapsed), "yellow" if elapsed > 0.9 * limit else "")
    both = [used, piece(f"/{format_duration(limit)}", "dim")]
    return both if length(both) <= width else [used]


def gpu_cell(job: Job, use: UseSummary | None) -> Line:
    """Show the number and model of the job's GPUs and, if it is known, how busy they are."""
    if not (job.gpus and use):
        return [piece(gpu_label(job.gpus, job.gpu_model), "dim")]
    given = piece(f"{gpu_label(job.gpus, job.gpu_model)} ", "dim")
    if use.idle_gpus:
        some = piece(f"{use.idle_gpus}/{use.gpus} ", "bold yellow")
        idle = piece(f"idle {format_roughly(use.idle_seconds)}", "bold yellow")
        return [given if use.idle_gpus == use.gpus else some, idle]
    if (load := use.gpu_utilization) is None:
        return [given, piece("?", "dim")]
    return [given, piece(f"{load}%", "green" if load >= _BUSY_PERCENT else "yellow")]


def _gpus(row: Row, context: CellContext, width: int) -> Line:
    return gpu_cell(lead_of(row), context.use)


def _memory(job: Job) -> str:
    return format_size(job.memory_bytes) if job.memory_bytes else ""


def _progress(row: Row, context: CellContext, width: int) -> Line:
    flag = []
    if context.use and context.use.near_limit:
        flag = [piece(f"memory {context.use.memory_share:.0%} ", "bold red")]
    if isinstance(row, Group):
        return flag + _group_note(row, context, width - length(flag))
    return flag + _job_note(row, context, width - length(flag))


def _job_note(row: Job, context: CellContext, width: int) -> Line:
    """Show the progress or the error from the job's log, or else the scheduler's note."""
    found = context.from_log
    if isinstance(found, Progress) and row.state is State.RUNNING:
        return _running_note(found, width) or _note(row, context)
    if isinstance(found, Progress) and row.state is State.COMPLETED and found.metric:
        return joined((_final_metric(found.metric, found, width), _note(row, context)), " · ")
    if isinstance(found, Finding) and found.job.attempt == row.attempt:
        if found.own_error and row.broken:
            return [piece(_trim_error(found.own_error.line, width), "red")]
        if found.error and row.state is State.COMPLETED:
            return [piece(f"{STDERR_MARK} {one_line(found.error.line[:300])}", "yellow")]
        if row.broken and found.cause and found.cause not in (*VAGUE_CAUSES, Cause.TRANSFER):
            return [piece(CAUSES[found.cause], "red")]
    return _note(row, context)


def _final_metric(name: str, progress: Progress, width: int) -> Line:
    """Draw a finished job's last value of its main metric."""
    style = "bold red" if progress.not_finite else ""
    return _metric(one_line(name), progress.values[-1], width, style)


def _metric(name: str, value: float, width: int, style: str = "") -> Line:
    """Draw a name and a value. If they do not fit, the name is cut, as a cut number misleads."""
    number = piece(f" {format_metric(value)}", style)
    return [*shorten([piece(name, style or "dim")], width - number.cell_length), number]


def _trim_error(error: str, width: int) -> str:
    """Shorten an error line by dropping leading parts, such as a program name or a file path."""
    text, mark = one_line(error[:300]), ""
    while width < min(len(text), _ROOM_FOR_AN_ERROR) and (prefix := _ERROR_PREFIX.match(text)):
        text, mark = text[prefix.end() :], "…"
    return mark + text


def _note(job: Job, context: CellContext) -> Line:
    text = context.wait or note_with_start(job, context.now)
    return [piece(text[:300], "red" if job.broken else "dim")] if text else []


def _running_note(progress: Progress, width: int) -> Line:
    """Draw a running job's note: warning symbols, percent done, ETA, a metric, then log text."""
    if progress.hung:
        return [piece(f"no answer from {one_line(progress.hung)}", "yellow")]
    marks = [piece(f"{STDERR_MARK} ", "bold yellow")] if progress.has_stderr else []
    if (silence := progress.silent_seconds or 0) >= _LONG_SILENCE_SECONDS:
        marks.append(piece(f"{SILENT_MARK} {format_duration(silence // 60 * 60)} ", "yellow"))
    figures: Line = []
    if progress.fraction is not None:
        figures.append(piece(f"{int(progress.fraction * 100)}%", "bold cyan"))
    if progress.eta_seconds is not None:
        eta = f"{' ETA' if width > 30 else ''} {format_roughly(progress.eta_seconds)}"
        late = " > limit" if progress.past_limit else ""
        figures.append(piece(eta + late, "bold yellow" if late else "cyan"))
    if progress.metric:
        main = f"{one_line(progress.metric)} {format_metric(progress.values[-1])}"
        shape = sparkline(progress.values, 8 if width > 60 else 4)
        if progress.not_finite:
            marks.append(piece(f"{main} ", "bold red"))
        elif shape and length(marks + figures) + len(main + shape) + 2 <= width:
            figures = joined((figures, [piece(main)], [piece(shape, "cyan")]), " ")
    messages = ((progress.primary, ""), (progress.secondary, "dim"))
    words = joined(([piece(one_line(text).strip(), ink)] for text, ink in messages if text), " · ")
    return marks + joined((figures, shorten(words, width - length(marks + figures) - 1)), " ")


def _group_note(group: Group, context: CellContext, width: int) -> Line:
    """Show a group's causes of failure, its ETA, and how many tasks are in other states."""
    causes: Counter[str] = Counter()
    buckets, best = context.from_log if isinstance(context.from_log, GroupNote) else GroupNote()
    failed = failures(group.broken)
    if sum(len(each.findings) for each in buckets) == len(failed):
        for bucket in buckets:
            causes[_trim_error(bucket.label, width - 2)] += bucket.count or 1
    else:
        for job in failed:
            causes[CAUSES[job.cause] if job.cause else "failed"] += job.count or 1
    trouble = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
    if trouble and group.stages:
        stages = ", ".join(one_line(stage.name) for stage in group.stages if stage.broken)
        trouble = f"{causes.total():,} failed: {stages}"
    parts = [[piece(trouble, "red")] if trouble else []]
    if group.whole is not group:
        parts.append([piece(f"{group.count:,} match", "cyan")])
    elif (remaining := group.remaining_seconds(context.now)) is not None:
        parts.append([piece(f"ETA {format_roughly(remaining)}", "cyan")])
    if best and group.whole is group:
        forms = (
            _metric(name, best.value, width) for name in (f"best {one_line(best.name)}", "best")
        )
        parts.append(next((f for f in forms if length(joined([*parts, f], " · ")) < width), []))
    # The reason comes first where it names another row, as a narrow screen cuts the end off.
    is_waiting = group.state in (State.PENDING, State.HELD) and not group.broken
    if is_waiting and context.wait:
        parts.append(_note(group.lead, context))
    for state in State:
        skipped = state is State.FAILED or (state is State.COMPLETED and group.active)
        if (count := group.counts[state]) and not skipped:
            word = NEVER_RAN if state is State.CANCELLED and group.only_never_ran else state
            parts.append([piece(f"{count:,} {word}", "dim")])
    if limit := limit_label(group.whole.max_running):
        parts.append([piece(limit, "dim")])
    if is_waiting and not context.wait:
        parts.append(_note(group.lead, context))
    return joined(parts, " · ")


def _submitted(row: Row, context: CellContext, width: int) -> Line:
    if row.submitted is None:
        return []
    today = time.localtime(context.now)[:3] == (then := time.localtime(row.submitted))[:3]
    return [piece(time.strftime("%H:%M" if today else "%b %d", then), "dim")]


def _nodes(row: Row, context: CellContext, width: int) -> Line:
    return [piece(one_line(row.nodes or ""), "dim")] if isinstance(row, Job) else []


Cell = Callable[[Row, CellContext, int], Line]


def _plain(value: Callable[[Job], object]) -> Cell:
    """Make a cell that shows one value of a job. For a group, it uses `Group.lead`."""
    return lambda row, *_: [piece(one_line(str(value(lead_of(row)) or "")), "dim")]


class _Column(NamedTuple):
    """How a column is drawn. Where `width` is 0, `lay_out` works it out from the jobs."""

    cell: Cell
    width: int = 0
    right_aligned: bool = False
    min_screen_width: int = 0
    """On a narrower screen, the column appears only if the user chooses it."""


_COLUMNS = {
    "job": _Column(_job),
    "name": _Column(_name),
    "user": _Column(_plain(lambda job: job.user), 10),
    "state": _Column(_state),
    "time": _Column(_time, right_aligned=True),
    "partition": _Column(_plain(lambda job: job.partition), 10, min_screen_width=140),
    "qos": _Column(_plain(lambda job: job.qos), 9, min_screen_width=140),
    "cpus": _Column(_plain(lambda job: job.cpus), right_aligned=True, min_screen_width=140),
    "gpus": _Column(_gpus, right_aligned=True),
    "memory": _Column(_plain(_memory), 7, right_aligned=True, min_screen_width=140),
    "nodes": _Column(_nodes, 12, min_screen_width=170),
    "submitted": _Column(_submitted, min_screen_width=170),
    "progress": _Column(_progress),
}


@dataclass(frozen=True, slots=True)
class ColumnLayout:
    """The columns on screen and their widths."""

    columns: Mapping[str, int]
    gap: str
    prefixes: Mapping[str, str]
    """The text before a job's id, such as `hpc:`, by cluster."""
    count_width: int

    def line(self, row: Row, context: CellContext) -> Line:
        cells = []
        spans_both = goes_by_run(row) and _name_follows_id(self.columns)
        for name, width in self.columns.items():
            column = _COLUMNS[name]
            if spans_both and name == "name":
                continue
            if spans_both and name == "job":
                column, width = _Column(_run_name), width + len(self.gap) + self.columns["name"]
            cells.append(fit(column.cell(row, context, width), width, right=column.right_aligned))
        return joined(cells, self.gap)

    def titles(self, sort: str | None, reverse: bool) -> Line:
        titles = []
        for name, width in self.columns.items():
            title = name.upper()
            if name == sort:
                title += "↑" if reverse else "↓"
            titles.append(
                title.rjust(width) if _COLUMNS[name].right_aligned else title.ljust(width)
            )
        return [piece(" " * GUTTER + self.gap.join(titles).rstrip(), "bold dim")]

    def column_at(self, x: int) -> str | None:
        edge = GUTTER
        for name, width in self.columns.items():
            edge += width + len(self.gap)
            if x < edge:
                return name
        return None


@lru_cache(maxsize=1)  # Called on every keystroke, and it visits every group.
def lay_out(
    top_rows: TopRows, chosen: tuple[str, ...], width: int, gpu_width: int = 0
) -> ColumnLayout:
    """Share the width among the chosen columns, or by default among as many as suit the screen.

    The widths suit all jobs, hidden ones too, so that columns stay put while a filter is typed.
    """
    clusters = top_rows.clusters.values()
    groups = [group for cluster in clusters for group in cluster.groups.values()]
    roomy = width >= _ROOMY_SCREEN_WIDTH
    gpu_width = max([gpu_width, *(cluster.gpu_width for cluster in clusters)])
    informative = {
        "gpus": gpu_width > 0,
        "user": any(len(cluster.users) > 1 for cluster in clusters),
        "qos": any(len(cluster.qos) > 1 for cluster in clusters),
    }
    names = chosen or [
        name
        for name, column in _COLUMNS.items()
        if width >= column.min_screen_width and informative.get(name, True)
    ]
    requeues = requeue_mark(max((cluster.most_requeues for cluster in clusters), default=0))
    count_width = max((length(_group_counts(group)) for group in groups), default=0)
    most_tasks = max((len(f" ×{group.count:,}") for group in groups), default=0)
    least_state = max(11 + len(requeues), 9 + most_tasks, count_width + 7)
    wanted = {
        "name": min(max((cluster.name_width for cluster in clusters), default=0), 40),
        "state": max(least_state, count_width + 13 if groups and roomy else 0),
        "gpus": gpu_width,
        "time": 12 if roomy else 10,
        "progress": max(width * 2 // 7, 40 if roomy else 0),
    }
    columns = {name: max(wanted.get(name, _COLUMNS[name].width), len(name) + 1) for name in names}
    gap = "  " if width >= 100 else " "

    def spare() -> int:
        return width - GUTTER - sum(columns.values()) - len(gap) * (len(columns) - 1)

    # Cluster names are shortened if they do not fit. With one cluster, an id alone is a ref.
    full = {name: f"{name}:" for name in top_rows.clusters}
    short = {name: f"{it}:" if len(full) > 1 else "" for name, it in short_names(full).items()}
    id_widths = {
        name: max(rows.id_width, 0 if _name_follows_id(columns) else rows.run_name_width)
        for name, rows in top_rows.clusters.items()
    }
    for prefixes in (full, short):
        if "job" in columns:
            ids = (
                max(max(len(prefixes[name]), 2) + id_widths[name], 2 + rows.range_width)
                for name, rows in top_rows.clusters.items()
            )
            columns["job"] = min(max(ids, default=4), 48)
        if spare() + max(0, columns.get("name", 0) - 20) >= 0:
            break
    for name, least in (("state", least_state), *_SHRINK_ORDER):
        if name in columns and spare() < 0:
            columns[name] = min(columns[name], max(least, columns[name] + spare()))
    if "progress" in columns:
        columns["progress"] += max(0, spare())
    return ColumnLayout(columns, gap, prefixes, count_width)


def short_names(names: Collection[str]) -> dict[str, str]:
    """Shorten cluster names to their start, last word or both, whichever first keeps all unique."""

    def start(name: str) -> str:
        return name[: _SHORT_NAME - 1].rstrip("-_.@") + "…"

    def last_word(name: str) -> str:
        return re.split(r"[-_.@]", name)[-1][-_SHORT_NAME:]

    for shorten_name in (start, last_word, lambda name: f"{name[:3]}…{last_word(name)}"):
        short = {name: name if len(name) <= _SHORT_NAME else shorten_name(name) for name in names}
        if len(set(short.values())) == len(names):
            return short
    return {name: name for name in names}
