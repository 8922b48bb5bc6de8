"""The dashboard's actions that reach into a running job: a shell, and a forwarded port."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial

from rich.text import Text
from textual.widgets import Input

from jobdash.cluster.cluster import Cluster
from jobdash.errors import NoAddressError
from jobdash.features.live.forward import Forward, forward_port
from jobdash.features.live.inside import ended_job, run_in_job, shell_in_folder
from jobdash.features.live.room import NearLimitError
from jobdash.features.live.waiting import Say, is_waiting, once_running
from jobdash.model.job import Job, Selection
from jobdash.model.text import one_line
from jobdash.monitor.monitor import Monitor
from jobdash.tui.dialogs.question import Dialog, Question
from jobdash.tui.logs.external import terminal_handed_over
from jobdash.tui.table.rows import select
from jobdash.tui.table.widget import JobTable
from jobdash.tui.widgets.scroll_text import ScrollText
from jobdash.tui.workers import in_background, tell

_EXPECTED_SECONDS = 10
"""For this long after the key, the user still expects the shell to take over the screen."""


class InsideActions:
    """Opens a shell in the job under the cursor, or forwards one of its ports."""

    def __init__(self, monitor: Monitor, table: JobTable) -> None:
        self._monitor, self._table = monitor, table
        self._forwards: dict[str, Forward | None] = {}
        """The forwarded ports by job ref; None while one is being opened."""
        self._shell_open = False
        self._waiting: set[tuple[str, str]] = set()
        """The refs of jobs in the queue, each with what is to open when it starts."""

    @property
    def ports(self) -> list[int]:
        """The local ports that lead to jobs."""
        return [forward.local_port for forward in self._forwards.values() if forward]

    def action_shell(self) -> None:
        self._on_row(self.open_shell)

    def action_forward(self) -> None:
        self._on_row(self._forward_once_running)

    def ask_for_node(self) -> None:
        # The code of runs would add to the dashboard's start, and few sessions need it.
        from jobdash.tui.actions.dev import NodeRequest

        NodeRequest(self._monitor, self._table, self.open_shell).ask()

    def _on_row(self, act: Callable[[Cluster, Selection], Awaitable[None]]) -> None:
        if (row := self._table.current) is None:
            return

        async def work() -> None:
            await act(*await select(self._monitor, row))

        in_background(self._table, work)

    async def _once_running(self, cluster: Cluster, selection: Selection, what: str) -> Job | None:
        """Wait for the job to start. Return None if `what`, such as a shell, waits already."""
        if (key := (selection.ref, what)) in self._waiting:
            return None
        self._waiting.add(key)
        try:
            if is_waiting(selection) and not selection.is_group:
                tell(self._table, f"{selection.ref} is queued. The {what} opens once it runs.")
            return await once_running(cluster, selection)
        finally:
            self._waiting.remove(key)

    async def open_shell(self, cluster: Cluster, selection: Selection) -> None:
        """Open a shell in the job once it runs or, if it has ended, in its folder."""
        if ended := ended_job(selection):
            await self._shell(cluster, ended)
            return
        asked_at = time.monotonic()
        if not (job := await self._once_running(cluster, selection, "shell")):
            return
        is_undisturbed = not isinstance(self._table.app.screen, Dialog)
        if is_undisturbed and time.monotonic() < asked_at + _EXPECTED_SECONDS:
            await self._shell(cluster, job)
            return
        # By now the user is at something else, and keys meant for that must not reach a shell.
        body = Text(one_line(f"{job.shown_ref} has started on {job.nodes}."))
        Question("Its shell is ready", body, {"y": "open the shell", "n": "not now"}).open(
            lambda _: in_background(self._table, partial(self._shell, cluster, job))
        )

    async def _shell(self, cluster: Cluster, job: Job, *, yes: bool = False) -> None:
        from jobdash.features.dev.shell import dev_run_of, join_shell  # As in `ask_for_node`.

        def say(text: str) -> None:
            os.write(1, f"{one_line(text)}\n".encode())

        if self._shell_open:
            return
        self._shell_open = True
        try:
            await cluster.connect()  # A login may need a dialog.
            run = await dev_run_of(cluster, job)
            with terminal_handed_over(self._table.app, "open a shell"):
                say(f"Entering {job.shown_ref}; `exit` returns to jobdash.")
                if not job.active:
                    await shell_in_folder(cluster, job, say)
                elif run:
                    await join_shell(cluster, run, job, yes=yes)
                else:
                    await run_in_job(cluster, job, yes=yes)
        except NearLimitError as error:
            again = partial(self._shell, cluster, job, yes=True)
            answers = {"y": "open the shell", "n": "no"}
            Question("Near its memory limit", Text(one_line(error.question)), answers).open(
                lambda _: in_background(self._table, again)
            )
        finally:
            self._shell_open = False

    async def _forward_once_running(self, cluster: Cluster, selection: Selection) -> None:
        # A job that was running already gets no time for its server: the user can name a port.
        say = partial(tell, self._table) if is_waiting(selection) else None
        if job := await self._once_running(cluster, selection, "port"):
            await self._forward(cluster, job, say=say)

    async def _forward(
        self, cluster: Cluster, job: Job, port: int | None = None, *, say: Say | None = None
    ) -> None:
        if job.ref in self._forwards:
            if forward := self._forwards[job.ref]:
                self._show(forward)
            return
        self._forwards[job.ref] = None
        try:
            async with forward_port(cluster, job, port, say=say) as forward:
                self._forwards[job.ref] = forward
                self._show(forward)
                while not forward.stop_requested and cluster.still_runs(job):
                    await asyncio.sleep(0.5)
            tell(self._table, f"Port {forward.local_port} no longer leads to {job.shown_ref}.")
        except NoAddressError:
            PortDialog(job.shown_ref).open(
                lambda port: in_background(self._table, partial(self._forward, cluster, job, port))
            )
        finally:
            del self._forwards[job.ref]

    def _show(self, forward: Forward) -> None:
        def act(key: str) -> None:
            if key == "c":
                self._table.app.copy_to_clipboard(forward.url)
            elif key == "x":
                forward.stop_requested = True

        body = Text.assemble(
            (forward.url, f"cyan link {forward.url}"), "\n\nIt lasts until you quit."
        )
        answers = {"c": "copy", "x": "stop", "escape": "keep it open"}
        Question(forward.title, body, answers, classes="page").open(act)


class PortDialog(Dialog[int]):
    """Asks which port of a job to forward."""

    def __init__(self, ref: str) -> None:
        question = "Its log names no Jupyter or TensorBoard. Which port should come here?"
        self._text = ScrollText(question, leave_rows=9)
        self._port = Input(placeholder="such as 8787", restrict=r"[0-9]{0,5}", compact=True)
        choices = {"enter": "forward", "escape": "close"}
        super().__init__(f"A port of {ref}", [self._text, self._port], choices)
        self.first_focus = self._port

    def take(self, key: str) -> bool:
        if key != "enter":
            return super().take(key)
        if 0 < (port := int(self._port.value or 0)) < 2**16:
            self.answer(port)
        else:
            self._text.show("A port is a number from 1 to 65535.")
        return True
