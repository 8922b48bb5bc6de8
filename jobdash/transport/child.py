"""Child processes on this machine, and channels to them by pipes or by a terminal."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO

from jobdash.transport.channel import Channel, Incoming

_BUFFER_BYTES = 2**20
_PIPE_BYTES = 2**18
_EXIT_SECONDS = 0.5
# The leader of a session gets a controlling terminal by opening it.
_ON_TERMINAL = 'exec "$@" <>"$0" >&0 2>&0'


def end_group(leader: asyncio.subprocess.Process, how: signal.Signals) -> None:
    """Send a signal to a process's whole group, unless the process has already ended."""
    if leader.returncode is None:
        with suppress(OSError):
            os.killpg(leader.pid, how)


class Child:
    """A child process whose pipes can be closed at once, whatever is still in them."""

    def __init__(self, pipes: asyncio.SubprocessTransport, process: asyncio.subprocess.Process):
        assert process.stdin and process.stdout
        self.process = process
        self._pipes, self._stdin, stdout = pipes, process.stdin.transport, process.stdout
        self.channel = Channel(
            Incoming(stdout),
            Incoming(process.stderr),
            process.stdin,
            self.close,
            has_ended=lambda: process.returncode is not None or stdout.at_eof(),
        )

    def close(self) -> None:
        if not self._stdin.is_closing():
            self._stdin.abort()
        if stdout := self._pipes.get_pipe_transport(1):
            stdout.close()

    def kill(self) -> None:
        self.close()
        # asyncio's own `kill` can reap the child behind its watcher's back, which prints a warning.
        if self.process.returncode is None:
            with suppress(OSError):
                os.kill(self.process.pid, signal.SIGKILL)


class Children:
    """Child processes, each run with `setsid` so that it gets no Ctrl-C and cannot use our tty."""

    def __init__(self) -> None:
        self._children: list[Child] = []

    async def start(
        self,
        command: Sequence[str],
        *,
        stderr: IO[bytes] | int = DEVNULL,
        env: Mapping[str, str] | None = None,
    ) -> Child:
        loop = asyncio.get_running_loop()
        pipes, protocol = await loop.subprocess_exec(
            lambda: SubprocessStreamProtocol(_BUFFER_BYTES, loop),
            *command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=stderr,
            env=env,
            start_new_session=True,
        )
        child = Child(pipes, asyncio.subprocess.Process(pipes, protocol, loop))
        self._children = [each for each in self._children if each.process.returncode is None]
        self._children.append(child)
        return child

    async def open(self, command: Sequence[str], size: os.terminal_size | None = None) -> Channel:
        """Start a command on pipes, or on a terminal of its own if a size is given."""
        if size:
            return await _on_terminal(self, command, size)
        return (await self.start(command, stderr=PIPE)).channel

    async def close(self) -> None:
        """Close every child's pipes, and kill those that have not ended after a moment."""
        children, self._children = self._children, []
        if not children:
            return
        for child in children:
            child.close()
        exits = [asyncio.create_task(child.process.wait()) for child in children]
        try:
            await asyncio.wait(exits, timeout=_EXIT_SECONDS)
        finally:
            for child in children:
                child.kill()
        await asyncio.wait(exits)


async def _on_terminal(
    children: Children, command: Sequence[str], size: os.terminal_size
) -> Channel:
    assert sys.platform != "win32"
    import termios  # Windows has none.

    ours, theirs = os.openpty()
    source, sink = os.fdopen(ours, "rb", 0), os.fdopen(os.dup(ours), "wb", 0)

    def resize(size: os.terminal_size) -> None:
        if not sink.closed:
            termios.tcsetwinsize(sink, (size.lines, size.columns))

    resize(size)
    try:
        # As its stderr, the terminal stays open until the child has opened it for itself.
        words = ["/bin/sh", "-c", _ON_TERMINAL, os.ttyname(theirs), *command]
        await children.start(words, stderr=theirs)
    finally:
        os.close(theirs)
    return replace(await over_files(source, sink), resize=resize)


async def over_files(source: IO[bytes], sink: IO[bytes]) -> Channel:
    """Return a channel that reads from one pipe or terminal and writes to another. It owns both."""
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(_BUFFER_BYTES)
    if sys.platform == "linux":
        import fcntl  # Windows has none.

        # Fewer and larger reads save a tenth of the CPU time of a long download.
        with suppress(OSError):
            fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with ExitStack() as unless_made:
        unless_made.callback(sink.close)
        reading, _ = await loop.connect_read_pipe(lambda: _HangUp(reader), source)
        unless_made.callback(reading.close)
        writing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sink)
        unless_made.pop_all()
    writer = asyncio.StreamWriter(writing, flow, None, loop)

    def close() -> None:
        reading.close()
        if not writing.is_closing():
            writing.abort()

    return Channel(Incoming(reader), Incoming(None), writer, close, has_ended=reader.at_eof)


class _HangUp(asyncio.StreamReaderProtocol):
    """Treats the error that a closed pty raises as EOF, so that buffered output is not lost."""

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)
