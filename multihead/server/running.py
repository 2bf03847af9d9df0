"""Opens the port, and serves until a signal comes."""

import asyncio
import errno
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import uvicorn

from multihead.core.errors import ConfigError, listing
from multihead.core.printable import printable_line
from multihead.inference.model import InferenceModel
from multihead.server import Limits
from multihead.server.batching import Batcher
from multihead.server.log import sparing_log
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


def serve(model: InferenceModel, listener: socket.socket, limits: Limits) -> None:
    """Returns after SIGTERM or Ctrl-C, once the accepted requests are answered."""
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    with sparing_log(), ThreadPoolExecutor(1, "model") as worker:
        batcher = Batcher(model, worker, limits)
        app = build_app(model, batcher, limits)
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        _Server(config, batcher, f"Serving {listing(model.tasks)} at {address}").run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, batcher: Batcher, greeting: str) -> None:
        super().__init__(config)
        self._batcher, self._greeting, self._hurry = batcher, greeting, False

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
