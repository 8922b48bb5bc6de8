"""Forwards a port of a running job to this machine's loopback."""

from __future__ import annotations

import asyncio
import errno
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from jobdash.cluster.cluster import Cluster
from jobdash.cluster.context import ClusterContext
from jobdash.errors import JobdashError, LoginError, NoAddressError
from jobdash.features.live.inside import named_node, nodes_of
from jobdash.features.live.sshd import CannotServeError, start_sshd
from jobdash.features.live.waiting import Say
from jobdash.features.logs.reader import Chunk, LogReader, Read, logs_of
from jobdash.features.logs.text import plain_lines
from jobdash.model.job import Job, Stream
from jobdash.model.live import NodeShare
from jobdash.model.text import one_line
from jobdash.transport.channel import Channel, over_socket, splice
from jobdash.transport.protocol import LinkEndedError

if TYPE_CHECKING:
    from jobdash.transport.ssh.tunnel import Tunnel

_T = TypeVar("_T")
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[\w.-]+|\[[\da-f:]+\]):(?P<port>\d{1,5})(?!\d)"
    r"(?P<path>[/?][\w./?=&%~+-]*)?",
    re.ASCII,
)
# The first pattern that matches a log's line names the server.
_SERVERS = {
    "TensorBoard": re.compile(r"TensorBoard \S+ at http"),
    "Jupyter": re.compile(r"(Server|Notebook|Lab)App\].*https?://|[?&]token=|/(lab|tree)\b"),
}
LOOPBACK = "127.0.0.1"
SERVER_START_SECONDS = 60
_LOG_BYTES = 2**18


class NotListeningError(JobdashError):
    """Nothing listens on the port that is to be forwarded."""


class _Route(NamedTuple):
    """The hosts to try, either through an sshd inside the job or from the login node."""

    is_tunnelled: bool
    hosts: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    """Where a server inside a job said that it listens."""

    port: int
    server: str | None = None
    scheme: str = "http"
    hosts: tuple[str, ...] = ()
    """The host names in the log's URLs. Used only to guess the job's node, never connected to."""
    path: str = "/"
    """The URL's path, with the token if there is one."""
    is_on_loopback: bool = False
    """Whether jobdash started the server itself, on the node's loopback alone."""


def find_addresses(texts: Iterable[str]) -> list[Address]:
    """Return the last server URL logged for each port. Jupyter's come first, then the newest."""
    found: dict[int, Address] = {}
    for line in (line[:2000] for text in texts for line in text.split("\n") if "://" in line):
        server = next((name for name, sign in _SERVERS.items() if sign.search(line)), None)
        url = _URL.search(line)
        if not (server and url and 0 < (port := int(url["port"])) < 2**16):
            continue
        if re.search(r"\b[2-5]\d\d (GET|POST|PUT|PATCH|DELETE)\b|referer=", line):
            continue  # A request's line has the address that the browser used.
        earlier = found.pop(port, Address(port=port))
        path = "/" + (url["path"] or "").removeprefix("/")
        # Jupyter hides a token that the user chose.
        path = re.sub(r"\?token=\.\.\.$", "", path)
        found[port] = Address(
            port=port,
            server=server,
            scheme=url["scheme"],
            hosts=(*earlier.hosts[-3:], url["host"]),
            path=earlier.path if "token=" in earlier.path and "token=" not in path else path,
        )
    return sorted(found.values(), key=lambda address: address.server == "Jupyter")[::-1]


