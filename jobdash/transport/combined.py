"""Sending several reading scripts in one round trip. Each keeps its own shell, limit and answer."""

import os
import re
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from jobdash.errors import TimedOutError
from jobdash.together import merged
from jobdash.transport.host import Host
from jobdash.transport.lane import Completed
from jobdash.transport.shell_file import ShellFile, command

COMBINED = ShellFile(__file__, "combined.sh")
_SCRIPTS_PER_TRIP = 200
_MOST_LIMITS = 10


class Query(NamedTuple):
    """A script that changes nothing."""

    refresh: str
    """The code that comes before the script, and has NFS look at its paths again."""
    script: str
    timeout: int
    urgent: bool


async def run_with_others(host: Host, exports: str, query: Query) -> Completed:
    """Run the query in one round trip with those of the other work in the same `together`."""
    answers = await merged(_run_all, [query], host, exports, last=True)
    if query not in answers:
        raise TimedOutError(
            f"A command on {host.name} gave no answer in {query.timeout} s. "
            "Check the network and the cluster, then try again."
        )
    return answers[query]


def split_answers(done: Completed, mark: str) -> list[Completed]:
    """Return each answer that `jd_end_answer` has marked as whole."""
    parts = re.split(rb"\n%b (\d+)\n" % mark.encode(), done.stdout)
    errors = f"{done.stderr}\n".split(f"\n{mark}\n")[:-1]
    return [
        Completed(int(status), stdout, stderr.rstrip("\n"))
        for stdout, status, stderr in zip(parts[::2], parts[1::2], errors, strict=False)
    ]


async def _run_all(host: Host, exports: str, queries: Sequence[Query]) -> dict[Query, Completed]:
    """Return the queries' answers, up to one that times out. Equal queries are run once."""

    async def run(query: Query) -> Completed:
        script = exports + query.refresh + query.script
        return await host.run(script, timeout=query.timeout, urgent=query.urgent)

    # The brief reads of files come last, as they are the ones that may hang, and can try again.
    waiting = sorted(dict.fromkeys(queries), key=lambda query: -query.timeout)
    answers: dict[Query, Completed] = {}
    while some := waiting[len(answers) :][:_SCRIPTS_PER_TRIP]:
        began = time.monotonic()
        if some[1:]:
            mark = secrets.token_hex(8)
            parts = split_answers(await run(_combined(some, mark)), mark)
            answers.update(zip(some, parts, strict=False))
            del some[: len(parts)]
        if some and time.monotonic() - began >= some[0].timeout:
            break
        if some:  # It is alone, or was killed, which its own status then tells.
            answers[some[0]] = await run(some[0])
    return answers


def _combined(queries: Sequence[Query], mark: str) -> Query:
    # The scripts of many refs differ only at their ends, after some kilobytes of functions.
    start = os.path.commonprefix([query.script for query in queries])  # noqa: RUF071
    lines = [COMBINED.call("jd_prepare", mark, start)]
    for query in queries:
        lines.append(command("jd_script", query.timeout, query.refresh, query.script[len(start) :]))
    timeout = sum(query.timeout for query in queries[:_MOST_LIMITS])
    return Query("", "\n".join(lines), timeout, all(query.urgent for query in queries))
