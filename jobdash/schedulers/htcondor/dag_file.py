"""Reads a DAG file's nodes, through its includes and splices, as DAGMan would.

A command that has no bearing on nodes or files is passed over: DAGMan is the judge of those.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from jobdash.errors import UsageError
from jobdash.schedulers.htcondor.macros import statements

_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_VARIABLE = re.compile(r'([+\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|(\S+))')
_NODE_COMMANDS = ("JOB", "NODE", "FINAL", "PROVISIONER", "SERVICE", "SUBDAG")
_SCRIPT_KINDS = ("PRE", "POST", "HOLD")
_WRITES_A_FILE = ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG")
_DEEPEST = 30


@dataclass(slots=True, kw_only=True)
class Node:
    """One node of a DAG. Its files' paths start at its `folder`."""

    name: str
    kind: str
    """The command that declares it, such as `JOB` or `SUBDAG`."""
    folder: str
    file: str
    """Its submit file, the name of a description, or for a `SUBDAG` its DAG file."""
    description: str | None = None
    """Its submit description, if the DAG file holds that."""
    is_noop: bool = False
    is_done: bool = False
    has_parent: bool = False
    has_child: bool = False
    prepended: dict[str, str] = field(default_factory=dict)
    """The variables that its submit description may override."""
    appended: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, list[str]] = field(default_factory=dict)
    """The words of its scripts, by `PRE`, `POST` or `HOLD`."""


@dataclass(slots=True)
class Dag:
    """A DAG's nodes by name, without those inside its sub-DAGs."""

    nodes: dict[str, Node] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    """The files that DAGMan reads as it starts: the DAG, its includes, splices and config."""
    outputs: list[str] = field(default_factory=list)
    """The files that DAGMan is told to write."""
    is_whole: bool = True
    """Whether every file with nodes could be read."""


