"""Running Slurm's commands in a known environment, and reading how they failed."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from jobdash.errors import UnreachableError
from jobdash.schedulers.commands import NOT_FOUND, Commands
from jobdash.schedulers.slurm.formats import MalformedError
from jobdash.transport.lane import Completed
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_T = TypeVar("_T")

QUERIES = ShellFile(__file__, "queries.sh")
_LARGE_OUTPUT = 30_000
_REMEDIES = {
    "SLURM_CLUSTERS names": "Their job ids would clash. Give each an entry in the config, with "
    'setup = "export SLURM_CLUSTERS=NAME".',
    "Access/permission denied": "The site keeps that from its users (PrivateData in slurm.conf).",
}
_NEVER_SENT = re.compile(r"Unable to contact slurm controller \(connect failure\)")
_NO_REPLY = re.compile(
    r"Socket timed out|Zero Bytes were transmitted|Unable to contact slurm controller"
    r"|Connection reset|Unexpected message received|Communication \w+ failure",
    re.IGNORECASE,
)


class SlurmCommands(Commands):
    """Runs Slurm's commands on one cluster."""

    prelude = ShellFile(__file__, "commands.sh").call("prepare_query")
    module = "slurm"
    when_down = "Try again later, or ask the cluster's admins."

    def __init__(self, cluster: str, shell: Shell, users: Sequence[str] = ()) -> None:
        super().__init__(cluster, shell)
        self.cluster = cluster
        self.users = ["-u", ",".join(users)] if users else []
        """The option that selects the configured users; empty for just the one who is logged in."""
        self.scope: list[str] = []
        """Extra query options: `--federation`, once a job has moved to another cluster."""
        self._user_names = users
        self._release: tuple[int, ...] = ()

    async def listed_users(self) -> Sequence[str]:
        """Return the users whom `squeue_users` selects."""
        return self._user_names or [(await self.shell.account()).user]

    async def release(self) -> tuple[int, ...]:
        """Return Slurm's version, such as (24, 11, 5), without contacting the controller."""
        if not self._release:
            done = await self.run("squeue --version", count=0)
            self._release = tuple(map(int, re.findall(r"\d+", done.text)[:3]))
        return self._release

    def failure(self, program: str, done: Completed) -> UnreachableError:
        for sign, remedy in _REMEDIES.items():
            if sign in done.stderr:
                said = self.complaint(done)
                return UnreachableError(f"{program} failed on {self.where}: {said}. {remedy}")
        return super().failure(program, done)

    @staticmethod
    def complaint(done: Completed) -> str:
        lines = (re.sub(r"^\w+: (error: )?", "", line) for line in done.stderr.split("\n"))
        said = list(dict.fromkeys(filter(None, (line.strip(" .") for line in lines))))
        return "; ".join(said[-4:]) or f"exit status {done.status} and no message"

    async def parse(self, program: str, done: Completed, parser: Callable[[bytes], _T]) -> _T:
        """Parse a command's output. Use a thread if it is large, to keep the UI responsive."""
        try:
            if len(done.stdout) > _LARGE_OUTPUT:
                return await asyncio.to_thread(parser, done.stdout)
            return parser(done.stdout)
        except MalformedError as error:
            raise UnreachableError(
                f"Cannot read {program}'s answer on {self.cluster}: {error}. "
                f"If this goes on, check that `{program}` there is Slurm's own and not a wrapper."
            ) from None

    @property
    def squeue_users(self) -> list[str]:
        """The option that selects the configured users for squeue, whose default is everyone."""
        return self.users or ["--me"]


def never_sent(done: Completed) -> bool:
    """Tell whether a command failed before it reached the controller."""
    return done.status == NOT_FOUND or bool(_NEVER_SENT.search(done.stderr))


def reply_lost(done: Completed) -> bool:
    """Tell whether the controller may have acted although the command failed."""
    killed = done.status > 128 and not done.stderr
    return killed or (bool(_NO_REPLY.search(done.stderr)) and not never_sent(done))
