"""The Markdown tables: each figure beside its target."""

from statistics import median, quantiles
from typing import NamedTuple

from tests.bench.launching import FILES, FRESH, KEPT, WAIT_SECONDS
from tests.bench.listing import FEW, OLD_JOBS
from tests.bench.looking import LARGE_MIB, TASKS
from tests.bench.programs import FLOOR, JOBDASH, PEERS, PYTHON_PEERS, SSH_FLOOR
from tests.bench.rejoining import COPY_MIB

LARGE, HUGE = 10_000, 100_000
_SCALES = {"ms": 1000}
_PROGRAMS = (JOBDASH, *PEERS, FLOOR, SSH_FLOOR)


class Row(NamedTuple):
    title: str
    figure: str
    unit: str
    target: str = ""
    limit: float | None = None
    """For the ratio to the best of `rivals`; with none, for the figure itself."""
    rivals: tuple[str, ...] = ()
    summary: object = median


_BESIDE_PEERS = (
    Row("First row, stored", "stored start", "ms", "1.5 × empty app", 1.5, (FLOOR,)),
    Row("First row with a cursor", "first cursor", "ms"),
    Row("First row, cold", "cold start", "ms"),
    Row("Key, median", "key", "ms", "below every peer", 1, PEERS),
    Row("Key, worst", "key", "ms", summary=max),
    Row("Idle CPU", "idle", "%"),
    Row("… of it behind sshd", "idle on cluster", "%"),
    Row("Memory", "memory", "MB", "below Python peers", 1, PYTHON_PEERS),
    Row("End of a 500 MB log", "large-log", "ms", "¼ best peer", 0.25, PEERS),
    Row("… memory then", "log memory", "MB"),
    Row("End of a 5 KB log", "small-log", "ms"),
    Row("Appended line, worst", "appended", "ms", "1 s", 1, summary=max),
    Row("Commands a minute", "commands", "", "4", 4),
)
# "No slower" and "at the cost of" allow for this much noise.
_SAME = 1.2


def render(results, sizes, questions):
    tables = [("Listing a few jobs, on loopback", _compared(results, _listings()))]
    tables.append(("`jobdash run`, over 100 ms of round trip", _compared(results, _launches())))
    tables.append(("`jobdash dev`, over 100 ms of round trip", _compared(results, _rejoins())))
    tables.append(("A sweep's results, over 100 ms of round trip", _compared(results, _looks())))
    tables += [(each.TITLE, _compared(results, each.comparisons())) for each in questions]
    tables += [(f"{size:,} jobs", _beside_peers(results, size)) for size in reversed(sizes)]
    tables.append(("Other targets", _compared(results, _others())))
    return "\n".join(_table(title, *rows) for title, rows in tables)


def _table(title, header, *rows):
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", *lines, ""]) if rows else ""


def _beside_peers(results, size):
    yield "", *_PROGRAMS, "Target", "Result"
    for row in _BESIDE_PEERS:
        samples = [results.samples(row.figure, size, program) for program in _PROGRAMS]
        if any(samples):
            ours = results.best(row.figure, size, JOBDASH, summary=row.summary)
            theirs = row.rivals and results.best(row.figure, size, *row.rivals, summary=row.summary)
            cells = (_cell(each, row.unit, row.summary) for each in samples)
            title = ", ".join(filter(None, (row.title, row.unit)))
            yield title, *cells, row.target, _verdict(ours, theirs, row.limit)


def _compared(results, comparisons):
    yield "", "Measured", "Against", "Target", "Result"
    for title, unit, ours, theirs, limit, summary in comparisons:
        if samples := results.samples(*ours):
            others = results.samples(*theirs) if theirs else []
            against = (summary(others) if others else None) if theirs else ()
            yield (
                ", ".join(filter(None, (title, unit))),
                _cell(samples, unit, summary),
                _cell(others, unit, summary),
                f"{limit:g}{' ×' if theirs else ''}" if limit else "",
                _verdict(summary(samples), against, limit),
            )


def _listings():
    for title, figure, ours, theirs, limit in (
        ("Kept login, against `ssh HOST squeue --me`", "ls", "kept", "ssh", None),
        ("Fresh login, against the same", "ls", "fresh", "ssh", None),
        (f"{OLD_JOBS:,} old jobs in the store, against none", "ls", "old", "kept", 1.1),
    ):
        yield title, "ms", (figure, FEW, ours), (figure, FEW, theirs), limit, median


