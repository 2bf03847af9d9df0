"""A world of several processes, and how they find one another: on one machine, over loopback alone.

Tensors go through `paddle.distributed`: NCCL between GPUs, a plug-in's own library between its cards, or gloo. On one
machine, CPU processes also share memory.
"""

import contextlib
import os
import pickle
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Listener

import numpy as np

from multihead.core.errors import ConfigError, MultiheadError, warn
from multihead.core.machine import Launch, temporary_environ
from multihead.distributed.control import LOOPBACK, ControlChannel, bind_to_loopback
from multihead.distributed.launcher import exit_with_launcher
from multihead.distributed.shared_memory import Mailboxes, Shards, flat_view
from multihead.distributed.world import PEER_FAILED_STATUS, SINGLE_PROCESS, Item, RankError, World
from multihead.engine import devices, paddle

# How long a process may go on computing, or hang in NCCL, after another has vanished.
_GRACE_SECONDS = 10
_WAIT_SECONDS = 900
_SECRET_BYTES = 32


@cache
def get_world() -> World:
    """The world that this process was launched into. Paddle allows one, on the device in use at the first call."""
    launch = Launch.from_environ()
    return SINGLE_PROCESS if launch.size == 1 else _ProcessGroup(launch, init_process_group(launch))


@dataclass(frozen=True)
class _Failure:
    """Sent in place of whatever the others are about to gather."""

    error: Exception


