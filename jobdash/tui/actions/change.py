"""The dashboard's cancel, hold, release, edit, restart and rerun.

Each first decides which jobs it affects, asks the user, and then reports what the scheduler did.
"""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.control import applies_to, editable
from jobdash.errors import JobdashError, UnreachableError
from jobdash.features.restart.execute import carry_out, new_ids
from jobdash.features.restart.layout import describe_fields, render_plan
from jobdash.features.restart.planner import Override, RestartPlan, plan_rerun, plan_restart
from jobdash.features.why.suspect_nodes import find_suspects
from jobdash.model.actions import Action, Outcome, Result
from jobdash.model.chains import named_whole
from jobdash.model.grouping import group_by
from jobdash.model.job import Cause, Job, Selection, State, count_tasks
from jobdash.model.names import is_ended_dag, name_beside
from jobdash.model.request import Change, resources_for, split_words
from jobdash.model.text import one_line, plural
from jobdash.model.words import describe_counts
from jobdash.monitor.monitor import Monitor
from jobdash.present.chains import describe_fates
from jobdash.present.labels import describe_outcomes, limit_label, name_jobs
from jobdash.tui.dialogs.plan import SWITCH, PlanDialog, Proposal
from jobdash.tui.dialogs.question import Question
from jobdash.tui.table.columns import GroupNote
from jobdash.tui.table.navigation import TableNavigation
from jobdash.tui.table.rows import Group, Row, jobs_of, lead_of, select
from jobdash.tui.table.widget import JobTable
from jobdash.tui.workers import in_background, tell

_PAST_TENSE = {
    "cancel": "cancelled",
    "hold": "held",
    "release": "released",
    "edit": "edited",
    "restart": "restarted",
}
_NAMED_ROWS = 200
_LAST_WAIT_SECONDS = 1.5
_Work = TypeVar("_Work")
_FIELDS = tuple(resources_for("edit"))
_LIMIT = "max-running"
_TRUST = "a"
"""The key that confirms a plan despite a warning, such as that a job's script has changed."""
Plans = Mapping[str, RestartPlan]
"""Restart plans, by the name of their cluster."""
_HOW_TO_ADJUST = Text("Type a value, such as 8G or 4h, or a factor, such as 2x.", "dim")


def applies(verb: str, row: Row) -> bool:
    """Tell whether an action such as `cancel` applies to any job in this table row.

    For a group, only a few sample jobs are checked, so its size does not matter.
    """
    if verb == "restart":
        return bool(row.broken) or (isinstance(row, Job) and row.state is State.CANCELLED)
    if isinstance(row, Group):
        return any(applies(verb, job) for job in row.samples)
    return editable(row) if verb == "edit" else applies_to(Action(verb), row)


