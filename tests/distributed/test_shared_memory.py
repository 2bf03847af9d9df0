"""The mailboxes against numpy's sums, with a thread for each rank."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multihead.distributed import shared_memory
from multihead.distributed.shared_memory import Mailboxes
from multihead.distributed.world import World


def in_ranks(size, work):
    values, barrier = [None] * size, threading.Barrier(size, timeout=60)

    class Rank(World):
        def all_gather(self, value):
            values[self.rank] = value
            barrier.wait()
            found = list(values)
            barrier.wait()
            return found

    worlds = [Rank() for _ in range(size)]
    for rank, world in enumerate(worlds):
        world.rank, world.size = rank, size
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, worlds))


@pytest.mark.parametrize("seed", range(12))
def test_reducing_and_then_broadcasting_gives_every_rank_the_sums_over_many_rounds(seed, monkeypatch):
    monkeypatch.setattr(shared_memory, "_FLOATS_IN_A_ROUND", 60)
    draw = np.random.default_rng(seed)
    size, lengths = int(draw.integers(2, 5)), draw.choice([0, 1, 5, 10, 30, 127], 7)
    owners, given = draw.integers(size, size=7), [draw.integers(99, size=(size, n)).astype("f4") for n in lengths]

    def work(world):
        arrays, mailboxes = [rows[world.rank].copy() for rows in given], Mailboxes.open(world)
        shards = [[arrays[at] for at in np.flatnonzero(owners == rank)] for rank in range(size)]
        mailboxes.reduce_to_owners(shards)
        mailboxes.broadcast_from_owners(shards)
        return [array.tolist() for array in arrays]

    assert in_ranks(size, work) == [[rows.sum(axis=0).tolist() for rows in given]] * size


def test_no_rank_uses_the_memory_if_one_cannot_reach_it(monkeypatch):
    reach, local = shared_memory.Path.readlink, threading.local()
    monkeypatch.setattr(shared_memory.Path, "readlink", lambda path: "another file" if local.rank == 2 else reach(path))

    def work(world):
        local.rank = world.rank
        return Mailboxes.open(world)

    assert in_ranks(3, work) == [None] * 3
