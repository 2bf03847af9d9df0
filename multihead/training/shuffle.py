"""Shuffles as integer functions, which give the same order under any version of numpy."""

import functools

import numpy as np

from multihead.core.seeds import derive


def permutation(size: int, seed: int) -> np.ndarray:
    """The numbers below `size`, sorted by their SplitMix64 hashes."""
    keys = np.uint64(seed) + np.arange(1, size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)), kind="stable")


class Stream:
    """A data set's rows without end, reshuffled on each pass."""

    def __init__(self, size: int, seed: int, task: str) -> None:
        self._size = size
        self._order = functools.lru_cache(2)(lambda lap: permutation(size, derive(seed, task, lap)))

    def take(self, start: int, count: int) -> list[tuple[int, int]]:
        """The pass and the row at each of `count` places."""
        places = (divmod(place, self._size) for place in range(start, start + count))
        return [(lap, int(self._order(lap)[index])) for lap, index in places]
