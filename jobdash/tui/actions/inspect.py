"""Actions that only read: the help, script, report, capacity and usage pages, and copying."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.console import Group as Stack
from rich.table import Column, Table
from rich.text import Text

from jobdash import keymap
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.starts import read_maintenance
from jobdash.errors import JobdashError
from jobdash.features.logs.reader import logs_of
from jobdash.features.usage.layout import SpendingSheet
from jobdash.features.usage.spending import read_spending
from jobdash.features.why.layout import render_report
from jobdash.features.why.report import read_report
from jobdash.keymap import Keymap, label
from jobdash.model.job import Stream
from jobdash.model.text import one_line, printable
from jobdash.monitor.monitor import Monitor
from jobdash.present.capacity import render_capacity, render_gpu_users
from jobdash.present.starts import render_maintenance
from jobdash.tui.dialogs.question import Dialog
from jobdash.tui.header import clusters_in_use
from jobdash.tui.table.columns import SILENT_MARK, STDERR_MARK
from jobdash.tui.table.rows import lead_of, select
from jobdash.tui.table.widget import JobTable
from jobdash.tui.widgets.scroll_text import ScrollText
from jobdash.tui.workers import in_background, tell

_SCRIPT_LINES = 3000
_FRAME_COLUMNS = 8
_USAGE_SECONDS = 30 * 86400
_HELP_COLUMN_WIDTH = 37
_FILTERS = (
    ("train", "Words in the name or id"),
    ("state:", "running, pending, failed …"),
    ("cause:", "out_of_memory, timeout …"),
    ("name:", "Also cluster: user: partition:"),
    ("node:", "Where it runs or ran"),
)
_SIGNS = (
    ("■✗●·", "Done, failed, running, waiting"),
    (STDERR_MARK, "It has written to stderr"),
    (f"{SILENT_MARK} 20m", "Its log has long been silent"),
    ("* +", "Marked; has marked tasks"),
    ("● ○ ✗", "Cluster live, stale, failing"),
)

Load = Callable[[], Awaitable[RenderableType]]


class More(NamedTuple):
    """A longer version of a `Page`, loaded when the user presses `key`. `word` labels that key."""

    key: str
    word: str
    load: Load


class Offer(NamedTuple):
    """An action that closes a `Page` when the user presses `key`. `word` labels that key."""

    key: str
    word: str
    act: Callable[[], None]


class Page(Dialog[None]):
    """A dialog with text that is loaded when it opens. The key that opened it closes it too."""

    def __init__(
        self,
        in_force: Keymap,
        action: str,
        title: str,
        load: Load,
        *,
        live: bool = False,
        more: More | None = None,
        offer: Offer | None = None,
    ) -> None:
        """`action` is the id of the action that opened the page.

        A `live` page has a refresh key. Other pages have none, and get a larger frame.
        """
        self._load, self._more, keys = load, more, in_force.keys
        self._offer = offer
        self._closing_keys = [*keys[action], *keys["quit"], *keys["back"]]
        self._refresh_keys = keys["refresh"] if live else []
        self._text = ScrollText(Text("Asking…", "dim"), leave_rows=5 if live else 3)
        choices = dict.fromkeys(self._refresh_keys[:1], "refresh") | {"escape": "close"}
        super().__init__(title, [self._text], choices, classes="page" if live else "page full")

    def choices(self) -> Mapping[str, str]:
        extras = {each.key: each.word for each in (self._offer, self._more) if each}
        return {"↑↓": "scroll", **extras, **super().choices()}

    def on_mount(self) -> None:
        in_background(self, self._fill, replacing="load")

    def take(self, key: str) -> bool:
        if self._offer and key == self._offer.key:
            self.answer(None)
            self._offer.act()
            return True
        if self._more and key == self._more.key:
            self._load, self._more = self._more.load, None
            self.keys.redraw()
        elif key not in self._refresh_keys:
            return super().take("escape" if key in self._closing_keys else key)
        in_background(self, self._fill, replacing="load")
        return True

    async def _fill(self) -> None:
        try:
            self._text.show(await self._load(), keep_place=True)
        except JobdashError as error:
            self._text.show(Text(printable(str(error)), "red"))


class InspectActions:
    """Opens the pages, and copies ids and paths."""

    def __init__(
        self, monitor: Monitor, table: JobTable, keys: Keymap, get_node: Callable[[], None]
    ) -> None:
        self._monitor, self._table, self._keys = monitor, table, keys
        self._get_node = get_node

    def action_help(self) -> None:
        async def load() -> RenderableType:
            return Help(self._keys)

        Page(self._keys, "help", "Keys", load).open()

    def action_script(self) -> None:
        if (row := self._table.current) is None:
            return

        async def load() -> RenderableType:
            script = await self._monitor.cluster(row.cluster).script(lead_of(row))
            doubt = "" if script.exact else "; it may have changed since the job was submitted"
            lines = printable(script.text).rstrip().split("\n")
            body = Text("\n".join(line[:2000] for line in lines[:_SCRIPT_LINES]))
            body.highlight_regex(r"(?m)^\s*#.*$", "cyan")
            if len(lines) > _SCRIPT_LINES:
                body.append(f"\n… and {len(lines) - _SCRIPT_LINES:,} more lines", "dim")
            source = Text(one_line(f"Source: {script.source}{doubt}"), "yellow" if doubt else "dim")
            return Stack(source, Text(), body)

        Page(self._keys, "script", f"Script of {row.shown_ref}", load).open()

    def action_report(self) -> None:
        if (row := self._table.current) is None:
            return

        async def load() -> RenderableType:
            cluster, selection = await select(self._monitor, row)
            return render_report(await read_report(cluster, selection))

        Page(self._keys, "report", f"Usage of {row.shown_ref}", load, live=True).open()

    def action_capacity(self) -> None:
        async def describe(cluster: Cluster, *, who: bool = False) -> RenderableType:
            partitions = await cluster.capacity()
            with_gpus = [each for each in partitions if each.gpus and who]
            width = self._table.app.size.width - _FRAME_COLUMNS
            table = render_capacity(with_gpus or partitions, width)
            parts = [Text(one_line(cluster.name), "bold blue"), table]
            if maintenance := render_maintenance(cluster, await read_maintenance(cluster)):
                parts.append(maintenance)
            if with_gpus:
                parts += [Text(), render_gpu_users(await cluster.gpu_users(), cluster.now())]
            return Stack(*parts)

        load = partial(self._for_each_cluster, describe)
        load_users = partial(self._for_each_cluster, partial(describe, who=True))
        more = More("w", "who has the GPUs", load_users)
        is_read_only = self._monitor.fleet.config.ui.read_only
        offer = None if is_read_only else Offer("n", "get a node", self._get_node)
        Page(
            self._keys, "capacity", "Free capacity", load, live=True, more=more, offer=offer
        ).open()

    def action_usage(self) -> None:
        async def describe(cluster: Cluster) -> RenderableType:
            return SpendingSheet(await read_spending(cluster, _USAGE_SECONDS))

        load = partial(self._for_each_cluster, describe)
        Page(self._keys, "usage", "The last 30 days", load, live=True).open()

    async def _for_each_cluster(
        self, describe: Callable[[Cluster], Awaitable[RenderableType]]
    ) -> RenderableType:
        """Describe all clusters at once, one below the other. One that fails shows its error."""

        async def section(name: str) -> RenderableType:
            try:
                return await describe(self._monitor.cluster(name))
            except JobdashError as error:
                return Text(printable(f"{name}: {error}"), "red")

        names = [view.name for view in clusters_in_use(self._monitor.views)]
        sections = await asyncio.gather(*map(section, names))
        return Stack(*[each for part in sections for each in (Text(), part)][1:])

    def action_copy_id(self) -> None:
        if rows := self._table.targets():
            self._copy(" ".join(row.shown_id for row in rows))

    def action_copy_log_path(self) -> None:
        if (row := self._table.current) is None:
            return

        async def copy() -> None:
            job = lead_of(row)
            logs = logs_of(self._monitor.cluster(job.cluster))
            [path] = await logs.existing([job], Stream.STDOUT)
            if not (path := path or job.stdout):
                raise JobdashError(f"The scheduler names no log for {job.shown_ref}.")
            self._copy(path)

        in_background(self._table, copy)

    def _copy(self, text: str) -> None:
        """Copy the text, and show it too, because a terminal never confirms that it was copied."""
        self._table.app.copy_to_clipboard(one_line(text))
        tell(self._table, f"Sent to the clipboard:\n{one_line(text)}")


class Help:
    """The help page: the active keys, the filter syntax and the table's symbols, in columns."""

    def __init__(self, keys: Keymap) -> None:
        self._keys = keys

    def _listed(self, actions: Iterable[keymap.Key]) -> list[tuple[str, str]]:
        allowed = (action for action in actions if action.id in self._keys.labels)
        return [(" ".join(map(label, self._keys.keys[each.id])), each.help) for each in allowed]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        sections = {
            "This job, or those marked": self._listed(keymap.JOBS),
            "Anywhere": self._listed(keymap.EVERYWHERE),
            "In the table": self._listed(keymap.TABLE),
            "In the log": self._listed(keymap.LOG),
            "Moving": self._listed(keymap.MOVES),
            "Filters": _FILTERS,
            "Signs": _SIGNS,
        }
        count = max(1, options.max_width // _HELP_COLUMN_WIDTH)
        columns: list[list[Text]] = [[] for _ in range(count)]
        for title, entries in sections.items():
            column = min(columns, key=len)
            column += [Text(), Text(title, "bold")] if column else [Text(title, "bold")]
            column += (Text.assemble((f"{keys:<6} ", "bold blue"), what) for keys, what in entries)
        grid = Table.grid(*(Column(ratio=1) for _ in columns), expand=True, padding=(0, 1))
        grid.add_row(*(Text("\n").join(column) for column in columns))
        yield grid