def path_in(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def read_dag(file: str, folder: str, read: Callable[[str], str | None]) -> Dag:
    """Return the DAG in `file` as DAGMan sees it from `folder`. `read` gives None for no file."""
    dag = Dag()
    _Scope(dag, folder, "", read).read_all(file, 0)
    return dag


class _Scope:
    """The top of a DAG or one splice, within which nodes go by their short names."""

    def __init__(
        self, dag: Dag, folder: str, prefix: str, read: Callable[[str], str | None]
    ) -> None:
        self._dag, self._folder, self._prefix, self._read = dag, folder, prefix, read
        self._nodes: dict[str, Node] = {}
        self._splices: dict[str, list[Node]] = {}
        self._descriptions: dict[str, str] = {}
        self._about_nodes: list[tuple[str, list[str], str]] = []
        """The commands that name nodes, which may be declared further down."""

    def read_all(self, file: str, depth: int) -> list[Node]:
        """Read a file into the DAG, and return its nodes, with those of its splices."""
        self._read_file(file, depth)
        for command, words, line in self._about_nodes:
            if command == "PARENT":
                self._link(file, words)
            elif command == "VARS":
                self._set_variables(words, line)
            else:
                self._add_script(words)
        for node in self._nodes.values():
            node.description = node.description or self._descriptions.get(node.file)
        return [*self._nodes.values(), *(n for some in self._splices.values() for n in some)]

    def _read_file(self, file: str, depth: int) -> None:
        path = path_in(self._folder, file)
        if depth > _DEEPEST:
            raise UsageError(f"{path} includes or splices itself. Mend the DAG.")
        self._dag.files.append(path)
        if (text := self._read(path)) is None:
            self._dag.is_whole = False
            return
        lines = statements(text)
        for line in filter(None, lines):
            first, *words = (quoted or bare for quoted, bare in _WORD.findall(line))
            command = first.upper().replace("-", "_")
            if command == "SUBDAG":
                del words[:1]  # EXTERNAL
            if command in _NODE_COMMANDS and words[1:]:
                self._add_node(command, words, lines)
            elif command == "SUBMIT_DESCRIPTION" and words[1:]:
                self._descriptions[words[0]] = _block(words[1], lines)[0] or ""
            elif command == "SPLICE" and words[1:]:
                folder, prefix = self._folder_of(words[2:]), f"{self._prefix}{words[0]}+"
                inner = _Scope(self._dag, folder, prefix, self._read)
                self._splices[words[0]] = inner.read_all(words[1], depth + 1)
            elif command == "INCLUDE" and words:
                self._read_file(words[0], depth + 1)
            elif command == "CONFIG" and words and not self._prefix:
                self._dag.files.append(path_in(self._folder, words[0]))
            elif command in _WRITES_A_FILE and words:
                self._dag.outputs.append(path_in(self._folder, words[0]))
            elif command == "WEAK":
                self._about_nodes.append(("PARENT", words[1:], line))
            elif command in ("PARENT", "VARS", "SCRIPT") and words:
                self._about_nodes.append((command, words, line))
            elif command == "DONE" and words and words[0] in self._nodes:
                self._nodes[words[0]].is_done = True

    def _add_node(self, kind: str, words: list[str], lines: Iterator[str]) -> None:
        name, file, *options = words
        description, after = _block(file, lines)
        flags = {word.upper() for word in (*options, *after)}
        self._nodes[name] = self._dag.nodes[self._prefix + name] = Node(
            name=self._prefix + name,
            kind=kind,
            folder=self._folder_of([*options, *after]),
            file=file,
            description=description,
            is_noop="NOOP" in flags,
            is_done="DONE" in flags,
            has_parent=kind == "FINAL",
        )

    def _folder_of(self, options: list[str]) -> str:
        at = next((at for at, word in enumerate(options[:-1]) if word.upper() == "DIR"), None)
        return self._folder if at is None else path_in(self._folder, options[at + 1])

    def _named(self, name: str) -> list[Node]:
        if name.upper() == "ALL_NODES":
            return [node for node in self._nodes.values() if node.kind not in ("FINAL", "SERVICE")]
        return [self._nodes[name]] if name in self._nodes else self._splices.get(name, [])

    def _link(self, file: str, words: list[str]) -> None:
        are_children = False
        for word in words:
            if word.upper() == "CHILD":
                are_children = True
            elif self._dag.is_whole and word not in self._nodes and word not in self._splices:
                raise UsageError(
                    f"A PARENT line of {file} names {word}, which is no node of it. Mend the DAG."
                )
            for node in self._named(word):
                node.has_parent |= are_children
                node.has_child |= not are_children

    def _set_variables(self, words: list[str], line: str) -> None:
        appends = [word.upper() for word in words[1:2]] == ["APPEND"]
        values = {
            name: re.sub(r'\\(["\\])', r"\1", quoted) or bare
            for name, quoted, bare in _VARIABLE.findall(line)
        }
        for node in self._named(words[0]):
            (node.appended if appends else node.prepended).update(values)

    def _add_script(self, words: list[str]) -> None:
        # DEFER and DEBUG may come first, each with two values.
        while words and words[0].upper() not in _SCRIPT_KINDS:
            if words[0].upper() == "DEBUG" and words[1:]:
                self._dag.outputs.append(path_in(self._folder, words[1]))
            words = words[3:]
        for node in self._named(words[1]) if words[2:] else ():
            node.scripts[words[0].upper()] = words[2:]


def _block(opening: str, lines: Iterator[str]) -> tuple[str | None, list[str]]:
    """Return (the description that `{` or `@=END` opens, if either; the words after its end)."""
    if not opening.startswith(("{", "@=")):
        return None, []
    closing, body = "}" if opening[0] == "{" else f"@{opening[2:]}", list[str]()
    for line in lines:
        if line.split()[:1] == [closing]:
            return "\n".join(body), line.split()[1:]
        body.append(line)
    raise UsageError(f"A submit description in the DAG lacks its closing {closing}. Add it.")
