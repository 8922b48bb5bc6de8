"""A lane: one long-lived `/bin/sh` that runs commands in turn, each framed by random markers."""

import asyncio
import secrets
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass
from shlex import quote

from jobdash.transport.protocol import Process

Sink = Callable[[bytes], Awaitable[None]]

TIMED_OUT = 124
_GRACE_SECONDS = 10

# Closing a channel does not stop a running command, so `jd_run` watches the lane's stdin and ends
# the command when that closes. `jd_finish` is for changes, which are better finished than cut.
# Scripts travel by pipe, so they meet no argument limit and do not show in `ps`.
# `jd_feed` reads its payload to the end whatever the script does: a rest would run as commands.
PRELUDE = r"""
exec 4<&0 2>/dev/null
if timeout -k 1 1 true; then jd_limit() { exec timeout -k 2 "$1" /bin/sh; }
else jd_limit() { exec /bin/sh; }; fi
jd_finish() { printf '{ :\n%s\n} </dev/null\n' "$2" | jd_limit "$1" 4<&-; }
jd_run() {
  printf '{ :\n%s\n} </dev/null\n' "$2" | jd_limit "$1" 4<&- & jd_job=$!
  { read -r jd_line <&4; kill $jd_job; } >/dev/null 2>&1 & jd_watch=$!
  wait $jd_job 2>/dev/null; jd_status=$?
  { kill -9 $jd_watch; wait $jd_watch; } 2>/dev/null
  return $jd_status
}
jd_feed() {
  { head -c "$1" || kill -9 $$; } <&4 |
    { (eval "$2") 4<&-; jd_status=$?; cat >/dev/null; exit $jd_status; }
}
jd() {
  jd_mark=$1; shift
  printf '\n%s B\n' "$jd_mark"
  { jd_errors=$("$@" 2>&1 >&3 3>&- </dev/null); jd_status=$?; } 3>&1
  printf '\n%s M\n%s\n%s E %d\n' "$jd_mark" "$jd_errors" "$jd_mark" "$jd_status"
}
"""


@dataclass(frozen=True, slots=True)
class Completed:
    status: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Payload:
    """Exactly `size` bytes for a script's stdin. A cut link ends them early: check the size."""

    size: int
    chunks: AsyncIterable[bytes]


class Lane:
    """After any exception the lane's state is unknown, and it must be closed.

    EOFError or OSError means that the link ended, TimeoutError that it fell silent.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._buffer = b""
        self._unsent = PRELUDE

    def prepare(self, commands: str) -> None:
        """Run these in the lane's own shell, ahead of the next script."""
        self._unsent += commands

    async def run(
        self,
        script: str,
        *,
        timeout: int,
        finish: bool = False,
        stdin: Payload | None = None,
        sink: Sink | None = None,
    ) -> Completed:
        mark = secrets.token_hex(8)
        mode = f"jd_feed {stdin.size}" if stdin else f"jd_{'finish' if finish else 'run'} {timeout}"
        # A stream may take hours, but it should never be silent for long.
        patience = (min(timeout, 60) if sink else timeout) + _GRACE_SECONDS
        request, self._unsent = f"{self._unsent}jd {mark} {mode} {quote(script)}\n", ""
        await self._write(request.encode(errors="surrogateescape"), patience)
        await self._read_until(f"\n{mark} B\n", patience)
        if stdin:
            await self._feed(stdin, patience)
        stdout = await self._read_until(f"\n{mark} M\n", patience, sink)
        stderr = await self._read_until(f"\n{mark} E ", patience)
        status = await self._read_until("\n", patience)
        return Completed(int(status), stdout, stderr.decode(errors="replace"))

    def close(self) -> None:
        self._process.close()

    async def _write(self, data: bytes, patience: float) -> None:
        async with asyncio.timeout(patience):
            await self._process.write(data)

    async def _feed(self, payload: Payload, patience: float) -> None:
        left = payload.size
        async for chunk in payload.chunks:
            left -= len(chunk)
            if left < 0:
                break
            await self._write(chunk, patience)
        if left:
            raise ValueError(f"The payload is not the {payload.size} bytes that were announced.")

    async def _read_until(self, text: str, patience: float, sink: Sink | None = None) -> bytes:
        marker = text.encode()
        parts = []
        while True:
            part, found, rest = self._buffer.partition(marker)
            if not found:
                # A marker can straddle two reads.
                part, rest = part[: -len(marker)], part[-len(marker) :]
            self._buffer = rest
            if sink and part:
                await sink(part)
            else:
                parts.append(part)
            if found:
                return b"".join(parts)
            async with asyncio.timeout(patience):
                data = await self._process.read()
            if not data:
                raise EOFError
            self._buffer += data
