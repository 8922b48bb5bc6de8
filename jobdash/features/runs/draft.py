"""Checking a request, and working out all that its run will send. Nothing is changed here."""

import asyncio
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from jobdash.cluster.awaiting import Prerequisites
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.cluster.run_folders.folders import NAME, RunFolders
from jobdash.cluster.run_folders.manifest import Manifest, StoredRun, WorkKind
from jobdash.errors import NeedsConsentError, UsageError
from jobdash.features.project.contents import Contents
from jobdash.features.project.delivery import folders_to_list, plan_delivery
from jobdash.features.runs.checks import check_submissions
from jobdash.features.runs.dag import adopt_dag, check_dag
from jobdash.features.runs.hidden_code import check_not_hidden
from jobdash.features.runs.job_script import launch_for, run_files, shard_size
from jobdash.features.runs.listener import SILENT
from jobdash.features.runs.local_work import config_for, gather, read_project
from jobdash.features.runs.other_folder import config_inside, find_other_folder
from jobdash.features.runs.pieces import describe_pieces, plan_pieces
from jobdash.features.runs.request import SETTINGS, Request, flag_of, group_by_resources
from jobdash.features.runs.shipment import Shipment
from jobdash.features.runs.submit import collect_job, split_batches
from jobdash.features.runs.submit_file import top_of
from jobdash.features.runs.unsent_inputs import describe_unsent_inputs
from jobdash.features.runs.work.command_line import ClusterScript
from jobdash.features.runs.work.program import Program
from jobdash.schedulers.parts import require_mailer
from jobdash.schedulers.submission import UserScript

_SUBMIT_FILE = re.compile(r"(?!#!)(?=.*^\s*executable\s*=).*^\s*queue\b", re.I | re.M | re.S)
_FOR_THE_WRAPPER = ("env", "path", "ntasks", "retries", "continuations", "signal", "workdir_of")
"""The settings that `job.sh` carries out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A new run that is ready to be sent."""

    shipment: Shipment
    mails: int
    """How many mails the scheduler would send."""


