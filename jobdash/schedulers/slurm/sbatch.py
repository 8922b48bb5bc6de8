"""Running sbatch, and finding a submission again if its answer was lost."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from jobdash.errors import OutcomeUnknownError, UnreachableError
from jobdash.model.tag import Tag
from jobdash.schedulers.slurm.commands import SlurmCommands, never_sent, reply_lost
from jobdash.schedulers.slurm.queue import SlurmQueue
from jobdash.schedulers.slurm.restart.script_text import finds_itself
from jobdash.schedulers.submission import (
    CLOCK_SLACK_SECONDS,
    RefusedError,
    Submission,
    at_most_once,
)
from jobdash.transport.environment import exports
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "sbatch.sh")
_TOO_MANY = (
    " The site limits how many jobs you may have queued. Wait for some to end, or let "
    "`map --per-job N` put several inputs into each."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """All that one sbatch command needs: its options, script, folder and environment."""

    options: Sequence[str]
    comment: str = ""
    """The user's own --comment. jobdash's `Tag` is appended to it."""
    arguments: Sequence[str] = ()
    script: str
    folder: str
    path: str | None = None
    """The script's original file, which the new job should show as its command."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    unset: Sequence[str] = ()
    """The login's variables that sbatch must not see. `variables` may set them again."""
    umask: str | None = None


def command(options: Sequence[str], tag: Tag, comment: str = "") -> list[str]:
    """Return sbatch's argv, without the script. --comment is the user's `comment`, then `tag`."""
    labelled = f"--comment={comment} {tag}" if comment else f"--comment={tag}"
    return ["sbatch", "--parsable", *options, labelled]


def use_script(script: str, path: str | None, token: str, *, needs_file: bool) -> str:
    """Return the shell command that sets `$jd_file` to the path to give sbatch.

    That is `path` if the file still holds `script`, or else stdin. Set `needs_file` for a script
    that asks Slurm for its own path: it gets a hidden copy beside `path` instead of stdin.
    """
    folder, name = posixpath.split(path or "")
    copy = f"{folder}/.{name}.{token}" if path and needs_file else ""
    return shlex.join(["jd_use_script", script, path or "", copy])


def same_variables(submission: Submission) -> str:
    """Return the shell command that gives a run's jobs the SBATCH_* of its first submit."""
    file = posixpath.join(posixpath.dirname(submission.script), "_code", "sbatch.env")
    account = submission.like[0].account if submission.like else None
    return shlex.join(["jd_same_variables", file, account or ""])


def _shell_lines(call: Call, tag: Tag) -> str:
    _, *options = command(call.options, tag, call.comment)
    # Other users can see command lines, so only exported bash functions are passed on one.
    plain = {name: value for name, value in call.variables.items() if name.isidentifier()}
    functions = [f"{name}={call.variables[name]}" for name in call.variables.keys() - plain]
    program = '"$jd_sbatch"' if "PATH" in plain else "sbatch"
    lines = [
        shlex.join(["jd_enter", call.folder, call.umask or ""]),
        use_script(call.script, call.path, tag.token, needs_file=finds_itself(call.script)),
        shlex.join(["unset", "_", *call.unset]),
        exports(plain),
        f"jd_send {shlex.join(['/usr/bin/env', *functions])} {program} "
        f'{shlex.join(options)} -- "$jd_file" {shlex.join(call.arguments)}',
    ]
    return "\n".join(lines)


async def submit(commands: SlurmCommands, call: Call, tag: Tag) -> str:
    """Submit a script at most once, and return the id of the new job or array."""
    await commands.shell.account()
    since = commands.shell.now() - CLOCK_SLACK_SECONDS
    advice = (
        f"The job has not shown up on {commands.cluster}, but it still may. "
        "Look at the queue before you try again."
    )
    sending = partial(send, commands, _shell_lines(call, tag))
    return (await at_most_once(sending, partial(find, commands, tag, since), advice))[0]


async def send(commands: SlurmCommands, script: str, wanted: int = 1) -> list[str]:
    """Run shell code that submits `wanted` jobs or arrays, and return their ids.

    The code makes each submission with `jd_send`, the function in sbatch.sh that runs sbatch.
    """
    done = await commands.run(
        script, changes=True, timeout=120 + 5 * wanted, count=wanted, prelude=_SCRIPT.text
    )
    *answers, last = done.text.split("\0")
    if batch_id(last):  # A site's wrapper may fail after sbatch has submitted the job.
        answers.append(last)
    batches = [batch for batch in map(batch_id, answers) if batch]
    if len(batches) == wanted:
        return batches
    if len(batches) < len(answers) or reply_lost(done):
        raise OutcomeUnknownError(f"sbatch gave no job id: {commands.complaint(done)}.")
    if not batches and never_sent(done):
        raise commands.failure("sbatch", done)
    advice = _TOO_MANY if re.search("(Max|Grp)SubmitJob", done.stderr) else ""
    raise RefusedError(f"Slurm refused the job: {commands.complaint(done)}.{advice}", batches)


def batch_id(output: str) -> str | None:
    """Find the job id in sbatch's output. A site's wrapper may print more, or drop --parsable."""
    found = re.findall(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;\S+| on cluster \S+)?$", output)
    return found[-1] if found else None


async def find(commands: SlurmCommands, tag: Tag, since: float) -> list[str]:
    """Return the ids of the jobs or arrays that were submitted with this tag."""
    queue = SlurmQueue(commands)
    found: set[str] = set()
    try:
        for read in (queue.current, partial(queue.history, since)):
            found |= {job.batch for job in await read() if job.tag and job.tag.token == tag.token}
    except UnreachableError:
        if not found:
            raise
    return sorted(found, key=int)
