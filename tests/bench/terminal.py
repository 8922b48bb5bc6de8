"""A program in a pseudo-terminal. Its output is timestamped on arrival and emulated later."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

import psutil

from tests.bench.screen import COLUMNS, LINES, Screen

DOWN, UP, ENTER, ESCAPE, BACKSPACE = "\x1b[B", "\x1b[A", "\r", "\x1b", "\x7f"
PATIENCE = 120

_GATE = ("sh", "-c", 'echo at the gate; read _; exec "$@"', "-")


class Terminal:
    """`launcher` is what enters the testbed; the clock starts after it, at `started`."""

    def __init__(self, command, environment, launcher=()):
        self._master, slave = pty.openpty()
        self.resize(COLUMNS, LINES)
        variables = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        settings = [f"{name}={value}" for name, value in (variables | environment).items()]
        self._child = subprocess.Popen(
            ["setsid", "--ctty", *launcher, "env", "-i", "-C", "/", *settings, *_GATE, *command],
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self._chunks = []
        self._emulated = 0
        self._arrived = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.screen = Screen()
        self.wait_for(lambda screen: "at the gate" in screen.text)
        outer = psutil.Process(self._child.pid)
        self.process = [outer, *outer.children(recursive=True)][-1]
        self.started = self.press("\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child.poll() is None:
            self.press("\x03")
            self.press("q")
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        with suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                process.kill()
        self._child.wait()
        self._reader.join(5)
        os.close(self._master)

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._master, 2**16):
                self._chunks.append((time.perf_counter(), data))
                self._arrived.set()

    def press(self, key):
        """Return when it was sent."""
        self._arrived.clear()
        sent = time.perf_counter()
        os.write(self._master, key.encode())
        return sent

    def resize(self, columns, lines):
        """`screen` keeps its size."""
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def take_output(self):
        """Return what has arrived since the last call, and neither keep nor emulate it."""
        count = len(self._chunks)
        output = b"".join(data for _, data in self._chunks[self._emulated : count])
        del self._chunks[:count]
        self._emulated = 0
        return output

    def wait_for_output(self):
        assert self._arrived.wait(PATIENCE), "no answer to a key"

    def frames(self):
        """Bring `screen` up to date step by step, yielding when each step's bytes arrived."""
        for arrived, data in self._chunks[self._emulated :]:
            self._emulated += 1
            self.screen.feed(data)
            yield arrived

    def catch_up(self):
        for _ in self.frames():
            pass

    def wait_for(self, condition):
        """Return when the screen first met the condition."""
        deadline = time.monotonic() + PATIENCE
        while not condition(self.screen):
            alive = self._reader.is_alive() or self._emulated < len(self._chunks)
            assert alive and time.monotonic() < deadline, f"never appeared:\n{self.screen.text}"
            time.sleep(0.15)
            for arrived in self.frames():
                if condition(self.screen):
                    return arrived
        return self._chunks[self._emulated - 1][0]

    def wait_for_exit(self):
        """Return when it had ended."""
        status = self._child.wait()
        ended = time.perf_counter()
        self.catch_up()
        assert status == 0, self.screen.text
        return ended

    def time_key(self, key, condition):
        """Seconds from the key to the screen that meets the condition."""
        self.catch_up()
        assert not condition(self.screen), f"there before the key:\n{self.screen.text}"
        sent = self.press(key)
        return self.wait_for(condition) - sent
