"""What runs on the node of a dev job: its program, and calls of the functions in `session.sh`."""

from pathlib import Path
from shlex import quote

from jobdash.cluster.run_folders.manifest import CodeKind, StoredRun, WorkKind
from jobdash.config.models import ClusterConfig
from jobdash.features.live.inside import SCRIPT, setup_script
from jobdash.features.runs.work.program import Program, shell_text
from jobdash.transport.shell_file import ShellFile, command

READY_FILE = "_state/dev"
"""The file in a run's folder that names its job's private folder on the node."""
_SESSION = ShellFile(__file__, "session.sh", uses=[SCRIPT])


class DevWork:
    """The work of a dev job, which holds its node until it is cancelled or runs out of time."""

    def program(self, config: ClusterConfig) -> Program:
        script = quote(shell_text("requests.sh", Path(__file__).parent) + 'serve_requests "$0"')
        return Program(
            kind=WorkKind.JOB,
            title="dev",
            about="jobdash dev",
            task=f'/bin/sh -c {script} "$jd_run/{READY_FILE}"',
            command=("jobdash", "dev"),
            fixed_words=2,
            source_kind=CodeKind.NONE,
        )


def session_script(run: StoredRun, function: str, *arguments: str) -> str:
    """Return a script that calls a function of `session.sh`, with the run's folder first.

    It holds no secret, so it may be on a command line.
    """
    library = f"{_SESSION.text}setup={quote(setup_script(run.path))}\n"
    return f'library={quote(library)}\neval "$library"\n{command(function, run.path, *arguments)}'
