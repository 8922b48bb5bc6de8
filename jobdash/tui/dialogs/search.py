"""The dialog that searches the logs of many jobs, and shows each match in its place."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from textual.widgets import Input

from jobdash.cluster.cluster import Cluster
from jobdash.errors import JobdashError
from jobdash.features.logs.grep import Match, grep_logs, offset_of
from jobdash.keymap import Keymap
from jobdash.model.job import Job
from jobdash.model.text import one_line, plural
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.footer import Footer
from jobdash.tui.logs.file_pane import FilePane
from jobdash.tui.widgets.cursor_list import CursorList
from jobdash.tui.widgets.line_widget import Line, fit, piece
from jobdash.tui.workers import in_background

_MOST_MATCHES = 10_000
_LONGEST_LINE = 500
_SETTLE_SECONDS = 0.06


class _EnoughMatchesError(Exception):
    """Ends a search that has found more than anyone would read."""


class LogSearch(Dialog[Job]):
    """Lists the matching lines of some jobs' logs. Its result is the job that the user picks."""

    def __init__(self, keys: Keymap, title: str, jobs: Mapping[Cluster, Sequence[Job]]) -> None:
        self._active_keys, self._jobs = keys, jobs
        self._pattern = Input(placeholder="a word or a pattern, such as NaN|Error", compact=True)
        self._list: CursorList[Match] = CursorList(self._line_of, self._show_context)
        self._context_pane = FilePane(keys.labels)
        self._context_pane.display = False
        self._summary: Line = []
        self._summary_bar = Footer(lambda: (self._summary, []), lambda _: None)
        self._label_width = 0
        parts = [self._pattern, self._summary_bar, self._list, self._context_pane]
        super().__init__(title, parts, {}, classes="page full whole")

    def choices(self) -> Mapping[str, str]:
        if self._pattern.has_focus:
            return {"enter": "search", "escape": "close"}
        if self._context_pane.has_focus_within:
            return {
                "↑↓": "scroll",
                self._active_keys.short_key("log_search"): "search",
                "escape": "back",
            }
        again = {self._active_keys.short_key("filter"): "search again"}
        return {"↑↓": "match", "enter": "go to job", "tab": "log", **again, "escape": "close"}

    def take(self, key: str) -> bool:
        action = self._active_keys.action_of(key, ("filter", "search_logs", "quit"))
        if self._context_pane.has_focus_within:
            if key in ("escape", "tab") and not isinstance(self.focused, Input):
                self.set_focus(self._list)
                return True
            return False
        if self._pattern.has_focus:
            if key != "enter":
                return super().take(key)
            if self._pattern.value:
                in_background(self, partial(self._search, self._pattern.value), replacing="search")
        elif key == "enter" and (match := self._list.current):
            self.answer(match.job)
        elif action in ("filter", "search_logs"):
            self.set_focus(self._pattern)
        elif not self._list.take(key, self._active_keys):
            return super().take("escape" if action == "quit" else key)
        return True

    async def _search(self, pattern: str) -> None:
        matches: list[Match] = []
        notes: list[str] = []

        def add(match: Match) -> None:
            if len(matches) == _MOST_MATCHES:
                notes.append("The search stopped there; a narrower pattern reaches the other logs.")
                raise _EnoughMatchesError
            matches.append(match._replace(line=match.line[:_LONGEST_LINE]))

        self._context_pane.display = False
        self._set_summary([])
        self._list.say("Searching…")
        try:
            with suppress(_EnoughMatchesError):
                for cluster, jobs in self._jobs.items():
                    ignore_case = pattern == pattern.lower()
                    notes += await grep_logs(cluster, jobs, pattern, add, ignore_case=ignore_case)
        except JobdashError as error:
            self._list.say(str(error), "yellow")
            return
        found = len({match.job.ref for match in matches})
        searched = plural(sum(job.count for jobs in self._jobs.values() for job in jobs), "job")
        count = piece(f"{plural(len(matches), 'line')} in {found:,} of {searched}. ", "dim")
        self._set_summary([count, piece(one_line(" ".join(notes)), "yellow")])
        self._label_width = max((len(match.label) for match in matches), default=0)
        self._list.say("No line matches.")
        self._list.show(matches, 0)
        if matches:
            self.set_focus(self._list)
            self._show_context()

    def _set_summary(self, summary: Line) -> None:
        self._summary = summary
        self._summary_bar.redraw()

    def _line_of(self, match: Match, width: int) -> Line:
        label = fit([piece(match.label, "cyan")], min(self._label_width, width // 3))
        return [piece(" "), *label, piece("  " + match.line.strip().expandtabs())]

    def _show_context(self) -> None:
        async def show() -> None:
            await asyncio.sleep(_SETTLE_SECONDS)  # A cursor that only passes must cost no read.
            if match := self._list.current:
                cluster = next(each for each in self._jobs if each.name == match.job.cluster)
                offset, pane = await offset_of(cluster, match), self._context_pane
                pane.display = True
                pane.show_line(cluster, match.job, match.path, offset, match.line)

        in_background(self, show, replacing="context")
