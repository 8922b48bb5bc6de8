"""Turning a shell command or a job script into the program that submitted jobs execute."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jobdash.cluster.run_folders.manifest import CodeKind, WorkKind
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.runs.inputs import Inputs
from jobdash.features.runs.work.program import (
    BASH_OR_SH,
    OWN_SCRIPT,
    Program,
    read_source,
    within_limit,
)
from jobdash.features.runs.work.typed_paths import argument_for_cluster, command_for_cluster
from jobdash.model.command import split_command, title_of
from jobdash.remote.files import LARGEST_SCRIPT, read_files
from jobdash.transport.shell import Shell

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]*)\}")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"})
_SAFE_IN_SHELL = re.compile(r"[\w@%+=:,./-]*")
_LAUNCHER = re.compile(r"^[^#\n]*\b(?:srun|mpirun|mpiexec)\b", re.MULTILINE)
_DAG_START = re.compile(
    r"(?!#!)(?:[ \t]*(?:#.*)?\n)*[ \t]*"
    r"(?:job|subdag|splice|config|dot|node_status_file|jobstate_log|submit-description)"
    r"[ \t]+[^=\s]",
    re.IGNORECASE,
)
_DAG_NODE = re.compile(r"^[ \t]*(?:JOB|SUBDAG|SPLICE)[ \t]+[^=\s]+[ \t]+[^=\s]", re.MULTILINE)
_MAX_ARGUMENT_BYTES = 2**17 - 1


@dataclass(frozen=True, slots=True)
class Command:
    """A command to run once, or once per input. `{}` is the input, and `{NAME}` a column of it."""

    words: Sequence[str]
    inputs: Inputs | None = None

    def program(self, config: ClusterConfig) -> Program:
        if not self.words:
            raise UsageError("There is no command to run. Put it after `--`.")
        words = command_for_cluster(self.words)
        if re.match(r"\w+=|[^/\s]+\s", words[0]):
            line = self.words[0] if len(self.words) == 1 else shlex.join(self.words)
            raise UsageError(
                f"{self.words[0]!r} is shell code, and no program. Give it to a shell: "
                f"-- sh -c {shlex.quote(line)}"
            )
        about = shlex.join(words)
        fixed, arguments = split_command(words)
        once = Program(
            kind=WorkKind.JOB,
            title=title_of(words),
            about=about,
            task=shlex.join(fixed),
            task_arguments=shlex.join(arguments),
            command=words,
            fixed_words=len(fixed),
            source_kind=CodeKind.NONE,
            launches_itself=bool(_LAUNCHER.search(about)),
        )
        if self.inputs is None:
            return once
        mapped = _for_each_input(once, words, self.inputs)
        return replace(mapped, task=mapped.task_arguments, task_arguments="")


def _for_each_input(once: Program, words: Sequence[str], inputs: Inputs) -> Program:
    """Return the program as a map, with `words` and their placeholders as its arguments."""
    template = _Template(inputs)
    filled = template.fill(words)
    lines = within_limit(map(_encode_input, zip(*template.fields.values(), strict=True)))
    unused = [name for name in inputs.grid_names if name not in template.fields]
    warnings = [
        f"The command has no {{{n}}}, so jobs that differ in {n} do the same." for n in unused
    ]
    return replace(
        once,
        kind=WorkKind.COMMAND,
        task_arguments=filled,
        lines=lines,
        inputs=inputs,
        warnings=warnings,
    )


@dataclass(frozen=True, slots=True)
class ScriptWork:
    """A job script, a submit file or a DAG on this machine."""

    path: Path
    arguments: Sequence[str] = ()
    inputs: Inputs | None = None
    """If given, the script runs once for each, with placeholders in `arguments` as in `Command`."""

    def program(self, config: ClusterConfig) -> Program:
        text = "" if _is_dag(self.path, "") else read_source(self.path).lstrip()
        if _is_dag(self.path, text):
            if self.inputs:
                raise UsageError("A DAG cannot be swept. Give it a node for each input, with VARS.")
            if not self.path.is_file():
                raise UsageError(f"There is no file {self.path} on this machine. Check the path.")
            return _dag_program(self.path, self.arguments)
        arguments = list(map(argument_for_cluster, self.arguments))
        once = _script_program(self.path, text, arguments, config)
        return _for_each_input(once, arguments, self.inputs) if self.inputs else once


@dataclass(frozen=True, slots=True)
class ClusterScript:
    """A job script, a submit file or a DAG that is on the cluster already."""

    path: str
    arguments: Sequence[str] = ()

    async def program_from(self, shell: Shell, config: ClusterConfig) -> Program:
        path = await shell.absolute(self.path)
        file = (await read_files(shell, {path: LARGEST_SCRIPT + 1})).get(path)
        if file is None:
            raise UsageError(
                f"There is no file {self.path} on this machine, nor {path} on {shell.host.name}. "
                f"To run a program of the cluster, put it after `--`: jobdash submit -- {self.path}"
            )
        text = file.text.removeprefix("\ufeff").replace("\r\n", "\n").lstrip()
        if _is_dag(Path(path), text):
            program = _dag_program(Path(path), self.arguments)
        elif not text or re.search(r"\0|(?m:^[^#\n]*\ufffd)", text) or len(text) > LARGEST_SCRIPT:
            raise UsageError(f"{path} is empty, over 4 MB, or not UTF-8 text. Check the path.")
        elif path.endswith(".m") and not text.startswith("#!"):
            raise UsageError(f"{path} is a MATLAB script. Submit a copy that is on this machine.")
        else:
            program = _script_program(Path(path), text, self.arguments, config)
        return replace(
            program,
            own_folder=posixpath.dirname(path),
            source_kind=CodeKind.CLUSTER_SCRIPT,
            source_file=path,
        )


def _is_dag(path: Path, text: str) -> bool:
    """Tell a DAG by its suffix, or else by its first statement and a line that declares a node."""
    return path.suffix.lower() == ".dag" or bool(_DAG_START.match(text) and _DAG_NODE.search(text))


def _dag_program(path: Path, arguments: Sequence[str]) -> Program:
    if arguments:
        raise UsageError(
            f"A DAG takes no arguments, such as {arguments[0]!r}. Set them with VARS lines. "
            "An option for condor_submit_dag goes like this: --option='-maxjobs 5'."
        )
    return Program(
        kind=WorkKind.JOB,
        title=path.stem,
        about=path.name,
        task="false",  # The scheduler runs the DAG, so the wrapper is never started.
        command=(path.as_posix(),),
        source_kind=CodeKind.SCRIPT,
        source_file=os.path.abspath(path),
        own_file=path,
        is_dag=True,
    )


def _script_program(
    path: Path, text: str, arguments: Sequence[str], config: ClusterConfig
) -> Program:
    interpreter = ""
    if not text.startswith("#!"):
        interpreter = f"{config.python if path.suffix == '.py' else BASH_OR_SH} "
    return Program(
        kind=WorkKind.JOB,
        title=path.stem,
        about=text,
        task=interpreter + OWN_SCRIPT,
        task_arguments=shlex.join(arguments),
        command=(path.as_posix(), *arguments),
        source_kind=CodeKind.SCRIPT,
        source_file=os.path.abspath(path),
        files={"script": text.encode()},
        own_file=path,
        launches_itself=bool(_LAUNCHER.search(text)),
    )


class _Template:
    """Turns `{}` and `{NAME}` in a command into `"$1"`, `"$2"`..., so no shell parses an input."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.fields: dict[str | None, list[str]] = {}

    def fill(self, words: Sequence[str]) -> str:
        """Return the command as shell text. With no placeholder, the input goes at its end."""
        filled = [self._word(word, _is_shell_code(words, at)) for at, word in enumerate(words)]
        if not self.fields:
            untyped_columns = self._inputs.columns if self._inputs.untyped else ()
            filled += map(self._parameter, untyped_columns or (None,))
        return " ".join(filled)

    def _word(self, word: str, is_code: bool) -> str:
        parts, position = [], 0
        for match in _BRACES.finditer(word):
            escaped, name = match.groups()
            known = escaped if name is None else name
            if known and not known.isidentifier() and not self._inputs.find(known):
                continue
            parts.append(_quoted(word[position : match.start()]))
            position = match.end()
            if name is None:
                parts.append(_quoted(f"{{{escaped}}}"))
                continue
            column = self._column(name)
            parts.append(self._parameter(column))
            if is_code:
                self._require_safe(column, match[0])
        return "".join([*parts, _quoted(word[position:])]) or "''"

    def _column(self, name: str) -> str | None:
        inputs = self._inputs
        if name:
            if column := inputs.find(name):
                return column
            raise inputs.no_column(name, f" For the text {{{name}}} itself, write {{{{{name}}}}}.")
        if inputs.bare_column:
            return inputs.bare_column
        if inputs.untyped and len(inputs.columns) > 1:
            raise UsageError(
                f"{{}} could be any column of {inputs.source}. "
                f"Name one, like {{{inputs.columns[0]}}}."
            )
        return inputs.columns[0] if inputs.untyped and inputs.columns else None

    def _parameter(self, column: str | None) -> str:
        if column not in self.fields:
            self.fields[column] = self._inputs.texts(column)
        return f'"${{{list(self.fields).index(column) + 1}}}"'

    def _require_safe(self, column: str | None, placeholder: str) -> None:
        for number, text in enumerate(self.fields[column]):
            if not _SAFE_IN_SHELL.fullmatch(text):
                raise UsageError(
                    f"Input {number}, {text[:60]!r}, would be read as shell code where "
                    f"{placeholder} stands. Pass it as an argument instead, like this: "
                    f"sh -c 'echo \"$1\"' sh {placeholder}"
                )


def _is_shell_code(words: Sequence[str], at: int) -> bool:
    """Tell whether the word at this position is the script of a `sh -c`."""
    return (
        at > 1
        and bool(re.fullmatch(r"-[a-z]*c[a-z]*", words[at - 1]))
        and any(posixpath.basename(word) in _SHELLS for word in words[: at - 1])
    )


def _quoted(text: str) -> str:
    return shlex.quote(text) if text else ""


def _encode_input(fields: tuple[str, ...]) -> bytes:
    text = " ".join(map(shlex.quote, fields)).replace("\n", "'\"$jd_newline\"'")
    line = text.encode(errors="surrogatepass")
    too_long = len(line) > _MAX_ARGUMENT_BYTES and max(map(len, fields)) > _MAX_ARGUMENT_BYTES
    if too_long or b"\0" in line:
        raise UsageError(
            f"The input {fields[0][:40]!r} cannot be a command's argument: it is over 128 KB or "
            "holds a NUL byte. Put it in a file, and send that with --upload."
        )
    return line
