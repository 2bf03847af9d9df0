"""Sockets from each process to rank 0, for small messages.

Paddle's gloo gives up on a peer after 30 seconds, which a checkpoint or a dev set may well take, and NCCL waits for
a dead one. These wait for as long as the peer lives, and no longer.
"""

import contextlib
import os
import select
import socket
import sys
from collections.abc import Iterator
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

LOOPBACK = "127.0.0.1"
# A larger message waits to be asked for: one that stays unread looks to TCP like a machine that has vanished.
_SMALL = 1 << 14


class ControlChannel:
    """Rank 0's `peers` are all the others, by rank. Any other process has only rank 0."""

    def __init__(self, peers: dict[int, Connection]) -> None:
        self.peers = peers
        for peer in peers.values():
            _tune(peer)

    @classmethod
    def accept(cls, listener: Listener, size: int) -> "ControlChannel":
        peers: dict[int, Connection] = {}
        while len(peers) < size - 1:
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                peer = listener.accept()
                peers[int(peer.recv_bytes())] = peer
        return cls(dict(sorted(peers.items())))

    @classmethod
    def connect(cls, address: tuple[str, int], secret: bytes, rank: int) -> "ControlChannel":
        main = Client(address, authkey=secret)
        main.send_bytes(str(rank).encode())
        return cls({0: main})

    def exchange(self, message: bytes) -> list[bytes | None]:
        """Everyone's message by rank, with None for a process that is gone. No message may be empty."""
        if main := self.peers.get(0):
            try:
                if len(message) > _SMALL:
                    main.send_bytes(b"")
                    main.recv_bytes()
                main.send_bytes(message)
                return list(main.recv())
            except (OSError, EOFError):
                return [None]
        messages = [message, *map(_receive, self.peers.values())]
        for peer in self.peers.values():
            with contextlib.suppress(OSError):
                peer.send(messages)
        return messages

    def disconnected(self) -> list[int]:
        """The peers that have hung up. It reads nothing, so any thread may ask."""
        found = []
        for rank, peer in self.peers.items():
            poll = select.poll()
            with contextlib.suppress(OSError):
                poll.register(peer, getattr(select, "POLLRDHUP", select.POLLHUP))
            found += [rank] * len(poll.poll(0))
        return found

    def close(self) -> None:
        for peer in self.peers.values():
            peer.close()


def bind_to_loopback(port: int) -> bool:
    """Has this process's listener on a port answer on the loopback interface only. It needs Linux 5.7, or root."""
    if sys.platform != "linux":
        return False
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with contextlib.suppress(OSError), _borrowed(int(name)) as found:
            listens = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and found.family in (socket.AF_INET, socket.AF_INET6) and found.getsockname()[1] == port:
                found.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                return True
    return False


def _receive(peer: Connection) -> bytes | None:
    try:
        if message := peer.recv_bytes():
            return message
        peer.send_bytes(b"")
        return peer.recv_bytes()
    except (OSError, EOFError):
        return None


def _tune(peer: Connection) -> None:
    """Sends at once, and takes a machine that has been silent for 12 seconds as gone."""
    with _borrowed(peer.fileno()) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux" and sock.getpeername()[0] != LOOPBACK:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 3)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 12_000)


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    found = socket.socket(fileno=descriptor)
    try:
        yield found
    finally:
        found.detach()
