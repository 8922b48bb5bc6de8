"""Labels jobs, finds their workflow manager, and groups them into series. Reads no file.

A series is the jobs submitted by one run of a workflow manager (a launch), or by one shell loop.
Only similar jobs (siblings) can form one: those with the same manager, or the same script.
"""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from jobdash.cluster.managers.labels import Shared, label_from, own_parts, shared_terms, terms_of
from jobdash.cluster.managers.probes import awaits_result, needs_notes
from jobdash.cluster.managers.protocol import Claim, Manager, Role
from jobdash.cluster.managers.registry import Owner, find_owner
from jobdash.model.copying import changed
from jobdash.model.grouping import group_by
from jobdash.model.job import ENDED, LONGEST_LABEL, Invocation, Job, State

LOOP_GAP_SECONDS = 30
_LAUNCH_GAP_SECONDS = 900
_SMALLEST_LOOP = 3
_SMALLEST_LOOP_OF_UNLIKE_NAMES = 8
# A requeue resets the time of submission, so jobs with ids this close may still be one loop.
_NEAR_IDS = 50
_UNSUCCESSFUL = ENDED - {State.COMPLETED}
_NO_CLAIM = Claim()


class _Placement(NamedTuple):
    """A job's series id, and what to leave out of its label because similar jobs have it too."""

    series: str | None
    shared_terms: Shared = frozenset()
    names_differ: bool = False
    prefix: str = ""
    """The folder, or the subworkflow, that its label starts with."""


class _Member:
    """A job to be grouped with similar ones, and a cached copy with `label` and `series` set."""

    __slots__ = (
        *("claim", "described", "first", "job", "key"),
        *("manager", "number", "placement", "program", "terms"),
    )

    def __init__(self, job: Job, owner: Owner | None, first: Job, original: Invocation) -> None:
        """A restarted job is grouped by its `first` attempt and that one's command, `original`."""
        self.job, self.first = job, first
        self.manager = owner.manager if owner else None
        self.claim = owner.claim if owner else _NO_CLAIM
        self.number = _number(first.batch)
        self.placement: _Placement | None = None
        self.described = job
        self.terms = () if owner else terms_of(original)
        workdir = first.workdir or ""
        self.program = original.program
        if self.manager and self.in_launch:
            key = (job.user, self.manager.name, self.claim.place or job.family)
        elif owner:
            key = (job.user, workdir, _stem(first.name))
        else:
            # A loop may have one folder for each job. They then lie equally deep.
            script = original.program.rpartition("/")[2]
            key = (job.user, str(workdir.count("/")), _stem_in(workdir, script or first.name))
        self.key = sys.intern("\0".join(key))
        """Equal for jobs that may be grouped together. One string, so it is hashed only once."""

    @property
    def in_launch(self) -> bool:
        """Whether the job is grouped by the workflow run that submitted it, not by a shell loop."""
        return bool(self.manager and (self.claim.place is not None or self.job.group))

    def describe(self, placement: _Placement) -> Job:
        """Return a copy of the job with `label`, `series` and its workflow manager's facts set."""
        if placement != self.placement:
            self.placement, job, series = placement, self.job, placement.series
            if self.manager:
                self.described = self._as_managed(self.manager, placement)
            else:
                label = self._loop_label(placement)
                differs = series or label != job.label
                self.described = changed(job, series=series, label=label) if differs else job
        return self.described

    def _loop_label(self, placement: _Placement) -> str | None:
        """Return the folder and arguments that tell the job from the others, or else its name."""
        label = label_from(self.terms, placement.shared_terms)
        folder = placement.prefix
        if folder and folder not in re.split(r"[ =/]", label or ""):
            label = f"{folder} {label or ''}".rstrip()[:LONGEST_LABEL]
        return label or (self.job.name if placement.names_differ else None)

    def _as_managed(self, manager: Manager, placement: _Placement) -> Job:
        """Return the job with what its workflow manager knows added, or corrected."""
        job, claim, notes = self.job, self.claim, self.job.notes or {}
        label = f"{placement.prefix}:{claim.label}" if placement.prefix else claim.label
        fields: dict[str, Any] = {"owner": manager.name, "stage": claim.stage}
        if claim.stderr:
            fields["stderr"] = claim.stderr
        fields |= {name: notes[name] for name in ("stdout", "stderr") if name in notes}
        if verdict := manager.verdict(job):
            fields |= {"cause": None}
            fields |= {name: fact for name, fact in verdict._asdict().items() if fact is not None}
        job = changed(job, series=placement.series, label=label and label[:LONGEST_LABEL], **fields)
        return changed(job, summary="its result is not read yet") if awaits_result(job) else job


