"""The dialog that lists a job's folder, and previews, fetches and opens its files."""

import asyncio
import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from textual.containers import Horizontal
from textual.widgets import Input

from jobdash.errors import JobdashError
from jobdash.features.fetch.plan import FetchPlan
from jobdash.features.fetch.planner import plan_paths
from jobdash.features.files.folder import Item, JobFolder, Listing
from jobdash.features.files.layout import (
    MANY_NAMES,
    MEANINGS,
    SIGNS,
    shown_age,
    shown_name,
    shown_size,
)
from jobdash.features.files.viewer import open_in_viewer
from jobdash.features.files.written import Written, find_written
from jobdash.keymap import Keymap
from jobdash.model.text import one_line, plural
from jobdash.model.units import format_size
from jobdash.tui.dialogs.question import Dialog, Question
from jobdash.tui.files.preview_pane import PreviewPane
from jobdash.tui.footer import Footer
from jobdash.tui.widgets.cursor_list import CursorList
from jobdash.tui.widgets.line_widget import Line, piece, spread
from jobdash.tui.workers import in_background, tell

_SETTLE_SECONDS = 0.06
_SEARCH_SECONDS = 5
_SECONDS_BETWEEN_LISTINGS = 5
_LISTINGS_BETWEEN_SEARCHES = 6
_LARGE_FETCH_BYTES = 2**30
_OPEN_KEY, _TEXT_KEY = "o", "t"
_IN_THE_LIST = ("fold", "right", "left", "mark", "mark_all")
_ANYWHERE = ("fetch", "refresh", "zoom", "focus", "files", "back", "quit")


