"""How the jobdash processes on one machine share their polls of a cluster: by files in one folder.

    poll        the latest poll, with the scheduler's answers
    claim       exists while a process polls
    request     is touched to ask for an early poll
    process-*   one for each process that follows the cluster; it touches it every few seconds

No lock is held, so a process that is killed or stopped holds up no other. All this only saves
work: if the folder cannot be used, each process polls for itself.
"""

import hashlib
import json
import secrets
import socket
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobdash.atomic_file import replace_file
from jobdash.schedulers.transcript import Transcript
from jobdash.transport.lane import Completed

FORMAT = 1
"""It is part of the folder's name, so releases that differ in it simply share nothing."""

_ATTEND_EVERY_SECONDS = 2
_PRESENT_SECONDS = 5
_GONE_SECONDS = 120

_Stamp = tuple[int, int] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedPoll:
    """One poll, as other processes get it."""

    began: float
    """On this machine's clock."""
    commands: int
    """How many commands it took out of the polling budget."""
    history_since: float | None
    """The start of its history query, if it made one."""
    read_command_lines: bool
    transcript: Transcript


class SharedPolls:
    """One process's part in the sharing of one cluster's polls."""

    def __init__(self, state_folder: Path, key: str) -> None:
        # Several machines may have one home folder, but they do not have one clock.
        name = hashlib.sha256(ascii((socket.gethostname(), key)).encode()).hexdigest()[:32]
        folder = state_folder / f"polls-{FORMAT}" / name
        self.has_company = False
        """Whether another process follows the cluster, and so has use for our polls."""
        self.is_lookout = True
        """Whether this is the one process that watches the cluster's files for all."""
        self._folder = folder
        self._poll, self._claim, self._request = (folder / x for x in ("poll", "claim", "request"))
        # The names sort by age, so that the oldest process is the lookout.
        self._own = folder / f"process-{time.time_ns()}-{secrets.token_hex(4)}"
        self._attended_at: float | None = None
        self._seen: dict[Path, _Stamp] = {}

    def attend(self) -> None:
        """Show that this process follows the cluster, and see which others do."""
        now = time.time()
        if 0 <= now - (self._attended_at or 0) < _ATTEND_EVERY_SECONDS:
            return
        self._attended_at = now
        with suppress(OSError):
            for folder in (self._folder.parents[1], self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self._own.touch()
        self._look_around()

    def leave(self) -> None:
        """Stop following the cluster. The last process to leave deletes the last poll."""
        if self._attended_at is not None:
            self._attended_at = None
            self._look_around()
            with suppress(OSError):
                self._own.unlink()
                if not self.has_company:
                    self._poll.unlink()

    def has_news(self) -> bool:
        """Tell whether there is a poll or a request that has not been taken yet."""
        return any(_stamp(path) != self._seen.get(path) for path in (self._poll, self._request))

    def request(self) -> None:
        """Ask the processes that follow the cluster, if any do, to poll soon."""
        with suppress(OSError):
            self._request.touch()

    def take_request(self) -> float | None:
        """Return the time of the latest request, unless it was taken before."""
        stamp = self._take(self._request)
        return stamp and stamp[1] / 1e9

    def is_claimed(self, patience: float) -> bool:
        """Tell whether a process is polling, and began less than `patience` seconds ago."""
        return _age(self._claim) < patience

    def claim(self, patience: float) -> bool:
        """Take the turn to poll, unless it `is_claimed`. Return whether to go ahead."""
        if self.is_claimed(patience):
            return False
        try:
            if _stamp(self._claim) and not self.is_claimed(patience):
                self._claim.unlink(missing_ok=True)
            self._claim.touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            pass
        return True

    def release(self) -> None:
        with suppress(OSError):
            self._claim.unlink()

    def publish(self, poll: SharedPoll) -> None:
        """Hand a poll to the other processes, if there are any."""
        self._look_around()
        if not self.has_company:
            return
        draft = self._own.with_name(f"draft-{self._own.name}")
        try:
            draft.write_bytes(_encode(poll))
            stamp = _stamp(draft)
            replace_file(draft, self._poll)
            self._seen[self._poll] = stamp
        except OSError:
            with suppress(OSError):
                draft.unlink()

    def take_poll(self) -> bytes | None:
        """Return another process's poll for `decode`, unless it was taken before."""
        with suppress(OSError):
            if self._take(self._poll):
                return self._poll.read_bytes()
        return None

    def _take(self, path: Path) -> _Stamp:
        before, self._seen[path] = self._seen.get(path), (stamp := _stamp(path))
        return None if stamp == before else stamp

    def _look_around(self) -> None:
        others: dict[str, float] = {}
        with suppress(OSError):
            for path in self._folder.glob("*process-*"):
                if (age := _age(path)) > _GONE_SECONDS:
                    path.unlink(missing_ok=True)
                elif path != self._own and path.name.startswith("process-"):
                    others[path.name] = age
        self.has_company = bool(others)
        present = (name for name, age in others.items() if age < _PRESENT_SECONDS)
        self.is_lookout = all(self._own.name < name for name in present)


def _stamp(path: Path) -> _Stamp:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


def _age(path: Path) -> float:
    """Return how far a file's time is from now, either way, as the clock may have been set back."""
    stamp = _stamp(path)
    return abs(time.time() - stamp[1] / 1e9) if stamp else float("inf")


def _encode(poll: SharedPoll) -> bytes:
    """Return a line of JSON and then each answer's output, compressed."""
    answers = poll.transcript.answers
    listed = [
        (query, done.status, done.stderr, len(done.stdout)) for query, done in answers.items()
    ]
    head = [poll.began, poll.commands, poll.history_since, poll.read_command_lines]
    line = json.dumps([*head, poll.transcript.mark, listed]).encode()
    return zlib.compress(b"".join([line, b"\n", *(done.stdout for done in answers.values())]), 1)


def decode(data: bytes) -> SharedPoll | None:
    """Return the poll, ready to be replayed, or None if it is damaged."""
    try:
        line, _, outputs = zlib.decompress(data).partition(b"\n")
    except zlib.error:
        return None
    began, commands, history_since, read_command_lines, mark, listed = json.loads(line)
    answers, start = {}, 0
    for query, status, stderr, size in listed:
        answers[query] = Completed(status, outputs[start : start + size], stderr)
        start += size
    return SharedPoll(
        began=began,
        commands=commands,
        history_since=history_since,
        read_command_lines=read_command_lines,
        transcript=Transcript(answers, mark, is_replayed=True),
    )