class Forward:
    """A local port that leads to a port on one of a job's nodes."""

    def __init__(
        self, context: ClusterContext, job: Job, node: NodeShare, address: Address
    ) -> None:
        self.job, self.node, self.address = job, node, address
        self.local_port = 0
        self.stop_requested = False
        """Set this to ask the task that opened the port to close it."""
        self._context = context
        self._tunnel: Tunnel | None = None
        self._host, self._is_tunnelled = node.name, False
        self._starting = asyncio.Lock()
        self._serving: set[asyncio.Task[None]] = set()

    @property
    def title(self) -> str:
        what = self.address.server or f"Port {self.address.port}"
        return f"{what} of {self.job.shown_ref} on {self.node.name}"

    @property
    def url(self) -> str:
        return f"{self.address.scheme}://{LOOPBACK}:{self.local_port}{self.address.path}"

    async def choose_route(self) -> None:
        """Find a way to the port, from the login node or through an sshd in the job."""
        refusal = None
        for is_tunnelled, hosts in self._routes():
            try:
                for host in hosts:
                    self._host, self._is_tunnelled = host, is_tunnelled
                    if channel := await self._connect():
                        channel.close()
                        return
            except JobdashError as error:
                refusal = error
            if self._tunnel:  # The job's own ports have been tried, so nothing listens.
                break
        raise refusal or NotListeningError(
            f"Nothing listens on port {self.address.port} of {self.node.name}. Wait until the "
            f"server has started, or look in `jobdash logs {self.job.shown_ref}` for its port and "
            "node."
        )

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(over_socket(reader, writer)))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def close(self) -> None:
        for task in self._serving:
            task.cancel()
        if self._tunnel:
            await self._tunnel.close()

    def _routes(self) -> list[_Route]:
        """Return the routes to try. A direct one starts nothing in the job."""
        access, name = self._context.scheduler.access, self.node.name
        hosts = [LOOPBACK] if self.address.is_on_loopback else [LOOPBACK, "::1", name]
        if access.runs_on_login_node:
            return [_Route(False, hosts)]
        inside, direct = _Route(True, hosts), _Route(False, [name])
        if self.address.is_on_loopback:  # On the node's address, the port may be another user's.
            return [inside]
        is_inside_first = self._tunnel or not access.shares_network
        return [inside, direct] if is_inside_first else [direct, inside]

    async def _connect(self) -> Channel | None:
        host, port = self._host, self.address.port
        if not self._is_tunnelled:
            return await self._context.shell.dial(host, port)
        async with self._starting:
            if not self._tunnel or self._tunnel.has_ended:
                self._tunnel = await self._open_tunnel()
        return await self._tunnel.dial(host, port)

    async def _open_tunnel(self) -> Tunnel:
        # asyncssh is slow to load, and a direct route over a kept login does without it.
        from jobdash.transport.ssh.tunnel import Tunnel, new_key_pair

        context, job, node = self._context, self.job, self.node
        context.require_writable("reach a port on a node's loopback")
        remedy = "" if self.address.is_on_loopback else " A server on 0.0.0.0 needs none."
        if remedy and (harm := await context.scheduler.access.harm_of_staying(job)):
            raise JobdashError(harm + remedy)
        (host_private, host_public), (private, public) = new_key_pair(), new_key_pair()
        try:
            sshd = await start_sshd(
                context, job, node, "forward", host_key=host_private, client_key=public
            )
            return await Tunnel.open(sshd.channel, sshd.user, private, host_public)
        except CannotServeError as error:
            raise JobdashError(f"{error}{remedy}") from None
        except LinkEndedError as error:
            raise JobdashError(
                f"Cannot log in to the sshd in {job.shown_ref}: {one_line(str(error))}.{remedy}"
            ) from None

    async def _serve(self, client: Channel) -> None:
        # On an error, the client just sees its connection close.
        with closing(client), suppress(JobdashError):
            if server := await self._connect():
                with closing(server):
                    await splice(client, server)


