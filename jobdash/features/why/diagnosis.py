"""Saying why a job failed or waits, and what to do. Nothing is claimed without evidence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from shlex import quote

from jobdash.cluster.attempts import describe_requeues, runs_before
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.endings import never_starts
from jobdash.cluster.limits import flag_for_more
from jobdash.cluster.managers.probes import launch_of
from jobdash.cluster.managers.protocol import Role
from jobdash.cluster.managers.registry import MANAGERS
from jobdash.cluster.owner_advice import describe_left_out, describe_retries, how_to_resume
from jobdash.cluster.run_folders.manifest import Manifest
from jobdash.errors import JobdashError
from jobdash.features.why.findings import (
    Bucket,
    Finding,
    failures,
    find_causes,
    is_verdict,
    sort_into_buckets,
    with_full_disks,
)
from jobdash.features.why.provenance import RunCache
from jobdash.features.why.suspect_nodes import find_suspects
from jobdash.features.why.unsent import find_unsent
from jobdash.model.job import Cause, Job, Selection, State, Stream, count_tasks
from jobdash.model.names import is_ended_dag
from jobdash.model.text import plural
from jobdash.model.units import format_duration
from jobdash.model.words import (
    NEVER_RAN,
    describe_counts,
    describe_end,
    describe_memory,
    describe_peak,
    failed_step,
    name_never_ran,
    was_visited,
)

_HEADLINES = {
    Cause.OUT_OF_MEMORY: "It ran out of memory.",
    Cause.TIMEOUT: "It ran out of time.",
    Cause.NODE_FAILURE: "Its node failed; the job itself may be fine.",
    Cause.PREEMPTED: "It was preempted by other work; the job itself may be fine.",
    Cause.DEPENDENCY: "A job that it depends on did not succeed.",
    Cause.TRANSFER: "Its files could not be transferred.",
}
_BACK_IN_QUEUE: dict[Cause | None, str] = {
    Cause.PREEMPTED: "It was preempted, and is back in the queue.",
    Cause.NODE_FAILURE: "Its node failed, and it is back in the queue.",
}
_MORE = {Cause.OUT_OF_MEMORY: "more memory", Cause.TIMEOUT: "more time"}
_MEND = "Mend the error, then"
_VISITS_COUNT = "What `jobdash shell` and `jobdash exec` run counts against the job's memory."
_WAITING = (State.PENDING, State.HELD)
_MOST_COMPLETED_LOGS = 200
_MOST_KINDS_OF_ERROR = 3
_COMMAND_LABELS = {
    "release": ("Release it", ""),
    "edit": ("Change its request", "[--partition NAME] [--time TIME] [--mem SIZE]"),
    "restart": ("Restart it", ""),
    "cancel": ("Cancel it", ""),
}


@dataclass(frozen=True, slots=True)
class Remedy:
    """A command that the user can run next. `verb` is its jobdash subcommand, if it has one."""

    label: str
    verb: str
    command: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """The answer to `why`: a headline, its evidence, and what to do."""

    headline: str
    evidence: tuple[str, ...] = ()
    excerpt_title: str = ""
    excerpt: tuple[str, ...] = ()
    buckets: tuple[Bucket, ...] = ()
    advice: str | None = None
    remedies: tuple[Remedy, ...] = ()
    finding: Finding | None = None
    """The cause and the log's error, when the diagnosis is of a single job that has run."""
    starts_by_itself: bool | None = None
    suspect_nodes: tuple[str, ...] = ()
    """The nodes that ran a group's failures, and none of its successes."""


async def diagnose(
    cluster: Cluster, selection: Selection, *, ask_scheduler: bool = True
) -> Diagnosis:
    """Say why these jobs failed or wait, and what to do about it."""
    if ask_scheduler:
        selection = await cluster.with_attempts(selection, requeues=True)
    job = selection.jobs[0]
    if len(selection.jobs) > 1 or (not selection.id and job.broken):
        found = await _diagnose_group(cluster, selection.words, selection.jobs, ask_scheduler)
    else:
        found = await _diagnose_job(cluster, selection.words, job, ask_scheduler)
    # The diagnosis stands without this, if the run's folder cannot be read.
    with suppress(JobdashError):
        found = await _with_local_files(cluster, selection, found)
    found = await _with_managers_remedy(cluster, selection, found)
    # Without the scheduler's answer only the number of requeues is known, and the row shows that.
    if not ask_scheduler or not (requeued := describe_requeues(selection)):
        return found
    runs = runs_before(selection)
    waits_again = runs and not selection.is_group and job.state is State.PENDING
    if waits_again and runs[-1].cause in _BACK_IN_QUEUE:
        found = replace(found, headline=f"{_BACK_IN_QUEUE[runs[-1].cause]} {found.headline}")
    return replace(found, evidence=(*found.evidence, f"Requeued: {requeued}"))


