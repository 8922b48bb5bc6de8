"""The dashboard's actions, keys, themes and columns, importable without loading Textual."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobdash.errors import UsageError
from jobdash.model.text import nearest_or_all

THEMES = ("dark", "light", "terminal")
COLUMNS = (
    "job",
    "name",
    "user",
    "state",
    "time",
    "partition",
    "qos",
    "cpus",
    "gpus",
    "memory",
    "nodes",
    "submitted",
    "progress",
)


class Key(NamedTuple):
    """An action of the dashboard and its default keys. A method `action_ID` must implement it."""

    id: str
    """The action's name under `[keys]` in the config, so it must not change."""
    keys: str
    """The default keys, separated by commas; the footer shows the first."""
    help: str
    hint: str | None = None
    """The word that the footer shows beside the key."""
    changes: bool = False
    """Whether the action changes jobs, so that read-only mode blocks it."""


JOBS = (
    Key("restart", "ctrl+r,r", "Restart what failed", "restart", changes=True),
    Key("rerun", "R", "Run again, with changes", "rerun", changes=True),
    Key("fetch", "ctrl+g,f", "Fetch logs and results", "fetch"),
    Key("stop_fetch", "F", "Stop fetching", "stop"),
    Key("cancel", "ctrl+x,x", "Cancel", "cancel", changes=True),
    Key("hold", "H", "Hold", "hold", changes=True),
    Key("release", "U", "Release from hold", "release", changes=True),
    Key("edit", "E", "Edit a waiting job's request", "edit", changes=True),
    Key("script", "ctrl+s,s", "Show the script"),
    Key("report", "u", "Report what it uses or used"),
    Key("metrics", "M", "Rank and plot the logs' figures", "metrics"),
    Key("files", "O", "Browse its files", "files"),
    Key("search_logs", "ctrl+f", "Search the logs of all tasks", "search logs"),
    Key("live", "t", "Live CPU, memory and GPU use", "top"),
    Key("shell", ">", "Open a shell inside the job", "shell", changes=True),
    Key("forward", "P", "Bring its port here", "port"),
    Key("task_map", "m", "Pick a task from the map", "map"),
    Key("copy_id", "c", "Copy the id"),
    Key("copy_log_path", "C", "Copy the log's path"),
)
TABLE = (
    Key("filter", "/", "Filter", "filter"),
    Key("failed", "!", "Only what failed, or all", "failed"),
    Key("news", "n", "Only new endings, or all", "new"),
    Key("dismiss", "D", "Dismiss a failure, or undo", "dismiss"),
    Key("finished", ".", "Hide or show finished jobs"),
    Key("fold", "enter", "Unfold or fold a group", "unfold"),
    Key("series", "=", "Fold loops, pipelines, or not"),
    Key("left", "left,h", "Fold; in the map, go left"),
    Key("right", "right,l", "Unfold; in the map, go right"),
    Key("mark", "space", "Mark, to act on several", "mark"),
    Key("mark_all", "a", "Mark all that match", "mark all"),
    Key("sort", "S", "Sort by a column"),
    Key("columns", "|", "Choose the columns"),
    Key("history", "+", "Look further back"),
    Key("capacity", "i", "Idle CPUs, memory and GPUs"),
    Key("usage", "$", "Hours spent, lost and left"),
    Key("theme", "T", "Next theme"),
)
EVERYWHERE = (
    Key("log", "ctrl+o,o", "Open or close the live log", "log"),
    Key("details", "ctrl+t,d", "Details and diagnosis", "details"),
    Key("refresh", "ctrl+p", "Refresh jobs and logs now", "refresh"),
    Key("focus", "tab", "Go to the next pane", "pane"),
    Key("zoom", "z", "Pane to full screen, or back", "zoom"),
    Key("palette", ":", "Find any action by name"),
    Key("help", "?", "All keys", "help"),
    Key("back", "escape", "Back: pane, marks, filter", "back"),
    Key("suspend", "ctrl+z", "To the shell; fg returns"),
    Key("quit", "q", "Quit; jobs go on", "quit"),
)
MOVES = (
    Key("up", "up,k", "Up"),
    Key("down", "down,j", "Down"),
    Key("page_up", "pageup", "A page up"),
    Key("page_down", "pagedown", "A page down"),
    Key("top", "g,home", "To the top"),
    Key("bottom", "G,end", "To the end"),
)
# Inside the log these take precedence over JOBS and TABLE, so they may share keys with them.
LOG = (
    Key("log_search", "/", "Search the whole log", "search"),
    Key("log_next", "n", "Next match"),
    Key("log_previous", "N", "Previous match"),
    Key("log_error", "e", "Last error, then earlier ones", "error"),
    Key("log_stream", "t", "stdout, stderr or event log", "stream"),
    Key("log_pause", "p", "Pause, or follow again", "pause"),
    Key("log_go", "%", "Go to a percentage of the log"),
    Key("log_wrap", "w", "Wrap long lines, or not", "wrap"),
    Key("log_left", "left,h", "Scroll left"),
    Key("log_right", "right,l", "Scroll right"),
    Key("log_earlier", "[", "Earlier attempt"),
    Key("log_later", "]", "Later attempt"),
    Key("log_pin", "b", "Pin beside the next, or unpin", "beside"),
    Key("log_other", "B", "Go to the log beside"),
    Key("log_editor", "v", "Open a copy in $EDITOR"),
    Key("log_pager", "V", "Open a copy in $PAGER"),
)