@dataclass(slots=True)
class _Siblings:
    """Jobs with the same workflow manager and `Claim.place`, or with the same script."""

    members: list[_Member]
    jobs: list[Job] = field(default_factory=list)
    """The jobs with label and series filled in, without the attempts that were retried."""
    retried: dict[str, list[Job]] = field(default_factory=dict)
    """The failed jobs that a workflow manager retried, by the id of their last attempt."""


class SeriesIndex:
    """Labels and groups one cluster's jobs after each poll, and redoes only what has changed."""

    def __init__(self, invocation_of: Callable[[Job], Invocation]) -> None:
        self._invocation_of = invocation_of
        self._members: dict[str, _Member] = {}
        self._siblings: dict[str, _Siblings] = {}
        self._plain_batches: set[str] = set()
        self.unread: dict[str, None] = {}
        """Ids of the jobs whose workflow manager's files need reading. Callers remove them."""

    def describe(self, latest: Collection[Job], known: Mapping[str, Job]) -> list[Job]:
        """Fill in each job's `label`, `owner` and `series`. Drop jobs that a manager has retried.

        `latest` has the latest attempt of each job, and `known` has earlier attempts too, by id.
        """
        jobs: list[Job] = []
        before, plain_before = self._members, self._plain_batches
        members: dict[str, _Member] = {}
        plain: set[str] = set()
        unowned: set[object] = set()
        for job in latest:
            if job.group and (job.batch in plain or job.batch in plain_before):
                plain.add(job.batch)
                jobs.append(job)
                continue
            member = before.get(job.id)
            if member is None or member.job is not job:
                first = known.get(job.origin, job) if job.tag else job
                invocation = self._invocation_of(job)
                original = invocation if first is job else self._invocation_of(first)
                signature = (job.name, job.workdir, invocation.program, job.event_log, job.tag)
                owner = None if signature in unowned else find_owner(job, invocation)
                if owner:
                    if owner.manager.probe(job, invocation) and needs_notes(job):
                        self.unread[job.id] = None
                elif job.group:  # An array needs no series, and may have 100,000 tasks.
                    plain.add(job.batch)
                    jobs.append(job)
                    continue
                else:
                    unowned.add(signature)
                member = _Member(job, owner, first, original)
            members[job.id] = member
        siblings = {}
        for key, some in group_by(members.values(), attrgetter("key")).items():
            old = self._siblings.get(key)
            siblings[key] = old if old and old.members == some else _describe_siblings(some)
            jobs += siblings[key].jobs
        self._members, self._siblings, self._plain_batches = members, siblings, plain
        return jobs

    def described(self, id: str) -> Job | None:
        """Return the job as `describe` last filled it in. None for a task of a plain job array."""
        member = self._members.get(id)
        return member.described if member else None

    def retried(self) -> dict[str, list[Job]]:
        """Return the attempts that a manager retried, oldest first, by the latest attempt's id."""
        return {
            id: [self._as_retried(job) for job in earlier]
            for siblings in self._siblings.values()
            for id, earlier in siblings.retried.items()
        }

    def _as_retried(self, job: Job) -> Job:
        """Point a retried job's stderr at a log of that attempt alone, which no retry rewrites."""
        member = self._members[job.id]
        return replace(job, stderr=member.claim.stderr or member.job.stderr or job.stderr)