async def _diagnose_job(cluster: Cluster, ref: str, job: Job, ask_scheduler: bool) -> Diagnosis:
    if job.state in _WAITING and not job.broken:
        return await _diagnose_wait(cluster, ref, job, ask_scheduler)
    [finding] = await with_full_disks(cluster.context, await find_causes(cluster, [job]))
    if not job.broken:
        diagnosis = _diagnose_unbroken(ref, finding, cluster.now())
        return _with_excerpt(diagnosis, finding) if finding.error else diagnosis
    is_held = job.state is State.HELD
    if is_held and ask_scheduler and finding.cause not in _MORE and not finding.own_error:
        return _with_excerpt(await _diagnose_wait(cluster, ref, job, ask_scheduler), finding)
    cause = finding.restart_cause
    if cause and (more := _MORE.get(cause)):
        more = "new pieces" if cause is Cause.TIMEOUT and job.continuations else more
        restart = _remedy(f"Restart it with {more}", "restart", ref, flag_for_more(cause, [job]))
    else:
        label = f"{_MEND} restart it" if finding.own_error else "Restart it"
        restart = _remedy(label, "restart", ref)
    diagnosis = Diagnosis(
        headline=_failure_headline(finding),
        evidence=_evidence(job),
        advice=_advice(finding),
        remedies=(restart, _read_the_log(ref, finding)) if finding.tail else (restart,),
        starts_by_itself=False if is_held else None,
    )
    return _with_excerpt(diagnosis, finding)


async def _diagnose_wait(cluster: Cluster, ref: str, job: Job, ask_scheduler: bool) -> Diagnosis:
    """Say why a job waits. Without `ask_scheduler`, use only the fields of `job`."""
    evidence = [f"Scheduler: {job.reason}"] if job.reason else []
    if not ask_scheduler:
        why = job.summary or job.reason
        headline = f"It is {job.state}" + (f": {why}" if why else ".")
        return Diagnosis(headline=headline, evidence=tuple(evidence))
    explanation = await cluster.context.scheduler.explainer.explain(job)
    if job.reason and any(job.reason in line for line in explanation.evidence):
        evidence = []
    evidence += explanation.evidence
    if explanation.starts_by_itself is not None:
        evidence.append(f"It will {'' if explanation.starts_by_itself else 'not '}start by itself.")
    if explanation.starts_by_itself is not False:
        wait = (job.expected_start or 0) - cluster.now()
        estimate = f"in about {format_duration(wait)}" if wait > 0 else "none given"
        evidence.append(f"Start estimate: {estimate}")
    remedies = []
    if explanation.remedy:
        label, flags = _COMMAND_LABELS[explanation.remedy]
        remedies.append(_remedy(label, explanation.remedy, ref, explanation.flags or flags))
    return Diagnosis(
        headline=explanation.meaning,
        evidence=tuple(evidence),
        advice=explanation.advice,
        starts_by_itself=explanation.starts_by_itself,
        remedies=tuple(remedies),
    )


