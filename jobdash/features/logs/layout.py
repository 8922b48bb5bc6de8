"""A job's progress and the ranking of jobs by their metrics, as text and as JSON."""

import math
from collections.abc import Mapping, Sequence

from rich.text import Text

from jobdash.features.logs.progress import Progress
from jobdash.features.logs.ranking import Ranking, best_value
from jobdash.features.logs.sampling import JobMetrics
from jobdash.model.job import Job
from jobdash.model.names import name_beside, shortened_apart
from jobdash.model.text import one_line
from jobdash.model.units import format_duration
from jobdash.present.columns import Cell
from jobdash.present.labels import COLOURS

NO_METRICS = "No log prints a figure such as loss=0.41, val_acc: 0.93 or a line of JSON."
_LONGEST_LABEL = 30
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


def tell_apart(job: Job) -> str:
    """Return the words that tell a job from the others in a ranking: its label, or its name."""
    return one_line(job.label or ("" if job.group else name_beside(job.shown_id, job.name)))


def ranking_table(ranking: Ranking, most_metrics: int) -> tuple[list[str], list[list[Cell]]]:
    """Return a ranking's column titles and rows. The metric that it is sorted by comes first."""
    by = ranking.by or ""
    others = [name for name in ranking.names if name != by]
    others = ([by, *others] if ranking.uses_best_values else others)[: most_metrics - 1]
    labels = shortened_apart([tell_apart(row.job) for row in ranking.rows], _LONGEST_LABEL)

    def number(value: float | None) -> Cell:
        if value is None:
            return "–", "dim"
        return format_metric(value), "" if math.isfinite(value) else "bold red"

    def cells(row: JobMetrics) -> list[Cell]:
        nan = ("NaN" if row.not_finite else "", "bold red")
        return [
            one_line(row.job.shown_ref),
            labels[tell_apart(row.job)][:_LONGEST_LABEL],
            (row.job.state, COLOURS[row.job.state]),
            ("best", "bold green") if row is ranking.best else nan,
            number(ranking.value_of(row)),
            (sparkline([point.value for point in row.series.get(by, ())], 8), "cyan"),
            *(number(row.latest(name)) for name in others),
        ]

    ranked = f"best {by}" if ranking.uses_best_values else by
    titles = ["JOB", "LABEL", "STATE", "", ranked, ""]
    titles += ("latest" if name == by else name for name in others)
    rows = list(map(cells, ranking.rows))
    if not any(labels):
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
            "best_metrics": {
                name: best for name in row.series if (best := best_value(row, name)) is not None
            },
            "is_best": row is ranking.best,
            "sampled": row.sampled,
            "not_finite": row.not_finite,
        }
        for row in ranking.rows
    ]
