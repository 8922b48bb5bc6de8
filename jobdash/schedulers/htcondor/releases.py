"""Finds the holds that HTCondor will lift by itself, by `periodic_release` or the pool's rules.

Such a rule is a ClassAd expression over any of the job's attributes and the time. So condor_q
evaluates it, once for each hold, with the clock set to a series of later times.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from shlex import join
from typing import NamedTuple

from jobdash.model.job import Cause, Job, State
from jobdash.schedulers.htcondor.commands import HTCondorCommands, in_clusters, in_portions
from jobdash.schedulers.htcondor.reasons import TO_BE_RELEASED

# A ClassAd string that holds a regular expression for the clock.
_CLOCK = '"(?i)(?<![a-z0-9_])(time *[(] *[)]|(MY[.])?CurrentTime(?![a-z0-9_]))"'
_POOL_RULE = re.compile(r"^SYSTEM_PERIODIC_RELEASE(?:_(\w+))? = (.+)$", re.MULTILINE | re.I)
_LATER_SECONDS = (0, *(15 * 2**n for n in range(17)))  # Up to 11 days.
# By default, the schedd looks at the rules every 20 minutes at the least.
_OVERDUE_SECONDS = 1500


class _Forecast(NamedTuple):
    """Whether a hold will be lifted, and when to ask again if it is still there."""

    is_lifted: bool
    expires: float


class Releases:
    """Sets `Job.releases_itself` on the held jobs that a release rule applies to."""

    def __init__(self, commands: HTCondorCommands) -> None:
        self._commands = commands
        self._pool_rules: list[str] | None = None
        self._forecasts: dict[str, tuple[Job, _Forecast, Job]] = {}
        """By id: a held job's record, its forecast, and the record with the forecast filled in."""

    async def foresee(self, jobs: list[Job], *, is_whole_queue: bool = False) -> list[Job]:
        """Return the jobs, just read from the queue, with their holds' outlook filled in."""
        held = await self._under_a_rule(jobs)
        now, known = self._commands.shell.now(), self._forecasts
        found = {
            job.id: old
            for job in held
            if (old := known.get(job.id)) and old[0] == job and now < old[1].expires
        }
        if new := [job for job in held if job.id not in found]:
            delays = await self._seconds_until_release({job.batch for job in new})
            for job in new:
                # A job that is no longer held has just been released. The next poll will show it.
                delay = delays.get(job.id, -_OVERDUE_SECONDS)
                forecast = _Forecast(delay is not None, now + (delay or 0) + _OVERDUE_SECONDS)
                found[job.id] = job, forecast, _with_outlook(job, forecast.is_lifted)
        self._forecasts = found if is_whole_queue else known | found
        return [found[job.id][2] if job.id in found else job for job in jobs] if found else jobs

    async def in_doubt(self, jobs: Iterable[Job]) -> list[Job]:
        """Return those that were logged as held, and whose ads may tell another story.

        A rule may lift the hold, or a crash may be behind it.
        """
        broken = [job for job in jobs if job.state is State.HELD and job.broken]
        vague = [job for job in broken if job.cause in (Cause.TRANSFER, Cause.OTHER)]
        return [*vague, *await self._under_a_rule(broken)]

    async def _under_a_rule(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the held jobs that have a rule of their own, or that the pool's rules may free."""
        held = [job for job in jobs if job.state is State.HELD and not job.spans]
        if self._pool_rules is None and any(job.cause for job in held):
            # This reads files and asks no daemon, so it is not counted.
            script = "condor_config_val -expand -dump SYSTEM_PERIODIC_RELEASE"
            self._pool_rules = pool_rules((await self._commands.run(script, count=0)).text)
        return [job for job in held if "release" in job.extra or (self._pool_rules and job.cause)]

    async def _seconds_until_release(self, clusters: set[str]) -> dict[str, int | None]:
        """Return by id, for each held job, a time by which its rules are met; None for never."""
        columns = _columns(self._pool_rules or ())
        delays: dict[str, int | None] = {}
        for some in in_portions(sorted(clusters)):
            held = f"JobStatus == 5 && {in_clusters(some)}"
            query = join(["condor_q", "-allusers", "-constraint", held, "-af:j", *columns])
            for line in (await self._commands.ask(query)).decode(errors="replace").splitlines():
                id, _, answers = line.partition(" ")
                delays[id] = _first_delay([word == "true" for word in answers.split()])
        return delays


def pool_rules(dump: str) -> list[str]:
    """Return the release expressions that are in force, from `condor_config_val -dump`."""
    rules = {name.upper(): rule.strip() for name, rule in _POOL_RULE.findall(dump)}
    names = ["", *re.findall(r"\w+", rules.get("NAMES", "").upper())]
    return [rules[name] for name in names if rules.get(name, "").lower() not in ("", "false")]


def _columns(rules: Sequence[str]) -> list[str]:
    """Return the expressions for condor_q to print. `_first_delay` reads their values."""
    # In condor_q's columns, a backslash escapes nothing but a quote.
    quoted = ('"' + rule.replace('"', '\\"') + '"' for rule in rules)
    sources = ["unparse(PeriodicRelease)", *quoted]

    def is_met(later: int) -> str:
        shifted = (f'replaceall({_CLOCK}, {each}, "(time()+{later})")' for each in sources)
        return " || ".join(f"ifThenElse(eval({each}), true, false) =?= true" for each in shifted)

    # The schedd sends only the attributes that a column names outside a string.
    names = sorted({f"'{name}'" for rule in rules for name in re.findall(r"[A-Za-z_]\w*", rule)})
    was_held = f"EnteredCurrentStatus < time() - {_OVERDUE_SECONDS}"
    return [
        "HoldReasonCode =?= 1",
        f"{was_held} && ({is_met(-_OVERDUE_SECONDS)})",
        *map(is_met, _LATER_SECONDS),
        f"size({{{','.join(names)}}})",
    ]


def _first_delay(answers: Sequence[bool]) -> int | None:
    """Return the seconds after which a rule is first met, or None if the hold will stay."""
    if not any(met := answers[2:]):
        return None
    by_condor_hold, was_met_long_ago = answers[:2]
    # No rule lifts a condor_hold. One that has long been met in vain is switched off or capped.
    if by_condor_hold or (was_met_long_ago and met[0]):
        return None
    return _LATER_SECONDS[met.index(True)]


def _with_outlook(job: Job, is_lifted: bool) -> Job:
    summary = f"{TO_BE_RELEASED}{job.summary}" if is_lifted else job.summary
    return replace(job, releases_itself=is_lifted, summary=summary)
