"""Guessing which clusters a command will ask, so that their shells start during its imports."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from jobdash.config.load import load_config
from jobdash.config.models import LOCAL
from jobdash.errors import JobdashError
from jobdash.options import Options
from jobdash.transport.ssh.head_start import shells_started


def head_start(
    options: Options, words: Sequence[str], *, submits: bool
) -> AbstractContextManager[None]:
    """Start a shell on the clusters that a command's words name, or else on those it defaults to.

    Only a login that is already open is used, so a wrong guess costs one idle shell for a second.
    """
    try:
        if options.config_path.is_fifo():  # It can be read only once.
            return nullcontext()
        config = load_config(options)
    except (JobdashError, OSError):
        return nullcontext()  # The command reports it, after any mistake in its arguments.
    values = (word.removeprefix("--cluster=").removeprefix("cluster:") for word in words)
    mentioned = {value.partition(":")[0] for value in values}
    names = mentioned & {*config.clusters, LOCAL}
    if not names:
        default = config.default_cluster if submits else None
        names = {default} if default else set(config.clusters)
    return shells_started(entry for name, entry in config.clusters.items() if name in names)