def _launches():
    for title, figure, limit in (
        ("After an edit, until queued", "edit queued", 0.5),
        ("After an edit, until it returns", "edit returned", None),
        ("First send, until queued", "first send queued", None),
    ):
        for habit in (KEPT, FRESH):
            sides = (figure, FILES, JOBDASH), (figure, FILES, habit)
            yield f"{title}, against rsync and ssh with {habit}", "ms", *sides, limit, median
    for scheduler in ("Slurm", "HTCondor"):
        for wait, when in (
            (0, "started at once"),
            (WAIT_SECONDS, f"after {WAIT_SECONDS} s queued"),
        ):
            title = f"First line on {scheduler}, {when}, worst"
            yield title, "s", ("first line", wait, scheduler), None, 2, max


def _rejoins():
    for title, figure in (
        ("Rejoin the shell", "rejoin"),
        ("Send an edit, and rejoin", "edit and rejoin"),
        ("One command by `ssh`", "command in job"),
        (f"Send {COPY_MIB} MiB by `rsync`", "copy"),
    ):
        for habit in (KEPT, FRESH):
            sides = (figure, FILES, JOBDASH), (figure, FILES, habit)
            yield f"{title}, against {habit}", "ms", *sides, None, median


def _looks():
    for title, figure, habits_figure in (
        ("`files`", "files", "files"),
        ("`cat` of a small file", "cat", "cat"),
        (f"`cat` of {LARGE_MIB} MiB", "large cat", "large cat"),
        ("`logs --grep`", "grep", "grep"),
        ("`O`, until a task's table shows", "files key", "cat"),
        ("Ctrl-F, until the matches show", "search key", "grep"),
    ):
        for habit in (KEPT, FRESH):
            sides = (figure, TASKS, JOBDASH), (habits_figure, TASKS, habit)
            yield f"{title}, against {habit}", "ms", *sides, None, median
    yield "`M`, until the ranking shows", "ms", ("ranking key", TASKS, JOBDASH), None, None, median


def _others():
    def ours(figure, size=LARGE):
        return figure, size, JOBDASH

    def compare(title, unit, first, second, limit, summary=median):
        return title, unit, first, second, limit, summary

    yield compare("Commands a minute while jobs churn", "", ours("churn", 0), None, 12, max)
    yield compare("Filter key against cursor key", "ms", ours("filter key"), ours("key"), 3)
    yield compare("500 MB log against 5 KB", "ms", ours("large-log"), ours("small-log"), _SAME)
    empty_app = ("stored start", LARGE, FLOOR)
    yield compare("`--help` against the empty app", "ms", ours("help"), empty_app, 0.5)
    for figure, what in (("large file", "one 200 MiB file"), ("small files", "10,000 of 4 KiB")):
        for logins, kept in (("kept logins", "kept "), ("fresh logins", "")):
            sides = (figure, 0, f"{kept}{JOBDASH}"), (figure, 0, f"{kept}rsync")
            yield compare(f"Fetch {what} against rsync, with {logins}", "s", *sides, 1)
    yield compare("Map of 10,000 against 10", "ms", ours("map"), ours("map", 10), 3)
    for what in ("key", "key CPU", "poll", "poll CPU"):
        sides = ((f"series {what}", LARGE, kind) for kind in ("pipeline", "plain"))
        yield compare(f"A pipeline of 10,000 against plain jobs: {what}", "ms", *sides, 1.2)
    for scheduler in ("Slurm", "HTCondor"):
        for what, figure, unit, limit, summary in (
            ("poll", "poll", "s", None, median),
            ("memory", "scale memory", "MB", HUGE / LARGE, median),
            ("key", "scale key", "ms", _SAME, median),
            ("worst key", "scale key", "ms", None, max),
        ):
            sides = (figure, HUGE, scheduler), (figure, LARGE, scheduler)
            title = f"{scheduler}, 100,000 jobs against 10,000: {what}"
            yield compare(title, unit, *sides, limit, summary)


def _verdict(ours, theirs, limit):
    """`theirs` is () for an absolute limit, and None if it was not measured."""
    if None in (ours, theirs) or theirs == 0:
        return ""
    ratio = ours / (theirs or 1)
    if limit is None:
        return f"{ratio:.2f} ×" if theirs else ""
    word = "met" if ratio <= limit else "**missed**"
    return f"{ratio:.2f} ×, {word}" if theirs else word


def _cell(samples, unit, summary):
    """The spread is the range, or of many samples the 10th to the 90th percentile."""
    if not samples:
        return ""
    values = [value * _SCALES.get(unit, 1) for value in samples]
    low, *_, high = quantiles(values, n=10) if len(values) > 20 else sorted(values * 2)
    text = _number(summary(values))
    spread = summary is median and _number(low) != _number(high)
    return f"{text} ({_number(low)}–{_number(high)})" if spread else text


def _number(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