ALL = {key.id: key for key in JOBS + TABLE + EVERYWHERE + MOVES + LOG}
_SCOPES = (EVERYWHERE + MOVES + JOBS + TABLE, EVERYWHERE + MOVES + LOG)
"""The actions available in the table, and those in the log pane. In each, keys must not clash."""

_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "escape": "Esc",
    "comma": ",",
}
_SPELLINGS = {"esc": "escape", "return": "enter", "pgup": "pageup", "pgdn": "pagedown"}
_NAMED = r"up|down|left|right|home|end|pageup|pagedown|insert|delete|f[1-9]|f1[0-2]"
_KEY_NAME = (
    rf"(ctrl\+|shift\+)?({_NAMED})|ctrl\+[a-z]|(shift\+)?tab|enter|escape|space|backspace|comma"
)
_UNAVAILABLE = {
    "ctrl+c": "always quits",
    "ctrl+h": "arrives as backspace",
    "ctrl+i": "arrives as tab",
    "ctrl+m": "arrives as enter",
}


class Keymap:
    """The active keys: the user's bindings, plus the default keys that the user has not rebound."""

    def __init__(self, remaps: Mapping[str, str], *, read_only: bool = False) -> None:
        self.read_only = read_only
        self.keys = {id: remaps.get(id, key.keys).split(",") for id, key in ALL.items()}
        for scope in _SCOPES:
            ids = {key.id for key in scope}
            taken = {key for id in ids & remaps.keys() for key in self.keys[id]}
            for id in ids - remaps.keys():
                self.keys[id] = [key for key in self.keys[id] if key not in taken]
        self.labels = {
            id: label((keys or self.keys["palette"] or [""])[0])
            for id, keys in self.keys.items()
            if not (read_only and ALL[id].changes)
        }
        """The key to show, by action id. An unbound action shows the command palette's key.

        Actions that read-only mode blocks are left out.
        """

    def action_of(self, key: str, actions: Iterable[str]) -> str | None:
        """Return the first of these actions that has this key, unless read-only mode blocks it."""
        return next((id for id in actions if key in self.keys[id] and id in self.labels), None)

    def short_key(self, action: str) -> str:
        """Return the action's key with the shortest name, for a crowded footer; "" if unbound."""
        return min(self.keys[action], key=len, default="")


def label(key: str) -> str:
    """Return a key's name as the screen shows it: `^O`, `Enter`, `?`."""
    if key.startswith("ctrl+"):
        return "^" + label(key.removeprefix("ctrl+")).capitalize()
    return _LABELS.get(key) or (key if len(key) == 1 else key.title())


def check_keys(keys: Mapping[str, str]) -> dict[str, str]:
    """Check the config's `[keys]`, and return them in standard spelling. Raises UsageError."""
    remaps = {}
    for written, value in keys.items():
        action = written.strip().lower().replace("-", "_")
        if action not in ALL:
            raise UsageError(f"{written!r} is not a known action. {nearest_or_all(action, ALL)}")
        names = ["comma"] if value.strip() == "," else value.split(",")
        remaps[action] = ",".join(dict.fromkeys(_normalize(action, name.strip()) for name in names))
    in_force = Keymap(remaps).keys
    for scope in _SCOPES:
        owners: dict[str, str] = {}
        for each in scope:
            for key in in_force[each.id]:
                if owners.setdefault(key, each.id) != each.id:
                    raise UsageError(
                        f"{key!r} is the key of both {owners[key]!r} and {each.id!r}. "
                        "Give one of them another key."
                    )
    return remaps


def _normalize(action: str, written: str) -> str:
    """Return a key in standard spelling, such as `ctrl+l` for `^L`. Raises UsageError."""
    if len(written) == 1 and written.isprintable():
        return written
    name = re.sub(r"^(\^|c-|(ctrl|control)\s*[-+]\s*)", "ctrl+", written.lower())
    name = _SPELLINGS.get(name, name.replace("shift-", "shift+"))
    if re.fullmatch(r"shift\+[a-z]", name):
        return name[-1].upper()
    if name in _UNAVAILABLE:
        raise UsageError(f"{action}: {written!r} {_UNAVAILABLE[name]}. Choose another key.")
    if not re.fullmatch(_KEY_NAME, name):
        raise UsageError(
            f"{action}: {written!r} is not a key. Write it like x, X, ctrl+x, f5, space or enter, "
            "with commas between several."
        )
    return name
