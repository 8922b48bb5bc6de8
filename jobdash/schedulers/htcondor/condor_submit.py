"""Quotes values for a submit description, submits it, and finds a submission again by its tag."""

import re
from collections.abc import Iterable
from shlex import quote

from jobdash.errors import OutcomeUnknownError, UsageError
from jobdash.model.tag import Tag
from jobdash.schedulers.commands import NOT_FOUND
from jobdash.schedulers.htcondor.ads import ID_ATTRIBUTES, parse_ads
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.submission import RefusedError

EVENT_LOG = "events.log"
"""What follows a run's log prefix in the path of the log that all its jobs write to."""
_MACRO_START = re.compile(r"\$(?=\w*\()")
# Expanded at match time, even when written with $(DOLLAR). A bad one can crash the schedd.
_LATE_MACRO = re.compile(r"\$\$\w*\(")
# An undefined macro expands to nothing, after the line has been joined and trimmed.
_NOTHING = "$(jobdash_nothing)"
_SUBMITTED = re.compile(r"^(\d+)\.\d+ - \d+\.\d+$", re.MULTILINE)
_NO_SCHEDD = re.compile(r"Can't find address|Failed to connect|connect to .*queue manager")
# The schedd may have committed the jobs before it fell silent.
_CUT_OFF = re.compile(r"Failed to commit job submission into the queue\.?\s*$")


def literal(text: str) -> str:
    """Escape text so that HTCondor expands nothing in it. Raises UsageError if it cannot be."""
    if re.search(r"[\n\r\0]", text):
        raise UsageError(f"HTCondor cannot take the line break in {text!r}. Remove it.")
    if late := _LATE_MACRO.search(text):
        raise UsageError(
            f"HTCondor would expand the {late[0]} in {text!r}, and has no way to quote it. "
            "Move that text into a script."
        )
    escaped = _MACRO_START.sub("$(DOLLAR)", text)
    return escaped + _NOTHING if escaped.endswith("\\") else escaped


def words(values: Iterable[str]) -> str:
    """Quote a list for `arguments`, or for `environment` if each item is NAME=value."""
    return quoted_words(" ".join("'" + value.replace("'", "''") + "'" for value in values))


def quoted_words(text: str) -> str:
    """Turn `'a b' 'c'`, a list as a job's ad has it, into a submit file's double-quoted value."""
    return literal('"' + text.replace('"', '""') + '"')


def tag_line(tag: Tag) -> str:
    """Return the submit file's line that marks its jobs as jobdash's, with this tag."""
    return f'MY.JobdashTag = "{tag}"'


async def submit(commands: HTCondorCommands, description: str, folder: str) -> list[str]:
    """Submit a description from a folder, and return the new clusters' ids."""
    script = f"cd {quote(folder)} && printf %s {quote(description)} | condor_submit -terse -"
    return await run_submit(commands, script)


async def run_submit(commands: HTCondorCommands, script: str) -> list[str]:
    """Run a script that ends with `condor_submit -terse`, and return the new clusters' ids."""
    done = await commands.run(script, changes=True, timeout=300)
    if clusters := _SUBMITTED.findall(done.text):
        return clusters
    if done.status == NOT_FOUND or _NO_SCHEDD.search(done.stderr):
        raise commands.failure("condor_submit", done)
    if done.ok or done.status > 128 or _CUT_OFF.search(done.stderr):
        raise OutcomeUnknownError(
            f"condor_submit named no job ({commands.complaint(done)}), so the outcome is unknown. "
            "Look at the jobs before you try again."
        )
    raise RefusedError(f"HTCondor refused the job: {commands.complaint(done)}.")


async def find(commands: HTCondorCommands, tag: Tag, since: float) -> list[str]:
    """Return the ids of the clusters, queued or ended, from the submission with this tag."""
    wanted = f'regexp("^jobdash1:{tag.token}:", JobdashTag) =?= true'
    # In this order, a job that moves on between two queries is still seen.
    ads = parse_ads(await commands.queue(wanted, ID_ATTRIBUTES, "-factory"))
    ads += parse_ads(await commands.queue(wanted, ID_ATTRIBUTES))
    ads += parse_ads(await commands.history(wanted, ID_ATTRIBUTES, since=since))
    return [str(cluster) for cluster in sorted({ad["ClusterId"] for ad in ads})]