def _diagnose_unbroken(ref: str, finding: Finding, now: float) -> Diagnosis:
    """Describe a job that is neither failed nor waiting, and mention any error in its log."""
    job, remedy = finding.job, _read_the_log(ref, finding)
    if job.state is State.COMPLETED:
        headline, remedy = "It completed", _remedy("Fetch its results", "fetch", ref)
        if (job.owner or job.exit_code) and job.summary and not failed_step(job):
            headline += f" ({job.summary})"
    elif job.summary == NEVER_RAN:
        headline = "It never ran, as its DAG ended first"
        remedy = _remedy("See why", "why", f"{job.cluster}:{job.family}")
    elif job.state is State.CANCELLED:
        headline, remedy = "It was cancelled", _remedy("Run it again", "restart", ref)
    elif job.state is not State.UNKNOWN:
        headline = f"It is {job.state}" + (f" ({job.summary})" if job.summary else "")
    elif job.queued:
        headline = f"The scheduler calls it {job.native_state}, a state that jobdash does not know"
    else:
        headline = "It left the queue, and the scheduler has no record of how it ended"
    if step := failed_step(job):
        headline += f", but {step}."
        more = flag_for_more(Cause.OUT_OF_MEMORY, [job])
        remedy = _remedy("Run it again with more memory", "rerun", ref, more)
    elif finding.error:
        headline += f", but its log has an error: {finding.error.line}"
        remedy = _read_the_log(ref, finding)
    else:
        headline += "."
    return Diagnosis(
        headline=headline, evidence=_evidence(job, now), advice=_advice(finding), remedies=(remedy,)
    )


def _remedy(label: str, verb: str, ref: str, flags: str = "") -> Remedy:
    return Remedy(label, verb, f"jobdash {verb} {ref} {flags}".rstrip())


def _read_the_log(ref: str, finding: Finding) -> Remedy:
    stderr = finding.stream is Stream.STDERR and finding.job.stderr != finding.job.stdout
    return _remedy("Read the log", "logs", ref, "--stderr" if stderr else "")


def _advice(finding: Finding) -> str | None:
    if " its own " in (failed_step(finding.job) or ""):
        return "The step has a limit below the job's. Raise that first, in the script."
    if was_visited(finding.job):
        return _VISITS_COUNT
    return finding.category.advice if finding.category else None


def _failure_headline(finding: Finding) -> str:
    job, cause = finding.job, finding.cause
    if finding.own_error:
        return f"It failed: {finding.own_error.line}"
    if cause in _HEADLINES:
        return _HEADLINES[cause]
    if job.state is State.HELD:
        return f"It is held: {job.summary or job.reason}"
    ending = describe_end(job) or (job.summary if job.cause is Cause.EXIT_CODE else None)
    ended = f"It ended with {ending}." if ending else "It failed."
    if finding.hung:
        return f"{ended} Its log cannot be read, since {finding.hung} does not answer."
    if not finding.tail:
        return f"{ended} It left no log that says why."
    # A program's last words often have no mark of an error, as after Python's sys.exit("...").
    last = finding.last_words
    return f"{ended} Its log names no error." + (f" It ends: {last}" if last else "")


def _with_excerpt(diagnosis: Diagnosis, finding: Finding) -> Diagnosis:
    job, around = finding.job, finding.error and finding.error.excerpt
    path = job.stderr if finding.stream is Stream.STDERR else job.stdout
    return replace(
        diagnosis,
        finding=finding,
        excerpt_title=f"{'From' if around else 'The end of'} {path or 'the log'}",
        excerpt=around or finding.tail,
    )


def _evidence(job: Job, now: float = 0) -> tuple[str, ...]:
    """Return lines on what the scheduler says of a job, and on its memory and time."""
    lines = []
    said = [job.native_state, describe_end(job), job.reason]
    if any(said):
        lines.append(f"Scheduler: {', '.join(filter(None, said))}")
    if job.broken and job.releases_itself is False:
        lines.append("No release rule will lift this hold.")
    if job.broken and (step := failed_step(job)):
        lines.append(step[0].upper() + step[1:])
    if job.memory_bytes:
        lines.append(f"Memory: {_memory_use(job)}")
    if (elapsed := job.elapsed(now)) is not None:
        limit = job.time_limit_seconds
        of = f" of {format_duration(limit)} asked for" if limit else ""
        lines.append(f"Time: {format_duration(elapsed)} used{of}")
    return tuple(lines)


def _memory_use(job: Job) -> str:
    asked, peak = f"{describe_memory(job)} asked for", job.peak_memory_bytes
    # The peak is over all nodes, and says little about the limit on each.
    if not peak or (job.node_count or 1) > 1:
        return asked
    if job.peak_counts_cache and peak >= (job.memory_bytes or 0):
        return f"{asked}; the use is not known, as the peak may count file cache"
    return f"{describe_peak(peak, job.peak_counts_cache)} used of {asked}"


