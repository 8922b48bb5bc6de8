"""Details, diagnoses and usage reports, as text and as JSON. Scripts rely on the JSON's fields."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from datetime import datetime

from rich.text import Text

from jobdash.cluster.attempts import describe_requeues, runs_before
from jobdash.features.logs.layout import log_facts, progress_json
from jobdash.features.why.details import JobDetails
from jobdash.features.why.diagnosis import Diagnosis
from jobdash.features.why.findings import Finding
from jobdash.features.why.provenance import Provenance
from jobdash.features.why.report import Report, Spread
from jobdash.model.job import Job, Selection, State, overall_state, tally
from jobdash.model.names import name_of_all
from jobdash.model.resources import Resources, Usage
from jobdash.model.text import one_line, plural
from jobdash.model.units import MIB, format_duration, format_size
from jobdash.model.words import (
    CAUSES,
    describe_gpus,
    describe_memory,
    describe_peak,
    failed_step,
    never_ran,
)
from jobdash.present.chains import chain_lines
from jobdash.present.columns import fields
from jobdash.present.json_fields import selection_json
from jobdash.present.labels import (
    COLOURS,
    REQUEUED,
    bar,
    heading,
    limit_label,
    list_labels,
    note,
    state_label,
    totals,
)

_MOST_BUCKETS = 12
_MOST_EDITS = 8
_LONGEST_LINE = 400
_GPU_BASES = {
    "mean": "on average over the run",
    "now": "at this moment",
    "peak": "at the peak; the mean is not recorded, and may be far lower",
}
_BIN_HEIGHTS = "·▁▂▃▄▅▆▇█"


def _when(epoch: float | None) -> str | None:
    return None if epoch is None else f"{datetime.fromtimestamp(epoch):%Y-%m-%d %H:%M:%S}"


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _if_any(amount: float | None, show: Callable[[float], str], template: str = "{}") -> str | None:
    """Format an amount into a template, or return None if the amount is zero or unknown."""
    return template.format(show(amount)) if amount else None


def _asked(job: Job) -> str:
    cpus = plural(job.cpus, "CPU") if job.cpus else None
    limit = _if_any(job.time_limit_seconds, format_duration)
    if limit and job.continuations:
        limit += f" for each of up to {job.continuations + 1} pieces"
    return _joined(cpus, describe_gpus(job), describe_memory(job), limit)


def _used(job: Job, usage: Usage, now: float) -> str:
    elapsed, cpu_seconds = job.total_elapsed(now), usage.cpu_seconds or 0
    source = usage if usage.peak_memory_bytes else job
    peak = source.peak_memory_bytes
    return _joined(
        describe_peak(peak, source.peak_counts_cache) if peak else None,
        None if elapsed is None else format_duration(elapsed),
        f"{format_duration(cpu_seconds)} of CPU" if round(cpu_seconds) else None,
        _if_any(usage.read_bytes, format_size, "read {}"),
        _if_any(usage.written_bytes, format_size, "wrote {}"),
    )


def _state(job: Job, wait: str | None = None) -> Text:
    return Text("  ").join(filter(None, (state_label(job), Text(wait or note(job)))))


def _wait_of(details: JobDetails) -> str | None:
    """Say what the details' one job waits for, like `after solve`."""
    job = details.selection.jobs[0]
    own = (link.wait for link in details.chain if link.jobs[0].family == job.family)
    return next(own, None) if job.after and job.state is State.PENDING else None


def _chain_and_limit(details: JobDetails) -> list[tuple[str, str | Text | None]]:
    lines = chain_lines(details.chain, details.selection.jobs[0].family)
    return [
        ("Limit", limit_label(details.max_running)),
        *(("" if at else "Chain", line) for at, line in enumerate(lines)),
    ]


def _attempt(old: Job, job: Job) -> Text:
    """Describe `old`, an earlier run of `job`. A run ended by a requeue reads as requeued."""
    old = replace(old, requeues=0)
    requeued = old.id == job.id and old.state is State.CANCELLED and old.summary
    how = Text(f"{REQUEUED} {note(old)}", COLOURS[State.PENDING]) if requeued else _state(old)
    elapsed = old.elapsed(0)
    ran = "" if elapsed is None else f"  {format_duration(elapsed)} on {old.nodes or 'a node'}"
    log = f"  {old.stdout}" if old.stdout and old.stdout != job.stdout else ""
    return Text.assemble(f"{old.id}  ", how, (one_line(ran + log), "dim"))