def _describe_siblings(members: list[_Member]) -> _Siblings:
    """Split similar jobs by workflow run or submission loop, and fill in labels and series ids."""
    siblings = _Siblings(members)
    in_order = sorted(members, key=attrgetter("number"))
    if (manager := members[0].manager) and members[0].in_launch:
        for launch in _launches(in_order):
            siblings.jobs += _describe_launch(manager, launch, siblings.retried)
        return siblings
    loops: list[list[_Member]] = []
    loose: list[_Member] = []
    for in_folder in group_by(in_order, _workdir).values():
        for some in _loops(in_folder):
            if _is_loop(some):
                loops.append(some)
            else:
                loose += some
    # Only jobs that form no loop within their folder may form one across folders.
    rest: list[_Member] = []
    for some in _loops(sorted(loose, key=attrgetter("number"))) if loose else ():
        if len(set(map(_workdir, some))) >= _SMALLEST_LOOP and _is_loop(some):
            loops.append(some)
        else:
            rest += some
    for loop in loops:
        siblings.jobs += _describe_loop(loop)
    for in_folder in group_by(rest, _workdir).values():
        # Jobs that are all alike keep their whole arguments: there is nothing else to show.
        placement = _Placement(None, shared_terms({member.terms for member in in_folder}))
        siblings.jobs += [member.describe(placement) for member in in_folder]
    return siblings


def _describe_loop(loop: Sequence[_Member]) -> list[Job]:
    """Return a loop's jobs, labelled by their work folders or else by their scripts' folders."""
    folders = [_workdir(member) for member in loop]
    if len(set(folders)) == 1:
        folders = [_script_folder(folders[0], member.program) for member in loop]
    parts = {folder: tuple(folder.split("/")) for folder in set(folders)}
    own = own_parts(parts.values(), "/")
    series, shared = _series_id(loop), shared_terms(member.terms for member in loop)
    names_differ = len({member.first.name for member in loop}) > 1
    placements = {
        folder: _Placement(series, shared, names_differ, own[path])
        for folder, path in parts.items()
    }
    return [each.describe(placements[folder]) for each, folder in zip(loop, folders, strict=True)]


def _describe_launch(
    manager: Manager, launch: list[_Member], retried: dict[str, list[Job]]
) -> list[Job]:
    """Return the jobs of one run of a manager, without the attempts that it files in `retried`."""
    pipeline = manager.role is Role.PIPELINE
    several = launch[0].job.family != launch[-1].job.family
    series = _series_id(launch) if pipeline or several or manager.replaces_workers else None
    scopes = {
        stage: own_parts({member.claim.scope for member in some}, ":")
        for stage, some in group_by(launch, lambda member: member.claim.stage).items()
    }
    jobs = [
        member.describe(_Placement(series, prefix=scopes[member.claim.stage][member.claim.scope]))
        for member in launch
    ]
    superseded = set()
    for *earlier, last in _retried_steps(launch) if pipeline else ():
        retried[last.id] = earlier
        superseded |= {old.id for old in earlier}
    return [job for job in jobs if job.id not in superseded]


def _is_loop(members: Sequence[_Member]) -> bool:
    """Whether these similar jobs, submitted without a pause, are enough to be taken for a loop."""
    if len(members) >= _SMALLEST_LOOP_OF_UNLIKE_NAMES:
        return True
    if len(members) < _SMALLEST_LOOP:
        return False
    names = [(member.first.name, posixpath.basename(_workdir(member))) for member in members]
    # Names may differ in numbers, or in that each has its folder's name.
    stems = {_stem(name) for name, _ in names}
    return len(stems) == 1 or len({name.replace(folder, "") for name, folder in names}) == 1


def _loops(members: Sequence[_Member]) -> Iterator[list[_Member]]:
    """Split similar jobs, sorted by id, wherever there is a pause between their submissions."""
    times = [member.first.submitted or 0 for member in members]
    earliest_from = [*accumulate(reversed(times), min)][::-1]
    loop, last = [members[0]], times[0]
    for at, (before, member) in enumerate(pairwise(members), 1):
        submitted = times[at]
        if -1 <= submitted - last <= LOOP_GAP_SECONDS:
            last = submitted
        elif member.number - before.number > _NEAR_IDS:
            yield loop
            loop, last = [], submitted
        elif submitted < last:  # Those before it were requeued.
            last = submitted
        # It was requeued too if a job with a higher id carries the loop on.
        elif not member.first.requeues and (
            earliest_from[at] > last + LOOP_GAP_SECONDS
            or not any(0 <= each - last <= LOOP_GAP_SECONDS for each in times[at : at + _NEAR_IDS])
        ):
            yield loop
            loop, last = [], submitted
        loop.append(member)
    yield loop