async def draft_run(
    cluster: Cluster, request: Request, ask: Callable[[NeedsConsentError], None]
) -> Draft:
    """Check the request and work out what to send. `ask` is as in `Listener`."""
    context = cluster.context
    submitter = context.scheduler.submitter
    other = await find_other_folder(cluster, request)
    contents = await _read_project_while_connecting(context, request, ask)
    config = config_inside(other.run if other else None, config_for(context.config, contents))
    if other:
        request = replace(request, workdir=other.path)
    if isinstance(request.work, ClusterScript):
        program = await request.work.program_from(context.shell, config)
    else:
        program = request.work.program(config)
    # A DAG's options are for the command that submits it, so `own` holds them.
    options = (*config.defaults.options, *(() if program.is_dag else request.options))
    mailer = None
    if request.mail is not None:
        mailer = require_mailer(context.scheduler.mailer, context.name, request.mail)
        options += tuple(mailer.options(request.mail))
    own: UserScript | None
    if program.is_dag:
        own = await asyncio.to_thread(adopt_dag, context, request, program)
    else:
        own = submitter.adopt(program.about if program.own_file else None, options)
    _check_request(context, request, program, own)
    awaited = await cluster.awaiting.select(request.after)
    unfinished = await cluster.awaiting.unfinished(awaited)
    after = await submitter.ids_to_await(unfinished) if unfinished else []
    count = len(program.lines) or 1
    already_set, first_number = own.sets if own else (), program.source_kind.first_number
    groups = group_by_resources(
        request, config.defaults, already_set, program.inputs, count, first_number
    )
    if own and own.indices:
        groups, count = dict.fromkeys(groups, own.indices), len(own.indices)
    pieces = plan_pieces(context, request, own, groups)
    local = await asyncio.to_thread(gather, context, request, program, own, contents)
    program = local.program

    folders = RunFolders(context)
    remote_dir = await folders.remote_dir()
    project = contents.as_stored(remote_dir) if contents else None
    stem = None if request.name else _stem((own and own.name) or program.title)
    name, listings = await folders.survey(stem, folders_to_list(project) if project else ())
    delivery = None
    if contents and project:
        await _check_transfer(context, contents, options)
        delivery = await plan_delivery(context, contents, project, listings)
    launcher = []
    if (request.ntasks > 1 or request.launcher_options) and not program.launches_itself:
        cpus = max(each.cpus or 1 for each in groups)
        mpi = program.uses_mpi or bool(request.launcher_options)
        launcher = await submitter.launcher(request.ntasks, cpus, mpi=mpi)
        launcher += [word for option in request.launcher_options for word in _split_option(option)]
    about = program.about.encode(errors="replace").decode()
    collects = bool(request.collect) or program.collects
    manifest = Manifest(
        name=request.name or name,
        stem=stem,
        job_name=own.name if own and not request.name else None,
        created=int(context.shell.now()),
        kind=program.kind,
        scheduler=context.kind,
        summary=(program.own_file.name if program.own_file else about)[:200],
        about=about,
        count=count,
        per_job=request.per_job,
        shard_size=shard_size(program, request.per_job),
        workdir=await _workdir(context, request, own, program),
        uploads=local.upload_names,
        ranks=request.ntasks,
        options=options,
        max_running=request.max_running,
        retries=request.retries,
        own=own,
        collects=collects,
        finale=collects and not await submitter.shares_files(options),
        stop_on_error=request.stop_on_error,
        delete_on_success=request.delete_on_success,
        command=tuple(program.command or [about]),
        code=local.code,
        local=local.record,
        project=project,
        pieces=pieces,
        is_dev=request.is_dev,
        after=tuple(each.id for each in awaited),
        launch=launch_for(
            program, request, config, launcher, local, project, other.run if other else None
        ),
    )
    run = StoredRun(await folders.path_of(manifest.name), manifest)
    await _check_carried(context, manifest, request)
    unsplit = [run.submission(manifest.tag(), slots, asked) for asked, slots in groups.items()]
    submissions = await split_batches(context, run, [replace(e, after=after) for e in unsplit])
    if manifest.finale:
        submissions.append(collect_job(run))
    # What cannot be written into a submission should fail now, not after the upload.
    submitter.describe(submissions)
    script = (program.about, program.own_file.name) if program.own_file else (None, None)
    warnings = [*local.warnings, *await check_submissions(context, submissions, *script)]
    if program.is_dag:
        warnings += await check_dag(context, run, local)
    await check_not_hidden(context.shell, run, local)
    warnings += await describe_unsent_inputs(context.shell, run, local)
    if other:
        warnings.append(other.note)
    if pieces:
        is_matlab = bool(manifest.launch and manifest.launch.is_matlab)
        warnings.append(describe_pieces(pieces, is_matlab=is_matlab))
    mails = 0
    if mailer and request.mail:
        mails = sum(len(each.indices) if mailer.per_task else 1 for each in submissions)
    shipment = Shipment(
        run=run,
        files=run_files(run, program, request),
        submissions=submissions,
        uploads=local.uploads,
        code=program.mirrored,
        delivery=delivery,
        after=Prerequisites(cluster.awaiting, manifest.after) if after else None,
        notes=[*warnings, local.left_out] if local.left_out else warnings,
    )
    return Draft(shipment=shipment, mails=mails)


async def _read_project_while_connecting(
    context: ClusterContext, request: Request, ask: Callable[[NeedsConsentError], None]
) -> Contents | None:
    """Call `read_project` during the login. If it has a question, call it again afterwards."""
    if not request.project:
        return None
    login = asyncio.create_task(context.shell.account())
    try:
        return await read_project(request, context.config, SILENT.ask)
    except NeedsConsentError:
        await login  # It may be asking for a password, and one question must wait for the other.
        return await read_project(request, context.config, ask)
    finally:
        await asyncio.gather(login, return_exceptions=True)


