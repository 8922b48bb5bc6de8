"""Framing and quoting, against the real dash and the real bash as `sh`."""

import asyncio
import shutil
import subprocess
from shlex import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobdash.errors import OutcomeUnknownError, UnreachableError
from jobdash.transport import environment
from jobdash.transport.channel import Incoming
from jobdash.transport.child import Children
from jobdash.transport.host import Host
from jobdash.transport.hosts import LocalTransport
from jobdash.transport.lane import Lane, Payload, Pulse
from jobdash.transport.protocol import LinkEndedError
from tests.support import eventually

pytestmark = pytest.mark.posix

SHELLS = {"dash": ["dash"], "bash": ["bash", "--posix"]}
TRICKY = st.sampled_from([*"\n\r'\"\\$`!{}()#;&|% \x01\x7f", "$(x)", "\n}\n", " M\n", " E 0\n"])
TEXT = st.lists(TRICKY | st.characters(codec="utf-8", exclude_characters="\0")).map("".join)


class Chopped:
    """A channel whose output arrives in pieces of the given sizes."""

    def __init__(self, channel):
        self.sizes, self.sent, self._left = [2**20], [], b""
        self.output, self._channel = Incoming(self), channel

    async def read(self, _):
        self._left = self._left or await self._channel.output.read()
        self.sizes.append(size := self.sizes.pop(0))
        piece, self._left = self._left[:size], self._left[size:]
        return piece

    async def write(self, data):
        self.sent.append(data)
        return await self._channel.write(data)


@pytest.fixture(scope="module", params=SHELLS)
def command(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    return SHELLS[request.param]


@pytest.fixture(scope="module")
def open_lane(command):
    children = Children()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        process = Chopped(runner.run(children.start(command)).channel)
        lane = Lane(process, LocalTransport(), Pulse())
        runner.run(lane.start())
        yield runner.run, lane, process
        runner.run(children.close())


@pytest.fixture
async def host(command):
    class Transport(LocalTransport):
        async def spawn(self, greet):
            return (await self._children.start(command)).channel

    made = Host("here", Transport(), login_shell=False)
    yield made
    await made.close()


async def chunks(*pieces):
    for piece in pieces:
        yield piece


@settings(max_examples=30)
@given(st.binary() | TEXT.map(str.encode), st.lists(st.integers(1, 40), min_size=1), st.booleans())
def test_any_bytes_pass_both_ways_however_they_are_split(open_lane, data, sizes, streamed):
    run, lane, process = open_lane
    process.sizes, pieces = list(sizes), []

    async def sink(piece):
        pieces.append(piece)

    stdin = Payload(len(data), chunks(data))
    done = run(lane.run("cat", timeout=60, stdin=stdin, sink=sink if streamed else None))
    assert done.ok and done.stdout + b"".join(pieces) == data


@settings(max_examples=30)
@given(TEXT, st.integers(0, 255), st.booleans())
def test_any_quoted_text_stays_text(open_lane, text, status, finish):
    run, lane, _ = open_lane
    lane.unsent = environment.exports({"VALUE": text})
    script = f'printf %s {quote(text)}; printf %s. "$VALUE" >&2; exit {status}'
    done = run(lane.run(script, timeout=60, finish=finish))
    assert (done.text, done.stderr, done.status) == (text, f"{text}.", status)
    assert not lane.timed_out


@settings(max_examples=30)
@given(st.lists(st.sampled_from([*"'\"`(){}\\\n", "if ", "cat", "exit", "cd /", "exec ", ";"])))
def test_a_broken_script_cannot_harm_the_lane(open_lane, words):
    run, lane, _ = open_lane
    run(lane.run("".join(words), timeout=60))
    assert run(lane.run("echo well", timeout=60)).text == "well\n"


def test_a_request_cut_short_runs_nothing(open_lane, command, tmp_path):
    run, lane, process = open_lane
    run(lane.run(f"touch {tmp_path}/'a' {tmp_path}/'b'", timeout=60, finish=True))
    for made in ("a", "b"):
        (tmp_path / made).unlink()
    prelude, request = process.sent[0], process.sent[-1]
    ends = [end for end, byte in enumerate(request[:-2], 1) if byte in b"'\"\n"]
    for end in ends:
        done = subprocess.run(command, input=prelude + request[:end], capture_output=True)
        assert b" B\n" not in done.stdout
    assert len(ends) > 10 and not (tmp_path / "a").exists()


@given(st.dictionaries(st.from_regex(r"[A-Z]_[A-Z]+", fullmatch=True), TEXT), st.binary())
def test_a_captured_environment_is_read_back(variables, noise):
    listed = "".join(f"{name}={value}\0" for name, value in variables.items())
    output = (
        noise + f"jobdash-environment\njobdash-environment 0\n{listed}f%%=() {{\0PWD=/\0".encode()
    )
    assert environment.parse_capture(output).variables == variables


async def test_an_unread_payload_is_not_run(host, tmp_path):
    payload = f"touch {tmp_path}/ran\n".encode() * 10_000
    done = await host.run("exit 4", timeout=60, stdin=Payload(len(payload), chunks(payload)))
    assert done.status == 4 and (await host.run(":", timeout=60)).ok
    with pytest.raises(ValueError, match="announced"):
        await host.run("cat", timeout=60, stdin=Payload(5, chunks(b"four")))
    assert not (tmp_path / "ran").exists()


async def test_a_long_script(host):
    done = await host.run(f"printf %s {'x' * 1_000_000} | wc -c", timeout=60)
    assert int(done.text) == 1_000_000


async def test_a_hanging_command_is_stopped(host):
    with pytest.raises(UnreachableError, match="no answer in 1 s"):
        await host.run("(trap '' TERM; sleep 600); :", timeout=1)
    with pytest.raises(OutcomeUnknownError, match="no answer in 1 s, so the outcome is unknown"):
        await host.run("sleep 600", timeout=1, changes=True)
    assert (await host.run("timeout 0.01 sleep 9", timeout=60)).status == 124


async def test_a_failing_sink_is_not_taken_for_a_lost_link(host):
    async def closed_pipe(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await host.run("yes", timeout=60, sink=closed_pipe)
    assert (await host.run(":", timeout=60)).ok


async def test_a_change_is_finished_after_closing(host, tmp_path):
    script = f"cd {tmp_path}; touch began; until [ -e go ]; do sleep 0.1; done; touch done"
    change = asyncio.create_task(host.run(script, timeout=60, changes=True))
    await eventually((tmp_path / "began").exists)
    await host.close()
    await asyncio.wait([change])
    (tmp_path / "go").touch()
    await eventually((tmp_path / "done").exists)


async def test_a_shell_that_ends_at_once_is_quoted():
    children = Children()
    child = await children.start(["echo", "Hello.\nPassword expired."])
    lane = Lane(child.channel, LocalTransport(), Pulse())
    with pytest.raises(LinkEndedError, match=r"^Password expired\.$"):
        await lane.start()
    await children.close()
