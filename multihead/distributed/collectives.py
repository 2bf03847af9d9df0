"""A world of several processes. Tensors go through `paddle.distributed`: NCCL between GPUs, and else gloo."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from multihead.core.errors import MultiheadError
from multihead.core.machine import Launch
from multihead.distributed.control import ControlChannel
from multihead.distributed.rendezvous import init_process_group
from multihead.distributed.world import PEER_FAILED_STATUS, SINGLE_PROCESS, Item, RankError, World
from multihead.engine import paddle

# How long a process may go on computing, or hang in NCCL, after another has vanished.
_GRACE_SECONDS = 10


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

    def all_gather(self, value: Item) -> list[Item]:
        values = self._exchange(value)
        if failure := next((found for found in values if isinstance(found, _Failure)), None):
            self._shared_error = failure.error
            raise failure.error
        return values

    def all_reduce(self, tensor: paddle.Tensor) -> None:
        paddle.distributed.all_reduce(tensor.detach())

    def broadcast(self, tensor: paddle.Tensor, source: int = 0) -> None:
        paddle.distributed.broadcast(tensor.detach(), source)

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