def _check_request(
    context: ClusterContext, request: Request, program: Program, own: UserScript | None
) -> None:
    name = request.name
    if name is not None and (not NAME.fullmatch(name) or context.scheduler.queue.is_id(name)):
        raise UsageError(
            f"{name!r} cannot name a run. Use up to 80 letters, digits, . - and _, "
            "in a way that cannot be taken for a job's id."
        )
    if request.ntasks > 1 and program.kind is WorkKind.PYTHON:
        raise UsageError("A Python function runs as one process. For MPI ranks, submit a command.")
    if own and own.indices and program.kind is not WorkKind.JOB:
        raise UsageError("A map makes its own array. Leave out the option that sets one.")
    if request.project and (request.workdir or program.own_folder or (own and own.workdir)):
        raise UsageError(
            "A project runs in a copy of its own, so it cannot work in another folder. Leave out "
            "--workdir and --chdir, and name a script that is on this machine."
        )
    if own and own.description:
        for setting in _FOR_THE_WRAPPER:
            if (value := getattr(request, setting)) and value != SETTINGS[setting].default:
                raise UsageError(
                    f"A submit file runs its own program, so {flag_of(setting)} does not reach it. "
                    "Set that in the file, or submit the program as a script."
                )
    elif program.own_file and _SUBMIT_FILE.match(program.about):
        raise UsageError(
            f"{program.own_file} is a submit file, which {context.name} cannot read. "
            "Submit its program as a script, or choose another cluster."
        )


async def _check_transfer(
    context: ClusterContext, contents: Contents, options: tuple[str, ...]
) -> None:
    """Refuse shared folders if the scheduler would have to carry the jobs' files to the nodes."""
    if contents.shared and not await context.scheduler.submitter.shares_files(options):
        raise UsageError(
            f"The nodes of {context.name} do not all see its files, so a link to a shared folder "
            "would lead nowhere. Take the folders off `shared`, and send them with --upload."
        )


async def _check_carried(context: ClusterContext, manifest: Manifest, request: Request) -> None:
    """Refuse jobs that need earlier files which the scheduler would not carry to their nodes."""
    is_carried = manifest.count == 1 and not manifest.workdir
    if request.workdir_of:
        harm = "--in would not reach that folder. Fetch what it needs, and send that with --upload"
    elif manifest.is_dev:
        harm = (
            "edits on a node would be lost with the job. If some do, ask for those with "
            "--option 'should_transfer_files = NO'. If none does, submit a job that sleeps, and "
            "enter it with `jobdash shell` or `jobdash ssh-config`"
        )
    elif request.continuations and not is_carried:
        harm = (
            "the next piece would miss the checkpoint. Use --continue on one job, with no --workdir"
        )
    else:
        return
    if not await context.scheduler.submitter.shares_files(manifest.options):
        raise UsageError(f"The nodes of {context.name} do not all see its files, so {harm}.")


async def _workdir(
    context: ClusterContext, request: Request, own: UserScript | None, program: Program
) -> str | None:
    """Return the folder that the jobs work in; None for `work` in the run's folder.

    A script that is on the cluster works in its own folder. On a cluster reached without SSH,
    the user's files are there already, so the default is the current folder.
    """
    given = request.workdir or (own.workdir if own else None)
    if program.own_folder and not request.workdir:
        return posixpath.normpath(posixpath.join(program.own_folder, given or "."))
    if context.config.host:
        return await context.shell.absolute(given) if given else None
    if given:
        return os.path.abspath(request.folder / os.path.expanduser(given))
    if request.upload or request.project:
        return None
    dag = program.own_file if program.is_dag else None
    return str(top_of(dag, request.folder) if dag else request.folder)


def _stem(title: str) -> str:
    """Return the start of a run's name, to which a number is added."""
    stem = re.sub(r"[^A-Za-z0-9_.]+", "-", title.removesuffix(".sh"))[:32].strip("-.")
    return stem if stem[:1].isalpha() else "run"


def _split_option(option: str) -> list[str]:
    try:
        return shlex.split(option)
    except ValueError as error:
        raise UsageError(f"Cannot read the option {option!r}: {error}. Mend its quotes.") from None
