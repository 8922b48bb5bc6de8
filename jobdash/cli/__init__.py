"""The command line. Each command is the `command` of the module that has its name."""

from jobdash.cli.main import main

__all__ = ["main"]