def _where(job: Job, *more: str | None) -> str:
    return _joined(job.partition, job.qos and f"QOS {job.qos}", *more)


def render_details(details: JobDetails, now: float) -> Text:
    """Lay out a job's or group's details as labelled lines, without the diagnosis."""
    selection, job = details.selection, details.selection.jobs[0]
    if selection.is_group:
        return _render_group(details)
    one_file, earlier = job.stderr == job.stdout, selection.earlier
    # Slurm dates a job anew for each piece.
    first_piece = next(iter(runs_before(selection) if job.is_continued else ()), job)
    # A run's command is what its user typed. Any other job's is the scheduler's long line.
    rows = _provenance_rows(details.provenance, "this task")
    attempts = [(f"Attempt {n}", _attempt(old, job)) for n, old in enumerate(earlier, start=1)]
    return fields(
        [
            ("Job", heading(job.cluster, job.shown_id, job.name)),
            ("Id", job.id if job.id != job.shown_id else None),
            ("Label", job.label),
            ("State", _state(job, _wait_of(details))),
            *_chain_and_limit(details),
            *log_facts(details.trackers, details.progress),
            ("Requeued", describe_requeues(selection)),
            *(rows if job.run else ()),
            ("Group", None if job.is_whole_run else job.group and f"{job.cluster}:{job.group}"),
            ("Series", job.series and f"{job.cluster}:{job.series}"),
            ("Owner", job.owner),
            ("Tasks", f"{job.count:,}" if job.count > 1 else None),
            ("User", _joined(job.user, job.account and f"account {job.account}")),
            ("Where", _where(job, job.nodes)),
            ("Asked for", _asked(job)),
            ("Used", _used(job, details.usage, now)),
            ("Submitted", _when(first_piece.submitted)),
            ("Started", _when(job.started)),
            ("Expected", _when(job.expected_start) if job.state is State.PENDING else None),
            ("Ended", _when(job.ended)),
            ("Last event", job.last_event),
            ("Folder", job.workdir),
            ("Log" if one_file else "Stdout", job.stdout),
            ("Stderr", None if one_file else job.stderr),
            ("Events", job.event_log),
            *attempts,
            *(() if job.run else rows),
        ]
    )


def _render_group(details: JobDetails) -> Text:
    selection, jobs = details.selection, details.selection.jobs
    first = next((job for job in jobs if job.count), jobs[0])
    restarted = len({job.origin for job in selection.earlier if job.count and not never_ran(job)})
    return fields(
        [
            (
                "Series" if selection.id.startswith("@") else "Group",
                f"{selection.ref}  {'' if first.run else name_of_all(jobs)}",
            ),
            ("Owner", first.owner),
            ("Tasks", totals(jobs)),
            *_chain_and_limit(details),
            ("Restarted", plural(restarted, "task") if restarted else None),
            ("Requeued", describe_requeues(selection)),
            ("User", first.user),
            ("Where", _where(first)),
            ("Asked for", _asked(first)),
            ("Submitted", _when(min((j.submitted for j in jobs if j.submitted), default=None))),
            ("Folder", first.workdir),
            *_provenance_rows(details.provenance, "some tasks"),
        ]
    )


def _provenance_rows(provenance: Provenance, who: str) -> list[tuple[str, str | Text | None]]:
    """Return the rows that say what was run: the command, the code and the environment."""
    command, code, edits = provenance.line, provenance.code, ""
    if command and provenance.lacks_arguments:
        command += "  (any arguments were not recorded)"
    if code and code.changed:
        named = code.changed[:_MOST_EDITS]
        more = code.changed_count - len(named)
        edits = f": {', '.join(named)}" + (f" and {more:,} more" if more > 0 else "")
    if provenance.other_code:
        edits += f"  (earlier tasks ran {', '.join(provenance.other_code)})"
    return [
        ("Command", command),
        ("Code", f"{code}{edits}" if code else None),
        ("Environment", provenance.environment),
    ]


def details_json(details: JobDetails) -> dict[str, object]:
    """Return the JSON of `jobdash show`."""
    progress = progress_json(details.progress) if details.progress else None
    provenance, code = details.provenance, details.provenance.code
    return selection_json(details.selection, details.usage, progress) | {
        "max_running": details.max_running,
        "command": provenance.words,
        "command_line": None if provenance.lacks_arguments else provenance.line,
        "code": code and {"commit": code.commit, "dirty": code.changed_count > 0},
    }


