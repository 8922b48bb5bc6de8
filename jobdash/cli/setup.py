"""`setup`: connect to a cluster, see what it has, and add it to the config."""

import asyncio
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from jobdash.cli.common.runtime import err, out, warn
from jobdash.config.load import checked, name_for, read_config
from jobdash.config.models import KEEP_LOGIN, LOCAL, ClusterConfig, Config
from jobdash.config.save import add_cluster
from jobdash.errors import JobdashError, UnreachableError, UsageError
from jobdash.features.doctor.check import Check, Verdict
from jobdash.features.doctor.checks import (
    NewHost,
    check_results_folder,
    known_hosts,
)
from jobdash.model.text import one_line
from jobdash.options import Options

_HERE = "this machine"
_SKIP = "skip"
_NO_MODULE = (_SKIP, "", "n", "no", "none")
_MOST_MODULES = 8
_ADDRESS = re.compile(
    r"(?:ssh +|ssh://)?(?:(\S+)@)?(?:([^\s@:-][^\s@:]*)(?::(\d{1,5}))?|([\da-f]*:[\da-f]*:[\da-f:]+))"
)
_DEFAULTS = ClusterConfig()


@click.command(epilog="\b\nExamples:\n  jobdash setup\n  jobdash setup me@login.example.edu --yes")
@click.argument("host", required=False, metavar="[[USER@]HOST]")
@click.option("--name", help="The cluster's name in refs. Default: the host's first word.")
@click.option("-y", "--yes", is_flag=True, help="Take every proposal without asking.")
@click.pass_obj
def command(options: Options, host: str | None, name: str | None, yes: bool) -> None:
    """Connect to a cluster, see what it has, and add it to the config."""
    path = options.config_path
    taken = set(read_config(path).clusters) if path.exists() else set()
    new_host = NewHost()
    # Questions are asked between runs of the loop, where Ctrl-C ends them at once.
    with asyncio.Runner() as runner:
        try:
            wizard = _Wizard(runner, new_host, yes=yes)
            given = host or next(iter(options.hosts), None)
            wizard.choose_host(given, options.ssh_config)
            chosen = wizard.choose_name(name, taken)
            while not wizard.log_in(may_ask=not given or sys.stdin.isatty()):
                before = wizard.settings.get("host")
                wizard.choose_host(None, options.ssh_config)
                if wizard.settings.get("host") != before:
                    chosen = wizard.choose_name(name, taken)
            wizard.detect()
            wizard.choose_matlab()
            wizard.choose_folders()
            wizard.offer_to_keep_login()
        finally:
            runner.run(new_host.close())
    if kept := add_cluster(path, chosen, wizard.settings):
        warn(f"The config had to be rewritten without its comments. The old one is {kept}.")
    flag = f" --config {options.config}" if options.config else ""
    out.print(one_line(f"Added {chosen} to {path}."))
    out.print(one_line(f"Run `jobdash{flag}` to see its jobs."))


