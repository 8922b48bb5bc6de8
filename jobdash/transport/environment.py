"""Capturing the variables that a login shell, or a cluster's `setup`, would give a command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote

_MARK = "jobdash-environment"
_OWN_TO_EACH_SHELL = {"PWD", "OLDPWD", "SHLVL", "_"}


@dataclass(frozen=True, slots=True)
class Capture:
    """Never log the variables: they may hold tokens."""

    status: int
    variables: dict[str, str]


def capture_script(setup: str = "true") -> str:
    # tcsh allows no option beside -l, so the commands go to the login shell's stdin.
    commands = f"{setup}\nexec /bin/sh -c 'echo {_MARK} $0; exec env -0' $?\n"
    return f'printf %s {quote(commands)} | "${{SHELL:-/bin/sh}}" -l'


def parse_capture(output: bytes) -> Capture | None:
    match = re.search(rf"{_MARK} (\d+)\n(.*)", output.decode(errors="surrogateescape"), re.DOTALL)
    if not match:
        return None
    pairs = (entry.partition("=") for entry in match[2].split("\0"))
    # One bad name, such as an exported bash function's, would end dash.
    variables = {
        name: value
        for name, _, value in pairs
        if name.isascii() and name.isidentifier() and name not in _OWN_TO_EACH_SHELL
    }
    return Capture(int(match[1]), variables)


def exports(variables: Mapping[str, str]) -> str:
    # `command` keeps a read-only variable from ending the shell.
    return "".join(f"command export {name}={quote(value)}\n" for name, value in variables.items())