def render_diagnosis(diagnosis: Diagnosis, keys: Mapping[str, str] | None = None) -> Text:
    """Lay out a diagnosis. `keys` maps subcommands, such as `restart`, to the dashboard's keys."""
    head = [Text(_short(diagnosis.headline), "bold")]
    head += [Text(f"  {_short(line)}") for line in diagnosis.evidence]

    buckets = []
    width = max((len(f"{bucket.count:,}") for bucket in diagnosis.buckets), default=0) + 2
    for bucket in diagnosis.buckets[:_MOST_BUCKETS]:
        count = (f"{bucket.count:,}".rjust(width), f"bold {COLOURS[State.FAILED]}")
        buckets.append(Text.assemble(count, f"  {_short(bucket.headline)}"))
        buckets.append(Text(" " * (width + 2) + list_labels(bucket.jobs, most=4), "dim"))
    if (more := len(diagnosis.buckets) - _MOST_BUCKETS) > 0:
        buckets.append(Text(f"  and {plural(more, 'other kind')}", "dim"))

    excerpt = [Text.assemble(("  │ ", "dim"), _short(line)) for line in diagnosis.excerpt]
    if excerpt:
        excerpt.insert(0, Text(f"{one_line(diagnosis.excerpt_title)}:", "dim"))

    remedies = [Text(one_line(diagnosis.advice))] if diagnosis.advice else []
    for remedy in diagnosis.remedies:
        key = (keys or {}).get(remedy.verb)
        how = Text.assemble((key, "bold"), ", or ") if key else ""
        remedies.append(Text.assemble(f"{remedy.label}: ", how, (one_line(remedy.command), "cyan")))

    # The pane shows the text's start and a terminal its end, so the remedies go there.
    blocks = (head, buckets, remedies, excerpt) if keys else (head, buckets, excerpt, remedies)
    return Text("\n\n").join(Text("\n").join(lines) for lines in blocks if lines)


def _short(line: str) -> str:
    line = one_line(line)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def render_report(report: Report) -> Text:
    selection, requeued = report.selection, report.requeued
    causes = ", ".join(f"{n:,} {CAUSES[cause]}" for cause, n in report.causes.most_common())
    speed_up = f", {report.speed_up:.1f}× as fast as one by one" if report.speed_up else ""
    wall, first = report.wall_seconds, selection.jobs[0]
    by_node = None
    if fullest := report.total.node_peak_bytes:
        peak = describe_peak(fullest, report.total.peak_counts_cache)
        by_node = f"{peak}, of {describe_memory(first)}"
    step = None if selection.is_group else failed_step(first)
    several = any((job.node_count or 1) > 1 for job in selection.jobs)
    each = " (memory is for each node)" if several and report.next_time.memory_bytes else ""
    all_runs, no_run = report.all_runs_seconds, "not started again" if requeued else "not started"
    title = heading(
        selection.cluster, selection.id or selection.filter_text, name_of_all(selection.jobs)
    )
    return fields(
        [
            ("Report", Text(title, "bold")),
            ("Outcome", totals(selection.jobs)),
            ("Failures", step or causes),
            ("Requeued", requeued),
            ("GPUs", describe_gpus(first)),
            ("Memory", _memory(report)),
            ("Fullest node", by_node),
            ("Run time", _spread(report.run_time, format_duration) or no_run),
            ("All runs", None if all_runs is None else format_duration(all_runs)),
            ("Read", _spread(report.read, format_size)),
            ("Written", _spread(report.written, format_size)),
            ("CPU efficiency", _efficiency(report.cpu_efficiency, "of the CPU time reserved")),
            ("Memory efficiency", _memory_efficiency(report)),
            *_gpu_rows(report),
            ("Wall time", None if wall is None else format_duration(wall) + speed_up),
            ("Ask next time", Text.assemble((_flags(report.next_time), "cyan"), (each, "dim"))),
        ]
    )


def _memory(report: Report) -> str | Text:
    if (spread := _spread(report.memory, format_size)) is None:
        return "not measured"
    if report.total.peak_counts_cache:
        return Text.assemble(spread, ("  at most: it may count file cache", "dim"))
    return spread


def _memory_efficiency(report: Report) -> str | Text | None:
    share, of = report.memory_efficiency, "of the memory asked for"
    if not report.total.peak_counts_cache:
        return _efficiency(share, of)
    if share is None:
        return "not known, as file cache can fill all of a job's memory"
    return f"at most {share:.0%} {of}"


