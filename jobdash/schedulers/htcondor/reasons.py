"""Works out the cause of a hold or a removal, and puts it in plain words."""

import re
from dataclasses import replace
from functools import partial

from jobdash.model.job import Cause, Job, State
from jobdash.model.resources import explains_kill
from jobdash.model.units import MIB, format_duration, format_size
from jobdash.model.words import describe_end
from jobdash.schedulers.parts import Explanation

TO_BE_RELEASED = "to be released: "
_SPOOLING, _OUT_OF_RESOURCES, _OUTPUT_FAILED, _DISK_SUBCODE = 16, 34, 12, 104
_OUT_OF_PIECES, _OUR_PREFIX = (3, 124), "jobdash:"
"""The codes, and the start of the reason, of the hold after the last piece of `--continue`."""
_SIGTERM = 15
_CRASH_SIGNALS = (4, 6, 7, 8, 11)
_BY_A_PERSON = {1: "held with condor_hold", 15: "submitted on hold"}
_POLICIES = {3: "its own policy", 21: "the machine's policy", 26: "the site's policy"}
_HOLDS = {
    4: (Cause.OTHER, "its credentials are invalid", "Renew them."),
    6: (Cause.OTHER, "cannot run the executable", "Check its path, its mode and its #! line."),
    7: (Cause.OTHER, "cannot open its output file", "Create the file's folder."),
    8: (Cause.OTHER, "cannot open its input file", "Check the path of `input`."),
    9: (Cause.OTHER, "cannot stream its output", "Create the file's folder."),
    12: (Cause.TRANSFER, "could not send its output back", "Make it write all that it lists."),
    13: (Cause.TRANSFER, "could not get its input files", "Check transfer_input_files."),
    14: (Cause.OTHER, "cannot enter its work folder", "Create the folder."),
    22: (Cause.OTHER, "cannot open its event log", "Create the log's folder."),
    32: (Cause.TRANSFER, "its input is too large to transfer", "Send less."),
    33: (Cause.TRANSFER, "its output is too large to transfer", "Bring back less."),
    46: (Cause.TIMEOUT, "ran too long", None),
    47: (Cause.TIMEOUT, "ran too long", None),
}
_OUT_OF_DISK = "used more disk than it asked for"
_DISK = re.compile(r"request_?disk|disk.?usage", re.IGNORECASE)
_MEMORY = re.compile(r"memory|ResidentSetSize|\bOOM\b", re.IGNORECASE)
_PEAK = re.compile(r"(?:Peak|Last measured) usage: (\d{1,12}) megabytes")
_TIME = re.compile(
    r"time ?limit|timeout|(wall|run).?(clock|time)|too long|duration|StartDate", re.I
)
_STOCK_REASON = re.compile(r"The .*? expression '(.*)' evaluated to \w+", re.DOTALL)
_BY_POLICY = re.compile(r"PeriodicRemove|PERIODIC_REMOVE|TimerRemove")
_BY_COMMAND = re.compile(r"via condor_rm|by user|OtherJobRemoveRequirements|DAG (Abort|Removed)")


def held(job: Job, code: int | None, subcode: int | None, reason: str) -> Job:
    """Return the record of a job that was held with these codes and this reason."""
    job = replace(job, state=State.HELD, native_state="Held", reason=reason or None, cause=None)
    if code == _SPOOLING:
        return replace(job, state=State.PENDING, summary="its input is being spooled")
    if code in _BY_A_PERSON:
        return replace(job, summary=_BY_A_PERSON[code], exit_code=None, signal=None)
    if (code, subcode) == _OUT_OF_PIECES and reason.startswith(_OUR_PREFIX):
        summary = reason.removeprefix(_OUR_PREFIX).strip()
        return replace(job, cause=Cause.TIMEOUT, summary=summary, exit_code=None, signal=None)
    cause, summary = _hold_cause(code, subcode, reason)
    if crashed := _crashed(job, code, cause):
        return crashed
    # The signal is the one with which the hold ended the job.
    job = _with_true_peak(replace(job, cause=cause, exit_code=None, signal=None))
    return replace(job, summary=_shortage(job) or summary)


def _crashed(job: Job, code: int | None, cause: Cause) -> Job | None:
    """Return the held job's record if the hold only followed the program's own failure."""
    reason = job.reason or ""
    if "OnExitHold" in reason:
        own_signal = bool(job.signal)
    elif code == _OUTPUT_FAILED:
        # A job that crashed before it wrote a listed output is held for the missing file.
        own_signal = job.signal not in (None, _SIGTERM)
    elif cause is Cause.OTHER and code in _POLICIES:
        own_signal = job.signal in _CRASH_SIGNALS
    else:
        return None
    said = f": {reason}" if code in _POLICIES and _is_own_wording(reason) else ""
    if own_signal:
        return replace(job, cause=Cause.SIGNAL, summary=f"killed by {describe_end(job)}{said}")
    if job.exit_code:
        summary = f"exited with code {job.exit_code}{said}"
        return replace(job, cause=Cause.EXIT_CODE, summary=summary)
    return None