async def _diagnose_group(
    cluster: Cluster, ref: str, jobs: Sequence[Job], ask_scheduler: bool
) -> Diagnosis:
    counts, broken = describe_counts(jobs), failures(jobs)
    knock_on = [f"Never ran: {names}"] if (names := name_never_ran(jobs)) else []
    if not broken and (waiting := [job for job in jobs if job.state in _WAITING]):
        largest = max(waiting, key=lambda job: job.count)
        why = await _diagnose_wait(cluster, ref, largest, ask_scheduler)
        return replace(why, headline=f"{counts}. {why.headline}")
    # A script goes on after an error unless it says `set -e`, and then exits with 0.
    completed = [job for job in jobs if job.state is State.COMPLETED and job.count]
    checked = await find_causes(cluster, completed[:_MOST_COMPLETED_LOGS] if ask_scheduler else [])
    doubts = tuple(
        f"{each.count:,} completed after an error, such as {each.jobs[0].ref}: {each.headline}"
        for each in sort_into_buckets([each for each in checked if each.error])[:3]
    )
    but = ", but some logs have errors" if doubts else ""
    if short := [job for job in completed if failed_step(job)]:
        example = f"{short[0].ref}: {failed_step(short[0])}"
        doubts = (f"{len(short):,} completed with a step out of memory, such as {example}", *doubts)
        but = ", but some steps ran out of memory"
    if not broken:
        done = all(job.state is State.COMPLETED for job in jobs)
        remedies = (_remedy("Fetch the results", "fetch", ref),) if done else ()
        headline = f"{counts}. None has failed{but}."
        return Diagnosis(headline=headline, evidence=(*knock_on, *doubts), remedies=remedies)
    findings = await with_full_disks(cluster.context, await find_causes(cluster, broken))
    buckets = sort_into_buckets(findings)
    headline = ", ".join(f"{bucket.count:,} {bucket.label}" for bucket in buckets[:4])
    if len(buckets) > 4:
        headline += ", and more"
    elif len(broken) == 1 and is_verdict(findings[0]):
        headline = f"node {broken[0].name} failed: {broken[0].summary}"
    examples = [bucket.findings[0] for bucket in buckets]
    advice = [each.category.advice for each in examples if each.category and each.category.advice]
    if visited := [job for job in broken if was_visited(job)]:
        doubts = (*doubts, f"In {visited[0].ref}, {failed_step(visited[0])}.")
        advice.insert(0, _VISITS_COUNT)
    if blocked := [job for job in jobs if never_starts(job)]:
        note = blocked[0].summary or blocked[0].reason
        knock_on.append(f"{count_tasks(blocked):,} will not start without your help: {note}.")
    diagnosis = Diagnosis(
        headline=headline if headline.endswith((".", "…")) else f"{headline}.",
        evidence=(f"Tasks: {counts}", *knock_on, *doubts),
        buckets=buckets,
        advice=" ".join(list(dict.fromkeys(advice))[:3]) or None,
        remedies=_group_remedies(ref, findings, is_dag=is_ended_dag(jobs)),
        starts_by_itself=False if blocked else None,
    )
    diagnosis = _with_suspect_nodes(diagnosis, ref, jobs)
    for each in examples:
        if each.own_error and each.own_error.excerpt:
            title = f"From the log of {each.job.ref} {each.job.label or ''}".rstrip()
            return replace(diagnosis, excerpt_title=title, excerpt=each.own_error.excerpt)
    return diagnosis


def _with_suspect_nodes(diagnosis: Diagnosis, ref: str, jobs: Sequence[Job]) -> Diagnosis:
    """If the failures share a node, say so, and offer a restart that avoids it."""
    if not (suspects := find_suspects(jobs, diagnosis.buckets)):
        return diagnosis
    flags = f"--avoid {quote(','.join(suspects.nodes))}"
    elsewhere = _remedy("If the machine is at fault, restart elsewhere", "restart", ref, flags)
    return replace(
        diagnosis,
        evidence=(*diagnosis.evidence, suspects.evidence),
        remedies=(elsewhere, *diagnosis.remedies),
        suspect_nodes=suspects.nodes,
    )


