"""The text of `--dry-run`: what a submit would send and ask for."""

import posixpath
import shlex
from collections.abc import Iterator

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.manifest import WorkKind
from jobdash.cluster.run_folders.status import is_dag
from jobdash.errors import HomeUploadError, NeedsConsentError
from jobdash.features.project.left_out import KEPT_FOLDER
from jobdash.features.runs.draft import draft_run
from jobdash.features.runs.mirror import WorkdirMirror, mirror_for
from jobdash.features.runs.request import Request
from jobdash.features.runs.shipment import Shipment
from jobdash.model.request import as_typed, resources_for
from jobdash.model.text import list_some, one_line, plural
from jobdash.model.units import format_size

_MOST_NAMES = 12
_MOST_REQUESTS = 5


async def describe_run(cluster: Cluster, request: Request, *, verbose: bool = False) -> str:
    """Return a short plan. `verbose` adds every file, the wrapper and the scheduler's input.

    It omits environment variables' values, which may be secret.
    """
    context = cluster.context

    def pass_over(question: NeedsConsentError) -> None:
        if isinstance(question, HomeUploadError) and not request.yes:
            raise question  # Even listing it could take very long.

    draft = await draft_run(cluster, request, pass_over)
    sent = draft.shipment
    run, in_the_way = sent.run, []
    uploads = mirror_for(context.shell, run, sent.uploads)
    if isinstance(uploads, WorkdirMirror) and uploads.entries:
        in_the_way = await uploads.foresee_kept()
    manifest = run.manifest
    jobs = plural(sum(len(each.indices) for each in sent.submissions), "job")
    inputs = f" for {plural(manifest.count, 'input')}" if manifest.kind is not WorkKind.JOB else ""
    dag = manifest.own if is_dag(run) else None
    rows = [
        ("Run", f"{context.name}:{run.name}, {'a DAG' if dag else jobs}{inputs}"),
        ("Command", shlex.join(manifest.command)[:400]),
        ("Folder", posixpath.normpath(f"{run.workdir}/{dag.dag_folder}") if dag else run.workdir),
        ("After", ", ".join(f"{context.name}:{id}" for id in manifest.after)),
        *(("Asks for", each) for each in _requests(sent)),
        ("Variables", " ".join(request.env)),
        ("Code", str(manifest.code or "")),
        *_what_is_sent(sent),
        ("Mail", plural(draft.mails, "mail") if draft.mails else ""),
        *(("Note", each) for each in sent.notes),
    ]
    if in_the_way:
        names = list_some(in_the_way, most=len(in_the_way) if verbose else _MOST_NAMES)
        rows.append(("Moves", f"{names}: different on the cluster, and kept in {KEPT_FOLDER}"))
    text = "".join(f"{title:<12} {one_line(value)}\n" for title, value in rows if value)
    if not verbose:
        more = "the command that submits it" if dag else "the job's wrapper"
        return f"{text}Nothing was sent. --verbose adds every file, and {more}.\n"
    listing = [f"{path}  {format_size(size)}" for path, size in _every_file(sent)]
    sections = {
        plural(len(listing), "file"): "\n".join(listing),
        **{
            name: (sent.files[name] or b"").decode(errors="replace")
            for name in ("_code/enter.sh", "job.sh")
            if not dag
        },
        "to the scheduler": context.scheduler.submitter.describe(sent.submissions),
    }
    return text + "".join(f"\n# {title}\n{body.rstrip()}\n" for title, body in sections.items())


def _requests(sent: Shipment) -> Iterator[str]:
    """Yield each distinct request of the run's jobs, and then the options for the scheduler."""
    manifest = sent.run.manifest
    distinct = list(dict.fromkeys(each.resources for each in sent.submissions))
    for resources in distinct[:_MOST_REQUESTS]:
        typed = ((each, as_typed(each, resources)) for each in resources_for("submit").values())
        yield ", ".join(f"{each.label} {text}" for each, text in typed if text)
    if more := distinct[_MOST_REQUESTS:]:
        yield plural(len(more), "other request")
    if manifest.ranks > 1:
        yield plural(manifest.ranks, "rank")
    if manifest.own and manifest.own.dag:
        yield from manifest.own.options
        return
    if manifest.own and manifest.own.options:
        yield f"{shlex.join(manifest.own.options)} (from the script)"
    yield from manifest.options


def _what_is_sent(sent: Shipment) -> Iterator[tuple[str, str]]:
    if delivery := sent.delivery:
        contents = delivery.contents
        yield "Project", f"{contents.project.root}. {delivery.describe('Would send')}"
        yield "Sends", list_some(list(delivery.sizes), most=_MOST_NAMES)
        yield "Shared", delivery.describe_shared()
        if contents.environment:
            how = "to be built" if delivery.needs_build else "already built"
            yield "Environment", f"{how} from {contents.environment_source}"
    files = {k: v for root in sent.uploads.values() for k, v in root.items() if v}
    if files:
        size = format_size(sum(path.stat().st_size for path in files.values()))
        names = list_some(list(files), most=_MOST_NAMES)
        yield "Uploads", f"{plural(len(files), 'file')} ({size}): {names}"


def _every_file(sent: Shipment) -> Iterator[tuple[str, int]]:
    run = sent.run
    yield from ((f"{run.path}/{k}", len(v)) for k, v in sent.files.items() if v is not None)
    for files in sent.delivery.contents.file_sets if sent.delivery else ():
        yield from ((f"{run.top_folder}/{name}", files.size_of(name)) for name in files.index)
    for folder, roots in (
        (f"{run.path}/_code", sent.code),
        (run.top_folder, sent.uploads),
    ):
        for root in roots.values():
            yield from ((f"{folder}/{k}", v.stat().st_size) for k, v in root.items() if v)
