"""The dashboard's fetch dialog, and the progress of fetches in its status line."""

import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.errors import UsageError
from jobdash.features.fetch.plan import FetchPlan
from jobdash.features.fetch.planner import plan_fetch
from jobdash.features.notify.events import FetchStatus
from jobdash.model.text import one_line, plural
from jobdash.model.units import format_size
from jobdash.monitor.monitor import Monitor
from jobdash.tui.dialogs.plan import PlanDialog, Proposal
from jobdash.tui.table.rows import Row, select
from jobdash.tui.table.widget import JobTable
from jobdash.tui.widgets.line_widget import Line, piece
from jobdash.tui.workers import in_background, tell

_LISTED_FILES = 300
_PATTERNS = ("only", "include", "exclude")
_Plans = list[tuple[Cluster, FetchPlan]]


class FetchActions:
    """The keys that start and stop fetches."""

    def __init__(self, monitor: Monitor, table: JobTable) -> None:
        self._monitor, self._table = monitor, table
        self.status = FetchStatus()

    def status_line(self) -> Line:
        queued, progress = self.status
        what = "↓ fetching" if queued == 1 else f"↓ {queued} to fetch"
        return [piece(f"{what}  {progress or ''}".strip(), "cyan")] if queued else []

    def action_fetch(self) -> None:
        self.offer_fetch(self._table.targets())

    def offer_fetch(self, rows: Sequence[Row]) -> None:
        """Show what a fetch of these rows would bring, and start it if the user agrees."""
        if not rows:
            return

        async def propose(values: Mapping[str, str]) -> Proposal[_Plans]:
            only, include, exclude = (_patterns(values.get(name, "")) for name in _PATTERNS)
            plans = []
            for row in rows:
                cluster, selection = await select(self._monitor, row)
                to = Path(values["to"]) if "to" in values else None
                if to and len(rows) > 1:
                    to /= f"{row.cluster}-{row.shown_id}"
                plan = await plan_fetch(
                    cluster, selection, to=to, include=include, exclude=exclude, only=only
                )
                plans.append((cluster, plan))
            return _proposal(plans)

        def confirmed(answer: tuple[_Plans, str]) -> None:
            self._table.unmark()
            for each in answer[0]:
                in_background(self._table, partial(self._monitor.fetches.fetch, *each))

        what = rows[0].shown_ref if len(rows) == 1 else "the marked jobs"
        PlanDialog(f"Fetch {what}", ("to", *_PATTERNS), propose).open(confirmed)

    def action_stop_fetch(self) -> None:
        if not self.status.queued:
            tell(self._table, "Nothing is being fetched.")
            return
        self._monitor.fetches.stop()
        tell(self._table, "Stopped. The files that arrived are whole; a new fetch brings the rest.")


def _patterns(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError(f"{text!r} has an open quote. Write it like: *.csv 'my data/*'") from None


def _proposal(plans: _Plans) -> Proposal[_Plans]:
    count = sum(len(plan.files) for _, plan in plans)
    size = format_size(sum(plan.total_bytes for _, plan in plans))
    each = max(3, _LISTED_FILES // len(plans))
    body = Stack(*(line for _, plan in plans[:_LISTED_FILES] for line in _files(plan, each)))
    first = plans[0][1].destination
    assumed = {
        "to": str(first if len(plans) == 1 else first.parent),
        "only": "patterns, such as *.png",
        "include": "patterns, such as *.csv ckpt/*",
        "exclude": "patterns, such as *.tmp",
    }
    answers = {"y": f"fetch {plural(count, 'file')}, {size}"} if count else {}
    return Proposal(plans, body, answers, assumed)


def _files(plan: FetchPlan, most: int) -> Sequence[RenderableType]:
    total = f"{plural(len(plan.files), 'file')}, {format_size(plan.total_bytes)}"
    lines = [Text.assemble((one_line(plan.ref), "bold"), f"  {total}")]
    lines += (Text(one_line(note), "yellow") for note in plan.notes)
    lines += (Text(one_line(f"Skipped {path}: {why}"), "yellow") for path, why in plan.skipped[:5])
    largest = sorted(plan.files, key=lambda file: -file.size)
    for file in largest[:most]:
        lines.append(Text.assemble((f"{format_size(file.size):>9}  ", "dim"), one_line(file.path)))
    if len(largest) > most:
        lines.append(Text(f"{'':11}and {len(largest) - most:,} smaller ones", "dim"))
    return lines
