"""The checks that `doctor` and `setup` run on a host, and on the addresses for messages."""

import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.cluster.logins import CANNOT_SHARE
from jobdash.config.addresses import describe_address, open_address
from jobdash.config.load import checked
from jobdash.config.models import KEEP_LOGIN, ClusterConfig
from jobdash.errors import JobdashError, UnreachableError, UsageError
from jobdash.features.doctor.check import Check, Verdict
from jobdash.features.doctor.languages import (
    MatlabModule,
    check_matlab,
    check_python,
    find_matlab,
    matlab_modules,
)
from jobdash.features.notify.sender import Address
from jobdash.model.text import plural
from jobdash.model.units import format_duration, format_size
from jobdash.schedulers import registry
from jobdash.transport.hosts import Hosts
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile
from jobdash.transport.ssh.kept_login import KeptLogin, has_openssh
from jobdash.transport.ssh.route import list_aliases, resolve
from jobdash.transport.terminal import TerminalPrompter

_LOW_BYTES = 100 * 2**20
_CLOCK_SECONDS = 60
_SLOW_SECONDS = 1.0
_CHECKS = ShellFile(__file__, "checks.sh")


class NewHost:
    """A host that `setup` is trying out. Any step may prompt for a login, as the user is there."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.may_keep_login = False
        """Whether the login prompted the user, and could be kept open for later commands."""
        self._hosts = Hosts(TerminalPrompter())
        self._trial = ExitStack()
        self._keep: Callable[[], object] = lambda: None

    async def close(self) -> None:
        """Log out, unless the login is kept. `log_in()` may follow."""
        hosts, self._hosts = self._hosts, Hosts(TerminalPrompter())
        self._keep = lambda: None
        with self._trial:
            await hosts.close()

    async def log_in(self) -> Check:
        """Log in. After a login that prompted, `keep_login()` can keep the connection open."""
        config = checked(ClusterConfig, self.settings | {"keep_login": KEEP_LOGIN})
        if config.host and has_openssh():
            kept, host = KeptLogin(await resolve(config)), self._hosts.shell(config).host
            if not kept.running:
                self._keep = self._trial.enter_context(kept.on_trial())
            await host.connect()
            self.may_keep_login = host.transport.prompted
            if not self.may_keep_login:
                await self.close()
        return await self._connect()

    def keep_login(self) -> None:
        self.settings["keep_login"] = KEEP_LOGIN
        self._keep()

    async def _connect(self) -> Check:
        self._shell = self._hosts.shell(checked(ClusterConfig, self.settings))
        self.variables = (await self._shell.account()).variables
        return Check("login", str(self._shell.host.transport))

    @property
    def connected(self) -> bool:
        return self._shell.host.transport.connected

    async def schedulers(self) -> list[str]:
        """Detect the host's schedulers, with the current settings."""
        self._shell.host.retry_now()
        await self._connect()
        return await registry.detect(self._shell)

    async def find_python(self) -> Check:
        """Look for Python. If Python 3 runs only as `python`, update `settings`."""
        python = await check_python(self._shell, ClusterConfig().python)
        if python.verdict is not Verdict.OK:
            other = await check_python(self._shell, "python")
            if "Python 3" in other.text:
                python, self.settings["python"] = other, "python"
        return python

    async def matlab_modules(self) -> list[MatlabModule]:
        return await matlab_modules(self._shell)

    async def find_matlab(self, named: str | None, modules: Sequence[MatlabModule]) -> Check:
        """Look for MATLAB. One that is `named` must be there, and goes into `settings`."""
        self._shell.host.retry_now()
        found = await find_matlab(self._shell, named)
        if named and found.problem:
            raise UsageError(f"{found.problem}. Choose another.")
        if named:
            self.settings["matlab"] = named
        return found.check(modules)

    async def check_folder(self, name: str) -> Check:
        self._shell.host.retry_now()
        return await _check_remote_folder(self._shell, name, may_write=False)


def known_hosts(ssh_config: Path | None) -> tuple[bool, list[str]]:
    """Return (whether this machine has a scheduler, the host aliases in the ssh_config)."""
    return bool(registry.installed_here()), list_aliases(ssh_config)


async def examine(fleet: Fleet, entry: str) -> AsyncIterator[Check]:
    """Run all checks on one config entry, yielding each result as it comes."""
    config, shell = fleet.entries[entry], fleet.shells[entry]
    step = "login"
    try:
        await shell.host.connect()
        yield Check(step, str(shell.host.transport))
        if note := _sharing_note(config, prompted=shell.host.transport.prompted):
            yield Check(step, note, Verdict.NOTE)
        step = "shell"
        yield await _check_shell(shell, remote=config.host is not None)
        async for check in _examine_schedulers(fleet, entry):
            yield check
        step, may_write = "folder", not fleet.config.ui.read_only
        yield await _check_remote_folder(shell, config.remote_dir, may_write=may_write)
        yield check_results_folder(config.results_dir)
        step = "python"
        yield await check_python(shell, config.python, config.job_setup)
        step = "matlab"
        yield await check_matlab(shell, config.matlab, config.job_setup)
        yield _check_clock(shell)
        step = "round trip"
        yield await _check_round_trip(shell)
    except UnreachableError as error:
        step = "shell" if step == "login" and shell.host.transport.connected else step
        yield Check(step, str(error), Verdict.UNREACHABLE)


