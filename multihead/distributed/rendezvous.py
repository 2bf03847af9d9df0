"""How the processes of a launch find one another. On one machine, they do so over loopback alone."""

import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Listener

import numpy as np

from multihead.core.errors import ConfigError, warn
from multihead.core.machine import Launch, temporary_environ
from multihead.distributed.control import LOOPBACK, ControlChannel, bind_to_loopback
from multihead.distributed.launcher import exit_with_launcher
from multihead.engine import devices, paddle

_WAIT_SECONDS = 900
_SECRET_BYTES = 32


def init_process_group(launch: Launch) -> ControlChannel:
    exit_with_launcher()
    address, port = _master()
    gpu, one_machine = devices.gpu_in_use(), launch.local_size == launch.size
    settings = {"PADDLE_DISTRI_BACKEND": "gloo" if gpu is None else "nccl", "FLAGS_selected_gpus": str(gpu or 0)}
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
