"""Submits a run that is a DAG, and checks one that lies on the cluster."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from jobdash.errors import UsageError
from jobdash.model.tag import Tag
from jobdash.model.text import list_some
from jobdash.schedulers.htcondor import condor_submit
from jobdash.schedulers.htcondor.commands import HTCondorCommands
from jobdash.schedulers.htcondor.condor_submit import literal
from jobdash.schedulers.htcondor.dag_file import path_in
from jobdash.schedulers.htcondor.dag_needs import dag_needs
from jobdash.schedulers.htcondor.dag_sources import ClusterSources, LocalSources
from jobdash.schedulers.submission import JobPaths, NamedFiles, Submission, UserScript
from jobdash.transport.shell import Shell
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "dag_submit.sh")
_MENDED = (".dag", ".sub", ".submit")
"""The files whose byte order mark an upload removes. See `features/project/scripts.py`."""
# Any other line, such as `requirements`, would apply to DAGMan itself, and might stall it.
_FOR_DAGMAN = re.compile(r"\s*(notification|notify_user|accounting_group(_user)?)\s*=", re.I)
_CHOOSES_RESCUE = re.compile(r"--?(autorescue|dorescuefrom|load_save)", re.IGNORECASE)
_FORCE = re.compile(r"--?f(orce)?", re.IGNORECASE)
_HIDES_THE_DAG = re.compile(r"--?(no_s|usedag|outfile|r$|remote|schedd)", re.IGNORECASE)
"""The options with which DAGMan would not run, or not where jobdash looks for it and its files."""


def batch_id_line(first: str, tag: Tag) -> str:
    """Return the submit line that groups a DAG's jobs. `first` is its first DAGMan's cluster id.

    DAGMan hands its JobBatchId down to all its nodes, so that is how a run's tag reaches them.
    """
    return f'MY.JobBatchId = "{first}.0{f":{tag}" if tag.run else ""}"'


def local_needs(own: UserScript, folder: Path) -> NamedFiles:
    """Return the files under `folder`, on this machine, that go with the DAG."""
    return dag_needs(own.dag or "", own.dag_folder, LocalSources(folder), _MENDED)


async def check(
    shell: Shell, own: UserScript, folder: str, unsent: Sequence[str] | None
) -> list[str]:
    """Do `Submitter.check_dag`. Raise if the DAG lacks a file, is running, or is half done."""
    sources, dag = ClusterSources(shell, folder), path_in(own.dag_folder, own.dag or "")

    def look() -> tuple[list[str], list[str], list[str]]:
        if unsent is None:
            named = dag_needs(own.dag or "", own.dag_folder, sources)
        else:
            named = NamedFiles(inputs=set(unsent))
        missing = [path for path in sorted(named.inputs) if not sources.exists(path)]
        marks = [end for end in (".lock", ".rescue001") if sources.exists(dag + end)]
        warnings = list(named.warnings)
        if absent := [path for path in sorted(named.folders) if not sources.exists(path)]:
            warnings.append(
                f"{folder} lacks folders that the DAG's nodes need: {list_some(absent, most=5)}. "
                "Make them, unless an earlier node does."
            )
        return missing, warnings, marks

    missing, warnings, marks = await sources.settled(look)
    if missing:
        where = f"not in {folder}" if unsent is None else "neither sent nor on the cluster"
        raise UsageError(
            f"The DAG names files that are {where}: {list_some(missing, most=5)}. "
            "Mend the paths. If a node makes such a file, put an empty one in its place."
        )
    if ".lock" in marks:
        raise UsageError(
            f"{own.dag} is running already, as {path_in(folder, dag)}.lock shows. Wait for it, or "
            "cancel it. If it is in no queue, delete that file."
        )
    words = _words(own)
    if marks and not any(_CHOOSES_RESCUE.match(word) or _FORCE.fullmatch(word) for word in words):
        raise UsageError(
            f"{own.dag} has a rescue file from an earlier try. Go on from there with `jobdash "
            "restart` or --option='-autorescue 1', or run every node again with --option=-force."
        )
    return warnings


def describe(submission: Submission, own: UserScript) -> str:
    words = shlex.join(["condor_submit_dag", *_options(submission, own), own.dag or ""])
    return f"# in {_folder(submission, own)}\n{words}\n{_lines(submission.tag)}\n"


async def submit(commands: HTCondorCommands, submission: Submission, own: UserScript) -> str:
    """Submit the DAG, and return DAGMan's cluster id."""
    options = _options(submission, own)
    again = "-update_submit" if any(map(_CHOOSES_RESCUE.match, options)) else "-force"
    place = _folder(submission, own), own.dag
    script = _SCRIPT.call("submit_dag", *place, _lines(submission.tag), again, *options)
    return (await condor_submit.run_submit(commands, script))[0]


def place(submission: Submission, own: UserScript, batch: str) -> JobPaths:
    """Return DAGMan's id and logs."""
    dag = path_in(_folder(submission, own), own.dag or "")
    return JobPaths(f"{batch}.0", f"{dag}.dagman.out", f"{dag}.lib.err")


def _folder(submission: Submission, own: UserScript) -> str:
    return path_in(submission.workdir, own.dag_folder)


def _lines(tag: Tag) -> str:
    return f"{condor_submit.tag_line(tag)}\n{batch_id_line('$(Cluster)', tag)}"


def _options(submission: Submission, own: UserScript) -> list[str]:
    # A second log, so that the run's folder tells any login node that the DAG is queued.
    lines = [f"dagman_log = {literal(submission.log_prefix)}{condor_submit.EVENT_LOG}"]
    lines += filter(_FOR_DAGMAN.match, submission.options)
    if account := submission.resources.account:
        lines.append(f"accounting_group = {literal(account)}")
    words = _words(own)
    if submission.like:  # A rerun starts from the first node, wherever the old run started.
        pairs = zip(["", *words], words, strict=False)
        words = [
            word for before, word in pairs if not any(map(_CHOOSES_RESCUE.match, (before, word)))
        ]
    return [*words, *(word for line in lines for word in ("-append", line))]


def _words(own: UserScript) -> list[str]:
    """Return the user's options as words for condor_submit_dag."""
    words = []
    for option in own.options:
        try:
            some = shlex.split(option)
        except ValueError as error:
            raise UsageError(
                f"Cannot read the option {option!r}: {error}. Mend its quotes."
            ) from None
        if not option.lstrip().startswith("-"):
            raise UsageError(
                f"{option!r} is no option of condor_submit_dag, like --option='-maxjobs 5'. "
                "A submit file's line belongs in the nodes' submit files."
            )
        if unfit := next(filter(_HIDES_THE_DAG.match, some), None):
            raise UsageError(
                f"jobdash cannot follow a DAG that is submitted with {unfit}. "
                "Leave that out, or run condor_submit_dag yourself."
            )
        words += some
    return words