def _group_remedies(ref: str, findings: Sequence[Finding], *, is_dag: bool) -> tuple[Remedy, ...]:
    if is_dag and any(each.restart_cause in _MORE for each in findings):
        edited = "--edited" if findings[0].job.run else ""
        return (_remedy("Ask for more in the submit files, then resume", "restart", ref, edited),)
    remedies = []
    for cause, more in _MORE.items():
        if jobs := [each.job for each in findings if each.restart_cause is cause]:
            label = f"Restart {plural(count_tasks(jobs), 'task')} with {more}"
            flags = f"--cause {cause} {flag_for_more(cause, jobs)}"
            remedies.append(_remedy(label, "restart", ref, flags))
    if count := sum(each.job.count or 1 for each in findings if each.restart_cause not in _MORE):
        which = f"the other {count:,}" if remedies else plural(count, "task")
        remedies.append(
            _remedy(f"{'Then restart' if remedies else 'Restart'} {which}", "restart", ref)
        )
    return tuple(remedies)


async def _with_local_files(
    cluster: Cluster, selection: Selection, diagnosis: Diagnosis
) -> Diagnosis:
    """For a run whose code came from this machine, say how to send a fix or a missing file."""
    examples = (diagnosis.finding, *(bucket.findings[0] for bucket in diagnosis.buckets))
    own = [each for each in examples if each and (each.own_error or each.cause is Cause.EXIT_CODE)]
    tag = own[0].job.tag if own else None
    if not tag or not tag.run or any(job.run != tag.run for job in selection.jobs):
        return diagnosis
    run = await cluster.service(RunCache).run_of(tag, selection)
    if not run or not run.manifest.local:
        return diagnosis
    errors = [each.own_error for each in own[:_MOST_KINDS_OF_ERROR] if each.own_error]
    unsent = [each for error in errors if (each := await find_unsent(cluster.context, run, error))]
    advice = [*dict.fromkeys(each.advice for each in unsent), diagnosis.advice]
    remedies = list(diagnosis.remedies)
    plain = _remedy("", "restart", selection.words).command
    restart = next((each for each in remedies if each.command == plain), None)
    if restart and any(each.job.broken and each.restart_cause not in _MORE for each in own):
        # What follows "restart" in the label says which jobs: "it", "3 tasks" or "the other 2".
        at, which = remedies.index(restart), restart.label.lower().partition("restart ")[2]
        ref = f"{cluster.name}:{run.name}" if _is_one_job(run.manifest) else selection.words
        failures_explained = len(unsent) == max(1, len(diagnosis.buckets))
        if failures_explained and not any(each.restart_helps for each in unsent):
            del remedies[at]
        elif run.manifest.is_session_only:
            advice.append("A restart runs the function as it was. After a fix, submit it again.")
            remedies[at] = replace(restart, label=f"Restart {which} unchanged")
        elif run.manifest.has_local_files:
            remedies[at] = _remedy(f"{_MEND} restart {which}", "restart", ref, "--edited")
    return replace(
        diagnosis, advice=" ".join(filter(None, advice)) or None, remedies=tuple(remedies)
    )


def _is_one_job(manifest: Manifest) -> bool:
    # A submit file may queue any number of jobs, from a list that only the scheduler reads.
    uncounted = manifest.own and manifest.own.description and not manifest.own.indices
    return manifest.slots == 1 and not uncounted


async def _with_managers_remedy(
    cluster: Cluster, selection: Selection, diagnosis: Diagnosis
) -> Diagnosis:
    """For jobs that only their workflow manager may restart, advise resuming the workflow."""
    broken = [job for job in selection.jobs if job.broken] or selection.jobs
    manager = MANAGERS.get(broken[0].owner or "")
    remedies = [each for each in diagnosis.remedies if each.verb != "restart"]
    if (
        not manager
        or manager.role is Role.TASKS
        or len(remedies) == len(diagnosis.remedies)
        or any(job.owner != manager.name for job in broken)
    ):
        return diagnosis
    launch = await launch_of(cluster.context, broken[0])
    advice = [diagnosis.advice]
    if manager.role is Role.PIPELINE and not selection.is_group:
        placed = await cluster.with_attempts(selection, series=True)
        advice.append(describe_retries(cluster, placed, launch))
    if launch.resume and not launch.running:
        remedies.insert(0, Remedy(f"Mend that, then resume {manager.title}", "", launch.resume))
        advice.append(describe_left_out(launch))
    else:
        advice.append(how_to_resume(manager, launch))
    return replace(diagnosis, advice=" ".join(filter(None, advice)), remedies=tuple(remedies))
