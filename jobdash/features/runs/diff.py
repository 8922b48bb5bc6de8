"""How two runs differ: in their command, their request and their code."""

import asyncio
import difflib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from rich.text import Text

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.format_1 import current_manifest
from jobdash.cluster.run_folders.manifest import StoredRun, WorkKind
from jobdash.errors import JobdashError
from jobdash.features.project.files import LINK, Index, content_digest
from jobdash.features.project.left_out import has_secret_name
from jobdash.features.project.snapshots import read_index
from jobdash.model.request import as_typed, resources_for
from jobdash.model.text import is_secret_name, mask_secrets, one_line, plural, printable
from jobdash.remote.archive import DIGEST_LENGTH
from jobdash.remote.files import read_files
from jobdash.transport.shell_file import ShellFile

_SCRIPT = ShellFile(__file__, "diff.sh")
_LARGEST_FILE = 2**18
_MOST_FILES = 200
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True, slots=True)
class _Side:
    """One of the two runs, as far as it is compared."""

    cluster: Cluster
    ref: str
    facts: Mapping[str, str]
    """Its command, request and commit, by their titles."""
    index: Index
    paths: Mapping[str, str]
    """Where each file of `index` lies on the cluster."""


async def compare_runs(first: tuple[Cluster, StoredRun], second: tuple[Cluster, StoredRun]) -> Text:
    """Lay out what differs between two runs, with a unified diff of their files."""
    old, new = await asyncio.gather(_read_side(*first), _read_side(*second))
    lines = [Text(f"--- {old.ref}", "red"), Text(f"+++ {new.ref}", "green")]
    for title in {**old.facts, **new.facts}:
        before, after = old.facts.get(title), new.facts.get(title)
        if before != after:
            lines.append(Text(one_line(title), "bold"))
            lines += [Text(f"- {one_line(before or 'not set')}", "red")]
            lines += [Text(f"+ {one_line(after or 'not set')}", "green")]
    names = sorted(n for n in {*old.index, *new.index} if old.index.get(n) != new.index.get(n))
    shown = names[:_MOST_FILES]
    old_texts, new_texts = await asyncio.gather(_read_texts(old, shown), _read_texts(new, shown))
    for name in names:
        lines += _file_diff(name, old_texts.get(name), new_texts.get(name), old, new)
    if len(lines) == 2:
        return Text(f"{old.ref} and {new.ref} have the same command, request and code.")
    return Text("\n").join(lines)


async def _read_side(cluster: Cluster, run: StoredRun) -> _Side:
    shell, project = cluster.context.shell, run.manifest.project
    manifest = await current_manifest(shell, run) or run.manifest
    run = replace(run, manifest=manifest)
    index, paths = Index(), dict[str, str]()
    if project:
        index = await read_index(shell, project.snapshot)
        paths = {name: f"{project.snapshot}/files/{name}" for name in index}
    uploads = (f"./{name}" for name in (() if manifest.workdir else manifest.uploads))
    done = await shell.run(_SCRIPT.call("survey_run", run.path, *uploads), timeout=1800)
    if done.stdout.count(b"\0") != 2:
        raise JobdashError(f"Cannot read {run.path}: {done.stderr.strip()}. Check its permissions.")
    variables, inputs, sums = done.stdout.decode(errors="surrogateescape").split("\0")
    for line in sums.splitlines():
        digest, _, path = line.partition("  ")
        name = path.removeprefix("work/./").removeprefix("_code/").removeprefix("modules/")
        if name == "script":
            name = manifest.summary
            if project and any(each.rpartition("/")[2] == name for each in index):
                continue
        index[name], paths[name] = f"f{digest[:DIGEST_LENGTH]}", f"{run.path}/{path}"
    facts = {
        "Command": shlex.join(manifest.command) or manifest.summary,
        "Code": str(manifest.code or ""),
        **dict(_request(run)),
        **dict(_variables(variables)),
    }
    if manifest.kind is not WorkKind.JOB:
        facts["Inputs"] = f"{plural(len(manifest.inputs), 'input')}, with the checksum {inputs[:8]}"
    if project:
        facts["Folder"] = project.subfolder
        facts["Environment"] = (project.environment or "").rpartition("/")[2]
        facts |= {f"Shared {k}": f"version {v[-24:][:8]}" for k, v in project.shared.items()}
    facts = {title: text for title, text in facts.items() if text}
    return _Side(cluster, f"{cluster.name}:{run.name}", facts, index, paths)


def _request(run: StoredRun) -> Iterator[tuple[str, str]]:
    """Yield the title and the value of each thing that the run's jobs last asked for."""
    manifest = run.manifest
    latest = {slot: batch for _, batch in run.batches() for slot in batch.indices}
    requests = {
        batch.resources
        for slot, batch in latest.items()
        if slot < manifest.slots or not manifest.finale
    }
    for each in resources_for("submit").values():
        texts = sorted({as_typed(each, resources) or "" for resources in requests} - {""})
        yield each.label[0].upper() + each.label[1:], " or ".join(texts)
    yield (
        "Options",
        shlex.join((*(manifest.own.options if manifest.own else ()), *manifest.options)),
    )
    yield "Ranks", str(manifest.ranks)
    yield "Retries", str(manifest.retries)
    yield "Work folder", manifest.workdir or ""
    yield "job_setup", mask_secrets(manifest.launch.setup) if manifest.launch else ""


def _variables(script: str) -> Iterator[tuple[str, str]]:
    """Parse a run's env.sh. A value that may be a secret shows as four digits of its digest."""
    for before, word in pairwise(shlex.split(script)):
        name, _, value = word.partition("=")
        if is_secret_name(name) or mask_secrets(value) != value:
            value = f"hidden ({content_digest(os.fsencode(value))[:4]})"
        if before == "export":
            yield f"Variable {name}", value or "''"


async def _read_texts(side: _Side, names: Iterable[str]) -> dict[str, str]:
    """Return the text of each file that can be shown. A file that the run lacks is empty."""
    texts = {name: "" for name in names if name not in side.index}
    entries = {name: side.index[name] for name in names if name in side.index}
    texts |= {k: f"a link to {v[1:]}\n" for k, v in entries.items() if v.startswith(LINK)}
    wanted = {side.paths[name]: name for name in entries if name not in texts}
    sizes = dict.fromkeys(wanted, _LARGEST_FILE + 1)
    for path, file in (await read_files(side.cluster.context.shell, sizes)).items():
        if len(file.text.encode()) <= _LARGEST_FILE and "\0" not in file.text:
            texts[wanted[path]] = file.text
    return texts


def _file_diff(
    name: str, before: str | None, after: str | None, old: _Side, new: _Side
) -> Iterator[Text]:
    how = "new" if name not in old.index else "removed" if name not in new.index else "changed"
    is_shown = before is not None and after is not None and not has_secret_name(name)
    yield Text(one_line(f"{name} ({how}{'' if is_shown else ', not shown'})"), "bold")
    if is_shown:
        lines = difflib.unified_diff(
            (before or "").splitlines(), (after or "").splitlines(), lineterm=""
        )
        for line in list(lines)[2:]:
            yield Text(printable(line), _STYLES.get(line[0], ""))
