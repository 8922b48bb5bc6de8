"""Asking a shared login for its first shell while Python still imports the command.

Over a slow link, that overlap saves a fifth of a short command, provided that this module loads
little, and no asyncio. It never logs in: what it cannot do is left to `SshTransport`.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jobdash.config.models import ClusterConfig
from jobdash.errors import LoginError
from jobdash.transport.greeting import shell_command
from jobdash.transport.ssh.kept_login import KeptLogin, has_openssh
from jobdash.transport.ssh.route import Hop, Target, route_to, target_of
from jobdash.transport.ssh.session import Session

_KEEP_SECONDS = 1.0
"""How long a shell waits to be taken. It fills one of the server's sessions, and its reading of
the host's clock goes stale."""

_routes: dict[Target, Hop] = {}
_shells: dict[Path, Session] = {}


@contextmanager
def shells_started(configs: Iterable[ClusterConfig]) -> Iterator[None]:
    """Start a shell on the shared login of each of these hosts that has one."""
    targets = set()
    for config in configs:
        with suppress(LoginError):
            if config.host and config.transport != "asyncssh" and has_openssh():
                targets.add(target_of(config))
    # At once, as a `Match exec` in ssh_config may be slow.
    threads = [threading.Thread(target=_start, args=[each], daemon=True) for each in targets]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        yield
    finally:
        _drop_all()


def take_route(config: ClusterConfig) -> Hop | None:
    """Return the route to this cluster's host, once, if it was read a moment ago."""
    return _routes.pop(target_of(config), None)


def take_shell(socket: Path) -> Session | None:
    """Return the greeting shell that was started on this master, if it still waits."""
    return _shells.pop(socket, None)


def _start(target: Target) -> None:
    with suppress(LoginError, OSError):
        route = _routes[target] = route_to(target)
        kept = KeptLogin(route)
        if (socket := kept.master_to_borrow()) and not kept.asks_consent(socket):
            shell = Session(socket, route, shell_command(greet=True))
            if _shells.setdefault(socket, shell) is not shell:
                _drop(shell)
                return
            expiry = threading.Timer(_KEEP_SECONDS, _expire, [shell])
            expiry.daemon = True
            expiry.start()


def _expire(shell: Session) -> None:
    if _shells.get(shell.socket) is shell and take_shell(shell.socket):
        _drop(shell)


def _drop_all() -> None:
    _routes.clear()
    for socket in list(_shells):
        if shell := take_shell(socket):
            _drop(shell)


def _drop(shell: Session) -> None:
    with shell.process:  # This closes the pipes.
        shell.kill()
