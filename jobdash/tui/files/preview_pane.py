"""The preview of one file or folder, in the widget that suits it."""

import asyncio
from collections.abc import Callable, Mapping

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widget import Widget

from jobdash.errors import JobdashError
from jobdash.features.files.folder import Item, JobFolder
from jobdash.features.files.layout import shown_name
from jobdash.features.files.preview import Picture, Table, read_preview
from jobdash.features.logs.reader import Chunk
from jobdash.model.text import one_line, printable
from jobdash.tui.files.picture import PictureView, decode
from jobdash.tui.files.table_view import TableView
from jobdash.tui.logs.file_pane import FilePane
from jobdash.tui.widgets.scroll_text import ScrollText

_NAMES_OF_A_FOLDER = 200


class PreviewPane(Vertical):
    """Holds a widget for each kind of preview, and shows one of them."""

    def __init__(
        self, folder: JobFolder, labels: Mapping[str, str], on_change: Callable[[], None]
    ) -> None:
        super().__init__()
        self._folder, self._on_change = folder, on_change
        self.text, self.table = FilePane(labels), TableView()
        self._picture, self._words = PictureView(), ScrollText()
        self.shown: Widget = self._words
        self._path = ""
        for each in (self.text, self.table, self._picture):
            each.display = False

    def compose(self) -> ComposeResult:
        yield from (self._words, self.text, self.table, self._picture)

    def say(self, message: str, style: str = "dim") -> None:
        self._words.show(Text(printable(message), style))
        self._switch_to(self._words)

    async def load(self, item: Item, *, as_text: bool = False) -> None:
        """Read what the preview of a file or folder needs, and show it."""
        is_same, self._path = item.path == self._path, item.path
        try:
            if item.size is None:
                await self._show_names(item)
            else:
                await self._show_file(item, as_text=as_text, keep_place=is_same)
        except JobdashError as error:
            self.say(str(error), "yellow")

    async def _show_names(self, item: Item) -> None:
        listing = await self._folder.list(item.path)
        if not item.is_dir and [each.path for each in listing.items] == [item.path]:
            self.say("A pipe, a socket or a device." if listing.items[0].size is None else "")
            return
        names = [
            Text(shown_name(each), "bold blue" if each.is_dir else "")
            for each in listing.items[:_NAMES_OF_A_FOLDER]
        ]
        if listing.items[_NAMES_OF_A_FOLDER:]:
            names.append(Text("…", "dim"))
        self._words.show(Text("\n").join(names) or Text("An empty folder.", "dim"))
        self._switch_to(self._words)

    async def _show_file(self, item: Item, *, as_text: bool, keep_place: bool) -> None:
        cluster = self._folder.cluster
        match await read_preview(cluster, item.path, as_text=as_text):
            case Chunk() as start:
                jobs = self._folder.selection.jobs
                self._switch_to(self.text)
                self.text.show_start(cluster, next((j for j in jobs if j.active), jobs[0]), start)
            case Table() as table:
                self.table.show(table, keep_place=keep_place)
                self._switch_to(self.table)
            case Picture() if self.app.no_color:
                self.say("A picture needs colours, and NO_COLOR is set.")
            case Picture(data):
                self._picture.show(await asyncio.to_thread(decode, data))
                self._switch_to(self._picture)
            case str(why_not):
                self.say(one_line(why_not))

    def _switch_to(self, widget: Widget) -> None:
        had_focus = self.shown.has_focus_within
        self.shown = widget
        for each in (self._words, self.text, self.table, self._picture):
            each.display = each is widget
        if had_focus:
            self.screen.set_focus(widget)
        self._on_change()
