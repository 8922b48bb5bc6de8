"""Runs HTCondor's commands, and builds the constraints that select jobs for them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager

from jobdash.model.grouping import group_by
from jobdash.model.spans import to_spans
from jobdash.model.text import one_line
from jobdash.schedulers.commands import Commands
from jobdash.transport.lane import Completed
from jobdash.transport.shell_file import command

# By default the history files hold about 20,000 jobs, of all users.
_SCAN_LIMIT = 200_000
_SLACK_SECONDS = 60
_NO_HISTORY = re.compile(
    r"HISTORY is unset|no history file|history file .*not found", re.IGNORECASE
)
# Linux takes 128 KB in one argument.
_IDS_PER_CONSTRAINT = 2500


def in_clusters(clusters: Iterable[str]) -> str:
    return f"member(ClusterId, {{{','.join(clusters)}}})"


def in_dags(families: Collection[str]) -> str:
    """Return a constraint for these DAGs' jobs, each given by its first DAGMan's cluster id.

    JobBatchId finds nested and resumed DAGs too. In a run, the tag follows it after a colon.
    """
    batch_ids = ",".join(f'"{family}.0"' for family in families)
    return (
        f"(member(DAGManJobId, {{{','.join(families)}}}) =?= true"
        f' || member(split(JobBatchId, ":")[0], {{{batch_ids}}}) =?= true'
        f" || {in_clusters(families)})"
    )


def exactly(ids: Iterable[str]) -> str:
    """Return a constraint for exactly these CLUSTER.PROC ids."""
    terms = []
    for cluster, some in group_by(ids, lambda id: id.partition(".")[0]).items():
        numbers = [int(id.partition(".")[2]) for id in some]
        first, *more = to_spans(numbers)
        among = f"member(ProcId,{{{','.join(map(str, numbers))}}})"
        if len(first) > 1 and not more:
            among = f"ProcId>={first[0]}&&ProcId<={first[-1]}"
        terms.append(f"ClusterId=={cluster}&&{among}")
    return "(" + "||".join(terms) + ")"


def in_portions(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Split ids into portions that each fit on one command line."""
    for start in range(0, len(ids), _IDS_PER_CONSTRAINT):
        yield ids[start : start + _IDS_PER_CONSTRAINT]


class HTCondorCommands(Commands):
    """Runs HTCondor's commands. Queries return ads as raw JSON; no `attributes` means all."""

    prelude = "export LC_ALL=C"
    module = "htcondor"
    when_down = "HTCondor may be down or busy; try again shortly."
    when_missing = "{program} is not on the PATH on {where}."

    @staticmethod
    def complaint(done: Completed) -> str:
        """Return a failed command's message, without the general advice that HTCondor appends."""
        said = (done.stderr.strip() or done.text.strip()).partition("Extra Info:")[0]
        words = " ".join(one_line(said).split())[:400].strip("- .")
        if words == "Error: (null)":
            return "no schedd runs on this machine, and its configuration names none"
        return words or f"it exited with status {done.status}"

    async def ask(self, script: str) -> bytes:
        """Run a read-only shell command and return its stdout. Raises if it fails."""
        return (await self.read(script, long=True)).stdout

    async def queue(self, constraint: str, attributes: Sequence[str], *flags: str) -> bytes:
        """Run condor_q. With the flag `-factory`, it lists lazily materializing clusters."""
        return await self.ask(_queue_query(constraint, attributes, *flags))

    def history_ahead(
        self, constraint: str, ids: Sequence[str], attributes: Sequence[str]
    ) -> AbstractAsyncContextManager[object]:
        """Have `queue`, and then `history_of` if that found no job, share one round trip."""
        live, ended = _queue_query(constraint, attributes), _history_query(ids, attributes)
        lists_none = command("awk", '{ print } /"ClusterId"/ { found = 1 } END { exit found }')
        script = f"{command('jd_answer', live)} | {lists_none} && {command('jd_answer', ended)}"
        return self.asked_ahead([live, ended], script)

    async def history(
        self, constraint: str, attributes: Sequence[str], *, since: float | None = None
    ) -> bytes:
        words = ["-constraint", constraint]
        if since is not None:
            # The files are in order of leaving the queue. A job that lingered there, removed or
            # spooled, has an old time in a new place, and must not end the scan.
            words += [
                "-since",
                f"EnteredCurrentStatus < {int(since) - _SLACK_SECONDS} && JobStatus == 4"
                " && SUBMIT_Iwd =?= undefined && LeaveJobInQueue =!= true",
            ]
        return await self.history_of(words, attributes)

    async def history_of(self, words: Sequence[str], attributes: Sequence[str]) -> bytes:
        """Run condor_history with `words`, job ids or other arguments, and return the ads.

        Ids are quickest: condor_history skips other ads unparsed, and stops once it has them all.
        """
        done = await self.run(_history_query(words, attributes), long=True, timeout=120)
        if done.ok:
            return done.stdout
        if _NO_HISTORY.search(done.stderr):
            return b""
        raise self.failure("condor_history", done)


def _queue_query(constraint: str, attributes: Sequence[str], *flags: str) -> str:
    return command("condor_q", "-allusers", *flags, "-constraint", constraint, *_format(attributes))


def _history_query(words: Sequence[str], attributes: Sequence[str]) -> str:
    return command("condor_history", *words, "-scanlimit", _SCAN_LIMIT, *_format(attributes))


def _format(attributes: Sequence[str]) -> list[str]:
    return ["-json", "-attributes", ",".join(attributes)] if attributes else ["-json"]
