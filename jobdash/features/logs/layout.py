"""A job's progress and the ranking of jobs by their metrics, as text and as JSON."""

import math
from collections.abc import Mapping, Sequence

from rich.text import Text

from jobdash.features.logs.progress import Progress
from jobdash.features.logs.ranking import Ranking
from jobdash.features.logs.sampling import JobMetrics
from jobdash.model.text import one_line
from jobdash.model.units import format_duration
from jobdash.present.columns import Cell
from jobdash.present.labels import COLOURS

NO_METRICS = "No log prints a figure such as loss=0.41, val_acc: 0.93 or a line of JSON."
_HEIGHTS = "▁▂▃▄▅▆▇█"


def format_metric(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def sparkline(values: Sequence[float], width: int) -> str:
    """Draw the finite values as at most `width` bars, averaging neighbours if there are more."""
    finite = [value for value in values if math.isfinite(value)]
    if (cells := min(width, len(finite))) < 2:
        return ""
    shares = [
        finite[len(finite) * n // cells : len(finite) * (n + 1) // cells] for n in range(cells)
    ]
    # Quartered, so that the span of huge values does not overflow.
    means = [sum(value / len(share) / 4 for value in share) for share in shares]
    low, span = min(means), max(means) - min(means)
    return "".join(_HEIGHTS[round(7 * ((mean - low) / span)) if span else 3] for mean in means)


def format_roughly(seconds: float) -> str:
    """Format a duration, rounded to minutes or hours when it is long."""
    unit = 3600 if seconds > 36000 else 60 if seconds > 120 else 1
    return format_duration(round(seconds / unit) * unit)


def last_messages(progress: Progress) -> str:
    """Join a log's last message and its detail, like `subject 3 · fold 7 of 10`."""
    return " · ".join(filter(None, (progress.primary, progress.secondary)))


def _progress_line(progress: Progress) -> Text:
    parts = []
    if progress.fraction is not None:
        parts.append(Text(f"{int(progress.fraction * 100)}%", "bold cyan"))
    if progress.eta_seconds is not None:
        parts.append(Text(f"ETA {format_roughly(progress.eta_seconds)}", "cyan"))
    if progress.past_limit:
        parts.append(Text("which is past its time limit", "bold yellow"))
    if progress.metric:
        style = "bold red" if progress.not_finite else ""
        shape = sparkline(progress.values, 12)
        parts.append(
            Text(f"{progress.metric} {format_metric(progress.values[-1])} {shape}".strip(), style)
        )
    return Text("  ").join(filter(None, (*parts, Text(one_line(last_messages(progress)), "dim"))))


def log_facts(
    trackers: Mapping[str, str], progress: Progress | None = None
) -> list[tuple[str, Text]]:
    """Return (label, text) rows for a job's progress and its links to trackers such as W&B."""
    rows = [(name, Text(one_line(address), "cyan")) for name, address in trackers.items()]
    return [("Progress", _progress_line(progress)), *rows] if progress else rows


def progress_json(progress: Progress) -> dict[str, object]:
    fraction, eta = progress.fraction, progress.eta_seconds
    return {
        "percent": None if fraction is None else round(100 * fraction, 1),
        "eta_seconds": None if eta is None else round(eta),
        "text": last_messages(progress) or None,
        "past_time_limit": progress.past_limit,
        "not_finite": progress.not_finite,
    }


def ranking_table(ranking: Ranking, most_metrics: int) -> tuple[list[str], list[list[Cell]]]:
    """Return a ranking's column titles and rows. The metric that it is sorted by comes first."""
    by = ranking.by or ""
    others = [name for name in ranking.names if name != by][: most_metrics - 1]

    def value(row: JobMetrics, name: str) -> Cell:
        if (latest := row.latest(name)) is None:
            return "–", "dim"
        return format_metric(latest), "" if math.isfinite(latest) else "bold red"

    def cells(row: JobMetrics) -> list[Cell]:
        nan = ("NaN" if row.not_finite else "", "bold red")
        return [
            one_line(row.job.shown_ref),
            one_line(row.job.label or "")[:30],
            (row.job.state, COLOURS[row.job.state]),
            ("best", "bold green") if row is ranking.best else nan,
            value(row, by),
            (sparkline([point.value for point in row.series.get(by, ())], 8), "cyan"),
            *(value(row, name) for name in others),
        ]

    titles, rows = ["JOB", "LABEL", "STATE", "", by, "", *others], list(map(cells, ranking.rows))
    if not any(row.job.label for row in ranking.rows):
        del titles[1]
        for row in rows:
            del row[1]
    return titles, rows


def ranking_json(ranking: Ranking) -> list[dict[str, object]]:
    """Return a ranking as JSON, in which NaN and infinity are the strings `nan` and `inf`."""
    return [
        {
            "ref": row.job.ref,
            "label": row.job.label,
            "state": row.job.state,
            "metrics": {
                name: value if math.isfinite(value := points[-1].value) else str(value)
                for name, points in row.series.items()
            },
            "not_finite": row.not_finite,
        }
        for row in ranking.rows
    ]
