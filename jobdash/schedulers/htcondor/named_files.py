"""Finds the files that a user's submit file names, by going through its jobs on this machine.

Nothing is run. What only the cluster can work out, such as a command's output, gets a warning.
"""

import glob
import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jobdash.errors import UsageError, reading
from jobdash.model.text import list_some
from jobdash.schedulers.htcondor.macros import UNKNOWN, Macros, number, statements
from jobdash.schedulers.submission import NamedFiles

_SETTING = re.compile(r"([+\w.]+)\s*(@?)=\s*(.*)")
_CONDITION = re.compile(r"(if|elif|else|endif)\b\s*(.*)", re.IGNORECASE)
_INCLUDE = re.compile(r"@?include\b([^:]*):\s*(.*)", re.IGNORECASE)
_QUEUE = re.compile(r"queue\b\s*(.*)", re.IGNORECASE)
_LOOP = re.compile(
    r"(?P<count>.*?)(?P<names>(?:(?<![\w.])[A-Za-z_][\w.]*[\s,]+)*?)(?<![\w.])"
    r"(?P<kind>in|from|matching)(?![\w.])\s*(?:(?P<only>files|dirs|any)(?![^\s(\[])\s*)?"
    r"(?:\[(?P<slice>[-\d\s:]*)\]\s*)?(?P<source>.*)",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_COUNTERS = ("process", "procid", "step", "row", "itemindex")
_NO = ("false", "no", "f", "0")
_DEEPEST_INCLUDE = 10
_LARGEST_LIST = 2**27
_MOST_JOBS = 1_000_000


@dataclass(frozen=True, slots=True)
class JobFiles(NamedFiles):
    """What a submit file names, with what a DAG needs to know besides."""

    programs: set[str] = field(default_factory=set)
    """The executables among the `inputs`."""
    words: set[str] = field(default_factory=set)
    """The jobs' arguments, and the outputs that they declare."""


def named_files(text: str, options: Sequence[str], folder: Path) -> JobFiles:
    """Return what the submit file `text`, which lies in `folder`, needs beside it."""
    reader = _Reader(options, folder)
    try:
        reader.read(text)
    except RecursionError:
        raise UsageError(
            "A macro or an include of this submit file refers to itself. Mend it."
        ) from None
    reader.add_arguments()
    return reader.found


class _Reader:
    """Follows a submit file's statements in order, and notes each job's files in `found`."""

    def __init__(self, options: Sequence[str], folder: Path) -> None:
        self.found = JobFiles()
        self._options = options
        self._folder = folder
        self._arguments: set[str] = set()
        self._matched_folders: set[str] = set()
        self._values: dict[str, str] = {}
        self._macros = Macros(self._values)
        self._process: int | None = 0
        """The next job's number; None after a queue statement of unknown length."""

    def read(self, text: str, depth: int = 0) -> None:
        if depth > _DEEPEST_INCLUDE:
            raise RecursionError
        lines = statements(text)
        # For each open `if`: whether this branch holds, and whether any has.
        branches: list[tuple[bool, bool]] = []
        for line in lines:
            setting = _SETTING.fullmatch(line)
            if not setting and (condition := _CONDITION.fullmatch(line)):
                word = condition[1].lower()
                taken = word != "if" and bool(branches) and branches.pop()[1]
                if word != "endif":
                    holds = not taken and (word == "else" or self._holds(condition[2]))
                    branches.append((holds, taken or holds))
            elif not all(holds for holds, _ in branches):
                continue
            elif setting:
                name, is_block, value = setting.groups()
                self._set(name, "\n".join(_until(lines, f"@{value}")) if is_block else value)
            elif include := _INCLUDE.fullmatch(line):
                self.read(self._included(include[1].lower(), include[2]), depth + 1)
            elif queue := _QUEUE.fullmatch(line):
                for option in filter(None, map(_SETTING.fullmatch, map(str.strip, self._options))):
                    self._set(option[1], option[3])
                self._queue(self._macros.expand(queue[1]), lines)

    def add_arguments(self) -> None:
        """Note the arguments that are files. A folder may as well be for results, so it stays."""
        folders = []
        for name in sorted(set(map(posixpath.normpath, self._arguments))):
            if not os.path.isdir(self._folder / name) or f"{name}/" in self._matched_folders:
                self.found.if_present.add(name)
            elif not posixpath.isabs(name):
                folders.append(name)
        if folders:
            self.found.folders.update(folders)
            self._warn(
                f"The content of a folder among the arguments stays here: {list_some(folders)}"
            )

    def _set(self, name: str, value: str) -> None:
        """Define a setting. Its own name in the value stands for what it was until now."""
        name = name.lower().replace("+", "my.")
        before = self._values.get(name, "")
        itself = rf"(?i)\$\({re.escape(name)}(?::([^()]*))?\)"
        self._values[name] = re.sub(itself, lambda match: before or match[1] or "", value)

    def _holds(self, condition: str) -> bool:
        text = self._macros.expand(condition).strip().lower()
        if text.startswith("!"):
            return not self._holds(text[1:])
        if defined := re.fullmatch(r"defined\b\s*(.*)", text):
            return bool(self._values.get(defined[1]))
        if version := re.match(r"version\s*([<>=!])", text):
            return version[1] in ">!"
        if not re.fullmatch(r"true|false|yes|no|\d*", text):
            self._warn(f"Only the cluster can decide `if {condition}`, which was taken to hold")
        return text not in ("", *_NO)

    def _included(self, keywords: str, source: str) -> str:
        source = self._macros.expand(source).strip()
        if "ifexist" in keywords and not os.path.exists(self._folder / source):
            return ""
        return self._text_of(f"{source}|" if "command" in keywords else source) or ""

    def _text_of(self, source: str) -> str | None:
        """Return the text of a list or an included file; None if it cannot be had here."""
        if source.endswith("|"):
            command = source.rstrip("| ")
            self.found.if_present.update(self._matches(command.split()))
            self._warn(f"`{command}` runs only on the cluster, so what it names is not known")
            return None
        path = self._folder / source
        if not os.path.isfile(path):
            self._warn(f"{source} is not on this machine, so what it names is not known")
            return None
        self.found.inputs.add(source)
        with reading(path), path.open("rb") as file:
            text = file.read(_LARGEST_LIST).decode(errors="surrogateescape")
        if text.startswith("\ufeff"):
            raise UsageError(
                f"{path} starts with a byte order mark, which HTCondor would take for part of "
                "its first line. Save it as UTF-8 without a BOM."
            )
        return text

    def _queue(self, statement: str, lines: Iterator[str]) -> None:
        loop = _LOOP.fullmatch(statement)
        names = re.findall(r"[\w.]+", loop["names"].lower()) or ["item"] if loop else []
        items = self._items(loop, lines) if loop else [(0, "")]
        try:
            count = int(number((loop["count"] if loop else statement).strip() or "1"))
        except ValueError:
            count, self._process = 1, None
        if items is None or len(items) * count > _MOST_JOBS:
            self._note(self._files_of(dict.fromkeys((*names, *_COUNTERS), UNKNOWN)))
            self._process = None
            return
        for row, item in items if count > 0 else ():
            values = _SEPARATOR.split(item, len(names) - 1) if names[1:] else [item]
            own = dict.fromkeys(names, "") | dict(zip(names, values, strict=False))
            self._queue_item({"row": str(row), "itemindex": str(row), **own}, count)

    def _queue_item(self, variables: dict[str, str], count: int) -> None:
        """Note the files of the `count` jobs that one item makes."""
        first = self._process
        self._process = None if first is None else first + count
        if count > 1:
            # Jobs that differ only in their number mostly name the same files.
            paths = self._files_of(dict.fromkeys(_COUNTERS, UNKNOWN) | variables)
            if not any(UNKNOWN in path for _, path in paths):
                self._note(paths)
                return
        for step in range(count):
            process = UNKNOWN if first is None else str(first + step)
            counters = {"process": process, "procid": process, "step": str(step)}
            self._note(self._files_of(counters | variables))

    def _items(self, loop: re.Match[str], lines: Iterator[str]) -> list[tuple[int, str]] | None:
        """Return a queue statement's items with their row numbers; None if they are not known."""
        kind, source = loop["kind"].lower(), loop["source"].strip()
        if source.startswith("("):
            inline = source[1:-1] if source.endswith(")") else source[1:]
            rest = () if source.endswith(")") else _until(lines, ")")
            items = [line for line in (inline.strip(), *rest) if line]
        elif kind != "from":
            items = [source]
        elif (text := self._text_of(source)) is None:
            return None
        else:
            items = [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
        if kind != "from":
            items = re.findall(r"[^\s,]+", " ".join(items))
        if kind == "matching":
            items = self._matching(items, (loop["only"] or "any").lower())
            if not items:  # The cluster may have some.
                return None
        bounds = [int(n) if n.strip(" -") else None for n in (loop["slice"] or "").split(":")]
        start, stop, step = [*bounds, None, None][:3]
        return list(enumerate(items))[start : stop : step or None]

    def _matching(self, patterns: list[str], only: str) -> list[str]:
        """Return the matches. All are sent, even outside a slice, as the cluster matches again."""
        unwanted = {"files": True, "dirs": False}.get(only)
        relative = [pattern for pattern in patterns if not posixpath.isabs(pattern)]
        names = [name for name in self._matches(relative) if name.endswith("/") != unwanted]
        folders = {name for name in names if name.endswith("/")}
        self._matched_folders |= folders
        self.found.folders.update(folders)
        self.found.inputs.update(set(names) - folders)
        if relative and not names:
            self._warn(f"Nothing on this machine matches {' '.join(patterns)}")
        return names

    def _matches(self, patterns: list[str]) -> list[str]:
        """Return the paths that match, in HTCondor's order. A folder's ends with a slash."""
        names = (
            name.rstrip("/") + ("/" if (self._folder / name).is_dir() else "")
            for pattern in patterns
            for name in sorted(glob.glob(pattern.replace(UNKNOWN, "?"), root_dir=self._folder))
        )
        return list(dict.fromkeys(names))

    def _files_of(self, variables: dict[str, str]) -> list[tuple[set[str], str]]:
        """Return one job's paths, each with the set of `found` that it belongs in."""
        job, found = Macros(ChainMap(variables, self._values)), self.found
        folder = job.value("initialdir", "initial_dir", "iwd")
        listed = job.value("transfer_input_files", "transferinputfiles", "transferinput")
        image = job.value("container_image") or job.value("my.singularityimage").strip('"')
        plugins = re.findall(r"=([^;]*)", job.value("transfer_plugins").strip('"'))
        remaps = re.findall(r"=([^;]*)", job.value("transfer_output_remaps").strip('"'))
        logs = (job.value("output", "stdout"), job.value("error", "stderr"), job.value("log"))
        inputs = [*listed.split(","), *job.value("jar_files").split(","), *plugins]
        inputs.append(job.value("input", "stdin"))
        transfers = job.value("should_transfer_files", "shouldtransferfiles").upper()
        in_place = transfers == "NO" or (transfers != "YES" and not listed)
        # A job that counts on a shared file system lists nothing, and reads what it is told to.
        words = re.findall(r"[^\s\"'=,]+", job.value("arguments", "args")) if in_place else []
        within = (
            (found.inputs, inputs),
            (found.if_present, [image]),
            (self._arguments, [word for word in words if word.strip("./")]),
            (found.folders, [posixpath.dirname(path.strip()) for path in (*logs, *remaps)]),
        )
        paths = [
            (kind, posixpath.join(folder, name.strip()))
            for kind, names in within
            for name in names
            if name.strip() and ":/" not in name
        ]
        if posixpath.normpath(folder) != ".":
            paths.append((found.inputs if in_place else found.folders, folder))
        elsewhere = job.value("transfer_executable").lower() in _NO or job.value("docker_image")
        # Unlike the rest, the executable is not looked for in `initialdir`.
        executable = job.value("executable")
        if executable and ":/" not in executable:
            kinds = [found.if_present] if elsewhere or image else [found.inputs, found.programs]
            paths += ((kind, executable) for kind in kinds)
        found.words.update((job.value("arguments", "args"), job.value("transfer_output_files")))
        found.words.update((*logs, *remaps))
        return paths

    def _note(self, paths: list[tuple[set[str], str]]) -> None:
        for kind, path in paths:
            if UNKNOWN not in path:
                kind.add(path)
            elif kind is self.found.inputs and not path.startswith(("/", f"{UNKNOWN}/")):
                # A name such as prog.$$(Arch) narrows the files down. A bare macro does not.
                folder, name = posixpath.split(path)
                if UNKNOWN not in folder and name.strip(f"{UNKNOWN}."):
                    pattern = glob.escape(path).replace(UNKNOWN, "*")
                    self.found.if_present.update(self._matches([pattern]))
                self._warn(f"Only the cluster can complete the input's name {path}")

    def _warn(self, fact: str) -> None:
        warning = f"{fact.replace(UNKNOWN, '…')}. Send any file that the jobs lack with --upload."
        self.found.warnings[warning] = None


def _until(lines: Iterator[str], closing: str) -> Iterator[str]:
    for line in lines:
        if line.startswith(closing):
            return
        yield line