class FileBrowser(Dialog[None]):
    """Shows a folder at the left, and the file under the cursor at the right."""

    def __init__(
        self, keys: Keymap, title: str, folder: JobFolder, fetch: Callable[[FetchPlan], None]
    ) -> None:
        """`fetch` starts a download in the background."""
        self._active_keys, self._folder, self._fetch = keys, folder, fetch
        self._listing = Listing(folder.root, ())
        self._written = Written()
        self._marked: set[str] = set()
        self._previewed: Item | None = None
        self._is_untouched = True
        """Whether the cursor may still go to the job's results by itself."""
        self._list: CursorList[Item] = CursorList(self._line_of, self._on_move)
        self._preview = PreviewPane(folder, keys.labels, self._redraw_bars)
        self._heading_bar = Footer(lambda: (self._where(), []), lambda _: None)
        self.first_focus = self._list
        parts = [self._heading_bar, Horizontal(self._list, self._preview)]
        super().__init__(title, parts, {}, classes="page full whole")

    @property
    def _path(self) -> str:
        """The folder that is shown, or is being read."""
        return self._listing.path

    def on_mount(self) -> None:
        self._enter(self._path)
        in_background(self, self._keep_fresh)

    def choices(self) -> Mapping[str, str]:
        key, shown = self._active_keys.short_key, self._preview.shown
        always = {key("fetch"): "fetch", _OPEN_KEY: "open here"}
        if not self._preview.has_focus_within:
            marks = {key("mark"): "mark"}
            return {"enter": "open", "left": "up", **marks, **always, "escape": "close"}
        if shown is self._preview.text:
            always = {key("log_search"): "search", key("log_editor"): "edit a copy", **always}
        elif shown is self._preview.table:
            always = {"↑↓←→": "scroll", _TEXT_KEY: "as text", **always}
        return {**always, "escape": "back"}

    def take(self, key: str) -> bool:
        self._is_untouched = False
        if isinstance(self.focused, Input):
            return False
        in_preview = self._preview.has_focus_within
        action = self._active_keys.action_of(key, (*_ANYWHERE, *_IN_THE_LIST))
        item, table = self._list.current, self._preview.table
        if action == "back" and in_preview:
            self._focus_list()
        elif action in ("files", "back", "quit") or key == "escape":
            self.answer(None)
        elif action == "refresh":
            in_background(self, self._read_marks, replacing="marks")
            in_background(self, self._read_listing, replacing="list")
        elif action in ("focus", "zoom") and in_preview:
            self._focus_list()
        elif item is None:
            if action == "left" or key == "backspace":
                self._go_up()
        elif action in ("focus", "zoom"):
            self._focus_preview(zoomed=action == "zoom")
        elif action == "fetch":
            in_background(self, partial(self._fetch_paths, sorted(self._marked) or [item.path]))
        elif key == _OPEN_KEY:
            in_background(self, partial(self._open_here, item))
        elif key == _TEXT_KEY and self._preview.shown is table:
            load = partial(self._preview.load, item, as_text=True)
            in_background(self, load, replacing="preview")
        elif table.has_focus and action in ("left", "right"):
            table.scroll_columns(1 if action == "right" else -1)
        else:
            return not in_preview and self._take_in_list(key, action, item)
        return True

    def _take_in_list(self, key: str, action: str | None, item: Item) -> bool:
        if action == "left" or key == "backspace":
            self._go_up()
        elif action in ("fold", "right") and item.is_dir:
            self._enter(item.path)
        elif action in ("fold", "right"):
            self._focus_preview(zoomed=True)
        elif action == "mark":
            self._toggle_marks({item.path})
            self._list.step(1)
        elif action == "mark_all":
            self._toggle_marks({each.path for each in self._listing.items})
        else:
            return self._list.take(key, self._active_keys)
        return True

    def _toggle_marks(self, paths: set[str]) -> None:
        self._marked = self._marked - paths if paths <= self._marked else self._marked | paths
        self._list.redraw()
        self._redraw_bars()

    def _focus_preview(self, *, zoomed: bool) -> None:
        self._list.display = not zoomed
        self.set_focus(self._preview.shown)

    def _focus_list(self) -> None:
        self._list.display = True
        self.set_focus(self._list)

    def on_descendant_focus(self) -> None:
        self._redraw_bars()

    def on_click(self) -> None:
        self._is_untouched = False

    def _go_up(self) -> None:
        self._enter(posixpath.dirname(self._path), cursor_at=self._path)

    def _enter(self, path: str, cursor_at: str | None = None) -> None:
        """Go to a folder. The cursor goes to `cursor_at`, or else towards the job's main result."""
        self._listing = Listing(path, ())
        self._list.say("Reading…")
        self.hold_keys()
        self._follow_cursor()
        in_background(self, partial(self._read_listing, cursor_at), replacing="list")

    async def _read_listing(self, cursor_at: str | None = None) -> None:
        try:
            listing = await self._folder.list(path := self._path)
        except JobdashError as error:
            if path == self._path:
                self._list.say(str(error), "yellow")
                self._follow_cursor()
                self.release_keys()
            return
        if path == self._path:
            self._listing, current = listing, self._list.current
            self._show_listing(cursor_at or (current.path if current else self._written.highlight))
            self.release_keys()

    def _show_listing(self, cursor_at: str | None) -> None:
        """Show the listing, with the cursor on this path or on the folder that holds it."""
        items = self._listing.items
        leads = (at for at, each in enumerate(items) if f"{cursor_at}/".startswith(f"{each.path}/"))
        if not items:
            self._list.say("An empty folder.")
        self._list.show(items, next(leads, None))
        self._follow_cursor()

    async def _read_marks(self) -> None:
        with suppress(JobdashError):  # The listing says what is wrong.
            self._written = await find_written(self._folder, _SEARCH_SECONDS)
        self._list.redraw()
        self._redraw_bars()

    async def _keep_fresh(self) -> None:
        """Go to the job's results once they are known. While it runs, read the folder again."""
        await self._read_marks()
        if self._is_untouched and (results := self._written.folder):
            if results == self._path and self._listing.items:
                self._show_listing(self._written.highlight)
            else:
                self._enter(results)
        while any(job.active for job in self._folder.selection.jobs):
            for _ in range(_LISTINGS_BETWEEN_SEARCHES):
                await asyncio.sleep(_SECONDS_BETWEEN_LISTINGS)
                if not self._listing.cut_short:
                    await self._read_listing()
            if not self._written.unsearched:
                await self._read_marks()

    def _on_move(self) -> None:
        self._is_untouched = False
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        """Preview the cursor's file if it is another, or has changed. Text follows by itself."""
        item, before = self._list.current, self._previewed
        self._previewed = item
        self._redraw_bars()
        is_same_path = bool(item and before and item.path == before.path)
        if item == before or (is_same_path and self._preview.shown is self._preview.text):
            return
        if not is_same_path:
            self._preview.say("")  # The last file must not pass for this one while it is read.

        async def load() -> None:
            await asyncio.sleep(_SETTLE_SECONDS)  # A cursor that only passes must cost no read.
            if item:
                await self._preview.load(item)

        in_background(self, load, replacing="preview")

    async def _fetch_paths(self, paths: list[str]) -> None:
        plan = await plan_paths(self._folder.cluster, self._folder.selection, paths)
        what = f"{plural(len(plan.files), 'file')} ({format_size(plan.total_bytes)})"

        def start(_: str = "") -> None:
            self._toggle_marks(set(self._marked))
            self._fetch(plan)
            tell(self, f"Fetching {what}." if plan.files else "There is no file to fetch.")

        if plan.total_bytes > _LARGE_FETCH_BYTES:
            where = one_line(f"They go to {plan.destination}.")
            Question(f"Fetch {what}?", where, {"y": "fetch", "n": "no"}).open(start)
        else:
            start()

    async def _open_here(self, item: Item) -> None:
        await open_in_viewer(self._folder.cluster, item)
        tell(self, f"Opened a copy of {item.name}.")

    def _line_of(self, item: Item, width: int) -> Line:
        sign, style = SIGNS[self._written.has(item)]
        left = [
            piece("*" if item.path in self._marked else " ", "bold magenta"),
            piece(f"{sign} ", style),
            piece(shown_name(item), "bold blue" if item.is_dir else ""),
        ]
        age = shown_age(item, self._folder.cluster.now())
        return spread(left, [piece(f" {shown_size(item)} {age:>4} ", "dim")], width)

    def _where(self) -> Line:
        """Draw the top line: the path under the cursor, and what its sign means."""
        item, room = self._list.current, max(10, self.size.width - 5)
        path = one_line(self._folder.relative(item.path if item else self._path))
        is_own = self._written.has(item) if item else False
        note = piece(f"{SIGNS[is_own][0]} {MEANINGS[is_own]}", SIGNS[is_own][1])
        if self._marked:
            note = piece(f"{len(self._marked):,} marked", "magenta")
        elif self._listing.cut_short:
            note = piece(MANY_NAMES, "yellow")
        most = max(room // 3, room - note.cell_length - 2)
        shown = path if len(path) <= most else "…" + path[1 - most :]
        return spread([piece(shown, "bold")], [note], room)

    def _redraw_bars(self) -> None:
        self._heading_bar.redraw()
        self.keys.redraw()
