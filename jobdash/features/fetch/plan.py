"""The values that describe a fetch: its plan, its progress and its result."""

from dataclasses import dataclass
from pathlib import Path

from jobdash.model.text import list_some, one_line, plural
from jobdash.model.units import format_duration, format_size
from jobdash.remote.file_stats import Entry


@dataclass(frozen=True, slots=True)
class PlannedFile:
    """One file to fetch."""

    path: str
    """Its path in the destination, with forward slashes. `LegalNames` may yet have to change it."""
    remote: Entry
    named: bool = False
    """Whether the job names this path as a log or an output. If so, a symlink is followed."""
    is_log: bool = False
    is_own: bool | None = True
    """Whether the job wrote it, or None if that is in doubt. Only a look or `--only` asks."""

    @property
    def size(self) -> int:
        return self.remote.size

    def exact_time(self, in_tar: float) -> float:
        """Return tar's time for the file, with the listing's fraction of a second."""
        listed = self.remote.modified
        return listed if int(listed) == int(in_tar) else in_tar


@dataclass(frozen=True, slots=True, kw_only=True)
class FetchPlan:
    """The files that a fetch would bring, and where to."""

    ref: str
    owner: str
    """Whose files these are: `CLUSTER:ID` of the job or its array, the same after a restart.

    For a filter or an `@` name it is `ref`. A fetch overwrites only files with the same owner.
    """
    destination: Path
    files: tuple[PlannedFile, ...]
    notes: tuple[str, ...] = ()
    skipped: tuple[tuple[str, str], ...] = ()
    """The name of each file that was found but cannot be fetched, and the reason."""
    cut_short: bool = False
    """Whether the search stopped at its limit, so that files may be missing."""
    doubtful: bool = False
    """Whether unrelated files are likely: the job ran in the home folder, where much changed."""

    @property
    def total_bytes(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True, slots=True)
class FetchProgress:
    """How far a fetch has come."""

    done_bytes: int
    total_bytes: int
    """The size of the files to download, without those that are unchanged."""
    rate: float
    """Bytes per second."""

    def __str__(self) -> str:
        words = f"{format_size(self.done_bytes)} of {format_size(self.total_bytes)}"
        if not self.rate:
            return words
        seconds_left = max(0, self.total_bytes - self.done_bytes) / self.rate
        return f"{words}  {format_size(self.rate)}/s  ETA {format_duration(seconds_left)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class FetchResult:
    """What a fetch brought, and what it skipped."""

    destination: Path
    fetched: int
    fetched_bytes: int
    unchanged: int
    skipped: tuple[tuple[str, str], ...]
    """Each file that was not fetched, or was saved beside a file of the user's, and the reason."""
    renamed: tuple[tuple[str, str], ...] = ()
    """Each file or folder just written that cannot have its name here, and its local path."""
    ok: bool
    """False if a file could not be read or written."""

    @property
    def summary(self) -> str:
        where = one_line(str(self.destination))
        if self.fetched:
            size = format_size(self.fetched_bytes)
            parts = [f"Fetched {plural(self.fetched, 'file')} ({size}) to {where}"]
        elif self.unchanged or self.skipped:
            parts = [f"Nothing new for {where}"]
        else:
            parts = ["Nothing to fetch"]
        if self.unchanged:
            parts.append(f"{self.unchanged:,} unchanged")
        if self.renamed:
            parts.append(f"{len(self.renamed):,} renamed")
        if self.skipped:
            parts.append(f"{len(self.skipped):,} skipped")
        return "; ".join(parts) + "."

    def describe_renamed(self) -> str | None:
        """Return a sentence that names the first few renamed files, if there are any."""
        if not self.renamed:
            return None
        pairs = [f"{path} to {local}" for path, local in self.renamed]
        return one_line(f"Renamed to suit this file system: {list_some(pairs, most=5)}.")
