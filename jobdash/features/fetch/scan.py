"""Searching the cluster for a job's files, in one round trip and with limits on time and count."""

import asyncio
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from jobdash.cluster.context import ClusterContext
from jobdash.errors import UnreachableError
from jobdash.remote.file_stats import FILE_STATS, Entry, parse_entries
from jobdash.transport.shell_file import ShellFile, command

SEARCH_SECONDS = 20
MOST_FILES = 200_000
_BRIEF_FILES = 10_000
DEPTH = 12
HOME_DEPTH = 4

_SCRIPT = ShellFile(__file__, "scan.sh", uses=[FILE_STATS])
_NEVER_RESULTS = ("__pycache__", "node_modules", "site-packages", "conda-meta")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    """Where to look for a job's files."""

    logs: Collection[str]
    declared: Collection[str]
    """The files and folders that the job names as its outputs."""
    folders: Sequence[str]
    """The work folders, none inside another."""
    depth: int
    period: tuple[float, float | None] | None
    """(The first job's start, the last one's end or None while one runs). None if none started."""
    include: Sequence[str]
    brief_seconds: int | None = None
    """A time limit far below a fetch's, for a mere look. It lowers the limit on files too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scan:
    """What a Search found."""

    named: dict[str, Entry]
    """The stat results, by path, of the Search's logs, outputs and work folders that exist.

    Links are followed.
    """
    in_declared: list[Entry]
    recent: list[Entry]
    """Files written at about the time the jobs ran, plus unsearched folders at the depth limit."""
    included: list[list[Entry]]
    """The matches of each `include` pattern."""
    cut_short: bool
    unreadable: list[str]


async def run_search(context: ClusterContext, search: Search) -> Scan:
    # Each section's output ends with a NUL, which no file name can hold.
    paths = {*search.logs, *search.declared, *search.folders}
    sections = [
        command("describe_paths", *paths),
        command("walk_folders", *search.declared),
        _walk_recent(search),
        *("\n".join(_walk_matching(pattern, search.folders)) for pattern in search.include),
    ]
    end = search.period and search.period[1]
    seconds = search.brief_seconds or SEARCH_SECONDS
    most = _BRIEF_FILES if search.brief_seconds else MOST_FILES
    script = _SCRIPT.call("set_limits", seconds, most, int(end) if end else "")
    script += "".join(f"\n{section}\nprintf '\\0'" for section in sections)
    timeout = 60 + 2 * SEARCH_SECONDS * (len(sections) - 1)
    done = await context.shell.run(script, timeout=timeout, reads=paths)
    parts = done.stdout.split(b"\0")[:-1]
    try:
        named, in_declared, recent, *included = await asyncio.to_thread(
            lambda: [parse_entries(part) for part, _ in zip(parts, sections, strict=True)]
        )
    except ValueError:
        said = done.stderr.strip().rpartition("\n")[2] or "the answer was cut short"
        raise UnreachableError(f"Cannot list files on {context.name}: {said}. Try again.") from None
    too_many = any(part.count(b"\n") >= most for part in parts[1:])
    return Scan(
        named={entry.path: entry for entry in named},
        in_declared=in_declared,
        recent=recent,
        included=included,
        cut_short=too_many or "//late//" in done.stderr,
        unreadable=re.findall(r"^find: '?(.*?)'?: Permission denied$", done.stderr, re.MULTILINE),
    )


def _walk_recent(search: Search) -> str:
    """Return the command that lists what was written in the work folders while the jobs ran."""
    if not search.folders or search.period is None:
        return ""
    start, end = search.period
    deepest = _any("-path", (_escaped(folder) + "/*" * search.depth for folder in search.folders))
    walk = command("walk_period", int(start), "" if end is None else int(end), *search.folders)
    return f"{walk} {_prune(hidden=True)} -type d {deepest} -prune -print0 -o ! -type d"


def _walk_matching(pattern: str, folders: Sequence[str]) -> Iterable[str]:
    """Yield the shell commands that list the files matching an `--include` glob.

    A glob with no slash matches a name at any depth. If a folder matches, so do all files in it.
    """
    pattern = pattern.rstrip("/")
    prune = _prune(hidden=not re.search(r"(^|/)\.[^./]", pattern))
    for folder in ["/"] if pattern.startswith("/") else folders:
        if "/" in pattern:
            # Starting where the wildcards do also follows a link on the way there.
            head = _WILDCARD.split(pattern)[0]
            fixed = pattern if head == pattern else head[: head.rfind("/") + 1]
            starts = [posixpath.normpath(posixpath.join(folder, fixed))]
            if fixed == pattern:
                yield f"{command('walk', *starts)} ! -type d -print0"
                continue
            globs = [f"{_escaped(starts[0])}/{pattern.removeprefix(fixed)}"]
        else:
            starts = [folder]
            globs = [f"{_escaped(folder)}/{pattern}", f"{_escaped(folder)}/*/{pattern}"]
            if not _WILDCARD.search(pattern):
                starts.append(posixpath.join(folder, pattern))
        matches = _any("-path", (glob + end for glob in globs for end in ("", "/*")))
        yield f"{command('walk', *starts)} {prune} ! -type d {matches} -print0"


def _prune(*, hidden: bool) -> str:
    """Return the `find` arguments that skip caches and packages, and hidden names if asked."""
    names = (*_NEVER_RESULTS, ".*") if hidden else _NEVER_RESULTS
    return f"-mindepth 1 {_any('-name', names)} -prune -o"


def _any(test: str, values: Iterable[str]) -> str:
    """Return a `find` expression that is true if the test passes for any of the values."""
    return rf"\( {' -o '.join(command(test, value) for value in values)} \)"


def _escaped(folder: str) -> str:
    """Return a glob that matches only this folder, with no final slash."""
    return re.sub(r"[*?\[\\]", r"\\\g<0>", folder.rstrip("/"))
