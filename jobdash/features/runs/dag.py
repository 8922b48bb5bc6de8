"""Checking a request for a DAG, and choosing the folder that its paths start in."""

import os
import posixpath
from pathlib import Path, PurePosixPath

from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.manifest import StoredRun
from jobdash.errors import UsageError
from jobdash.features.runs.local_work import LocalWork
from jobdash.features.runs.request import SETTINGS, Request, flag_of
from jobdash.features.runs.submit_file import top_of
from jobdash.features.runs.unsent_inputs import is_sent
from jobdash.features.runs.work.program import Program
from jobdash.model.request import resources_for
from jobdash.schedulers.submission import Submitter, UserScript

_REACH_A_DAG = ("name", "project", "options", "upload", "exclude", "workdir", "mail", "yes")
_IN_SUBMIT_FILES = "Set that in its nodes' submit files."
_INSTEAD = {
    "after": "Make both part of one DAG, or submit it after `jobdash wait`.",
    "workdir_of": "Name that job's folder with --workdir.",
    "retries": "Add a line like `RETRY ALL_NODES 2` to the DAG.",
    "continuations": "Have the node save its state and fail, and give it a RETRY line.",
}
_NODES_OWN = {name: each for name, each in resources_for("submit").items() if name != "account"}
"""The resources that only a node's submit file can ask for. DAGMan hands its account down."""


def adopt_dag(context: ClusterContext, request: Request, program: Program) -> UserScript:
    """Return how the DAG is submitted. Refuse what cannot reach it. This reads only local files."""
    submitter = context.scheduler.submitter
    if not submitter.runs_dags:
        raise UsageError(
            f"{program.own_file} is a DAG for HTCondor, which {context.name} cannot run. Choose "
            "another cluster with -c, or submit each step with --after."
        )
    _check_settings(request)
    file = Path(program.source_file or "")
    # With all of these taken as set, the config's defaults are not asked for.
    sets = tuple(each.field for each in _NODES_OWN.values())

    def run_from(folder: str, dag: str) -> UserScript:
        options = tuple(request.options)
        return UserScript(dag=dag, dag_folder=folder, description=dag, options=options, sets=sets)

    if program.own_folder:
        return run_from(
            ".", posixpath.join(program.own_folder if request.workdir else "", file.name)
        )
    top = top_of(file, request.folder)
    if request.project and top != request.folder:
        raise UsageError(f"{file} is not in the current folder. Run it from one that holds it.")
    path = PurePosixPath(file.relative_to(top).as_posix())
    from_here, from_its_own = run_from(".", str(path)), run_from(str(path.parent), path.name)
    if from_here == from_its_own:
        return from_here
    # condor_submit_dag starts paths at the current folder, so that comes first.
    found, missing = _survey(submitter, from_here, top)
    if not missing:
        return from_here
    return from_its_own if _survey(submitter, from_its_own, top)[0] >= found else from_here


async def check_dag(context: ClusterContext, run: StoredRun, local: LocalWork) -> list[str]:
    """Return warnings about the run's DAG. Raise if the cluster lacks a file that is not sent."""
    own, submitter = run.manifest.own, context.scheduler.submitter
    assert own
    if local.expected is None:
        return await submitter.check_dag(own, run.workdir)
    paths = (posixpath.normpath(posixpath.join(run.workdir, name)) for name in local.expected)
    unsent = [each for each in paths if not is_sent(each.removeprefix(f"{run.top_folder}/"), local)]
    return await submitter.check_dag(own, run.workdir, unsent)


def _check_settings(request: Request) -> None:
    for name in _NODES_OWN:
        if request.resources[name] is not None:
            raise UsageError(f"--{name} does not reach a DAG. {_IN_SUBMIT_FILES}")
    for name, setting in SETTINGS.items():
        value = getattr(request, name)
        if name not in _REACH_A_DAG and value and value != setting.default:
            remedy = _INSTEAD.get(name, _IN_SUBMIT_FILES)
            raise UsageError(f"{flag_of(name)} does not reach a DAG. {remedy}")


def _survey(submitter: Submitter, own: UserScript, top: Path) -> tuple[int, int]:
    """Return how many of the DAG's files are (found, missing) on this machine."""
    names = [name for name in submitter.named_files(own, top).inputs if not posixpath.isabs(name)]
    found = sum(os.path.exists(top / name) for name in names)
    return found, len(names) - found
