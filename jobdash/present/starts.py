"""The start estimates of `jobdash free`, as a table and as JSON, and its notices of maintenance."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.starts import Estimate, soonest_first
from jobdash.model.request import as_typed, resources_for
from jobdash.model.starts import Maintenance, Start, moment, time_until
from jobdash.model.text import one_line, plural
from jobdash.present.columns import Cell, render_columns
from jobdash.present.json_fields import iso_time, partition_json

_MOST_OBSTACLES = 8
_MOST_MAINTENANCE = 3
_LONGEST_NODE_LIST = 40
_NARROWEST_NOTE = 30
_CAVEAT = "These are estimates: running jobs may end early, and others may get ahead."


def render_starts(estimates: Sequence[Estimate], width: int | None, everything: bool) -> Text:
    """Lay out the starts, soonest first. Unless `everything`, a long list of obstacles is cut."""
    pairs = soonest_first(estimates)
    blocked = sum(bool(start.obstacle) for _, start in pairs)
    left_out = 0 if everything else max(0, blocked - _MOST_OBSTACLES)
    pairs = pairs[: len(pairs) - left_out]
    rows: list[list[Cell]] = [
        [
            one_line(each.cluster.name),
            one_line(start.partition.name) + ("*" if start.partition.default else ""),
            _when(start, each.cluster.now()),
        ]
        for each, start in pairs
    ]
    header, *lines = render_columns(["CLUSTER", "PARTITION", "STARTS"], rows).split()
    indent = max(line.cell_len for line in (header, *lines)) + 2
    table = [
        _with_note(line, one_line(start.obstacle or start.note or ""), indent, width)
        for line, (_, start) in zip(lines, pairs, strict=True)
    ]
    if left_out:
        more = plural(left_out, "more partition")
        table.append(Text(f"It is blocked in {more}. --all lists them.", "dim"))
    maintenance = (render_maintenance(each.cluster, each.maintenance) for each in estimates)
    ending = [*filter(None, maintenance), *_requests(estimates), Text(_CAVEAT, "dim")]
    return Text("\n").join([header, *table, Text(), *ending])


def render_maintenance(cluster: Cluster, coming: Sequence[Maintenance]) -> Text:
    """Lay out a line for each of the few that take the most nodes. Empty if there is none."""
    largest = sorted(coming, key=lambda each: -each.node_count)[:_MOST_MAINTENANCE]
    lines = [
        one_line(f"{cluster.name}: {each.describe(cluster.now())}")
        + ("" if each.all_nodes else f" ({_shortened(one_line(each.nodes))})")
        for each in coming
        if each in largest
    ]
    return Text("\n".join(lines), "yellow")


def starts_json(estimates: Sequence[Estimate]) -> list[dict[str, object]]:
    return [
        {"cluster": each.cluster.name}
        | partition_json(start.partition, None)
        | {"starts": iso_time(start.time), "obstacle": start.obstacle, "note": start.note}
        | {"maintenance": list(map(_maintenance_json, each.maintenance))}
        for each, start in soonest_first(estimates)
    ]


def _shortened(nodes: str) -> str:
    return nodes if len(nodes) <= _LONGEST_NODE_LIST else f"{nodes[:_LONGEST_NODE_LIST]}…"


def _maintenance_json(maintenance: Maintenance) -> dict[str, object]:
    times = {"start": iso_time(maintenance.start), "end": iso_time(maintenance.end)}
    return asdict(maintenance) | times


def _when(start: Start, now: float) -> Cell:
    if start.obstacle:
        return "blocked", "red"
    if start.time is None:
        return "unknown", "dim"
    if start.at_once:
        return "now", "green"
    return f"in {time_until(start.time, now)}, ~{moment(start.time, now)}", "yellow"


def _with_note(line: Text, note: str, indent: int, width: int | None) -> Text:
    """Put the note after the row, in a column that begins at `indent`."""
    if not note:
        return line
    room = max(_NARROWEST_NOTE, width - indent) if width else len(note)
    # An option is not broken at its dashes, so that it can be copied.
    wrapped = ("\n" + " " * indent).join(textwrap.wrap(note, room, break_on_hyphens=False))
    return Text.assemble(line, " " * (indent - line.cell_len), wrapped)


def _requests(estimates: Sequence[Estimate]) -> list[Text]:
    """Say what was asked of each cluster, since their `defaults` may differ."""
    names: dict[str, list[str]] = {}
    for each in estimates:
        typed = {name: as_typed(kind, each.asked) for name, kind in resources_for("submit").items()}
        flags = " ".join(f"--{k} {text.replace(' ', '')}" for k, text in typed.items() if text)
        words = " ".join([flags, *each.cluster.context.config.defaults.options]).strip()
        names.setdefault(words, []).append(each.cluster.name)
    return [
        Text(one_line(f"Asked of {', '.join(some)}: {words}"), "dim")
        for words, some in names.items()
        if words
    ]
