"""Guidance for the user: the footer's keys, the text of an empty table, and the welcome."""

from collections.abc import Mapping
from itertools import compress

from rich.text import Text
from textual.app import App

from jobdash import keymap, this_machine
from jobdash.features.logs.progress import Progress
from jobdash.features.notify.events import ClusterView
from jobdash.model.filter import Filter
from jobdash.model.job import Job, State
from jobdash.model.text import one_line, plural
from jobdash.tui.actions.change import applies
from jobdash.tui.dialogs.question import Question
from jobdash.tui.header import clusters_in_use
from jobdash.tui.panes.panes import Panes
from jobdash.tui.table.columns import GroupNote
from jobdash.tui.table.rows import Group, Row, key_of
from jobdash.tui.table.state import Shown
from jobdash.tui.widgets.line_widget import Line, piece

# By key: a command for a user with no cluster, its title, and what it does.
_FIRST_STEPS = {
    "d": ("demo", "The demo", "runs sample jobs here, in a temporary folder."),
    "s": ("setup", "Set-up", "connects to your cluster and writes the config."),
}


def suggest(panes: Panes) -> tuple[list[str], dict[str, str]]:
    """Return the footer's action ids, most useful first, and custom labels for them by id."""
    table = panes.table
    row, view = table.current, table.shown.view
    if panes.log_pane.has_focus_within:
        return ["back", *(key.id for key in keymap.LOG if key.hint), "zoom"], {}
    if panes.details.task_map.has_focus:
        words = {"fold": "go to task", "failed": "next failure", "focus": "diagnosis"}
        return ["fold", "failed", "back", "focus", "zoom"], words
    if panes.details.has_focus_within or panes.live.has_focus_within:
        repairs = [action for action, fits in _main_actions(row) if fits] if row else []
        return ["back", "down", "zoom", *repairs], {"down": "scroll"}
    if table.marks:
        bulk = ["restart", "fetch", "cancel", "back", "mark", "hold", "release", "edit"]
        return bulk, {"back": "close" if panes.any_open else "unmark"}
    candidates = [
        ("focus", panes.any_open),
        ("back", panes.any_open or view.narrowed),
        ("failed", table.shown.top_rows.any_broken and not view.narrowed),
        *(_row_actions(row, panes) if row else [("filter", True), ("history", True)]),
        ("zoom", panes.any_open),
    ]
    words = {
        "focus": "scroll log" if panes.log_open else "scroll",
        "back": "close" if panes.any_open else "all",
        "details": "why" if row and _needs_explaining(row) else "details",
        "fold": "fold" if row and key_of(row) in table.shown.opened else "unfold",
        "history": "look further back",
        "palette": "actions",
    }
    return [*(action for action, fits in candidates if fits), "refresh", "palette", "quit"], words


def _needs_explaining(row: Row) -> bool:
    return bool(row.broken) or (isinstance(row, Job) and row.state in (State.PENDING, State.HELD))


def _main_actions(row: Row) -> list[tuple[str, object]]:
    """Return (action id, whether it applies to this row) for the commonest actions on a job."""
    return [
        ("restart", applies("restart", row)),
        ("release", applies("release", row)),
        ("fetch", row.started is not None and not row.active),
        ("cancel", row.active),
    ]


def _row_actions(row: Row, panes: Panes) -> list[tuple[str, object]]:
    """Return (action id, whether to suggest it for this row) pairs. An id may occur twice."""
    shown, from_log = panes.table.shown, panes.table.from_logs.get((row.cluster, row.id))
    view, is_group, runs = shown.view, isinstance(row, Group), row.state is State.RUNNING
    restart, *other_main_actions = _main_actions(row)
    return [
        ("details", not panes.details_open and _needs_explaining(row)),
        ("log", not panes.log_open),
        ("details", not panes.details_open),
        ("task_map" if panes.details_open else "fold", is_group),
        ("shell", runs and panes.lower is panes.live),
        ("forward", runs and panes.lower is panes.live),
        ("mark_all", view.narrowed and len(shown.matches) > 1),
        restart,
        ("metrics", isinstance(from_log, GroupNote) and from_log.best),
        ("files", row.started is not None and not row.active),
        ("dismiss", row.broken and (view.only_failed or view.only_new)),
        *other_main_actions,
        (
            "metrics",
            row.started if is_group else isinstance(from_log, Progress) and from_log.metric,
        ),
        ("filter", True),
        ("search_logs", is_group and row.started),
        ("files", row.started),
        ("live", runs and panes.lower is not panes.live),
        ("fetch", True),
        ("mark", True),
        ("edit", applies("edit", row)),
        ("hold", applies("edit", row) and applies("hold", row)),
    ]


def explain_empty(
    shown: Shown, clusters: Mapping[str, ClusterView], labels: Mapping[str, str]
) -> list[Line]:
    """Return the lines that an empty table shows: why it is empty, and what to do next."""

    def say(headline: str, *ways: tuple[str, str]) -> list[Line]:
        lines = [[piece(one_line(headline), "bold")], []]
        return lines + [[piece(f"{key}  ", "bold blue"), piece(what)] for key, what in ways]

    view = shown.view
    further = (labels["history"], "look further back")
    others = []
    if users := ",".join(Filter(view.filter_text).users):
        others.append((f"jobdash ls user:{users}", "lists another user's jobs"))
        others.append(("users = [...]", "in the cluster's config shows them here"))
    if shown.top_rows.rows:
        headline = "Nothing has failed." if view.only_failed else "Every job has finished."
        if view.only_failed and shown.top_rows.any_broken:
            headline = "Every failure has been dismissed."
        if view.only_new:
            what = "failure" if view.only_failed else "ending"
            headline = f"No new {what} since you last looked."
        if view.filter_text:
            switches = (view.only_new, view.only_failed, view.hide_finished)
            also = "".join(compress((" new", " failed", " unfinished"), switches))
            headline = f"No{also} job matches “{view.filter_text}”."
        total = plural(shown.top_rows.counts.total(), "job")
        return say(headline, (labels["back"], f"show all {total}"), further, *others)
    if not clusters:
        return say("No cluster yet.", ("jobdash setup", "adds one"))
    in_use = clusters_in_use(clusters)
    if any(each.error for each in in_use if each.stale):
        return say(
            "The jobs are not known: see the message above.",
            (labels["refresh"], "try again now"),
            ("jobdash doctor", "checks each step of the connection"),
        )
    if waiting := [each.name for each in in_use if each.stale]:
        return [[piece(one_line(f"Asking {', '.join(waiting)} for your jobs…"), "dim")]]
    return say(
        f"No jobs on {' or '.join(each.name for each in in_use)}. New ones will appear here.",
        further,
        (labels["capacity"], "see what is free"),
        *others,
    )


def welcome(app: App[object]) -> None:
    """Ask a user who has no cluster whether to run the demo or the set-up command."""
    body, commands = Text("No cluster is set up, and this machine has no scheduler.\n\n"), {}
    for key, (command, title, effect) in _FIRST_STEPS.items():
        if command != "demo" or not this_machine.WINDOWS:
            body.append(title, "bold").append(f" {effect}\n")
            commands[key] = command
    body.append("\nWith no set-up at all: jobdash -H user@login.example.edu", "dim")
    answers = {**commands, "n": "neither" if len(commands) > 1 else "not now", "q": "quit"}
    Question("Welcome to jobdash", body, answers).open(lambda key: app.exit(commands.get(key)))
