"""The global options and the table of commands. A command's module loads only when it runs."""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from jobdash.cli.common.local_paths import LocalPath
from jobdash.errors import JobdashError, UsageError
from jobdash.model.text import did_you_mean, printable
from jobdash.options import Options

_SECTIONS = {
    "Get started": {
        "demo": "Try the dashboard on sample jobs, with no cluster.",
        "setup": "Add a cluster to the config.",
        "doctor": "Check each cluster, step by step.",
        "login": "Log in once, for later commands to share.",
        "logout": "End the shared login.",
    },
    "Look": {
        "ls": "List jobs.",
        "news": "Say what has ended since you last looked.",
        "show": "Show a job's or group's details.",
        "why": "Say why a job waits or failed, and what to do.",
        "logs": "Print, follow or search a job's log.",
        "files": "List a job's work folder.",
        "cat": "Print a file from a job's work folder.",
        "metrics": "Rank jobs by the figures in their logs.",
        "report": "Show what a job or group used.",
        "usage": "Show the hours spent and lost, and what is left.",
        "free": "Show what is idle, or when a job would start.",
    },
    "Inside a running job": {
        "top": "Show the CPUs, memory and GPUs in use now.",
        "shell": "Open a shell there.",
        "exec": "Run one command there.",
        "forward": "Bring its port, such as Jupyter's, to this machine.",
        "ssh-config": "Print a host for ssh and editors that logs in there.",
    },
    "Act": {
        "restart": "Run again only what failed.",
        "rerun": "Start a new job like an earlier one, with changes.",
        "cancel": "Cancel jobs.",
        "hold": "Keep waiting jobs from starting.",
        "release": "Let held jobs start.",
        "edit": "Change what waiting or held jobs ask for.",
        "wait": "Wait until jobs end.",
        "watch": "Send messages, fetch and retry, with no screen.",
        "notify": "Have the scheduler send mail when jobs end.",
        "fetch": "Bring logs and results home.",
    },
    "Submit": {
        "run": "Send this project, run a command in it, and follow it.",
        "dev": "Get a node for a shell, Jupyter or VS Code.",
        "submit": "Submit a script or a command.",
        "map": "Run a command or function on many inputs.",
        "runs": "List the runs that jobdash submitted.",
        "diff": "Show how two runs differ: command, request and code.",
        "results": "Print a run's values in input order.",
        "clean": "Delete old runs from the cluster.",
        "matlab-path": "Print the folder to addpath in MATLAB.",
    },
}
_SUMMARIES = {name: text for section in _SECTIONS.values() for name, text in section.items()}
_ALL = _SUMMARIES | {
    "matlab-call": "Serve +jobdash. Not for users.",
    "ssh-proxy": "Serve the hosts of ssh-config. Not for users.",
}
_SHARED_MODULES = {
    "matlab-path": "matlab_path",
    "matlab-call": "matlab",
    **dict.fromkeys(("top", "shell", "exec", "forward", "ssh-config", "ssh-proxy"), "inside"),
    **dict.fromkeys(("login", "logout"), "login"),
    **dict.fromkeys(("files", "cat"), "files"),
    **dict.fromkeys(("show", "why", "metrics", "report", "free"), "inspect"),
    **dict.fromkeys(("restart", "rerun"), "restart"),
    **dict.fromkeys(("cancel", "hold", "release", "edit"), "control"),
    **dict.fromkeys(("submit", "map"), "submit"),
    **dict.fromkeys(("runs", "diff", "results", "clean"), "runs"),
}
_SUBMITTING = ("run", "dev", "submit", "map")
_WITHOUT_HEAD_START = (*_SECTIONS["Get started"], "matlab-path", "matlab-call", "ssh-proxy")


@contextmanager
def _importing() -> Iterator[None]:
    """Turn the garbage collector off while a command's modules are imported.

    Its scans during the imports and at the exit would add a fifth to `ls`, and find nothing.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def _start_shells(ctx: click.Context, name: str, words: list[str]) -> None:
    """Let the clusters' shells start while the command loads, unless it will not want them."""
    asks_for_help = not set(words).isdisjoint(ctx.help_option_names)
    if name in _WITHOUT_HEAD_START or asks_for_help:
        return
    with _importing():
        from jobdash.cluster.head_start import head_start

        given = {key: value for key, value in ctx.params.items() if key != "debug_log"}
        ctx.with_resource(head_start(Options(**given), words, submits=name in _SUBMITTING))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL:
            return None
        shared = _SHARED_MODULES.get(cmd_name)
        with _importing():
            module = import_module(f"jobdash.cli.{shared or cmd_name}")
        command: click.Command = getattr(
            module, cmd_name.replace("-", "_") if shared else "command"
        )
        command.name, command.short_help = cmd_name, _ALL[cmd_name]
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _ALL and not ctx.resilient_parsing:
            _start_shells(ctx, args[0], args[1:])
        if args[0] in _ALL or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        return "", _filtered_dashboard, args

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(7), text) for name, text in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobdashError as error:
            click.echo(f"jobdash: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo(err=True)
            ctx.exit(130)


def _open_dashboard(options: Options, words: tuple[str, ...]) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(" ".join(_no_terminal(options, words)))
    # Like the commands, these load late, so that `--help` is instant.
    from jobdash.cli.dashboard import open_dashboard

    open_dashboard(options, " ".join(words))


def _no_terminal(options: Options, words: tuple[str, ...]) -> Iterator[str]:
    from jobdash.config.load import load_config, no_cluster_yet

    config = load_config(options)
    if words and (hint := did_you_mean(words[0], _SUMMARIES)):
        yield f"{words[0]!r} is not a command. {hint}"
    yield "The dashboard needs a terminal. In a script or a pipe, use `jobdash ls`."
    if not config.clusters:
        yield no_cluster_yet()


@click.command(hidden=True, options_metavar="")
@click.argument("words", nargs=-1, metavar="[FILTER]")
@click.pass_obj
def _filtered_dashboard(options: Options, words: tuple[str, ...]) -> None:
    """Open the dashboard on the jobs that match. Global options come before the filter."""
    _open_dashboard(options, words)


_FILE = LocalPath(dir_okay=False)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="[FILTER | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExamples:\n  jobdash -H me@login.example.edu\n  jobdash state:failed\n"
    "  jobdash restart hpc:4711 --mem 2x",
)
@click.option("--config", type=_FILE, help="The config file. Default: JOBDASH_CONFIG, else yours.")
@click.option(
    "-H",
    "--host",
    "hosts",
    multiple=True,
    metavar="[USER@]HOST",
    help="A cluster's login host or ssh_config alias. Repeatable.",
)
@click.option("-F", "--ssh-config", type=_FILE, help="The ssh_config file to use.")
@click.option("--read-only", is_flag=True, help="Refuse every change to jobs.")
@click.option("--debug-log", type=_FILE, help="Write a log for bug reports; it holds no secrets.")
@click.version_option(package_name="jobdash", prog_name="jobdash", message="%(prog)s %(version)s")
@click.pass_context
def main(ctx: click.Context, /, debug_log: Path | None, **given: Any) -> None:
    """One screen for all your Slurm and HTCondor jobs. With no command, open the dashboard."""
    ctx.obj = Options(**given)
    if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:  # As `__main__` left it for the imports.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if debug_log:
        # Its imports would add a third to `--help`, and hold up the dashboard's first paint.
        from jobdash.debug_log import start_debug_log

        start_debug_log(debug_log)
    if ctx.invoked_subcommand is None:
        _open_dashboard(ctx.obj, ())