def _sharing_note(config: ClusterConfig, *, prompted: bool) -> str | None:
    """Return advice on sharing one login between commands, if the host calls for any."""
    if config.host and (prompted or config.keep_login) and not has_openssh():
        return f"Each command logs in anew. {CANNOT_SHARE}"
    if prompted and not config.keep_login:
        return (
            f'It needed an answer. With keep_login = "{KEEP_LOGIN}" in the config, '
            "or after `jobdash login`, commands share one login."
        )
    return None


async def _examine_schedulers(fleet: Fleet, entry: str) -> AsyncIterator[Check]:
    try:
        clusters = await fleet.open(entry)
    except UnreachableError as error:
        yield Check("scheduler", str(error), Verdict.UNREACHABLE)
        return
    for cluster in clusters:
        for step, check in (("scheduler", _check_queue), ("accounting", _check_history)):
            try:
                yield await check(cluster)
            except UnreachableError as error:
                yield Check(step, str(error), Verdict.UNREACHABLE)


async def _check_queue(cluster: Cluster) -> Check:
    scheduler = cluster.context.scheduler
    count = sum(job.count for job in await scheduler.queue.current() if job.active)
    title = f"{cluster.kind} {await scheduler.queue.version()}".strip()
    return Check("scheduler", f"{title} as {cluster.name}, {plural(count, 'job')} in the queue")


async def _check_history(cluster: Cluster) -> Check:
    scheduler = cluster.context.scheduler
    await scheduler.queue.history(cluster.now() - 60)
    if await scheduler.queue.keeps_history():
        return Check("accounting", f"{cluster.kind} keeps a record of ended jobs")
    text = (
        f"{cluster.kind} keeps no record of ended jobs, so a job that ends unseen is `unknown`. "
        "Leave the dashboard open, or ask the admins to switch it on."
    )
    return Check("accounting", text, Verdict.NOTE)


async def _check_shell(shell: Shell, *, remote: bool) -> Check:
    account = await shell.account()
    # Jobs on this machine make do with the BSD tools of macOS.
    has_to_be_gnu = remote or sys.platform != "darwin"
    if has_to_be_gnu and (odd := (await shell.run(_CHECKS.call("unfit_tools"))).text.split()):
        text = (
            f"{', '.join(odd)}: missing, or not the GNU version. Put that on the PATH by `setup`."
        )
        return Check("shell", text, Verdict.NOTE)
    if remote and not account.variables:
        text = "Your login shell did not get through its profile. Mend that, or use `setup`."
        return Check("shell", text, Verdict.NOTE)
    return Check("shell", f"{account.user}, at home in {account.home}")


async def _check_remote_folder(shell: Shell, name: str, *, may_write: bool) -> Check:
    """Check that the folder, or the parent in which it would be made, is writable and has space."""
    path = await shell.absolute(name)
    done = await shell.run(_CHECKS.call("free_kilobytes", path, "write" if may_write else "read"))
    if not done.ok:
        cause = done.stderr.strip().rpartition(": ")[2]
        text = f"Cannot write to {path}: {cause}. Mend that, or choose another `remote_dir`."
        return Check("folder", text, Verdict.FAILED)
    if not done.text.strip().isdecimal():
        return Check("folder", path)
    free = int(done.text) * 1024
    if free < _LOW_BYTES:
        text = f"{path} has only {format_size(free)} free. Free some space: see `jobdash clean`."
        return Check("folder", text, Verdict.NOTE)
    return Check("folder", f"{path}, {format_size(free)} free")


def check_results_folder(name: str) -> Check:
    path = Path(os.path.abspath(os.path.expanduser(name)))
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("results", f"{path}, on this machine")
    text = f"{nearest} on this machine is not a writable folder. Choose another `results_dir`."
    return Check("results", text, Verdict.FAILED)


def _check_clock(shell: Shell) -> Check:
    offset = shell.clock_offset
    if not offset:
        return Check("clock", "agrees with this machine's")
    text = f"{format_duration(abs(offset))} {'ahead of' if offset > 0 else 'behind'} this machine's"
    if abs(offset) < _CLOCK_SECONDS:
        return Check("clock", text)
    remedy = "jobdash allows for that; to mend it, switch on network time on both."
    return Check("clock", f"{text}. {remedy}", Verdict.NOTE)


async def _check_round_trip(shell: Shell) -> Check:
    times = []
    for _ in range(3):
        started = time.monotonic()
        await shell.run(":")
        times.append(time.monotonic() - started)
    seconds = statistics.median(times)
    text = f"{seconds * 1000:.0f} ms"
    if seconds < _SLOW_SECONDS:
        return Check("round trip", text)
    return Check("round trip", f"{text}, so logs will lag. Try another login node.", Verdict.NOTE)


async def examine_addresses(urls: Sequence[str], *, send: bool) -> AsyncIterator[Check]:
    """Check that each notification URL is well formed or, with `send`, send it a test message."""
    if not urls:
        yield Check("messages", "No address to send to. Set `urls` under [notify].", Verdict.FAILED)
    for number, url in enumerate(urls, 1):
        name = describe_address(url, number)
        try:
            if send:
                service = await Address.open(url, number)
                await service.send("jobdash: a test", "Messages from jobdash arrive here.")
                yield Check("messages", f"sent to {name}")
            else:
                open_address(url, number)
                yield Check("messages", f"{name} is well formed; --send-test tries it")
        except JobdashError as error:
            yield Check("messages", str(error), Verdict.FAILED)
