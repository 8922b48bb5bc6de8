"""What all kinds of work share: the Program that a node runs, and passing inputs to functions."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from jobdash.cluster.run_folders.manifest import CodeKind, WorkKind
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError, reading
from jobdash.features.runs.inputs import Inputs, check_size
from jobdash.model.text import plural

Call = tuple[Sequence[Any], dict[str, Any]]
"""The positional and keyword arguments of one call."""
BASH_OR_SH = '"$(command -v bash || echo sh)"'

OWN_SCRIPT = '"$jd_run/_code/script"'

_NODE = Path(__file__).parents[1] / "node"
_MAX_SOURCE_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Program:
    """A run's work, ready for a compute node: a shell command, its files and its encoded inputs."""

    kind: WorkKind
    title: str
    """One word, from which a run's name is made."""
    about: str
    """The work in full: a command line, a function's name or a script's text."""
    task: str
    """The shell command that does the work. `prelude` is shell code to run before it."""
    prelude: str = ""
    task_arguments: str = ""
    """Shell text that follows `task`: the arguments that a rerun may replace."""
    command: Sequence[str] = ()
    """The work as the user typed it, word by word. By default it is `about`."""
    fixed_words: int = 1
    """How many words of `command` name the program."""
    source_kind: CodeKind = CodeKind.SESSION
    source_file: str | None = None
    """The absolute path of the file that the code was read from, if one holds it."""
    code_digest: str = ""
    """A digest of the user's code, for work that keeps track of its own files."""
    is_imported: bool = False
    """Whether the node imports a session's function from its module, and does not unpickle it."""
    warnings: Sequence[str] = ()
    lines: Sequence[bytes] = ()
    """Each input of a map, encoded for the node. Empty for `jobdash submit`."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of the run's `_code` folder, by path."""
    mirrored: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    """Local files to upload to the run's `_code` folder, as {folder: {destination: file}}.

    A file that an earlier run uploaded is copied on the cluster instead of being sent again.
    """
    functions: Mapping[str, Path] = field(default_factory=dict)
    """MATLAB's files, by their paths from the folder on the search path that has them."""
    inputs: Inputs | None = None
    arguments: Sequence[object] = ()
    """Each call's arguments, if `inputs` is None. From MATLAB, only the texts among them."""
    own_folder: str | None = None
    """The folder of the user's script, if the script is on the cluster."""
    own_file: Path | None = None
    """The path of the user's script or submit file, if any. `about` then holds its text."""
    is_dag: bool = False
    """Whether `own_file` is a DAG. It may be huge, so `about` holds only its name."""
    launches_itself: bool = False
    """Whether the work calls srun or mpirun by itself."""
    uses_mpi: bool = True
    """Whether `--ntasks` starts its processes as MPI ranks, or else as independent processes."""
    collects: bool = False
    """Whether `task`, when run with JOBDASH_COLLECTING set, combines all the inputs' results."""

    @property
    def input_values(self) -> Sequence[object]:
        """Each input as a plain value, to label the jobs and to notice the names of files."""
        return self.inputs.values if self.inputs else self.arguments

    def task_at(self, path: str) -> str:
        """Return a script's `task`, changed to run the script at `path`, which is a shell word."""
        if not self.about.startswith("#!"):
            return self.task.replace(OWN_SCRIPT, path)
        # That copy may lack its run bit. Like the kernel, pass the rest of the line as one word.
        first_line = self.about.partition("\n")[0].removeprefix("#!").strip()
        return f"{shlex.join(first_line.split(None, 1))} {path}"


class Work(Protocol):
    """Anything that a run can do, such as a command, a script or a function."""

    def program(self, config: ClusterConfig) -> Program: ...


def within_limit(lines: Iterable[bytes]) -> list[bytes]:
    """Collect the encoded inputs, and refuse them as soon as they pass the size limit."""
    kept, size = [], 0
    for line in lines:
        size += len(line)
        check_size(size)
        kept.append(line)
    return kept