@asynccontextmanager
async def forward_port(
    cluster: Cluster,
    job: Job,
    target: int | Address | None = None,
    *,
    local_port: int | None = None,
    node: str | None = None,
    say: Say | None = None,
) -> AsyncIterator[Forward]:
    """Forward a job's port for the duration of the block.

    The port defaults to the one that the job's log names. The local port defaults to the same
    number, if that is free. Given `say`, it waits for the server of a job that has just started.
    """
    context = cluster.context
    if isinstance(target, Address):
        patience, address = _Patience(cluster, cluster.now(), say), target
    else:
        patience = _Patience(cluster, job.started or 0, say)
        address = await patience.retry(partial(_address_in_logs, logs_of(cluster), job, target))
    nodes = {share.name: share for share in await nodes_of(context, job, node)}
    hinted = (named_node(list(nodes), host) for host in address.hosts)
    name, *_ = *filter(None, hinted), *nodes
    forward = Forward(context, job, nodes[name], address)
    server = await _listen(forward, local_port)
    try:
        await patience.retry(forward.choose_route)
        await server.start_serving()
        forward.local_port = server.sockets[0].getsockname()[1]
        yield forward
    finally:
        server.close()
        await forward.close()


class _Patience:
    """Tries again while a server may still be starting. With no `say`, it tries only once."""

    def __init__(self, cluster: Cluster, started: float, say: Say | None) -> None:
        self._cluster, self._say = cluster, say
        self._deadline = started + SERVER_START_SECONDS if say else 0

    async def retry(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        while True:
            try:
                return await attempt()
            except (NoAddressError, NotListeningError):
                if self._cluster.now() > self._deadline:
                    raise
            if self._say:
                self._say("Waiting for the server to start.")
                self._say = None
            await asyncio.sleep(1)


async def until_stopped(
    cluster: Cluster, job: Job, say: Say, ask_to_log_in: Callable[[], Awaitable[None]]
) -> None:
    """Poll until the job has stopped running, and say when the connection goes and comes back.

    A login that needs an answer is never repeated unasked: `ask_to_log_in` returns to allow it.
    """

    async def log_in_when_asked() -> None:
        await ask_to_log_in()
        cluster.poller.force()

    is_lost, asking = False, None
    try:
        async for _ in cluster.follow([job]):
            if not cluster.still_runs(job):
                return
            error = cluster.poller.error
            if error and not is_lost:
                say(f"{cluster.name} does not answer. The port stays open, and works once it does.")
            elif is_lost and not error:
                say(f"{cluster.name} is back.")
            is_lost = bool(error)
            if isinstance(error, LoginError) and (not asking or asking.done()):
                asking = asyncio.create_task(log_in_when_asked())
            elif asking and not error:
                asking.cancel()
    finally:
        if asking:
            asking.cancel()


async def _listen(forward: Forward, wanted: int | None) -> asyncio.Server:
    """Bind the local port `wanted`. If None, try the remote port's number, then any free port."""
    # It must not listen yet: where the job runs on this machine, the search for a route would find
    # this very server.
    try:
        port = wanted or forward.address.port
        return await asyncio.start_server(forward.accept, LOOPBACK, port, start_serving=False)
    except OSError as error:
        if wanted is None:
            return await asyncio.start_server(forward.accept, LOOPBACK, 0, start_serving=False)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise JobdashError(
            f"Cannot listen on port {wanted} of this machine: {cause}. "
            "Choose another --local-port, or leave it out for a free one."
        ) from None


async def _address_in_logs(logs: LogReader, job: Job, port: int | None) -> Address:
    """Find the server's address in the start and the end of the job's two logs."""
    streams = (Stream.STDOUT, Stream.STDERR)
    sources = [source for stream in streams for source in await logs.sources([job], stream)]
    reads = [Read(source, start, _LOG_BYTES) for source in sources for start in (0, -_LOG_BYTES)]
    parts = [chunk.data for chunk in await logs.read(reads) if isinstance(chunk, Chunk)]
    parts += [await logs.peek(source.peek, fresh=True) or b"" for source in sources if source.peek]
    found = find_addresses("\n".join(plain_lines(part, starts_midway=False)) for part in parts)
    if port:
        return next((each for each in found if each.port == port), Address(port=port))
    if not found:
        raise NoAddressError(
            f"The log of {job.shown_ref} has no address of Jupyter or TensorBoard. "
            f"Wait until it has started, or name the port: `jobdash forward {job.shown_ref} PORT`."
        )
    return found[0]