def _gpu_rows(report: Report) -> list[tuple[str, str | Text | None]]:
    if (gpu := report.total.gpu) is None:
        held = any(job.gpus and job.started for job in report.selection.jobs)
        return [("GPU load", "not recorded; `jobdash top` measures it live" if held else None)]
    share, of = gpu.utilization / 100, _GPU_BASES[gpu.basis]
    # A peak may be one busy moment, so it gets no efficiency bar.
    load = Text(f"{share:.0%} {of}") if gpu.basis == "peak" else _efficiency(share, of)
    when = "now" if gpu.basis == "now" else "at the peak"
    memory = f"{format_size(gpu.memory_bytes)} for each GPU, {when}" if gpu.memory_bytes else None
    return [("GPU load", load), ("GPU memory", memory)]


def _spread(spread: Spread | None, show: Callable[[float], str]) -> Text | None:
    if spread is None:
        return None
    if spread.low == spread.high:
        return Text(show(spread.mean))
    tallest = max(spread.histogram)
    bins = "".join(_BIN_HEIGHTS[math.ceil(8 * count / tallest)] for count in spread.histogram)
    return Text.assemble(
        f"mean {show(spread.mean)} ± {show(spread.deviation)}".ljust(24),
        f" {show(spread.low):>7} ",
        (bins, "cyan"),
        f" {show(spread.high)}",
    )


def _efficiency(fraction: float | None, of: str) -> Text | None:
    if fraction is None:
        return None
    colour = "green" if 0.5 <= fraction <= 1 else "yellow"
    return Text.assemble((bar(fraction, 12), colour), f" {fraction:.0%} {of}")


def _flags(resources: Resources) -> str:
    flags = []
    if size := resources.memory_bytes:
        mib = size // MIB
        flags.append(f"--mem {mib}M" if mib % 1024 else f"--mem {mib // 1024}G")
    if resources.time_limit_seconds:
        flags.append(f"--time {format_duration(resources.time_limit_seconds)}")
    if resources.cpus:
        flags.append(f"--cpus {resources.cpus}")
    return " ".join(flags)


def _cause(finding: Finding | None) -> dict[str, object]:
    return {
        "cause": finding.cause if finding else None,
        "error_line": finding.error.line if finding and finding.error else None,
        "error_kind": finding.category.kind if finding and finding.category else None,
    }


def diagnosis_json(selection: Selection, diagnosis: Diagnosis) -> dict[str, object]:
    """Return a diagnosis as JSON. Top-level cause and error are null if the failures differ."""
    causes = [_cause(bucket.findings[0]) for bucket in diagnosis.buckets]
    first, *others = causes or [_cause(diagnosis.finding)]
    shared = {key: v if all(o[key] == v for o in others) else None for key, v in first.items()}
    jobs = selection.jobs
    if len(jobs) == 1:
        shared["cause"] = shared["cause"] or jobs[0].cause
    return {
        "ref": selection.ref,
        "state": overall_state(jobs) if len(jobs) > 1 else jobs[0].state,
        "headline": diagnosis.headline,
        **shared,
        "starts_by_itself": diagnosis.starts_by_itself,
        "suspect_nodes": diagnosis.suspect_nodes,
        "evidence": diagnosis.evidence,
        "excerpt": diagnosis.excerpt,
        "advice": diagnosis.advice,
        "remedies": [{"label": each.label, "command": each.command} for each in diagnosis.remedies],
        "buckets": [
            {"count": each.count, "headline": each.headline, "refs": [j.ref for j in each.jobs]}
            | cause
            for each, cause in zip(diagnosis.buckets, causes, strict=True)
        ],
    }


def report_json(report: Report) -> dict[str, object]:
    spreads = {
        "memory_bytes": report.memory,
        "run_seconds": report.run_time,
        "read_bytes": report.read,
        "written_bytes": report.written,
    }
    ask = report.next_time
    return {
        "ref": report.selection.ref,
        "counts": dict(tally(report.selection.jobs)),
        "causes": dict(report.causes),
        "usage": asdict(report.total),
        **{name: asdict(spread) if spread else None for name, spread in spreads.items()},
        "cpu_efficiency": report.cpu_efficiency,
        "memory_efficiency": report.memory_efficiency,
        "wall_seconds": report.wall_seconds,
        "requeues": sum(job.requeues for job in report.selection.jobs) or None,
        "all_runs_seconds": report.all_runs_seconds,
        "next_time": {
            "memory_bytes": ask.memory_bytes,
            "time_limit_seconds": ask.time_limit_seconds,
            "cpus": ask.cpus,
        },
    }