class _ProcessGroup(World):
    def __init__(self, launch: Launch, channel: ControlChannel) -> None:
        self.rank, self.size = launch.rank, launch.size
        self._channel = channel
        self._depth = 0
        self._shared_error: BaseException | None = None
        self._ended = False
        threading.Thread(target=self._watch, name="multihead-watch", daemon=True).start()
        on_one_cpu = launch.local_size == launch.size and not devices.on_card()
        self._mailboxes = Mailboxes.open(self) if on_one_cpu else None

    def all_gather(self, value: Item) -> list[Item]:
        values = self._exchange(value)
        if failure := next((found for found in values if isinstance(found, _Failure)), None):
            self._shared_error = failure.error
            raise failure.error
        return values

    def all_reduce(self, tensor: paddle.Tensor) -> None:
        paddle.distributed.all_reduce(tensor.detach())

    def start_all_reduce(self, tensor: paddle.Tensor) -> Callable[[], object]:
        return paddle.distributed.all_reduce(tensor.detach(), sync_op=False).wait

    def broadcast(self, tensor: paddle.Tensor, source: int = 0) -> None:
        paddle.distributed.broadcast(tensor.detach(), source)

    @property
    def shares_memory(self) -> bool:
        return self._mailboxes is not None

    def reduce_to_owners(self, owned: Sequence[tuple[int, paddle.Tensor]]) -> None:
        assert self._mailboxes is not None
        self._mailboxes.reduce_to_owners(self._shards(owned))

    def broadcast_from_owners(self, owned: Sequence[tuple[int, paddle.Tensor]]) -> None:
        assert self._mailboxes is not None
        self._mailboxes.broadcast_from_owners(self._shards(owned))

    def _shards(self, owned: Sequence[tuple[int, paddle.Tensor]]) -> Shards:
        return [[flat_view(tensor) for owner, tensor in owned if owner == rank] for rank in range(self.size)]

    @contextmanager
    def collective(self) -> Iterator[None]:
        self.all_gather(None)
        try:
            yield
        except BaseException as error:
            gone = self._channel.disconnected()
            self._end()
            if isinstance(error, RuntimeError) and (gone or "gloo" in str(error)):
                raise _lost(gone) from error
            raise

    @contextmanager
    def synchronized(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            self.all_gather(None)
        except Exception as error:
            if not self._ended and error is not self._shared_error:
                self._shared_error = error
                self._exchange(_Failure(self._sendable(error)))
            raise
        finally:
            self._depth -= 1

    def _exchange(self, value: object) -> list:
        if self._ended:
            raise RankError("The processes have lost one another. Start them again.")
        message = pickle.dumps(value)
        try:
            messages = self._channel.exchange(message)
        except BaseException:
            self._end()  # half of an exchange leaves the streams out of step
            raise
        if gone := [rank for rank, received in enumerate(messages) if received is None]:
            self._end()
            return [_Failure(_lost(gone))]
        return [value if rank == self.rank else pickle.loads(data or b"") for rank, data in enumerate(messages)]

    def _sendable(self, error: Exception) -> Exception:
        """A user's mistake as it is, and any other error as news from this rank."""
        if isinstance(error, MultiheadError):
            return next(kind for kind in type(error).__mro__ if kind.__module__ == MultiheadError.__module__)(
                str(error)
            )
        return RankError(f"Rank {self.rank} failed with {type(error).__name__}: {error}")

    def _end(self) -> None:
        self._ended = True
        self._channel.close()

    def _watch(self) -> None:
        seconds = 0
        while not self._ended:
            time.sleep(1)
            gone = self._channel.disconnected() if self._depth else []
            seconds = seconds + 1 if gone else 0
            if seconds > _GRACE_SECONDS:
                print(f"RankError: {_lost(gone)}", file=sys.stderr, flush=True)
                os._exit(PEER_FAILED_STATUS)


def _lost(ranks: list[int]) -> RankError:
    who = f"Rank {ranks[0]}" if ranks else "Another rank"
    return RankError(f"{who} has stopped or cannot be reached. Its own output may say why.")


def init_process_group(launch: Launch) -> ControlChannel:
    exit_with_launcher()
    address, port = _master()
    settings, one_machine = devices.collective_settings(), launch.local_size == launch.size
    if one_machine:
        address = LOOPBACK
        settings |= {name: os.environ.get(name, "lo") for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
    with temporary_environ(settings | {"PADDLE_MASTER": f"{address}:{port}"}):
        if launch.rank:
            _wait_for_rank_0(address, port)
        elif one_machine:
            _open_store_on_loopback(port)
        try:
            with _stderr_silenced():
                paddle.distributed.init_parallel_env()
            return _open_channel(launch, address)
        except (RuntimeError, OSError) as error:
            raise ConfigError(
                f"Rank {launch.rank} could not connect to the others: {str(error).strip()}\nOn several machines, set "
                "GLOO_SOCKET_IFNAME, or NCCL_SOCKET_IFNAME for GPUs, to the interface that joins them."
            ) from None


def _master() -> tuple[str, int]:
    given = os.environ.get("PADDLE_MASTER") or os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")[0]
    address, _, port = given.rpartition(":")
    if not port.isdecimal():
        raise ConfigError(
            "PADDLE_TRAINERS_NUM asks for several processes, but PADDLE_MASTER gives no HOST:PORT. "
            "Start them with --nproc or paddle.distributed.launch, or unset it."
        )
    return address, int(port)


def _open_store_on_loopback(port: int) -> None:
    """Paddle's store listens on every interface. Told of no other process, it opens without waiting for them."""
    with temporary_environ({"PADDLE_TRAINERS_NUM": "1"}), _stderr_silenced():
        paddle.base.core.create_or_get_global_tcp_store()
    if not bind_to_loopback(port):
        warn(f"Paddle's rendezvous on port {port} is open to the network, with no password. Keep it behind a firewall.")


def _wait_for_rank_0(address: str, port: int) -> None:
    """Paddle would try only every three seconds."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((address, port), timeout=5):
            return
        time.sleep(0.1)
    raise ConfigError(
        f"Rank 0 did not answer at {address}:{port}. Check that it runs, and that no firewall is between."
    )


def _open_channel(launch: Launch, address: str) -> ControlChannel:
    """Rank 0 tells the others, through Paddle, a port and the secret that opens it."""
    if launch.rank:
        invitation = paddle.zeros([1 + _SECRET_BYTES], "int32")
        paddle.distributed.broadcast(invitation, 0)
        port, *numbers = invitation.tolist()
        return ControlChannel.connect((address, port), bytes(numbers), launch.rank)
    secret = secrets.token_bytes(_SECRET_BYTES)
    with Listener((address, 0), backlog=launch.size, authkey=secret) as listener:
        paddle.distributed.broadcast(paddle.to_tensor(np.array([listener.address[1], *secret], np.int32)), 0)
        return ControlChannel.accept(listener, launch.size)


@contextlib.contextmanager
def _stderr_silenced() -> Iterator[None]:
    """Paddle's C++ logs each connection, past `sys.stderr`."""
    sys.stderr.flush()
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)