def node_file(name: str, folder: Path = _NODE) -> bytes:
    """Read one of jobdash's own files that run on the nodes, with Unix line ends."""
    return (folder / name).read_bytes().replace(b"\r\n", b"\n")


def shell_text(name: str, folder: Path = _NODE) -> str:
    """Read a `.sh` file that becomes part of `job.sh`, without its opening comment."""
    return node_file(name, folder).decode().partition("\n\n")[2]


def read_source(path: Path) -> str:
    """Read the user's script as text, with Unix line ends and no byte order mark."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        # A device or a pipe has no size, so the read has a limit too.
        is_large = path.stat().st_size > _MAX_SOURCE_BYTES
        text = "" if is_large else file.read(_MAX_SOURCE_BYTES + 1)
    if is_large or len(text) > _MAX_SOURCE_BYTES:
        raise UsageError(f"{path} is over 4 MB, too large for a script. Send it with --upload.")
    if not text.strip() or "\0" in text:
        raise UsageError(f"{path} is empty, or is not text. Check the path.")
    return text


@dataclass(frozen=True, slots=True, kw_only=True)
class Signature:
    """The parameters of the user's function, to which a map's inputs are matched."""

    function: str
    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    required: frozenset[str] = frozenset()
    more_positional: bool = False
    more_keywords: bool = False

    def calls(self, inputs: Inputs) -> Iterator[Call]:
        """Return a call for each input. Columns go to parameters by name, or else by position."""
        if not inputs.columns:
            return map(self._spread, inputs.typed(None))
        names = (*self.positional, *self.keyword_only)
        named = {name: column for name in names if (column := inputs.find(name))}
        unmatched = [name for name in names if name not in named]
        if inputs.bare_column and unmatched and inputs.bare_column not in named.values():
            named[unmatched[0]] = inputs.bare_column
        if self.more_keywords:
            named |= {each: each for each in inputs.columns if each not in named.values()}
        missing = [name for name in names if name in self.required and name not in named]
        if named and not missing:
            return self._by_name(inputs, named)
        # The variables of a MAT-file have no order.
        ordered = inputs.untyped or (len(names) > 1 and not inputs.from_mat)
        if not named and ordered and self._takes(len(inputs.columns)):
            return ((row, {}) for row in zip(*map(inputs.typed, inputs.columns), strict=True))
        if not named and self._takes(1):
            return (((row,), {}) for row in inputs.typed(None))
        if not missing:
            raise self._arity_error(len(inputs.columns))
        raise inputs.no_column(missing[0], f" {self.function} needs it.")

    def _by_name(self, inputs: Inputs, named: dict[str, str]) -> Iterator[Call]:
        if inputs.untyped:
            rows = zip(*map(inputs.typed, named.values()), strict=True)
            return (((), dict(zip(named, row, strict=True))) for row in rows)
        for name in self.required:
            inputs.cells(named[name])  # Raises if an input lacks the column.
        return (
            ((), {name: row[key] for name, key in named.items() if key in row})
            for row in inputs.cells(None)
        )

    def _spread(self, value: Any) -> Call:
        """Return the call for one input: `f(*value)` for a list that fits, else `f(value)`."""
        several = len(self.positional) > 1 or self.more_positional
        if isinstance(value, list) and several and self._takes(len(value)):
            return value, {}
        if not self._takes(1):
            raise self._arity_error(len(value) if isinstance(value, list) else 1)
        return (value,), {}

    def _takes(self, count: int) -> bool:
        fits = count <= len(self.positional) or self.more_positional
        return fits and self.required <= set(self.positional[:count])

    def _arity_error(self, count: int) -> UsageError:
        names = ", ".join((*self.positional, *self.keyword_only))
        return UsageError(
            f"{self.function}({names}) cannot take an input of {plural(count, 'value')}. "
            "Give it a table with a column for each parameter, or JSON lines of arrays."
        )
