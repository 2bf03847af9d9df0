"""Moves tensors between the CPU processes of one machine through memory that they share, in place of sockets."""

import ctypes
import mmap
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

import numpy as np

from multihead.distributed.world import World
from multihead.engine import paddle

# By rank, the flat float32 arrays that it owns. Every process passes arrays of the same sizes, in the same order.
Shards = Sequence[Sequence[np.ndarray]]

# What all the processes hand over at a time. It is small enough to stay in the cache that their cores share.
_FLOATS_IN_A_ROUND = 1 << 21


def flat_view(tensor: paddle.Tensor) -> np.ndarray:
    """The memory of a contiguous float32 tensor on the CPU, which the caller must keep alive."""
    assert tensor.dtype == paddle.float32 and tensor.is_contiguous()
    return np.frombuffer((ctypes.c_float * tensor._numel()).from_address(tensor.data_ptr()), np.float32)


class Mailboxes:
    """A box from each rank to each, twice over: one set is filled while a slower rank may still read the other."""

    def __init__(self, world: World, memory: mmap.mmap) -> None:
        self._world, self._rounds = world, 0
        self._boxes = np.frombuffer(memory, np.float32).reshape(2, world.size, world.size, -1)
        self._others = [rank for rank in range(world.size) if rank != world.rank]

    @classmethod
    def open(cls, world: World) -> "Mailboxes | None":
        """Every process must call this. If one cannot reach rank 0's memory, as from a container, all get None."""
        size = 4 * 2 * world.size**2 * -(-_FLOATS_IN_A_ROUND // (world.size * (world.size - 1)))
        name, descriptor, memory = f"multihead-{secrets.token_hex(16)}", None, None
        if world.is_main and hasattr(os, "memfd_create"):
            with suppress(OSError):
                descriptor = os.memfd_create(name)  # it has no file, so a killed run leaves nothing behind
                os.ftruncate(descriptor, size)
        name, link = world.all_gather((name, Path(f"/proc/{os.getpid()}/fd/{descriptor}")))[0]
        with suppress(OSError, ValueError):
            if name in str(link.readlink()):
                with link.open("r+b") as file:
                    memory = mmap.mmap(file.fileno(), size)
        is_shared = all(world.all_gather(memory is not None))
        if descriptor is not None:
            os.close(descriptor)
        return cls(world, memory) if memory and is_shared else None

    def reduce_to_owners(self, shards: Shards) -> None:
        """Replaces each array by the sum over all processes, in its owner alone."""
        me = self._world.rank
        for boxes, pieces in self._in_rounds(shards):
            for rank in self._others:
                for piece, place in pieces[rank]:
                    boxes[me, rank, place] = piece
            self._world.all_gather(None)
            for piece, place in pieces[me]:
                for rank in self._others:
                    piece += boxes[rank, me, place]

    def broadcast_from_owners(self, shards: Shards) -> None:
        """Replaces each array by its owner's."""
        me = self._world.rank
        for boxes, pieces in self._in_rounds(shards):
            for piece, place in pieces[me]:
                boxes[me, me, place] = piece
            self._world.all_gather(None)
            for rank in self._others:
                for piece, place in pieces[rank]:
                    piece[:] = boxes[rank, rank, place]

    def _in_rounds(self, shards: Shards) -> Iterator[tuple[np.ndarray, Sequence[list[tuple[np.ndarray, slice]]]]]:
        """For each round, its boxes [from, to, floats], and by owner the pieces that go, with their places in a box."""
        for pieces in zip_longest(*(_boxfuls(arrays, self._boxes.shape[-1]) for arrays in shards), fillvalue=[]):
            self._rounds += 1
            yield self._boxes[self._rounds % 2], pieces


def _boxfuls(arrays: Sequence[np.ndarray], room: int) -> Iterator[list[tuple[np.ndarray, slice]]]:
    pieces, used = [], 0
    for array in arrays:
        while len(array):
            piece, array = array[: room - used], array[room - used :]
            pieces.append((piece, slice(used, used := used + len(piece))))
            if used == room:
                yield pieces
                pieces, used = [], 0
    if pieces:
        yield pieces