def _launches(members: Sequence[_Member]) -> Iterator[list[_Member]]:
    """Split a workflow manager's jobs in one place, sorted by id, into the manager's runs."""
    if members[0].claim.serial:
        yield from _split_by_serial(members)
        return
    named: dict[str, list[_Member]] = {}
    for spell in _busy_spells(members):
        # A job that does not name its launch goes with the last one that does, or else the first.
        name = next((member.claim.launch for member in spell if member.claim.launch), None)
        if name is None:
            yield spell
            continue
        for member in spell:
            name = member.claim.launch or name
            named.setdefault(name, []).append(member)
    yield from named.values()


def _split_by_serial(members: Sequence[_Member]) -> Iterator[list[_Member]]:
    """Split jobs, sorted by id, wherever one of their manager's counters starts again."""
    launch: list[_Member] = []
    reached: dict[str, int] = {}
    for member in members:
        counter, value = member.claim.serial or ("", 0)
        if value <= reached.get(counter, -1):
            yield launch
            launch, reached = [], {}
        launch.append(member)
        reached[counter] = value
    yield launch


def _busy_spells(members: Sequence[_Member]) -> Iterator[list[_Member]]:
    """Split jobs, sorted by id, wherever 15 minutes passed with none of them in the queue."""
    spell: list[_Member] = []
    busy_until = 0.0
    for member in members:
        if spell and (member.first.submitted or 0) > busy_until + _LAUNCH_GAP_SECONDS:
            yield spell
            spell = []
        spell.append(member)
        busy_until = max(busy_until, member.job.last_seen)
    yield spell


def _retried_steps(launch: Sequence[_Member]) -> Iterator[list[Job]]:
    """Yield the attempts, oldest first, of each step that the workflow manager has retried.

    Jobs of one step count as attempts only if each failed before the next was submitted.
    """
    troubled = {each.claim.step for each in launch if each.described.state in _UNSUCCESSFUL}
    suspects = (each for each in launch if each.claim.step and each.claim.step in troubled)
    for alike in group_by(suspects, attrgetter("claim.step")).values():
        inputs_known = all(each.claim.inputs for each in alike)
        for step in (
            group_by(alike, attrgetter("claim.inputs")).values() if inputs_known else [alike]
        ):
            attempts = [each.described for each in step]
            if len(step) > 1 and all(
                old.described.state in _UNSUCCESSFUL
                and not old.claim.given_up
                and (old.job.ended or 0) <= (new.job.submitted or 0)
                for old, new in pairwise(step)
            ):
                yield attempts


def _workdir(member: _Member) -> str:
    return member.first.workdir or ""


@lru_cache(maxsize=256)
def _script_folder(workdir: str, program: str) -> str:
    return posixpath.dirname(posixpath.normpath(posixpath.join(workdir, program or "-")))


def _series_id(members: Sequence[_Member]) -> str:
    return sys.intern(f"@{members[0].job.family}")


def _number(batch: str) -> int:
    """Return the digits of a Slurm job id or an HTCondor cluster id, as a number to sort by."""
    digits = batch if batch.isdecimal() else re.sub(r"\D", "", batch)
    return int(digits[:18] or 0)


def _stem(name: str) -> str:
    """Replace the numbers in a name with `#`, so that `fit1` and `fit2` are alike."""
    return re.sub(r"\d+(?:\.\d+)?", "#", name)


@lru_cache(maxsize=256)
def _stem_in(workdir: str, name: str) -> str:
    """Return a name's `_stem`, with a `*` for the name of its folder, as in `liver/liver.sh`."""
    stem, folder = _stem(name), _stem(workdir.rpartition("/")[2])
    return "*" + stem[len(folder) :] if folder and stem.partition(".")[0] == folder else stem