class _Wizard:
    """Asks `setup`'s questions in turn, and collects the answers in `settings`."""

    def __init__(self, runner: asyncio.Runner, new_host: NewHost, *, yes: bool) -> None:
        self.settings = new_host.settings
        self._run, self._host, self._yes = runner.run, new_host, yes
        self._address: str | None = None

    def choose_host(self, given: str | None, ssh_config: Path | None) -> None:
        """Take the host that is `given`, or ask for one. Asked again, it proposes the last."""
        here, aliases = (False, []) if given else known_hosts(ssh_config)
        offers = [_HERE, *aliases] if here else aliases
        _print_numbered(offers)

        def take(answer: str) -> None:
            address = given or _pick(answer, offers, "host")
            parsed = {} if address == _HERE else _parse_address(address)
            self._address = address
            self.settings.clear()
            self.settings.update(parsed)

        question = "Login host: [user@]host" + (", or a number above" if offers else "")
        if given:
            take(given)
        else:
            self._ask(question, self._address or (_HERE if here else None), take)
        if ssh_config and self.settings:
            self.settings["ssh_config"] = str(ssh_config.expanduser().absolute())

    def choose_name(self, given: str | None, taken: set[str]) -> str:
        def check(name: str) -> None:
            if name in taken or name == LOCAL:
                raise UsageError(f"There is a cluster {name!r} already. Choose another name.")
            try:
                checked(Config, {"clusters": {name: {}}})
            except UsageError:
                raise UsageError(
                    f"{name!r} cannot name a cluster. Use letters, digits, - and _."
                ) from None

        if given:
            check(given)
            return given
        return self._ask("A short name for it", name_for(self.settings.get("host", "here")), check)

    def log_in(self, *, may_ask: bool) -> bool:
        """Log in. If that fails and another host can be asked for, say why and return False."""
        err.print(one_line(f"Connecting to {self.settings.get('host', _HERE)} ..."))
        try:
            err.print(self._run(self._host.log_in()))
        except UnreachableError as error:
            if self._yes or not may_ask:
                raise
            err.print(Check("login", str(error), Verdict.FAILED))
            self._run(self._host.close())
            return False
        return True

    def detect(self) -> None:
        while True:
            try:
                kinds = self._run(self._host.schedulers())
                break
            except UnreachableError as error:
                if self._yes or not self._host.connected:
                    raise
                err.print(Check("scheduler", str(error), Verdict.FAILED))
                self.settings["setup"] = self._ask("A command that provides the scheduler", None)
        # With no `scheduler` in the config, each of the host's schedulers becomes a cluster.
        if len(kinds) == 1:
            self.settings["scheduler"] = kinds[0]
        err.print(Check("scheduler", " and ".join(kinds)))
        err.print(self._run(self._host.find_python()))

    def choose_matlab(self) -> None:
        modules = self._run(self._host.matlab_modules())

        def take(answer: str) -> None:
            names = [module.name for module in modules[:_MOST_MODULES]]
            named = None if answer.lower() in _NO_MODULE else _pick(answer, names, "module")
            err.print(self._run(self._host.find_matlab(named, modules)))

        if self._yes or not modules:
            take(_SKIP)
            return
        err.print("The cluster has MATLAB modules. Only MATLAB jobs will load the one you choose.")
        _print_numbered([str(module) for module in modules[:_MOST_MODULES]])
        if older := modules[_MOST_MODULES:]:
            err.print(f"     and {len(older)} more, which `module avail` lists")
        self._ask("MATLAB: a number above, a module or a path", _SKIP, take)

    def choose_folders(self) -> None:
        for variable in ("SCRATCH", "WORK"):
            if place := self._host.variables.get(variable):
                err.print(one_line(f"For large runs, consider {place}/jobdash (${variable})."))
        self.settings["remote_dir"] = self._ask(
            "A folder on the cluster for runs",
            _DEFAULTS.remote_dir,
            lambda name: _require(self._run(self._host.check_folder(name))),
        )
        self.settings["results_dir"] = self._ask(
            "A folder on this machine for results",
            f"~/{_DEFAULTS.results_dir}",
            lambda name: _require(check_results_folder(name)),
        )

    def offer_to_keep_login(self) -> None:
        def check(answer: str) -> None:
            if answer.lower() not in ("y", "yes", "n", "no"):
                raise UsageError("Answer yes or no.")

        if self._host.may_keep_login:
            err.print(
                "The login needed an answer. Kept open, it serves later commands too,\n"
                "and any other program of yours on this machine could use it."
            )
            if self._ask("Keep the login", "yes", check).lower().startswith("y"):
                self._host.keep_login()
                err.print(f"It is kept until `jobdash logout`, or {KEEP_LOGIN} without use.")

    def _ask(
        self, question: str, proposal: str | None, check: Callable[[str], None] = lambda _: None
    ) -> str:
        """Ask until `check` accepts the answer. With `--yes`, take the proposal."""
        if self._yes:
            if proposal is None:
                raise UsageError("Name the host: jobdash setup [USER@]HOST --yes")
            check(proposal)
            return proposal
        while True:
            try:
                answer = str(click.prompt(question, proposal, err=True)).strip()
                check(answer)
                return answer
            except UsageError as error:
                err.print(one_line(str(error)), soft_wrap=not err.is_terminal)
            except click.Abort:
                err.print()
                if sys.stdin.isatty():
                    raise JobdashError("The config was not changed.") from None
                raise UsageError(
                    "There is no terminal to ask on. Use: jobdash setup [USER@]HOST --yes"
                ) from None


def _print_numbered(offers: Sequence[str]) -> None:
    for number, offer in enumerate(offers, 1):
        err.print(one_line(f"{number:3}  {offer}"))


def _pick(answer: str, offers: Sequence[str], what: str) -> str:
    """Return the offer with that number, or the answer itself if it is no number."""
    if not answer.isdecimal():
        return answer
    if not 1 <= int(answer) <= len(offers):
        raise UsageError(f"There is no {what} number {answer}.")
    return offers[int(answer) - 1]


def _parse_address(text: str) -> dict[str, Any]:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not 0 < int(match[3] or 22) < 2**16:
        raise UsageError(
            f"{text!r} is not a host. Give [user@]host[:port], or an ssh_config alias."
        )
    found = {"host": match[2] or match[4], "user": match[1], "port": match[3] and int(match[3])}
    return {key: value for key, value in found.items() if value}


def _require(check: Check) -> None:
    if check.verdict is Verdict.FAILED:
        raise UsageError(check.text)
