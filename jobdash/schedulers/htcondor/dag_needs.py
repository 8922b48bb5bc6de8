"""Finds the files that a DAG needs, and tells a missing one from one that an earlier node makes."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property

from jobdash.errors import UsageError
from jobdash.model.text import list_some
from jobdash.schedulers.htcondor.dag_file import Node, path_in, read_dag
from jobdash.schedulers.htcondor.dag_sources import Sources
from jobdash.schedulers.htcondor.macros import UNKNOWN
from jobdash.schedulers.htcondor.named_files import named_files
from jobdash.schedulers.submission import NamedFiles

_SET_BY_DAGMAN = ("RETRY", "DAG_STATUS", "FAILED_COUNT", "DAG_PARENT_NAMES", "DAGManJobId")
_QUEUE = re.compile(r"^\s*queue\b", re.IGNORECASE | re.MULTILINE)
_FILE_NAME = re.compile(r"[\w.+-]+")
_MOST_SEARCHED, _SEARCHED_BYTES = 200, 2**16
_DEEPEST = 30


@dataclass(slots=True)
class _Step:
    """What one job or script reads. A node has a step for its job, and one for each script."""

    waits: bool
    """Whether something runs before it."""
    leads: bool
    """Whether something runs after it."""
    programs: set[str] = field(default_factory=set)
    """Its submit file, executable or script: files that are seldom another node's output."""
    inputs: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """Its arguments and the outputs that it declares."""
    code: set[str] = field(default_factory=set)
    """The files that may tell what else it writes."""


def dag_needs(file: str, folder: str, sources: Sources, mended: tuple[str, ...] = ()) -> NamedFiles:
    """Return what the DAG in `file`, run from `folder`, needs. Its `inputs` must all exist.

    A file whose name ends as in `mended` loses its byte order mark on the way to the cluster.
    """
    finder = _Finder(sources, mended)
    finder.add_dag(file, folder, _Step(waits=False, leads=False), 0)
    return finder.sorted_out()