def _is_own_wording(reason: str) -> bool:
    """Tell whether a policy's author wrote this reason, as by `periodic_hold_reason`."""
    return bool(reason) and not _STOCK_REASON.match(reason)


def removed(job: Job, reason: str) -> Job:
    """Return the record of a removed job: failed if a policy removed it, otherwise cancelled."""
    job = replace(job, native_state="Removed", reason=reason or None, exit_code=None, signal=None)
    cause = None if _BY_COMMAND.search(reason) else _limit_named(reason)
    if cause is None and not _BY_POLICY.search(reason):
        return replace(job, state=State.CANCELLED, cause=None, summary=None)
    job = _with_true_peak(replace(job, state=State.FAILED, cause=cause or Cause.OTHER))
    return replace(job, summary=_shortage(job) or "removed by a policy")


def explain_hold(job: Job, code: int | None, disk_kib: int = 0) -> Explanation:
    evidence: tuple[str, ...] = (f"HTCondor says: {job.reason}",) if job.reason else ()
    if rule := job.extra.get("release"):
        evidence += (f"Its periodic_release: {rule}",)
    if job.releases_itself:
        why = (job.summary or "").removeprefix(TO_BE_RELEASED)
        meaning = f"It is held for now ({why}), and HTCondor will release it."
        return Explanation(meaning=meaning, starts_by_itself=True, evidence=evidence)
    stuck = partial(Explanation, starts_by_itself=False, evidence=evidence)
    if job.cause is None:
        meaning = f"It was {job.summary or 'held'}, and waits to be released."
        return stuck(meaning=meaning, remedy="release")
    advice = _HOLDS[code][2] if code in _HOLDS and not describe_end(job) else None
    if job.summary == _OUT_OF_DISK:
        advice = f"First give it more: `condor_qedit {job.id} RequestDisk {2 * disk_kib or 'KIB'}`."
    return stuck(meaning=f"HTCondor holds it: {job.summary}.", advice=advice, remedy="restart")


def explain_blocked(rest: Job) -> Explanation:
    """Explain why a factory does not make its remaining jobs."""
    advice = "Restart, release or cancel the held jobs"
    if "max_materialize" in (rest.summary or ""):
        advice += (
            f", or raise the limit: `jobdash edit {rest.cluster}:{rest.family} --max-running N`"
        )
    return Explanation(
        meaning=f"HTCondor makes no more of these jobs: they are {rest.summary}.",
        starts_by_itself=False,
        advice=f"{advice}.",
    )


def _hold_cause(code: int | None, subcode: int | None, reason: str) -> tuple[Cause, str]:
    """Return the cause of a hold, and a summary of it."""
    if code in _HOLDS:
        return _HOLDS[code][:2]
    # A machine with release 23.9 gives no subcode.
    names_disk = _DISK.search(reason) and not _MEMORY.search(reason) and not _TIME.search(reason)
    if (code, subcode) == (_OUT_OF_RESOURCES, _DISK_SUBCODE) or (
        names_disk and code in (_OUT_OF_RESOURCES, *_POLICIES)
    ):
        return Cause.OTHER, _OUT_OF_DISK
    if code == _OUT_OF_RESOURCES:
        return Cause.OUT_OF_MEMORY, "out of memory"
    if code in _POLICIES:
        said = stock[1] if (stock := _STOCK_REASON.match(reason)) else reason
        summary = f"held by {_POLICIES[code]}" + (f": {said}" if said else "")
        return _limit_named(reason) or Cause.OTHER, summary
    return Cause.OTHER, reason or "held for no stated reason"


def _limit_named(reason: str) -> Cause | None:
    """Tell whether a hold or removal reason blames memory or time. None if both or neither."""
    memory, time = _MEMORY.search(reason), _TIME.search(reason)
    if bool(memory) == bool(time):
        return None
    return Cause.OUT_OF_MEMORY if memory else Cause.TIMEOUT


def _with_true_peak(job: Job) -> Job:
    """Give a job that ran out of memory the peak that its reason states, and no stale sample."""
    if job.cause is not Cause.OUT_OF_MEMORY:
        return job
    stated, peak = _PEAK.search(job.reason or ""), job.peak_memory_bytes
    if stated and int(stated[1]):
        peak = int(stated[1]) * MIB
    elif not explains_kill(peak, job.memory_bytes):
        peak = None
    return replace(job, peak_memory_bytes=peak, peak_counts_cache=False)


def _shortage(job: Job) -> str | None:
    """Return a summary for a job that ran out of memory or time."""
    used, asked, limit = job.peak_memory_bytes, job.memory_bytes, job.time_limit_seconds
    if job.cause is Cause.OUT_OF_MEMORY:
        if used and asked and used > asked:
            return f"used {format_size(used)}, asked for {format_size(asked)}"
        return "out of memory"
    if job.cause is Cause.TIMEOUT:
        return f"ran over its {format_duration(limit)}" if limit else "ran too long"
    return None