class ChangeActions:
    """Handles the keys that change jobs."""

    def __init__(self, monitor: Monitor, table: JobTable, navigation: TableNavigation) -> None:
        self._monitor, self._table, self._navigation = monitor, table, navigation
        self.under_way: list[str] = []
        """The actions, such as `cancel`, that the scheduler has not confirmed yet."""

    async def let_finish(self) -> str | None:
        """Wait briefly for changes under way, before quitting. Return a warning if one is left."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WAIT_SECONDS):
                while self.under_way:
                    await asyncio.sleep(0.05)
        if not self.under_way:
            return None
        return f"The {self.under_way[0]} was not confirmed yet. `jobdash ls` shows how it stands."

    def action_cancel(self) -> None:
        self.offer_cancel(self._table.targets())

    def offer_cancel(self, rows: Sequence[Row]) -> None:
        self._control(Action.CANCEL, "only jobs that wait or run can be cancelled", rows)

    def action_hold(self) -> None:
        self._control(Action.HOLD, "only jobs that wait or run can be held")

    def action_release(self) -> None:
        self._control(Action.RELEASE, "only held jobs can be released")

    def _rows(self, verb: str, why_not: str, among: Sequence[Row] = ()) -> list[Row]:
        """Return the rows that the action `verb` applies to, by default of the table's targets.

        If there are none, show the user `why_not`.
        """
        among = among or self._table.targets()
        rows = [row for row in among if applies(verb, row)]
        if not rows:
            where = "among the marked" if self._table.marks or among[1:] else "here"
            tell(self._table, f"Nothing to {verb} {where}: {why_not}.", "warning")
        return rows

    def _control(self, action: Action, why_not: str, among: Sequence[Row] = ()) -> None:
        """Ask for confirmation, then cancel, hold or release the targeted jobs."""
        if not (rows := self._rows(action, why_not, among)):
            return
        jobs = [job for row in rows for job in jobs_of(row) if applies(action, job)]
        groups = (row for row in rows if isinstance(row, Group))
        unfiltered = (row for row in groups if row.whole is row and not row.stage)
        selections = [Selection(row.cluster, row.group, tuple(row.jobs)) for row in unfiltered]

        def whole(cluster: str) -> set[str]:
            return named_whole(each for each in selections if each.cluster == cluster)

        def confirmed(_: str) -> None:
            self._carry_out(
                action, _by_cluster(jobs), lambda to, some: to.control(action, some, whole(to.name))
            )

        effects = []
        if action is Action.CANCEL:
            for name, some in _by_cluster(jobs).items():
                with suppress(UnreachableError):  # The cancel itself reports that.
                    chains = self._monitor.cluster(name).chains
                    effects += describe_fates(chains.fates(some, chains.polled(), whole(name)))
        Question(
            f"{action.capitalize()} {plural(_tasks(jobs), 'job')}?",
            Stack(*(Text(f"{line}\n", "yellow") for line in effects), _listed(action, rows)),
            {"y": f"{action} {'it' if _tasks(jobs) == 1 else 'them'}", "n": "no"},
            classes="grave" if action is Action.CANCEL else "",
        ).open(confirmed)

    def action_edit(self) -> None:
        if not (rows := self._rows("edit", "only waiting or held jobs can be edited")):
            return
        jobs = [job for row in rows for job in jobs_of(row) if applies("edit", job)]
        groups = [self._table.shown.top_rows.group_of(row) for row in rows]
        has_limit = all(group and not group.series for group in groups)
        limits = {str(group.max_running or "") for group in groups if group}
        assumed = describe_fields(jobs) | {_LIMIT: " or ".join(sorted(filter(None, limits)))}
        assumed["after"] = "refs to wait for, or none"

        async def propose(values: Mapping[str, str]) -> Proposal[Change]:
            change = Change.of(values)
            new = describe_fields([change.applied_to(job) for job in jobs])
            words = ", ".join(f"{name} {value}" for name, value in new.items())
            news = [f"New request: {words}"] if change.sets_resources else []
            if change.max_running is not None:
                limit = limit_label(change.max_running) or "none"
                news.append(f"New limit for the whole array or run: {limit}")
            if change.after is not None:
                for name, some in _by_cluster(jobs).items():
                    await self._monitor.cluster(name).awaiting.check(some, change.after)
                news.append(f"Will wait for: {one_line(', '.join(change.after)) or 'no other job'}")
            prompt = Text("\n".join(news), "bold") if change else _HOW_TO_ADJUST
            body = Stack(_listed("edit", rows), Text(), prompt)
            return Proposal(change, body, {"y": "edit"} if change else {}, assumed)

        def confirmed(answer: tuple[Change, str]) -> None:
            self._carry_out("edit", _by_cluster(jobs), lambda to, some: to.edit(some, answer[0]))

        title = f"Edit {plural(_tasks(jobs), 'job')}"
        fields = [*_FIELDS, _LIMIT] if has_limit else [*_FIELDS]
        with suppress(UnreachableError):
            if all(self._monitor.cluster(name).chains.are_possible for name in _by_cluster(jobs)):
                fields = [*fields, "after"]
        PlanDialog(title, fields, propose, start_in_fields=True).open(confirmed)

    def action_restart(self) -> None:
        if not (rows := self._rows("restart", "a restart reruns only what failed")):
            return

        async def propose(values: Mapping[str, str]) -> Proposal[Plans]:
            change = Change.of(values)
            selections: dict[Cluster, list[Selection]] = {}
            for row in rows:
                cluster, selection = await select(self._monitor, row)
                selections.setdefault(cluster, []).append(selection)
            plans = await asyncio.gather(
                *(
                    plan_restart(to, some, change, propose=True, override=Override.LIMITS)
                    for to, some in selections.items()
                )
            )
            named = {to.name: p for to, p in zip(selections, plans, strict=True) if p.steps}
            if not named:
                raise JobdashError(
                    "Nothing to restart: by now the scheduler shows none of it as failed."
                )
            return _with_edited_choice(named, partial(_restart_proposal, suspects=suspects))

        def confirmed(answer: tuple[Plans, str]) -> None:
            plans, trust = answer[0], answer[1] == _TRUST
            self._navigation.note_restarted(job for plan in plans.values() for job in plan.jobs)
            self._carry_out("restart", plans, partial(carry_out, trust=trust))

        what = rows[0].shown_ref if len(rows) == 1 else "the marked jobs"
        lost = any(job.cause is Cause.NODE_FAILURE for row in rows for job in jobs_of(row))
        suspects = ",".join(node for row in rows for node in self._suspect_nodes(row))
        # A workflow manager's jobs are refused, so drop the fields to make room for the reason.
        # An ended DAG takes its requests from its own files.
        no_fields = all(lead_of(row).stage or is_ended_dag(jobs_of(row)) for row in rows)
        fields = [*_FIELDS, "env", "avoid"] if lost or suspects else [*_FIELDS, "env"]
        PlanDialog(f"Restart {what}", [] if no_fields else fields, propose).open(confirmed)

    def _suspect_nodes(self, row: Row) -> Sequence[str]:
        """Return the nodes that the diagnosis of a group blames."""
        note = self._table.from_logs.get((row.cluster, row.id))
        buckets = note.buckets if isinstance(note, GroupNote) else ()
        found = find_suspects(row.whole.jobs, buckets) if isinstance(row, Group) else None
        return found.nodes if found else ()

    def action_rerun(self) -> None:
        rows = self._table.targets()
        if len(rows) != 1:
            advice = "Put the cursor on one job to run again, with no others marked."
            tell(self._table, advice, "warning")
            return
        (row,) = rows
        prefilled: str | None = None

        async def propose(values: Mapping[str, str]) -> Proposal[Plans]:
            nonlocal prefilled
            fields = dict(values)
            text = fields.pop("args", "")
            # Unedited arguments count as not given, so warnings about their quoting still show.
            arguments = None if text == (prefilled or "") else split_words(text)
            cluster, selection = await select(self._monitor, row)
            change = Change.of(fields)
            plan = await plan_rerun(cluster, selection, change, arguments, override=Override.LIMITS)
            proposal = _with_edited_choice({cluster.name: plan}, _rerun_proposal)
            if prefilled is None and arguments is None:
                prefilled = one_line(shlex.join(plan.steps[0].arguments))
                return replace(proposal, filled={"args": prefilled})
            return proposal

        def confirmed(answer: tuple[Plans, str]) -> None:
            self._carry_out("rerun", answer[0], partial(carry_out, trust=True))

        title = f"Run {row.shown_ref} again"
        PlanDialog(title, ["args", "env", *_FIELDS], propose).open(confirmed)

    def _carry_out(
        self,
        verb: str,
        work: Mapping[str, _Work],
        do: Callable[[Cluster, _Work], Awaitable[list[Outcome]]],
    ) -> None:
        """Call `do` in the background with each cluster's work, and show the outcomes."""

        async def on_cluster(name: str) -> None:
            try:
                outcomes = await do(self._monitor.cluster(name), work[name])
            finally:
                self.under_way.remove(verb)
                self._monitor.nudge(name)
            lines, went_well = _report(verb, name, outcomes)
            tell(self._table, "\n".join(lines), "information" if went_well else "error")

        if verb != "rerun":
            self._table.unmark()
        for name in work:
            self.under_way.append(verb)
            in_background(self._table, partial(on_cluster, name))