class _Finder:
    """Goes through a DAG's nodes, and those of its sub-DAGs."""

    def __init__(self, sources: Sources, mended: tuple[str, ...]) -> None:
        self._sources, self._mended = sources, mended
        self._found = NamedFiles()
        self._steps: list[_Step] = []
        self._read = cache(self._text_of)

    def add_dag(self, file: str, folder: str, whole: _Step, depth: int) -> None:
        if depth > _DEEPEST:
            raise UsageError(f"{file} is a sub-DAG of itself. Mend the DAG.")
        dag = read_dag(file, folder, self._read)
        if dag.is_whole and not dag.nodes and not depth:
            raise UsageError(f"{file} has no node. Give it a line like `JOB first first.sub`.")
        whole.inputs.update(dag.files)
        whole.folders.update(map(posixpath.dirname, dag.outputs))
        self._steps.append(whole)
        for node in dag.nodes.values():
            if not node.is_done:
                self._add_node(node, whole, depth)

    def sorted_out(self) -> NamedFiles:
        """Return the files, once it is decided which of the absent ones are missing."""
        found, exists, unsure = self._found, self._sources.exists, set[str]()
        for step in self._steps:
            for path in step.programs | step.inputs:
                if exists(path) or not step.waits:
                    found.inputs.add(path)
                elif not self._is_made_before(step, path):
                    (found.inputs if path in step.programs else unsure).add(path)
            # An earlier node's `mkdir` would fail on a folder that is there already.
            found.folders.update(
                path
                for path in step.folders - {"", "."}
                if exists(path) or not (step.waits and self._is_made_before(step, path))
            )
        if names := list_some(sorted(unsure - found.inputs), most=5):
            found.warnings[f"Not there yet, so an earlier node has to make: {names}."] = None
        return found

    def _add_node(self, node: Node, whole: _Step, depth: int) -> None:
        waits, leads = whole.waits or node.has_parent, whole.leads or node.has_child
        for kind, (program, *arguments) in node.scripts.items():
            script = _Step(waits=waits or kind != "PRE", leads=leads or kind == "PRE")
            # An argument may be the script itself, after the name of its interpreter.
            paths = (path_in(node.folder, word) for word in arguments)
            files = {path for path in paths if self._is_file(path)}
            self._found.if_present.update(files)
            script.programs.add(path := path_in(node.folder, program))
            self._check_run_bit(path)
            script.code = script.programs | files
            script.words.update(arguments)
            self._steps.append(script)
        job = _Step(waits=waits or "PRE" in node.scripts, leads=leads or "POST" in node.scripts)
        job.folders.add(node.folder)
        if node.kind == "SUBDAG" and not node.is_noop:
            self.add_dag(node.file, node.folder, job, depth + 1)
            return
        self._steps.append(job)
        if node.is_noop:
            return
        text = node.description
        if text is None:
            job.programs.add(path := path_in(node.folder, node.file))
            text = self._read(path)
        if text is not None:
            self._add_job(node, text, job)

    def _add_job(self, node: Node, text: str, step: _Step) -> None:
        values = dict.fromkeys(_SET_BY_DAGMAN, UNKNOWN) | {"JOB": node.name} | node.prepended
        lines = [f"{name} = {value}" for name, value in values.items()]
        lines += [text, "" if _QUEUE.search(text) else "queue"]
        appended = [f"{name} = {value}" for name, value in node.appended.items()]
        named = named_files("\n".join(lines), appended, self._sources.here(node.folder))

        def placed(names: Iterable[str]) -> set[str]:
            return {path_in(node.folder, name) for name in names}

        step.programs |= placed(named.programs)
        step.inputs |= placed(named.inputs)
        step.folders |= placed(named.folders)
        step.words |= named.words
        step.code = placed(named.inputs | named.if_present)
        self._found.if_present.update(placed(named.if_present))
        if self._sources.here(".").is_dir():
            self._found.warnings.update(named.warnings)

    def _check_run_bit(self, script: str) -> None:
        """Warn of a script on this machine that DAGMan cannot start. It would only log status 1."""
        file = self._sources.here(script)
        if not script.startswith("/") and os.path.isfile(file) and not os.access(file, os.X_OK):
            warning = f"{script} is not executable, so DAGMan cannot start it. Use chmod +x."
            self._found.warnings[warning] = None

    def _is_file(self, path: str) -> bool:
        return "$" not in path and self._sources.read(path, _SEARCHED_BYTES) is not None

    def _is_made_before(self, step: _Step, path: str) -> bool:
        """Tell whether another step, with something after it, has this file's name anywhere."""
        return any(other is not step for other in self._mentions.get(posixpath.basename(path), ()))

    @cached_property
    def _mentions(self) -> dict[str, list[_Step]]:
        """For each word in a leading step's arguments, outputs or code, the steps that have it."""
        leading = [step for step in self._steps if step.leads]
        code = dict.fromkeys(path for step in leading for path in step.code & step.programs)
        code |= dict.fromkeys(path for step in leading for path in sorted(step.code))
        words_in = {
            path: set(_FILE_NAME.findall(self._sources.read(path, _SEARCHED_BYTES) or ""))
            for path in [path for path in code if not path.startswith("/")][:_MOST_SEARCHED]
        }
        mentions: dict[str, list[_Step]] = defaultdict(list)
        for step in leading:
            own = set(_FILE_NAME.findall(" ".join(step.words)))
            for word in own.union(*(words_in.get(path, ()) for path in step.code)):
                if len(mentions[word]) < 2:  # Of two, one is always another step.
                    mentions[word].append(step)
        return mentions

    def _text_of(self, path: str) -> str | None:
        text = self._sources.read(path)
        if text and text.startswith("\ufeff") and not path.lower().endswith(self._mended):
            raise UsageError(
                f"{path} starts with a byte order mark, which HTCondor would take for part of "
                "its first line. Save it as UTF-8 without a BOM."
            )
        return text and text.removeprefix("\ufeff")
