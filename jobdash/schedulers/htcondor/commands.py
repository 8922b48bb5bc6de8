"""Running HTCondor's commands: counted, and with failures told apart from empty answers."""

from jobdash.errors import UnreachableError
from jobdash.model.text import one_line
from jobdash.transport.lane import Completed
from jobdash.transport.shell import Shell

_NOT_FOUND = 127


class Commands:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.count = 0

    async def run(
        self, script: str, *, changes: bool = False, timeout: int = 60, count: int = 1
    ) -> Completed:
        """`count` is how many of HTCondor's commands the script runs."""
        self.count += count
        return await self.shell.run(f"export LC_ALL=C\n{script}", changes=changes, timeout=timeout)

    async def listing(self, script: str) -> Completed:
        """Run one query whose answer may be long."""
        self.count += 1
        return await self.shell.run_compressed(f"export LC_ALL=C\n{script}", timeout=120)

    async def ask(self, script: str) -> bytes:
        """The output of a query that must succeed."""
        done = await self.listing(script)
        if not done.ok:
            raise self.failure(script.partition(" ")[0], done)
        return done.stdout

    def failure(self, program: str, done: Completed) -> UnreachableError:
        host = self.shell.host.name
        if done.status == _NOT_FOUND:
            return UnreachableError(
                f"{program} is not on the PATH on {host}. "
                'If it needs a module, put setup = "module load htcondor" in the config.'
            )
        return UnreachableError(
            f"{program} failed on {host}: {complaint(done)}. "
            "HTCondor may be down or busy; try again shortly."
        )


def complaint(done: Completed) -> str:
    """What a failed command said, without the pages of general advice that HTCondor appends."""
    said = (done.stderr.strip() or done.text.strip()).partition("Extra Info:")[0]
    words = " ".join(one_line(said).split())[:400].strip("- .")
    return words or f"it exited with status {done.status}"
