"""What is free on each partition or pool."""

from collections.abc import Callable, Sequence

from rich.text import Text

from jobdash.model.resources import Partition
from jobdash.model.text import one_line
from jobdash.model.units import format_duration, format_size
from jobdash.present.columns import Cell, render_columns
from jobdash.present.labels import bar

_BAR = 6


def render_capacity(partitions: Sequence[Partition]) -> Text:
    gpus = any(partition.gpus for partition in partitions)
    header = ["PARTITION", "FREE CPUS", "FREE MEMORY", *(["FREE GPUS"] if gpus else []), "MAX TIME"]
    rows = []
    for each in partitions:
        row: list[Cell] = [
            one_line(each.name)
            + ("*" if each.default else "")
            + ("" if each.available else " (down)"),
            _gauge(each, each.free_cpus, each.cpus, str),
            _gauge(each, each.free_memory_bytes, each.memory_bytes, format_size),
        ]
        if gpus:
            row.append(_gauge(each, each.free_gpus, each.gpus, str))
        row.append(format_duration(each.max_time_seconds) if each.max_time_seconds else "none")
        rows.append(row)
    return render_columns(header, rows)


def _gauge(
    partition: Partition, free: int | None, total: int | None, show: Callable[[int], str]
) -> Cell:
    if free is None or not total:
        return "-"
    style = "dim" if not partition.available else "green" if free > total / 10 else "yellow"
    return f"{bar(free / total, _BAR)} {show(free)}/{show(total)}", style
