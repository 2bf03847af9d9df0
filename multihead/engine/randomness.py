"""Randomness that depends on a seed and on nothing that happened before."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from multihead.engine import paddle

# Dropout hashes each element's row and column, so a mask is never stored and any thread can draw any part of it.
# A row's key is SplitMix64 of the seed and the row. A column goes through Chris Wellons's lowbias32.
ROW_STEP, ROW_MIX_1, ROW_MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
COLUMN_STEP, COLUMN_MIX_1, COLUMN_MIX_2 = map(np.uint32, (0x9E3779B1, 0x7FEB352D, 0x846CA68B))

_generators = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds Paddle's generators, and puts their states back afterwards. Threads share them, and so take turns."""
    with _generators:
        states = {device: paddle.get_rng_state(device) for device in {"cpu", paddle.get_device()}}
        paddle.seed(seed)
        try:
            yield
        finally:
            for device, state in states.items():
                paddle.set_rng_state(state, device)


def threshold(rate: float) -> int:
    """An element is dropped when its 32-bit hash is below this."""
    return min(int(rate * 2**32), 2**32 - 1)


def keep_mask(seed: int, rows: np.ndarray, columns: int, rate: float) -> np.ndarray:
    """Which elements dropout keeps, as booleans [*rows.shape, columns], given the number of each row."""
    keys = np.uint64(seed) + (rows.astype(np.uint64) + np.uint64(1)) * ROW_STEP
    keys = (keys ^ (keys >> 30)) * ROW_MIX_1
    keys = (keys ^ (keys >> 27)) * ROW_MIX_2
    hashes = (keys >> 32).astype(np.uint32)[..., None] + np.arange(columns, dtype=np.uint32) * COLUMN_STEP
    for shift, factor in ((16, COLUMN_MIX_1), (15, COLUMN_MIX_2)):
        hashes ^= hashes >> shift
        hashes *= factor
    return hashes >= threshold(rate)
