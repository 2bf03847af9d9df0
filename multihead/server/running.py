"""Opens the port, and serves until a signal comes."""

import asyncio
import errno
import os
import signal
import socket
import sys
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

import uvicorn

from multihead.core.errors import ConfigError, listing
from multihead.core.printable import printable_line
from multihead.inference.model import InferenceModel
from multihead.server import Limits
from multihead.server.batching import Batcher
from multihead.server.log import sparing_log
from multihead.server.metrics import Metrics
from multihead.server.routes import build_app

STRAGGLER_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. A name that has addresses of both families gets its IPv4 one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"The host {host!r} is unknown: {error}. Give --host an address of this machine.") from None
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    # asyncio turns Nagle's algorithm off only if the socket names its protocol. Left on, it adds 40 ms to an answer.
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":  # on Windows, this would allow a second server on the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} on {host} is in use. Stop what is using it, or give another --port (0 picks a free one)."
            ) from None
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port.") from None
    return listener


def serve(model: InferenceModel, listener: socket.socket, limits: Limits, *, version: str, api_key: str | None) -> None:
    """Returns after SIGTERM or Ctrl-C, once the accepted requests are answered."""
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    with sparing_log(), ThreadPoolExecutor(1, "model") as worker:
        metrics = Metrics(version)
        batcher = Batcher(model, worker, limits, metrics)
        app = build_app(model, batcher, metrics, limits, version=version, api_key=api_key)
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        _Server(config, batcher, _Stalls(limits, metrics), f"Serving {listing(model.tasks)} at {address}").run(
            [listener]
        )


class _Stalls:
    """Times how long the server has waited for each client. Uvicorn limits only the pause between two requests."""

    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self._limits, self._metrics = limits, metrics
        # By connection, the longest stalled first: its latest request, and since when it has waited at that one.
        self._waiting: dict[Any, tuple[object, float]] = {}

    def close_overdue(self, connections: Collection[Any]) -> None:
        """The clock does not start again with each byte, so a client cannot stay by sending them one at a time."""
        now, stalled = time.monotonic(), {one: one.cycle for one in connections if not _awaits_answer(one.cycle)}
        kept = {one: at for one, at in self._waiting.items() if one in stalled and stalled[one] is at[0]}
        self._waiting = kept | {one: (cycle, now) for one, cycle in stalled.items() if one not in kept}
        for place, (connection, (_, since)) in enumerate(list(self._waiting.items())):
            if place < len(stalled) - self._limits.max_stalled or now - since > self._limits.max_stall_seconds:
                del self._waiting[connection]
                connection.transport.abort()
                self._metrics.stalled.inc()


def _awaits_answer(cycle: Any) -> bool:
    """Whether uvicorn has the whole of a request, and has sent nothing of its answer."""
    return cycle is not None and not cycle.more_body and not cycle.response_started


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, batcher: Batcher, stalls: _Stalls, greeting: str) -> None:
        super().__init__(config)
        self._batcher, self._stalls, self._greeting, self._hurry = batcher, stalls, greeting, False

    async def on_tick(self, counter: int) -> bool:
        self._stalls.close_overdue(self.server_state.connections)
        return await super().on_tick(counter)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(printable_line(self._greeting), file=sys.stderr, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again at the end, and so make a clean stop look like a death."""
        self._hurry = self._hurry or (self.should_exit and sig == signal.SIGINT)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if count := len(self._batcher):
            print(f"Stopping once the queue of {count:,} is answered. Ctrl-C drops it.", file=sys.stderr, flush=True)
        watch = asyncio.create_task(self._drop_stragglers())
        await super().shutdown(sockets)
        watch.cancel()

    async def _drop_stragglers(self) -> None:
        """A client that stalls in its upload, or never reads its answer, must not keep the server up."""
        busy_at = time.monotonic()
        while not self._hurry and time.monotonic() - busy_at < STRAGGLER_SECONDS:
            await asyncio.sleep(0.05)
            if len(self._batcher):
                busy_at = time.monotonic()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