def _report(verb: str, cluster: str, outcomes: Sequence[Outcome]) -> tuple[Sequence[str], bool]:
    """Return the lines that tell how an action went, and whether it went well."""
    if verb != "rerun":
        went_well = all(each.result in (Result.DONE, Result.SKIPPED) for each in outcomes)
        return list(describe_outcomes(_PAST_TENSE[verb], outcomes)), went_well
    failed = [each for each in outcomes if each.result is not Result.DONE]
    refs = ", ".join(f"{cluster}:{id}" for id in new_ids(outcomes))
    lines = [f"Submitted {refs}"] if refs else []
    return [*lines, *describe_outcomes("rerun", failed)], not failed


def _tasks(jobs: Sequence[Job]) -> int:
    """Count the jobs, with each array task as one. If that gives 0, use `len(jobs)`.

    A DAGMan job, for example, counts as no task.
    """
    return sum(job.count for job in jobs) or len(jobs)


def _by_cluster(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    return group_by(jobs, lambda job: job.cluster)


def _listed(verb: str, rows: Sequence[Row]) -> RenderableType:
    """List the rows that an action is about to change, for its dialog."""
    lines = []
    for row in rows[:_NAMED_ROWS]:
        jobs = [job for job in jobs_of(row) if applies(verb, job)]
        counts = describe_counts(jobs) if row.count > 1 else row.state
        ref, title = row.shown_ref[:200], name_beside(row.shown_id, row.title)[:200]
        parts = Text(one_line(ref), "bold"), Text(one_line(title)), Text(counts, "dim")
        lines.append(Text("  ").join(filter(None, parts)))
        if isinstance(row, Group) and row.whole is not row:
            lines.append(Text(f"  only {name_jobs(jobs, most=20)}"))
    if len(rows) > _NAMED_ROWS:
        lines.append(Text(f"and {len(rows) - _NAMED_ROWS:,} more of the marked rows"))
    return Stack(*lines)


def _with_edited_choice(
    plans: Plans, propose: Callable[[Plans], Proposal[Plans]]
) -> Proposal[Plans]:
    """Return the dialog's content for the plans, which `propose` builds.

    If a job's files were edited after submission, say so first, and add a key to switch to them.
    """
    if not any(plan.has_edited for plan in plans.values()):
        return propose(plans)
    edited = propose({name: plan.with_edited() for name, plan in plans.items()})
    other = _headed(edited, "This runs your edited files.", "green", "files as submitted")
    # Whether the old files can still be run is for the plan to say: no copy may be left.
    changed = "Your files have changed."
    return replace(_headed(propose(plans), changed, "yellow", "edited files"), other=other)


def _headed(proposal: Proposal[Plans], fact: str, colour: str, switch: str) -> Proposal[Plans]:
    """Put a line above the plan that tells of the edited files, and of the key that switches."""
    line = Text.assemble((f"{fact} ", colour), (SWITCH, "bold blue"), f": {switch}")
    return replace(proposal, body=Stack(line, proposal.body), switch=switch)


def _restart_proposal(plans: Plans, suspects: str) -> Proposal[Plans]:
    steps = [step for plan in plans.values() for step in plan.steps if not step.refusal]
    everything = sum(count_tasks(step.jobs) for step in steps)
    certain = sum(count_tasks(step.jobs) for step in steps if not step.doubt)
    answers = {"y": f"restart {certain:,}"} if certain else {}
    if everything > certain:
        answers[_TRUST] = f"restart {everything:,} despite the doubt"
    assumed = _placeholders([job for step in steps for job in step.jobs])
    raised = describe_fields([step.amendment.resources for step in steps])
    assumed |= {name: f"{value} where it ran short" for name, value in raised.items()}
    suspects = ",".join(filter(None, (suspects, *(plan.suspect_nodes for plan in plans.values()))))
    assumed["avoid"] = f"nodes to keep off, as in {suspects}"
    return Proposal(plans, Stack(*map(render_plan, plans.values())), answers, assumed)


def _rerun_proposal(plans: Plans) -> Proposal[Plans]:
    (plan,) = plans.values()
    answers = {"y": "submit"}
    if plan.has_doubts or plan.risks_results:
        answers = {_TRUST: f"submit despite the {'doubt' if plan.has_doubts else 'risk'}"}
    assumed = _placeholders(plan.jobs[:1]) | {"args": "none"}
    return Proposal(plans, render_plan(plan), answers if plan.count else {}, assumed)


def _placeholders(jobs: Sequence[Job]) -> dict[str, str]:
    """Return the dialog's placeholders by field name, such as `4 GB, as before` for `mem`."""
    before = {"gpus": "none"} | describe_fields(jobs)
    placeholders = {name: f"{value}, as before" for name, value in before.items()}
    return placeholders | {"env": "variables to set, as in LR=0.3 SEED=2"}
