"""Capturing the environment of a login shell, also after a cluster's `setup` commands have run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote

from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "environment.sh")
_MARK = "jobdash-environment"
LIST_VARIABLES = f"echo {_MARK}; echo {_MARK} 0; exec env -0"
"""Commands for any login shell, whose output is that of a `capture_script` with no setup."""
_OWN_TO_EACH_SHELL = {"PWD", "OLDPWD", "SHLVL", "_", "IFS", "TMOUT", "OPTIND"}


@dataclass(frozen=True, slots=True)
class Capture:
    """What `capture_script` printed, parsed. Never log its variables: they may hold tokens."""

    ok: bool
    said: str
    """The last line that the cluster's `setup` commands printed."""
    variables: dict[str, str]


def capture_script(setup: str) -> str:
    """Return a script that runs `setup` in a login shell and prints the variables that result."""
    commands = f"echo {_MARK}\n{setup}\nexec /bin/sh -c 'echo {_MARK} $0; exec env -0'"
    return _SCRIPT.call("in_login_shell", commands)


def parse_capture(output: bytes) -> Capture:
    text = output.decode(errors="surrogateescape").partition(f"{_MARK}\n")[2]
    match = re.search(rf"{_MARK} (\d+)\n(.*)", text, re.DOTALL)
    said = (text[: match.start()] if match else text).strip().rpartition("\n")[2]
    if not match:
        return Capture(False, said, {})
    pairs = (entry.partition("=") for entry in match[2].split("\0"))
    # One bad name, such as an exported bash function's, would end dash.
    variables = {
        name: value
        for name, _, value in pairs
        if name.isascii() and name.isidentifier() and name not in _OWN_TO_EACH_SHELL
    }
    return Capture(match[1] == "0", said, variables)


def exports(variables: Mapping[str, str]) -> str:
    """Return shell commands that export the variables."""
    # `command` keeps a read-only variable from ending the shell.
    return "".join(f"command export {name}={quote(value)}\n" for name, value in variables.items())
