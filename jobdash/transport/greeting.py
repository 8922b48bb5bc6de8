"""The greeting, in which a connection's first shell tells who the user is and what time it is.

A server takes no input until a round trip after it has got its command. So over SSH the greeting is
part of that command, which saves a seventh of `ls` over a slow link.
"""

from dataclasses import dataclass, field

from jobdash.transport import environment

BEGIN, END = "\njobdash-greeting\n", "\njobdash-greeted\n"
_LOGIN_SECONDS = 20
# These pass through the user's own shell, inside single quotes. For the sake of tcsh and fish, they
# must have no single quote, newline, `!` or double backslash.
_WHO = rf'printf "\n{BEGIN.strip()}\n%s\n%s\n%s\n" "$(id -un 2>/dev/null)" "$HOME" "$(date +%s)"'
_VARIABLES = (
    f'jd_timeout="timeout -k 2 {_LOGIN_SECONDS}"; $jd_timeout true 2>/dev/null || jd_timeout=; '
    f'echo "{environment.LIST_VARIABLES}" | $jd_timeout "${{SHELL:-/bin/sh}}" -l 2>&1'
)
_END = rf'printf "\n{END.strip()}\n"'


@dataclass(frozen=True, slots=True)
class Account:
    """The user on a host, with the variables of their login shell."""

    user: str
    home: str
    variables: dict[str, str] = field(repr=False)


def shell_command(*, greet: bool) -> str:
    """Return the command for SSH that starts a lane. It is constant: all else is sent on stdin."""
    if greet:
        return f"exec /bin/sh -c '{_WHO}; {_VARIABLES}; {_END}; exec /bin/sh -s greeted'"
    return "exec /bin/sh"


def script(*, login_shell: bool) -> str:
    """Return shell code that makes a new lane greet, unless its command has done so."""
    variables = _VARIABLES if login_shell else ":"
    return f'[ "${{1-}}" = greeted ] || {{ {_WHO}; {variables}; {_END}; }}'


def parse(greeting: bytes) -> tuple[Account, int]:
    """Return the account and the host's time, from what lies between BEGIN and END.

    Raises ValueError if the shell printed something else.
    """
    user, home, clock, _ = greeting.decode(errors="replace").split("\n", 3)
    return Account(user, home, environment.parse_capture(greeting).variables), int(clock)
